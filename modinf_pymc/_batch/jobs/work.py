"""One piece of a job: the fits, scores and forecasts that a few groups still need. This is what runs on a worker."""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from modinf_pymc._analysis.intervals.intervals import interval_table
from modinf_pymc._analysis.intervals.tables import checked_options
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._batch.backtests.rolling import Backtest
from modinf_pymc._batch.forecasts.choice import Choice, ranked_models
from modinf_pymc._batch.forecasts.forecast import KEPT, Forecast, NewRows
from modinf_pymc._batch.groups.fits import (
    NOT_WANTED,
    ONE_AT_A_TIME,
    Failure,
    Fitting,
    attempt,
    bind_groups,
    fit_groups,
    rows_with_limits,
)
from modinf_pymc._batch.jobs.fit_archive import from_bytes, to_bytes
from modinf_pymc._batch.jobs.job import BY_BACKTEST, Job, unscored_ranking
from modinf_pymc._batch.jobs.records import (
    BACKTEST,
    FORECASTS,
    SCORES,
    GroupFits,
    Order,
    Part,
    Piece,
    Record,
    Task,
    choosing_task,
)
from modinf_pymc._batch.monitor.pending import pending_rows
from modinf_pymc._batch.series.series import Series
from modinf_pymc._batch.series.times import read_times
from modinf_pymc._batch.sharing.shared import Shared
from modinf_pymc._calls import quiet
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import as_codes, as_text
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.compare import compare_bound
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.criteria import all_criteria
from modinf_pymc._selection.data import assemble
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc._store.files import versions
from modinf_pymc._version import __version__
from modinf_pymc.errors import FitError

REPLICATES = 1000  # for the quantities of a penalised fit, as in `intervals`


def scoring_methods(job: Job) -> list[str]:
    """Name the fits that the criteria are handed. Information criteria need the ML ones, which here can be stacked."""
    kinds = job.comparison.fits if job.comparison else set()
    shared = [name for name in job.methods if name in ("ml", "map", "sample")] if kinds - {"ml"} else []
    return list(dict.fromkeys([*shared, "ml"] if "ml" in kinds else shared))


def needed_fits(job: Job, tasks: Sequence[Task], scores: Record | None) -> set[Task]:
    """Name the fits that some tasks rest on."""
    found = {task for task in tasks if task.model is not None}
    if SCORES in tasks:
        found |= {Task(method, name) for name in job.models for method in scoring_methods(job)}
    if FORECASTS in tasks:
        found |= {Task(job.forecasting.method, name) for name in (scores and scores.weights) or job.models}
    return found


def _stray(order: Order, columns: Sequence[str]) -> Failure | None:
    return next((Failure("DataError", order.strays[name]) for name in columns if name in order.strays), None)


def _fitting(job: Job, method: str) -> Fitting:
    penalty, l1_ratio = (job.penalty, job.l1_ratio) if method == "ml" else (None, 0.0)
    return Fitting(method, penalty, job.sampling, l1_ratio)


def _bounds(piece: Piece, name: str) -> list[BoundModel | Failure]:
    if isinstance(shared := piece.priors.now.get(name), Failure):
        return [shared] * len(piece.batch)
    model, learnt = (shared.model, shared.learnt) if shared else (piece.job.models[name], None)
    return bind_groups(model, piece.batch, piece.job.missing, learnt)


def _fits(piece: Piece, name: str, needs: Sequence[set[Task]]) -> dict[Task, Iterator[ModelFit | Failure]]:
    """Give one model's fits by method, group after group."""
    job, model = piece.job, piece.job.models[name]
    tasks = sorted({task for own in needs for task in own if task.model == name})
    if not tasks:
        return {}
    columns = plan_of(model).columns if isinstance(model, Model) else tuple(piece.batch.table.columns)
    bounds = _bounds(piece, name)
    bounds = [_stray(order, columns) or bound for order, bound in zip(piece.orders, bounds, strict=True)]
    found = {}
    for task in tasks:
        wanted = [bound if task in own else NOT_WANTED for own, bound in zip(needs, bounds, strict=True)]
        found[task] = fit_groups(wanted, _fitting(job, task.method), piece.batch)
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
    shared = {name: own for name, own in piece.priors.now.items() if isinstance(own, Shared)}
    models = job.models | {name: own.model for name, own in shared.items()}
    bound_already = {id(models[name]): fit._bound for name, own in ready.items() for fit in own.values()}
    learnt = {id(own.model): own.learnt for own in shared.values()}

    def binder(model: Model | CustomModel, rows: Table) -> BoundModel:
        known = bound_already.get(id(model))
        return (
            known
            if known and len(known.table) == len(rows) == len(batch.positions(i))
            else bind(model, rows, learnt=learnt.get(id(model)))
        )

    if isinstance(data := attempt(assemble, models, batch.group(i), job.missing, binder), Failure):
        return data
    return attempt(compare_bound, models, data, job.comparison, batch.group_seed(i), ready)


def _best(comparison: Comparison, criterion: str) -> str | None:
    return None if isinstance(name := attempt(comparison.best, criterion), Failure) else name


def _weights(comparison: Comparison, job: Job) -> dict[str, float]:
    """Give the weight of each model that the group predicts with. Predictive criteria give stacking weights."""
    criterion = job.forecasting.criterion
    if criterion in (None, BY_BACKTEST) or (best := _best(comparison, criterion)) is None:
        return {}
    if not job.forecasting.average:
        return {best: 1.0}
    is_stacked = not all_criteria()[criterion].gives_weights
    weights = comparison._pointwise[criterion].stacking() if is_stacked else comparison.weights(criterion)
    return weights[weights > 0].to_dict()


def _scores(job: Job, result: Comparison) -> Record:
    record, best = Record(weights=_weights(result, job)), [_best(result, name) for name in job.criteria]
    if job.forecasting.criterion in job.criteria:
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


def _backtests(piece: Piece) -> dict[int, Record]:
    """Backtest the groups that need it."""
    job, how = piece.job, piece.job.forecasting
    if not (job.backtesting and piece.outcome and any(BACKTEST in order.tasks for order in piece.orders)):
        return {}
    fitting, plug_in = _fitting(job, how.method), how.uncertainty is False
    test = Backtest(job.models, job.backtesting, piece.outcome, fitting, job.missing, plug_in, piece.priors.before)
    columns = tuple(piece.batch.table.columns)
    refusals = [_stray(order, columns) if BACKTEST in order.tasks else NOT_WANTED for order in piece.orders]
    found = {}
    for i, tested in enumerate(test.run(piece.batch, refusals)):
        rows = tested.rows()
        found[i] = Record(rows, codes=sorted({code for row in rows for code in row[-1].split()}))
        found[i].doubtful = any(own.doubtful for own in tested.scores.values())
        if how.criterion == BY_BACKTEST:
            found[i].weights, found[i].ranking = tested.weights(stacked=how.average), tested.ranking()
    return found


def _pending(piece: Piece, i: int, new: NewRows, forecasts: Sequence[Forecast]) -> list[list[Any]]:
    """Take what the monitor needs out of some forecasts."""
    kept, time = [(own["model"], own.pop(KEPT)) for own in forecasts if KEPT in own], piece.job.forecasting.time
    if not (kept and time and piece.outcome):
        return []
    series = attempt(Series.of, piece.batch.group(i), time, piece.outcome, "drop")
    season = piece.job.backtesting.season if piece.job.backtesting else None
    return [] if isinstance(series, Failure) else pending_rows(series, read_times(new.table, time), kept, season)


def _forecasts(piece: Piece, i: int, fits: GroupFits, scores: Record, new: NewRows) -> Record:
    job, how, shared = piece.job, piece.job.forecasting, piece.priors.now

    @functools.cache
    def fit_of(name: str) -> ModelFit | Failure:
        if isinstance(own := shared.get(name), Shared) and not len(piece.batch.positions(i)):
            return attempt(own.unfitted)
        if (task := Task(how.method, name)) in fits:
            return fits[task]
        alone = replace(piece, batch=piece.batch.alone(i), orders=[piece.orders[i]])
        return next(_fits(alone, name, [{task}])[task])

    ranking = scores.ranking or unscored_ranking(job.settings, list(shared))
    choice = Choice(list(job.models), scores.weights, ranking, fit_of, how, piece.batch.group_seed(i))
    rows = choice.forecasts(new)
    codes = sorted({own.code for each in rows for notes in each["notes"] for own in notes})
    totals, pending = choice.totals(new) if how.total else [], _pending(piece, i, new, rows)
    return Record(rows, codes=codes, totals=totals, pending=pending, doubtful="unexpected_error" in codes)


def _do_group(piece: Piece, i: int, fits: GroupFits, backtest: Record | None, part: Part) -> None:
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
    if BACKTEST in order.tasks and backtest:
        records[BACKTEST] = backtest
    if FORECASTS in order.tasks and order.new is not None:
        scores = records.get(choosing_task(job)) or order.scores or Record()
        records[FORECASTS] = _forecasts(piece, i, fits, scores, order.new)
        if job.forecasting.criterion:  # scores that are tried again may choose another model
            records[FORECASTS].doubtful |= scores.doubtful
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
    with ONE_AT_A_TIME, threadpool_limits(1), quiet():
        start = time.process_time()
        reopened = [_reopened(job, order) for order in piece.orders]
        wanted = [needed_fits(job, order.tasks, order.scores) for order in piece.orders]
        needs = [own - ready.keys() for own, ready in zip(wanted, reopened, strict=True)]
        streams = {task: stream for name in job.models for task, stream in _fits(piece, name, needs).items()}
        backtests = _backtests(piece)
        for i in range(len(piece.batch)):
            made = {task: next(stream) for task, stream in streams.items()}
            _do_group(piece, i, {task: made[task] for task in needs[i]} | reopened[i], backtests.get(i), part)
        part.seconds = time.process_time() - start
    return part
