"""Maximise an evidence that is a sum over pieces of the groups, by Newton's method, with one pass for each step."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from scipy import optimize

from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._selection.prior.closed_form import LogEvidence, Search

STEP = 0.01  # of the differences, on the unbounded scales
MAX_PASSES = 40
ARRIVED = 1e-3  # the gain in the log evidence that Newton's next step promises
PLATEAU = 0.05  # a loss over one unit, below which a piece has no hold on a direction

type Total = Callable[[Sequence[Mapping[str, float]]], np.ndarray]  # the log evidence of all groups, at some points


def _expansion(function: Callable[[np.ndarray], np.ndarray], u: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Give a function's value, gradient and Hessian, from its values at 1 + d + d² points, taken all at once."""
    size, pairs = len(u), list(combinations(range(len(u)), 2))
    steps = STEP * np.vstack([np.eye(size), *(np.eye(size)[[i, j]].sum(axis=0) for i, j in pairs)])
    values = function(u + np.vstack([np.zeros(size), steps, -steps]))
    if not np.isfinite(values).all():
        return np.inf, np.zeros(size), np.eye(size)
    ahead, behind = np.split(values[1:], 2)
    bends = (ahead + behind - 2 * values[0]) / STEP**2
    hessian = np.diag(bends[:size])
    for (i, j), bend in zip(pairs, bends[size:], strict=True):
        hessian[i, j] = hessian[j, i] = (bend - bends[i] - bends[j]) / 2
    return float(values[0]), (ahead - behind)[:size] / (2 * STEP), hessian


def _off_the_plateau(search: Search) -> None:
    """One piece may favour complete pooling where all do not. No slope leads away from there, so start at its edge."""
    here, direction = search.loss(np.zeros(len(search.units))), search.flattest()
    direction = np.where(np.abs(direction) > 0.05, np.sign(direction), 0)
    if min(search.loss(direction), search.loss(-direction)) - here > PLATEAU:
        return
    for distance in range(1, 60):
        for way in (distance * direction, -distance * direction):
            if PLATEAU < search.loss(way) - here < np.inf:
                search.centre = search.values(way)
                return


def maximise_total(
    total: Total, first: LogEvidence, supports: Mapping[str, str], start: Mapping[str, float]
) -> tuple[dict[str, float], Diagnostics]:
    """Set out from the best numbers of the `first` piece, whose evidence also gives the units."""
    search = Search(first, supports, start)
    search.measure()
    for _ in supports:
        _off_the_plateau(search)

    @cache
    def at(u: tuple[float, ...]) -> tuple[float, np.ndarray, np.ndarray]:
        return _expansion(lambda points: -total([search.values(own) for own in points]), np.array(u))

    def has_arrived(u: np.ndarray) -> bool:
        _, gradient, hessian = at(tuple(u))
        strengths, directions = np.linalg.eigh(hessian)
        return bool(((gradient @ directions) ** 2 / np.maximum(strengths, ARRIVED)).sum() / 2 < ARRIVED)

    def stop_there(u: np.ndarray) -> None:
        if has_arrived(u):
            raise StopIteration

    found = optimize.minimize(
        lambda u: at(tuple(u))[:2],
        np.zeros(len(supports)),
        jac=True,
        hess=lambda u: at(tuple(u))[2],
        method="trust-exact",
        callback=stop_there,
        options={"maxiter": MAX_PASSES, "initial_trust_radius": 3.0},
    )
    is_found = np.isfinite(found.fun) and has_arrived(found.x)
    return search.values(found.x), () if is_found else (diagnostic("prior_not_converged"),)
