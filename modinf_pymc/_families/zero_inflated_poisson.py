"""A Poisson count with probability psi, and otherwise zero.

It is `poisson` with inflated zeros, but keeps its own rough estimates: they scale a regression's default priors.
"""

import math

import numpy as np
from scipy import stats

from modinf_pymc._families._base import COUNTS, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, gamma_tails, log_odds
from modinf_pymc._families._summaries import Weights, average


class ZeroInflatedPoisson(Family):
    parameters = (Parameter("psi", "unit"), Parameter("mu", "positive"))
    response = COUNTS
    pymc_name = "ZeroInflatedPoisson"
    predicted = "mu"
    discrete = True
    mixes = False

    def logpdf(self, y: Array, p: Params) -> Array:
        counted = np.log(p["psi"]) + stats.poisson.logpmf(y, p["mu"])
        return np.where(y == 0, np.logaddexp(np.log1p(-p["psi"]), counted), counted)

    def cdf(self, y: Array, p: Params) -> Array:
        return (1 - p["psi"]) * (y >= 0) + p["psi"] * stats.poisson.cdf(y, p["mu"])

    def sf(self, y: Array, p: Params) -> Array:
        return (1 - p["psi"]) * (y < 0) + p["psi"] * stats.poisson.sf(y, p["mu"])

    def ppf(self, q: Array, p: Params) -> Array:
        return np.maximum(stats.poisson.ppf(np.clip(1 - (1 - q) / p["psi"], 0, 1), p["mu"]), 0)

    def isf(self, q: Array, p: Params) -> Array:
        return np.maximum(stats.poisson.isf(np.minimum(q / p["psi"], 1), p["mu"]), 0)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["psi"] * p["mu"]

    def variance(self, p: Params) -> Array:
        return p["psi"] * p["mu"] * (1 + (1 - p["psi"]) * p["mu"])

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(p["mu"], size) * (rng.random(size) < p["psi"])

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        seen = average(y > 0, w)
        mu = average(y, w) / seen if seen else 0.1
        return {"psi": np.clip(seen / -math.expm1(-mu), 0.05, 0.9), "mu": mu}

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        return float(y.max())

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return np.where(y > 0, y, y.mean() + 0.5)

    def logp(self, y: Array, psi: Array, mu: Array) -> Array:
        xp = tensor_ops()
        counted = xp.log(psi) + y * xp.log(mu) - mu - xp.gammaln(y + 1)
        zero = xp.log(1 - psi) + xp.softplus(log_odds(psi, xp) - mu)
        without_inflation = ~(xp.log(1 - psi) > -np.inf)
        return xp.where((y > 0) | without_inflation, counted, zero)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        upper = xp.log(p["psi"]) + gamma_tails(xp.log(p["mu"]), y + 1, xp)[0]
        return xp.log1mexp(upper), upper


FAMILY = ZeroInflatedPoisson()
