"""Extra zeros. With probability psi a value comes from the family's own part, and otherwise it is 0.

Under ``inflated`` that part is the family as it is, so it may give a 0 too. Under ``hurdle`` it is the family
without its zeros, so that P(0) = 1 - psi. A continuous family then has a mass at 0, and a density above it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._families._base import (
    Distribution,
    Encoded,
    Family,
    FromLogTails,
    Parameter,
    Params,
    Recorded,
    Support,
)
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails
from modinf_pymc._families._summaries import Weights, average
from modinf_pymc._families._tails import acting_on
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers._window import Window
from modinf_pymc._numerics.mixtures import log_sum
from modinf_pymc.errors import SpecError, suggest

KINDS = ("hurdle", "inflated")
PSI = Parameter("psi", "unit")


class _Zero(Distribution):
    """The value 0."""

    def log_tails(self, y: Array, p: Params) -> Tails:
        return np.where(y < 0, -np.inf, 0.0), np.where(y < 0, 0.0, -np.inf)

    def _call(self, method: str, p: Params, *args: Array) -> Array:
        return 0.0  # every quantile, the mean and the variance


def _refuse_unsuitable(base: Family, kind: str, options: Mapping[str, Any]) -> None:
    if kind not in KINDS:
        raise SpecError(f"zeros must be 'hurdle' or 'inflated', not {kind!r}. {suggest(kind, KINDS)}")
    if any(item.name == PSI.name for item in base.parameters):
        raise SpecError(f"The {base.name} family has its extra zeros already. Leave zeros out, or use its plain form.")
    if options["transform"]:
        raise SpecError("A transformed response takes no extra zeros. Use a positive family, such as lognormal.")
    if not base.censors or base.response.low < 0:
        raise SpecError(f"zeros needs a family of counts or of positive values, which {base.name} is not.")
    if kind == "inflated" and not base.discrete:
        raise SpecError(f"The {base.name} family has no zeros of its own to inflate. Use zeros='hurdle'.")
    if options["components"] > 1:
        raise SpecError("A mixture takes no extra zeros: the data could not tell its components' shares of them apart.")
    if not isinstance(lower := options["truncate"].get("lower", 0), str) and lower > 0:
        raise SpecError(f"No zero could be seen under truncation at {lower}, so the data says nothing of psi.")


@dataclass(frozen=True)
class Zeros(FromLogTails, Wrapper):
    """`kind` is ``hurdle`` or ``inflated``. They differ only for a family that has zeros of its own."""

    kind: str
    layer = 5
    gaussian = False
    reshaped = True

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        if options["zeros"] is None:
            return base
        _refuse_unsuitable(base, options["zeros"], options)
        return cls(base, options["zeros"])

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return (PSI, *self.base.parameters)

    @property
    def regression_parameters(self) -> tuple[Parameter, ...] | None:  # type: ignore[override]
        return self.base.regression_parameters and (PSI, *self.base.regression_parameters)

    @property
    def response(self) -> Support:  # type: ignore[override]
        own = self.base.response
        return own if not own.excludes(0) else Support(f"0, or {own.text}", 0.0, own.high)

    @property
    def has_atom(self) -> bool:  # type: ignore[override]
        return not self.discrete

    @property
    def pymc_name(self) -> str:  # type: ignore[override]
        return ("Hurdle" if self.kind == "hurdle" else "ZeroInflated") + self.base.pymc_name

    @property
    def _has_own_zeros(self) -> bool:
        return self.discrete and self.base.response.low == 0

    @property
    def _removes_zeros(self) -> bool:
        return self._has_own_zeros and self.kind == "hurdle"

    @property
    def _inside(self) -> float:
        """A value that stands in for a 0 where the family's own part needs one."""
        return 1.0 if self.discrete else 0.5

    def native(self, p: Params) -> Params:
        return {**self.base.native(p), **{name: p[name] for name in ("psi", "logit_psi") if name in p}}

    def encode(self, response: Recorded) -> Encoded:
        low, high = response.low, response.high
        response.forbid((low < 0) & response.seen, f"the {self.name} family with zeros needs {self.response.text}")
        # The family checks the other values.
        zero = (low == 0) & response.seen
        high = None if high is None else np.where(zero, self._inside, high)
        self.base.encode(replace(response, low=np.where(zero, self._inside, low), high=high))
        return {"y": low}

    def _positives(self, y: np.ndarray) -> np.ndarray:
        return y[y > 0] if (y > 0).any() else np.array([self._inside])

    def _without_zeros(self, y: np.ndarray) -> np.ndarray:
        return np.where(y > 0, y, self._positives(y).mean())

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        psi, kept = np.clip(average(y > 0, w), 0.01, 0.99), np.flatnonzero(y > 0)
        kept = kept if len(kept) else np.zeros(1, int)
        known = {name: value[kept] if np.ndim(value) else value for name, value in known.items()}
        own = self.base.start(self._positives(y), None if w is None else w[kept], known)
        return own | {"psi": (1 + psi) / 2 if self.kind == "inflated" and self._has_own_zeros else psi}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        filled = self._without_zeros(y)
        return self.base.working(np.minimum(filled, known.get("n", np.inf)), known)

    def limits(self, y: np.ndarray) -> dict[str, tuple[float, float]]:
        return self.base.limits(self._positives(y))

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {} if y == 0 else self.base.point_mass(y, known)

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return self.base.default_priors(self._positives(y))

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        found = self.base.conflict(y, known)
        return found and (found[0] & (y > 0), found[1])

    def _log_shares(self, p: Params, xp: Ops) -> tuple[Array, Array]:
        """Give log(1 - psi), and the log of the factor on the family's density above 0."""
        if "logit_psi" in p:
            zero, own = -xp.softplus(p["logit_psi"]), -xp.softplus(-p["logit_psi"])
        else:
            zero, own = xp.log(1 - p["psi"]), xp.log(p["psi"])
        if not self._removes_zeros:
            return zero, own
        own_zero = self.base.logpdf(0.0, p) if xp is NUMPY else self.base.log_density(xp.array(np.zeros(1)), p)
        return zero, own - xp.log1mexp(own_zero)

    def _combined(self, y: Array, density: Array, p: Params, xp: Ops) -> Array:
        zero, factor = self._log_shares(p, xp)
        if self._has_own_zeros and not self._removes_zeros:
            zero = log_sum([zero, factor + density], xp)
        return xp.where(y > 0, factor + density, zero)

    def log_density(self, y: Array, p: Params) -> Array:
        xp = tensor_ops()
        if self._has_own_zeros:
            return self._combined(y, self.base.log_density(y, p), p, xp)
        density = self.base.log_density(xp.where(y > 0, y, self._inside), acting_on(self.base, y > 0, p))
        return self._combined(y, density, p, xp)

    def logpdf(self, y: Array, p: Params) -> Array:
        density = self._combined(y, self.base.logpdf(y, p), p, NUMPY)
        return np.where(y < 0, -np.inf, np.where((y > 0) & (p["psi"] == 0), -np.inf, density))

    def log_likelihood(self, y: Array, p: Params) -> Array:
        return self.logpdf(y, p)

    def _from_own(self, own: Tails, p: Params, xp: Ops) -> Tails:
        """Give the tails at a value from 0 up, from the family's."""
        zero, factor = self._log_shares(p, xp)
        upper = xp.minimum(factor + own[1], 0.0)
        return xp.log1mexp(upper) if self._removes_zeros else log_sum([zero, factor + own[0]], xp), upper

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        if self._has_own_zeros:
            return self._from_own(self.base.tails(y, p, xp), p, xp)
        own = self.base.tails(
            xp.where(y > 0, y, self._inside), p if xp is NUMPY else acting_on(self.base, y > 0, p), xp
        )
        return self._from_own((xp.where(y > 0, own[0], -np.inf), xp.where(y > 0, own[1], 0.0)), p, xp)

    def log_tails(self, y: Array, p: Params) -> Tails:
        lower, upper = self._from_own(self.base.log_tails(y, p), p, NUMPY)
        return np.where(y < 0, -np.inf, lower), np.where(y < 0, 0.0, upper)

    def cdf(self, y: Array, p: Params) -> Array:
        if self._removes_zeros:
            return super().cdf(y, p)
        zero, own = self._log_shares(p, NUMPY)  # a quantile's search calls this often, and needs only one tail
        return np.minimum(np.exp(zero) * (y >= 0) + np.exp(own) * self.base.cdf(y, p), 1.0)

    def _own_part(self, p: Params) -> Window:
        return Window(self.base, p, 0.0 if self._removes_zeros else -np.inf, np.inf)

    def isf(self, q: Array, p: Params) -> Array:
        within = q < p["psi"]
        return np.where(within, self._own_part(p).quantile(-special.logit(np.where(within, q / p["psi"], 0.5))), 0.0)

    def ppf(self, q: Array, p: Params) -> Array:
        return self.isf(1 - q, p)

    def bracket(self, q: float, p: Params) -> list[Array]:
        return [self.ppf(q, p)]

    def parts(self, p: Params) -> list[tuple[Array, Distribution, Params]]:
        return [(1 - p["psi"], _Zero(), p), (p["psi"], self.base, p)] if self.has_atom else [(1.0, self, p)]

    def support(self, p: Params) -> tuple[Array, Array]:
        return 0.0, self.base.support(p)[1]

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return np.where(p["psi"] > 0, np.exp(self._log_shares(p, NUMPY)[1]) * self.base.mean(p), 0.0)

    def variance(self, p: Params) -> Array:
        factor, mean, variance = np.exp(self._log_shares(p, NUMPY)[1]), self.base.mean(p), self.base.variance(p)
        found = np.where(np.isinf(variance), np.inf, np.maximum(factor * (variance + (1 - factor) * mean**2), 0.0))
        return np.where(p["psi"] > 0, found, 0.0)

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        own, drawn = rng.random(size) < p["psi"], np.zeros(size, int if self.discrete else float)
        drawn[own] = self._own_part(p).cells(own).rvs((int(own.sum()),), rng)
        return drawn


WRAPPER = Zeros
