"""Pictures of a tuned penalty, and of a tuned prior."""

import numpy as np
from matplotlib.axes import Axes

from modinf_pymc._plot.canvas import BLUE, COLOURS, GREY, LIGHT, RED, Canvas, entry, label
from modinf_pymc._results.tuning import PenaltyTuning, PriorTuning


def _penalty_axis(ax: Axes, penalties: np.ndarray) -> None:
    positive = penalties[penalties > 0]
    if len(positive) > 1 and positive.max() > 20 * positive.min():
        if len(positive) < len(penalties):
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        else:
            ax.set_xscale("log")
        ax.autoscale_view()


def validation(canvas: Canvas, result: PenaltyTuning) -> None:
    """Draw the held-out score of each penalty."""
    table = result.table.sort_index()
    penalties, scores = table.index.to_numpy(float), table["elpd_kfold"].to_numpy(float)
    finite, ax = np.isfinite(scores), canvas.single()
    errors = np.nan_to_num(table["difference_se"].to_numpy(float)[finite])
    bars = "±1 standard error of the difference from the best"
    ax.errorbar(penalties[finite], scores[finite], errors, fmt="o-", color=BLUE, ecolor=GREY, markersize=4, label=bars)
    ax.axvline(result.best, color=RED, linestyle="--", linewidth=1, label=f"best: {result.best:.3g}")
    if not finite.all():
        low = np.full((~finite).sum(), 0.03)
        ax.plot(penalties[~finite], low, "x", color=RED, transform=ax.get_xaxis_transform(), label="no finite score")
    _penalty_axis(ax, penalties)
    ax.set(xlabel="penalty γ", ylabel="held-out log density (higher is better)")
    canvas.heading("Validation curve")
    canvas.legend()


def path(canvas: Canvas, result: PenaltyTuning) -> None:
    """Draw each coefficient against the penalty. Those that are largest at the best one are named."""
    free = result.estimate._bound.layout.free
    names = [name for name, item in free.items() if item.kind == "coefficient"] or list(result.path.columns)
    table, ax = result.path[names].sort_index(), canvas.single()
    named = table.loc[result.best].abs().nlargest(len(COLOURS)).index
    ax.plot(table.index, table.drop(columns=named).to_numpy(), color=LIGHT, linewidth=0.8)
    for name, colour in zip(named, COLOURS, strict=False):
        ax.plot(table.index, table[name], color=colour, label=entry(name))
    ax.axvline(result.best, color=GREY, linestyle="--", linewidth=1, label=f"best: {result.best:.3g}")
    _penalty_axis(ax, table.index.to_numpy(float))
    ax.set(xlabel="penalty γ", ylabel="coefficient")
    canvas.heading("Path of the coefficients")
    canvas.legend()


def evidence_curves(canvas: Canvas, result: PriorTuning) -> None:
    """Draw the log evidence along each tuned number."""
    curves = canvas.fitting(list(result._curves.groupby("name", sort=False)))
    for ax, (name, own) in zip(canvas.panels(len(curves)), curves, strict=True):
        ax.plot(own["value"], own["log_evidence"], color=BLUE)
        ax.axvline(result.best[name], color=RED, linestyle="--", linewidth=1)
        ax.set(
            xlabel=label(name),
            ylabel="log evidence",
            xscale="log" if own["support"].iloc[0] == "positive" else "linear",
        )
    for ax in canvas.axes[1:]:
        ax.set_ylabel("")
    canvas.heading("Evidence of the prior", "each number moved with the others held")
