"""Group effects with their intervals, in order of size: a caterpillar plot."""

from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from modinf_pymc._backend.mixed.designs import effect_labels
from modinf_pymc._plot.canvas import (
    BLUE,
    LIGHT,
    MAX_POINTS,
    MAX_ROWS,
    SKY,
    Canvas,
    few_ticks,
    first_of,
    label,
    name_rows,
    rows_height,
    spaced,
)
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._plot.parameters import picked
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import ModelFit

UNNAMED_HEIGHT = 4.2  # inches, of a panel with too many groups to name


@singledispatch
def _intervals(result: ModelFit) -> tuple[pd.DataFrame, str]:
    table = effect_labels(result._bound.spec_design)
    centre, _, low, high = np.array(result._limits())[:, list(result._bound.layout.positions(list(table.index)))]
    return table.assign(centre=centre, low=low, high=high), result._limits_title


@_intervals.register
def _at_estimate(result: Estimate) -> tuple[pd.DataFrame, str]:
    table = result.group_effects
    centre, reach = table["mode"], special.ndtri(0.975) * table["sd"]
    meaning = "conditional mode ± 1.96 standard deviations, at the estimated parameters"
    return table.assign(centre=centre, low=centre - reach, high=centre + reach), meaning


def _panel(ax: Axes, name: str, table: pd.DataFrame) -> None:
    ranked = table.sort_values("centre", ascending=False, kind="stable")
    rows, is_named = spaced(len(ranked), MAX_POINTS), len(ranked) <= MAX_ROWS
    shown = ranked.iloc[rows]
    ax.axvline(0, color=LIGHT, linewidth=1, zorder=0)
    ax.hlines(rows, shown["low"], shown["high"], color=BLUE if is_named else SKY, linewidth=1.5 if is_named else 0.5)
    ax.plot(shown["centre"], rows, "o", color=BLUE, markersize=4 if is_named else 1.5)
    ax.set_xlabel(label(name))
    few_ticks(ax.xaxis, 5)
    if is_named:
        name_rows(ax, list(shown["level"]))
    else:
        some = f"{len(rows):,} of " if len(rows) < len(ranked) else ""
        ax.set(yticks=[], ylabel=f"{some}{len(ranked):,} groups, in order")
        ax.invert_yaxis()


def group_effects(canvas: Canvas, result: ModelFit, parameter: Any) -> None:
    """Draw a panel for each column of each group term."""
    table, meaning = _intervals(result)
    terms = dict(list(table.groupby(table["term"] + "|" + table["group"], sort=False)))
    every = picked(parameter, list(terms))
    names = canvas.fitting(every)
    sizes = [len(terms[name]) for name in names]
    height = max(0.8 * rows_height(size) if size <= MAX_ROWS else UNNAMED_HEIGHT for size in sizes)
    for ax, name in zip(canvas.panels(len(names), height=height), names, strict=True):
        _panel(ax, name, terms[name])
    canvas.heading("Group effects", meaning, status_remark(result), first_of(len(names), len(every), "terms"))
