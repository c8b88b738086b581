"""Put an integral over latent variables into the PyMC model of the parameters that remain."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._families._ops import Array


class _LogLikelihood(Op):
    """A log-likelihood with its gradient, from a function of points that gives both."""

    def __init__(self, function: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> None:
        self._function = function

    def make_node(self, point: Array) -> Apply:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Any) -> None:
        value, gradient = self._function(inputs[0][None])
        outputs[0][0], outputs[1][0] = np.asarray(value[0]), gradient[0]

    def pullback(self, inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        return [cotangents[0] * outputs[1]]


def add_likelihood(model: Any, function: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> None:
    """Add the marginal log-likelihood, a `function` of the model's coordinates, as a potential."""
    with working_on_graphs(), model:
        point = pt.concatenate([pt.zeros(0, "float64"), *(variable.ravel() for variable in model.value_vars)])
        pm.Potential("marginal log-likelihood [all rows]", _LogLikelihood(function)(point)[0])
