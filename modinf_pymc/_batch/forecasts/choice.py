"""Forecast a group from the models that a criterion prefers, or for a row that those cannot predict, the next best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.forecast import AVERAGE, Forecast, Forecasting, NewRows, forecast, refused
from modinf_pymc._batch.forecasts.totals import total, total_row
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._results.average import Average
from modinf_pymc._results.fit import Fit, ModelFit
from modinf_pymc._selection.criteria import all_criteria


def ranked_models(scores: pd.DataFrame, criterion: str) -> list[str]:
    """Name the models that have a score, from the best down. `scores` has a row for each, as in a comparison."""
    own = all_criteria()[criterion]
    merits = own.merits(scores[own.ranked_by].astype(float))
    return list(merits[merits > -np.inf].sort_values(ascending=False, kind="stable").index)


def _failed(found: Forecast) -> np.ndarray:
    return np.array(found["status"]) == "failed"


def _fill_in(
    found: Forecast, rows: np.ndarray, other: Forecast, remark: Diagnostic, *, keeps_reason: bool = True
) -> None:
    """Put in those of another forecast of some `rows` that it could make."""
    for i in np.flatnonzero(~_failed(other)):
        reason = found["notes"][rows[i]] if keeps_reason else ()
        for name, values in other.items():
            found.setdefault(name, [np.nan] * len(found["status"]))[rows[i]] = values[i]
        found["notes"][rows[i]] = (remark, *reason, *other["notes"][i])


@dataclass(frozen=True)
class Choice:
    """One group's models. `weights` are those above 0, and `fit_of` gives a fit when it is first needed."""

    names: Sequence[str]
    weights: Mapping[str, float]
    ranking: Sequence[str]
    fit_of: Callable[[str], ModelFit | Failure]
    how: Forecasting
    seed: int

    def _by_one(self, name: str, new: NewRows) -> Forecast:
        return forecast(name, self.fit_of(name), new, self.how, self.seed)

    def _weighted(self, names: Sequence[str]) -> tuple[str, Fit | Failure]:
        """Give the first model's fit, or the average of all, with its name."""
        if not self.how.average:
            return names[0], self.fit_of(names[0])
        whole = sum(self.weights[name] for name in names)
        weights, members = {name: self.weights[name] / whole for name in names}, {}
        for name, weight in weights.items():
            if isinstance(fit := self.fit_of(name), Failure):
                return AVERAGE, fit
            members[name] = (weight, fit)
        return AVERAGE, Average(by=str(self.how.criterion), _weights=weights, _members=members)

    def _by_weights(self, names: Sequence[str], new: NewRows) -> Forecast:
        return forecast(*self._weighted(names), new, self.how, self.seed)

    def _average_the_able(self, found: Forecast, new: NewRows) -> None:
        rows, names = np.flatnonzero(_failed(found)), np.array(list(self.weights))
        able = np.array([~_failed(self._by_one(name, new.take(rows))) for name in names.tolist()]).T
        for marks in np.unique(able[able.any(axis=1) & ~able.all(axis=1)], axis=0):
            own = rows[(able == marks).all(axis=1)]
            remark = diagnostic("left_out_of_average", models=", ".join(names[~marks]))
            _fill_in(found, own, self._by_weights(names[marks].tolist(), new.take(own)), remark)

    def _no_fit(self) -> Failure:
        told = [fit.reason for fit in map(self.fit_of, self.names) if isinstance(fit, Failure)]
        reason = told[0] if told else f"No model has a score on {self.how.criterion}."
        return Failure("FitError", f"This group has no fit. {reason}")

    def _without_scores(self, new: NewRows) -> Forecast:
        """A series that is too short to score is forecast by the first model of the `ranking` that can."""
        found = refused(None, len(new.table), self._no_fit())
        remark = diagnostic("unscored_choice", criterion=self.how.criterion)
        for name in self.ranking:
            if len(rows := np.flatnonzero(_failed(found))):
                _fill_in(found, rows, self._by_one(name, new.take(rows)), remark, keeps_reason=False)
        return found

    def forecasts(self, new: NewRows) -> list[Forecast]:
        """Give the criterion's one forecast, or without a criterion, that of each model."""
        if not self.how.criterion:
            return [self._by_one(name, new) for name in self.names]
        if not self.weights:
            return [self._without_scores(new)]
        found = self._by_weights(list(self.weights), new)
        if self.how.average and _failed(found).any():
            self._average_the_able(found, new)
        for name in (name for name in self.ranking if name not in self.weights):
            if len(rows := np.flatnonzero(_failed(found))):
                remark = diagnostic("next_best_model", criterion=self.how.criterion)
                _fill_in(found, rows, self._by_one(name, new.take(rows)), remark)
        return [found]

    def _in_order(self) -> Iterator[tuple[str, Fit | Failure]]:
        if self.weights:
            yield self._weighted(list(self.weights))
        yield from ((name, self.fit_of(name)) for name in self.ranking)

    def totals(self, new: NewRows) -> list[list[Any]]:
        """Give the total of the best model that can forecast every row, or without a criterion, that of each."""
        how, size, failures = self.how, len(new.table), []
        if not how.criterion:
            return [total_row(name, size, total(self.fit_of(name), new, how, self.seed), how) for name in self.names]
        for name, fit in self._in_order():
            if not isinstance(found := total(fit, new, how, self.seed), Failure):
                return [total_row(name, size, found, how)]
            failures.append(found)
        return [total_row(None, size, failures[0] if failures else self._no_fit(), how)]
