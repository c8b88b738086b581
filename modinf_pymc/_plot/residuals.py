"""Quantile residuals against the fitted mean and against each predictor."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from modinf_pymc._analysis.checks.residuals import residual_values
from modinf_pymc._plot.canvas import (
    BLUE,
    LIGHT,
    MAX_POINTS,
    MAX_ROWS,
    RED,
    Canvas,
    first_of,
    label,
    name_columns,
    spaced,
)
from modinf_pymc._plot.forecast import MAX_DRAWS, Forecast
from modinf_pymc._plot.regression import Columns, name_dates
from modinf_pymc.errors import SpecError

ROWS_A_BIN, MAX_BINS = 15, 12
EXTREME = 6.0


def _panel(ax: Axes, x: np.ndarray, bins: np.ndarray, scores: np.ndarray, *, jitter: float = 0.0) -> None:
    """Draw the points, and the mean of each bin with the range that chance allows it."""
    some = spaced(len(x), MAX_POINTS)
    across = x[some] + jitter * np.random.default_rng(0).uniform(-1, 1, len(some))
    ax.axhline(0, color=LIGHT, linewidth=1, zorder=0)
    ax.plot(across, np.clip(scores[some], -EXTREME, EXTREME), ".", color=BLUE, alpha=0.45, markersize=4, label="row")
    groups = pd.DataFrame({"x": x, "score": scores}).dropna().groupby(bins[~np.isnan(x + scores)])
    means, reach = groups.mean(), 1.96 / np.sqrt(groups.size())
    ax.errorbar(means["x"], means["score"], reach, fmt="o", color=RED, markersize=4, label="mean, with its 95% range")
    ax.set_ylabel("quantile residual")


def _along_numbers(ax: Axes, x: np.ndarray, scores: np.ndarray, name: str) -> None:
    edges = np.nanquantile(x, np.linspace(0, 1, np.clip(len(x) // ROWS_A_BIN, 1, MAX_BINS) + 1)[1:-1])
    _panel(ax, x, np.searchsorted(edges, x), scores)
    ax.set_xlabel(label(name))


def _along_column(ax: Axes, columns: Columns, name: str, scores: np.ndarray) -> None:
    if not columns.has_levels(name):
        _along_numbers(ax, columns.positions(columns.table, name), scores, name)
        if name in columns.dates:
            name_dates(ax)
        return
    levels = columns.table.levels(name)
    codes = levels.get_indexer(np.asarray(columns.values[name]))
    _panel(ax, codes.astype(float), codes, scores, jitter=0.2)
    if len(levels) <= MAX_ROWS:
        name_columns(ax, list(levels))
    ax.set_xlabel(label(name) if len(levels) <= MAX_ROWS else f"{label(name)}: levels in order")


def residuals(canvas: Canvas, result: Any, forecast: Forecast, x: Any) -> None:
    """Draw a panel for the fitted mean and for each predictor, or for the column `x` alone."""
    scores, columns = residual_values(result, "quantile", 0)[0], Columns([forecast])
    if forecast.columns:
        raise SpecError("A vector response has no single residual. Try kind='qq', or draw what residuals() gives.")
    every: list[str | None] = [None, *columns.terms, *columns.groups] if x is None else [columns.chosen(x)]
    names = canvas.fitting(every)
    for ax, name in zip(canvas.panels(len(names), width=3.7, height=3.4), names, strict=True):
        if name is not None:
            _along_column(ax, columns, name, scores)
        elif forecast.table is None or forecast.bound.labels is not None:
            _along_numbers(ax, np.arange(len(scores), dtype=float), scores, "row")
        else:
            _along_numbers(ax, forecast.predict().thinned(MAX_DRAWS).mean(), scores, "fitted mean")
    beyond = f"points beyond ±{EXTREME:g} are drawn there" if (np.abs(scores) > EXTREME).any() else ""
    canvas.heading("Residuals", forecast.doubt, beyond, first_of(len(names), len(every), "panels"))
    canvas.legend()
