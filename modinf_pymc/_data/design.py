"""A `Model` bound to its training rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeGuard

import numpy as np
import pandas as pd

from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.distribution import Components, FamilyDistribution
from modinf_pymc._data.layout import Layout, Variable
from modinf_pymc._data.learnt import Learnt, learn, learn_labels
from modinf_pymc._data.prior_draws import draw_from_prior, is_ordered, log_share, unordered_draws
from modinf_pymc._data.priors import resolve_priors
from modinf_pymc._data.response import TRANSFORMS, Transform, raw_bounds
from modinf_pymc._data.rows import Encoder, Rows
from modinf_pymc._data.table import Table, frequencies, gaps, make_table, without_gaps
from modinf_pymc._families._base import average, deviation
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import DataError


@dataclass(frozen=True, eq=False)
class Design(BoundModel):
    """Checked rows, named parameters and priors. `hyper` gives values to free hyperparameters."""

    model: Model
    table: Table
    encoder: Encoder
    rows: Rows
    layout: Layout
    hyper: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    inherited: Mapping[str, Prior] | None = None  # priors that were scaled to other rows

    @property
    def plan(self) -> Plan:
        """The checked spec."""
        return plan_of(self.model)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.layout.variables

    @property
    def weights(self) -> np.ndarray | None:
        return self.rows.weights

    @property
    def discrete(self) -> bool:
        return self.plan.family.discrete

    @property
    def response_name(self) -> str:
        return self.encoder.response.columns[0]

    @property
    def transform(self) -> Transform | None:
        """The function of the response that the family models."""
        return TRANSFORMS.get(self.encoder.response.transform or "")

    @cached_property
    def priors(self) -> Mapping[str, Prior]:
        """The priors by the names of `layout.free`, each after those that it reads."""
        return resolve_priors(self) if self.inherited is None else self.inherited

    @property
    def prior_texts(self) -> dict[str, str]:
        return {name: self.priors[name].text for name in self.layout.free}

    def improper(self) -> list[str]:
        return [name for name, prior in self.priors.items() if not prior.proper]

    def defaulted(self) -> list[str]:
        return [name for name, item in self.layout.free.items() if item.prior is None]

    def no_point_estimate(self, method: str) -> str | None:
        if not self.plan.has_groups:
            return None
        return (
            "A model with group effects has no useful ML or MAP estimate: its joint mode is degenerate, with the "
            "groups' standard deviation at 0 or at an arbitrary value. Use sample, and compare by loo or kfold."
        )

    @cached_property
    def known(self) -> dict[str, Any]:
        """The family's fixed parameters."""
        return self.encoder.known(self.rows)

    @cached_property
    def guess(self) -> dict[str, Any]:
        """Rough values of the family's parameters, as if the rows were all alike."""
        known = {k: float(v.mean()) if isinstance(v, np.ndarray) else v for k, v in self.known.items()}
        return self.plan.family.start(self.rows.typical, self.rows.weights, self.known) | known

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The response's mean and standard deviation, on the scale of the family's location."""
        target = self.plan.family.working(self.rows.typical, self.known)
        centre = average(target, self.weights)
        return centre, deviation(target, self.weights, centre)

    def working(self, parameter: str) -> np.ndarray:
        """Guess a linear predictor, less its offset, at each row."""
        family, link = self.plan.family, LINKS[self.plan.predictors[parameter].link]
        own = parameter == family.predicted
        guess = family.working(self.rows.typical, self.known) if own else np.full(self.rows.n, self.guess[parameter])
        target = link.forward(guess)
        if not (usable := np.isfinite(target)).all():
            target = np.where(usable, target, target[usable].min() if usable.any() else 0.0)
        return target - self.rows.arrays.get(f"offset:{parameter}", 0.0)

    @cached_property
    def average_row(self) -> np.ndarray:
        """The mean row of the matrix that a mixture's components are ordered by."""
        matrix = self.rows.arrays.get(f"matrix:{self.layout.ordered_by}")
        return np.ones(1) if matrix is None else np.average(matrix, axis=0, weights=self.weights)

    def exchangeable(self, *, priors: bool = True) -> bool:
        """Tell whether swapping a mixture's components changes nothing."""
        layout = self.layout

        def describe(j: int) -> list[Any]:
            names = layout.component_names(j)
            given = [layout.free[name].prior for name in names if priors and name in layout.free]
            share = self.priors["w"].values()["a"][j] if priors and "w" in layout.free else None
            return [
                [layout.fixed.get(name) for name in names],
                [p and (p.distribution, p.arguments) for p in given],
                share,
            ]

        if self.plan.components == 1:
            return True
        named = priors and any("[" in name for prior in self.plan.priors.values() for name in prior.names)
        return not named and all(describe(j) == describe(0) for j in range(1, self.plan.components))

    def locations(self, values: np.ndarray) -> np.ndarray:
        """Give the numbers that a mixture's components are ordered by, along the last axis."""
        get = self.layout.getter(values)
        return np.concatenate(
            [self.layout.location(j, get, self.average_row, NUMPY) for j in range(self.plan.components)], -1
        )

    def relabelled(self, values: np.ndarray, locations: np.ndarray | None = None) -> np.ndarray:
        """Sort a mixture's components by their own `locations`, or by others, in each row of `values`."""
        layout = self.layout
        order = np.argsort(self.locations(values) if locations is None else locations, axis=-1, kind="stable")
        positions = np.array([[layout.index[n] for n in layout.component_names(j)] for j in range(order.shape[1])])
        full = layout.complete(values)
        full[:, positions] = np.take_along_axis(full[:, positions], order[..., None], axis=1)
        return full[:, : len(self.names)]

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        if self.exchangeable():
            return -math.lgamma(self.plan.components + 1), 0.0
        return log_share(is_ordered(self, unordered_draws(self, 200_000, rng)))

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        if self.plan.family.labelled:
            return np.asarray(self.table.columns[self.response_name]), None
        return raw_bounds(self.encoder.response, self.table)

    def subset(self, index: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Start afresh from the rows at these positions, with their own weights or with new ones."""
        table = self.table.take(index)
        weights = self.weights[index] if weights is None and self.weights is not None else weights
        if self.plan.predictors:
            encoder = Encoder(self.plan, self.encoder.response, learn(self.plan, table, weights, None))
            return type(self)(self.model, table, encoder, encoder.encode(table, weights), Layout(encoder), self.hyper)
        rows = self.rows.take(index)
        rows = rows if weights is None else replace(rows, weights=weights)
        return type(self)(self.model, table, self.encoder, rows, self.layout, self.hyper)

    def training(self, counts: np.ndarray) -> Self:
        index = np.flatnonzero(counts)
        plain = self.weights is None and counts.max() == 1
        return self.subset(index, None if plain else counts[index].astype(float))

    def reweighted(self, counts: np.ndarray, source: Self | None = None) -> Self:
        index = np.flatnonzero(counts)
        table = (source or self).table.take(index)
        rows = self.rows.take(index) if source is None else self.encoder.encode(table)
        if any(rows.arrays[f"level:{i}"].max() >= len(item.levels) for i, item in enumerate(self.encoder.groupings)):
            raise DataError("A row of a new group cannot be added to a fit.")
        rows = replace(rows, weights=counts[index].astype(float))
        return replace(self, table=table, rows=rows, notes=(), inherited=self.priors)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, tuple[str, ...]]:
        needed = self.plan.predictor_columns
        if data is None:
            return (self.table if needed else None), self.encoder.learnt.doubts
        table = make_table(data, needed or None)
        table, notes = without_gaps(table, gaps(table) if needed else {}, missing)
        if not len(table):
            raise DataError("The new data has no rows.")
        return table, notes + self.encoder.cautions(table, self.encoder.encode(table, response=False))

    def encoded(self, table: Table | None, *, response: bool) -> Rows:
        """Encode `table`. None stands for the training rows, or without a response for one row like any other."""
        if table is None and not response:
            return self.encoder.encode(Table({}, pd.RangeIndex(1)), response=False)
        return self.rows if table is None or table is self.table else self.encoder.encode(table, response=response)

    def distribution(
        self, values: np.ndarray, table: Table | None = None, *, response: bool = True, seed: int = 0
    ) -> FamilyDistribution:
        return self.distribution_of(values, self.encoded(table, response=response), seed)

    def distribution_of(self, values: np.ndarray, rows: Rows, seed: int = 0) -> FamilyDistribution:
        """Give the distribution of rows that are already encoded."""
        layout, family = self.layout, self.plan.family
        get, rng = layout.getter(values), np.random.default_rng(seed)
        effects = []
        for number, group in enumerate(layout.effects):
            known = np.stack([get(names) for names in group.names], axis=1)
            n_new = max(rows.arrays[f"level:{number}"].max() + 1 - known.shape[2], 0)
            fresh = group.covariance_factor(get) @ rng.standard_normal((*known.shape[:2], n_new))
            effects.append(np.concatenate([known, fresh], axis=2))
        slots = [{name: get(names) for name, names in slot.items()} for slot in layout.slots]

        def parameter(name: str, own: np.ndarray, index: np.ndarray) -> dict[str, Any]:
            if name not in self.plan.predictors:
                column = rows.arrays.get(f"column:{name}")
                return {name: column[index] if column is not None else own[:, None] if family.labelled else own}
            eta = own @ rows.arrays[f"matrix:{name}"][index].T
            if f"offset:{name}" in rows.arrays:
                eta += rows.arrays[f"offset:{name}"][index]
            for number, group in enumerate(layout.effects):
                if group.parameter == name:
                    picked = effects[number][:, :, rows.arrays[f"level:{number}"][index]]
                    eta += np.einsum("sqn,nq->sn", picked, rows.arrays[f"matrix:{number}"][index])
            return LINKS[self.plan.predictors[name].link].apply(name, eta, NUMPY)

        def components(index: np.ndarray) -> Components:
            parts = [{k: v for name in slot for k, v in parameter(name, slot[name], index).items()} for slot in slots]
            shares: list[Any] = [get([name]) for name in layout.shares] or [1.0]
            return list(zip(shares, map(family.native, parts), strict=True))

        return FamilyDistribution(family, components, rows, len(values), self.transform, self.encoder.labels)

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return draw_from_prior(self, size, rng)


def model_table(model: Model, data: Any) -> tuple[Table, Response]:
    """Copy the columns that a model uses, and say which of them is the response."""
    plan = plan_of(model)
    table = make_table(data, plan.columns if plan.response else None)
    if plan.response is None and len(table.columns) != 1:
        if not table.columns:
            raise DataError("The data has no rows.")
        raise DataError(
            f"The data has the columns {list(table.columns)}, but the model does not say which to use. "
            f"Name one, as in Model({model.family!r}, {next(iter(table.columns))!r})."
        )
    return table, plan.response or Response(tuple(table.columns))


def response_gaps(table: Table, response: Response) -> dict[str, np.ndarray]:
    """Mark the values that are missing, as against the open ends of intervals."""
    return gaps(table, response.columns if response.kind == "interval" else ())


def make_design(
    model: Model,
    data: Any,
    missing: str = "error",
    *,
    hyper: Mapping[str, float] | None = None,
    learnt: Learnt | None = None,
) -> Design:
    """Check `data` against `model`, and learn from it, unless a saved file gives what was `learnt`."""
    plan = plan_of(model)
    table, response = model_table(model, data)
    table, notes = without_gaps(table, response_gaps(table, response), missing)
    weights = frequencies(table, plan.weights) if plan.weights else None
    if weights is not None and not weights.all():
        table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
    if not len(table):
        raise DataError("The data has no rows" + (" left to fit." if notes or plan.weights else "."))
    table = with_spellings(table)
    guessed: tuple[str, ...] = ()
    if learnt is None:
        labels, guessed = learn_labels(plan, table, response.columns[0]) if plan.family.labelled else (None, ())
        learnt = learn(plan, table, weights, labels)
        guessed += learnt.notes
    encoder = Encoder(plan, response, learnt)
    return Design(model, table, encoder, encoder.encode(table, weights), Layout(encoder), hyper or {}, notes + guessed)


def design_without_response(
    model: Model, data: Any = None, missing: str = "error", *, hyper: Mapping[str, float] | None = None
) -> Design:
    """Bind a model to predictors alone, or to nothing. Such a setup can only look at the prior."""
    plan = plan_of(model)
    if data is None and plan.predictor_columns:
        raise DataError(f"This model needs data with the columns {list(plan.predictor_columns)}.")
    table = Table({}, pd.RangeIndex(1)) if data is None else make_table(data, plan.predictor_columns)
    table, notes = without_gaps(table, gaps(table), missing)
    labels = learn_labels(plan, table, "")[0] if plan.family.labelled else None
    encoder = Encoder(plan, plan.response or Response(("y",)), learn(plan, table, None, labels))
    notes += encoder.learnt.notes
    return Design(model, table, encoder, encoder.encode(table, response=False), Layout(encoder), hyper or {}, notes)


def is_mixture(bound: BoundModel) -> TypeGuard[Design]:
    """Tell whether a bound model has components that are kept in order."""
    return isinstance(bound, Design) and bound.plan.components > 1
