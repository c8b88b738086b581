"""The report of a search."""

import os

from modinf_pymc._calls import quiet
from modinf_pymc._plot import search as pictures
from modinf_pymc._report.page import aside, element, notes, page, picture, table, write_page
from modinf_pymc._selection.search.result import Search

MAX_MODELS, MAX_ROWS = 30, 1000


def _parts(result: Search) -> list[str]:
    first, how, *_ = result._headline()
    terms = result.summary()[["inclusion", "inclusion_se"] if result.method == "mcmc" else ["inclusion"]]
    coefficients = result.mean.to_frame().join(result.sd).rename_axis("coefficient")
    return [
        element("p", first, "lead"),
        element("p", how),
        notes(result.notes),
        element("h2", "Terms"),
        picture("Inclusion probabilities", pictures.inclusion, result),
        table(terms.reset_index(), MAX_ROWS),
        element("h2", "Models"),
        picture("The terms of the most probable models", pictures.models, result),
        table(result.table.reset_index(), MAX_MODELS),
        element("h2", "Averaged coefficients"),
        table(coefficients.reset_index(), MAX_ROWS),
        aside("A coefficient counts as 0 in a model that leaves it out."),
        element("h2", "The most probable model"),
        element("pre", result.best),
        aside("Standard errors from fitting this model to the same data ignore the selection, and are too small."),
    ]


def write_search_report(result: Search, path: str | os.PathLike[str]) -> None:
    """Write a search as one HTML file, with its notes, tables and pictures."""
    with quiet():
        document = page("Model search", _parts(result))
    write_page(path, document)
