"""What all results share: notes, a summary, and text and HTML forms that lead with the answer."""

import copy
import html
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import UnionType
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import Diagnostics, messages
from modinf_pymc.errors import SpecError

MAX_SHOWN_ROWS = 40


class NotAvailableError(SpecError, AttributeError):
    """A result has no such number, for the reason given."""


def format_number(value: Any) -> str:
    """Write a number for display."""
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """The base of every result."""

    _diagnostics: Diagnostics = ()
    seed: int | None = None

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each finding: its ``code``, ``severity`` and ``message``, and what it is about."""
        rows = [
            (own.code, own.severity, str(own), own.values.get("parameters", []), own.values.get("rows", []))
            for own in self._diagnostics
        ]
        return pd.DataFrame(copy.deepcopy(rows), columns=["code", "severity", "message", "parameters", "rows"])

    @property
    def notes(self) -> list[str]:
        """The messages of the diagnostics, each of which was raised as a warning."""
        return messages(self._diagnostics)

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Give the result as a table."""

    @abstractmethod
    def _headline(self) -> list[str]:
        """Give the answer in a line, and then any lines that support it."""

    def _shown(self) -> pd.DataFrame:
        """Give the table that is displayed."""
        return self.summary()

    def __repr__(self) -> str:
        notes = [textwrap.fill(note, 110, initial_indent="! ", subsequent_indent="  ") for note in self.notes]
        table = self._shown()
        body = (
            [table.to_string(float_format=format_number, max_rows=MAX_SHOWN_ROWS, line_width=110)] if table.size else []
        )
        return "\n".join([*self._headline(), *notes, *body])

    def _repr_html_(self) -> str:
        first, *rest = map(html.escape, self._headline())
        style = "border-left:3px solid #d97706;padding-left:.6em;margin:.3em 0"
        notes = "".join(f'<p style="{style}">{html.escape(note)}</p>' for note in self.notes)
        table = self._shown()
        body = table.to_html(float_format=format_number, max_rows=MAX_SHOWN_ROWS, border=0) if table.size else ""
        return f'<div class="tex2jax_ignore"><p>{"<br>".join([f"<b>{first}</b>", *rest])}</p>{notes}{body}</div>'


def require(result: Any, kind: type | UnionType, takes: str) -> None:
    """Refuse an argument that is not a result of this kind. `takes` says what is."""
    if not isinstance(result, kind):
        raise SpecError(f"{takes}, not {type(result).__name__}.")
