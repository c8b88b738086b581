"""One group's rows as a time series, with its rolling origins."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modinf_pymc._batch.series.naive import Naive, seasonal_naive
from modinf_pymc._batch.series.outcome import Outcome
from modinf_pymc._batch.series.times import Step, Times, read_times, step_of
from modinf_pymc._data.table import OR_DROP, Table


class Window(NamedTuple):
    """`origin` is the first time that is forecast. The rows are positions: all before it, and those to forecast."""

    origin: float
    training: np.ndarray
    test: np.ndarray


def origins_among(distinct: np.ndarray, horizon: int, origins: int) -> np.ndarray:
    """Give the positions of the origins among some distinct times. Each has a time before it."""
    return np.arange(len(distinct) - horizon, 0, -horizon)[:origins][::-1]


@dataclass(frozen=True, eq=False)
class Series:
    """The rows, with the time and the response `y` of each."""

    table: Table
    times: Times
    y: np.ndarray
    discrete: bool

    @classmethod
    def of(cls, table: Table, time: str, outcome: Outcome, missing: str) -> "Series":
        """Read a group's rows."""
        times = read_times(table, time)
        if (untimed := np.isnan(times.values)).any() and missing == "error":
            table.refuse(time, untimed, f"every row needs a time. Fill it in{OR_DROP}")
        table = table.take(kept := np.flatnonzero(~untimed))
        return cls(table, times.take(kept), outcome.values(table), outcome.discrete)

    @cached_property
    def distinct(self) -> Times:
        """Each time once, in order."""
        return self.times.distinct()

    @cached_property
    def step(self) -> Step | None:
        """The step between its times, if they are regular."""
        return step_of(self.distinct)

    def windows(self, horizon: int, origins: int) -> list[Window]:
        """Give the origins from the earliest on. The last forecast ends at the last time."""
        distinct, values, found = self.distinct.values, self.times.values, []
        for i in origins_among(distinct, horizon, origins):
            is_later, is_within = values >= distinct[i], values <= distinct[i + horizon - 1]
            found.append(Window(float(distinct[i]), np.flatnonzero(~is_later), np.flatnonzero(is_later & is_within)))
        return found

    def naive(self, training: np.ndarray, ahead: Times, season: int | None) -> Naive:
        """Forecast some later times from the `training` rows. Times without a regular step count one step each."""
        past = self.times.take(training)
        if self.step:
            positions = self.step.positions(past), self.step.positions(ahead)
        else:
            known = np.unique(np.append(past.values, ahead.values))
            positions = np.searchsorted(known, past.values), np.searchsorted(known, ahead.values)
        season = season or (self.step.season if self.step else 1)
        return seasonal_naive(positions[0], self.y[training], positions[1], season, discrete=self.discrete)
