"""Predictions along one column, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from modinf_pymc._data.design import Design
from modinf_pymc._data.table import Column, Table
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
from modinf_pymc._plot.distribution import response_label
from modinf_pymc._plot.forecast import MAX_CURVES, Forecast, some_rows
from modinf_pymc._plot.windows import quantiles
from modinf_pymc._results.base import listed
from modinf_pymc._results.predictive import Predictive
from modinf_pymc.errors import SpecError, suggest

GRID = 100
_NEW_GROUP = "\0new"


class Columns:
    """The columns that some forecasts read: `terms` in formulas, those in `groups` alone, and `others`."""

    def __init__(self, forecasts: Sequence[Forecast]) -> None:
        self.values: dict[str, Column] = {}
        self.categories: set[str] = set()
        terms, groups = [], []
        for bound in (bound for forecast in forecasts for bound in forecast.bounds):
            if not isinstance(bound, Design):
                response = bound.built.column  # type: ignore[attr-defined]
                own = [name for name in bound.table.columns if name != response and name not in bound.table.scalars]
                terms += own if bound.table.kind != "sequence" else []
                self.values |= {name: bound.table.columns[name] for name in terms if name in bound.table.columns}
                continue
            self.values |= {name: bound.table.columns[name] for name in bound.plan.predictor_columns}
            for side in (predictor.side for predictor in bound.plan.predictors.values()):
                factors = [f for term in [*side.terms, *(t for g in side.groups for t in g.terms)] for f in term]
                terms += [name for factor in factors for name in factor.columns]
                groups += [name for group in side.groups for name in group.by]
                self.categories |= {factor.columns[0] for factor in factors if factor.is_category}
        self.table = Table(self.values, forecasts[0].bound.table.labels)
        self.terms = list(dict.fromkeys(terms))
        self.groups = [name for name in dict.fromkeys(groups) if name not in terms]
        self.categories |= {name for name in self.values if not self._is_measured(name)} | set(self.groups)
        self.numeric = [name for name in self.terms if name not in self.categories]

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
        return x

    def typical(self, name: str, counts: np.ndarray) -> tuple[Any, str]:
        """Give the value to hold a column at, and words for it."""
        if name in self.groups:
            return _NEW_GROUP, f"a new {label(name)}"
        if name in self.categories:
            value = pd.Series(counts).groupby(np.asarray(self.values[name])).sum().idxmax()
            return value, f"{label(name)} = {label(value)}"
        value = quantiles(self.table.numbers(name), counts, [0.5])[0]
        return value, f"{label(name)} = {number(value, self.table.numbers(name).std())}"


def _is_binary(forecast: Forecast) -> bool:
    return isinstance(forecast.bound, Design) and forecast.bound.model.family == "bernoulli"


def _trials(forecasts: Sequence[Forecast]) -> str | None:
    """Name the column that holds a binomial's n. Rows with different n can be compared only as shares of it."""
    found = {own.plan.fixed.get("n") if isinstance(own, Design) else None for item in forecasts for own in item.bounds}
    return name if len(found) == 1 and isinstance(name := found.pop(), str) else None


def _summaries(predictive: Predictive, binary: bool, intervals: bool) -> tuple[Any, ...]:
    """Give the rows' centres and what they are, the interval of a new value, and that of the mean."""
    centre, name = np.atleast_1d(predictive.mean()), "mean"
    if not np.isfinite(centre).all():
        centre, name = predictive._quantile(0.5), "median"
    if not intervals:
        return centre, name, None, None
    outer, inner = None if binary else np.array(predictive.interval(0.95)).reshape(2, -1), None
    if outer is not None and name == "mean" and (centre > outer[1] + predictive._distributions[0][1].discrete).any():
        centre, name = predictive._quantile(0.5), "median"  # a few extreme draws carry the mean
    (_, distribution), *others = predictive._distributions
    if (
        distribution.n_draws > 1
        and not others
        and name == "mean"
        and len(means := distribution.mean(np.arange(len(centre)))) > 1
    ):
        inner = np.quantile(means, [0.025, 0.975], axis=0)
    return centre, name, outer, inner


def _draw(ax: Axes, at: np.ndarray, found: tuple[Any, ...], *, joined: bool, order: int, name: str | None) -> None:
    """Draw summaries as curves and bands, or as points and bars."""
    (centre, kind, outer, inner), colour = found, COLOURS[order]
    for ends, text, weight in ((outer, "95% of new values", 0.15), (inner, "95% interval of the mean", 0.35)):
        if ends is not None and joined:
            ax.fill_between(at, *ends, color=colour, alpha=weight, linewidth=0, label=text)
        elif ends is not None:
            ax.vlines(at, *ends, color=colour, alpha=weight + 0.3, linewidth=weight * 10, label=text)
    shape: dict[str, Any] = {"linestyle": LINES[order % 4] if joined else "none", "marker": "D" * (not joined)}
    ax.plot(at, centre, color=colour, label=kind if name is None else name, zorder=3, markersize=4, **shape)


def _scatter(ax: Axes, at: np.ndarray, forecast: Forecast, colours: np.ndarray, per: Any = 1.0) -> str:
    """Draw the training rows whose position is a number."""
    assert forecast.data is not None
    low, high, counts = forecast.data
    low, high = low / per, None if high is None else high / per
    placed = np.flatnonzero(np.isfinite(at) & (counts > 0))
    shown = np.sort(np.random.default_rng(0).permutation(placed)[:MAX_POINTS])
    at, low, high, counts = at[shown], low[shown], (low if high is None else high)[shown], counts[shown]
    weighted = np.ptp(counts) > 0 if len(counts) else False
    sizes, colours = 4 + 90 * counts / counts.max() if weighted else np.full(len(at), 14.0), colours[shown]
    marks = {
        "data" + " (larger for more rows)" * bool(weighted): ("o", low == high, low),
        "censored: above this": ("^", np.isinf(high) & np.isfinite(low), low),
        "censored: below this": ("v", np.isinf(low) & np.isfinite(high), high),
    }
    for text, (marker, own, y) in marks.items():
        if own.any():
            ax.scatter(at[own], y[own], sizes[own], colours[own], marker=marker, alpha=0.6, linewidths=0, label=text)
    if (own := (low < high) & np.isfinite(high - low)).any():
        ax.vlines(at[own], low[own], high[own], colours[own], alpha=0.5, linewidth=1, label="data: within this")
    return f"a random {len(shown):,} of {len(placed):,} rows" * (len(shown) < len(placed))


def _rescale(ax: Axes, forecast: Forecast) -> None:
    """Turn to a log scale where the predictions dwarf the data, as a wide prior's do."""
    sizes = np.zeros(1) if forecast.data is None else np.abs(forecast.data[0][np.isfinite(forecast.data[0])])
    if sizes.any() and np.abs(ax.get_ylim()).max() > 50 * sizes.max():
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.median(sizes[sizes > 0]))))
        ax.autoscale_view()


def _positions(values: Column, levels: pd.Index | None, jitter: float = 0.0) -> np.ndarray:
    if levels is None:
        return np.asarray(values, dtype=float)
    codes = levels.get_indexer(np.asarray(values))
    return np.where(codes < 0, np.nan, codes + np.random.default_rng(0).uniform(-jitter, jitter, len(codes)))


def _on_grid(
    ax: Axes, forecasts: Sequence[Forecast], columns: Columns, x: str, levels: pd.Index | None
) -> tuple[np.ndarray, str]:
    """Predict along `x` with the other columns held, but for one with a few levels. Give colours and remarks."""
    table, counts = columns.table, forecasts[0].bound.counts
    if levels is not None:
        grid, at = levels.to_numpy(), np.arange(len(levels), dtype=float)
    else:
        grid = at = np.linspace(table.numbers(x).min(), table.numbers(x).max(), GRID)
    few = [n for n in columns.terms if n != x and n in columns.categories and len(table.levels(n)) <= MAX_CURVES]
    hue = few[0] if few and len(forecasts) == 1 else None
    held = {name: columns.typical(name, counts) for name in columns.values if name not in (x, hue)}
    fixed = {name: value for name, (value, _) in held.items()}
    colours = np.full(len(table), GREY)
    curves: list[tuple[Forecast, dict[str, Any], str | None]] = [(own, {}, entry(own.name)) for own in forecasts]
    if hue is not None:
        curves = [(forecasts[0], {hue: level}, entry(f"{hue} = {level}")) for level in table.levels(hue)]
        colours = np.array(COLOURS)[table.levels(hue).get_indexer(np.asarray(table.columns[hue]))]
    for i, (forecast, own, name) in enumerate(curves):
        rows = {key: pd.Series([value] * len(grid)).to_numpy() for key, value in (fixed | own).items()} | {x: grid}
        predictive = forecast.predictive(Table(rows, pd.RangeIndex(len(grid))), most=500)
        found = _summaries(predictive, _is_binary(forecast), intervals=len(forecasts) == 1)
        if (trials := _trials(forecasts)) and trials in fixed:
            found = tuple(part / fixed[trials] if isinstance(part, np.ndarray) else part for part in found)
        shift = 0 if levels is None else 0.6 * ((i + 0.5) / len(curves) - 0.5)
        name = None if len(curves) == 1 else f"{name} (median)" if found[1] == "median" else name
        _draw(ax, at + shift, found, joined=levels is None and np.ptp(at) > 0, order=i, name=name)
    words = [text for _, text in held.values()]
    where = listed(words) if len(words) <= 3 else f"typical values of {len(words)} other columns"
    unadjusted = any(name != _trials(forecasts) and name not in columns.groups for name in held)
    return colours, f"predicted for {where}" * bool(held) + "; the data is not adjusted for that" * unadjusted


def _on_rows(ax: Axes, forecast: Forecast, columns: Columns, x: str, levels: pd.Index | None) -> str:
    """Predict a forecast's own rows. They are joined only where nothing but `x` varies."""
    assert forecast.table is not None
    table = forecast.table
    at = _positions(table.columns[x], levels, 0.0)
    alone = all(
        name == x or len(pd.unique(table.columns[name])) == 1 for name in columns.values if name in table.columns
    )
    order = np.unique(at, return_index=True)[1] if alone else np.argsort(at)
    order = order[np.isfinite(at[order])]
    shown = order[spaced(len(order), 3 * GRID)]
    joined = alone and levels is None and len(shown) > 4
    found = _summaries(some_rows(forecast.predictive(most=500), shown), _is_binary(forecast), intervals=True)
    _draw(ax, at[shown], found, joined=joined, order=0, name=None)
    return f"predictions for {len(shown)} of {len(order):,} rows" * (len(shown) < len(order) and not joined)


def band(canvas: Canvas, forecasts: Sequence[Forecast], x: Any, remark: str = "") -> None:
    """Draw the predicted mean and intervals along a column, over the data. Several models get only their means."""
    first, columns = forecasts[0], Columns(forecasts)
    x, own_rows = columns.chosen(x), any(forecast.distributions_of is None for forecast in forecasts)
    if own_rows and (len(forecasts) > 1 or first.table is None or x not in first.table.columns):
        raise SpecError(f"These predictions cannot be drawn along {x!r}. Use kind='fit', or plot one model's fit.")
    levels, remarks = None, [remark, first.doubt]
    if x in columns.categories:
        every = (first.table if own_rows and first.table is not None else columns.table).levels(x)
        levels = every[:MAX_ROWS]
        remarks.append(first_of(len(levels), len(every), "levels"))
    ax, colours = canvas.single(), np.full(len(columns.table), GREY)
    if own_rows:
        remarks.append(_on_rows(ax, first, columns, x, levels))
    else:
        colours, held = _on_grid(ax, forecasts, columns, x, levels)
        remarks.append(held)
    trials = None if own_rows or _trials(forecasts) == x else _trials(forecasts)
    if first.data is not None:
        per = columns.table.numbers(trials) if trials else 1.0
        remarks.append(_scatter(ax, _positions(columns.values[x], levels, 0.3), first, colours, per))
    _rescale(ax, first)
    if levels is not None:
        name_columns(ax, list(levels))
    unit = f" / {label(trials)}" if trials else " (probability of 1)" * _is_binary(first)
    ax.set(xlabel=label(x), ylabel=response_label(first) + unit)
    title = {"fitted": "Predictions, with the parameters at their estimates"}.get(first.name, first.name.capitalize())
    canvas.heading("Each model's mean" if len(forecasts) > 1 or remark else title, *remarks)
    canvas.legend()


def rows(canvas: Canvas, forecast: Forecast) -> None:
    """Draw each row's prediction, in the order of the rows."""
    assert forecast.table is not None
    total = len(forecast.table)
    shown = np.arange(min(total, 3 * GRID))
    found = _summaries(some_rows(forecast.predictive(most=500), shown), _is_binary(forecast), intervals=True)
    ax = canvas.single()
    _draw(ax, shown, found, joined=False, order=0, name=None)
    if forecast.of_training_rows:
        at = np.where(np.arange(total) < len(shown), np.arange(total), np.nan)
        _scatter(ax, at, forecast, np.full(total, GREY))
    _rescale(ax, forecast)
    if total <= 20:
        name_columns(ax, list(forecast.table.labels))
    ax.set(xlabel="row" if total <= 20 else "position of the row", ylabel=response_label(forecast))
    canvas.heading(f"{forecast.name.capitalize()} values by row", forecast.doubt, first_of(len(shown), total, "rows"))
    canvas.legend()
