"""The one engine for many small fits: groups, folds, starts, profiles and bootstraps.

It is batched Newton on the vectorised graph of the PyMC model.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._backend.stack import Stack, alike
from modinf_pymc._inference.optimise.maximise import Optimum, maximise
from modinf_pymc._inference.optimise.modes import choose

NEARBY_ITERATIONS = 70  # from a good start, enough to reach a boundary


def _starts(problems: Sequence[Problem]) -> list[np.ndarray]:
    values = [problem.start_values for problem in problems if problem.start_values is not None]
    if len(values) < 2:
        return [problem.starts for problem in problems]
    counts = [len(own) for own in values]
    u = Stack(problems).unconstrain(np.concatenate(values), np.repeat(np.arange(len(problems)), counts))
    return np.split(u, np.cumsum(counts)[:-1])


def _warm_starts(
    problems: Sequence[Problem], starts: Sequence[np.ndarray], near: Sequence[np.ndarray | None]
) -> np.ndarray:
    """Set out from a similar fit where that is the higher point. Several starts search for modes, and are kept."""
    points = [own[:, : problems[0].n_dense].copy() for own in starts]
    which = np.array([i for i, own in enumerate(near) if own is not None and len(starts[i]) == 1], int)
    if len(which):
        cold, objective = np.concatenate([points[i] for i in which]), Objective(problems)
        warm = Stack(problems).unconstrain(np.array([near[i] for i in which]), which)[:, : cold.shape[1]]
        is_higher = objective.value(warm, which) > objective.value(cold, which)
        for i, point in zip(which[is_higher], warm[is_higher], strict=True):
            points[i] = point[None]
    return np.concatenate(points)


def refit(
    problems: Sequence[Problem],
    starts: Sequence[np.ndarray] | None = None,
    *,
    rough: bool = False,
    near: Sequence[np.ndarray | None] | None = None,
) -> list[Optimum]:
    """Maximise each problem, which must have something free. Those of one structure and a similar size share a pass.

    Every run takes its own steps, so no problem can sway another. `starts` stand in for the problems' own.
    `rough` is as for `maximise`. `near` has for each problem the reported values of a similar fit, or None.
    """
    best: dict[int, Optimum] = {}
    for members in alike(problems):
        own = [problems[i] for i in members]
        own_starts = _starts(own) if starts is None else [starts[i] for i in members]
        points = None if near is None else _warm_starts(own, own_starts, [near[i] for i in members])
        found = maximise(own, own_starts, points, rough=rough)
        best |= {i: choose(problems[i], optima) for i, optima in zip(members, found, strict=True)}
    return [best[i] for i in range(len(problems))]


def refit_from(problem: Problem, objective: Any, start: np.ndarray, points: np.ndarray) -> list[Optimum]:
    """Maximise variants of one problem, such as its rows reweighted or a quantity held, each from its own point.

    `objective` has one variant for each row of `points`. Boundaries are judged by the way from `start`.
    """
    found = maximise(
        [problem] * len(points), [start[None]] * len(points), points, objective=objective, iterations=NEARBY_ITERATIONS
    )
    return [optimum for (optimum,) in found]
