"""The logistic distribution with location mu and scale s."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, logistic_tails
from modinf_pymc._families._summaries import Weights, average, deviation

STANDARD_SD = math.pi / math.sqrt(3)


class Logistic(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("s", "positive", "scale"))
    pymc_name = "Logistic"
    predicted = "mu"
    shifts = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.logistic, {"loc": p["mu"], "scale": p["s"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(t * p["s"] < 1, np.exp(t * p["mu"]) / np.sinc(t * p["s"]), np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w)
        return {"mu": mean, "s": deviation(y, w, known.get("mu", mean)) / STANDARD_SD}

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return logistic_tails((y - p["mu"]) / p["s"], xp)


FAMILY = Logistic()
