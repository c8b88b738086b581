"""Find a parameter in which a `CustomModel`'s density jumps, such as a change point. No slope leads to its maximum."""

import itertools
from collections.abc import Callable

import numpy as np
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.roots import bisect

STEP_FUNCTIONS = ("LT", "LE", "GT", "GE", "Sign", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero")
JUMP = 1e-6  # relative to the log density


def _parameters(graph: CustomGraph, variable: Array) -> list[str]:
    read = graph.reads(variable)
    return [x.name for x in graph.free if x in read]


def _is_step(variable: Array) -> bool:
    is_truncation = has_op(variable, "Cast") and variable.dtype.startswith("int")
    return has_op(variable, *STEP_FUNCTIONS) or (is_truncation and variable.owner.inputs[0].dtype.startswith("float"))


def step_functions(graph: CustomGraph) -> list[Array]:
    """Give the comparisons and roundings of parameters that the response's distribution or a potential reads."""
    roots = [*graph.model.observed_RVs, *graph.model.potentials]
    return [x for x in ancestors(roots, blockers=graph.model.free_RVs) if _is_step(x) and _parameters(graph, x)]


def _across_a_step(
    state: Callable[[np.ndarray], list[np.ndarray]], left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow a segment down to one place at which a step function changes, if any does."""
    first = state(left)

    def excess(fraction: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.array(-1 if all(map(np.array_equal, first, state(left + fraction * (right - left)))) else 1)

    fraction = bisect(excess, 0.0, 1.0, discrete=False)
    return left + np.nextafter(fraction, 0) * (right - left), left + fraction * (right - left)


def jumping_parameters(graph: CustomGraph, steps: list[Array], points: np.ndarray) -> list[str]:
    """Name the parameters of a step at which the density jumps, between any of `points`.

    A comparison alone is no proof: a broken stick's two pieces meet, and a constraint leads to a density of 0.
    """
    state = graph.function_of_coordinates(steps)
    for pair in itertools.pairwise(points):
        left, right = _across_a_step(state, *pair)
        below = graph.log_joint(left)
        gap = abs(graph.log_joint(right) - below)
        changed = [x for x, a, b in zip(steps, state(left), state(right), strict=True) if not np.array_equal(a, b)]
        if changed and JUMP * (1 + abs(below)) < gap < np.inf:
            return list(dict.fromkeys(name for step in changed for name in _parameters(graph, step)))
    return []
