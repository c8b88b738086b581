"""One piece of a job: every fit and score of a few groups. This is what runs on a worker."""

import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from threadpoolctl import threadpool_limits

from modinf_pymc._batch.fits import Failure, Fit, Method, attempt, bind_groups, fit_groups, fit_rows
from modinf_pymc._batch.groups import Batch
from modinf_pymc._batch.job import Job
from modinf_pymc._calls import quiet
from modinf_pymc._selection.compare import run_comparison
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._spec.model import plan_of
from modinf_pymc._store.files import versions
from modinf_pymc._version import __version__
from modinf_pymc.errors import FitError

# Warning filters and compiled code belong to the whole process, so a worker's threads take turns.
_ONE_AT_A_TIME = threading.Lock()

type GroupFits = Mapping[str, Mapping[str, Fit | Failure]]  # by model, and then by method


@dataclass(frozen=True)
class Piece:
    """`first` is the number of the batch's first group. `strays` has, by group and column, why a cell is unusable."""

    job: Job
    batch: Batch
    first: int
    strays: Mapping[int, Mapping[str, str]]
    release: str = field(default_factory=lambda: __version__)


@dataclass
class Part:
    """A piece's results. Each row starts with its group's number. `doubtful` work is done again by the next run."""

    estimates: list[list[Any]] = field(default_factory=list)
    scores: list[list[Any]] = field(default_factory=list)
    failures: list[list[Any]] = field(default_factory=list)
    versions: list[dict[str, str]] = field(default_factory=list)
    doubtful: bool = False

    def fail(self, group: int, model: str | None, method: str | None, failure: Failure) -> None:
        """Record a failure."""
        self.failures.append([group, model, method, failure.error, failure.reason])
        self.doubtful |= not failure.ours

    def extend(self, other: "Part") -> None:
        """Add another part's results."""
        self.estimates += other.estimates
        self.scores += other.scores
        self.failures += other.failures
        self.versions += [found for found in other.versions if found not in self.versions]
        self.doubtful |= other.doubtful


def _stray(piece: Piece, i: int, columns: tuple[str, ...]) -> Failure | None:
    found = piece.strays.get(piece.first + i, {})
    return next((Failure("DataError", found[name]) for name in columns if name in found), None)


def _fits(piece: Piece, name: str) -> dict[str, Iterator[Fit | Failure]]:
    """Give one model's fits by method, group after group."""
    job, model = piece.job, piece.job.models[name]
    # Information criteria need the ML fits too, and here they can be stacked.
    scored = job.comparison and "ml" in job.comparison.fits
    methods = dict.fromkeys([*job.methods, "ml"] if scored else job.methods)
    bounds = bind_groups(model, piece.batch, job.missing) if methods else []
    bounds = [_stray(piece, i, plan_of(model).columns) or bound for i, bound in enumerate(bounds)]
    return {method: fit_groups(bounds, Method(method, sampling=job.sampling), piece.batch) for method in methods}


def _compare(piece: Piece, i: int, fits: GroupFits) -> Comparison | Failure:
    """Compare the models on one group, with the fits that are already made."""
    if stray := _stray(piece, i, tuple(piece.batch.table.columns)):
        return stray
    ready = {
        name: {"posterior" if key == "sample" else key: fit for key, fit in own.items() if not isinstance(fit, Failure)}
        for name, own in fits.items()
    }
    job, batch = piece.job, piece.batch
    return attempt(run_comparison, job.models, batch.group(i), job.comparison, batch.group_seed(i), ready)


def _reasons(fits: Mapping[str, Fit | Failure], methods: tuple[str, ...]) -> list[str]:
    return [fit.reason for method in methods if isinstance(fit := fits[method], Failure)]


def _score(piece: Piece, i: int, fits: GroupFits, part: Part) -> None:
    """Record one group's scores, and each failure to score whose reason is not recorded yet."""
    job, group, result = piece.job, piece.first + i, _compare(piece, i, fits)
    if isinstance(result, Failure):
        failures = dict.fromkeys(job.models, result)
    else:
        failures = {}
        prefixes = tuple(f"{name}: " for name in job.models)
        shared = [note for note in result.notes if not note.startswith(prefixes)]
        for name, (*cells, status, notes) in zip(job.models, result.table.to_numpy(object).tolist(), strict=True):
            part.scores.append([group, name, *cells, status, " ".join(filter(None, [notes, *shared]))])
            if status == "failed":
                failures[name] = Failure("FitError", notes)
    for name, failure in failures.items():
        told = _reasons(fits[name], job.methods)
        if isinstance(result, Failure) and 0 < len(told) == len(job.methods):
            continue  # its own reason is recorded, and the comparison's may be another model's
        if not any(reason in failure.reason for reason in told):
            part.fail(group, name, "compare", failure)


def do_piece(piece: Piece) -> Part:
    """Fit and score a piece's groups, on one core."""
    if piece.release != __version__:
        raise FitError(
            f"A worker has modinf_pymc {__version__}, but the job runs {piece.release}. Install one version."
        )
    job, part = piece.job, Part(versions=[versions()])
    with _ONE_AT_A_TIME, threadpool_limits(1), quiet():
        streams = {name: _fits(piece, name) for name in job.models}
        for i in range(len(piece.batch)):
            fits = {name: {method: next(own) for method, own in stream.items()} for name, stream in streams.items()}
            for name, method in itertools.product(job.models, job.methods):
                if isinstance(fit := fits[name][method], Failure):
                    part.fail(piece.first + i, name, method, fit)
                else:
                    part.estimates += [[piece.first + i, name, method, *row] for row in fit_rows(fit)]
            if job.comparison:
                _score(piece, i, fits, part)
    return part
