"""Results as plain text that fits the terminal, or as strict JSON. Nothing is cut off, and no text is markup."""

import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from rich.cells import cell_len

from modinf_pymc._results.base import format_number
from modinf_pymc.errors import DataError


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40) if sys.stdout.isatty() else 80


def _printable(text: Any) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def _wrapped(text: str, lead: str = "") -> str:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(_printable(text), _width(), initial_indent=lead, subsequent_indent="  ", **options)


def _padded(cells: Sequence[Any], left: bool) -> list[str]:
    texts = [_printable(cell) for cell in cells]
    size = max(map(cell_len, texts))
    gaps = [" " * (size - cell_len(text)) for text in texts]
    return [text + gap if left else gap + text for text, gap in zip(texts, gaps, strict=True)]


def _cell(value: Any, decimals: int | None) -> str:
    if pd.isna(value):
        return "-"
    return f"{value:.{decimals}f}" if decimals and abs(value) < 1e12 else format_number(value)


def _table(table: pd.DataFrame, decimals: int | None) -> str:
    """Lay out a table. Columns that do not fit go below, with the rows' names again."""
    names = _padded([table.index.name or "", *table.index], left=True)
    columns: dict[str, list[str]] = {}
    for title, values in table.items():
        text = values.dtype.kind not in "iuf"
        places = None if text or title == "n_params" else decimals
        column = _padded([title, *(_cell(value, places) for value in values)], left=text)
        if score := columns.get(title.removesuffix("_se")):  # a score and its standard error stay side by side
            column = [f"{left}  {right}" for left, right in zip(score, column, strict=True)]
        columns[title.removesuffix("_se")] = column
    blocks = [names]
    for column in columns.values():
        if blocks[-1] is not names and cell_len(f"{blocks[-1][0]}  {column[0]}") > _width():
            blocks.append(names)
        blocks[-1] = [f"{row}  {own}" for row, own in zip(blocks[-1], column, strict=True)]
    return "\n\n".join("\n".join(row.rstrip() for row in block) for block in blocks)


def print_text(lines: Iterable[str], table: pd.DataFrame, notes: Iterable[object], decimals: int | None = None) -> None:
    """Print the answer, its table, and what must be said about it."""
    parts = ["\n".join(map(_wrapped, lines)), _table(table, decimals) if table.size else ""]
    click.echo("\n\n".join(filter(None, [*parts, "\n".join(_wrapped(str(note), "! ") for note in notes)])))


def _strict(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        return _strict(value.to_dict("index") if isinstance(value, pd.DataFrame) else value.to_dict())
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return (
        None if value is pd.NA or value is pd.NaT or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def print_json(content: Mapping[str, Any]) -> None:
    """Print one object, with null for NaN and the infinities."""
    click.echo(json.dumps(_strict(content), indent=2, allow_nan=False))


def print_result(result: Any, notes: Iterable[object], facts: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a result as Python does, or its summary and some `facts` as JSON."""
    said = [*map(str, notes), *result.notes]
    if as_json:
        print_json({"status": getattr(result, "status", None), **facts, "summary": result.summary(), "notes": said})
    else:
        print_text(result._headline(), result._shown(), said)


def print_notes(notes: Iterable[object], *, err: bool = False) -> None:
    """Print notes alone. With `err` they go to standard error, for a command whose output is data."""
    for note in notes:
        click.echo(_wrapped(str(note), "! "), err=err)


def _as_typed(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[\t\r\n]|\s*[-=+@＝＋－＠]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r" *[-+][\d .,]*([eE][-+]?\d+)?", cell) else cell


def as_csv(table: pd.DataFrame, sep: str = ",") -> str:
    """Write a table as CSV in which users' text stays text in a spreadsheet."""
    safe = table.copy()
    for name, column in table.items():
        if column.dtype.kind == "O":
            safe[name] = pd.Series([_as_typed(cell) for cell in column], table.index, object)
    # With both characters as the end of a line, a cell that holds either is quoted.
    text = safe.rename(columns=_as_typed).to_csv(index=False, sep=sep, lineterminator="\r\n")
    return re.sub(r'("[^"]*")|\r\n', lambda found: found[1] or "\n", text)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table in the format of the file's suffix. The file appears whole or not at all."""
    from modinf_pymc._store.files import write_atomically

    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        content = table.to_parquet(index=False)
    elif suffix in (".csv", ".tsv"):
        content = as_csv(table, "," if suffix == ".csv" else "\t").encode()
    else:
        rows = [json.dumps(_strict(row), allow_nan=False, default=str) for row in table.to_dict("records")]
        content = ("\n".join(rows) + "\n" if suffix == ".jsonl" else "[" + ",\n".join(rows) + "]\n").encode()
    try:
        write_atomically(path, content)
    except OSError as error:
        raise DataError(f"{path}: The file cannot be written ({error.strerror or error}).") from error
