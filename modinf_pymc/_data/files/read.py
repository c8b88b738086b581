"""The public reader: from a path to a frame."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from modinf_pymc._data.files.cells import Cells, Table
from modinf_pymc._data.files.compressed import expand
from modinf_pymc._data.files.decoding import read_text
from modinf_pymc._data.files.delimited import read_delimited
from modinf_pymc._data.files.excel import read_excel
from modinf_pymc._data.files.json_files import read_json
from modinf_pymc._data.files.layout import find_table
from modinf_pymc._data.files.naming import locate_all
from modinf_pymc._data.files.numerals import Context
from modinf_pymc._data.files.options import Options, character, date_formats, names
from modinf_pymc._data.files.parquet import read_parquet
from modinf_pymc._data.files.totals import data_rows
from modinf_pymc._data.files.values import as_dates, as_levels, as_text, as_written, convert, decimal_marks, without_na
from modinf_pymc._diagnostics import Diagnostic, diagnostic, messages
from modinf_pymc.errors import DataError, SpecError

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Excerpt:
    """A block of a large file, written as a file of its own. `skipped` counts the lines or records above it."""

    content: bytes
    skipped: int
    is_last: bool = True


def read_data(
    path: str | os.PathLike[str],
    *,
    text: str | Iterable[str] = (),
    columns: str | Iterable[str] = (),
    dates: str | Iterable[str] | Mapping[str, str | None] = (),
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    header: bool | int | None = None,
    footer: int | None = None,
    sheet: str | int | None = None,
    na: str | Iterable[str] = (),
    totals: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, JSON or JSON Lines file as people save them.

    Whatever is not given is worked out from the file. Where the file is ambiguous, the error names the line, the
    value and the option that settles it.

    Parameters
    ----------
    path : str or path-like
        A local file. It may be compressed (.gz, .bz2, .xz, or a .zip of one file), if it expands to at most 500 MB.
    text : str or list of str, optional
        Columns to keep as typed, such as group keys. Only an empty cell, or R's bare NA, is missing.
    columns : str or list of str, optional
        The columns to parse and return, in this order and spelling; by default, all. Without an exact match, letter
        case and stray spaces are ignored. One name also names the column of a one-column file without a header.
    dates : str, list of str or dict, optional
        Columns to return as datetimes; by default dates stay text. A dict gives each one's format, which settles an
        ambiguous column: ``{"day": "%d/%m/%Y"}``.
    sep : str, optional
        The separator of a text file: one character, ``"tab"``, or ``"space"`` for any run of spaces and tabs.
    decimal : {".", ","}, optional
        The decimal mark.
    thousands : {",", ".", " ", "'"}, optional
        The thousands separator.
    encoding : str, optional
        The encoding of a text file. UTF-8, Windows-1252, and UTF-16 or UTF-32 with a byte-order mark need none.
    header : bool or int, optional
        The header's line or row, counted from 1; True for the first that is not blank; False if there is none.
    footer : int, optional
        How many rows to skip at the end, not counting blank ones. 0 keeps a last row that looks like a total.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 1. By default, the visible one that has `columns`.
    na : str or list of str, optional
        Cells that are missing in every column, such as ``"NA"`` among labels, or ``"-999"``.
    totals : {"drop", "keep"}, optional
        What to do with rows that look like totals or subtotals. By default they are an error.

    Returns
    -------
    pandas.DataFrame
        Columns of integers, floats, booleans, text or dates. ``frame.attrs["notes"]`` lists what was skipped or
        inferred.

    Raises
    ------
    DataError
        If the file is missing, damaged or ambiguous, lacks a column, or has a stray word among numbers.
    SpecError
        If an option is not valid.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("Weekly sales\\n\\nStore;Price\\n007;1,50\\nNA;1.200,25\\n")
    >>> frame = mi.read_data("sales.csv", columns=["store", "price"], text=["store"])
    >>> frame.to_dict("list")
    {'store': ['007', 'NA'], 'price': [1.5, 1200.25]}
    >>> frame.attrs["notes"][0]
    "Skipped what is above the header in line 3, starting with 'Weekly sales'."
    """
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f"path must be the name of a file, not a {type(path).__name__}.")
    options = Options(
        text=names("text", text),
        columns=names("columns", columns),
        sep=character(sep),
        decimal=decimal,
        thousands=character(thousands),
        encoding=encoding,
        header=header,
        footer=footer,
        sheet=sheet,
        na=names("na", na),
        totals=totals,
        dates=date_formats(dates),
    )
    frame = read_file(os.fsdecode(path), options)
    frame.attrs["notes"] = messages(frame.attrs["notes"])
    return frame


def read_file(
    name: str,
    options: Options,
    screen: Callable[[Table], Table] = lambda table: table,
    excerpt: Excerpt | None = None,
) -> pd.DataFrame:
    """Read a file, or an excerpt of it. `screen` sees its cells before they get their types."""
    notes: list[Diagnostic] = []
    skipped = excerpt.skipped if excerpt else 0
    if excerpt and not excerpt.is_last:
        options = replace(options, footer=0)
    place = f"{name} (add {skipped:,} to the number of any line below the header)" if skipped else name
    try:
        raw, inner_name = expand(excerpt.content if excerpt else _load(name), PurePath(name))
        table = _with_na_emptied(_table(raw, inner_name.suffix.lower(), options, notes), options)
        place = name
        frame = _frame(screen(replace(table, lines=table.lines + skipped) if skipped else table), options, notes)
    except DataError as error:
        raise DataError(f"{place}: {error}") from error.__cause__
    frame.attrs["notes"] = notes  # `read_data` turns them into text
    return frame


def _load(name: str) -> bytes:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", name):
        raise DataError("Only local files are read. Download it, and give the path of the copy.")
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        raise DataError("This is a folder, not a file.")
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise DataError("The file does not exist.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"The file cannot be read ({error}).") from None


def _table(raw: bytes, suffix: str, options: Options, notes: list[Diagnostic]) -> Table:
    """Choose the format by content where that is certain, and otherwise by the file's extension."""
    if not raw:
        raise DataError("The file is empty.")
    if raw.startswith(_WORKBOOKS) or suffix in (".xlsx", ".xlsm", ".xlsb", ".ods"):
        _unused(options, ("sep", "encoding"), "a workbook", notes)
        return find_table(read_excel(raw, options, notes), options, notes)
    if raw.startswith(b"PAR1\x15") or suffix in (".parquet", ".pq"):
        _unused(options, ("sep", "encoding", "header", "footer", "sheet"), "Parquet", notes)
        return _without_totals(read_parquet(raw, notes, verbatim=options.verbatim), options, notes)
    content = read_text(raw, options.encoding, notes)
    by_line = suffix in (".jsonl", ".ndjson") and not content.lstrip().startswith("[")
    looks_like_json = re.match(r'\s*(\[\s*)?\{\s*"', content) or re.fullmatch(r"\s*\[[-+0-9.eE,\s]*\]\s*", content)
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json:
        _unused(options, ("sep", "header", "footer", "sheet"), "JSON", notes)
        return _without_totals(read_json(content, options, notes, by_line=by_line), options, notes)
    if re.match(r"\s*<(!doctype|html|table|\?xml)", content, re.IGNORECASE):
        raise DataError("This is HTML or XML. Save it as CSV or Excel.")
    _unused(options, ("sheet",), "a text file", notes)
    return find_table(read_delimited(content, options, notes), options, notes)


def _without_totals(table: Table, options: Options, notes: list[Diagnostic]) -> Table:
    kept = data_rows(table, options, notes)
    return table if len(kept) == len(table.lines) else table.take(kept)


def _with_na_emptied(table: Table, options: Options) -> Table:
    def load(position: int, as_typed: bool) -> Cells | pd.Series:
        column = table.load(position, as_typed)
        return without_na(column, options.na) if isinstance(column, Cells) else column

    return replace(table, load=load) if options.na and not options.verbatim else table


def _unused(options: Options, keys: tuple[str, ...], kind: str, notes: list[Diagnostic]) -> None:
    notes.extend(
        diagnostic("unused_option", option=key, kind=kind) for key in keys if getattr(options, key) is not None
    )


def _frame(table: Table, options: Options, notes: list[Diagnostic]) -> pd.DataFrame:
    if not table.names or not len(table.lines):
        raise DataError("The file has no rows of data.")
    chosen = locate_all(options.columns or table.names, table.names)
    as_typed = set(locate_all(options.text, table.names).values())
    formats = {position: options.dates[name] for name, position in locate_all(options.dates, table.names).items()}
    if both := as_typed & set(formats):
        raise SpecError(f"The column {table.names[min(both)]!r} is in both text and dates. Leave it out of one.")
    marks = functools.cache(lambda: decimal_marks(table))
    result = {}
    lookalikes: dict[str, dict[str, Any]] = {}
    for name, position in chosen.items():
        if table.names[position] != name:
            notes.append(diagnostic("column_matched", found=table.names[position], column=name))
        column = table.load(position, position in as_typed)
        context = Context(name, table, options, marks, notes, lookalikes)
        if position in formats:
            result[name] = as_dates(column, formats[position], context)
        elif not isinstance(column, Cells):
            result[name] = column
        elif options.verbatim:
            result[name] = as_written(column, may_be_numbers=position not in as_typed)
        elif position in as_typed:
            result[name] = as_text(column)
        elif name in options.levels:
            result[name] = as_levels(column, options.levels[name], context)
        else:
            result[name] = convert(column, context)
    frame = pd.DataFrame(result)
    if lookalikes:
        frame.attrs["lookalikes"] = lookalikes
    return frame
