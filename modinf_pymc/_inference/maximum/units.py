"""Make a problem. Nothing is known of the scale of a `CustomModel`'s parameters, so a first climb measures it."""

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Goal, Problem
from modinf_pymc._inference.maximum.newton import AT_REST, FLAT, Newton, Runs

PEAKED = 0.05  # the relative change in curvature over a further step, at a true peak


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


def _climb(problem: Problem, *, patient: bool) -> Newton:
    objective, start, reach = Objective([problem]), problem.starts, np.minimum(problem.reach, 1e30)
    objective.control(smooth=1.0)
    runs = Runs(np.zeros(1, int), start, np.ones_like(start), start - reach, start + reach)
    return Newton(objective, runs, start, patient=patient).solve()


def _measured(problem: Problem) -> Problem:
    objective = Objective([problem])
    objective.control(smooth=1.0)
    rough = problem.in_units(problem.starts[0], _units(problem, objective.information(problem.starts)[0]))
    first = _climb(rough, patient=False)
    if not _is_peak(first):
        # A far row that is predicted perfectly looks like an edge until the others outweigh it.
        best, first = first.value[0], _climb(rough, patient=True)
        if not (first.value[0] > best + AT_REST and _is_peak(first)):
            return rough
    return rough.in_units(first.u[0], _units(problem, first.information[0]))


def make_problem(bound: BoundModel, goal: Goal) -> Problem:
    """Prepare a bound model for a goal."""
    problem = bound.builder.problem(bound, goal)
    return problem if problem.units_known or not 0 < problem.n_dense == problem.dim else _measured(problem)
