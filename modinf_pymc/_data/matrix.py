"""Design matrices. We compute each factor; formulaic says how categories are coded and interactions laid out."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from modinf_pymc._data.columns import Category, ColumnLayout, Number, Shape, lay_out, numeric_shape
from modinf_pymc._data.factors import LearntFactor, computing, refuse_not_finite
from modinf_pymc._data.factors import repeated as repeated
from modinf_pymc._data.labels import level_codes
from modinf_pymc._data.table import Table, show
from modinf_pymc._spec.factor import DATE_FUNCTIONS, SCALINGS
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc.errors import SpecError

MAX_COLUMNS = 2000
MAX_CELLS = 1_000_000_000
_OVERCOUNT = 4  # how far a count that keeps every reference level may pass the limits before we stop at it
_CHUNK_CELLS = 5_000_000  # the coded factors and their product are held beside the matrix
# formulaic knows a factor only by its number, and a level by its position, as in _f2_[T.1].
_ALIAS = re.compile(r"_f(\d+)_(?:\[(\w\.)?(\d+)\])?")


def _is_too_large(columns: float, rows: int) -> bool:
    return columns > MAX_COLUMNS or columns * rows > MAX_CELLS


def _size_error(columns: int, rows: int) -> SpecError:
    columns = min(columns, 10**18)
    return SpecError(
        f"The formula expands to about {columns:,} columns ({columns * rows * 8e-9:,.1f} GB); the limit is "
        f"{MAX_COLUMNS:,} columns and {MAX_CELLS * 8e-9:.0f} GB. For a column with many levels, use (1 | g)."
    )


def _category(learnt: LearntFactor, levels: pd.Index) -> Category:
    """Describe a category's coding, with any reference level as its position among the `levels`."""
    name = learnt.factor.contrast.name
    options = learnt.contrast_options()
    if name == "Treatment" and options and len(levels) > 1:
        (reference,) = level_codes(levels, pd.Index([options[0]]))
        if reference < 0:
            known = ", ".join(map(show, levels))
            raise SpecError(f"The reference level in {learnt.factor.text} is not among the levels: {known}.")
        options = (int(reference), *options[1:])
    elif name == "Treatment":
        options = ()
    return Category(len(levels), name, repr(options), options)


def _shape(learnt: LearntFactor, table: Table) -> Shape:
    """Describe a factor's columns. For those of a polynomial or a spline, one row is enough."""
    if learnt.levels is not None:
        return _category(learnt, learnt.levels)
    if all(node.value.name in (*DATE_FUNCTIONS, *SCALINGS) for node in learnt.factor.transforms):
        return Number()
    return numeric_shape(learnt.values(table.take(slice(1))))


class Matrix:
    """Turns rows into the columns of some terms.

    It learns from `table`, unless it is given what `saved` gave before. With `has_cuts`, categories are coded as if
    there were an intercept, which has no column.
    """

    factor_type: ClassVar[type[LearntFactor]] = LearntFactor

    def __init__(
        self,
        terms: Sequence[Interaction],
        table: Table,
        weights: np.ndarray | None,
        saved: Mapping[str, Any] | None = None,
        *,
        has_cuts: bool = False,
    ) -> None:
        terms = [(), *terms] if has_cuts else terms
        factors = dict.fromkeys(factor for term in terms for factor in term)
        self._text = " + ".join(map(term_name, terms))
        self._layout: ColumnLayout | None = None
        self.names: tuple[str, ...] = ("Intercept",) * len(terms)
        self.terms: tuple[str, ...] = self.names  # the term that each column belongs to
        if saved is None:
            self.factors = [self.factor_type(factor, {}, None) for factor in factors]
            self._learn(terms, table, weights)
        else:
            self.factors = [
                self.factor_type(factor, own["transforms"], own["levels"])
                for factor, own in zip(factors, saved["factors"], strict=True)
            ]
        if self.factors:
            self._name_columns(terms, table)
        self._kept = [i for i in range(int(has_cuts), len(self.names)) if self._is_kept(self.names[i])]
        self.names, self.terms = tuple(self.names[i] for i in self._kept), tuple(self.terms[i] for i in self._kept)

    def _is_kept(self, name: str) -> bool:
        """Tell whether one of formulaic's columns belongs in the matrix."""
        return True

    @property
    def levels(self) -> dict[str, pd.Index]:
        """The levels of each categorical factor, by its text."""
        return {own.factor.text: own.levels for own in self.factors if own.levels is not None}

    def saved(self) -> dict[str, Any]:
        """Give all that it has learnt, as plain data."""
        factors = [{"text": own.factor.text, "levels": own.levels, "transforms": own.states} for own in self.factors]
        return {"factors": factors}

    def _learn(self, terms: Sequence[Interaction], table: Table, weights: np.ndarray | None) -> None:
        for own in self.factors:
            own.learn_levels(table)
        # A category of one level has no column, but it doubles formulaic's work as one of two levels does.
        widths = {
            own.factor: own.factor.width if own.levels is None else max(len(own.levels), 2) for own in self.factors
        }
        sizes = [math.prod(widths[factor] for factor in term) for term in terms]
        if self.factors and _is_too_large(max(*sizes, sum(sizes) // _OVERCOUNT), len(table)):
            raise _size_error(sum(sizes), len(table))
        for own in self.factors:
            own.learn_transforms(table, weights)
            margins = {frozenset(term) - {own.factor} for term in terms if own.factor in term}
            if margins <= set(map(frozenset, terms)):
                own.leave_out_constant(table)

    def _name_columns(self, terms: Sequence[Interaction], table: Table) -> None:
        """Find the layout of the columns, and put the factors' and levels' own names into it."""
        numbers = {own.factor: number for number, own in enumerate(self.factors)}
        numbered = {tuple(numbers[factor] for factor in term): term_name(term) for term in terms}
        with computing(self._text):
            self._layout = lay_out(tuple(numbered), tuple(_shape(own, table) for own in self.factors))
        self.names = tuple(_ALIAS.sub(self._real_name, name) for name in self._layout.names)
        self.terms = tuple(numbered[term] for term in self._layout.terms)
        if _is_too_large(len(self.names), len(table)):
            raise _size_error(len(self.names), len(table))

    def _real_name(self, alias: re.Match[str]) -> str:
        own, coding, column = self.factors[int(alias[1])], alias[2] or "", alias[3]
        if column is None:
            return own.factor.text
        return f"{own.factor.text}[{coding}{column if own.levels is None else own.levels[int(column)]}]"

    def _fill(self, block: np.ndarray, layout: ColumnLayout, table: Table) -> None:
        """Write the columns that are kept into `block`."""
        whole = block if len(self._kept) == len(layout.names) else np.empty((len(table), len(layout.names)), order="F")
        with computing(self._text):
            layout.fill(whole, [own.values(table) for own in self.factors])
        if whole is not block:
            block[:] = whole[:, self._kept]

    def encode(self, table: Table) -> np.ndarray:
        """Give the matrix for these rows."""
        if self._layout is None or not len(table):
            return np.ones((len(table), len(self.names)))
        matrix = np.empty((len(table), len(self.names)), order="F")  # it is made and checked a column at a time
        step = _CHUNK_CELLS // max(matrix.shape[1], 1)
        for start in range(0, len(table), step):
            rows = table if len(table) <= step else table.take(slice(start, start + step))
            block = matrix[start : start + step]
            self._fill(block, self._layout, rows)
            for column in np.flatnonzero(~np.isfinite(block).all(axis=0)):
                refuse_not_finite(self.names[column], block[:, column], rows)
        return matrix

    def extrapolated(self, table: Table) -> list[str]:
        """Name the splines that these rows carry past the training range."""
        return [own.factor.text for own in self.factors if own.is_extrapolated(table)]
