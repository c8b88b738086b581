"""A job with its data: checked against each other, and cut into pieces."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from modinf_pymc._batch.fits import attempt, check_groups, check_method
from modinf_pymc._batch.groups import Groups, split
from modinf_pymc._batch.job import Job
from modinf_pymc._batch.reading import column_formula, numeric_columns, only_column, read_rows
from modinf_pymc._batch.work import Piece
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._selection.data import assemble
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._store.files import digest
from modinf_pymc.errors import DataError, NotConjugateError, SpecError

# The most groups and rows in a piece, so that one takes seconds: for stacked or closed-form fits, and for the rest.
QUICK_PIECE, SLOW_PIECE = (250, 200_000), (8, 20_000)
SLOW_PIECES = 64  # slow work is cut into at least this many pieces, where there are enough groups


@dataclass(frozen=True)
class Prepared:
    """`strays` is as in `Piece`. `fingerprint` covers all of the data that the job reads."""

    job: Job
    table: Table
    groups: Groups
    strays: dict[int, dict[str, str]]
    fingerprint: str
    notes: list[str]

    def spans(self) -> list[range]:
        """Cut the groups into pieces. The cuts depend on the job and its data, and never on the workers."""
        job = self.job
        slow = (
            "sample" in job.methods
            or (job.comparison and job.comparison.fits != {"ml"})
            or any(model.components > 1 for model in job.models.values())
        )
        groups, rows = SLOW_PIECE if slow else QUICK_PIECE
        return list(self.groups.spans(min(groups, len(self.groups) // SLOW_PIECES) if slow else groups, rows))

    def piece(self, span: range, seed: int) -> Piece:
        """Pack some groups for a worker."""
        strays = {i: self.strays[i] for i in span if i in self.strays}
        return Piece(self.job, self.groups.batch(self.table, span, seed), span.start, strays)


def _with_formulas(job: Job) -> Job:
    """Give a model without a formula the file's only column."""
    bare = [name for name, model in job.models.items() if model.formula is None]
    if not bare:
        return job
    advice = f"Give models.{bare[0]} a formula, to say which it is for."
    formula = column_formula(only_column(str(job.data), job.read, job.by, advice))
    models = {name: Model.from_dict({"formula": formula} | model.to_dict()) for name, model in job.models.items()}
    return replace(job, models=models)


def _without_widening(table: Table, frame: pd.DataFrame, numeric: set[str]) -> Table:
    """Keep whole numbers and booleans that may be labels as they are, so that a gap renames no other group's levels.

    Such a column is held as objects, which take their type group by group.
    """
    columns = dict(table.columns)
    for name, values in table.columns.items():
        if name not in numeric and values.dtype.kind == "f":
            present = np.asarray(values)[known := ~np.isnan(values)]
            if ((present % 1 == 0) & (np.abs(present) < 2**53)).all():
                columns[name] = np.full(len(values), np.nan, object)
                columns[name][known] = present.astype(bool if frame[name].dtype == "boolean" else np.int64)
    return replace(table, columns=columns)


def _check(job: Job, table: Table, groups: Groups) -> None:
    """Raise what the specs would raise for every group."""
    for name, model in job.models.items():
        try:
            for method in job.methods:
                check_method(model, method, groups.tables(table), job.missing)
            if job.comparison and job.comparison.fits != {"ml"}:
                check_method(model, "sample", groups.tables(table), job.missing)
        except (SpecError, NotConjugateError) as error:
            raise type(error)(f"In models.{name}: {error}") from None
    if job.comparison:
        check_groups(attempt(assemble, job.models, rows, job.missing) for rows in groups.tables(table))


def prepare(job: Job) -> Prepared:
    """Read a job's data, and finish checking the job."""
    job = _with_formulas(job)
    used = [name for model in job.models.values() for name in plan_of(model).columns]
    if job.comparison and job.comparison.splitting.split_by:
        used.append(job.comparison.splitting.split_by)
    if shared := [name for name in job.by if name in used]:
        raise SpecError(
            f"The column {shared[0]!r} is a group key, so it is the same within a group. Use it only there."
        )
    columns = tuple(dict.fromkeys([*job.by, *used]))
    numeric = numeric_columns(job.models.values())
    frame, strays = read_rows(str(job.data), replace(job.read, columns=columns), numeric)
    whole, groups = make_table(frame), split(frame[job.by])
    if not len(groups):
        raise DataError(f"{job.data}: Every row has an empty group key.")
    table = with_spellings(_without_widening(make_table(whole, columns[len(job.by) :]), frame, numeric))
    owners = np.full(len(frame), -1)
    owners[groups.order] = np.repeat(np.arange(len(groups)), np.diff(groups.edges))
    reasons: dict[int, dict[str, str]] = {}
    for stray in strays:
        reasons.setdefault(int(owners[stray.row]), {}).setdefault(stray.column, stray.reason)
    _check(job, table, groups)
    gaps = digest(frame.isna().to_numpy().tobytes())  # the table's own fingerprint writes a gap among text as "nan"
    fingerprint = digest(json.dumps([whole.fingerprint(), gaps, [(item.row, item.column) for item in strays]]).encode())
    return Prepared(job, table, groups, reasons, fingerprint, list(frame.attrs["notes"]))
