"""Predictions as rows of a table, made so that a row which cannot be predicted spoils no other."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._batch.forecasts.kept import kept_forecasts
from modinf_pymc._batch.groups.fits import Failure, attempt
from modinf_pymc._batch.groups.keys import Groups, key_texts, on_their_own
from modinf_pymc._calls import share
from modinf_pymc._data.table import OR_DROP, Table
from modinf_pymc._diagnostics import Diagnostics, gravest
from modinf_pymc._inference.predict import check_uncertainty, new_rows, predict
from modinf_pymc._results.fit import Fit
from modinf_pymc._results.predictive import Predictive, predicted_by
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import SpecError

QUANTILES = (0.025, 0.5, 0.975)
KEPT = ""  # among a forecast's columns, what the monitor needs of each row
AVERAGE = "average"  # in the column `model`
UNKNOWN_GROUP = Failure("DataError", "The data has no group with this row's key, so there is no fit to predict from.")
EMPTY_KEY = Failure("DataError", "This row has an empty group key.")

type Forecast = dict[str, list[Any]]  # columns by name, with an entry for each of one group's new rows


@dataclass(frozen=True)
class Forecasting:
    """What to predict, and from which fits."""

    quantiles: tuple[float, ...] = QUANTILES
    uncertainty: bool | None = None
    method: str = "ml"
    criterion: str | None = None
    average: bool = False
    time: str | None = None  # the column that makes the rows a series, whose forecasts are kept for the monitor
    horizon: int | None = None
    total: bool = False

    @property
    def numbers(self) -> list[str]:
        """The columns of numbers that every table of predictions has."""
        return ["mean", "sd", *(f"q{level}" for level in self.quantiles)]

    def __post_init__(self) -> None:
        check_uncertainty(self.uncertainty)

    def check_names(self, columns: Iterable[str], further: Iterable[str] = ()) -> None:
        """Refuse new rows that have a column of the same name as one that is added to them."""
        if taken := [name for name in columns if name in ("model", *self.numbers, *further, "status", "notes")]:
            raise SpecError(f"The predictions have their own column {taken[0]!r}. Rename the one in the new data.")


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict. `strays` has, by position and column, why a cell is unusable."""

    table: Table
    strays: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    time: str | None = None  # a column that must be usable although no model may read it

    def take(self, index: np.ndarray) -> "NewRows":
        """Give the rows at these positions."""
        strays = {i: self.strays[row] for i, row in enumerate(index.tolist()) if row in self.strays}
        return NewRows(on_their_own(self.table.take(index)), strays, self.time)


def checked_quantiles(levels: Any) -> tuple[float, ...]:
    """Check one level or several, and drop repeats."""
    return tuple(dict.fromkeys(share(level, "A quantile") for level in np.ravel(np.asarray(levels, dtype=object))))


def rows_by_key(groups: Groups) -> dict[tuple[str, ...], np.ndarray]:
    """Give the positions of each group's rows."""
    return {key: groups.rows(range(i, i + 1)) for i, key in enumerate(key_texts(groups.keys))}


def refused(model: str | None, size: int, failure: Failure) -> Forecast:
    """Give rows that say why they have no prediction."""
    return {"model": [model] * size, "status": ["failed"] * size, "notes": [failure.notes] * size}


def fits_in(result: Fit) -> list[Any]:
    """Give the fits that a result predicts with."""
    return [fit for _, fit in result._weighted_fits]


def _unusable(result: Fit, new: NewRows) -> dict[int, Failure]:
    """Find the rows that the models cannot read, by halving the table until each stands alone."""
    bounds, found = [fit._bound for fit in fits_in(result)], {}
    for row, cells in new.strays.items():
        for name, reason in cells.items():
            if name == new.time or any(name in bound.predictor_columns for bound in bounds):
                found[row] = Failure("DataError", reason)
    waiting = [np.setdiff1d(np.arange(len(new.table)), list(found))]
    while waiting:
        if not len(index := waiting.pop()):
            continue
        outcome = attempt(new_rows, bounds, new.take(index).table, "error")
        if isinstance(outcome, Failure) and len(index) > 1:
            waiting += np.array_split(index, 2)
        elif isinstance(outcome, Failure):
            found[int(index[0])] = replace(outcome, reason=outcome.reason.replace(OR_DROP, ""))
    return found


def _label_column(label: Any) -> str:
    """Name a label's probability. 1.0 among the fractions of one group is the 1 of another."""
    return f"p[{int(label) if isinstance(label, float) and label.is_integer() else label}]"


def _quantile(level: float, predicted: WeightedDistributions) -> np.ndarray:
    return predicted.for_intervals.quantile(level)


def _numbers(predictive: Predictive, options: Forecasting) -> dict[str, np.ndarray]:
    """Give the mean, spread and quantiles: of each column for a vector, and with each probability for labels."""
    weighted, found = predicted_by(predictive)[0], {}
    if weighted.labels is not None:
        found = {_label_column(label): own.to_numpy() for label, own in weighted.label_probabilities().items()}
        if weighted.labels.dtype.kind not in "biuf":
            return found
    sd = weighted.by_column(lambda own: np.sqrt(own.for_intervals.variance()))
    quantiles = [weighted.by_column(partial(_quantile, level)) for level in options.quantiles]
    values = [predictive.mean(), np.where(np.isfinite(sd), sd, np.nan), *quantiles]
    for name, own in zip(options.numbers, values, strict=True):
        if weighted.columns:
            found |= {f"{name}[{column}]": own[:, i] for i, column in enumerate(weighted.columns)}
        else:
            found[name] = own
    return found


def _predicted(result: Fit, table: Table, options: Forecasting, seed: int) -> tuple[dict[str, Any], Diagnostics]:
    predictive = predict(result, table, uncertainty=options.uncertainty, seed=seed)
    # The predictive's notes refer to those of such fits, which the reader of a table does not have at hand.
    reasons = [note for fit in fits_in(result) if fit.status != "ok" for note in fit._diagnostics]
    kept = {KEPT: kept_forecasts(predictive, table, options.time)} if options.time else {}
    return _numbers(predictive, options) | kept, tuple(dict.fromkeys([*predictive._diagnostics, *reasons]))


def over_usable_rows[T](
    result: Fit, new: NewRows, work: Callable[[Table, np.ndarray], T]
) -> tuple[T | Failure | None, np.ndarray, dict[int, Failure]]:
    """Do `work` on the rows that a fit can read, if any. Give its result, their positions, and the others' reasons."""
    usable = np.arange(len(new.table))
    found = None if new.strays else attempt(work, new.table, usable)
    if found is not None and not isinstance(found, Failure):
        return found, usable, {}
    reasons = _unusable(result, new)
    usable = np.setdiff1d(usable, list(reasons))
    return attempt(work, new.take(usable).table, usable) if len(usable) else None, usable, reasons


def forecast(model: str | None, result: Fit | Failure, new: NewRows, how: Forecasting, seed: int) -> Forecast:
    """Predict one group's new rows. Their status is the fit's, or ``failed``."""
    size = len(new.table)
    if isinstance(result, Failure):
        return refused(model, size, replace(result, reason=f"This group has no fit. {result.reason}"))
    found, usable, reasons = over_usable_rows(result, new, lambda table, _: _predicted(result, table, how, seed))
    found = found or ({}, ())
    numbers: dict[str, Any]
    if isinstance(found, Failure):
        (numbers, notes), status = ({}, found.notes), "failed"
    else:
        (numbers, notes), status = found, gravest(fit.status for fit in fits_in(result))
    columns: Forecast = {"model": [model] * size}
    for name, values in numbers.items():
        spread = np.full(size, np.nan, object if name == KEPT else float)
        spread[usable] = values
        columns[name] = spread.tolist()
    shown = [values for name, values in numbers.items() if name != KEPT]
    undefined = set(usable[np.isnan(shown).all(axis=0)].tolist()) if shown else set()
    columns["status"] = ["failed" if row in reasons or row in undefined else status for row in range(size)]
    return columns | {"notes": [reasons[row].notes if row in reasons else notes for row in range(size)]}
