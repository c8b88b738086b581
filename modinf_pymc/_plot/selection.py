"""Pictures of model selection: criteria, weights and an evidence."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from modinf_pymc._diagnostics import listed
from modinf_pymc._plot.canvas import (
    BLUE,
    COLOURS,
    LIGHT,
    MARKERS,
    MAX_ROWS,
    RED,
    Canvas,
    few_ticks,
    name_rows,
    number,
    rows_height,
)
from modinf_pymc._plot.forecast import with_status
from modinf_pymc._results.average import Average
from modinf_pymc._results.evidence import Evidence
from modinf_pymc._selection.comparison import STACKING, Comparison, weighting_criterion
from modinf_pymc._selection.criteria import Criterion, all_criteria, criteria_named
from modinf_pymc.errors import SpecError

_LINEAR_UP_TO = 100  # larger gaps would hide those of a few units, which are the ones that decide


def _gaps(result: Comparison, criterion: Criterion) -> pd.DataFrame:
    """Give how far each model is behind the best score, with the standard error of that."""
    table = result.table
    merits = criterion.merits(table[criterion.column])  # the most probable model need not have the most evidence
    if not (merits > -np.inf).any():
        return pd.DataFrame(np.nan, index=table.index, columns=["gap", "se"])
    found = criterion.differences(table, merits.idxmax(), result._pointwise.get(criterion.name))
    return pd.DataFrame({"gap": found["difference"].abs(), "se": found["se"]})


def _names(result: Comparison, shown: pd.Index) -> list[str]:
    return [with_status(name, status) for name, status in result.table.loc[shown, "status"].items()]


def _gap_text(gap: float, se: float) -> str:
    if np.isnan(gap) or gap == 0:
        return "best" if gap == 0 else "no score"
    text = f"{gap:.1f}" if 0.1 <= gap < 1e5 else f"{gap:.2g}".replace("inf", "∞")
    if se >= 1e5:
        return f"{text} ± {se:.2g}"
    return f"{text} ± {se:.1f}" if se >= 0.05 else text


def _draw_gaps(ax: Axes, gaps: dict[Criterion, pd.DataFrame], unit: str) -> None:
    for i, (criterion, own) in enumerate(gaps.items()):
        rows = np.arange(len(own)) + 0.75 * ((i + 0.5) / len(gaps) - 0.5)
        gap, colour = own["gap"].to_numpy(float), COLOURS[i % len(COLOURS)]
        errors = np.nan_to_num(own["se"].to_numpy(float), posinf=0) + 0.0
        style: Any = {"fmt": MARKERS[i], "color": colour, "label": criterion.title if len(gaps) > 1 else None}
        ax.errorbar(np.where(np.isfinite(gap), gap, np.nan), rows, xerr=errors, markersize=5, **style)
        if (hopeless := np.isinf(gap)).any():
            edge = np.full(hopeless.sum(), 0.98)
            ax.plot(edge, rows[hopeless], ">", color=colour, transform=ax.get_yaxis_transform())
    ax.axvline(0, color=LIGHT, linewidth=1, zorder=0)
    every = np.concatenate([own["gap"].to_numpy(float) for own in gaps.values()])
    if (every[np.isfinite(every)] > _LINEAR_UP_TO).any():
        unit += "\n(log scale past 10)"
        ax.set_xscale("symlog", linthresh=10)
        ax.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
        ax.autoscale_view()
    else:
        few_ticks(ax.xaxis, 4)
        ax.set_xlim(min(ax.get_xlim()[0], -0.1), max(ax.get_xlim()[1], 2))
    ax.set_xlabel(unit)


def _on_one_panel(canvas: Canvas, gaps: dict[Criterion, pd.DataFrame], names: list[str]) -> None:
    """Draw all criteria on the scale of log scores."""
    ax, unit = canvas.single(), "log score below the best"
    if halved := [criterion.title for criterion in gaps if criterion.per_log_score == 2]:
        unit += f" ({listed(halved)} halved)"
    _draw_gaps(ax, {criterion: own / criterion.per_log_score for criterion, own in gaps.items()}, unit)
    unscored = pd.concat([own["gap"] for own in gaps.values()], axis=1).isna()
    missing = np.select([unscored.all(axis=1), unscored.any(axis=1)], ["no score", "some missing"], "").tolist()
    name_rows(ax, names, missing if any(missing) else ())
    for row in range(1, len(names)):
        ax.axhline(row - 0.5, color=LIGHT, linewidth=0.5)
    canvas.legend()


def _on_own_panels(canvas: Canvas, gaps: dict[Criterion, pd.DataFrame], names: list[str]) -> None:
    axes = canvas.panels(len(gaps), height=rows_height(len(names)), columns=2 if len(gaps) == 4 else 3, width=3.9)
    for ax, (criterion, own) in zip(axes, gaps.items(), strict=True):
        _draw_gaps(
            ax, {criterion: own}, f"{criterion.quantity} {'above' if criterion.lower_is_better else 'below'} the best"
        )
        texts = [_gap_text(*row) for row in own.to_numpy(float)]
        name_rows(
            ax, names, texts if own["gap"].count() > 1 else [text.replace("best", "only score") for text in texts]
        )
        ax.set_title(criterion.title, fontsize="medium")
        if canvas.figure and (spec := ax.get_subplotspec()) and not spec.is_first_col():
            ax.tick_params(labelleft=False)


def criteria(canvas: Canvas, result: Comparison) -> None:
    """Draw how far each model is behind the best: a panel for each criterion, or all on the caller's one."""
    gaps = {criterion: _gaps(result, criterion) for criterion in criteria_named(result.criteria)}
    shown, left_out = result.table.index, ""
    if len(shown) > MAX_ROWS:
        left_out = f"the best {MAX_ROWS} of {len(shown):,} models"
        ranks = pd.concat([own["gap"].rank() for own in gaps.values()], axis=1).min(axis=1).fillna(np.inf)
        shown = shown[shown.isin(ranks.nsmallest(MAX_ROWS).index)]
    gaps = {name: own.loc[shown] for name, own in gaps.items()}
    draw = _on_one_panel if canvas.given == 1 and len(gaps) > 1 else _on_own_panels
    draw(canvas, gaps, _names(result, shown))
    bars = "bars: ±1 standard error of the difference" if any((own["se"] > 0).any() for own in gaps.values()) else ""
    canvas.heading("Distance from the best model", bars, left_out)


def _weighing(result: Comparison) -> str:
    """Choose what to weigh the models by."""
    weighing = [name for name, own in all_criteria().items() if own.gives_weights and name in result.criteria]
    return "evidence" if "evidence" in weighing else next(iter(weighing), STACKING)


def probabilities(canvas: Canvas, result: Comparison | Average) -> None:
    """Draw the models' probabilities, or their weights where there is no evidence."""
    if isinstance(result, Average):
        by, weights, priors = result.by, result.weights, None
        scored, titles = pd.Series(True, index=weights.index), {name: name for name in weights.index}
    else:
        by = _weighing(result)
        weights = result.weights(by)
        scored = result.table[weighting_criterion(result, by).column].notna()
        titles = dict(zip(weights.index, _names(result, weights.index), strict=True))
        priors = pd.Series(dict(result._model_priors)) if by == "evidence" else None
    shown = weights.index[weights.index.isin(weights.nlargest(MAX_ROWS).index)]
    ax, rows = canvas.single(rows_height(len(shown))), np.arange(len(shown))
    ax.barh(rows, weights[shown], height=0.6, color=BLUE, label=None if priors is None else "posterior")
    if priors is not None:
        ax.plot(priors[shown].to_numpy(), rows, "|", color=RED, markersize=16, markeredgewidth=2, label="prior")
    names = [titles[name] for name in shown]
    name_rows(ax, names, [f"{weights[name]:.3g}" if scored[name] else "no score" for name in shown])
    ax.set(xlim=(0, 1), xlabel="probability" if by == "evidence" else "weight")
    left_out = f"the heaviest {len(shown)} of {len(weights):,} models" if len(shown) < len(weights) else ""
    title = by if by == STACKING else all_criteria()[by].title
    canvas.heading("Model probabilities" if by == "evidence" else f"Model weights by {title}", left_out)
    canvas.legend()


def evidence(canvas: Canvas, result: Evidence) -> None:
    """Draw a log evidence with its Monte Carlo error."""
    if not np.isfinite(result.log_evidence):
        raise SpecError(f"A log evidence of {result.log_evidence} cannot be drawn.")
    ax = canvas.single(rows_height(1))
    ax.errorbar([result.log_evidence], [0], xerr=np.nan_to_num(result.se), fmt="o", color=BLUE)
    name_rows(ax, [result.method], [number(result.log_evidence, result.se)])
    ax.set_xlabel("log evidence")
    canvas.heading("Evidence", "bar: ±1 Monte Carlo standard error" if result.se > 0 else "")
