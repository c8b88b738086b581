"""Cells that may be one label or two, such as 1.1 and 1.10, or Male and male.

That matters only to a model that takes the column for labels, so the doubt travels with the frame until one does.
"""

import unicodedata

import numpy as np
import pandas as pd

from modinf_pymc._data.files.cells import Cells
from modinf_pymc._data.files.numerals import Context
from modinf_pymc._data.files.options import setting
from modinf_pymc.errors import DataError

_OUTLINE = r"[0-9]+\.[1-9][0-9]*"


def _cite_pair(cells: Cells, rows: pd.Index, context: Context) -> str:
    one, other = (context.cite(cells, np.arange(len(cells.text)) == row) for row in rows)
    return f"Column {context.name!r} has {one} and {other}"


def _first_pair(keys: pd.Series) -> pd.Index:
    """Give the index of the first two equal keys, or nothing."""
    repeated = keys[keys.duplicated()]
    return keys.index[keys == repeated.iloc[0]][:2] if len(repeated) else keys.index[:0]


def check_numbers(cells: Cells, numbers: pd.Series, context: Context) -> None:
    """Record two spellings of one number. Refuse them at once in an outline's numbering: 1.1, 1.2, ..., 1.10."""
    if context.options.mark or not cells.is_short:
        return
    rows = _first_pair(numbers.iloc[cells.first_rows()].dropna())
    if not len(rows):
        return
    present = numbers.notna().to_numpy()
    mark = "," if any("," in cell for cell in map(cells.__getitem__, rows)) and numbers[rows[0]] % 1 else "."
    message = (
        f"{_cite_pair(cells, rows, context)}, which are ambiguous. If they are two labels, read the file with "
        f"{setting('text', context.name)}. If they are one number, read it with {setting('decimal', mark)}."
    )
    if cells[rows[0]].rstrip("0").endswith(".1") and cells.match(_OUTLINE, present)[present].all():
        raise DataError(message)
    context.lookalikes[context.name] = {"values": numbers[rows].tolist(), "message": message}


def _fold(label: str) -> str:
    """Drop what typists vary: letter case, full-width letters, a final full stop. Codes such as Aa and AA are kept."""
    folded = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return folded if len(set(filter(str.isalpha, folded))) > 2 else label


def check_labels(cells: Cells, labels: pd.Series, context: Context) -> None:
    """Record two labels that may be one word, typed in two ways."""
    rows = _first_pair(labels.iloc[cells.first_rows()].dropna().drop_duplicates().map(_fold))
    if len(rows):
        message = (
            f"{_cite_pair(cells, rows, context)}, which are ambiguous. If they are two labels, read the file with "
            f"{setting('text', context.name)}. If they are one, spell them alike."
        )
        context.lookalikes[context.name] = {"values": labels[rows].tolist(), "message": message}
