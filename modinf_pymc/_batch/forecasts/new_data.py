"""Rows to predict, read from files so that their labels match those that the models were fitted to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from modinf_pymc._batch.files.reading import numeric_columns
from modinf_pymc._batch.files.shuffle import Shards, gather
from modinf_pymc._batch.files.sources import Files, folder_columns, header_of
from modinf_pymc._batch.forecasts.forecast import NewRows
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.options import Options
from modinf_pymc._data.table import Column, Table, make_table
from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import DataError


@dataclass(frozen=True, eq=False)
class NewData:
    """The rows as they are `shown` beside their predictions, and as the models read them."""

    shown: pd.DataFrame
    rows: NewRows
    notes: list[Diagnostic]


def _is_text(column: Column) -> bool:
    values = column.categories if isinstance(column, pd.Categorical) else column
    return pd.api.types.infer_dtype(values) == "string"


def _read(files: Files, options: Options, numeric: set[str]) -> Shards:
    return gather(files, options, numeric, [], None)


def _other_column(files: Files, options: Options, name: str) -> pd.Series:
    """Read a column that no model needs, as it was written. If the files give it no one type, it is text."""
    options = replace(options, columns=(name,), verbatim=True)
    with suppress(DataError):
        found = _read(files, options, set())
        if not found.strays:
            return found.load(0)[name]
    return _read(files, replace(options, text=(*options.text, name)), set()).load(0)[name]


def _needed_columns(examples: Sequence[tuple[Model | CustomModel, Table]], header: list[str]) -> dict[str, Column]:
    """Give the training values of each column that a prediction reads. A `CustomModel` may read any."""
    needed: dict[str, Column] = {}
    for model, table in examples:
        if isinstance(model, Model):
            needed |= {name: table.columns[name] for name in plan_of(model).predictor_columns}
        else:
            needed |= {name: column for name, column in table.columns.items() if candidates(name, header)}
    return needed


def read_new_data(
    files: Files,
    options: Options,
    by: Sequence[str],
    examples: Sequence[tuple[Model | CustomModel, Table]],
    time: str | None = None,
) -> NewData:
    """Read the rows to predict. `examples` pairs each model with some rows that it is fitted to, and any `time`."""
    specs = [model for model, _ in examples if isinstance(model, Model)]
    header = header_of(files, options, [*by, *(name for model in specs for name in plan_of(model).predictor_columns)])
    header += [name for name in folder_columns(files, 0) if name not in header]
    needed = _needed_columns(examples, header) | ({time: examples[0][1].columns[time]} if time else {})
    text = [*by, *(name for name, column in needed.items() if _is_text(column))]
    numeric = numeric_columns(specs)
    numeric |= {name for name, column in needed.items() if column.dtype.kind == "f"}
    read = [*by, *needed]
    found = _read(
        files, replace(options, columns=tuple(read or header[:1]), text=tuple(text if read else header[:1])), numeric
    )
    frame, shown = found.load(0), {}
    spelt = {position: name for name in read for position in candidates(name, header)[:1]}
    for position, name in enumerate(header):
        if position in spelt:
            shown[spelt[position]] = frame[spelt[position]]
        else:
            # Naming the columns that were read leads to the same header and sheet.
            own = replace(options, text=(*read, name) if name in options.text else tuple(read))
            shown[name] = _other_column(files, own, name)
    table = make_table(frame[list(needed) or list(frame)[:1]].set_axis(files.labels(frame.index)))
    strays = {int(frame.index.get_loc(place)): cells for place, cells in found.strays.items()}
    rows = NewRows(with_spellings(table), strays, time)
    return NewData(pd.DataFrame(shown), rows, [note.within("In the new data: ") for note in found.notes])
