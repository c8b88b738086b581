"""A first passage time of Brownian motion, with mean mu and variance mu^3 / lam. PyMC calls it Wald."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, from_smaller
from modinf_pymc._families._summaries import Weights, average

SDS_IN_RANGE = 4  # of a sample's logs, roughly


class InverseGaussian(Family):
    # lam has the response's units, so it has none of the roles, whose limits are plain numbers.
    parameters = (Parameter("mu", "positive"), Parameter("lam", "positive"))
    response = POSITIVES
    least_tail = 1e-10
    pymc_name = "Wald"
    predicted = "mu"

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.invgauss, {"mu": p["mu"] / p["lam"], "scale": p["lam"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def mgf(self, t: float, p: Params) -> Array:
        rest = 1 - 2 * t * p["mu"] ** 2 / p["lam"]
        return np.where(rest >= 0, np.exp(2 * t * p["mu"] / (1 + np.sqrt(rest))), np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w)
        return {"mu": mean, "lam": 1 / (average((y / known.get("mu", mean) - 1) ** 2 / y, w) or 1 / mean)}

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {"lam": math.inf}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        # lam is about the mean over the variance of the logs.
        low, high = math.log(y.min()), math.log(y.max())
        spread = (high - low) / SDS_IN_RANGE or 1.0
        return {"lam": f"LogNormal({(low + high) / 2 - 2 * math.log(spread)!r}, 3)"}

    def logp(self, y: Array, mu: Array, lam: Array) -> Array:
        # PyMC's form takes powers behind switches, and differentiates them in both arguments.
        xp = tensor_ops()
        return (xp.log(lam) - 3 * xp.log(y) - math.log(2 * math.pi) - lam / y * (y / mu - 1) ** 2) / 2

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        # The usual two normal tails share the factor exp(-near^2), which is taken out so that neither underflows.
        root = xp.sqrt(p["lam"] / (2 * y))
        near, far, upper = root * (y / p["mu"] - 1), root * (y / p["mu"] + 1), y > p["mu"]
        sign = xp.where(upper, 1.0, -1.0)
        return from_smaller(xp.log((xp.erfcx(sign * near) - sign * xp.erfcx(far)) / 2) - near**2, upper, xp)


FAMILY = InverseGaussian()
