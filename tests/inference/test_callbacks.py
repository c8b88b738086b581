"""nutpie gives the same draws by a Python callback as by its compiled wrapper."""

import numpy as np
import pytest
from oracles import COIN, FLIPS

import modinf_pymc as mi
from modinf_pymc._backend.cache import Cache
from modinf_pymc._inference.nuts import samplers

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
CASES = {
    "one parameter": (COIN, FLIPS),
    "regression": (mi.Model("negative_binomial", "y ~ x"), {"x": X, "y": RNG.poisson(np.exp(1 + X))}),
    "divergences": (mi.Model("pareto"), 1 + RNG.pareto(3, 30)),
}


@pytest.fixture
def densities(monkeypatch):
    """Start with nothing compiled, and list the density of each run."""
    real, found = samplers._density, []

    def listing(*args):
        found.append(real(*args))
        return found[-1]

    monkeypatch.setattr(samplers, "COMPILED", Cache(4))
    monkeypatch.setattr(samplers, "_density", listing)
    monkeypatch.setattr(samplers, "CALLBACK_SECONDS", 1e6)
    return found


@pytest.mark.parametrize("case", CASES)
def test_the_draws_do_not_change_once_a_structure_is_compiled(case, densities):
    first = mi.sample(*CASES[case], seed=1)
    assert not densities[0].is_compiled
    densities[0].callback_seconds = samplers.CALLBACK_SECONDS
    later = mi.sample(*CASES[case], seed=1)
    assert densities[0].is_compiled
    np.testing.assert_array_equal(first._values, later._values)
    np.testing.assert_equal(first._stats, later._stats)


def test_a_long_run_starts_again_on_compiled_code(densities, monkeypatch):
    monkeypatch.setattr(samplers, "CALLBACK_SECONDS", 0.1)
    monkeypatch.setattr(samplers, "PACE_SECONDS", 0.0)
    first = mi.sample(COIN, FLIPS, draws=20_000, seed=1)
    assert densities[0].is_compiled
    np.testing.assert_array_equal(first._values, mi.sample(COIN, FLIPS, draws=20_000, seed=1)._values)
