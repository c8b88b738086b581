"""Rows of totals, which would be fitted as observations if nobody noticed them."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Grid, first, shown
from modinf_pymc._data.files.numerals import NUMBER, is_number, parse_plain
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import is_word
from modinf_pymc.errors import DataError

SUBTOTAL_ADVICE = (
    "Such rows were read as data, so a fit would count their values twice. Remove them if they are totals."
)
_TAIL = 5  # rows that are examined for a footer
_WORDS = "totals?|sum|summe|gesamt|insgesamt|totaal|totale|mean|average"
_FOOTER = re.compile(rf"(grand |sub-? ?)?totals?( \(.*\))?|{_WORDS}", re.IGNORECASE)
_MAYBE_TOTAL = rf"(?i:.*\b(?:{_WORDS}|ergebnis|all)\b.*)"  # "North total", but also the oil company
_SUBTOTAL = r"(?i:.*\b(?:sub-? ?totaa?l[se]?|grand total|zwischensumme|sous-total)\b.*)"
_ROUNDING = 0.005  # how far, relatively, a labelled subtotal may be from the sum of its rounded parts
_EXACT = 1e-9  # the same for an unlabelled one, which may differ only by the rounding of floats


class _Amounts(NamedTuple):
    values: np.ndarray  # one row for each reading of a column, with 0 for a cell that is not a number
    positions: np.ndarray  # of the column that each reading is of


def check_totals(grid: Grid, body: np.ndarray, columns: list[Cells], options: Options, notes: list[str]) -> None:
    """Refuse a total under a table of several columns, and note any subtotals within it."""
    if len(columns) == 1:
        return
    if options.footer is None:
        _check_footer(grid, body, columns)
    _note_subtotals(grid, body, columns, notes)


def _check_footer(grid: Grid, body: np.ndarray, columns: list[Cells]) -> None:
    """Refuse totals and remarks under the data."""
    for at in range(max(1, len(body) - _TAIL), len(body)):
        row = [column[at] for column in columns]
        lead = next(position for position, cell in enumerate(row) if cell)
        label, last = row[lead], at == len(body) - 1
        total = _FOOTER.fullmatch(label.rstrip(": ")) is not None
        remark = last and body[at] - body[at - 1] > 1 and _is_remark(row)
        unique = (total or remark) and not pc.any(pc.equal(columns[lead].text[:at], label)).as_py()
        if unique or (last and lead > 0 and _is_unlabelled_total(columns[0], columns[lead])):
            subtotal = "" if last else " If it is a subtotal with data below it, remove it from the file."
            raise DataError(
                f"{grid.place(body[at]).capitalize()} ({shown(label)}) looks like a total or a footer, not data. Set "
                f"{setting('footer', len(body) - at)} to skip from there on, or {setting('footer', 0)} to keep it."
                f"{subtotal}"
            )


def _is_remark(row: list[str]) -> bool:
    label, *others = filter(None, row)
    return not others and is_word(label) and " " in label


def _is_unlabelled_total(keys: Cells, column: Cells) -> bool:
    """Whether the last row alone has no key, and holds the sum of the rows above it."""
    if len(keys.text) < 3 or keys.empty()[:-1].any() or not is_number(column[-1]):
        return False
    try:
        *above, last = (float(cell.replace(",", ".") or 0) for cell in column.text.to_pylist())
    except ValueError:
        return False
    return sum(map(bool, above)) > 1 and bool(np.isclose(sum(above), last, rtol=_EXACT, atol=0))


def _note_subtotals(grid: Grid, body: np.ndarray, columns: list[Cells], notes: list[str]) -> None:
    """Note the rows among the data that are called subtotals, or that add up their neighbours."""
    found = np.zeros(len(body), bool)
    amounts = functools.cache(lambda: _amounts(columns))
    for position, column in enumerate(columns):
        if position == 0 or any(map(is_word, column.text[:_TAIL].to_pylist())):
            found |= _subtotals(column, position, amounts)
    if found[:-1].any():  # A last row alone is a footer, which has been refused unless the caller chose to keep it.
        row = body[first(found)]
        others = f", as do {found.sum() - 1:,} more" if found.sum() > 1 else ""
        content = shown(", ".join(filter(None, grid.row(row))))
        notes.append(f"{grid.place(row).capitalize()} ({content}) looks like a subtotal{others}. {SUBTOTAL_ADVICE}")


def _subtotals(keys: Cells, position: int, amounts: Callable[[], _Amounts]) -> np.ndarray:
    """Mark the rows that the keys in one position show to be subtotals of the other columns."""
    blank = keys.empty()
    worded = keys.match(f"{_SUBTOTAL}|{_MAYBE_TOTAL}", ~blank & keys.has_letters)
    found, labelled = keys.match(_SUBTOTAL, worded), keys.match(_MAYBE_TOTAL, worded)
    if labelled.any():
        values, positions = amounts()
        others = (values[row] for row in np.flatnonzero(positions != position))
        if any(_adds_up(other, worded, _ROUNDING).mean() >= 0.5 for other in others):
            found |= labelled
    if blank.any():
        # A key may simply be missing, so here every sum must hold, and be exact. The first rules out most columns.
        values, positions = amounts()
        others = (values[row] for row in np.flatnonzero((positions != position) & _first_adds_up(values, blank)))
        if any(_adds_up(other, blank, _EXACT).all() for other in others):
            found |= blank
    return found


def _amounts(columns: list[Cells]) -> _Amounts:
    """Read the numbers of every column, with each decimal mark where it is not plain which they use."""
    values, positions = [], []
    for position, column in enumerate(columns):
        if (plain := parse_plain(column, None)) is not None:
            values.append(np.nan_to_num(plain))
            positions.append(position)
        elif (numbers := column.match(NUMBER, ~column.empty())).any():
            values += [_rough_numbers(column, numbers, mark) for mark in ".,"]
            positions += [position, position]
    return _Amounts(np.array(values, float).reshape(-1, len(columns[0].text)), np.array(positions))


def _rough_numbers(cells: Cells, numbers: np.ndarray, mark: str) -> np.ndarray:
    """Read the `numbers` as if `mark` were their decimal mark. Any other cell counts as 0."""
    text = pc.if_else(numbers, cells.text, "0")
    digits = pc.replace_substring(pc.replace_substring_regex(text, f"[^-0-9{mark}]", ""), ",", ".")
    plain = pc.match_substring_regex(digits, r"^-?[0-9]{1,18}(\.[0-9]*)?$")
    return pc.if_else(plain, digits, "0").cast(pa.float64()).to_numpy()


def _first_adds_up(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each of `_Amounts.values`, whether the first marked row holds the sum just above it, or just below."""
    row, following = np.flatnonzero(np.append(marked, True))[:2]
    sums = [values[:, :row].sum(axis=1), values[:, row + 1 : following].sum(axis=1)]
    return np.isclose(values[:, row], sums, rtol=_EXACT, atol=0).any(axis=0)


def _adds_up(values: np.ndarray, marked: np.ndarray, tolerance: float) -> np.ndarray:
    """For each marked row, whether it holds the sum of the unmarked rows just above it, or just below."""
    stretch = np.cumsum(marked)[~marked]
    sums = np.bincount(stretch, values[~marked], minlength=marked.sum() + 1)
    parts = np.bincount(stretch, values[~marked] != 0, minlength=marked.sum() + 1)
    above, below = (np.isclose(values[marked], side, rtol=tolerance, atol=0) for side in (sums[:-1], sums[1:]))
    # One part that equals its total proves nothing, unless other totals have several.
    if (above & (parts[:-1] > 1)).any():
        return above
    return below if (below & (parts[1:] > 1)).any() else np.zeros(len(above), bool)
