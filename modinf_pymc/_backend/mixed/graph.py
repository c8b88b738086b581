"""The PyMC models of a design with group effects: the joint one, and that of the parameters which remain."""

from collections.abc import Mapping, Sequence

import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.graph import Inputs, ModelGraph
from modinf_pymc._backend.latent.density import JointModel
from modinf_pymc._backend.latent.sparse import Pattern
from modinf_pymc._backend.mixed.covariance import Covariance
from modinf_pymc._backend.spec.build import Likelihood
from modinf_pymc._backend.spec.structure import Formulation
from modinf_pymc._backend.spec.variables import Variables
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import VALID
from modinf_pymc._data.rows import keys_of
from modinf_pymc._families._ops import Array, tensor_ops


def joint_model(
    design: Design, formulation: Formulation, covariances: Sequence[Covariance], pattern: Pattern
) -> JointModel:
    """Build the model with each level's effects as a root of their covariance times standard normal variables."""
    with working_on_graphs(), pm.Model(model=None, check_bounds=False) as model:
        variables = Variables(design, formulation, frozen=False)
        constants = {key: variables.input(key) for key in formulation.constants}
        roots = [own.root(variables.values, constants) for own in covariances]
        z = pm.Normal(variables.unused("standardised effects"), shape=pattern.size)
        shifts: dict[str, Array] = {}
        for term, places, root in zip(design.encoder.groupings, pattern.places, roots, strict=True):
            effects = root @ z[places.T]
            arrays = [variables.input(key) for key in keys_of(term)]
            shift = term.contribution(arrays, [effects[c] for c in range(places.shape[1])], tensor_ops())
            shifts[term.parameter] = shifts[term.parameter] + shift if term.parameter in shifts else shift
        parameters = Likelihood(design, variables, formulation, shifts).add_observed()
    return JointModel(model, variables.data, z, list(shifts.values()), roots, parameters.get(VALID))


def _substituted(vector: Array, changes: Mapping[int, Array]) -> Array:
    """Replace some entries, each run of the others being one slice."""
    size, pieces, start = vector.type.shape[0], [], 0
    for position in sorted(changes):
        pieces += [vector[start:position], changes[position][None]]
        start = position + 1
    return pt.specify_shape(pt.concatenate([*pieces, vector[start:]]), size)


def with_covariances(graph: ModelGraph, terms: Sequence[Covariance], constants: Inputs) -> ModelGraph:
    """Have a model report the group terms' covariances, and add the `constants` that those read."""
    with working_on_graphs(), graph.model:
        data = {key: pm.Data(f"{key.kind} [{key.owner}]", value, shape=value.shape) for key, value in constants.items()}
        reported = {place: value for term in terms for place, value in term.reported(graph.values, data).items()}
        values = _substituted(graph.values, reported)

    def free_values(values: Array) -> list[Array]:
        numbers = {place: value for term in terms for place, value in term.numbers(values, data).items()}
        return graph.free_values(_substituted(values, numbers))

    return ModelGraph(graph.model, {**graph.data, **data}, values, free_values)
