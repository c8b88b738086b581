"""A job with its data: read, and checked against each other."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from modinf_pymc._analysis.quantities.expressions import parse
from modinf_pymc._backend.bind import bind
from modinf_pymc._batch.files.reading import column_formula, numeric_columns, only_column, read_rows, text_levels
from modinf_pymc._batch.files.shuffle import Shards, gather
from modinf_pymc._batch.files.sources import Files, excerpts, header_of, read_alike
from modinf_pymc._batch.forecasts.future import future_rows, require_functions_of_time, with_checked_times
from modinf_pymc._batch.forecasts.new_data import NewData, read_new_data
from modinf_pymc._batch.groups.fits import Failure, attempt, check_groups, check_method
from modinf_pymc._batch.groups.keys import Groups, key_texts, split
from modinf_pymc._batch.jobs.job import BY_BACKTEST, Job
from modinf_pymc._batch.series.outcome import Outcome, outcome_of
from modinf_pymc._batch.series.times import check_times
from modinf_pymc._batch.sharing.history import History
from modinf_pymc._batch.sharing.learning import sharing_method, with_free_names
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._selection.data import assemble
from modinf_pymc._spec.model import CustomModel, Model, for_columns, plan_of
from modinf_pymc._spec.quantity import response_calls
from modinf_pymc._store.files import digest
from modinf_pymc.errors import DataError, NotConjugateError, SpecError

GROUPS_TRIED = 200  # for the names in a quantity, since a group may lack a level


@dataclass(frozen=True, eq=False)
class Shard:
    """Some whole groups, in memory. `strays` has, by group and column, why a cell is unusable."""

    table: Table  # its labels are the rows' places in the files
    groups: Groups
    strays: dict[int, dict[str, str]]


@dataclass(frozen=True, eq=False)
class Prepared:
    """`shard` loads one of `n_shards`, which hold the groups in the order of their keys."""

    job: Job
    files: Files
    n_shards: int
    shard: Callable[[int], Shard]
    notes: list[Diagnostic]
    new: NewData | None = None
    quantities: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # those that each model has
    outcome: Outcome | None = None  # where the job has times or totals
    newcomers: Shard | None = None  # the groups that have only rows to predict, where priors are shared

    def history(self) -> History:
        """Give the rows that priors are learnt from."""
        shards = range(self.n_shards)
        time = self.job.backtesting.time if self.job.backtesting else None
        return History(lambda: ((own.table, own.groups) for own in map(self.shard, shards)), self.job.missing, time)

    def shard_or_newcomers(self, number: int) -> Shard:
        """Give a shard, or after the last of them the newcomers."""
        return self.newcomers if self.newcomers and number == self.n_shards else self.shard(number)

    def tables(self) -> Iterator[Table]:
        """Yield each group's rows."""
        for shard in map(self.shard, range(self.n_shards)):
            yield from shard.groups.tables(shard.table)


def _with_formulas(job: Job, files: Files) -> Job:
    """Write out any ``.`` in a formula, and give a model without one the file's only column."""
    bare = {name: own for name, own in job.models.items() if isinstance(own, Model) and own.formula is None}
    if any(
        isinstance(own, Model) and (plan_of(own).has_dot or "pi" in str(own.formula)) for own in job.models.values()
    ):
        header = list(header_of(files, job.read, job.by))
        job = replace(job, models={name: for_columns(own, header, job.by) for name, own in job.models.items()})
    if not bare:
        return job
    advice, path = f"Give models.{next(iter(bare))} a formula, to say which it is for.", files.paths[0]
    formula = column_formula(only_column(str(path), job.read, job.by, advice, next(excerpts(path, job.read))))
    given = {name: Model.from_dict({"formula": formula} | model.to_dict()) for name, model in bare.items()}
    return replace(job, models=job.models | given)


def _columns(job: Job, files: Files) -> tuple[str, ...]:
    """Name the columns to read, with the keys first. A CustomModel may read any."""
    used = [*(name for model in job.specs for name in plan_of(model).columns), *job.times]
    if job.comparison and job.comparison.splitting.split_by:
        used.append(job.comparison.splitting.split_by)
    if shared := [name for name in job.by if name in used]:
        raise SpecError(
            f"The column {shared[0]!r} is a group key, so it is the same within a group. Use it only there."
        )
    if any(isinstance(model, CustomModel) for model in job.models.values()):
        header = header_of(files, job.read, [*job.by, *used])
        taken = {position for name in [*job.by, *used] for position in candidates(name, header)}
        used += [name for position, name in enumerate(header) if position not in taken]
    return tuple(dict.fromkeys([*job.by, *used]))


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


def _shard(job: Job, shards: Shards, number: int) -> Shard:
    frame = shards.load(number)
    groups, values = split(frame[job.by]), frame.drop(columns=job.by)
    table = with_spellings(_without_widening(make_table(values), values, numeric_columns(job.specs)))
    table = replace(table, lookalikes=shards.lookalikes)
    reasons: dict[int, dict[str, str]] = {}
    if shards.strays:
        places = frame.index.to_numpy()[groups.order]
        for i in np.flatnonzero(np.isin(places, list(shards.strays))):
            own = reasons.setdefault(int(np.searchsorted(groups.edges, i, "right")) - 1, {})
            own |= shards.strays[int(places[i])] | own
    return Shard(table, groups, reasons)


def _check(prepared: Prepared) -> None:
    """Raise what the specs would raise for every group."""
    job = prepared.job
    if next(prepared.tables(), None) is None:
        raise DataError(f"{job.folder / job.data}: Every row has an empty group key.")
    for name, model in job.models.items():
        if job.share and name in with_free_names(job.models, job.by):
            continue  # its priors have no numbers yet
        try:
            for method in job.methods:
                check_method(model, method, prepared.tables(), job.missing)
            if job.comparison and job.comparison.fits != {"ml"}:
                check_method(model, "sample", prepared.tables(), job.missing)
        except (SpecError, NotConjugateError) as error:
            raise type(error)(f"In models.{name}: {error}") from None
    if job.comparison:
        check_groups(attempt(assemble, job.models, rows, job.missing) for rows in prepared.tables())


def _objection(prepared: Prepared, model: Model | CustomModel, name: str, text: str) -> str | None:
    """Say why a model has no such quantity, unless it has."""
    objection = None
    for table, _ in zip(prepared.tables(), range(GROUPS_TRIED if isinstance(model, Model) else 3), strict=False):
        if isinstance(bound := attempt(bind, model, table, prepared.job.missing), Failure):
            continue
        if name in bound.names:
            raise SpecError(f"The quantity {name!r} has the name of a parameter. Give it another.")
        if isinstance(tree := attempt(parse, text, [bound]), Failure):
            objection = tree.reason
        elif response_calls(tree) and bound.new_table(None, "error")[0] is not None:
            return "It differs from row to row. Ask for it in [predict], or write it in the parameters."
        else:
            return None
    return objection


def _quantities(prepared: Prepared) -> dict[str, dict[str, str]]:
    """Give each model the quantities that can be written in its parameters."""
    found: dict[str, dict[str, str]] = {name: {} for name in prepared.job.models}
    for name, text in prepared.job.quantities.items():
        objections = {key: _objection(prepared, model, name, text) for key, model in prepared.job.models.items()}
        if all(objections.values()):
            raise SpecError(f"In quantities.{name}: {next(iter(objections.values()))}")
        for key in (key for key, objection in objections.items() if objection is None):
            found[key][name] = text
    return found


def _with_sharing_method(prepared: Prepared) -> Job:
    job = prepared.job
    method = sharing_method(None if job.has_open_method else job.forecasting.method, job.models, prepared.history())
    return job.with_method(method) if job.has_open_method else job


def _outcome(prepared: Prepared) -> Outcome | None:
    job, how = prepared.job, prepared.job.forecasting
    uses = {"A backtest": job.backtesting, "predict.time": how.time, "predict.total": how.total}
    if not (purpose := next((name for name, is_used in uses.items() if is_used), None)):
        return None
    for time in job.times:
        check_times(prepared.tables(), time)
    outcome = outcome_of(job.models, prepared.tables(), job.missing, purpose)
    if how.criterion == BY_BACKTEST:
        outcome.require_one_scale()
    return outcome


def _keys(prepared: Prepared) -> pd.DataFrame:
    return pd.concat([prepared.shard(i).groups.keys for i in range(prepared.n_shards)], ignore_index=True)


def _new_data(prepared: Prepared) -> NewData | None:
    job, how = prepared.job, prepared.job.forecasting
    if how.time and how.horizon:
        require_functions_of_time(job.models, how.time)
        new = future_rows(_keys(prepared), prepared.tables(), how.time, how.horizon)
    elif job.new_data is not None:
        examples, files = [(model, prepared.shard(0).table) for model in job.models.values()], job.files(job.new_data)
        new = read_new_data(files, read_alike(job.read, prepared.files, files), job.by, examples, how.time)
        new = with_checked_times(new, job.by, how.time) if how.time else new
    else:
        return None
    how.check_names(new.shown.columns)
    return new


def _newcomers(prepared: Prepared) -> Shard | None:
    if not prepared.job.share or prepared.new is None:
        return None
    asked, known = split(prepared.new.shown[prepared.job.by]).keys, set(key_texts(_keys(prepared)))
    keys = asked[[key not in known for key in key_texts(asked)]].reset_index(drop=True)
    nothing = np.zeros(0, int)
    groups = Groups(keys, nothing, np.zeros(len(keys) + 1, int), nothing)
    return Shard(prepared.shard(0).table.take(nothing), groups, {}) if len(keys) else None


def prepare(job: Job, scratch: Callable[[], Path]) -> Prepared:
    """Read a job's data, and finish checking the job. `scratch` gives a folder for data too large for memory."""
    files = job.files(job.data)
    job = _with_formulas(job, files)
    options = replace(job.read, columns=_columns(job, files), levels=text_levels(job.specs))
    shards = gather(files, read_alike(options, files), numeric_columns(job.specs), job.by, scratch)
    prepared = Prepared(job, files, shards.count, lru_cache(1)(lambda i: _shard(job, shards, i)), shards.notes)
    if job.share:
        prepared = replace(prepared, job=_with_sharing_method(prepared))
    _check(prepared)
    prepared = replace(prepared, outcome=_outcome(prepared), new=_new_data(prepared), quantities=_quantities(prepared))
    return replace(prepared, newcomers=_newcomers(prepared))


def version_1_fingerprint(prepared: Prepared) -> str:
    """Give the digest of the data that folders of version 1 record. Their data was one file, read whole."""
    job, files = prepared.job, prepared.files
    if files.root is not None:
        return ""
    options = replace(job.read, columns=_columns(job, files))
    frame, strays = read_rows(str(files.paths[0]), options, numeric_columns(job.specs))
    gaps, places = digest(frame.isna().to_numpy().tobytes()), [(item.row, item.column) for item in strays]
    return digest(json.dumps([make_table(frame).fingerprint(), gaps, places]).encode())
