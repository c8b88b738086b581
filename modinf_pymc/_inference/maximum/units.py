"""Make a problem. Nothing is known of the scale of a `CustomModel`'s parameters, so a first climb measures it."""

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Goal, Problem
from modinf_pymc._inference.maximum.newton import AT_REST, FLAT, Newton, Runs

PEAKED = 0.05  # the relative change in curvature over a further step, at a true peak
NUDGE, N_NUDGES = 0.3, 3  # the spread and the number of the moves, each made both ways, of a start without a slope


def _units(problem: Problem, information: np.ndarray) -> np.ndarray:
    spread = np.sqrt(problem.bound.n_obs / np.abs(np.diag(information)))
    return np.where(np.isfinite(spread) & (spread > 0), spread, 1.0)


def _is_peak(state: Newton) -> bool:
    """Tell a true peak, where curvature is a fair measure, from the way to an edge, where each step changes it."""
    if not (state.decrement[0] < AT_REST and state.curvature[0] > FLAT) or state.blocked.any():
        return False
    size = np.sqrt(np.diag(state.information[0]))
    here = state.information[0] / size / size[:, None]
    step = np.linalg.solve(here, state.gradient[0] / size) / size
    ahead = state.objective.information(state.u + step)[0] / size / size[:, None]
    if not np.isfinite(ahead).all():
        return False
    return bool((np.abs(np.linalg.eigvals(np.linalg.solve(here, ahead)) - 1) < PEAKED).all())


def _climb(problem: Problem, starts: np.ndarray, *, patient: bool) -> Newton:
    objective, reach = Objective([problem]), np.minimum(problem.reach, 1e30)
    objective.control(smooth=1.0)
    runs = Runs(np.zeros(len(starts), int), starts, np.ones_like(starts), starts - reach, starts + reach)
    return Newton(objective, runs, starts, patient=patient).solve()


def _with_a_slope(problem: Problem) -> Problem:
    """Move a start at which the density has no derivative, as PyMC's skew normal has none at a skewness of 0."""
    value, gradient = Objective([problem]).gradient(problem.starts)
    if np.isfinite(gradient).all() or not np.isfinite(value[0]):
        return problem
    nudges = np.random.default_rng(0).normal(0, NUDGE, (N_NUDGES, problem.dim))
    starts = problem.starts + np.vstack([nudges, -nudges])
    heights = np.nan_to_num(_climb(problem, starts, patient=False).value, nan=-np.inf)
    return problem.in_units(starts[np.argmax(heights)], problem.unit)


def _measured(problem: Problem) -> Problem:
    problem = _with_a_slope(problem)
    objective = Objective([problem])
    objective.control(smooth=1.0)
    rough = problem.in_units(problem.starts[0], _units(problem, objective.information(problem.starts)[0]))
    first = _climb(rough, rough.starts, patient=False)
    if not _is_peak(first):
        # A far row that is predicted perfectly looks like an edge until the others outweigh it.
        best, first = first.value[0], _climb(rough, rough.starts, patient=True)
        if not (first.value[0] > best + AT_REST and _is_peak(first)):
            return rough
    return rough.in_units(first.u[0], _units(problem, first.information[0]))


def make_problem(bound: BoundModel, goal: Goal) -> Problem:
    """Prepare a bound model for a goal."""
    problem = bound.builder.problem(bound, goal)
    return problem if problem.units_known or not 0 < problem.n_dense == problem.dim else _measured(problem)
