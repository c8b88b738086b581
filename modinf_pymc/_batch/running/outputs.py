"""Lay out a job's finished records as tables, and sum them up in notes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from modinf_pymc._batch.forecasts.table import ForecastTable, forecast_notes
from modinf_pymc._batch.groups.contrast_consistency import Recoding, may_be_recoded, recodings_among
from modinf_pymc._batch.groups.fits import typed_frame
from modinf_pymc._batch.groups.keys import group_name, key_texts, keyed, keyless_note
from modinf_pymc._batch.jobs.job import ESTIMATE_COLUMNS, FAILURE_COLUMNS, INTERVAL_COLUMNS, Job
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.jobs.prepared import Prepared
from modinf_pymc._batch.jobs.tasks import Tasks
from modinf_pymc._batch.jobs.work import FORECASTS, SCORES, Record, Task
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostic, as_codes, as_text, diagnostic, plural
from modinf_pymc._report.attention import needs_care, unused_name
from modinf_pymc._spec.model import Model
from modinf_pymc._store.files import versions

FIT_COLUMNS: dict[str, Any] = {"model": str, "method": str, "weight_": float, "archive_": str, "member_": str}
GROUPS_AT_A_TIME = 5000  # whose rows are held as Python's lists

type Recodings = Mapping[tuple[int, str], Recoding]  # by group and model


@dataclass(frozen=True)
class Outputs:
    """`unlike` gives, for each estimate, any reason not to pool it. `retry` says whether some work is doubtful."""

    tables: dict[str, pd.DataFrame]
    notes: list[Diagnostic]
    unlike: list[str]
    retry: bool


def _columns(job: Job) -> dict[str, dict[str, Any]]:
    """Give each table's columns after the keys. Those that a key may be named like give way to it."""

    def yielding(columns: dict[str, Any]) -> dict[str, Any]:
        return {unused_name(name, job.by): kind for name, kind in (columns | {"codes": str}).items()}

    found = {
        "estimates": ESTIMATE_COLUMNS | yielding(INTERVAL_COLUMNS),
        "scores": job.score_columns | yielding({f"best_{name}": str for name in job.criteria}),
        "failures": FAILURE_COLUMNS,
    }
    return found | {"fits": FIT_COLUMNS} if job.keep else found


def _failures(job: Job, records: Mapping[Task, Record]) -> list[list[Any]]:
    """Give one group's failures, by model. A failure to score is left out if its reason is told already."""
    rows: list[list[Any]] = []
    for task, record in records.items():
        for name, error, reason in record.failures:
            told = [row[-1] for row in rows if row[0] == name]
            if task == SCORES and not record.rows and 0 < len(told) == len(job.methods):
                continue  # the comparison's reason may be another model's
            if (task == SCORES or name is None) and any(other in reason for other in told):
                continue
            rows.append([name, None if name is None else task.method, error, reason])
    place = {name: i for i, name in enumerate(job.models)}
    return sorted(rows, key=lambda row: place.get(row[0], -1))


def find_job_recodings(prepared: Prepared, tasks: Tasks, fitted: set[tuple[int, str]]) -> Recodings:
    """Find the pairs of a group and a model in which a coefficient has a meaning of its own."""

    def groups(name: str) -> Iterator[tuple[int, Table]]:
        for start, shard in zip(tasks.starts, map(prepared.shard, range(prepared.n_shards)), strict=False):
            for i in range(len(shard.groups)):
                if (start + i, name) in fitted:
                    yield start + i, shard.groups.group(shard.table, i)

    found: dict[tuple[int, str], Recoding] = {}
    for name, model in prepared.job.models.items():
        if isinstance(model, Model) and may_be_recoded(model, prepared.shard(0).table):
            found |= {(group, name): own for group, own in recodings_among(model, groups(name)).items()}
    return found


def recoding_note(tasks: Tasks, recodings: Recodings) -> Diagnostic:
    """Sum up the recodings."""
    group, name = min(recodings)
    return diagnostic(
        "groups_with_other_coding",
        count=len({group for group, _ in recodings}),
        group=group_name(tasks.groups, group),
        model=name,
        example=as_text(recodings[group, name].notes),
    )


class _Gathering:
    """The tables as they grow. A frame's index is the number of each row's group."""

    def __init__(self, job: Job, ledger: Ledger, recodings: Recodings) -> None:
        self._job, self._ledger, self._recodings, self._columns = job, ledger, recodings, _columns(job)
        self._rows: dict[str, list[list[Any]]] = {name: [] for name in self._columns}
        self._frames: dict[str, list[pd.DataFrame]] = {name: [] for name in self._columns}
        self.unlike: list[str] = []

    def add(self, group: int, keys: Mapping[Task, str]) -> None:
        records = {task: self._ledger.record(key) for task, key in keys.items() if task != FORECASTS}
        scores = records.get(SCORES, Record())
        for task, record in records.items():
            if task.model is not None and record.rows:
                self._add_fit(group, task.model, task.method, record)
                if self._job.keep:
                    place = self._ledger.entries[keys[task]].archive, keys[task]
                    self._rows["fits"].append(
                        [group, task.model, task.method, scores.weights.get(task.model, 0), *place]
                    )
        self._rows["scores"] += [[group, *row] for row in scores.rows]
        self._rows["failures"] += [[group, *row] for row in _failures(self._job, records)]
        if (group + 1) % GROUPS_AT_A_TIME == 0:
            self._pack()

    def _add_fit(self, group: int, model: str, method: str, record: Record) -> None:
        recoding = self._recodings.get((group, model))
        for parameter, estimate, stderr, status, notes, *rest, codes in record.rows:
            if recoding:
                notes = f"{notes} {as_text(recoding.notes)}".lstrip()
                codes = f"{codes} {as_codes(recoding.notes)}".lstrip()
            row = [group, model, method, parameter, estimate, stderr, status, notes, *rest, codes]
            self._rows["estimates"].append(row)
            reasons = recoding.reasons if recoding else {}
            if parameter in self._job.quantities:
                text = self._job.quantities[parameter]
                self.unlike.append(next((reason for name, reason in reasons.items() if name in text), ""))
            else:
                self.unlike.append(reasons.get(parameter, ""))

    def add_keyless(self, note: str) -> None:
        self._rows["failures"].append([-1, None, None, "DataError", note])

    def _pack(self) -> None:
        for name, rows in self._rows.items():
            frame = typed_frame([row[1:] for row in rows], self._columns[name])
            self._frames[name].append(frame.set_axis(pd.Index([row[0] for row in rows], dtype=int)))
            rows.clear()

    def frames(self) -> dict[str, pd.DataFrame]:
        self._pack()
        return {name: pd.concat(own).sort_index(kind="stable") for name, own in self._frames.items()}


def _notes(job: Job, tasks: Tasks, frames: Mapping[str, pd.DataFrame]) -> list[Diagnostic]:
    notes, failures = [], frames["failures"][frames["failures"].index >= 0]
    if len(failures):
        count, name = plural(failures.index.nunique(), "group"), group_name(tasks.groups, failures.index[0])
        notes.append(diagnostic("groups_failed", count=count, group=name, reason=failures["reason"].iloc[0]))
    for name in ("estimates", "scores"):
        if n_groups := frames[name].index[needs_care(frames[name], job.by)].nunique():
            count = plural(n_groups, "group")
            notes.append(diagnostic("groups_need_care", table=name, count=count))
    return notes


def _version_notes(used: list[dict[str, str]]) -> list[Diagnostic]:
    ours = versions()
    others = sorted({f"{name} {own}" for found in used for name, own in found.items() if ours.get(name) != own})
    return [diagnostic("other_versions", versions=others)] if others else []


def _predictions(job: Job, shown: pd.DataFrame, tasks: Tasks, ledger: Ledger) -> pd.DataFrame:
    table = ForecastTable(shown, job.by, job.forecasting)
    for key, keys in zip(key_texts(tasks.groups), tasks.keys, strict=True):
        if FORECASTS in keys:
            for found in ledger.record(keys[FORECASTS]).rows:
                table.add(key, found)
    return table.frame([None] if job.forecasting.criterion else list(job.models), codes=True)


def make_outputs(prepared: Prepared, tasks: Tasks, ledger: Ledger) -> Outputs:
    """Gather the records of every task."""
    job, keys = prepared.job, [key for own in tasks.keys for key in own.values()]
    fitted = {
        (group, task.model)
        for group, own in enumerate(tasks.keys)
        for task, key in own.items()
        if task.model is not None and ledger.entries[key].has_rows
    }
    recodings, last_notes = find_job_recodings(prepared, tasks, fitted), _version_notes(ledger.versions(keys))
    gathering = _Gathering(job, ledger, recodings)
    for group, own in enumerate(tasks.keys):
        gathering.add(group, own)
    if recodings:
        last_notes.append(recoding_note(tasks, recodings))
    if tasks.n_keyless:
        labels = prepared.files.labels(pd.Index(tasks.first_keyless))
        last_notes.append(keyless_note(job.by, labels, tasks.n_keyless))
        gathering.add_keyless(str(last_notes[-1]))
    frames = gathering.frames()
    notes = [*prepared.notes, *_notes(job, tasks, frames), *last_notes]
    tables = {
        name: keyed(tasks.groups, own.index.to_numpy(), own.reset_index(drop=True)) for name, own in frames.items()
    }
    if prepared.new is not None:
        tables["predictions"] = _predictions(job, prepared.new.shown, tasks, ledger)
        notes += prepared.new.notes + forecast_notes(tables["predictions"])
    return Outputs(tables, notes, gathering.unlike, any(ledger.entries[key].doubtful for key in keys))
