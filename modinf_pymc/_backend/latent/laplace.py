"""Laplace's approximation, which is exact where the joint log density is quadratic in the latent variables.

It is h(u, ẑ) + (q / 2) log 2π − ½ log det H, for the q modes ẑ and the precision H there. Its gradient allows for the
movement of the modes by one further solve (Kristensen and others, 2016).
"""

import math
from typing import NamedTuple

import numpy as np

from modinf_pymc._backend.latent.modes import Modes, NoModeError


class Restriction(NamedTuple):
    """What integrating some coefficients out too, under a flat prior, adds to the value and to its derivatives."""

    value: np.ndarray
    variances: np.ndarray  # of the shifts
    latent_variances: np.ndarray
    by_loadings: np.ndarray
    information: np.ndarray  # about the coefficients: X'V⁻¹X


def restriction(modes: Modes, columns: np.ndarray) -> Restriction:
    """Give REML's (p / 2) log 2π − ½ log det X'V⁻¹X, for p `columns` X of the only predictor of a normal model.

    Added to the log integral at the best coefficients, that gives the integral over them too. Each column is
    regressed on the latent variables. Its residuals R and coefficients B give X'V⁻¹X = R'WR + B'DB.
    """
    pattern, loadings = modes.joint.pattern, modes.loadings
    weights = modes.at.weights[:, 0]
    fitted = [modes.precision.solve(pattern.by_latent(loadings, weights * column)) for column in columns]
    left = columns - np.concatenate([pattern.shifts(loadings, own) for own in fitted], axis=1)
    stacked = np.stack(fitted, axis=1)
    information = (left * weights) @ left.mT + (stacked * modes.at.latent_weights[:, None]) @ stacked.mT
    sign, log_determinant = np.linalg.slogdet(information)
    if not (sign > 0).all():
        raise NoModeError
    inverse = np.linalg.inv(information)
    solved = inverse @ left
    by_loadings = sum(solved[:, [j]] * own.take(pattern.index, axis=1) for j, own in enumerate(fitted)) * weights
    value = (len(columns) * math.log(2 * math.pi) - log_determinant) / 2
    variances = (left * solved).sum(axis=1)[:, None, None]
    return Restriction(value, variances, (inverse @ stacked * stacked).sum(axis=1), by_loadings, information)


def laplace_gradient(modes: Modes, restricted: Restriction | None, *, is_quadratic: bool) -> np.ndarray:
    """Differentiate by the coordinates. Unless the density `is_quadratic`, H changes as the modes move."""
    joint, loadings, at = modes.joint, modes.loadings, modes.at
    pattern = joint.pattern
    covariances = modes.precision.row_covariances() * loadings[:, None]
    variances = pattern.by_parameter(pattern.by_parameter(loadings[:, :, None] * covariances), axis=2)
    latent_variances = modes.precision.variances()
    by_loadings = -(covariances * pattern.by_pair(at.weights)).sum(axis=2)
    if restricted:
        variances += restricted.variances
        latent_variances += restricted.latent_variances
        by_loadings += restricted.by_loadings
    # The derivative of −½ log det H by a term's weight is minus half the variance of that term's argument.
    rows = {"terms": np.ones(at.terms.shape), "weights": -variances / 2}
    latent = {"terms": np.ones(at.latent.shape), "weights": -latent_variances / 2}
    if is_quadratic:
        return modes.gradient(at.slopes, by_loadings, modes.step, rows, latent)
    _, by_shifts = joint.density.rows.pullback("x", modes.u, joint.data, at.shifts, weights=rows["weights"])
    _, by_latent = joint.density.latent.pullback(
        "x", modes.u, joint.data, at.latent[:, None], weights=latent["weights"]
    )
    movement = modes.step + modes.precision.solve(pattern.by_latent(loadings, by_shifts) + by_latent[:, 0])
    return modes.gradient(at.slopes + by_shifts, by_loadings, movement, rows, latent)
