"""Users' data, in whatever container, as named columns that we own."""

import hashlib
import json
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from os import PathLike
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from modinf_pymc._data.labels import level_codes, plain_labels
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc.errors import DataError, SpecError, suggest

_WEIGHTS = (
    "weights count rows: they are frequencies, whole numbers from 0 up. For sampling weights, use "
    "sampling={'weights': ...}, which gives design-based standard errors. For rows that differ in precision, model "
    "sigma, or fix it at a column"
)

type Column = np.ndarray | pd.Categorical
# By column, two cells of a file that may be one label or two: their `values`, and the `message` that says so.
type Lookalikes = Mapping[str, Mapping[str, Any]]


def refuse_lookalikes(lookalikes: Lookalikes, name: str, column: Column | pd.Series) -> None:
    """Refuse to take a column for labels while it holds such cells. Only then does it matter which they are."""
    if name in lookalikes and set(lookalikes[name]["values"]) <= set(pd.unique(column)):
        raise DataError(lookalikes[name]["message"])


def show(value: Any) -> str:
    """Write a data value for a message."""
    if _is_too_large(value):
        return f"{Decimal(int(value)):.3e}"
    return repr(value.item() if isinstance(value, np.generic) else value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal | np.bool_)


def _is_too_large(value: Any) -> bool:
    """Tell whether an exact number is beyond the range of a float."""
    return type(value) in (int, Fraction) and abs(value) > sys.float_info.max


def _as_text(value: Any) -> str:
    return hex(int(value)) if _is_too_large(value) else str(value)  # `str` refuses thousands of digits


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of one length. `labels` name the rows in messages; `kind` is the container that the data came in."""

    columns: Mapping[str, Column]
    labels: pd.Index
    kind: str = "frame"  # or "sequence", "dict", or "arrays" for a dict that has no rows, and only `scalars`
    scalars: Mapping[str, Any] = field(default_factory=dict)  # a dict's single values, which `columns` repeat
    lookalikes: Lookalikes = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray | slice) -> "Table":
        """Give the rows at these positions."""
        columns = {name: values[index] for name, values in self.columns.items()}
        return Table(columns, self.labels[index], self.kind, self.scalars, self.lookalikes)

    def frame(self) -> pd.DataFrame:
        """Give a copy as a pandas frame."""
        return pd.DataFrame(dict(self.columns), index=self.labels)

    def fingerprint(self) -> str:
        """Give a digest of the columns' names and values, in order."""
        digest = hashlib.sha256()
        for name, values in self.columns.items():
            numeric = self.is_numeric(name)
            digest.update(json.dumps([name, len(values)] + ([] if numeric else list(map(_as_text, values)))).encode())
            digest.update(np.asarray(values, dtype="<f8").tobytes() if numeric else b"")
        for name, values in self.scalars.items() if self.kind == "arrays" else ():
            digest.update(json.dumps([name, np.asarray(values).tolist()], default=str).encode())
        return digest.hexdigest()

    def refuse(self, name: str, bad: np.ndarray, problem: str) -> NoReturn:
        """Raise for the marked rows of a column, naming the first and its value."""
        rows = np.flatnonzero(bad)
        place = "The data" if self.kind == "sequence" else f"Column {name!r}"
        others = f" (and in {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        value, label = show(self.columns[name][rows[0]]), show(self.labels[rows[0]])
        raise DataError(f"{place} has {value} in row {label}{others}, but {problem}.")

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column holds numbers, and not categories."""
        values = self.columns[name]
        return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"

    def numbers(self, name: str) -> np.ndarray:
        """Give a column as floats."""
        values = np.asarray(self.columns[name])
        if values.dtype.kind not in "biuf":
            blank = pd.isna(values)
            self.check_range(name)
            bad = ~(np.array([_is_number(value) for value in values], dtype=bool) | blank)
            if bad.any():
                words = bad & pd.isna(pd.to_numeric(values.astype(str), errors="coerce"))
                self.refuse(name, words if words.any() else bad, "a number is needed. Correct or convert it first")
            values = np.where(blank, np.nan, values)
        return values.astype(float, copy=False)

    def check_range(self, name: str) -> None:
        """Refuse a column with an exact number that no float can hold."""
        too_large = np.array([_is_too_large(value) for value in self.columns[name]], dtype=bool)
        if too_large.any():
            self.refuse(name, too_large, "that is beyond the range of a float. Correct it, or give labels as text")

    def finite(self, name: str) -> np.ndarray:
        """Give a column as floats, none of them infinite."""
        values = self.numbers(name)
        if not np.isfinite(values.sum()) and not np.isfinite(values).all():
            self.refuse(name, ~np.isfinite(values), "a finite number is needed")
        return values

    def levels(self, name: str) -> pd.Index:
        """Give a column's distinct values, in the order of its categories or else sorted."""
        values = self.columns[name]
        refuse_lookalikes(self.lookalikes, name, values)
        if isinstance(values, pd.Categorical):
            return values.remove_unused_categories().categories
        found = pd.unique(values)
        if any(map(_is_too_large, found)):
            self.check_range(name)
        numeric = np.array([_is_number(value) for value in found], dtype=bool)
        if numeric.any() and not numeric.all():
            self.refuse(name, pd.Index(values).isin(found[~numeric]), "other rows hold numbers. Make them all one kind")
        try:
            return pd.Index(sorted(found))
        except TypeError:
            raise DataError(f"Column {name!r} mixes kinds of values. Make them all text or all numbers.") from None

    def group_keys(self, by: Sequence[str]) -> pd.Index:
        """Give each row's labels in the columns `by`."""
        columns = [np.asarray(self.columns[name]) for name in by]
        return pd.Index(columns[0]) if len(by) == 1 else pd.MultiIndex.from_arrays(columns)

    def groups(self, by: Sequence[str]) -> pd.Index:
        """Give the distinct keys, in order."""
        checked = [self.levels(name) for name in by]
        return checked[0] if len(by) == 1 else self.group_keys(by).unique().sort_values()

    def group_codes(self, by: Sequence[str], known: pd.Index) -> np.ndarray:
        """Give each row's position among the `known` groups. New groups get the positions after those."""
        keys = self.group_keys(by)
        codes = level_codes(known, keys)
        codes[codes < 0] = len(known) + pd.factorize(keys[codes < 0])[0]
        return codes.astype(np.int32)


def _column(values: Any, name: str) -> Column:
    """Copy values into an array, with NaN or None where one is missing."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if getattr(values, "ndim", 1) != 1 or isinstance(values, set | frozenset | Mapping):
        raise DataError(f"{name} must be one sequence of values, not {type(values).__name__} {np.shape(values)}.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return np.array(values)
    series = plain_labels(_series(values, name))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.array.copy()
    if series.dtype.kind not in "biuf":
        return series.to_numpy(dtype=object, copy=True)
    return np.array(series.to_numpy(dtype=float, na_value=np.nan) if series.hasnans else series.to_numpy())


def _series(values: Any, name: str) -> pd.Series:
    """Give values as a Series, of a numeric type if they are all numbers."""
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    values = values if isinstance(values, pd.Series | pd.Categorical | np.ndarray) else list(values)
    # Such numbers stay as they are until a fit needs them, so that among many groups only their own fails.
    if (isinstance(values, list) or values.dtype == object) and any(map(_is_too_large, values)):
        return pd.Series(values, dtype=object)
    series = pd.Series(values)
    if series.dtype != object:
        return series
    if not all(map(pd.api.types.is_scalar, series)):
        raise DataError(f"{name} must be one sequence of values, but it holds sequences.")
    if not all(map(_is_number, series.dropna())):
        return series
    series = series.infer_objects() if series.notna().all() else series.where(series.notna(), np.nan)
    return series.astype(float) if series.dtype == object else series


def _from_xarray(data: Any, needed: Sequence[str] | None) -> Any:
    if not hasattr(data, "data_vars"):
        if data.name is None or not needed:
            return data.values
        data = data.to_dataset()
    names = [name for name in needed or data.data_vars if name in data.variables] or list(data.data_vars)
    dims = list(dict.fromkeys(dim for name in names for dim in data[name].dims))
    if not names or set(data[names[0]].dims) != set(dims):
        raise DataError(f"The variables {names} do not share their dimensions. Convert the data to a table first.")
    return {name: data[name].broadcast_like(data[names[0]]).transpose(*dims).values.ravel() for name in names}


def _named_columns(data: Any) -> Mapping[Any, Any] | None:
    """Give a table's columns by name, or None for one sequence."""
    if isinstance(data, Mapping):
        return data
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = pd.DataFrame(data, dtype=object)
    if isinstance(data, pd.DataFrame):
        twice = set(data.columns[data.columns.duplicated()])
        return {name: None if name in twice else values for name, values in data.items()}
    if hasattr(data, "column_names"):  # Arrow
        return {name: data[name] for name in data.column_names}
    if hasattr(data, "get_columns"):  # Polars
        return data.to_dict()
    return None


def make_table(data: Any, needed: Sequence[str] | None = None) -> Table:
    """Copy the `needed` columns, or all of them, from any supported container."""
    if isinstance(data, str | bytes | PathLike):
        raise DataError(f"The data is the text {data!r}. To use a file, pass read_data(path).")
    if type(data).__module__.startswith("xarray"):
        data = _from_xarray(data, needed)
    if not isinstance(data, Table):
        if (named := _named_columns(data)) is not None:
            table = _from_columns(_chosen(named, needed), "dict" if isinstance(data, Mapping) else "frame")
            return (
                replace(table, lookalikes=data.attrs.get("lookalikes", {})) if isinstance(data, pd.DataFrame) else table
            )
        data = _from_sequence(data)
    return data if needed is None else _select(data, needed)


def _from_sequence(data: Any) -> Table:
    if not hasattr(data, "__iter__"):
        raise DataError(f"The data must be a sequence or a table, not {type(data).__name__}.")
    values, name = _column(data, "The data"), getattr(data, "name", None)
    labels = data.index if isinstance(data, pd.Series) else pd.RangeIndex(len(values))
    return Table({name if name and isinstance(name, str) else "y": values}, labels, "sequence")


def _chosen(named: Mapping[Any, Any], needed: Sequence[str] | None) -> dict[str, Any]:
    """Pick the needed columns. If none is needed, the first is kept to count the rows."""
    columns = {str(name): values for name, values in named.items()}
    if needed is not None:
        _require(columns, needed)
        columns = {name: columns[name] for name in needed or list(columns)[:1]}
    for name, values in columns.items():
        if values is None:
            raise DataError(f"The column {name!r} is given twice, or as None. Keep one copy of it.")
    return columns


def _from_columns(named: dict[str, Any], kind: str) -> Table:
    indexes = [values.index for values in named.values() if isinstance(values, pd.Series)]
    if any(not index.equals(indexes[0]) for index in indexes[1:]):
        raise DataError("The data's Series have different indexes. Join them in one DataFrame first.")
    scalars = {name: value for name, value in named.items() if pd.api.types.is_scalar(value)}
    columns = {name: _column(values, f"Column {name!r}") for name, values in named.items() if name not in scalars}
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns must have one length, but their lengths are {lengths}.")
    labels = indexes[0] if indexes else pd.RangeIndex(max(lengths.values(), default=min(len(scalars), 1)))
    for name, value in scalars.items():
        columns[name] = _column([value] * len(labels), name)
    return Table({name: columns[name] for name in named}, labels, kind, scalars)


def _require(columns: Mapping[str, Any], needed: Sequence[str]) -> None:
    for name in needed:
        if name not in columns:
            raise DataError(f"The data has no column {name!r}. {suggest(name, columns)}")


def _select(table: Table, needed: Sequence[str]) -> Table:
    if table.kind == "sequence" and len(needed) == 1 and list(table.columns) == ["y"]:
        return Table({needed[0]: table.columns["y"]}, table.labels, "sequence")
    if table.kind == "sequence" and len(needed) > 1:
        raise DataError(f"The data is one sequence, but the model needs a table with the columns {list(needed)}.")
    _require(table.columns, needed)
    return replace(table, columns={name: table.columns[name] for name in needed})


def gaps(table: Table, bounds: Sequence[str] = (), optional: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Mark each column's missing values. In `bounds`, the two ends of an interval, only a pair of gaps counts."""
    found = {
        name: np.asarray(pd.isna(values))
        for name, values in table.columns.items()
        if name not in optional
        and not (table.is_numeric(name) and (values.dtype.kind != "f" or not np.isnan(values.sum())))
    }
    ends = [found.pop(name, False) for name in dict.fromkeys(bounds)]
    if ends:
        found[bounds[0]] = np.asarray(ends[0] & ends[-1])
    return {name: mask for name, mask in found.items() if mask.any()}


OR_DROP = ", or pass missing='drop' to leave such rows out"  # advice that does not suit a job's new rows


def without_gaps(table: Table, found: Mapping[str, np.ndarray], missing: str) -> tuple[Table, Diagnostics]:
    """Apply the `missing` option to the gaps that were `found`. Give the table, and a note if rows were dropped."""
    if missing not in ("error", "drop"):
        raise SpecError(f"missing must be 'error' or 'drop', not {missing!r}.")
    if not found:
        return table, ()
    places = []
    for name, mask in list(found.items())[:5]:
        labels = table.labels[mask]
        rows = ", ".join(map(show, labels[:5])) + (f" and {len(labels) - 5:,} more" if len(labels) > 5 else "")
        places.append(f"row {rows}" + ("" if table.kind == "sequence" else f" of column {name!r}"))
    if missing == "error":
        raise DataError(f"The data has a missing value (NaN) in {'; '.join(places)}. Fill it in{OR_DROP}.")
    keep = ~np.any(list(found.values()), axis=0)
    note = diagnostic(
        "dropped_rows",
        count=int((~keep).sum()),
        total=len(table),
        places="; ".join(places),
        rows=table.labels[~keep][:100].tolist(),
    )
    return table.take(np.flatnonzero(keep)), (note,)


def frequencies(table: Table, name: str) -> np.ndarray:
    """Give a column of frequency weights."""
    weights = table.finite(name)
    if (bad := (weights < 0) | (weights % 1 != 0)).any():
        table.refuse(name, bad, _WEIGHTS)
    return weights


def is_ragged(data: Any) -> bool:
    """Tell a dict of arrays that do not form a table: they differ in length, or some have further axes."""
    if not isinstance(data, Mapping):
        return isinstance(data, Table) and data.kind == "arrays"
    shapes = {
        np.asarray(values, object).shape if isinstance(values, list) else np.shape(values) for values in data.values()
    }
    return len({shape[0] for shape in shapes if shape}) > 1 or any(shape[1:] not in ((), (1,)) for shape in shapes)


def table_or_arrays(data: Any) -> Table:
    """Copy the data of a model that is written in PyMC, which may be such a dict."""
    if isinstance(data, Table) or not is_ragged(data):
        return make_table(data)
    return Table({}, pd.RangeIndex(0), "arrays", {str(name): np.array(values) for name, values in data.items()})


def appended(first: Table, second: Table) -> Table:
    """Put the rows of `second`, which has at least the same columns, below those of `first`."""
    columns = {}
    for name, own in first.columns.items():
        values = pd.concat([pd.Series(np.asarray(own)), pd.Series(np.asarray(second.columns[name]))])
        columns[name] = _column(values, f"Column {name!r}")
        if isinstance(own, pd.Categorical):
            levels = own.categories.append(pd.Index(values.dropna().unique())).unique()
            columns[name] = pd.Categorical(values, levels, own.ordered)
    labels = first.labels.append(second.labels)
    return replace(first, columns=columns, labels=labels if labels.is_unique else pd.RangeIndex(len(labels)))


def column_names(data: Any) -> list[str]:
    """Name a table's columns, without copying any. One sequence has none."""
    if isinstance(data, Table):
        return list(data.columns)
    return [str(name) for name in getattr(data, "data_vars", None) or _named_columns(data) or ()]
