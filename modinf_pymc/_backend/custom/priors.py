"""Draws from the prior of a `CustomModel`.

A transform such as ``ordered``, or ``log`` on a normal, restricts the prior that is sampled. So does a potential that
is minus infinity outside some region. PyMC's own draws ignore both, so those that fall outside are rejected.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import as_tensor
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.spec.prior_draws import log_share
from modinf_pymc._families._ops import Array
from modinf_pymc.errors import SpecError

LEAST_DRAWS, MAX_DRAWS = 200, 4000
MAX_TRIES = 20_000


def _sample(variables: Sequence[Any], size: int, rng: np.random.Generator) -> list[np.ndarray]:
    try:
        with working_on_graphs():
            return pm.draw(list(variables), size, rng, mode="FAST_COMPILE") if variables else []
    except NotImplementedError as error:
        raise SpecError(
            "This needs draws from the prior, and the model has no way to make them. Give each pm.CustomDist a "
            "`random` or a `dist` function."
        ) from error


def _within_transforms(graph: CustomGraph) -> Array:
    """Give the graph of whether a draw can be reached through the transforms that the user chose."""
    within = pt.as_tensor(np.array(True))
    with working_on_graphs():
        for variable in graph.own_transforms:
            transform = graph.model.rvs_to_transforms[variable]
            arguments = variable.owner.inputs
            again = transform.backward(transform.forward(variable, *arguments), *arguments)
            within &= pt.allclose(as_tensor(again), as_tensor(variable))
    return within


def _too_few(graph: CustomGraph) -> SpecError:
    return SpecError(
        f"Too few draws from the prior of {graph.spec!r} lie where its transforms and potentials allow. Write a bound "
        "with pm.Truncated, and give an ordered variable's entries increasing means."
    )


def prior_draws(graph: CustomGraph, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the reported values, one draw a row."""
    if not graph.shapes:
        return np.empty((1, 0))
    size = min(size, MAX_DRAWS)
    batch = max(size, LEAST_DRAWS) if graph.own_transforms or graph.prior_potentials else size
    potential = pt.add(*(as_tensor(term).sum() for term in graph.prior_potentials), np.float64(0))
    kept: list[np.ndarray] = []
    for _ in range(MAX_TRIES // batch):
        *drawn, within, log_weight = _sample([*graph.shapes, _within_transforms(graph), potential], batch, rng)
        allowed = np.ravel(within & (log_weight > -np.inf))
        if len(np.unique(np.ravel(log_weight)[allowed])) > 1:
            raise SpecError(
                f"{graph.spec!r} has potentials, which could be part of its prior or of its likelihood, so there are "
                "no draws from its prior. Write each as a distribution."
            )
        kept.extend(np.hstack([value.reshape(batch, -1) for value in drawn]).astype(float)[allowed])
        if len(kept) >= size:
            break
    if len(kept) < min(size, LEAST_DRAWS):
        raise _too_few(graph)
    return np.array(kept[:size])


def _is_exchangeable_and_ordered(graph: CustomGraph, variable: Array, rng: np.random.Generator) -> bool:
    transform = graph.model.rvs_to_transforms[variable]
    if getattr(transform, "transform_list", [transform])[-1].name != "ordered":
        return False
    if getattr(transform, "positive", False):
        return False
    return all(np.ptp(value) == 0 for value in _sample(variable.owner.op.dist_params(variable.owner), 1, rng))


def log_prior_mass(graph: CustomGraph, rng: np.random.Generator) -> tuple[float, float]:
    """Give the log of the prior probability that the transforms leave, which PyMC does not divide by, and its error."""
    if all(_is_exchangeable_and_ordered(graph, variable, rng) for variable in graph.own_transforms):
        shapes = [graph.shapes[variable] for variable in graph.own_transforms]
        return -sum(math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) for shape in shapes), 0.0
    (within,) = _sample([_within_transforms(graph)], MAX_TRIES, rng)
    if not within.any():
        raise _too_few(graph)
    return log_share(within)
