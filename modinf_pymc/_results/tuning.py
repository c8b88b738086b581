"""A penalty chosen by validation."""

from dataclasses import dataclass

import pandas as pd

from modinf_pymc._results.base import Result
from modinf_pymc._results.estimate import Estimate


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Result):
    """The result of `tune_penalty`.

    Attributes
    ----------
    best : float
        The penalty with the highest held-out log density.
    table : pandas.DataFrame
        By penalty: ``elpd_kfold`` and ``elpd_kfold_se``; ``difference`` from the best and its paired
        ``difference_se``; and the held-out ``squared_error`` and ``error_rate``.
    estimate : Estimate
        The fit to all rows with the best penalty.

    Examples
    --------
    >>> data = {"x": range(8), "y": [0.1, 0.9, 2.2, 2.8, 4.1, 5.2, 5.8, 7.1]}
    >>> model = mi.Model("normal", "y ~ x", fixed={"sigma": 1})
    >>> mi.tune_penalty(model, data, penalties=[0, 100], folds=4, seed=1).best
    0.0
    """

    best: float
    estimate: Estimate
    _table: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The scores."""
        return self._table.copy()

    def summary(self) -> pd.DataFrame:
        """Give the scores."""
        return self.table

    def _headline(self) -> list[str]:
        table = self._table
        close = table.index[table["difference"].abs() <= 2 * table["difference_se"]]
        lines = [f"Best penalty: {self.best:g} ({self.estimate._subject()})"]
        if len(close) > 1:
            lines.append(f"Penalties from {close.min():g} to {close.max():g} are within noise of it.")
        return lines

    def _shown(self) -> pd.DataFrame:
        return self._table.dropna(axis=1, how="all")
