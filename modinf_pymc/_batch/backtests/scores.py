"""The scores of forecasts against the rows that they were of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._batch.forecasts.forecast import NewRows, over_usable_rows
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._batch.series.naive import Naive
from modinf_pymc._batch.series.tabulated import tabulate
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import as_text
from modinf_pymc._inference.predict import predict
from modinf_pymc._results.fit import Fit
from modinf_pymc._results.predictive import predicted_by

SCORE_NAMES = ("log_score", "crps", "mae", "coverage")
LEVELS = (0.025, 0.5, 0.975)


def _rows(y: np.ndarray, log_score: np.ndarray, crps: Any, quantiles: list[np.ndarray]) -> np.ndarray:
    lower, median, upper = quantiles
    found = np.column_stack([log_score, crps, np.abs(y - median), (lower <= y) & (y <= upper)])
    return np.where(np.isnan(found[:, 1:]).any(axis=1, keepdims=True), np.nan, found)


def naive_scores(naive: Naive, y: np.ndarray) -> np.ndarray:
    """Give a row of the `SCORE_NAMES` for each value."""
    return _rows(y, naive.logprob(y), naive.crps(y), [naive.quantile(level) for level in LEVELS])


@dataclass
class Scored:
    """One model on one series: a row of the `SCORE_NAMES` for each of its rows, which is NaN without a forecast."""

    rows: np.ndarray
    reasons: list[str] = field(default_factory=list)  # why some have none
    doubtful: bool = False

    @property
    def is_scored(self) -> np.ndarray:
        """Marks the rows that have scores."""
        return ~np.isnan(self.rows[:, 1])

    def fail(self, failure: Failure) -> None:
        """Record why some rows have no forecast."""
        self.reasons.append(failure.reason)
        self.doubtful |= not failure.ours

    def add(self, fit: Fit, table: Table, index: np.ndarray, y: np.ndarray, seed: int, *, plug_in: bool) -> None:
        """Forecast and score the rows of `table` at the positions `index`."""

        def scores(rows: Table, usable: np.ndarray) -> np.ndarray:
            predictive, seen = predict(fit, rows, uncertainty=False if plug_in else None, seed=seed), y[index[usable]]
            predicted = predicted_by(predictive)[0].for_intervals
            crps = [own.crps(value) if own else np.nan for own, value in zip(tabulate(predicted), seen, strict=True)]
            quantiles = [predicted.quantile(level) for level in LEVELS]
            if np.isnan(crps).any():
                self.reasons.append(as_text(predictive._diagnostics))
            return _rows(seen, predicted.logprob(seen, np.arange(len(seen))), crps, quantiles)

        found, usable, reasons = over_usable_rows(fit, NewRows(table.take(index)), scores)
        for failure in list(reasons.values())[:1]:
            self.fail(failure)
        if isinstance(found, Failure):
            self.fail(found)
        elif found is not None:
            self.rows[index[usable]] = found
