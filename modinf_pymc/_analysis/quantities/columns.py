"""Columns that group the training rows, such as clusters, which the model itself need not read."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import gaps_for
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.table import Column, Table, gaps, make_table
from modinf_pymc.errors import DataError, ModinfError, SpecError


def _kept_rows(bound: BoundModel) -> tuple[np.ndarray, int] | None:
    """Find the training rows in the user's table, and count its rows. Give None if it is gone or has changed."""
    try:
        whole = make_table(bound.source, list(bound.table.columns))
        kept = ~np.any([np.zeros(len(whole), bool), *gaps_for(bound.model, whole).values()], axis=0)
    except ModinfError:
        return None
    if weights := getattr(bound.model, "weights", None):
        kept &= whole.numbers(weights) > 0
    rows = np.flatnonzero(kept)
    same = len(rows) == len(bound.table) and whole.take(rows).fingerprint() == bound.table.fingerprint()
    return (rows, len(whole)) if same else None


def _by_name(bound: BoundModel, name: str, option: str) -> Column:
    if name in bound.table.columns:
        return bound.table.columns[name]
    kept = _kept_rows(bound)
    if kept is None or (isinstance(bound.source, Table) and name not in bound.source.columns):
        raise DataError(
            f"The model does not read a column {name!r}, and the fit's table was not saved with it, or has changed. "
            f"Pass the column's values as {option}, one for each row."
        )
    return make_table(bound.source, [name]).columns[name][kept[0]]


def by_index(table: Table, values: pd.Series, option: str) -> pd.Series:
    """Match a Series to a table's rows by its index, where that holds their labels."""
    labels = table.labels
    if not (values.index.is_unique and labels.is_unique and labels.isin(values.index).all()):
        return values
    if table.kind != "frame" and not values.index[values.index.isin(labels)].equals(labels):
        raise DataError(
            f"The index of {option} is in another order than the rows, which did not come from a DataFrame, so it is "
            "not clear how to match them. Pass .to_numpy() of its values, in the order of the rows."
        )
    return values.loc[labels]


def _may_be_a_column(bound: BoundModel, size: int) -> bool:
    """Tell whether so many values may be one for each training row, or for each row of the user's table."""
    return size == len(bound.table) or (kept := _kept_rows(bound)) is None or size == kept[1]


def _by_values(bound: BoundModel, values: Any, option: str) -> Column:
    if isinstance(values, pd.Series) and _may_be_a_column(bound, len(values)):
        values = by_index(bound.table, values, option)
    (column,) = make_table({option: values}).columns.values()
    if len(column) == len(bound.table):
        return column
    kept = _kept_rows(bound)
    if kept is None or len(column) != kept[1]:
        raise DataError(f"{option} has {len(column):,} values, but the fit has {len(bound.table):,} rows.")
    return column[kept[0]]


def training_column(bound: BoundModel, given: Any, option: str) -> Table:
    """Give a column for the training rows, from its name or its values."""
    if not isinstance(given, str) and np.ndim(given) != 1:
        raise SpecError(f"{option} must be the name of a column, or one value for each row, not {given!r}.")
    name = given if isinstance(given, str) else str(getattr(given, "name", None) or option)
    column = _by_name(bound, given, option) if isinstance(given, str) else _by_values(bound, given, option)
    return without_missing(Table({name: column}, bound.table.labels), option)


def without_missing(table: Table, option: str) -> Table:
    """Refuse a row that belongs to no group."""
    for name, missing in gaps(table).items():
        table.refuse(name, missing, f"{option} needs a value in every row")
    return table


def group_codes(table: Table) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
    """Number the distinct rows of some columns, in the order of their levels. Give each row's number, and the rows."""
    levels = [table.levels(name) for name in table.columns]
    pairs = zip(levels, table.columns.values(), strict=True)
    codes = np.column_stack([own.get_indexer(np.asarray(column)) for own, column in pairs])
    distinct, numbers = np.unique(codes, axis=0, return_inverse=True)
    return numbers.ravel(), list(zip(*(own[distinct[:, j]].tolist() for j, own in enumerate(levels)), strict=True))
