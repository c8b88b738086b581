"""A vector of normal values. Each column has a mean mu and a standard deviation sigma, and each pair a correlation.

The columns of a response run along its last axis. So do the correlations: those above the diagonal, row by row.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._base import Distribution, Family, Parameter, Params, Support
from modinf_pymc._families._correlations import correlation_matrix, inverse_cholesky
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._pymc import inverse_and_log_determinant
from modinf_pymc._families._summaries import Weights, average, deviation
from modinf_pymc._families.normal import Normal
from modinf_pymc.errors import SpecError

MAX_COLUMNS = 30
LOG_TWO_PI = math.log(2 * math.pi)
BELOW_ONE = 1 - 1e-12  # keeps the correlations of a start positive definite


@dataclass(frozen=True)
class _Margin(Distribution):
    """The distribution of one column."""

    column: str

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return Normal().scipy({name: p[f"{name}[{self.column}]"] for name in ("mu", "sigma")})

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p[f"mu[{self.column}]"]


@dataclass(frozen=True)
class MultivariateNormal(Family):
    columns: tuple[str, ...] = ()

    response = Support("a vector of finite numbers")
    pymc_name = "MvNormal"
    predicted = "mu"
    censors = False

    def configured(self, options: Mapping[str, Any]) -> Family:
        if not 2 <= len(options["columns"]) <= MAX_COLUMNS:
            raise SpecError(
                f"The {self.name} family needs from 2 to {MAX_COLUMNS} columns. Name them as in 'columns(a, b)', or "
                "'columns(a, b) ~ x'."
            )
        return MultivariateNormal(options["columns"])

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        means = [Parameter(f"mu[{name}]", "real", "location", entry=i) for i, name in enumerate(self.columns)]
        sds = [Parameter(f"sigma[{name}]", "positive", "scale", entry=i) for i, name in enumerate(self.columns)]
        return (*means, *sds, Parameter("cor", "correlation"))

    def _each(self, stem: str, p: Params) -> list[Array]:
        return [p[f"{stem}[{name}]"] for name in self.columns]

    def logp(self, y: Array, **p: Array) -> Array:
        # PyMC's MvNormal would factor a covariance matrix for each row that has its own sigma, in a loop.
        xp, size = tensor_ops(), len(self.columns)
        mu, sigma = (xp.concatenate([own[None] for own in self._each(stem, p)]) for stem in ("mu", "sigma"))
        precision, log_determinant = inverse_and_log_determinant(correlation_matrix(p["cor"].sum(axis=0), size))
        residuals = y.T - mu
        if sigma.type.shape[1] == 1:  # all rows share it, so it scales one small matrix instead of every row
            scaling = np.eye(size) / sigma
            precision = scaling @ precision @ scaling
        else:
            residuals = residuals / sigma
        squares = (residuals * (precision @ residuals)).sum(axis=0)
        return -xp.log(sigma).sum(axis=0) - (squares + log_determinant + size * LOG_TWO_PI) / 2

    def logpdf(self, y: Array, p: Params) -> Array:
        size, sds = len(self.columns), self._each("sigma", p)
        z = [(y[..., i] - mu) / sds[i] for i, mu in enumerate(self._each("mu", p))]
        inverse, log_determinant = inverse_cholesky(correlation_matrix(p["cor"], size), size)
        squares = sum(sum(inverse[..., i, j] * z[j] for j in range(i + 1)) ** 2 for i in range(size))
        return -sum(map(np.log, sds)) - (squares + log_determinant + size * LOG_TWO_PI) / 2

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        factor = np.linalg.cholesky(correlation_matrix(p["cor"], len(self.columns)))
        z = np.einsum("...ij,...j->...i", factor, rng.standard_normal((*size, len(self.columns))))
        pairs = zip(self._each("mu", p), self._each("sigma", p), strict=True)
        return np.stack([mu + sigma * z[..., i] for i, (mu, sigma) in enumerate(pairs)], axis=-1)

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        raise SpecError(
            f"A row of {', '.join(self.columns)} is a vector, which has no single mean, quantile or tail probability. "
            "predict gives them by column."
        )

    def margin(self, column: int) -> Distribution:
        return _Margin(self.columns[column])

    def location(self, p: Params, xp: Ops) -> Array:
        return self._each("mu", p)[0]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        found, standardised = {}, []
        for name, values in zip(self.columns, y.T, strict=True):
            found[f"mu[{name}]"] = mean = average(values, w)
            residuals = values - known.get(f"mu[{name}]", mean)
            found[f"sigma[{name}]"] = sd = deviation(residuals, w, 0.0)
            standardised.append(residuals / sd)
        z = np.array(standardised)
        correlations = z @ z.T / len(y) if w is None else (z * w) @ z.T / w.sum()
        return found | {"cor": BELOW_ONE * correlations[np.triu_indices(len(z), 1)]}


FAMILY = MultivariateNormal()
