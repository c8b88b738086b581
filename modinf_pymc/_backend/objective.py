"""Evaluate a log density and its derivatives for many problems, or at many points, in one pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import CONTROLS, WEIGHT, joined, split
from modinf_pymc._backend.hessian import by_differences, by_products, by_rows, if_smooth
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._backend.stack import Stack
from modinf_pymc._data.rows import Key

CELLS = 40_000  # rows in one pass: enough to hide Python's overhead, few enough to stay in the processor's cache
FEW_COLUMNS = 3  # up to here, a pass for each column is as quick as one pass for all
COLUMNS_A_DIRECTION = 16  # a wide design is read once for one direction in this many, however long it is
CONTROL_KEYS = [Key("control", name) for name in CONTROLS]


class Objective:
    """Problems of one structure. Methods take a point in each row of `u`, and `which` problem each belongs to.

    Points may leave out the coordinates of latent variables, which are then held at their starts. With `weights`,
    one problem stands for many, which count its rows as the rows of `weights` say.
    """

    def __init__(self, problems: Sequence[Problem], weights: np.ndarray | None = None) -> None:
        self._first = first = problems[0]
        self._compiled, self._single = first.compiled, len(problems) == 1 and weights is None
        self._stack = Stack(problems)
        self._integrals = [problem.integral for problem in problems if problem.integral]
        self._units = np.array([problem.unit for problem in problems if problem.integral])
        self._is_all_integral = bool(self._integrals) and first.target == ML  # flat priors add nothing
        self._constants = np.array([problem.constant for problem in problems])
        if weights is not None:
            self._stack.inputs[WEIGHT], self._constants = weights, np.repeat(self._constants, len(weights))
        self.control(**dict.fromkeys(CONTROLS, 0.0))
        self._points_a_pass = max(1, CELLS // max(first.dim, *(problem.n_rows for problem in problems)))

    def control(self, **values: float) -> None:
        """Set ``smooth``, ``expected`` or ``barrier``, for every problem."""
        self._stack.inputs |= {Key("control", name): np.full(1, value) for name, value in values.items()}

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
            data = self._stack.data(function.keys, own)
            outputs = function(points.shape[:2], split(points, self._compiled.shapes), data)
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
            units = self._units[owners]
            hessian += if_smooth(by_differences(self._integrated, u, owners, units), units)
        return -(hessian + hessian.swapaxes(1, 2)) / 2

    def _own_hessian(self, u: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Differences stand in where an operation has no second derivative, or latent variables make it a guide."""
        is_whole = u.shape[1] == self._first.dim
        if is_whole and u.shape[1] > max(self._points_a_pass, FEW_COLUMNS) and self._compiled.row_curvature:
            return np.array([self._hessian_by_rows(point, owner) for point, owner in zip(u, owners, strict=True)])
        if is_whole and self._compiled.curvature:
            return self._hessians_by_products(u, owners)
        return by_differences(partial(self._evaluate, self._compiled.gradient), u, owners, 1.0)

    def _hessian_by_rows(self, u: np.ndarray, owner: int) -> np.ndarray:
        first, data = self._first, self._stack.data([*self._first.inputs, *CONTROL_KEYS], np.array([owner]))
        return by_rows(self._compiled, u, data, first.rows, self._points_a_pass, has_priors=first.target != ML)

    def _hessians_by_products(self, u: np.ndarray, owners: np.ndarray) -> np.ndarray:
        dim, keys = u.shape[1], self._compiled.curvature.keys
        n_directions = min(dim, max(self._points_a_pass, dim // COLUMNS_A_DIRECTION))
        n_points = max(1, self._points_a_pass // n_directions)
        hessians = np.empty((len(u), dim, dim))
        for first in range(0, len(u), n_points):
            some = slice(first, first + n_points)
            data = self._stack.data(keys, owners[some])
            hessians[some] = by_products(self._compiled, u[some], data, np.arange(dim), n_directions)
        return hessians
