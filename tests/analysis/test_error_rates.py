"""Coverage of the default intervals, and the size and power of `check_fit`. Run with -s to see the rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import modinf_pymc as mi
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import quiet
from modinf_pymc._inference.methods.estimate import estimates

pytestmark = pytest.mark.slow


def predictors(rng, n):
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(2, size=n)})
    return frame, 0.5 + 0.6 * frame.x - 0.5 * frame.z


def logistic(rng, eta):
    return {"y": rng.random(len(eta)) < special.expit(eta)}


def poisson(rng, eta):
    return {"y": rng.poisson(np.exp(eta + 1))}


def negative_binomial(rng, eta):
    return {"y": rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, len(eta)))}


def normal(rng, eta):
    return {"y": rng.normal(eta)}


def weibull(rng, eta):
    times, stops = np.exp(eta) * rng.weibull(1.5, len(eta)), rng.exponential(3, len(eta))
    return {"y": np.minimum(times, stops), "seen": times < stops}


MODELS = {
    logistic: mi.Model("bernoulli", "y ~ x + z"),
    poisson: mi.Model("poisson", "y ~ x + z"),
    negative_binomial: mi.Model("negative_binomial", "y ~ x + z"),
    normal: mi.Model("normal", "y ~ x + z"),
    weibull: mi.Model("weibull", "censored(y, seen) ~ x + z"),
}


def fits(model, draw, n, runs):
    rng, frames = np.random.default_rng(0), []
    for _ in range(runs):
        frame, eta = predictors(rng, n)
        frames.append(frame.assign(**draw(rng, eta, frame)))
    with quiet():
        return estimates([bind(model, frame) for frame in frames], ML)


@pytest.mark.parametrize(
    ("draw", "alpha", "mean"),
    [
        (logistic, [], special.expit(0.6)),
        (negative_binomial, [2], np.exp(0.6)),
        (weibull, [1.5], np.exp(0.6) * special.gamma(1 + 1 / 1.5)),
    ],
    ids=["logistic", "negative_binomial", "weibull"],
)
def test_coverage(draw, alpha, mean):
    truth, covered = np.array([0.5, 0.6, -0.5, *alpha, mean]), []
    for fit in fits(MODELS[draw], lambda rng, eta, _: draw(rng, eta), 100, 1000):
        table = pd.concat([mi.intervals(fit), mi.intervals(fit, "mean()", at={"x": [1], "z": [1]})])
        covered.append((table["lower"] <= truth) & (truth <= table["upper"]))
    rates = pd.concat(covered, axis=1).mean(axis=1)
    print(draw.__name__, rates.round(3).to_dict())
    assert rates.between(0.93, 0.97).all()


def failure_rate(model, draw, runs):
    return np.mean(
        [not mi.check_fit(fit, replicates=200, seed=i).passed for i, fit in enumerate(fits(model, draw, 200, runs))]
    )


@pytest.mark.parametrize("draw", MODELS, ids=lambda draw: draw.__name__)
def test_right_models_seldom_fail(draw):
    rate = failure_rate(MODELS[draw], lambda rng, eta, _: draw(rng, eta), 200)
    print(draw.__name__, rate)
    assert rate <= 0.05


FAULTS = {
    "doubled variance": (poisson, lambda rng, eta, _: {"y": rng.poisson(rng.gamma(np.exp(eta + 1)))}),
    "extra zeros": (poisson, lambda rng, eta, _: {"y": poisson(rng, eta)["y"] * (rng.random(200) > 0.2)}),
    "square, normal": (normal, lambda rng, eta, frame: normal(rng, eta + 0.3 * frame.x**2)),
    "square, poisson": (poisson, lambda rng, eta, frame: poisson(rng, eta - 0.25 * frame.x**2)),
    "square, logistic": (logistic, lambda rng, eta, frame: logistic(rng, eta - frame.x**2)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_models_fail(fault):
    family, draw = FAULTS[fault]
    rate = failure_rate(MODELS[family], draw, 100)
    print(fault, rate)
    assert rate >= 0.9
