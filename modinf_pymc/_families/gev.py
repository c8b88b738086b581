"""The generalised extreme value distribution: P(Y <= y) = exp(-(1 + xi (y - mu) / sigma)^(-1 / xi)).

It is a Gumbel at xi = 0. SciPy's shape is -xi.
"""

from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._families import _extremes as extremes
from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, gumbel_tails
from modinf_pymc._families._summaries import Weights

NEAR_GUMBEL = 5e-5  # the size of xi below which a moment's first-order expansion has more digits than its formula
GAMMA, ZETA2, ZETA3 = np.euler_gamma, special.zeta(2), special.zeta(3)


class GeneralizedExtremeValue(Family):
    parameters = (Parameter("mu", "real", "location"), Parameter("sigma", "positive", "scale"), Parameter("xi", "real"))
    has_moving_end = True
    pymc_name = "GeneralizedExtremeValue"
    predicted = "mu"
    shifts = True
    mixes = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.genextreme, {"c": -p["xi"], "loc": p["mu"], "scale": p["sigma"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        xi = np.asarray(p["xi"])
        expansion = GAMMA + (GAMMA**2 + ZETA2) / 2 * xi
        standard = np.where(np.abs(xi) < NEAR_GUMBEL, expansion, (special.gamma(1 - xi) - 1) / xi)
        return np.where(xi < 1, p["mu"] + p["sigma"] * standard, np.inf)

    def variance(self, p: Params) -> Array:
        xi = np.asarray(p["xi"])
        expansion = ZETA2 + 2 * (GAMMA * ZETA2 + ZETA3) * xi
        formula = (special.gamma(1 - 2 * xi) - special.gamma(1 - xi) ** 2) / xi**2
        return np.where(xi < 0.5, p["sigma"] ** 2 * np.where(np.abs(xi) < NEAR_GUMBEL, expansion, formula), np.inf)

    def mgf(self, t: float, p: Params) -> Array:
        return extremes.tail_mgf(t, p)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        # A Gumbel has no end that could rule a row out.
        mu, sigma = extremes.gumbel_start(y, w, known.get("mu"), known.get("sigma"))
        xi = known.get("xi", 0.0)
        if "sigma" in known and np.any(xi * (y - mu) <= -known["sigma"]):
            mu = float(y.min() if np.mean(xi) > 0 else y.max())
        return {"mu": mu, "sigma": max(sigma, extremes.covering_scale(y - known.get("mu", mu), xi)), "xi": 0.0}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return {"xi": extremes.SHAPE_PRIOR}

    def cautions(self, p: Params) -> list[Diagnostic]:
        return extremes.shape_cautions(p["xi"])

    def logp(self, y: Array, mu: Array, sigma: Array, xi: Array) -> Array:
        xp = tensor_ops()
        t, inside = extremes.reduced((y - mu) / sigma, xi, xp)
        return xp.where(inside, -xp.log(sigma) - (1 + xi) * t - xp.exp(-t), -np.inf)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        t, inside = extremes.reduced((y - p["mu"]) / p["sigma"], p["xi"], xp)
        return extremes.with_ends(gumbel_tails(t, xp), inside, p["xi"], xp)


FAMILY = GeneralizedExtremeValue()
