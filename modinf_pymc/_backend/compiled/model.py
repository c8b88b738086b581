"""The functions of one PyMC model: its log density with derivatives, and the maps to and from its coordinates.

Coordinates are the model's value variables side by side. Its `pm.Data` become arguments, so one compiled model
serves every problem of its structure, and keeps none of their numbers.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import graph_replace
from pytensor.graph.utils import MethodNotDefined

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.predictors import Predictor, linear_predictors, only_through
from modinf_pymc._backend.compiled.rewrites import as_tensor, lowered, softened, stabilised
from modinf_pymc._backend.graph import CONTROLS, Inputs, ModelGraph, joined, split
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array

NO_DERIVATIVE = (NotImplementedError, NullTypeGradError, MethodNotDefined)


def gradient_of(output: Array, inputs: Sequence[Array]) -> list[Array]:
    """Differentiate a scalar graph. An input that it does not read gets zeros."""
    return pt.grad(output, list(inputs), disconnected_inputs="ignore", return_disconnected="zero")


def _dot(left: Sequence[Array], right: Sequence[Array]) -> Array:
    return pt.add(*((a * b).sum() for a, b in zip(left, right, strict=True)), np.float64(0))


class CompiledModel:
    """Each function is made when it is first needed."""

    def __init__(self, graph: ModelGraph, *, jacobian: bool, kinked: bool) -> None:
        model = graph.model
        self._coordinates, self._check_bounds = list(model.value_vars), model.check_bounds
        self.shapes = [variable.type.shape for variable in self._coordinates]
        self._dim = sum(math.prod(shape) for shape in self.shapes)
        self._data = {key: variable.type() for key, variable in graph.data.items()}
        self._data |= {Key("control", name): pt.dscalar(name) for name in CONTROLS}
        self._reported = graph.values.type()
        free = graph.free_values(self._reported)
        outputs = [*self._objective(graph, jacobian, kinked), *model.replace_rvs_by_values([graph.values])]
        outputs += [*free, *self._unconstrained(graph, free)]
        if graph.data:
            outputs = graph_replace(outputs, {old: self._data[key] for key, old in graph.data.items()}, strict=False)
        self._density, self._likelihood, self._values, *inverses = lowered(outputs)
        self._free, self._inverse = inverses[: len(free)], inverses[len(free) :]
        self._designs = {key: self._data[key] for key in graph.designs}

    def _objective(self, graph: ModelGraph, jacobian: bool, kinked: bool) -> tuple[Array, Array]:
        """Give the log density, and the rows' terms in it."""
        model, (smooth, expected, barrier) = graph.model, (self._data[Key("control", name)] for name in CONTROLS)
        variables = list(dict.fromkeys([graph.likelihood, *model.free_RVs, *model.potentials]))
        terms = list(map(as_tensor, model.logp(variables, jacobian=jacobian, sum=False)))
        if kinked:
            terms = [softened(term, smooth, expected, likelihood=i == 0) for i, term in enumerate(terms)]
        if graph.link_bounds:
            link_bounds = model.replace_rvs_by_values(graph.link_bounds)
            terms += [barrier * pt.log(pt.where(barrier > 0, link_bound, 1.0)) for link_bound in link_bounds]
        return pt.add(*(term.sum() for term in terms), np.float64(0)), terms[0]

    @staticmethod
    def _unconstrained(graph: ModelGraph, free: list[Array]) -> list[Array]:
        model, outputs = graph.model, []
        for variable, value in zip(model.free_RVs, free, strict=True):
            transform = model.rvs_to_transforms[variable]
            outputs.append(value if transform is None else transform.forward(value, *variable.owner.inputs))
        return graph_replace(outputs, dict(zip(model.free_RVs, free, strict=True)), strict=False) if free else []

    @cached_property
    def _stable_density(self) -> Array:
        return stabilised([self._density], check_bounds=self._check_bounds)[0]

    @cached_property
    def _slopes(self) -> list[Array]:
        return gradient_of(self._stable_density, self._coordinates)

    @cached_property
    def value(self) -> BatchedFunction:
        """The log density."""
        with working_on_graphs():
            return BatchedFunction([self._stable_density], self._coordinates, self._data)

    @cached_property
    def gradient(self) -> BatchedFunction:
        """The log density, and its derivative by each value variable."""
        with working_on_graphs():
            return BatchedFunction([self._stable_density, *self._slopes], self._coordinates, self._data)

    @cached_property
    def curvature(self) -> BatchedFunction | None:
        """The Hessian times directions, at one point a problem. None where PyTensor lacks a second derivative."""
        with working_on_graphs():
            directions = [variable.type() for variable in self._coordinates]
            try:
                products = gradient_of(_dot(self._slopes, directions), self._coordinates)
            except NO_DERIVATIVE:
                return None
            return BatchedFunction(products, directions, self._data, fixed=self._coordinates)

    @cached_property
    def _predictors(self) -> list[Predictor]:
        written = linear_predictors(self._likelihood, self._designs, self._coordinates)
        if not written or not only_through(self._likelihood, written):
            return []
        return linear_predictors(self._stable_density, self._designs, self._coordinates)

    @cached_property
    def coefficients(self) -> dict[Key, slice]:
        """The coordinates that each design matrix multiplies, in their order."""
        places = dict(zip(self._coordinates, split(np.arange(self._dim), self.shapes), strict=True))
        blocks = {own.key: places[own.coefficients] for own in self._predictors}
        return {key: slice(block[0], block[-1] + 1) for key, block in blocks.items()}

    @cached_property
    def row_curvature(self) -> BatchedFunction | None:
        """Each row's Hessian in the linear predictors, times a direction among them. None if there are no such."""
        with working_on_graphs():
            if not (products := [own.product for own in self._predictors]):
                return None
            direction = pt.tensor(dtype="float64", shape=(len(products),))
            try:
                slopes = gradient_of(self._stable_density, products)
                seconds = gradient_of(_dot(slopes, list(direction)), products)
            except NO_DERIVATIVE:
                return None
            return BatchedFunction(seconds, [direction], self._data, fixed=self._coordinates)

    def _map(self, outputs: Sequence[Array], points: Sequence[Array]) -> BatchedFunction:
        with working_on_graphs():
            return BatchedFunction(outputs, points, self._data)

    @cached_property
    def to_values(self) -> BatchedFunction:
        """The reported values at coordinates."""
        return self._map([self._values], self._coordinates)

    @cached_property
    def to_coordinates(self) -> BatchedFunction:
        """The coordinates of reported values."""
        return self._map(self._inverse, [self._reported])

    @cached_property
    def _to_free(self) -> BatchedFunction:
        return self._map(self._free, [self._reported])

    @cached_property
    def pullback(self) -> BatchedFunction:
        """The derivatives by the coordinates of a direction among the reported values."""
        with working_on_graphs():
            direction = self._reported.type()
            slopes = gradient_of(_dot([self._values], [direction]), self._coordinates)
        return self._map(slopes, [direction, *self._coordinates])

    def constrain(self, u: np.ndarray, data: Inputs) -> np.ndarray:
        """Give the reported values at each row of coordinates."""
        return np.array(self.to_values.at(split(u, self.shapes), data, len(u))[0])

    def unconstrain(self, values: np.ndarray, data: Inputs) -> np.ndarray:
        """Give the coordinates of each row of reported values."""
        return joined(self.to_coordinates.at([values], data, len(values)), (len(values),))

    def free_values(self, values: np.ndarray, data: Inputs) -> list[np.ndarray]:
        """Give the value of each free variable, from one vector of reported values."""
        return [part[0] for part in self._to_free.at([values[None]], data, 1)]

    def jacobian(self, u: np.ndarray, data: Inputs) -> np.ndarray:
        """Give the derivative of each reported value by each coordinate, at one point."""
        size = self._reported.type.shape[0]
        points = [np.eye(size), *split(np.tile(u, (size, 1)), self.shapes)]
        return joined(self.pullback.at(points, data, size), (size,))
