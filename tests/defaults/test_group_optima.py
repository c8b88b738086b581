"""Mixed models find the highest maximum, their unidentified covariances, and a sound integral."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from oracles import close
from scipy import special, stats

import modinf_pymc as mi

FORMATS = Path(__file__).parents[1] / "compatibility" / "formats"
NODES, WEIGHTS = special.roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def pairs(seed, n_pairs=500):
    rng, g = np.random.default_rng(seed), np.repeat(range(n_pairs), 2)
    h, x = rng.integers(10, size=len(g)), rng.normal(size=len(g))
    return {"g": g, "h": h, "x": x, "y": rng.binomial(1, special.expit(x + 2 * rng.normal(size=n_pairs)[g]))}


def test_the_boundary_beats_a_local_maximum():
    rng, g = np.random.default_rng(187), np.repeat(range(4), [100, 2, 2, 2])
    rows, model = (
        {"y": (rng.normal(size=4)[g] + rng.normal(size=106)).round(2), "g": g},
        mi.Model("normal", "y ~ (1 | g)"),
    )
    fit = mi.fit_ml(model, rows)
    assert (fit.status, fit.params.iloc[-1]) == ("boundary", 0)
    assert fit.loglik == close(stats.norm.logpdf(rows["y"], rows["y"].mean(), rows["y"].std()).sum())
    assert mi.fit_many(model, rows | {"part": 1}, by="part")["estimate"].iloc[-1] == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_slope_that_is_constant_in_every_group_is_unidentified(seed):
    rng, g = np.random.default_rng(seed), np.repeat(range(30), 6)
    t = (g < 15) * 1
    rows = {"y": rng.normal(size=30)[g] * (1 + 2 * t) + rng.normal(size=180), "g": g, "t": t}
    fit = mi.fit_ml(mi.Model("normal", "y ~ t + (t | g)"), rows)
    assert (fit.status, fit.n_params) == ("unidentified", 5)
    assert fit.stderr.index[fit.stderr.isna()].tolist() == ["sd(t|g)", "cor(Intercept,t|g)"]
    assert mi.fit_ml(mi.Model("normal", "y ~ t + (1 | g)"), rows).status == "ok"


@pytest.mark.parametrize(
    ("family", "terms"),
    [("normal", "(1 | g) + (1 | same)"), ("poisson", "(1 | g) + (1 | same)"), ("normal", "(time | g)")],
)
def test_other_covariances_that_cannot_be_told_apart(family, terms):
    rng, g = np.random.default_rng(0), np.repeat(range(40), 2)
    rows = {"g": g, "same": 100 - g, "time": np.tile([0, 1], 40), "y": rng.poisson(np.exp(2 + rng.normal(size=40)[g]))}
    assert mi.fit_ml(mi.Model(family, f"y ~ {terms}"), rows).status == "unidentified"


def test_a_crossed_factor_without_spread_changes_nothing():
    rows = pairs(2)
    alone, crossed = (mi.fit_ml(mi.Model("bernoulli", f"y ~ x + (1 | g){more}"), rows) for more in ("", " + (1 | h)"))
    assert (crossed.status, crossed.params.iloc[-1], crossed.loglik) == ("boundary", 0, close(alone.loglik, 1e-8))
    assert crossed.params[:3].tolist() == close(alone.params.tolist(), 1e-4)
    rough = mi.fit_ml(crossed.model, rows, integration="laplace")
    assert (rough.integration, rough.params.iloc[2] < alone.params.iloc[2] - alone.stderr.iloc[2]) == ("laplace", True)
    assert "standard errors from the exact estimate" in rough.notes[-1]


def test_laplace_on_two_factors_of_small_groups_is_not_ok():
    rng, g = np.random.default_rng(0), np.repeat(range(200), 3)
    h = rng.permutation(g)
    y = rng.binomial(1, special.expit(3 * rng.normal(size=200)[g] + 3 * rng.normal(size=200)[h]))
    fit = mi.fit_ml(mi.Model("bernoulli", "y ~ 1 + (1 | g) + (1 | h)"), {"y": y, "g": g, "h": h})
    assert (fit.status, fit.stderr.isna().all()) == ("not_converged", True)


def assert_is_the_maximum(fit, loglik):
    """The exact likelihood has the fit's value, and its maximum lies within a twentieth of a standard error."""
    point, steps = fit.params.to_numpy(), 0.01 * np.linalg.cholesky(fit.cov.to_numpy()).T
    assert (fit.status, fit.integration, fit.loglik) == ("ok", "quadrature", close(loglik(point), 0, 0.02))
    assert [(loglik(point + step) - loglik(point - step)) / 0.02 for step in steps] == close(0 * point, 0, 0.05)


def test_correlated_effects_against_direct_integration():
    rng, x = np.random.default_rng(1), np.array([-1.5, -0.9, -0.3, 0.3, 0.9, 1.5])
    y = rng.binomial(1, special.expit(1.5 * rng.normal(size=(80, 1)) + (0.5 + rng.normal(size=(80, 1))) * x))
    z, weights = np.array(list(itertools.product(NODES, NODES))).T, np.outer(WEIGHTS, WEIGHTS).ravel()

    def loglik(p):
        slopes = p[1] + p[3] * (p[4] * z[0] + np.sqrt(1 - p[4] ** 2) * z[1])
        eta = (p[0] + p[2] * z[0])[:, None] + slopes[:, None] * x
        return np.log(weights @ np.exp(special.log_expit(eta) @ y.T + special.log_expit(-eta) @ (1 - y.T))).sum()

    rows = {"y": y.ravel(), "x": np.tile(x, 80), "g": np.repeat(range(80), 6)}
    assert_is_the_maximum(mi.fit_ml(mi.Model("bernoulli", "y ~ x + (x | g)"), rows), loglik)


def test_nested_factors_against_direct_integration():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, special.expit(rng.normal(size=(40, 1, 1)) + 1.3 * rng.normal(size=(40, 4, 1))), (40, 4, 3))

    def loglik(p):
        chance = special.expit(p[0] + p[1] * NODES[:, None] + p[2] * NODES)
        ones = y.sum(axis=2)[..., None, None]
        return np.log(((chance**ones * (1 - chance) ** (3 - ones)) @ WEIGHTS).prod(axis=1) @ WEIGHTS).sum()

    a, b, _ = np.indices(y.shape).reshape(3, -1)
    assert_is_the_maximum(
        mi.fit_ml(mi.Model("bernoulli", "y ~ 1 + (1 | a / b)"), {"y": y.ravel(), "a": a, "b": b}), loglik
    )


def test_a_saved_fit_keeps_its_integral(tmp_path):
    old = mi.load(FORMATS / "version_2" / "laplace.json")
    assert (old.integration, old.loglik) == ("laplace", close(-145.36985))
    mi.save(old, tmp_path / "again.json")
    assert mi.load(tmp_path / "again.json").integration == "laplace"
    assert mi.load(FORMATS / "version_3" / "quadrature.json").integration == "quadrature"
