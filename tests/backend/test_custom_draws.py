"""A `CustomModel` whose rows depend on each other, or whose draws PyMC cannot make or gets wrong."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from oracles import close
from scipy import optimize, signal, stats
from test_custom import custom

import modinf_pymc as mi

X, NOISE = np.random.default_rng(3).normal(size=(2, 24))
SERIES = {"x": X, "y": signal.lfilter([1], [1, -0.6], X) + 0.3 * NOISE}
LAGS = np.r_[0, SERIES["y"][:-1]]


@custom
def lagged(data):
    pm.Normal("y", pm.Normal("slope") * np.r_[0, data["y"][:-1]], 1, observed=data["y"])


@custom
def density_only(data):
    pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: pm.logp(pm.Normal.dist(mu), y), observed=data)


def test_scan():
    @custom
    def carried_over(data):
        kept = pm.Beta("kept", 2, 2)
        level = pytensor.scan(
            lambda x, last, kept: kept * last + x, pt.as_tensor(data["x"]), pt.zeros(()), kept, return_updates=False
        )
        pm.Normal("y", level, 1, observed=data["y"])

    best = optimize.minimize_scalar(lambda k: np.sum((SERIES["y"] - signal.lfilter([1], [1, -k], X)) ** 2), (0.1, 0.9))
    assert mi.fit_ml(carried_over, SERIES).params["kept"] == close(best.x)


def test_new_rows_of_a_lagged_model_need_their_responses():
    fit, y = mi.fit_ml(lagged, SERIES), SERIES["y"]
    assert mi.predict(fit, {"x": [0]}).mean() == close([LAGS @ y / (LAGS @ LAGS) * y[-1]])
    with pytest.raises(mi.SpecError, match="unseen responses"):
        mi.predict(fit, {"x": [0, 0]})
    assert mi.predict(fit, {"x": [0, 0], "y": [2, 0]}).mean() == close(fit.params["slope"] * np.array([y[-1], 2]))


def test_folds_keep_the_lags():
    y, labels, expected = SERIES["y"], np.arange(24) % 2, 0.0
    for held in (labels == 0, labels == 1):
        slope = LAGS[~held] @ y[~held] / (LAGS[~held] @ LAGS[~held])
        expected += stats.norm(slope * LAGS[held]).logpdf(y[held]).sum()
    table = mi.compare([lagged], SERIES, criteria=["kfold"], folds=labels, refit="ml").table
    assert table["elpd_kfold"].item() == close(expected)


def test_a_density_without_draws():
    predictive = mi.predict(mi.fit_ml(density_only, X))
    assert predictive.logprob(0.5) == close(stats.norm(X.mean()).logpdf(0.5))
    assert "no summary" in repr(predictive)
    with pytest.raises(mi.SpecError, match="`random`"):
        predictive.draws(2)
    unknown = custom(lambda data: pm.Normal("y", pm.CustomDist("mu", logp=lambda mu: -(mu**2)), observed=data))
    with pytest.raises(mi.SpecError, match="draws from the prior"):
        mi.prior_predictive(unknown, X)


def test_a_random_variable_outside_the_model_is_refused():
    with pytest.raises(mi.SpecError, match="not in the model"):
        mi.fit_ml(custom(lambda data: pm.Normal("y", pm.Normal("mu") + pm.Normal.dist(), observed=data)), X)


def test_prior_draws_keep_an_order():
    @custom
    def larger_of_two(data):
        pair = pm.Normal("pair", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Normal("y", pair[1], observed=data)

    mean = mi.prior_predictive(larger_of_two, X, seed=1).mean()
    error = np.sqrt((1 - 1 / np.pi) / 4000)
    assert mean == pytest.approx(1 / np.sqrt(np.pi), abs=4 * error)


def test_a_simulated_mean_is_said_to_be():
    @custom
    def heavy(data):  # the mean of a log t is infinite, which no simulation shows
        pm.CustomDist(
            "y", pm.Normal("mu"), dist=lambda mu, size: pt.exp(pm.StudentT.dist(5, mu=mu, size=size)), observed=data
        )

    with pytest.warns(mi.ModinfWarning, match="no formula for this model's mean"):
        mi.predict(mi.fit_ml(heavy, np.exp(X))).mean()
