"""The report of a comparison."""

import os

from modinf_pymc._calls import quiet
from modinf_pymc._plot import selection
from modinf_pymc._plot.kinds import pictures
from modinf_pymc._report.page import aside, bullets, element, folded, notes, page, picture, table, write_page
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.criteria import all_criteria, criteria_named

MAX_MODELS = 50  # that get a section of their own
MAX_COLUMNS = 8
_METHODS = {"ml": "Maximum likelihood", "map": "MAP", "posterior": "Posterior", "exact": "Exact posterior"}


def _model(comparison: Comparison, name: str) -> str:
    row, fits = comparison.table.loc[name], comparison.fits[name]
    parts = [element("pre", comparison._models[name]), notes([row["notes"]] if row["notes"] else [])]
    for method, fit in fits.items():
        parts.append(element("h3", f"{_METHODS[method]}: {fit.status}"))
        parts.append(table(fit._shown().rename_axis("parameter").reset_index()) or aside("Nothing is free."))
    if priors := next((fit.priors for fit in fits.values() if fit.priors), {}):
        parts.append(aside("Priors: " + "; ".join(f"{key} ~ {text}" for key, text in priors.items())))
    return folded(f"{name} ({row['status']})", "".join(parts), shown=len(comparison.table) <= 3)


def _by_kind(columns: list[str]) -> list[list[str]]:
    """Split the columns where all criteria side by side would run off the page."""
    if len(columns) <= MAX_COLUMNS:
        return [columns]
    owners = {name: criterion for criterion in all_criteria().values() for name in criterion.shown}
    kinds: dict[str, list[str]] = {}
    for name in columns:
        is_log_score = name in owners and not owners[name].lower_is_better
        kinds.setdefault(owners[name].quantity if is_log_score else "", []).append(name)
    return list(kinds.values())


def _scores(comparison: Comparison) -> list[str]:
    shown = comparison.table[comparison._shown().columns]
    shown = shown.astype({"n_params": "Int64"}) if "n_params" in shown else shown
    tables = [table(shown[own].rename_axis("model").reset_index(), 1000) for own in _by_kind(list(shown)) if own]
    lower = [criterion.name for criterion in criteria_named(comparison.criteria) if criterion.lower_is_better]
    reading = f"Lower is better for {', '.join(lower)}. " if lower else ""
    if len(lower) < len(comparison.criteria):
        reading += "Higher is better for elpd and log_evidence. "
    if shown.isna().any(axis=None):
        reading += "A dash marks a score that does not apply; the notes say why."
    return [element("h2", "Scores"), *tables, aside(reading)]


def _pictures(comparison: Comparison) -> list[str]:
    parts = []
    if len(comparison.table) > 1:
        parts.append(picture("Distance from the best model", selection.criteria, comparison))
        parts.append(picture("Model weights", selection.probabilities, comparison))
    drawers = pictures(comparison)
    if kind := next((kind for kind in ("band", "fit") if kind in drawers), None):
        drawn = picture("The fitted models over the data", drawers[kind])
        if kind == "band" and not drawn.startswith("<img"):
            drawn = picture("The fitted models over the data", drawers["fit"])
        parts += [element("h2", "Fit to the data"), drawn]
    return parts


def write_comparison_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Write a comparison as one HTML file, with its verdict, notes, tables and pictures."""
    with quiet():
        first, *findings = comparison._headline()
        names = list(comparison.table.index)
        parts = [
            element("p", first, "lead"),
            bullets(findings),
            notes(comparison.notes),
            *_scores(comparison),
            *_pictures(comparison),
            element("h2", "Models"),
            *(_model(comparison, name) for name in names[:MAX_MODELS]),
            aside(f"These are the first {MAX_MODELS} of {len(names):,} models." if len(names) > MAX_MODELS else ""),
            aside(f"Seed {comparison.seed}."),
        ]
    write_page(path, page("Model comparison", parts))
