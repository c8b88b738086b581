"""What all results share: notes, a summary, and text and HTML forms that lead with the answer."""

import copy
import html
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import quiet, warn
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics, gravest, listed, messages, plural
from modinf_pymc._reference.likelihood import component_probabilities
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.model_space import family_title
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted(Result):
    """A result for one model on its training rows, which `predict` takes."""

    _bound: BoundModel

    @property
    def status(self) -> str:
        """The gravest that any of the diagnostics gives."""
        return gravest(own.status for own in self._diagnostics)

    @property
    def model(self) -> Model | CustomModel:
        """The spec."""
        return self._bound.model

    @property
    def n_obs(self) -> int:
        """The number of observations, counting frequency weights."""
        return self._bound.n_obs

    @property
    def priors(self) -> dict[str, str]:
        """The priors that were used, defaults included, as text by name."""
        return self._bound.prior_texts

    @abstractmethod
    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        """Give the predictive distribution of rows, as `BoundModel.distribution` does."""

    def _heldout(self, source: BoundModel, index: np.ndarray, seed: int) -> ResponseDistribution:
        """Give the predictive distribution of some rows of `source`, with their responses."""
        return self._distribution(source.table.take(index), seed=seed)

    def _series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self._index(), name=name, dtype=float, copy=True)

    def _index(self) -> pd.Index:
        return pd.Index(self._bound.names, dtype=str)

    def _subject(self) -> str:
        model = self.model
        if isinstance(model, CustomModel):
            return f"{model!r}, {plural(self.n_obs, 'observation')}"
        formula = "; ".join(model.formula) if isinstance(model.formula, tuple) else model.formula
        family = ("truncated " if model.truncate else "") + family_title(model)
        family += f" mixture of {model.components}" if model.components > 1 else ""
        return ", ".join(filter(None, [family, formula, plural(self.n_obs, "observation")]))

    def _default_priors_line(self) -> list[str]:
        names = self._bound.defaulted()
        return [f"Default priors on {listed(names)}: see .priors."] if names else []


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Drawn(Fitted):
    """A fit that predicts from values of the parameters: many draws, or one estimate."""

    @property
    @abstractmethod
    def _draws(self) -> np.ndarray:
        """The values, one draw a row."""

    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        return self._bound.distribution(self._draws, table, response=response, seed=seed)

    def component_probabilities(self, data: Any = None, *, missing: str = "error") -> pd.DataFrame:
        """Give the probability that each row came from each of a mixture's components, given its value.

        Parameters
        ----------
        data : sequence or table, optional
            Other rows, with their responses. By default, the training rows.
        missing : {"error", "drop"}
            What to do with rows that have missing values.

        Examples
        --------
        >>> fit = mi.fit_ml(mi.Model("poisson", components=2), [0, 1, 1, 2, 18, 20, 25])
        >>> fit.component_probabilities([1, 20]).idxmax(axis=1).tolist()
        [0, 1]
        """
        if (design := self._bound.mixture) is None:
            raise NotAvailableError("Only a mixture has components. Give the Model components=2 or more.")
        with quiet():
            table, notes = (design.table, ()) if data is None else design.observed_table(data, missing)
            found = component_probabilities(design, self._draws, design.encoded(table, response=True))
        warn(notes)
        return pd.DataFrame(found, index=table.labels).rename_axis(columns="component")

    def _heldout(self, source: BoundModel, index: np.ndarray, seed: int) -> ResponseDistribution:
        return self._bound.builder.heldout(self._draws, source.table, index, seed)
