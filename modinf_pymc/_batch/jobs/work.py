"""One piece of a job: the fits, scores and forecasts that a few groups still need. This is what runs on a worker."""

import functools
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from modinf_pymc._analysis.intervals.intervals import interval_table
from modinf_pymc._analysis.intervals.tables import checked_options
from modinf_pymc._batch.forecasts.choice import Choice, ranked_models
from modinf_pymc._batch.forecasts.forecast import NewRows
from modinf_pymc._batch.groups.fits import Failure, Fitting, attempt, bind_groups, fit_groups, rows_with_limits
from modinf_pymc._batch.groups.keys import Batch
from modinf_pymc._batch.jobs.fit_archive import from_bytes, to_bytes
from modinf_pymc._batch.jobs.job import Job
from modinf_pymc._calls import quiet
from modinf_pymc._diagnostics import as_codes, as_text
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.compare import run_comparison
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.criteria import all_criteria
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc._store.files import versions
from modinf_pymc._version import __version__
from modinf_pymc.errors import FitError

REPLICATES = 1000  # for the quantities of a penalised fit, as in `intervals`
# Warning filters and compiled code belong to the whole process, so a worker's threads take turns.
_ONE_AT_A_TIME = threading.Lock()
_NOT_WANTED = Failure("", "")


class Task(NamedTuple):
    """One thing to do for a group: a model's fit by a method, or else `SCORES` or `FORECASTS`."""

    method: str
    model: str | None = None


SCORES, FORECASTS = Task("compare"), Task("predict")

type GroupFits = Mapping[Task, ModelFit | Failure]


@dataclass(frozen=True)
class Order:
    """What one group needs, and what is known of it already."""

    tasks: Sequence[Task]
    strays: Mapping[str, str]  # by column, why a cell is unusable
    new: NewRows | None = None
    scores: "Record | None" = None  # where they are finished
    kept: Mapping[Task, bytes] = field(default_factory=dict)  # posteriors that need not be drawn again


@dataclass(frozen=True)
class Piece:
    """Some groups, with an order for each."""

    job: Job
    batch: Batch
    orders: Sequence[Order]
    quantities: Mapping[str, Mapping[str, str]]  # by model
    release: str = field(default_factory=lambda: __version__)


@dataclass
class Record:
    """The result of one task. `doubtful` work is done again by the next run."""

    rows: list[Any] = field(default_factory=list)  # of the estimates or the scores, or else forecasts
    failures: list[list[Any]] = field(default_factory=list)  # each with its model, error and reason
    weights: dict[str, float] = field(default_factory=dict)  # of the models in the forecasts
    ranking: list[str] = field(default_factory=list)  # of the models, by the forecasts' criterion
    codes: list[str] = field(default_factory=list)  # of all its diagnostics
    doubtful: bool = False

    def fail(self, model: str | None, failure: Failure) -> "Record":
        """Record a failure."""
        self.failures.append([model, failure.error, failure.reason])
        self.codes.append(as_codes(failure.notes))
        self.doubtful |= not failure.ours
        return self


@dataclass
class Part:
    """A piece's results: each group's records, the files of any fits that are kept, and the CPU time it took."""

    records: list[dict[Task, Record]] = field(default_factory=list)
    kept: list[dict[Task, bytes]] = field(default_factory=list)
    versions: list[dict[str, str]] = field(default_factory=list)
    seconds: float = 0.0

    def extend(self, other: "Part") -> None:
        """Add the results of the groups that follow."""
        self.records += other.records
        self.kept += other.kept
        self.seconds += other.seconds
        self.versions += [found for found in other.versions if found not in self.versions]


def scoring_methods(job: Job) -> list[str]:
    """Name the fits that the criteria are handed. Information criteria need the ML ones, which here can be stacked."""
    kinds = job.comparison.fits if job.comparison else set()
    shared = [name for name in job.methods if name in ("ml", "map", "sample")] if kinds - {"ml"} else []
    return list(dict.fromkeys([*shared, "ml"] if "ml" in kinds else shared))


def needed_fits(job: Job, tasks: Sequence[Task], scores: Record | None) -> set[Task]:
    """Name the fits that some tasks rest on."""
    found = set(tasks) - {SCORES, FORECASTS}
    if SCORES in tasks:
        found |= {Task(method, name) for name in job.models for method in scoring_methods(job)}
    if FORECASTS in tasks:
        found |= {Task(job.forecasting.method, name) for name in (scores and scores.weights) or job.models}
    return found


def _stray(order: Order, columns: Sequence[str]) -> Failure | None:
    return next((Failure("DataError", order.strays[name]) for name in columns if name in order.strays), None)


def _fits(piece: Piece, name: str, needs: Sequence[set[Task]]) -> dict[Task, Iterator[ModelFit | Failure]]:
    """Give one model's fits by method, group after group."""
    job, model = piece.job, piece.job.models[name]
    tasks = sorted({task for own in needs for task in own if task.model == name})
    if not tasks:
        return {}
    columns = plan_of(model).columns if isinstance(model, Model) else tuple(piece.batch.table.columns)
    bounds = bind_groups(model, piece.batch, job.missing)
    bounds = [_stray(order, columns) or bound for order, bound in zip(piece.orders, bounds, strict=True)]
    found = {}
    for task in tasks:
        wanted = [bound if task in own else _NOT_WANTED for own, bound in zip(needs, bounds, strict=True)]
        penalty, l1_ratio = (job.penalty, job.l1_ratio) if task.method == "ml" else (None, 0.0)
        how = Fitting(task.method, penalty, job.sampling, l1_ratio)
        found[task] = fit_groups(wanted, how, piece.batch)
    return found


def _quantity_rows(fit: ModelFit, name: str, text: str, seed: int) -> list[list[Any]]:
    """Give a quantity's row of the estimates, or one for each column of a vector response."""
    table = attempt(interval_table, fit, {name: text}, None, checked_options(0.95, None, None, REPLICATES, seed))
    if isinstance(table, Failure):
        notes = (*fit._diagnostics, *table.notes)
        return [[name, np.nan, np.nan, fit.status, as_text(notes), np.nan, np.nan, fit.n_obs, as_codes(notes)]]
    rows = []
    for key, own in table.iterrows():
        title = name if len(table) == 1 else f"{name}[{key[-1]}]"
        text = f"{as_text(fit._diagnostics)} {own['notes']}".strip()
        codes = f"{as_codes(fit._diagnostics)} {own['codes']}".strip()
        ends = own["lower"], own["upper"]
        rows.append([title, own["estimate"], own["stderr"], fit.status, text, *ends, fit.n_obs, codes])
    return rows


def _estimates(fit: ModelFit, quantities: Mapping[str, str], seed: int) -> Record:
    rows = [[*row, fit.n_obs, as_codes(fit._diagnostics)] for row in rows_with_limits(fit)]
    rows += [row for name, text in quantities.items() for row in _quantity_rows(fit, name, text, seed)]
    return Record(rows, codes=sorted({code for row in rows for code in str(row[-1]).split()}))


def _compare(piece: Piece, i: int, fits: GroupFits) -> Comparison | Failure:
    """Compare the models on one group, with the fits that are already made."""
    job, batch = piece.job, piece.batch
    if stray := _stray(piece.orders[i], tuple(batch.table.columns)):
        return stray
    ready: dict[Any, dict[str, ModelFit]] = {name: {} for name in job.models}
    for task, fit in fits.items():
        if task.method in scoring_methods(job) and not isinstance(fit, Failure):
            ready[task.model]["posterior" if task.method == "sample" else task.method] = fit
    return attempt(run_comparison, job.models, batch.group(i), job.comparison, batch.group_seed(i), ready)


def _best(comparison: Comparison, criterion: str) -> str | None:
    return None if isinstance(name := attempt(comparison.best, criterion), Failure) else name


def _weights(comparison: Comparison, job: Job) -> dict[str, float]:
    """Give the weight of each model that the group predicts with. Predictive criteria give stacking weights."""
    criterion = job.forecasting.criterion
    if criterion is None or (best := _best(comparison, criterion)) is None:
        return {}
    if not job.forecasting.average:
        return {best: 1.0}
    is_stacked = not all_criteria()[criterion].gives_weights
    weights = comparison._pointwise[criterion].stacking() if is_stacked else comparison.weights(criterion)
    return weights[weights > 0].to_dict()


def _scores(job: Job, result: Comparison) -> Record:
    record, best = Record(weights=_weights(result, job)), [_best(result, name) for name in job.criteria]
    if job.forecasting.criterion:
        record.ranking = ranked_models(result.table, job.forecasting.criterion)
    record.codes = [own.code for own in result._diagnostics]
    shared = [own for own in result._diagnostics if own.model is None]
    for name, (*cells, status, notes) in zip(job.models, result.table.to_numpy(object).tolist(), strict=True):
        found = [*(replace(own, model=None) for own in result._diagnostics if own.model == name), *shared]
        record.rows.append([name, *cells, status, as_text(found), *best, as_codes(found)])
        if status == "failed":
            record.fail(name, Failure("FitError", notes))
    return record


def _score(piece: Piece, i: int, fits: GroupFits) -> Record:
    result = _compare(piece, i, fits)
    found = result if isinstance(result, Failure) else attempt(_scores, piece.job, result)
    if not isinstance(found, Failure):
        return found
    record = Record()
    for name in piece.job.models:
        record.fail(name, found)
    return record


def _forecasts(piece: Piece, i: int, fits: GroupFits, scores: Record, new: NewRows) -> Record:
    job, how = piece.job, piece.job.forecasting

    @functools.cache
    def fit_of(name: str) -> ModelFit | Failure:
        if (task := Task(how.method, name)) in fits:
            return fits[task]
        alone = replace(piece, batch=piece.batch.alone(i), orders=[piece.orders[i]])
        return next(_fits(alone, name, [{task}])[task])

    choice = Choice(list(job.models), scores.weights, scores.ranking, fit_of, how, piece.batch.group_seed(i))
    rows = choice.forecasts(new)
    codes = sorted({own.code for each in rows for notes in each["notes"] for own in notes})
    return Record(rows, codes=codes, doubtful="unexpected_error" in codes)


def _do_group(piece: Piece, i: int, fits: GroupFits, part: Part) -> None:
    job, order, seed = piece.job, piece.orders[i], piece.batch.group_seed(i)
    records, kept = {}, {}
    for task in (task for task in order.tasks if task.model is not None):
        fit, quantities = fits[task], piece.quantities[str(task.model)]
        found = fit if isinstance(fit, Failure) else attempt(_estimates, fit, quantities, seed)
        if job.keep and not isinstance(found, Failure):
            if isinstance(content := attempt(to_bytes, fit), Failure):
                found = content
            else:
                kept[task] = content
        records[task] = Record().fail(task.model, found) if isinstance(found, Failure) else found
    if SCORES in order.tasks:
        records[SCORES] = _score(piece, i, fits)
    if FORECASTS in order.tasks and order.new is not None:
        records[FORECASTS] = _forecasts(piece, i, fits, records.get(SCORES) or order.scores or Record(), order.new)
        if job.forecasting.criterion and SCORES in records:  # if they are tried again, they may choose another model
            records[FORECASTS].doubtful |= records[SCORES].doubtful
    part.records.append(records)
    part.kept.append(kept)


def _reopened(job: Job, order: Order) -> dict[Task, ModelFit]:
    """Open the kept fits. One that cannot be opened is made again."""
    found = {}
    for task, content in order.kept.items():
        model = job.models[str(task.model)]
        fit = attempt(from_bytes, content, model if isinstance(model, CustomModel) else None)
        if not isinstance(fit, Failure):
            found[task] = fit
    return found


def do_piece(piece: Piece) -> Part:
    """Do a piece's tasks, on one core."""
    if piece.release != __version__:
        raise FitError(
            f"A worker has modinf_pymc {__version__}, but the job runs {piece.release}. Install one version."
        )
    job, part = piece.job, Part(versions=[versions()])
    with _ONE_AT_A_TIME, threadpool_limits(1), quiet():
        start = time.process_time()
        reopened = [_reopened(job, order) for order in piece.orders]
        wanted = [needed_fits(job, order.tasks, order.scores) for order in piece.orders]
        needs = [own - ready.keys() for own, ready in zip(wanted, reopened, strict=True)]
        streams = {task: stream for name in job.models for task, stream in _fits(piece, name, needs).items()}
        for i in range(len(piece.batch)):
            made = {task: next(stream) for task, stream in streams.items()}
            _do_group(piece, i, {task: made[task] for task in needs[i]} | reopened[i], part)
        part.seconds = time.process_time() - start
    return part
