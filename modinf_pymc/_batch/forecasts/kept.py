"""What is kept of a forecast, so that it can be scored when its row arrives, whatever has become of its fit."""

import base64
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from modinf_pymc._batch.series.tabulated import Tabulated, tabulate
from modinf_pymc._batch.series.times import read_times
from modinf_pymc._data.table import Table
from modinf_pymc._results.predictive import Predictive, predicted_by
from modinf_pymc._results.weighted import WeightedDistributions

PATHS = 400


@dataclass(frozen=True, eq=False)
class Kept:
    """`inflation` is the variance of the sum of the normal scores up to this row, over what independent ones have."""

    mean: float
    lower: float
    upper: float
    inflation: float
    distribution: Tabulated

    def to_text(self) -> str:
        """Pack it."""
        numbers = np.array([self.mean, self.lower, self.upper, self.inflation], "<f8")
        return base64.b64encode(numbers.tobytes() + self.distribution.to_bytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> "Kept":
        """Undo `to_text`."""
        content = base64.b64decode(text)
        mean, lower, upper, inflation = np.frombuffer(content, "<f8", 4).tolist()
        return cls(mean, lower, upper, inflation, Tabulated.from_bytes(content[32:]))


def _inflations(predicted: WeightedDistributions, order: np.ndarray) -> np.ndarray:
    """Rows from one fit err together, through its parameters and any autoregression. Measure that on joint draws."""
    found = np.ones(len(order))
    if len(order) > 1:
        paths = np.nan_to_num(predicted.without_pymc().draws(PATHS, np.random.default_rng(0)))
        scores = np.nan_to_num(stats.zscore(special.ndtri((stats.rankdata(paths[:, order], axis=0) - 0.5) / PATHS)))
        found[order] = np.maximum(scores.cumsum(axis=1).var(axis=0) / np.arange(1, len(order) + 1), 1.0)
    return found


def kept_forecasts(predictive: Predictive, table: Table, time: str) -> np.ndarray:
    """Give the text of each row's `Kept`, or None where it has no forecast."""
    predicted = predicted_by(predictive)[0].for_intervals
    inflations = _inflations(predicted, np.argsort(read_times(table, time).values))
    rows = zip(predictive.mean(), predicted.quantile(0.025), predicted.quantile(0.975), inflations, strict=True)
    found = [own and Kept(*row, own).to_text() for row, own in zip(rows, tabulate(predicted), strict=True)]
    return np.array(found, object)
