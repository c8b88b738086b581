"""Bind all the models of a comparison to the same rows, and refuse a comparison that would not be fair."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind, gaps_for
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.design import Design
from modinf_pymc._data.survey import NO_LIKELIHOOD
from modinf_pymc._data.table import Table, frequencies, is_ragged, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._selection.splits import Splitter, Splitting
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import ModinfError, SpecError

type Binder = Callable[[Model | CustomModel, Table], BoundModel]


@dataclass(frozen=True)
class ComparisonData:
    """The models on their shared rows. `kept` holds those rows' positions in `whole`, the user's data."""

    bounds: Mapping[str, BoundModel]
    failures: Mapping[str, ModinfError]
    whole: Table
    kept: np.ndarray
    notes: Diagnostics

    @property
    def first(self) -> BoundModel:
        """Any one of the bound models."""
        return next(iter(self.bounds.values()))

    def require_same_data(self, criterion: str) -> None:
        """Refuse a criterion of the whole likelihood, where the models differ in what they observe besides the rows."""
        first, *others = (bound.builder.unscored_data() for bound in self.bounds.values())
        if not all(np.array_equal(first, own) for own in others):
            raise SpecError(
                f"{criterion} scores all that a model observes, and these models differ in what they observe besides "
                "their response. Compare them by loo or kfold."
            )

    def splitter(self, options: Splitting, seed: int) -> Splitter:
        """Give what makes the splits of these rows."""
        response = self.first.response()[0]
        if response.ndim > 1 and options.split == "stratified" and options.split_by is None:
            raise SpecError("A vector response has no strata of its own. Name a column of them in split_by.")
        times = [bound.plan.serial.by[0] for bound in self.bounds.values() if bound.plan.serial]
        if times and not options.given and options.split in ("shuffled", "time") and options.split_by is None:
            options = replace(options, split="time", split_by=times[0])
            return Splitter(options, self.whole, self.kept, self.first.counts, response, seed, is_series=True)
        return Splitter(options, self.whole, self.kept, self.first.counts, response, seed)


def _refuse_mixed(discrete: Mapping[str, bool]) -> None:
    masses, densities = ([name for name, own in discrete.items() if own == kind] for kind in (True, False))
    if masses and densities:
        raise SpecError(
            f"{masses[0]!r} gives a probability mass and {densities[0]!r} a density. A mass and a density cannot be "
            "compared, because a density changes with the unit of the data. "
            "Compare discrete and continuous models apart."
        )


def _refuse_atoms(has_atom: Mapping[str, bool]) -> None:
    atoms, densities = ([name for name, own in has_atom.items() if own == kind] for kind in (True, False))
    if atoms and densities:
        raise SpecError(
            f"{atoms[0]!r} gives 0 a probability mass, and {densities[0]!r} only a density. They cannot be compared, "
            "because a density changes with the unit of the data. Give every model zeros='hurdle', or none."
        )


def _refuse_unlike(bounds: Mapping[str, BoundModel]) -> None:
    (name, first), *rest = bounds.items()
    for other, bound in rest:
        (low, high), (other_low, other_high) = first.builder.scored_response(), bound.builder.scored_response()
        if not (
            np.array_equal(low, other_low)
            and np.array_equal(low if high is None else high, other_low if other_high is None else other_high)
        ):
            advice = "To model a transformed response, write it in the formula, as in log(y)."
            if low.ndim > 1:
                advice = "List the same columns, in the same order, in every model."
            raise SpecError(
                f"{name!r} and {other!r} do not model the same response ({first.response_name!r} and "
                f"{bound.response_name!r} differ in values or censoring), so their scores cannot be compared. {advice}"
            )


def _is_ruled_out(design: Design, end: np.ndarray, side: int) -> np.ndarray | bool:
    """Mark the rows where fixed parameters, such as a binomial's n, allow no value past `end`."""
    family = design.plan.family
    past = end + side if family.discrete else np.nextafter(end, side * np.inf)
    conflict = family.conflict(family.on_model_scale(past), design.guesses.known)
    is_on_its_side = (past - design.guesses.typical) * side > 0
    return False if conflict is None else conflict[0] & is_on_its_side & np.isfinite(end)


def _lies_within(design: Design, other: Design) -> bool:
    """Tell whether a model rules out all the values that the other's truncation does."""
    family, (low, high), (other_low, other_high) = design.plan.family, design.truncation(), other.truncation()
    least, most = family.decode(np.array([family.response.low, family.response.high]))
    holds_below = (np.maximum(low, least) >= other_low) | _is_ruled_out(design, other_low, -1)
    holds_above = (np.minimum(high, most) <= other_high) | _is_ruled_out(design, other_high, 1)
    return bool((holds_below & holds_above).all())


def _refuse_unlike_truncation(bounds: Mapping[str, BoundModel]) -> None:
    designs = {name: bound.spec_design for name, bound in bounds.items() if bound.plan.parameters}
    truncated = {name: design for name, design in designs.items() if design.model.truncate}
    for (name, design), (other, other_design) in itertools.product(truncated.items(), designs.items()):
        if not _lies_within(other_design, design):
            shown = [dict(own.model.truncate) or "none" for own in (design, other_design)]
            raise SpecError(
                f"{name!r} and {other!r} are truncated differently ({shown[0]} and {shown[1]}), so their scores cannot "
                "be compared. Truncation says how the data was collected: give every model the same."
            )


def _own_data(model: Model | CustomModel, table: Table, responses: set[str]) -> Table:
    """A model that names no column takes the response that the others share."""
    borrows = isinstance(model, Model) and model.formula is None and len(table.columns) > 1 and len(responses) == 1
    return make_table(table, list(responses)) if borrows else table


def _shared_response(models: Mapping[str, Model | CustomModel]) -> set[str]:
    """Refuse specs that cannot be compared on any data. Give the columns that they name as their response."""
    plans = {name: plan_of(model) for name, model in models.items() if isinstance(model, Model)}
    _refuse_mixed({name: plan.family.discrete for name, plan in plans.items()})
    _refuse_atoms({name: plan.family.has_atom for name, plan in plans.items()})
    if len(weights := {getattr(model, "weights", None) for model in models.values()}) > 1:
        raise SpecError(f"The models must count the same rows, but their weights differ: {sorted(map(str, weights))}.")
    return {plan.response.columns[0] for plan in plans.values() if plan.response}


def _attempts[T](work: Callable[[Any], T], models: Mapping[str, Any], failures: dict[str, ModinfError]) -> dict[str, T]:
    """Do some work for each model that has not failed, and record those that do."""
    found = {}
    for name, model in models.items():
        try:
            if name not in failures:
                found[name] = work(model)
        except ModinfError as error:
            failures[name] = error
    if not found:
        raise next(iter(failures.values()))
    return found


def _on_shared_rows(
    models: Mapping[str, Model | CustomModel], data: Any, missing: str, failures: dict[str, ModinfError], binder: Binder
) -> ComparisonData:
    responses, whole = _shared_response(models), make_table(data)
    if whole.kind == "sequence" and len(responses) == 1:
        whole = make_table(whole, list(responses))
    each = _attempts(lambda model: gaps_for(model, _own_data(model, whole, responses)), models, failures)
    found = {column: mask for own in each.values() for column, mask in own.items()}
    table, notes = without_gaps(whole, found, missing)
    kept = np.flatnonzero(~np.any(list(found.values()), axis=0)) if found else np.arange(len(whole))
    if column := getattr(next(iter(models.values())), "weights", None):
        counted = np.flatnonzero(frequencies(table, column))
        table, kept = table.take(counted), kept[counted]
    bounds = _attempts(lambda model: binder(model, _own_data(model, table, responses)), models, failures)
    return ComparisonData(bounds, failures, whole, kept, notes)


def assemble(
    models: Mapping[str, Model | CustomModel], data: Any, missing: str, binder: Binder = bind
) -> ComparisonData:
    """Find the rows that every model can use, and bind each model to them."""
    if any(plan_of(model).sampling for model in models.values()):
        raise SpecError(f"{NO_LIKELIHOOD} So models cannot be scored or compared by it. Test terms with anova.")
    failures: dict[str, ModinfError] = {}
    shared = None if data is None or is_ragged(data) else _on_shared_rows(models, data, missing, failures, binder)
    bounds = shared.bounds if shared else _attempts(lambda model: bind(model, data), models, failures)
    _refuse_mixed({name: bound.discrete for name, bound in bounds.items()})
    _refuse_atoms({name: bound.has_atom for name, bound in bounds.items()})
    _refuse_unlike(bounds)
    _refuse_unlike_truncation(bounds)
    rows = next(iter(bounds.values())).table
    if shared and len(shared.kept) == len(rows):
        return shared
    return ComparisonData(bounds, failures, rows, np.arange(len(rows)), shared.notes if shared else ())
