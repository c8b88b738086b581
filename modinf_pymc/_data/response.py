"""Read the response from its columns, for its family to encode."""

from typing import NoReturn

import numpy as np
import pandas as pd

from modinf_pymc._data.labels import level_codes
from modinf_pymc._data.table import Table
from modinf_pymc._families._base import Recorded
from modinf_pymc._spec.formula import Response

_WORDS = dict.fromkeys(("1", "1.0", "y", "yes", "t", "true"), 1.0) | dict.fromkeys(
    ("0", "0.0", "n", "no", "f", "false"), 0.0
)


def label_codes(table: Table, name: str, labels: pd.Index) -> np.ndarray:
    """Give each row's position among the labels."""
    codes = level_codes(labels, np.asarray(table.columns[name]))
    if (codes < 0).any():
        table.refuse(name, codes < 0, f"the labels are {list(labels)}")
    return codes.astype(float)


def _ones_and_zeros(table: Table, name: str) -> np.ndarray:
    """Read a column of 1 and 0, which may be written as yes and no, or as true and false."""
    if table.is_numeric(name):
        return table.finite(name)
    codes, words = pd.factorize(np.asarray(table.columns[name]))
    values = np.array([_WORDS.get(str(word).strip().lower(), np.nan) for word in words])[codes]
    if np.isnan(values).all() and not isinstance(words[0], str):
        return table.finite(name)
    if np.isnan(values).any():
        table.refuse(
            name, np.isnan(values), "a number is needed: 1 or 0. Yes and no, y and n, or true and false also do"
        )
    return values


def _events(response: Response, table: Table) -> np.ndarray:
    name = response.columns[-1]
    if response.event is None:
        events = _ones_and_zeros(table, name)
        if (bad := (events != 0) & (events != 1)).any():
            table.refuse(
                name, bad, f"an event must be 1 (seen) or 0 (right-censored), or a condition such as {name} == 2"
            )
        return events == 1
    comparison, value = response.event
    if isinstance(value, str) and table.is_numeric(name):
        table.refuse(name, np.ones(len(table), bool), f"the formula compares it with the text {value!r}")
    column = np.asarray(table.columns[name], object) if isinstance(value, str) else table.finite(name)
    return np.asarray(getattr(np, comparison)(column, value), bool)


def _event_column(response: Response, seen: np.ndarray) -> np.ndarray:
    """Undo `_events`."""
    if response.event is None:
        return seen
    comparison, value = response.event
    options = np.array([value, f"not {value}"], object) if isinstance(value, str) else value + np.array([0, -1, 1])
    holds = np.asarray(getattr(np, comparison)(options, value), bool)
    return options[np.where(seen, holds.argmax(), holds.argmin())]


def raw_bounds(response: Response, table: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """Give the response on its own scale: the values, or the two ends of (low, high] where it is censored."""
    first, second = response.columns[0], response.columns[-1]
    if response.kind == "plain":
        return (_ones_and_zeros(table, first) if response.is_binary else table.finite(first)), None
    if response.kind == "columns":
        return np.array([table.finite(name) for name in response.columns]).T, None
    if response.kind == "censored":
        low = table.finite(first)
        return low, np.where(_events(response, table), low, np.inf)
    low, high = table.numbers(first), table.numbers(second)
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    if (bad := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        table.refuse(first, bad, f"an interval's lower end must not lie above its upper end in {second!r}")
    return low, high


def recorded(response: Response, table: Table, labels: pd.Index | None) -> Recorded:
    """Give the response as numbers. A label becomes its position among the `labels`."""
    name = response.columns[0]

    def refuse(rows: np.ndarray, problem: str) -> NoReturn:
        marks = np.reshape(rows, (len(rows), -1))  # a vector has a mark for each of its columns
        column = int(marks.any(axis=0).argmax())
        table.refuse(response.columns[column], marks[:, column], problem)

    if labels is not None:
        return Recorded(label_codes(table, name, labels), None, True, refuse)
    low, high = raw_bounds(response, table)
    return Recorded(low, high, table.columns[name].dtype.kind in "biu", refuse)


def as_columns(
    response: Response, labels: pd.Index | None, low: np.ndarray, high: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Undo `recorded`. Without `high`, every value is seen."""
    first, second = response.columns[0], response.columns[-1]
    if labels is not None:
        return {first: labels.to_numpy()[low.astype(int)]}
    if response.kind == "plain":
        return {first: low}
    if response.kind == "columns":
        return dict(zip(response.columns, low.T, strict=True))
    high = low if high is None else high
    return {first: low, second: _event_column(response, low == high) if response.kind == "censored" else high}
