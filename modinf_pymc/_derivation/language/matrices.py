"""Read a claimed symmetric matrix of the parameters: whole, or some of its entries by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._derivation.language.forms import locate, numbers
from modinf_pymc._derivation.language.names import derived, simplexes
from modinf_pymc._derivation.outcome import ShapeError
from modinf_pymc._diagnostics import plural


@dataclass(frozen=True)
class Entries:
    """Claimed `values`, each at a row and a column that are positions among the parameters."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @property
    def places(self) -> list[int]:
        """The parameters that the claim says something of."""
        return sorted({*self.rows.tolist(), *self.columns.tolist()})

    def names(self, bound: BoundModel) -> list[str]:
        """Name each entry."""
        pairs = zip(self.rows, self.columns, strict=True)
        return [bound.names[i] if i == j else f"({bound.names[i]}, {bound.names[j]})" for i, j in pairs]


def free_places(bound: BoundModel, claimed: list[int] | None = None) -> list[int]:
    """Give numbers that can move on their own: all but the last share, and sigma for its square if that is claimed."""
    stand_ins = {source: i for i, (source, _) in derived(bound).items() if i in (claimed or ())}
    last_shares = {shares[-1] for shares in simplexes(bound)}
    return [stand_ins.get(i, i) for i in bound.layout.primary if i not in last_shares]


def _block(rows: list[int], columns: list[int], value: Any, bound: BoundModel) -> list[tuple[int, int, float]]:
    """Read a block row by row. A vector along the diagonal stands for the diagonal alone."""
    array = numbers(value)
    if len(array) == len(rows) * len(columns):
        return [(i, j, array[a * len(columns) + b]) for a, i in enumerate(rows) for b, j in enumerate(columns)]
    if rows == columns and len(array) == len(rows):
        return list(zip(rows, rows, array, strict=True))
    raise ShapeError(
        f"the claim gives {plural(len(array), 'number')} where a {len(rows)} by {len(columns)} matrix is needed, with "
        f"the rows {[bound.names[i] for i in rows]}. A dict by those names may give some of the entries"
    )


def _without_last_shares(matrix: np.ndarray, bound: BoundModel) -> np.ndarray:
    """Turn second derivatives by all shares into those with the last taken as 1 less the others."""
    slopes = np.eye(len(bound.names))
    for shares in simplexes(bound):
        slopes[shares[-1], shares[:-1]] = -1
    slopes = slopes[np.ix_(bound.layout.primary, free_places(bound))]
    return slopes.T @ matrix.reshape(len(slopes), -1) @ slopes


def read_matrix(value: Any, bound: BoundModel, *, derivatives: bool) -> Entries:
    """Read a matrix of second `derivatives`, or else of covariances."""
    value = value.to_dict("index") if isinstance(value, pd.DataFrame) else value
    found = []
    if isinstance(value, Mapping | pd.Series):
        for key, item in value.items():
            for other, block in item.items() if isinstance(item, Mapping) else [(key, item)]:
                found += _block(locate(str(key), bound), locate(str(other), bound), block, bound)
    else:
        own = bound.layout.primary
        if derivatives and simplexes(bound):
            whole = len(numbers(value)) == len(own) ** 2
            own, value = free_places(bound), _without_last_shares(numbers(value), bound) if whole else value
        found = _block(own, own, value, bound)
    if not found:
        raise ShapeError("the claim gives an empty dict")
    return Entries(*map(np.array, zip(*found, strict=True)))
