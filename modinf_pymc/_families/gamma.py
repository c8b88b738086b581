"""The gamma distribution with shape alpha and rate beta. A regression predicts its mean."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, gamma_tails
from modinf_pymc._families._summaries import Weights, average


class Gamma(Family):
    parameters = (Parameter("alpha", "positive", "shape"), Parameter("beta", "positive"))
    response = POSITIVES
    pymc_name = "Gamma"
    predicted = "mean"
    regression_parameters = (Parameter("mean", "positive"), Parameter("alpha", "positive", "shape"))

    def native(self, p: Params) -> Params:
        return {"alpha": p["alpha"], "beta": p["alpha"] / p["mean"]} if "mean" in p else p

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.gamma, {"a": p["alpha"], "scale": 1 / p["beta"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["alpha"] / p["beta"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(t < p["beta"], (1 - t / p["beta"]) ** -p["alpha"], np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w)
        ratio = y / known.get("mean", mean)
        gap = math.log(average(ratio, w)) - average(np.log(ratio), w)
        if gap < 1e-8:  # the logs have too few digits left, and the variance says the same
            gap = average((ratio / average(ratio, w) - 1) ** 2, w) / 2
        # Thom's approximation to the maximum-likelihood shape.
        alpha = (1 + math.sqrt(1 + 4 * gap / 3)) / (4 * gap) if gap > 1e-30 else 1.0
        if "beta" in known:
            alpha = average(y * known["beta"], w)
        return {"alpha": alpha, "beta": float(np.mean(known.get("alpha", alpha))) / mean, "mean": mean}

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {"beta": math.inf}

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return gamma_tails(xp.log(p["beta"] * y), p["alpha"], xp)


FAMILY = Gamma()
