"""The values that a discrete latent variable can take."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.compiled.interpreter import interpret
from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.compiled.terms import prepared
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._families._ops import Array
from modinf_pymc.errors import SpecError

MOST_TRIED = 64  # values, for a distribution of the user's own

type Range = tuple[int, int]


def _bounds(x: Array) -> tuple[Array, Array] | None:
    """Give the graphs of the least and the greatest value of one of PyMC's own distributions."""
    node, zero = x.owner, pt.constant(0)
    if has_op(x, "BernoulliRV"):
        return zero, pt.constant(1)
    if has_op(x, "CategoricalRV"):
        return zero, node.inputs[-1].shape[-1] - 1
    if has_op(x, "DiscreteUniformRV"):
        return node.inputs[-2], node.inputs[-1]
    if has_op(x, "BinomialRV", "BetaBinomialRV"):
        return zero, node.op.dist_params(node)[0]
    if has_op(x, "HyperGeometricRV"):
        return zero, node.inputs[-1]
    if has_op(x, "TruncatedRV"):
        return pt.maximum(node.inputs[-2], 0), node.inputs[-1]
    return None


def _unbounded(graph: CustomGraph, x: Array) -> SpecError:
    return SpecError(
        f"The discrete variable {x.name!r} in {graph.spec!r} has no fixed, finite range of values, so it cannot be "
        "summed out. Give it a constant upper limit that it cannot plausibly reach, as with pm.Truncated(upper=200)."
    )


def _at_extremes(graph: CustomGraph, graphs: list[Array], known: dict[Array, Range]) -> list[list[np.ndarray]]:
    """Evaluate graphs with the earlier discrete variables at their lowest, and at their highest."""
    found = []
    for end, u in enumerate(graph.probes[:2]):
        states = [pt.constant(np.full_like(graph.initial[x], own[end])) for x, own in known.items()]
        source = graph.on(graph.split(pt.constant(u)), states)
        found.append(interpret([], prepared(source.of_variables(graphs)))())
    return found


def _tried_range(graph: CustomGraph, x: Array) -> Range:
    """Count up from 0, for as long as the value has a density."""
    value = pt.tensor(dtype=x.dtype, shape=graph.initial[x].shape)
    (terms,) = graph.at(pt.constant(graph.probes[0])).of_variables([pm.logp(x, value, warn_rvs=False)])
    function, possible = interpret([value], prepared([terms])), []
    for k in range(MOST_TRIED + 1):
        try:
            possible += [k] if np.isfinite(function(np.full_like(graph.initial[x], k))[0]).any() else []
        except IndexError:
            return 0, k - 1
    if not possible or possible[-1] == MOST_TRIED:
        raise _unbounded(graph, x)
    return 0, possible[-1]


def ranges(graph: CustomGraph) -> dict[Array, Range]:
    """Give the least and the greatest value of each discrete variable."""
    found: dict[Array, Range] = {}
    for x in graph.summed:
        if (bounds := _bounds(x)) is None:
            found[x] = _tried_range(graph, x)
            continue
        lows, highs = (
            np.hstack([np.ravel(end) for end in ends])
            for ends in zip(*_at_extremes(graph, [*bounds], found), strict=True)
        )
        is_moving = not has_op(x, "CategoricalRV") and graph.reads(*bounds) & set(graph.free)
        if is_moving or not np.isfinite(highs).all():
            raise _unbounded(graph, x)
        found[x] = int(lows.min()), int(highs.max())
    return found
