"""Closed forms with exposures, shapes, censoring and bounds, against integrals of SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import modinf_pymc as mi

ROWS = pd.DataFrame({"k": [2, 0, 5, 1], "t": [1.5, 0.4, 3.0, 0.8], "seen": [1, 0, 1, 0], "a": [1, 2, 3, 2.5]})
PRIOR = stats.gamma(2, scale=1 / 3)
# Each has its model, the parameter's range, the prior density, and each row's likelihood.
CASES = {
    "log rate": (
        mi.Model(
            "poisson", "k ~ 1 + offset(log(t))", priors={"Intercept": "LogDensity(2*Intercept - 3*exp(Intercept))"}
        ),
        (-12, 4),
        lambda v: PRIOR.pdf(np.exp(v)) * np.exp(v),
        lambda v: stats.poisson.pmf(ROWS.k, np.exp(v) * ROWS.t),
    ),
    "rate": (
        mi.Model("poisson", "k ~ 0 + t", link="identity", priors={"t": "Gamma(2, 3)"}),
        (0, 30),
        PRIOR.pdf,
        lambda v: stats.poisson.pmf(ROWS.k, v * ROWS.t),
    ),
    "gamma": (
        mi.Model("gamma", "t", fixed={"alpha": "a"}, priors={"beta": "Gamma(2, 3)"}),
        (0, 30),
        PRIOR.pdf,
        lambda v: stats.gamma.pdf(ROWS.t, ROWS.a, scale=1 / v),
    ),
    "censored": (
        mi.Model("exponential", "censored(t, seen)", priors={"lam": "Gamma(2, 3)"}),
        (0, 30),
        PRIOR.pdf,
        lambda v: v ** ROWS.seen.to_numpy() * np.exp(-v * ROWS.t.to_numpy()),
    ),
    "uniform": (
        mi.Model("uniform", "t", fixed={"lower": 0}, priors={"upper": "Pareto(3, 1)"}),
        (1, 1000),
        stats.pareto(3).pdf,
        lambda v: stats.uniform.pdf(ROWS.t, 0, v),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_against_quadrature(name):
    model, ends, prior, rows = CASES[name]

    def terms(v):
        each = rows(v)
        return prior(v) * np.array([each.prod(), v * each.prod(), *(np.delete(each, i).prod() for i in range(4))])

    evidence, moment, *without = integrate.quad_vec(terms, *ends, epsrel=1e-10, points=[1.5, 3])[0]
    posterior = mi.exact(model, ROWS)
    assert posterior.mean.item() == pytest.approx(moment / evidence, 1e-7)
    assert posterior.mode.item() == pytest.approx(mi.fit_map(model, ROWS).params.item(), 1e-6)
    if name != "log rate":
        assert posterior.log_evidence == pytest.approx(np.log(evidence), 1e-7)
    loo = mi.compare({"m": model}, ROWS, criteria=["exact_loo"]).table["elpd_exact_loo"].item()
    assert loo == pytest.approx(np.log(evidence / np.array(without)).sum(), 1e-7)


def test_a_uniform_predicts_past_its_data():
    predictive = mi.predict(mi.exact(CASES["uniform"][0], ROWS))  # its end is Pareto(7, 3)
    assert np.ravel(predictive.mean())[0] == pytest.approx(7 * 3 / 6 / 2)
    assert np.ravel(predictive.sf(3))[0] == pytest.approx(1 / 8)
    assert np.ravel(predictive.quantile(1 - 2**-7 / 8))[0] == pytest.approx(6)


def test_a_linear_model_under_the_reference_prior_gives_t_intervals():
    model = mi.Model(
        "normal", "t ~ a", priors={"Intercept": "Flat()", "a": "Flat()", "sigma": "LogDensity(-log(sigma))"}
    )
    line = stats.linregress(ROWS.a, ROWS.t)
    assert mi.exact(model, ROWS).marginal("a").interval(0.9) == pytest.approx(
        stats.t(2, line.slope, line.stderr).interval(0.9)
    )


@pytest.mark.parametrize(
    "model",
    [
        mi.Model("poisson", "k ~ 1 + offset(log(t))", priors={"Intercept": "Normal(0, 1)"}),
        mi.Model("poisson", "k ~ t", priors={"Intercept": "Flat()", "t": "Flat()"}),
        mi.Model("gamma", "t", priors={"beta": "Gamma(2, 3)"}),
        mi.Model("uniform", "t", fixed={"lower": -1}, priors={"upper": "Pareto(3, 1)"}),
        mi.Model("exponential", "censored(t, seen)", truncate={"upper": 9}, priors={"lam": "Gamma(2, 3)"}),
    ],
)
def test_near_misses(model):
    with pytest.raises(mi.NotConjugateError):
        mi.exact(model, ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["censored", "log rate"])
def test_draws_are_verified_against_them(name):
    report = mi.verify(mi.sample(CASES[name][0], ROWS, seed=1))
    assert report.passed
    assert "the closed form" in str(report)
