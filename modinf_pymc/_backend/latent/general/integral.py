"""The log integral over latent variables, as a function of the other coordinates."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.latent.general.density import Structure
from modinf_pymc._backend.latent.general.modes import Modes, exact_modes, find_modes
from modinf_pymc._backend.latent.general.quadrature import MAX_BLOCK, BlockRule, settled_rules
from modinf_pymc._data.distribution import chunks
from modinf_pymc._numerics.quasi_random import even_normals

CELLS = 100_000  # points times terms times colours in one pass
PASSES = {"exact": 10, "laplace": 30, "quadrature": 150}  # over the terms, for each colour, in one evaluation
ERROR_DRAWS, ERROR_STEP = 256, 0.25  # the step is in standard deviations


def suitable_method(structure: Structure, data: Inputs) -> str:
    """Choose ``exact``, ``quadrature`` or ``laplace``."""
    if structure.is_quadratic(data):
        return "exact"
    return "quadrature" if structure.block_sizes.max() <= MAX_BLOCK else "laplace"


def _laplace_gradient(modes: Modes) -> np.ndarray:
    """Differentiate h − ½ log det H. The second part changes as ½ tr(H⁻¹ ∂²h/∂z∂z) does with H⁻¹ held fixed."""
    own, (count, size) = modes.structure, modes.z.shape
    functions, at = own.functions, (modes.data, modes.u, modes.z)
    left = np.zeros((count, own.directions.shape[1], size))
    inverse = modes.precision.inverse(own.slots)
    left[:, own.colour[own.columns], own.rows] = np.where(own.rows == own.columns, inverse / 2, inverse)
    by_u, by_z = functions.weighted_slopes(modes.data, modes.u, modes.z[:, None], np.ones((1, 1, functions.n_terms)))
    for part in chunks(left.shape[1], count * functions.n_terms):
        found = functions.form_slopes(*at, left[:, part], own.directions[:, part])
        by_u += found[0]
        by_z += found[1]
    return modes.total_slopes(by_u, by_z)


def _second_order_error(modes: Modes) -> np.ndarray:
    """Give the next term of Laplace's expansion, E r₄ + ½ E r₃² (Shun and McCullagh, 1995).

    The cubic and the quartic part of h, r₃ and r₄, are averaged over fixed draws from the normal approximation.
    """
    x = even_normals(ERROR_DRAWS, modes.z.shape[1], 0)
    total = np.zeros(len(modes.u))
    for part in chunks(ERROR_DRAWS, len(modes.u) * modes.structure.functions.n_terms):
        steps = ERROR_STEP * modes.precision.deviations(np.broadcast_to(x[part], (len(modes.u), *x[part].shape)))
        ahead, behind = (modes.terms(modes.z[:, None] + way * steps).sum(axis=2) for way in (1, -1))
        cubic = (ahead - behind) / 2 / ERROR_STEP**3
        even = (ahead + behind) / 2 - modes.value[:, None] + ((ERROR_STEP * x[part]) ** 2).sum(axis=1) / 2
        total += (even / ERROR_STEP**4 + cubic**2 / 2).sum(axis=1)
    return total / ERROR_DRAWS


class GraphIntegral:
    """`method` is ``exact``, ``quadrature`` or ``laplace``. Methods take a point in each row of `u`, over `scale`."""

    def __init__(self, structure: Structure, data: Inputs, method: str, scale: np.ndarray | float = 1.0) -> None:
        self.structure = structure
        self.data = data
        self.method = method
        self._scale = scale
        cells = structure.functions.n_terms * structure.directions.shape[1]
        self._points_a_pass = max(1, CELLS // cells)
        self.work = PASSES[method] * (cells + structure.elimination.work)
        self._best = -np.inf, structure.start  # the highest value so far, and its modes, to start from

    def modes(self, u: np.ndarray) -> Iterator[Modes]:
        """Find the modes of the latent variables, for a few points at a time."""
        search = exact_modes if self.method == "exact" else find_modes
        for first in range(0, len(u), self._points_a_pass):
            yield search(self.structure, self.data, u[first : first + self._points_a_pass] * self._scale, self._best[1])

    def _table(self, modes: Modes, gradient: bool) -> np.ndarray:
        table = np.zeros((len(modes.u), 1 + modes.u.shape[1]))
        laplace = modes.value + modes.log_volumes.sum(axis=1)
        if self.method == "quadrature":
            for points, rule in settled_rules(modes):
                table[points, 0] = laplace[points] + rule.corrections.sum(axis=1)
                table[points, 1:] = rule.gradient() if gradient else 0
        else:
            table[:, 0] = laplace
            table[:, 1:] = _laplace_gradient(modes) if gradient else 0
        table[~modes.found] = np.r_[-np.inf, np.full(modes.u.shape[1], np.nan)]
        best = np.nan_to_num(table[:, 0], nan=-np.inf).argmax()
        if table[best, 0] > self._best[0]:
            self._best = table[best, 0], modes.z[best]
        return table

    def evaluate(self, u: np.ndarray, *, gradient: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Give the log integral and its gradient, or zeros for a gradient that is not wanted."""
        table = np.concatenate([self._table(modes, gradient) for modes in self.modes(u)])
        return table[:, 0], table[:, 1:] * self._scale

    def _error_at(self, modes: Modes) -> np.ndarray:
        if self.method == "laplace":
            return _second_order_error(modes)
        error = np.zeros(len(modes.u))
        for points, rule in settled_rules(modes):
            if rule.is_line:
                error[points] = rule.unsettled * rule.halving_errors.sum(axis=1)
            else:
                error = (BlockRule(modes, 1).corrections - rule.corrections).sum(axis=1)
        return error

    def error(self, u: np.ndarray) -> np.ndarray:
        """Estimate by how much the exact log integral exceeds this one."""
        if self.method == "exact":
            return np.zeros(len(u))
        return np.concatenate([self._error_at(modes) for modes in self.modes(u)])

    def by_block(self, modes: Modes) -> np.ndarray:
        """Give each block's own log integral."""
        own = self.structure
        found = modes.terms(modes.z[:, None])[:, 0] @ own.block_terms + modes.log_volumes @ own.block_variables
        corrections = np.zeros(found.shape)
        for points, rule in settled_rules(modes) if self.method == "quadrature" else ():
            corrections[points] = rule.corrections
        return np.where(modes.found[:, None], found + corrections, np.nan)

    def draws(self, modes: Modes, normals: np.ndarray) -> np.ndarray:
        """Turn standard normal vectors into latent variables given the data: exactly, or as Laplace's method has it."""
        if self.method == "quadrature" and self.structure.block_sizes.max() == 1:
            return BlockRule(modes, 2).quantiles(special.ndtr(normals))
        return modes.z[:, None] + modes.precision.deviations(normals)
