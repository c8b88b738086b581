"""Draws from a model's prior, with SciPy."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc.errors import SpecError

if TYPE_CHECKING:
    from modinf_pymc._data.base import BoundModel
    from modinf_pymc._data.design import Design

NEVER_ORDERED = "These priors almost never put the components in order of location. Give component 0 the lowest."


def require_proper(bound: "BoundModel", purpose: str) -> None:
    """Refuse a model with an improper prior."""
    if improper := bound.improper():
        listed = ", ".join(f"{name} ~ {bound.prior_texts[name]}" for name in improper[:5])
        raise SpecError(f"{purpose} does not exist under an improper prior: {listed}. Give a proper prior.")


def lkj_shapes(size: int, eta: Array) -> Array:
    """Give the shapes of the symmetric beta priors on partial correlations that make an LKJ prior.

    The construction is that of Lewandowski, Kurowicka and Joe (2009).
    """
    return eta + (size - 2 - np.triu_indices(size, 1)[0]) / 2


def correlation_factor(partial: Array, size: int, xp: Ops) -> list[list[Array]]:
    """Give the rows of a correlation matrix's Cholesky factor, from partial correlations along the last axis."""
    position = {(j, i): k for k, (i, j) in enumerate(itertools.combinations(range(size), 2))}
    rows = []
    for j in range(size):
        row, left = [], 1.0
        for i in range(j):
            value = partial[..., position[j, i] : position[j, i] + 1]
            row.append(value * left)
            left = left * xp.sqrt(1 - value**2)
        rows.append([*row, left])
    return rows


def correlations(factor: list[list[Array]], xp: Ops) -> Array:
    """Give the correlations above the diagonal, along the last axis."""
    pairs = itertools.combinations(range(len(factor)), 2)
    return xp.concatenate([sum(a * b for a, b in zip(factor[i], factor[j], strict=False)) for i, j in pairs], axis=-1)


def unordered_draws(design: "Design", size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the priors as they are written. Each number's draws are stratified, which makes averages steadier."""
    layout = design.layout
    drawn: dict[str, np.ndarray] = {name: np.full(size, value) for name, value in layout.fixed.items()}

    def get(names: Sequence[str]) -> np.ndarray:
        return np.stack([drawn[name] for name in names], axis=-1) if names else np.empty((size, 0))

    for name, prior in design.priors.items():
        item = layout.free[name]
        if item.support == "simplex":
            drawn |= zip(item.entries, rng.dirichlet(prior.values()["a"], size).T, strict=True)
        elif item.support == "correlation":
            order = len(layout.effects[item.group].sds)
            shapes = lkj_shapes(order, prior.values()["eta"])
            partial = 2 * stats.beta.rvs(shapes, shapes, size=(size, len(shapes)), random_state=rng) - 1
            drawn |= zip(item.entries, correlations(correlation_factor(partial, order, NUMPY), NUMPY).T, strict=True)
        else:
            value = drawn[name] = prior.frozen(drawn).ppf((rng.permutation(size) + rng.random(size)) / size)
            if not ((value >= BOUNDS[item.support][0]) & (value <= BOUNDS[item.support][1])).all():
                raise SpecError(f"The prior {prior.text!r} for {name!r} is not valid for all values of those it reads.")
    drawn |= {name: drawn[source] ** power for name, (source, power) in layout.derived.items()}
    for group in layout.effects:
        effects = group.covariance_factor(get) @ rng.standard_normal((size, len(group.sds), len(group.names[0])))
        for column, names in enumerate(group.names):
            drawn |= zip(names, effects[:, column].T, strict=True)
    return get(layout.names)


def is_ordered(design: "Design", values: np.ndarray) -> np.ndarray:
    """Mark the draws whose components are in order."""
    return (np.diff(design.locations(values), axis=-1) >= 0).all(axis=-1)


def log_share(hits: np.ndarray) -> tuple[float, float]:
    """Give the log of the share of prior draws that are in order, and its standard error."""
    if not hits.any():
        raise SpecError(NEVER_ORDERED)
    return float(np.log(hits.mean())), float(np.sqrt((1 - hits.mean()) / hits.sum()))


def draw_from_prior(design: "Design", size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the prior. A mixture's is that of its ordered components."""
    require_proper(design, "The prior predictive distribution")
    values = unordered_draws(design, size, rng)
    if design.plan.components == 1:
        return values
    if design.exchangeable():
        return design.relabelled(values)
    kept = values[is_ordered(design, values)]
    for _ in range(200):
        if len(kept) >= size:
            return kept[:size]
        values = unordered_draws(design, size, rng)
        kept = np.concatenate([kept, values[is_ordered(design, values)]])
    raise SpecError(NEVER_ORDERED)
