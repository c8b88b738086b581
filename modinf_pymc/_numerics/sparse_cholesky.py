"""Factor many positive definite matrices with one sparse pattern, as LDL', and give entries of their inverses.

Each round eliminates, all at once, a set of variables with few neighbours of which no two are neighbours (multiple
minimum degree; Liu, 1985). A chain so takes O(log n) rounds and O(n) work. What is left is one dense corner. SciPy's
sparse solvers take one matrix a call, and give no entries of the inverse.

Arguments and results have the matrices along their first axis. Inside, it is the last.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from modinf_pymc._numerics.sparsity import TooDenseError, independent_set, pattern_of

MANY_NEIGHBOURS = 48  # from here on, dense algebra is the quicker
LOST = 1e-13  # a pivot, against its diagonal entry, of which rounding has left too few digits


class _Sum(NamedTuple):
    """Adds values into the distinct `places` of an index."""

    places: np.ndarray
    matrix: sparse.csr_array

    @classmethod
    def over(cls, index: np.ndarray) -> "_Sum":
        places, inverse = np.unique(index, return_inverse=True)
        return cls(places, pattern_of(inverse, np.arange(len(index)), (len(places), len(index))).astype(float))

    def subtract(self, target: np.ndarray, values: np.ndarray) -> None:
        target[self.places] -= self.matrix @ values


class _Round:
    """An edge joins its `owner`, which is eliminated, to a `neighbour`. `first` and `second` pair an owner's edges."""

    def __init__(self, owner: np.ndarray, neighbour: np.ndarray, start: int) -> None:
        self.owner = owner
        self.neighbour = neighbour
        self.slots = slice(start, start + len(owner))
        degree = np.bincount(owner)[owner]
        self.first = np.repeat(np.arange(len(owner)), degree)
        offsets = np.searchsorted(owner, owner) - (np.cumsum(degree) - degree)
        self.second = np.arange(len(self.first)) + offsets[self.first]
        self.by_owner = _Sum.over(owner)
        self.by_neighbour = _Sum.over(neighbour)
        self.by_first = _Sum.over(self.first)

    def locate_pairs(self, slots: np.ndarray) -> None:
        self.pair_slots = slots
        once = self.first <= self.second
        self.updates = self.first[once], self.second[once]
        self.by_pair = _Sum.over(slots[once])


class Elimination:
    """The order of elimination for a symmetric pattern. It raises `TooDenseError` past a corner of `widest` rows.

    A packed matrix holds the diagonal, then each round's edges, and then the corner above its diagonal.
    """

    def __init__(self, pattern: sparse.csr_array, widest: int) -> None:
        self.size = self.n_slots = pattern.shape[0]
        self.rounds: list[_Round] = []
        rows, columns = pattern.nonzero()
        edges = rows[rows != columns], columns[rows != columns]
        rng = np.random.default_rng(0)
        while (degree := np.bincount(edges[0], minlength=self.size)).any():
            least = int(degree[degree > 0].min())
            if least > min(MANY_NEIGHBOURS, np.count_nonzero(degree) / 4):
                break
            allowed = (degree > 0) & (degree <= max(2 * least, 4))
            edges = self._eliminate(edges, independent_set(edges, degree + rng.random(self.size), allowed))
        self.corner = np.flatnonzero(degree)
        if len(self.corner) > widest:
            raise TooDenseError
        self._index_slots()

    def _eliminate(self, edges: tuple[np.ndarray, np.ndarray], chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add a round, and give the edges that are left, with those that it fills in."""
        rows, columns = edges
        own = _Round(rows[chosen[rows]], columns[chosen[rows]], self.n_slots)
        self.rounds.append(own)
        self.n_slots = own.slots.stop
        kept = ~chosen[rows] & ~chosen[columns]
        apart = own.first != own.second
        rows = np.r_[rows[kept], own.neighbour[own.first[apart]]]
        columns = np.r_[columns[kept], own.neighbour[own.second[apart]]]
        return pattern_of(rows, columns, (self.size, self.size)).nonzero()

    def _key(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.minimum(rows, columns) * np.int64(self.size) + np.maximum(rows, columns)

    def _index_slots(self) -> None:
        diagonal = np.arange(self.size)
        upper = [self.corner[index] for index in np.triu_indices(len(self.corner), 1)]
        edges = [(diagonal, diagonal), *((own.owner, own.neighbour) for own in self.rounds), upper]
        keys = np.concatenate([self._key(*pair) for pair in edges])
        self.n_slots = len(keys)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        self.corner_slots = self.slots(self.corner[:, None], self.corner)
        for own in self.rounds:
            own.locate_pairs(self.slots(own.neighbour[own.first], own.neighbour[own.second]))

    def slots(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Give the places of some of the pattern's entries in a packed matrix."""
        return self._order[np.searchsorted(self._keys, self._key(rows, columns))]

    @property
    def work(self) -> float:
        """The multiplications in one factorisation, with the dense ones counted at their far lower cost."""
        return self.n_slots + sum(len(own.first) for own in self.rounds) + len(self.corner) ** 3 / 100


def _dense_root(matrix: np.ndarray) -> np.ndarray:
    root, failed = linalg.lapack.dpotrf(matrix, lower=True)
    return np.full(matrix.shape, np.nan) if failed else root


class SparseCholesky:
    """Factors matrices with these `entries` in some `slots`. `definite` marks those for which that has worked."""

    def __init__(self, plan: Elimination, slots: np.ndarray, entries: np.ndarray) -> None:
        self._plan = plan
        packed = np.zeros((plan.n_slots, len(entries)))
        packed[slots] = entries.T
        diagonal = packed[: plan.size].copy()
        for own in plan.rounds:
            edges = packed[own.slots]
            multipliers = edges / packed[own.owner]
            own.by_pair.subtract(packed, multipliers[own.updates[0]] * edges[own.updates[1]])
            packed[own.slots] = multipliers
        self._packed = packed
        self._pivots = packed[: plan.size]
        if len(plan.corner):
            self._roots = np.array([_dense_root(own[plan.corner_slots]) for own in packed.T])
            self._pivots[plan.corner] = np.diagonal(self._roots, axis1=1, axis2=2).T ** 2
        self.definite = ((self._pivots > LOST * np.abs(diagonal)) & np.isfinite(self._pivots)).all(axis=0)

    @property
    def log_pivots(self) -> np.ndarray:
        """The log of D. Its sum over a connected set of variables is the log determinant of their block."""
        return np.log(self._pivots).T

    @cached_property
    def _inverse_roots(self) -> np.ndarray:
        return np.array([linalg.lapack.dtrtri(root, lower=True)[0] for root in self._roots])

    def _backward(self, x: np.ndarray, corner: np.ndarray) -> np.ndarray:
        """Finish solving L'y = x, for x as variables by matrices by vectors. `corner` is its own right side."""
        if len(self._plan.corner):
            x[self._plan.corner] = (self._inverse_roots.mT @ corner).swapaxes(0, 1)
        flat = x.reshape(len(x), -1)
        for own in reversed(self._plan.rounds):
            known = self._packed[own.slots, :, None] * x[own.neighbour]
            own.by_owner.subtract(flat, known.reshape(len(known), -1))
        return x.transpose(1, 2, 0)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply vectors by the inverse. They are matrices by vectors by variables."""
        x = vectors.transpose(2, 0, 1).copy()
        flat = x.reshape(len(x), -1)
        for own in self._plan.rounds:
            known = self._packed[own.slots, :, None] * x[own.owner]
            own.by_neighbour.subtract(flat, known.reshape(len(known), -1))
        corner = x[self._plan.corner].swapaxes(0, 1)
        x /= self._pivots[..., None]
        return self._backward(x, self._inverse_roots @ corner if corner.size else corner)

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """Map standard normal vectors, in the same shape, to ones whose precision is the matrix."""
        x = np.ascontiguousarray(normals.transpose(2, 0, 1) / np.sqrt(self._pivots[..., None]))
        return self._backward(x, normals[..., self._plan.corner].mT)

    def inverse(self, slots: np.ndarray) -> np.ndarray:
        """Give entries of the inverse within the pattern, by the recursion of Takahashi, Fagan and Chen (1973)."""
        plan = self._plan
        inverse = np.zeros_like(self._packed)
        inverse[: plan.size] = 1 / self._pivots
        if len(plan.corner):
            inverse[plan.corner_slots] = np.moveaxis(self._inverse_roots.mT @ self._inverse_roots, 0, -1)
        for own in reversed(plan.rounds):
            multipliers = self._packed[own.slots]
            inverse[own.slots] = -(own.by_first.matrix @ (multipliers[own.second] * inverse[own.pair_slots]))
            own.by_owner.subtract(inverse, multipliers * inverse[own.slots])
        return inverse[slots].T
