"""The report of a job. Its size does not grow with the number of groups: the Parquet files hold every row."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._diagnostics import plural
from modinf_pymc._plot.canvas import BLUE, MAX_PANELS, Canvas, few_ticks, first_of, label, name_rows, rows_height
from modinf_pymc._plot.windows import bin_edges, data_window
from modinf_pymc._report.attention import needs_care
from modinf_pymc._report.overview import by_status, count_table
from modinf_pymc._report.page import aside, element, folded, notes, page, picture, table
from modinf_pymc._report.summary import MAX_NAMED_GROUPS, JobSummary, Listing, Spread, numbered

MAX_KINDS = 20
MAX_PICTURES = 8


def _group_names(frame: pd.DataFrame, by: list[str]) -> list[str]:
    keys = frame[by].astype(object).to_numpy()
    return [", ".join("(empty)" if pd.isna(value) else str(value) for value in row) or "all rows" for row in keys]


def _listing(listing: Listing, by: list[str], files: str) -> str:
    """Show rows with their keys as typed, and without columns that are empty."""
    first = listing.first
    used = [name for name in first if name in by or name in listing.used]
    shown = table(first[used].astype(dict.fromkeys(by, object)), len(first))
    if len(first) == listing.n_rows:
        return shown
    return shown + aside(f"These are the first {len(first):,} of {listing.n_rows:,} rows. All of them are in {files}.")


def _once(frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Keep one row for each group and value of these columns."""
    return frame[~pd.MultiIndex.from_arrays([frame.index, *(frame[name] for name in columns)]).duplicated()]


def _statuses(summary: JobSummary) -> str:
    counts = summary.overview.statuses(compared=summary.n_scored > 0)
    if counts.empty:
        return aside("There are no results.")
    wide = by_status(counts.fillna({"model": "(all)", "method": "(all)"}))
    return aside("The number of groups with each status.") + table(wide.reset_index())


def _kinds(frame: pd.DataFrame, by: list[str], kind: str, text: str) -> str:
    """Count the groups with each kind of trouble. Messages that differ only in values are of one kind."""
    shapes = frame[text].fillna("").str.replace(r"'[^']*'|-?\d[\d.,e+-]*| \(and in .*? more rows\)", "", regex=True)
    rows = [
        (own.index.nunique(), own[kind].iloc[0], _group_names(own[:1], by)[0], own[text].iloc[0])
        for _, own in frame.groupby([frame[kind].to_numpy(), shapes.to_numpy()], sort=False, dropna=False)
    ]
    found = pd.DataFrame(rows, columns=["groups", kind, "for example", "its message"])
    return table(found.sort_values("groups", ascending=False, kind="stable"), MAX_KINDS, "The rest are rarer.")


def _accuracy(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    if not tables:
        return []
    remarks = {
        "Backtest": "Backtest: each group's last rows, forecast from the rows before them.",
        "Monitor": "Monitor: the forecasts of earlier runs, against the rows that have since arrived.",
    }
    parts = [element("h2", "Accuracy")]
    for source, own in tables.items():
        shown = own.assign(**{"95% coverage": own["95% coverage"].map("{:.1%}".format)}).round(3)
        parts += [aside(remarks[source]), table(shown.reset_index())]
    return [
        *parts,
        aside("The CRPS is an error in the response's unit. A ratio below 1 beats the seasonal naive forecast."),
    ]


def _ranking(attention: pd.DataFrame) -> list[str]:
    if attention.empty:
        return []
    rest = "In Python, the result's .attention has them all."
    return [element("h2", "Groups to look at, the most urgent first"), table(attention, MAX_KINDS, rest)]


def _limits(limits: pd.DataFrame) -> list[str]:
    if limits.empty:
        return []
    remark = "At these limits a model becomes a simpler one, which fits as well. Its forecasts allow for the doubt."
    return [element("h2", "Harmless limits"), aside(remark), table(limits)]


def _predictions(summary: JobSummary) -> list[str]:
    if (listing := summary.predictions) is None:
        return []
    each = count_table(summary.prediction_counts, ["model", "status"]).fillna({"model": "(none)"})
    counts = each.groupby(["model", "status"], sort=False)["count"].sum()
    return [
        element("h2", "Predictions"),
        aside("The number of new rows with each status."),
        table(counts.unstack(fill_value=0).reset_index()),
        folded(f"Predictions by row ({listing.n_rows:,})", _listing(listing, summary.by, "predictions.parquet")),
    ]


def _problems(failures: pd.DataFrame, doubts: pd.DataFrame, by: list[str]) -> list[str]:
    parts = []
    if len(failures):
        parts += [element("h2", "Failures"), _kinds(failures, by, "error", "reason")]
        body = _listing(Listing(failures), by, "failures.parquet")
        parts.append(folded(f"Failures by group ({len(failures):,})", body))
    if len(doubts):
        parts += [element("h2", "Results that need care"), _kinds(doubts, by, "status", "notes")]
        body = _listing(Listing(doubts), by, "estimates.parquet and scores.parquet")
        parts.append(folded(f"Results that need care, by group ({len(doubts):,})", body))
    return parts


def _draw_wins(canvas: Canvas, wins: pd.DataFrame) -> None:
    axes = canvas.panels(wins.shape[1], width=3.6, height=rows_height(len(wins)))
    for ax, (name, counts) in zip(axes, wins.items(), strict=True):
        ax.barh(range(len(wins)), counts, height=0.6, color=BLUE)
        name_rows(ax, list(wins.index))
        ax.set(xlabel=f"groups, by {name}", xlim=(0, 1.05 * max(wins.to_numpy().max(), 1)))
        few_ticks(ax.xaxis, 4, integer=True)
    canvas.heading("Where each model is best")


def _choice(summary: JobSummary) -> list[str]:
    if not (n_rows := summary.scores.n_rows):
        return []
    parts = [element("h2", "Model choice")]
    wins = summary.wins()
    if len(wins) > 1 and wins.size:
        parts.append(aside("The number of groups in which each model has the best score, however small its lead."))
        parts.append(table(wins.rename_axis("model").reset_index()))
        if summary.n_scored > 1 and len(wins) <= MAX_NAMED_GROUPS:
            parts.append(picture("Where each model is best", _draw_wins, wins))
    body = _listing(summary.scores, summary.by, "scores.parquet")
    return [*parts, folded(f"Scores by group ({n_rows:,})", body, shown=n_rows <= MAX_NAMED_GROUPS)]


def _draw_estimates(canvas: Canvas, spread: Spread, by: list[str], title: str) -> None:
    names = spread.parameters
    few = bool(spread.named)
    axes = canvas.panels(min(len(names), MAX_PANELS), height=rows_height(spread.n_groups) if few else 2.8, width=3.6)
    for ax, name in zip(axes, names, strict=False):
        values = spread.values(name)
        unit = label(name)
        if few:
            sound = numbered(pd.concat(spread.named), by)
            own = sound[sound["parameter"] == name]
            errors = np.nan_to_num(own["stderr"].to_numpy(float), posinf=0)
            ax.errorbar(values, own.index.to_numpy(), xerr=errors, fmt="o", color=BLUE, markersize=4)
            name_rows(ax, _group_names(_once(sound), by))
        else:
            weights = np.ones(len(values))
            edges = bin_edges(values, weights, *data_window(values, weights))
            counts = np.histogram(values, edges)[0]
            ax.stairs(counts, edges, fill=True, color=BLUE)
            ax.set_ylabel("groups")
            few_ticks(ax.yaxis, 5, integer=True)
            if unseen := len(values) - counts.sum():
                unit += f" ({unseen:,} off the scale)"
        few_ticks(ax.xaxis, 4)
        ax.set_xlabel(unit)
    canvas.heading(title, "bars: ±1 stderr" if few else "", first_of(len(axes), len(names), "parameters"))


def _left_out(summary: JobSummary) -> list[str]:
    """List the estimates that are not pooled, with the reason."""
    if not summary.left_out:
        return []
    counts = count_table(summary.left_out, ["model", "method", "parameter", "why"], "groups left out")
    return [
        aside("These are left out of the spread and the pictures, since they do not mean the same in every group."),
        table(counts, rest="Each group's notes in estimates.parquet say what differs."),
    ]


def _quartiles(summary: JobSummary) -> pd.DataFrame:
    rows = []
    for model, method, parameter in summary.parameters:
        values = summary.spreads[model, method].values(parameter)
        quartiles = np.quantile(values, [0.25, 0.5, 0.75])
        rows.append((model, method, parameter, len(values), values.min(), *quartiles, values.max()))
    columns = ["model", "method", "parameter", "groups", "least", "25%", "median", "75%", "greatest"]
    return pd.DataFrame(rows, columns=columns)


def _estimates(summary: JobSummary) -> list[str]:
    if not (n_rows := summary.estimates.n_rows):
        return []
    parts = [element("h2", "Estimates"), *_left_out(summary)]
    if summary.n_estimated > 1 and summary.spreads:
        parts.append(aside("How the estimates vary over the groups. Only fits with the status ok count here."))
        parts.append(table(_quartiles(summary), rest="The estimates are in estimates.parquet."))
        fits = list(summary.spreads.items())
        for (model, method), own in fits[:MAX_PICTURES]:
            title = f"Estimates of the model {label(model)}, by the method {label(method)}"
            parts.append(picture(f"Estimates of {model}, by {method}", _draw_estimates, own, summary.by, title))
        if cut := first_of(MAX_PICTURES, len(fits), "pairs of a model and a method"):
            parts.append(aside(f"Pictures are drawn for {cut}."))
    body = _listing(summary.estimates, summary.by, "estimates.parquet")
    return [*parts, folded(f"Estimates by group ({n_rows:,})", body, shown=n_rows <= MAX_NAMED_GROUPS)]


def _record(manifest: Mapping[str, Any]) -> list[str]:
    shown = {
        key: value
        for key, value in manifest.items()
        if key not in ("notes", "findings", "outputs", "retry", "shared", "monitor")
    }
    text = json.dumps(shown, indent=2, ensure_ascii=False, default=str)
    models = manifest["job"].get("models", {})
    specs = [(name, json.dumps(spec, ensure_ascii=False, default=str)) for name, spec in models.items()]
    return [
        element("h2", "The job"),
        table(pd.DataFrame(specs, columns=["model", "spec"])),
        folded("Settings, seed and versions", element("pre", text)),
    ]


def _doubts(summary: JobSummary) -> pd.DataFrame:
    """Give a row for each fit that needs care, indexed by group."""
    by = summary.by
    fits = pd.concat(summary.overview.troubled.values())
    doubts = fits.loc[needs_care(fits, by), [*by, "model", "method", "status", "notes"]]
    return _once(numbered(doubts, by), "model", "method")


def _lead(counts: Mapping[str, int], n_failed: int, doubts: pd.DataFrame) -> str:
    lead = plural(counts["groups"], "group")
    lead += f" ({plural(counts['rows'], 'row')})" if "rows" in counts else ""
    lead += f": {n_failed:,} with failures" if n_failed else ": none failed"
    lead += f", {doubts.index.nunique():,} with results that need care." if len(doubts) else "."
    return element("p", lead, "lead")


def job_report(summary: JobSummary, manifest: Mapping[str, Any]) -> str:
    """Give the HTML report of a job, from the summary of its tables and its manifest."""
    overview = summary.overview
    with quiet():
        doubts = _doubts(summary)
        parts = [
            _lead(manifest["counts"], overview.n_failed_groups, doubts),
            *_accuracy(overview.accuracy.tables()),
            *_ranking(overview.attention),
            notes(manifest.get("notes", ())),
            _statuses(summary),
            *_problems(numbered(overview.failures, summary.by), doubts, summary.by),
            *_limits(overview.limits),
            *_predictions(summary),
            *_choice(summary),
            *_estimates(summary),
            *_record(manifest),
        ]
    return page("Job report", parts)
