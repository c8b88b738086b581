"""The one engine for many small fits: groups, folds, starts, profiles and bootstraps.

It is batched Newton on the vectorised graph of the PyMC model.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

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


def refit(
    problems: Sequence[Problem], starts: Sequence[np.ndarray] | None = None, *, rough: bool = False
) -> list[Optimum]:
    """Maximise each problem, which must have something free. Those of one structure and a similar size share a pass.

    Every run takes its own steps, so no problem can sway another. `starts` stand in for the problems' own.
    `rough` is as for `maximise`.
    """
    best: dict[int, Optimum] = {}
    for members in alike(problems):
        own = [problems[i] for i in members]
        found = maximise(own, _starts(own) if starts is None else [starts[i] for i in members], rough=rough)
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
