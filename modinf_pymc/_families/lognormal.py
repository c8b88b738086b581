"""A positive value whose log is normal with mean mu and standard deviation sigma."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, normal_tails
from modinf_pymc._families._summaries import Weights, average, deviation


class LogNormal(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("sigma", "positive", "scale"))
    response = POSITIVES
    pymc_name = "LogNormal"
    predicted = "mu"
    gaussian = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.lognorm, {"s": p["sigma"], "scale": np.exp(p["mu"])}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return xp.exp(p["mu"] + p["sigma"] ** 2 / 2)

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf + p["mu"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        logs = np.log(y)
        mean = average(logs, w)
        return {"mu": mean, "sigma": deviation(logs, w, known.get("mu", mean))}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return np.log(y)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return normal_tails((xp.log(y) - p["mu"]) / p["sigma"], xp)


FAMILY = LogNormal()
