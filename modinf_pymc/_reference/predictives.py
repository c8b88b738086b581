"""The predictive distributions of the conjugate pairs that are no family of ours."""

from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._families import Distribution, Params
from modinf_pymc._families._base import LARGEST_COUNT, FromLogTails
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails
from modinf_pymc._numerics.roots import bisect


class BetaBinomial(Distribution):
    """Successes in `n` trials whose probability is Beta(a, b)."""

    discrete = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.betabinom, {"n": np.asarray(p["n"]).astype(np.int64), "a": p["a"], "b": p["b"]}


class BetaGeometric(FromLogTails):
    """Trials up to the first success, whose probability is Beta(a, b)."""

    discrete = True

    def logpdf(self, y: Array, p: Params) -> Array:
        value = special.betaln(p["a"] + 1, p["b"] + y - 1) - special.betaln(p["a"], p["b"])
        return np.where((y >= 1) & (y == np.floor(y)), value, -np.inf)

    def log_tails(self, y: Array, p: Params) -> Tails:
        upper = special.betaln(p["a"], p["b"] + np.floor(np.maximum(y, 0))) - special.betaln(p["a"], p["b"])
        return NUMPY.log1mexp(upper), upper

    def ppf(self, q: Array, p: Params) -> Array:
        return bisect(lambda y, _: self.cdf(y, p) - (q - 1e-12), 0.0, LARGEST_COUNT, discrete=True)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return (p["a"] + p["b"] - 1) / (p["a"] - 1) if p["a"] > 1 else np.inf

    def variance(self, p: Params) -> Array:
        a, b = p["a"], p["b"]
        return a * b * (a + b - 1) / ((a - 2) * (a - 1) ** 2) if a > 2 else np.inf

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.geometric(np.maximum(rng.beta(p["a"], p["b"], size), 1e-18))


class BetaPrime(Distribution):
    """A gamma variable of shape `alpha` whose rate is Gamma(a, b)."""

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.betaprime, {"a": p["alpha"], "b": p["a"], "scale": p["b"]}

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf


class _UniformPareto(stats.rv_continuous):
    """Flat up to 1, and a power law from there."""

    def _pdf(self, x: Array, a: Array) -> Array:
        return a / (a + 1) * np.maximum(x, 1) ** -(a + 1)

    def _logpdf(self, x: Array, a: Array) -> Array:
        return -np.log1p(1 / a) - (a + 1) * np.log(np.maximum(x, 1))

    def _sf(self, x: Array, a: Array) -> Array:
        return (np.maximum(x, 1) ** -a + a * np.maximum(1 - x, 0)) / (a + 1)

    def _cdf(self, x: Array, a: Array) -> Array:
        return np.where(x < 1, x * a / (a + 1), 1 - self._sf(x, a))

    def _ppf(self, q: Array, a: Array) -> Array:
        return np.where(q < a / (a + 1), q * (a + 1) / a, ((1 - q) * (a + 1)) ** (-1 / a))

    def _stats(self, a: Array) -> tuple[Array, Array, None, None]:
        mean, square = (np.where(a > k, a / ((k + 1) * (a - k)), np.inf) for k in (1, 2))
        return mean, np.where(a > 2, square - mean**2, np.inf), None, None


_uniform_pareto = _UniformPareto(a=0.0, name="uniform_pareto")


class UniformPareto(Distribution):
    """A uniform variable from 0 up to an end that is Pareto(a, m)."""

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return _uniform_pareto, {"a": p["a"], "scale": p["m"]}

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf


class Lomax(Distribution):
    """A waiting time whose rate is Gamma(a, b)."""

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.lomax, {"c": p["a"], "scale": p["b"]}

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf
