"""The inputs of many problems of one structure, side by side, and the maps to and from their coordinates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import WEIGHT, Inputs, joined, split
from modinf_pymc._backend.problem import Problem, off_infinity
from modinf_pymc._data.rows import Key


def alike(problems: Sequence[Problem]) -> list[list[int]]:
    """Sort the positions of problems into those that can share a pass: one structure, and a similar size."""
    batches = defaultdict(list)
    for i, problem in enumerate(problems):
        batches[problem.key, problem.n_rows.bit_length()].append(i)
    return list(batches.values())


def _stacked(key: Key, problems: Sequence[Problem]) -> np.ndarray:
    """Stack one input. A problem with fewer rows is padded with its first row, which then gets weight 0."""
    arrays = [problem.inputs[key] for problem in problems]
    if len(arrays) == 1:
        return arrays[0][None]
    if key not in problems[0].rows or len({len(array) for array in arrays}) == 1:
        return np.array(arrays)
    out = np.empty((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)], row[len(array) :] = array, 0 if key == WEIGHT else array[0]
    return out


def _of_problems(stacked: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Give some problems' entries of an input, with no copy of one that they all share."""
    if len(which) == 1:
        return stacked[which[0] if len(stacked) > 1 else 0][None, None]
    if len(stacked) > 1:
        return stacked[which, None]
    return np.broadcast_to(stacked[:, None], (len(which), *stacked.shape))


class Stack:
    """Methods take a point in each row, and `which` problem each belongs to.

    Each array in `inputs` has a first axis of problems, or of length 1. It is stacked when it is first needed.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        self._problems, self._compiled = problems, problems[0].compiled
        self.inputs: dict[Key, np.ndarray] = {}

    def data(self, keys: Iterable[Key], which: np.ndarray) -> Inputs:
        """Give some inputs, with one of the problems `which` along the first axis."""
        for key in set(keys) - self.inputs.keys():
            self.inputs[key] = _stacked(key, self._problems)
        return {key: _of_problems(self.inputs[key], which) for key in keys}

    def _apply(self, function: Any, points: Sequence[np.ndarray], which: np.ndarray) -> np.ndarray:
        lead = points[0].shape[:2]
        return joined(function(lead, points, self.data(function.keys, which)), lead)

    def constrain(self, u: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Give the reported values at coordinates."""
        return self._apply(self._compiled.to_values, split(u[:, None], self._compiled.shapes), which)[:, 0]

    def unconstrain(self, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Give the coordinates of reported values."""
        return off_infinity(self._apply(self._compiled.to_coordinates, [values[:, None]], which)[:, 0])

    def jacobians(self, u: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Give the derivative of each reported value by each coordinate."""
        size = len(self._problems[0].bound.names)
        axes, points = np.tile(np.eye(size), (len(u), 1, 1)), np.repeat(u[:, None], size, axis=1)
        return self._apply(self._compiled.pullback, [axes, *split(points, self._compiled.shapes)], which)
