"""A diagnostic: a code from the catalogue, and the values that fill in its text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from modinf_pymc._diagnostics.codes import CODES
from modinf_pymc._diagnostics.words import Sentences

STATUSES = ("ok", "boundary", "unidentified", "not_converged", "unbounded")  # from the best to the gravest
MAX_KEPT_NAMES = 100  # of a list of parameters or rows


@dataclass(frozen=True)
class Diagnostic:
    """One finding. Among its `values`, ``parameters`` and ``rows`` are those concerned.

    The text is kept as it was rendered, so a saved result says the same in every later release. `model` names the
    model of a comparison that it is about.
    """

    code: str
    severity: str
    status: str
    text: str
    values: Mapping[str, Any] = field(default_factory=dict, compare=False)
    model: str | None = None

    def __str__(self) -> str:
        return self.text if self.model is None else f"{self.model}: {self.text}"

    def within(self, context: str) -> "Diagnostic":
        """Put a context in front of the text, such as the name of a file."""
        return replace(self, text=f"{context}{self.text}")


type Diagnostics = tuple[Diagnostic, ...]


def _plain(value: Any) -> Any:
    """Turn a value into what JSON can hold."""
    if isinstance(value, list | tuple):
        return [str(item) for item in value[:MAX_KEPT_NAMES]]
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, int | float) else str(value)


def diagnostic(code: str, /, **values: Any) -> Diagnostic:
    """Make a finding, as in ``diagnostic("unidentified", parameters=["a", "b"])``."""
    entry = CODES[code]
    text = Sentences().vformat(entry.text, (), values).strip()
    return Diagnostic(code, entry.severity, entry.status, text, {name: _plain(own) for name, own in values.items()})


def gravest(statuses: Iterable[str]) -> str:
    """Pick the status that says the least for a result."""
    return max(statuses, key=STATUSES.index, default="ok")


def messages(found: Iterable[Diagnostic]) -> list[str]:
    """Render findings as notes."""
    return [str(own) for own in found]


def as_text(found: Iterable[Diagnostic]) -> str:
    """Render findings as one cell of a column ``notes``."""
    return " ".join(map(str, found))


def as_codes(found: Iterable[Diagnostic]) -> str:
    """Render findings as one cell of a column ``codes``."""
    return " ".join(dict.fromkeys(own.code for own in found))
