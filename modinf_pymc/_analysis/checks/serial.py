"""The check for serial correlation: which time to follow, and the correlation of successive residuals along it."""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.checks.covariates import Covariate, covariates_of
from modinf_pymc._analysis.checks.statistics import Datasets, Statistic
from modinf_pymc._analysis.quantities.columns import group_codes, training_column
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.dates import column_spellings, date_readings, only_reading
from modinf_pymc._data.table import Table
from modinf_pymc._spec.syntax import quoted
from modinf_pymc.errors import DataError

FEWEST_PAIRS = 8
_TIME = re.compile(
    r"(?:^|[\W_])(?:t|time|timestamp|date|year|yr|quarter|month|week|day|hour|minute|period|trend)s?(?:$|[\W_\d])", re.I
)


def _successive(time: np.ndarray, series: np.ndarray) -> np.ndarray | None:
    """Give the rows that follow each other, as earlier ones over later ones. Give None if a series repeats a time."""
    order = np.lexsort((time, series))
    is_same = np.diff(series[order]) == 0
    return None if (is_same & (np.diff(time[order]) == 0)).any() else np.array([order[:-1], order[1:]])[:, is_same]


def _correlation(pairs: np.ndarray, sets: Datasets) -> np.ndarray:
    scores = (
        np.stack([own.locations for own in sets.margins], axis=2)
        if sets.distribution.columns
        else sets.locations[..., None]
    )
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.nan_to_num((centred[:, pairs[0]] * centred[:, pairs[1]]).sum(axis=(1, 2)) / (centred**2).sum(axis=(1, 2)))


def _along(name: str, time: np.ndarray, candidates: dict[str, np.ndarray]) -> Statistic | None:
    """Follow a time within the first of the `candidates` for its series that has each time once."""
    for by, series in candidates.items():
        if (pairs := _successive(time, series)) is not None and pairs.shape[1] >= FEWEST_PAIRS:
            term = f"ar({quoted(name)}{f', by={quoted(by)}' if by else ''})"
            along = Covariate(name, name, term, time, is_category=False)
            return Statistic(
                f"serial correlation along {name}", "serial", partial(_correlation, pairs), True, along, is_normal=True
            )
    return None


def _as_time(table: Table) -> np.ndarray:
    ((name, column),) = table.columns.items()
    if table.is_numeric(name):
        return table.finite(name)
    values = np.asarray(column)
    wording: dict[str, Any] = {"subject": f"Column {name!r}", "advice": "Write the dates as 2022-01-31."}
    dates = only_reading(date_readings(values, column_spellings(column), **wording), values, **wording)
    return pd.factorize(dates, sort=True)[0]


def _is_time(covariate: Covariate) -> bool:
    return not covariate.is_category and (covariate.is_of_date or bool(_TIME.search(covariate.column)))


def serial_statistics(bound: BoundModel, time: Any, by: Any) -> list[Statistic]:
    """Follow the `time` that the user names, or else that of the autoregression, or each among the predictors."""
    covariates, term = covariates_of(bound), bound.learnt.serial
    candidates = {"": np.zeros(len(bound.table), int)} | {
        own.column: own.values for own in covariates if own.is_category
    }
    if by is not None:
        table = training_column(bound, by, "by")
        candidates = dict.fromkeys(table.columns, group_codes(table)[0])
    if time is not None:
        table = training_column(bound, time, "time")
        (name,) = table.columns
        if (found := _along(name, _as_time(table), candidates)) is None:
            raise DataError(
                f"The check along {name!r} needs {FEWEST_PAIRS + 1} times or more, and each just once in a series. "
                "Name the column that tells series apart in by."
            )
        return [found]
    if term is not None:
        rows = bound.spec_design.rows
        times, candidates = {term.by[0]: rows.serial("time")}, {"".join(term.by[1:]): rows.serial("series")}
    else:
        dated = {own.column for own in covariates if own.is_of_date}
        times = {
            name: _as_time(training_column(bound, name, "time"))
            for name in sorted(dated - {own.column for own in covariates if _is_time(own)})
        }
        times |= {own.column: own.values for own in covariates if _is_time(own)}
    return [found for name, own in times.items() if (found := _along(name, own, candidates))]
