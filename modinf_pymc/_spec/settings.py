"""Settings that users write, such as a job or some claims: read from a file, and kept within limits."""

import json
import re
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import charset_normalizer

from modinf_pymc.errors import SpecError

MAX_DEPTH = 20  # of tables and lists within one another
_TOO_DEEP = f"nests tables or lists past the limit of {MAX_DEPTH} deep"
# tomllib's time and memory grow with the square of the parts of a key such as a.b.c, so a long one never reaches it.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){500}""")


def require_within_limits(value: Any, subject: str) -> None:
    """Refuse what is nested too deeply to walk or to print, and whole numbers that no float can hold."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner: dict[int, Any] = {}  # by identity, so that a list which holds itself twice does not double each time
        for item in level:
            if isinstance(item, int) and abs(item) > sys.float_info.max:
                raise SpecError(f"{subject} holds a number past the limit of {sys.float_info.max:.1e}.")
            if isinstance(item, Mapping):
                inner.update((id(part), part) for part in [*item, *item.values()])
            elif isinstance(item, list | tuple | set | frozenset):
                inner.update((id(part), part) for part in item)
        if not inner:
            return
        level = list(inner.values())
    raise SpecError(f"{subject} {_TOO_DEEP}.")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _text(path: Path, subject: str) -> str:
    try:
        content = path.read_bytes()
    except ValueError as error:  # a name that no file can have
        raise SpecError(f"{subject} cannot be read ({error}).") from None
    # These encodings cannot be taken for one another, so no text need be refused for looking unusual.
    match = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "utf_32"], threshold=float("inf"))
    if (best := match.best()) is None:
        raise SpecError(f"{subject} is not text in UTF-8, UTF-16 or UTF-32. Save it as UTF-8.")
    return str(best)


def read_settings(path: Path, subject: str) -> Any:
    """Read a TOML or JSON file. `subject` names it in messages. An `OSError` is left to the caller."""
    text = _text(path, subject)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    if not is_json and _LONG_KEY.search(text):
        raise SpecError(f"{subject} {_TOO_DEEP}.")
    try:
        settings = json.loads(text, object_pairs_hook=_no_repeats) if is_json else tomllib.loads(text)
    except RecursionError:
        raise SpecError(f"{subject} {_TOO_DEEP}.") from None
    except ValueError as error:
        raise SpecError(f"{subject} is not valid {'JSON' if is_json else 'TOML'}: {error}.") from None
    require_within_limits(settings, subject)
    return settings
