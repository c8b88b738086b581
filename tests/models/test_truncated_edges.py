"""Truncated models at their edges: limiting forms, flat likelihoods, long tails and empty windows."""

import numpy as np
import pytest
from oracles import close
from scipy import optimize, stats

import modinf_pymc as mi

SKEWED = np.array([0.1, 0.2, 0.3, 0.5, 1, 2, 9.0])
EXPONENTIAL = -len(SKEWED) * (1 + np.log(SKEWED.mean()))  # the log-likelihood of its best exponential


@pytest.mark.parametrize(("lower", "by_row"), [(10.4, True), (9, True), (9, False)])
def test_a_pareto_starts_above_its_bound(lower, by_row):
    y = stats.pareto(2, 0, lower).rvs(50, random_state=0)
    model = mi.Model("pareto", "y", truncate={"lower": "entry" if by_row else lower})
    fit, alpha = mi.fit_ml(model, {"y": y, "entry": [lower] * 50}), 1 / np.log(y / y.min()).mean()
    assert (fit.status, list(fit.params)) == ("ok", close([alpha, y.min()]))
    assert fit.loglik == close(stats.pareto(alpha, 0, y.min()).logpdf(y).sum())


@pytest.mark.parametrize(
    ("model", "y", "name"),
    [
        (mi.Model("pareto", truncate={"lower": 10}), [10, 12, 30.0], "m"),
        (mi.Model("binomial", zeros="hurdle", fixed={"n": 1}), [0, 0, 1, 1, 1], "p"),
        (mi.Model("poisson", truncate={"lower": 3, "upper": 3}), [3, 3], "mu"),
    ],
    ids=["pareto", "hurdle", "one value"],
)
def test_a_parameter_that_changes_nothing_is_unidentified(model, y, name):
    fit = mi.fit_ml(model, y)
    assert (fit.status, list(fit.stderr.index[fit.stderr.isna()])) == ("unidentified", [name])


def test_counts_at_an_upper_bound_have_no_finite_mean():
    fit = mi.fit_ml(mi.Model("poisson", truncate={"upper": 3}), [3, 3, 3])
    assert (fit.status, fit.params["mu"], fit.loglik) == ("boundary", np.inf, pytest.approx(0, abs=1e-4))
    first = [0, 1, 2, 1, 3, 2, 0, 1]
    model = mi.Model("poisson", "y ~ x", truncate={"upper": 3})
    rows = {"x": [0] * 8 + [1] * 8, "y": first + [3] * 8}
    best = optimize.minimize_scalar(
        lambda t: -(stats.poisson.logpmf(first, np.exp(t)) - stats.poisson.logcdf(3, np.exp(t))).sum()
    )
    fit = mi.fit_ml(model, rows)
    assert (fit.status, fit.params["x"], fit.params["Intercept"]) == ("boundary", np.inf, close(best.x, 1e-4))
    assert mi.fit_many(model, rows | {"g": [0] * 16}, by="g")["status"].tolist() == ["boundary"] * 2


def test_a_normal_tends_to_an_exponential():
    fit = mi.fit_ml(mi.Model("normal", truncate={"lower": 0}), SKEWED)
    assert (fit.status, list(fit.params), fit.loglik) == ("boundary", [-np.inf, np.inf], close(EXPONENTIAL, 1e-5))
    assert fit.stderr.isna().all()
    assert "limiting form" in fit.notes[0]
    assert "separation" not in fit.notes[0]


@pytest.mark.parametrize("family", ["lognormal", "generalized_pareto"])
def test_a_family_that_tends_to_a_power_law_is_not_unbounded(family):
    fit = mi.fit_ml(mi.Model(family, truncate={"lower": 1}), np.exp(SKEWED))
    assert (fit.status, fit.loglik) == ("boundary", close(EXPONENTIAL - SKEWED.sum(), 1e-5))
    assert mi.predict(fit).quantile(0.5) == close(2 ** SKEWED.mean(), 1e-3)


def test_a_weibull_whose_maximum_is_out_of_reach_says_so():
    y = stats.pareto(2, 0, 10).rvs(200, random_state=0)
    logs = np.log(y / 10)

    def profile(alpha):
        return (np.log(alpha / np.expm1(alpha * logs).mean() / y) + alpha * logs - 1).sum()

    highest = -optimize.minimize_scalar(lambda alpha: -profile(alpha), bounds=(1e-3, 1), method="bounded").fun
    fit = mi.fit_ml(mi.Model("weibull", truncate={"lower": 10}), y)
    assert (fit.status, highest - 0.1 < fit.loglik <= highest) == ("boundary", True)


def test_a_true_spike_is_still_unbounded():
    assert mi.fit_ml(mi.Model("normal", truncate={"lower": 0}), [2.0, 2.0, 2.0]).status == "unbounded"


def fixed(family, truncate, **values):
    return mi.prior_predictive(mi.Model(family, fixed=values, truncate=truncate))


@pytest.mark.parametrize(("mu", "alpha"), [(50, 0.1), (200, 0.05), (1e4, 0.01), (1e6, 50)])
def test_the_moments_of_widely_spread_counts(mu, alpha):
    whole, found = (
        stats.nbinom(alpha, alpha / (alpha + mu)),
        fixed("negative_binomial", {"lower": 1}, mu=mu, alpha=alpha),
    )
    mean = mu / whole.sf(0)
    assert (found.mean(), found.sd()) == close((mean, np.sqrt(whole.moment(2) / whole.sf(0) - mean**2)), 1e-5)


@pytest.mark.parametrize("upper", [1e3, 1e6, 1e9])
def test_the_moments_of_a_heavy_tail_that_is_cut_far_out(upper):
    found, mean = fixed("pareto", {"upper": upper}, alpha=1, m=1), np.log(upper) / (1 - 1 / upper)
    assert (found.mean(), found.sd()) == close((mean, np.sqrt(upper - mean**2)), 1e-5)
    cauchy = fixed("student_t", {"lower": -upper, "upper": upper}, nu=1, mu=0, sigma=1)
    assert cauchy.sd() == close(np.sqrt(upper / np.arctan(upper) - 1), 1e-5)


def test_a_new_row_whose_bounds_hold_no_value_is_named():
    model = mi.Model("binomial", "y", fixed={"n": 5}, truncate={"lower": "entry"})
    predictive = mi.predict(mi.fit_ml(model, {"y": [1, 2, 4], "entry": [0, 0, 1]}), {"entry": [1, 7]}, seed=1)
    assert np.isnan(predictive.draws(5)).all(axis=0).tolist() == [False, True]
    assert "no values within the bounds of row 1" in " ".join(predictive.notes)


def test_a_support_that_fixed_parameters_end_needs_no_truncation():
    y = stats.pareto(2).rvs(40, random_state=0)
    cut = mi.Model("exponential", truncate={"lower": 1})
    table = mi.compare({"cut": cut, "power": mi.Model("pareto", fixed={"m": 1})}, y, criteria=["aic"]).table
    assert table.loc["power", "loglik"] == close(stats.pareto(1 / np.log(y).mean()).logpdf(y).sum())
    with pytest.raises(mi.SpecError, match="truncated differently"):
        mi.compare([cut, mi.Model("pareto", fixed={"m": 0.5})], y, criteria=["aic"])
    counts = [mi.Model("poisson", truncate={"upper": 7}), mi.Model("binomial", fixed={"n": 7})]
    assert len(mi.compare(counts, [1, 3, 7, 2], criteria=["aic"]).table) == 2
    with pytest.raises(mi.SpecError, match="truncated differently"):
        mi.compare([counts[0], mi.Model("binomial", fixed={"n": 8})], [1, 3, 7, 2], criteria=["aic"])


def test_a_limit_that_the_family_holds_is_no_limiting_form():
    y = np.array([4, 5, 4, 5, 6, 5])
    with pytest.warns(mi.ModinfWarning, match="alpha = inf"):
        fit = mi.fit_ml(mi.Model("negative_binomial", truncate={"lower": 1}), y)
    assert fit.params["mu"] / -np.expm1(-fit.params["mu"]) == pytest.approx(
        y.mean()
    )  # the truncated Poisson's equation
    assert "limiting form" not in fit.notes[0]
