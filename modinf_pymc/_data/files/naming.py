"""Matching the names that the caller gave to those in a file."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from modinf_pymc.errors import DataError, suggest


def candidates(name: str, header: Sequence[str]) -> list[int]:
    """The positions that match exactly, or failing that, apart from letter case and stray spaces."""
    exact = [position for position, cell in enumerate(header) if cell == name]
    return exact or [position for position, cell in enumerate(header) if _fold(cell) == _fold(name)]


def locate(name: str, header: Sequence[str]) -> int:
    """The position of the one column that `name` means."""
    found = candidates(name, header)
    if not found:
        raise DataError(f"There is no column {name!r}. {suggest(name, header)}")
    spellings = list(dict.fromkeys(header[position] for position in found))
    if len(spellings) > 1:
        raise DataError(f"The name {name!r} is ambiguous: it matches several columns. {suggest(name, spellings)}")
    if len(found) > 1:
        positions = " and ".join(str(position + 1) for position in found)
        raise DataError(f"The name {spellings[0]!r} is used more than once, by columns {positions}. Rename one.")
    return found[0]


def locate_all(names: Iterable[str], header: Sequence[str]) -> dict[str, int]:
    """The position of each name. Only a name that is not in the header exactly once needs a search."""
    counts = Counter(header)
    single = {cell: position for position, cell in enumerate(header) if counts[cell] == 1}
    return {name: single[name] if name in single else locate(name, header) for name in names}


def lone_name(wanted: Sequence[str]) -> str:
    """The name of the only column of a file that has no header."""
    if len({_fold(name) for name in wanted}) > 1:
        raise DataError(f"The file has one column and no header, so it cannot hold the columns {list(wanted)}.")
    return wanted[0] if wanted else "x"


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
