"""Numbers near the limits of a float give the right value, a note, or our own error."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from oracles import close
from scipy import stats

import modinf_pymc as mi

TINY = np.array([1e-200, 2e-200, 4e-200])


def test_a_binomial_with_a_huge_n_is_a_poisson():
    y = np.random.default_rng(0).poisson(10, 200)
    fit = mi.fit_ml(mi.Model("binomial", fixed={"n": 10**15}), y)
    assert (fit.notes, fit.loglik) == ([], close(stats.poisson.logpmf(y, y.mean()).sum(), 1e-10))
    assert mi.predict(fit).logprob(y[:5]) == close(stats.poisson.logpmf(y[:5], y.mean()), 1e-9)


@pytest.mark.parametrize(
    "model",
    [mi.Model("poisson"), mi.Model("zero_inflated_poisson"), mi.Model("binomial", fixed={"n": 2 * 10**15})],
    ids=lambda model: model.family,
)
def test_huge_counts_say_that_digits_are_lost(model):
    assert "lost digits" in mi.fit_ml(model, np.random.default_rng(0).poisson(1e15, 200)).notes[0]


def test_counts_just_below_the_note_are_right():
    y = np.random.default_rng(0).poisson(9e6, 200)
    fit, gap = mi.fit_ml(mi.Model("poisson"), y), (y.mean() - y) / y
    saddle_point = -y * (gap - np.log1p(gap)) - np.log(2 * np.pi * y) / 2 - 1 / (12 * y)
    assert (fit.notes, fit.loglik) == ([], close(saddle_point.sum(), 1e-8))


@pytest.mark.parametrize("family", ["normal", "gamma", "weibull", "laplace", "student_t", "uniform", "beta"])
def test_a_tiny_response_is_refused(family):
    with pytest.raises(mi.DataError, match="Change the unit"):
        mi.fit_ml(mi.Model(family), TINY)


def test_a_tiny_response_fits_on_the_log_scale():
    for model in (mi.Model("lognormal", "y"), mi.Model("normal", "log(y)")):
        assert mi.fit_ml(model, {"y": TINY}).params.tolist() == close([np.log(TINY).mean(), np.log(TINY).std()])


@pytest.mark.parametrize("x", [TINY, 1 / TINY])
def test_a_predictor_whose_square_is_no_float_is_refused(x):
    with pytest.raises(mi.DataError, match="'x' reaches"):
        mi.fit_ml(mi.Model("normal", "y ~ x"), {"x": x, "y": [1, 2, 4]})


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def levels(count):
    g = np.arange(3 * count) % count
    return pd.DataFrame({"g": pd.Categorical(g), "y": 1 + np.random.default_rng(0).poisson(20, len(g))})


@pytest.mark.parametrize("count", [300, pytest.param(1200, marks=pytest.mark.slow)])
def test_ml_needs_no_array_of_rows_by_columns_by_columns(count):
    data = levels(count)
    fit, peak = peak_bytes(lambda: mi.fit_ml(mi.Model("poisson", "y ~ 0 + g"), data))
    assert fit.params.to_numpy() == close(np.log(data.groupby("g").y.mean().to_numpy()))
    assert peak < 8 * len(data) * count**2 / 4


@pytest.mark.slow
def test_nuts_needs_no_array_of_draws_by_columns_by_columns():
    data = levels(500)
    posterior, peak = peak_bytes(lambda: mi.sample(mi.Model("poisson", "y ~ 0 + g"), data, seed=1))
    assert posterior.status == "ok"
    assert peak < 8 * 4000 * 500**2 / 8
