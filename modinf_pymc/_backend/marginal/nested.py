"""Adaptive Gauss-Hermite quadrature over several effects of one factor, or over nested factors.

Standard normal nodes z are mapped to the effects b = mode + R⁻ᵀ z, where R Rᵀ is the precision at the modes. R is
triangular from the innermost factor outward, so a group's nodes depend only on those of the groups around it, and the
integral is a sum over nodes within a product over groups, factor by factor (Pinheiro and Chao, 2006).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.modes import Modes
from modinf_pymc._backend.marginal.quadrature import CELLS, NEGLIGIBLE, hermite_rule, with_moving_nodes
from modinf_pymc._backend.marginal.sparse import Pattern, Tier, sums

# By the dimension of the integral, the nodes along each axis for groups of few, some and many rows.
NODES = {2: (11, 7, 5), 3: (7, 5, 5), 4: (5, 5, 3)}
GROUP_SIZES = (10, 30)


def nodes_per_axis(pattern: Pattern) -> list[int]:
    """Choose each factor's rule. The more rows a group has, the nearer to normal its effects are."""
    dimension = sum(tier.places.shape[1] for tier in pattern.tiers)
    typical_sizes = [np.median(np.bincount(tier.levels)) for tier in pattern.tiers]
    return [NODES[dimension][np.searchsorted(GROUP_SIZES, size, "right")] for size in typical_sizes]


def _product_rule(size: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, log_weights = hermite_rule(size)
    places = np.indices([size] * width).reshape(width, -1).T
    return nodes[places], log_weights[places].sum(axis=1)


class NestedQuadrature:
    """`by_group` shares the log-likelihood at each point among the effects, so that each outermost group has its own.

    Arrays over nodes have one axis for each factor, the outermost first, between the points and the levels.
    """

    def __init__(self, density: Any, data: Inputs, pattern: Pattern, modes: Modes, sizes: list[int]) -> None:
        self._density = density
        self._data = data
        self._pattern = pattern
        self._modes = modes
        pairs = zip(sizes, pattern.tiers, strict=True)
        self._rules = [_product_rule(size, tier.places.shape[1]) for size, tier in pairs]
        self._grid = tuple(len(nodes) for nodes, _ in reversed(self._rules))
        self._effects = modes.at.effects[:, None] + modes.precision.deviations(self._standard_nodes())
        self._conditional_shares: list[np.ndarray] = []
        self.by_group = -modes.precision.log_diagonal
        self.by_group[:, pattern.tiers[-1].places[:, 0]] += self._integrate()

    def _standard_nodes(self) -> np.ndarray:
        """Give z at every node. All the groups of a factor take the same node at once."""
        choices = np.indices(self._grid).reshape(len(self._grid), -1)[::-1]
        z = np.empty((math.prod(self._grid), self._pattern.size))
        for tier, (nodes, _), choice in zip(self._pattern.tiers, self._rules, choices, strict=True):
            z[:, tier.places] = nodes[choice][:, None]
        return np.broadcast_to(z, (len(self._modes.u), *z.shape))

    def _passes(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a few nodes at a time, with the point, the rows' effects and their shifts at each point and node."""
        pattern, modes = self._pattern, self._modes
        step = max(1, CELLS // modes.at.shifts.size)
        for first in range(0, self._effects.shape[1], step):
            nodes = slice(first, first + step)
            effects = self._effects[:, nodes].take(pattern.index, axis=2)
            shifts = pattern.by_parameter(modes.loadings[:, None] * effects, axis=2)
            yield nodes, np.repeat(modes.u, effects.shape[1], axis=0), effects, shifts

    def _innermost_likelihoods(self) -> np.ndarray:
        inner, count = self._pattern.tiers[0], len(self._modes.u)
        terms = np.empty((*self._effects.shape[:2], len(inner.places)))
        for nodes, u, _, shifts in self._passes():
            rows = self._density.value(u, self._data, shifts.reshape(-1, *shifts.shape[2:]))
            terms[:, nodes] = sums(rows, inner.levels, len(inner.places)).reshape(count, -1, len(inner.places))
        return np.where(np.isnan(terms), -np.inf, terms).reshape(count, *self._grid, -1)  # a far node has overflowed

    def _effects_of(self, depth: int, tier: Tier) -> np.ndarray:
        """Give a factor's effects at its own nodes and those around it."""
        axes = self._grid[: len(self._grid) - depth]
        effects = self._effects.reshape(len(self._effects), *axes, -1, self._pattern.size)
        return effects[..., 0, :][..., tier.places]

    def _integrate(self) -> np.ndarray:
        """Integrate from the innermost factor outward. Give the log integral of each outermost group."""
        terms, tiers = self._innermost_likelihoods(), self._pattern.tiers
        for depth, (tier, (_, log_weights)) in enumerate(zip(tiers, self._rules, strict=True)):
            terms = terms + log_weights[:, None] - (self._effects_of(depth, tier) ** 2).sum(axis=-1) / 2
            totals = special.logsumexp(terms, axis=-2)
            self._conditional_shares.append(np.nan_to_num(np.exp(terms - totals[..., None, :])))
            n_parents = len(tiers[depth + 1].places) if depth + 1 < len(tiers) else 1
            by_parent = sums(totals.reshape(-1, len(tier.places)), tier.parents, n_parents)
            terms = by_parent.reshape(*totals.shape[:-1], -1)
        return totals

    def _shares_and_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each node's probability given the data, by innermost group, and the effects' means."""
        shares, means = np.ones((len(self.by_group), 1)), np.zeros_like(self.by_group)
        for depth, tier in reversed(list(enumerate(self._pattern.tiers))):
            shares = self._conditional_shares[depth] * shares[..., None, tier.parents]
            weighted = shares[..., None] * self._effects_of(depth, tier)
            means[:, tier.places] = weighted.reshape(len(means), -1, *tier.places.shape).sum(axis=1)
        return shares.reshape(len(means), -1, shares.shape[-1]), means

    def gradient(self) -> np.ndarray:
        """Differentiate by the coordinates: the joint log density's gradient, averaged over the effects."""
        pattern, modes = self._pattern, self._modes
        shares, means = self._shares_and_means()
        gradient, by_loadings, by_shifts = map(np.zeros_like, (modes.u, modes.loadings, modes.at.shifts))
        for nodes, u, effects, shifts in self._passes():
            by_row = shares[:, nodes].take(pattern.tiers[0].levels, axis=2)[:, :, None]
            shifts = np.where(by_row > NEGLIGIBLE, shifts, modes.at.shifts[:, None])
            flat = [array.reshape(len(u), -1, array.shape[-1]) for array in (shifts, by_row)]
            direct, slopes = self._density.weighted_gradient(u, self._data, *flat)
            slopes = slopes.reshape(shifts.shape)
            gradient += direct.reshape(*shifts.shape[:2], -1).sum(axis=1)
            by_shifts += slopes.sum(axis=1)
            by_loadings += (slopes[:, :, pattern.acts_on] * effects).sum(axis=1)
        by_effects = pattern.by_effects(modes.loadings, by_shifts) - means
        return with_moving_nodes(self._density, self._data, pattern, modes, gradient, by_loadings, by_effects)
