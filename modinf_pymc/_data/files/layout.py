"""Finding the table in a grid: titles, the header, blank rows and footers."""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Grid, Table, first, shown
from modinf_pymc._data.files.naming import candidates, lone_name
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import MISSING, is_value, is_word
from modinf_pymc.errors import DataError, suggest

_HEAD = 100  # rows that are examined for the header
_TAIL = 5  # rows that are examined for totals
_TOTAL = re.compile(
    r"(grand |sub-? ?)?totals?( \(.*\))?|sum|summe|gesamt|insgesamt|totaal|totale|mean|average", re.IGNORECASE
)


def find_table(grid: Grid, options: Options, notes: list[str]) -> Table:
    """Name the columns of a grid, and keep the rows that are data."""
    rows = np.flatnonzero(~grid.blank)
    if not rows.size:
        raise DataError("The file is empty.")
    if options.footer:
        if options.footer >= len(rows):
            raise DataError(f"footer={options.footer} leaves no rows: the file has {len(rows)}.")
        notes.append(f"Skipped the footer, from {grid.place(rows[-options.footer])} on.")
        rows = rows[: -options.footer]
    at = _header_position(grid, rows, options, notes)
    body = rows if at is None else rows[at + 1 :]
    if not body.size:
        raise DataError(f"There is a header in {grid.place(rows[-1])}, but no rows of data.")
    if at:
        title = next(cell for index in rows for cell in grid.row(index) if cell)
        notes.append(f"Skipped what is above the header in {grid.place(rows[at])}, starting with {shown(title)}.")
    if skipped := int(body[-1] - body[0] + 1 - len(body)):
        gap = body[first(np.diff(body) > 1)] + 1
        notes.append(f"Skipped {skipped} empty {'row' if skipped == 1 else 'rows'}, starting with {grid.place(gap)}.")

    top = body[0] if at is None else rows[at]
    header = [""] * len(grid.columns) if at is None else grid.row(top)
    cells = [column.take(body) for column in grid.columns]
    used = [position for position, name in enumerate(header) if name or not cells[position].empty().all()] or [0]
    _check_widths(grid, top, body, cells, used)
    if options.footer is None:
        _check_footer(grid, body, [cells[position] for position in used])
    if at is None and len(used) == 1:
        names = [lone_name(options.wanted)]
        notes.append(f"The file has no header, so its column was named {names[0]!r}.")
    else:
        names = [header[position] or f"x{number}" for number, position in enumerate(used, 1)]
        if unnamed := [name for name, position in zip(names, used, strict=True) if not header[position]]:
            notes.append(f"Columns without a name were named by position: {', '.join(unnamed)}.")
    return Table(names, lambda position, _: cells[used[position]], grid.lines[body], grid.unit, grid.sep)


def _header_position(grid: Grid, rows: np.ndarray, options: Options, notes: list[str]) -> int | None:
    """Which of `rows` is the header, if any is."""
    if isinstance(options.header, bool):
        return 0 if options.header else None
    if options.header is not None:
        stated = grid.lines[rows] == options.header
        if not stated.any():
            raise DataError(f"header={options.header}, but {grid.unit} {options.header} is empty or past the end.")
        return first(stated)
    columns = [column.take(rows[:_HEAD]).text.to_pylist() for column in grid.columns]
    head = [list(row) for row in zip(*columns, strict=True)]
    filled = [position for position, column in enumerate(columns) if any(column)] or [0]
    if len(filled) == 1:
        return _lone_header(grid, rows, grid.columns[filled[0]].take(rows), options, notes)
    return _table_header(grid, rows, head, options.wanted)


def _table_header(grid: Grid, rows: np.ndarray, head: list[list[str]], wanted: tuple[str, ...]) -> int:
    counts = [sum(map(bool, row)) for row in head]
    widths = [int(width) for width in grid.widths[rows[: len(head)]]]
    usual = Counter(reversed(widths)).most_common(1)[0][0]

    def named(at: int) -> bool:
        return bool(wanted) and all(candidates(name, head[at]) for name in wanted)

    def over_values(at: int) -> bool:
        """Whether some word in this row stands above a column of numbers or booleans."""
        return any(is_word(cell) and _mostly_values(below) for cell, *below in zip(*head[at:], strict=True))

    def title(at: int) -> bool:
        row = head[at]
        if row[0].startswith("# ") and at + 1 < len(head) and not any(map(is_value, head[at + 1])):
            return True
        index_header = not row[0] and bool(head[at + 1][0]) and max(counts) == 2  # as in ",y" above "0,1.5"
        return widths[at] < usual or (counts[at] == 1 and not index_header) or 2 * counts[at] <= max(counts) - 2

    at = next((at for at in range(len(head) - 1) if not title(at)), len(head) - 1)
    # A title set off by a blank row may have as many cells as the table: "Sales, by store".
    gaps = [after for after in range(at + 1, min(len(head), at + 6)) if rows[after] - rows[after - 1] > 1]
    if gaps and not named(at) and counts[gaps[0]] > max(counts[: gaps[0]]) and over_values(gaps[0]):
        at = gaps[0] if not any(map(is_value, head[gaps[0]])) else at
    if named(at):
        return at
    for other in filter(named, range(len(head))):
        # Further down, a row of data may happen to hold the name.
        if other < at or (not any(map(is_value, head[other])) and (other in gaps or over_values(other))):
            return other
    values = any(map(is_value, head[at]))
    if at == 0:
        repeats = all(cell in below for cell, *below in zip(*head, strict=True) if cell)
        if over_values(0) or not (values or repeats):
            return 0
        raise DataError(
            f"It is not clear that {grid.place(rows[0])} is a header: {shown(', '.join(head[0]))} looks like data. "
            f"If it is one, set {setting('header', True)}. If not, add one, or set {setting('header', False)} "
            "to name the columns x1, x2 and so on."
        )
    apart = rows[at] - rows[at - 1] > 1
    if not values and at + 1 < len(head) and (over_values(at) or (apart and counts[at - 1] == 1)):
        return at
    if counts[0] > 1 and not apart:
        return 0  # The header is shorter than its rows, which `_check_widths` reports.
    raise DataError(
        f"It is not clear which {grid.unit} is the header: {grid.place(rows[0])} has fewer cells than "
        f"{grid.place(rows[at])}. Give its number, as in {setting('header', int(grid.lines[rows[at]]))}."
    )


def _lone_header(grid: Grid, rows: np.ndarray, cells: Cells, options: Options, notes: list[str]) -> int | None:
    """Find the header of a file with one column, where the first value must not be mistaken for it."""
    head = cells.text[:_HEAD].to_pylist()
    end = next((at for at, cell in enumerate(head) if not is_word(cell) and (cell or at == 0)), len(head))
    words = [at for at in range(end) if head[at]]
    leading = words[-1] + 1 if words else 0
    named = [at for at, cell in enumerate(head) if any(candidates(name, [cell]) for name in options.wanted)]
    apart = [at for at in range(1, min(leading, 6)) if rows[at] - rows[at - 1] > 1 or not head[at - 1]]
    if leading == 0:
        return 0 if named[:1] == [0] else None
    if (
        _mostly_values(head[leading:])
        and len({head[at] for at in words}) == len(words)
        and head[0] not in head[leading:]
    ):
        # Words above values. Unless something shows that they are titles, all but the first are stray words.
        if named and named[0] < leading:
            return max(at for at in named if at < leading)
        return leading - 1 if leading - 1 in apart else 0
    recurs = pc.any(pc.equal(cells.text[1:], head[0])).as_py()
    if named and (named[0] == 0 or (named[0] in apart and not recurs)):
        return named[0]
    if recurs:
        return None
    if any(map(is_value, head)) and not options.wanted:
        return 0
    if not options.wanted and len(cells.text.unique()) < len(cells.text):
        notes.append(
            f"{shown(head[0])} in {grid.place(rows[0])} was taken as the header, since it is not among the labels "
            f"below. If it is a value, set {setting('header', False)}."
        )
        return 0
    absent = "".join(f"There is no column {name!r}. {suggest(name, head[:1])} " for name in options.wanted[:1])
    raise DataError(
        f"{absent}It is not clear whether {shown(head[0])} in {grid.place(rows[0])} is a header or a value. "
        f"Set {setting('header', True)} or {setting('header', False)}."
    )


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(present) and 2 * sum(map(is_value, present)) >= len(present)


def _check_widths(grid: Grid, top: int, body: np.ndarray, cells: list[Cells], used: list[int]) -> None:
    """Refuse a row that is too short or too long, since any of its cells may be in the wrong column."""
    width = int(grid.widths[top])
    ragged = grid.widths[body] < min(used[-1] + 1, width)
    for extra in cells[width:]:
        ragged |= ~extra.empty()
    if not ragged.any():
        return
    at = first(ragged)
    found = int(grid.widths[body[at]])
    content = (grid.sep or "").join(grid.row(body[at])[:found])
    advice = f"Quote any cell that contains {grid.sep!r}" if found > width else "Give every row all its cells"
    if at > 0 and ragged[at:].all():
        advice += f"; or, if the data ends above it, set {setting('footer', len(body) - at)}"
    elif at == 0:
        advice += ", or set sep or header if the separator or the header was mistaken"
    raise DataError(
        f"{grid.place(body[at]).capitalize()} has {found} {'cell' if found == 1 else 'cells'}, "
        f"but {grid.place(top)} has {width}: {shown(content)}. {advice}."
    )


def _check_footer(grid: Grid, body: np.ndarray, columns: list[Cells]) -> None:
    """Refuse totals and remarks under the data, which would otherwise be fitted as observations."""
    if len(columns) == 1:
        return
    start = max(1, len(body) - _TAIL)
    for at in range(start, len(body)):
        row = [column[at] for column in columns]
        lead = next(position for position, cell in enumerate(row) if cell)
        label, last = row[lead], at == len(body) - 1
        total = _TOTAL.fullmatch(label.rstrip(": ")) is not None
        remark = last and body[at] - body[at - 1] > 1 and sum(map(bool, row)) == 1 and is_word(label) and " " in label
        unique = (total or remark) and not pc.any(pc.equal(columns[lead].text[:at], label)).as_py()
        if unique or (last and lead > 0 and _unlabelled_total(columns, lead)):
            raise DataError(
                f"{grid.place(body[at]).capitalize()} ({shown(label)}) looks like a total or a footer, not data. "
                f"Set {setting('footer', len(body) - at)} to skip from there on, or {setting('footer', 0)} to keep it."
            )


def _unlabelled_total(columns: list[Cells], lead: int) -> bool:
    """Whether the last row alone has no key, and holds the sum of the rows above it."""
    if len(columns[0].text) < 3 or columns[0].empty()[:-1].any() or not is_number(columns[lead][-1]):
        return False
    try:
        *above, last = (float(cell.replace(",", ".") or 0) for cell in columns[lead].text.to_pylist())
    except ValueError:
        return False
    return sum(map(bool, above)) > 1 and bool(np.isclose(sum(above), last, rtol=1e-9, atol=0))
