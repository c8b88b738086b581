"""Rows of totals, which would be fitted as observations if nobody noticed them."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Table, first, shown
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.numerals import NUMBER, parse_plain
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import is_word
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError

_HEAD = 5  # cells that show whether a column holds labels
_KEYS = 5  # the columns of a Parquet or JSON file whose labels are examined; each must be loaded
_SUMS = "totals?|sum|summe|gesamt|insgesamt|totaal|totale|totalt|suma|soma|razem|итого|всего|合計|合计|总计"
_TOTAL = re.compile(rf"(grand |sub-? ?)?totals?( \(.*\))?|{_SUMS}", re.IGNORECASE)
_FOOTER = re.compile(rf"{_TOTAL.pattern}|mean|average", re.IGNORECASE)
# "North total" and "All stores", but also the oil company and All Saints
_MAYBE_TOTAL = rf"(?i:(?:(?:.*\PL)?(?:{_SUMS}|gesamt\pL+|ergebnis)|all|alle|both|overall|combined|ensemble)(?:\PL.*)?)"
_SUBTOTAL = r"(?i:.*\b(?:sub-? ?totaa?l[se]?|grand total|zwischensumme|sous-total)\b.*)"
_ROUNDING = 0.005  # how far, relatively, a labelled subtotal may be from the sum of its rounded parts
_EXACT = 1e-9  # the same for an unlabelled one, which may differ only by the rounding of floats
_NO_CHANCE = 100  # a sum of this many of its parts' common unit is not hit by chance, as 1 + 2 = 3 is


def data_rows(table: Table, options: Options, notes: list[Diagnostic]) -> np.ndarray:
    """Give the positions of the rows that are observations. Refuse a total, unless the caller says what it is."""
    kept = np.arange(len(table.lines))
    if options.totals == "keep" or len(table.names) == 1 or len(kept) < 2:
        return kept
    # A total of subtotals may show only once those are gone.
    while (found := _Search(rest := table.take(kept), options).totals()).any() and not found.all():
        row = first(found)
        if options.totals != "drop":
            raise _ambiguous(rest, found, options)
        notes.append(diagnostic("skipped_totals", count=found.sum(), place=rest.place(row)))
        kept = kept[~found]
    return kept


def _ambiguous(table: Table, found: np.ndarray, options: Options) -> DataError:
    row = first(found)
    content = ", ".join(filter(None, _Search(table, options).row(row)))
    others = f", as do {found.sum() - 1:,} more" if found.sum() > 1 else ""
    if found[row:].all() and table.unit != "record":
        skip = setting("footer", int(found.sum()) + (options.footer or 0))
        keep = setting("totals", "keep") if options.footer else setting("footer", 0)
    else:
        skip = setting("totals", "drop")
        keep = setting("totals", "keep")
    return DataError(
        f"{table.place(row).capitalize()} ({shown(content)}) looks like a total, a subtotal or a remark{others}. "
        f"If it is one, set {skip} to leave it out. If it is data, set {keep}."
    )


class _Search:
    """A table's labels and numbers, which are parsed only once some row is in doubt."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table = table
        self.options = options
        self.size = len(table.lines)
        examined = table.names[:_KEYS] if table.unit == "record" else table.names
        loaded = {position: self._load(position) for position in range(len(examined))}
        self.columns = {position: own for position, own in loaded.items() if isinstance(own, Cells)}

    def _load(self, position: int) -> Cells | pd.Series | None:
        with suppress(DataError):  # a column that cannot be read may not be wanted
            return self.table.load(position, False)
        return None

    def row(self, at: int) -> list[str]:
        return [column[at] for column in self.columns.values()]

    def totals(self) -> np.ndarray:
        """Mark the totals and the remarks."""
        found = np.zeros(self.size, bool)
        keys = {position for name in self.options.by for position in candidates(name, self.table.names)}
        for position, column in self.columns.items():
            has_labels = position == 0 or any(map(is_word, [*column.text[:_HEAD].to_pylist(), column[-1]]))
            if has_labels and position not in keys:
                found |= self._by_label(column, position) | self._without_label(column, position)
                found[0] |= self._is_named(0, position, _TOTAL)
        if self.options.footer == 0:
            found &= ~np.logical_and.accumulate(found[::-1])[::-1]  # the caller keeps those at the end
        else:
            found[self._footer_start() :] = True
        return found

    def _is_named(self, at: int, position: int, words: re.Pattern[str]) -> bool:
        """Whether a row's label in some column is one of the `words`, and is no other row's."""
        column = self.columns[position]
        return bool(words.fullmatch(column[at].rstrip(": "))) and _is_unique(column, at)

    def _footer_start(self) -> int:
        """Find the first of the rows at the end that are called totals, or are remarks."""
        for at in range(self.size - 1, 0, -1):
            filled = [position for position, column in self.columns.items() if column[at]]
            if not filled or not (self._is_named(at, filled[0], _FOOTER) or self._is_remark(at, filled)):
                return at + 1
        return 1

    def _is_remark(self, at: int, filled: list[int]) -> bool:
        """Whether a row is a few words alone, below an empty row or a total."""
        column = self.columns[filled[0]]
        is_apart = self.table.lines[at] - self.table.lines[at - 1] > 1 or _FOOTER.fullmatch(column[at - 1])
        is_alone = len(filled) == 1 and len(self.columns) == len(self.table.names)
        return bool(is_apart) and is_alone and is_word(column[at]) and " " in column[at] and _is_unique(column, at)

    def _by_label(self, keys: Cells, position: int) -> np.ndarray:
        """Mark the rows that are called subtotals, and those whose label and sums together make them totals."""
        worded = keys.match(f"{_SUBTOTAL}|{_MAYBE_TOTAL}", ~keys.empty() & keys.has_letters)
        found = keys.match(_SUBTOTAL, worded)
        if (worded & ~found).any() and any(_are_totals(own, worded) for own in self._others(position)):
            found = worded
        for at in (0, self.size - 1):  # under any other name, such as "World"
            if position == 0 and is_word(keys[at]) and _is_unique(keys, at):
                found[at] |= any(_is_sum_of_rest(own, at) for own in self._others(position))
        return found

    def _without_label(self, keys: Cells, position: int) -> np.ndarray:
        """Mark the rows with no key, if they are totals. A key may simply be missing, so every sum must be exact."""
        blank = keys.empty()
        if blank.any() and not blank.all():
            is_last = position == 0 and not blank[:-1].any()
            # Rows numbered 1, 2, 3 add up by chance.
            columns = [own for own in self._others(position) if is_last or (np.diff(own) != 1).any()]
            if any(_adds_up(own, blank, _EXACT).all() for own in columns):
                return blank
        return np.zeros(self.size, bool)

    def _others(self, position: int) -> list[np.ndarray]:
        return [values for own, values in self._amounts if own != position]

    @cached_property
    def _amounts(self) -> list[tuple[int, np.ndarray]]:
        """Each column's position and numbers, with 0 for other cells, and twice where its decimal mark is unclear."""
        found = []
        for position in range(len(self.table.names)):
            column = self.columns.get(position) or self._load(position)
            if isinstance(column, pd.Series) and column.dtype.kind in "iuf":
                found.append((position, column.to_numpy(float, na_value=np.nan)))
            elif not isinstance(column, Cells) or column.is_string:
                continue
            elif (plain := parse_plain(column, None)) is not None:
                found.append((position, plain.astype(float)))
            elif (numbers := column.match(NUMBER, ~column.empty())).any():
                found += [(position, _rough_numbers(column, numbers, mark)) for mark in ".,"]
        return [(position, np.nan_to_num(values, posinf=0, neginf=0)) for position, values in found]


def _is_unique(column: Cells, at: int) -> bool:
    return pc.sum(pc.equal(column.text, column[at])).as_py() == 1


def _rough_numbers(cells: Cells, numbers: np.ndarray, mark: str) -> np.ndarray:
    """Read the `numbers` as if `mark` were their decimal mark. Any other cell counts as 0."""
    text = pc.if_else(numbers, cells.text, "0")
    digits = pc.replace_substring(pc.replace_substring_regex(text, f"[^-0-9{mark}]", ""), ",", ".")
    plain = pc.match_substring_regex(digits, r"^-?[0-9]{1,18}(\.[0-9]*)?$")
    return pc.if_else(plain, digits, "0").cast(pa.float64()).to_numpy()


def _is_sum_of_rest(values: np.ndarray, at: int) -> bool:
    """Whether one row holds the sum of all the others, to too many digits for that to be chance."""
    parts = np.delete(values, at)
    if np.count_nonzero(parts) < 3 or not np.isclose(parts.sum(), values[at], rtol=_EXACT, atol=0):
        return False
    millionths = np.round(np.minimum(np.abs(parts), 1e12) * 1e6).astype(np.int64)
    return bool(abs(values[at]) * 1e6 >= _NO_CHANCE * max(np.gcd.reduce(millionths), 1))


def _are_totals(values: np.ndarray, marked: np.ndarray) -> bool:
    """Whether most marked rows add up their neighbours, or together count the others, twice with a grand total."""
    parts = values[~marked]
    if np.count_nonzero(parts) < 2:
        return False
    if marked.sum() == 1:
        return bool(_adds_up(values, marked, _ROUNDING).all()) or _ends_a_run(values, first(marked))
    together = values[marked].sum()
    if (
        together
        and np.isclose(together, [parts.sum(), 2 * parts.sum()], _EXACT, 0).any()
        and _are_large(values, marked)
    ):
        return True
    # Zeros add up to zero in any column of rare events.
    holds = _adds_up(values, marked, _ROUNDING)[values[marked] != 0]
    return bool(holds.size and holds.mean() >= 0.5)


def _are_large(values: np.ndarray, marked: np.ndarray) -> bool:
    """Whether the marked rows hold the largest value, as totals do and the halves of a balanced design do not."""
    return bool(np.abs(values[marked]).max() > np.abs(values[~marked]).max())


def _ends_a_run(values: np.ndarray, row: int) -> bool:
    """Whether a row is the sum of some rows right above it, as when earlier groups have no total."""
    above = values[:row][::-1]
    sums = np.cumsum(above[above != 0])[1:]
    return bool(np.isclose(sums, values[row], _EXACT, 0).any())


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
