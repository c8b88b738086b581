"""The report of one fit."""

import os
from collections.abc import Mapping, Sequence

import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._plot.kinds import pictures
from modinf_pymc._report.page import aside, bullets, element, notes, page, picture, table, write_page
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.report import Report

_PICTURES = {
    "band": "The fit over the data",
    "fit": "The fitted distribution over the data",
    "effects": "Average effects",
    "qq": "Q-Q plot",
    "residuals": "Residuals",
}


def _checks(check: Report) -> list[str]:
    failures = check.table.query("verdict == 'fail'")["detail"]
    return [
        element("h2", "Checks"),
        element("p", check._headline()[0], "lead"),
        notes(f"{name}: {detail}" for name, detail in failures.items()),
        table(check._shown().rename_axis("check").reset_index()),
    ]


def write_fit_report(
    fit: ModelFit,
    path: str | os.PathLike[str],
    *,
    lines: Sequence[str],
    tables: Mapping[str, pd.DataFrame],
    check: Report | None,
    remarks: Sequence[str],
) -> None:
    """Write a fit as one HTML file: the `lines` of its headline, what must be said, `tables` by title, and pictures."""
    with quiet():
        parts = [element("p", lines[0], "lead"), bullets(lines[1:]), notes(remarks)]
        for title, frame in tables.items():
            parts += [element("h2", title), table(frame.reset_index(), 1000) or aside("Nothing is free.")]
        if check is not None:
            parts += _checks(check)
        drawers = pictures(fit)
        drawn = [picture(text, drawers[kind]) for kind, text in _PICTURES.items() if kind in drawers]
        parts += [element("h2", "Pictures"), *(own for own in drawn if own.startswith("<img"))] if drawn else []
    write_page(path, page("Model fit", parts))
