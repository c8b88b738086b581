"""Parquet to named columns."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from modinf_pymc._data.files.cells import STRING, Cells, Table
from modinf_pymc._data.files.numerals import integer_series
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError


def read_parquet(raw: bytes, notes: list[Diagnostic], *, verbatim: bool) -> Table:
    """Open a Parquet file. Its columns keep their types, and with `verbatim` also their exact values."""
    with _readable():
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw), page_checksum_verification=True)
        schema, size = file.schema_arrow, file.metadata.num_rows
        # pandas stores an index that has no name as a column; it is row labels, not data.
        unnamed = [field for field in schema if field.name.startswith("__index_level_")]
        ranges = _range_indexes(schema, size)
        names = [field.name for field in schema if field not in unnamed] + list(ranges)
        lines = np.arange(1, size + 1)
    if not all(pa.types.is_integer(field.type) for field in unnamed):
        notes.append(diagnostic("unnamed_index"))

    @functools.lru_cache(8)  # the first few are also searched for totals
    def load(position: int, as_text: bool) -> Cells | pd.Series:
        name = names[position]
        with _readable():
            if name in ranges:
                return _column(name, pa.array(ranges[name], pa.int64()), as_text)
            values = file.read([name]).column(name).combine_chunks()
            values.validate(full=True)
            if len(values) != size:
                raise ValueError(f"column {name!r} has {len(values)} of {size} rows")
            periods = _periods(values, schema.field(name))
            if periods is None and verbatim and not as_text and not pa.types.is_nested(values.type):
                return _as_stored(values)
            if periods is None:
                return _column(name, values, as_text)
            if as_text:
                return Cells.of(pa.array(periods.astype(str).to_numpy(object), STRING, mask=periods.isna()))
            return pd.Series(periods)

    return Table([name.strip() for name in names], load, lines, "record")


def _range_indexes(schema: pa.Schema, size: int) -> dict[str, range]:
    """Give a named index of evenly spaced integers, which pandas stores only as its start, stop and step."""
    found = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in schema.names:
            found[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    # Other programs keep pandas' description when they drop rows, and it is then of no use.
    return {name: values for name, values in found.items() if len(values) == size}


def _periods(values: pa.Array, field: pa.Field) -> pd.PeriodIndex | None:
    """Give a column of pandas' periods. Arrow has them as plain integers until pandas has made their type known."""
    if getattr(values.type, "extension_name", None) == "pandas.period":
        ordinals, frequency = values.storage, values.type.freq
    elif (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        ordinals, frequency = values, json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return None
    return pd.PeriodIndex.from_ordinals(ordinals.fill_null(pd.NaT.value).to_numpy(), freq=frequency)


def _as_stored(values: pa.Array) -> pd.Series:
    if values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        return values.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes()
    return values.to_pandas()


def _column(name: str, values: pa.Array, as_text: bool) -> Cells | pd.Series:
    kind = values.type
    if pa.types.is_nested(kind):
        raise DataError(f"Column {name!r} holds {kind}, not single values. Leave it out by naming the other columns.")
    if pa.types.is_floating(kind):
        floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        if not as_text:
            return pd.Series(floats)
        return Cells.of(pa.array(floats, from_pandas=True).cast(kind))
    if pa.types.is_decimal(kind):
        return Cells.of(values, np.ones(len(values), bool).tolist())
    if as_text or kind in (pa.string(), STRING, pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        return replace(Cells.of(values), is_string=True)
    if pa.types.is_integer(kind):
        return integer_series(values if kind == pa.uint64() else values.cast(pa.int64()))
    if pa.types.is_boolean(kind) and values.null_count:
        return values.to_pandas().astype("boolean")
    return values.to_pandas()


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError, TypeError, AttributeError) as error:
        raise DataError(f"It is not a readable Parquet file; it may be damaged or cut short ({error}).") from error
