"""What a result predicts, in one form for every picture of predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import Components, FamilyDistribution, ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._results.average import Average, members_of
from modinf_pymc._results.base import Fitted, bound_of, distribution_of
from modinf_pymc._results.comparison import Comparison
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.predictive import Predictive

MAX_DRAWS = 400  # more change no picture by as much as a line's width
MAX_CURVES = 6
_NAMES = {"plug-in": "fitted", "exact": "posterior predictive"}


def thinned(distribution: Any, most: int = MAX_DRAWS) -> ResponseDistribution:
    """Keep some of a law's draws."""
    if distribution.n_draws <= most:
        return distribution
    picks = np.random.default_rng(0).choice(distribution.n_draws, most, replace=False)
    if not isinstance(distribution, FamilyDistribution):
        return replace(distribution, values=distribution.values[picks])

    def pick(value: Any) -> Any:
        return value[picks] if np.ndim(value) > 1 and len(value) > 1 else value

    def components(index: np.ndarray) -> Components:
        return [
            (pick(share), {key: pick(value) for key, value in own.items()})
            for share, own in distribution.components(index)
        ]

    return replace(distribution, components=components, n_draws=most, sampler=None)


def some_rows(predictive: Predictive, index: np.ndarray) -> Predictive:
    """Keep the predictions of the rows at these positions."""
    assert predictive._table is not None

    def kept(distribution: Any) -> Any:
        if not isinstance(distribution, FamilyDistribution):
            return replace(distribution, rows=distribution.rows[index])
        return replace(
            distribution, components=lambda at: distribution.components(index[at]), rows=distribution.rows.take(index)
        )

    distributions = tuple((weight, kept(distribution)) for weight, distribution in predictive._distributions)
    return replace(predictive, _distributions=distributions, _table=predictive._table.take(index))


@dataclass(frozen=True, eq=False)
class Forecast:
    """Weighted laws of the rows of `table`, which is None where all rows are alike.

    `laws_of` gives the laws of any other rows, and is None where only these can be predicted.
    """

    name: str
    bounds: tuple[BoundModel, ...]
    table: Table | None
    own_distributions: Callable[[], list[tuple[float, ResponseDistribution]]]
    distributions_of: Callable[[Table], list[tuple[float, ResponseDistribution]]] | None = None
    doubt: str = ""

    @property
    def bound(self) -> BoundModel:
        """A model behind it, with the training rows."""
        return self.bounds[0]

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray] | None:
        """The training responses, their upper ends if any is censored, and their counts; None before any data."""
        if isinstance(self.bound, Design) and self.bound.rows.y is None:
            return None
        (low, high), counts = self.bound.response(), self.bound.counts
        return low, None if high is None or (low == high).all() else high, counts

    @property
    def of_training_rows(self) -> bool:
        """Whether the data is a sample of what is predicted."""
        return self.data is not None and (self.table is None or any(self.table is own.table for own in self.bounds))

    def predictive(self, table: Table | None = None, most: int = MAX_DRAWS) -> Predictive:
        """Predict its own rows, or others, from at most so many draws."""
        distributions = (
            self.distributions_of(table) if table is not None and self.distributions_of else self.own_distributions()
        )
        return Predictive(
            kind=self.name,
            seed=0,
            _distributions=tuple(
                (w, thinned(distribution, most if isinstance(distribution, FamilyDistribution) else MAX_DRAWS))
                for w, distribution in distributions
            ),
            _table=self.table if table is None else table,
            _bound=self.bound,
        )


def _doubt(fits: list[Fitted]) -> str:
    statuses = sorted({getattr(fit, "status", "ok") for fit in fits} - {"ok"})
    return f"status: {', '.join(statuses)}" * bool(statuses)


def forecast(result: Fitted | Average | Predictive) -> Forecast:
    """Give a result's predictions. Nothing is computed until they are drawn."""
    if isinstance(result, Predictive):
        bound, table = bound_of(result), result._table
        alike = isinstance(bound, Design) and not bound.plan.predictor_columns and len(result._distributions) == 1
        name = _NAMES.get(result.kind, f"{result.kind} predictive")
        doubt = "see the notes of this result" * bool(result._notes)
        return Forecast(name, (bound,), None if alike else table, lambda: list(result._distributions), doubt=doubt)
    members = list(members_of(result).values()) if isinstance(result, Average) else [(1.0, result)]
    fits = [fit for _, fit in members]
    varied = [bound_of(fit).new_table(None, "error")[0] for fit in fits]
    table = next((own for own in varied if own is not None), None)

    def distributions(rows: Table | None) -> list[tuple[float, ResponseDistribution]]:
        own = [rows or (None if table is None else bound_of(fit).table) for fit in fits]
        return [(w, distribution_of(fit, item, response=False)) for (w, fit), item in zip(members, own, strict=True)]

    name = "fitted" if isinstance(result, Estimate) else "posterior predictive"
    return Forecast(
        "averaged predictive" if isinstance(result, Average) else name,
        tuple(bound_of(fit) for fit in fits),
        table,
        lambda: distributions(None),
        distributions if all(isinstance(bound_of(fit), Design) for fit in fits) else None,
        _doubt(fits),
    )


def contenders(result: Comparison) -> tuple[list[Forecast], str]:
    """Give the predictions of the best few models, in their own order, and say which are left out."""
    fits = {}
    for name, own in result._fits.items():
        usable = (own.get(method) for method in ("exact", "posterior", "ml", "map"))
        if fit := next((fit for fit in usable if fit is not None and getattr(fit, "status", "") != "unbounded"), None):
            fits[name] = fit
    best = result._merits(result.criteria[0])[list(fits)].fillna(-np.inf).nlargest(MAX_CURVES).index
    found = []
    for name in (name for name in fits if name in best):
        own_forecast = forecast(fits[name])
        status = own_forecast.doubt.removeprefix("status: ")
        found.append(replace(own_forecast, name=str(name) + f" ({status})" * bool(status), doubt=""))
    total, chosen = len(result._table), [fits[name] for name in best]
    points = sum(isinstance(fit, Estimate) for fit in chosen)
    remarks = ["at their point estimates" if points == len(chosen) else "posterior predictives" * (not points)]
    if len(found) < total:
        reason = f"best on {result.criteria[0]}" if len(found) < len(fits) else "with a usable fit"
        remarks.append(f"the {len(found)} of {total:,} models {reason}")
    return found, "; ".join(filter(None, remarks))
