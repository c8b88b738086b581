"""A count with mean mu."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import COUNTS, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, gamma_tails
from modinf_pymc._families._summaries import Weights, average


class Poisson(Family):
    parameters = (Parameter("mu", "positive"),)
    response = COUNTS
    pymc_name = "Poisson"
    predicted = "mu"
    discrete = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.poisson, {"mu": p["mu"]}

    def recursion(self, p: Params) -> tuple[Array, Array, Array]:
        return np.exp(-p["mu"]), 0.0, p["mu"]

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        return {"mu": average(y, w) or 1 / (len(y) if w is None else w.sum())}

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        return float(y.max())

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return y + 0.5

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return gamma_tails(xp.log(p["mu"]), y + 1, xp)[::-1]


FAMILY = Poisson()
