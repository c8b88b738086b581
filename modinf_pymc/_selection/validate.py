"""Hold-out, K-fold and exact leave-one-out, by real refits."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._inference.methods import Method, Sampling
from modinf_pymc._inference.methods.exact import exact_posterior
from modinf_pymc._inference.optimise.point import PointEstimate
from modinf_pymc._progress import Progress
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._results.weighted import label_probabilities, predictive_mean
from modinf_pymc._selection.heldout import MAX_ERROR, Budget, log_densities, with_one_more
from modinf_pymc._selection.splits import Split
from modinf_pymc.errors import FitError, ModinfError

FOLD_COLUMNS = ["fold", "n_train", "n_test", "log_score", "squared_error", "error_rate", "status"]
_STACKED_ROWS = 500_000  # point fits of folds are stacked up to this many rows in all


@dataclass(frozen=True)
class Validation:
    """Each row's held-out log density, how often it counts, each fold's scores, and notes."""

    values: np.ndarray
    counts: np.ndarray
    folds: list[dict[str, Any]]
    notes: list[Diagnostic]


def _fits(
    bound: BoundModel, splits: Sequence[Split], method: Method, options: Sampling, seed: int
) -> Iterator[ModelFit]:
    trained = (bound.training(split.training_counts(bound.counts)) for split in splits)
    if method.fit_together is not None:
        for batch in itertools.batched(trained, max(1, _STACKED_ROWS // len(bound.table))):
            yield from method.fit_together(batch)
        return
    for i, fold in enumerate(trained):
        closed = exact_posterior(fold) if method.name == "sample" else None  # it needs no draws
        yield closed or method.fit(fold, options, child_seed(seed, i))


def _errors(distribution: ResponseDistribution, truth: np.ndarray, seen: np.ndarray, binary: bool) -> dict[str, float]:
    """Give the mean squared error and the error rate, each where it applies. `seen` counts the uncensored rows."""
    if distribution.labels is not None:
        wrong = truth != distribution.labels[np.argmax(label_probabilities(distribution), axis=1)]
        return {"squared_error": np.nan, "error_rate": float(seen @ wrong / seen.sum())}
    if distribution.columns:  # the squared distance between vectors
        each = [_errors(distribution.margin(i), own, seen, binary)["squared_error"] for i, own in enumerate(truth.T)]
        return {"squared_error": sum(each), "error_rate": np.nan}
    mean = predictive_mean(distribution)
    squared = seen @ np.where(seen > 0, truth - mean, 0) ** 2 / seen.sum()
    return {
        "squared_error": float(squared),
        "error_rate": float(seen @ ((mean > 0.5) != truth) / seen.sum()) if binary else np.nan,
    }


def _remarks(folds: list[dict[str, Any]], values: np.ndarray, noisy: int) -> list[Diagnostic]:
    statuses = Counter(fold["status"] for fold in folds if fold["status"] != "ok")
    notes = [
        diagnostic("fold_status", status=status, count=count, total=len(folds)) for status, count in statuses.items()
    ]
    if impossible := int(np.isneginf(values).sum()):
        notes.append(diagnostic("impossible_heldout", count=impossible))
    if noisy:
        notes.append(diagnostic("noisy_heldout", count=noisy))
    return notes


def _by_row(
    rows: np.ndarray, times: np.ndarray, scores: np.ndarray, *, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's score and count. The copies of a weighted row that fell in different folds stay apart."""
    tested = np.bincount(rows, times, len(counts))
    if (tested <= counts).all() and len(np.unique(rows)) < len(rows):
        return scores, times.astype(float)
    return np.bincount(rows, times * scores, len(counts)) / tested, np.minimum(tested, counts)


def _held_out(fit: ModelFit, bound: BoundModel, index: np.ndarray, fold: int, seed: int) -> ResponseDistribution:
    try:
        return fit._heldout(bound, index, child_seed(seed, "groups", fold))
    except ModinfError as error:
        raise type(error)(f"Fold {fold} cannot be scored. {error}") from error


def _truth(bound: BoundModel) -> tuple[np.ndarray, np.ndarray, bool]:
    """Give the response, the rows in which it is not censored, and whether it is binary."""
    low, high = bound.response()
    exact_rows = np.ones(len(low), bool) if high is None else low == high
    return low, exact_rows, bound.discrete and low.dtype.kind == "f" and bool(np.isin(low, (0, 1)).all())


def validate(
    bound: BoundModel, splits: Sequence[Split], method: Method, options: Sampling, max_refits: int, seed: int
) -> Validation:
    """Fit each split's training rows afresh, and score its test rows. A row tested twice gets its mean score."""
    low, exact_rows, binary = _truth(bound)
    entries, budget, noisy = [], Budget(max_refits), 0
    folds: list[dict[str, Any]] = []
    with Progress("Refitting", len(splits), options.progress) as bar:
        for i, (split, fit) in enumerate(zip(splits, _fits(bound, splits, method, options, seed), strict=True)):
            index, times = np.unique(split.test, return_counts=True)
            distribution = _held_out(fit, bound, index, i, seed)
            scores, errors = log_densities(distribution)
            for j in np.flatnonzero(errors > MAX_ERROR):
                if isinstance(fit, Posterior) and budget.spend():
                    counts = split.training_counts(bound.counts)
                    score, spread = with_one_more(fit, bound, counts, index[j], options, child_seed(seed, i, int(j)))
                    if spread <= MAX_ERROR:
                        scores[j], errors[j] = score, spread
            if np.isnan(scores).any():
                raise FitError(
                    f"Fold {i} predicts parameters outside their support for its test rows. Use the default link."
                )
            noisy += int((errors > MAX_ERROR).sum())
            entries.append((index, times, scores))
            sizes = {"fold": i, "n_train": fit.n_obs, "n_test": int(times.sum()), "log_score": float(times @ scores)}
            folds.append(
                sizes | _errors(distribution, low[index], times * exact_rows[index], binary) | {"status": fit.status}
            )
            bar.update(i + 1)
    values, counts = _by_row(*map(np.concatenate, zip(*entries, strict=True)), counts=bound.counts)
    return Validation(values, counts, folds, _remarks(folds, values, noisy))


def _path_errors(distribution: ResponseDistribution, truth: np.ndarray, seen: np.ndarray, binary: bool) -> list[Any]:
    """Give `_errors` at each of the distribution's values."""
    if distribution.labels is not None or distribution.columns:
        return [
            _errors(distribution.with_draws(np.array([i])), truth, seen, binary) for i in range(distribution.n_draws)
        ]
    means = distribution.mean(np.arange(len(truth)))
    squares, wrong = np.where(seen > 0, truth - means, 0) ** 2, np.where(binary, (means > 0.5) != truth, np.nan)
    return [{"squared_error": a, "error_rate": b} for a, b in np.array([squares, wrong]).dot(seen / seen.sum()).T]


def validate_path(
    bound: BoundModel, splits: Sequence[Split], path: Callable[[BoundModel], list[PointEstimate]], progress: bool | None
) -> list[Validation]:
    """Do the same for each of a `path` of estimates, which are scored together."""
    low, exact_rows, binary = _truth(bound)
    tested, scores, folds = [], [], []
    with Progress("Tuning", len(splits), progress) as bar:
        for i, split in enumerate(splits):
            fold, (index, times) = (
                bound.training(split.training_counts(bound.counts)),
                np.unique(split.test, return_counts=True),
            )
            points = path(fold)
            distribution = fold.builder.heldout(np.array([own.values for own in points]), bound.table, index, 0)
            errors = _path_errors(distribution, low[index], times * exact_rows[index], binary)
            tested.append((index, times))
            scores.append(distribution.observed(np.arange(len(index))))
            folds.append(
                [
                    own | {"n_test": times.sum(), "status": point.status}
                    for own, point in zip(errors, points, strict=True)
                ]
            )
            bar.update(i + 1)
    rows, times = map(np.concatenate, zip(*tested, strict=True))
    return [
        Validation(*_by_row(rows, times, own, counts=bound.counts), list(each), _remarks(list(each), own, 0))
        for own, each in zip(np.hstack(scores), zip(*folds, strict=True), strict=True)
    ]


def leave_one_out(bound: BoundModel, method: Method, options: Sampling, max_refits: int, seed: int) -> Validation:
    """Leave each observation out in turn. Rows that are alike share one refit; each has its own line in `folds`."""
    if bound.n_obs < 2:
        raise FitError("Leaving one out needs at least two observations.")
    first, inverse = bound.distinct_rows()
    found = validate(bound, [Split(np.array([row])) for row in first], method, options, max_refits, seed)
    folds = [
        found.folds[place] | {"fold": row, "n_test": int(count), "log_score": count * found.folds[place]["log_score"]}
        for row, (place, count) in enumerate(zip(inverse, bound.counts, strict=True))
    ]
    return Validation(found.values[first][inverse], bound.counts, folds, found.notes)
