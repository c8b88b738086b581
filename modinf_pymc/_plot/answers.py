"""Pictures of answers: a table of intervals, effects, profile likelihoods, and tests."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from modinf_pymc._analysis.checks.check_fit import LEVEL
from modinf_pymc._analysis.effects.effects import effect_table
from modinf_pymc._analysis.intervals.tables import checked_options
from modinf_pymc._analysis.paper.means import means_table
from modinf_pymc._analysis.paper.table import PaperTable
from modinf_pymc._analysis.profile.ends import profile, roots_at
from modinf_pymc._analysis.quantities import expressions
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import RowsAt
from modinf_pymc._plot.canvas import (
    BLUE,
    GREY,
    LIGHT,
    MAX_ROWS,
    RED,
    Canvas,
    few_ticks,
    first_of,
    interval_text,
    label,
    name_rows,
    number,
    rows_height,
)
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._plot.parameters import chosen
from modinf_pymc._plot.windows import widened
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import weighted_fits
from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
from modinf_pymc._results.report import Report
from modinf_pymc.errors import SpecError

USUAL = checked_options(0.95, None, None, 1000, 0)
PROFILE_POINTS = 31
WIDE = 0.995  # the level of the interval that a profile is drawn over


def forest(canvas: Canvas, table: pd.DataFrame, title: str = "Intervals", meaning: str = "estimate") -> None:
    """Draw a table from `intervals` or `effects`. An open end runs to the side of the picture."""
    shown = table[:MAX_ROWS]
    centre, low, high = ends = shown[["estimate", "lower", "upper"]].to_numpy(float).T
    finite = np.append(
        ends[np.isfinite(ends)], [0.0] if shown["p_value"].notna().any() or not np.isfinite(ends).any() else []
    )
    left, right = widened(finite.min(), finite.max(), 0.08)
    ax, rows = canvas.single(rows_height(len(shown))), np.arange(len(shown))
    ax.hlines(rows, np.clip(low, left, right), np.clip(high, left, right), color=BLUE)
    ax.plot(centre, rows, "o", color=BLUE, markersize=5)
    if left < 0 < right:
        ax.axvline(0, color=LIGHT, linewidth=1, zorder=0)
    names = [", ".join(map(str, key)) if isinstance(key, tuple) else key for key in shown.index]
    name_rows(ax, names, list(map(interval_text, centre, low, high)))
    level = f"{100 * table.attrs['prob']:g}% " if "prob" in table.attrs else ""
    ax.set(xlim=(left, right), xlabel=f"{meaning} and {level}interval ({', '.join(shown['method'].unique())})")
    few_ticks(ax.xaxis, 5)
    canvas.heading(
        title, "see the table's notes" if shown["notes"].any() else "", first_of(len(shown), len(table), "rows")
    )


def side_by_side(canvas: Canvas, table: PaperTable) -> None:
    """Draw the models of a table, parameter by parameter."""
    frame = table.frame
    rows = {(name, model): frame.loc[name, model] for name in frame.index for model in frame.columns.unique(0)}
    found = pd.DataFrame(rows).T.dropna(subset="estimate")
    forest(canvas, found.assign(method="each fit's default", notes=""), "Models side by side")


def effects(canvas: Canvas, result: Any, parameter: Any, by: Any) -> None:
    """Draw the average effects."""
    table = effect_table(result, parameter, None, by, USUAL)
    of_labels = all(fit._bound.labels is not None for _, fit in weighted_fits(result, "effects"))
    forest(canvas, table, "Average effects", "change in probability" if of_labels else "change in the mean")


def marginal_means(canvas: Canvas, result: Any, categories: list[str]) -> None:
    """Draw the fitted mean of each cell of the first two categories."""
    table = means_table(result, categories[:2], None, None, None, "auto", "response", USUAL)
    forest(canvas, table, f"Fitted means by {label(' and '.join(categories[:2]), 60)}", "mean")


def _profiled(result: Estimate, text: str) -> LocalQuantity:
    bound = result._bound
    quantity = expressions.written(expressions.parse(text, [bound]), bound, RowsAt(bound, None, 0), [(text,)])
    if quantity.jumps or quantity.is_whole or (quantity.reads_response and bound.predictor_columns):
        raise SpecError(f"{text!r} is no smooth function of the parameters alone, so its profile cannot be drawn.")
    return LocalQuantity(result, quantity)


def _profile_grid(local: LocalQuantity) -> np.ndarray:
    """Cover a wide interval. Where an end is open, go on for a few natural steps."""
    wide, scale = profile(local, np.zeros(1, int), WIDE), local.scale
    low, centre, high = scale.forward(np.r_[wide.lower, wide.estimate, wide.upper])
    known = [t for t in (low, centre, high) if np.isfinite(t)] or [0.0]
    reach = 2 * np.ptp(known) or (6 * abs(known[0]) if scale.is_plain[0] and known[0] else 6.0)
    ends = (low if np.isfinite(low) else min(known) - reach), (high if np.isfinite(high) else max(known) + reach)
    return scale.inverse(np.unique(np.r_[np.linspace(*ends, PROFILE_POINTS), known]))


def _profile(ax: Axes, local: LocalQuantity, name: str) -> None:
    grid, answer = _profile_grid(local), profile(local, np.zeros(1, int), 0.95)
    cutoff, (centre,), (stderr,) = stats.chi2.ppf(0.95, 1), answer.estimate, answer.stderr
    ax.plot(grid, roots_at(local, np.zeros(len(grid), int), grid) ** 2, color=BLUE, label="profile")
    if np.isfinite(stderr):
        ax.plot(grid, ((grid - centre) / stderr) ** 2, "--", color=GREY, linewidth=1, label="normal approximation")
    ax.axhline(cutoff, color=RED, linewidth=1, label="95% interval")
    ends = np.r_[answer.lower, answer.upper]
    ax.vlines(ends[(ends > grid[0]) & (ends < grid[-1])], 0, cutoff, color=RED, linewidth=1)
    ax.set(xlabel=label(name), ylabel="likelihood ratio statistic", ylim=(0, stats.chi2.ppf(WIDE, 1)))
    ax.set_title(interval_text(centre, *ends), fontsize="medium")
    few_ticks(ax.xaxis, 4)
    if grid[0] > 0 and local.scale.low[0] == 0 and np.isinf(local.scale.high[0]) and grid[-1] > 50 * grid[0]:
        ax.set_xscale("log")


def profiles(canvas: Canvas, result: Estimate, parameter: Any) -> None:
    """Draw the profile likelihood of parameters, or of expressions in them."""
    texts = [parameter] if isinstance(parameter, str) else parameter
    are_names = texts is None or all(text in result._bound.variables for text in texts)
    every = chosen(result, parameter)[0] if are_names else list(texts)
    names = canvas.fitting(every)
    found = [_profiled(result, name) for name in names]
    for ax, local, name in zip(canvas.panels(len(names), width=3.7, height=3.4), found, names, strict=True):
        _profile(ax, local, name)
    canvas.heading("Profile likelihood", status_remark(result), first_of(len(names), len(every), "parameters"))
    canvas.legend()


def null_distribution(canvas: Canvas, test: LikelihoodRatio) -> None:
    """Draw the statistic against its distribution under the null."""
    ax, simulated = canvas.single(), test._simulated
    right = 1.1 * max(stats.chi2.isf(0.001, test.df), simulated.max(initial=0))
    grid = np.linspace(0, right, 300)[1:]
    if len(simulated):
        ax.hist(
            simulated, np.linspace(0, right, 41).tolist(), density=True, color=LIGHT, label="simulated under the null"
        )
    ax.plot(grid, stats.chi2.pdf(grid, test.df), color=BLUE, label=f"chi-squared on {test.df} df")
    beyond = ", off the scale" if test.statistic > right else ""
    ax.axvline(min(test.statistic, 0.995 * right), color=RED, label=f"data: {number(test.statistic)}{beyond}")
    ax.set(xlabel="likelihood ratio statistic", ylabel="density", xlim=(0, right))
    is_bound = len(simulated) and test.p_value == 1 / (len(simulated) + 1)
    canvas.heading(f"Likelihood-ratio test: p {'≤' if is_bound else '='} {test.p_value:.3g}")
    canvas.legend()


def fit_checks(canvas: Canvas, report: Report) -> None:
    """Draw each check's adjusted p-value."""
    table = report.table.dropna(subset="p_adjusted")
    shown = table.iloc[np.sort(np.argsort(table["p_adjusted"].to_numpy(), kind="stable")[:MAX_ROWS])]
    ax, rows = canvas.single(rows_height(len(shown))), np.arange(len(shown))
    colours = np.where(shown["verdict"] == "fail", RED, BLUE).tolist()
    ax.hlines(rows, shown["p_adjusted"], 1, color=colours)
    ax.scatter(shown["p_adjusted"], rows, color=colours)
    ax.axvline(LEVEL, color=GREY, linestyle="--", linewidth=1)
    name_rows(ax, list(shown.index), list(shown["verdict"]))
    ax.set(
        xscale="log", xlabel="p-value, adjusted for all checks", xlim=(min(shown["p_adjusted"].min(), 0.01) / 2, 1.2)
    )
    canvas.heading("Model checks", f"the worst {len(shown)} of {len(table):,}" if len(shown) < len(table) else "")
