"""Evaluate a log density and its derivatives for many problems, or at many points, in one pass."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from modinf_pymc._backend.cache import LOCK, OBJECTIVES
from modinf_pymc._backend.interpreter import interpret
from modinf_pymc._backend.problem import Problem, used_inputs
from modinf_pymc._backend.structure import ROWS
from modinf_pymc._families._ops import Array

_CELLS = 40_000  # rows in one pass: enough to hide Python's overhead, few enough to stay in the processor's cache

type Function = Callable[..., list[np.ndarray]]


class _Compiled:
    """The value, the gradient and the Hessian times a vector, each built when it is first needed."""

    def __init__(self, problem: Problem) -> None:
        import pytensor.tensor as pt

        self.u = pt.tensor("u", shape=(None,) * problem.stackable + (problem.dim,))
        tensors = problem.tensors(list(problem.inputs), stacked=problem.stackable)
        self.output = problem.log_density(self.u, tensors)
        self.inputs = used_inputs(tensors, [self.output])
        self.value = interpret([self.u, *self.inputs.values()], [self.output])

    def _derivative(self, output: Array) -> Array:
        import pytensor.tensor as pt

        return pt.grad(output.sum(), self.u, disconnected_inputs="ignore", return_disconnected="zero")

    @cached_property
    def _slope(self) -> Array:
        return self._derivative(self.output)

    @cached_property
    def gradient(self) -> Function:
        with LOCK:
            return interpret([self.u, *self.inputs.values()], [self.output, self._slope])

    @cached_property
    def curvature(self) -> Function:
        from pytensor.gradient import NullTypeGradError

        with LOCK:
            direction = self.u.type("direction")
            try:
                return interpret(
                    [self.u, *self.inputs.values(), direction], [self._derivative(self._slope * direction)]
                )
            except (NotImplementedError, NullTypeGradError):
                return self._differenced

    def _differenced(self, u: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        """Stand in for an operation in a user's graph that has no second derivative."""
        *inputs, direction = rest
        step = 1e-5 * np.maximum(np.abs(u * direction).sum(axis=-1, keepdims=True), 1e-2)
        ahead, behind = (self.gradient(u + sign * step * direction, *inputs)[1] for sign in (1, -1))
        return [(ahead - behind) / (2 * step)]


def _stacked(key: str, arrays: list[np.ndarray]) -> np.ndarray:
    """Stack inputs. Short ones are padded with their first row, which then gets weight 0."""
    if not key.startswith(ROWS) or len({len(array) for array in arrays}) == 1:
        return np.array(arrays)
    out = np.empty((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0 if key.endswith(".weight") else array[0]
    return out


class Stack:
    """Problems of one structure. Methods take a point in each row of `u`, and `which` problem each belongs to.

    Points may leave out the coordinates of latent variables, which are then held at their starts.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._first = first = problems[0]
        self._compiled = OBJECTIVES.get(first.key, lambda: _Compiled(first))
        self._single = len(problems) == 1
        self._inputs = {
            key: first.inputs[key][None] if self._single else _stacked(key, [item.inputs[key] for item in problems])
            for key in self._compiled.inputs
        }
        self._constants = np.array([problem.constant for problem in problems])
        self._size = max(1, _CELLS // max(first.dim, *(item.n_rows for item in problems))) if first.stackable else 1

    def control(self, **values: float) -> None:
        """Set inputs that are the same for every problem, such as ``smooth``."""
        self._inputs |= {key: np.full_like(self._inputs[key], v) for key, v in values.items() if key in self._inputs}

    def _run(self, function: Function, u: np.ndarray, which: np.ndarray | None, *extra: np.ndarray) -> list[np.ndarray]:
        if (given := u.shape[1]) < self._first.dim:
            u = np.hstack([u, np.broadcast_to(self._first.starts[0, given:], (len(u), self._first.dim - given))])
        parts = []
        for start in range(0, len(u), self._size):
            part = slice(start, start + self._size)
            points = u[part]
            if self._single:
                inputs = [np.broadcast_to(value, (len(points), *value.shape[1:])) for value in self._inputs.values()]
            else:
                inputs = [value[part if which is None else which[part]] for value in self._inputs.values()]
            arguments = [points, *inputs, *(item[part] for item in extra)]
            if self._first.stackable:
                parts.append(function(*arguments))
            else:
                parts.append([result[None] for result in function(*(item[0] for item in arguments))])
        results = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        return [result if result.ndim == 1 else result[:, :given] for result in results]

    def _constant(self, which: np.ndarray | None) -> np.ndarray:
        return self._constants if which is None or self._single else self._constants[which]

    def value(self, u: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Give the log density."""
        return self._run(self._compiled.value, u, which)[0] + self._constant(which)

    def gradient(self, u: np.ndarray, which: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give the log density and its gradient."""
        value, gradient = self._run(self._compiled.gradient, u, which)
        return value + self._constant(which), gradient

    def information(self, u: np.ndarray, which: np.ndarray | None = None) -> np.ndarray:
        """Give minus the Hessian."""
        count, dim = u.shape
        owners = np.repeat(np.arange(count) if which is None else which, dim)
        directions = np.tile(np.eye(dim, self._first.dim), (count, 1))
        (columns,) = self._run(self._compiled.curvature, np.repeat(u, dim, axis=0), owners, directions)
        hessian = columns.reshape(count, dim, dim)
        return -(hessian + hessian.swapaxes(1, 2)) / 2
