"""What a result predicts, in one form for every picture of predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.targets import without_past
from modinf_pymc._data.table import Table
from modinf_pymc._inference.predict import predicted_rows
from modinf_pymc._plot.canvas import Canvas, label
from modinf_pymc._results.fit import Fit, ModelFit
from modinf_pymc._results.predictive import Predictive, predicted_by
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.criteria import all_criteria

MAX_DRAWS = 400  # more change no picture by as much as a line's width
MAX_CURVES = 6
WITHOUT_UNDEFINED = "without the rows where a parameter is out of range"
_NAMES = {"plug-in": "fitted", "exact": "posterior predictive"}


@dataclass(frozen=True, eq=False)
class Forecast:
    """The predictions of the rows of `table`, which is None where all rows are alike."""

    name: str
    bounds: tuple[BoundModel, ...]
    table: Table | None
    predict: Callable[[], WeightedDistributions]
    predict_new: Callable[[Table], WeightedDistributions] | None = None  # None where no other rows can be predicted
    doubt: str = ""
    column: int | None = None  # where it is of one column of a vector response

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the entries, where it predicts a vector."""
        return self.bound.family.columns if self.column is None else ()

    def margin(self, column: int) -> "Forecast":
        """Give the predictions of one column of a vector."""
        new = self.predict_new
        predict_new = None if new is None else lambda table: new(table).margin(column)
        return replace(self, predict=lambda: self.predict().margin(column), predict_new=predict_new, column=column)

    @property
    def entries(self) -> np.ndarray | None:
        """The lower bounds of the training rows, where they differ, as under delayed entry."""
        low = self.bound.builder.truncation()[0]
        return low if (low != low[0]).any() else None

    @property
    def bound(self) -> BoundModel:
        """A model behind it, with the training rows."""
        return self.bounds[0]

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray] | None:
        """The training responses, their upper ends if any is censored, and their counts; None before any data."""
        if not self.bound.builder.has_response:
            return None
        (low, high), counts = self.bound.response(), self.bound.counts
        low = low if self.column is None else low[:, self.column]
        return low, None if high is None or (low == high).all() else high, counts

    @property
    def of_training_rows(self) -> bool:
        """Whether the data is a sample of what is predicted."""
        return self.data is not None and (self.table is None or any(self.table is own.table for own in self.bounds))

    @property
    def response_label(self) -> str:
        """The name of the response, for an axis."""
        bound = self.bound
        if self.column is not None:
            return label(bound.family.columns[self.column])
        if bound.response_form.kind == "interval":
            return label("value between {} and {}".format(*bound.response_form.columns), 60)
        return label(bound.response_name)


def by_column(canvas: Canvas, forecasts: Sequence[Forecast], draw: Callable[[Canvas, list[Forecast]], None]) -> None:
    """Draw a picture for each column of a vector response, each in a panel of its own."""
    shown = canvas.fitting(forecasts[0].columns)
    for i, ax in enumerate(canvas.panels(len(shown), width=4.8, height=3.6, columns=2)):
        draw(Canvas(ax), [own.margin(i) for own in forecasts])


def status_remark(*fits: ModelFit) -> str:
    """Give the statuses that are warnings."""
    statuses = sorted({fit.status for fit in fits} - {"ok"})
    return f"status: {', '.join(statuses)}" if statuses else ""


def _of_predictive(result: Predictive) -> Forecast:
    bound, (predicted, table) = result._bound, predicted_by(result)
    if len(predicted.members) == 1 and predicted.distributions[0].rows_are_alike and not bound.predictor_columns:
        predicted, table = predicted.with_rows(np.zeros(1, int)), None
    name = _NAMES.get(result.kind, f"{result.kind} predictive")
    doubt = "see the notes of this result" if result.notes else ""
    return Forecast(name, (bound,), table, lambda: predicted, doubt=doubt)


def _of_fits(name: str, weights: Sequence[float], fits: Sequence[ModelFit]) -> Forecast:
    bounds = tuple(fit._bound for fit in fits)
    tables = [bound.new_table(None, "error")[0] for bound in bounds]
    table = next((own for own in tables if own is not None), None)

    def predict(rows: Table | None = None) -> WeightedDistributions:
        members = []
        for weight, fit in zip(weights, fits, strict=True):
            own = fit._bound.table if rows is None and table is not None else rows
            members.append((weight, fit, fit._bound if rows is None else without_past(fit._bound), own))
        return predicted_rows(members, 0)

    predict_new = None if any(bound.code_columns for bound in bounds) else predict
    return Forecast(name, bounds, table, predict, predict_new, status_remark(*fits))


def forecast(result: Fit | Predictive) -> Forecast:
    """Give a result's predictions. Nothing is computed until they are drawn."""
    if isinstance(result, Predictive):
        return _of_predictive(result)
    kind = result._predictive_kind
    return _of_fits(_NAMES.get(kind, f"{kind} predictive"), *zip(*result._weighted_fits, strict=True))


def _usable_fits(result: Comparison) -> dict[str, ModelFit]:
    """Give the fit to draw of each model that has one which can predict."""
    found = {}
    for name, fits in result.fits.items():
        for method in ("exact", "posterior", "ml", "map"):
            if method in fits and fits[method].status != "unbounded":
                found[name] = fits[method]
                break
    return found


def with_status(name: str, status: str) -> str:
    """Name a model, with its status where that is a warning."""
    return str(name) if status == "ok" else f"{name} ({status})"


def contenders(result: Comparison) -> tuple[list[Forecast], str]:
    """Give the predictions of the best few models, in their own order, and say which are left out."""
    usable = _usable_fits(result)
    first = all_criteria()[result.criteria[0]]
    best = first.merits(result.table[first.column])[list(usable)].fillna(-np.inf).nlargest(MAX_CURVES).index
    fits = {name: fit for name, fit in usable.items() if name in best}
    found = [replace(forecast(fit), name=with_status(name, fit.status), doubt="") for name, fit in fits.items()]
    remarks, points = [], [fit._is_plug_in for fit in fits.values()]
    if all(points):
        remarks.append("at their point estimates")
    elif not any(points):
        remarks.append("posterior predictives")
    if len(fits) < len(result.table):
        reason = f"best on {result.criteria[0]}" if len(fits) < len(usable) else "with a usable fit"
        remarks.append(f"the {len(fits)} of {len(result.table):,} models {reason}")
    return found, "; ".join(remarks)
