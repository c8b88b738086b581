"""Vectorise a graph so that PyTensor is left with no loops in Python."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.rewriting import blockwise, subtensor
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor, Subtensor

from modinf_pymc._backend.compiled.interpreter import node_function
from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._families._ops import Array

_LOOPING = (Alloc, Reshape, Subtensor, IncSubtensor, AdvancedIncSubtensor)
_WITHOUT_LOOPS = in2out(
    blockwise.local_blockwise_alloc,
    blockwise.local_blockwise_reshape,
    subtensor.local_blockwise_of_subtensor,
    subtensor.local_blockwise_inc_subtensor,
)


@node_rewriter([Blockwise])
def _without_loop(fgraph: FunctionGraph, node: Array) -> list[Array] | None:
    """Rewrite one node apart from its graph. In place, each rewrite would infer the shapes of all its ancestors."""
    if not isinstance(node.op.core_op, _LOOPING):
        return None
    stand_ins = [x if isinstance(x, Constant) else x.type() for x in node.inputs]
    alone = FunctionGraph(outputs=node.op.make_node(*stand_ins).outputs, clone=False)
    _WITHOUT_LOOPS.rewrite(alone)
    if has_op(alone.outputs[0], "Blockwise"):
        return None
    pairs = {own: x for own, x in zip(stand_ins, node.inputs, strict=True) if own is not x}
    for step in alone.toposort():
        pairs |= zip(
            step.outputs, step.clone_with_new_inputs([pairs.get(x, x) for x in step.inputs]).outputs, strict=True
        )
    return [pairs.get(x, x) for x in alone.outputs]


def _folded(node: Array) -> list[Array]:
    results = node_function(node)(*(x.data for x in node.inputs))
    pairs = zip(node.outputs, results if len(node.outputs) > 1 else [results], strict=True)
    return [pt.constant(x, dtype=old.dtype) if hasattr(old, "ndim") else old.type.make_constant(x) for old, x in pairs]


def _as_slices(x: Array, sizes: np.ndarray, axis: int) -> list[Array]:
    ends = itertools.pairwise([0, *np.cumsum(sizes).tolist()])
    return [x[(*[slice(None)] * axis, slice(*pair))] for pair in ends]


def _known_size(item: Array, inputs: list[Array]) -> int | None:
    """Give ``x.shape[i]``, where that is what is asked for, and it is fixed."""
    if item.ndim == 0 and has_op(inputs[0], "Shape") and isinstance(inputs[1], Constant):
        return inputs[0].owner.inputs[0].type.shape[int(inputs[1].data)]
    return None


def _simpler(node: Array, inputs: list[Array]) -> list[Array]:
    """Give a node's outputs from new inputs, in the form that is cheapest to vectorise."""
    op, first = node.op, node.outputs[0]
    if isinstance(op, OpFromGraph):  # a compound operation, such as logsumexp
        inner = op.fgraph.unfreeze()
        return _simplified(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))
    if isinstance(op, ViewOp):  # it only marked where derivatives stop
        return inputs
    if has_op(first, "Shape") and None not in inputs[0].type.shape:
        return [pt.constant(inputs[0].type.shape, dtype="int64")]
    if has_op(first, "Subtensor") and (size := _known_size(first, inputs)) is not None:
        return [pt.constant(size, dtype="int64")]
    if has_op(first, "Split") and isinstance(inputs[1], Constant):
        return _as_slices(inputs[0], inputs[1].data, op.axis)
    if inputs != node.inputs:
        node = node.clone_with_new_inputs(inputs, strict=False) if has_op(first, "Scan") else op.make_node(*inputs)
    return _folded(node) if all(isinstance(x, Constant) for x in node.inputs) else node.outputs


def _simplified(graphs: Sequence[Array], known: dict[Array, Array]) -> list[Array]:
    """Rebuild graphs from their inputs on, so that each shape that becomes known makes the later ones known."""
    for node in toposort(graphs):
        known |= zip(node.outputs, _simpler(node, [known.get(x, x) for x in node.inputs]), strict=True)
    return [known.get(x, x) for x in graphs]


def simplified(graphs: Sequence[Array]) -> list[Array]:
    """Open compound operations, so that a value and its derivatives share their steps, and fold what is constant."""
    return _simplified(graphs, {})


def _with_leading_axes(graphs: Sequence[Array], batched: Mapping[Array, Array]) -> list[Array]:
    """Do as `vectorize_graph` does, but keep track of the leading axes of length 1.

    A reshape forgets those, and a later operation would then not broadcast them.
    """
    known = dict(batched)
    for node in toposort(graphs, blockers=batched):
        inputs = [known.get(x, x) for x in node.inputs]
        if inputs == node.inputs:
            continue
        leads = [
            new.broadcastable[: new.ndim - old.ndim]
            for old, new in zip(node.inputs, inputs, strict=True)
            if new is not old and hasattr(new, "ndim")
        ]
        alone = node.clone_with_new_inputs(
            [x if isinstance(x, Constant) and x not in known else x.type() for x in node.inputs]
        )
        found = vectorize_graph(alone.outputs, dict(zip(alone.inputs, inputs, strict=True)))
        for old, new in zip(node.outputs, found, strict=True):
            n_leading = getattr(new, "ndim", 0) - getattr(old, "ndim", 0)
            ones = [i for i in range(n_leading) if all(len(own) < n_leading - i or own[i - n_leading] for own in leads)]
            lost = [i for i in ones if not new.broadcastable[i]]
            known[old] = pt.specify_broadcastable(new, *lost) if lost else new
    return [known.get(x, x) for x in graphs]


def vectorised(graphs: Sequence[Array], batched: Mapping[Array, Array]) -> list[Array]:
    """Rewrite graphs for inputs that have leading axes."""
    graph = FunctionGraph(outputs=_with_leading_axes(simplified(graphs), batched), clone=True, copy_inputs=False)
    in2out(_without_loop).rewrite(graph)
    return graph.outputs
