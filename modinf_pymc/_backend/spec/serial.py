"""Rows of a model with an autoregression, each given the training rows of its series that come before it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._terms._series import Past, given_past
from modinf_pymc._terms.autoregression import AutoregressionTerm

type Parameters = Callable[[np.ndarray, Rows], Params]


@dataclass(frozen=True, eq=False)
class Residuals:
    """The training rows' standardised residuals. `alone` gives a row's parameters, whatever its past.

    `y` may stand in for the response, with a row for each draw.
    """

    design: Design
    term: AutoregressionTerm
    alone: Parameters
    y: np.ndarray | None = None

    @cached_property
    def past(self) -> Past:
        """The training rows, in time."""
        return self.term.past_of(self.design.rows.serial("series"), self.design.rows.serial("time"))

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """Give those of each draw."""
        return self.design.layout.getter(values)(self.term.coefficients)

    def at(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Give some, as draws by positions."""
        rows = self.design.rows.take(positions)
        if rows.y is None:
            return np.zeros((len(values), len(positions)))
        p = self.alone(values, rows)
        return ((rows.y if self.y is None else self.y[: len(values), positions]) - p["mu"]) / p["sigma"]

    def given_past(self, values: np.ndarray, rows: Rows, p: Params) -> Params:
        """Turn the parameters `p` of some rows into those given the past."""
        windows = self.past.windows(rows.serial("series"), rows.serial("time"))
        needed, places = np.unique(windows.previous, return_inverse=True)
        windows = windows._replace(previous=places.reshape(windows.previous.shape))
        mean, variance = given_past(self.coefficients(values), windows, self.at(values, needed), NUMPY)
        return {**p, "mu": p["mu"] + p["sigma"] * mean, "sigma": p["sigma"] * np.sqrt(variance)}

    def parameters(self, values: np.ndarray, rows: Rows) -> Params:
        """Give the parameters of some rows, given the past."""
        return self.given_past(values, rows, self.alone(values, rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class SerialDistribution(FamilyDistribution):
    """Normal rows whose residuals are an autoregression. Draws are joint, and all else is row by row."""

    residuals: Residuals

    @classmethod
    def of(cls, alone: FamilyDistribution, residuals: Residuals) -> Self:
        """Make it from the distribution that ignores the past."""
        changes: dict[str, Any] = {"parameters": residuals.parameters, "log_likelihood": None, "residuals": residuals}
        return cls(**({own.name: getattr(alone, own.name) for own in fields(alone)} | changes))

    def following(self, y: np.ndarray) -> Self:
        residuals = replace(self.residuals, y=self.family.on_model_scale(y))
        return replace(self, parameters=residuals.parameters, residuals=residuals)

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values, own, rows = self.values[picks], self.residuals, self.rows
        p = own.alone(values, rows)
        if self.simulates and self.simulate is not None:
            noise = (self.simulate(values, rows, rng) - p["mu"]) / p["sigma"]
        else:
            noise = rng.standard_normal((len(picks), rows.n))
        places = rows.serial("series"), rows.serial("time")
        series = own.past.continued(own.coefficients(values), partial(own.at, values), *places, noise)
        return self.family.decode(p["mu"] + p["sigma"] * series)
