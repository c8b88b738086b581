"""Vectorise a graph over two leading axes: problems, each with its own data, and points within a problem."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from modinf_pymc._backend.compiled.interpreter import interpret
from modinf_pymc._backend.compiled.vectorise import vectorised
from modinf_pymc._backend.graph import Inputs
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array


class BatchedFunction:
    """A function of `points`, which differ along both axes, and of `fixed` arguments and `data`, one a problem.

    Every array that it takes or gives has both axes. The second has length 1 in all but the points.
    """

    def __init__(
        self, outputs: Sequence[Array], points: Sequence[Array], data: Mapping[Key, Array], fixed: Sequence[Array] = ()
    ) -> None:
        used = set(graph_inputs(outputs))
        self.keys = [key for key, variable in data.items() if variable in used]
        self._ndims = [output.ndim + 2 for output in outputs]
        batched = {x: pt.tensor(dtype=x.dtype, shape=(None, None, *x.type.shape)) for x in points}
        for x in [*fixed, *(data[key] for key in self.keys)]:
            batched[x] = pt.tensor(dtype=x.dtype, shape=(None, 1, *x.type.shape))
        self.inputs, self.outputs = list(batched.values()), vectorised(outputs, batched)
        self._run = interpret(self.inputs, self.outputs)

    def __call__(self, lead: tuple[int, int], arguments: Sequence[np.ndarray], data: Inputs) -> list[np.ndarray]:
        """Give the outputs with the leading shape `lead`. `arguments` are the points and then the fixed ones."""
        results = self._run(*arguments, *(data[key] for key in self.keys))
        for i, (result, ndim) in enumerate(zip(results, self._ndims, strict=True)):
            if result.ndim < ndim or result.shape[:2] != lead:  # it does not depend on every argument
                results[i] = np.broadcast_to(result, lead + result.shape[result.ndim - ndim + 2 :])
        return results

    def at(self, points: Sequence[np.ndarray], data: Inputs, count: int) -> list[np.ndarray]:
        """Evaluate one problem at `count` points, which run along the first axis."""
        own = {key: data[key][None, None] for key in self.keys}
        return [result[0] for result in self((1, count), [x[None] for x in points], own)]
