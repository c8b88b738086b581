"""Build the PyMC model of a spec. This is its only definition: every fit, score and prediction comes from it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.reusable import ReusableModel
from modinf_pymc._backend.graph import OBSERVED, ModelGraph, call_penalty
from modinf_pymc._backend.spec.structure import Argument, Formulation, Positions, Whitened
from modinf_pymc._backend.spec.variables import Variables
from modinf_pymc._data.components import locations_of
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import VALID
from modinf_pymc._data.rows import Key
from modinf_pymc._families import Params
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import Array, tensor_ops

PENALTY = Key("penalty")
INSIDE = 0.5  # a value inside every bounded range


@dataclass(frozen=True, eq=False, kw_only=True)
class SpecGraph(ModelGraph):
    """`parameters` are the family's at each row. They depend on the free variables through `reads` alone."""

    parameters: Params
    reads: dict[Array, Positions]


class Likelihood:
    """Computes the family's parameters at each row, and adds the observed variable. `shifts` join the predictors."""

    def __init__(
        self, design: Design, variables: Variables, formulation: Formulation, shifts: Mapping[str, Array]
    ) -> None:
        self.design, self.variables, self.shifts = design, variables, shifts
        self.structure, self.rows = formulation.structure, formulation.rows
        self.reads: dict[Array, Positions] = {}
        self.link_bounds: list[Array] = []

    def read(self, positions: Positions) -> Array:
        vector = self.variables.take(positions)
        self.reads[vector] = positions
        return vector

    def vector(self, numbers: Positions | Whitened | Argument) -> Array:
        if isinstance(numbers, Argument):
            return self.predictor(numbers)
        return self.variables.coordinates[numbers] if isinstance(numbers, Whitened) else self.read(numbers)

    def predictor(self, argument: Argument) -> Array:
        """Sum the terms. One without its arrays, as an offset that no formula has, adds nothing."""
        parts = []
        for contribution, inputs, vectors in argument.summands:
            if all(key in self.rows for key in inputs):
                arrays = [self.variables.input(key) for key in inputs]
                parts.append(contribution(arrays, [self.vector(own) for own in vectors], tensor_ops()))
        if argument.name in self.shifts:
            parts.append(self.shifts[argument.name])
        return pt.add(*parts) if parts else pt.zeros(1, "float64")

    def within_link_bounds(self, value: Array, support: str) -> Array:
        """Note how far a parameter is inside its range. Outside, the model has no density, and any value will do."""
        low, high = BOUNDS[support]
        self.link_bounds += [value - low] if np.isinf(high) else [value - low, high - value]
        return pt.where((value >= low) & (value <= high), value, INSIDE)

    def parameter(self, argument: Argument) -> dict[str, Array]:
        name = argument.name
        if argument.link is not None:
            found = LINKS[argument.link].apply(name, self.predictor(argument), tensor_ops())
            return {name: self.within_link_bounds(found[name], argument.link_bounds)} if argument.link_bounds else found
        if argument.whitened is not None:
            vector = self.variables.centred(argument.whitened)
        elif argument.positions:
            vector = self.read(argument.positions)
        else:
            return {name: self.variables.input(Key("column", name))}
        return {name: vector[None] if argument.is_vector else vector}

    def parameters(self) -> Params:
        family, components = self.structure.family, []
        for arguments in self.structure.components:
            own = {name: value for argument in arguments for name, value in self.parameter(argument).items()}
            components.append(family.native(own))
        bounds = {key.owner: self.variables.input(key) for key in self.rows if key.kind == "bound"}
        return {**family.joined(components, [self.read((share,)) for share in self.structure.shares]), **bounds}

    def given_past(self, parameters: Params, y: Array) -> Params:
        """Give a normal row's mean and standard deviation, given the residuals of the earlier ones."""
        mu, sigma = parameters["mu"], parameters["sigma"]
        mean, variance = self.variables.given_past(self.structure.serial, (y - mu) / sigma)
        return {**parameters, "mu": mu + sigma * mean, "sigma": sigma * pt.sqrt(variance)}

    def add_observed(self) -> Params:
        """Add the observed variable, and give its parameters."""
        parameters = self.parameters()
        y = self.variables.input(OBSERVED)
        if self.structure.serial:
            parameters = self.given_past(parameters, y)
        others = {
            key.owner: self.variables.input(key) for key in self.rows if key.kind == "response" and key != OBSERVED
        }
        distribution = self.structure.family.distribution({**parameters, **others}, y.shape[:1])
        self.variables.model.register_rv(distribution, _observed_name(self.design, self.variables), observed=y)
        if not self.link_bounds:
            return parameters
        valid = functools.reduce(pt.and_, [link_bound >= 0 for link_bound in self.link_bounds])
        _require(self.variables, "within range", valid)
        return {**parameters, VALID: valid}


def _observed_name(design: Design, variables: Variables) -> str:
    response = design.encoder.response
    name = f"{response.transform}({response.columns[0]})" if response.transform else response.name
    return variables.unused(f"{name}_observed" if name in design.layout.variables else name)


def _require(variables: Variables, name: str, condition: Array) -> None:
    pm.Potential(variables.unused(name), pt.where(pt.all(condition), 0.0, -np.inf))


def _penalty(design: Design, variables: Variables, penalty: float | Callable[[dict[str, Any]], Any]) -> Array:
    """Call a user's function, or give gamma / 2 times the squares of the coefficients, or else of all parameters."""
    layout = design.layout
    if callable(penalty):
        vectors = {
            name: variables.take(layout.positions(own.names)) for name, own in layout.variables.items() if own.coords
        }
        return call_penalty(penalty, {name: variables[i] for name, i in layout.index.items()} | vectors)
    kind = "coefficient" if design.plan.predictors else "parameter"
    own_names = {source: name for name, (source, _) in layout.derived.items()}
    names = [n for name, item in layout.free.items() if item.kind == kind for n in item.entries or [name]]
    penalised = variables.take(layout.positions([own_names.get(name, name) for name in names]))
    return variables.input(PENALTY) / 2 * (penalised**2).sum()


def build(design: Design, formulation: Formulation, *, penalty: Any = None, for_user: bool = False) -> SpecGraph:
    """Build a model. One `for_user` has its priors' numbers as constants, and keeps PyMC's checks of parameters."""
    structure, kind = formulation.structure, pm.Model if for_user else ReusableModel
    with working_on_graphs(), kind(model=None, check_bounds=for_user) as model:
        variables = Variables(design, formulation, frozen=for_user)
        likelihood = Likelihood(design, variables, formulation, {})
        parameters = likelihood.add_observed()
        if structure.ordered:
            row = variables.input(Key("average row"))
            places = locations_of(
                design, lambda names: variables.take(design.layout.positions(names)), row, tensor_ops()
            )
            _require(variables, "order", places[:-1] <= places[1:])
        if penalty is not None:
            pm.Potential(variables.unused("log penalty"), -_penalty(design, variables, penalty))
    return SpecGraph(
        model,
        variables.data,
        variables.values,
        variables.free_values,
        likelihood.link_bounds,
        designs=()
        if likelihood.link_bounds or structure.serial
        else [key for key in formulation.rows if key.kind == "whitened"],
        parameters=parameters,
        reads=likelihood.reads,
    )
