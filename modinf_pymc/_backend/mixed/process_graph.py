"""The joint PyMC model of a design with smooths or an autoregression, as terms for the general integrator."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.terms import prepared
from modinf_pymc._backend.graph import WEIGHT, Inputs, split
from modinf_pymc._backend.latent.general.density import GraphFunctions
from modinf_pymc._backend.mixed.covariance import Covariance
from modinf_pymc._backend.spec.build import Likelihood
from modinf_pymc._backend.spec.structure import Formulation
from modinf_pymc._backend.spec.variables import Variables
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import VALID
from modinf_pymc._data.layout import Layout
from modinf_pymc._data.rows import keys_of
from modinf_pymc._families._ops import Array, tensor_ops


def _shifts(variables: Variables, joint: Layout, effects: dict[tuple[str, ...], Array]) -> dict[str, Array]:
    """Add up what the latent terms give to each predictor."""
    shifts: dict[str, Array] = {}
    for term, vectors in joint.terms.items():
        if term.is_latent:
            arrays = [variables.input(key) for key in keys_of(term)]
            shift = term.contribution(arrays, [effects[names] for names in vectors], tensor_ops())
            shifts[term.parameter] = shifts.get(term.parameter, 0) + shift
    return shifts


def _log_prior(variables: Variables, design: Design, z: Array, n_states: int) -> Array:
    """All the standardised effects are independent, but for the last ones, where those are the states of a series."""
    size, term = z.type.shape[0], design.encoder.learnt.serial
    independent = pm.logp(pm.Normal.dist(), z[: size - n_states], warn_rvs=False)
    if not n_states or term is None:
        return independent
    states = variables.series_log_density(design.layout.positions(term.coefficients), z[size - n_states :])
    return pt.concatenate([independent, states])


class ProcessGraph:
    """`design` lacks the effects, which the `joint` layout has. Each prior's are a root times its `places` in z."""

    def __init__(
        self,
        design: Design,
        joint: Layout,
        formulation: Formulation,
        covariances: Sequence[Covariance],
        places: Sequence[np.ndarray],
    ) -> None:
        size = max(sum(own.size for own in places), 1)  # REML needs an integral even where nothing is latent
        with pm.Model(model=None, check_bounds=False) as model:
            variables = Variables(design, formulation, frozen=False)
            constants = {key: variables.input(key) for key in formulation.constants}
            roots = [own.root(variables.values, constants) for own in covariances]
            z = pm.Flat(variables.unused("standardised effects"), shape=size)
            effects: dict[Any, Any] = {}
            for prior, own, root in zip(joint.latent, places, roots, strict=True):
                columns = [z[own[0, c] : own[-1, c] + 1 : own.shape[1]] for c in range(own.shape[1])]
                effects |= {
                    names: pt.add(*(root[c, k] * x for k, x in enumerate(columns)))
                    for c, names in enumerate(prior.names)
                }
            n_states = sum(len(own.names[0]) for own in joint.processes if own.kind == "series")
            prior = pm.Potential(
                variables.unused("log density of the effects"), _log_prior(variables, design, z, n_states)
            )
            parameters = Likelihood(design, variables, formulation, _shifts(variables, joint, effects)).add_observed()

        (observed,) = model.observed_RVs
        rows = pm.logp(observed, model.rvs_to_values[observed], warn_rvs=False)
        rows = pt.where(parameters[VALID], rows, -np.inf) if VALID in parameters else rows
        *coordinates, latent = model.value_vars
        shapes = [own.type.shape for own in coordinates]
        u, z = pt.tensor(shape=(sum(map(math.prod, shapes)),)), pt.tensor(shape=(size,))
        inputs = {**formulation.rows, **formulation.constants}
        data = {key: own.type.clone(shape=inputs[key].shape)() for key, own in variables.data.items()}
        replacements = dict(zip(coordinates, split(u, shapes), strict=True)) | {latent: z}
        replacements |= {own: data[key] for key, own in variables.data.items()}
        graphs = model.replace_rvs_by_values([pt.concatenate([rows, prior]), *roots])
        terms, *roots = graph_replace(graphs, replacements, strict=False)
        terms = pt.specify_shape(prepared([terms])[0], len(inputs[WEIGHT]) + size)
        self.functions = GraphFunctions(terms, u, z, data)
        self._roots = BatchedFunction(roots, [u], data) if roots else None

    def roots(self, u: np.ndarray, data: Inputs) -> list[np.ndarray]:
        """Give each prior's root, at the points in the rows of `u`."""
        return self._roots.at([u], data, len(u)) if self._roots else []
