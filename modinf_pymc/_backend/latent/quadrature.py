"""Adaptive Gauss-Hermite quadrature, as a correction to Laplace's approximation (Liu and Pierce, 1994).

With the precision RR' at the modes ẑ, the integral is Laplace's times E exp(h(ẑ + R⁻ᵀx) − h(ẑ) + |x|² / 2), for a
standard normal x. Where factors are nested, R is triangular from the innermost outward, so that mean is a sum over
nodes within a product over levels, factor by factor (Pinheiro and Chao, 2006). The gradient is that of h, averaged
over the latent variables given the data.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from modinf_pymc._backend.latent.modes import Modes
from modinf_pymc._backend.latent.sparse import Pattern, Tier, sums

DOUBLING = (8, 16, 32, 64, 128, 256, 512)  # the nodes for one variable a level, until its integral settles
SETTLED = 1e-7  # the change in a level's log integral; the error of the finer rule is far smaller
# By the dimension of the integral, the nodes along each axis for levels with few, some and many rows.
NODES = {2: (11, 7, 5), 3: (7, 5, 5), 4: (5, 5, 3)}
LEVEL_SIZES = (10, 30)
ERROR_NODES = 32
NEGLIGIBLE = 1e-18  # a node's share of its level's integral
NO_EDF = 1e-4  # below this a column's error is rounding, which must not be scaled up
CELLS = 60_000  # nodes times rows in one pass


@cache
def product_rule(size: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes by axes, and their log weights times exp(|x|² / 2). Weights that underflow are left out."""
    nodes, weights = special.roots_hermitenorm(size)
    nodes, weights = nodes[weights > 0], weights[weights > 0]
    log_weights = np.log(weights) + (nodes**2 - math.log(2 * math.pi)) / 2
    places = np.indices([len(nodes)] * width).reshape(width, -1).T
    return nodes[places], log_weights[places].sum(axis=1)


def nodes_per_axis(pattern: Pattern) -> list[int]:
    """Choose each factor's rule. The more rows a level has, the nearer to normal its variables are."""
    typical_sizes = [np.median(np.bincount(tier.levels)) for tier in pattern.tiers]
    return [NODES[len(pattern.index)][np.searchsorted(LEVEL_SIZES, size, "right")] for size in typical_sizes]


class _Section(NamedTuple):
    """The variables that a rule moves, and their rows. `columns` and `tiers` count within these."""

    places: np.ndarray
    rows: np.ndarray | slice
    columns: dict[int, np.ndarray]  # each row's variable, by column of the pattern
    tiers: Sequence[Tier]


def _section(pattern: Pattern, column: int, places: np.ndarray) -> _Section:
    """Pick some variables of one column."""
    positions = np.full(pattern.size, -1)
    positions[places] = np.arange(len(places))
    levels = positions[pattern.index[column]]
    rows = slice(None) if levels.min() >= 0 else np.flatnonzero(levels >= 0)
    tier = Tier(levels[rows], positions[places, None], np.zeros(len(places), np.intp))
    return _Section(places, rows, {column: tier.levels}, [tier])


class _Rule:
    """`moves` lead from the modes to the nodes: points, an axis for each factor from the outermost, and variables."""

    def __init__(self, modes: Modes, section: _Section, moves: np.ndarray) -> None:
        self.modes = modes
        self.section = section
        self.moves = moves
        self._density = modes.joint.density
        self._data = {**modes.joint.constants, **{key: own[section.rows] for key, own in modes.joint.rows.items()}}
        self._shifts = modes.at.shifts[..., section.rows][:, None]
        self._flat_moves = moves.reshape(len(moves), -1, len(section.places))

    def _passes(self, moves: np.ndarray) -> Iterator[tuple[slice, np.ndarray, dict[int, np.ndarray], np.ndarray]]:
        """Yield a few nodes at a time, with their points, each column's moves by row, and the rows' shifts."""
        if not self._shifts.size:
            return
        loadings = self.modes.loadings[..., self.section.rows]
        step = max(1, CELLS // self._shifts.size)
        for nodes in (slice(first, first + step) for first in range(0, moves.shape[1], step)):
            by_row = {column: moves[:, nodes].take(index, axis=2) for column, index in self.section.columns.items()}
            shifts = np.repeat(self._shifts, moves[:, nodes].shape[1], axis=1)
            for column, own in by_row.items():
                shifts[:, :, self.modes.joint.pattern.acts_on[column]] += loadings[:, None, column] * own
            yield nodes, np.repeat(self.modes.u, shifts.shape[1], axis=0), by_row, shifts

    def _latent(self, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give a factor's places, and the points and its variables at its own nodes and those around it."""
        own = self.section.tiers[depth].places
        places = self.section.places[own]
        inner_nodes = math.prod(self.moves.shape[self.moves.ndim - 1 - depth : -1])
        z = self.modes.at.latent[:, None, places] + self._flat_moves[:, ::inner_nodes].take(own, axis=2)
        return places, np.repeat(self.modes.u, z.shape[1], axis=0), z

    def _row_changes(self) -> np.ndarray:
        """Give the change in the rows' terms from the modes to each node, by innermost level."""
        inner = self.section.tiers[0]
        at_modes = self.modes.at.terms[:, None, self.section.rows]
        changes = np.zeros((*self._flat_moves.shape[:2], len(inner.places)))
        for nodes, u, _, shifts in self._passes(self._flat_moves):
            terms = self._density.rows.value(u, self._data, shifts).reshape(*shifts.shape[:2], -1) - at_modes
            by_level = sums(terms.reshape(len(u), -1), inner.levels, len(inner.places))
            changes[:, nodes] = by_level.reshape(*shifts.shape[:2], -1)
        changes[np.isnan(changes)] = -np.inf  # a node in the tail has overflowed
        return changes.reshape(*self.moves.shape[:-1], -1)

    def integrate(self, log_weights: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Give each outermost level's log correction, and each factor's log shares by node, given the outer nodes."""
        terms = self._row_changes()
        tiers = self.section.tiers
        log_shares = []
        for depth, tier in enumerate(tiers):
            places, u, z = self._latent(depth)
            own = self._density.latent.value(u, self._data, z.reshape(len(u), 1, -1)).reshape(z.shape)
            changes = (own - self.modes.at.latent_terms[:, None, places]).sum(axis=-1)
            terms = terms + changes.reshape(terms.shape) + log_weights[depth][:, None]
            totals = special.logsumexp(terms, axis=-2)
            log_shares.append(terms - totals[..., None, :])
            if depth + 1 < len(tiers):
                by_parent = sums(totals.reshape(-1, len(places)), tier.parents, len(tiers[depth + 1].places))
                terms = by_parent.reshape(*totals.shape[:-1], -1)
        return totals, log_shares

    def add_derivatives(self, log_shares: Sequence[np.ndarray], totals: dict[str, np.ndarray]) -> None:
        """Average h's derivatives over the nodes. Those by the loadings leave out what the modes add."""
        shares = np.ones((len(self.moves), 1))
        for depth, tier in reversed(list(enumerate(self.section.tiers))):
            shares = np.nan_to_num(np.exp(log_shares[depth])) * shares[..., None, tier.parents]
            places, u, z = self._latent(depth)
            each = np.broadcast_to(shares.reshape(*z.shape[:3], 1), z.shape).reshape(len(u), 1, -1)
            by_u, by_z = self._density.latent.pullback("ux", u, self._data, z.reshape(each.shape), terms=each)
            totals["u"] += by_u.reshape(*z.shape[:2], -1).sum(axis=1)
            totals["latent"][:, places] += by_z.reshape(z.shape).sum(axis=1)
        self._add_row_derivatives(shares.reshape(len(shares), -1, shares.shape[-1]), totals)

    def _add_row_derivatives(self, shares: np.ndarray, totals: dict[str, np.ndarray]) -> None:
        rows = self.section.rows
        acts_on = self.modes.joint.pattern.acts_on
        needed = (shares > NEGLIGIBLE).any(axis=(0, 2))
        shares = shares[:, needed]
        for nodes, u, moves, shifts in self._passes(self._flat_moves[:, needed]):
            each = shares[:, nodes].take(self.section.tiers[0].levels, axis=2)
            np.copyto(shifts, self._shifts, where=each[:, :, None] <= NEGLIGIBLE)  # or 0 * inf would be NaN
            flat = shifts.reshape(len(u), *shifts.shape[2:])
            by_u, by_shifts = self._density.rows.pullback("ux", u, self._data, flat, terms=each)
            by_shifts = by_shifts.reshape(shifts.shape)
            totals["u"] += by_u.reshape(*shifts.shape[:2], -1).sum(axis=1)
            totals["shifts"][..., rows] += by_shifts.sum(axis=1)
            for column, own in moves.items():
                totals["loadings"][:, column, rows] += np.einsum("pkn,pkn->pn", by_shifts[:, :, acts_on[column]], own)


def _along(modes: Modes, column: int, places: np.ndarray, size: int) -> tuple[_Rule, np.ndarray, list[np.ndarray]]:
    """Integrate along some variables of one column, each with all the others held at their modes."""
    nodes, log_weights = product_rule(size, 1)
    moves = nodes / np.sqrt(modes.precision.diagonal[:, None, places])
    rule = _Rule(modes, _section(modes.joint.pattern, column, places), moves)
    return rule, *rule.integrate([log_weights])


class Quadrature:
    """Takes `sizes` nodes an axis for nested factors. Without those, each level's one variable gets all it needs.

    `corrections` gives what Laplace's log integral lacks, at one variable of each outermost level. `error` sums the
    changes that had not settled when the nodes could double no more.
    """

    def __init__(self, modes: Modes, sizes: Sequence[int]) -> None:
        self._modes = modes
        self._rules: list[tuple[_Rule, list[np.ndarray]]] = []
        self.corrections = np.zeros(modes.at.latent.shape)
        self.error = np.zeros(len(modes.u))
        if sizes:
            self._by_product_rule(sizes)
        else:
            self._by_doubling()

    def _by_product_rule(self, sizes: Sequence[int]) -> None:
        """All the levels of a factor take the same node at once."""
        modes = self._modes
        pattern = self._modes.joint.pattern
        rules = [product_rule(size, tier.places.shape[1]) for size, tier in zip(sizes, pattern.tiers, strict=True)]
        grid = [len(nodes) for nodes, _ in reversed(rules)]
        choices = np.indices(grid).reshape(len(grid), -1)[::-1]
        x = np.empty((math.prod(grid), pattern.size))
        for tier, (nodes, _), choice in zip(pattern.tiers, rules, choices, strict=True):
            x[:, tier.places] = nodes[choice][:, None]
        moves = modes.precision.deviations(np.broadcast_to(x, (len(modes.u), *x.shape)))
        whole = _Section(np.arange(pattern.size), slice(None), dict(enumerate(pattern.index)), pattern.tiers)
        rule = _Rule(modes, whole, moves.reshape(len(moves), *grid, -1))
        totals, log_shares = rule.integrate([log_weights for _, log_weights in rules])
        self.corrections[:, pattern.tiers[-1].places[:, 0]] = totals
        self._rules.append((rule, log_shares))

    def _by_doubling(self) -> None:
        pattern = self._modes.joint.pattern
        places = np.arange(pattern.size)
        previous = np.full(pattern.size, np.nan)
        for size in DOUBLING:
            rule, totals, (log_shares,) = _along(self._modes, 0, places, size)
            self.corrections[:, places] = totals
            change = np.abs(totals - previous)
            done = (change < SETTLED).all(axis=0)
            if size == DOUBLING[-1]:
                self.error = change[:, ~done].sum(axis=1)
            if size == DOUBLING[-1] or done.all():
                self._rules.append((rule, [log_shares]))
                return
            if done.any():
                settled = _Rule(self._modes, _section(pattern, 0, places[done]), rule.moves[..., done])
                self._rules.append((settled, [log_shares[..., done]]))
            places, previous = places[~done], totals[:, ~done]

    def gradient(self) -> np.ndarray:
        """Differentiate the whole log integral by the coordinates.

        The nodes move with the modes. That adds nothing to an exact integral, but here it cancels rounding errors,
        which a level with much information would magnify.
        """
        modes = self._modes
        arrays = {"u": modes.u, "latent": modes.at.latent, "shifts": modes.at.shifts, "loadings": modes.loadings}
        by = {name: np.zeros(array.shape) for name, array in arrays.items()}
        for rule, log_shares in self._rules:
            rule.add_derivatives(log_shares, by)
        movement = modes.precision.solve(modes.joint.pattern.by_latent(modes.loadings, by["shifts"]) + by["latent"])
        return by["u"] + modes.gradient(by["shifts"], by["loadings"], movement, {}, {})


def column_error(modes: Modes, column: int) -> np.ndarray:
    """Give what Laplace's log integral lacks along the variables of one column, taken one at a time."""
    return _along(modes, column, modes.joint.pattern.column_places[column], ERROR_NODES)[1].sum(axis=1)


def with_cross_terms(errors: np.ndarray, modes: Modes) -> np.ndarray:
    """Divide each column's error by its share of the rows' conditional variance, which is its effective df.

    The leading term of the error is quadratic in a row's conditional variance, to which all its variables add. Errors
    along single variables thus lack the cross terms, which are as large again for two like factors.
    """
    shrinkage = np.abs(1 - modes.at.latent_weights / modes.precision.diagonal)
    edf = np.array([shrinkage[:, places].sum(axis=1) for places in modes.joint.pattern.column_places])
    return np.where(edf > NO_EDF, errors * edf.sum(axis=0) / np.maximum(edf, NO_EDF), errors)
