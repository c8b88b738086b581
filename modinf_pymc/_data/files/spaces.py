"""Telling a table whose cells are separated by spaces from one column whose cells contain them."""

import re

from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options
from modinf_pymc._data.files.values import is_value, is_word

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(rf"(\w+,? )?(\d\d?\.? {_MONTH}|{_MONTH} \d\d?),? (\d{{4}}|\d\d)( [\d:]+:\d\d( [ap]m)?)?", re.I)


def is_spaced(rows: list[list[str]], options: Options) -> bool:
    """Whether the first rows of a file, split at spaces, are a table."""
    rows = rows[: -options.footer] if options.footer else rows
    if len(rows) < 2 or any("," in cell and not is_number(cell) for cell in rows[0] + rows[1]):
        return False
    lines = [" ".join(row) for row in rows]
    if any(candidates(name, lines) for name in options.wanted):
        return False
    if _names_the_wanted(rows, options.wanted):
        return True
    return _is_regular(rows) and not _is_one_value_a_line(rows, lines[1:]) and _has_header(rows, options)


def has_one_width(rows: list[list[str]]) -> bool:
    """Whether the rows have the same number of cells, above one. R leaves out the name above its row names."""
    header, *body = map(len, rows)
    return min(body) == max(body) > 1 and body[0] - header in (0, 1)


def _names_the_wanted(rows: list[list[str]], wanted: tuple[str, ...]) -> bool:
    """Whether the first row holds every wanted name, other than by chance as a word of a label."""
    if not wanted or len(rows[0]) == 1 or not all(candidates(name, rows[0]) for name in wanted):
        return False
    return len(wanted) > 1 or _has_numbers(rows[1:])


def _has_numbers(body: list[list[str]]) -> bool:
    """Whether some column has a number or a boolean, and no word."""
    return any(any(map(is_value, column)) and not any(map(is_word, column)) for column in zip(*body, strict=False))


def _is_regular(rows: list[list[str]]) -> bool:
    """Whether the rows have one width and a column of numbers, and are numbered if their header is short."""
    header, *body = rows
    if not (has_one_width(rows) and _has_numbers(body)):
        return False
    numbered = len({row[0] for row in body if row[0].isdecimal()}) == len(body)
    return len(header) == len(body[0]) or (len(header) > 1 and numbered)


def _is_one_value_a_line(rows: list[list[str]], lines: list[str]) -> bool:
    """Whether the lines below the header are like "1 200", "3 May 2024", "Store 7" or "70 kg"."""
    if all(map(is_number, lines)) or all(map(_DATE.fullmatch, lines)):
        return True
    columns = list(zip(*rows[1:], strict=True))
    return len(lines) > 1 and len(columns) == 2 and any(len(set(cells)) == 1 and is_word(cells[0]) for cells in columns)


def _has_header(rows: list[list[str]], options: Options) -> bool:
    """Whether the first row names columns, or the table needs no names to be one. "under 18" is a label."""
    if not any(map(is_word, rows[0])):
        return True
    if options.header is False:
        return False
    return not any(map(is_value, rows[0])) or (bool(options.header) and not options.wanted)
