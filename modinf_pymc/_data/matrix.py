"""Design matrices through formulaic, with transforms and levels learnt once from the training rows."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.table import Table, show
from modinf_pymc._spec.factor import ROW_FUNCTIONS, Factor
from modinf_pymc._spec.formula import Term, term_name
from modinf_pymc.errors import DataError, SpecError

MAX_COLUMNS = 2000
MAX_CELLS = 1_000_000_000
MAX_REPEATED_ROWS = 20_000_000


@cache
def _functions() -> dict[str, Any]:
    from formulaic.transforms import basis_spline, stateful_transform

    @stateful_transform
    def bs(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
        # Held-out rows often lie past the training range, so the end pieces are continued.
        return basis_spline(x, *args, extrapolation="extend", _state=_state, **options)

    return {name: getattr(np, name) for name in ROW_FUNCTIONS} | {"bs": bs, "I": lambda x: x * 1.0}


def repeated(weights: np.ndarray, purpose: str) -> np.ndarray:
    """Give each row's position as many times as its weight says."""
    if weights.sum() > MAX_REPEATED_ROWS:
        raise DataError(
            f"The weights add up to {weights.sum():,.0f} rows, and {purpose} needs them written out; "
            f"the limit is {MAX_REPEATED_ROWS:,}."
        )
    return np.repeat(np.arange(len(weights)), weights.astype(np.int64))


def _check_not_numbers(table: Table, name: str, levels: pd.Index) -> None:
    """Refuse a column that is text or dates only by accident."""
    if isinstance(table.columns[name], pd.Categorical):
        return
    if not all(isinstance(level, str) for level in levels):
        table.refuse(name, np.ones(len(table), bool), "a number or a label is needed. Convert it, or write C(...)")
    words = levels[pd.isna(pd.to_numeric(levels, errors="coerce"))]
    if len(levels) - len(words) > max(len(words), 1):
        stray = pd.Index(table.columns[name]).isin(words if len(words) else levels)
        table.refuse(name, stray, f"it is text in a column of numbers. Convert it, or write C({name}) for categories")


class Matrix:
    """Turns rows into the columns of some terms."""

    def __init__(self, terms: Sequence[Term], table: Table, weights: np.ndarray | None) -> None:
        self._factors = list(dict.fromkeys(factor for term in terms for factor in term))
        self._levels = {factor: self._learn_levels(factor, table) for factor in self._factors}
        self._text = " + ".join(map(term_name, terms))
        self._spec: Any = None
        self.names: tuple[str, ...] = ("Intercept",) * len(terms)
        self.terms: tuple[str, ...] = self.names  # the term that each column belongs to
        if self._factors:
            self._check_size(terms, len(table))
            self._check_degrees(table)
            if weights is not None and any(factor.learns for factor in self._factors):
                table = table.take(repeated(weights, "a transform that learns from the data"))
            self._learn(terms, table)

    @property
    def levels(self) -> dict[str, pd.Index]:
        """The levels of each categorical factor, by its text."""
        return {factor.text: levels for factor, levels in self._levels.items() if levels is not None}

    @staticmethod
    def _learn_levels(factor: Factor, table: Table) -> pd.Index | None:
        name = factor.columns[0]
        if factor.levels is not None:
            return pd.Index(factor.levels)
        if not factor.is_category and (factor.tree is not None or table.is_numeric(name)):
            return None
        levels = table.levels(name)
        if not factor.is_category:
            _check_not_numbers(table, name, levels)
        return levels

    def _check_size(self, terms: Sequence[Term], n: int) -> None:
        widths = {factor: factor.width if levels is None else len(levels) for factor, levels in self._levels.items()}
        total = sum(math.prod(widths[factor] for factor in term) for term in terms)
        if total > MAX_COLUMNS or total * n > MAX_CELLS:
            raise SpecError(
                f"The formula expands to about {total:,} columns ({total * n * 8e-9:,.1f} GB); the limit is "
                f"{MAX_COLUMNS:,} columns and {MAX_CELLS * 8e-9:.0f} GB. For a column with many levels, use (1 | g)."
            )

    def _check_degrees(self, table: Table) -> None:
        """Past the number of distinct rows, formulaic's orthogonal polynomials are scaled-up rounding error."""
        for factor in self._factors:
            if factor.text.startswith("poly(") and not factor.text.endswith("True)"):
                distinct = len(np.unique(np.column_stack([table.finite(name) for name in factor.columns]), axis=0))
                if distinct <= factor.width:
                    raise DataError(
                        f"{factor.text} needs more than {factor.width} distinct values, "
                        f"but there are {distinct}. Lower its degree."
                    )

    def _aliases(self, factor: Factor) -> dict[str, str]:
        return {name: f"_f{self._factors.index(factor)}c{j}_" for j, name in enumerate(factor.columns)}

    def _frame(self, table: Table) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for factor, levels in self._levels.items():
            for name, alias in self._aliases(factor).items():
                if levels is None:
                    columns[alias] = table.finite(name)
                    continue
                codes = levels.get_indexer(np.asarray(table.columns[name]))
                if (codes < 0).any():
                    known = ", ".join(map(show, levels[:10])) + (", ..." if len(levels) > 10 else "")
                    table.refuse(name, codes < 0, f"that level is not among those of the training rows: {known}")
                if factor.levels is not None:  # formulaic matches these itself, as they were written
                    columns[alias] = np.asarray(table.columns[name])
                else:
                    columns[alias] = pd.Categorical.from_codes(codes, levels)
        return pd.DataFrame(columns)

    def _materialise(self, spec: Any, table: Table) -> Any:
        frame = self._frame(table)
        try:
            return spec.get_model_matrix(frame, context=_functions())
        except Exception as error:  # formulaic wraps some errors of its transforms, and passes others on
            raise SpecError(f"The terms {self._text!r} cannot be computed: {self._restore(str(error))}") from None

    def _restore(self, text: str) -> str:
        for factor in self._factors:
            text = text.replace(factor.code(self._aliases(factor)), factor.text)
        return text

    def _learn(self, terms: Sequence[Term], table: Table) -> None:
        from formulaic import ModelSpec, SimpleFormula
        from formulaic.parser import types

        def convert(term: Term) -> Any:
            parts = [types.Factor(f.code(self._aliases(f)), eval_method="python" if f.tree else "lookup") for f in term]
            return types.Term(parts or [types.Factor("1", eval_method="literal")])

        converted = [convert(term) for term in terms]
        spec = ModelSpec(formula=SimpleFormula(converted), na_action="ignore", output="numpy")
        self._spec = self._materialise(spec, table).model_spec
        self.names = tuple(map(self._restore, self._spec.column_names))
        owners = {i: term_name(t) for t, c in zip(terms, converted, strict=True) for i in self._spec.term_indices[c]}
        self.terms = tuple(owners[i] for i in range(len(self.names)))

    def encode(self, table: Table) -> np.ndarray:
        """Give the matrix for these rows."""
        if self._spec is None or not len(table):
            return np.ones((len(table), len(self.names)))
        matrix = np.array(self._materialise(self._spec, table), dtype=float)
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise DataError(
                f"The term {self.names[column]!r} is {matrix[row, column]} in row {show(table.labels[row])}. "
                "Check that the data suits that function, and varies."
            )
        return matrix

    def extrapolated(self, table: Table) -> list[str]:
        """Name the splines of plain columns that these rows carry past the training range."""
        found = []
        for factor in self._factors:
            code = factor.code(self._aliases(factor))
            if re.match(r"bs\(_f\d+c0_[,)]", code) and (state := self._spec.transform_state.get(code)):
                x = table.numbers(factor.columns[0])
                found += [factor.text] * bool(((x < state["lower_bound"]) | (x > state["upper_bound"])).any())
        return found
