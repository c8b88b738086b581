"""An edge is claimed only where it is established, and every cause of a status is given."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import close
from scipy import optimize, stats

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.problem import ML
from modinf_pymc._inference.optimise.maximise import maximise
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._inference.optimise.scaling import make_problem

MIXED = [0, 0, 1, 0, 1, 0, 1, 1, 1]
LOGISTIC = mi.Model("bernoulli", "y ~ x")


@pytest.mark.parametrize("far", [999_999, 1e9, 1e15])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_far_row_that_is_predicted_perfectly_changes_nothing(far, link):
    links = sm.families.links
    family = sm.families.Binomial({"logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}[link]())
    near = sm.GLM(MIXED[:8], sm.add_constant(np.arange(1.0, 9)), family).fit(method="newton", tol=1e-12)
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x", link=link), {"x": [*range(1, 9), far], "y": MIXED})
    assert (fit.status, fit.notes) == ("ok", [])
    assert [*fit.params, *fit.stderr, fit.loglik] == close([*near.params, *near.bse, near.llf], 1e-5)


def test_a_far_row_in_map_in_many_fits_and_in_a_comparison():
    data = pd.DataFrame({"x": [*range(1, 9), 1e9], "y": MIXED, "g": "a"})
    wide = mi.fit_map(mi.Model("bernoulli", "y ~ x", priors={"x": "Normal(0, 1000)", "Intercept": "Flat()"}), data)
    assert (wide.status, wide.params["x"]) == ("ok", close(0.594084, 1e-5))
    assert mi.fit_map(LOGISTIC, data).status == "ok"
    assert mi.fit_many(LOGISTIC, data, by="g")["estimate"].iloc[1] == close(0.594084, 1e-5)
    table = mi.compare({"x": LOGISTIC}, data, criteria=["aic"]).table
    assert table.loc["x", "loglik"] == close(-4.2248, 1e-4)


def test_a_far_row_in_a_count_regression():
    x, y = np.r_[np.arange(8.0), -1e9], [0, 1, 1, 3, 2, 6, 9, 11, 0]
    near = sm.Poisson(y[:8], sm.add_constant(x[:8])).fit(disp=False)
    fit = mi.fit_ml(mi.Model("poisson", "y ~ x"), {"x": x, "y": y})
    assert (fit.status, [*fit.params, *fit.stderr]) == ("ok", close([*near.params, *near.bse]))


def test_real_separation_beside_a_far_row():
    fit = mi.fit_ml(LOGISTIC, {"x": [*range(1, 9), 1e9], "y": [0] * 4 + [1] * 5})
    assert (fit.status, fit.params.tolist(), fit.loglik) == ("boundary", [-np.inf, np.inf], close(0, abs=1e-9))
    assert "separation" in fit.notes[0]


def test_a_separated_level_leaves_the_other_coefficients_their_errors():
    data = pd.DataFrame({"x": [*range(1, 9), 2, 5], "g": ["a"] * 8 + ["b"] * 2, "y": [*MIXED[:8], 1, 1]})
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x + g"), data)
    assert (fit.status, fit.params["g[T.b]"]) == ("boundary", np.inf)
    assert [fit.params["x"], fit.stderr["x"]] == close([0.594084, 0.432242], 1e-5)


@pytest.mark.parametrize(("family", "spread", "limit"), [("weibull", "alpha", np.inf), ("lognormal", "sigma", 0)])
def test_intervals_that_all_overlap_give_no_spread(family, spread, limit):
    fit = mi.fit_ml(mi.Model(family, "interval(a, b)"), {"a": [1, 2, 3], "b": [6, 7, 8]})
    predictive = mi.predict(fit)
    assert (fit.status, fit.params[spread]) == ("boundary", limit)
    assert "separation" not in " ".join(fit.notes)
    assert [predictive.cdf(2.9), predictive.cdf(8)] == close([0, 1], abs=1e-9)
    assert 3 < predictive.mean() < 6


def test_the_gravest_status_comes_with_every_cause():
    data = {"x": range(1, 7), "z": range(2, 14, 2), "y": [3, 4, 4, 5, 6, 7]}
    fit = mi.fit_ml(mi.Model("negative_binomial", "y ~ x + z"), data)
    assert fit.status == "unidentified"
    assert ["alpha = inf" in fit.notes[0], "collinear" in fit.notes[1]] == [True, True]
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x + z"), data | {"y": [0, 0, 0, 1, 1, 1]})
    assert fit.status == "unidentified"
    assert ["separation" in fit.notes[0], "collinear" in fit.notes[1]] == [True, True]


def test_an_optimum_on_the_wall_of_a_log_link():
    x, y = np.arange(8), np.array([0, 0, 1, 0, 1, 1, 1, 1])
    on_link_bound = optimize.minimize_scalar(
        lambda slope: -stats.bernoulli.logpmf(y, np.exp(slope * (x - 7))).sum(),
        bounds=(0.01, 1),
        options={"xatol": 1e-9},
    )
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ x", link="log"), {"x": x, "y": y})
    assert (fit.status, fit.loglik, fit.params["x"]) == (
        "boundary",
        close(-on_link_bound.fun),
        close(on_link_bound.x, 1e-5),
    )
    assert fit.stderr.isna().all()


def test_an_optimum_on_the_wall_of_an_identity_link():
    x, y = np.arange(6), np.array([0, 0, 1, 3, 6, 9])
    fit, slope = mi.fit_ml(mi.Model("poisson", "y ~ x", link="identity"), {"x": x, "y": y}), y.sum() / x.sum()
    assert (fit.status, fit.params.tolist()) == ("boundary", close([0, slope], abs=1e-8))
    assert fit.loglik == close(stats.poisson.logpmf(y, slope * x).sum())


def test_an_optimum_on_a_bound_that_another_parameter_sets():
    data = {"x": range(8), "y": [0.9, 0.2, 3.1, 1.4, 4.9, 2.6, 6.8, 4.1]}
    fit = mi.fit_map(mi.Model("normal", "y ~ x", priors={"sigma": "Uniform(0, x)"}), data)
    assert (fit.status, fit.params["sigma"]) == ("boundary", close(fit.params["x"]))
    assert np.isnan(fit.stderr["sigma"])


@pytest.mark.parametrize(
    ("family", "link", "y", "x"),
    [
        ("poisson", "identity", [12, 9, 8, 4, 3], 9),
        ("gamma", "identity", [12, 9, 8, 4, 3], 9),
        ("gamma", "inverse", [12, 9, 8, 4, 3], -9),
        ("bernoulli", "log", [1, 0, 1, 0, 0], -9),
    ],
)
@pytest.mark.parametrize("fit", [mi.fit_ml, mi.fit_map])
def test_a_prediction_outside_its_range_is_nan_with_a_note(family, link, y, x, fit):
    fitted = fit(mi.Model(family, "y ~ x", link=link), {"x": range(5), "y": y})
    predictive = mi.predict(fitted, pd.DataFrame({"x": [2, x]}, index=["near", "far"]), seed=1)
    for values in (predictive.mean(), *predictive.interval(), predictive.draws(5)[0], predictive.logprob([1, 1])):
        assert np.isnan(values).tolist() == [False, True]
    assert any("outside its range" in note and "far" in note for note in predictive.notes)


def test_rounding_error_in_the_curvature_far_toward_an_edge_is_no_saddle():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    data = {"x": x, "y": rng.binomial(200, np.exp(1.5 - 0.8 * x) / 200)}  # less spread than any negative binomial
    problem = make_problem(bind(mi.Model("negative_binomial", "y ~ x"), data), ML)
    points = np.tile(refit([problem])[0].u, (40, 1))
    points[:, -1] = np.linspace(33, 40, 40)  # the log of alpha
    (optima,) = maximise([problem], [np.tile(problem.starts[0], (40, 1))], points, rough=True)
    assert {optimum.status for optimum in optima} == {"boundary"}
