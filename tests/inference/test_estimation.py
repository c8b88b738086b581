"""Maximum likelihood and MAP for one variable."""

import warnings

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from oracles import COIN, FLIPS, KICKS, close, maximise, simulate
from scipy import optimize, special, stats

import modinf_pymc as mi

FIVE = np.arange(1.0, 6.0)


@pytest.mark.parametrize("model", [COIN, mi.Model("bernoulli"), mi.Model("bernoulli", priors={"p": "Uniform(0, 0.2)"})])
def test_coin_ml_whatever_the_prior(model):
    with warnings.catch_warnings(action="error"):
        fit = mi.fit_ml(model, FLIPS)
    assert [fit.params["p"], fit.stderr["p"], fit.loglik, fit.aic, fit.bic] == close(
        [0.7, 0.14491377, -6.10864302, 14.21728604, 14.51987113], 1e-7
    )
    assert (fit.status, fit.notes, fit.n_params, fit.n_obs, fit.priors) == ("ok", [], 1, 10, {})


def test_coin_with_a_penalty():
    for penalty in (2, lambda p: p["p"] ** 2):
        fit = mi.fit_ml(COIN, FLIPS, penalty=penalty)
        assert fit.params["p"] == close(0.67037313, 1e-8)
        assert fit.loglik == close(stats.bernoulli(fit.params["p"]).logpmf(FLIPS).sum())
        with pytest.raises(mi.SpecError, match="unpenalised"):
            _ = fit.aic


def test_a_penalty_does_not_depend_on_how_a_prior_is_written():
    best = maximise(lambda p: stats.norm(*p).logpdf(FIVE).sum() - p @ p / 2, [2, 1])
    for priors in ({}, {"tau": "Gamma(1, 1)"}):
        assert mi.fit_ml(mi.Model("normal", priors=priors), FIVE, penalty=1).params[["mu", "sigma"]].tolist() == close(
            best
        )


def test_coin_map_has_no_jacobian():
    fit = mi.fit_map(COIN, FLIPS)
    assert [fit.params["p"], fit.stderr["p"]] == close([8 / 13, 0.134932])


def test_estimates_come_through_find_map(monkeypatch):
    import pymc as pm

    calls, real = [], pm.find_MAP
    monkeypatch.setattr(pm, "find_MAP", lambda *args, **options: calls.append(1) or real(*args, **options))
    assert mi.fit_ml(COIN, FLIPS).params["p"] == close(0.7)
    assert calls == [1]


def test_horse_kicks():
    fit = mi.fit_ml(mi.Model("poisson"), KICKS)
    assert [fit.params["mu"], fit.loglik, fit.aic] == close([0.61, -206.10672147, 414.21344294], 1e-10)
    with pytest.warns(mi.ModinfWarning, match="boundary, alpha = inf"):
        wider = mi.fit_ml(mi.Model("negative_binomial"), KICKS)
    assert (wider.status, wider.params["alpha"], wider.loglik) == ("boundary", np.inf, close(-206.10672147, 1e-10))
    assert mi.predict(wider).prob([0, 3]) == close(stats.poisson(0.61).pmf([0, 3]))


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e6), (0, 1e-9), (0, 1e9), (1e9, 1), (-1e15, 1)])
def test_normal_at_any_scale(shift, scale):
    y = shift + scale * FIVE
    flat = mi.Model("normal", priors={"mu": "Flat()", "sigma": "HalfFlat()"})
    for fit in (mi.fit_ml(flat, y), mi.fit_map(flat, y)):
        assert fit.status == "ok"
        assert [fit.params["mu"] - shift, fit.params["sigma"]] == close([3 * scale, np.sqrt(2) * scale], 1e-7)
        assert fit.stderr.tolist() == close([scale * np.sqrt(2 / 5), scale * np.sqrt(1 / 5)])
        assert fit.loglik == close(-77.90511341 - 5 * np.log(scale / 1e6), 1e-8)
    assert mi.fit_map(mi.Model("normal"), y).params["sigma"] / scale == close(
        mi.fit_map(mi.Model("normal"), FIVE).params["sigma"]
    )


POWERS = {
    "student_t": [0, 1, 1],
    "laplace": [1, 1],
    "exponential": [-1],
    "gamma": [0, -1],
    "weibull": [0, 1],
    "uniform": [1, 1],
}


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("family", POWERS)
def test_a_change_of_unit_changes_only_the_unit(family, scale):
    y = simulate(family, 101)
    for fit in (mi.fit_ml, mi.fit_map):
        plain, scaled = fit(mi.Model(family), y), fit(mi.Model(family), y * scale)
        assert scaled.status == "ok"
        assert scaled.params.to_numpy() == close(plain.params.to_numpy() * scale ** np.array(POWERS[family], float))


def test_gamma():
    fit = mi.fit_ml(mi.Model("gamma"), [0.2, 0.5, 0.9, 1.4, 2.3, 3.9, 7.5])
    assert [*fit.params, fit.loglik] == close([1.0206871, 0.42783292, -13.08555228], 1e-7)


@pytest.mark.parametrize("shape", [0.02, 1e6])
def test_gamma_with_an_extreme_shape(shape):
    y = np.random.default_rng(0).gamma(shape, size=200)
    gap = np.log(y.mean()) - np.log(y).mean()
    alpha = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - gap, 1e-3, 1e8, rtol=1e-14)
    fit = mi.fit_ml(mi.Model("gamma"), y)
    assert (fit.status, fit.params["alpha"]) == ("ok", close(alpha))


def test_a_shape_past_double_precision_is_not_passed_off_as_ok():
    assert mi.fit_ml(mi.Model("gamma"), 1e9 + FIVE).status == "not_converged"


@pytest.mark.parametrize(
    ("model", "y", "expected", "loglik"),
    [
        (mi.Model("bernoulli"), [1] * 5, {"p": 1}, 0),
        (mi.Model("bernoulli"), np.zeros(100_000), {"p": 0}, 0),
        (mi.Model("poisson"), [0] * 5, {"mu": 0}, 0),
        (mi.Model("geometric"), [1] * 5, {"p": 1}, 0),
        (mi.Model("binomial", fixed={"n": 4}), [4] * 5, {"p": 1}, 0),
        (mi.Model("categorical"), pd.Categorical(["a", "a"], ["a", "b", "c"]), {"p[a]": 1, "p[b]": 0, "p[c]": 0}, 0),
        (mi.Model("categorical"), pd.Categorical(["a", "b"], ["a", "b", "c"]), {"p[c]": 0}, 2 * np.log(0.5)),
        (mi.Model("negative_binomial"), [2, 3, 3, 3, 4, 3, 2, 4], {"alpha": np.inf}, -12.54274497),
        (mi.Model("negative_binomial"), [0, 2], {"alpha": np.inf}, stats.poisson(1).logpmf([0, 2]).sum()),
        (mi.Model("negative_binomial"), [0, 0, 0], {"mu": 0}, 0),
        (mi.Model("zero_inflated_poisson"), [1, 2, 3], {"psi": 1}, stats.poisson(2).logpmf([1, 2, 3]).sum()),
        (mi.Model("zero_inflated_poisson"), [0, 0, 0], {}, 0),
        (mi.Model("student_t"), FIVE, {"nu": np.inf}, stats.norm(3, np.sqrt(2)).logpdf(FIVE).sum()),
    ],
)
def test_boundaries_are_exact(model, y, expected, loglik):
    with pytest.warns(mi.ModinfWarning, match="boundary"):
        fit = mi.fit_ml(model, y)
    assert (fit.status, fit.loglik) == ("boundary", close(loglik, 1e-9))
    assert fit.params[list(expected)].to_dict() == expected
    assert fit.stderr[list(expected)].isna().all()


@pytest.mark.parametrize("y", [[0.3] * 3, [0.3], [0.1] * 100])
@pytest.mark.parametrize(
    "family", ["normal", "student_t", "laplace", "lognormal", "gamma", "weibull", "beta", "uniform"]
)
def test_constant_data_is_unbounded(family, y):
    with pytest.warns(mi.ModinfWarning, match="unbounded"):
        fit = mi.fit_ml(mi.Model(family), y)
    assert (fit.status, fit.loglik) == ("unbounded", np.inf)
    assert np.isnan(fit.aic)
    with pytest.raises(mi.FitError, match="unbounded"):
        mi.predict(fit)


@pytest.mark.parametrize(
    ("fit", "model", "y", "expected"),
    [
        (mi.fit_ml, mi.Model("normal"), [5, 5, 5], {"mu": 5, "sigma": 0}),
        (mi.fit_ml, mi.Model("normal", fixed={"mu": 5}), [5, 5, 5], {"sigma": 0}),
        (mi.fit_ml, mi.Model("exponential"), [0, 0], {"lam": np.inf}),
        (mi.fit_map, mi.Model("normal"), [5, 5, 5], {"sigma": 0}),
        (mi.fit_map, mi.Model("bernoulli", priors={"p": "Beta(0.5, 0.5)"}), [0] * 5, {"p": 0}),
        (mi.fit_map, mi.Model("bernoulli", priors={"p": "Beta(0.5, 0.5)"}), [1] * 5, {"p": 1}),
        (mi.fit_map, mi.Model("poisson", priors={"mu": "Gamma(0.9, 1)"}), [0] * 5, {"mu": 0}),
        (
            mi.fit_map,
            mi.Model("zero_inflated_poisson", priors={"psi": "Beta(2, 0.5)"}),
            [0] * 9 + [3, 4, 2],
            {"psi": 1},
        ),
    ],
)
def test_unbounded_objectives_show_where_they_run(fit, model, y, expected):
    found = fit(model, y)
    assert (found.status, found.params[list(expected)].to_dict()) == ("unbounded", expected)


def test_a_prior_that_is_zero_at_zero_bounds_constant_data():
    fit = mi.fit_map(mi.Model("normal", priors={"mu": "Flat()", "variance": "InverseGamma(2, 3)"}), [5, 5, 5])
    assert (fit.status, fit.params.to_dict()) == (
        "ok",
        close({"mu": 5, "variance": 3 / 4.5, "sigma": np.sqrt(3 / 4.5)}),
    )


def test_uniform_ends_are_the_extremes():
    fit = mi.fit_ml(mi.Model("uniform", fixed={"lower": 0}), [1.2, 4.77, 3.1])
    assert (fit.params["upper"], fit.loglik) == (4.77, close(-3 * np.log(4.77), 1e-14))
    assert np.isnan(fit.stderr["upper"])
    assert mi.fit_ml(mi.Model("uniform"), [1.2, 4.77, 3.1]).params.tolist() == [1.2, 4.77]
    pareto = mi.Model("uniform", fixed={"lower": 0}, priors={"upper": "Pareto(2, 6)"})
    assert mi.fit_map(pareto, [1.2, 4.77, 3.1]).params["upper"] == 6


@pytest.mark.parametrize("y", [[1, 2, 4, 9, 30], [1, 2, 4, 9], [1, 1, 1, 5]])
def test_laplace_is_the_median_with_expected_information(y):
    fit, b = mi.fit_ml(mi.Model("laplace"), y), np.abs(y - np.median(y)).mean()
    assert (fit.status, fit.params.tolist()) == ("ok", close([np.median(y), b], 1e-8))
    assert fit.stderr["mu"] == close(b / np.sqrt(len(y)), 1e-6 if len(set(y)) == len(y) else 0.05)


def test_laplace_map_between_two_kinks():
    model = mi.Model("laplace", fixed={"b": 1}, priors={"mu": "Normal(0, 1.5)"})
    assert mi.fit_map(model, [1, 4, 5]).params["mu"] == close(1.5**2, 1e-7)


def test_a_negative_binomial_of_huge_counts_is_nearly_a_gamma():
    for seed in range(50, 60):
        rng = np.random.default_rng(seed)
        y = rng.poisson(rng.gamma(2, 1e9, 30))
        fit = mi.fit_ml(mi.Model("negative_binomial"), y)
        assert (fit.status, fit.params.tolist()) == ("ok", close([y.mean(), stats.gamma.fit(y, floc=0)[0]]))


def test_threads_get_right_results_and_leave_the_warning_filters_alone():
    from concurrent.futures import ThreadPoolExecutor

    mi.fit_ml(mi.Model("poisson"), [1])
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: mi.fit_ml(mi.Model("poisson"), [k, k + 2]).params["mu"], range(12)))
    assert (found, warnings.filters) == (close(list(range(1, 13))), before)


def test_large_counts_stay_exact():
    for y in ([3e9, 3e9 + 2], np.array([3_000_000_000, 3_000_000_002])):
        assert mi.fit_ml(mi.Model("poisson"), y).params["mu"] == close(3_000_000_001, 1e-13)
    model = mi.to_pymc(mi.Model("poisson"), y)
    assert model.rvs_to_values[model.observed_RVs[0]].eval().tolist() == y.tolist()


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_map_finds_the_higher_mode_when_prior_and_data_conflict(scale):
    y = scale * (1000 + FIVE)
    fit = mi.fit_map(mi.Model("normal", priors={"mu": "Normal(0, 1)", "sigma": "HalfFlat()"}), y)
    mu = optimize.brentq(lambda m: 5 * (y - m).sum() / ((y - m) ** 2).sum() - m, 0, 1, xtol=1e-300)
    assert (fit.status, fit.params.tolist()) == ("ok", close([mu, np.sqrt(np.mean((y - mu) ** 2))]))


@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("HalfNormal(2)", stats.halfnorm(0, 2)),
        ("HalfNormal(tau=4)", stats.halfnorm(0, 0.5)),
        ("HalfCauchy(2)", stats.halfcauchy(0, 2)),
        ("HalfStudentT(1, 2)", stats.halfcauchy(0, 2)),
        ("Exponential(2)", stats.expon(0, 0.5)),
        ("Exponential(scale=2)", stats.expon(0, 2)),
        ("Gamma(mu=2, sigma=1)", stats.gamma(4, 0, 0.5)),
        ("InverseGamma(3, 2)", stats.invgamma(3, 0, 2)),
        ("LogNormal(0.5, 0.3)", stats.lognorm(0.3, 0, np.exp(0.5))),
        ("Weibull(2, 3)", stats.weibull_min(2, 0, 3)),
        ("ChiSquared(3)", stats.chi2(3)),
        ("Pareto(2, 1)", stats.pareto(2)),
        ("Uniform(1, 9)", stats.uniform(1, 8)),
        ("TruncatedNormal(1, 2, lower=0)", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("TruncatedNormal(1, 2, 0.5, 7)", stats.truncnorm(-0.25, 3, 1, 2)),
        ("Normal(1, 2)", stats.norm(1, 2)),
        ("StudentT(3, 1, 2)", stats.t(3, 1, 2)),
        ("Cauchy(1, 2)", stats.cauchy(1, 2)),
        ("Logistic(1, 2)", stats.logistic(1, 2)),
        ("Laplace(1, 2)", stats.laplace(1, 2)),
    ],
)
def test_every_prior_means_what_it_means_in_scipy(text, prior):
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": text})
    (best,) = maximise(lambda p: stats.norm(p[0]).logpdf(FIVE).sum() + prior.logpdf(p[0]), [3])
    assert mi.fit_map(model, FIVE).params["mu"] == close(best)
    assert model._plan.priors["mu"].frozen().cdf(2.0) == close(prior.cdf(2.0))


def test_map_at_the_edge_of_its_prior():
    fit = mi.fit_map(mi.Model("bernoulli", priors={"p": "Uniform(0, 0.2)"}), FLIPS)
    assert (fit.status, fit.params["p"]) == ("boundary", 0.2)


def test_a_bound_may_depend_on_another_parameter():
    model = mi.Model("normal", priors={"mu": "Uniform(0, 10 * sigma)", "sigma": "HalfFlat()"})
    assert mi.fit_map(model, FIVE).params.tolist() == close([3, np.sqrt(10 / 6)])


def test_an_absolute_value_in_a_penalty_gives_soft_thresholding():
    model = mi.Model("normal", fixed={"sigma": 1})
    found = [mi.fit_ml(model, FIVE, penalty=lambda p, g=gamma: g * pt.abs(p["mu"])) for gamma in (5, 20)]
    assert [fit.status for fit in found] == ["ok", "ok"]
    assert [fit.params["mu"] for fit in found] == close([2, 0], abs=1e-8)


@pytest.mark.parametrize("penalty", [-1, np.nan, "2", True, lambda p: p["q"], lambda p: pt.stack([p["p"], p["p"]])])
def test_bad_penalties(penalty):
    with pytest.raises(mi.SpecError, match="penalty"):
        mi.fit_ml(COIN, FLIPS, penalty=penalty)


@pytest.mark.parametrize(
    ("folder", "key", "family"),
    [
        ("groundbeef", "weibull", "weibull"),
        ("groundbeef", "gamma", "gamma"),
        ("groundbeef", "lognormal", "lognormal"),
        ("toxocara", "poisson", "poisson"),
        ("toxocara", "negbin", "negative_binomial"),
    ],
)
def test_fitdistrplus(reference, folder, key, family):
    data, expected = reference(folder)
    fit, step = mi.fit_ml(mi.Model(family), data), -1 if key == "negbin" else 1
    assert fit.params.tolist()[::step] == close(list(expected[key]["estimate"].values()))
    assert fit.stderr.tolist()[::step] == close(list(expected[key]["se"].values()), 1e-5)
    assert [fit.loglik, fit.aic, fit.bic] == close([expected[key][name] for name in ("loglik", "aic", "bic")], 1e-10)


def test_nist_numacc4(reference):
    data, expected = reference("nist_numacc4")
    fit = mi.fit_ml(mi.Model("normal"), data)
    assert fit.params["mu"] == close(expected["mean"], 1e-15)
    assert fit.params["sigma"] == close(expected["sd_from_float64_input"] * np.sqrt(1000 / 1001), 1e-10)
