"""A penalty chosen by validation, or a prior chosen by its evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from modinf_pymc._diagnostics import gravest, plural
from modinf_pymc._results.base import Result
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._spec.model import Model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Result):
    """The result of `tune_penalty` or `tune_prior`.

    Attributes
    ----------
    best : float or dict
        The penalty with the highest held-out log density, or by name the numbers with the highest evidence.
    table : pandas.DataFrame
        By penalty: ``elpd_kfold`` and ``elpd_kfold_se``; ``difference`` from the best and its paired
        ``difference_se``; and the held-out ``squared_error`` and ``error_rate``. For a prior, each ``estimate``.
    status : str
        As for an estimate. A prior that pools the groups completely is at the ``boundary``.
    estimate : Estimate
        For a penalty: the fit to all rows with the best one.
    path : pandas.DataFrame
        For a penalty: the parameters of the fit to all rows, by penalty.
    log_evidence : float
        For a prior: the highest, summed over any groups.
    model : Model
        For a prior: the spec with the numbers filled in.

    Examples
    --------
    >>> data = {"x": range(8), "y": [0.1, 0.9, 2.2, 2.8, 4.1, 5.2, 5.8, 7.1]}
    >>> model = mi.Model("normal", "y ~ x", fixed={"sigma": 1})
    >>> mi.tune_penalty(model, data, penalties=[0, 100], folds=4, seed=1).best
    0.0
    """

    _table: pd.DataFrame

    @property
    def status(self) -> str:
        """The gravest that any of the diagnostics gives."""
        return gravest(own.status for own in self._diagnostics)

    @property
    def table(self) -> pd.DataFrame:
        """The scores."""
        return self._table.copy()

    def summary(self) -> pd.DataFrame:
        """Give the scores."""
        return self.table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenaltyTuning(Tuning):
    """The result of `tune_penalty`."""

    best: float
    estimate: Estimate
    _path: pd.DataFrame

    @property
    def path(self) -> pd.DataFrame:
        """The estimates under each penalty."""
        return self._path.copy()

    def _headline(self) -> list[str]:
        table = self._table
        close = table.index[table["difference"].abs() <= 2 * table["difference_se"]]
        lines = [f"Best penalty: {self.best:g} ({self.estimate._subject()})"]
        if len(close) > 1:
            lines.append(f"Penalties from {close.min():g} to {close.max():g} are within noise of it.")
        return lines

    def _shown(self) -> pd.DataFrame:
        table = self._table.dropna(axis=1, how="all")
        return table[((table.reset_index().index % (len(table) // 20 + 1)) == 0) | (table.index == self.best)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PriorTuning(Tuning):
    """The result of `tune_prior`. `_curves` has the ``log_evidence`` at other values of each name, the rest held."""

    model: Model
    log_evidence: float
    n_groups: int
    integration: str
    _curves: pd.DataFrame
    _provenance: Mapping[str, Any]

    @property
    def best(self) -> dict[str, float]:
        """The numbers by name."""
        return self._table["estimate"].to_dict()

    def _headline(self) -> list[str]:
        groups = f", {plural(self.n_groups, 'group')}" if self.n_groups > 1 else ""
        return [
            f"Prior with the highest evidence ({self.model.family}{groups}): {self.status}",
            f"log evidence {self.log_evidence:.4f} ({self.integration})",
        ]
