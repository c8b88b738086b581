"""The PyMC model of the parameters that are left when group effects are integrated out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.graph import Inputs, ModelGraph
from modinf_pymc._backend.marginal.covariance import Covariance
from modinf_pymc._backend.spec.build import SpecGraph
from modinf_pymc._families._ops import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginalGraph(ModelGraph):
    """`conditional` is the same model with its own values. `roots` are those of each group term's covariance."""

    conditional: SpecGraph
    roots: list[Array]


def _substituted(vector: Array, changes: Mapping[int, Array]) -> Array:
    """Replace some entries, each run of the others being one slice."""
    size, pieces, start = vector.type.shape[0], [], 0
    for position in sorted(changes):
        pieces += [vector[start:position], changes[position][None]]
        start = position + 1
    return pt.specify_shape(pt.concatenate([*pieces, vector[start:]]), size)


def with_covariances(graph: SpecGraph, terms: Sequence[Covariance], constants: Inputs) -> MarginalGraph:
    """Add the group terms' covariances, and the `constants` that they read, to the model of the rows given effects."""
    with working_on_graphs(), graph.model:
        data = {key: pm.Data(f"{key.kind} [{key.owner}]", value, shape=value.shape) for key, value in constants.items()}
        reported = {place: value for term in terms for place, value in term.reported(graph.values, data).items()}
        values, roots = _substituted(graph.values, reported), [term.root(graph.values, data) for term in terms]

    def free_values(values: Array) -> list[Array]:
        numbers = {place: value for term in terms for place, value in term.numbers(values, data).items()}
        return graph.free_values(_substituted(values, numbers))

    return MarginalGraph(graph.model, {**graph.data, **data}, values, free_values, conditional=graph, roots=roots)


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
