"""Right-, left- and interval-censored responses."""

import numpy as np
import pandas as pd
import pytest
from oracles import EVERY_FAMILY, close, free_model, log_density, maximise, simulate, some_slow
from scipy import special, stats

import modinf_pymc as mi
from modinf_pymc._families import family_names, get_family


def coarsened(family, n=80):
    y = simulate(family, n).astype(float)
    first, second = np.quantile(y, [0.3, 0.75], method="lower")
    hidden = np.arange(n) % 2 == 0
    low, high = (
        np.select([y <= first, y <= second], [np.nan, first], second),
        np.select([y <= first, y <= second], [first, second], np.nan),
    )
    return pd.DataFrame({"low": np.where(hidden, low, y), "high": np.where(hidden, high, y)})


def censored_terms(distribution, frame):
    between = distribution.cdf(frame.high.fillna(np.inf)) - distribution.cdf(frame.low.fillna(-np.inf))
    return np.where(
        frame.low == frame.high,
        log_density(distribution, frame.low.fillna(1)),
        np.log(between + (frame.low == frame.high)),
    )


@pytest.mark.parametrize("family", some_slow(name for name in family_names() if get_family(name).censors))
def test_every_kind_of_censoring_for_every_family(family):
    truth, make, _ = EVERY_FAMILY[family]
    frame, free = coarsened(family), [name for name in truth if name != "n"]

    def loglik(values):
        return censored_terms(make(**truth | dict(zip(free, values, strict=True))), frame).sum()

    fit = mi.fit_ml(free_model(family, "interval(low, high)"), frame)
    best = maximise(loglik, fit.params[free] * 1.02)
    assert (fit.status, fit.loglik) == ("ok", close(loglik(best), 1e-9))
    assert fit.params[free].to_numpy() == close(best, 1e-5)
    fixed = mi.Model(family, "interval(low, high)", fixed=truth)
    assert mi.fit_ml(fixed, frame).loglik == close(loglik([truth[name] for name in free]), 1e-10)
    assert mi.to_pymc(fixed, frame).compile_logp(mode="FAST_COMPILE")({}) == close(
        loglik([truth[name] for name in free]), 1e-9
    )


def test_right_censored_exponential_is_events_over_time():
    fit = mi.fit_ml(mi.Model("exponential", "censored(t, e)"), {"t": [1, 2, 3, 4, 0], "e": [1, 0, 1, 0, 0]})
    assert [fit.params["lam"], fit.stderr["lam"], fit.n_obs] == close([0.2, 0.2 / np.sqrt(2), 5])


def test_nothing_but_censored_rows_is_a_boundary():
    fit = mi.fit_ml(mi.Model("exponential", "censored(t, e)"), {"t": [1, 2], "e": [0, 0]})
    assert (fit.status, fit.params["lam"], fit.loglik) == ("boundary", 0, close(0, abs=1e-10))


def test_a_shape_that_runs_away_past_the_censored_rows_is_unbounded():
    assert mi.fit_ml(mi.Model("weibull", "censored(t, e)"), {"t": [1, 2, 3], "e": [0, 0, 1]}).status == "unbounded"


def test_far_into_the_tails():
    model = mi.Model("normal", "interval(low, high)", fixed={"sigma": 1})
    data = {"low": [0.0, 300, np.nan, 200], "high": [0.0, np.nan, -500, 200.5]}

    def loglik(p):
        return (
            stats.norm.logpdf(p[0])
            + special.log_ndtr(p[0] - 300)
            + special.log_ndtr(-500 - p[0])
            + special.log_ndtr(p[0] - 200)
        )

    fit = mi.fit_ml(model, data)
    assert (fit.status, fit.loglik) == ("ok", close(loglik(maximise(loglik, [0.1])), 1e-12))
    # A gamma of shape 2 has the survival function (1 + t) exp(-t), which SciPy rounds to 0 here.
    far = mi.Model("gamma", "censored(t, e)", fixed={"alpha": 2, "beta": 1})
    assert mi.fit_ml(far, {"t": [5000.0], "e": [0]}).loglik == close(np.log(5001) - 5000, 1e-12)


def test_a_censored_log_response_is_a_lognormal():
    frame = coarsened("lognormal")
    logged, plain = (
        mi.fit_ml(mi.Model("normal", "interval(log(low), log(high))"), frame),
        mi.fit_ml(mi.Model("lognormal", "interval(low, high)"), frame),
    )
    assert [*logged.params, logged.loglik] == close([*plain.params, plain.loglik])


@pytest.mark.parametrize(
    ("formula", "data", "words"),
    [
        ("censored(a, b)", {"a": [1, 2], "b": [1, 2]}, "'b' has 2 in row 1"),
        ("censored(a, b)", {"a": [1, -2], "b": [1, 0]}, "-2 in row 1"),
        ("censored(a, b)", {"a": [1, 0], "b": [1, 1]}, "0 in row 1"),
        ("interval(a, b)", {"a": [1, 3], "b": [1, 2]}, "3 in row 1"),
        ("interval(a, b)", {"a": [1, -3], "b": [1, -2]}, "holds no value"),
        ("interval(a, b)", {"a": [1, None], "b": [1, None]}, "missing value"),
    ],
)
def test_bad_censored_rows(formula, data, words):
    with pytest.raises(mi.DataError, match=words):
        mi.fit_ml(mi.Model("weibull", formula), data)


@pytest.mark.parametrize(("key", "terms"), [("null", "1"), ("age", "age"), ("full", "sex + age + ph_ecog")])
def test_lung(reference, key, terms):
    data, expected = reference("lung_weibull")
    fit = mi.fit_ml(mi.Model("weibull", f"censored(time, event) ~ {terms}"), data, missing="drop")
    *coefficients, alpha = fit.params
    assert [*coefficients, 1 / alpha] == close(list(expected[key]["estimate"].values()))
    assert [*fit.stderr[:-1], fit.stderr["alpha"] / alpha**2] == close(list(expected[key]["se"].values()), 1e-5)
    assert (fit.n_obs, fit.bic) == (expected[key]["n"], close(expected[key]["bic"], 1e-10))


def test_salinity(reference):
    data, expected = reference("salinity")
    fit = mi.fit_ml(mi.Model("lognormal", "interval(left, right)"), data)
    assert fit.params.tolist() == close(list(expected["lognormal"]["estimate"].values()))
    assert fit.stderr.tolist() == close(list(expected["lognormal"]["se"].values()), 1e-5)
    assert fit.bic == close(expected["lognormal"]["bic"], 1e-10)


def test_nuts_on_censored_rows_matches_quadrature():
    y = simulate("gamma", 40)
    posterior = mi.sample(mi.Model("gamma", "censored(t, e)"), {"t": np.minimum(y, 5), "e": y < 5}, seed=1)
    assert mi.verify(posterior).passed
