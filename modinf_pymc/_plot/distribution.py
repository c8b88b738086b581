"""The fitted or predictive distribution over the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from modinf_pymc._plot.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LIGHT,
    LINES,
    MARKERS,
    MAX_ROWS,
    Canvas,
    entry,
    few_ticks,
    name_columns,
    spaced,
)
from modinf_pymc._plot.forecast import MAX_DRAWS, WITHOUT_UNDEFINED, Forecast, by_column
from modinf_pymc._plot.windows import bin_edges, data_window, quantiles, widened
from modinf_pymc.errors import SpecError

MAX_BARS = 60
MAX_CELLS = 6_000_000  # draws by rows by grid points


class _Marginal:
    """The distribution of a row picked at random. Where rows differ and are many, evenly spaced ones stand for all."""

    def __init__(self, forecast: Forecast) -> None:
        self.forecast, self.alike = forecast, forecast.table is None
        predicted = forecast.predict().thinned(20_000 if self.alike else 100)
        rows = np.arange(predicted.n_rows)
        weights = forecast.bound.counts if forecast.of_training_rows and not self.alike else np.ones(len(rows))
        most = max(MAX_CELLS // 200 // predicted.n_draws, 200)
        if len(rows) > most:
            order = np.argsort(np.nan_to_num(predicted.mean()))
            rows, weights = order[quantiles(rows, weights[order], (np.arange(most) + 0.5) / most)], np.ones(most)
        self.undefined = predicted.undefined(rows)
        if not self.undefined.all():  # with no row left, every value is NaN and no curve is drawn
            rows, weights = rows[~self.undefined], weights[~self.undefined]
        self.predicted, self.rows, self.weights = predicted, rows, weights

    def _averaged(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        values = function(np.repeat(x, len(self.rows)), np.tile(self.rows, len(x)))
        return values.reshape(len(x), -1) @ self.weights / self.weights.sum()

    def density(self, x: np.ndarray) -> np.ndarray:
        return self._averaged(lambda at, rows: np.exp(self.predicted.logprob(at, rows)), x)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._averaged(self.predicted.cdf, x)

    @cached_property
    def window(self) -> tuple[float, float]:
        """Give the range that holds nearly all of it, short of any heavy tail."""
        few = self.predicted.with_rows(self.rows).thinned(MAX_DRAWS)
        low, first, third, high = map(few.quantile, (0.002, 0.25, 0.75, 0.998))
        reach = 5 * np.maximum(third - first, 1 if few.discrete else 0)
        return float(np.maximum(low, first - reach).min()), float(np.minimum(high, third + reach).max())


def _style(i: int, forecast: Forecast) -> dict[str, Any]:
    return {"color": COLOURS[i], "label": entry(forecast.name)}


def _masses(ax: Axes, at: np.ndarray, masses: Sequence[np.ndarray], forecasts: Sequence[Forecast], join: bool) -> None:
    for i, (own, forecast) in enumerate(zip(masses, forecasts, strict=True)):
        line = LINES[i % 4] if join else "none"
        ax.plot(at, own, marker=MARKERS[i], markersize=5, linestyle=line, linewidth=0.8, **_style(i, forecast))
    if len(masses) == 1 and not ax.patches:
        ax.bar(at, masses[0], 0.85 * (at[1] - at[0] if len(at) > 1 else 1), color=BLUE, alpha=0.25)
    ax.set_ylabel("probability")


def _labelled(ax: Axes, forecasts: Sequence[Forecast], labels: pd.Index) -> str:
    first = forecasts[0]
    masses = []
    for own in forecasts:
        by_row = own.predict().thinned(4000 if own.table is None else MAX_DRAWS).label_probabilities()
        counts = own.bound.counts if own.table is not None and own.of_training_rows else None
        masses.append(np.average(by_row.reindex(columns=labels), axis=0, weights=counts))
    shown = np.sort(np.argsort(-masses[0], kind="stable")[:MAX_ROWS])
    if first.data is not None and first.of_training_rows:
        values, _, counts = first.data
        seen = np.bincount(labels.get_indexer(values), counts, len(labels)) / counts.sum()
        ax.bar(np.arange(len(shown)), seen[shown], color=LIGHT, label="data")
    _masses(ax, np.arange(len(shown)), [own[shown] for own in masses], forecasts, join=False)
    name_columns(ax, list(labels[shown]))
    return f"the {len(shown)} likeliest of {len(labels):,} labels" if len(shown) < len(labels) else ""


def _window(marginals: Sequence[_Marginal], seen: tuple[float, float] | None) -> tuple[float, float]:
    """Cover the data, and the models as far as leaves the data a good part of the picture."""
    ends = np.array([marginal.window for marginal in marginals])
    if np.isnan(ends).all():
        if seen is None:
            raise SpecError("There is no prediction to draw: in every row a parameter is out of range.")
        return seen
    low, high = float(np.nanmin(ends)), float(np.nanmax(ends))
    if seen is None:
        if not np.isfinite([low, high]).all():
            raise SpecError("This distribution is too wide to draw. Narrow the priors.")
        return low, high
    first = marginals[0]
    share = 3 if first.forecast.name.startswith("prior") else 0.3
    reach = max(share * (seen[1] - seen[0]), 2 if first.predicted.discrete else 0) or np.inf
    return float(np.clip(low, seen[0] - reach, seen[0])), float(np.clip(high, seen[1], seen[1] + reach))


def _counts(ax: Axes, marginals: Sequence[_Marginal], data: Any) -> tuple[float, float]:
    low, high = _window(marginals, data and data_window(*data))
    low = np.floor(low)  # masses lie on whole numbers
    each = 1 if high - low < MAX_BARS else np.ceil(2 * (high - low + 1) / MAX_BARS)
    edges = low - 0.5 + each * np.arange((high - low) // each + 2)
    centres = edges[:-1] + each / 2
    if data:
        seen = np.histogram(data[0], edges, weights=data[1])[0] / data[1].sum()
        ax.bar(centres, seen, 0.85 * each, color=LIGHT, label="data")
    masses = [own.density(centres) if each == 1 else np.diff(own.cdf(np.floor(edges))) for own in marginals]
    _masses(ax, centres, masses, [own.forecast for own in marginals], join=len(centres) > 2)
    few_ticks(ax.xaxis, 8 if high < 1e4 else 5, integer=True)
    if each > 1:
        ax.set_ylabel(f"probability of a bin of {each:,.0f} values")
    return edges[0], edges[-1]


def _density(ax: Axes, marginals: Sequence[_Marginal], data: Any) -> tuple[float, float]:
    seen = data and data_window(*data)
    low, high = widened(*_window(marginals, seen), 0.02)
    tallest = 0.0
    if data:
        edges = bin_edges(*data, *(seen if seen[0] < seen[1] else (seen[0], seen[0] + (high - low) / 10)))
        counts = np.where(marginals[0].predicted.has_atom & (data[0] == 0), 0.0, data[1])
        heights = np.histogram(data[0], edges, weights=counts)[0] / data[1].sum() / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=LIGHT, label="data")
        tallest = heights.max()
    grid = np.linspace(low, high, 300 if all(own.alike for own in marginals) else 150)
    for i, marginal in enumerate(marginals):
        # A model that is far narrower than the picture would fall between the points of its grid.
        own = np.clip(marginal.window, low, high)
        at = np.union1d(grid, np.linspace(own[0], own[1], 100)) if np.ptp(own) < (high - low) / 4 else grid
        at = at[at > 0] if marginal.predicted.has_atom else at
        curve = marginal.density(at)
        ax.plot(at, np.where(np.isfinite(curve), curve, np.nan), linestyle=LINES[i % 4], **_style(i, marginal.forecast))
        tallest = max(tallest, np.sort(curve[np.isfinite(curve)])[-4:].min(initial=np.inf))  # short of any pole
    if ax.get_ylim()[1] > 1.6 * tallest > 0:
        ax.set_ylim(top=1.6 * tallest)
    ax.set_ylabel("density")
    return low, high


def kaplan_meier(
    times: np.ndarray, seen: np.ndarray, counts: np.ndarray, entries: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct times, and the estimated share that outlasts each. A row is at risk from its entry on."""
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, counts)[::-1].cumsum()[::-1]
    if entries is not None:
        at_risk = (
            at_risk - counts.sum() + np.bincount(np.searchsorted(distinct, entries), counts, len(distinct)).cumsum()
        )
    return distinct, np.cumprod(1 - np.bincount(place, counts * seen) / at_risk)


def _survival(ax: Axes, marginals: Sequence[_Marginal], data: Any, entries: np.ndarray | None = None) -> None:
    low, high, counts = data
    ends = np.unique(np.concatenate([low, high]))
    ends = ends[np.isfinite(ends)]
    start, stop = widened(ends[0], ends[-1], 0.03)
    start = max(start, 0) if ends[0] >= 0 else start
    if ((low == high) | np.isinf(high)).all():
        kept = np.isfinite(low)
        times, shares = kaplan_meier(
            low[kept], (low == high)[kept], counts[kept], None if entries is None else entries[kept]
        )
        ax.step([start, *times], [1, *shares], where="post", color=GREY, label="data (Kaplan–Meier)")
        marks = np.flatnonzero(np.isin(times, low[low < high]))
        marks = marks[spaced(len(marks), 200)]
        ax.plot(times[marks], shares[marks], "|", color=GREY, label="censored")
    else:
        at = np.concatenate([[start], ends[spaced(len(ends), 1000)], [stop]])
        least, most = (np.array([counts @ (end > t) for t in at]) / counts.sum() for end in (low, high))
        ax.fill_between(at, least, most, step="post", color=LIGHT, label="what the data's intervals allow")
    grid = np.linspace(start, stop, 150)
    for i, marginal in enumerate(marginals):
        ax.plot(grid, 1 - marginal.cdf(grid), linestyle=LINES[i % 4], **_style(i, marginal.forecast))
    ax.set(ylabel="probability of a greater value", ylim=(0, 1.03))


def _after_entry(ax: Axes, forecasts: Sequence[Forecast], data: Any, entries: np.ndarray) -> list[str]:
    """Under delayed entry, Kaplan and Meier estimate survival from the first entry on, so the models must too."""
    low, high, _ = data
    has_estimate = (np.isfinite(low) & ((low == high) | np.isinf(high))).all()
    if not has_estimate:
        return _numeric(ax, list(map(_Marginal, forecasts)), data)
    from_first = []
    for own in forecasts:
        name, table = getattr(own.bound.model, "truncate", {}).get("lower"), own.bound.table
        if own.predict_new is None or name not in own.bound.plan.bound_columns:
            raise SpecError(
                "Under delayed entry, this picture needs the fit itself, and an entry that is no predictor."
            )
        table = replace(table, columns={**table.columns, name: np.full(len(table), entries.min())})
        from_first.append(replace(own, predict=partial(own.predict_new, table)))
    _survival(ax, list(map(_Marginal, from_first)), data, entries)
    return ["allowing for delayed entry"]


def _numeric(ax: Axes, marginals: Sequence[_Marginal], data: Any) -> list[str]:
    """Draw the distributions of a response that is a number, and say what is left out."""
    remarks = [WITHOUT_UNDEFINED] if any(own.undefined.any() for own in marginals) else []
    if data and data[1] is not None:
        _survival(ax, marginals, data)
        return remarks
    if data:
        values, _, counts = data
        data = values, counts = values[counts > 0].astype(float), counts[counts > 0]
    if marginals[0].predicted.has_atom:
        shares = [f"{own.cdf(np.zeros(1))[0]:.0%} in {own.forecast.name}" for own in marginals]
        seen = [f"{counts @ (values == 0) / counts.sum():.0%} of the data"] if data else []
        remarks.append(f"not drawn: the mass at 0, {', '.join([*seen, *shares])}")
    draw = _counts if marginals[0].predicted.discrete else _density
    low, high = draw(ax, marginals, data)
    if data and (outside := counts @ ((values < low) | (values > high))):
        remarks.append(f"off the scale: {outside:,.0f} of {counts.sum():,.0f} values")
    low = min(low, -1.0) if marginals[0].predicted.has_atom else low
    if len(marginals) == 1 and (beyond := 1 - np.diff(marginals[0].cdf(np.array([low, high])))[0]) > 0.02:
        remarks.append(f"{beyond:.0%} of the distribution lies off the scale")
    return remarks


def _caveats(ax: Axes, forecasts: Sequence[Forecast]) -> list[str]:
    remarks = []
    if any(np.nanmax(np.asarray(line.get_ydata()), initial=0) > ax.get_ylim()[1] for line in ax.lines):
        remarks.append("a curve's peak runs off the top")
    if any(own.table is not None and len(own.table) > 1 for own in forecasts):
        remarks.append("averaged over the rows")
    return remarks


def fit(canvas: Canvas, forecasts: Sequence[Forecast], remark: str = "") -> None:
    """Draw distributions over the data: masses, densities, or for censored data the share above each value."""
    if forecasts[0].columns:
        by_column(canvas, forecasts, partial(fit, remark=remark))
        return
    first, ax = forecasts[0], canvas.single()
    data, remarks = first.data if first.of_training_rows else None, [remark, first.doubt]
    labels = [own.predict().labels for own in forecasts]
    if all(own is not None for own in labels):
        remarks.append(_labelled(ax, forecasts, labels[0]))
    elif data and data[1] is not None and first.entries is not None:
        remarks += _after_entry(ax, forecasts, data, first.entries)
    else:
        remarks += _numeric(ax, list(map(_Marginal, forecasts)), data)
    remarks += _caveats(ax, forecasts)
    ax.set_xlabel(first.response_label)
    ax.set_ylim(bottom=0)
    title = "Models" if len(forecasts) > 1 or remark else f"{first.name.capitalize()} distribution"
    canvas.heading(f"{title} and data" if data else title, *remarks)
    canvas.legend()
