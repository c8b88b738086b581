"""Points on the profile likelihood of any quantity.

The log-likelihood plus a function of the quantity alone is highest at a point that also maximises the
log-likelihood among all points with the same value of the quantity. So a spring that pulls the quantity toward a
target gives an exact point of the profile, near that target, and the spring's force is the profile's slope there.
This is the method of multipliers (Nocedal and Wright, 2006, section 17.3).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._backend.objective import Objective
from modinf_pymc._inference.optimise.refit import refit_from
from modinf_pymc._numerics.differences import CentralDifference

DIFFERENCE = CentralDifference(0.005)  # in standard errors
HOPELESS = 1e4  # a drop in the log-likelihood, far past that at which a p-value rounds to 0
LEVEL = 0.01  # a slope, for each standard error, that leaves next to nothing to gain
STIFFNESS = 25.0  # of the spring, in units of the profile's own curvature
STIFFER, STIFFEST = 30.0, 1e12


@dataclass(frozen=True)
class ProfilePoints:
    """One item a run. `t` is the quantity on its symmetric scale, and `force` is minus the profile's slope in `t`."""

    u: np.ndarray
    t: np.ndarray
    drop: np.ndarray  # of the log-likelihood, from its maximum; NaN where the fit failed
    force: np.ndarray
    regular: np.ndarray  # whether the other parameters are inside their ranges

    @property
    def root(self) -> np.ndarray:
        """The square root of the likelihood ratio statistic."""
        return np.sqrt(2 * np.maximum(self.drop, 0))

    @property
    def rate(self) -> np.ndarray:
        """How fast the root changes with `t`, without its sign."""
        return np.nan_to_num(np.abs(self.force) / self.root, posinf=0.0)


def on_scale(local: LocalQuantity, u: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each entry on its symmetric scale at its own point, and its slopes along the approximation's steps."""

    def places(points: np.ndarray) -> np.ndarray:
        return local.scale.take(entries).forward(local.each_at(points.swapaxes(0, 1), entries).T)

    t, slopes = DIFFERENCE.expansion(places, u, local.near.steps.T[:, None])
    return t, slopes.T


class _AugmentedLagrangian:
    """The log-likelihood + force (t - target) - stiffness (t - target)² / 2, with other numbers for each run."""

    def __init__(
        self, local: LocalQuantity, entries: np.ndarray, targets: np.ndarray, forces: np.ndarray, stiffness: np.ndarray
    ) -> None:
        self._local, self._entries, self._targets = local, entries, targets
        self._forces, self._stiffness = forces, stiffness
        self._likelihood, self._per_step = Objective([local.problem]), np.linalg.inv(local.near.steps)
        self.control = self._likelihood.control

    def force(self, t: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self._forces[which] - self._stiffness[which] * (t - self._targets[which])

    def gradient(self, u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._likelihood.gradient(u)
        # A trial step may go where a quantile or a tail takes very long to compute, and is of no use.
        sane, t, slopes = value > self._local.near.value - HOPELESS, np.full(len(u), np.nan), np.zeros_like(u)
        if sane.any():
            t[sane], slopes[sane] = on_scale(self._local, u[sane], self._entries[which[sane]])
        force = self.force(t, which)
        energy = (t - self._targets[which]) * (self._forces[which] + force) / 2
        return value + energy, gradient + force[:, None] * (slopes @ self._per_step)

    def value(self, u: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self.gradient(u, which)[0]

    def information(self, u: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Leave out the quantity's own curvature, as Gauss and Newton do. That changes the path and not its end."""
        slopes = on_scale(self._local, u, self._entries[which])[1] @ self._per_step
        spring = self._stiffness[which, None, None] * slopes[:, :, None] * slopes[:, None, :]
        return self._likelihood.information(u) + spring


@dataclass
class Aims:
    """Where some searches go next. The nearer a guessed `force` is, the nearer to its `target` the point lies."""

    entries: np.ndarray
    target: np.ndarray
    force: np.ndarray
    start: np.ndarray
    stiffening: np.ndarray  # for a profile that is far steeper than near the estimate

    def stiffen(self, runs: Any) -> None:
        """Pull harder, where a point has fallen well short of its target."""
        self.stiffening[runs] = np.minimum(STIFFER * self.stiffening[runs], STIFFEST)


def drop_at(local: LocalQuantity, u: np.ndarray, entries: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Give the drop after a straight step from points near their targets. The profile's can only be smaller."""
    t, slopes = on_scale(local, u, entries)
    moved = u + ((targets - t) / (slopes**2).sum(axis=1))[:, None] * slopes @ local.near.steps.T
    return local.near.value - Objective([local.problem]).value(moved)


def profile_points(local: LocalQuantity, aims: Aims, own: np.ndarray, sign: Any = 1.0) -> ProfilePoints:
    """Find a point of the profile for each of the `own` searches, whose targets and forces are times `sign`."""
    near, entries, starts = local.near, aims.entries[own], aims.start[own]
    stiffness = STIFFNESS * aims.stiffening[own] / (on_scale(local, starts, entries)[1] ** 2).sum(axis=1)
    objective = _AugmentedLagrangian(local, entries, sign * aims.target[own], sign * aims.force[own], stiffness)
    optima = refit_from(local.problem, objective, near.inside, starts)
    u, statuses = np.array([optimum.u for optimum in optima]), np.array([optimum.status for optimum in optima])
    t = local.scale.take(entries).forward(local.each_at(u[:, None], entries)[:, 0])
    drop = near.value - Objective([local.problem]).value(u)
    # The quantity's slopes are differences, and their rounding error can keep a run from ever coming to rest.
    runs = np.arange(len(t))
    sloping = ~(np.linalg.norm(objective.gradient(u, runs)[1] @ near.steps, axis=1) < LEVEL)
    failed = ((statuses == "not_converged") & sloping) | (statuses == "unbounded") | ~np.isfinite(t + drop)
    return ProfilePoints(u, t, np.where(failed, np.nan, drop), objective.force(t, runs), statuses == "ok")
