"""Adaptive quadrature over small independent blocks of latent variables, as a correction to Laplace's approximation.

With the precision RR' at the modes ẑ, a block's integral is Laplace's times ∫ exp(h(ẑ + R⁻ᵀx) − h(ẑ)) dx / (2π)^(d/2).
One variable takes the trapezoid rule in t, for x = 3 sinh(t / 3). That also copes with a prior that is not normal, as
the long tail of a gamma's log. Two or three take a product of Gauss-Hermite rules.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special

from modinf_pymc._backend.latent.general.modes import Modes
from modinf_pymc._backend.latent.quadrature import NEGLIGIBLE, product_rule

MAX_BLOCK = 3  # variables; the cost is exponential in them
NODES = {2: 15, 3: 9}  # along each axis
MORE_NODES = 4  # in the rule that a rule is checked against
FINEST = 3  # halvings of the trapezoid rule's step
SETTLED = 1e-4  # the change in a log integral when every other node is left out. The error is about its square
TAIL = 1e-10  # the share of the outermost nodes
CELLS = 200_000  # nodes times terms in one pass


@cache
def _line_rule(level: int) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes and log weights, adjusted to be exact for a normal's mass and variance.

    Otherwise the rule's error of 1e-8 would be a constant slope along the log of a spread that is on its way to 0.
    """
    step, count = 0.6 / 2**level, 20 * 3**level
    t = step * np.arange(-count, count + 1)
    x = 3 * np.sinh(t / 3)
    log_masses = special.log_softmax(np.log(np.cosh(t / 3)) - x**2 / 2)
    nodes = x / math.sqrt(np.exp(log_masses) @ x**2)
    is_near = np.abs(x) < 40  # further out, the change would be large, and a normal has no mass
    nodes = np.where(is_near, nodes, x)
    return nodes[:, None], np.log(np.cosh(t / 3)) + (nodes**2 - x**2) / 2 + log_masses[count]


class BlockRule:
    """One rule at the modes of some points. `level` makes it finer. `shares` is points by nodes by blocks."""

    def __init__(self, modes: Modes, level: int) -> None:
        self.modes = modes
        sizes = modes.structure.block_sizes
        self.is_line = sizes.max() == 1
        width = int(sizes.max())
        self._nodes, log_weights = (
            _line_rule(level) if self.is_line else product_rule(NODES[width] + MORE_NODES * level, width)
        )
        # A smaller block has a standard normal density along the axes that it lacks.
        spare = self._nodes**2 @ (np.arange(width)[:, None] >= sizes) / 2
        terms = np.concatenate([self._by_block(z) for _, z in self._passes(np.arange(len(self._nodes)))], axis=1)
        terms = np.nan_to_num(terms - self._by_block(modes.z[:, None]), nan=-np.inf) + log_weights[:, None] - spare
        self.corrections = special.logsumexp(terms, axis=1)
        self.shares = np.exp(terms - self.corrections[:, None])

    def _passes(self, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a few nodes at a time, with the latent variables there."""
        modes, structure = self.modes, self.modes.structure
        step = max(1, CELLS // (len(modes.u) * structure.functions.n_terms))
        for some in (nodes[first : first + step] for first in range(0, len(nodes), step)):
            x = self._nodes[some][:, structure.position]
            yield some, modes.z[:, None] + modes.precision.deviations(np.broadcast_to(x, (len(modes.u), *x.shape)))

    def _by_block(self, z: np.ndarray) -> np.ndarray:
        terms = self.modes.terms(z)
        return (terms.reshape(-1, terms.shape[-1]) @ self.modes.structure.block_terms).reshape(*terms.shape[:2], -1)

    @property
    def halving_errors(self) -> np.ndarray:
        """The change in each log integral when every other node is left out."""
        return np.log(2 * self.shares[:, ::2].sum(axis=1))

    @property
    def unsettled(self) -> np.ndarray:
        """Mark the points at which the trapezoid rule needs closer nodes, or further ones."""
        if not self.is_line:
            return np.zeros(len(self.shares), bool)
        return ((np.abs(self.halving_errors) > SETTLED) | (self.shares[:, [0, -1]].sum(axis=1) > TAIL)).any(axis=1)

    def gradient(self) -> np.ndarray:
        """Give that of the log integral: the mean of h's slopes, given the data, with the nodes following the modes."""
        modes, structure = self.modes, self.modes.structure
        needed = np.flatnonzero((self.shares > NEGLIGIBLE).any(axis=(0, 2)))
        alone = (structure.block_terms.sum(axis=1) == 0) / max(len(needed), 1)
        by_u, by_z = np.zeros(modes.u.shape), np.zeros(modes.z.shape)
        for some, z in self._passes(needed):
            shares = self.shares[:, some]
            z = np.where(shares[..., structure.block] > NEGLIGIBLE, z, modes.z[:, None])  # or 0 * inf would be NaN
            weights = (shares.reshape(-1, shares.shape[-1]) @ structure.block_terms.T).reshape(*z.shape[:2], -1)
            found = structure.functions.weighted_slopes(modes.data, modes.u, z, weights + alone)
            by_u += found[0]
            by_z += found[1]
        return modes.total_slopes(by_u, by_z)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Give the quantiles of single variables, at levels that are points by draws by variables."""
        shares = self.shares[..., self.modes.structure.block]
        reached = np.cumsum(shares, axis=1) - shares / 2
        x = np.empty(levels.shape)
        for point, variable in np.ndindex(len(levels), levels.shape[2]):
            x[point, :, variable] = np.interp(
                levels[point, :, variable], reached[point, :, variable], self._nodes[:, 0]
            )
        return self.modes.z[:, None] + self.modes.precision.deviations(x)


def settled_rules(modes: Modes) -> Iterator[tuple[np.ndarray, BlockRule]]:
    """Yield positions of points with their rule. Those that come again have a finer one, which replaces the first."""
    points = np.arange(len(modes.u))
    for level in range(FINEST + 1):
        rule = BlockRule(modes, level)
        yield points, rule
        if not (again := rule.unsettled).any():
            return
        points, modes = points[again], modes.take(again)
