"""A curve with a confidence band for each level of a category: survival, or the mean along a predictor."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from modinf_pymc._analysis.effects.survival import survival_table
from modinf_pymc._analysis.intervals.intervals import interval_table
from modinf_pymc._analysis.quantities.columns import group_codes, training_column
from modinf_pymc._diagnostics import listed
from modinf_pymc._plot.answers import USUAL
from modinf_pymc._plot.canvas import COLOURS, GREY, LINES, MAX_POINTS, Canvas, entry, label, spaced
from modinf_pymc._plot.distribution import kaplan_meier
from modinf_pymc._plot.forecast import MAX_CURVES, Forecast
from modinf_pymc._plot.regression import Columns
from modinf_pymc.errors import SpecError

GRID = 60


def _levels(forecast: Forecast, by: Any) -> tuple[np.ndarray, list[Any], list[str]]:
    """Give each training row's level by its number, the levels, and their entries in the legend."""
    if by is None:
        return np.zeros(len(forecast.bound.table), int), [None], ["fitted"]
    holder = next((own for own in forecast.bounds if isinstance(by, str) and by in own.table.columns), forecast.bound)
    table = training_column(holder, by, "by")
    (name,), (codes, keys) = table.columns, group_codes(table)
    if len(keys) > MAX_CURVES:
        raise SpecError(f"{name!r} has {len(keys):,} levels, and a picture has room for {MAX_CURVES} curves.")
    return codes, [level for (level,) in keys], [entry(f"{name} = {level}") for (level,) in keys]


def _curve(ax: Axes, at: np.ndarray, table: pd.DataFrame, order: int, name: str) -> None:
    ax.plot(at, table["estimate"], color=COLOURS[order], linestyle=LINES[order % len(LINES)], label=name)
    ax.fill_between(at, table["lower"], table["upper"], color=COLOURS[order], alpha=0.15, linewidth=0)


def _band_remark(table: pd.DataFrame) -> str:
    remark = "bands: pointwise 95% intervals"
    if table["lower"].isna().any():
        remark += ", where there are any"
    return remark


def _refuse_vector(forecast: Forecast) -> None:
    if forecast.columns:
        raise SpecError("A vector response has no single curve. Try kind='band' or kind='fit', which go by column.")


def _at_risk(ax: Axes, times: np.ndarray, counts: np.ndarray, codes: np.ndarray, span: tuple[float, float]) -> None:
    """Write each level's number at risk under the ticks, in its colour."""
    ticks = [own for own in MaxNLocator(6).tick_values(*span) if span[0] <= own <= span[1]]
    ax.set_xticks(ticks)
    style: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "fontsize": "small"}
    ax.annotate("number at risk", (span[0], 0), (0, -46), **style)
    for level, tick in itertools.product(range(codes.max() + 1), ticks):
        size = counts[(codes == level) & (times >= tick)].sum()
        ax.annotate(f"{size:,.0f}", (tick, 0), (0, -58 - 11 * level), ha="center", color=COLOURS[level], **style)


def survival(canvas: Canvas, result: Any, forecast: Forecast, by: Any) -> None:
    """Draw each level's fitted survival, averaged over its own rows, on top of its Kaplan-Meier estimate."""
    assert forecast.data is not None
    _refuse_vector(forecast)
    (low, high, counts), (codes, _, names) = forecast.data, _levels(forecast, by)
    high = low if high is None else high
    known = np.r_[low, high][np.isfinite(np.r_[low, high])]
    first = min(known.min(), 0.0)
    times = first + (known.max() - first) * np.linspace(0, 1, GRID) ** 1.5
    table, ax = survival_table(result, codes, times, USUAL), canvas.single()
    has_steps = (np.isfinite(low) & ((low == high) | np.isinf(high))).all()
    # Each row's curve starts from its own entry, which is not what Kaplan and Meier estimate.
    has_steps &= forecast.entries is None or forecast.data[1] is None
    for level, name in enumerate(names):
        _curve(ax, times, table.loc[level], level, name)
        if has_steps:
            own = codes == level
            at, lasting = kaplan_meier(low[own], low[own] == high[own], counts[own])
            ax.step(np.r_[first, at], np.r_[1, lasting], where="post", color=COLOURS[level], linewidth=0.8)
            ends = np.unique(low[own & np.isinf(high)])
            ends = ends[spaced(len(ends), MAX_POINTS)]
            ax.plot(
                ends, np.r_[1, lasting][np.searchsorted(at, ends, "right")], "|", color=COLOURS[level], markersize=6
            )
    if has_steps:
        _at_risk(ax, low, counts, codes, (first, times[-1]))
        ax.plot([], [], color=GREY, linewidth=0.8, label="Kaplan–Meier")
    ax.set(xlabel=forecast.response_label, ylabel="survival", xlim=(first, times[-1]), ylim=(0, 1.02))
    entered = "" if forecast.entries is None else "each row counts from its own entry"
    canvas.heading("Survival", forecast.doubt, entered, _band_remark(table))
    canvas.legend()


def _curve_column(columns: Columns, x: Any, by: Any) -> str:
    """Check `by`, and give the column to run along."""
    others = [name for name in columns.numeric if name != by]
    x = columns.chosen(others[0] if x is None and len(others) == 1 else x)
    if x in columns.categories or x == by:
        raise SpecError(f"A curve needs a number to run along, and {x!r} is none. Try kind='band' or kind='effects'.")
    if by is not None and (not isinstance(by, str) or by not in columns.values):
        raise SpecError(f"by must be a column that the model reads: one of {listed(list(columns.values), 20)}.")
    return x


def means(canvas: Canvas, result: Any, forecast: Forecast, x: Any, by: Any) -> None:
    """Draw the mean along a predictor for each level of another, with the rest held at typical values."""
    _refuse_vector(forecast)
    columns, bound = Columns([forecast]), forecast.bound
    x = _curve_column(columns, x, by)
    (codes, levels, names), along = _levels(forecast, by), columns.table.numbers(x)
    held = {name: columns.typical(name, bound.counts) for name in columns.values if name not in (x, by)}
    grid, ax, tables = np.linspace(along.min(), along.max(), GRID), canvas.single(), []
    for i, (level, name) in enumerate(zip(levels, names, strict=True)):
        rows = {**{key: value for key, (value, _) in held.items()}, x: grid, **({} if by is None else {by: level})}
        tables.append(interval_table(result, "mean()", rows, USUAL))
        _curve(ax, grid, tables[-1], i, name)
        if not (held or bound.response_form.has_failures) and forecast.data is not None and forecast.data[1] is None:
            own = np.flatnonzero(codes == i)[spaced((codes == i).sum(), MAX_POINTS // len(levels))]
            ax.plot(along[own], forecast.data[0][own], ".", color=COLOURS[i], alpha=0.4, markersize=4)
    ax.set(xlabel=label(x), ylabel=f"mean of {forecast.response_label}")
    at = f"at {listed([words for _, words in held.values()], 4)}" if held else ""
    canvas.heading("Fitted mean", forecast.doubt, _band_remark(pd.concat(tables)), at)
    canvas.legend()
