"""The restricted likelihood of a normal model, from its marginal one (Harville, 1974).

That is quadratic in the p coefficients of the mean, so differences of its gradient give X'V⁻¹X exactly. REML adds
(p / 2) log 2π − ½ log det X'V⁻¹X, whose slopes in the other coordinates are central differences.
"""

import math

import numpy as np

from modinf_pymc._backend.latent.general.integral import GraphIntegral
from modinf_pymc._numerics.differences import CentralDifference

DIFFERENCE = CentralDifference(1e-4)  # in natural units


class RestrictedIntegral(GraphIntegral):
    """`coefficients` are their places among the coordinates, and `unit` is a natural step in each coordinate."""

    def __init__(self, marginal: GraphIntegral, coefficients: np.ndarray, unit: np.ndarray) -> None:
        super().__init__(marginal.structure, marginal.data, marginal.method)
        self._coefficients = coefficients
        self._unit = unit
        self._others = np.setdiff1d(np.arange(len(unit)), coefficients)
        self.work *= (len(coefficients) + 1) * (2 * len(self._others) + 1)

    def coefficient_information(self, u: np.ndarray) -> np.ndarray:
        """Give X'V⁻¹X at each point. It is found once for points that differ only in the coefficients."""
        _, first, inverse = np.unique(u[:, self._others], True, True, axis=0)
        own = self._coefficients
        points = u[first, None] + np.vstack([0 * self._unit, np.diag(self._unit)[own]])
        slopes = super().evaluate(points.reshape(-1, u.shape[1]))[1].reshape(points.shape)[..., own]
        return ((slopes[:, :1] - slopes[:, 1:]) / self._unit[own, None])[inverse.ravel()]

    def _restriction(self, u: np.ndarray) -> np.ndarray:
        log_determinant = np.linalg.slogdet(self.coefficient_information(u))[1]
        return (len(self._coefficients) * math.log(2 * math.pi) - log_determinant) / 2

    def evaluate(self, u: np.ndarray, *, gradient: bool = True) -> tuple[np.ndarray, np.ndarray]:
        value, slopes = super().evaluate(u, gradient=gradient)
        if not (gradient and len(self._others)):
            return value + self._restriction(u), slopes
        around = DIFFERENCE.stencil(u, np.diag(self._unit)[self._others, None])
        found = self._restriction(np.vstack([u, *around])).reshape(-1, len(u))
        slopes[:, self._others] += DIFFERENCE.slopes(found[1:]).T / self._unit[self._others]
        return value + found[0], slopes
