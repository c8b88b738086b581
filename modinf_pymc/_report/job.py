"""The report of a job. Its size does not grow with the number of groups: the Parquet files hold every row."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._diagnostics import plural
from modinf_pymc._plot.canvas import BLUE, MAX_PANELS, Canvas, few_ticks, first_of, label, name_rows, rows_height
from modinf_pymc._plot.windows import bin_edges, data_window
from modinf_pymc._report.attention import harmless_limits, needs_care, ranked, unused_name
from modinf_pymc._report.page import aside, element, folded, notes, page, picture, table
from modinf_pymc._selection.criteria import all_criteria

MAX_LISTED = 200  # rows of a table with a row for each group
MAX_KINDS = 20
MAX_PICTURES = 8
MAX_NAMED_GROUPS = 30  # up to here a picture shows each group, and past it their distribution


def _numbered(frames: Sequence[pd.DataFrame], by: list[str]) -> list[np.ndarray]:
    """Give the number of each row's group, the same in all frames."""
    sizes = [len(frame) for frame in frames]
    if not by or not sum(sizes):
        return [np.zeros(size, int) for size in sizes]
    keys = pd.concat([frame[by].astype(object) for frame in frames if len(frame)], ignore_index=True)
    return np.split(keys.groupby(by, dropna=False, sort=False).ngroup().to_numpy(), np.cumsum(sizes)[:-1])


def _group_names(frame: pd.DataFrame, by: list[str]) -> list[str]:
    keys = frame[by].astype(object).to_numpy()
    return [", ".join("(empty)" if pd.isna(value) else str(value) for value in row) or "all rows" for row in keys]


def _listing(frame: pd.DataFrame, by: list[str], files: str) -> str:
    """Show rows with their keys as typed, and without columns that are empty."""
    used = [name for name in frame if name in by or (frame[name].notna() & (frame[name] != "")).any()]
    return table(frame[used].astype(dict.fromkeys(by, object)), MAX_LISTED, f"All of them are in {files}.")


def _once(frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Keep one row for each group and value of these columns."""
    return frame[~pd.MultiIndex.from_arrays([frame.index, *(frame[name] for name in columns)]).duplicated()]


def _statuses(fits: pd.DataFrame) -> str:
    each = _once(fits, "model", "method").fillna({"model": "(all)", "method": "(all)"})
    counts = each.groupby(["model", "method", "status"], sort=False).size().unstack(fill_value=0)
    counts = counts[sorted(counts, key=lambda status: status != "ok")].reset_index()
    return aside("The number of groups with each status.") + table(counts)


def _kinds(frame: pd.DataFrame, by: list[str], kind: str, text: str) -> str:
    """Count the groups with each kind of trouble. Messages that differ only in values are of one kind."""
    shapes = frame[text].fillna("").str.replace(r"'[^']*'|-?\d[\d.,e+-]*| \(and in .*? more rows\)", "", regex=True)
    rows = [
        (own.index.nunique(), own[kind].iloc[0], _group_names(own[:1], by)[0], own[text].iloc[0])
        for _, own in frame.groupby([frame[kind].to_numpy(), shapes.to_numpy()], sort=False, dropna=False)
    ]
    found = pd.DataFrame(rows, columns=["groups", kind, "for example", "its message"])
    return table(found.sort_values("groups", ascending=False, kind="stable"), MAX_KINDS, "The rest are rarer.")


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


def _predictions(predictions: pd.DataFrame | None, by: list[str]) -> list[str]:
    if predictions is None:
        return []
    counts = predictions.fillna({"model": "(none)"}).groupby(["model", "status"], sort=False).size()
    return [
        element("h2", "Predictions"),
        aside("The number of new rows with each status."),
        table(counts.unstack(fill_value=0).reset_index()),
        folded(f"Predictions by row ({len(predictions):,})", _listing(predictions, by, "predictions.parquet")),
    ]


def _problems(failures: pd.DataFrame, doubts: pd.DataFrame, by: list[str]) -> list[str]:
    parts = []
    if len(failures):
        parts += [element("h2", "Failures"), _kinds(failures, by, "error", "reason")]
        parts.append(folded(f"Failures by group ({len(failures):,})", _listing(failures, by, "failures.parquet")))
    if len(doubts):
        parts += [element("h2", "Results that need care"), _kinds(doubts, by, "status", "notes")]
        body = _listing(doubts, by, "estimates.parquet and scores.parquet")
        parts.append(folded(f"Results that need care, by group ({len(doubts):,})", body))
    return parts


def _wins(scores: pd.DataFrame) -> pd.DataFrame:
    """Count the groups in which each model is best, by criterion. A tie goes to the first; one score is no win."""
    wins = {}
    for criterion in all_criteria().values():
        if criterion.ranked_by in scores:
            merits = criterion.merits(pd.Series(scores[criterion.ranked_by].to_numpy(float)))
            contested = merits.notna().groupby(scores.index).transform("sum") > 1
            usable = ((merits > -np.inf) & contested).to_numpy()
            best = merits[usable].groupby(scores.index[usable]).idxmax()
            wins[criterion.title] = scores["model"].iloc[best.to_numpy(int)].value_counts()
    return pd.DataFrame(wins).reindex(scores["model"].unique()).fillna(0).astype(int)


def _draw_wins(canvas: Canvas, wins: pd.DataFrame) -> None:
    axes = canvas.panels(wins.shape[1], width=3.6, height=rows_height(len(wins)))
    for ax, (name, counts) in zip(axes, wins.items(), strict=True):
        ax.barh(range(len(wins)), counts, height=0.6, color=BLUE)
        name_rows(ax, list(wins.index))
        ax.set(xlabel=f"groups, by {name}", xlim=(0, 1.05 * max(wins.to_numpy().max(), 1)))
        few_ticks(ax.xaxis, 4, integer=True)
    canvas.heading("Where each model is best")


def _choice(scores: pd.DataFrame, by: list[str]) -> list[str]:
    if scores.empty:
        return []
    parts, wins = [element("h2", "Model choice")], _wins(scores)
    if len(wins) > 1 and wins.size:
        parts.append(aside("The number of groups in which each model has the best score, however small its lead."))
        parts.append(table(wins.rename_axis("model").reset_index()))
        if scores.index.nunique() > 1 and len(wins) <= MAX_NAMED_GROUPS:
            parts.append(picture("Where each model is best", _draw_wins, wins))
    body = _listing(scores, by, "scores.parquet")
    return [*parts, folded(f"Scores by group ({len(scores):,})", body, shown=len(scores) <= MAX_NAMED_GROUPS)]


def _draw_estimates(canvas: Canvas, sound: pd.DataFrame, by: list[str], title: str) -> None:
    names, groups = sound["parameter"].unique(), _once(sound)
    few = len(groups) <= MAX_NAMED_GROUPS
    axes = canvas.panels(min(len(names), MAX_PANELS), height=rows_height(len(groups)) if few else 2.8, width=3.6)
    for ax, name in zip(axes, names, strict=False):
        own = sound[sound["parameter"] == name]
        values, unit = own["estimate"].to_numpy(float), label(name)
        if few:
            errors = np.nan_to_num(own["stderr"].to_numpy(float), posinf=0)
            ax.errorbar(values, groups.index.get_indexer(own.index), xerr=errors, fmt="o", color=BLUE, markersize=4)
            name_rows(ax, _group_names(groups, by))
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


def _left_out(unlike: pd.DataFrame) -> list[str]:
    """List the estimates that are not pooled, with the reason in their column ``why``."""
    if unlike.empty:
        return []
    counts = unlike.groupby(["model", "method", "parameter", "why"], sort=False).size().rename("groups left out")
    return [
        aside("These are left out of the spread and the pictures, since they do not mean the same in every group."),
        table(counts.reset_index(), rest="Each group's notes in estimates.parquet say what differs."),
    ]


def _estimates(estimates: pd.DataFrame, by: list[str], unlike: Sequence[str]) -> list[str]:
    if estimates.empty:
        return []
    marked = estimates.drop(columns=by).assign(why=list(unlike) or "")
    is_sound = (estimates["status"] == "ok").to_numpy() & np.isfinite(estimates["estimate"].to_numpy(float))
    is_alike = (marked["why"] == "").to_numpy()
    sound = estimates[is_sound & is_alike]
    parts = [element("h2", "Estimates"), *_left_out(marked[is_sound & ~is_alike])]
    if estimates.index.nunique() > 1 and len(sound):
        values = sound.groupby(["model", "method", "parameter"], sort=False)["estimate"]
        spread = {"groups": values.size(), "least": values.min(), "25%": values.quantile(0.25)}
        spread |= {"median": values.median(), "75%": values.quantile(0.75), "greatest": values.max()}
        parts.append(aside("How the estimates vary over the groups. Only fits with the status ok count here."))
        parts.append(table(pd.DataFrame(spread).reset_index(), rest="The estimates are in estimates.parquet."))
        fits = list(sound.groupby(["model", "method"], sort=False))
        for (model, method), own in fits[:MAX_PICTURES]:
            title = f"Estimates of the model {label(model)}, by the method {label(method)}"
            parts.append(picture(f"Estimates of {model}, by {method}", _draw_estimates, own, by, title))
        if cut := first_of(MAX_PICTURES, len(fits), "pairs of a model and a method"):
            parts.append(aside(f"Pictures are drawn for {cut}."))
    body = _listing(estimates, by, "estimates.parquet")
    return [*parts, folded(f"Estimates by group ({len(estimates):,})", body, shown=len(estimates) <= MAX_NAMED_GROUPS)]


def _record(manifest: Mapping[str, Any]) -> list[str]:
    shown = {key: value for key, value in manifest.items() if key not in ("notes", "findings", "outputs", "retry")}
    text = json.dumps(shown, indent=2, ensure_ascii=False, default=str)
    models = manifest["job"].get("models", {})
    specs = [(name, json.dumps(spec, ensure_ascii=False, default=str)) for name, spec in models.items()]
    return [
        element("h2", "The job"),
        table(pd.DataFrame(specs, columns=["model", "spec"])),
        folded("Settings, seed and versions", element("pre", text)),
    ]


def job_report(
    estimates: pd.DataFrame,
    scores: pd.DataFrame,
    failures: pd.DataFrame,
    manifest: Mapping[str, Any],
    unlike: Sequence[str] = (),
    predictions: pd.DataFrame | None = None,
) -> str:
    """Give the HTML report of a job, from the tables and the manifest that it writes.

    `unlike` says, for each row of `estimates`, why it means something else than in other groups, or is empty.
    """
    by = manifest["job"]["by"]
    frames = [estimates, scores, failures]
    with quiet():
        # From here on, a frame's index is the number of each row's group.
        frames = [frame.set_axis(own) for frame, own in zip(frames, _numbered(frames, by), strict=True)]
        estimates, scores, failures = frames
        kept = [*by, "model", "method", "status", "notes"]
        each = [estimates, scores.assign(method="compare"), failures.assign(status="failed")]
        if len(scores):  # a model that could not be fitted has no score either, though that is told only once
            each.append(failures.dropna(subset="model").assign(method="compare", status="failed"))
        read = [*kept, unused_name("codes", by)]
        fits = pd.concat([own.reindex(columns=read) for own in each if len(own)] or [pd.DataFrame(columns=read)])
        doubts, counts = _once(fits.loc[needs_care(fits, by), kept], "model", "method"), manifest.get("counts", {})
        n_failed = counts.get("failed_groups", failures.index.nunique())
        lead = plural(counts.get("groups", fits.index.nunique()), "group")
        lead += f" ({plural(counts['rows'], 'row')})" if "rows" in counts else ""
        lead += f": {n_failed:,} with failures" if n_failed else ": none failed"
        lead += f", {doubts.index.nunique():,} with results that need care." if len(doubts) else "."
        parts = [
            element("p", lead, "lead"),
            *_ranking(ranked(estimates, scores, failures, predictions, by)),
            notes(manifest.get("notes", ())),
            _statuses(fits) if len(fits) else aside("There are no results."),
            *_problems(failures, doubts, by),
            *_limits(harmless_limits(estimates, scores, by)),
            *_predictions(predictions, by),
            *_choice(scores, by),
            *_estimates(estimates, by, unlike),
            *_record(manifest),
        ]
    return page("Job report", parts)
