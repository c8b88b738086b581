"""Rough values of a model's parameters, which scale its default priors and start its fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._data.curve_guess import CurveGuess, guess_curve
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Parameter
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._summaries import average, deviation
from modinf_pymc._spec.plan import Plan
from modinf_pymc._terms.curve import CurveTerm
from modinf_pymc.errors import SpecError


@dataclass(frozen=True, eq=False)
class Guesses:
    """`known` holds the family's fixed parameters, each a number or one value a row."""

    plan: Plan
    rows: Rows
    known: dict[str, Any]
    learnt: Learnt
    like: "Guesses | None" = None

    @cached_property
    def curves(self) -> dict[str, CurveGuess]:
        """The rough fit of each curve, by the parameter that it predicts."""
        terms = {term.parameter: term for term in self.learnt.terms if isinstance(term, CurveTerm)}
        known = self.like.curves if self.like else {}
        return {
            name: guess_curve(self.plan, own, self.rows, self.working(name), known.get(name))
            for name, own in terms.items()
        }

    def curve_with(self, parameter: str) -> CurveGuess | None:
        """Give that of the curve in which a parameter with a formula stands, if it is one of a curve's."""
        is_inner = self.plan.curve is not None and parameter in self.plan.curve.predicted
        return self.curves[str(self.plan.family.predicted)] if is_inner else None

    @cached_property
    def typical(self) -> np.ndarray:
        """A plausible value of each row's response: itself, or one in or at the end of its interval."""
        return self.plan.family.typical(self.rows.response)

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The lowest and the highest typical value."""
        return float(self.typical.min()), float(self.typical.max())

    @cached_property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The bounds that the data put on parameters."""
        limits = self.plan.family.limits(self.rows.response.get("at_most", self.typical))
        if predicted := limits.keys() & self.plan.predictors.keys():
            raise SpecError(f"The data's extremes bound {min(predicted)!r}, so it takes no formula.")
        return limits

    @cached_property
    def values(self) -> dict[str, Any]:
        """The family's parameters, as if the rows were all alike."""
        known = {k: float(v.mean()) if isinstance(v, np.ndarray) else v for k, v in self.known.items()}
        return self.plan.family.start(self.typical, self.rows.weights, self.known) | known

    def scales(self, item: Parameter) -> list[Any]:
        """Give the values of the family's scales that go with `item`."""
        return [
            self.values[own.name] for own in self.plan.parameters if own.role == "scale" and own.entry == item.entry
        ]

    def moments(self, item: Parameter) -> tuple[float, float]:
        """Give the response's mean and standard deviation, on the scale of the location that goes with `item`."""
        target = self.target(item)
        centre = average(target, self.rows.weights)
        return centre, deviation(target, self.rows.weights, centre)

    @cached_property
    def _working_response(self) -> np.ndarray:
        return self.plan.family.working(self.typical, self.known)

    def target(self, item: Parameter) -> np.ndarray:
        """Guess the predicted parameter from each row alone, at the same entry as `item`."""
        return self._working_response if item.entry is None else self._working_response[:, item.entry]

    def working(self, parameter: str) -> np.ndarray:
        """Guess a linear predictor, less its offset, at each row."""
        family, link = self.plan.family, LINKS[self.plan.predictors[parameter].link]
        if curve := self.curve_with(parameter):
            target = np.full(self.rows.n, curve.values()[parameter])
        elif (item := self.plan.parameter(parameter)).stem == family.predicted:
            target = link.forward(self.target(item))
        else:
            target = link.forward(np.full(self.rows.n, self.values[parameter]))
        if not (usable := np.isfinite(target)).all():
            target = np.where(usable, target, target[usable].min() if usable.any() else 0.0)
        return target - self.rows.get("offset", parameter, 0.0)
