"""Write a job's finished records as tables, a part at a time, and sum them up in notes."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from modinf_pymc._batch.backtests.rolling import BACKTEST_COLUMNS
from modinf_pymc._batch.forecasts.table import ForecastTable, ForecastTally
from modinf_pymc._batch.forecasts.totals import total_columns
from modinf_pymc._batch.groups.contrast_consistency import Recoding, may_be_recoded, recodings_among
from modinf_pymc._batch.groups.fits import typed_frame
from modinf_pymc._batch.groups.keys import group_name, key_texts, keyed, keyless_note
from modinf_pymc._batch.jobs.job import ESTIMATE_COLUMNS, FAILURE_COLUMNS, INTERVAL_COLUMNS, Job
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.jobs.prepared import Prepared
from modinf_pymc._batch.jobs.records import BACKTEST, FORECASTS, SCORES, Record, Task, choosing_task
from modinf_pymc._batch.jobs.tasks import Tasks
from modinf_pymc._batch.running.staging import Staging
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostic, as_codes, as_text, diagnostic, plural
from modinf_pymc._report.attention import needs_care, unused_name
from modinf_pymc._report.overview import Overview, labels_of
from modinf_pymc._report.summary import JobSummary
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._store.files import versions

FIT_COLUMNS: dict[str, Any] = {"model": str, "method": str, "weight_": float, "archive_": str, "member_": str}
GROUPS_PER_PART = 1000

type Recodings = Mapping[tuple[int, str], Recoding]  # by group and model


@dataclass(frozen=True)
class Outputs:
    """What is known of the tables once they are written. `retry` says whether some work is doubtful."""

    summary: JobSummary
    notes: list[Diagnostic]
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
    if job.backtesting:
        found["backtest"] = BACKTEST_COLUMNS | yielding({"weight": float})
    if job.forecasting.total:
        found["totals"] = total_columns(job.forecasting) | yielding({})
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
        is_shared = prepared.job.share and bool(plan_of(model).hyperparameters)  # so all groups have one coding
        if isinstance(model, Model) and not is_shared and may_be_recoded(model, prepared.shard(0).table):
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


class _Part:
    """Some groups' rows of each table, led by the group's number. `unlike` has any reason not to pool an estimate."""

    def __init__(self, job: Job, ledger: Ledger, recodings: Recodings) -> None:
        self._job, self._ledger, self._recodings, self._columns = job, ledger, recodings, _columns(job)
        self._rows: dict[str, list[list[Any]]] = {name: [] for name in self._columns}
        self.unlike: list[str] = []

    def add(self, group: int, keys: Mapping[Task, str]) -> None:
        records = {task: self._ledger.record(key) for task, key in keys.items() if task != FORECASTS}
        scores, weights = records.get(SCORES, Record()), records.get(choosing_task(self._job), Record()).weights
        for task, record in records.items():
            if task.model is not None and record.rows:
                self._add_fit(group, task.model, task.method, record)
                if self._job.keep:
                    place = self._ledger.entries[keys[task]].archive, keys[task]
                    self._rows["fits"].append([group, task.model, task.method, weights.get(task.model, 0), *place])
        self._rows["scores"] += [[group, *row] for row in scores.rows]
        self._rows["failures"] += [[group, *row] for row in _failures(self._job, records)]
        if tested := records.get(BACKTEST):
            weighted = (
                [*row[:-1], tested.weights.get(row[0], 0.0 if tested.weights else np.nan), row[-1]]
                for row in tested.rows
            )
            self._rows["backtest"] += [[group, *row] for row in weighted]
        if self._job.forecasting.total and FORECASTS in keys:
            self._rows["totals"] += [[group, *row] for row in self._ledger.record(keys[FORECASTS]).totals]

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

    def frames(self, keys: pd.DataFrame) -> dict[str, pd.DataFrame]:
        found = {}
        for name, rows in self._rows.items():
            body = typed_frame([row[1:] for row in rows], self._columns[name])
            found[name] = keyed(keys, np.array([row[0] for row in rows], int), body)
        return found


def _trouble_notes(overview: Overview) -> list[Diagnostic]:
    notes = []
    by = overview.by
    if drifted := overview.accuracy.drifted:
        notes.append(diagnostic("groups_drifted", count=len(drifted)))
    if len(failures := overview.failures.dropna(subset=by)):
        count = plural(overview.n_failed_groups, "group")
        name = group_name(failures[by], 0)
        notes.append(diagnostic("groups_failed", count=count, group=name, reason=failures["reason"].iloc[0]))
    for name, fits in overview.troubled.items():
        if groups := set(labels_of(fits[needs_care(fits, by)], by)):
            notes.append(diagnostic("groups_need_care", table=name, count=plural(len(groups), "group")))
    return notes


def _version_notes(used: list[dict[str, str]]) -> list[Diagnostic]:
    ours = versions()
    others = sorted({f"{name} {own}" for found in used for name, own in found.items() if ours.get(name) != own})
    return [diagnostic("other_versions", versions=others)] if others else []


def _fitted(tasks: Tasks, ledger: Ledger) -> set[tuple[int, str]]:
    """Find the pairs of a group and a model that have estimates."""
    return {
        (group, task.model)
        for group, own in enumerate(tasks.keys)
        for task, key in own.items()
        if task.model is not None and ledger.entries[key].has_rows
    }


def _keyless_notes(prepared: Prepared, tasks: Tasks) -> list[Diagnostic]:
    if not tasks.n_keyless:
        return []
    return [keyless_note(prepared.job.by, prepared.files.labels(pd.Index(tasks.first_keyless)), tasks.n_keyless)]


def _parts(job: Job, tasks: Tasks, ledger: Ledger, recodings: Recodings, keyless: list[Diagnostic]) -> Iterator[_Part]:
    """Yield the groups in order, in at least one part. The failure of the rows without a key comes first."""
    for start in range(0, max(len(tasks.keys), 1), GROUPS_PER_PART):
        part = _Part(job, ledger, recodings)
        if keyless and start == 0:
            part.add_keyless(str(keyless[0]))
        for group, keys in enumerate(tasks.keys[start : start + GROUPS_PER_PART], start):
            part.add(group, keys)
        yield part


def _prediction_parts(
    job: Job, shown: pd.DataFrame, tasks: Tasks, ledger: Ledger, spill: BinaryIO
) -> Iterator[pd.DataFrame]:
    table = ForecastTable(shown, job.by, job.forecasting, spill)
    for key, keys in zip(key_texts(tasks.groups), tasks.keys, strict=True):
        if FORECASTS in keys:
            for found in ledger.record(keys[FORECASTS]).rows:
                table.add(key, found)
    return table.parts([None] if job.forecasting.criterion else list(job.models))


def _write_predictions(
    prepared: Prepared, tasks: Tasks, ledger: Ledger, staging: Staging, summary: JobSummary
) -> list[Diagnostic]:
    """Write any predictions, and give their notes."""
    if (new := prepared.new) is None:
        return []
    writer = staging.table("predictions", new.shown)
    tally = ForecastTally()
    with tempfile.TemporaryFile(dir=staging.path) as spill:
        for part in _prediction_parts(prepared.job, new.shown, tasks, ledger, spill):
            writer.write(part)
            summary.add_predictions(part)
            tally.add(part)
    return new.notes + tally.notes()


def write_tables(
    prepared: Prepared, tasks: Tasks, ledger: Ledger, staging: Staging, monitor: Iterable[pd.DataFrame]
) -> Outputs:
    """Write the records of every task, and any parts of the `monitor`."""
    recodings = find_job_recodings(prepared, tasks, _fitted(tasks, ledger))
    keyless = _keyless_notes(prepared, tasks)
    summary = JobSummary(list(prepared.job.by))
    for part in _parts(prepared.job, tasks, ledger, recodings, keyless):
        frames = part.frames(tasks.groups)
        for name, frame in frames.items():
            staging.table(name).write(frame)
        summary.add_groups(frames["estimates"], frames["scores"], frames["failures"], part.unlike)
        if "backtest" in frames:
            summary.overview.accuracy.add_backtest(frames["backtest"])
    for frame in monitor:
        staging.table("monitor").write(frame)
        summary.overview.accuracy.add_monitor(frame)
    prediction_notes = _write_predictions(prepared, tasks, ledger, staging, summary)

    keys = [key for own in tasks.keys for key in own.values()]
    notes = [*prepared.notes, *_trouble_notes(summary.overview), *_version_notes(ledger.versions(keys))]
    if recodings:
        notes.append(recoding_note(tasks, recodings))
    return Outputs(summary, [*notes, *keyless, *prediction_notes], any(ledger.entries[key].doubtful for key in keys))
