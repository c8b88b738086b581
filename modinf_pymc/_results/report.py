"""The result of a check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from modinf_pymc._results.base import Result, listed, plural


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Result):
    """Verdicts, as `verify`, `check_derivation` and `calibrate` return them.

    Attributes
    ----------
    passed : bool
        Whether every verdict is ``pass``. One that is ``undecided`` makes it false.
    table : pandas.DataFrame
        One row a check or claim, with its ``verdict``, ``error`` and ``tolerance``.
    counterexamples : dict
        For each failed claim, a small input that breaks it.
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
        return {name: dict(example) for name, example in self._counterexamples.items()}

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return bool(len(self._table) and (self._table["verdict"] == "pass").all())

    def raise_if_failed(self) -> None:
        """Raise `AssertionError`, with the report as its message, unless every check passed."""
        if not self.passed:
            raise AssertionError(str(self))

    def summary(self) -> pd.DataFrame:
        """Give the verdicts."""
        return self.table

    def _headline(self) -> list[str]:
        verdicts = self._table["verdict"]
        failed, open_ = (list(verdicts.index[verdicts == word]) for word in ("fail", "undecided"))
        answer = f"FAILED: {listed(failed)}" if failed else f"UNDECIDED: {listed(open_)}" if open_ else "PASSED"
        return [f"{answer} ({plural(len(verdicts), 'check')})", self._subject]
