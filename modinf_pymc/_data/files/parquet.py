"""Parquet to named columns."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from modinf_pymc._data.files.cells import STRING, Cells, Table
from modinf_pymc._data.files.numerals import integer_series
from modinf_pymc.errors import DataError


def read_parquet(raw: bytes) -> Table:
    """Open a Parquet file. Its columns keep their types, except that strings are read like a CSV's cells."""
    with _readable():
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw), page_checksum_verification=True)
        # pandas stores an index that has no name as a column; it is row labels, not data.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        size = file.metadata.num_rows
        lines = np.arange(1, size + 1)

    def load(position: int, as_text: bool) -> Cells | pd.Series:
        name = names[position]
        with _readable():
            values = file.read([name]).column(name).combine_chunks()
            values.validate(full=True)
            if len(values) != size:
                raise ValueError(f"column {name!r} has {len(values)} of {size} rows")
            return _column(name, values, as_text)

    return Table([name.strip() for name in names], load, lines, "record")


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
        return Cells.of(values)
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
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise DataError(f"It is not a readable Parquet file; it may be damaged or cut short ({error}).") from error
