"""Giving a column of cells its type: numbers, booleans or labels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.dates import fitting_spellings, parse_dates
from modinf_pymc._data.files.cells import Cells, Table, first, is_visible_ascii
from modinf_pymc._data.files.lookalikes import check_labels, check_numbers
from modinf_pymc._data.files.numerals import NUMBER, Context, is_number, parse_numbers, parse_plain, proofs
from modinf_pymc._data.files.options import setting
from modinf_pymc._data.labels import plain_labels
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc.errors import DataError

# Missing in any column, in exactly these spellings: nobody uses them as labels.
_NEVER_LABELS = frozenset({"N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
# Among words these may be missing values or labels: NA is Namibia.
_MAYBE_LABELS = frozenset({"NA", "n.a.", "N.A.", "n.a", "-", "--", "---", "\u2013", "\u2014", ".", "..", "?"})
# Missing among numbers and booleans, in any letter case. Among words, None is a word, as in None, Mild, Severe.
MISSING = frozenset({"", "none", "nil", "missing"} | {word.lower() for word in _NEVER_LABELS | _MAYBE_LABELS})
_TRUE = frozenset({"yes", "true"})
BOOLEANS = _TRUE | {"no", "false"}
_UNIT = "[ \u00a0\u202f]*[$€£¥₹%][ \u00a0\u202f]*"
_DECORATED = rf"[-+(]?{_UNIT}(?:{NUMBER})\)?|(?:{NUMBER}){_UNIT}|\((?:{NUMBER})\)"
# A column of labels may hold a few that happen to be numbers. Above this share, it may be numbers with mistakes.
_NUMBERS_AMONG_LABELS = 0.2


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a boolean, and so an unlikely name for a column."""
    return is_number(cell) or cell.lower() in BOOLEANS


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor a spelling of a missing one."""
    return not is_value(cell) and cell.lower() not in MISSING


def _strings(text: pa.Array, missing: np.ndarray) -> pd.Series:
    return (pc.if_else(missing, None, text) if missing.any() else text).to_pandas()


def _bare_na(cells: Cells) -> np.ndarray:
    """Mark R's missing labels: R puts every label in quotes, and writes NA without them."""
    if cells.quoted is None or not cells.quoted.any():
        return np.zeros(len(cells.text), bool)
    bare = ~cells.quoted & ~cells.empty()
    found = cells.among(["NA"], bare, fold=False)
    return found & (found == bare).all()


def as_text(cells: Cells, missing: np.ndarray | None = None) -> pd.Series:
    """The cells as labels. An empty one is missing, and so are R's NA and any that are marked."""
    gaps = cells.empty() | _bare_na(cells)
    labels = _strings(cells.text, gaps if missing is None else gaps | missing)
    return labels if is_visible_ascii(cells.text) else plain_labels(labels)


def without_na(cells: Cells, na: Sequence[str]) -> Cells:
    """Empty the cells that the caller says are missing."""
    return replace(cells, text=pc.if_else(cells.among(na, ~cells.empty(), fold=False), "", cells.text)) if na else cells


def as_written(cells: Cells, *, may_be_numbers: bool) -> pd.Series:
    """Keep a column that is only passed through. It is numbers only if writing them gives the same text again."""
    written = cells.text if cells.untrimmed is None else cells.untrimmed
    text = _strings(written, pc.binary_length(written).to_numpy() == 0)
    filled = text.dropna()
    for kind, dtype in ((int, "Int64" if text.hasnans else "int64"), (float, "float64")):
        with suppress(ValueError, OverflowError):
            numbers = filled.astype(object).map(kind).astype(dtype)
            is_same = (numbers.astype(str) == filled) | (cells.native[filled.index] & (kind is float))
            if may_be_numbers and is_same.all() and np.isfinite(numbers).all() and len(filled):
                return numbers.reindex(text.index)
    return text


def as_levels(cells: Cells, levels: Sequence[str], context: Context) -> pd.Series:
    """Keep labels such as yes or 4 as typed. Any spelling of a missing value is one, unless it is among `levels`."""
    filled = ~cells.empty()
    spelled = cells.among(MISSING, filled) & ~cells.among(levels, filled, fold=False)
    _note_missing(cells, spelled, context)
    return as_text(cells, ~filled | spelled)


def as_dates(column: Cells | pd.Series, format: str | None, context: Context) -> pd.Series:
    """Read a column of dates, or of text in one spelling."""
    if isinstance(column, Cells):
        empty = column.empty()
        spelled = column.among(MISSING | {"nat"}, ~empty)
        _note_missing(column, spelled, context)
        column = as_text(column, empty | spelled)
    values, name = column.to_numpy(), context.name
    advice = f"Give its format, as in dates={{{name!r}: '%d/%m/%Y'}}."
    try:
        return pd.Series(parse_dates(values, subject=f"Column {name!r}", advice=advice, format=format))
    except DataError as error:
        message = str(error)
    # The message quotes the value at fault, and we know where it is.
    for row, value in enumerate(values):
        if isinstance(value, str) and value != name and repr(value) in message:
            raise DataError(message.replace(repr(value), f"{value!r} in {context.table.place(row)}", 1))
    raise DataError(message)


def convert(cells: Cells, context: Context) -> pd.Series:
    """Infer the type of a column, refusing a mixture."""
    if cells.is_string:
        return as_text(cells)
    column = _inferred(cells, context)
    if column.dtype.kind in "if":
        check_numbers(cells, column, context)
    elif pd.api.types.infer_dtype(column) == "string":
        check_labels(cells, column, context)
    return column


def _inferred(cells: Cells, context: Context) -> pd.Series:
    if (plain := parse_plain(cells, context.options.mark)) is not None:
        return pd.Series(plain)
    empty = cells.empty()
    numbers = cells.match(NUMBER, ~empty)
    spelled = cells.among(MISSING, ~empty & ~numbers)
    words = ~(empty | numbers | spelled)
    padded = cells.match("0[0-9]+", numbers & ~cells.native)
    if padded.any() and (cells.match("[0-9]+", numbers) == numbers).all():
        context.notes.append(diagnostic("leading_zero", column=context.name, cell=context.cite(cells, padded)))
        return _labels(cells, spelled, words, context)
    if not words.any():
        _note_missing(cells, spelled, context)
        return parse_numbers(cells, numbers, context) if numbers.any() else pd.Series(np.full(len(empty), np.nan))
    if not numbers.any() and cells[first(words)].lower() in BOOLEANS and cells.among(BOOLEANS, words)[words].all():
        _note_missing(cells, spelled, context)
        true = cells.among(_TRUE, words)
        return pd.Series(true if words.all() else pd.arrays.BooleanArray(true, ~words))
    _check_not_numbers(cells, numbers, words, context)
    return _labels(cells, spelled, words, context)


def decimal_marks(table: Table) -> set[str]:
    """The decimal marks that the numeric columns of a file prove, whether or not the caller wants those columns."""
    marks: set[str] = set()
    for position in range(len(table.names)):
        try:
            cells = table.load(position, False)
        except DataError:
            continue
        if isinstance(cells, Cells) and not cells.is_string:
            typed = ~cells.native & ~cells.among(MISSING, ~cells.native)
            if cells.match(NUMBER, typed)[typed].all():
                marks.update(mark for mark, proof in proofs(cells, typed).items() if proof.any())
    return marks


def _check_not_numbers(cells: Cells, numbers: np.ndarray, words: np.ndarray, context: Context) -> None:
    """Raise if a column with words in it was probably meant to be numbers."""
    name, keep = context.name, f"If the column holds labels, set {setting('text', context.name)}."
    decorated = cells.match(_DECORATED, words)
    if 2 * decorated.sum() > words.sum():
        raise DataError(
            f"Column {name!r} has {context.cite(cells, decorated)}. Write plain numbers, "
            f"without currency signs, percent signs or brackets. {keep}"
        )
    if not numbers.any():
        return
    n_numbers, n_words = (len(cells.text.filter(mask).unique()) for mask in (numbers, words))
    if numbers.sum() <= _NUMBERS_AMONG_LABELS * (numbers | words).sum() and n_words > n_numbers:
        context.notes.append(diagnostic("number_among_words", column=name, cell=context.cite(cells, numbers)))
        return
    count, row, table = int(words.sum()), first(words), context.table
    others = f" ({count} cells in all are not)" if count > 1 else ""
    hint = ""
    if table.unit != "record" and len(table.names) == 1 and row < first(numbers):
        hint = f" If that is the header, set {setting('header', int(table.lines[row]))}."
    elif table.unit != "record" and not numbers[row:].any():
        hint = f" If the data ends above it, set {setting('footer', len(words) - row)}."
    raise DataError(
        f"Column {name!r} holds numbers, but {context.cite(cells, words)} is not a number{others}. "
        f"Correct it, or leave it empty if it is missing. {keep}{hint}"
    )


def _labels(cells: Cells, spelled: np.ndarray, words: np.ndarray, context: Context) -> pd.Series:
    """Read labels. The `spelled` cells would be missing among numbers, and so they are among codes and dates."""
    if spelled.any() and words.any() and not fitting_spellings(cells.text.filter(words).unique().to_numpy(False)):
        spelled = _missing_among_words(cells, spelled, context)
    _note_missing(cells, spelled, context)
    return as_text(cells, spelled)


def _missing_among_words(cells: Cells, spelled: np.ndarray, context: Context) -> np.ndarray:
    """Mark those of the `spelled` cells that are surely missing, and refuse any that may be a label."""
    missing = cells.among(_NEVER_LABELS, spelled, fold=False) | _bare_na(cells)
    doubtful = cells.among(_MAYBE_LABELS, spelled & ~missing, fold=False)
    if cells.quoted is not None and doubtful.any() and _quotes_only_labels(context.table):
        doubtful &= ~cells.quoted
    if doubtful.any() and cells.among(["+"], ~spelled).any():  # a test's results, or a factor's two levels
        doubtful &= ~cells.among(["-", "--", "---", "\u2013"], doubtful)
    if doubtful.any():
        raise DataError(
            f"Column {context.name!r} has {context.cite(cells, doubtful)}, which is ambiguous among labels. Set "
            f"{setting('na', cells[first(doubtful)])} if it is a missing value, or {setting('text', context.name)} "
            "if it is a label."
        )
    return missing


def _quotes_only_labels(table: Table) -> bool:
    """Whether a file leaves some cells without quotes, as R does, so that quotes mark a label."""
    columns = (table.load(position, False) for position in range(len(table.names)))
    return any((~own.quoted & ~own.empty()).any() for own in columns if own.quoted is not None)


def _note_missing(cells: Cells, missing: np.ndarray, context: Context) -> None:
    if missing.any():
        context.notes.append(
            diagnostic("read_as_missing", column=context.name, spellings=_spellings(cells.text, missing))
        )


def _spellings(text: pa.Array, mask: np.ndarray) -> str:
    count = int(mask.sum())
    listed = " or ".join(repr(word) for word in text.filter(mask).unique().to_pylist())
    return f"{listed} ({count} {'cell' if count == 1 else 'cells'})"
