"""Draws from a model's prior, with SciPy."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from modinf_pymc._data.components import exchangeable, is_ordered, relabelled
from modinf_pymc._data.design import Design
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._correlations import order_of
from modinf_pymc.errors import SpecError

NEVER_ORDERED = "These priors almost never put the components in order of location. Give component 0 the lowest."


def _lkj_draws(order: int, eta: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the correlations above the diagonal, from partial ones (Lewandowski, Kurowicka and Joe, 2009)."""
    i, j = np.triu_indices(order, 1)
    shapes = eta + (order - 2 - i) / 2
    partial = np.tile(np.eye(order), (size, 1, 1))
    partial[:, j, i] = 2 * stats.beta.rvs(shapes, shapes, size=(size, len(shapes)), random_state=rng) - 1
    remaining = np.cumprod(np.sqrt(1 - partial[..., :-1] ** 2), axis=-1)
    factor = partial * np.concatenate([np.ones((size, order, 1)), remaining], axis=-1)
    return (factor @ factor.swapaxes(1, 2))[:, i, j]


def unordered_draws(design: Design, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the priors as they are written. Each number's draws are stratified, which makes averages steadier."""
    layout = design.layout
    drawn: dict[str, np.ndarray] = {name: np.full(size, value) for name, value in layout.fixed.items()}

    def get(names: Sequence[str]) -> np.ndarray:
        return np.stack([drawn[name] for name in names], axis=-1) if names else np.empty((size, 0))

    for name, prior in design.priors.items():
        item = layout.free[name]
        if item.support == "simplex":
            drawn |= zip(item.entries, rng.dirichlet(prior.values()["a"], size).T, strict=True)
        elif item.support == "ordered":
            drawn |= zip(item.entries, np.sort(prior.frozen().rvs((len(item.entries), size), rng), axis=0), strict=True)
        elif item.support == "correlation":
            order = order_of(len(item.entries))
            drawn |= zip(item.entries, _lkj_draws(order, prior.values()["eta"], size, rng).T, strict=True)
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


def log_share(hits: np.ndarray) -> tuple[float, float]:
    """Give the log of the share of prior draws that are in order, and its standard error."""
    if not hits.any():
        raise SpecError(NEVER_ORDERED)
    return float(np.log(hits.mean())), float(np.sqrt((1 - hits.mean()) / hits.sum()))


def log_ordered_mass(design: Design, rng: np.random.Generator) -> tuple[float, float]:
    """Give the log of the prior probability that the components are in order, and its standard error."""
    if exchangeable(design):
        return -math.lgamma(design.plan.components + 1), 0.0
    return log_share(is_ordered(design, unordered_draws(design, 200_000, rng)))


def draw_from_prior(design: Design, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the prior. A mixture's is that of its ordered components."""
    values = unordered_draws(design, size, rng)
    if design.plan.components == 1:
        return values
    if exchangeable(design):
        return relabelled(design, values)
    kept = values[is_ordered(design, values)]
    for _ in range(200):
        if len(kept) >= size:
            return kept[:size]
        values = unordered_draws(design, size, rng)
        kept = np.concatenate([kept, values[is_ordered(design, values)]])
    raise SpecError(NEVER_ORDERED)
