"""Pictures of model selection: criteria, weights, an evidence, and the validation curve of a penalty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from modinf_pymc._plot.canvas import (
    BLUE,
    COLOURS,
    GREY,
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
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import listed
from modinf_pymc._results.comparison import COLUMNS, INFORMATION, Comparison
from modinf_pymc._results.evidence import Evidence
from modinf_pymc._results.tuning import Tuning
from modinf_pymc.errors import FitError, SpecError

TITLES = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "loo": "LOO", "waic": "WAIC", "exact_loo": "exact LOO"}
TITLES |= {"kfold": "K-fold", "holdout": "hold-out", "evidence": "evidence", "stacking": "stacking"}
_LINEAR_UP_TO = 100  # larger gaps would hide those of a few units, which are the ones that decide


def _gaps(result: Comparison, criterion: str) -> pd.DataFrame:
    """Give how far each model is behind the best score, with the standard error of that."""
    try:
        result.best(criterion)
    except FitError:
        return pd.DataFrame(np.nan, index=result._table.index, columns=["gap", "se"])
    found = result.differences(criterion)
    if criterion == "evidence":  # the most probable model need not have the most evidence
        scores, errors = result._table[COLUMNS[criterion]], result._table["log_evidence_se"]
        paired = np.hypot(errors, errors[scores.idxmax()]) * (scores.index != scores.idxmax())
        return pd.DataFrame({"gap": scores.max() - scores, "se": paired})
    return pd.DataFrame({"gap": found["difference"].abs(), "se": found["se"]})


def _compress(ax: Axes, gaps: np.ndarray, axis: str = "x") -> bool:
    """Make an axis logarithmic past 10 where some gap is large, and say whether it is."""
    if not (gaps[np.isfinite(gaps)] > _LINEAR_UP_TO).any():
        return False
    getattr(ax, f"set_{axis}scale")("symlog", linthresh=10)
    getattr(ax, f"{axis}axis").get_major_locator().set_params(numticks=5)
    return True


def _names(result: Comparison, shown: pd.Index) -> list[str]:
    statuses = result._table.loc[shown, "status"]
    return [str(name) + f" ({status})" * (status != "ok") for name, status in statuses.items()]


def _gap_text(gap: float, se: float) -> str:
    if np.isnan(gap) or gap == 0:
        return "best" if gap == 0 else "no score"
    text = f"{gap:.1f}" if 0.1 <= gap < 1e5 else f"{gap:.2g}".replace("inf", "∞")
    return text + (f" ± {se:.1f}" if 0.05 <= se < 1e5 else f" ± {se:.2g}" if se >= 1e5 else "")


def _draw_gaps(ax: Axes, gaps: dict[str, pd.DataFrame], unit: str) -> None:
    for i, (criterion, own) in enumerate(gaps.items()):
        rows = np.arange(len(own)) + 0.75 * ((i + 0.5) / len(gaps) - 0.5)
        gap, colour = own["gap"].to_numpy(float), COLOURS[i % len(COLOURS)]
        ax.errorbar(
            np.where(np.isfinite(gap), gap, np.nan),
            rows,
            xerr=np.nan_to_num(own["se"].to_numpy(float), posinf=0) + 0.0,
            fmt=MARKERS[i],
            color=colour,
            markersize=5,
            label=TITLES[criterion] if len(gaps) > 1 else None,
        )
        if (hopeless := np.isinf(gap)).any():
            ax.plot(
                np.full(hopeless.sum(), 0.98), rows[hopeless], ">", color=colour, transform=ax.get_yaxis_transform()
            )
    ax.axvline(0, color=LIGHT, linewidth=1, zorder=0)
    if _compress(ax, np.concatenate([own["gap"].to_numpy(float) for own in gaps.values()])):
        unit += "\n(log scale past 10)"
        ax.autoscale_view()
    else:
        few_ticks(ax.xaxis, 4)
        ax.set_xlim(min(ax.get_xlim()[0], -0.1), max(ax.get_xlim()[1], 2))
    ax.set_xlabel(unit)


def criteria(canvas: Canvas, result: Comparison) -> None:
    """Draw how far each model is behind the best: a panel for each criterion, or all on the caller's one."""
    gaps = {name: _gaps(result, name) for name in result.criteria}
    shown = result._table.index
    left_out = f"the best {MAX_ROWS} of {len(shown):,} models" * (len(shown) > MAX_ROWS)
    if left_out:
        ranks = pd.concat([own["gap"].rank() for own in gaps.values()], axis=1).min(axis=1).fillna(np.inf)
        shown = shown[shown.isin(ranks.nsmallest(MAX_ROWS).index)]
    gaps, names = {name: own.loc[shown] for name, own in gaps.items()}, _names(result, shown)
    if canvas.given == 1 and len(gaps) > 1:
        halved = [TITLES[name] for name in gaps if name in INFORMATION]
        ax = canvas.single()
        common = {name: own / 2 if name in INFORMATION else own for name, own in gaps.items()}
        _draw_gaps(ax, common, "log score below the best" + f" ({listed(halved)} halved)" * bool(halved))
        unscored = pd.concat([own["gap"] for own in gaps.values()], axis=1).isna()
        missing = ["no score" if row.all() else "some missing" if row.any() else "" for row in unscored.to_numpy()]
        name_rows(ax, names, missing if any(missing) else ())
        for row in range(1, len(names)):
            ax.axhline(row - 0.5, color=LIGHT, linewidth=0.5)
        canvas.legend()
    else:
        axes = canvas.panels(len(gaps), height=rows_height(len(names)), columns=2 if len(gaps) == 4 else 3, width=3.9)
        for ax, (name, own) in zip(axes, gaps.items(), strict=True):
            unit = "above" if name in INFORMATION else "below"
            score = TITLES[name] if name in INFORMATION else "log evidence" if name == "evidence" else "elpd"
            _draw_gaps(ax, {name: own}, f"{score} {unit} the best")
            name_rows(ax, names, [_gap_text(*row) for row in own.to_numpy(float)])
            ax.set_title(TITLES[name], fontsize="medium")
            if canvas.figure and (spec := ax.get_subplotspec()) and not spec.is_first_col():
                ax.tick_params(labelleft=False)
    bars = any((own["se"] > 0).any() for own in gaps.values())
    canvas.heading("Distance from the best model", "bars: ±1 standard error of the difference" * bars, left_out)


def weighting(result: Comparison) -> str:
    """Name the weights that a comparison is best shown by."""
    return next((name for name in ("evidence", *INFORMATION) if name in result.criteria), "stacking")


def probabilities(canvas: Canvas, result: Comparison | Average) -> None:
    """Draw the models' probabilities, or their weights where there is no evidence."""
    if isinstance(result, Average):
        by, weights, priors = result.by, result.weights, None
        scored = pd.Series(True, index=weights.index)
    else:
        by = weighting(result)
        weights = result.weights(by)
        scored = result._table[COLUMNS[result._stacked_on() if by == "stacking" else by]].notna()
        priors = pd.Series(dict(result._model_priors)) if by == "evidence" else None
    shown = weights.index[weights.index.isin(weights.nlargest(MAX_ROWS).index)]
    ax, rows = canvas.single(rows_height(len(shown))), np.arange(len(shown))
    ax.barh(rows, weights[shown], height=0.6, color=BLUE, label=None if priors is None else "posterior")
    if priors is not None:
        ax.plot(priors[shown].to_numpy(), rows, "|", color=RED, markersize=16, markeredgewidth=2, label="prior")
    names: Sequence[str] = _names(result, shown) if isinstance(result, Comparison) else list(shown)
    name_rows(ax, names, [f"{weights[name]:.3g}" if scored[name] else "no score" for name in shown])
    ax.set(xlim=(0, 1), xlabel="probability" if by == "evidence" else "weight")
    canvas.heading(
        "Model probabilities" if by == "evidence" else f"Model weights by {TITLES[by]}",
        f"the heaviest {len(shown)} of {len(weights):,} models" * (len(shown) < len(weights)),
    )
    canvas.legend()


def evidence(canvas: Canvas, result: Evidence) -> None:
    """Draw a log evidence with its Monte Carlo error."""
    if not np.isfinite(result.log_evidence):
        raise SpecError(f"A log evidence of {result.log_evidence} cannot be drawn.")
    ax = canvas.single(rows_height(1))
    ax.errorbar([result.log_evidence], [0], xerr=np.nan_to_num(result.se), fmt="o", color=BLUE)
    name_rows(ax, [result.method], [number(result.log_evidence, result.se)])
    ax.set_xlabel("log evidence")
    canvas.heading("Evidence", "bar: ±1 Monte Carlo standard error" * (result.se > 0))


def validation(canvas: Canvas, result: Tuning) -> None:
    """Draw the held-out score of each penalty."""
    table = result._table.sort_index()
    penalties, scores = table.index.to_numpy(float), table["elpd_kfold"].to_numpy(float)
    finite, ax = np.isfinite(scores), canvas.single()
    errors = np.nan_to_num(table["difference_se"].to_numpy(float)[finite])
    bars = "±1 standard error of the difference from the best"
    ax.errorbar(penalties[finite], scores[finite], errors, fmt="o-", color=BLUE, ecolor=GREY, markersize=4, label=bars)
    ax.axvline(result.best, color=RED, linestyle="--", linewidth=1, label=f"best: {result.best:.3g}")
    if not finite.all():
        low = np.full((~finite).sum(), 0.03)
        ax.plot(penalties[~finite], low, "x", color=RED, transform=ax.get_xaxis_transform(), label="no finite score")
    positive = penalties[penalties > 0]
    if len(positive) > 1 and positive.max() > 20 * positive.min():
        if len(positive) < len(penalties):
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        else:
            ax.set_xscale("log")
        ax.autoscale_view()
    ax.set(xlabel="penalty γ", ylabel="held-out log density (higher is better)")
    canvas.heading("Validation curve")
    canvas.legend()
