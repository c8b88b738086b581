"""Newton's method for many runs at once. Each takes its own steps and stops by its own tests.

Two measures decide, and neither depends on the data's scale: the Newton decrement (the squared distance to the
optimum in standard errors), and the length of the step in each coordinate's natural unit. At a regular optimum both
vanish. On the way to a boundary the first vanishes and the second does not.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_ITERATIONS = 300
MAX_STALLS = 4  # iterations at rest that fail to shrink the decrement
ARRIVED = 1e-8  # the step, in natural units, at which a run ends
SAME_INFORMATION = 1e-6  # a step, in natural units
AT_REST = 1e-6  # the decrement below which a run gains next to nothing
NO_GAIN = 1e-13  # the decrement that is lost in the objective's rounding error
LONG_STEP = 1e-2  # in natural units; at rest, it shows a run toward a boundary
FLAT = 1e-12  # an eigenvalue of the information, scaled to a unit diagonal, that counts as zero
CONCAVE = -1e-6  # the least such eigenvalue of a maximum
FIRST_RADIUS = 2.0  # the longest first step, in natural units
SUFFICIENT_GAIN = 1e-4  # Armijo's constant (Nocedal and Wright, 2006, section 3.1)
MAX_BACKTRACKS, SHRINK = 25, 3


@dataclass(frozen=True)
class Runs:
    """For each run: its problem, the point that it is judged from, its natural units, and its coordinates' limits."""

    which: np.ndarray
    start: np.ndarray
    unit: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def take(self, index: np.ndarray) -> "Runs":
        """Give some of the runs."""
        return Runs(self.which[index], self.start[index], self.unit[index], self.lower[index], self.upper[index])


def _ascent(information: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give an uphill step, its decrement, and the smallest scaled eigenvalue."""
    scale = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
    scale = np.where(scale > 1e-140, scale, 1.0)
    # Far from an optimum, a diagonal entry can be tiny beside the rest of its row.
    scale *= np.sqrt(np.maximum(np.abs(information / scale[:, None] / scale[..., None]).max(axis=2) / 2, 1))
    values, vectors = np.linalg.eigh(information / scale[:, None] / scale[..., None])
    slopes = np.einsum("gij,gi->gj", vectors, gradient / scale)
    level = (np.abs(values) < FLAT) & (np.abs(slopes) < AT_REST)
    lengths = np.where(level, 0.0, slopes / np.maximum(np.abs(values), FLAT))
    decrement = (slopes * lengths).sum(axis=1)
    saddle = (values[:, 0] < CONCAVE) & (np.abs(lengths[:, 0]) < 0.1) & (decrement < 1e-3)
    lengths[saddle, 0] = np.copysign(0.3, slopes[saddle, 0])  # a fraction of a standard error, down the ridge
    return np.einsum("gij,gj->gi", vectors, lengths) / scale, decrement, values[:, 0]


class Newton:
    """Maximises f from `points`. Every array has one entry a run, and tells where that run stands.

    `objective.gradient` gives f and g, and `objective.information` minus the Hessian, H. A step is |H|⁻¹ g, with H's
    eigenvalues made positive, cut to a trust radius and then backtracked (Nocedal and Wright, 2006, section 3.4).

    A `patient` run goes on while its steps are long, however little they gain. A run that is marked as `costly`
    keeps its information matrix after a step too short to change that matrix's first six digits.
    """

    def __init__(
        self,
        objective: Any,
        runs: Runs,
        points: np.ndarray,
        *,
        arrived: float = ARRIVED,
        patient: bool = False,
        costly: np.ndarray | bool = False,
    ) -> None:
        count, dim = points.shape
        self.objective, self.runs, self._arrived, self._patient = objective, runs, arrived, patient
        self.u = points.copy()
        self.value, self.gradient = objective.gradient(points, runs.which)
        self.information = np.zeros((count, dim, dim))
        self.decrement = np.full(count, np.inf)
        self.step = np.full(count, np.inf)  # the length of the last Newton step, in natural units
        self.curvature = np.full(count, np.nan)  # the smallest scaled eigenvalue
        self.blocked = np.zeros((count, dim), bool)  # the coordinates that press on their limits
        self.ran = np.zeros(count, bool)  # whether it ever took long steps for almost no gain
        self._costly, self._measured_at = np.broadcast_to(costly, count), np.full((count, dim), np.nan)
        self._radius = np.full(count, FIRST_RADIUS)
        self._least_decrement, self._stalls = np.full(count, np.inf), np.zeros(count, int)

    def solve(self, iterations: int = MAX_ITERATIONS) -> "Newton":
        """Iterate until every run has stopped."""
        active = np.flatnonzero(np.isfinite(self.value) & np.isfinite(self.gradient).all(axis=1))
        for _ in range(iterations):
            if not len(active):
                break
            active = self._update_information(active)
            steps = self._newton_steps(active)
            going = self._check_convergence(active, steps)
            active = self._take_steps(active[going], steps[going])
        return self

    @property
    def stalled(self) -> np.ndarray:
        """Mark the runs that stopped because their steps no longer brought them nearer."""
        return self._stalls >= MAX_STALLS

    def _update_information(self, active: np.ndarray) -> np.ndarray:
        """Give the runs that can go on."""
        moved = np.abs((self.u[active] - self._measured_at[active]) / self.runs.unit[active]).max(axis=1)
        stale = active[~(self._costly[active] & (moved < SAME_INFORMATION))]
        if not len(stale):
            return active
        information = self.objective.information(self.u[stale], self.runs.which[stale])
        usable = np.isfinite(information).all(axis=(1, 2))
        self.decrement[stale[~usable]] = np.inf
        self.information[stale[usable]], self._measured_at[stale] = information[usable], self.u[stale]
        return np.setdiff1d(active, stale[~usable], assume_unique=True)

    def _newton_steps(self, active: np.ndarray) -> np.ndarray:
        u, gradient, unit = self.u[active], self.gradient[active], self.runs.unit[active]
        blocked = (u <= self.runs.lower[active]) & (gradient <= 0)
        blocked |= (u >= self.runs.upper[active]) & (gradient >= 0)
        natural = self.information[active] * unit[:, None] * unit[..., None]
        natural = np.where(blocked[:, None] | blocked[..., None], np.eye(u.shape[1]), natural)
        step, self.decrement[active], self.curvature[active] = _ascent(natural, np.where(blocked, 0.0, gradient * unit))
        self.step[active], self.blocked[active] = np.abs(step).max(axis=1), blocked
        return step * unit

    def _check_convergence(self, active: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Take the last step of the runs that have arrived, and mark those that go on."""
        decrement, size = self.decrement[active], self.step[active]
        may_stop = (self.curvature[active] > CONCAVE) & ~(self._patient & (size > LONG_STEP))
        resting = may_stop & (decrement < AT_REST)
        self.ran[active] |= resting & (size > LONG_STEP)
        stalled = resting & (decrement > 0.8 * self._least_decrement[active])
        self._stalls[active] = np.where(stalled, self._stalls[active] + 1, 0)
        least = np.minimum(self._least_decrement[active], decrement)
        self._least_decrement[active] = np.where(decrement < AT_REST, least, np.inf)
        arrived = (size < self._arrived) & ((decrement < 1e6 * self._arrived**2) | (size < 1e-15))
        self.u[active[arrived]] += steps[arrived]
        on_plateau = may_stop & (decrement < NO_GAIN) & (size > LONG_STEP / 10) & (not self._patient)
        return ~(arrived | on_plateau | (self._stalls[active] >= MAX_STALLS))

    def _take_steps(self, active: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Step within each run's trust radius, and adapt that. Give the runs that could move."""
        if not len(active):
            return active
        length = np.minimum(self._radius[active], self.step[active])
        fraction = self._line_search(active, steps * (length / self.step[active])[:, None])
        widened = np.maximum(self._radius[active], SHRINK * length)
        self._radius[active] = np.where(fraction < 1, np.maximum(SHRINK * fraction * length, 1e-12), widened)
        return active[fraction > 0]

    def _line_search(self, active: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Shorten each step until it is uphill, and take it. Give the fraction taken, or 0 where none would do."""
        fraction, left = np.ones(len(active)), np.arange(len(active))
        for _ in range(MAX_BACKTRACKS):
            own = active[left]
            point = np.clip(
                self.u[own] + fraction[left, None] * steps[left], self.runs.lower[own], self.runs.upper[own]
            )
            value, gradient = self.objective.gradient(point, self.runs.which[own])
            moved, gain = point - self.u[own], value - self.value[own]
            before, after = (self.gradient[own] * moved).sum(axis=1), (gradient * moved).sum(axis=1)
            # Near the optimum, gains drown in the value's rounding error, while the slope can still be trusted.
            level = (after >= -0.1 * before) & (gain > -0.02 - 1e-12 * np.abs(value))
            finite = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
            good = finite & ((gain > SUFFICIENT_GAIN * np.abs(before)) | level)
            self.u[own[good]] = point[good]
            self.value[own[good]] = value[good]
            self.gradient[own[good]] = gradient[good]
            left = left[~good]
            if not len(left):
                return fraction
            fraction[left] /= SHRINK
        fraction[left] = 0
        return fraction
