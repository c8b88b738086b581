"""Find a posterior that has a mode, and still has infinite mass, because a tail of it does not fall away.

That happens where the likelihood levels off, as a Student t's does in nu, or falls too slowly for an improper prior.
"""

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem

DISTANCES = np.array([12.0, 18.0])  # from the mode, in a coordinate that is a log or log odds
LEAST_FALL = 0.005  # of the log density in each unit of that coordinate. A power tail that falls more slowly is level


def _log_marginal(objective: Objective, points: np.ndarray, unbounded: np.ndarray) -> np.ndarray:
    """Integrate the unbounded coordinates out by Laplace's method, as they widen along with a spread."""
    values = objective.value(points)
    if not unbounded.any() or not np.isfinite(values).all():
        return values
    information = objective.information(points)[:, unbounded][:, :, unbounded]
    signs, log_determinants = np.linalg.slogdet(np.nan_to_num(information))
    return values - log_determinants / 2 if (signs > 0).all() else values


def level_tails(problem: Problem, mode: np.ndarray) -> list[str]:
    """Name the parameters with improper priors in which the posterior has a tail of infinite mass."""
    improper, names = set(problem.bound.improper()), np.array(problem.bound.names)
    if not improper:
        return []
    objective, bounded, found = Objective([problem]), np.isfinite(problem.reach), []
    objective.control(smooth=1.0)
    moves = problem.jacobian(mode) != 0
    flat = moves[np.isin(names, list(improper))].any(axis=0)
    for j in np.flatnonzero(bounded & flat):
        for sign in (-1, 1):
            points = np.tile(mode, (len(DISTANCES), 1))
            points[:, j] += sign * DISTANCES * problem.unit[j]
            near, far = _log_marginal(objective, points, flat & ~bounded)
            if np.isfinite(near) and (near - far) / np.ptp(DISTANCES) < LEAST_FALL:
                found += [name for name in names[moves[:, j]] if name in improper]
    return list(dict.fromkeys(map(str, found)))
