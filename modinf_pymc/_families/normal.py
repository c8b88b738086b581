"""The normal distribution with mean mu and standard deviation sigma."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, normal_tails
from modinf_pymc._families._summaries import Weights, average, deviation


class Normal(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("sigma", "positive", "scale"))
    pymc_name = "Normal"
    predicted = "mu"
    shifts = True
    gaussian = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.norm, {"loc": p["mu"], "scale": p["sigma"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        return -0.5 * ((y - p["mu"]) / p["sigma"]) ** 2 - np.log(p["sigma"] * math.sqrt(2 * math.pi))

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.exp(t * p["mu"] + (t * p["sigma"]) ** 2 / 2)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w)
        return {"mu": mean, "sigma": deviation(y, w, known.get("mu", mean))}

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return normal_tails((y - p["mu"]) / p["sigma"], xp)


FAMILY = Normal()
