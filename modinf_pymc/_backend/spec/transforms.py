"""PyMC transforms onto the real line, for vectors that PyMC's own do not suit."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from modinf_pymc._families._ops import Array


class Increasing(Transform):
    """An increasing vector, as its entry at `anchor`, and the log of each other entry's gap toward that one.

    PyMC's ``ordered`` is anchored at the first entry, which then drags all the others if the data sends it far.
    """

    name = "increasing"

    def __init__(self, size: int, anchor: int) -> None:
        places = np.arange(size)
        self._is_gap, sides = places != anchor, np.sign(places - anchor)
        on_the_way = (sides[:, None] == sides) & (np.abs(places - anchor)[:, None] >= np.abs(places - anchor))
        self._sums = np.where(self._is_gap, on_the_way * sides, 1.0)  # gives the entries, from the anchor and the gaps
        self._differences = np.linalg.inv(self._sums).round()

    def forward(self, value: Array, *inputs: Array) -> Array:
        steps = value @ self._differences.T
        return pt.where(self._is_gap, pt.log(pt.where(self._is_gap, steps, 1.0)), steps)

    def backward(self, value: Array, *inputs: Array) -> Array:
        return pt.where(self._is_gap, pt.exp(value * self._is_gap), value) @ self._sums.T

    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return value * self._is_gap
