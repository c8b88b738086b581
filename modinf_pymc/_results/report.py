"""The result of a check."""

import copy
import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import listed, plural
from modinf_pymc._results.base import Result

MAX_SHOWN_VALUES = 12


def _written(value: Any) -> str:
    """Write a counterexample's value briefly."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        more = f", ... {len(value):,} in all" if len(value) > MAX_SHOWN_VALUES else ""
        return f"[{', '.join(map(_written, value[:MAX_SHOWN_VALUES]))}{more}]"
    if isinstance(value, float | np.floating):
        return f"{value:.8g}" if abs(float(value)) < 1000 else f"{value:.14g}"  # an offset must not hide a difference
    return str(value)


def _briefly(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    if np.isnan(value):
        return ""
    return f"{value:.3g}" if abs(value) < 1000 else f"{value:.6g}"


def _example_lines(example: Mapping[str, Any]) -> list[str]:
    """Write a counterexample: its input, and then the two values."""
    given = {key: value for key, value in example.items() if key not in ("claimed", "true", "why")}
    if any(key != "x" and np.ndim(own) and np.array_equal(own, given.get("x", [])) for key, own in given.items()):
        del given["x"]  # the response, which is also there under its own name
    lines = ["at       " + ", ".join(f"{key} = {_written(value)}" for key, value in given.items())]
    values = {key: _written(example[key]) for key in ("claimed", "true") if key in example}
    return lines + [f"{key:<9}{text}" for key, text in values.items() if set(values.values()) != {"nan"}]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Result):
    """Verdicts, as `verify`, `check_fit`, `check_derivation` and `calibrate` return them.

    Attributes
    ----------
    passed : bool
        Whether no verdict is ``fail`` or ``undecided``. A prior that is ``sensitive`` is no failure.
    table : pandas.DataFrame
        One row a check or claim, with its ``verdict`` and the numbers behind it.
    counterexamples : dict
        For each failed claim, a small input that breaks it: ``x``, ``n``, the hyperparameters, any parameter values
        or new point, the ``claimed`` and ``true`` values, and ``why`` it is wrong.
    kind : str
        The function that made it.

    Examples
    --------
    >>> posterior = mi.sample(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1], seed=1)
    >>> mi.verify(posterior).passed
    True
    """

    kind: str
    _subject: str
    _table: pd.DataFrame
    _counterexamples: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    _details: Mapping[str, Any] = field(default_factory=dict)  # plain data: the spec, and what plots draw

    @property
    def table(self) -> pd.DataFrame:
        """The verdicts."""
        return self._table.copy()

    @property
    def counterexamples(self) -> dict[str, dict[str, Any]]:
        """The inputs that break claims, by claim."""
        return {name: copy.deepcopy(dict(example)) for name, example in self._counterexamples.items()}

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return bool(len(self._table) and self._table["verdict"].isin(["pass", "sensitive"]).all())

    def raise_if_failed(self) -> None:
        """Raise `AssertionError`, with the report as its message, unless every check passed."""
        if not self.passed:
            raise AssertionError(str(self))

    def summary(self) -> pd.DataFrame:
        """Give the verdicts."""
        return self.table

    def _headline(self) -> list[str]:
        verdicts = self._table["verdict"]
        answer = "PASSED"
        if failed := list(verdicts.index[verdicts == "fail"]):
            answer = f"FAILED: {listed(failed)}"
        elif undecided := list(verdicts.index[verdicts == "undecided"]):
            answer = f"UNDECIDED: {listed(undecided)}"
        return [f"{answer} ({plural(len(verdicts), 'check')})", self._subject]

    def _shown(self) -> pd.DataFrame:
        if self.kind == "verify":
            return self.table
        table = self._table.drop(columns="detail")
        if self.kind == "check_fit":
            return table.map(_briefly).rename_axis(None)
        unused = [name for name in ("failed", "skipped", "undecided") if name in table and not table[name].any()]
        short = {name: [f"{value:.2g}" for value in table[name]] for name in ("error", "tolerance")}
        return table.drop(columns=unused).assign(**short).rename_axis(None)

    def _findings(self) -> list[tuple[str, list[str]]]:
        """Give a sentence for each row that needs one, with the lines of its counterexample."""
        if self.kind == "verify":
            return []
        verbs, findings = {"fail": "fails", "pass": "passes"}, []
        for name, row in self._table.sort_values("verdict", kind="stable").iterrows():
            if row["detail"] and row["verdict"] in verbs:
                stop = "" if row["detail"].endswith((".", "?")) else "."
                lines = _example_lines(self._counterexamples[name]) if name in self._counterexamples else []
                findings.append((f"{name} {verbs[row['verdict']]}: {row['detail']}{stop}", lines))
        return findings

    def __repr__(self) -> str:
        blocks = [super().__repr__()]
        for sentence, lines in self._findings():
            indented = [textwrap.fill(line, 110, initial_indent="  ", subsequent_indent=" " * 11) for line in lines]
            blocks.append("\n".join([textwrap.fill(sentence, 110, subsequent_indent="  "), *indented]))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        text = super()._repr_html_().removesuffix("</div>")
        for sentence, lines in self._findings():
            text += f"<p>{html.escape(sentence)}</p>"
            if lines:
                text += "<pre>" + html.escape("\n".join(lines)) + "</pre>"
        return text + "</div>"
