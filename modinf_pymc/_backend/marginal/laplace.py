"""Laplace's approximation of the marginal log-likelihood, which is exact for a linear mixed model, and REML.

It is the joint log density at the modes, less half the log determinant of the precision there. Its gradient allows
for the movement of the modes by one further solve (Kristensen and others, 2016).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.modes import Modes, NoModeError
from modinf_pymc._backend.marginal.sparse import Pattern


class _Restriction(NamedTuple):
    """What integrating the coefficients out too adds: to the value, the shifts' variances and the loadings' slopes."""

    value: np.ndarray
    variances: np.ndarray
    by_loadings: np.ndarray
    information: np.ndarray  # about the coefficients, given the variances: X'V⁻¹X


def restriction(pattern: Pattern, modes: Modes, columns: np.ndarray) -> _Restriction:
    """Regress each of the design's `columns` on the effects. What is left gives the coefficients' information."""
    loadings, weights = modes.loadings, modes.at.weights[:, 0]
    effects = [modes.precision.solve(pattern.by_effects(loadings, weights * column)) for column in columns]
    left = columns - np.concatenate([pattern.shifts(loadings, own) for own in effects], axis=1)
    stacked = np.stack(effects, axis=1)
    information = (left * weights) @ left.swapaxes(1, 2) + stacked @ stacked.swapaxes(1, 2)
    sign, log_determinant = np.linalg.slogdet(information)
    if not (sign > 0).all():
        raise NoModeError
    solved = np.linalg.inv(information) @ left
    by_loadings = sum(solved[:, [j]] * own.take(pattern.index, axis=1) for j, own in enumerate(effects)) * weights
    value = (len(columns) * math.log(2 * math.pi) - log_determinant) / 2
    return _Restriction(value, (left * solved).sum(axis=1)[:, None, None], by_loadings, information)


class Laplace:
    """With the `restricted` columns of a linear mixed model, the value is highest at the REML estimate."""

    def __init__(
        self, density: Any, data: Inputs, pattern: Pattern, modes: Modes, restricted: np.ndarray | None = None
    ) -> None:
        self._density, self._data, self._pattern, self._modes = density, data, pattern, modes
        self._restriction = None if restricted is None else restriction(pattern, modes, restricted)
        self.value = modes.at.value - modes.precision.log_diagonal.sum(axis=1)
        if self._restriction:
            self.value += self._restriction.value

    def gradient(self, *, normal: bool) -> np.ndarray:
        """Differentiate by the coordinates. Where the density is `normal`, the weights do not depend on the modes."""
        density, data, pattern, modes = self._density, self._data, self._pattern, self._modes
        u, loadings, at = modes.u, modes.loadings, modes.at
        covariances = modes.precision.row_covariances() * loadings[:, None]
        variances = pattern.by_parameter(pattern.by_parameter(loadings[:, :, None] * covariances), axis=2)
        by_loadings = -(covariances * pattern.by_pair(at.weights)).sum(axis=2)
        if self._restriction:
            variances += self._restriction.variances
            by_loadings += self._restriction.by_loadings
        by_shifts, movement = at.slopes, modes.step
        if not normal:
            skewness = density.skewness(u, data, at.shifts, variances)
            by_shifts = by_shifts + skewness
            movement = movement + modes.precision.solve(pattern.by_effects(loadings, skewness))
        moves = pattern.shifts(loadings, movement)
        by_shifts = by_shifts - (at.weights * moves[:, None]).sum(axis=2)
        by_loadings += by_shifts[:, pattern.acts_on] * at.effects.take(pattern.index, axis=1)
        by_loadings += at.slopes[:, pattern.acts_on] * movement.take(pattern.index, axis=1)
        direct = density.laplace_gradient(u, data, at.shifts, variances, moves)
        return direct + density.through_roots(u, data, pattern.by_factors(by_loadings))
