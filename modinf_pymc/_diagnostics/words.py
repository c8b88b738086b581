"""Counts and lists as they are written in a sentence."""

import string
from collections.abc import Sequence
from typing import Any


def plural(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Write names as in "a, b and c". Any beyond the first `most` are only counted."""
    words = [str(name) for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Sentences(string.Formatter):
    """`str.format` with two further formats: ``{names:list}`` or ``{names:list5}``, and ``{count:#row}``."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("list"):
            return listed(value, int(format_spec.removeprefix("list") or 8))
        if format_spec.startswith("#"):
            return plural(value, format_spec[1:])
        return format(value, format_spec)
