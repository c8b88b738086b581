"""Delimited text to a grid of cells. We find the separator; Python's `csv` and Arrow do the splitting."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from modinf_pymc._data.files.cells import STRING, Cells, Grid, shown
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.spaces import has_one_width, is_spaced
from modinf_pymc._data.files.values import MISSING, is_value
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError

_SEPARATORS = "\t;|,"  # In a tie the earlier wins, since commas also occur inside numbers and names.
_NO_SEPARATOR = "\x01"  # Control characters have been refused, so this splits nothing.
_IN_QUOTES = "\x02"  # Nor can a cell be this.
_HEAD = 200  # rows that are examined for the separator, and that may be irregular at no cost in speed
_QUOTED = '"(?:[^"]++|"")*+"'
_TITLE = re.compile(r"\n*+(?:(?:#.*\n)+|(?:.+\n){1,5}\n)")
_BLOCK, _BLOCK_A_COLUMN = 2**20, 2**12  # bytes that Arrow splits at once; each block has a cost for each column
_LONGEST_CELL = 2**31 - 1  # what `csv` allows on any platform; its own limit is 131,072 characters


class Row(NamedTuple):
    line: int  # where it starts, counted from 1
    last_line: int
    cells: list[str]


def read_delimited(text: str, options: Options, notes: list[Diagnostic]) -> Grid:
    """Split text into cells."""
    sep = options.sep
    if declared := re.match(r'"?sep=([\t -!#-~])"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        sep, text = sep or declared[1], text[declared.end() :]
    if text.startswith("```"):  # a table copied with its Markdown fence
        text = re.sub("(?m)^```.*", "", text)
    if text.endswith("\n\n") or not text.endswith("\n"):
        text = text.rstrip("\n") + "\n"
    if sep in (None, "\t"):
        text = _with_tabs_in_header(text, options)
    if sep is None:
        text = _without_title_of_spaced_table(text, options, notes)
        sep = _find_separator(text, options)
        if sep == _NO_SEPARATOR:
            _check_spaced_numbers(text, options)
    raw, lines, widths = _columns(text, sep)
    if (long := np.flatnonzero(np.diff(lines) > 1)).size:
        notes.append(diagnostic("multiline_cell", line=lines[long[0]]))
    columns = [Cells.of(column) for column in raw]
    if '"' in text and any(pc.any(pc.equal(column.text, "NA")).as_py() for column in columns):
        columns = [replace(own, quoted=marks) for own, marks in zip(columns, _quoted(text, sep), strict=True)]
    blank = np.logical_and.reduce([column.empty() for column in columns])
    if len(columns) == 1:
        # Programs write a missing value in a lone column as "", to tell it from a blank line.
        blank &= pc.binary_length(raw[0]).fill_null(1).to_numpy() > 0
    quoted = text.startswith('"') + text.count('\n"') if '"' in text else 0
    return Grid(columns, lines, widths, blank, "line", None if sep == _NO_SEPARATOR else sep, quoted)


def _without_title_of_spaced_table(text: str, options: Options, notes: list[Diagnostic]) -> str:
    """Blank out comments, or a title above an empty line, whose words would otherwise be counted as cells."""
    title = _TITLE.match(text)
    if title is None or options.header is not None or _find_separator(text, options) not in (",", _NO_SEPARATOR):
        return text
    rest = "\n" * title[0].count("\n") + text[title.end() :]
    if not is_spaced(_sample(rest, " ", options), options):
        return text
    notes.append(diagnostic("skipped_title", text=shown(title[0].strip().splitlines()[0])))
    return rest


def _check_spaced_numbers(text: str, options: Options) -> None:
    """Refuse lines such as ``1 200`` under a header of as many words, unless the caller says what they are."""
    if options.columns or options.thousands or '"' in text:
        return
    rows = _sample(text, " ", options)
    if len(rows) > 1 and has_one_width(rows) and all(is_number(" ".join(row)) for row in rows[1:]):
        raise DataError(
            f"Lines such as {shown(' '.join(rows[1]))} are ambiguous. Set {setting('thousands', ' ')} to read each as "
            f"one number, or {setting('sep', 'space')} to read it as several."
        )


def _with_tabs_in_header(text: str, options: Options) -> str:
    """Put tabs between the names of a header that was typed with spaces, right above rows that have tabs."""
    lines = [line[:-1] for line in islice(_lines(text), _HEAD)]
    tabs = [line.count("\t") for line in lines if line]
    width = 1 + max(reversed(tabs), key=tabs.count, default=0)
    start = next((at for at, line in enumerate(lines) if line and line.count("\t") + 1 == width), 0)
    if width == 1 or start == 0:
        return text
    line = lines[start - 1]
    below = [cell.strip('" ') for cell in lines[start].split("\t")]
    # Two spaces or a tab part names that have a space in them.
    splits = [re.findall(f"{_QUOTED}|{name}", line) for name in (r"\S+(?: \S+)*", r"\S+")]
    names = next((own for own in splits if len(own) == width), None)
    if names is None or line.startswith("#"):
        return text
    if options.header is not None:
        is_header = not any(lines[: start - 1]) if options.header is True else start == options.header
    elif options.wanted:
        is_header = all(candidates(name, [own.strip('"') for own in names]) for name in options.wanted)
        is_header &= not all(candidates(name, below) for name in options.wanted)
    else:
        is_header = any(map(is_value, below))
    if not is_header:
        return text
    *top, _, rest = text.split("\n", start)
    return "\n".join([*top, "\t".join(names), rest])


def _quoted(text: str, sep: str) -> list[np.ndarray]:
    """Mark the cells of each column that are in quotes, by splitting again with a sign in place of each of those."""
    signs = re.sub(f"(?<![^{re.escape(sep)}\n]){_QUOTED}", _IN_QUOTES, _without_padding(text, sep))
    columns = _columns(signs, sep)[0]
    return [pc.equal(own, _IN_QUOTES).fill_null(False).to_numpy(zero_copy_only=False) for own in columns]


def _columns(text: str, sep: str) -> tuple[list[pa.Array], np.ndarray, np.ndarray]:
    """Give the columns, padded with nulls, and each row's line and width."""
    rows = _first_rows(text, sep, _HEAD)
    tail = _regular_columns(text, sep, after=rows[-1]) if len(rows) == _HEAD else None
    if tail is None:
        rows = list(_rows(text, sep))
    lines = np.array([row.line for row in rows])
    widths = np.array([max(len(row.cells), 1) for row in rows])
    if len(rows) * widths.max() > 20 * len(text) + 10**6:
        raise DataError(f"Line {lines[widths.argmax()]} has {widths.max()} cells, far more than the other lines.")
    head = [pa.array(column, STRING) for column in zip_longest(*(row.cells for row in rows))]
    head = head or [pa.nulls(len(rows), STRING)]
    if tail is None:
        return head, lines, widths
    size, start = tail.num_rows, rows[-1].last_line + 1
    lines = np.concatenate([lines, np.arange(start, start + size)])
    widths = np.concatenate([widths, np.full(size, tail.num_columns)])
    below = [column.chunks for column in tail.columns]
    below += [[pa.nulls(size, STRING)] for _ in head[len(below) :]]
    columns = [pa.concat_arrays([top, *chunks]) for top, chunks in zip(head, below, strict=True)]
    return columns, lines, widths


def _rows(text: str, sep: str) -> Iterator[Row]:
    """Split text whose rows may have any width. A space as `sep` stands for any run of spaces and tabs."""
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), _LONGEST_CELL)))
    reader = csv.reader(io.StringIO(_without_padding(text, sep)), delimiter=sep, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, reader.line_num, cells)
            line = reader.line_num + 1
    except csv.Error:
        content = text.split("\n", line)[line - 1]
        raise DataError(
            f"Line {line} has a quote that is not closed at the end of its cell: {shown(content)}. "
            'Close it, and write a quote inside quotes as "".'
        ) from None


def _without_padding(text: str, sep: str) -> str:
    """Remove the spaces around cells that `csv` would take for cells, or for part of a quoted one."""
    if sep == " ":
        spaced = re.sub(rf"(?<!\S)({_QUOTED})|[^\S\n]+", lambda found: found[1] or " ", text)
        return re.sub(rf"(?<!\S)({_QUOTED})|^ | $", r"\1", spaced, flags=re.MULTILINE)
    if not any(padded in text for padded in (' "', '" ', '\t"', '"\t')):
        return text
    pad = " *+" if sep == "\t" else "[ \t]*+"
    stops = re.escape(sep) + "\n"
    return re.sub(f"(?<![^{stops}]){pad}({_QUOTED})(?:{pad}(?=[{stops}]))?", r"\1", text)


def _regular_columns(text: str, sep: str, after: Row) -> pa.Table | None:
    """Split the lines below a row quickly with Arrow, or return None unless each is a sound row of the same width."""
    above = "".join(islice(_lines(text), after.last_line))
    if len(above) == len(text) or sep == " " or text[len(above)] == "\ufeff":
        return None
    rest = pa.scalar(text, STRING).as_buffer()[len(above.encode()) :]
    # Arrow forgives broken quotes, so it is given only text in which they are sound.
    stop = f"\\x{ord(sep):02x}"
    sound = f'^(?:(?:"(?:[^"\n]|"")*"|[^"{stop}\n]*)[{stop}\n])*$'
    if (
        text.find('"', len(above)) >= 0
        and not pc.match_substring_regex(pa.scalar(memoryview(rest), STRING), sound).as_py()
    ):
        return None
    names = [str(position) for position in range(max(len(after.cells), 1))]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(rest),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(_BLOCK, _BLOCK_A_COLUMN * len(names))),
            pyarrow.csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, STRING),
                null_values=[""],
                strings_can_be_null=len(names) == 1,  # to tell a blank line from ""
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _lines(text: str) -> Iterator[str]:
    """The lines of a text, one at a time, with no copy of the rest."""
    return (line[0] for line in re.finditer(".*\n", text))


def _first_rows(text: str, sep: str, count: int) -> list[Row]:
    """Split the top of a text. The rows stop early at a quote that `sep` cannot explain."""
    lines = _lines(text)
    top = "".join(islice(lines, count))
    if '"' in top:  # Leave room for cells of several lines.
        top += "".join(islice(lines, 9 * count))
    rows: list[Row] = []
    with suppress(DataError):
        rows.extend(islice(_rows(top, sep), count))
    return rows


def _sample(text: str, sep: str, options: Options) -> list[list[str]]:
    """The first rows that are not blank, from the stated header on."""
    start = min(options.header, len(text)) if type(options.header) is int else 1
    rows = ([cell.strip() for cell in row.cells] for row in _first_rows(text, sep, start + _HEAD) if row.line >= start)
    return list(filter(any, rows))


def _find_separator(text: str, options: Options) -> str:
    """Choose the separator that gives the most rows of one width."""
    samples = {sep: _sample(text, sep, options) for sep in _SEPARATORS if sep in text}
    if any(not rows and not text.strip(f'{sep} "\n') for sep, rows in samples.items()):
        raise DataError("The file is empty, apart from separators.")
    scores = {sep: score for sep, rows in samples.items() if (score := _score(rows, sep, text))}
    best = max(scores, key=scores.__getitem__, default=_NO_SEPARATOR)
    if best in (",", _NO_SEPARATOR) and is_spaced(_sample(text, " ", options), options):
        return " "
    if best == "," and _commas_are_in_numbers(samples[","], text, options):
        return _NO_SEPARATOR
    if best == _NO_SEPARATOR and _has_quoted_words(text, options):
        return " "
    return best


def _score(rows: list[list[str]], sep: str, text: str) -> tuple[bool, int] | None:
    """Whether a separator ever parts two filled cells, and how many rows share a width. None if it splits too few."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    prose = sep == "," and len(rows) > 1 and ", " in text[:10_000].lstrip().partition("\n")[0]
    if widths.total() > 1 or (widths and len(rows[0]) > 1 and not prose):
        return any(sum(map(bool, row)) > 1 for row in rows), max(widths.values())
    return None


def _has_quoted_words(text: str, options: Options) -> bool:
    """Whether the quotes make sense only with spaces between the cells, as in ``"a b" 5``."""
    rows = _sample(text, " ", options)
    return len(_sample(text, _NO_SEPARATOR, options)) < 2 <= len(rows) and has_one_width(rows)


def _commas_are_in_numbers(rows: list[list[str]], text: str, options: Options) -> bool:
    """Whether this is one column of numbers like 1,5, and not two columns."""
    above = list(takewhile(lambda row: not is_number(",".join(row)), rows))
    body = rows[len(above) :]
    if not body or not all(len(row) == 1 or is_number(",".join(row)) for row in body):
        return False
    if headings := [row for row in above if ",".join(row).lower() not in MISSING]:
        return len(headings[-1]) == 1
    if options.header:
        return len(rows[0]) == 1
    if "," in (options.mark, options.thousands) or len(set(map(len, rows))) > 1:
        return True
    line = text.count("\n", 0, text.index(",")) + 1
    raise DataError(
        f"The file has no header, and {shown(','.join(rows[0]))} in line {line} is ambiguous: it may be one number or "
        f"several. For one column, set {setting('decimal', ',')} or {setting('thousands', ',')}. "
        f"For several, set {setting('sep', ',')} and {setting('header', False)}."
    )
