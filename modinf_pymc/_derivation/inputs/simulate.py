"""Make tables of new data for a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.table import Table
from modinf_pymc._derivation.language.names import repeated_rows
from modinf_pymc.errors import SpecError


def pick_rows(bound: BoundModel, n: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `n` rows to lend their predictors: all of them once, before any is used again."""
    return np.sort(np.resize(rng.permutation(repeated_rows(bound)), n))


def draw_response(bound: BoundModel, values: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a response for each of `rows`. A label comes as its position."""
    distribution = bound.distribution(values[None], bound.table, response=False)
    rounds = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return np.asarray(distribution.draw(np.zeros(rounds.max() + 1, int), rng))[rounds, rows]


def with_response(bound: BoundModel, rows: np.ndarray, y: np.ndarray, stop: np.ndarray | None = None) -> Table:
    """Give the table of `rows` with a new response, right-censored at `stop` where the model is censored."""
    table, name = bound.table.take(rows), bound.response_column
    if name is None:
        raise SpecError(f"{bound.model!r} observes a function of its data, so new data cannot be made for it.")
    new: dict[str, Any] = {name: y}
    response = bound.response_form
    if bound.labels is not None:
        new = {name: pd.Categorical.from_codes(y.astype(int), bound.labels, ordered=bound.family.ordered)}
    elif response.kind == "censored":
        end = y if stop is None else stop
        new = {name: np.minimum(y, end), response.columns[1]: (y <= end).astype(int)}
    elif response.kind == "columns":
        new = dict(zip(response.columns, y.T, strict=True))
    elif response.kind == "interval":
        new[response.columns[1]] = y
    if bound.plan.weights:
        new[bound.plan.weights] = np.ones(len(rows), int)
    kind = table.kind if table.columns else "sequence"
    return Table(
        {**table.columns, **new}, pd.RangeIndex(len(rows)), "frame" if bound.plan.response else kind, table.scalars
    )


def extended(bound: BoundModel, row: int, y: float) -> BoundModel:
    """Add one observed row, with the predictors of `row` and the response `y`."""
    new = with_response(bound, np.array([row]), np.array([y]))
    both = {
        name: np.concatenate([np.asarray(own), np.asarray(new.columns[name])])
        for name, own in bound.table.columns.items()
    }
    table = replace(bound.table, columns=both, labels=pd.RangeIndex(len(bound.table) + 1))
    return bound.builder.rebound(table, np.append(bound.counts, 1.0))
