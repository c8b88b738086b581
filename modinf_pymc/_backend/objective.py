"""Evaluate a log density and its derivatives for many problems, or at many points, in one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import CONTROLS, WEIGHT, Inputs, joined, split
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._data.rows import Key

CELLS = 40_000  # rows in one pass: enough to hide Python's overhead, few enough to stay in the processor's cache
COLUMNS_A_DIRECTION = 16  # a wide design is read once for one direction in this many, however long it is
DIFFERENCE_STEP = 1e-5  # about the cube root of the rounding error, which suits a central difference
LOPSIDED = 0.1  # the asymmetry of a Hessian by differences, against its diagonal, that no rounding error explains


def _stacked(key: Key, problems: Sequence[Problem]) -> np.ndarray:
    """Stack one input. A problem with fewer rows is padded with its first row, which then gets weight 0."""
    arrays = [problem.inputs[key] for problem in problems]
    if key not in problems[0].rows or len({len(array) for array in arrays}) == 1:
        return np.array(arrays)
    out = np.empty((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0 if key == WEIGHT else array[0]
    return out


def _of_problems(stacked: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Give some problems' entries of an input, with no copy of one that they all share."""
    if len(stacked) > 1:
        return stacked[which, None]
    return stacked[:, None] if len(which) == 1 else np.broadcast_to(stacked[:, None], (len(which), *stacked.shape))


def _differenced(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], u: np.ndarray, owners: np.ndarray, unit: Any
) -> np.ndarray:
    """Give Hessians by central differences. `function` gives a row with the value and the gradient at each point."""
    dim = u.shape[1]
    steps = DIFFERENCE_STEP * np.maximum(np.abs(u), unit)[..., None]
    points = u[:, None] + np.array([1, -1])[:, None, None, None] * steps * np.eye(dim)
    found = function(points.reshape(-1, dim), np.tile(np.repeat(owners, dim), 2))
    ahead, behind = found[:, 1 : 1 + dim].reshape(points.shape)
    return (ahead - behind) / (2 * steps)


def _if_smooth(hessian: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Give NaN, which ends a search, for differences that are far from symmetric: they have straddled a jump."""
    natural = hessian * unit[:, None] * unit[..., None]
    size = np.sqrt(np.abs(np.diagonal(natural, axis1=1, axis2=2)) + 1)
    jumps = (np.abs(natural - natural.mT) > LOPSIDED * size[:, None] * size[..., None]).any(axis=(1, 2))
    return np.where(jumps[:, None, None], np.nan, hessian)


class Objective:
    """Problems of one structure. Methods take a point in each row of `u`, and `which` problem each belongs to.

    Points may leave out the coordinates of latent variables, which are then held at their starts. With `weights`,
    one problem stands for many, which count its rows as the rows of `weights` say.
    """

    def __init__(self, problems: Sequence[Problem], weights: np.ndarray | None = None) -> None:
        self._first = first = problems[0]
        self._compiled, self._single = first.compiled, len(problems) == 1 and weights is None
        self._inputs = {
            key: first.inputs[key][None] if len(problems) == 1 else _stacked(key, problems) for key in first.inputs
        }
        self._integrals = [problem.integral for problem in problems if problem.integral]
        self._units = np.array([problem.unit for problem in problems if problem.integral])
        self._is_all_integral = bool(self._integrals) and first.goal == ML  # flat priors add nothing
        self._constants = np.array([problem.constant for problem in problems])
        if weights is not None:
            self._inputs[WEIGHT], self._constants = weights, np.repeat(self._constants, len(weights))
        self.control(**dict.fromkeys(CONTROLS, 0.0))
        self._points_a_pass = max(1, CELLS // max(first.dim, *(problem.n_rows for problem in problems)))

    def control(self, **values: float) -> None:
        """Set ``smooth``, ``expected`` or ``barrier``, for every problem."""
        self._inputs |= {Key("control", name): np.full(1, value) for name, value in values.items()}

    def _data(self, function: Any, which: np.ndarray) -> Inputs:
        """Give a function's inputs, with one of the problems `which` along the first axis."""
        return {key: _of_problems(self._inputs[key], which) for key in function.keys}

    def _whole(self, u: np.ndarray) -> np.ndarray:
        if u.shape[1] == self._first.dim:
            return u
        return np.hstack([u, np.tile(self._first.starts[0, u.shape[1] :], (len(u), 1))])

    def _owners(self, count: int, which: np.ndarray | None) -> np.ndarray:
        if self._single:
            return np.zeros(count, int)
        return np.arange(count) if which is None else which

    def _evaluate(self, function: Any, u: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Give a row of the function's outputs for each point. The first is the log density."""
        u, parts = self._whole(u), []
        for start in range(0, len(u), self._points_a_pass):
            points, own = u[start : start + self._points_a_pass], owners[start : start + self._points_a_pass]
            points, own = (points[None], own[:1]) if self._single else (points[:, None], own)
            outputs = function(points.shape[:2], split(points, self._compiled.shapes), self._data(function, own))
            parts.append(joined(outputs, (points.shape[0] * points.shape[1],)))
        return np.concatenate(parts)

    def _integrated(self, u: np.ndarray, owners: np.ndarray, *, gradient: bool = True) -> np.ndarray:
        """Give a row of each point's marginal log-likelihood and its gradient."""
        table = np.empty((len(u), 1 + u.shape[1]))
        for owner in np.unique(owners):
            own = owners == owner
            table[own] = np.column_stack(self._integrals[owner].evaluate(u[own], gradient=gradient))
        return table

    def _total(self, u: np.ndarray, which: np.ndarray | None, *, gradient: bool) -> np.ndarray:
        """Give a row of each point's log density and any gradient: the model's own, plus any integral's."""
        owners, table = self._owners(len(u), which), np.zeros((len(u), 1 + u.shape[1]))
        if not self._is_all_integral:
            found = self._evaluate(self._compiled.gradient if gradient else self._compiled.value, u, owners)
            table[:, : found.shape[1]] = found[:, : table.shape[1]]
        if self._integrals:
            table += self._integrated(u, owners, gradient=gradient)
        table[:, 0] += self._constants[owners]
        return table

    def value(self, u: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Give the log density."""
        return self._total(u, which, gradient=False)[:, 0]

    def gradient(self, u: np.ndarray, which: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give the log density and its gradient."""
        table = self._total(u, which, gradient=True)
        return table[:, 0], table[:, 1:]

    def information(self, u: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Give minus the Hessian."""
        owners = self._owners(len(u), which)
        hessian = np.zeros((*u.shape, u.shape[1])) if self._is_all_integral else self._own_hessian(u, owners)
        if self._integrals:
            hessian += _if_smooth(_differenced(self._integrated, u, owners, self._units[owners]), self._units[owners])
        return -(hessian + hessian.swapaxes(1, 2)) / 2

    def _own_hessian(self, u: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Differences stand in where an operation has no second derivative, or latent variables make it a guide."""
        if u.shape[1] == self._first.dim and self._compiled.curvature:
            return self._hessian(u, owners)
        return _differenced(partial(self._evaluate, self._compiled.gradient), u, owners, 1.0)

    def _hessian(self, u: np.ndarray, owners: np.ndarray) -> np.ndarray:
        (count, dim), function, shapes = u.shape, self._compiled.curvature, self._compiled.shapes
        n_directions = min(dim, max(self._points_a_pass, dim // COLUMNS_A_DIRECTION))
        n_points = max(1, self._points_a_pass // n_directions)
        hessian = np.empty((count, dim, dim))
        for first in range(0, count, n_points):
            some = slice(first, first + n_points)
            points, data = split(u[some, None], shapes), self._data(function, owners[some])
            for column in range(0, dim, n_directions):
                axes = np.eye(min(n_directions, dim - column), dim, column)
                directions = np.broadcast_to(axes, (len(u[some]), *axes.shape))
                products = function(directions.shape[:2], [*split(directions, shapes), *points], data)
                hessian[some, column : column + n_directions] = joined(products, directions.shape[:2])
        return hessian
