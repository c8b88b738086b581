"""Every group's tasks, each with a key: a digest of the group's own rows, the model, the options and the version."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.forecast import NewRows, rows_by_key
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._batch.groups.keys import key_texts, split
from modinf_pymc._batch.jobs.job import Job
from modinf_pymc._batch.jobs.prepared import Prepared, Shard
from modinf_pymc._batch.jobs.records import BACKTEST, FORECASTS, SCORES, Task, choosing_task
from modinf_pymc._batch.jobs.work import scoring_methods
from modinf_pymc._batch.sharing.shared import Priors, Shared
from modinf_pymc._data.table import Column, Table, make_table
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc._store.files import versions

_SAMPLING = ("draws", "tune", "chains")
_SCORING = ("criteria", "model_priors", "folds", "test_size", "refit", "split", "split_by")


def _digest(*parts: Any) -> str:
    """Digest arrays and plain data."""
    found = hashlib.blake2b(digest_size=16)
    for part in parts:
        content = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part).encode()
        found.update(len(content).to_bytes(8) + content)
    return found.hexdigest()


def _cell_hashes(column: Column) -> tuple[np.ndarray, list[Any]]:
    """Hash each cell, whatever type other groups' cells give the column. Also give what else a fit may read of it."""
    if isinstance(column, pd.Categorical):
        return pd.util.hash_array(np.asarray(column, object)), list(map(repr, column.categories))
    kind = pd.api.types.infer_dtype(column)
    if kind in ("integer", "floating", "boolean"):
        values = column.astype(float)
        if kind != "integer" or not (np.abs(values) >= 2**53).any():
            return pd.util.hash_array(np.where(np.isnan(values), np.nan, values)), [kind]
    return pd.util.hash_array(np.asarray(column)), ["labels", *(column.dtype.metadata or {}).get("spellings", [])]


class _Rows:
    """The hashes of a table's rows in some columns. `form` is what they leave out, and is the same for all groups."""

    def __init__(self, table: Table, columns: Sequence[str], *, numbers_as_labels: bool = True) -> None:
        self.hashes, self.form = np.zeros(len(table), np.uint64), []
        for name in columns:
            own, form = _cell_hashes(table.columns[name])
            self.hashes = pd.util.hash_array(self.hashes) ^ own
            is_plain = form in (["integer"], ["floating"]) and not numbers_as_labels  # 1 and 1.0 then fit alike
            self.form.append([name] if is_plain else [name, *form])


def _model_rows(model: Model | CustomModel, table: Table) -> tuple[_Rows, Sequence[str]]:
    if isinstance(model, CustomModel):
        return _Rows(table, list(table.columns)), list(table.columns)
    plan = plan_of(model)
    labelled = plan.family.labelled or any(term.by for term in plan.terms) or "C(" in str(model.formula)
    return _Rows(table, plan.columns, numbers_as_labels=labelled), plan.columns


def _ignores_order(job: Job, task: Task) -> bool:
    """Tell whether a task gives the same result, to the optimiser's tolerance, for its rows in any order."""
    if task == BACKTEST:
        return False
    models = list(job.models.values()) if task == SCORES else [job.models[str(task.model)]]
    if not all(isinstance(model, Model) and model.components == 1 for model in models):
        return False
    if task == SCORES:
        return job.comparison is not None and job.comparison.fits == {"ml"}
    return task.method in ("ml", "map", "exact") and not (job.quantities and job.penalty)


def _definitions(prepared: Prepared, seed: int) -> dict[Task, str]:
    """Digest all but the rows that each task's result depends on."""
    job, settings = prepared.job, prepared.job.settings
    shared = [versions()["modinf_pymc"], seed, job.by, job.missing]
    sampling, how, found = [settings[key] for key in _SAMPLING], job.forecasting, {}
    for name in job.models:
        for method in job.methods:
            options = {"ml": [job.penalty, job.l1_ratio], "map": None, "exact": None}.get(method, sampling)
            own = [name, settings["models"][name], method, options, prepared.quantities[name]]
            found[Task(method, name)] = _digest(shared, own)
    if job.comparison:
        scoring = [settings[key] for key in _SCORING], scoring_methods(job), how.criterion, how.average
        found[SCORES] = _digest(shared, settings["models"], scoring, None if _ignores_order(job, SCORES) else sampling)
    if job.backtesting:
        fits = [found[Task(how.method, name)] for name in job.models]
        choosing = choosing_task(job) == BACKTEST and [how.average]
        found[BACKTEST] = _digest(fits, settings["backtest"], how.uncertainty is False, choosing)
    return found


@dataclass
class Tasks:
    """Every group's tasks. The groups of shard i are those from ``starts[i]`` up to ``starts[i + 1]``."""

    keys: list[dict[Task, str]] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)  # digests of those of the rows, and of the new rows
    new_rows: list[np.ndarray | None] = field(default_factory=list)
    histories: list[str] = field(default_factory=list)  # digests of all of each group's rows, where they have times
    sizes: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)  # the groups' own keys
    n_rows: int = 0
    n_keyless: int = 0
    first_keyless: list[int] = field(default_factory=list)  # their places
    fingerprint: str = ""  # of all the data that the job reads
    new_fingerprint: str | None = None

    def label_digests(self, group: int) -> dict[Task, str]:
        """Give, for each of a group's tasks, a digest of the labels of the rows that its notes may name."""
        old, new = self.labels[group]
        return {task: old + new if task == FORECASTS else old for task in self.keys[group]}


def _add_shard(tasks: Tasks, prepared: Prepared, shard: Shard, definitions: dict[Task, str]) -> list[str]:
    """Add a shard's groups, and give a digest of each one's rows."""
    job, table = prepared.job, shard.table
    whole, labels = _Rows(table, list(table.columns)), prepared.files.label_hashes(table.labels)
    of_model = {name: _model_rows(model, table) for name, model in job.models.items()}
    sources = {task: of_model[task.model] if task.model else (whole, list(table.columns)) for task in definitions}
    forms = {task: [definitions[task], _digest(rows.form)] for task, (rows, _) in sources.items()}
    for task in forms.keys() & {SCORES, BACKTEST}:  # their columns matter only as the models read them
        forms[task][1] = _digest([rows.form for rows, _ in of_model.values()])
    unordered, prints = {task for task in definitions if _ignores_order(job, task)}, []
    for i, key in enumerate(key_texts(shard.groups.keys)):
        index, strays, keys = shard.groups.rows(range(i, i + 1)), shard.strays.get(i, {}), {}
        for task, (rows, columns) in sources.items():
            hashes = np.sort(rows.hashes[index]) if task in unordered else rows.hashes[index]
            keys[task] = _digest([forms[task], key, [name for name in columns if name in strays]], hashes)
        tasks.keys.append(keys)
        tasks.sizes.append(len(index))
        tasks.labels.append((_digest(labels[index], sorted(strays.items())), ""))
        prints.append(_digest([key, sorted(strays)], whole.hashes[index]))
        tasks.histories.append(prints[-1] if job.forecasting.time else "")
    tasks.starts.append(len(tasks.keys))
    tasks.n_rows, tasks.n_keyless = tasks.n_rows + len(table), tasks.n_keyless + len(shard.groups.keyless)
    tasks.first_keyless = sorted([*tasks.first_keyless, *table.labels[shard.groups.keyless[:10]]])[:10]
    return [*prints, _digest(whole.form)]


def _add_newcomers(tasks: Tasks, count: int) -> None:
    """Add groups without rows, as a further shard."""
    tasks.keys += [{} for _ in range(count)]
    tasks.sizes += [0] * count
    tasks.labels += [("", "")] * count
    tasks.histories += [""] * count
    tasks.starts.append(len(tasks.keys))


def _add_forecasts(tasks: Tasks, job: Job, new: NewRows, shown: pd.DataFrame, definitions: dict[Task, str]) -> None:
    """Give a further task to each group that has rows to predict."""
    by_key, how = rows_by_key(split(shown[job.by])), job.forecasting
    rows = _Rows(new.table, list(new.table.columns))
    labels = pd.util.hash_array(new.table.labels.to_numpy())
    basis = [Task(how.method, name) for name in job.models]
    if how.criterion:
        basis.append(choosing_task(job))
    options = [vars(how), job.settings["backtest"]] if how.time else vars(how)
    for i, key in enumerate(key_texts(tasks.groups)):
        if (index := by_key.get(key)) is not None:
            strays = [new.strays.get(row) for row in index.tolist()] if new.strays else []
            fits = [tasks.keys[i][task] for task in basis] if tasks.keys[i] else [key, *definitions.values()]
            fits.append(tasks.histories[i])
            tasks.keys[i][FORECASTS] = _digest([fits, options, rows.form, any(strays) and strays], rows.hashes[index])
            tasks.labels[i], tasks.new_rows[i] = (tasks.labels[i][0], _digest(labels[index])), index
    whole = _Rows(make_table(shown), list(shown))
    tasks.new_fingerprint = _digest(whole.form, whole.hashes, sorted(new.strays))


def list_tasks(prepared: Prepared, seed: int) -> Tasks:
    """Go through the data once, and key every task."""
    tasks, definitions, prints, groups = Tasks(), _definitions(prepared, seed), [], []
    for shard in map(prepared.shard, range(prepared.n_shards)):
        prints.append(_digest(_add_shard(tasks, prepared, shard, definitions)))
        groups.append(shard.groups.keys)
    if prepared.newcomers:
        _add_newcomers(tasks, len(prepared.newcomers.groups))
        groups.append(prepared.newcomers.groups.keys)
    tasks.groups, tasks.fingerprint = pd.concat(groups, ignore_index=True), _digest(prints, tasks.n_keyless)
    tasks.new_rows = [None] * len(tasks.keys)
    if prepared.new is not None:
        _add_forecasts(tasks, prepared.job, prepared.new.rows, prepared.new.shown, definitions)
    return tasks


def add_priors(tasks: Tasks, job: Job, priors: Priors) -> None:
    """Make each key depend on the shared priors that its task uses."""

    def of(shared: Shared | Failure) -> str:
        return shared.reason if isinstance(shared, Failure) else shared.digest

    now = {name: of(own) for name, own in priors.now.items()}
    before = [[name, cutoff, of(own)] for name, each in priors.before.items() for cutoff, own in each.items()]
    digests = {SCORES: _digest(now), BACKTEST: _digest(before)}
    digests[FORECASTS] = _digest(now, digests[choosing_task(job)])
    for keys in tasks.keys:
        for task, key in keys.items():
            if task.model is None or task.model in now:
                keys[task] = _digest(key, digests[task] if task.model is None else now[task.model])
