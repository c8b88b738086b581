"""Pictures of a report: claimed against true values, calibration ranks, and errors against their tolerances."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from modinf_pymc._plot.canvas import (
    BLUE,
    GREY,
    LIGHT,
    MAX_ROWS,
    ORANGE,
    RED,
    Canvas,
    few_ticks,
    first_of,
    label,
    name_rows,
    rows_height,
)
from modinf_pymc._plot.parameters import picked
from modinf_pymc._results.report import Report

_VERDICTS = {"pass": BLUE, "fail": RED, "undecided": ORANGE}
_WIDEST = 5.0  # tolerances; a longer bar is cut short


def _title(report: Report, name: str) -> str:
    verdict = report.table["verdict"].get(name)
    return f"{label(name, 28)}: {verdict}" if verdict else label(name, 28)


def _scale_axes(ax: Axes, values: np.ndarray) -> None:
    """Turn to log scales where a few values dwarf the rest."""
    sizes = np.abs(values[values != 0])
    if not sizes.size or sizes.max() <= 100 * np.median(sizes):
        few_ticks(ax.xaxis, 4)
        return
    scale: dict[str, Any] = {"value": "symlog", "linthresh": 10 ** np.floor(np.log10(np.quantile(sizes, 0.2)))}
    for setter, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
        setter(**({"value": "log"} if (values > 0).all() else scale))
        axis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
    ax.autoscale_view()


def _trials(ax: Axes, trials: dict[str, Any], title: str) -> None:
    claimed, true = np.array([trials["claimed"], trials["true"]], dtype=float)
    failed, finite = np.array(trials["failed"], dtype=bool), np.isfinite(claimed) & np.isfinite(true)
    values = np.concatenate([claimed[finite], true[finite]])
    if values.size:
        ends = [values.min(), values.max()]
        ax.plot(ends, ends, color=GREY, linewidth=1, zorder=0, label="claimed = true")
    for own, marker, colour, text in ((~failed, "o", BLUE, "trial agrees"), (failed, "x", RED, "trial fails")):
        if (own := own & finite).any():
            ax.plot(true[own], claimed[own], marker, color=colour, markersize=4.5, label=text)
    _scale_axes(ax, values)
    if failed.any():
        title += f"\n{failed.sum():,} of {len(failed):,} trials fail"
    if not finite.all():
        title += f"\n{(~finite).sum():,} not finite, and not drawn"
    ax.set(xlabel="true value", ylabel="claimed value")
    ax.set_title(title, fontsize="medium")


def claims(canvas: Canvas, report: Report, parameter: Any) -> None:
    """Draw each trial's claimed value against the true one. Claims that failed come first."""
    trials = report._details["trials"]
    every = picked(parameter, sorted(trials, key=lambda name: not any(trials[name]["failed"])))
    names = canvas.fitting(every)
    axes = canvas.panels(len(names), width=3.7, height=4.2 if len(names) <= 3 else 3.4)
    for ax, name in zip(axes, names, strict=True):
        _trials(ax, trials[name], _title(report, name))
    canvas.heading("Claimed against true", first_of(len(names), len(every), "claims"))
    canvas.legend()


def ranks(canvas: Canvas, report: Report, parameter: Any) -> None:
    """Draw where the true values ranked among the posterior draws. A calibrated posterior gives flat bars."""
    found, n_ranks = report._details["ranks"], report._details["max_rank"] + 1
    every = picked(parameter, list(found))
    names = canvas.fitting(every)
    axes = canvas.panels(len(names), width=3.7, height=3.8 if len(names) <= 3 else 3)
    for ax, name in zip(axes, names, strict=True):
        own = np.array(found[name], dtype=float)
        # Bins hold whole numbers of ranks, so some may be wider than others, and are expected to hold more.
        edges = np.linspace(0, n_ranks, int(np.clip(len(own) // 10, 2, min(20, n_ranks))) + 1).round()
        shares = np.diff(edges) / n_ranks
        low, high = stats.binom.interval(0.99, len(own), shares)
        ax.stairs(high, edges, baseline=low, fill=True, color=LIGHT, alpha=0.6, label="99% range of each bar")
        counts = np.histogram(own, edges)[0]
        ax.bar(edges[:-1] + np.diff(edges) / 2, counts, 0.7 * np.diff(edges), color=BLUE, alpha=0.8, label="trials")
        ax.stairs(len(own) * shares, edges, baseline=None, color=GREY, linestyle="--", label="expected")
        ax.set(xlabel="rank of the true value", ylabel="trials", ylim=(0, 1.08 * max(counts.max(), high.max(), 1)))
        ax.set_title(_title(report, name), fontsize="medium")
    canvas.heading("Calibration ranks", first_of(len(names), len(every), "parameters"))
    canvas.legend()


def errors(canvas: Canvas, report: Report) -> None:
    """Draw each check's error as a share of its tolerance."""
    table = report.table.reindex(columns=["verdict", "error", "tolerance"])
    ratios = (table["error"].astype(float).abs() / table["tolerance"].astype(float)).mask(table["error"] == 0, 0.0)
    worst = np.lexsort((-ratios.fillna(np.inf).to_numpy(), (table["verdict"] == "pass").to_numpy()))
    shown = np.sort(worst[:MAX_ROWS])
    verdicts, lengths = table["verdict"].to_numpy()[shown], ratios.to_numpy()[shown]
    ax = canvas.single(rows_height(len(shown)))
    colours = [_VERDICTS[verdict] for verdict in verdicts]
    ax.barh(np.arange(len(shown)), np.minimum(np.nan_to_num(lengths), _WIDEST), height=0.6, color=colours)
    ax.axvline(1, color=GREY, linestyle="--", linewidth=1)
    texts = [f"{word} ({size:.3g})" if size > _WIDEST else word for word, size in zip(verdicts, lengths, strict=True)]
    name_rows(ax, list(table.index[shown]), texts)
    ax.set(xlabel="error as a share of its tolerance", xlim=(0, min(max(ax.get_xlim()[1], 1.1), _WIDEST)))
    canvas.heading("Checks", f"the worst {len(shown)} of {len(table):,}" if len(shown) < len(table) else "")
