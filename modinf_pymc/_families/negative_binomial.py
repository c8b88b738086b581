"""A count with mean mu and variance mu + mu^2 / alpha. It is a Poisson where alpha is infinite."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import COUNTS, LARGEST_COUNT, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import LARGE_SHAPE, Tails, beta_tails, log_gamma_ratio
from modinf_pymc._families._summaries import Weights, average
from modinf_pymc._numerics.roots import Excess, bisect, bracket


def _log_mass(y: Array, mu: Array, alpha: Array, xp: Ops) -> Array:
    # Differences of log gamma functions lose their digits once either alpha or y is large.
    some = xp.maximum(y, 1.0)
    usual = log_gamma_ratio(some, alpha, xp) + (alpha - 1) * xp.log(some) - xp.gammaln(alpha) - y * xp.log1p(alpha / mu)
    usual = xp.where(y > 0, usual, 0.0)
    near_poisson = log_gamma_ratio(alpha, y, xp) + y * (xp.log(mu) - xp.log1p(mu / alpha)) - xp.gammaln(y + 1)
    return xp.where(alpha > LARGE_SHAPE + y, near_poisson, usual) - alpha * xp.log1p(mu / alpha)


class NegativeBinomial(Family):
    parameters = (Parameter("mu", "positive"), Parameter("alpha", "positive", "tail"))
    response = COUNTS
    pymc_name = "NegativeBinomial"
    predicted = "mu"
    discrete = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.nbinom, {"n": p["alpha"], "p": p["alpha"] / (p["alpha"] + p["mu"])}

    def _call(self, method: str, p: Params, *args: Array) -> Array:
        limit = p["alpha"] >= 1e8 * np.maximum(p["mu"], 1)
        if not np.any(limit):
            return super()._call(method, p, *args)
        usual = super()._call(method, {**p, "alpha": np.where(limit, 1.0, p["alpha"])}, *args)
        return np.where(limit, getattr(stats.poisson, method)(*args, p["mu"]), usual)

    def logpdf(self, y: Array, p: Params) -> Array:
        usual = super().logpdf(y, p)
        near_poisson = p["alpha"] > 1e4 * np.minimum(p["mu"], 1)  # SciPy's 1 - p then has few digits
        delicate = near_poisson & np.isfinite(p["alpha"]) & (p["mu"] > 0) & ((y >= 0) & (y % 1 == 0))
        return np.where(delicate, _log_mass(y, p["mu"], p["alpha"], NUMPY), usual) if np.any(delicate) else usual

    def recursion(self, p: Params) -> tuple[Array, Array, Array]:
        mu, alpha = p["mu"], np.minimum(p["alpha"], 1e30)
        a = mu / (mu + alpha)
        return np.exp(-alpha * np.log1p(mu / alpha)), a, (alpha - 1) * a

    def ppf(self, q: Array, p: Params) -> Array:
        return self._least_count(lambda y, _: self.cdf(y, p) - q, q, p)

    def isf(self, q: Array, p: Params) -> Array:
        return self._least_count(lambda y, _: q - self.sf(y, p), q, p)

    def _least_count(self, excess: Excess, q: Array, p: Params) -> np.ndarray:
        """Bracket and bisect. SciPy's own search can take minutes where alpha is tiny and mu is huge."""
        high = np.ceil(np.minimum(p["mu"], LARGEST_COUNT) + 0 * q + np.zeros(np.shape(p["alpha"])))
        return bisect(excess, *bracket(excess, -1.0, high, 3 * high + 1, (-1.0, LARGEST_COUNT)), discrete=True)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["mu"]

    def variance(self, p: Params) -> Array:
        return p["mu"] + p["mu"] ** 2 / p["alpha"]

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        alpha = np.minimum(p["alpha"], 1e30)
        return rng.poisson(rng.gamma(alpha, p["mu"] / alpha, size))

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mu = known.get("mu", average(y, w) or 0.1) + 0 * y
        excess = average((y - mu) ** 2 - mu, w) / average(mu**2, w)
        return {"mu": average(mu, w), "alpha": 1 / np.clip(excess, 0.01, 20)}

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        # The smaller of the count and alpha, judged roughly.
        return float(min(y.max(), np.max(known.get("alpha", np.inf)), y.mean() ** 2 / max(y.var(), 1.0)))

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return y + 0.5

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {"mu": 0.0, "alpha": np.inf} if y == 0 else {}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return {"alpha": "LogNormal(1.5, 2)"}

    def logp(self, y: Array, mu: Array, alpha: Array) -> Array:
        return _log_mass(y, mu, alpha, tensor_ops())

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return beta_tails(xp.log(p["alpha"]) - xp.log(p["mu"]), p["alpha"], y + 1, xp)


FAMILY = NegativeBinomial()
