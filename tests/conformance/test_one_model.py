"""The one PyMC model has SciPy's density, for every family with every feature."""

import numpy as np
import pandas as pd
import pytest
from oracles import FAMILIES, close, free_model, log_density, simulate
from scipy import special, stats

import modinf_pymc as mi

N = 12
X, GROUP = np.linspace(-1, 1, N), np.arange(N) % 3
EFFECTS = np.array([0.3, -0.5, 0.1])
# For each family with regressions: the parameters that no formula predicts, and the distribution at a predictor.
REGRESSIONS = {
    "bernoulli": ({}, lambda eta: stats.bernoulli(special.expit(eta))),
    "binomial": ({}, lambda eta: stats.binom(12, special.expit(eta))),
    "poisson": ({}, lambda eta: stats.poisson(np.exp(eta))),
    "geometric": ({}, lambda eta: stats.geom(special.expit(eta))),
    "negative_binomial": ({"alpha": 1.7}, lambda eta: stats.nbinom(1.7, 1.7 / (1.7 + np.exp(eta)))),
    "zero_inflated_poisson": ({"psi": 0.7}, lambda eta: FAMILIES["zero_inflated_poisson"][1](0.7, np.exp(eta))),
    "normal": ({"sigma": 2.0}, lambda eta: stats.norm(eta, 2)),
    "student_t": ({"nu": 4.0, "sigma": 2.0}, lambda eta: stats.t(4, eta, 2)),
    "laplace": ({"b": 2.0}, lambda eta: stats.laplace(eta, 2)),
    "lognormal": ({"sigma": 0.7}, lambda eta: stats.lognorm(0.7, scale=np.exp(eta))),
    "exponential": ({}, lambda eta: stats.expon(scale=np.exp(eta))),
    "gamma": ({"alpha": 2.5}, lambda eta: stats.gamma(2.5, scale=np.exp(eta) / 2.5)),
    "weibull": ({"alpha": 1.8}, lambda eta: stats.weibull_min(1.8, scale=np.exp(eta))),
    "beta": ({"nu": 6.0}, lambda eta: stats.beta(6 * special.expit(eta), 6 * special.expit(-eta))),
}
CENSORING = [name for name in FAMILIES if name not in ("bernoulli", "categorical", "uniform")]
MIXING = [name for name in CENSORING if name != "zero_inflated_poisson"]


def data(family):
    y = simulate(family, N, seed=3).astype(float)
    step = 0.1 if family == "beta" else 2
    low = np.select([GROUP == 1, GROUP == 2], [y - step, np.nan], y)
    return pd.DataFrame({"y": y, "x": X, "g": GROUP, "seen": GROUP > 0, "low": low})


def row_terms(model, frame, values):
    """Evaluate the observed variable of `to_pymc` at named values, on the user's scale."""
    import pytensor
    from pymc.model.transform.conditioning import remove_value_transforms

    built = mi.to_pymc(model, frame)
    assert len(built.observed_RVs) == 1
    assert built.potentials == []
    built.rvs_to_initial_values = dict.fromkeys(built.rvs_to_initial_values)
    plain = remove_value_transforms(built)
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        function = plain.compile_logp(plain.observed_RVs, sum=False, mode="FAST_COMPILE")
        return function({x.name: np.asarray(values[x.name], float) for x in plain.free_RVs})[0]


def censored_terms(distribution, frame):
    return np.where(frame.seen, log_density(distribution, frame.y), np.log1p(-distribution.cdf(frame.y)))


@pytest.mark.parametrize("family", FAMILIES)
def test_alone(family):
    truth, make, _ = FAMILIES[family]
    frame = data(family)
    assert row_terms(free_model(family, "y"), frame, truth) == close(log_density(make(**truth), frame.y), 1e-10)


@pytest.mark.parametrize("family", REGRESSIONS)
def test_regression_with_and_without_group_effects(family):
    (others, make), frame = REGRESSIONS[family], data(family)
    values = others | {"Intercept": 0.4, "x": -0.7, "sd(Intercept|g)": 2.0, "Intercept|g_raw": EFFECTS / 2}
    for formula, eta in {"y ~ x": 0.4 - 0.7 * X, "y ~ x + (1 | g)": 0.4 - 0.7 * X + EFFECTS[GROUP]}.items():
        assert row_terms(free_model(family, formula), frame, values) == close(log_density(make(eta), frame.y), 1e-10)


@pytest.mark.parametrize("family", CENSORING)
def test_censored_rows_are_observed_rows(family):
    (truth, make, _), frame = FAMILIES[family], data(family)
    twin = make(**truth)
    with np.errstate(divide="ignore"):
        between = np.log(twin.cdf(frame.y) - twin.cdf(frame.low.fillna(-np.inf)))
    expected = np.where(GROUP == 0, log_density(twin, frame.y), between)
    assert row_terms(free_model(family, "interval(low, y)"), frame, truth) == close(expected, 1e-8)
    others, make = REGRESSIONS[family]
    found = row_terms(free_model(family, "censored(y, seen) ~ x"), frame, others | {"Intercept": 1.0, "x": -0.2})
    assert found == close(censored_terms(make(1 - 0.2 * X), frame), 1e-7)


@pytest.mark.parametrize("family", MIXING)
def test_mixtures_with_and_without_censoring(family):
    (truth, make, _), frame = FAMILIES[family], data(family)
    components = [truth, {name: value if name == "n" else 1.5 * value for name, value in truth.items()}]
    values = {f"{name}[{j}]": value for j, own in enumerate(components) for name, value in own.items()}
    for formula, terms in {
        "y": lambda twin, _: log_density(twin, frame.y),
        "censored(y, seen)": censored_terms,
    }.items():
        expected = special.logsumexp([terms(make(**own), frame) for own in components], axis=0, b=[[0.3], [0.7]])
        found = row_terms(free_model(family, formula, components=2), frame, values | {"w": [0.3, 0.7]})
        assert found == close(expected, 1e-8)


def test_a_transformed_response_has_its_jacobian():
    frame = data("lognormal")
    found = row_terms(mi.Model("normal", "log(y)"), frame, {"mu": 0.5, "sigma": 0.7})
    assert found == close(stats.lognorm(0.7, scale=np.exp(0.5)).logpdf(frame.y), 1e-10)


@pytest.mark.parametrize("formula", ["y ~ x", "censored(y, seen) ~ x"])
def test_pymcs_own_tools_run_on_it(formula):
    import pymc as pm

    with mi.to_pymc(mi.Model("weibull", formula), data("weibull")):
        prior = pm.sample_prior_predictive(5, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"})
    assert prior["prior_predictive"]["y"].shape == (1, 5, N)
