"""Simulated data has the moments that its model implies."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import modinf_pymc as mi

pytestmark = pytest.mark.filterwarnings("ignore::modinf_pymc.ModinfWarning")


def wide(frame, column="y"):
    return frame[column].to_numpy(float).reshape(frame.replicate.max() + 1, -1)


def test_a_study_goes_straight_to_fit_many():
    model, truth = mi.Model("poisson", "y ~ x"), {"Intercept": 1, "x": 0.5}
    frame = mi.simulate(model, {"x": np.linspace(-1, 1, 50)}, params=truth, replicates=200, seed=1)
    assert list(frame.columns) == ["replicate", "x", "y"]
    assert frame.equals(mi.simulate(model, {"x": np.linspace(-1, 1, 50)}, params=truth, replicates=200, seed=1))
    assert mi.fit_many(model, frame, by="replicate").groupby("parameter").estimate.mean().to_dict() == approx(
        truth, abs=0.03
    )


def test_each_data_set_has_one_draw_of_the_prior():
    model = mi.Model("normal", fixed={"sigma": 1}, priors={"mu": "Normal(3, 2)"})
    frame = mi.simulate(model, n=2, replicates=4000, with_params=True, seed=1)
    assert np.cov(wide(frame).T) == approx(np.array([[5, 4], [4, 5]]), abs=0.3)
    assert (frame.y - frame.true_mu).std() == approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("formula", "params", "expected"),
    [
        ("y ~ (1 | g)", {"sd(Intercept|g)": 2}, [[5, 4, 0], [4, 5, 0], [0, 0, 5]]),
        ("y ~ ar(t)", {"ar[1]": 0.8}, [[1, 0.8, 0.512], [0.8, 1, 0.64], [0.512, 0.64, 1]]),
    ],
)
def test_groups_and_series(formula, params, expected):
    rows, params = {"g": ["a", "a", "b"], "t": [0, 1, 3]}, {"Intercept": 0, "sigma": 1} | params
    frame = mi.simulate(mi.Model("normal", formula), rows, params=params, replicates=6000, seed=1)
    assert np.cov(wide(frame).T) == approx(np.array(expected), abs=0.06 * expected[0][0])


def test_a_latent_series_and_a_smooth():
    params = {"Intercept": 6, "sd(ar)": 0.5, "ar[1]": 0.7}
    frame = mi.simulate(mi.Model("poisson", "y ~ ar(t)"), {"t": range(3)}, params=params, replicates=4000, seed=1)
    assert np.cov(np.log(wide(frame)).T)[0] == approx(0.25 * 0.7 ** np.arange(3), abs=0.02)
    x = np.linspace(0, 1, 80)
    fit = mi.fit_ml(mi.Model("normal", "y ~ s(x)"), {"x": x, "y": np.sin(6 * x) + 0.1 * (-1) ** np.arange(80)})
    assert wide(mi.simulate(fit, replicates=200, seed=1)).mean(axis=0) == approx(np.sin(6 * x), abs=0.1)


def test_censoring():
    model = mi.Model("exponential", "censored(time, event)")
    frame = mi.simulate(model, params={"lam": 0.5}, n=4000, censor=2, seed=1)
    assert (frame.time.max(), frame.event.mean()) == approx((2, 1 - np.exp(-1)), abs=0.02)
    again = mi.simulate(mi.fit_ml(model, frame), seed=2)
    assert (again.time.max(), again.event.mean()) == approx((2, 1 - np.exp(-1)), abs=0.03)
    with pytest.raises(mi.SpecError, match="follow-up"):
        mi.simulate(model, params={"lam": 0.5}, n=5)


def test_fits_labels_weights_and_pymc_models():
    import pymc as pm

    coin = mi.exact(mi.Model("bernoulli", priors={"p": "Beta(1, 1)"}), [1, 0])
    assert wide(mi.simulate(coin, n=2, replicates=4000, seed=1)).prod(axis=1).mean() == approx(0.3, abs=0.025)
    labels = mi.fit_ml(mi.Model("categorical", "y", weights="w"), pd.DataFrame({"y": ["a", "b"], "w": [900, 100]}))
    frame = mi.simulate(labels, seed=1)
    assert (len(frame), frame.w.sum(), (frame.y == "a").mean()) == approx((1000, 1000, 0.9), abs=0.03)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 5, 2), 1, observed=np.zeros(3))
    assert mi.simulate(model, replicates=2000, seed=1).y.var() == approx(5, abs=0.4)
    assert mi.simulate(model, params={"b": -2}, replicates=2000, seed=1).y.mean() == approx(-2, abs=0.05)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"mu": 0}, "lacks sigma"),
        ({"mu": 0, "sigma": -1}, "support"),
        ({"mu": 0, "sgima": 1}, "sigma"),
        ({"mu": np.nan, "sigma": 1}, "finite"),
    ],
)
def test_bad_parameters_are_named(params, cause):
    with pytest.raises(mi.SpecError, match=cause):
        mi.simulate(mi.Model("normal"), params=params, n=3)


def test_weighted_rows_are_written_out_and_count_once():
    model = mi.Model("poisson", "y ~ x", weights="w")
    rows = {"x": [0, 1], "w": [2, 3]}
    frame = mi.simulate(model, rows, params={"Intercept": 3, "x": 1}, seed=1)
    assert (frame.x.tolist(), frame.w.tolist()) == ([0, 0, 1, 1, 1], [1] * 5)
    assert mi.simulate(mi.fit_ml(model, frame), rows, seed=1).x.tolist() == [0, 0, 1, 1, 1]
    fit = mi.fit_ml(mi.Model("poisson", "y", weights="w"), {"y": [1, 4], "w": [7, 9]})
    assert mi.simulate(fit, n=3, seed=1).w.tolist() == [1] * 3
