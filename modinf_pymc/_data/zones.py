"""The time zone of a model's training rows, in which its new rows are read too.

A zone is plain data, as saved files hold it: a name such as ``Europe/Paris``, or, where the rows give only their
offsets from UTC, each offset in `seconds` with the time in UTC `since` which it held.
"""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc.errors import DataError

type Zone = str | dict[str, list[Any]]


def learn_zone(dates: pd.DatetimeIndex, clock: pd.DatetimeIndex) -> Zone:
    """Find the zone of some `dates`, given what the `clock` showed at each."""
    name = getattr(dates.tz, "key", None) or getattr(dates.tz, "zone", None)  # from zoneinfo, or from pytz
    if name:
        return name
    utc = dates.tz_convert(None)
    offsets = pd.Series((clock - utc).total_seconds(), utc).sort_index(kind="stable")
    changes = offsets[offsets != offsets.shift()]
    return {"since": changes.index.tolist(), "seconds": changes.tolist()}


def _offsets(zone: dict[str, list[Any]], times: pd.DatetimeIndex, *, on_clock: bool) -> pd.TimedeltaIndex:
    """Give the offset in force at each time. The first and the last hold beyond the training rows."""
    offsets = pd.to_timedelta(zone["seconds"], unit="s")
    since = pd.DatetimeIndex(zone["since"])
    starts = since + offsets if on_clock else since
    return offsets[np.maximum(np.searchsorted(starts.to_numpy(), times.to_numpy(), "right") - 1, 0)]


def clock_in(zone: Zone, dates: pd.DatetimeIndex, written: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Give what the zone's clock shows at some `dates`. A time `written` with one of the zone's offsets shows it."""
    if isinstance(zone, str):
        return dates.tz_convert(zone).tz_localize(None)
    utc = dates.tz_convert(None)
    seconds = (written - utc).total_seconds()
    is_local = seconds.isin(zone["seconds"]) & (seconds != 0)  # UTC is also how times from anywhere are passed on
    return written.where(is_local, utc + _offsets(zone, utc, on_clock=False))


def instants_in(zone: Zone, clock: pd.DatetimeIndex, subject: str) -> pd.DatetimeIndex:
    """Give the instants at which the zone's clock shows these times."""
    if not isinstance(zone, str):
        return (clock - _offsets(zone, clock, on_clock=True)).tz_localize("UTC")
    dates = clock.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if (unclear := dates.isna() & clock.notna()).any():
        raise DataError(
            f"{subject} has {clock[unclear][0]}, which the clocks of {zone} skip or show twice. "
            "Give it with its offset from UTC."
        )
    return dates
