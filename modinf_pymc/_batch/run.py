"""Run a job, or resume it."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._batch import folder as layout
from modinf_pymc._batch.fits import Failure, typed_frame
from modinf_pymc._batch.folder import Folder
from modinf_pymc._batch.job import ESTIMATE_COLUMNS, FAILURE_COLUMNS, load_job
from modinf_pymc._batch.meanings import Recoding, find_recodings
from modinf_pymc._batch.pools import Cluster, LocalPool, Pool
from modinf_pymc._batch.prepared import Prepared, prepare
from modinf_pymc._batch.result import JobResult
from modinf_pymc._batch.work import Part, Piece, do_piece
from modinf_pymc._calls import chosen_seed, public, whole
from modinf_pymc._inference.samplers import available_cores
from modinf_pymc._progress import Progress
from modinf_pymc._results.base import listed, plural
from modinf_pymc._store.files import digest, versions
from modinf_pymc.errors import FitError, SpecError

MAX_DEATHS = 8  # of workers that were each given one piece alone, with no success between them
_RESUME = "Finished work is kept: run the same command again to resume."
_RECODED = "Some coefficients have a meaning of their own"
_DIED = Failure("WorkerDied", "A worker died each time it was given this group, perhaps for want of memory.", False)

type PoolMaker = Callable[[int, int], Pool]  # from the numbers of all pieces and of those left


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _defining(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Give all that the results depend on. Where the data lies and how it is read act only through its fingerprint."""
    settings = {key: value for key, value in manifest["job"].items() if key not in ("version", "data", "read")}
    return settings | {"seed": manifest["seed"], "data": manifest["fingerprint"]}


def _manifest(prepared: Prepared, folder: Folder) -> dict[str, Any]:
    """Give the folder's manifest if it is of this job, or a new one if the folder has none."""
    job, old = prepared.job, folder.manifest()
    new = {
        "format": layout.FORMAT,
        "version": layout.VERSION,
        "state": "running",
        "job": job.settings,
        "seed": old["seed"] if old and job.seed is None else chosen_seed(job.seed),
        "fingerprint": prepared.fingerprint,
        "versions": versions(),
        "started": _now(),
    }
    if old is None:
        return new
    before, now = _defining(old), _defining(new)
    if changed := [key for key, value in before.items() if now.get(key) != value]:
        # Other models or keys read other columns, which is no change in the file.
        changed = [key for key in changed if key != "data" or not {"models", "by", "split_by"} & set(changed)]
        raise SpecError(
            f"{folder.path} holds the results of a different job: its {listed(changed, len(changed))} changed. "
            "Old and new results are never mixed. Choose another folder, or delete this one."
        )
    return old


def _pool(workers: int | None, scheduler: str | None, n_pieces: int, n_left: int) -> Pool:
    if scheduler is not None:
        return Cluster(scheduler)
    count = workers or available_cores()
    return Pool() if 1 in (count, n_pieces) else LocalPool(min(count, n_left))


def _parts(pool: Pool, prepared: Prepared, spans: list[range], seed: int) -> Iterator[tuple[range, Part]]:
    """Yield each piece's results. One that was lost with its worker is tried alone, and then group by group."""
    deaths = 0

    def alone(span: range) -> Part | None:
        nonlocal deaths
        ((_, found),) = pool.map(do_piece, [(span, prepared.piece(span, seed))])
        if (deaths := deaths + 1 if found is None else 0) >= MAX_DEATHS:
            raise FitError("The workers keep dying. Give them more memory, or use fewer.")
        return found

    def singly(span: range) -> Part:
        part = Part()
        for group in span:
            if own := alone(range(group, group + 1)):
                part.extend(own)
            else:
                part.fail(group, None, None, _DIED)
        return part

    def pieces() -> Iterator[tuple[range, Piece]]:
        while waiting and not lost:  # nothing new starts after a death until that has been looked into
            span = waiting.popleft()
            yield span, prepared.piece(span, seed)

    waiting, lost = deque(spans), deque[range]()
    while waiting:
        for span, part in pool.map(do_piece, pieces()):
            if part is None:
                lost.append(span)
            else:
                yield span, part
        while lost:
            span = lost.popleft()
            yield span, alone(span) or singly(span)


def _tables(prepared: Prepared, results: Part) -> dict[str, pd.DataFrame]:
    job, tables = prepared.job, {}
    place = {name: i for i, name in enumerate(job.models)}
    results.failures.sort(key=lambda row: (row[0], place.get(row[1], -1)))  # the rest is made in this order
    for name, columns in zip(layout.TABLES, (ESTIMATE_COLUMNS, job.score_columns, FAILURE_COLUMNS), strict=True):
        rows = getattr(results, name)
        tables[name] = prepared.groups.keyed([row[0] for row in rows], typed_frame([row[1:] for row in rows], columns))
    return tables


def _notes(prepared: Prepared, results: Part, manifest: Mapping[str, Any]) -> list[str]:
    groups, notes = prepared.groups, list(prepared.notes)
    if results.failures:
        first = results.failures[0]
        count = plural(len({row[0] for row in results.failures}), "group")
        notes.append(f"{count} had failures; see failures.parquet. For {groups.name(first[0])}: {first[-1]}")
    for name in ("estimates", "scores"):
        rows = [row for row in getattr(results, name) if row[-2] != "failed" and (row[-1] or row[-2] != "ok")]
        if rows:
            count = plural(len({row[0] for row in rows}), "group")
            notes.append(f"The {name} of {count} need care; see 'status' and 'notes' in {name}.parquet.")
    if others := [f"{k} {v}" for own in results.versions for k, v in own.items() if manifest["versions"].get(k) != v]:
        notes.append(f"Some of the work ran on other versions than the manifest's: {listed(sorted(set(others)))}.")
    return notes


def _counts(prepared: Prepared, failures: pd.DataFrame) -> dict[str, int]:
    groups, by = prepared.groups, prepared.job.by
    return {
        "rows": len(prepared.table),
        "groups": len(groups),
        "failed_groups": len(failures[by].dropna().drop_duplicates()) if by else min(len(failures), 1),
        "rows_without_key": len(groups.keyless),
    }


def _recodings(prepared: Prepared, fitted: set[tuple[int, str]]) -> dict[tuple[int, str], Recoding]:
    """Find the pairs of a group and a model in which a coefficient has a meaning of its own."""
    found = {}
    for name, model in prepared.job.models.items():
        own = [group for group, other in fitted if other == name]
        for group, recoding in find_recodings(model, prepared.table, prepared.groups, own).items():
            found[group, name] = recoding
    return found


def _recoding_note(prepared: Prepared, recodings: Mapping[tuple[int, str], Recoding]) -> str:
    (group, name), count = min(recodings), plural(len({group for group, _ in recodings}), "group")
    example = f"For {prepared.groups.name(group)} and the model {name!r}: {recodings[group, name].note}"
    return f"{_RECODED} in {count}. {example}"


def _note_recodings(prepared: Prepared, results: Part) -> tuple[list[str], list[str]]:
    """Add to the estimates' notes. Give a note for the job, and for each estimate any reason not to pool it."""
    recodings = _recodings(prepared, {(row[0], row[1]) for row in results.estimates})
    reasons = []
    for row in results.estimates:
        group, name, _, parameter, *_ = row
        if recoding := recodings.get((group, name)):
            row[-1] = f"{row[-1]} {recoding.note}".lstrip()
        reasons.append(recoding.reasons.get(parameter, "") if recoding else "")
    return [_recoding_note(prepared, recodings)] if recodings else [], reasons


def _finish(
    prepared: Prepared, folder: Folder, manifest: dict[str, Any], results: Part
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """Write the outputs. The manifest comes last, so it never calls a job finished whose files are not."""
    from modinf_pymc._report import job_report

    recoded, unlike = _note_recodings(prepared, results)
    groups, notes = prepared.groups, _notes(prepared, results, manifest) + recoded
    if len(groups.keyless):
        notes.append(groups.keyless_note(prepared.table))
        results.fail(-1, None, None, Failure("DataError", notes[-1]))
    tables = _tables(prepared, results)
    counts = _counts(prepared, tables["failures"])
    manifest = manifest | {"state": "finished", "finished": _now(), "counts": counts, "notes": notes}
    manifest["retry"] = results.doubtful
    report = job_report(tables["estimates"], tables["scores"], tables["failures"], manifest, unlike)
    manifest["outputs"] = folder.write_outputs(tables, report)
    folder.write_manifest(manifest)
    return tables, manifest


def _reopen(prepared: Prepared, folder: Folder, manifest: dict[str, Any], tables: dict[str, pd.DataFrame]) -> list[str]:
    """Check a finished job against its data, and give its notes."""
    for key, count in _counts(prepared, tables["failures"]).items():
        if (written := manifest["counts"][key]) != count:
            raise folder.damaged(f"its key 'counts.{key}' is {written:,}, but the data and the results have {count:,}")
    notes, by, estimates = manifest["notes"], prepared.job.by, tables["estimates"]
    if not by or any(note.startswith(_RECODED) for note in notes):
        return notes
    # The first release wrote folders without looking at what the coefficients mean.
    numbers = pd.MultiIndex.from_frame(prepared.groups.keys).get_indexer(pd.MultiIndex.from_frame(estimates[by]))
    if recodings := _recodings(prepared, set(zip(numbers.tolist(), estimates["model"].tolist(), strict=True))):
        advice = "The files in this folder do not say so, and its report pools them. Run the job in a new folder."
        return [*notes, f"{_recoding_note(prepared, recodings)} {advice}"]
    return notes


def _work(
    prepared: Prepared, folder: Folder, manifest: dict[str, Any], start_pool: PoolMaker, progress: bool | None
) -> tuple[Part, int]:
    """Do the pieces that are left. Give the results of all, and the number of groups that were done already."""
    if (release := manifest["versions"]["modinf_pymc"]) != versions()["modinf_pymc"]:
        raise SpecError(
            f"{folder.path} holds unfinished work of modinf_pymc {release}, which this version cannot add to. "
            "Finish it with that version, or choose another folder."
        )
    identity, spans = digest(json.dumps(_defining(manifest), sort_keys=True).encode()), prepared.spans()
    left = [span for span in spans if (part := folder.part(span, identity)) is None or part.doubtful]
    done = kept = len(prepared.groups) - sum(map(len, left))
    if left:
        with closing(start_pool(len(spans), len(left))) as pool:
            folder.write_manifest({k: v for k, v in manifest.items() if k != "outputs"} | {"state": "running"})
            try:
                with Progress("Fitting", len(prepared.groups), progress) as bar:
                    bar.update(done)
                    for span, part in _parts(pool, prepared, left, manifest["seed"]):
                        folder.write_part(span, identity, part)
                        bar.update(done := done + len(span))
            except FitError as error:
                raise FitError(f"{error} {_RESUME}") from error
    results = Part()
    for span in spans:
        if (part := folder.part(span, identity)) is None:
            raise FitError(f"Files in {folder.path} were changed or removed while the job ran. {_RESUME}")
        results.extend(part)
    return results, kept


def _run(prepared: Prepared, folder: Folder, start_pool: PoolMaker, progress: bool | None) -> JobResult:
    manifest = _manifest(prepared, folder)
    tables = None if manifest.get("retry", True) else folder.outputs(manifest)
    if tables is None:
        results, kept = _work(prepared, folder, manifest, start_pool, progress)
        tables, manifest = _finish(prepared, folder, manifest, results)
        notes = manifest["notes"]
    else:
        notes, kept = _reopen(prepared, folder, manifest, tables), len(prepared.groups)
    return JobResult(
        out=folder.path, n_kept=kept, seed=manifest["seed"], _tables=tables, _manifest=manifest, _notes=tuple(notes)
    )


@public
def run_job(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str],
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> JobResult:
    """Fit and score every group of a data file, keeping the work in a folder as it finishes.

    The same call resumes a job that was stopped, and returns at once for one that is finished.

    Parameters
    ----------
    job : path or dict
        A TOML or JSON file, whose paths are relative to itself, or a dict with the same keys.
    out : path
        The folder for the results. It is made if need be.
    workers : int, optional
        The number of local processes; by default, one a core. The results do not depend on it.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the fits. They need no shared disk.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.

    Returns
    -------
    JobResult
        It has the tables ``estimates``, ``scores`` and ``failures``. A bad group is a row of the last, and raises
        only a `ModinfWarning`.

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
    prepared, folder = prepare(load_job(job)), Folder(Path(os.path.expanduser(out)))
    with folder.locked():
        try:
            result = _run(prepared, folder, partial(_pool, workers, scheduler), progress)
        except OSError as error:
            raise FitError(f"The job stopped: {error}. {_RESUME}") from error
    idle = "workers has no effect with a scheduler, which uses the workers that it has."
    return replace(result, _notes=(*result.notes, idle)) if workers and scheduler else result
