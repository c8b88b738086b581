"""The marginal log-likelihood of one problem, as a function of its coordinates."""

from typing import Any

import numpy as np

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.laplace import Laplace, restriction
from modinf_pymc._backend.marginal.laplace_error import laplace_error, with_cross_terms
from modinf_pymc._backend.marginal.modes import Modes, ModeSearch, NoModeError
from modinf_pymc._backend.marginal.nested import NestedQuadrature, nodes_per_axis
from modinf_pymc._backend.marginal.quadrature import Quadrature
from modinf_pymc._backend.marginal.sparse import Pattern, sums

PARTIAL = "partial quadrature"  # over the largest factor, with Laplace's approximation for those that cross it
CELLS = 60_000  # of the rows' pairs of effects, or of the dense corner, in one pass
# What a pair of effects in a row costs, and what an entry of the dense corner's factorisation does, in ordinary rows.
WORK_A_PAIR = {"exact": 30, "laplace": 120, "quadrature": 3000, PARTIAL: 6000}
WORK_A_PRODUCT = 1 / 40
MORE_NODES = 4  # along each axis, in the rule that a rule is checked against
ERROR_STEP = 0.01  # in about standard errors, for the slopes of a correction to Laplace's approximation


class Integral:
    """Methods take a point in each row of `u`. `restricted` holds the design's columns, for REML."""

    def __init__(
        self,
        density: Any,
        rows: Inputs,
        constants: Inputs,
        pattern: Pattern,
        method: str,
        restricted: np.ndarray | None,
    ) -> None:
        self._density, self._rows, self._constants, self._data = density, rows, constants, {**rows, **constants}
        self.pattern, self.method, self._restricted = pattern, method, restricted
        self._points_a_pass = max(1, CELLS // (pattern.slots.size + pattern.n_others**2))
        self.work = WORK_A_PAIR[method] * pattern.slots.size + WORK_A_PRODUCT * pattern.n_others**3
        self._nodes = nodes_per_axis(pattern) if method == "quadrature" and len(pattern.index) > 1 else []
        self._best = -np.inf, np.zeros(pattern.size)  # the highest value so far, and its modes, to start from

    def modes(self, u: np.ndarray) -> Modes:
        """Find the modes of the standardised effects, or raise `NoModeError`."""
        search, start = ModeSearch(self._density, self._data, self.pattern, u), self._best[1]
        if self.method == "exact":
            return search.in_one_step()
        try:
            return search.climb(start)
        except NoModeError:
            if np.array_equal(other := search.inside_support(), start):
                raise
            return search.climb(other)

    def roots(self, u: np.ndarray) -> list[np.ndarray]:
        """Give a root of each group term's covariance."""
        return self._density.roots(u, self._data)

    def passes(self, u: np.ndarray) -> list[np.ndarray]:
        """Split points into as many at a time as the processor's cache will hold."""
        return [u[first : first + self._points_a_pass] for first in range(0, len(u), self._points_a_pass)]

    def _quadrature(self, modes: Modes, more_nodes: int = 0) -> Quadrature | NestedQuadrature:
        if not self._nodes:
            return Quadrature(self._density, self._rows, self._constants, self.pattern, modes)
        sizes = [size + more_nodes for size in self._nodes]
        return NestedQuadrature(self._density, self._data, self.pattern, modes, sizes)

    def unsettled(self, point: np.ndarray) -> float:
        """Give the change in the log-likelihood from the last doubling of the nodes, where that has not settled."""
        found = self._quadrature(self.modes(point[None])) if self.method == "quadrature" else None
        return float(found.error[0]) if isinstance(found, Quadrature) else 0.0

    def _block_correction(self, modes: Modes) -> np.ndarray:
        """Add up the errors of Laplace's approximation along the largest factor's effects."""
        columns = np.flatnonzero(self.pattern.index[:, 0] < self.pattern.n_blocked).tolist()
        return np.sum([laplace_error(self._density, self._data, self.pattern, modes, j) for j in columns], axis=0)

    def _error_at(self, modes: Modes) -> np.ndarray:
        if self._nodes:
            return (self._quadrature(modes, MORE_NODES).by_group - self._quadrature(modes).by_group).sum(axis=1)
        pattern, columns = self.pattern, range(len(self.pattern.index))
        alone = np.array([laplace_error(self._density, self._data, pattern, modes, column) for column in columns])
        error = with_cross_terms(alone, pattern, modes).sum(axis=0)
        if self.method == "laplace":
            return error
        return error - alone[pattern.index[:, 0] < pattern.n_blocked].sum(axis=0)

    def error(self, u: np.ndarray) -> np.ndarray:
        """Estimate by how much the exact log-likelihood exceeds this one. A rule that adds nodes as needed has none."""
        if self.method == "exact" or (self.method == "quadrature" and not self._nodes):
            return np.zeros(len(u))
        return np.concatenate([self._error_at(self.modes(points)) for points in self.passes(u)])

    def coefficient_information(self, u: np.ndarray) -> np.ndarray:
        """Under REML, give X'V⁻¹X for the whitened coefficients at each point."""
        assert self._restricted is not None
        found = [restriction(self.pattern, self.modes(points), self._restricted) for points in self.passes(u)]
        return np.concatenate([own.information for own in found])

    def shares(self, u: np.ndarray) -> np.ndarray:
        """Share the log-likelihood out among the rows, so that it is right for any rows that make up whole groups."""
        modes, (places, first) = self.modes(u), np.unique(self.pattern.index, return_index=True)
        rows = first % self.pattern.index.shape[1]
        if self.method == "quadrature":
            return sums(self._quadrature(modes).by_group[:, places], rows, self.pattern.index.shape[1])
        of_effects = -(modes.at.effects**2) / 2 - modes.precision.log_diagonal
        of_rows = self._density.value(u, self._data, modes.at.shifts)
        return of_rows + sums(of_effects[:, places], rows, of_rows.shape[1])

    def _correction_slopes(self, u: np.ndarray) -> np.ndarray:
        """Differentiate the largest factor's correction by central differences."""
        step = ERROR_STEP / np.sqrt(self.pattern.index.shape[1])
        points = u[:, None] + step * np.array([1, -1])[:, None, None, None] * np.eye(u.shape[1])
        passes = self.passes(points.reshape(-1, u.shape[1]))
        found = np.concatenate([self._block_correction(self.modes(own)) for own in passes])
        ahead, behind = found.reshape(2, *u.shape)
        return (ahead - behind) / (2 * step)

    def _together(self, u: np.ndarray, gradient: bool) -> np.ndarray:
        modes, table = self.modes(u), np.zeros((len(u), 1 + u.shape[1]))
        if self.method == "quadrature":
            quadrature = self._quadrature(modes)
            table[:, 0], table[:, 1:] = quadrature.by_group.sum(axis=1), quadrature.gradient() if gradient else 0
        else:
            laplace = Laplace(self._density, self._data, self.pattern, modes, self._restricted)
            table[:, 0] = laplace.value
            table[:, 1:] = laplace.gradient(normal=self.method == "exact") if gradient else 0
        if self.method == PARTIAL:
            table[:, 0] += self._block_correction(modes)
            table[:, 1:] += self._correction_slopes(u) if gradient else 0
        if table[0, 0] > self._best[0]:
            self._best = table[0, 0], modes.at.effects[0]
        return table

    def _pass(self, u: np.ndarray, gradient: bool) -> np.ndarray:
        """A point without a mode has no likelihood, and must not cost the others theirs."""
        try:
            return self._together(u, gradient)
        except NoModeError:
            if len(u) == 1:
                return np.r_[-np.inf, np.full(u.shape[1], np.nan)][None]
            return np.concatenate([self._pass(point[None], gradient) for point in u])

    def evaluate(self, u: np.ndarray, *, gradient: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Give the log-likelihood and its gradient, or zeros for a gradient that is not wanted."""
        table = np.concatenate([self._pass(points, gradient) for points in self.passes(u)])
        return table[:, 0], table[:, 1:]
