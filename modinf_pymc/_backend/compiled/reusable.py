"""A PyMC model that compiles its own log density once, and is then fitted again with new `pm.Data`.

`pm.find_MAP` derives, rewrites and differentiates a model's density on every call, which takes far longer than its
search. PyMC's `freeze_model` saves only the first of those steps, and turns the priors' numbers into constants.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op

from modinf_pymc._backend.compiled.interpreter import interpret, interpreted_mode
from modinf_pymc._backend.compiled.rewrites import stabilised
from modinf_pymc._backend.compiled.vectorise import simplified
from modinf_pymc._families._ops import Array


class _WithGradient(Op):
    """A scalar graph as one operation on its `variables` and its `data`. It gives the value, and then the slopes."""

    def __init__(self, graph: Array, variables: Sequence[Array], data: Sequence[Array]) -> None:
        slopes = pt.grad(graph, list(variables), disconnected_inputs="ignore", return_disconnected="zero")
        self._function = interpret([*variables, *data], simplified([graph, *slopes]))
        self._n_variables = len(variables)

    def make_node(self, *inputs: Array) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), *(variable.type() for variable in inputs[: self._n_variables])])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Any) -> None:
        for cell, result in zip(outputs, self._function(*inputs), strict=True):
            cell[0] = result

    def pullback(self, inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        by_data = [grad_not_implemented(self, i, inputs[i]) for i in range(self._n_variables, len(inputs))]
        return [*(cotangents[0] * slope for slope in outputs[1:]), *by_data]


class ReusableModel(pm.Model):
    """Keeps what `pm.find_MAP` asks of it. No variable may be added after the first fit."""

    def logp(self, vars: Any = None, jacobian: bool = True, sum: bool = True) -> Array:
        if vars is None and sum and not jacobian:
            return self._density(*self.value_vars, *self.data_vars)[0]
        return super().logp(vars, jacobian, sum)

    @cached_property
    def _density(self) -> Op:
        (graph,) = stabilised([super().logp(jacobian=False)], check_bounds=self.check_bounds)
        return _WithGradient(graph, self.value_vars, self.data_vars)

    @cached_property
    def unobserved_value_vars(self) -> list[Array]:
        return super().unobserved_value_vars

    def compile_fn(self, outs: Any, **options: Any) -> Any:
        if outs is self.unobserved_value_vars:
            return self._unobserved_values
        return super().compile_fn(outs, **options)

    @cached_property
    def _unobserved_values(self) -> Any:
        options = {"point_fn": False, "on_unused_input": "ignore", "mode": interpreted_mode()}
        return super().compile_fn(self.unobserved_value_vars, inputs=self.value_vars, **options)
