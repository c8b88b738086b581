"""Finding the table in a grid: its rows of data, its columns and their names."""

import re

import numpy as np
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Grid, Table, first, shown
from modinf_pymc._data.files.header import header_position
from modinf_pymc._data.files.naming import lone_name
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import is_word
from modinf_pymc.errors import DataError

_TAIL = 5  # rows that are examined for totals
_TOTAL = re.compile(
    r"(grand |sub-? ?)?totals?( \(.*\))?|sum|summe|gesamt|insgesamt|totaal|totale|mean|average", re.IGNORECASE
)


def find_table(grid: Grid, options: Options, notes: list[str]) -> Table:
    """Name the columns of a grid, and keep the rows that are data."""
    top, body = _header_and_body(grid, options, notes)
    header = [""] * len(grid.columns) if top is None else grid.row(top)
    cells = [column.take(body) for column in grid.columns]
    used = [position for position, name in enumerate(header) if name or not cells[position].empty().all()] or [0]
    _check_widths(grid, body[0] if top is None else top, body, cells, used)
    columns = [cells[position] for position in used]
    if options.footer is None and len(columns) > 1:
        _check_footer(grid, body, columns)
    if top is None and len(used) == 1:
        names = [lone_name(options.wanted)]
        notes.append(f"The file has no header, so its column was named {names[0]!r}.")
    else:
        names = _names([header[position] for position in used], notes)
    return Table(names, lambda position, _: columns[position], grid.lines[body], grid.unit, grid.sep)


def _header_and_body(grid: Grid, options: Options, notes: list[str]) -> tuple[int | None, np.ndarray]:
    """Give the positions in the grid of the header and of the data, and note the rows that are neither."""
    rows = np.flatnonzero(~grid.blank)
    if not rows.size:
        raise DataError("The file is empty.")
    if options.footer:
        if options.footer >= len(rows):
            raise DataError(f"footer={options.footer} leaves no rows: the file has {len(rows)}.")
        notes.append(f"Skipped the footer, from {grid.place(rows[-options.footer])} on.")
        rows = rows[: -options.footer]
    at = header_position(grid, rows, options, notes)
    top, body = (None, rows) if at is None else (rows[at], rows[at + 1 :])
    if not body.size:
        raise DataError(f"There is a header in {grid.place(rows[-1])}, but no rows of data.")
    if at:
        title = next((cell for index in rows for cell in grid.row(index) if cell), "")
        notes.append(f"Skipped what is above the header in {grid.place(rows[at])}, starting with {shown(title)}.")
    if skipped := int(body[-1] - body[0] + 1 - len(body)):
        gap = body[first(np.diff(body) > 1)] + 1
        notes.append(f"Skipped {skipped} empty {'row' if skipped == 1 else 'rows'}, starting with {grid.place(gap)}.")
    return top, body


def _names(header: list[str], notes: list[str]) -> list[str]:
    names = [name or f"x{number}" for number, name in enumerate(header, 1)]
    if unnamed := [name for name, given in zip(names, header, strict=True) if not given]:
        notes.append(f"Columns without a name were named by position: {', '.join(unnamed)}.")
    return names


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
    for at in range(max(1, len(body) - _TAIL), len(body)):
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
