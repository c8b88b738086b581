"""Integrate one scalar effect a group by adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994).

The nodes are centred on each group's mode and scaled by its curvature. Their number doubles, group by group, until
the integral settles. The gradient is the joint log density's, averaged over the effect's distribution given the data.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.modes import Modes
from modinf_pymc._backend.marginal.sparse import Pattern, sums

NODES = (8, 16, 32, 64, 128, 256, 512)
SETTLED = 1e-7  # the change in a group's log-likelihood; the error of the finer rule is far smaller
NEGLIGIBLE = 1e-18  # a node's share of its group's integral
CELLS = 60_000  # nodes times rows in one pass


@cache
def hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes, and log weights for an integral against 1 / sqrt(2 pi). Weights that underflow are left out."""
    nodes, weights = special.roots_hermitenorm(size)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    return nodes, np.log(weights) + (nodes**2 - math.log(2 * math.pi)) / 2


def with_moving_nodes(
    density: Any,
    data: Inputs,
    pattern: Pattern,
    modes: Modes,
    gradient: np.ndarray,
    by_loadings: np.ndarray,
    by_effects: np.ndarray,
) -> np.ndarray:
    """Give the whole gradient, from the derivatives at fixed nodes by the coordinates, the loadings and the effects.

    The nodes move with the modes. That adds nothing to an exact integral, but here it cancels rounding errors, which
    a group with much information would magnify.
    """
    at, movement = modes.at, modes.precision.solve(by_effects)
    moves = pattern.shifts(modes.loadings, movement)
    pull = (at.weights * moves[:, None]).sum(axis=2)
    by_loadings = by_loadings + at.slopes[:, pattern.acts_on] * movement.take(pattern.index, axis=1)
    by_loadings -= pull[:, pattern.acts_on] * at.effects.take(pattern.index, axis=1)
    gradient = gradient + density.mixed_gradient(modes.u, data, at.shifts, moves)
    return gradient + density.through_roots(modes.u, data, pattern.by_factors(by_loadings))


class _Groups:
    """Some of the groups with their rows. `levels` is each row's place among them."""

    def __init__(self, whole: "Quadrature", groups: np.ndarray) -> None:
        places = np.full(whole.pattern.n_levels, -1)
        places[groups] = np.arange(len(groups))
        self.rows = np.flatnonzero(places[whole.pattern.levels[0]] >= 0)
        self.levels = places[whole.pattern.levels[0][self.rows]]
        self.data = {**whole.constants, **{key: array[self.rows] for key, array in whole.rows.items()}}
        self.u, self.loadings = whole.modes.u, whole.modes.loadings[:, :, self.rows]

    def passes(self, effects: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a few nodes at a time, with the point, the rows' effects and their shifts at each point and node."""
        count, n_nodes, n = len(self.u), effects.shape[1], len(self.rows)
        step = max(1, CELLS // max(count * n, 1))
        for nodes in (slice(first, first + step) for first in range(0, n_nodes, step)):
            own = effects[:, nodes].take(self.levels, axis=2)
            yield nodes, np.repeat(self.u, own.shape[1], axis=0), own, (self.loadings * own).reshape(-1, 1, n)


class Quadrature:
    """`by_group` is each group's log-likelihood at each point. `error` sums the changes that have not settled."""

    def __init__(self, density: Any, rows: Inputs, constants: Inputs, pattern: Pattern, modes: Modes) -> None:
        self._density, self.rows, self.constants, self.pattern, self.modes = density, rows, constants, pattern, modes
        self._spreads = modes.precision.solve(np.ones_like(modes.at.effects)) ** 0.5
        self._settled: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # groups, nodes, and the nodes' shares
        self.by_group, self.error = np.zeros_like(self._spreads), np.zeros(len(modes.u))
        groups, previous = np.unique(pattern.levels[0]), np.nan
        for size in NODES:
            effects, terms = self._terms(groups, size)
            totals = special.logsumexp(terms, axis=1)
            change = np.abs(totals - previous)
            done = (change < SETTLED).all(axis=0)
            if size == NODES[-1]:
                self.error, done = change[:, ~done].sum(axis=1), np.ones_like(done)
            if done.any():
                self.by_group[:, groups[done]] = totals[:, done]
                self._settled.append((groups[done], effects[..., done], np.exp(terms - totals[:, None])[..., done]))
            if done.all():
                break
            groups, previous = groups[~done], totals[:, ~done]

    def _terms(self, groups: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the nodes, and the log of each one's part in the integral, as points by nodes by groups."""
        (nodes, log_weights), some = hermite_rule(size), _Groups(self, groups)
        centres, spreads = self.modes.at.effects[:, None, groups], self._spreads[:, None, groups]
        effects = centres + spreads * nodes[:, None]
        terms = log_weights[:, None] + np.log(spreads) - effects**2 / 2
        for part, u, _, shifts in some.passes(effects):
            by_group = sums(self._density.value(u, some.data, shifts), some.levels, len(groups))
            terms[:, part] += by_group.reshape(len(terms), -1, len(groups))
        return effects, np.where(np.isnan(terms), -np.inf, terms)  # a far node has overflowed

    def _at_fixed_nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Average the joint log density's derivatives: by the coordinates, by the loadings, and by the effects."""
        modes, count = self.modes, len(self.by_group)
        gradient, by_loadings, by_shifts = np.zeros_like(modes.u), *np.zeros((2, *modes.loadings.shape))
        means = np.zeros_like(self.by_group)
        for groups, effects, shares in self._settled:
            some, counted = _Groups(self, groups), shares > NEGLIGIBLE
            means[:, groups], needed = (shares * effects).sum(axis=1), counted.any(axis=(0, 2))
            effects = np.where(counted, effects, modes.at.effects[:, None, groups])[:, needed]
            for part, u, own, shifts in some.passes(effects):
                by_row = shares[:, needed][:, part].take(some.levels, axis=2).reshape(shifts.shape)
                direct, slopes = self._density.weighted_gradient(u, some.data, shifts, by_row)
                gradient += direct.reshape(count, own.shape[1], -1).sum(axis=1)
                by_shifts[:, 0, some.rows] += slopes.reshape(own.shape).sum(axis=1)
                by_loadings[:, 0, some.rows] += (slopes.reshape(own.shape) * own).sum(axis=1)
        return gradient, by_loadings, self.pattern.by_effects(modes.loadings, by_shifts) - means

    def gradient(self) -> np.ndarray:
        """Differentiate by the coordinates."""
        data = {**self.constants, **self.rows}
        return with_moving_nodes(self._density, data, self.pattern, self.modes, *self._at_fixed_nodes())
