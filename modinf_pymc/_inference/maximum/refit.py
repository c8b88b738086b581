"""The one engine for many small fits: groups, folds and starts. Batched Newton on the model's vectorised graph."""

from collections import defaultdict
from collections.abc import Sequence

from modinf_pymc._backend.problem import Problem
from modinf_pymc._inference.maximum.climb import Optimum, climb
from modinf_pymc._inference.maximum.modes import choose


def refit(problems: Sequence[Problem], *, rough: bool = False) -> list[Optimum]:
    """Maximise each problem, which must have something free. Those of one structure and a similar size share a pass.

    Every run takes its own steps, so no problem can sway another. `rough` is as for `climb`.
    """
    batches = defaultdict(list)
    for i, problem in enumerate(problems):
        batches[problem.key, problem.n_rows.bit_length()].append(i)
    best: dict[int, Optimum] = {}
    for members in batches.values():
        own = [problems[i] for i in members]
        found = climb(own, [problem.starts for problem in own], rough=rough)
        best |= {i: choose(problems[i], optima) for i, optima in zip(members, found, strict=True)}
    return [best[i] for i in range(len(problems))]
