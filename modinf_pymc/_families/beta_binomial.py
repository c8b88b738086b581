"""Successes in n trials whose probability is Beta(alpha, beta).

A regression predicts the mean of that probability, with precision nu = alpha + beta. It is a binomial where nu is
infinite. SciPy's form has no digits left on the way there, so the probabilities are all computed here.
"""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import COUNTS, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, from_smaller, log_choose, log_gamma_ratio
from modinf_pymc._families._summaries import Weights, average
from modinf_pymc._numerics.quadrature import log_series
from modinf_pymc._numerics.roots import bisect

FEW_TRIALS = 1000  # up to here, adding every term by its ratio to the one before is quickest
TINY = 1e-300  # stands in for a shape that has rounded to 0


def _log_rising(shape: Array, count: Array, total: Array, xp: Ops) -> Array:
    """Give the log of a rising factorial over total^count."""
    shape = xp.where(count > 0, shape, total)
    return log_gamma_ratio(shape, count, xp) + count * xp.log(shape / total)


def _log_mass(y: Array, n: Array, alpha: Array, beta: Array, xp: Ops) -> Array:
    nu = alpha + beta
    one_order = _log_rising(alpha, y, nu, xp) + _log_rising(beta, n - y, nu, xp) - log_gamma_ratio(nu, n, xp)
    return log_choose(n, y, xp) + one_order


def _arguments(p: Params) -> tuple[Array, Array, Array]:
    return np.asarray(p["n"], float), np.maximum(p["alpha"], TINY), np.maximum(p["beta"], TINY)


def _added_tails(y: Array, n: Array, alpha: Array, beta: Array) -> Tails:
    """Give P(Y <= y) and P(Y > y), not their logs."""
    lower, upper, log_mass = 0.0, 0.0, _log_mass(0.0, n, alpha, beta, NUMPY)
    for k in range(int(n.max()) + 1):
        mass = np.where(k <= n, np.exp(log_mass), 0.0)
        lower, upper = lower + mass * (k <= y), upper + mass * (k > y)
        log_mass = log_mass + np.log((n - k) / (k + 1) * (k + alpha)) - np.log(n - k - 1 + beta)
    return lower / (lower + upper), upper / (lower + upper)


class BetaBinomial(Family):
    parameters = (
        Parameter("n", "count"),
        Parameter("alpha", "positive", "tail"),
        Parameter("beta", "positive", "tail"),
    )
    response = COUNTS
    pymc_name = "BetaBinomial"
    predicted = "mean"
    regression_parameters = (Parameter("n", "count"), Parameter("mean", "unit"), Parameter("nu", "positive", "tail"))
    discrete = True

    def native(self, p: Params) -> Params:
        return {"n": p["n"], "alpha": p["mean"] * p["nu"], "beta": (1 - p["mean"]) * p["nu"]} if "mean" in p else p

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        n, alpha, beta = _arguments(p)
        return stats.betabinom, {"n": n.astype(np.int64), "a": alpha, "b": beta}

    def support(self, p: Params) -> tuple[Array, Array]:
        return 0.0, p["n"]

    def logpdf(self, y: Array, p: Params) -> Array:
        possible = (y >= 0) & (y <= p["n"]) & (y == np.floor(y))
        return np.where(possible, _log_mass(np.asarray(y, float), *_arguments(p), NUMPY), -np.inf)

    def _probabilities(self, y: Array, p: Params) -> Tails:
        if np.max(p["n"]) <= FEW_TRIALS:
            return _added_tails(y, *_arguments(p))
        lower, upper = self.tails(np.clip(np.floor(y), 0, p["n"]), p, NUMPY)
        return np.where(y < 0, 0.0, np.exp(lower)), np.where(y < 0, 1.0, np.exp(upper))

    def cdf(self, y: Array, p: Params) -> Array:
        return self._probabilities(y, p)[0]

    def sf(self, y: Array, p: Params) -> Array:
        return self._probabilities(y, p)[1]

    def ppf(self, q: Array, p: Params) -> Array:
        return bisect(lambda y, _: self.cdf(y, p) - q, -1.0, p["n"], discrete=True)

    def bracket(self, q: float, p: Params) -> list[Array]:
        return [0 * self.mean(p), p["n"] + 0 * self.mean(p)]

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["n"] * xp.maximum(p["alpha"], TINY) / xp.maximum(p["alpha"] + p["beta"], 2 * TINY)

    def variance(self, p: Params) -> Array:
        _, alpha, beta = _arguments(p)
        nu = alpha + beta
        return self.mean(p) * (beta / nu) * (nu + p["n"]) / (nu + 1)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        rows, n = len(y) if w is None else w.sum(), known["n"] + 0 * y
        overall = (rows * average(y, w) + 0.5) / (rows * average(n, w) + 1)
        mean = known.get("mean", overall)
        binomial = n * mean * (1 - mean)
        # The variance is the binomial's times 1 + (n - 1) / (nu + 1).
        correlation = average((y - n * mean) ** 2 - binomial, w) / (average(binomial * (n - 1), w) or 1.0)
        nu = 1 / np.clip(correlation, 0.1 / (n.max() + 1), 0.9) - 1
        return {"alpha": overall * nu, "beta": (1 - overall) * nu, "mean": overall, "nu": nu}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return (y + 0.5) / (known["n"] + 1)

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        if y == 0:
            return {"alpha": 0.0, "beta": np.inf}
        return {"alpha": np.inf, "beta": 0.0} if np.all(y == known["n"]) else {}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return {"alpha": "LogNormal(1.5, 2)", "beta": "LogNormal(1.5, 2)", "nu": "LogNormal(2.5, 2)"}

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        return float(np.max(known["n"]))

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        return y > known["n"], "at most n"

    def logp(self, y: Array, n: Array, alpha: Array, beta: Array) -> Array:
        xp = tensor_ops()
        return xp.where(y <= n, _log_mass(xp.minimum(y, n), n, alpha, beta, xp), -np.inf)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        # Sum the tail that lies away from the mean. The upper one is a lower tail of the failures.
        inside, upper = y < p["n"], y + 0.5 > self.mean(p, xp)
        last = xp.clip(xp.where(upper, p["n"] - y - 1, y), 0.0, p["n"])
        shapes = xp.where(upper, p["beta"], p["alpha"]), xp.where(upper, p["alpha"], p["beta"])
        last, n, alpha, beta = (xp.array(item)[..., None] for item in (last, p["n"], *shapes))
        log_cdf, log_sf = from_smaller(log_series(lambda k: _log_mass(k, n, alpha, beta, xp), last, xp), upper, xp)
        return xp.where(inside, log_cdf, 0.0), xp.where(inside, log_sf, -np.inf)


FAMILY = BetaBinomial()
