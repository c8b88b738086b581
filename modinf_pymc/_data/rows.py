"""Rows as numbers, and the encoder that makes them from a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.learnt import Learnt, group_keys
from modinf_pymc._data.response import encode_response, label_codes
from modinf_pymc._data.table import Table
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.plan import SPREADS, Plan, fixed_requirement
from modinf_pymc.errors import DataError


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded rows.

    `y` is on the scale that the family models. With censoring, a row lies in (y, upper], or equals y where the
    two are equal. `arrays` holds the rest by kind and name: ``column:n`` (a fixed parameter), ``matrix:mu``,
    ``offset:mu``, and for a group term ``level:0`` and ``matrix:0``.
    """

    n: int
    y: np.ndarray | None = None
    upper: np.ndarray | None = None
    log_jacobian: np.ndarray | None = None
    weights: np.ndarray | None = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def take(self, index: np.ndarray | slice) -> "Rows":
        """Give the rows at these positions."""
        parts = [
            None if part is None else part[index] for part in (self.y, self.upper, self.log_jacobian, self.weights)
        ]
        n = len(range(self.n)[index]) if isinstance(index, slice) else len(index)
        return Rows(
            n, parts[0], parts[1], parts[2], parts[3], {key: array[index] for key, array in self.arrays.items()}
        )

    def kinds(self) -> dict[str, np.ndarray]:
        """Mark the rows that are exact, right-censored, left-censored, or between two bounds."""
        if self.y is None or self.upper is None:
            return {"exact": np.ones(self.n, bool)}
        open_low, open_high = np.isinf(self.y), np.isinf(self.upper)
        masks = {"exact": self.y == self.upper, "right": open_high & ~open_low, "left": open_low & ~open_high}
        return masks | {"between": (self.y < self.upper) & ~open_low & ~open_high}

    @cached_property
    def typical(self) -> np.ndarray:
        """A plausible value for each row: itself, or one in or at the end of its interval."""
        assert self.y is not None
        if self.upper is None:
            return self.y
        low, high = np.where(np.isinf(self.y), self.upper, self.y), np.where(np.isinf(self.upper), self.y, self.upper)
        middle = (low + high) / 2
        informative = np.isfinite(middle)
        if not informative.any():
            raise DataError("Every row is censored over the whole support, so the data says nothing.")
        return np.where(informative, middle, np.median(middle[informative]))

    @cached_property
    def extent(self) -> tuple[float, float]:
        """The lowest and the highest typical value."""
        return float(self.typical.min()), float(self.typical.max())


class Encoder:
    """Turns tables into rows of numbers, with what was learnt from the training rows."""

    def __init__(self, plan: Plan, response: Response, learnt: Learnt) -> None:
        self.plan, self.response, self.learnt = plan, response, learnt
        self.matrices, self.offsets = learnt.matrices, learnt.offsets
        self.groupings, self.labels = learnt.groupings, learnt.labels

    def encode(self, table: Table, weights: np.ndarray | None = None, *, response: bool = True) -> Rows:
        """Encode rows. A group's new levels get the positions after its known ones."""
        arrays = self._fixed_columns(table)
        for name, matrix in self.matrices.items():
            arrays[f"matrix:{name}"] = matrix.encode(table)
            if self.offsets[name]:
                arrays[f"offset:{name}"] = np.sum([item.encode(table)[:, 0] for item in self.offsets[name]], axis=0)
        for number, grouping in enumerate(self.groupings):
            keys = group_keys(table, grouping.term.by)
            codes = grouping.levels.get_indexer(keys)
            codes[codes < 0] = len(grouping.levels) + pd.factorize(keys[codes < 0])[0]
            arrays |= {f"level:{number}": codes, f"matrix:{number}": grouping.matrix.encode(table)}
        rows = Rows(len(table), weights=weights, arrays=arrays)
        return self._with_response(rows, table) if response else rows

    def _fixed_columns(self, table: Table) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, column in self.plan.fixed.items():
            if isinstance(column, str):
                values = table.finite(column)
                bad, need = fixed_requirement(str(self.plan.support(name)), values)
                if bad.any():
                    table.refuse(column, bad, f"it fixes {name!r}, which must be {need}")
                arrays |= {"column:sigma": values ** SPREADS[name]} if name in SPREADS else {f"column:{name}": values}
        return arrays

    def _with_response(self, rows: Rows, table: Table) -> Rows:
        name, family = self.response.columns[0], self.plan.family
        if self.labels is not None:
            return replace(rows, y=label_codes(table, name, self.labels))
        y, upper, jacobian = encode_response(self.response, family, table)
        if conflict := family.conflict(y if upper is None else y + (y < upper), self.known(rows)):
            bad, need = conflict
            if np.any(bad):
                table.refuse(name, bad, f"with fixed={dict(self.plan.fixed)} a value must be {need}")
        return replace(rows, y=y, upper=upper, log_jacobian=jacobian)

    def known(self, rows: Rows) -> dict[str, Any]:
        """Give the family's fixed parameters, each a number or one value a row."""
        known: dict[str, Any] = {} if self.labels is None else {"n_labels": len(self.labels)}
        for name, value in self.plan.fixed.items():
            is_spread = name in SPREADS and self.plan.family.gaussian
            own = "sigma" if is_spread else name
            if isinstance(value, str):
                known[own] = rows.arrays[f"column:{own}"]
            elif any(item.name == own for item in self.plan.parameters):
                known[own] = value ** SPREADS[name] if is_spread else value
        return known

    def cautions(self, table: Table, rows: Rows) -> tuple[str, ...]:
        """Say where new rows go beyond the training rows."""
        notes = [
            f"{name} is continued past the range of the training rows, where a spline says little."
            for matrix in self.learnt.all_matrices
            for name in matrix.extrapolated(table)
        ]
        for number, grouping in enumerate(self.groupings):
            if (new := rows.arrays[f"level:{number}"] >= len(grouping.levels)).any():
                names = group_keys(table, grouping.term.by)[new].unique().tolist()
                notes.append(
                    f"{grouping.term.name!r} has rows in new groups ({', '.join(map(repr, names[:5]))}); "
                    "their effects are drawn from the distribution of groups."
                )
        return tuple(dict.fromkeys([*self.learnt.doubts, *notes]))
