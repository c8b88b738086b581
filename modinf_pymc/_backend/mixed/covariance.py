"""The coordinates of a group term's covariance matrix, in PyTensor.

Each kind reads the numbers that the conditional model keeps in the places of the term's standard deviations and
correlations. It gives a root of the covariance, and the reported values, and can find the numbers again from those.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array

TINY = 1e-300
JITTER = 1e-15  # relative; it lets a singular covariance be factored

type Data = Mapping[Key, Array]


def _cholesky(matrix: Array, order: int) -> Array:
    return pt.linalg.cholesky(matrix + np.eye(order) * (order * JITTER * matrix + TINY))


@dataclass(frozen=True)
class Covariance(ABC):
    """`sds` and `correlations` are positions among the reported values. A fixed standard deviation has none."""

    group: int
    sds: tuple[int | None, ...]
    correlations: tuple[int, ...]

    @property
    def order(self) -> int:
        """The number of effects of a level."""
        return len(self.sds)

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """The row and column of each correlation, below the diagonal."""
        return [(j, i) for i, j in itertools.combinations(range(self.order), 2)][: len(self.correlations)]

    def _below(self, values: Array) -> Array:
        """Put the numbers in the places of the correlations below the diagonal of a matrix of zeros."""
        matrix, eye = pt.zeros((self.order, self.order), "float64"), np.eye(self.order)
        for position, (i, j) in zip(self.correlations, self._pairs, strict=True):
            matrix = matrix + values[position] * np.outer(eye[i], eye[j])
        return matrix

    def _correlation_matrix(self, values: Array) -> Array:
        below = self._below(values)
        return below + below.T + np.eye(self.order)

    def _at_pairs(self, matrix: Array) -> dict[int, Array]:
        return {position: matrix[pair] for position, pair in zip(self.correlations, self._pairs, strict=True)}

    @abstractmethod
    def root(self, numbers: Array, data: Data) -> Array:
        """Give a matrix whose product with its own transpose is the covariance."""

    @abstractmethod
    def reported(self, numbers: Array, data: Data) -> dict[int, Array]:
        """Give the reported values that differ from the numbers in their places."""

    @abstractmethod
    def numbers(self, values: Array, data: Data) -> dict[int, Array]:
        """Undo `reported`."""


class FreeRoot(Covariance):
    """A triangular root with entries of any sign, on whitened columns, for maximum likelihood.

    A singular covariance is then an ordinary maximum, with a 0 on the diagonal, and is found as quickly as any other.
    """

    def _sds(self, values: Array) -> Array:
        return pt.stack([values[position] for position in self.sds])

    def root(self, numbers: Array, data: Data) -> Array:
        triangle = np.eye(self.order) * self._sds(numbers) + self._below(numbers)
        return data[Key("effect basis", self.group)] @ triangle

    def reported(self, numbers: Array, data: Data) -> dict[int, Array]:
        root = self.root(numbers, data)
        sds = pt.sqrt((root**2).sum(axis=1) + TINY)
        directions = root / sds[:, None]
        own = {position: sds[i] for i, position in enumerate(self.sds) if position is not None}
        return own | self._at_pairs(directions @ directions.T)

    def numbers(self, values: Array, data: Data) -> dict[int, Array]:
        root = self._sds(values)[:, None] * _cholesky(self._correlation_matrix(values), self.order)
        whitened = data[Key("effect inverse", self.group)] @ root
        triangle = _cholesky(whitened @ whitened.T, self.order)
        own = {position: triangle[i, i] for i, position in enumerate(self.sds) if position is not None}
        return own | self._at_pairs(triangle)


class PartialCorrelations(Covariance):
    """The standard deviations themselves, which may be fixed or have priors, and partial correlations on (0, 1)."""

    def _correlation_root(self, numbers: Array) -> Array:
        log_unexplained = self._below(pt.log(pt.maximum(4 * numbers * (1 - numbers), TINY)))
        remaining = pt.exp(log_unexplained @ np.triu(np.ones((self.order, self.order)), 1) / 2)
        return (self._below(2 * numbers - 1) + np.eye(self.order)) * remaining

    def root(self, numbers: Array, data: Data) -> Array:
        fixed = data[Key("fixed sds", self.group)]
        sds = [fixed[i] if position is None else numbers[position] for i, position in enumerate(self.sds)]
        return pt.stack(sds)[:, None] * self._correlation_root(numbers)

    def reported(self, numbers: Array, data: Data) -> dict[int, Array]:
        root = self._correlation_root(numbers)
        return self._at_pairs(root @ root.T)

    def numbers(self, values: Array, data: Data) -> dict[int, Array]:
        root = _cholesky(self._correlation_matrix(values), self.order)
        remaining = pt.sqrt(root**2 @ np.tril(np.ones((self.order, self.order))) + TINY)
        return self._at_pairs((root / remaining + 1) / 2)
