"""A positive value whose log is logistic, with shape alpha and median beta: P(Y > y) = 1 / (1 + (y / beta)^alpha)."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, logistic_tails
from modinf_pymc._families._summaries import Weights, average, deviation
from modinf_pymc._families.logistic import STANDARD_SD


def _log_density(y: Array, alpha: Array, beta: Array, xp: Ops) -> Array:
    lower, upper = logistic_tails(alpha * xp.log(y / beta), xp)
    return xp.log(alpha) - xp.log(y) + lower + upper


def _log_odds(y: Array, p: Params) -> Array:
    return p["alpha"] * np.log(np.maximum(y, 0) / p["beta"])


def _moment(order: int, p: Params) -> Array:
    return np.where(p["alpha"] > order, p["beta"] ** order / np.sinc(order / p["alpha"]), np.inf)


class LogLogistic(Family):
    parameters = (Parameter("alpha", "positive", "shape"), Parameter("beta", "positive"))
    response = POSITIVES
    pymc_name = "LogLogistic"
    predicted = "beta"

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.fisk, {"c": p["alpha"], "scale": p["beta"]}

    # SciPy takes powers, which overflow at a large shape and lose the upper tail.
    def logpdf(self, y: Array, p: Params) -> Array:
        inside = _log_density(y, p["alpha"], p["beta"], NUMPY)
        return inside if np.all(y > 0) else np.where(y > 0, inside, super().logpdf(y, p))

    def cdf(self, y: Array, p: Params) -> Array:
        return special.expit(_log_odds(y, p))

    def sf(self, y: Array, p: Params) -> Array:
        return special.expit(-_log_odds(y, p))

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return _moment(1, p)

    def variance(self, p: Params) -> Array:
        return np.where(p["alpha"] > 2, _moment(2, p) - _moment(1, p) ** 2, np.inf)

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf + p["beta"]

    def location(self, p: Params, xp: Ops) -> Array:
        return p["beta"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        logs = np.log(y)
        mean = average(logs, w)
        centre = np.log(known["beta"]) if "beta" in known else mean
        return {"alpha": STANDARD_SD / deviation(logs, w, centre), "beta": math.exp(mean)}

    def logp(self, y: Array, alpha: Array, beta: Array) -> Array:
        return _log_density(y, alpha, beta, tensor_ops())

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return logistic_tails(p["alpha"] * xp.log(y / p["beta"]), xp)


FAMILY = LogLogistic()
