"""Lay a log density out as many small terms, each of which can be differentiated three times."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from modinf_pymc._backend.compiled.rewrites import has_op, rewritten, stabilised
from modinf_pymc._backend.compiled.vectorise import simplified
from modinf_pymc._families._ops import Array


def _as_constant(x: Array) -> Array:
    return x.type.make_constant(x.get_value()) if isinstance(x, TensorSharedVariable) else x


def _without_loop(x: Array) -> Array:
    """Compute all the steps of a `scan` at once, where none reads another, as in the density of a given series."""
    if not has_op(x, "Scan") or x.owner.op.info.n_nit_sot < len(x.owner.outputs) or x.owner.op.info.as_while:
        return x
    op, inputs = x.owner.op, x.owner.inputs
    inner = op.fgraph.unfreeze()
    given = [*(own[: inputs[0]] for own in op.outer_seqs(inputs)), *op.outer_non_seqs(inputs)]
    stand_ins = [own.type() for own in inner.inputs]
    (step,) = rewritten(
        [inner.outputs[x.index]], lambda own: dict(zip(inner.inputs, stand_ins, strict=True)).get(own, own)
    )
    (step,) = stabilised([step], check_bounds=True)
    steps = vectorize_graph(step, dict(zip(stand_ins, given, strict=True)))
    return x.type.filter_variable(steps) if steps.ndim == x.ndim else x


def _as_square(x: Array) -> Array:
    """A mode is often exactly 0, where the third derivative of z ** 2 would be 0 * z ** -1."""
    if has_op(x, "Pow") and isinstance(power := x.owner.inputs[1], Constant) and (power.data == 2).all():
        square = pt.sqr(x.owner.inputs[0])
        return square if square.type == x.type else x
    return x


def prepared(graphs: Sequence[Array]) -> list[Array]:
    """Give stable graphs without loops, in which the model's data is constant."""
    without_loops = rewritten(graphs, lambda x: _without_loop(_as_constant(x)))
    return rewritten(simplified(stabilised(without_loops, check_bounds=True)), _as_square)


def _holds_a_sum(x: Array) -> bool:
    if has_op(x, "Add", "Sub", "Neg", "Mul", "Switch", "DimShuffle"):
        return any(map(_holds_a_sum, x.owner.inputs))
    return has_op(x, "Sum")


def summands(x: Array) -> list[Array]:
    """Split the total of a log density into arrays with the same total, by opening its sums, as a random walk's."""
    if not _holds_a_sum(x):
        return [x]
    inputs = x.owner.inputs
    whole = [own for own in inputs if own.broadcastable == x.broadcastable]
    if has_op(x, "Sum", "DimShuffle"):
        return summands(inputs[0])
    if has_op(x, "Add") and all(own in whole or not _holds_a_sum(own) for own in inputs):
        return [part for own in inputs for part in summands(own if own in whole else pt.second(x, own))]
    if has_op(x, "Neg", "Sub") and len(whole) == len(inputs):
        return [*(summands(inputs[0]) if len(inputs) == 2 else ()), *(-part for part in summands(inputs[-1]))]
    if has_op(x, "Switch") and all(inputs[0].broadcastable) and inputs[1] in whole and isinstance(inputs[2], Constant):
        return [pt.switch(inputs[0], 0.0, -np.inf), *summands(inputs[1])] if np.all(inputs[2].data == -np.inf) else [x]
    if has_op(x, "Mul"):
        *factors, summed = sorted(inputs, key=_holds_a_sum)
        if all(all(own.broadcastable) for own in factors):
            return [pt.mul(*(own.squeeze() for own in factors), part) for part in summands(summed)]
    return [x]


def with_safe_logs(terms: Array, states: Array) -> Array:
    """Give no slope to log(0), where discrete `states` make a row impossible. It would be 0 / 0 in the gradient."""

    def rule(x: Array) -> Array:
        if not has_op(x, "Log", "Log1p") or states not in ancestors([x]):
            return x
        op, (argument,) = x.owner.op, x.owner.inputs
        end = 0 if has_op(x, "Log") else -1
        inside = argument > end
        safe = pt.where(
            inside,
            op(pt.where(inside, argument, pt.ones_like(argument))),
            pt.where(pt.eq(argument, end), -np.inf, np.nan),
        )
        return safe.astype(x.dtype)

    return rewritten([terms], rule)[0]
