"""Giving a column of cells its type: numbers, booleans or labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.dates import parse_dates
from modinf_pymc._data.files.cells import Cells, Table, first, shown, utf8_bytes
from modinf_pymc._data.files.numerals import NUMBER, Context, is_number, parse_numbers, parse_plain, proofs
from modinf_pymc._data.files.options import setting
from modinf_pymc.errors import DataError

# Missing in any column, in exactly these spellings: nobody uses them as labels.
_NEVER_LABELS = frozenset({"N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
# Missing among numbers and booleans, in any letter case. Among words they may be labels: NA is Namibia.
MISSING = frozenset(
    {"", "na", "n.a.", "n.a", "none", "nil", "missing", "-", "--", "---", "\u2013", "\u2014", ".", "..", "?"}
    | {word.lower() for word in _NEVER_LABELS}
)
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


def as_text(cells: Cells, missing: np.ndarray | None = None) -> pd.Series:
    """The cells as typed, with the empty ones missing unless `missing` says which are."""
    missing = cells.empty() if missing is None else missing
    return (pc.if_else(missing, None, cells.text) if missing.any() else cells.text).to_pandas()


def note_lookalikes(cells: Cells, context: Context) -> None:
    """Note labels that differ only in how Unicode writes an accent, as when rows come from a Mac and from Windows."""
    if not (utf8_bytes(cells.text) > 127).any():
        return
    forms = pc.value_counts(pc.utf8_normalize(cells.text.unique(), "NFD"))
    if twins := forms.field("values").filter(pc.greater(forms.field("counts"), 1)).to_pylist():
        context.notes.append(
            f"Column {context.name!r} has labels that look the same but count as different, such as "
            f"{shown(twins[0])}: Unicode has two ways to write an accent. Retype them if they are one label."
        )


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


def convert(cells: Cells, context: Context) -> pd.Series | np.ndarray:
    """Infer the type of a column, refusing a mixture."""
    if (plain := parse_plain(cells, context.options.mark)) is not None:
        return plain
    empty = cells.empty()
    numbers = cells.match(NUMBER, ~empty)
    spelled = cells.among(MISSING, ~empty & ~numbers)
    words = ~(empty | numbers | spelled)
    padded = cells.match("0[0-9]+", numbers & ~cells.native)
    if padded.any() and (cells.match("[0-9]+", numbers) == numbers).all():
        context.notes.append(
            f"Column {context.name!r} was kept as text, because {context.cite(cells, padded)} has a leading zero."
        )
        return _labels(cells, empty, spelled, context)
    if not words.any():
        _note_missing(cells, spelled, context)
        return parse_numbers(cells, numbers, context) if numbers.any() else pd.Series(np.full(len(empty), np.nan))
    if not numbers.any() and cells[first(words)].lower() in BOOLEANS and cells.among(BOOLEANS, words)[words].all():
        _note_missing(cells, spelled, context)
        true = cells.among(_TRUE, words)
        return pd.Series(true if words.all() else pd.arrays.BooleanArray(true, ~words))
    _check_labels(cells, numbers, words, context)
    return _labels(cells, empty, spelled, context)


def decimal_marks(table: Table) -> set[str]:
    """The decimal marks that the numeric columns of a file prove, whether or not the caller wants those columns."""
    marks: set[str] = set()
    for position in range(len(table.names)):
        try:
            cells = table.load(position, False)
        except DataError:
            continue
        if isinstance(cells, Cells):
            typed = ~cells.native & ~cells.among(MISSING, ~cells.native)
            if cells.match(NUMBER, typed)[typed].all():
                marks.update(mark for mark, proof in proofs(cells, typed).items() if proof.any())
    return marks


def _check_labels(cells: Cells, numbers: np.ndarray, words: np.ndarray, context: Context) -> None:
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
        context.notes.append(f"Column {name!r} is mostly words, so {context.cite(cells, numbers)} was kept as text.")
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


def _labels(cells: Cells, empty: np.ndarray, spelled: np.ndarray, context: Context) -> pd.Series:
    missing = cells.among(_NEVER_LABELS, spelled, fold=False)
    _note_missing(cells, missing, context)
    if (kept := spelled & ~missing).any():
        context.notes.append(
            f"In column {context.name!r}, {_spellings(cells.text, kept)} stayed as a label. "
            "Leave a cell empty to mark it as missing."
        )
    return as_text(cells, empty | missing)


def _note_missing(cells: Cells, missing: np.ndarray, context: Context) -> None:
    if missing.any():
        context.notes.append(f"In column {context.name!r}, {_spellings(cells.text, missing)} was read as missing.")


def _spellings(text: pa.Array, mask: np.ndarray) -> str:
    count = int(mask.sum())
    listed = " or ".join(repr(word) for word in text.filter(mask).unique().to_pylist())
    return f"{listed} ({count} {'cell' if count == 1 else 'cells'})"
