"""Bring a document of an earlier version up to date.

Version 1 did not store what was learnt, so that is learnt here. Version 2 did not store how group effects were
integrated out, and its notes had no codes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._data.design import Design, make_design
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.table import Table, frequencies
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._store.fits import read_table
from modinf_pymc._store.learnt import learnt_record
from modinf_pymc._store.misread import MISREAD, MisreadSource
from modinf_pymc.errors import ModinfError

type Record = dict[str, Any]

_ROUNDING = 1e-12  # relative: two readings that are closer than this are the same


def _as_it_was_read(model: Model, table: Table) -> Design:
    plan = plan_of(model)
    weights = frequencies(table, plan.weights) if plan.weights else None
    terms = MisreadSource(table, weights).learn(plan)
    return make_design(model, table, learnt=Learnt(terms, None, doubts=(MISREAD,)))


def _agree(old: Design, new: Design) -> bool:
    return old.names == new.names and all(
        np.abs(array - new.rows.arrays[key]).max(initial=0) <= _ROUNDING * np.abs(array).max(initial=0)
        for key, array in old.rows.arrays.items()
    )


def _repeats_a_transform(learnt: Learnt) -> bool:
    """Such a formula was read rightly on the training rows, but not on held-out or new ones."""
    return any(len(own.states) < len(own.factor.transforms) for matrix in learnt.all_matrices for own in matrix.factors)


def _learn_again(model: Model, table: Table) -> tuple[Learnt, bool]:
    """Give what the model learnt, and tell whether its formula was misread."""
    if not plan_of(model).predictors:
        return make_design(model, table).encoder.learnt, False
    old = _as_it_was_read(model, table)
    try:
        new = make_design(model, table)
    except ModinfError:  # such as for a comparison with NaN, which was taken as false
        return old.encoder.learnt, True
    if not _agree(old, new):
        return old.encoder.learnt, True
    return new.encoder.learnt, _repeats_a_transform(new.encoder.learnt)


def _migrate_fit(fit: Record, data: Record) -> bool:
    """Add what was learnt to a fit's record, and tell whether its formula was misread."""
    if "custom" in fit["spec"]:
        fit["learnt"] = None
        return False
    learnt, misread = _learn_again(Model.from_dict(fit["spec"]), read_table(data))
    fit["learnt"] = learnt_record(learnt)
    if misread:
        fit["notes"] = [*fit["notes"], str(MISREAD)]
    return misread


def _to_version_2(document: Record) -> None:
    kind = document["kind"]
    if kind in ("estimate", "posterior", "exact_posterior"):
        _migrate_fit(document, document["data"])
    if kind not in ("comparison", "average"):
        return
    for name, own in document["fits"].items():
        fits = own.values() if kind == "comparison" else [own]
        misread = [_migrate_fit(fit, document["data"][fit["fingerprint"]]) for fit in fits]
        if any(misread):
            document["notes"] = [*document["notes"], f"{name}: {MISREAD}"]
            if kind == "comparison":
                table = document["table"]
                table.at[name, "notes"] = f"{table.at[name, 'notes']} {MISREAD}".strip()


def _fits_in(document: Record) -> list[Record]:
    if document["kind"] == "comparison":
        return [fit for own in document["fits"].values() for fit in own.values()]
    if document["kind"] == "average":
        return list(document["fits"].values())
    return [document] if document["kind"] == "estimate" else []


def saved_notes(notes: Sequence[str], status: str = "ok") -> list[Diagnostic]:
    """Turn the notes of an earlier version into diagnostics. Which of them gave the status is not known."""
    severity = "invalid" if status in ("not_converged", "unbounded") else "caution"
    return [replace(diagnostic("saved_note", text=note), severity=severity, status=status) for note in notes]


def _to_version_3(document: Record) -> None:
    """Any estimate with more than one kind of group effect was by Laplace's approximation, unless it was exact."""
    for record in (document, *_fits_in(document)):
        record["findings"] = saved_notes(record["notes"], record.get("status", "ok"))
    for fit in _fits_in(document):
        n_terms = len(fit["learnt"]["groups"]) if fit["learnt"] else 0
        n_sds = sum(name.startswith("sd(") for name in fit["names"])
        fit["integration"] = "laplace" if n_terms and max(n_terms, n_sds) > 1 else None


def migrate(document: Record, version: int) -> None:
    """Change a document, in place, to what the latest version would hold."""
    for step in (_to_version_2, _to_version_3)[version - 1 :]:
        step(document)
