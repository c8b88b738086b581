"""The rows' log densities given their group effects, and the derivatives of those, from the PyMC model's graph.

Effects reach a row only through the `shifts` that they add to its linear predictors: an array of points by
parameters by rows. Rows are independent given those, so the derivative of a sum is that of each row by its own shift.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.rewrites import stabilised
from modinf_pymc._backend.graph import Inputs, joined, split
from modinf_pymc._backend.marginal.graph import MarginalGraph
from modinf_pymc._data.distribution import VALID
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array


def _gradient(terms: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    total = pt.add(*(term.sum() for term in terms), np.float64(0))
    return pt.grad(total, list(inputs), disconnected_inputs="ignore", return_disconnected="zero")


def _vectors(count: int) -> list[Array]:
    return [pt.dvector() for _ in range(count)]


def _each(array: np.ndarray) -> list[np.ndarray]:
    """Take an array apart, into arrays of points by rows."""
    return list(array.reshape(len(array), -1, array.shape[-1]).swapaxes(0, 1))


class RowDensity:
    """Functions of points `u` in the model's coordinates, for all problems of one structure."""

    def __init__(self, graph: MarginalGraph, parameters: Sequence[str]) -> None:
        model, conditional = graph.model, graph.conditional
        self._coordinates, self._shifts = list(model.value_vars), _vectors(len(parameters))
        self._shapes = [variable.type.shape for variable in self._coordinates]
        self._data = {key: variable.type() for key, variable in graph.data.items()}
        (terms,) = model.logp([graph.observed], sum=False)
        if conditional.link_bounds:
            terms = pt.where(model.replace_rvs_by_values([conditional.parameters[VALID]])[0], terms, -np.inf)
        inputs = {old: self._data[key] for key, old in graph.data.items()}
        for name, shift in zip(parameters, self._shifts, strict=True):
            inputs[graph.data[Key("offset", name)]] += shift
        terms, *self._roots = graph_replace([terms, *model.replace_rvs_by_values(graph.roots)], inputs, strict=False)
        (self._terms,) = stabilised([terms], check_bounds=False)
        self._slopes = _gradient([self._terms], self._shifts)
        self._weights = [-second for slope in self._slopes for second in _gradient([slope], self._shifts)]

    def _function(self, outputs: Sequence[Array], *further: Sequence[Array]) -> BatchedFunction:
        return BatchedFunction(outputs, [*self._coordinates, *itertools.chain(*further)], self._data)

    def _call(self, function: BatchedFunction, u: np.ndarray, data: Inputs, *further: np.ndarray) -> list[np.ndarray]:
        return function.at(
            [*split(u, self._shapes), *(part for array in further for part in _each(array))], data, len(u)
        )

    @cached_property
    def _root_functions(self) -> tuple[BatchedFunction, BatchedFunction]:
        with working_on_graphs():
            by_roots = [pt.dmatrix() for _ in self._roots]
            products = [root * by_root for root, by_root in zip(self._roots, by_roots, strict=True)]
            return self._function(self._roots), self._function(_gradient(products, self._coordinates), by_roots)

    def roots(self, u: np.ndarray, data: Inputs) -> list[np.ndarray]:
        """Give a root of each group term's covariance."""
        return self._call(self._root_functions[0], u, data)

    def through_roots(self, u: np.ndarray, data: Inputs, by_roots: Sequence[np.ndarray]) -> np.ndarray:
        """Turn derivatives by the roots into those by the coordinates."""
        return joined(self._root_functions[1].at([*split(u, self._shapes), *by_roots], data, len(u)), (len(u),))

    @cached_property
    def _value(self) -> BatchedFunction:
        with working_on_graphs():
            return self._function([self._terms], self._shifts)

    def value(self, u: np.ndarray, data: Inputs, shifts: np.ndarray) -> np.ndarray:
        """Give each row's log density."""
        return self._call(self._value, u, data, shifts)[0]

    @cached_property
    def _expansion(self) -> BatchedFunction:
        with working_on_graphs():
            return self._function([self._terms, *self._slopes, *self._weights], self._shifts)

    def expansion(self, u: np.ndarray, data: Inputs, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each row's log density, its slopes in the shifts, and its weights: minus the second derivatives."""
        (count, order, n), (terms, *rest) = shifts.shape, self._call(self._expansion, u, data, shifts)
        return terms, np.stack(rest[:order], axis=1), np.stack(rest[order:], axis=1).reshape(count, order, order, n)

    @cached_property
    def _averaged(self) -> BatchedFunction:
        with working_on_graphs():
            shares = pt.dvector()
            slopes = _gradient([shares * self._terms], [*self._shifts, *self._coordinates])
            return self._function(slopes, self._shifts, [shares])

    def weighted_gradient(
        self, u: np.ndarray, data: Inputs, shifts: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate the sum of the log densities times `shares`, by the coordinates and by the shifts."""
        slopes, order = self._call(self._averaged, u, data, shifts, shares), len(self._shifts)
        return joined(slopes[order:], (len(u),)), np.stack(slopes[:order], axis=1)

    @cached_property
    def _mixed(self) -> BatchedFunction:
        with working_on_graphs():
            moves = _vectors(len(self._shifts))
            moving = [move * slope for move, slope in zip(moves, self._slopes, strict=True)]
            return self._function(_gradient(moving, self._coordinates), self._shifts, moves)

    def mixed_gradient(self, u: np.ndarray, data: Inputs, shifts: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Differentiate the slopes in the shifts, times `moves`, by the coordinates."""
        return joined(self._call(self._mixed, u, data, shifts, moves), (len(u),))

    def _volume(self, variances: Sequence[Array]) -> list[Array]:
        """Give terms with the derivatives of minus half the log determinant, at these variances of the shifts."""
        return [-variance * weight / 2 for variance, weight in zip(variances, self._weights, strict=True)]

    @cached_property
    def _skewness(self) -> BatchedFunction:
        with working_on_graphs():
            variances = _vectors(len(self._weights))
            return self._function(_gradient(self._volume(variances), self._shifts), self._shifts, variances)

    def skewness(self, u: np.ndarray, data: Inputs, shifts: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Differentiate minus half the log determinant by the shifts."""
        return np.stack(self._call(self._skewness, u, data, shifts, variances), axis=1)

    @cached_property
    def _laplace(self) -> BatchedFunction:
        with working_on_graphs():
            variances, moves = _vectors(len(self._weights)), _vectors(len(self._shifts))
            moving = [move * slope for move, slope in zip(moves, self._slopes, strict=True)]
            slopes = _gradient([self._terms, *self._volume(variances), *moving], self._coordinates)
            return self._function(slopes, self._shifts, variances, moves)

    def laplace_gradient(
        self, u: np.ndarray, data: Inputs, shifts: np.ndarray, variances: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """Differentiate by the coordinates: log densities, less half the log determinant, plus slopes times `moves`."""
        return joined(self._call(self._laplace, u, data, shifts, variances, moves), (len(u),))
