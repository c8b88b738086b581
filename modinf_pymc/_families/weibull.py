"""The Weibull distribution with shape alpha and scale beta."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, hazard_tails
from modinf_pymc._families._summaries import Weights, average, deviation


class Weibull(Family):
    parameters = (Parameter("alpha", "positive", "shape"), Parameter("beta", "positive"))
    response = POSITIVES
    pymc_name = "Weibull"
    predicted = "beta"

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.weibull_min, {"c": p["alpha"], "scale": p["beta"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        power = p["alpha"] * np.log(y / p["beta"])
        inside = np.log(p["alpha"] / y) + power - np.exp(power)
        return inside if np.all(y > 0) else np.where(y > 0, inside, super().logpdf(y, p))

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["beta"] * xp.gamma(1 + 1 / p["alpha"])

    def mgf(self, t: float, p: Params) -> Array:
        return np.where((p["alpha"] > 1) | ((p["alpha"] == 1) & (t * p["beta"] < 1)), np.nan, np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        logs = np.log(y)
        centre = np.log(known["beta"]) if "beta" in known else average(logs, w)
        # The second bound keeps (y / beta)^alpha finite at an outlier.
        alpha = 1 / max(deviation(logs, w, centre) / 1.28, float((logs - centre).max()) / 20)
        shape, top = float(np.mean(known["alpha"])) if "alpha" in known else alpha, logs.max()
        return {"alpha": alpha, "beta": math.exp(top + math.log(average(np.exp(shape * (logs - top)), w)) / shape)}

    def logp(self, y: Array, alpha: Array, beta: Array) -> Array:
        # One exponential, where PyMC's form takes a power and differentiates it in both arguments.
        xp = tensor_ops()
        power = alpha * xp.log(y / beta)
        return xp.log(alpha) - xp.log(y) + power - xp.exp(power)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return hazard_tails(p["alpha"] * xp.log(y / p["beta"]), xp)


FAMILY = Weibull()
