"""Derivatives by finite differences, for functions that have no graph to differentiate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

type Function = Callable[[np.ndarray], np.ndarray]  # from points along the first axis, to values along the first axis

_WEIGHTS = {2: [1 / 2], 4: [8 / 12, -1 / 12]}


@dataclass(frozen=True)
class CentralDifference:
    """f'(u) ≈ Σ w_j (f(u + jh) − f(u − jh)) / h, with an error of O(h^order) for a smooth f. `order` is 2 or 4.

    The step h is fixed, so all points go through f in one pass, where `scipy.differentiate` would take several.
    """

    step: float
    order: int = 2

    def stencil(self, u: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Give the points at which f is needed: all those ahead of `u`, then all behind. Directions are rows."""
        ahead = np.concatenate([j * self.step * directions for j in range(1, self.order // 2 + 1)])
        return u + np.concatenate([ahead, -ahead])

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Turn the values at a `stencil` into derivatives, with the directions along the first axis."""
        changes = np.split(np.subtract(*np.split(values, 2)), self.order // 2)
        return np.tensordot(_WEIGHTS[self.order], changes, 1) / self.step

    def expansion(self, function: Function, u: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the value at `u` and the derivatives there."""
        values = function(np.concatenate([u[None], self.stencil(u, directions)]))
        return values[0], self.slopes(values[1:])


def with_rounding_error(function: Function, u: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give a function's value at each row of `u`, and a bound on its rounding error.

    Over steps of 1e-9 units a smooth function is straight, so its second differences are rounding error alone.
    """
    points = u + np.arange(-3, 4)[:, None, None] * 1e-9 * unit
    values = function(np.concatenate(points)).reshape(points.shape[:2])
    return values[3], 4 * np.abs(np.diff(values, 2, axis=0)).max(axis=0)
