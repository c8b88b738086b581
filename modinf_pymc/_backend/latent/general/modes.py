"""Find the modes of the latent variables at many points, by Newton's method with step halving."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.latent.general.density import Structure
from modinf_pymc._backend.latent.sparse import sums
from modinf_pymc._data.distribution import chunks
from modinf_pymc._numerics.sparse_cholesky import SparseCholesky

MAX_ITERATIONS, MAX_HALVINGS = 80, 30
CONVERGED = 1e-20  # Newton's decrement. The log determinant's error is in proportion to its square root
RESOLUTION = 1e-7  # the least sd of a latent variable, against its size, that leaves the slopes their digits
ROUNDING = 1e-8  # a decrement below this that no longer shrinks is rounding error


@dataclass(frozen=True)
class Modes:
    """The modes `z` at the points `u`, with h there as `value`, and the `entries` of the precision, −∂²h/∂z∂z."""

    structure: Structure
    data: Inputs
    u: np.ndarray
    z: np.ndarray
    value: np.ndarray  # minus infinity where there is no regular mode
    entries: np.ndarray

    @cached_property
    def precision(self) -> SparseCholesky:
        """The factored precision."""
        return SparseCholesky(self.structure.elimination, self.structure.slots, self.entries)

    @property
    def found(self) -> np.ndarray:
        """Mark the points that have a regular mode."""
        return np.isfinite(self.value) & self.precision.definite

    @property
    def log_volumes(self) -> np.ndarray:
        """Each variable's part of (q / 2) log 2π − ½ log det H."""
        return (math.log(2 * math.pi) - self.precision.log_pivots) / 2

    def take(self, points: np.ndarray) -> "Modes":
        """Keep some of the points."""
        return Modes(
            self.structure, self.data, self.u[points], self.z[points], self.value[points], self.entries[points]
        )

    def terms(self, z: np.ndarray) -> np.ndarray:
        """Give the terms at several z for each point."""
        return self.structure.functions.terms(self.data, self.u, z)

    def total_slopes(self, by_u: np.ndarray, by_z: np.ndarray) -> np.ndarray:
        """Differentiate a function of u and the modes, from its partial derivatives, by the implicit function rule."""
        movement = self.precision.solve(by_z[:, None])[:, 0]
        return by_u + self.structure.functions.cross_product(self.data, self.u, self.z, movement)

    def is_pattern_whole(self) -> bool:
        """Tell whether the sparse precision gives a product with an arbitrary vector as the graph does."""
        own, size = self.structure, self.z.shape[1]
        vector = 1 + np.random.default_rng(0).random(int(size))
        true = -own.functions.products(self.data, self.u, self.z, vector[None, None])[:, 0]
        mirrored = self.entries * (own.rows != own.columns)
        parts = np.hstack([self.entries * vector[own.columns], mirrored * vector[own.rows]])
        places = np.r_[own.rows, own.columns]
        error = np.abs(sums(parts, places, size) - true)
        return not (error > 1e-6 * sums(np.abs(parts), places, size)).any()


def precision_entries(structure: Structure, data: Inputs, u: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Give the entries of −∂²h/∂z∂z, from one product for each colour."""
    functions, directions = structure.functions, structure.directions
    parts = chunks(directions.shape[1], len(u) * functions.n_terms)
    products = np.concatenate([functions.products(data, u, z, directions[:, part]) for part in parts], axis=1)
    return -products[:, structure.colour[structure.columns], structure.rows]


def _dominant(structure: Structure, entries: np.ndarray) -> np.ndarray:
    """Raise each diagonal entry above the rest of its row, which makes a matrix positive definite (Gershgorin)."""
    rows, columns = structure.rows, structure.columns
    beside = np.abs(entries) * (rows != columns)
    others = sums(np.hstack([beside, beside]), np.r_[rows, columns], len(structure.start))[:, rows]
    return np.where(rows == columns, 1.001 * others + np.abs(entries - others), entries)


def _newton_step(at: Modes, slopes: np.ndarray) -> np.ndarray:
    precision, definite = at.precision, at.precision.definite
    if not definite.all():
        entries = np.where(definite[:, None], at.entries, _dominant(at.structure, at.entries))
        precision = SparseCholesky(at.structure.elimination, at.structure.slots, entries)
    return precision.solve(slopes[:, None])[:, 0]


def _uphill(at: Modes, step: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Halve each step until it loses no more than rounding error. Give z, h and its slopes; h is NaN if none does."""
    z, value, slopes = at.z + step, np.full(len(step), np.nan), np.empty(step.shape)
    least = at.value - 1e-11 * (np.abs(at.value) + at.structure.functions.n_terms)
    left = np.arange(len(step))
    for _ in range(MAX_HALVINGS):
        found, slopes[left] = at.structure.functions.slopes(at.data, at.u[left], z[left])
        is_good = found >= least[left]
        value[left[is_good]] = found[is_good]
        left = left[~is_good]
        if not len(left):
            break
        z[left] = (at.z[left] + z[left]) / 2
    return z, value, slopes


def exact_modes(structure: Structure, data: Inputs, u: np.ndarray, start: np.ndarray) -> Modes:
    """Find the modes of a quadratic density, in one step."""
    z = np.tile(start, (len(u), 1))
    value, slopes = structure.functions.slopes(data, u, z)
    first = Modes(structure, data, u, z, value, precision_entries(structure, data, u, z))
    z += first.precision.solve(slopes[:, None])[:, 0]
    value[:] = first.terms(z[:, None]).sum(axis=(1, 2))
    return first


def find_modes(structure: Structure, data: Inputs, u: np.ndarray, start: np.ndarray) -> Modes:
    """Search from `start`, or from the model's own initial values where those are higher."""
    starts = np.array([start, structure.start])
    heights = structure.functions.terms(data, u, starts[None]).sum(axis=2)
    z = starts[np.nan_to_num(heights, nan=-np.inf).argmax(axis=1)]
    value, slopes = structure.functions.slopes(data, u, z)
    entries = np.ones((len(u), len(structure.rows)))
    previous = np.full(len(u), np.inf)
    arrived = np.zeros(len(u), bool)
    active = np.flatnonzero(np.isfinite(value))
    for _ in range(MAX_ITERATIONS):
        if not len(active):
            break
        entries[active] = precision_entries(structure, data, u[active], z[active])
        at = Modes(structure, data, u[active], z[active], value[active], entries[active])
        step = _newton_step(at, slopes[active])
        decrement = (step * slopes[active]).sum(axis=1)
        arrived[active] = (decrement < CONVERGED) | ((decrement < ROUNDING) & (decrement > previous[active] / 4))
        previous[active] = decrement
        going = ~arrived[active] & np.isfinite(decrement)
        active = active[going]
        if len(active):
            z[active], value[active], slopes[active] = _uphill(at.take(going), step[going])
            active = active[np.isfinite(value[active])]
    diagonal = structure.rows == structure.columns
    arrived &= (entries[:, diagonal] * (RESOLUTION * z[:, structure.rows[diagonal]]) ** 2 < 1).all(axis=1)
    return Modes(structure, data, u, z, np.where(arrived, value, -np.inf), entries)
