"""The report of a comparison."""

import os
from pathlib import Path

from modinf_pymc._calls import quiet
from modinf_pymc._plot import selection
from modinf_pymc._plot.kinds import Request, pictures
from modinf_pymc._report.page import aside, bullets, element, folded, notes, page, picture, table
from modinf_pymc._results.comparison import INFORMATION, PREDICTIVE, Comparison
from modinf_pymc.errors import SpecError

MAX_MODELS = 50  # that get a section of their own
MAX_COLUMNS = 8
_METHODS = {"ml": "Maximum likelihood", "map": "MAP", "posterior": "Posterior", "exact": "Exact posterior"}


def _model(comparison: Comparison, name: str) -> str:
    parts = [element("pre", comparison._models[name])]
    row = comparison._table.loc[name]
    parts.append(notes([row["notes"]] if row["notes"] else []))
    for method, fit in comparison._fits[name].items():
        parts.append(element("h3", f"{_METHODS[method]}: {getattr(fit, 'status', 'ok')}"))
        parts.append(table(fit._shown().rename_axis("parameter").reset_index()) or aside("Nothing is free."))
    priors = next((fit.priors for fit in comparison._fits[name].values() if fit.priors), {})
    parts.append(aside("Priors: " + "; ".join(f"{key} ~ {text}" for key, text in priors.items())) if priors else "")
    return folded(f"{name} ({row['status']})", "".join(parts), shown=len(comparison._table) <= 3)


def _scores(comparison: Comparison) -> list[str]:
    shown = comparison._table[comparison._shown().columns]
    shown = shown.astype({"n_params": "Int64"}) if "n_params" in shown else shown
    # All criteria side by side would run off the page, so each kind gets a table.
    stems = [[f"elpd_{name}" for name in PREDICTIVE], ["log_evidence", "probability"]]
    later = [[name for name in shown if name.removesuffix("_se") in own] for own in stems]
    kinds = [[name for name in shown if not any(name in own for own in later)], *later]
    kinds = [list(shown)] if shown.shape[1] <= MAX_COLUMNS else [own for own in kinds if own]
    tables = [table(shown[own].rename_axis("model").reset_index(), 1000) for own in kinds]
    lower = [name for name in comparison.criteria if name in INFORMATION]
    reading = f"Lower is better for {', '.join(lower)}. " * bool(lower)
    reading += "Higher is better for elpd and log_evidence. " * (len(lower) < len(comparison.criteria))
    reading += "A dash marks a score that does not apply; the notes say why." * bool(shown.isna().any(axis=None))
    return [element("h2", "Scores"), *tables, aside(reading)]


def _pictures(comparison: Comparison) -> list[str]:
    parts = []
    if len(comparison._table) > 1:
        parts.append(picture("Distance from the best model", selection.criteria, comparison))
        parts.append(picture("Model weights", selection.probabilities, comparison))
    drawers = pictures(comparison, Request())
    if kind := next((kind for kind in ("band", "fit") if kind in drawers), None):
        drawn = picture("The fitted models over the data", drawers[kind])
        if kind == "band" and not drawn.startswith("<img"):
            drawn = picture("The fitted models over the data", drawers["fit"])
        parts += [element("h2", "Fit to the data"), drawn]
    return parts


def comparison_report(comparison: Comparison) -> str:
    """Give the HTML report of a comparison."""
    with quiet():
        first, *findings = comparison._verdict
        names = list(comparison._table.index)
        parts = [
            element("p", first, "lead"),
            bullets(findings),
            notes(comparison._notes),
            *_scores(comparison),
            *_pictures(comparison),
            element("h2", "Models"),
            *(_model(comparison, name) for name in names[:MAX_MODELS]),
            aside(f"These are the first {MAX_MODELS} of {len(names):,} models." * (len(names) > MAX_MODELS)),
            aside(f"Seed {comparison.seed}."),
        ]
    return page("Model comparison", parts)


def write_comparison_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Write a comparison as one HTML file, with its verdict, notes, tables and pictures."""
    text = comparison_report(comparison)
    try:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise SpecError(f"The report cannot be written to {os.fspath(path)}: {error.strerror}.") from None
