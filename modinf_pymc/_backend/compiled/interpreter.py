"""Run a PyTensor graph as a list of NumPy calls.

This takes no compiler, so a first fit starts at once, and it holds no state, so threads can share it. The benchmark
``linkers`` compares it with PyTensor's own modes, which either compile for seconds or loop in Python.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.traversal import graph_inputs
from pytensor.link.basic import JITLinker
from pytensor.tensor.type import TensorType
from scipy import special

from modinf_pymc._families._ops import NUMPY

type Function = Callable[..., Any]

SHORT_AXIS, MANY_CELLS = 8, 1000  # below 8 terms NumPy adds from left to right too, so the rounding is the same
MANY_POINTS, WORTH_COMPARING = 16, 5000  # and cells, from which a search for equal columns repays its cost


def _on_distinct_columns(function: Function, x: np.ndarray) -> np.ndarray:
    """Apply a costly function to points by rows. Counts repeat, so that in ``alpha + y`` few columns differ."""
    if x.ndim < 2 or x.shape[-2] < MANY_POINTS or x.size < WORTH_COMPARING:
        return function(x)
    _, firsts, places = np.unique(x[(0,) * (x.ndim - 1)], return_index=True, return_inverse=True)
    if 2 * len(firsts) > len(places):
        return function(x)
    distinct = x.take(firsts, axis=-1)
    if not np.array_equal(distinct.take(places, axis=-1), x):
        return function(x)
    return function(distinct).take(places, axis=-1)


def _softplus(x: np.ndarray) -> np.ndarray:
    """Give max(x, 0) + log(1 + exp(-|x|)). It works in place, since fresh memory costs more than the arithmetic."""
    if x.size <= MANY_CELLS:
        return NUMPY.softplus(x)
    result = np.copysign(x, -1.0)
    np.exp(result, out=result)
    np.log1p(result, out=result)
    result += np.maximum(x, 0.0)
    return result


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """Give 1 / (1 + exp(-x)), as SciPy's `expit` does, but with NumPy's vectorised exponential."""
    result = np.asarray(-x)
    with np.errstate(over="ignore", under="ignore"):
        np.exp(result, out=result)
        result += 1.0
        return np.divide(1.0, result, out=result)


def _switch(test: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Choose x or y. Where y is 0, masking the bits of x saves a branch, which is slow if the test looks random."""
    if test.size > MANY_CELLS and test.dtype == bool and x.dtype == np.float64 and y.size == 1 and y.item() == 0:
        return (x.view(np.int64) * test).view(np.float64)
    return np.where(test, x, y)


_BINARY: dict[str, Function] = {"Add": np.add, "Mul": np.multiply}
_ELEMENTWISE: dict[str, Function] = {
    "Add": lambda *terms: functools.reduce(np.add, terms),
    "Mul": lambda *terms: functools.reduce(np.multiply, terms),
    "Second": lambda a, b: b if a.shape == b.shape else np.broadcast_to(b, np.broadcast(a, b).shape),
    "Identity": lambda x: x,
    "Softplus": _softplus,
    "Sigmoid": _sigmoid,
    "Switch": _switch,
    "Log1mexp": NUMPY.log1mexp,
    "GammaLn": functools.partial(_on_distinct_columns, special.gammaln),
    "TriGamma": lambda x: special.zeta(2, x),
    "Clip": np.clip,
    "Pow": lambda x, y: x ** (y.item() if y.size == 1 and x.ndim == y.ndim else y),
}


def _elementwise(node: Any) -> Function | None:
    scalar, dtype = node.op.scalar_op, node.outputs[0].dtype
    name = type(scalar).__name__
    if name == "Cast":
        return lambda x: x.astype(dtype)
    # NumPy and PyTensor agree on the type of a result only where it is a truth value or an input's own float64.
    if len(node.outputs) > 1 or not (
        dtype == "bool" or (dtype == "float64" and any(x.dtype == dtype for x in node.inputs))
    ):
        return None
    if name in _BINARY and len(node.inputs) == 2:
        return _BINARY[name]
    if name in _ELEMENTWISE:
        return _ELEMENTWISE[name]
    spec = getattr(scalar, "nfunc_spec", None)
    if spec is None or spec[1] != len(node.inputs):
        return None
    return getattr(special if spec[0].startswith("scipy") else np, spec[0].rpartition(".")[2], None)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply stacks of matrices. One matrix with many vectors is one product of matrices, which is far quicker."""
    if a.ndim > 2 and b.shape[-1] == 1 and (a.shape[-3] == 1 or a.strides[-3] == 0):
        return (b[..., 0] @ a[..., 0, :, :].swapaxes(-1, -2))[..., None]
    if a.ndim > 2 and a.shape[-2] == 1 and (b.shape[-3] == 1 or b.strides[-3] == 0):
        return (a[..., 0, :] @ b[..., 0, :, :])[..., None, :]
    return a @ b


def _sum(x: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    """Sum. Along a short last axis, such as a mixture's components, NumPy's own loop is ten times as slow."""
    if axes == (x.ndim - 1,) and 0 < x.shape[-1] < SHORT_AXIS and x.size > MANY_CELLS:
        return functools.reduce(np.add, np.moveaxis(x, -1, 0))
    return np.add.reduce(x, axes)


def _blockwise(node: Any) -> Function:
    """Apply an operation along leading axes: at once where NumPy can, and otherwise in a loop."""
    core, lead = node.op.core_op, node.op.batch_ndim(node)
    if type(core).__name__ == "Dot":
        return _matmul
    if type(core).__name__ == "MakeVector":
        return lambda *parts: np.stack(np.broadcast_arrays(*parts), axis=-1).astype(core.dtype, copy=False)
    of_vectors = [x.ndim - lead for x in node.inputs] == [1, 1]
    if type(core).__name__ == "AdvancedSubtensor" and of_vectors and node.inputs[1].dtype != "bool":
        return functools.partial(np.take_along_axis, axis=-1)
    core_inputs = [x.type.clone(shape=x.type.shape[lead:])() for x in node.inputs]
    function = node_function(core.make_node(*core_inputs))

    def loop(*args: np.ndarray) -> Any:
        batch = np.broadcast_shapes(*(x.shape[:lead] for x in args))
        whole = [np.broadcast_to(x, batch + x.shape[lead:]) for x in args]
        found = [function(*(x[(*index, ...)] for x in whole)) for index in np.ndindex(batch)]
        if len(node.outputs) == 1:
            return np.reshape(found, batch + np.shape(found[0]))
        return [np.reshape(parts, batch + np.shape(parts[0])) for parts in zip(*found, strict=True)]

    return loop


def _add_at(x: np.ndarray, y: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Add y into the places of x's last axis that an index gives, as the gradient of ``effects[group]`` does."""
    size, count = x.shape[-1], math.prod(x.shape[:-1])
    places = np.add.outer(size * np.arange(count), index % size)
    y = np.broadcast_to(y, (*x.shape[:-1], len(index)))
    return x + np.bincount(places.ravel(), y.ravel(), count * size).reshape(x.shape)


def _indexes_last_axis(node: Any, n_arrays: int) -> bool:
    x, indices = node.inputs[0], node.inputs[n_arrays:]
    is_one_vector = len(indices) == 1 and indices[0].ndim == 1 and indices[0].dtype.startswith("int")
    return is_one_vector and x.dtype == "float64" and node.op.idx_list == (*[slice(None)] * (x.ndim - 1), 0)


def _dimshuffle(op: Any) -> Function:
    """Reorder, add and drop axes. Mostly they keep their order, and indexing is enough."""
    order = [*op.shuffle, *op.drop]
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *(0 for _ in op.drop), ...)
    if order == sorted(order):
        return operator.itemgetter(index)
    return lambda x: x.transpose(order)[index]


def _structural(node: Any) -> Function | None:
    """Give the operations whose own `perform` is slow, is absent, or would call a C compiler."""
    op, kind = node.op, type(node.op).__name__
    if kind == "DimShuffle":
        return _dimshuffle(op)
    if kind == "Sum" and node.inputs[0].dtype == "float64":
        return functools.partial(_sum, axes=op.axis)
    if kind == "SpecifyShape":
        return lambda x, *shape: x
    if kind == "AdvancedSubtensor" and _indexes_last_axis(node, 1):
        return functools.partial(np.take, axis=-1)
    if (
        kind == "AdvancedIncSubtensor"
        and _indexes_last_axis(node, 2)
        and not (op.set_instead_of_inc or op.ignore_duplicates)
    ):
        return _add_at
    if kind == "Blockwise":
        return _blockwise(node)
    if kind == "CheckParameterValue":
        return lambda value, *checks: value if all(checks) else np.full_like(value, -np.inf)
    if kind == "IfElse":
        return _unpacked(node, lambda test, *sides: sides[: op.n_outs] if test else sides[op.n_outs :])
    if isinstance(op, OpFromGraph):
        graph = op.fgraph.unfreeze()
        return _unpacked(node, interpret(graph.inputs, graph.outputs))
    return None


def _unpacked(node: Any, function: Function) -> Function:
    return function if len(node.outputs) > 1 else lambda *args: function(*args)[0]


def node_function(node: Any) -> Function:
    """Give the NumPy function of one node."""
    op = node.op
    if direct := _elementwise(node) if type(op).__name__ == "Elemwise" else _structural(node):
        return direct
    if type(op).__name__ == "Elemwise":
        # Its `perform` prepares only the first node that it meets, and would give 1 / 2 as 0 for a later one.
        op.prepare_node(node, None, None, "py")

    are_arrays = [isinstance(x.type, TensorType) for x in node.inputs]

    def perform(*args: Any) -> Any:
        storage = [[None] for _ in node.outputs]
        # NumPy gives a scalar for an array without axes, which `scan` and users' own operations do not take.
        op.perform(node, [np.asarray(x) if own else x for x, own in zip(args, are_arrays, strict=True)], storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform


class _Step(NamedTuple):
    """A node's function, the reader of its arguments, and the cells that it writes and is the last to need."""

    function: Function
    read: Callable[[list[Any]], Sequence[Any]]
    writes: int | list[int]
    spent: list[int]


def _reader(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _steps(nodes: Sequence[Any], outputs: Sequence[Any], place: dict[Any, int]) -> list[_Step]:
    last_use = {variable: node for node in nodes for variable in node.inputs if variable not in outputs}
    return [
        _Step(
            node_function(node),
            _reader([place[variable] for variable in node.inputs]),
            place[node.outputs[0]] if len(node.outputs) == 1 else [place[variable] for variable in node.outputs],
            [place[variable] for variable in node.inputs if last_use.get(variable) is node],
        )
        for node in nodes
    ]


def _is_view_of_constant(node: Any) -> bool:
    """Tell a node that only gives a constant further axes, as vectorising does to each."""
    return type(node.op).__name__ == "DimShuffle" and isinstance(node.inputs[0], Constant)


def interpret(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[np.ndarray]]:
    """Turn a graph into a function of arrays, which must already have the inputs' types."""
    shared = [
        item for item in graph_inputs(outputs, blockers=inputs) if hasattr(item, "get_value") and item not in inputs
    ]
    graph = FunctionGraph([*inputs, *shared], list(outputs), clone=True)
    MergeOptimizer().rewrite(graph)
    place = {variable: i for i, variable in enumerate(dict.fromkeys([*graph.inputs, *graph.variables]))}
    initial = [getattr(variable, "data", None) for variable in place]
    initial[len(inputs) : len(graph.inputs)] = [item.get_value() for item in shared]
    nodes = graph.toposort()
    for node in filter(_is_view_of_constant, nodes):
        initial[place[node.outputs[0]]] = node_function(node)(node.inputs[0].data)
    steps = _steps([node for node in nodes if not _is_view_of_constant(node)], graph.outputs, place)
    results = [(place[variable], isinstance(variable.type, TensorType)) for variable in graph.outputs]

    def run(*arguments: np.ndarray) -> list[np.ndarray]:
        cells: list[Any] = [*arguments, *initial[len(arguments) :]]
        for function, read, writes, spent in steps:
            value = function(*read(cells))
            if isinstance(writes, int):
                cells[writes] = value
            else:
                for i, item in zip(writes, value, strict=True):
                    cells[i] = item
            for i in spent:
                cells[i] = None
        return [np.asarray(cells[i]) if is_array else cells[i] for i, is_array in results]

    return run


class _NumPyLinker(JITLinker):
    """The interpreter as a PyTensor backend."""

    def fgraph_convert(self, fgraph: FunctionGraph, **options: Any) -> Function:
        return interpret(fgraph.inputs, fgraph.outputs)

    def jit_compile(self, fn: Function) -> Function:
        return fn

    def create_thunk_inputs(self, storage_map: dict[Any, list[Any]]) -> list[list[Any]]:
        return [storage_map[variable] for variable in self.fgraph.inputs]


class _RememberingLinker(_NumPyLinker):
    """For functions of one array, whose data never changes. `pm.find_MAP` asks for its first point three times."""

    def jit_compile(self, fn: Function) -> Function:
        last: dict[bytes, list[np.ndarray]] = {}

        def remembering(point: np.ndarray, *data: np.ndarray) -> list[np.ndarray]:
            if (key := point.tobytes()) not in last:
                last.clear()
                last[key] = fn(point, *data)
            return [result.copy() for result in last[key]]

        return remembering


def interpreted_mode(*, deterministic: bool = False) -> Mode:
    """Give the mode in which PyMC's own functions compile to the interpreter."""
    return Mode(_RememberingLinker() if deterministic else _NumPyLinker(), "merge")
