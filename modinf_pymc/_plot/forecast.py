"""What a result predicts, in one form for every picture of predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._design.base import Bound
from modinf_pymc._design.law import Components, FamilyLaw, Law
from modinf_pymc._design.setup import Setup
from modinf_pymc._design.table import Table
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import Fitted
from modinf_pymc._results.comparison import Comparison
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.predictive import Predictive

MAX_DRAWS = 400  # more change no picture by as much as a line's width
MAX_CURVES = 6
_NAMES = {"plug-in": "fitted", "exact": "posterior predictive"}


def thinned(law: Any, most: int = MAX_DRAWS) -> Law:
    """Keep some of a law's draws."""
    if law.n_draws <= most:
        return law
    picks = np.random.default_rng(0).choice(law.n_draws, most, replace=False)
    if not isinstance(law, FamilyLaw):
        return replace(law, values=law.values[picks])

    def pick(value: Any) -> Any:
        return value[picks] if np.ndim(value) > 1 and len(value) > 1 else value

    def components(index: np.ndarray) -> Components:
        return [(pick(share), {key: pick(value) for key, value in own.items()}) for share, own in law.components(index)]

    return replace(law, components=components, n_draws=most, sampler=None)


def some_rows(predictive: Predictive, index: np.ndarray) -> Predictive:
    """Keep the predictions of the rows at these positions."""
    assert predictive._table is not None

    def kept(law: Any) -> Any:
        if not isinstance(law, FamilyLaw):
            return replace(law, rows=law.rows[index])
        return replace(law, components=lambda at: law.components(index[at]), rows=law.rows.take(index))

    laws = tuple((weight, kept(law)) for weight, law in predictive._laws)
    return replace(predictive, _laws=laws, _table=predictive._table.take(index))


@dataclass(frozen=True, eq=False)
class Forecast:
    """Weighted laws of the rows of `table`, which is None where all rows are alike.

    `laws_of` gives the laws of any other rows, and is None where only these can be predicted.
    """

    name: str
    bounds: tuple[Bound, ...]
    table: Table | None
    own_laws: Callable[[], list[tuple[float, Law]]]
    laws_of: Callable[[Table], list[tuple[float, Law]]] | None = None
    doubt: str = ""

    @property
    def bound(self) -> Bound:
        """A model behind it, with the training rows."""
        return self.bounds[0]

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray] | None:
        """The training responses, their upper ends if any is censored, and their counts; None before any data."""
        if isinstance(self.bound, Setup) and self.bound.rows.y is None:
            return None
        (low, high), counts = self.bound.response(), self.bound.counts
        return low, None if high is None or (low == high).all() else high, counts

    @property
    def of_training_rows(self) -> bool:
        """Whether the data is a sample of what is predicted."""
        return self.data is not None and (self.table is None or any(self.table is own.table for own in self.bounds))

    def predictive(self, table: Table | None = None, most: int = MAX_DRAWS) -> Predictive:
        """Predict its own rows, or others, from at most so many draws."""
        laws = self.laws_of(table) if table is not None and self.laws_of else self.own_laws()
        return Predictive(
            kind=self.name,
            seed=0,
            _laws=tuple((w, thinned(law, most if isinstance(law, FamilyLaw) else MAX_DRAWS)) for w, law in laws),
            _table=self.table if table is None else table,
            _bound=self.bound,
        )


def _doubt(fits: list[Fitted]) -> str:
    statuses = sorted({getattr(fit, "status", "ok") for fit in fits} - {"ok"})
    return f"status: {', '.join(statuses)}" * bool(statuses)


def forecast(result: Fitted | Average | Predictive) -> Forecast:
    """Give a result's predictions. Nothing is computed until they are drawn."""
    if isinstance(result, Predictive):
        bound, table = result._bound, result._table
        alike = isinstance(bound, Setup) and not bound.plan.predictor_columns and len(result._laws) == 1
        name = _NAMES.get(result.kind, f"{result.kind} predictive")
        doubt = "see the notes of this result" * bool(result._notes)
        return Forecast(name, (bound,), None if alike else table, lambda: list(result._laws), doubt=doubt)
    members = list(result._members.values()) if isinstance(result, Average) else [(1.0, result)]
    fits = [fit for _, fit in members]
    varied = [fit._bound.new_table(None, "error")[0] for fit in fits]
    table = next((own for own in varied if own is not None), None)

    def laws(rows: Table | None) -> list[tuple[float, Law]]:
        own = [rows or (None if table is None else fit._bound.table) for fit in fits]
        return [(w, fit._law(item, response=False)) for (w, fit), item in zip(members, own, strict=True)]

    name = "fitted" if isinstance(result, Estimate) else "posterior predictive"
    return Forecast(
        "averaged predictive" if isinstance(result, Average) else name,
        tuple(fit._bound for fit in fits),
        table,
        lambda: laws(None),
        laws if all(isinstance(fit._bound, Setup) for fit in fits) else None,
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
