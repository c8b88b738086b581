"""A long regression sets out from the maximum of a subsample, and ends where it would without one."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import modinf_pymc as mi
from modinf_pymc._inference.optimise import find_map

N, RNG = 20_000, np.random.default_rng(0)
X = RNG.normal(size=N)
DATA = pd.DataFrame(
    {
        "x": X,
        "y": RNG.binomial(1, special.expit(X)),
        "choice": np.argmax(np.outer(X, [0, 1, -1]) + RNG.gumbel(size=(N, 3)), axis=1),
        "k": RNG.poisson(np.exp(1 + X / 2)) * RNG.binomial(1, 0.7, N),
        "t": RNG.weibull(2, N) * np.exp(X),
    }
)
MODELS = {
    "logistic": mi.Model("bernoulli", "y ~ x"),
    "multinomial": mi.Model("categorical", "choice ~ x"),
    "zero-inflated": mi.Model("poisson", ["k ~ x", "psi ~ x"], zeros="inflated"),
    "weibull": mi.Model("weibull", "t ~ x"),
}


@pytest.fixture
def methods(monkeypatch):
    """The optimiser of each call of `pm.find_MAP`."""
    real, calls = pm.find_MAP, []

    def spy(method, **options):
        calls.append(method)
        return real(method, **options)

    monkeypatch.setattr(pm, "find_MAP", spy)
    return calls


def check_same_without(fit, model, data, monkeypatch):
    found = fit(model, data)
    monkeypatch.setattr(find_map, "subsample", lambda problem: None)
    expected = fit(model, data)
    assert found.status == expected.status
    assert found.notes == expected.notes
    np.testing.assert_allclose(found.params, expected.params, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.stderr, expected.stderr, rtol=1e-5)
    return found


@pytest.mark.parametrize("fit", [mi.fit_ml, mi.fit_map])
@pytest.mark.parametrize("name", MODELS)
def test_a_subsample_changes_only_the_route(fit, name, methods, monkeypatch):
    assert check_same_without(fit, MODELS[name], DATA, monkeypatch).status == "ok"
    assert methods == ["BFGS", "L-BFGS-B"]


def test_a_level_that_is_too_rare_for_the_subsample_is_estimated(monkeypatch):
    data = DATA.assign(rare=np.arange(N) < 2, y=np.r_[0, 1, DATA.y[2:]])
    assert check_same_without(mi.fit_ml, mi.Model("bernoulli", "y ~ x + rare"), data, monkeypatch).status == "ok"


def test_separation_is_still_found(monkeypatch):
    data = DATA.assign(sure=(X > 1) & (DATA.y == 1))
    assert check_same_without(mi.fit_ml, mi.Model("bernoulli", "y ~ x + sure"), data, monkeypatch).status != "ok"
