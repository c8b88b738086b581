"""The prior under which a posterior's predictive intervals cover as often as they claim, or nearly so.

It is flat in coefficients and in the logs of spreads, which is exact for location and scale families. A likelihood
that levels off toward a boundary would then have no posterior, so there the prior falls away:

- A variance v that adds to a baseline v₀ has the prior 1 / (v₀ + v), flat in the log of the total. Such is a negative
  binomial's 1 / alpha. A root r of the groups' covariance has 1 / sqrt(v₀ + r²), with v₀ the noise in a group's mean.
- A probability or a rate that is estimated at its bound has Jeffreys' prior there.
- A direction without curvature, as under separation, is normal about the start, within a few natural units.

A MAP estimate has its own prior, and needs only the Jacobian of its coordinates.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from modinf_pymc._inference.uncertainty.approximation import NEAR, Approximation

FLAT_SD = 3.0  # natural units
LOG_SD = 5.0  # of a log or log odds
IDENTIFIED_SD = 30.0  # standard errors; it only cuts off ridges that run on for ever
HEAVY_TAILS = 4.0  # the degrees of freedom at which a Student t's tails have doubled its variance


class _Slope(NamedTuple):
    """The term power * log expit(sign * (u - place)) in one coordinate: level on one side, and falling on the other."""

    coordinate: int
    sign: float
    place: float
    power: float


def _is_two_sided(near: Approximation) -> np.ndarray:
    """Mark the coordinates that are log odds."""
    low, high = near.problem.supports(near.inside)
    return (near.problem.jacobian(near.inside)[np.isfinite(low) & np.isfinite(high)] != 0).any(axis=0)


def _tail_slopes(near: Approximation) -> list[_Slope]:
    """Give the priors of the parameters at whose infinity the family is a simpler one."""
    problem, bound, found = near.problem, near.problem.bound, []
    for name in (name for name, item in bound.layout.free.items() if item.role == "tail"):
        typical = np.average(bound.spec_design.guesses.typical, weights=bound.counts)
        baseline = max(typical, 1.0) if bound.discrete else HEAVY_TAILS
        coordinate = np.abs(problem.jacobian(near.inside)[bound.layout.index[name]]).argmax()
        found.append(_Slope(int(coordinate), -1.0, math.log(baseline), 1.0))
    return found


def _boundary_slopes(near: Approximation, is_log: np.ndarray) -> list[_Slope]:
    slopes, start = _tail_slopes(near), near.u - near.travel
    at_bound = set(np.flatnonzero(is_log & (np.abs(near.travel) > NEAR)).tolist()) - {own.coordinate for own in slopes}
    if near.problem.limits:  # flat for about the data's range past its extreme; the start is 1 / n of that
        return slopes + [_Slope(j, 1.0, start[j] + math.log(near.problem.bound.n_obs), 1.0) for j in sorted(at_bound)]
    return slopes + [_Slope(j, -np.sign(near.travel[j]), start[j], 0.5) for j in sorted(at_bound)]


class ReferencePrior:
    """A log density of a problem's coordinates: normal terms, `slopes`, and terms for the roots of covariances."""

    def __init__(self, near: Approximation) -> None:
        problem, start = near.problem, near.u - near.travel
        self._roots, self._baselines, self._signs = problem.covariance_roots(near.u)
        is_log = np.isfinite(problem.reach)
        is_log[self._roots] = False
        flat_sd = IDENTIFIED_SD if problem.limits else FLAT_SD  # the likelihood itself pins the end of a support
        self._rows = np.linalg.inv(np.hstack([IDENTIFIED_SD * near.factor, flat_sd * near.flat]))
        self._targets = self._rows @ start
        self._tilt = np.zeros(problem.dim)
        if problem.target.kind == "ml":
            self.slopes = _boundary_slopes(near, is_log)
            self._rows = np.vstack([self._rows, np.eye(problem.dim)[is_log] / LOG_SD])
            self._targets = np.r_[self._targets, start[is_log] / LOG_SD]
        else:
            self._tilt[is_log] = 1.0
            odds = np.flatnonzero(is_log & _is_two_sided(near)).tolist()
            self.slopes = [_Slope(j, -1.0, 0.0, 2.0) for j in odds]
        self.moves_the_mode = bool(self.slopes or near.flat.size or self._tilt.any())

    def smooth_part(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give all but the roots' terms at each row of `u`, with their gradient and the slopes' curvatures."""
        distances = u @ self._rows.T - self._targets
        value = u @ self._tilt - (distances**2).sum(axis=1) / 2
        gradient = self._tilt - distances @ self._rows
        curvature = np.zeros_like(u)
        for j, sign, place, power in self.slopes:
            x = sign * (u[:, j] - place)
            value += power * special.log_expit(x)
            gradient[:, j] += power * sign * special.expit(-x)
            curvature[:, j] += power * special.expit(x) * special.expit(-x)
        return value, gradient, curvature

    def information(self, u: np.ndarray) -> np.ndarray:
        """Give minus the Hessian of the smooth part."""
        return self._rows.T @ self._rows + self.smooth_part(u)[2][:, None] * np.eye(u.shape[1])

    def log_density(self, u: np.ndarray) -> np.ndarray:
        """Give the whole. A root and its negative give one covariance, so only the estimate's sign is allowed."""
        roots = u[:, self._roots]
        value = self.smooth_part(u)[0] - np.log(self._baselines + roots**2).sum(axis=1) / 2
        return np.where((roots * self._signs >= 0).all(axis=1), value, -np.inf)
