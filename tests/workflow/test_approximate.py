"""Approximate posteriors, against closed forms and quadrature."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import modinf_pymc as mi

pytestmark = pytest.mark.filterwarnings("ignore::modinf_pymc.ModinfWarning")
RATE = mi.Model("poisson", priors={"mu": "Gamma(2, 1)"})  # given [1, 0, 2], Gamma(5, 4)


@pytest.mark.parametrize("method", ["laplace", "advi", "fullrank_advi"])
def test_a_corrected_approximation_is_the_posterior(method):
    found = mi.approximate(RATE, [1, 0, 2], method=method, seed=1)
    assert (found.status, found.sampler) == ("ok", method)
    assert found.pareto_k < 0.7
    assert (found.mean["mu"], found.sd["mu"]) == approx((5 / 4, 5**0.5 / 4), rel=0.04)


@pytest.mark.parametrize(("method", "centre"), [("laplace", np.log(5 / 4)), ("advi", np.log(5 / 4) - 0.1)])
def test_the_approximation_itself(method, centre):
    found = mi.approximate(RATE, [1, 0, 2], method=method, correct=False, seed=1)
    logs = np.log(found.idata["posterior"]["mu"].to_numpy())
    assert (logs.mean(), logs.std()) == approx((centre, 5**-0.5), abs=0.03)


def test_a_poor_approximation_is_never_ok():
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.normal(size=25) for j in range(20)} | {"y": rng.normal(size=25)}
    found = mi.approximate(mi.Model("normal", "y ~ ."), data, seed=1)
    assert found.status == "not_converged"
    assert found.pareto_k > 0.7
    two_modes = mi.Model("student_t", fixed={"nu": 1, "sigma": 1}, priors={"mu": "Normal(0, 100)"})
    assert mi.approximate(two_modes, [-20, -20.1, 20, 20.1], seed=1).status == "not_converged"


@pytest.mark.slow
def test_nuts_too_sees_both_modes_of_a_heavy_tailed_location():
    model = mi.Model("student_t", fixed={"nu": 1, "sigma": 1}, priors={"mu": "Normal(0, 100)"})
    found = mi.sample(model, [-20, -20.1, 20, 20.1], seed=1)
    assert found.status == "not_converged" or abs(found.mean["mu"]) < 3
    assert found.sd["mu"] > 15


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_group_effects_against_quadrature(family):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 6)
    y = rng.poisson(np.exp(1 + 0.7 * rng.normal(size=10))[g])
    sd, z = np.linspace(0.01, 8, 400)[:, None, None, None], np.linspace(-6, 6, 301)[:, None, None]
    eta, rows = 1 + sd * z, y.reshape(10, 6)
    terms = stats.norm.logpdf(rows, eta, 2) if family == "normal" else stats.poisson.logpmf(rows, np.exp(eta))
    logs = special.logsumexp(terms.sum(axis=3) - z[:, 0] ** 2 / 2, axis=1).sum(axis=1) - sd.ravel() ** 2 / 8
    fixed = {"Intercept": 1} | ({"sigma": 2} if family == "normal" else {})
    model = mi.Model(family, "y ~ (1 | g)", fixed=fixed, priors={"sd": "HalfNormal(2)"})
    found = mi.approximate(model, {"g": g, "y": y}, seed=1)
    assert found.status == "ok"
    assert found.mean["sd(Intercept|g)"] == approx(special.softmax(logs) @ sd.ravel(), rel=0.03)


def test_it_is_a_posterior_like_any_other(tmp_path):
    found = mi.approximate(RATE, [1, 0, 2], seed=1)
    assert mi.predict(found).prob(0) == approx(0.8**5, abs=0.01)
    assert mi.update(found, [4]).mean["mu"] == approx(9 / 5, rel=0.03)
    assert mi.plot(found) is not None
    mi.save(found, tmp_path / "posterior.nc")
    assert repr(mi.load(tmp_path / "posterior.nc")) == repr(found)
    many = mi.fit_many(
        mi.Model("poisson", "y", priors=RATE.priors), {"g": 1, "y": [1, 0, 2]}, by="g", method="laplace", seed=1
    )
    assert many.estimate[0] == approx(5 / 4, rel=0.04)
