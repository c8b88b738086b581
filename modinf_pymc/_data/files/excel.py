"""A sheet of a workbook to a grid of cells."""

import datetime
import io
import zipfile

import numpy as np
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from modinf_pymc._data.files.cells import Cells, Grid
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError, suggest


def read_excel(raw: bytes, options: Options, notes: list[Diagnostic]) -> Grid:
    """Read the given sheet, or else the visible one with the wanted columns, or the first with anything in it."""
    try:
        rows = _rows(CalamineWorkbook.from_filelike(io.BytesIO(raw)), options, notes)
        if _has_error_cells(raw):
            notes.append(diagnostic("error_cells"))
    except (DataError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # A panic in the Rust reader does not derive from Exception.
        raise DataError(f"It is not a readable workbook; it may be damaged or protected ({error}).") from error
    columns = [
        Cells.of([_text(cell) for cell in column], [type(cell) in (int, float) for cell in column])
        for column in zip(*rows, strict=True)
    ]
    if not columns:
        raise DataError("The sheet is empty.")
    blank = np.logical_and.reduce([column.empty() for column in columns])
    return Grid(columns, np.arange(1, len(rows) + 1), np.full(len(rows), len(columns)), blank, "row")


def _rows(book: CalamineWorkbook, options: Options, notes: list[Diagnostic]) -> list[list]:
    names = book.sheet_names
    if options.sheet is not None:
        return book.get_sheet_by_name(_sheet_name(options.sheet, names)).to_python(skip_empty_area=False)
    visible = [entry.name for entry in book.sheets_metadata if entry.visible == SheetVisibleEnum.Visible]
    heads = {name: head for name in visible if any(map(any, head := _head(book, name)))}
    if not heads:
        return []
    # Without wanted names, those of the first sheet show whether another holds the same kind of table.
    wanted = options.wanted or max((tuple(filter(None, row)) for row in next(iter(heads.values()))), key=len)
    found = [name for name, head in heads.items() if any(all(candidates(own, row) for own in wanted) for row in head)]
    if len(found) > 1:
        raise DataError(
            f"The sheets {found} all have the columns {list(wanted[:5])}. Choose one, as in "
            f"{setting('sheet', found[0])} or {setting('sheet', found[1])}."
        )
    chosen = next(iter(found or heads))
    if len(names) > 1:
        notes.append(diagnostic("sheet_chosen", sheet=chosen, sheets=names))
    return book.get_sheet_by_name(chosen).to_python(skip_empty_area=False)


def _head(book: CalamineWorkbook, name: str) -> list[list[str]]:
    return [[_text(cell) for cell in row] for row in book.get_sheet_by_name(name).to_python(nrows=100)]


def _has_error_cells(raw: bytes) -> bool:
    """Whether an .xlsx file has cells like #DIV/0!, which calamine cannot tell us from empty ones."""
    if not raw.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        return any(b' t="e"' in archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))


def _sheet_name(sheet: str | int, names: list[str]) -> str:
    if isinstance(sheet, str):
        if sheet in names:
            return sheet
        for name in names:
            if name.strip().casefold() == sheet.strip().casefold():
                return name
    positions = {str(number): name for number, name in enumerate(names, 1)}
    if str(sheet) in positions:
        return positions[str(sheet)]
    if str(sheet) in names:
        return str(sheet)
    raise DataError(f"There is no sheet {sheet!r}. {suggest(sheet, names)}")


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))  # Excel stores every number as a float.
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return str(cell)
