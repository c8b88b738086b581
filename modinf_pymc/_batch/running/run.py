"""Run a job, resume it, or update it."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._batch.jobs.job import Job, load_job
from modinf_pymc._batch.jobs.prepared import Prepared, prepare, version_1_fingerprint
from modinf_pymc._batch.jobs.tasks import Tasks, add_priors, list_tasks
from modinf_pymc._batch.running.folder import FORMAT, VERSION, Folder
from modinf_pymc._batch.running.monitor_store import Store
from modinf_pymc._batch.running.monitoring import Night, State, carried_state, monitor_parts
from modinf_pymc._batch.running.outputs import find_job_recodings, recoding_note, write_tables
from modinf_pymc._batch.running.pools import WAIT_SECONDS, Cluster, LocalPool, Pool
from modinf_pymc._batch.running.priors import Sharing
from modinf_pymc._batch.running.result import JobResult
from modinf_pymc._batch.running.schedule import Schedule, make_schedule
from modinf_pymc._batch.running.stored import StoredFile, read_overview
from modinf_pymc._batch.sharing.shared import Priors
from modinf_pymc._calls import amount, chosen_seed, public, quiet, whole
from modinf_pymc._cores import available_cores
from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic, listed, messages
from modinf_pymc._progress import Progress
from modinf_pymc._report import job_report
from modinf_pymc._report.overview import Overview
from modinf_pymc._store.files import versions
from modinf_pymc._store.migrate_jobs import diagnostics_in, settings_of
from modinf_pymc._store.values import encode
from modinf_pymc.errors import FitError, SpecError

_RESUME = "Finished work is kept: run the same command again to resume."
BRIEF_SECONDS = 4  # of work. Two workers would save half of that, and take as long to import this package

type Manifest = dict[str, Any]
type Tables = dict[str, StoredFile]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _defining(manifest: Manifest) -> dict[str, Any]:
    """Give all that the results depend on. Where the data lies and how it is read act only through its fingerprint."""
    settings = {key: value for key, value in settings_of(manifest).items() if key not in ("version", "data", "read")}
    if settings["predict"]:
        settings["predict"] = settings["predict"] | {"data": None}
    prints = {"data": manifest["fingerprint"], "new data": manifest.get("new_data_fingerprint")}
    return settings | {"seed": manifest["seed"]} | prints


def _changes(prepared: Prepared, old: Manifest, new: Manifest) -> list[str]:
    """Name what differs between the folder's job and this one."""
    before, now = _defining(old), _defining(new)
    if old["version"] == 1:
        now["data"] = version_1_fingerprint(prepared)
    changed = [key for key, value in before.items() if now.get(key) != value]
    if {"models", "by", "split_by"} & set(changed):  # these read other columns, which is no change in the file
        return [key for key in changed if key not in ("data", "new data")]
    return changed


@dataclass(frozen=True)
class _Workers:
    """Where the user wants the work done."""

    count: int | None
    scheduler: str | None
    wait: float

    def pool(self, n_pieces: int, *, is_brief: bool = False) -> Pool:
        if self.scheduler is not None:
            return Cluster(self.scheduler, self.wait)
        count = self.count or available_cores()
        return Pool() if count == 1 or is_brief else LocalPool(min(count, n_pieces))

    def for_fits(self, schedule: Schedule, *, is_risky: bool) -> Pool:
        """Brief work is done here, unless a group may kill its worker."""
        n_pieces = len(schedule.pieces())
        return self.pool(
            n_pieces, is_brief=not is_risky and (n_pieces == 1 or schedule.expected_seconds() < BRIEF_SECONDS)
        )


def _counts(tasks: Tasks, overview: Overview) -> dict[str, int]:
    return {
        "rows": tasks.n_rows,
        "groups": len(tasks.keys),
        "failed_groups": overview.n_failed_groups,
        "rows_without_key": tasks.n_keyless,
    }


def _check_counts(tasks: Tasks, folder: Folder, manifest: Manifest, overview: Overview) -> None:
    """Check a finished job against its data."""
    for key, count in _counts(tasks, overview).items():
        if (written := manifest["counts"][key]) != count:
            raise folder.damaged(f"its key 'counts.{key}' is {written:,}, but the data and the results have {count:,}")


def _saved_notes(prepared: Prepared, tasks: Tasks, manifest: Manifest, tables: Tables) -> list[Diagnostic]:
    notes = diagnostics_in(manifest)
    by = prepared.job.by
    if manifest["version"] > 1 or not by:
        return notes
    # The first release wrote folders without looking at what the coefficients mean.
    groups = pd.MultiIndex.from_frame(tasks.groups)
    fitted: set[tuple[int, str]] = set()
    for estimates in tables["estimates"].parts():
        numbers = groups.get_indexer(pd.MultiIndex.from_frame(estimates[by]))
        fitted.update(zip(numbers.tolist(), estimates["model"].tolist(), strict=True))
    if recodings := find_job_recodings(prepared, tasks, fitted):
        return [*notes, diagnostic("pooled_unlike", finding=recoding_note(tasks, recodings))]
    return notes


def _work(schedule: Schedule, pool: Pool, progress: bool | None) -> None:
    n_groups = len(schedule.tasks.keys)
    with Progress("Fitting", n_groups, progress) as bar:
        bar.update(done := n_groups - len(schedule.left))
        for count in schedule.work(pool):
            bar.update(done := done + count)


def _shared_priors(
    prepared: Prepared, folder: Folder, old: Manifest | None, workers: _Workers, progress: bool | None
) -> tuple[Sharing, Priors]:
    """Learn any shared priors. Workers start only if the groups fill several pieces."""
    with ExitStack() as stack, quiet():
        pool = cache(lambda: stack.enter_context(closing(workers.pool(sys.maxsize))))
        sharing = Sharing(prepared, folder.path, lambda function, tasks: pool().map(function, tasks))
        return sharing, sharing.priors((old or {}).get("shared", {}), progress) if prepared.job.share else Priors()


def _finish(
    schedule: Schedule, folder: Folder, manifest: Manifest, sharing: Sharing, monitor: State | None
) -> tuple[Overview, Manifest]:
    """Write the outputs, and then delete the work that no longer counts. `manifest` lacks what they will show."""
    prepared, tasks, ledger, store = schedule.prepared, schedule.tasks, schedule.ledger, Store(folder.path)
    if monitor and prepared.job.forecasting.time:
        with quiet():
            monitor = Night(prepared, tasks, ledger, store, monitor).run()
    with folder.staging() as staging:
        outputs = write_tables(prepared, tasks, ledger, staging, monitor_parts(store, monitor) if monitor else ())
        overview, notes = outputs.summary.overview, [*outputs.notes, *sharing.notes]
        if prepared.job.share:
            staging.table("priors").write(sharing.table())
        counts = _counts(tasks, overview) | manifest["counts"]
        manifest = manifest | {"state": "finished", "finished": _now(), "counts": counts}
        manifest |= {"notes": messages(notes), "findings": encode(notes), "retry": outputs.retry}
        manifest |= {"shared": sharing.state, "monitor": monitor and vars(monitor)}
        staging.write("report.html", job_report(outputs.summary, manifest).encode(errors="replace"))
        manifest = folder.publish(staging, manifest)
    _tidy(schedule, sharing, monitor)
    return overview, manifest


def _tidy(schedule: Schedule, sharing: Sharing, monitor: State | None) -> None:
    schedule.ledger.keep_only([key for own in schedule.tasks.keys for key in own.values()])
    sharing.tidy()
    Store(schedule.out).keep_only(monitor.files if monitor else ())


def _upgrade_notes(old: Manifest | None) -> list[Diagnostic]:
    if old is None or (old["version"] == VERSION and old["versions"]["modinf_pymc"] == versions()["modinf_pymc"]):
        return []
    return [diagnostic("refitted_after_upgrade")]


def _allowed_changes(
    prepared: Prepared, folder: Folder, old: dict[str, Any], new: dict[str, Any], update: bool
) -> list[str]:
    """Name what differs from the folder's job. Only an update may change anything."""
    changed = _changes(prepared, old, new)
    if changed and not update:
        raise SpecError(
            f"{folder.path} holds the results of a different job: its {listed(changed, len(changed))} changed. "
            "To fit only what is new, run with --update (update=True in Python). Or choose another folder."
        )
    return changed


def _reopened(prepared: Prepared, tasks: Tasks, folder: Folder, manifest: Manifest) -> JobResult | None:
    """Give a finished job as it stands, unless one of its outputs is absent or has changed."""
    if not (tables := folder.outputs(manifest)):
        return None
    overview = read_overview(tables, manifest["job"])
    _check_counts(tasks, folder, manifest, overview)
    notes = (*folder.notes, *_saved_notes(prepared, tasks, manifest, tables))
    return _result(prepared.job, folder, manifest, overview, tables, len(tasks.keys), notes)


def _result(
    job: Job, folder: Folder, manifest: Manifest, overview: Overview, tables: Tables, n_kept: int, notes: Diagnostics
) -> JobResult:
    found: dict[str, Any] = {"_tables": tables, "_overview": overview, "_manifest": manifest, "_diagnostics": notes}
    return JobResult(out=folder.path, seed=manifest["seed"], n_kept=n_kept, _models=job.models, **found)


def _do_work(
    prepared: Prepared,
    tasks: Tasks,
    folder: Folder,
    old: Manifest | None,
    new: Manifest,
    workers: _Workers,
    progress: bool | None,
) -> JobResult:
    monitor, lost = carried_state(prepared, folder.path, (old or {}).get("monitor"))
    sharing, priors = _shared_priors(prepared, folder, old, workers, progress)
    if prepared.job.share:
        add_priors(tasks, prepared.job, priors)
    schedule = make_schedule(prepared, tasks, folder.path, new["seed"], priors)
    is_as_it_was = old and not (schedule.left or lost or _upgrade_notes(old)) and _is_same(old, new)
    if old and is_as_it_was and (result := _reopened(prepared, tasks, folder, old)):
        _tidy(schedule, sharing, monitor)
        return result
    n_reused = schedule.n_reused()
    if schedule.left:
        with closing(workers.for_fits(schedule, is_risky=bool(old and old.get("retry")))) as pool:
            if old is None or old["state"] == "running":  # a finished job's manifest stays with its outputs
                folder.write_manifest(new)
            _work(schedule, pool, progress)
    overview, manifest = _finish(schedule, folder, new | {"counts": {"reused": n_reused}}, sharing, monitor)
    if (tables := folder.outputs(manifest)) is None:
        raise FitError(f"Files in {folder.path} were changed or removed while the job ran.")
    notes = (*folder.notes, *lost, *([] if n_reused else _upgrade_notes(old)), *diagnostics_in(manifest))
    return _result(prepared.job, folder, manifest, overview, tables, n_reused, notes)


def _is_same(old: Manifest, new: Manifest) -> bool:
    return all(old.get(key) == new[key] for key in ("job", "seed", "fingerprint", "new_data_fingerprint", "versions"))


def _run(prepared: Prepared, folder: Folder, workers: _Workers, update: bool, progress: bool | None) -> JobResult:
    job, old = prepared.job, folder.manifest()
    seed = old["seed"] if old and job.seed is None else chosen_seed(job.seed)
    tasks = list_tasks(prepared, seed)
    new = {"format": FORMAT, "version": VERSION, "state": "running", "job": job.settings, "seed": seed}
    new |= {"fingerprint": tasks.fingerprint, "new_data_fingerprint": tasks.new_fingerprint}
    new |= {"versions": versions(), "started": _now()}
    changed = _allowed_changes(prepared, folder, old, new, update) if old else []
    wants_work = (update or old is None or old.get("retry", True)) and folder.is_writable
    if old and not changed and not wants_work and (result := _reopened(prepared, tasks, folder, old)):
        return result
    folder.require_writable()
    try:
        return _do_work(prepared, tasks, folder, old, new, workers, progress)
    except FitError as error:
        raise FitError(f"{error} {_RESUME}") from error


@public
def run_job(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    update: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    wait: float = WAIT_SECONDS,
    progress: bool | None = None,
) -> JobResult:
    """Fit, score and forecast every group of some data files, keeping the work in a folder as it finishes.

    The same call resumes a job that was stopped, and returns at once for one that is finished.

    Parameters
    ----------
    job : path or dict
        A TOML or JSON file, whose paths are relative to itself, or a dict with the same keys. A dict's models
        may also be `Model` and `CustomModel` objects.
    out : path
        The folder for the results. It is made if need be.
    update : bool
        Whether to accept changed data, models or options. Only what is new is then fitted, and the tables are those
        of a fresh run. The last outputs stay until the new ones are complete.
    workers : int, optional
        The most local processes; by default, one a core. The results do not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the fits. They need no shared disk.
    wait : float
        The seconds to wait while a scheduler has no worker that can work, before stopping with an error.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    JobResult
        It has the tables ``estimates``, ``scores``, ``predictions`` and ``failures``, among others. A bad group is a
        row of the last, and raises only a `ModinfWarning`.

    Raises
    ------
    SpecError, DataError or NotConjugateError
        Before any fit, if the job or its file of data is not valid, or if the folder is in use or holds another job.
    FitError
        If the disk or the cluster fails. Finished work is kept.

    Examples
    --------
    >>> pd.DataFrame({"store": ["a", "a", "b", "b"], "units": [1, 3, 6, 10]}).to_csv("sales.csv", index=False)
    >>> job = {"data": "sales.csv", "by": ["store"], "models": {"counts": {"family": "poisson", "formula": "units"}}}
    >>> mi.run_job(job, out="sales").estimates["estimate"].round(6).tolist()
    [2.0, 8.0]
    """
    workers = None if workers is None else whole(workers, "workers")
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise SpecError(f"out must be the name of a folder, not {out!r}.")
    if scheduler is not None and not (isinstance(scheduler, str) and scheduler):
        raise SpecError(f"scheduler must be an address such as 'tcp://127.0.0.1:8786', not {scheduler!r}.")
    if not isinstance(update, bool):
        raise SpecError(f"update must be True or False, not {update!r}.")
    checked, where = load_job(job), _Workers(workers, scheduler, amount(wait, "wait"))
    with Folder(Path(os.path.expanduser(out))) as folder:
        try:
            result = _run(prepare(checked, folder.scratch), folder.open(), where, update, progress)
        except OSError as error:
            raise FitError(f"The job stopped: {error}. {_RESUME}") from error
    idle = diagnostic("unused_workers")
    return replace(result, _diagnostics=(*result._diagnostics, idle)) if workers and scheduler else result
