"""A waiting time with rate lam. A regression predicts its mean."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, hazard_tails
from modinf_pymc._families._summaries import Weights, average


class Exponential(Family):
    parameters = (Parameter("lam", "positive"),)
    response = Support("a number from 0 up", 0.0)
    pymc_name = "Exponential"
    predicted = "mean"
    regression_parameters = (Parameter("mean", "positive"),)

    def native(self, p: Params) -> Params:
        return {"lam": 1 / p["mean"]} if "mean" in p else p

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.expon, {"scale": 1 / p["lam"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return 1 / p["lam"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(t < p["lam"], p["lam"] / (p["lam"] - t), np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w) or 1.0
        return {"lam": 1 / mean, "mean": mean}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return np.where(y > 0, y, 0.1 * y.mean() or 1.0)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return hazard_tails(xp.log(p["lam"] * y), xp)


FAMILY = Exponential()
