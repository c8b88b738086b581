"""The two versions of the rows that an effect compares: a variable at two levels, or a small step apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.factors import LearntFactor
from modinf_pymc._data.table import Table
from modinf_pymc._data.transforms import apply_dates
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.factor import COMPARISONS, DATE_FUNCTIONS
from modinf_pymc._spec.quantity import nodes

STEP = 1e-4  # of the variable's standard deviation
NEAR_ZERO = 1e-2  # standard deviations


@dataclass(frozen=True, eq=False)
class Contrast:
    """The effect is the change from `before` to `after`, two values of the column, divided by `distance`."""

    name: str
    column: str
    before: np.ndarray
    after: np.ndarray
    distance: Any = 1.0
    notes: Diagnostics = ()

    def tables(self, table: Table) -> tuple[Table, Table]:
        """Give the two versions of some rows."""
        first, second = (replace(table, columns={**table.columns, self.column: x}) for x in (self.before, self.after))
        return first, second


def _factors(bounds: Sequence[BoundModel], *, offsets: bool) -> Iterator[LearntFactor]:
    for learnt in (bound.learnt for bound in bounds):
        in_terms = [matrix for term in learnt.terms if term.call not in ("offset", "ar") for matrix in term.matrices]
        yield from (factor for matrix in (learnt.all_matrices if offsets else in_terms) for factor in matrix.factors)


def default_variables(bounds: Sequence[BoundModel]) -> list[str]:
    """List the columns in the formulas' terms, without offsets, fixed values and the columns that only group rows."""
    names = [name for learnt in _factors(bounds, offsets=False) for name in learnt.factor.columns]
    names += [name for bound in bounds for term in bound.learnt.smooths for name in term.by]
    return list(dict.fromkeys([*names, *(n for bound in bounds for n in bound.code_columns)]))


def _between_levels(name: str, levels: pd.Index, reference: Any, size: int) -> list[Contrast]:
    def everywhere(level: Any) -> np.ndarray:
        return np.repeat(levels[levels == level].to_numpy(), size)

    others = levels[levels != reference]
    return [Contrast(f"{name}[T.{level}]", name, everywhere(reference), everywhere(level)) for level in others]


def _reference(learnt: LearntFactor) -> Any:
    assert learnt.levels is not None
    named = learnt.contrast_options()[:1] if learnt.factor.contrast.name == "Treatment" else ()
    return named[0] if named else learnt.levels[0]


def _slope(name: str, x: np.ndarray, training: np.ndarray, *, has_jumps: bool) -> Contrast:
    """Take steps that keep a positive variable positive, and that a variable far from 0 can resolve."""
    spread = training.std() or np.abs(training).max() or 1.0
    least = 0.0 if (training > 0).all() and (x > 0).all() else NEAR_ZERO * spread
    step = np.maximum(STEP * np.clip(np.abs(x), least, spread), np.minimum(1e-9 * np.abs(x), 0.1 * spread))
    before, after, notes = x - step, x + step, ()
    if not has_jumps:
        return Contrast(name, name, before, after, after - before, notes)
    # A row may sit exactly on a threshold, so the step is taken just above it.
    note = diagnostic("jump_left_out", variable=name)
    return Contrast(name, name, x + step / 100, x + step / 10, 0.09 * step, (note,))


def one_unit(name: str, x: np.ndarray, reason: str) -> Contrast:
    """Step from `x` to `x` + 1, along a variable that has no slope."""
    return Contrast(name, name, x, x + 1, notes=(diagnostic("unit_change", cause=reason),))


def _jumps_along(name: str, learnt: LearntFactor) -> bool:
    """Tell whether a factor compares a column with a threshold, as a spline of degree 0 does at each knot."""
    tests = [node for node in nodes(learnt.tree) if node.kind == "call" and node.value in COMPARISONS.values()]
    steps = [node for node in learnt.factor.transforms if node.value.options.get("degree") == 0]
    return any(name in node.names for node in [*tests, *steps])


def _next_day(name: str, table: Table, learnt: LearntFactor) -> Contrast:
    node = next(node for node in learnt.factor.transforms if node.value.name in DATE_FUNCTIONS)
    state = learnt.states[learnt.key(node.value)]
    dates = state["first"] + pd.to_timedelta(apply_dates(replace(node.value, name="days"), table, name, state), "D")
    return Contrast(name, name, *(own.to_numpy(object) for own in (dates, dates + pd.Timedelta(days=1))))


def _reads_as_date(name: str, learnt: LearntFactor) -> bool:
    return any(node.value.name in DATE_FUNCTIONS and node.args[0].value == name for node in learnt.factor.transforms)


def contrasts(name: str, table: Table, bounds: Sequence[BoundModel]) -> list[Contrast]:
    """Give a variable's effects on the rows of `table`, by how the formulas read it."""
    readers = [learnt for learnt in _factors(bounds, offsets=True) if name in learnt.factor.columns]
    training = next(bound.table for bound in bounds if name in bound.predictor_columns)
    for learnt in readers:
        if _reads_as_date(name, learnt):
            return [_next_day(name, table, learnt)]
    for learnt in readers:
        if learnt.levels is not None:
            return _between_levels(name, learnt.levels, _reference(learnt), len(table))
    groups = {by for own in bounds for item in own.learnt.terms for by in item.by}
    if not training.is_numeric(name) or (name in groups and not readers):
        return _between_levels(name, training.levels(name), training.levels(name)[0], len(table))
    values = training.numbers(name)
    if np.isin(values, (0, 1)).all():
        return [Contrast(name, name, *np.repeat([[0], [1]], len(table), axis=1).astype(training.columns[name].dtype))]
    if any(own.discrete and name in own.family.bound_columns for own in bounds):
        return [one_unit(name, table.finite(name), f"{name} bounds a count")]
    has_jumps = any(_jumps_along(name, learnt) for learnt in readers)
    return [_slope(name, table.finite(name), values, has_jumps=has_jumps)]
