"""The distributions that a prior may name, with PyMC's names, argument order and defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._families._ops import Array

INF = math.inf

type Spellings = Mapping[tuple[str, ...], Mapping[str, str]]


class _HalfStudentT(stats.rv_continuous):
    def _logpdf(self, x: Array, nu: Array) -> Array:
        return math.log(2) + stats.t.logpdf(x, nu)

    def _pdf(self, x: Array, nu: Array) -> Array:
        return np.exp(self._logpdf(x, nu))

    def _cdf(self, x: Array, nu: Array) -> Array:
        return 2 * special.stdtr(nu, x) - 1

    def _ppf(self, q: Array, nu: Array) -> Array:
        return special.stdtrit(nu, (1 + q) / 2)


@dataclass(frozen=True)
class PriorKind:
    """One distribution of the prior language."""

    arguments: Mapping[str, float | None]  # in order, each with its default
    scipy: Callable[..., Any] | None  # None where it is improper, or not a distribution of one number
    low: float | str = -INF  # a number, or the argument that sets the bound
    high: float | str = INF
    signed: tuple[str, ...] = ()  # the arguments that need not be positive
    # Other ways to give arguments: the keywords that select one, and what they mean in the usual arguments.
    spellings: Spellings = field(default_factory=dict)
    spread: str | None = None  # the argument that is its scale, where it covers the real line


_TAU: Spellings = {("tau",): {"sigma": "tau ** -0.5"}}
_LAM: Spellings = {("lam",): {"sigma": "lam ** -0.5"}}
_half_student_t = _HalfStudentT(a=0.0, name="half_student_t")

PRIORS: dict[str, PriorKind] = {
    "Normal": PriorKind(
        {"mu": 0, "sigma": 1}, lambda mu, sigma: stats.norm(mu, sigma), signed=("mu",), spellings=_TAU, spread="sigma"
    ),
    "StudentT": PriorKind(
        {"nu": None, "mu": 0, "sigma": 1},
        lambda nu, mu, sigma: stats.t(nu, mu, sigma),
        signed=("mu",),
        spellings=_LAM,
        spread="sigma",
    ),
    "Cauchy": PriorKind(
        {"alpha": None, "beta": None}, lambda alpha, beta: stats.cauchy(alpha, beta), signed=("alpha",), spread="beta"
    ),
    "Laplace": PriorKind({"mu": None, "b": None}, lambda mu, b: stats.laplace(mu, b), signed=("mu",), spread="b"),
    "Logistic": PriorKind({"mu": 0, "s": 1}, lambda mu, s: stats.logistic(mu, s), signed=("mu",), spread="s"),
    "Flat": PriorKind({}, None),
    "HalfFlat": PriorKind({}, None, low=0),
    "HalfNormal": PriorKind({"sigma": 1}, lambda sigma: stats.halfnorm(0, sigma), low=0, spellings=_TAU),
    "HalfStudentT": PriorKind(
        {"nu": None, "sigma": 1}, lambda nu, sigma: _half_student_t(nu, 0, sigma), low=0, spellings=_LAM
    ),
    "HalfCauchy": PriorKind({"beta": None}, lambda beta: stats.halfcauchy(0, beta), low=0),
    "Exponential": PriorKind(
        {"lam": 1}, lambda lam: stats.expon(0, 1 / lam), low=0, spellings={("scale",): {"lam": "1 / scale"}}
    ),
    "Gamma": PriorKind(
        {"alpha": None, "beta": None},
        lambda alpha, beta: stats.gamma(alpha, 0, 1 / beta),
        low=0,
        spellings={("mu", "sigma"): {"alpha": "(mu / sigma) ** 2", "beta": "mu / sigma ** 2"}},
    ),
    "InverseGamma": PriorKind(
        {"alpha": None, "beta": 1},
        lambda alpha, beta: stats.invgamma(alpha, 0, beta),
        low=0,
        spellings={("mu", "sigma"): {"alpha": "2 + (mu / sigma) ** 2", "beta": "mu * (1 + (mu / sigma) ** 2)"}},
    ),
    "LogNormal": PriorKind(
        {"mu": 0, "sigma": 1},
        lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)),
        low=0,
        signed=("mu",),
        spellings=_TAU,
    ),
    "Weibull": PriorKind({"alpha": None, "beta": None}, lambda alpha, beta: stats.weibull_min(alpha, 0, beta), low=0),
    "ChiSquared": PriorKind({"nu": None}, lambda nu: stats.chi2(nu), low=0),
    "Pareto": PriorKind({"alpha": None, "m": None}, lambda alpha, m: stats.pareto(alpha, 0, m), low="m"),
    "Beta": PriorKind(
        {"alpha": None, "beta": None},
        lambda alpha, beta: stats.beta(alpha, beta),
        low=0,
        high=1,
        spellings={
            ("mu", "nu"): {"alpha": "mu * nu", "beta": "(1 - mu) * nu"},
            ("mu", "sigma"): {
                "alpha": "mu * (mu * (1 - mu) / sigma ** 2 - 1)",
                "beta": "(1 - mu) * (mu * (1 - mu) / sigma ** 2 - 1)",
            },
        },
    ),
    "Uniform": PriorKind(
        {"lower": 0, "upper": 1},
        lambda lower, upper: stats.uniform(lower, upper - lower),
        low="lower",
        high="upper",
        signed=("lower", "upper"),
    ),
    "TruncatedNormal": PriorKind(
        {"mu": 0, "sigma": 1, "lower": -INF, "upper": INF},
        lambda mu, sigma, lower, upper: stats.truncnorm((lower - mu) / sigma, (upper - mu) / sigma, mu, sigma),
        low="lower",
        high="upper",
        signed=("mu", "lower", "upper"),
    ),
    "Dirichlet": PriorKind({"a": None}, None, low=0, high=1),
    "LKJCorr": PriorKind({"eta": None}, None, low=-1, high=1),
    "MvNormal": PriorKind({"mu": None, "cov": None}, None),
    "Wishart": PriorKind({"nu": None, "V": None}, None),
    "LogDensity": PriorKind({"expression": None}, None, signed=("expression",)),
}
