"""The sparse loadings of latent variables, and the factorisation of their precision.

A row meets one level of each factor, so the precision of the largest factor's variables is block diagonal. Those
blocks are factored level by level, and what they leave of the other variables (their Schur complement) as one dense
matrix. Time and memory so grow in line with the levels of the largest factor.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

DENSE_CELLS = 4_000_000  # of a product that is needed only in part
MANY_POINTS = 16  # from here on, a call for each costs more than one for all


def sums(values: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    """Add each point's values into `size` places, as `index` says."""
    if 0 < len(values) < MANY_POINTS:
        return np.array([np.bincount(index.ravel(), own.ravel(), size) for own in values])
    places = np.add.outer(size * np.arange(len(values)), index.ravel())
    return np.bincount(places.ravel(), values.ravel(), size * len(values)).reshape(-1, size)


class LatentSet(NamedTuple):
    """A vector z for each level of a factor, which shifts row i of one predictor by matrix[:, i]' root z[levels[i]]."""

    parameter: str  # names the predictor; the sets of one predictor must be neighbours
    factor: Hashable  # sets with equal factors have the same levels
    levels: np.ndarray  # of each row
    n_levels: int
    matrix: np.ndarray  # columns by rows


def _lies_within(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell from the rows' levels of two factors whether each inner level lies in one outer level."""
    parents = np.zeros(inner.max() + 1, outer.dtype)
    parents[inner] = outer
    return bool((parents[inner] == outer).all())


def nested_factors(sets: Sequence[LatentSet]) -> list[list[int]]:
    """Give the numbers of each factor's sets, from the innermost factor outward; none if any two factors cross."""
    numbers: dict[Hashable, list[int]] = {}
    for i in sorted(range(len(sets)), key=lambda i: -sets[i].n_levels):
        numbers.setdefault(sets[i].factor, []).append(i)
    levels = [sets[own[0]].levels for own in numbers.values()]
    is_nested = all(_lies_within(*pair) for pair in itertools.pairwise(levels))
    return list(numbers.values()) if is_nested else []


def counts_by_factor(sets: Sequence[LatentSet]) -> Counter[Hashable]:
    """Count each factor's variables."""
    counts = Counter[Hashable]()
    for own in sets:
        counts[own.factor] += own.n_levels * len(own.matrix)
    return counts


class Tier(NamedTuple):
    """One of a series of nested factors."""

    levels: np.ndarray  # of each row
    places: np.ndarray  # of its variables, as levels by columns
    parents: np.ndarray  # for each level, the one around it in the next factor, or else 0


class Pattern:
    """Which latent variables act on which rows. A row has one for each column of each set.

    `index` is their places, as columns by rows. The largest factor's come first, level by level. `slots` says
    where each pair of them lies in a packed matrix: the blocks, then the cells that join a level to another variable,
    then the dense corner. Where the factors are nested, they are the `tiers`, and go from the innermost outward.
    """

    def __init__(self, sets: Sequence[LatentSet]) -> None:
        self.parameters = tuple(dict.fromkeys(own.parameter for own in sets))
        self.matrices = [own.matrix for own in sets]
        self.levels = [own.levels.astype(np.intp) for own in sets]
        ends = np.cumsum([0, *map(len, self.matrices)])
        self.columns = [slice(*pair) for pair in itertools.pairwise(ends)]  # of each set
        self.acts_on = np.repeat([self.parameters.index(own.parameter) for own in sets], np.diff(ends))
        counts = counts_by_factor(sets)
        nested = nested_factors(sets)
        largest = sets[nested[0][0]] if nested else max(sets, key=lambda own: counts[own.factor])
        in_blocks = [own.factor == largest.factor for own in sets]
        self.n_levels, self.width = largest.n_levels, int(np.diff(ends) @ in_blocks)
        self.n_blocked, self.size = counts[largest.factor], counts.total()
        self.n_others = self.size - self.n_blocked
        order = [number for numbers in nested for number in numbers] or list(range(len(sets)))
        self.places = self._places([own.n_levels for own in sets], in_blocks, order)
        self.column_places = [column for places in self.places for column in places.T]
        self.tiers = self._tiers(nested)
        self.index = np.concatenate([places[level].T for places, level in zip(self.places, self.levels, strict=True)])
        self._find_slots(np.repeat(in_blocks, np.diff(ends)))

    def _places(self, sizes: list[int], in_blocks: list[bool], order: list[int]) -> list[np.ndarray]:
        """Give each set's places, as levels by columns. They are dealt to the sets in this `order`."""
        places, column, start = {}, 0, self.n_blocked
        for number in order:
            size, width = sizes[number], len(self.matrices[number])
            if in_blocks[number]:
                places[number] = np.arange(self.n_blocked).reshape(size, -1)[:, column : column + width]
                column += width
            else:
                places[number] = start + np.arange(size * width).reshape(size, width)
                start += size * width
        return [places[number] for number in range(len(sizes))]

    def _tiers(self, nested: list[list[int]]) -> list[Tier]:
        levels = [*(self.levels[numbers[0]] for numbers in nested), 0 * self.levels[0]]
        tiers = []
        for numbers, inner, outer in zip(nested, levels, levels[1:], strict=False):
            places = np.hstack([self.places[number] for number in numbers])
            parents = np.zeros(len(places), np.intp)
            parents[inner] = outer
            tiers.append(Tier(inner, places, parents))
        return tiers

    def _find_slots(self, blocked: np.ndarray) -> None:
        inside, outside = np.flatnonzero(blocked), np.flatnonzero(~blocked)
        own, other = self.index[inside], self.index[outside] - self.n_blocked
        cells, cell = np.unique(own[0] // self.width * self.n_others + other, return_inverse=True)
        self.cell_level, self.cell_other = np.divmod(cells, max(self.n_others, 1))
        self.ends = np.cumsum([self.n_blocked * self.width, self.width * len(cells), self.n_others**2])
        joining = self.ends[0] + np.arange(self.width)[:, None, None] * len(cells) + cell.reshape(other.shape)
        self.slots = np.empty((len(self.index), *self.index.shape), np.intp)
        self.slots[np.ix_(inside, inside)] = own[:, None] * self.width + np.arange(self.width)[:, None]
        self.slots[np.ix_(inside, outside)] = joining
        self.slots[np.ix_(outside, inside)] = joining.swapaxes(0, 1)
        self.slots[np.ix_(outside, outside)] = self.ends[1] + other[:, None] * self.n_others + other
        in_blocks = np.arange(self.n_blocked) * self.width + np.arange(self.n_blocked) % self.width
        self.diagonal_slots = np.r_[in_blocks, self.ends[1] + np.arange(self.n_others) * (self.n_others + 1)]

    def loadings(self, roots: list[np.ndarray]) -> np.ndarray:
        """Give what a unit of each variable adds to its row, as columns by rows."""
        return np.concatenate([root.mT @ matrix for root, matrix in zip(roots, self.matrices, strict=True)], axis=1)

    def by_roots(self, by_loadings: np.ndarray) -> list[np.ndarray]:
        """Turn derivatives by the loadings into those by the roots."""
        pairs = zip(self.matrices, self.columns, strict=True)
        return [matrix @ by_loadings[:, columns].swapaxes(1, 2) for matrix, columns in pairs]

    def by_parameter(self, values: np.ndarray, axis: int = 1) -> np.ndarray:
        """Add up the columns that act on each parameter. Those are neighbours."""
        if len(self.parameters) == 1:
            return values.sum(axis=axis, keepdims=True)
        return np.add.reduceat(values, np.unique(self.acts_on, return_index=True)[1], axis=axis)

    def shifts(self, loadings: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give what the variables add to each predictor, as parameters by rows."""
        return self.by_parameter(loadings * z.take(self.index, axis=1))

    def by_latent(self, loadings: np.ndarray, by_shifts: np.ndarray) -> np.ndarray:
        """Turn derivatives by the shifts into those by the variables."""
        return sums(loadings * by_shifts[:, self.acts_on], self.index, self.size)

    def by_pair(self, weights: np.ndarray) -> np.ndarray:
        """Spread a matrix over the parameters, for each row, to one over the columns."""
        return weights if len(self.parameters) == 1 else weights[:, self.acts_on[:, None], self.acts_on]

    def joining(self, values: np.ndarray, *, apart: bool = True) -> sparse.csr_array:
        """Make a matrix of blocked variables by others from its cells. Each point has its rows, and may be apart."""
        count, per_level = len(values), np.bincount(self.cell_level, minlength=self.n_levels)
        columns = np.tile(self.cell_other, (count, self.width))
        if apart:
            columns += self.n_others * np.arange(count)[:, None]
        starts = np.r_[0, np.cumsum(np.tile(per_level, count * self.width))]
        shape = (count * self.n_blocked, count * self.n_others if apart else self.n_others)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=shape)


def _log_diagonal(roots: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(roots, axis1=-2, axis2=-1)).reshape(len(roots), -1)


class Precision:
    """The factored precision given the data: H = D + A'WA, for the rows' weights W and the diagonal latent weights D.

    It raises `numpy.linalg.LinAlgError` unless that is positive definite at every point. `log_diagonal` is that of its
    Cholesky factor, and adds up to half its log determinant.
    """

    def __init__(self, pattern: Pattern, loadings: np.ndarray, weights: np.ndarray, latent_weights: np.ndarray) -> None:
        self._pattern, count, width = pattern, len(loadings), pattern.width
        products = loadings[:, :, None] * loadings[:, None] * pattern.by_pair(weights)
        packed = sums(products, pattern.slots, pattern.ends[-1])
        packed[:, pattern.diagonal_slots] += latent_weights
        self.diagonal = packed[:, pattern.diagonal_slots]
        if not np.isfinite(packed).all():
            raise np.linalg.LinAlgError("The precision is not finite.")
        blocks, cells, corner = np.split(packed, pattern.ends[:-1], axis=1)
        blocks = blocks.reshape(count, -1, width, width)
        self.log_diagonal = _log_diagonal(np.linalg.cholesky(blocks))
        self._block_inverses = 1 / blocks if width == 1 else np.linalg.inv(blocks)
        if pattern.n_others:
            self._eliminate(cells.reshape(count, width, -1) / 2, corner)  # each cell was met from both sides

    def _eliminate(self, cells: np.ndarray, corner: np.ndarray) -> None:
        pattern, size = self._pattern, self._pattern.n_others
        self._solved_cells = np.einsum("pkab,pbk->pak", self._block_inverses[:, pattern.cell_level], cells)
        self._solved = pattern.joining(self._solved_cells)
        explained = (self._solved.T @ pattern.joining(cells, apart=False)).toarray().reshape(-1, size, size)
        self._roots = np.linalg.cholesky(corner.reshape(-1, size, size) - explained)
        self.log_diagonal = np.hstack([self.log_diagonal, _log_diagonal(self._roots)])

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply one vector a point by the inverse."""
        pattern, count = self._pattern, len(vectors)
        blocked = vectors[:, : pattern.n_blocked].reshape(count, -1, pattern.width)
        first = np.einsum("pgab,pgb->pga", self._block_inverses, blocked).reshape(count, -1)
        if not pattern.n_others:
            return first
        rest = vectors[:, pattern.n_blocked :] - (self._solved.T @ blocked.swapaxes(1, 2).ravel()).reshape(count, -1)
        pairs = zip(self._roots, rest, strict=True)
        second = np.array([linalg.cho_solve((root.T, False), own, check_finite=False) for root, own in pairs])
        taken = (self._solved @ second.ravel()).reshape(count, pattern.width, -1)
        return np.hstack([first - taken.swapaxes(1, 2).reshape(first.shape), second])

    def deviations(self, z: np.ndarray) -> np.ndarray:
        """Map standard normal vectors, as points by vectors by variables, to ones with this precision, about 0."""
        pattern, lead = self._pattern, z.shape[:2]
        blocked = z[..., : pattern.n_blocked].reshape(*lead, -1, pattern.width)
        first = np.einsum("pgab,pngb->pnga", np.linalg.cholesky(self._block_inverses), blocked)
        if not pattern.n_others:
            return first.reshape(z.shape)
        pairs = zip(self._roots, z[..., pattern.n_blocked :], strict=True)
        second = np.array([linalg.solve_triangular(root.T, own.T, check_finite=False) for root, own in pairs])
        taken = (self._solved @ second.reshape(-1, lead[1])).reshape(lead[0], pattern.width, -1, lead[1])
        return np.concatenate([(first - taken.transpose(0, 3, 2, 1)).reshape(*lead, -1), second.mT], axis=2)

    def _inverse_cells(self, corner: np.ndarray) -> np.ndarray:
        """Give the inverse at the joining cells, from its dense corner, a few levels at a time."""
        pattern, cells = self._pattern, np.empty_like(self._solved_cells)
        count, stacked = len(cells), corner.reshape(-1, pattern.n_others)
        step = max(1, DENSE_CELLS // (count * pattern.width * pattern.n_others))
        for first in range(0, pattern.n_levels, step):
            levels = np.arange(first, min(first + step, pattern.n_levels))
            rows = np.add.outer(pattern.n_levels * np.arange(count * pattern.width), levels).ravel()
            product = (self._solved[rows] @ stacked).reshape(count, pattern.width, len(levels), -1)
            own = slice(*np.searchsorted(pattern.cell_level, [first, first + step]))
            cells[..., own] = -product[:, :, pattern.cell_level[own] - first, pattern.cell_other[own]]
        return cells

    @cached_property
    def _packed_inverse(self) -> np.ndarray:
        """The inverse, in those places where the matrix itself is not 0 (Takahashi's equations)."""
        pattern, count = self._pattern, len(self._block_inverses)
        if not pattern.n_others:
            return self._block_inverses.reshape(count, -1)
        upper = np.array([linalg.lapack.dpotri(root.T)[0] for root in self._roots])
        corner = upper + np.triu(upper, 1).swapaxes(1, 2)
        cells = self._inverse_cells(corner)
        products = (cells[:, :, None] * self._solved_cells[:, None]).reshape(-1, cells.shape[-1])
        taken = sums(products, pattern.cell_level, pattern.n_levels).reshape(count, pattern.width, pattern.width, -1)
        blocks = self._block_inverses - np.moveaxis(taken, -1, 1)
        return np.hstack([part.reshape(count, -1) for part in (blocks, cells, corner)])

    def variances(self) -> np.ndarray:
        """Give the diagonal of the inverse."""
        return self._packed_inverse.take(self._pattern.diagonal_slots, axis=1)

    def row_covariances(self) -> np.ndarray:
        """Give the inverse among each row's own variables, as columns by columns by rows."""
        return self._packed_inverse.take(self._pattern.slots, axis=1)
