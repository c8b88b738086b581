"""Seeded regressions whose separation is known by construction, against an optimiser of the test's own."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import modinf_pymc as mi

KINDS = ("heavy tails", "far values", "nearly separated", "separated", "one level separated")
TAILS = (
    lambda rng, size: rng.lognormal(0, 4, size),
    lambda rng, size: rng.standard_cauchy(size),
    lambda rng, size: rng.pareto(0.5, size),
    lambda rng, size: rng.normal(size=size),
)


def log_likelihood(family, x, y, coefficients):
    eta = x @ coefficients
    if family == "bernoulli":
        return -np.logaddexp(0, np.where(y, -eta, eta)).sum()
    return (y * eta - np.exp(eta) - special.gammaln(y + 1)).sum()


def reweighted_least_squares(family, x, y, coefficients):
    """Give the highest log-likelihood on Fisher scoring's path, with steps that are halved or doubled."""
    best = log_likelihood(family, x, y, coefficients)
    for _ in range(200):
        eta = x @ coefficients
        mean = special.expit(eta) if family == "bernoulli" else np.exp(eta)
        weights = mean * special.expit(-eta) if family == "bernoulli" else mean
        information = x.T @ (weights[:, None] * x)
        size = np.sqrt(np.diag(information)) + 1e-150
        step = np.linalg.lstsq(information / size / size[:, None], x.T @ (y - mean) / size, rcond=1e-14)[0] / size
        tried = [coefficients + step * 2.0**power for power in range(-20, 21, 2)]
        values = np.nan_to_num([log_likelihood(family, x, y, point) for point in tried], nan=-np.inf)
        if values.max() <= best:
            break
        best, coefficients = values.max(), tried[values.argmax()]
    return best


def with_overlap(rng, x, y):
    """Add both outcomes at points that span the space. Then no direction separates any row."""
    anchors = np.median(x, axis=0) + np.vstack([np.zeros(x.shape[1]), rng.uniform(0.01, 1) * np.eye(x.shape[1])])
    return np.vstack([x, anchors, anchors]), np.r_[y, np.zeros(len(anchors)), np.ones(len(anchors))]


def regression(seed):
    """Give a family, predictors, a response, and whether it is separated."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, k = rng.choice([12, 40, 150, 500]), rng.integers(1, 4)
    x = TAILS[rng.integers(len(TAILS))](rng, (n, k))
    if kind == "far values" or rng.random() < 0.2:
        x[rng.integers(n, size=2), rng.integers(k)] = rng.choice([-1, 1], 2) * 10 ** rng.uniform(4, 12, 2)
    eta = x @ rng.normal(size=k)
    eta -= np.median(eta)
    if kind == "separated":
        return "bernoulli", x, (eta > 0).astype(float), True
    if kind == "nearly separated" and k == 1:
        y, middle = (eta > 0).astype(float), np.argsort(eta)[[n // 2 - 1, n // 2]]
        y[middle] = 1 - y[middle]
        return "bernoulli", x, y, False
    if kind == "nearly separated":
        return "bernoulli", *with_overlap(rng, x, eta > 0), False
    family = "poisson" if rng.random() < 0.3 else "bernoulli"
    y = rng.poisson(np.exp(np.minimum(eta, 2))) if family == "poisson" else rng.random(n) < special.expit(eta)
    x, y = with_overlap(rng, x, y)
    if kind == "one level separated":
        level = np.r_[np.zeros(len(y)), 1, 1]
        return family, np.c_[np.vstack([x, x[:2]]), level], np.r_[y, 0, 0], True
    return family, x, y, False


def faults(fit, family, x, y, separated):
    """List what is wrong with a fit."""
    design = np.c_[np.ones(len(y)), x]
    starts = [np.zeros(design.shape[1]), *([fit.params.to_numpy()] if fit.status == "ok" else [])]
    with np.errstate(all="ignore"):
        best = max(reweighted_least_squares(family, design, y, start) for start in starts)
    found = [] if fit.status == ("boundary" if separated else "ok") else [f"the status is {fit.status}"]
    return found + ([] if fit.loglik > best - 1e-6 else [f"{fit.loglik} is beaten by {best}"])


def fitted(family, x, y):
    names = [f"x{i}" for i in range(x.shape[1])]
    return mi.fit_ml(mi.Model(family, f"y ~ {' + '.join(names)}"), pd.DataFrame(x, columns=names).assign(y=y))


def test_the_check_sees_a_wrong_status_and_a_poor_fit():
    family, x, y, _ = regression(0)
    assert faults(fitted(family, x, y), family, x, y, separated=True) == ["the status is ok"]
    assert "beaten" in faults(fitted(family, x, y[::-1]), family, x, y, separated=False)[0]


@pytest.mark.parametrize("first", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(50, 1000, 50))])
def test_no_false_boundary_no_missed_one_and_no_better_optimum(first):
    found = {}
    for seed in range(first, first + 50):
        family, x, y, separated = regression(seed)
        if wrong := faults(fitted(family, x, y), family, x, y, separated):
            found[seed] = wrong
    assert found == {}
