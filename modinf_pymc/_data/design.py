"""A `Model` with its training rows: encoded, with every number named and given its prior."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.guesses import Guesses
from modinf_pymc._data.layout import Layout, SpecLayout
from modinf_pymc._data.learnt import Learnt, Source, learn, learn_labels
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.priors import resolve_priors
from modinf_pymc._data.response import as_columns, raw_bounds
from modinf_pymc._data.rows import Encoder, Rows
from modinf_pymc._data.survey import NO_LIKELIHOOD, sampling_weights
from modinf_pymc._data.table import Table, column_names, frequencies, gaps, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._base import BOUNDS, HUGE_COUNT, LARGEST_VALUE, SMALLEST_VALUE
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.model import Model, for_columns, plan_of
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import DataError, SpecError, suggest


@dataclass(frozen=True, eq=False)
class Design:
    """All that a spec's PyMC model, or its closed form, is made from. `hyper` gives values to free hyperparameters."""

    model: Model
    table: Table
    encoder: Encoder
    rows: Rows
    layout: Layout
    hyper: Mapping[str, float] = field(default_factory=dict)
    notes: Diagnostics = ()
    inherited: Mapping[str, Prior] | None = None  # priors that were scaled to other rows
    like: Guesses | None = None  # those of similar rows, which spare a curve its search for a start

    @property
    def plan(self) -> Plan:
        """The checked spec."""
        return self.encoder.plan

    @property
    def names(self) -> tuple[str, ...]:
        """The numbers that results report."""
        return self.layout.names

    @property
    def weights(self) -> np.ndarray | None:
        """How often each row counts, or None for once."""
        return self.rows.weights

    @cached_property
    def guesses(self) -> Guesses:
        """Rough values of the parameters."""
        return Guesses(self.plan, self.rows, self.encoder.known(self.rows), self.encoder.learnt, self.like)

    @cached_property
    def priors(self) -> Mapping[str, Prior]:
        """The priors by the names of `layout.free`, each after those that it reads."""
        if self.model.sampling:
            raise SpecError(f"{NO_LIKELIHOOD} So there is no posterior or MAP estimate. Use fit_ml.")
        return resolve_priors(self.layout, self.guesses, self.hyper) if self.inherited is None else self.inherited

    def constant_bounds(self, name: str, prior: Prior | None, *, within_data: bool = True) -> tuple[float, float]:
        """Give the bounds that a free number's support, the data, and any constant ends of its `prior` set."""
        item = self.layout.free[name]
        low, high = BOUNDS[item.support]
        if within_data:
            low, high = self.guesses.limits.get(item.parameter, (low, high))
        if prior is None:
            return low, high
        first, last = prior.bounds()
        if not first.names:
            low = max(low, float(first.evaluate({})))
        if not last.names:
            high = min(high, float(last.evaluate({})))
        if low >= high:
            raise DataError(f"The prior {prior.text!r} rules out every value of {name!r} that the data allows.")
        return low, high

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the response on its own scale, and the upper ends where it is censored."""
        if self.plan.family.labelled:
            return np.asarray(self.table.columns[self.encoder.response.columns[0]]), None
        return raw_bounds(self.encoder.response, self.table)

    def truncation(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the lowest and the highest value that could be seen in each row."""
        low, high = self.plan.family.truncation(self.rows.bounds)
        return np.broadcast_to(low, self.rows.n), np.broadcast_to(high, self.rows.n)

    def subset(self, index: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Start afresh from the rows at these positions, with their own weights or with new ones."""
        table = self.table.take(index)
        weights = self.weights[index] if weights is None and self.weights is not None else weights
        if self.plan.predictors:
            encoder = Encoder(self.plan, self.encoder.response, learn(self.plan, table, weights, self.encoder.labels))
            return type(self)(
                self.model, table, encoder, encoder.encode(table, weights), SpecLayout(encoder), self.hyper
            )
        rows = self.rows.take(index)
        rows = rows if weights is None else replace(rows, weights=weights)
        return type(self)(self.model, table, self.encoder, rows, self.layout, self.hyper)

    def training(self, counts: np.ndarray) -> Self:
        """Start afresh from the rows with these counts: transforms and default priors are learnt from them alone."""
        index = np.flatnonzero(counts)
        plain = self.weights is None and counts.max() == 1
        return self.subset(index, None if plain else counts[index].astype(float))

    def reweighted(self, counts: np.ndarray, source: Table | None = None) -> Self:
        """Keep the transforms and priors, and count the rows of `source`, or our own, this often."""
        index = np.flatnonzero(counts)
        table = (self.table if source is None else source).take(index)
        rows = self.rows.take(index) if source is None else self.encoder.encode(table)
        if any(rows.get("level", i).max() >= len(item.levels) for i, item in enumerate(self.encoder.groupings)):
            raise DataError("A row of a new group cannot be added to a fit.")
        if (
            (serial := self.encoder.learnt.serial)
            and serial.is_latent
            and rows.serial("state").max() >= len(serial.time)
        ):
            raise DataError("A row at a new time cannot be added to a fit.")
        rows = replace(rows, weights=counts[index].astype(float))
        return replace(self, table=table, rows=rows, notes=(), inherited=self.priors)

    def extended(self, table: Table, *, priors: bool) -> "Design":
        """Fit a longer table with the same transforms, and the same `priors`. It may have new groups and times."""
        source, learnt = Source(table, None), self.encoder.learnt
        learnt = replace(learnt, terms=[term.extended(source) for term in learnt.terms])
        found = make_design(self.model, table, learnt=learnt)
        return replace(found, inherited=self.priors) if priors else found

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> Self:
        """Keep all but the response. `low` holds values as a distribution draws them, and `high` any censored ends."""
        columns = as_columns(self.encoder.response, self.encoder.labels, low, high)
        if self.encoder.response.has_failures:
            columns[self.encoder.response.columns[1]] = self.rows.get("column", "n") - low
        table = replace(self.table, columns={**self.table.columns, **columns})
        like = self.guesses if self.plan.curve else None
        return replace(self, table=table, rows=self.encoder.with_response(self.rows, table), notes=(), like=like)

    def written_out(self) -> Self:
        """Repeat each row as often as its weight says."""
        index = repeated(self.rows.counts, "simulating the data")
        return replace(self, table=self.table.take(index), rows=replace(self.rows.take(index), weights=None))

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        """Check rows to predict, and give them with notes. Without `data`, give None if rows do not differ."""
        needed = self.plan.predictor_columns
        if data is None:
            return (self.table if needed else None), self.encoder.learnt.doubts
        table = make_table(data, needed or None)
        table, notes = without_gaps(table, gaps(table, optional=self.plan.bound_columns) if needed else {}, missing)
        if not len(table):
            raise DataError("The new data has no rows.")
        return table, notes + self.encoder.cautions(table, self.encoder.encode(table, response=False))

    def observed_table(self, data: Any, missing: str) -> tuple[Table, Diagnostics]:
        """Check other rows that have their responses, and give them with notes. They need no weights."""
        response = self.encoder.response
        table = make_table(data, list(dict.fromkeys([*response.columns, *self.plan.predictor_columns])))
        table, notes = without_gaps(table, response_gaps(table, response), missing)
        if not len(table):
            raise DataError("The new data has no rows.")
        return table, notes

    def encoded(self, table: Table | None, *, response: bool) -> Rows:
        """Encode `table`. None stands for the training rows, or without a response for one row like any other."""
        if table is None and not response:
            return self.encoder.encode(Table({}, pd.RangeIndex(1)), response=False)
        return self.rows if table is None or table is self.table else self.encoder.encode(table, response=response)


def model_table(model: Model, data: Any) -> tuple[Table, Response]:
    """Copy the columns that a model uses, and say which of them is the response."""
    plan, names = plan_of(model), column_names(data)
    if plan.curve and (
        unknown := [own for own in plan.predictors[next(iter(plan.predictors))].side.columns if own not in names]
    ):
        raise DataError(
            f"The formula reads {unknown[0]!r}, which is neither a column nor a parameter in nonlinear. "
            f"{suggest(unknown[0], [*names, *model.nonlinear])}"
        )
    table = make_table(data, plan.columns if plan.response else None)
    if plan.response is None and len(table.columns) != 1:
        if not table.columns:
            raise DataError("The data has no rows.")
        raise DataError(
            f"The data has the columns {list(table.columns)}, but the model does not say which to use. "
            f"Name one, as in Model({model.family!r}, {next(iter(table.columns))!r})."
        )
    response = plan.response or Response(tuple(table.columns))
    return table, replace(response, bounds=plan.bound_columns, is_binary=model.family == "bernoulli")


def response_gaps(table: Table, response: Response) -> dict[str, np.ndarray]:
    """Mark the values that are missing, as against the open ends of intervals and of truncation."""
    return gaps(table, response.columns if response.kind == "interval" else (), response.bounds)


def _check_magnitudes(encoder: Encoder, rows: Rows) -> None:
    """Refuse a column whose squares are no floats: it would look collinear with every other."""
    for parameter, learnt in encoder.matrices.items():
        matrix = rows.get("matrix", parameter)
        peaks = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
        for name, peak in zip(learnt.names, peaks, strict=True):
            if peak > LARGEST_VALUE or 0 < peak < SMALLEST_VALUE:
                raise DataError(f"The term {name!r} reaches {peak:.3g}, whose square is no float. Change its unit.")


def _lost_digits(encoder: Encoder, rows: Rows) -> Diagnostics:
    count = encoder.plan.family.largest_factorial(rows.response["y"], encoder.known(rows))
    if count <= HUGE_COUNT:
        return ()
    error = np.spacing(count * np.log(count))
    return (diagnostic("lost_digits", largest=count, error=2 * error),)


def make_design(
    model: Model,
    data: Any,
    missing: str = "error",
    *,
    hyper: Mapping[str, float] | None = None,
    learnt: Learnt | None = None,
) -> Design:
    """Check `data` against `model`, and learn from it, unless a saved file gives what was `learnt`."""
    model = for_columns(model, column_names(data))
    plan = plan_of(model)
    table, response = model_table(model, data)
    table, notes = without_gaps(table, response_gaps(table, response), missing)
    weights = frequencies(table, plan.weights) if plan.weights else None
    if weights is not None and not weights.all():
        table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
    if not len(table):
        raise DataError("The data has no rows" + (" left to fit." if notes or plan.weights else "."))
    table = with_spellings(table)
    guessed: Diagnostics = ()
    if learnt is None:
        labels, guessed = learn_labels(plan, table, response.columns[0]) if plan.family.labelled else (None, ())
        learnt = learn(plan, table, weights, labels)
        guessed += learnt.notes
    encoder = Encoder(plan, response, learnt)
    rows = encoder.encode(table, sampling_weights(table, model.sampling) if model.sampling else weights)
    _check_magnitudes(encoder, rows)
    notes += guessed + _lost_digits(encoder, rows)
    return Design(model, table, encoder, rows, SpecLayout(encoder), hyper or {}, notes)


def design_without_response(
    model: Model, data: Any = None, missing: str = "error", *, hyper: Mapping[str, float] | None = None
) -> Design:
    """Bind a model to predictors alone, or to nothing. Such a setup can only look at the prior."""
    model = for_columns(model, column_names(data))
    plan = plan_of(model)
    if data is None and plan.predictor_columns:
        raise DataError(f"This model needs data with the columns {list(plan.predictor_columns)}.")
    table = Table({}, pd.RangeIndex(1)) if data is None else make_table(data, plan.predictor_columns)
    table, notes = without_gaps(table, gaps(table, optional=plan.bound_columns), missing)
    labels = learn_labels(plan, table, "")[0] if plan.family.labelled else None
    encoder = Encoder(plan, plan.response or Response(("y",)), learn(plan, table, None, labels))
    notes += encoder.learnt.notes
    return Design(model, table, encoder, encoder.encode(table, response=False), SpecLayout(encoder), hyper or {}, notes)
