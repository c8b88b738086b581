"""An excess over a threshold: P(Y > y) = (1 + xi y / sigma)^(-1 / xi). It is exponential at xi = 0."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._families import _extremes as extremes
from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, hazard_tails
from modinf_pymc._families._summaries import Weights, average, median


class GeneralizedPareto(Family):
    parameters = (Parameter("sigma", "positive", "scale"), Parameter("xi", "real"))
    response = Support("a number from 0 up", 0.0)
    has_moving_end = True
    pymc_name = "GeneralizedPareto"
    predicted = "sigma"
    mixes = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.genpareto, {"c": p["xi"], "scale": p["sigma"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return np.where(p["xi"] < 1, np.divide(p["sigma"], 1 - p["xi"]), np.inf)

    def variance(self, p: Params) -> Array:
        return np.where(p["xi"] < 0.5, self.mean(p) ** 2 / (1 - 2 * p["xi"]), np.inf)

    def mgf(self, t: float, p: Params) -> Array:
        return extremes.tail_mgf(t, p)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        # An exponential has no end that could rule a row out.
        sigma = median(y, w) / math.log(2) or average(y, w) or 1.0
        return {"sigma": max(sigma, extremes.covering_scale(y, known.get("xi", 0.0))), "xi": 0.0}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        floor = extremes.covering_scale(y, known.get("xi", 0.0))
        return np.maximum(np.where(y > 0, y, 0.1 * y.mean() or 1.0), floor)

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {} if y == 0 else {"sigma": math.inf, "xi": -math.inf}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return {"xi": extremes.SHAPE_PRIOR}

    def cautions(self, p: Params) -> list[Diagnostic]:
        return extremes.shape_cautions(p["xi"])

    def logp(self, y: Array, sigma: Array, xi: Array) -> Array:
        xp = tensor_ops()
        t, inside = extremes.reduced(y / sigma, xi, xp)
        return xp.where(inside, -xp.log(sigma) - (1 + xi) * t, -np.inf)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        t, inside = extremes.reduced(y / p["sigma"], p["xi"], xp)
        return extremes.with_ends(hazard_tails(xp.log(t), xp), inside, p["xi"], xp)


FAMILY = GeneralizedPareto()
