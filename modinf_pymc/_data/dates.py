"""Dates from a column of dates, or of text in one spelling. pandas reads them; we choose among the spellings."""

import datetime
import re
import warnings
from functools import lru_cache

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from modinf_pymc._data.table import show
from modinf_pymc.errors import DataError

ISO = "ISO8601"  # pandas' name for 2022-01-31, with or without a time
_LONGEST_DATE = 64  # characters
_ISO_START = re.compile(r"\d{4}-\d\d?(-\d\d?([T ][\d:.]+ ?(Z|[+-][\d:]+)?)?)?")
_SHORT_YEAR = re.compile(r"^((?:\d\d?[-/. ]+\w{1,9}|[A-Za-z]{3,9}[-/. ]+\d\d?)[-/., ]+)\d\d(?![\d:])")
_TWELVE_HOURS = re.compile(r"\d\d?(:\d\d(?::\d\d)? ?)[AP]M", re.IGNORECASE)
_OFFSET = re.compile(r"(?<=:\d\d)((?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$")
# The usual spellings that pandas' guess leaves out.
_MONTH_SPELLINGS = ("%b %Y", "%B %Y", "%b-%Y", "%B-%Y", "%Y %b", "%Y-%b", "%m/%Y", "%m-%Y", "%Y/%m")

type Readings = dict[str | None, pd.DatetimeIndex]  # by spelling, which is None for what was not text


def _guess(text: str) -> str | None:
    """Ask pandas for the spelling of one date. It knows neither two-digit years nor every hour with AM or PM."""
    morning = _TWELVE_HOURS.sub(r"10\1AM", text)
    full = _SHORT_YEAR.sub(r"\g<1>2024", morning)
    with warnings.catch_warnings(action="ignore"):
        try:
            spelling = guess_datetime_format(full)
        except (ValueError, ArithmeticError):
            return None
    if spelling is None or not all(re.search(part, spelling) for part in ("%Y", "%[mbB]", "%d")):
        return None
    return spelling if full == morning else spelling.replace("%Y", "%y")


@lru_cache(maxsize=1024)
def _spellings(text: str) -> tuple[str, ...]:
    """List the spellings that a column may have, given one of its dates."""
    if len(text) > _LONGEST_DATE or not re.search(r"\d\d", text):
        return ()
    if _ISO_START.fullmatch(text):
        return (ISO,)
    if re.fullmatch(r"\d{8}", text):
        return ("%Y%m%d",)
    guess = _guess(text)
    if guess is None:
        return _MONTH_SPELLINGS
    found = [guess, guess.replace("%B", "%b"), guess.replace("%b", "%B")]
    if numeric := re.match(r"%[dm](\W+)%[dm](\W+%[yY].*)", guess):
        found = [f"%d{numeric[1]}%m{numeric[2]}", f"%m{numeric[1]}%d{numeric[2]}"]
    if re.match("%[dm]-%[dm]-%y", guess):
        found.append("%y-%m-%d" + guess[len("%y-%m-%d") :])
    return tuple(dict.fromkeys(found))


def _read_text(texts: list[str], spelling: str) -> pd.DatetimeIndex:
    """Read text, with NaT where it does not fit. Offsets from UTC that differ are all brought to UTC."""
    # pandas takes "now" and "today" for dates, whatever the format.
    texts = [text if re.search(r"\d", text) else "" for text in texts]
    offsets = {text[len(_OFFSET.sub(r"\1", text)) :] for text in texts if text}
    return pd.DatetimeIndex(pd.to_datetime(texts, format=spelling, errors="coerce", utc=len(offsets) > 1))


def _text_readings(texts: list[str], subject: str, format: str | None) -> Readings:
    try:
        tried = {spelling: _read_text(texts, spelling) for spelling in ([format] if format else _spellings(texts[0]))}
    except (ValueError, re.error) as error:
        raise DataError(f"{subject} cannot be read as dates: {error}") from None
    if complete := {spelling: dates for spelling, dates in tried.items() if not dates.hasnans}:
        return dict(complete.items())
    best = max(tried, key=lambda spelling: tried[spelling].notna().sum(), default=None)
    if best is None or (format is None and tried[best].isna().all()):
        raise DataError(f"{subject} has {texts[0]!r:.80}, which is not a date in a known spelling, such as 2022-01-31.")
    stray = texts[int(tried[best].isna().argmax())]
    raise DataError(f"{subject} has {stray!r:.80}, which is not a date in the column's spelling, {best!r}.")


def _as_text(value: object) -> str | None:
    """Give text as it is, and a whole number such as 20220131 as its digits."""
    if isinstance(value, str):
        return " ".join(value.split())
    if isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value.is_integer()):
        return str(int(value))
    return None


def _from_objects(values: list[object], subject: str, local: bool) -> pd.DatetimeIndex:
    stamps = []
    for value in values:
        if not isinstance(value, datetime.date | np.datetime64 | pd.Period):
            raise DataError(f"{subject} has {show(value):.80}, but it must be all dates, or all dates as text.")
        stamp = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
        stamps.append(stamp.tz_localize(None) if local else stamp)
    return pd.DatetimeIndex(pd.to_datetime(stamps, utc=len({str(stamp.tz) for stamp in stamps}) > 1))


def date_readings(values: np.ndarray, *, subject: str, format: str | None = None, local: bool = False) -> Readings:
    """Read a column in every spelling that fits all of it. With `local`, keep clock times and drop time zones."""
    codes, distinct = pd.factorize(np.asarray(values))
    texts = [text for text in map(_as_text, distinct) if text is not None]
    readings: Readings
    if not texts or len(texts) < len(distinct):
        readings = {None: _from_objects([value for value in distinct if _as_text(value) is None], subject, local)}
        if texts:
            raise DataError(f"{subject} has {texts[0]!r:.80} among its dates. Make them all dates or all text.")
    else:
        readings = _text_readings(texts, subject, format)
        if local:
            clock = [_OFFSET.sub(r"\1", text) for text in texts]
            for spelling, dates in readings.items():
                written = dates if clock == texts else _read_text(clock, re.sub(" ?(%z|Z)$", "", str(spelling)))
                readings[spelling] = written.tz_localize(None)
    return {spelling: dates.take(codes, fill_value=pd.NaT) for spelling, dates in readings.items()}


def only_reading(readings: Readings, values: np.ndarray, *, subject: str, advice: str) -> pd.DatetimeIndex:
    """Give the dates on which all the readings agree, or refuse the column as ambiguous."""
    (spelling, dates), *others = readings.items()
    for other_spelling, other in others:
        if (differs := (dates != other) & dates.notna()).any():
            row = int(differs.argmax())
            raise DataError(
                f"{subject} is ambiguous: {show(values[row])} is {dates[row]:%d %B %Y} as {spelling!r}, "
                f"and {other[row]:%d %B %Y} as {other_spelling!r}. {advice}"
            )
    return dates


def parse_dates(values: np.ndarray, *, subject: str, advice: str, format: str | None = None) -> pd.DatetimeIndex:
    """Read dates, or text in one spelling for the whole column. Missing values give NaT.

    An error starts with `subject`, and ends with `advice` where the spelling is ambiguous.
    """
    return only_reading(date_readings(values, subject=subject, format=format), values, subject=subject, advice=advice)
