"""Make a problem. Nothing is known of a `CustomModel`'s parameters, so trial runs choose its start and its scale.

Its likelihood may have several maxima. Newton's method runs from PyMC's initial point and from starts on the scale of
the data. The start that leads highest is the one that `pm.find_MAP` gets, in units of the curvature at that maximum.
"""

from typing import TYPE_CHECKING

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem, Target
from modinf_pymc._inference.optimise.maximise import NO_INFORMATION
from modinf_pymc._inference.optimise.modes import DISTINCT
from modinf_pymc._inference.optimise.scatter import best_guess, scattered_starts
from modinf_pymc._numerics.newton import AT_REST, FLAT, MAX_ITERATIONS, Newton, Runs

if TYPE_CHECKING:  # it imports PyMC, which a closed form does without
    from modinf_pymc._backend.custom.problem import CustomProblem

PEAKED = 0.05  # the relative change in curvature over a further step, at a true peak
TRIAL_ITERATIONS = 50
COSTLY = 5e5  # the work of one integral
SINGULAR = 1e6  # a slope, in natural units, that shows a density on its way to infinity
TINY_STEPS = np.linspace(-1e-5, 1e-5, 5)  # in standard errors
BY_CHANCE = 8.0  # what a mixture's log-likelihood can gain from a component on a few rows that happen to lie together
RIVAL_GAP, MAX_RIVALS = 10.0, 3  # lower maxima within this much of the log density are kept as further starts


def _units(problem: "CustomProblem", information: np.ndarray) -> np.ndarray:
    """Give the standard error that one row would leave each coordinate. Any leading axis is that of several points."""
    spread = np.sqrt(problem.bound.n_obs / np.abs(np.diagonal(information, axis1=-2, axis2=-1)))
    return np.where(np.isfinite(spread) & (spread > 0) & ~problem.transformed, spread, 1.0)


def _is_peak(state: Newton, i: int) -> bool:
    """Tell a true peak, where curvature is a fair measure, from the way to a boundary, where it keeps changing."""
    if not (state.decrement[i] < AT_REST and state.curvature[i] > FLAT) or state.blocked[i].any():
        return False
    size = np.sqrt(np.diag(state.information[i]))
    if (size[state.runs.unit[i] == 1] ** 2 < NO_INFORMATION).any():
        return False  # on the way to a bound, what is left of the curvature is rounding error
    here = state.information[i] / size / size[:, None]
    step = np.linalg.solve(here, state.gradient[i] / size) / size
    ahead = state.objective.information(state.u[[i]] + step)[0] / size / size[:, None]
    if not np.isfinite(ahead).all():
        return False
    return bool((np.abs(np.linalg.eigvals(np.linalg.solve(here, ahead)) - 1) < PEAKED).all())


def _runs(problem: "CustomProblem", objective: Objective, starts: np.ndarray) -> Runs:
    unit = _units(problem, objective.information(starts))
    # A curve may be level at a guess, and its curvature then allows any step. The guess's own size is the better guide.
    unit[1:] = np.where(problem.transformed, 1.0, np.minimum(unit[1:], np.abs(starts[1:]) + 1e-300))
    reach = np.minimum(problem.reach, 1e30) * unit
    return Runs(np.zeros(len(starts), int), starts, unit, starts - reach, starts + reach)


def _heights(problem: "CustomProblem", state: Newton) -> np.ndarray:
    """Give the value that each run has surely reached. One that heads for a singularity has found nothing."""
    regular = (np.abs(state.gradient * state.runs.unit) < SINGULAR).all(axis=1) & np.isfinite(state.value)
    # Far out, as at a Student's t with 1e15 degrees of freedom, PyMC's densities are rounding error of either sign.
    errors = np.minimum(np.abs(np.diagonal(state.information, axis1=1, axis2=2)) ** -0.5, state.runs.unit)
    nearby = np.array([state.objective.value(state.u + step * errors) for step in TINY_STEPS])
    heights = np.nan_to_num(nearby.min(axis=0) - np.ptp(nearby, axis=0), nan=-np.inf, neginf=-np.inf)
    for i in np.flatnonzero(regular):
        regular[i] = not problem.collapsed(problem.constrain(state.u[i]))
        if problem.has_small_component(state.u[i]):
            heights[i] -= BY_CHANCE
    return np.where(regular, heights, -np.inf)


def _best(state: Newton, heights: np.ndarray) -> int:
    """Pick the highest run. Among equals the first wins, so that initial values choose between mirror images."""
    tied = np.flatnonzero(heights >= heights.max() - DISTINCT)
    if np.isneginf(heights.max()):
        return int(np.isfinite(state.value).argmax())
    return int(next((i for i in tied if _is_peak(state, int(i))), tied[0]))


def _rivals(state: Newton, heights: np.ndarray, top: float) -> list[np.ndarray]:
    found = []
    previous = top
    for i in np.argsort(-heights).tolist():
        if top - RIVAL_GAP < heights[i] < previous - DISTINCT and state.value[i] < top and _is_peak(state, i):
            found.append(state.u[i])
            previous = heights[i]
    return found[:MAX_RIVALS]


def _finished(trials: Newton, i: int) -> Newton | None:
    """Take one run to its peak. Give None if it has none."""
    run = trials.runs.take(np.array([i]))
    state = Newton(trials.objective, run, trials.u[[i]]).solve(MAX_ITERATIONS)
    if _is_peak(state, 0):
        return state
    # A high-leverage row fitted with p near 1 mimics separation in the first steps, so iterate longer before deciding.
    longer = Newton(trials.objective, run, run.start, patient=True).solve()
    return longer if longer.value[0] > state.value[0] + AT_REST and _is_peak(longer, 0) else None


def _measured(problem: "CustomProblem") -> Problem:
    objective = Objective([problem])
    objective.control(smooth=1.0)
    if problem.integral and problem.work > COSTLY:  # further starts are then tried only if the best guess fails
        start = best_guess(problem, objective)
        if peak := _finished(Newton(objective, _runs(problem, objective, start), start), 0):
            return problem.in_units(peak.u, _units(problem, peak.information[0]), start[0])
    starts = np.vstack([problem.starts, scattered_starts(problem, objective)])
    trials = Newton(objective, _runs(problem, objective, starts), starts).solve(TRIAL_ITERATIONS)
    heights = _heights(problem, trials)
    best = _best(trials, heights)
    peak = _finished(trials, best)
    if peak is None:  # a boundary is known by the path to it, so the fit takes that path again
        return problem.in_units(starts[[best]], trials.runs.unit[best], starts[best])
    maxima = np.array([peak.u[0], *_rivals(trials, heights, peak.value[0])])
    return problem.in_units(maxima, _units(problem, peak.information[0]), starts[best])


def make_problem(bound: BoundModel, target: Target) -> Problem:
    """Prepare a bound model for a target."""
    problem = bound.builder.problem(bound, target)
    if problem.units_known or not 0 < problem.n_dense == problem.dim:
        return problem
    return _measured(problem)
