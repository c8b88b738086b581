"""Numbers as they are written: which decimal mark a column uses, and its exact values."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Table, first, shown, utf8_bytes
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError

# These patterns are written to mean the same to Python's `re` and to Arrow's RE2.
_SIGN = "[-+\u2212]?"
_EXPONENT = f"(?:[eE]{_SIGN}[0-9]+)?"
_SPACES = " \u00a0\u202f\u2009"
_APOSTROPHES = "'\u2019"
_INFINITY = f"{_SIGN}(?i:inf|infinity)"
_EITHER_WAY = f"{_SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}"
_INTEGER = "[-+]?[0-9]+"
_NONZERO = "[^eE]*[1-9].*"
_EXACT_IN_FLOAT = 2**53
_HEAD = 100  # cells in which a column must prove its decimal mark to be converted without patterns


def _pattern(mark: str, thousands: str | None = None) -> str:
    """Match the numbers whose decimal mark is `mark`."""
    other = "," if mark == "." else "."
    groups = [group for group in (other, _SPACES, _APOSTROPHES) if thousands is None or thousands in group]
    whole = ["[0-9]+", *(f"[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+" for group in groups)]
    if "," in groups:
        whole.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
    return f"{_SIGN}(?:(?:{'|'.join(whole)})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}|{_INFINITY}"


NUMBER = f"{_pattern('.')}|{_pattern(',')}"
_WITH_OTHER_MARK = {".": re.compile(_pattern(",")), ",": re.compile(_pattern("."))}
_NUMBER = re.compile(NUMBER)


def is_number(cell: str) -> bool:
    """Whether a cell is a number under any convention."""
    return _NUMBER.fullmatch(cell) is not None


@dataclass(frozen=True)
class Context:
    """What the reading of one column may draw on, and where it reports."""

    name: str
    table: Table
    options: Options
    marks_in_file: Callable[[], set[str]]
    notes: list[Diagnostic]
    lookalikes: dict[str, dict[str, Any]]  # see `Table.lookalikes` of a model's data

    def cite(self, cells: Cells, mask: np.ndarray) -> str:
        """Name the first marked cell."""
        row = first(mask)
        return f"{shown(cells[row])} in {self.table.place(row)}"


def proofs(cells: Cells, where: np.ndarray, thousands: str | None = None) -> dict[str, np.ndarray]:
    """For each decimal mark, the numbers that can be read with that mark alone."""
    return {mark: where & ~cells.match(_pattern(other, thousands), where) for mark, other in (".,", ",.")}


def parse_plain(cells: Cells, stated_mark: str | None) -> np.ndarray | None:
    """Convert a column of ordinary numbers without patterns, or return None at the least doubt."""
    # Arrow is slow to fail, and it accepts some words, such as nan and 0x1F.
    if cells.native.any() or not is_number(cells[first(~cells.empty())]) or cells.has_letters:
        return None
    head = cells.text[:_HEAD]
    if not cells.is_short:
        return _plain_numbers(cells, head, stated_mark)
    values = _plain_numbers(cells.distinct, head, stated_mark)
    return None if values is None else values.take(cells.codes)


def _plain_numbers(cells: Cells, head: pa.Array, stated_mark: str | None) -> np.ndarray | None:
    empty = cells.empty()
    text = pc.if_else(empty, None, cells.text) if empty.any() else cells.text
    characters = utf8_bytes(cells.text).tobytes()
    mark = "," if b"," in characters else "."
    try:
        if not any(symbol in characters for symbol in b".,eE"):
            values = _plain_integers(text)
        elif mark == stated_mark or (stated_mark is None and _proves(mark, head)):
            values = _plain_floats(cells, text, mark)
        else:
            return None
    except pa.ArrowInvalid:
        return None
    return None if values is None or (np.abs(values) >= _EXACT_IN_FLOAT).any() else values


def _proves(mark: str, head: pa.Array) -> bool:
    """Whether one of the first cells cannot be read with the other decimal mark."""
    cells = (cell.as_py() for cell in head)
    return any(cell and not _WITH_OTHER_MARK[mark].fullmatch(cell) for cell in cells)


def _plain_integers(text: pa.Array) -> np.ndarray | None:
    """Convert whole numbers, to floats if there are gaps, unless one has a leading zero."""
    if pc.any(pc.greater(pc.binary_length(text.filter(pc.starts_with(text, "0"))), 1)).as_py():
        return None
    return text.cast(pa.int64()).to_numpy(zero_copy_only=False)


def _plain_floats(cells: Cells, text: pa.Array, mark: str) -> np.ndarray | None:
    """Convert decimals, unless one is too small for a float or has the other mark."""
    if mark == ",":
        if ord(".") in utf8_bytes(cells.text):
            return None
        text = pc.replace_substring(text, ",", ".")
    floats = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None if cells.match(_NONZERO, floats == 0).any() else floats


def parse_numbers(cells: Cells, present: np.ndarray, context: Context) -> pd.Series:
    """Convert a column whose `present` cells all match `NUMBER`. The other cells become missing."""
    typed = present & ~cells.native
    text = cells.text if present.all() else pc.if_else(present, cells.text, None)
    integer = cells.match(_INTEGER, present)
    if (typed & ~integer).any():
        mark = _decimal_mark(cells, typed & ~integer, context)
        local = typed & ~integer
        local &= ~cells.match("[-+0-9.eE]+", local & (mark == "."))
        if local.any():
            other = "," if mark == "." else "."
            plain = pc.replace_substring_regex(text, f"[{other}{_SPACES}{_APOSTROPHES}]", "")
            plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
            text = pc.if_else(local, plain, text)
            integer |= Cells(text.fill_null(""), cells.native).match(_INTEGER, local)
    if (integer == present).all():
        return _integers(pc.ascii_ltrim(text, "+"), cells, context)
    values = text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    lost = np.isinf(values)
    lost &= ~cells.match(_INFINITY, lost)
    lost |= cells.match(_NONZERO, values == 0)
    if lost.any():
        raise DataError(
            f"Column {context.name!r} has {context.cite(cells, lost)}, which is beyond the range of a float. "
            f"If the column holds labels, set {setting('text', context.name)}."
        )
    if (rounded := integer & (np.abs(values) >= _EXACT_IN_FLOAT)).any():
        context.notes.append(diagnostic("rounded_integer", column=context.name, cell=context.cite(cells, rounded)))
    return pd.Series(values)


def integer_series(values: pa.Array) -> pd.Series:
    """Arrow integers as NumPy's; with gaps, as floats if that is exact and nullable integers if not."""
    if not values.null_count:
        return pd.Series(values.to_numpy(zero_copy_only=False, writable=True))
    floats = values.to_numpy(zero_copy_only=False, writable=True)
    if not (np.abs(floats) >= _EXACT_IN_FLOAT).any():
        return pd.Series(floats)
    gaps = values.is_null().to_numpy(zero_copy_only=False)
    return pd.Series(pd.arrays.IntegerArray(values.fill_null(0).to_numpy().copy(), gaps))


def _integers(text: pa.Array, cells: Cells, context: Context) -> pd.Series:
    try:
        return integer_series(text.cast(pa.int64()))
    except pa.ArrowInvalid:
        pass  # Too large for 64 bits: only Python's integers hold them exactly.
    try:
        return pd.Series([None if cell is None else int(cell) for cell in text.to_pylist()], dtype=object)
    except ValueError:
        lengths = pc.binary_length(cells.text).to_numpy()
        raise DataError(
            f"Column {context.name!r} has {context.cite(cells, lengths == lengths.max())}, with thousands of digits. "
            f"If the column holds labels, set {setting('text', context.name)}."
        ) from None


def _decimal_mark(cells: Cells, where: np.ndarray, context: Context) -> str:
    """Find the decimal mark of the cells in `where`, or raise if they conflict or leave it open."""
    options, name = context.options, context.name
    stated = {key: value for key in ("decimal", "thousands") if (value := getattr(options, key))}
    fits = np.zeros(len(where), bool)
    for mark in options.mark or ".,":
        fits |= cells.match(_pattern(mark, options.thousands), where) if stated else where
    if (misfit := where & ~fits).any():
        given = " and ".join(f'{key}="{value}"' for key, value in stated.items())
        raise DataError(f"Column {name!r} has {context.cite(cells, misfit)}, which is not a number with {given}.")
    if options.mark:
        return options.mark
    proof = proofs(cells, where, options.thousands)
    if proof["."].any() and proof[","].any():
        raise DataError(
            f"Column {name!r} mixes decimal points ({context.cite(cells, proof['.'])}) with decimal commas "
            f"({context.cite(cells, proof[','])}). Write them one way; or, if the column holds labels, "
            f"set {setting('text', name)}."
        )
    for mark in ".,":
        if proof[mark].any():
            return mark
    doubtful = cells.match(_EITHER_WAY, where)
    return _settle(cells, doubtful, context) if doubtful.any() else "."


def _settle(cells: Cells, doubtful: np.ndarray, context: Context) -> str:
    """Decide a column in which every number with a mark looks like 1,234 or 1.234."""
    sep, marks = context.table.sep, context.marks_in_file()
    commas = cells.match(".*,.*", doubtful)
    if not marks:  # A job's files that have one separator were written alike.
        in_job = context.options.marks_in_job()
        if len(in_job.get(sep, ())) == 1:
            return min(in_job[sep])
        marks = {".", ","} if any("," in own for own in in_job.values()) else set()
    if not commas.any() and sep != ";":
        # No program writes decimals as both 987 and 12.500, but thousands look just like that.
        grouped = sep != "," and cells.match(".*0", doubtful).any() and cells.match(_INTEGER, ~cells.native).any()
        if marks == {"."} or not (marks or grouped or sep == "\t"):
            return "."
    elif len(marks) == 1:
        return min(marks)
    culprits = commas if commas.any() else doubtful
    value, symbol = cells[first(culprits)], "," if commas.any() else "."
    raise DataError(
        f"Column {context.name!r} has {context.cite(cells, culprits)}, which is ambiguous. "
        f"Set {setting('thousands', symbol)} to read it as {value.replace(symbol, '')}, "
        f"or {setting('decimal', symbol)} to read it as {value.replace(',', '.')}."
    )
