"""Predictions along one column, with their intervals."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.table import Column, Table
from modinf_pymc._data.transforms import State, apply_dates
from modinf_pymc._diagnostics import listed
from modinf_pymc._plot.canvas import (
    COLOURS,
    GREY,
    LINES,
    MAX_POINTS,
    MAX_ROWS,
    Canvas,
    entry,
    first_of,
    label,
    name_columns,
    number,
    spaced,
)
from modinf_pymc._plot.forecast import MAX_CURVES, Forecast, by_column
from modinf_pymc._plot.windows import quantiles
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc._spec.factor import DATE_FUNCTIONS, Transform
from modinf_pymc._spec.plan import TRIALS
from modinf_pymc.errors import SpecError, suggest

GRID = 100
MAX_DATES = 1000  # a curve through fewer would skip the days of the week
MAX_PREDICTED_ROWS = 300
BAND_DRAWS = 512
_NEW_GROUP = "\0new"


class Columns:
    """The columns that some forecasts read. `terms` are those in formulas, and `groups` those that only group rows."""

    def __init__(self, forecasts: Sequence[Forecast]) -> None:
        self.values: dict[str, Column] = {}
        self.categories: set[str] = set()
        self.terms: list[str] = []
        self.groups: list[str] = []
        self.dates: dict[str, tuple[Transform, State]] = {}  # how to count each one's days
        for forecast in forecasts:
            for bound in forecast.bounds:
                self.values |= {name: bound.table.columns[name] for name in bound.predictor_columns}
                self._add_formulas(bound)
                self._add_dates(bound)
                self.terms += bound.code_columns
        self.table = Table(self.values, forecasts[0].bound.table.labels)
        self.terms = list(dict.fromkeys(self.terms))
        self.groups = [name for name in dict.fromkeys(self.groups) if name not in self.terms]
        self.categories |= {name for name in self.values if not self._is_measured(name)} | {*self.groups, *self.dates}
        self.numeric = [name for name in self.terms if name not in self.categories]

    def _add_formulas(self, bound: BoundModel) -> None:
        for predictor in bound.plan.predictors.values():
            terms = list(predictor.side.terms)
            for group in predictor.side.groups:
                terms += group.terms
                self.groups += group.by
            for other in predictor.side.others:
                is_serial = other is bound.plan.serial
                terms += other.terms
                self.terms += other.by[:1] if is_serial else other.by
                self.groups += other.by[1:] if is_serial else ()
                self.categories.update(other.by[is_serial:])
            for factor in itertools.chain(*terms):
                self.terms += factor.columns
                if factor.is_category:
                    self.categories.add(factor.columns[0])

    def _add_dates(self, bound: BoundModel) -> None:
        for learnt in (factor for matrix in bound.learnt.all_matrices for factor in matrix.factors):
            for node in learnt.factor.transforms:
                if node.value.name in DATE_FUNCTIONS:
                    state = learnt.states[learnt.key(node.value)]
                    self.dates[node.args[0].value] = replace(node.value, name="days"), state

    def has_levels(self, name: str) -> bool:
        """Tell whether a column is drawn level by level, and not along a scale."""
        return name in self.categories and name not in self.dates

    def positions(self, table: Table, name: str, levels: pd.Index | None = None, jitter: float = 0.0) -> np.ndarray:
        """Place rows along an axis: by their numbers, by their dates, or at their `levels`."""
        if name in self.dates:
            transform, state = self.dates[name]
            first = state["first"].tz_localize(None)  # as on the training rows' clock
            return dates.date2num(first) + np.asarray(apply_dates(transform, table, name, state))
        if levels is None:
            return table.numbers(name)
        codes = levels.get_indexer(np.asarray(table.columns[name]))
        return np.where(codes < 0, np.nan, codes + np.random.default_rng(0).uniform(-jitter, jitter, len(codes)))

    def _is_measured(self, name: str) -> bool:
        return self.table.is_numeric(name) and not np.isin(self.values[name], (0, 1)).all()

    def natural(self) -> str | None:
        """Name the column to draw along, where there is no doubt of it."""
        for names in (self.numeric, self.terms, self.groups, list(self.values)):
            if names:
                return names[0] if len(names) == 1 else None
        return None

    def chosen(self, x: Any) -> str:
        """Check the caller's column, or find the natural one."""
        if x is None and (x := self.natural()) is None:
            raise SpecError(f"Say which column to draw along with x=: one of {listed(list(self.values), 20)}.")
        if not isinstance(x, str) or x not in self.values:
            raise SpecError(f"x cannot be {x!r}, which is no predictor. {suggest(x, self.values)}")
        if self.table.is_numeric(x) and not np.isfinite(self.table.numbers(x)).all():
            raise SpecError(f"{x!r} has open ends, so nothing can be drawn along it. Try kind='fit'.")
        return x

    def typical(self, name: str, counts: np.ndarray) -> tuple[Any, str]:
        """Give the value to hold a column at, and words for it."""
        if name in self.groups:
            return _NEW_GROUP, f"a new {label(name)}"
        if name in self.categories:
            value = pd.Series(counts).groupby(np.asarray(self.values[name])).sum().idxmax()
            return value, f"{label(name)} = {label(value)}"
        if (is_open := ~np.isfinite(self.table.numbers(name))).any():
            return self.table.numbers(name)[is_open][0], f"no bound in {label(name)}"
        value = quantiles(self.table.numbers(name), counts, [0.5])[0]
        return value, f"{label(name)} = {number(value, self.table.numbers(name).std())}"

    def with_few_levels(self, besides: str) -> str | None:
        """Name a column whose levels can each have a curve."""
        names = (name for name in self.terms if name != besides and name in self.categories)
        return next((name for name in names if len(self.table.levels(name)) <= MAX_CURVES), None)


def _is_binary(forecast: Forecast) -> bool:
    return getattr(forecast.bound.model, "family", None) == "bernoulli"


def _trials(forecasts: Sequence[Forecast]) -> str | None:
    """Name the column that holds a binomial's n. Rows with different n can be compared only as shares of it."""
    found = {own.plan.fixed.get("n") for item in forecasts for own in item.bounds}
    return name if len(found) == 1 and isinstance(name := found.pop(), str) else None


class _Summary(NamedTuple):
    """Each row's prediction. An interval is an array of lower ends over upper ends."""

    centre: np.ndarray
    statistic: str  # what the centre is
    new_values: np.ndarray | None = None
    of_mean: np.ndarray | None = None


def _summary(predicted: WeightedDistributions, binary: bool, intervals: bool = True, unit: float = 1) -> _Summary:
    """Give the rows' means, or their medians where a mean would mislead, with 95% intervals, as multiples of `unit`."""
    predicted = predicted.thinned(BAND_DRAWS)
    mean, new_values, of_mean = predicted.mean(), None, None
    misleading = ~np.isfinite(mean)
    misleading[misleading] = ~predicted.undefined(np.flatnonzero(misleading))
    if intervals and not binary:
        low, high = predicted.for_intervals.quantile(0.025), predicted.for_intervals.quantile(0.975)
        misleading |= mean > (high + 1 if predicted.discrete else high)  # a few extreme draws carry the mean
        new_values = np.array([low, high]) / unit
    if misleading.any():
        return _Summary(predicted.quantile(0.5) / unit, "median", new_values)
    if intervals and len(predicted.members) == 1:
        (only,) = predicted.distributions
        if only.n_draws > 1:
            means = only.mean(np.arange(len(mean)))
            of_mean = np.quantile(means, [0.025, 0.975], axis=0, weights=only.weights, method="inverted_cdf") / unit
    return _Summary(mean / unit, "mean", new_values, of_mean)


def _draw(ax: Axes, at: np.ndarray, found: _Summary, *, joined: bool, order: int = 0, name: str | None = None) -> None:
    """Draw a summary as a curve and bands, or as points and bars. `name` tells it from the other curves."""
    colour = COLOURS[order]
    bands = (found.new_values, "95% of new values", 0.15), (found.of_mean, "95% interval of the mean", 0.35)
    for ends, text, weight in bands:
        if ends is not None and joined:
            ax.fill_between(at, *ends, color=colour, alpha=weight, linewidth=0, label=text)
        elif ends is not None:
            ax.vlines(at, *ends, color=colour, alpha=weight + 0.3, linewidth=weight * 10, label=text)
    if name is None:
        name = found.statistic
    elif found.statistic == "median":
        name += " (median)"
    line, marker = (LINES[order % 4], "") if joined else ("none", "D")
    ax.plot(at, found.centre, color=colour, label=name, zorder=3, markersize=4, linestyle=line, marker=marker)
    if len(gaps := at[np.isnan(found.centre)]):
        height, text = np.full(len(gaps), 0.03 * (order + 1)), "no prediction: a parameter is out of range"
        ax.plot(gaps, height, "x", color=colour, markersize=4, transform=ax.get_xaxis_transform(), label=text)


def _scatter(ax: Axes, at: np.ndarray, forecast: Forecast, colours: np.ndarray, per: Any = 1.0) -> str:
    """Draw the training rows whose position is a number."""
    if forecast.data is None:
        return ""
    low, high, counts = forecast.data
    low, high = low / per, (low if high is None else high) / per
    placed = np.flatnonzero(np.isfinite(at) & (counts > 0))
    shown = np.sort(np.random.default_rng(0).permutation(placed)[:MAX_POINTS])
    at, low, high, counts, colours = at[shown], low[shown], high[shown], counts[shown], colours[shown]
    weighted = len(np.unique(counts)) > 1
    sizes = 4 + 90 * counts / counts.max() if weighted else np.full(len(at), 14.0)
    marks = {
        "data (larger for more rows)" if weighted else "data": ("o", low == high, low),
        "censored: above this": ("^", np.isinf(high) & np.isfinite(low), low),
        "censored: below this": ("v", np.isinf(low) & np.isfinite(high), high),
    }
    for text, (marker, own, y) in marks.items():
        if own.any():
            ax.scatter(at[own], y[own], sizes[own], colours[own], marker=marker, alpha=0.6, linewidths=0, label=text)
    if (own := (low < high) & np.isfinite(high - low)).any():
        ax.vlines(at[own], low[own], high[own], colours[own], alpha=0.5, linewidth=1, label="data: within this")
    return f"a random {len(shown):,} of {len(placed):,} rows" if len(shown) < len(placed) else ""


def _rescale(ax: Axes, forecast: Forecast) -> None:
    """Turn to a log scale where the predictions dwarf the data, as a wide prior's do."""
    sizes = np.zeros(1) if forecast.data is None else np.abs(forecast.data[0][np.isfinite(forecast.data[0])])
    if sizes.any() and np.abs(ax.get_ylim()).max() > 50 * sizes.max():
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.median(sizes[sizes > 0]))))
        ax.autoscale_view()


def name_dates(ax: Axes) -> None:
    """Write the positions along the x axis as dates."""
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _grid(columns: Columns, x: str, levels: pd.Index | None, trials: str | None) -> tuple[Column, np.ndarray]:
    """Give the values of `x` to predict at, and their positions."""
    if levels is not None:
        return levels.to_numpy(), np.arange(len(levels), dtype=float)
    at, first_rows = np.unique(columns.positions(columns.table, x), return_index=True)
    if x in columns.dates:
        some = spaced(len(at), MAX_DATES)
        return columns.values[x][first_rows[some]], at[some]
    at = np.linspace(at[0], at[-1], GRID)
    if x == trials:
        at = np.unique(at.round())
    return at, at


def _held_remark(held: dict[str, tuple[Any, str]], needing_no_adjustment: Sequence[str | None]) -> str:
    if not held:
        return ""
    where = listed([words for _, words in held.values()])
    if len(held) > 3:
        where = f"typical values of {len(held)} other columns"
    if all(name in needing_no_adjustment for name in held):
        return f"predicted for {where}"
    return f"predicted for {where}; the data is not adjusted for that"


def _on_grid(
    ax: Axes, forecasts: Sequence[Forecast], columns: Columns, x: str, levels: pd.Index | None
) -> tuple[np.ndarray, str]:
    """Predict along `x` with the other columns held, but for one with a few levels. Give colours and remarks."""
    table, first, alone, trials = columns.table, forecasts[0], len(forecasts) == 1, _trials(forecasts)
    hue = columns.with_few_levels(besides=x) if alone else None
    held = {name: columns.typical(name, first.bound.counts) for name in columns.values if name not in (x, hue)}
    fixed = {name: value for name, (value, _) in held.items()}
    if hue is None:
        curves = [(own, fixed, own.name) for own in forecasts]
        colours = np.full(len(table), GREY)
    else:
        curves = [(first, fixed | {hue: level}, f"{hue} = {level}") for level in table.levels(hue)]
        colours = np.array(COLOURS)[table.levels(hue).get_indexer(np.asarray(table.columns[hue]))]
    grid, at = _grid(columns, x, levels, trials)
    joined, dodge = (np.ptp(at) > 0, 0.0) if levels is None else (False, 0.6)
    for i, (forecast, values, name) in enumerate(curves):
        assert forecast.predict_new is not None
        rows = {key: pd.Series([value] * len(grid)).to_numpy() for key, value in values.items()} | {x: grid}
        predicted = forecast.predict_new(Table(rows, pd.RangeIndex(len(grid))))
        found = _summary(
            predicted, _is_binary(forecast) or trials == TRIALS, intervals=alone, unit=fixed.get(trials or "", 1)
        )
        shift = dodge * ((i + 0.5) / len(curves) - 0.5)
        _draw(ax, at + shift, found, joined=joined, order=i, name=entry(name) if len(curves) > 1 else None)
    return colours, _held_remark(held, [trials, *columns.groups])


def _on_rows(ax: Axes, forecast: Forecast, columns: Columns, x: str, levels: pd.Index | None) -> str:
    """Predict a forecast's own rows. They are joined only where nothing but `x` varies."""
    assert forecast.table is not None
    table = forecast.table
    at = columns.positions(table, x, levels)
    alone = all(
        name == x or len(pd.unique(table.columns[name])) == 1 for name in columns.values if name in table.columns
    )
    order = np.unique(at, return_index=True)[1] if alone else np.argsort(at)
    order = order[np.isfinite(at[order])]
    shown = order[spaced(len(order), MAX_PREDICTED_ROWS)]
    joined = alone and levels is None and len(shown) > 4
    found = _summary(forecast.predict().with_rows(shown), _is_binary(forecast))
    _draw(ax, at[shown], found, joined=joined)
    return f"predictions for {len(shown)} of {len(order):,} rows" if len(shown) < len(order) and not joined else ""


def _response_label(forecast: Forecast, trials: str | None) -> str:
    if trials:
        return f"{forecast.response_label} / {label(f'({trials})' if trials == TRIALS else trials)}"
    return f"{forecast.response_label} (probability of 1)" if _is_binary(forecast) else forecast.response_label


def _band_title(forecasts: Sequence[Forecast], remark: str) -> str:
    if len(forecasts) > 1 or remark:
        return "Each model's mean"
    name = forecasts[0].name
    return "Predictions, with the parameters at their estimates" if name == "fitted" else name.capitalize()


def band(canvas: Canvas, forecasts: Sequence[Forecast], x: Any, remark: str = "") -> None:
    """Draw the predicted mean and intervals along a column, over the data. Several models get only their means."""
    if forecasts[0].columns:
        by_column(canvas, forecasts, lambda panel, own: band(panel, own, x, remark))
        return
    if any(own.bound.labels is not None for own in forecasts):
        raise SpecError("A response of labels has no mean to draw a band around. Try kind='fit' or kind='effects'.")
    first, columns = forecasts[0], Columns(forecasts)
    x, new_rows = columns.chosen(x), all(forecast.predict_new for forecast in forecasts)
    table = columns.table if new_rows else first.table
    if table is None or x not in table.columns or (len(forecasts) > 1 and not new_rows):
        raise SpecError(f"These predictions cannot be drawn along {x!r}. Use kind='fit', or plot one model's fit.")
    ax, levels, remarks = canvas.single(), None, [remark, first.doubt]
    if columns.has_levels(x):
        levels = table.levels(x)[:MAX_ROWS]
        remarks.append(first_of(len(levels), len(table.levels(x)), "levels"))
    if new_rows:
        colours, where = _on_grid(ax, forecasts, columns, x, levels)
    else:
        colours, where = np.full(len(columns.table), GREY), _on_rows(ax, first, columns, x, levels)
    remarks.append(where)
    trials = _trials(forecasts) if new_rows and _trials(forecasts) != x else None
    per = first.bound.spec_design.rows.get("column", "n") if trials else 1.0
    remarks.append(_scatter(ax, columns.positions(columns.table, x, levels, 0.3), first, colours, per))
    _rescale(ax, first)
    if levels is not None:
        name_columns(ax, list(levels))
    elif x in columns.dates:
        name_dates(ax)
    ax.set(xlabel=label(x), ylabel=_response_label(first, trials))
    canvas.heading(_band_title(forecasts, remark), *remarks)
    canvas.legend()


def rows(canvas: Canvas, forecast: Forecast) -> None:
    """Draw each row's prediction, in the order of the rows."""
    if forecast.columns:
        by_column(canvas, [forecast], lambda panel, own: rows(panel, own[0]))
        return
    assert forecast.table is not None
    total = len(forecast.table)
    shown = np.arange(min(total, MAX_PREDICTED_ROWS))
    found = _summary(forecast.predict().with_rows(shown), _is_binary(forecast))
    ax = canvas.single()
    _draw(ax, shown, found, joined=False)
    if forecast.of_training_rows:
        at = np.where(np.arange(total) < len(shown), np.arange(total), np.nan)
        _scatter(ax, at, forecast, np.full(total, GREY))
    _rescale(ax, forecast)
    if total <= 20:
        name_columns(ax, list(forecast.table.labels))
    ax.set(xlabel="row" if total <= 20 else "position of the row", ylabel=forecast.response_label)
    canvas.heading(f"{forecast.name.capitalize()} values by row", forecast.doubt, first_of(len(shown), total, "rows"))
    canvas.legend()
