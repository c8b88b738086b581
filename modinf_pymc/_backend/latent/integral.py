"""The log integral over a model's latent variables, as a function of its other coordinates."""

import math
from collections.abc import Sequence

import numpy as np

from modinf_pymc._backend.latent.laplace import laplace_gradient, restriction
from modinf_pymc._backend.latent.modes import Joint, Modes, ModeSearch, NoModeError
from modinf_pymc._backend.latent.quadrature import Quadrature, column_error, nodes_per_axis, with_cross_terms
from modinf_pymc._backend.latent.sparse import LatentSet, nested_factors, sums
from modinf_pymc._numerics.differences import CentralDifference

MAX_OF_A_FACTOR, MAX_NESTED = 3, 4  # variables a row that quadrature takes; its cost is exponential in them
PARTIAL = "partial quadrature"  # over the largest factor, with Laplace's approximation for those that cross it
CELLS = 60_000  # of the rows' pairs of variables, or of the dense corner, in one pass
# What a pair of variables in a row costs, and what an entry of the dense corner's factorisation does, in ordinary rows.
WORK_A_PAIR = {"exact": 30, "laplace": 120, "quadrature": 3000, PARTIAL: 6000}
WORK_A_PRODUCT = 1 / 40
MORE_NODES = 4  # along each axis, in the rule that a rule is checked against
ERROR_STEP = 0.01  # in about standard errors, for the slopes of a correction to Laplace's approximation


def approximate_method(sets: Sequence[LatentSet]) -> str:
    """Choose ``quadrature`` or ``laplace``, for a density that is not quadratic."""
    factors = nested_factors(sets)
    most = MAX_OF_A_FACTOR if len(factors) == 1 else MAX_NESTED
    return "quadrature" if factors and sum(len(own.matrix) for own in sets) <= most else "laplace"


class Integral:
    """`method` is ``exact``, ``quadrature``, ``laplace`` or `PARTIAL`. Methods take a point in each row of `u`.

    An exact integral may be `restricted`: the coefficients of those columns are integrated out too, as for REML.
    """

    def __init__(self, joint: Joint, method: str, restricted: np.ndarray | None = None) -> None:
        self._joint = joint
        self.method = method
        self._restricted = restricted
        self.pattern = pattern = joint.pattern
        self._blocked_columns = np.flatnonzero(pattern.index[:, 0] < pattern.n_blocked).tolist()
        self._points_a_pass = max(1, CELLS // (pattern.slots.size + pattern.n_others**2))
        self.work = WORK_A_PAIR[method] * pattern.slots.size + WORK_A_PRODUCT * pattern.n_others**3
        self._nodes = nodes_per_axis(pattern) if method == "quadrature" and len(pattern.index) > 1 else []
        self._best = -np.inf, np.zeros(pattern.size)  # the highest value so far, and its modes, to start from

    def modes(self, u: np.ndarray) -> Modes:
        """Find the modes of the latent variables, or raise `NoModeError`."""
        search, start = ModeSearch(self._joint, u), self._best[1]
        if self.method == "exact":
            return search.in_one_step()
        try:
            return search.maximise(start)
        except NoModeError:
            if np.array_equal(other := search.inside_support(), start):
                raise
            return search.maximise(other)

    def roots(self, u: np.ndarray) -> list[np.ndarray]:
        """Give the root of each set of latent variables."""
        return self._joint.density.roots(u, self._joint.data)

    def passes(self, u: np.ndarray) -> list[np.ndarray]:
        """Split points into as many at a time as the processor's cache will hold."""
        return [u[first : first + self._points_a_pass] for first in range(0, len(u), self._points_a_pass)]

    def unsettled(self, point: np.ndarray) -> float:
        """Give the change in the log-likelihood from the last doubling of the nodes, where that has not settled."""
        if self.method != "quadrature" or self._nodes:
            return 0.0
        return float(Quadrature(self.modes(point[None]), ()).error[0])

    def _block_correction(self, modes: Modes) -> np.ndarray:
        """Add up the errors of Laplace's approximation along the largest factor's variables."""
        return np.sum([column_error(modes, column) for column in self._blocked_columns], axis=0)

    def _error_at(self, modes: Modes) -> np.ndarray:
        if self._nodes:
            finer = Quadrature(modes, [size + MORE_NODES for size in self._nodes])
            return (finer.corrections - Quadrature(modes, self._nodes).corrections).sum(axis=1)
        alone = np.array([column_error(modes, column) for column in range(len(self.pattern.index))])
        error = with_cross_terms(alone, modes).sum(axis=0)
        return error if self.method == "laplace" else error - alone[self._blocked_columns].sum(axis=0)

    def error(self, u: np.ndarray) -> np.ndarray:
        """Estimate by how much the exact log-likelihood exceeds this one. A rule that adds nodes as needed has none."""
        if self.method == "exact" or (self.method == "quadrature" and not self._nodes):
            return np.zeros(len(u))
        return np.concatenate([self._error_at(self.modes(points)) for points in self.passes(u)])

    def coefficient_information(self, u: np.ndarray) -> np.ndarray:
        """Give X'V⁻¹X for the restricted columns at each point."""
        assert self._restricted is not None
        found = [restriction(self.modes(points), self._restricted) for points in self.passes(u)]
        return np.concatenate([own.information for own in found])

    def shares(self, u: np.ndarray) -> np.ndarray:
        """Share the log integral among the rows, so that it is right for any that share no variable with others."""
        modes = self.modes(u)
        of_latent = modes.at.latent_terms + math.log(2 * math.pi) / 2 - modes.precision.log_diagonal
        if self.method == "quadrature":
            of_latent += Quadrature(modes, self._nodes).corrections
        places, first = np.unique(self.pattern.index, return_index=True)
        n_rows = self.pattern.index.shape[1]
        return modes.at.terms + sums(of_latent[:, places], first % n_rows, n_rows)

    def _correction_slopes(self, u: np.ndarray) -> np.ndarray:
        """Differentiate the largest factor's correction by central differences."""
        difference = CentralDifference(ERROR_STEP / np.sqrt(self.pattern.index.shape[1]))
        points = difference.stencil(u, np.eye(u.shape[1])[:, None])
        found = [self._block_correction(self.modes(own)) for own in self.passes(points.reshape(-1, u.shape[1]))]
        return difference.slopes(np.concatenate(found).reshape(points.shape[:2])).T

    def _together(self, u: np.ndarray, gradient: bool) -> np.ndarray:
        modes, table = self.modes(u), np.zeros((len(u), 1 + u.shape[1]))
        if self.method == "quadrature":
            quadrature = Quadrature(modes, self._nodes)
            table[:, 0] = modes.laplace + quadrature.corrections.sum(axis=1)
            table[:, 1:] = quadrature.gradient() if gradient else 0
        else:
            restricted = None if self._restricted is None else restriction(modes, self._restricted)
            table[:, 0] = modes.laplace + (restricted.value if restricted else 0)
            table[:, 1:] = laplace_gradient(modes, restricted, is_quadratic=self.method == "exact") if gradient else 0
        if self.method == PARTIAL:
            table[:, 0] += self._block_correction(modes)
            table[:, 1:] += self._correction_slopes(u) if gradient else 0
        if table[0, 0] > self._best[0]:
            self._best = table[0, 0], modes.at.latent[0]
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
