"""Finding the table in a grid: its rows of data, its columns and their names."""

import numpy as np

from modinf_pymc._data.files.cells import Cells, Grid, Table, first, shown
from modinf_pymc._data.files.header import has_row_names, header_position
from modinf_pymc._data.files.naming import lone_name
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.totals import data_rows
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError


def find_table(grid: Grid, options: Options, notes: list[Diagnostic]) -> Table:
    """Name the columns of a grid, and keep the rows that are data."""
    top, body = _header_and_body(grid, options, notes)
    header = [""] * len(grid.columns) if top is None else grid.row(top)
    row_names = top is not None and has_row_names(grid, top, body)
    if row_names:
        header = ["", *header[:-1]]
    cells = [column.take(body) for column in grid.columns]
    used = [position for position, name in enumerate(header) if name or not cells[position].empty().all()] or [0]
    _check_widths(grid, body[0] if top is None else top, body, cells, used, row_names)
    lines = grid.lines[body]
    whole = Table([header[position] for position in used], lambda at, _: cells[used[at]], lines, grid.unit)
    kept = data_rows(whole, options, notes)
    cells = [column.take(kept) for column in cells]
    if row_names:
        used.remove(0)
        notes.append(diagnostic("row_names", example=shown(cells[0][0])))
    if top is None and len(used) == 1:
        names = [lone_name(options.wanted)]
        notes.append(diagnostic("no_header", column=names[0]))
    else:
        names = _names([header[position] for position in used], notes)
    return Table(names, lambda position, _: cells[used[position]], lines[kept], grid.unit, grid.sep)


def _header_and_body(grid: Grid, options: Options, notes: list[Diagnostic]) -> tuple[int | None, np.ndarray]:
    """Give the positions in the grid of the header and of the data, and note the rows that are neither."""
    rows = np.flatnonzero(~grid.blank)
    if not rows.size:
        raise DataError("The file is empty.")
    if options.footer:
        if options.footer >= len(rows):
            raise DataError(f"footer={options.footer} leaves no rows: the file has {len(rows)}.")
        notes.append(diagnostic("skipped_footer", place=grid.place(rows[-options.footer])))
        rows = rows[: -options.footer]
    at = header_position(grid, rows, options)
    top, body = (None, rows) if at is None else (rows[at], rows[at + 1 :])
    if not body.size:
        raise DataError(f"There is a header in {grid.place(rows[-1])}, but no rows of data.")
    if at:
        title = next((cell for index in rows for cell in grid.row(index) if cell), "")
        notes.append(diagnostic("skipped_preamble", place=grid.place(rows[at]), text=shown(title)))
    if skipped := int(body[-1] - body[0] + 1 - len(body)):
        gap = body[first(np.diff(body) > 1)] + 1
        notes.append(
            diagnostic(
                "skipped_empty_rows", count=skipped, noun="row" if skipped == 1 else "rows", place=grid.place(gap)
            )
        )
    return top, body


def _names(header: list[str], notes: list[Diagnostic]) -> list[str]:
    names = [name or f"x{number}" for number, name in enumerate(header, 1)]
    if unnamed := [name for name, given in zip(names, header, strict=True) if not given]:
        notes.append(diagnostic("unnamed_columns", columns=", ".join(unnamed)))
    return names


def _check_widths(grid: Grid, top: int, body: np.ndarray, cells: list[Cells], used: list[int], row_names: bool) -> None:
    """Refuse a row that is too short or too long, since any of its cells may be in the wrong column."""
    width = int(grid.widths[top]) + int(row_names)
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
        f"but {'most lines have' if row_names else grid.place(top) + ' has'} {width}: {shown(content)}. {advice}."
    )
