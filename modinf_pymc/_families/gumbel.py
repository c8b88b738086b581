"""The Gumbel distribution of maxima, with location mu and scale beta: P(Y <= y) = exp(-exp(-(y - mu) / beta))."""

from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._extremes import gumbel_start
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails, gumbel_tails
from modinf_pymc._families._summaries import Weights


class Gumbel(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("beta", "positive", "scale"))
    pymc_name = "Gumbel"
    predicted = "mu"
    shifts = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.gumbel_r, {"loc": p["mu"], "scale": p["beta"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"] + np.euler_gamma * p["beta"]

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(t * p["beta"] < 1, np.exp(t * p["mu"]) * special.gamma(1 - t * p["beta"]), np.inf)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mu, beta = gumbel_start(y, w, known.get("mu"), known.get("beta"))
        return {"mu": mu, "beta": beta}

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return gumbel_tails((y - p["mu"]) / p["beta"], xp)


FAMILY = Gumbel()
