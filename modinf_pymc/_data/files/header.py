"""Telling a table's header from the titles above it and the data below it."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Grid, first, shown
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import MISSING, is_value, is_word
from modinf_pymc.errors import DataError, suggest

_HEAD = 100  # rows that are examined for the header
_MANY_LABELS = 20
_TITLES = 5  # the most rows that a blank one can set off as a title


def header_position(grid: Grid, rows: np.ndarray, options: Options) -> int | None:
    """Which of `rows` is the header, if any is."""
    if isinstance(options.header, bool):
        return 0 if options.header else None
    if options.header is not None:
        stated = grid.lines[rows] == options.header
        if not stated.any():
            raise DataError(f"header={options.header}, but {grid.unit} {options.header} is empty or past the end.")
        return first(stated)
    filled = [column for column in grid.columns if not column.take(rows[:_HEAD]).empty().all()] or grid.columns[:1]
    if len(filled) == 1:
        return _lone_header(grid, rows, filled[0].take(rows), options.wanted)
    return _TableTop(grid, rows[:_HEAD], options.wanted).header()


def has_row_names(grid: Grid, top: int, body: np.ndarray) -> bool:
    """Whether a header is one cell short because each row starts with its name, as R's write.table has it."""
    width = grid.widths[top]
    if width == len(grid.columns) or np.median(grid.widths[body]) != width + 1:
        return False
    if grid.columns[width].take(body).empty().all():
        return False
    header, names = grid.row(top)[:width], grid.columns[0].take(body)
    if not all(header) or any(map(is_value, header)) or not any(map(is_value, grid.row(body[0]))):
        return False
    if names.empty().any() or len(names.text.unique()) < len(body):
        return False
    return grid.quoted_lines > len(body) or (width > 1 and not _may_be_a_split_cell(grid, body))


def _may_be_a_split_cell(grid: Grid, body: np.ndarray) -> bool:
    """Whether the extra cell of unquoted rows may be part of another: of "Smith, John", or of 1,5."""
    if grid.sep not in (",", " "):
        return False
    row = grid.row(body[0])
    halves = grid.sep == "," and any(is_number(f"{left},{right}") for left, right in pairwise(row))
    return halves or not grid.columns[0].take(body).match("[0-9]+", np.ones(len(body), bool)).all()


class _TableTop:
    """The first rows that are not blank, in a table of several columns. `at` is a position among them."""

    def __init__(self, grid: Grid, rows: np.ndarray, wanted: tuple[str, ...]) -> None:
        self.grid, self.rows, self.wanted = grid, rows, wanted
        self.cells = list(zip(*(column.take(rows).text.to_pylist() for column in grid.columns), strict=True))
        self.filled = [sum(map(bool, row)) for row in self.cells]
        self.usual_width = Counter(grid.widths[rows][::-1]).most_common(1)[0][0]

    def header(self) -> int:
        """Take the first row below the titles, unless another has the wanted names."""
        last = len(self.rows) - 1
        at = next((at for at in range(last) if not self.is_title(at)), last)
        if self.has_names(at):
            return at
        if at > 0 and has_row_names(self.grid, self.rows[at - 1], self.rows[at:]):
            return at - 1
        gaps = [below for below in range(at + 1, min(last, at + _TITLES) + 1) if self.follows_gap(below)]
        # A title set off by a blank row may have as many cells as the table: "Sales, by store".
        if gaps and self.filled[gaps[0]] > max(self.filled[: gaps[0]]) and self.heads_values(gaps[0]):
            at = gaps[0]
        named = self.named_row(at, gaps)
        return self.confirm(at) if named is None else named

    def named_row(self, at: int, gaps: list[int]) -> int | None:
        """Find the header by the wanted names. Below `at`, a row of data may happen to hold them."""
        if self.has_names(at):
            return at
        for other in filter(self.has_names, range(len(self.rows))):
            if other < at or self.heads_values(other) or (other in gaps and not self.has_values(other)):
                return other
        return None

    def confirm(self, at: int) -> int:
        """Accept a header that no wanted name vouches for, unless it looks like data."""
        grid, rows = self.grid, self.rows
        if at == 0:
            repeats = all(cell in below for cell, *below in zip(*self.cells, strict=True) if cell)
            if self.is_over_values(0) or not (self.has_values(0) or repeats):
                return 0
            raise DataError(
                f"It is not clear that {grid.place(rows[0])} is a header: {shown(', '.join(self.cells[0]))} looks like "
                f"data. If it is one, set {setting('header', True)}. If not, add one, or set "
                f"{setting('header', False)} to name the columns x1, x2 and so on."
            )
        below_title = self.follows_gap(at) and self.filled[at - 1] == 1 and at + 1 < len(rows)
        if self.heads_values(at) or (below_title and not self.has_values(at)):
            return at
        if self.filled[0] > 1 and not self.follows_gap(at):
            return 0  # The header is shorter than its rows, which the check of widths reports.
        raise DataError(
            f"It is not clear which {grid.unit} is the header: {grid.place(rows[0])} has fewer cells than "
            f"{grid.place(rows[at])}. Give its number, as in {setting('header', int(grid.lines[rows[at]]))}."
        )

    def is_title(self, at: int) -> bool:
        """Whether a row is a comment, or has too few cells to be the header."""
        start, filled, most = self.cells[at][0], self.filled[at], max(self.filled)
        if start.startswith("# ") and not self.has_values(at + 1):
            return True
        if 4 <= 2 * filled <= self.filled[at + 1] and not self.has_values(at) and self.heads_values(at + 1):
            return True  # names of groups of columns, above the columns' own
        over_index = not start and bool(self.cells[at + 1][0]) and most == 2  # as in ",y" above "0,1.5"
        narrow = self.grid.widths[self.rows[at]] < self.usual_width
        return narrow or (filled == 1 and not over_index) or 2 * filled <= most - 2

    def follows_gap(self, at: int) -> bool:
        return self.rows[at] - self.rows[at - 1] > 1

    def has_names(self, at: int) -> bool:
        return bool(self.wanted) and all(candidates(name, self.cells[at]) for name in self.wanted)

    def has_values(self, at: int) -> bool:
        return any(map(is_value, self.cells[at]))

    def is_over_values(self, at: int) -> bool:
        """Whether some word in a row stands above a column of numbers or booleans."""
        return any(is_word(cell) and _mostly_values(below) for cell, *below in zip(*self.cells[at:], strict=True))

    def heads_values(self, at: int) -> bool:
        return self.is_over_values(at) and not self.has_values(at)


def _lone_header(grid: Grid, rows: np.ndarray, cells: Cells, wanted: tuple[str, ...]) -> int | None:
    """Find the header of a file with one column, where the first value must not be mistaken for it."""
    head = cells.text[:_HEAD].to_pylist()
    named = [at for at, cell in enumerate(head) if any(candidates(name, [cell]) for name in wanted)]
    if not is_word(head[0]):
        return 0 if 0 in named else None
    words, leading = _leading_words(head)
    apart = [
        at
        for at in range(1, min(leading, _TITLES + 1))
        if rows[at] - rows[at - 1] > 1 or not head[at - 1] or head[at - 1].startswith("# ")
    ]
    if _mostly_values(head[leading:]) and len(set(words)) == len(words) and head[0] not in head[leading:]:
        # Words above values. Unless something shows that they are titles, all but the first are stray words.
        last_word = leading - 1 if leading - 1 in apart else 0
        return max(filter(lambda at: at < leading, named), default=last_word)
    return _header_of_labels(cells, named, apart, wanted, grid.place(rows[0]))


def _leading_words(head: list[str]) -> tuple[list[str], int]:
    """Give the words above the first value, and how many rows they span."""
    end = next((at for at, cell in enumerate(head) if cell and not is_word(cell)), len(head))
    positions = [at for at in range(end) if head[at]]
    return [head[at] for at in positions], positions[-1] + 1


def _header_of_labels(
    cells: Cells, named: list[int], apart: list[int], wanted: tuple[str, ...], place: str
) -> int | None:
    """Find the header of one column of labels. `named` rows hold a wanted name; those `apart` follow a blank one."""
    top = cells[0]
    recurs = pc.any(pc.equal(cells.text[1:], top)).as_py()
    if named and (named[0] == 0 or (named[0] in apart and not recurs)):
        return named[0]
    if recurs:
        return None
    if not wanted and any(map(is_value, cells.text[:_HEAD].to_pylist())):
        return 0
    if not wanted and _stands_out(top, pc.value_counts(cells.text[1:])):
        return 0
    absent = f"There is no column {wanted[0]!r}. {suggest(wanted[0], [top])} " if wanted else ""
    raise DataError(
        f"{absent}It is not clear whether {shown(top)} in {place} is a header or a value. "
        f"Set {setting('header', True)} or {setting('header', False)}."
    )


def _stands_out(top: str, counted: pa.StructArray) -> bool:
    """Whether a word is unlike the labels below it: they all recur, or all have a digit or a capital that it lacks."""
    counts = counted.field("counts").to_numpy()
    if counts.sum() >= _MANY_LABELS and counts.min() > 1:
        return True
    shapes = [re.compile(r".*\d"), re.compile("[A-Z]")]
    labels = counted.field("values").to_pylist()
    return counts.sum() > 1 and any(all(map(shape.match, labels)) and not shape.match(top) for shape in shapes)


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(present) and 2 * sum(map(is_value, present)) >= len(present)
