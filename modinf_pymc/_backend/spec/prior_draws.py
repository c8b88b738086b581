"""Draws from a spec's prior, by the random variables of its PyMC model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from scipy import stats

from modinf_pymc._backend.cache import OBJECTIVES, working_on_graphs
from modinf_pymc._backend.compiled.interpreter import interpreted_mode
from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.spec.formulate import on_user_scale
from modinf_pymc._backend.spec.structure import Formulation
from modinf_pymc._backend.spec.variables import Variables
from modinf_pymc._data.components import exchangeable, is_ordered, relabelled
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Rows
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._spec.prior import make_prior
from modinf_pymc.errors import SpecError

NEVER_ORDERED = "These priors almost never put the components in order of location. Give component 0 the lowest."


def _many(x: Any, drawn: dict[Any, Any], size: int) -> Any:
    """Give a random variable a first axis of draws, in which each reads the same draw of its parents."""
    parents = {other: drawn[other] for other in ancestors([x]) if other in drawn}
    if not parents:
        return change_dist_size(x, size, expand=True)
    op = x.owner.op
    if isinstance(op, pm.SymbolicRandomVariable):  # PyTensor cannot vectorise these
        return op.rebuild_rv(*vectorize_graph(list(op.dist_params(x.owner)), parents), size=size)
    return vectorize_graph(x, parents)


def _sampler(design: Design, formulation: Formulation, size: int) -> Callable[[Inputs, int], np.ndarray]:
    """Compile what `pm.draw` would, but once for all models of one structure, and for all the draws in one call."""
    with pm.Model(model=None) as model:
        variables = Variables(design, formulation, frozen=False)
    drawn: dict[Any, Any] = {}
    for x in model.free_RVs:
        drawn[x] = _many(x, drawn, size)
    values = vectorize_graph(variables.values, drawn)
    function = pm.compile([], values, mode=interpreted_mode())
    data, generators = variables.data, find_rng_nodes([values])

    def draw(constants: Inputs, seed: int) -> np.ndarray:
        for key, variable in data.items():
            variable.set_value(constants[key])
        reseed_rngs(generators, seed)
        return function()

    return draw


def _invalid_prior(design: Design, names: list[str]) -> SpecError:
    subject = " or ".join(f"{design.priors[name].text!r} for {name!r}" for name in names)
    return SpecError(f"The prior {subject} is not valid for all values of those it reads.")


def unordered_draws(design: Design, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the reported values from the priors as they are written, one draw a row."""
    layout, joint = design.layout, {name: prior.joint for name, prior in design.priors.items() if prior.joint}
    if joint:  # PyMC draws from no potential, so these get stand-ins, and are then drawn again
        stand_ins = {name: make_prior("LKJCorr" if layout.free[name].entries else "HalfNormal", 1) for name in joint}
        values = unordered_draws(replace(design, inherited={**design.priors, **stand_ins}), size, rng)
        nu, scale = next(iter(joint.values())).values().values()
        covariances = stats.invwishart(nu, np.linalg.inv(scale)).rvs(size, rng).reshape(size, *scale.shape)
        sds, (i, j) = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)), np.triu_indices(len(scale), 1)
        places = layout.positions([entry for name in joint for entry in layout.free[name].entries or [name]])
        values[:, list(places)] = np.hstack([sds, covariances[:, i, j] / sds[:, i] / sds[:, j]])
        return values
    formulation = on_user_scale(design, Rows(0), priors=True)
    dependent = [name for name, prior in design.priors.items() if prior.names]
    values = np.empty((size, len(layout.names)))
    with working_on_graphs():
        draw = OBJECTIVES.get((formulation.structure, "prior", size), lambda: _sampler(design, formulation, size))
        try:
            values[:] = draw(formulation.constants, int(rng.integers(2**63)))
        except ValueError as error:  # a generator has refused its arguments
            raise _invalid_prior(design, dependent) from error
    for name in dependent:
        low, high = BOUNDS[layout.free[name].support]
        own = values[:, layout.index[name]]
        if not ((own >= low) & (own <= high)).all():
            raise _invalid_prior(design, [name])
    for item in layout.free.values():
        if item.support == "ordered":  # PyMC's draws ignore the transform that orders them
            positions = list(layout.positions(item.entries))
            values[:, positions] = np.sort(values[:, positions], axis=1)
    if (term := design.encoder.learnt.serial) and term.is_latent:  # and the potential that correlates these
        white, phi = values[:, -len(term.time) :], layout.getter(values)(term.coefficients)
        white[:] = term.past.continued(phi, np.zeros_like, term.series + term.n_series, term.time, white)
    return values


def log_share(hits: np.ndarray) -> tuple[float, float]:
    """Give the log of the share of prior draws that are in order, and its standard error."""
    if not hits.any():
        raise SpecError(NEVER_ORDERED)
    return float(np.log(hits.mean())), float(np.sqrt((1 - hits.mean()) / hits.sum()))


def log_ordered_mass(design: Design, rng: np.random.Generator) -> tuple[float, float]:
    """Give the log of the prior probability that the components are in order, and its standard error."""
    if exchangeable(design):
        return -math.lgamma(design.plan.components + 1), 0.0
    return log_share(is_ordered(design, unordered_draws(design, 200_000, rng)))


def draw_from_prior(design: Design, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the prior. A mixture's is that of its ordered components."""
    values = unordered_draws(design, size, rng)
    if design.plan.components == 1:
        return values
    if exchangeable(design):
        return relabelled(design, values)
    kept = values[is_ordered(design, values)]
    for _ in range(200):
        if len(kept) >= size:
            return kept[:size]
        values = unordered_draws(design, size, rng)
        kept = np.concatenate([kept, values[is_ordered(design, values)]])
    raise SpecError(NEVER_ORDERED)
