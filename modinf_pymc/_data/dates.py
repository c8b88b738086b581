"""Dates from a column of dates, or of text in one spelling. pandas reads them; we choose among the spellings."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from modinf_pymc._calls import quiet
from modinf_pymc._data.table import Column, Table, show
from modinf_pymc.errors import DataError

ISO = "ISO8601"  # pandas' name for 2022-01-31, with or without a time
_LONGEST_DATE = 64  # characters
_SHORT_COLUMN = 2000  # rows, up to which the readings of a column of text are cached
_ISO_DATE = re.compile(r"\d{4}-\d\d?(-\d\d?([T ][\d:.]+ ?(Z|[+-][\d:]+)?)?)?")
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
    with quiet():
        try:
            spelling = guess_datetime_format(full)
        except (ValueError, ArithmeticError):
            return None
    if spelling is None or not all(re.search(part, spelling) for part in ("%Y", "%[mbB]", "%d")):
        return None
    return spelling if full == morning else spelling.replace("%Y", "%y")


def _fits(text: str, spelling: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.datetime.strptime(text, spelling))
    return False


@lru_cache(maxsize=1024)
def _spellings(text: str) -> tuple[str, ...]:
    """List the spellings that a column may have, given one of its dates."""
    if len(text) > _LONGEST_DATE or not re.search(r"\d\d", text):
        return ()
    if _ISO_DATE.fullmatch(text):
        return (ISO,)
    if re.fullmatch(r"\d{8}", text):
        return ("%Y%m%d",)
    guess = _guess(text)
    if guess is None:
        return tuple(spelling for spelling in _MONTH_SPELLINGS if _fits(text, spelling))
    found = [guess, guess.replace("%B", "%b"), guess.replace("%b", "%B")]
    if numeric := re.match(r"%[dm](\W+)%[dm](\W+%[yY].*)", guess):
        found = [f"%d{numeric[1]}%m{numeric[2]}", f"%m{numeric[1]}%d{numeric[2]}"]
    if re.match("%[dm]-%[dm]-%y", guess):
        found.append("%y-%m-%d" + guess[len("%y-%m-%d") :])
    return tuple(dict.fromkeys(found))


def _read_text(texts: list[str], spelling: str) -> pd.DatetimeIndex:
    """Read text, with NaT where it does not fit. Offsets from UTC that differ are all brought to UTC."""
    # pandas takes "now" and "today" for dates whatever the format, and a bare year for an ISO date.
    plausible = _ISO_DATE.fullmatch if spelling == ISO else re.compile(r"\d").search
    texts = [text if plausible(text) else "" for text in texts]
    offsets = {text[len(_OFFSET.sub(r"\1", text)) :] for text in texts if text}
    return pd.DatetimeIndex(pd.to_datetime(texts, format=spelling, errors="coerce", utc=len(offsets) > 1))


def _text_readings(texts: list[str], spellings: Sequence[str], subject: str, advice: str) -> Readings:
    try:
        tried: Readings = {spelling: _read_text(texts, spelling) for spelling in spellings or _spellings(texts[0])}
    except (ValueError, re.error) as error:
        raise DataError(f"{subject} cannot be read as dates: {error}") from None
    if complete := {spelling: dates for spelling, dates in tried.items() if not dates.hasnans}:
        return complete
    if not spellings and all(dates.isna().all() for dates in tried.values()):
        raise DataError(f"{subject} has {texts[0]!r:.80}, which is not a date in a spelling that we know. {advice}")
    best = max(tried, key=lambda spelling: tried[spelling].notna().sum())
    stray = texts[int(tried[best].isna().argmax())]
    raise DataError(f"{subject} has {stray!r:.80}, which is not a date in the column's spelling, {best!r}.")


def is_date(value: object) -> bool:
    """Tell whether a value is a date, and not text."""
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def is_iso(value: object) -> bool:
    """Tell whether a value is text such as 2022-01-31."""
    return isinstance(value, str) and bool(_ISO_DATE.fullmatch(value))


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
        if not is_date(value):
            raise DataError(f"{subject} has {show(value):.80}, but it must be all dates, or all dates as text.")
        stamp = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
        stamps.append(stamp.tz_localize(None) if local else stamp)
    return pd.DatetimeIndex(pd.to_datetime(stamps, utc=len({str(stamp.tz) for stamp in stamps}) > 1))


def _as_on_the_clock(texts: list[str], spelling: str, dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Give the times that were written, without their offsets from UTC."""
    if dates.tz is None:
        return dates
    clock = [_OFFSET.sub(r"\1", text) for text in texts]
    return (dates if clock == texts else _read_text(clock, re.sub(" ?%z$", "", spelling))).tz_localize(None)


def _has_zone(value: object) -> bool:
    return bool(_OFFSET.search(value)) if isinstance(value, str) else getattr(value, "tzinfo", None) is not None


def _require_zones_throughout(values: Sequence[object], subject: str) -> None:
    """Refuse a time without a zone among times with one: pandas would take it for UTC."""
    examples = {_has_zone(value): value for value in values}
    if len(examples) > 1:
        raise DataError(
            f"{subject} has {show(examples[True])} with a time zone, and {show(examples[False])} without. "
            "Give all of them one, or none."
        )


def _are_plain_stamps(values: np.ndarray) -> bool:
    """Tell whether all are times without a zone, as from a datetime64 column."""
    return all(type(value) is pd.Timestamp and value.tzinfo is None for value in values)


def date_readings(
    values: np.ndarray, spellings: Sequence[str] = (), *, subject: str, advice: str, local: bool = False
) -> Readings:
    """Read a column in each of `spellings`, or of the usual ones, that fits all of it.

    With `local`, keep the times on the clock and drop their time zones.
    """
    if len(values) <= _SHORT_COLUMN and all(type(value) is str for value in values):
        return dict(_cached_readings(tuple(values), tuple(spellings), subject, advice, local))
    return _readings(values, spellings, subject, advice, local)


@lru_cache(maxsize=512)
def _cached_readings(
    texts: tuple[str, ...], spellings: tuple[str, ...], subject: str, advice: str, local: bool
) -> Readings:
    """Read a short column just once: the groups of a table, and the models of a group, tend to share their dates."""
    return _readings(np.array(texts, object), spellings, subject, advice, local)


def _readings(values: np.ndarray, spellings: Sequence[str], subject: str, advice: str, local: bool) -> Readings:
    codes, distinct = pd.factorize(np.asarray(values))
    if len(distinct) and _are_plain_stamps(distinct):
        return {None: pd.DatetimeIndex(distinct).take(codes, fill_value=pd.NaT)}
    written = [_as_text(value) for value in distinct]
    texts = [text for text in written if text is not None]
    readings: Readings
    if texts and len(texts) == len(written):
        readings = _text_readings(texts, spellings, subject, advice)
        if local:
            readings = {key: _as_on_the_clock(texts, str(key), dates) for key, dates in readings.items()}
    else:
        readings = {None: _from_objects(list(distinct), subject, local)}
    if any(dates.tz is not None for dates in readings.values()):
        _require_zones_throughout(list(distinct), subject)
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
    readings = date_readings(values, [format] if format else [], subject=subject, advice=advice)
    return only_reading(readings, values, subject=subject, advice=advice)


def fitting_spellings(values: np.ndarray) -> list[str]:
    """List the spellings in which all of a column's text is dates. There are none for any other column."""
    if len(values) and isinstance(values[0], str) and _spellings(" ".join(values[0].split())):
        with suppress(DataError):
            return [spelling for spelling in date_readings(values, subject="", advice="") if spelling]
    return []


def with_spellings(table: Table) -> Table:
    """Mark columns of text dates with their spelling, so that any rows taken from them are read as the whole is.

    The mark is the metadata of the column's dtype, which NumPy keeps through indexing and pickling.
    """
    marked = {}
    for name, column in table.columns.items():
        if isinstance(column, np.ndarray) and column.dtype == object and not column.dtype.metadata:
            first = next((value for value in column if isinstance(value, str)), "")
            if len(_spellings(first)) > 1 and (spellings := fitting_spellings(column[pd.notna(column)])):
                marked[name] = np.array(column.tolist(), np.dtype(object, metadata={"spellings": spellings}))
    return replace(table, columns={**table.columns, **marked}) if marked else table


def column_spellings(column: Column) -> list[str]:
    """Give the spellings of the whole column that these rows were taken from, where they are known."""
    if isinstance(column, pd.Categorical):
        return fitting_spellings(np.asarray(column.categories))
    return (column.dtype.metadata or {}).get("spellings", [])
