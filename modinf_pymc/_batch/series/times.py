"""A column of times, and the step from one time to the next."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from modinf_pymc._data.dates import column_spellings, date_readings, only_reading
from modinf_pymc._data.table import Table
from modinf_pymc.errors import DataError

DAY = 86_400.0  # seconds
_MONTH = 30.44 * DAY
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EPOCH = pd.Timestamp(0)
_FEWEST_WEEKS = 3  # without some day of the week, after which it counts as closed
ROUNDING = 0.01  # of a step, by which a time that was written with few digits may be off


def _seconds(dates: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray((dates - _EPOCH) / pd.Timedelta(seconds=1))


@dataclass(frozen=True, eq=False)
class Times:
    """`values` are numbers, or for `dates` the seconds since 1970. A missing time is NaN."""

    values: np.ndarray
    dates: pd.DatetimeIndex | None = None
    local: np.ndarray | None = None  # the seconds as the clock showed them, where the dates have a time zone

    def take(self, index: np.ndarray) -> "Times":
        """Give the times at these positions."""
        return Times(*(None if own is None else own[index] for own in (self.values, self.dates, self.local)))  # type: ignore[arg-type]

    def distinct(self) -> "Times":
        """Give each time once, in order."""
        values, first = np.unique(self.values, return_index=True)
        return self.take(first[~np.isnan(values)])

    @property
    def on_the_clock(self) -> np.ndarray:
        """The values without time zones, so that every day has 24 hours."""
        return self.values if self.local is None else self.local


def _dates(table: Table, name: str) -> Times:
    column = table.columns[name]
    if not pd.notna(column).any():
        return Times(np.full(len(table), np.nan))
    wording = {"subject": f"Column {name!r}", "advice": "Times must be numbers, or dates such as 2025-01-31."}
    readings = date_readings(np.asarray(column), column_spellings(column), local=False, **wording)
    dates = only_reading(readings, np.asarray(column), **wording)
    if dates.tz is None:
        return Times(_seconds(dates), dates)
    local, *_ = date_readings(np.asarray(column), column_spellings(column), local=True, **wording).values()
    return Times(_seconds(dates.tz_convert(None)), dates, _seconds(local))


def read_times(table: Table, name: str) -> Times:
    """Read a column of numbers or dates. Whole numbers such as 20250131 are dates."""
    if pd.api.types.infer_dtype(table.columns[name]) not in ("integer", "floating", "mixed-integer-float"):
        return _dates(table, name)
    values = table.numbers(name)
    if np.isinf(values).any():
        table.refuse(name, np.isinf(values), "a time must be finite")
    if not ((values < 1800_00_00) | (values > 2200_00_00)).any():
        with suppress(DataError):
            return _dates(table, name)
    is_month = (values > 1900_00) & (values < 2100_00) & np.isin(values % 100, range(1, 13))
    if is_month.any() and (is_month | np.isnan(values)).all():
        table.refuse(name, is_month, "as numbers, such months have uneven steps. Write them as in 2025-12")
    return Times(values)


def check_times(tables: Iterable[Table], name: str) -> None:
    """Raise if no group's times can be read."""
    errors: list[DataError] = []
    for table in tables:
        try:
            read_times(table, name)
            return
        except DataError as error:
            errors = errors or [error]
    raise errors[0] if errors else DataError("The data has no rows.")


@dataclass(frozen=True)
class Step:
    """`size` of a `unit`: a ``number``, a ``second``, a ``day``, a ``month`` or a ``month end``."""

    unit: str
    size: float
    closed: tuple[int, ...] = ()  # the days of the week that a daily series never has

    @property
    def season(self) -> int:
        """The steps in a day of hours, a week of days, or a year of weeks or months; otherwise 1."""
        cycle = {"second": DAY, "day": 364.0 if self.size % 7 == 0 else 7.0, "number": self.size}.get(self.unit, 12.0)
        return int(cycle // self.size) if cycle % self.size == 0 else 1

    def positions(self, times: Times) -> np.ndarray:
        """Count steps, from any start."""
        if self.unit.startswith("month") and times.dates is not None:
            return np.asarray(12 * times.dates.year + times.dates.month) / self.size
        return (times.on_the_clock // DAY if self.unit == "day" else times.values) / self.size

    def following(self, times: Times, count: int) -> pd.Index:
        """Give the times that come after the last of some distinct ones."""
        ahead = np.arange(1, count + 1)
        if times.dates is None:
            found = np.round(times.values[-1] + self.size * ahead, 9)
            return pd.Index(found.astype(np.int64) if (found % 1 == 0).all() else found)
        last, size = times.dates[-1], int(self.size)
        if self.unit == "second":
            return last + pd.to_timedelta(self.size * ahead, "s")
        if self.unit == "day":
            days = last.tz_localize(None) + pd.to_timedelta(size * np.arange(1, 7 * count + 1), "D")
            days = days[~np.isin(days.day_of_week, self.closed)][:count]
            return days.tz_localize(last.tz, ambiguous=np.ones(count, bool), nonexistent="shift_forward")
        if self.unit == "month end":
            return pd.DatetimeIndex([last + pd.offsets.MonthEnd(size * k) for k in ahead.tolist()])
        return pd.DatetimeIndex([last + pd.DateOffset(months=size * k) for k in ahead.tolist()])


def _usual_gap(values: np.ndarray) -> float | None:
    """Give the shortest gap, if it is that of a third of all the gaps and they are all multiples of it."""
    gaps = np.diff(values)
    if not (shortest := float(f"{gaps.min():.6g}" if gaps.min() % 1 else gaps.min())) > 0:
        return None
    multiples = gaps / shortest
    is_regular = np.abs(multiples - multiples.round()).max() < ROUNDING and 3 * (multiples < 1.5).sum() >= len(gaps)
    return shortest if is_regular else None


def _unrounded(gap: float) -> float:
    """Take 0.0833333 for a twelfth, as of a year, so that twelve such steps make a whole number."""
    parts = max(round(1 / gap), 1)
    return 1 / parts if parts <= 366 and abs(gap * parts - 1) < 1e-5 else gap


def step_of(times: Times) -> Step | None:
    """Find the step of distinct times, some of which may be absent. Fewer than three show none."""
    if len(times.values) < 3:
        return None
    if (dates := times.dates) is None:
        return Step("number", _unrounded(gap)) if (gap := _usual_gap(times.values)) else None
    clock = times.on_the_clock
    if np.diff(clock).min() >= 28 * DAY and (dates.is_month_end.all() or dates.day.nunique() == 1):
        gap = _usual_gap(np.round((clock - clock[0]) / _MONTH))
        return Step("month end" if dates.is_month_end.all() else "month", gap) if gap else None
    if (gap := _usual_gap(clock)) and gap % DAY == 0:
        can_tell = gap == DAY and clock[-1] - clock[0] >= 7 * _FEWEST_WEEKS * DAY
        counts = np.bincount(dates.day_of_week, minlength=len(_WEEKDAYS))
        is_full = counts[counts > 0].min() >= 0.8 * (clock[-1] - clock[0]) // (7 * DAY)  # so no chance gaps
        return Step("day", gap / DAY, tuple(np.flatnonzero(counts == 0).tolist()) if can_tell and is_full else ())
    return Step("second", gap) if (gap := _usual_gap(times.values)) else None


def commonest(steps: Iterable[Step | None]) -> Step | None:
    """Give the step that most series have, which serves those that are too short to show their own."""
    return next((step for step, _ in Counter(filter(None, steps)).most_common(1)), None)
