"""The double exponential with location mu and scale b."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, laplace_tails
from modinf_pymc._families._summaries import Weights, average, deviation, median


class Laplace(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("b", "positive", "scale"))
    pymc_name = "Laplace"
    predicted = "mu"
    shifts = True
    kinked = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.laplace, {"loc": p["mu"], "scale": p["b"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        return -np.abs(y - p["mu"]) / p["b"] - np.log(2 * p["b"])

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(t * p["b"] < 1, np.exp(t * p["mu"]) / (1 - (t * p["b"]) ** 2), np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        middle = median(y, w)
        return {"mu": middle, "b": average(np.abs(y - known.get("mu", middle)), w) or deviation(y, w, middle)}

    def logp(self, y: Array, mu: Array, b: Array) -> Array:
        # The kink is standardised, so that an optimiser can round it off alike at any scale of the data.
        return -abs((y - mu) / b) - tensor_ops().log(2 * b)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return laplace_tails((y - p["mu"]) / p["b"], xp)


FAMILY = Laplace()
