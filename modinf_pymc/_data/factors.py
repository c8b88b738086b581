"""One factor of a formula with what it has learnt: its values on any rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.dates import fitting_spellings, is_date
from modinf_pymc._data.labels import level_codes
from modinf_pymc._data.table import Table, show
from modinf_pymc._data.transforms import State, apply_dates, apply_transform, learn_dates, learn_transform
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.expression import Expression
from modinf_pymc._spec.factor import COMPARISONS, DATE_FUNCTIONS, SPLINES, Factor, Transform
from modinf_pymc._spec.syntax import quoted
from modinf_pymc.errors import DataError, ModinfError, SpecError

MAX_REPEATED_ROWS = 20_000_000
_SHOWN_LEVELS = 50


def repeated(weights: np.ndarray, purpose: str) -> np.ndarray:
    """Give each row's position as many times as its weight says."""
    if (weights % 1).any():
        raise SpecError(f"Sampling weights do not count rows, and {purpose} needs rows that can be written out.")
    if weights.sum() > MAX_REPEATED_ROWS:
        raise DataError(
            f"The weights add up to {weights.sum():,.0f} rows, and {purpose} needs them written out; "
            f"the limit is {MAX_REPEATED_ROWS:,}."
        )
    return np.repeat(np.arange(len(weights)), weights.astype(np.int64))


@contextmanager
def computing(text: str) -> Iterator[None]:
    """Turn whatever formulaic raises, for options that it cannot use, into our own error."""
    try:
        yield
    except (ModinfError, MemoryError):
        raise
    except Exception as error:
        raise SpecError(f"The terms {text!r} cannot be computed: {error}") from None


def refuse_not_finite(name: str, values: np.ndarray, table: Table) -> None:
    """Raise for the first row in which a computed column is not a finite number."""
    if not (finite := np.isfinite(values)).all():
        row = finite.argmin()
        raise DataError(
            f"The term {name!r} is {values[row]} in row {show(table.labels[row])}. "
            "Check that the data suits that function, and varies."
        )


def _check_not_numbers(table: Table, name: str, levels: pd.Index) -> None:
    """Refuse a column that is text or dates only by accident."""
    if isinstance(table.columns[name], pd.Categorical):
        return
    if not all(isinstance(level, str) for level in levels):
        trend = f", or for a trend days({quoted(name)})" if is_date(levels[0]) else ""
        advice = f"a number or a label is needed. Convert it, or write C(...){trend}"
        table.refuse(name, np.ones(len(table), bool), advice)
    words = levels[pd.isna(pd.to_numeric(levels, errors="coerce"))]
    if len(levels) - len(words) > max(len(words), 1):
        stray = pd.Index(table.columns[name]).isin(words if len(words) else levels)
        table.refuse(name, stray, f"it is text in a column of numbers. Convert it, or write C({name}) for categories")


class LearntFactor:
    """A factor, the states of its transforms by their text, and its levels if it is a category."""

    def __init__(self, factor: Factor, states: Mapping[str, State], levels: pd.Index | None) -> None:
        self.factor, self.states, self.levels = factor, dict(states), levels
        self.tree = factor.tree or Expression("name", factor.columns[0])

    def learn_levels(self, table: Table) -> None:
        """Learn whether it is a category, and of which levels."""
        factor, name = self.factor, self.factor.columns[0]
        if not factor.is_category and (factor.tree or table.is_numeric(name)):
            return
        self.learn_transforms(table, None)
        self.levels = self._labelled(table).levels(name) if factor.levels is None else pd.Index(factor.levels)
        if not factor.is_category:
            _check_not_numbers(table, name, self.levels)

    def learn_transforms(self, table: Table, weights: np.ndarray | None) -> None:
        """Learn from the inside out. A transform that is written twice learns once."""
        for node in reversed(self.factor.transforms):
            transform, key = node.value, self.key(node.value)
            if key in self.states:
                continue
            if transform.name in DATE_FUNCTIONS:
                self.states[key] = learn_dates(transform, table, node.args[0].value)
                continue
            x = self._argument(node, table)
            self.check_degree(transform, x)
            if weights is not None:
                x = x[repeated(weights, "a transform that learns from the data")]
            with computing(transform.text):
                self.states[key] = learn_transform(transform.name, x, self.options(transform))

    def leave_out_constant(self, table: Table) -> None:
        """Centre a cubic spline whose columns add up to 1. With a constant beside it, it spans the same functions."""
        if self.tree.kind == "transform" and self.tree.value.name in ("cr", "cs", "cc"):
            state = self.states[self.key(self.tree.value)]
            if state["constraints"] is None:
                columns = self.values(table)
                state["constraints"] = [[float(np.mean(columns[key])) for key in columns]]

    def key(self, transform: Transform) -> str:
        """Name a transform's state."""
        return transform.text

    def options(self, transform: Transform) -> Mapping[str, Any]:
        """Give a transform's options, with the knots in order: formulaic's B-splines take that for granted."""
        knots = transform.options.get("knots")
        return {**transform.options, "knots": sorted(knots)} if isinstance(knots, list) else transform.options

    def check_degree(self, transform: Transform, x: np.ndarray) -> None:
        """Past the number of distinct values, orthogonal polynomials are scaled-up rounding error."""
        if transform.name == "poly" and not transform.options.get("raw"):
            degree, distinct = self.factor.width, len(np.unique(x))
            if distinct <= degree:
                raise DataError(
                    f"{transform.text} needs more than {degree} distinct values, but there are {distinct}. "
                    "Lower its degree."
                )

    def compute(self, function: str, arguments: list[Any]) -> Any:
        """Call a NumPy function. A comparison gives the number 0 or 1, and NaN where either side is NaN."""
        result = getattr(np, function)(*arguments)
        if function in COMPARISONS.values():
            return np.where(np.isnan(arguments[0]) | np.isnan(arguments[1]), np.nan, result)
        return result

    def contrast_options(self) -> tuple[Any, ...]:
        """Give the arguments of the category's contrast."""
        return self.factor.contrast.options

    def _argument(self, node: Expression, table: Table) -> np.ndarray:
        x = np.broadcast_to(self._evaluate(node.args[0], table), len(table))
        refuse_not_finite(node.value.text, x, table)
        return x

    def _evaluate(self, node: Expression, table: Table) -> Any:
        if node.kind == "number":
            return node.value
        if node.kind == "name":
            return table.finite(node.value)
        if node.kind == "call":
            return self.compute(node.value, [self._evaluate(argument, table) for argument in node.args])
        transform, state = node.value, self.states[self.key(node.value)]
        if transform.name in DATE_FUNCTIONS:
            return apply_dates(transform, table, node.args[0].value, state)
        with computing(transform.text):
            return apply_transform(transform.name, self._argument(node, table), transform.options, state)

    def _labelled(self, table: Table) -> Table:
        """Give the rows with the category's labels in its column."""
        if self.tree.kind == "name":
            return table
        return replace(table, columns={self.factor.columns[0]: self._evaluate(self.tree, table)})

    def values(self, table: Table) -> Any:
        """Give numbers, the columns of a basis, or for a category each row's position among the levels."""
        if self.levels is None:
            return self._evaluate(self.tree, table)
        name, labelled = self.factor.columns[0], self._labelled(table)
        codes = level_codes(self.levels, np.asarray(labelled.columns[name]))
        if (codes < 0).any():
            known = ", ".join(map(show, self.levels[:_SHOWN_LEVELS]))
            if len(self.levels) > _SHOWN_LEVELS:
                known += f" and {len(self.levels) - _SHOWN_LEVELS:,} more"
            what = "that level" if labelled is table else f"its {self.tree.value.name}"
            table.refuse(name, codes < 0, f"{what} is not among those of the training rows: {known}")
        return codes

    def is_extrapolated(self, table: Table) -> bool:
        """Tell whether it is a spline that these rows carry past its range."""
        if self.tree.kind != "transform" or self.tree.value.name not in SPLINES:
            return False
        x, state = self._argument(self.tree, table), self.states[self.key(self.tree.value)]
        return bool(x.min() < state["lower"] or x.max() > state["upper"])

    def notes(self) -> Diagnostics:
        """Say where it may not mean what it seems to."""
        name = quoted(self.factor.text)
        if self.factor.tree or self.levels is None or not fitting_spellings(np.asarray(self.levels)):
            return self.factor.notes
        return (diagnostic("dates_as_category", column=name, count=len(self.levels)),)
