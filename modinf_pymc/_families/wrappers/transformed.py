"""A transformed response: the family models an increasing function of it, such as its log."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._families._base import POSITIVES, Distribution, Encoded, Family, Params, Recorded, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers._window import Window
from modinf_pymc.errors import SpecError

type Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Transform:
    """An increasing function of the response. Where `rate` is set, its inverse is exp(rate z) + shift."""

    forward: Function
    inverse: Function
    log_slope: Function
    domain: Support = POSITIVES
    rate: float | None = None
    shift: float = 0.0

    def extended(self, y: np.ndarray) -> np.ndarray:
        """Apply it, with infinities for values past the ends of its domain."""
        return np.select([y < self.domain.low, y > self.domain.high], [-np.inf, np.inf], self.forward(y))


def _logarithm(forward: Function, rate: float) -> Transform:
    return Transform(forward, lambda z: np.exp(rate * z), lambda y: -np.log(y * rate), rate=rate)


TRANSFORMS = {
    "log": _logarithm(np.log, 1.0),
    "log2": _logarithm(np.log2, math.log(2)),
    "log10": _logarithm(np.log10, math.log(10)),
    "log1p": Transform(np.log1p, np.expm1, lambda y: -np.log1p(y), Support("above -1", -1, closed=False), 1.0, -1.0),
    "sqrt": Transform(np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda y: -np.log(2 * np.sqrt(y))),
    "logit": Transform(
        special.logit, special.expit, lambda y: -np.log(y * (1 - y)), Support("between 0 and 1", 0, 1, closed=False)
    ),
}


@dataclass(frozen=True)
class Transformed(Wrapper):
    """The observed variable is the transformed value. Its density carries the Jacobian, so it is the response's."""

    function: str
    layer = 50

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        function = options["transform"]
        if function is None:
            return base
        if base.discrete:
            raise SpecError(f"{function}(...) of the response needs a continuous family, not {base.name}.")
        return cls(base, function)

    @property
    def transform(self) -> Transform:
        """The function, with its inverse and slope."""
        return TRANSFORMS[self.function]

    def encode(self, response: Recorded) -> Encoded:
        transform, low, high = self.transform, response.low, response.high
        outside = transform.domain.excludes(low) & response.seen
        response.forbid(outside, f"{self.function}(...) needs {transform.domain.text}")
        if high is not None:
            below = f"{self.function}(...) needs {transform.domain.text}, even where it is censored"
            response.forbid(np.isfinite(low) & (low < transform.domain.low) & (high == np.inf), below)
        high = None if high is None else transform.extended(high)
        rows = self.base.encode(replace(response, low=transform.extended(low), high=high))
        return rows | {"log_jacobian": np.where(response.seen, transform.log_slope(low), 0.0)}

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.transform.inverse(self.base.decode(y))

    def on_model_scale(self, y: np.ndarray) -> np.ndarray:
        return self.transform.extended(y)

    def distribution(self, p: Params, size: Any = None) -> Array:
        return super().distribution(p, size) if "log_jacobian" in p else self.base.distribution(p, size)

    def log_density(self, y: Array, p: Params) -> Array:
        return self.base.log_density(y, p) + p["log_jacobian"]

    def log_likelihood(self, y: Array, p: Params) -> Array:
        return self.base.log_likelihood(y, p) + p["log_jacobian"]

    def logpdf(self, y: Array, p: Params) -> Array:
        density = self.base.logpdf(self.transform.extended(y), p) + self.transform.log_slope(y)
        return np.where(self.transform.domain.excludes(y), -np.inf, density)

    def cdf(self, y: Array, p: Params) -> Array:
        return self.base.cdf(self.transform.extended(y), p)

    def sf(self, y: Array, p: Params) -> Array:
        return self.base.sf(self.transform.extended(y), p)

    def ppf(self, q: Array, p: Params) -> Array:
        return self.transform.inverse(self.base.ppf(q, p))

    def log_tails(self, y: Array, p: Params) -> Tails:
        return self.base.log_tails(self.transform.extended(y), p)

    def isf(self, q: Array, p: Params) -> Array:
        return self.transform.inverse(self.base.isf(q, p))

    def parts(self, p: Params) -> list[tuple[Array, Distribution, Params]]:
        return [(1.0, self, p)]

    def bracket(self, q: float, p: Params) -> list[Array]:
        return [self.ppf(q, p)]

    def support(self, p: Params) -> tuple[Array, Array]:
        low, high = self.base.support(p)
        return self.transform.inverse(low), self.transform.inverse(high)

    def _closed_moments(self, p: Params) -> tuple[Array, Array]:
        """Give the mean and the variance where they have closed forms or are infinite, and NaN elsewhere."""
        rate = self.transform.rate
        if rate is not None:
            first, second = self.base.mgf(rate, p), self.base.mgf(2 * rate, p)
            return first + self.transform.shift, np.where(np.isinf(second), np.inf, second - first**2)
        if self.transform.domain.high < np.inf:
            return np.nan, np.nan
        square = np.where(np.isfinite(self.base.variance(p)), np.nan, np.inf)
        return square, square

    def _moment(self, which: int, p: Params) -> Array:
        closed = self._closed_moments(p)[which]
        if not np.isnan(closed).any():
            return closed
        found = Window(self, p, -np.inf, np.inf).integrated(lambda *_: (True, True))[which]
        return np.where(np.isnan(closed), found, closed)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return self._moment(0, p)

    def variance(self, p: Params) -> Array:
        return self._moment(1, p)


WRAPPER = Transformed
