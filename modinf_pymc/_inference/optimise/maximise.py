"""Maximise from given points by Newton's method, and give each run a status."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._memory import require_memory
from modinf_pymc._numerics.newton import AT_REST, CONCAVE, FLAT, MAX_ITERATIONS, Newton, Runs

SETTLED = 1e-8  # the decrement of a regular optimum
SHORT_STEP = 1e-6  # its next step, in natural units
NOISY_STEP = 1e-4  # the same where only rounding errors keep it moving, as near a singular covariance
NO_INFORMATION = 1e-9  # in natural units
NEARLY_FLAT = 1e-7  # a scaled eigenvalue below which a point at rest is one of many
FAR = 15  # natural units from the start
STEEP = 1e-3  # a slope at a coordinate's limit that shows growth without end
BETTER = 1e-6  # a gain in the objective that is no rounding error
UNCHANGED = 1e-9  # a change in the objective that is only rounding error
COSTLY = 1e5  # rows times coordinates, from which a Hessian is worth saving
STOPPED_SHORT = "stopped_short"  # the status where `pm.find_MAP` has failed to reach a regular maximum
RESTARTS = (-5.0, -2.0, 2.0, 5.0)  # from the start, in a coordinate that has run to a boundary


@dataclass(frozen=True)
class Optimum:
    """The end of one run, in the problem's leading coordinates."""

    u: np.ndarray
    value: float
    information: np.ndarray
    status: str
    start: np.ndarray
    on_link_bound: bool = False  # whether some row's parameter is at the end of its range
    rivals: tuple["Optimum", ...] = ()  # the other regular optima that were found


def _is_concave(state: Newton, far: np.ndarray) -> np.ndarray:
    """Far toward a boundary, the curvature that is left is rounding error, and its sign says nothing."""
    concave, unit = state.curvature > CONCAVE, state.runs.unit
    for i in np.flatnonzero(far & (state.curvature <= CONCAVE)):
        concave[i] = np.linalg.eigvalsh(state.information[i] * unit[i] * unit[i, :, None])[0] > -NO_INFORMATION
    return concave


def _statuses(state: Newton) -> np.ndarray:
    unit, pressing = state.runs.unit, state.blocked.any(axis=1)
    far = state.ran | pressing | (np.abs((state.u - state.runs.start) / unit).max(axis=1) > FAR)
    settled = (state.decrement < SETTLED) | (state.step < 1e-13)
    is_short = state.step < np.where(state.stalled & ~far, NOISY_STEP, SHORT_STEP)
    regular = settled & is_short & (state.curvature > FLAT) & ~pressing
    # A run to a boundary can also end where rounding happens to cancel the little slope that is left.
    regular &= ~(far & (np.diagonal(state.information, axis1=1, axis2=2) * unit**2 < NO_INFORMATION).any(axis=1))
    resting = (state.decrement < AT_REST) & _is_concave(state, far)
    steep = (state.blocked & (np.abs(state.gradient * unit) > STEEP)).any(axis=1)
    tests = [steep, regular, resting & far, resting & (state.curvature <= NEARLY_FLAT)]
    return np.select(tests, ["unbounded", "ok", "boundary", "unidentified"], "not_converged").astype(object)


class _Maximisations:
    """Runs on problems that share a structure. Each step after the first improves some of them, or their statuses."""

    def __init__(self, problems: Sequence[Problem], objective: Any, which: np.ndarray, start: np.ndarray) -> None:
        self.first, self.objective, m = problems[0], objective, start.shape[1]
        require_memory(8 * 8 * len(start) * m**2, f"Optimising {m:,} parameters", "Use fewer terms or components.")
        unit = np.array([problem.unit[:m] for problem in problems])[which]
        reach = np.minimum(self.first.reach[:m], 1e30) * unit
        self.runs = Runs(which, start, unit, start - reach, start + reach)
        self.n_obs = np.array([problem.bound.n_obs for problem in problems])[which]
        costly = [m * problem.work > COSTLY and not problem.has_link_bounds for problem in problems]
        self.costly = np.array(costly)[which]
        self.bounded = np.flatnonzero(np.isfinite(self.first.reach[:m]))
        self.on_link_bound, self.iterations = np.zeros(len(start), bool), MAX_ITERATIONS

    def maximise(self, points: np.ndarray, *, patient: bool) -> None:
        self.objective.control(smooth=1.0)
        self.state = Newton(self.objective, self.runs, points, patient=patient, costly=self.costly)
        self.state.solve(self.iterations)
        self.status = _statuses(self.state)

    def _adopt(self, index: np.ndarray, other: Newton, picks: np.ndarray | slice = slice(None)) -> None:
        for name in ("u", "value", "information", "decrement"):
            getattr(self.state, name)[index] = getattr(other, name)[picks]

    def restart_from_boundary(self) -> None:
        """A boundary must beat every finite point, so try again from across each coordinate that has run to one."""
        travel = np.abs(self.state.u - self.runs.start)[:, self.bounded] * (self.status == "boundary")[:, None]
        index, column = (np.repeat(found, len(RESTARTS)) for found in np.nonzero(travel > FAR / 2))
        if not len(index):
            return
        points = self.runs.start[index]
        points[np.arange(len(index)), self.bounded[column]] += np.resize(RESTARTS, len(index))
        again = Newton(self.objective, self.runs.take(index), points).solve(self.iterations)
        for i, status in enumerate(_statuses(again)):
            if status in ("ok", "boundary") and again.value[i] > self.state.value[index[i]] + BETTER:
                self._adopt(index[[i]], again, np.array([i]))
                self.status[index[i]] = status

    def find_idle(self) -> None:
        """Find coordinates that change nothing. Rounding errors can give one a curvature, or send it to a boundary."""
        state, runs, was_irregular = self.state, self.runs, self.status != "ok"
        weak = np.abs(np.diagonal(state.information, axis1=1, axis2=2)) * runs.unit**2 < NO_INFORMATION
        idle = np.zeros_like(weak)
        for j in self.bounded[weak[:, self.bounded].any(axis=0)]:
            index = np.flatnonzero(weak[:, j] & (self.status != "unbounded") & np.isfinite(state.value))
            points = np.repeat(state.u[index], len(RESTARTS), axis=0)
            points[:, j] = (runs.start[index, j, None] + RESTARTS).ravel()
            if len(index):
                values = self.objective.value(points, np.repeat(runs.which[index], len(RESTARTS)))
                idle[index, j] = (np.abs(values.reshape(len(index), -1) - state.value[index, None]) < UNCHANGED).all(1)
        elsewhere = was_irregular & (~idle & (weak | (np.abs(state.u - runs.start) > FAR * runs.unit))).any(axis=1)
        for i in np.flatnonzero(idle.any(axis=1) & ~elsewhere & (state.decrement < AT_REST)):
            # Two coordinates may each be idle only because the other is at its boundary.
            point = np.where(idle[i], runs.start[i], state.u[i])
            if not abs(self.objective.value(point[None], runs.which[[i]])[0] - state.value[i]) < UNCHANGED:
                continue
            state.u[i], self.status[i] = point, "unidentified"
            state.information[i, idle[i]] = state.information[i, :, idle[i]] = 0

    def follow_link_bounds(self) -> None:
        """Find optima on the bound of a link's range, by a log barrier (Boyd and Vandenberghe, 2004)."""
        index = np.flatnonzero((self.status != "ok") & (self.status != "unbounded"))
        if not len(index):
            return
        runs, points, gaps = self.runs.take(index), self.runs.start[index], []
        for barrier in 10.0 ** -np.arange(0, 11):
            self.objective.control(barrier=barrier)
            path = Newton(self.objective, runs, points).solve()
            self.objective.control(barrier=0.0)
            points, path.value = path.u, self.objective.value(path.u, runs.which)
            gaps.append(path.value)
        # On the bound, the objective falls short by about the barrier. At an optimum inside, by about its square.
        shortfall = (gaps[-1] - gaps[5]) / 1e-5
        pressing = np.abs(self.objective.gradient(points, runs.which)[1] * runs.unit).max(axis=1) > AT_REST
        found = (shortfall > 0.1) & (shortfall < 2 * self.n_obs[index]) & pressing & (path.decrement < AT_REST)
        found &= ~(path.value < self.state.value[index] - BETTER)
        self._adopt(index[found], path, found)
        self.status[index[found]], self.on_link_bound[index[found]] = "boundary", True

    def sharpen_kinks(self) -> None:
        """Follow the optimum of a kinked objective as its rounding shrinks to nothing."""
        objective, state, status = self.objective, self.state, self.status
        index = np.flatnonzero((status != "not_converged") & (status != "unbounded") & ~self.on_link_bound)
        for smooth in 10.0 ** -np.arange(1, 30):
            if not len(index):
                break
            objective.control(smooth=smooth)
            finer = Newton(objective, self.runs.take(index), state.u[index], arrived=smooth * 1e-3).solve()
            objective.control(smooth=0.0)
            self._adopt(index, finer)
            state.value[index] = objective.value(finer.u, finer.runs.which)
            status[index[_statuses(finer) == "unbounded"]] = "unbounded"
            still_rounded = np.abs(state.value[index] - finer.value) > 1e-10 * self.n_obs[index]
            index = index[still_rounded & (status[index] != "unbounded")]
        status[(status == "ok") & ~(state.decrement < SETTLED)] = "not_converged"
        # Where the top is flat, as between the two middle values of an even sample, the customary start is kept.
        objective.control(smooth=0.0)
        first = objective.value(self.runs.start, self.runs.which)
        kept = (status == "ok") & (first >= state.value - 1e-14 * np.abs(first))
        state.u[kept], state.value[kept] = self.runs.start[kept], first[kept]
        objective.control(smooth=1.0, expected=1.0)
        state.information = objective.information(state.u, self.runs.which)
        objective.control(expected=0.0)

    def probe_boundary(self) -> None:
        """Look for a density that rises without end at the bound of a support, beyond a mode inside it."""
        index = np.flatnonzero((self.status == "ok") | (self.status == "boundary"))
        if not len(index):
            return
        for j in self.bounded:
            for sign, limits in ((-1, self.runs.lower), (1, self.runs.upper)):
                point = self.state.u[index]
                point[:, j] = limits[index, j]
                value, gradient = self.objective.gradient(point, self.runs.which[index])
                # A density that merely peaks nearer the bound than the limit has a slope there that is no fair guide.
                rising = np.isfinite(value) & (sign * gradient[:, j] > STEEP) & (sign * gradient[:, j] < 1e6)
                rising &= value > self.state.value[index] - 1e6
                self.state.u[index[rising]], self.status[index[rising]] = point[rising], "unbounded"

    def optimum(self, i: int) -> Optimum:
        state = self.state
        return Optimum(
            state.u[i], state.value[i], state.information[i], self.status[i], self.runs.start[i], self.on_link_bound[i]
        )


def maximise(
    problems: Sequence[Problem],
    starts: Sequence[np.ndarray],
    points: np.ndarray | None = None,
    *,
    rough: bool = False,
    patient: bool = False,
    objective: Any = None,
    iterations: int = MAX_ITERATIONS,
) -> list[list[Optimum]]:
    """Maximise from every start of problems that share a structure, or on from `points` that those have led to.

    `rough` leaves kinks rounded and boundaries unproven, which is enough to place a sampler. `objective` stands in for
    the problems' own.
    """
    first, m = problems[0], problems[0].n_dense
    which, start = np.repeat(np.arange(len(problems)), [len(own) for own in starts]), np.concatenate(starts)[:, :m]
    search = _Maximisations(problems, objective or Objective(problems), which, start)
    search.iterations = iterations
    search.maximise(start if points is None else points, patient=patient)
    if not rough and not patient and first.bound.mixture is None:
        search.restart_from_boundary()
        search.find_idle()
    if not rough and first.has_link_bounds:
        search.follow_link_bounds()
    if not rough and first.kinked:
        search.sharpen_kinks()
    if first.target.kind != "ml" and m == first.dim:
        search.probe_boundary()
    found: list[list[Optimum]] = [[] for _ in problems]
    for i, owner in enumerate(which):
        found[owner].append(search.optimum(i))
    return found
