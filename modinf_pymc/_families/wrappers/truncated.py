"""Truncation: only values with lower <= y <= upper could be seen, so each row's density is divided by their mass.

It goes on last. A mixture is cut as a whole, so its shares are those of the population, and not of what was seen.
`pm.Truncated` underflows in the tails and lacks second derivatives, so the family's own stable tails are used.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from scipy import special

from modinf_pymc._families._base import Encoded, Family, FromLogTails, Params, Recorded
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, log_between
from modinf_pymc._families._tails import OPEN_ABOVE, OPEN_BELOW, tails_at
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers._window import Window
from modinf_pymc.errors import SpecError

OPEN = {"lower": -np.inf, "upper": np.inf}


@dataclass(frozen=True)
class Truncated(FromLogTails, Wrapper):
    """A bound is a number, or the name of a column. A column's values are among the parameters, in two forms.

    ``lower bound`` and ``upper bound`` are as the user gave them. ``lower end`` and ``upper end`` are those of the
    same window, as (lower end, upper end] on the scale that the family models, and are infinite where it is open.
    """

    lower: float | str
    upper: float | str
    right_censored: bool
    layer = 95
    shifts = False
    gaussian = False
    reshaped = True

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        if not options["truncate"]:
            return base
        if not base.censors:
            raise SpecError(f"The {base.name} family cannot be truncated: it has no tails to cut.")
        bounds = OPEN | dict(options["truncate"])
        family = cls(base, bounds["lower"], bounds["upper"], options["censoring"] == "censored")
        with np.errstate(all="ignore"):
            is_empty = family._is_empty(*family.truncation({}))
        if is_empty:
            raise SpecError(
                f"truncate={dict(options['truncate'])} leaves no range of values for the {base.name} family, "
                f"which needs {base.response.text}."
            )
        return family

    @property
    def _given(self) -> dict[str, float | str]:
        return {"lower": self.lower, "upper": self.upper}

    @property
    def bound_columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(bound for bound in self._given.values() if isinstance(bound, str))

    def truncation(self, p: Params) -> tuple[Array, Array]:
        low, high = (
            p.get(f"{side} bound", OPEN[side]) if isinstance(bound, str) else bound
            for side, bound in self._given.items()
        )
        return (np.ceil(low), np.floor(high)) if self.discrete else (low, high)

    def _ends(self, low: Array, high: Array) -> tuple[Array, Array]:
        above, at_most = (
            self.on_model_scale(np.asarray(low - self.discrete, float)),
            self.on_model_scale(np.asarray(high, float)),
        )
        outside = above < self.response.low if self.discrete else above <= self.response.low
        return np.where(outside, -np.inf, above), np.where(at_most >= self.response.high, np.inf, at_most)

    def _is_empty(self, low: Array, high: Array) -> Array:
        above, at_most = self._ends(low, high)
        below_support = at_most < self.response.low if self.discrete else at_most <= self.response.low
        return (above >= at_most) | (above >= self.response.high) | below_support

    def bounds(self, columns: Mapping[str, np.ndarray], refuse: Callable[[str, np.ndarray, str], NoReturn]) -> Encoded:
        given = {side: columns[bound] for side, bound in self._given.items() if isinstance(bound, str)}
        arrays = {f"{side} bound": np.where(np.isnan(values), OPEN[side], values) for side, values in given.items()}
        low, high = self.truncation(arrays)
        if np.any(empty := self._is_empty(low, high)):
            refuse(
                self.bound_columns[0], empty, f"the bounds there leave no range of values for the {self.name} family"
            )
        ends = dict(zip(OPEN, self._ends(low, high), strict=True))
        return arrays | {f"{side} end": ends[side] for side in given}

    def encode(self, response: Recorded) -> Encoded:
        (lower, upper), low, high, seen = self.truncation(response.bounds), response.low, response.high, response.seen
        shown = {
            side: f"in column {own!r}" if isinstance(own, str) else f"at {own:.15g}"
            for side, own in self._given.items()
        }
        too_low = f"the model is truncated below {shown['lower']}, so no lower value could be seen"
        too_high = f"the model is truncated above {shown['upper']}, so no higher value could be seen"
        response.forbid((low < lower) & seen, too_low)
        response.forbid((low > upper) & seen, too_high)
        if high is None:
            return self.base.encode(response)
        # A censored value is also known to lie within its bounds.
        above = np.where(self._ends(lower, upper)[0] > -np.inf, lower - self.discrete, -np.inf)
        response.forbid(((low < above) if self.right_censored else (high <= above)) & ~seen, too_low)
        response.forbid((low >= upper) & ~seen, too_high)
        return self.base.encode(replace(response, low=np.maximum(low, above), high=np.minimum(high, upper)))

    def _tails_at_ends(self, y: Array, p: Params, xp: Ops) -> list[Tails]:
        found, constants = [], self._ends(*self.truncation({}))
        for side, constant, open_end in zip(OPEN, constants, (OPEN_BELOW, OPEN_ABOVE), strict=True):
            if (end := p.get(f"{side} end")) is not None:
                found.append(tails_at(self.base, end, abs(end) < np.inf, y, p, open_end))
            elif np.isfinite(constant):
                found.append(self.base.tails(xp.array(np.reshape(constant, 1)), p, xp))
            else:
                found.append(open_end)
        return found

    def _log_mass(self, low: Tails, high: Tails, xp: Ops) -> Array:
        if high is OPEN_ABOVE:
            return low[1]
        return high[0] if low is OPEN_BELOW else log_between(low, high, xp)

    def _clipped(self, y: Array, p: Params, xp: Ops) -> Array:
        above, at_most = self._ends(*self.truncation({}))
        return xp.minimum(xp.maximum(y, p.get("lower end", above)), p.get("upper end", at_most))

    def log_density(self, y: Array, p: Params) -> Array:
        xp = tensor_ops()
        low, high = self._tails_at_ends(y, p, xp)
        density = self.base.log_density(y, p) - self._log_mass(low, high, xp)
        if "above" in p:  # the value of a censored row only stands for its interval
            return density
        above, at_most = self._ends(*self.truncation({}))
        inside = (y >= p.get("lower end", above) + int(self.discrete)) & (y <= p.get("upper end", at_most))
        return xp.where(inside, density, -np.inf)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        (low, high), here = self._tails_at_ends(y, p, xp), self.base.tails(self._clipped(y, p, xp), p, xp)
        mass = self._log_mass(low, high, xp)
        return log_between(low, here, xp) - mass, log_between(here, high, xp) - mass

    def _window(self, p: Params) -> Window:
        low, high = self.truncation(p)
        is_open = self._ends(low, high)[0] == -np.inf
        return Window(self.base, p, np.where(is_open, -np.inf, low - self.discrete), high)

    def exists(self, p: Params) -> Array:
        return self._window(p).log_mass > -np.inf

    def log_likelihood(self, y: Array, p: Params) -> Array:
        return self.base.log_likelihood(y, p) - self._window(p).log_mass

    def logpdf(self, y: Array, p: Params) -> Array:
        window = self._window(p)
        return np.where(window.holds(y), self.base.logpdf(y, p) - window.log_mass, -np.inf)

    def log_tails(self, y: Array, p: Params) -> Tails:
        return self._window(p).log_tails(y)

    def ppf(self, q: Array, p: Params) -> Array:
        return self._window(p).quantile(special.logit(q))

    def isf(self, q: Array, p: Params) -> Array:
        return self._window(p).quantile(-special.logit(q))

    def bracket(self, q: float, p: Params) -> list[Array]:
        return [self.ppf(q, p)]

    def support(self, p: Params) -> tuple[Array, Array]:
        (low, high), (lower, upper) = self.base.support(p), self.truncation(p)
        return np.maximum(low, lower), np.minimum(high, upper)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return self._window(p).moments()[0]

    def variance(self, p: Params) -> Array:
        return self._window(p).moments()[1]

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self._window(p).rvs(size, rng)


WRAPPER = Truncated
