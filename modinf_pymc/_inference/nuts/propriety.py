"""Find a posterior that has a mode, and still has infinite mass, because a tail of it does not fall away.

That happens where the likelihood levels off, as a Student t's does in nu, or falls too slowly for an improper prior.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem

DISTANCES = np.array([12.0, 18.0])  # from the mode, in a coordinate that is a log or log odds
LEAST_FALL = 0.005  # of the log density in each unit of that coordinate. A power tail that falls more slowly is level
FAR_LOCATIONS = np.array([1e2, 1e4])  # natural units from the mode
LEAST_POWER = 0.9  # a density that falls like 1 / x, or more slowly, has infinite mass
WIDENINGS = np.arange(0, 11, 0.1)  # of a log spread, which may grow as fast as a location does
MAX_PROBED = 4


def _log_marginal(objective: Objective, points: np.ndarray, unbounded: np.ndarray) -> np.ndarray:
    """Integrate the unbounded coordinates out by Laplace's method, as they widen along with a spread."""
    values = objective.value(points)
    if not unbounded.any() or not np.isfinite(values).all():
        return values
    information = objective.information(points)[:, unbounded][:, :, unbounded]
    signs, log_determinants = np.linalg.slogdet(np.nan_to_num(information))
    return values - log_determinants / 2 if (signs > 0).all() else values


def _level_in_logs(problem: Problem, objective: Objective, mode: np.ndarray, flat: np.ndarray) -> Iterator[int]:
    """Yield the logs and log odds with a level tail.

    Latent variables stay where they are. Only a tail toward 0 shows in that way, where their spread stops mattering.
    """
    bounded, has_latent = np.isfinite(problem.reach), problem.n_dense < problem.dim
    for j in np.flatnonzero((bounded & flat)[: problem.n_dense]):
        for sign in (-1,) if has_latent else (-1, 1):
            points = np.tile(mode, (len(DISTANCES), 1))
            points[:, j] += sign * DISTANCES * problem.unit[j]
            near, far = _log_marginal(objective, points, flat & ~bounded & (not has_latent))
            if np.isfinite(near) and (near - far) / np.ptp(DISTANCES) < LEAST_FALL:
                yield int(j)


def _highest_beside(objective: Objective, point: np.ndarray, spreads: np.ndarray) -> float:
    """Give the highest density that widening any one of the `spreads` reaches."""
    tried = [point + WIDENINGS[:, None] * (np.arange(len(point)) == k) for k in spreads]
    return float(np.fmax.reduce(objective.value(np.vstack([point, *tried]))))


def _level_in_locations(problem: Problem, objective: Objective, mode: np.ndarray, flat: np.ndarray) -> Iterator[int]:
    """Yield the locations with a tail of infinite mass. Far from its window, a truncated family has a limiting form."""
    bounded = np.isfinite(problem.reach)
    spreads = np.flatnonzero(bounded)[:MAX_PROBED]
    for j, sign in itertools.product(np.flatnonzero(flat & ~bounded)[:MAX_PROBED], (-1, 1)):
        step = sign * problem.unit * (np.arange(len(mode)) == j)
        near, far = (_highest_beside(objective, mode + distance * step, spreads) for distance in FAR_LOCATIONS)
        if np.isfinite(near) and (near - far) / np.ptp(np.log(FAR_LOCATIONS)) < LEAST_POWER:
            yield int(j)


def level_tails(problem: Problem, mode: np.ndarray) -> list[str]:
    """Name the parameters with improper priors in which the posterior has a tail of infinite mass."""
    improper, names = set(problem.bound.improper()), np.array(problem.bound.names)
    if not improper:
        return []
    objective = Objective([problem])
    objective.control(smooth=1.0)
    mode = np.r_[mode, problem.starts[0, len(mode) :]]
    moves = problem.jacobian(mode) != 0
    flat = moves[np.isin(names, list(improper))].any(axis=0)
    level = list(_level_in_logs(problem, objective, mode, flat))
    if problem.is_truncated and problem.n_dense == problem.dim:
        level += _level_in_locations(problem, objective, mode, flat)
    return list(dict.fromkeys(str(name) for j in level for name in names[moves[:, j]] if name in improper))
