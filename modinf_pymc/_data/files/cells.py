"""The forms that a file passes through, and vectorised tests on their cells."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

STRING = pa.large_string()
_LONGEST_CODE = 12  # characters; a longer number is a measurement
_SAMPLE = 1000  # cells that are looked at to choose a faster route; the result never depends on the route


@dataclass(frozen=True)
class Cells:
    """One column as text: trimmed, with "" for an empty cell."""

    text: pa.Array
    # Marks the cells that the file stores as numbers. We wrote their text, so no local convention applies to it.
    native: np.ndarray
    untrimmed: pa.Array | None = None  # where that differs from `text`
    quoted: np.ndarray | None = None  # marks the cells in quotes, where some cell is NA and so that matters
    is_string: bool = False  # whether the file says that the column is text, as Parquet does

    @classmethod
    def of(cls, text: pa.Array | Sequence[str | None], native: Sequence[bool] | None = None) -> "Cells":
        array = text.cast(STRING) if isinstance(text, pa.Array) else pa.array(text, STRING)
        array = array.fill_null("") if array.null_count else array
        natives = np.zeros(len(array), bool) if native is None else np.array(native, bool)
        if not is_visible_ascii(array):
            return cls(_narrow_digits(pc.utf8_trim_whitespace(array)), natives, array)
        return cls(array, natives)

    def __getitem__(self, row: int | np.integer) -> str:
        return self.text[int(row)].as_py()

    def take(self, rows: np.ndarray) -> "Cells":
        """Keep the given rows, which are in increasing order."""
        if len(rows) == len(self.text):
            return self
        is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)

        def part(values: Any) -> Any:
            if values is None:
                return None
            return values[int(rows[0]) : int(rows[-1]) + 1] if is_run else values.take(rows)

        return Cells(part(self.text), part(self.native), part(self.untrimmed), part(self.quoted), self.is_string)

    def empty(self) -> np.ndarray:
        offsets = _offsets(self.text)
        return offsets[1:] == offsets[:-1]

    @cached_property
    def is_short(self) -> bool:
        """Whether every cell is short enough to be a code. Such cells tend to repeat."""
        return bool(np.diff(_offsets(self.text)).max(initial=0) <= _LONGEST_CODE)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self.text.dictionary_encode()

    @cached_property
    def distinct(self) -> "Cells":
        """Each spelling once, in order of appearance."""
        return Cells(self._encoded.dictionary, np.zeros(len(self._encoded.dictionary), bool))

    @property
    def codes(self) -> np.ndarray:
        """Each cell's position in `distinct`."""
        return self._encoded.indices.to_numpy()

    def first_rows(self) -> np.ndarray:
        """The row in which each spelling first appears."""
        return np.searchsorted(np.maximum.accumulate(self.codes), np.arange(len(self.distinct.text)))

    @cached_property
    def has_letters(self) -> bool:
        """Whether any character comes after "9" in Unicode, as every letter does, apart from the e of an exponent."""
        codes = utf8_bytes(self.distinct.text if self._is_repetitive else self.text)
        late = codes[codes > ord("9")]
        return bool(((late != ord("e")) & (late != ord("E"))).any())

    def among(self, words: Collection[str], where: np.ndarray, *, fold: bool = True) -> np.ndarray:
        """Mark the cells of `where` that are one of `words`, which are in lower case if `fold`."""
        choices = pa.array(list(words), STRING)
        return self._test(lambda text: pc.is_in(pc.ascii_lower(text) if fold else text, choices), where)

    def match(self, pattern: str, where: np.ndarray) -> np.ndarray:
        """Mark the cells of `where` that match `pattern` from end to end."""
        return self._test(lambda text: pc.match_substring_regex(text, f"^(?:{pattern})$"), where)

    @cached_property
    def _is_repetitive(self) -> bool:
        """Whether this is a long column of few distinct values, which are best tested once each."""
        return len(self.text) > _SAMPLE and len(self.text[:_SAMPLE].unique()) < _SAMPLE / 2

    def _test(self, test: Callable[[pa.Array], pa.Array], where: np.ndarray) -> np.ndarray:
        result = np.zeros(len(where), bool)
        if not where.any():
            return result
        if self._is_repetitive:
            passed = test(self.distinct.text).to_numpy(zero_copy_only=False)
            return passed.take(self.codes) & where if passed.any() else result
        result[where] = test(self.text if where.all() else self.text.filter(where)).to_numpy(zero_copy_only=False)
        return result


@dataclass(frozen=True)
class Grid:
    """Every row of a text file or sheet, with any title, header and blank rows still in it."""

    columns: list[Cells]
    lines: np.ndarray  # where each row starts, counted from 1
    widths: np.ndarray  # how many cells each row had before it was padded
    blank: np.ndarray
    unit: str  # "line" or "row"
    sep: str | None = None
    quoted_lines: int = 0  # how many start with a quote, as all of R's do

    def row(self, index: int | np.integer) -> list[str]:
        return [column[index] for column in self.columns]

    def place(self, index: int | np.integer) -> str:
        return f"{self.unit} {self.lines[index]}"


@dataclass(frozen=True)
class Table:
    """Named columns, each loaded on demand so that a problem in an unused one is no error."""

    names: list[str]
    load: Callable[[int, bool], Cells | pd.Series]  # (position, as text) -> cells, or a column that has its type
    lines: np.ndarray
    unit: str
    sep: str | None = None

    def place(self, index: int | np.integer) -> str:
        return f"{self.unit} {self.lines[index]}"

    def take(self, rows: np.ndarray) -> "Table":
        """Keep the given rows, which are in increasing order."""

        def load(position: int, as_text: bool) -> Cells | pd.Series:
            column = self.load(position, as_text)
            return column.take(rows) if isinstance(column, Cells) else column.iloc[rows].reset_index(drop=True)

        return replace(self, load=load, lines=self.lines[rows])


def _narrow_digits(text: pa.Array) -> pa.Array:
    """Write numbers that were typed in full-width digits, as on East Asian keyboards, in ordinary ones."""
    if not (utf8_bytes(text) == 0xEF).any():  # the first byte of each
        return text
    return pc.if_else(
        pc.match_substring_regex(text, "^[-+.,0-9－＋．，０-９]+$"), pc.utf8_normalize(text, "NFKC"), text
    )


def _offsets(text: pa.Array) -> np.ndarray:
    """Where each cell starts among Arrow's bytes, and where the last one ends."""
    assert text.type == STRING
    return np.frombuffer(text.buffers()[1], np.int64)[text.offset : text.offset + len(text) + 1]


def utf8_bytes(text: pa.Array) -> np.ndarray:
    """Every cell's bytes, end to end, without a copy."""
    offsets = _offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def is_visible_ascii(text: pa.Array) -> bool:
    """Whether no cell has an accent or any kind of space, so that there is nothing to trim or normalise."""
    codes = utf8_bytes(text)
    return not codes.size or bool(codes.min() > ord(" ") and codes.max() <= ord("~"))


def first(mask: np.ndarray) -> int:
    """The position of the first true entry."""
    return int(mask.argmax())


def shown(value: str) -> str:
    """Quote a value for a message, shortened if it is long."""
    return repr(value if len(value) <= 60 else value[:57] + "...")
