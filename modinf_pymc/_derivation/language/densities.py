"""A claimed prior or posterior, whichever form it came in, as factors that can be evaluated."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._derivation.language.forms import Formula, Scope, guarded, is_distribution, locate, make_form, number
from modinf_pymc._derivation.language.names import parameter_names
from modinf_pymc._derivation.outcome import ClaimError, FormError
from modinf_pymc._numerics.scale import Scale
from modinf_pymc.errors import SpecError


@dataclass(frozen=True)
class Factor:
    """The claimed distribution of the numbers at `places`: a distribution, or a formula that reads parameters."""

    form: Any
    places: list[int]
    conditional: bool = False  # whether it reads parameters other than its own


class Density:
    """A claim, with all that does not depend on the parameters already computed."""

    def __init__(self, form: Any, bound: BoundModel, scope: Scope) -> None:
        self.bound, self._scope = bound, scope
        index = parameter_names(bound, np.arange(len(bound.names)), scope)
        self._places = {
            key: set(range(len(bound.names))) if key == "params" else set(np.ravel(own)) for key, own in index.items()
        }
        self.factors = self._factors(form, bound.layout.primary, scope, settled=False)

    def _returned(self, value: Any, places: list[int]) -> Any:
        """Read what a function gave. A density function of one argument may call that what it likes."""
        if isinstance(value, Mapping | pd.Series):
            return {str(key): self._returned(item, locate(str(key), self.bound)) for key, item in value.items()}
        if not callable(value) and not isinstance(value, str):
            return value
        try:
            form = make_form(value, "posterior")
        except FormError:
            raise
        except SpecError as error:
            raise ClaimError(str(error).rstrip(".")) from None
        is_function = callable(value) and isinstance(form, Formula)
        if is_function and len(form.needs) == 1 and not form.needs <= self._places.keys():
            keys = [f"params[{self.bound.names[i]}]" for i in places]
            reads = frozenset(keys)
            return Formula(lambda scope: value(np.array([scope[key] for key in keys]).squeeze()[()]), reads, reads)
        return form

    def _factors(self, form: Any, places: list[int], scope: Scope, *, settled: bool) -> list[Factor]:
        if isinstance(form, dict):
            parts = [self._factors(item, locate(key, self.bound), scope, settled=settled) for key, item in form.items()]
            if not parts:
                raise ClaimError("the claim gives an empty dict")
            return [factor for part in parts for factor in part]
        if not isinstance(form, Formula):
            return [Factor(form, places)]
        read = set().union(*(self._places.get(name, ()) for name in form.reads))
        if read and not settled:
            return [Factor(form, places, not read <= set(places))]
        if form.takes_all and not settled:  # it may or may not look at the parameters among its keywords
            try:
                value = form(scope)
            except ClaimError:
                return [Factor(form, places)]
        else:
            value = form(scope)
        return self._factors(self._returned(value, places), places, scope, settled=settled)

    def only(self, factor: Factor) -> "Density":
        """Give the claim with just one of its factors."""
        single = copy.copy(self)
        single.factors = [factor]
        return single

    def at(self, factor: Factor, point: np.ndarray) -> list[Factor]:
        """Give a factor at a point, as distributions and values of the density."""
        if not isinstance(factor.form, Formula):
            return [factor]
        scope = {**self._scope, **parameter_names(self.bound, point, self._scope)}
        parts = self._factors(factor.form, factor.places, scope, settled=True)
        return [replace(part, conditional=factor.conditional) for part in parts]

    def settled(self, point: np.ndarray) -> list[Factor]:
        """Give all the factors at a point."""
        return [part for factor in self.factors for part in self.at(factor, point)]

    def marginal(self, factor: Factor, point: np.ndarray) -> Callable[[float], float]:
        """Give the density of a factor of one number."""

        def density(value: float) -> float:
            moved = point.copy()
            moved[factor.places] = value
            return math.prod(np.exp(log_factor(part, moved)) for part in self.at(factor, moved))

        return density


def log_factor(factor: Factor, point: np.ndarray) -> float:
    """Give the log of a settled factor."""
    form, values = factor.form, point[factor.places]
    if not is_distribution(form):
        if (density := number(form)) < 0:
            raise ClaimError(f"the claimed density is negative, {density:.6g}; give the density and not its log")
        return float(np.log(density))
    if hasattr(form, "logpmf") and not hasattr(form, "icdf"):
        raise ClaimError("the claim is a discrete distribution, but the parameter is continuous")
    logs = np.ravel(guarded(form.logpdf, values if len(values) > 1 else values[0]))
    if len(logs) > 1:
        raise ClaimError("the claim is not one distribution of these numbers; give a dict by parameter")
    return float(logs[0])


class Tabulated:
    """A density function of one number, integrated over its support. `total` is its integral, and `error` a bound."""

    def __init__(
        self, density: Callable[[float], float], low: float, high: float, centre: float, spread: float
    ) -> None:
        self._range = Scale(np.array(low), np.array(high))
        self._origin = float(self._range.forward(np.array(centre)))
        if self._range.is_plain:
            self._width, reach = spread, 25.0
        else:
            self._width = min(spread * float(self._range.slope(np.array(centre))), 2)
            reach = math.asinh(200 / self._width)
        t = np.linspace(-reach, reach, 2 * int(40 * reach) + 1)
        values = self._values(t)
        jacobians = self._width * np.cosh(t) / self._range.slope(values)
        terms = np.zeros(len(t))
        # Go outward, and stop where nothing is left, before a right formula overflows.
        for side in (range(len(t) // 2, len(t)), range(len(t) // 2 - 1, -1, -1)):
            for i in side:
                if not low < values[i] < high:
                    break
                term = density(values[i]) * jacobians[i]
                if not math.isfinite(term):
                    break
                terms[i] = term
                if abs(t[i]) > 3 and term < 1e-15 * terms.max():
                    break
        if not terms.any():
            raise ClaimError("the claimed density is 0 or NaN wherever the true one has mass")
        fine, coarse = (interpolate.make_interp_spline(t[::k], terms[::k], k=5).antiderivative() for k in (1, 2))
        self._t, self._integral = t, fine
        self.total = float(fine(t[-1]))
        self.error = float(np.abs(fine(t) - coarse(t)).max() + terms[np.flatnonzero(terms)[[0, -1]]].sum())

    def _values(self, t: np.ndarray) -> np.ndarray:
        return self._range.inverse(self._origin + self._width * np.sinh(t))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Give the share of the integral below each value."""
        t = np.arcsinh((self._range.forward(values) - self._origin) / self._width)
        return self._integral(np.clip(t, self._t[0], self._t[-1])) / self.total

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        """Draw values."""
        levels = np.maximum.accumulate(self._integral(self._t)) / self.total
        return self._values(np.interp(random_state.random(size), levels, self._t))
