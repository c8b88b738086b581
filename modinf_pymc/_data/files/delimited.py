"""Delimited text to a grid of cells: finding the separator, and splitting."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from modinf_pymc._data.files.cells import STRING, Cells, Grid, shown
from modinf_pymc._data.files.numerals import is_number
from modinf_pymc._data.files.options import Options, setting
from modinf_pymc._data.files.values import MISSING
from modinf_pymc.errors import DataError

_SEPARATORS = "\t;|,"  # In a tie the earlier wins, since commas also occur inside numbers and names.
_NO_SEPARATOR = "\x01"  # `decode` refuses control characters, so this splits nothing.
_HEAD = 200  # rows that are examined for the separator, and that may be irregular at no cost in speed

# The first line, the position after the row, and its cells: None where nothing was typed, "" for a pair of quotes.
type Row = tuple[int, int, list[str | None]]


def read_delimited(text: str, options: Options, notes: list[str]) -> Grid:
    """Split text into cells."""
    sep = options.sep
    if declared := re.match(r'"?sep=([\t -!#-~])"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        sep, text = sep or declared[1], text[declared.end() :]
    if not text.endswith("\n") or text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    sep = sep or _detect(text, options)
    source = _split(text, sep)
    rows = list(islice(source, _HEAD))
    _, end, last = rows[-1]
    tail = _split_regular(pa.py_buffer(text.encode())[len(text[:end].encode()) :], '"' in text, sep, len(last))
    if tail is None:
        rows.extend(source)
    lines = np.array([row[0] for row in rows])
    widths = np.array([len(row[2]) for row in rows])
    if len(rows) * widths.max() > 20 * len(text) + 10**6:
        raise DataError(f"Line {lines[widths.argmax()]} has {widths.max()} cells, far more than the other lines.")
    raw = [pa.array(column, STRING) for column in zip_longest(*(row[2] for row in rows))]
    if tail is not None:
        size = len(tail[0])
        tail += [pa.nulls(size, STRING)] * (len(raw) - len(tail))
        raw = [pa.concat_arrays(parts) for parts in zip(raw, tail, strict=True)]
        lines = np.concatenate([lines, text.count("\n", 0, end) + 1 + np.arange(size)])
        widths = np.concatenate([widths, np.full(size, len(last))])
    if (long := np.flatnonzero(np.diff(lines) > 1)).size:
        notes.append(f"A quoted cell that starts in line {lines[long[0]]} runs over several lines.")
    columns = [Cells.of(column) for column in raw]
    blank = np.logical_and.reduce([column.empty() for column in columns])
    if len(columns) == 1:
        # Programs write a missing value in a lone column as "", to tell it from a blank line.
        blank &= pc.binary_length(raw[0]).fill_null(1).to_numpy() > 0
    return Grid(columns, lines, widths, blank, "line", None if sep == _NO_SEPARATOR else sep)


def _split(text: str, sep: str) -> Iterator[Row]:
    """Split any text that ends with a newline. A space as `sep` stands for any run of spaces and tabs."""
    stops = " \t" if sep == " " else re.escape(sep)
    pad = "" if sep == " " else " *" if sep == "\t" else "[ \t]*"
    lead, end = ("[ \t]*+", "[ \t]*\n|[ \t]+") if sep == " " else (pad, f"[{stops}\n]")
    field = re.compile(f'(?:{lead}"((?:[^"]++|"")*+)"{pad}|(?!{lead}"){lead}([^{stops}\n]*))({end})')
    position, line = 0, 1
    while position < len(text):
        start, position = position, text.index("\n", position) + 1
        content = text[start : position - 1]
        if '"' not in content:
            parts = (content.split() or [""]) if sep == " " else content.split(sep)
            yield line, position, [part or None for part in parts]
            line += 1
            continue
        cells: list[str | None] = []
        position = start
        while not cells or text[position - 1] != "\n":
            found = field.match(text, position)
            if found is None:
                raise DataError(
                    f"Line {line} has a quote that is not closed at the end of its cell: {shown(content)}. "
                    'Close it, and write a quote inside quotes as "".'
                )
            cells.append(found[2] or None if found[1] is None else found[1].replace('""', '"'))
            position = found.end()
        yield line, position, cells
        line += text.count("\n", start, position)


def _split_regular(data: pa.Buffer, quotes: bool, sep: str, width: int) -> list[pa.Array] | None:
    """Split quickly with Arrow, or return None unless every line is one well-formed row of `width` cells."""
    if not data.size or sep == " " or data[:3].to_pybytes() == codecs.BOM_UTF8:
        return None
    if quotes:
        # Arrow forgives broken quotes, so it is given only text in which they are sound.
        stop = f"\\x{ord(sep):02x}"
        sound = f'^(?:(?:"(?:[^"\n]|"")*"|[^"{stop}\n]*)[{stop}\n])*$'
        whole = pa.Array.from_buffers(STRING, 1, [None, pa.py_buffer(np.array([0, data.size], np.int64)), data])
        if not pc.match_substring_regex(whole, sound)[0].as_py():
            return None
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, STRING),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def _sample(text: str, sep: str, options: Options) -> list[list[str]]:
    """The first rows that are not blank, from the stated header on. They stop at a quote that `sep` cannot explain."""
    start = options.header if type(options.header) is int else 1
    rows = []
    try:
        for line, _, cells in islice(_split(text, sep), start + _HEAD):
            row = [(cell or "").strip() for cell in cells]
            if line >= start and any(row):
                rows.append(row)
    except DataError:
        pass
    return rows


def _detect(text: str, options: Options) -> str:
    """Choose the separator that gives the most rows of one width."""
    scores = {}
    samples = {sep: _sample(text, sep, options) for sep in _SEPARATORS if sep in text}
    for sep, rows in samples.items():
        if not rows and not text.strip(f'{sep} "\n'):
            raise DataError("The file is empty, apart from separators.")
        widths = Counter(len(row) for row in rows if len(row) > 1)
        prose = sep == "," and len(rows) > 1 and ", " in text[:10_000].lstrip().partition("\n")[0]
        if widths.total() > 1 or (widths and len(rows[0]) > 1 and not prose):
            scores[sep] = (any(sum(map(bool, row)) > 1 for row in rows), max(widths.values()))
    best = max(scores, key=scores.__getitem__, default=_NO_SEPARATOR)
    if best == "," and _commas_are_in_numbers(samples[","], text, options):
        return _NO_SEPARATOR
    if best == _NO_SEPARATOR:
        rows = _sample(text, " ", options)
        spaced = len(rows) > 1 and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
        if spaced and all(all(map(is_number, row)) for row in rows[1:]) and not is_number(" ".join(rows[1])):
            raise DataError(f"The columns seem to be separated by spaces. If so, set {setting('sep', 'space')}.")
    return best


def _commas_are_in_numbers(rows: list[list[str]], text: str, options: Options) -> bool:
    """Whether this is one column of numbers like 1,5, and not two columns."""
    joined = [",".join(row) for row in rows]
    start = next((index for index, line in enumerate(joined) if is_number(line)), None)
    if start is None:
        return False
    body = list(zip(rows[start:], joined[start:], strict=True))
    if not all(len(row) == 1 or is_number(line) for row, line in body):
        return False
    above = [row for row, line in zip(rows[:start], joined, strict=False) if line.lower() not in MISSING]
    if above:
        return len(above[-1]) == 1
    if options.header:
        return len(rows[0]) == 1
    if "," in (options.decimal, options.thousands) or options.mark == ",":
        return True
    if len({len(row) for row in rows}) > 1:
        return True
    line = text.count("\n", 0, text.index(",")) + 1
    raise DataError(
        f"The file has no header, and {shown(joined[0])} in line {line} is ambiguous: it may be one number or several. "
        f"For one column, set {setting('decimal', ',')} or {setting('thousands', ',')}. "
        f"For several, set {setting('sep', ',')} and {setting('header', False)}."
    )
