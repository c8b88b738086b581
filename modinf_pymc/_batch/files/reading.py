"""Data for jobs and commands: rows are named by their lines, and a stray word can spoil its group alone."""

import keyword
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from modinf_pymc._data.files.cells import Cells, Table, shown
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.numerals import NUMBER
from modinf_pymc._data.files.options import Options
from modinf_pymc._data.files.read import Excerpt, read_file
from modinf_pymc._data.files.values import BOOLEANS, MISSING, decimal_marks
from modinf_pymc._diagnostics import listed
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc.errors import SpecError

_MAY_BE_BEYOND_FLOATS = ".{200,}|.*[eE].?[0-9]{3,}"


@dataclass(frozen=True)
class Stray:
    """A cell that does not belong in its column, and was read as empty."""

    row: int  # its position
    column: str
    reason: str


def numeric_columns(models: Iterable[Model]) -> set[str]:
    """Name the columns that can hold no labels."""
    names: set[str] = set()
    for plan in map(plan_of, models):
        if (response := plan.response) and not plan.family.labelled and plan.family.name != "bernoulli":
            names.update(response.columns[: 1 if response.kind == "censored" else None])  # an event may be a word
        names.update(plan.family.bound_columns)
        names.update(name for name in (plan.weights, *plan.fixed.values()) if isinstance(name, str))
    return names


def text_levels(models: Collection[Model]) -> dict[str, list[str]]:
    """Give the labels that the models name as text, by the response's column."""
    found: dict[str, list[str]] = {}
    for model in models:
        if levels := [level for level in model.levels or () if isinstance(level, str)]:
            found.setdefault(plan_of(model).columns[0], []).extend(levels)
    numeric = numeric_columns(models)
    return {name: levels for name, levels in found.items() if name not in numeric}


def _beyond_floats(text: str) -> bool:
    """Tell whether a float would hold a number as infinity, or as 0 when it is not."""
    marks = re.findall("[.,]", text)
    decimal = marks[-1] if marks and marks.count(marks[-1]) == 1 else "_"
    plain = re.sub(f"[^-0-9e{decimal}]", "", text.lower().replace("\u2212", "-")).replace(",", ".")
    value = float(plain)
    return math.isinf(value) or (value == 0 and re.match("[^e]*[1-9]", plain) is not None)


def _strays(cells: Cells, numeric: bool) -> dict[str, np.ndarray]:
    """Mark the cells that cannot be read like most of the column, by what is wrong with them."""
    filled = ~cells.empty()
    numbers = cells.match(NUMBER, filled)
    words = filled & ~numbers & ~cells.among(MISSING, filled & ~numbers)
    booleans = cells.among(BOOLEANS, words)
    if numeric and booleans.sum() > numbers.sum():
        return {"not yes or no": (words | numbers) & ~booleans}
    if numbers.sum() <= (0 if numeric else words.sum()):
        return {}  # among mostly words, the reader's own rules decide whether they are labels
    extreme = cells.match(_MAY_BE_BEYOND_FLOATS, numbers)
    extreme[extreme] = [_beyond_floats(cells[row]) for row in np.flatnonzero(extreme)]
    return {"not a plain number": words, "beyond the range of a float": extreme}


def _without_strays(table: Table, cells: Cells, name: str, numeric: bool) -> tuple[Cells, list[Stray]]:
    """Empty a column's stray cells, and list them."""
    strays, marked = [], np.zeros(len(cells.text), bool)
    for fault, own in _strays(cells, numeric).items():
        marked |= own
        for row in np.flatnonzero(own):
            reason = f"Column {name!r} has {shown(cells[row])} in {table.place(row)}, which is {fault}."
            strays.append(Stray(int(row), name, f"{reason} Correct it, or leave it empty if it is missing."))
    text = pc.if_else(marked, "", cells.text)
    if numeric:  # one 07 would make the whole column text
        text = pc.replace_substring_regex(text, "^0+([0-9]+)$", r"\1")
    return Cells(text, cells.native & ~marked, quoted=cells.quoted), strays


def _with_constants(table: Table, constants: Mapping[str, str]) -> Table:
    """Add the columns that a file lacks, and that have one value in all its rows."""
    added = [name for name in constants if not candidates(name, table.names)]

    def load(position: int, as_typed: bool) -> Cells | pd.Series:
        if position < len(table.names):
            return table.load(position, as_typed)
        return Cells.of(pa.repeat(constants[added[position - len(table.names)]], len(table.lines)))

    return replace(table, names=[*table.names, *added], load=load)


def read_rows(
    path: str,
    options: Options,
    numeric: Collection[str] | None = None,
    excerpt: Excerpt | None = None,
    constants: Mapping[str, str] | None = None,
) -> tuple[pd.DataFrame, list[Stray]]:
    """Read a file, with each row labelled by its line. Given the `numeric` columns, set stray cells aside."""
    strays: list[Stray] = []
    seen: list[Table] = []

    def screen(table: Table) -> Table:
        table = _with_constants(table, constants or {})
        seen.append(table)
        if numeric is None or options.verbatim:
            return table
        cleaned: dict[int, Cells | pd.Series] = {}
        as_typed = {position for name in (*options.text, *options.levels) for position in candidates(name, table.names)}
        for name in options.columns or table.names:
            for position in set(candidates(name, table.names)[:1]) - as_typed:
                cells = cleaned[position] = table.load(position, False)
                if isinstance(cells, Cells) and (name in numeric or not cells.is_string):
                    cleaned[position], own = _without_strays(table, cells, name, name in numeric)
                    strays.extend(own)
        return replace(table, load=lambda i, as_text: cleaned[i] if i in cleaned else table.load(i, as_text))

    frame = read_file(path, options, screen, excerpt)
    frame.index = pd.Index(seen[0].lines)
    return frame, strays


def column_names(path: str, options: Options, wanted: Iterable[str], excerpt: Excerpt | None) -> list[str]:
    """Name a file's columns, whatever is in them. The `wanted` ones point to the header, and to a workbook's sheet."""

    def screen(table: Table) -> Table:
        return replace(table, load=lambda position, as_typed: pd.Series([], dtype=float))

    return [str(name) for name in read_file(path, replace(options, columns=(), text=tuple(wanted)), screen, excerpt)]


def marks_shown(path: str, options: Options, excerpt: Excerpt | None) -> tuple[str | None, set[str]]:
    """Give a file's separator, and the decimal marks that its numbers prove."""
    tables: list[Table] = []

    def screen(table: Table) -> Table:
        tables.append(table)
        return Table(
            list(options.wanted) or table.names, lambda *_: pd.Series([], dtype=float), table.lines, table.unit
        )

    read_file(path, options, screen, excerpt)
    return tables[0].sep, decimal_marks(tables[0])


def column_formula(name: str) -> str:
    """Give the formula that takes a column as it is, whatever its name."""
    if not name or "`" in name:
        raise SpecError(f"A model cannot read a column named {name!r}. Give it a name without backticks.")
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def only_column(path: str, options: Options, keys: Collection[str], advice: str, excerpt: Excerpt | None = None) -> str:
    """Name a file's one column apart from the `keys`."""
    header = [str(name) for name in read_rows(path, replace(options, columns=()), (), excerpt)[0]]
    taken = {position for name in keys for position in candidates(name, header)}
    others = [name for position, name in enumerate(header) if position not in taken]
    if len(others) != 1:
        raise SpecError(f"{path} has the columns {listed([repr(name) for name in header], len(header))}. {advice}")
    return others[0]
