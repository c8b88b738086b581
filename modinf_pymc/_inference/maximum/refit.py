"""The one engine for many small fits: groups, folds, starts, profiles and bootstraps.

It is batched Newton on the vectorised graph of the PyMC model.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from modinf_pymc._backend.problem import Problem
from modinf_pymc._inference.maximum.climb import Optimum, climb
from modinf_pymc._inference.maximum.modes import choose

NEARBY_ITERATIONS = 70  # from a good start, enough to reach an edge


def refit(
    problems: Sequence[Problem], starts: Sequence[np.ndarray] | None = None, *, rough: bool = False
) -> list[Optimum]:
    """Maximise each problem, which must have something free. Those of one structure and a similar size share a pass.

    Every run takes its own steps, so no problem can sway another. `starts` stand in for the problems' own.
    `rough` is as for `climb`.
    """
    batches = defaultdict(list)
    for i, problem in enumerate(problems):
        batches[problem.key, problem.n_rows.bit_length()].append(i)
    best: dict[int, Optimum] = {}
    for members in batches.values():
        own = [problems[i] for i in members]
        found = climb(own, [problems[i].starts if starts is None else starts[i] for i in members], rough=rough)
        best |= {i: choose(problems[i], optima) for i, optima in zip(members, found, strict=True)}
    return [best[i] for i in range(len(problems))]


def refit_from(problem: Problem, objective: Any, start: np.ndarray, points: np.ndarray) -> list[Optimum]:
    """Maximise variants of one problem, such as its rows reweighted or a quantity held, each from its own point.

    `objective` has one variant for each row of `points`. Edges are judged by the way from `start`.
    """
    found = climb(
        [problem] * len(points), [start[None]] * len(points), points, objective=objective, iterations=NEARBY_ITERATIONS
    )
    return [optimum for (optimum,) in found]
