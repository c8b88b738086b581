"""Rows as numbers, and the encoder that makes them from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.response import recorded
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._base import Encoded
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.plan import SPREADS, TRIALS, Plan, fixed_requirement
from modinf_pymc._terms import Term
from modinf_pymc._terms.groups import GroupTerm


class Key(NamedTuple):
    """Names an array of numbers: what it is, and whose it is."""

    kind: str
    owner: Any = None


def keys_of(term: Term) -> tuple[Key, ...]:
    """Name the arrays that a term encodes."""
    return tuple(Key(kind, term.owner) for kind in term.inputs)


def _rows_of(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Pick rows. A design matrix is stored column by column, and is picked from several times as fast that way."""
    return array.T.take(index, axis=-1).T if array.flags.f_contiguous else array[index]


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows. `response` is as the family encodes it, and is empty for rows that are to be predicted.

    `arrays` holds the inputs of each term, a ``column`` for each parameter that one fixes, and any ``bound``.
    """

    n: int
    response: Encoded = field(default_factory=dict)
    weights: np.ndarray | None = None
    arrays: Mapping[Key, np.ndarray] = field(default_factory=dict)

    @property
    def y(self) -> np.ndarray | None:
        """The observed values, on the scale that the family models."""
        return self.response.get("y")

    @property
    def counts(self) -> np.ndarray:
        """How often each row counts."""
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def bounds(self) -> Encoded:
        """The arrays that bound each row's value."""
        return {key.owner: array for key, array in self.arrays.items() if key.kind == "bound"}

    def get(self, kind: str, owner: Any, default: Any = None) -> Any:
        """Give one of the arrays."""
        return self.arrays.get(Key(kind, owner), default)

    def serial(self, kind: str) -> np.ndarray:
        """Give one of the arrays of the model's autoregression."""
        return self.arrays[Key(kind, 0)]

    def take(self, index: np.ndarray) -> "Rows":
        """Give the rows at these positions."""
        return Rows(
            len(index),
            {name: array[index] for name, array in self.response.items()},
            None if self.weights is None else self.weights[index],
            {key: _rows_of(array, index) for key, array in self.arrays.items()},
        )


class Encoder:
    """Turns tables into rows of numbers, with what was learnt from the training rows."""

    def __init__(self, plan: Plan, response: Response, learnt: Learnt) -> None:
        self.plan, self.response, self.learnt = plan.with_labels(learnt.labels), response, learnt
        self.matrices, self.groupings, self.labels = learnt.matrices, learnt.groupings, learnt.labels

    def with_group_counts(self, counts: Sequence[int]) -> "Encoder":
        """Give each group term this many levels, which are known by their positions alone."""
        changes = {i: {"levels": pd.RangeIndex(count)} for i, count in enumerate(counts)}
        return Encoder(self.plan, self.response, self.learnt.with_changes(GroupTerm, changes))

    def encode(self, table: Table, weights: np.ndarray | None = None, *, response: bool = True) -> Rows:
        """Encode rows."""
        arrays = self._fixed_columns(table) | self._bounds(table)
        columns = {matrix: matrix.encode(table) for matrix in dict.fromkeys(self.learnt.all_matrices)}
        for term in self.learnt.terms:
            encoded = term.encode(table, [columns[matrix] for matrix in term.matrices])
            arrays.update(zip(keys_of(term), encoded, strict=False))  # a term that adds nothing has no arrays
        rows = Rows(len(table), weights=weights, arrays=arrays)
        return self.with_response(rows, table) if response else rows

    def _bounds(self, table: Table) -> dict[Key, np.ndarray]:
        family = self.plan.family
        if not family.bound_columns:
            return {}
        arrays = family.bounds({name: table.numbers(name) for name in family.bound_columns}, table.refuse)
        return {Key("bound", name): array for name, array in arrays.items()}

    def _fixed_columns(self, table: Table) -> dict[Key, np.ndarray]:
        arrays: dict[Key, np.ndarray] = {}
        for name, column in self.plan.fixed.items():
            if isinstance(column, str):
                values = self._trials(table) if column == TRIALS else table.finite(column)
                bad, need = fixed_requirement(str(self.plan.support(name)), values)
                if bad.any():
                    table.refuse(column, bad, f"it fixes {name!r}, which must be {need}")
                if name in SPREADS:
                    arrays[Key("column", "sigma")] = values ** SPREADS[name]
                else:
                    arrays[Key("column", name)] = values
        return arrays

    def _trials(self, table: Table) -> np.ndarray:
        """Add successes and failures. A row to predict has neither, and is one trial."""
        if not table.columns.keys() >= set(self.response.columns):
            return np.ones(len(table))
        successes, failures = map(table.finite, self.response.columns)
        if (bad := (failures < 0) | (failures % 1 != 0)).any():
            table.refuse(self.response.columns[1], bad, "failures must be a whole number from 0 up")
        trials = successes + failures
        if (bad := (trials < 1) | (trials % 1 != 0)).any():
            need = "successes must be a whole number from 0 up, and a row needs at least one success or failure"
            table.refuse(self.response.columns[0], bad, need)
        return trials

    def with_response(self, rows: Rows, table: Table) -> Rows:
        """Add the response of `table` to its encoded rows."""
        family, response = self.plan.family, recorded(self.response, table, self.labels)
        encoded = family.encode(replace(response, bounds=rows.bounds))
        if conflict := family.conflict(family.least(encoded), self.known(rows)):
            bad, need = conflict
            response.forbid(bad, f"with fixed={dict(self.plan.fixed)} a value must be {need}")
        return replace(rows, response=encoded)

    def label_counts(self, rows: Rows) -> np.ndarray:
        """Count the rows that have each label."""
        assert self.labels is not None
        return np.bincount(rows.response["y"].astype(np.intp), rows.counts, len(self.labels))

    def known(self, rows: Rows) -> dict[str, Any]:
        """Give the family's fixed parameters, each a number or one value a row, and any labels' rough shares."""
        known: dict[str, Any] = {} if self.labels is None else {"n_labels": len(self.labels)}
        if self.labels is not None and rows.y is not None:
            counts = self.label_counts(rows) + 0.5
            known["shares"] = counts / counts.sum()
        for name, value in self.plan.fixed.items():
            is_spread = name in SPREADS and self.plan.family.has_spreads
            own = "sigma" if is_spread else name
            if isinstance(value, str):
                known[own] = rows.get("column", own)
            elif any(item.name == own for item in self.plan.parameters):
                known[own] = value ** SPREADS[name] if is_spread else value
        return known

    def cautions(self, table: Table, rows: Rows) -> Diagnostics:
        """Say where new rows go beyond the training rows."""
        notes = [
            diagnostic("spline_extrapolated", term=name)
            for matrix in self.learnt.all_matrices
            for name in matrix.extrapolated(table)
        ]
        for term in self.learnt.terms:
            notes += term.cautions(table, [rows.get(*key) for key in keys_of(term)])
        return tuple(dict.fromkeys([*self.learnt.doubts, *notes]))
