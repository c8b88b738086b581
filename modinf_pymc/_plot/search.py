"""Pictures of a search: each term's inclusion probability, and the terms of the most probable models."""

import numpy as np

from modinf_pymc._plot.canvas import BLUE, GREY, LIGHT, MAX_ROWS, Canvas, name_columns, name_rows, rows_height
from modinf_pymc._selection.search.result import Search, percent
from modinf_pymc._terms._base import term_name

MAX_MODELS = 20


def _remarks(result: Search, n_shown: int) -> list[str]:
    remarks = [] if result.status == "ok" else ["the chains did not converge"]
    if n_shown < len(result.inclusion):
        remarks.append(f"the {n_shown} most probable of {len(result.inclusion):,} terms")
    return remarks


def inclusion(canvas: Canvas, result: Search) -> None:
    """Draw a bar for each term. Those of the median model pass the dotted line."""
    shown = result.inclusion.sort_values(ascending=False, kind="stable")[:MAX_ROWS]
    ax, remarks = canvas.single(rows_height(len(shown))), _remarks(result, len(shown))
    kept = shown.index.isin([term_name(term) for term in result._members.scorer.space.kept])
    ax.barh(range(len(shown)), shown, height=0.7, color=np.where(kept, LIGHT, BLUE))
    if result.method == "mcmc":
        ax.errorbar(shown, range(len(shown)), xerr=2 * result.inclusion_se[shown.index], fmt="none", color="black")
        remarks.append("lines: two Monte Carlo errors")
    ax.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    ax.set(xlim=(0, 1), xlabel="posterior inclusion probability")
    name_rows(ax, list(shown.index), ["kept" if own else f"{p:.3f}" for p, own in zip(shown, kept, strict=True)])
    canvas.heading(f"Inclusion probabilities, by {result._members.scorer.description}", *remarks)


def models(canvas: Canvas, result: Search) -> None:
    """Draw a row for each of the best models, with a mark under each term that it has."""
    space, probabilities = result._members.scorer.space, result.table["probability"][:MAX_MODELS]
    names = list(result.inclusion.sort_values(ascending=False, kind="stable").index[:MAX_ROWS])
    terms = [set(map(term_name, space.terms_of(own))) for own in result._included[:MAX_MODELS]]
    rows, columns = np.argwhere([[name in own for name in names] for own in terms]).T
    ax = canvas.panels(1, width=1.5 + 0.25 * len(names), height=rows_height(len(terms)) + 0.4)[0]
    ax.bar(columns, 0.84, width=0.84, bottom=rows - 0.42, color=BLUE)
    ax.set(xlim=(-0.5, len(names) - 0.5), ylabel="rank of the model")
    name_columns(ax, names)
    name_rows(ax, range(1, len(terms) + 1), [percent(p) for p in probabilities])
    share = f"together they hold {percent(probabilities.sum())} of the probability"
    canvas.heading("The terms of the most probable models", share, *_remarks(result, len(names)))
