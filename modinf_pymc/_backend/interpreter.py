"""Run a PyTensor graph as a list of NumPy calls.

This takes no compiler, so a first fit starts at once. It holds no state, so threads can share it. On small arrays
it is about ten times as fast as PyTensor's Python linker, which checks every input of every node on every call.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._families._ops import NUMPY

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: functools.reduce(np.add, terms),
    "Mul": lambda *terms: functools.reduce(np.multiply, terms),
    "Second": lambda a, b: np.broadcast_to(b, np.broadcast(a, b).shape),
    "Identity": lambda x: x,
    "Softplus": NUMPY.softplus,
    "Log1mexp": NUMPY.log1mexp,
    "TriGamma": lambda x: special.zeta(2, x),
    "Clip": np.clip,
    "Pow": lambda x, y: x ** (y.item() if y.size == 1 and x.ndim == y.ndim else y),
}


def _elementwise(node: Any) -> Callable[..., Any] | None:
    scalar, dtype = node.op.scalar_op, node.outputs[0].dtype
    name = type(scalar).__name__
    # NumPy and PyTensor agree on the type of a result only where it is a truth value or an input's own float64.
    if len(node.outputs) > 1 or not (
        dtype == "bool" or (dtype == "float64" and any(x.dtype == dtype for x in node.inputs))
    ):
        return None
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name]
    spec = getattr(scalar, "nfunc_spec", None)
    if spec is None or spec[1] != len(node.inputs):
        return None
    return getattr(special if spec[0].startswith("scipy") else np, spec[0].rpartition(".")[2], None)


def _function(node: Any) -> Callable[..., Any]:
    from pytensor.compile.builders import OpFromGraph

    op, kind = node.op, type(node.op).__name__
    if kind == "Elemwise" and (direct := _elementwise(node)):
        return direct
    if kind == "DimShuffle":
        order = [*op.shuffle, *op.drop]
        index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *(0 for _ in op.drop), ...)
        return lambda x: x.transpose(order)[index]
    if kind == "Sum" and node.inputs[0].dtype == "float64":
        return functools.partial(np.add.reduce, axis=op.axis)
    if kind == "Blockwise" and type(op.core_op).__name__ == "Dot":
        return np.matmul
    if isinstance(op, OpFromGraph):  # left to itself it would call a C compiler
        graph = op.fgraph.unfreeze()
        inner = interpret(graph.inputs, graph.outputs)
        return inner if len(node.outputs) > 1 else lambda *args: inner(*args)[0]

    def perform(*args: Any) -> Any:
        storage = [[None] for _ in node.outputs]
        op.perform(node, list(args), storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform


def interpret(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[np.ndarray]]:
    """Turn a graph into a function of arrays, which must already have the inputs' types."""
    from pytensor.graph.fg import FunctionGraph
    from pytensor.graph.rewriting.basic import MergeOptimizer
    from pytensor.graph.traversal import graph_inputs

    shared = [item for item in graph_inputs(outputs, blockers=inputs) if hasattr(item, "get_value")]
    graph = FunctionGraph([*inputs, *shared], list(outputs), clone=True)
    MergeOptimizer().rewrite(graph)
    nodes = graph.toposort()
    place = {variable: i for i, variable in enumerate(dict.fromkeys([*graph.inputs, *graph.variables]))}
    initial = [getattr(variable, "data", None) for variable in place]
    initial[len(inputs) : len(graph.inputs)] = [item.get_value() for item in shared]
    last_use = {variable: node for node in nodes for variable in node.inputs if variable not in graph.outputs}
    steps = [
        (
            _function(node),
            [place[variable] for variable in node.inputs],
            [place[variable] for variable in node.outputs],
            [place[variable] for variable in node.inputs if last_use.get(variable) is node],
        )
        for node in nodes
    ]
    results = [place[variable] for variable in graph.outputs]

    def run(*arguments: np.ndarray) -> list[np.ndarray]:
        cells = [*arguments, *initial[len(arguments) :]]
        for function, reads, writes, spent in steps:
            value = function(*[cells[i] for i in reads])
            if len(writes) == 1:
                cells[writes[0]] = value
            else:
                for i, item in zip(writes, value, strict=True):
                    cells[i] = item
            for i in spent:
                cells[i] = None
        return [np.asarray(cells[i]) for i in results]

    return run
