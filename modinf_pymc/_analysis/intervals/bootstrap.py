"""The bootstrap of rows or clusters, with percentile intervals. A resample is a set of weights on the one model."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, limit_along
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._data.distribution import chunks
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.methods.estimate import fitted
from modinf_pymc._inference.nuts.switching import matched
from modinf_pymc._inference.optimise.maximise import Optimum
from modinf_pymc._inference.optimise.refit import refit_from
from modinf_pymc._inference.optimise.reweighted import quick_optima
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.uncertainty.approximation import approximation, flat_travel
from modinf_pymc._progress import Progress
from modinf_pymc._results.estimate import Estimate, target_of
from modinf_pymc.errors import SpecError


@dataclass(frozen=True)
class Replicates:
    """The estimates of the resamples that have one: reported `values` inside the support, and `u` on the boundary."""

    values: np.ndarray
    u: np.ndarray
    travel: np.ndarray  # how each of those got to the boundary
    n_failed: int


def _weights(counts: np.ndarray, clusters: np.ndarray | None, size: int, rng: np.random.Generator) -> np.ndarray:
    if clusters is None and counts.max() > 1:
        return rng.multinomial(int(counts.sum()), counts / counts.sum(), size).astype(float)
    n_units = len(counts) if clusters is None else clusters.max() + 1
    picks = rng.integers(n_units, size=(size, n_units)) + n_units * np.arange(size)[:, None]
    times = np.bincount(picks.ravel(), minlength=size * n_units).reshape(size, n_units)
    return counts * (times if clusters is None else times[:, clusters])


def _resample_groups(fit: Estimate, clusters: np.ndarray, replicates: int, rng: np.random.Generator) -> Replicates:
    """A cluster that is drawn twice has two sets of group effects, which no weights can stand for."""
    problem: Any = make_problem(fit._bound, target_of(fit))
    sound, size, values = ("ok", "boundary", fit.status), clusters.max() + 1, []
    with Progress("Bootstrap", replicates) as progress:
        for done in range(1, replicates + 1):
            with suppress(SpecError):  # REML refuses the collinear columns that a resample may have
                (found,) = fitted([problem.on_clusters(clusters, rng.integers(size, size=size))])
                if found.status in sound:
                    values.append(found._point)
            progress.update(done)
    none = np.empty((0, problem.dim))
    return Replicates(np.reshape(values, (-1, len(fit.params))), none, none, replicates - len(values))


def _replicates(fit: Estimate, problem: Problem, quick: list[np.ndarray], optima: list[Optimum]) -> Replicates:
    """Sort the resamples' optima into regular ones, those on the boundary, and failures."""
    sound = ("ok", "unidentified") if fit.status == "unidentified" else ("ok",)
    values = problem.constrain(np.reshape(quick + [own.u for own in optima if own.status in sound], (-1, problem.dim)))
    if problem.bound.mixture is not None and len(values):
        values = matched(problem.bound.mixture, values, fit._point, priors=fit.method != "ml")
    at_boundary = [own for own in optima if own.status == "boundary"]
    travel = [flat_travel(problem, own.u - own.start, own.information) for own in at_boundary]
    u = np.reshape([own.u for own in at_boundary], (-1, problem.dim))
    return Replicates(values, u, np.reshape(travel, u.shape), len(quick) + len(optima) - len(values) - len(at_boundary))


def resample(fit: Estimate, clusters: np.ndarray | None, replicates: int, seed: int) -> Replicates:
    """Fit resamples. Transforms, levels and default priors stay as they were learnt from all rows."""
    near, rng = approximation(fit), np.random.default_rng(seed)
    if near.problem.limits:
        raise SpecError("The bootstrap fails for an estimate that the data's extremes set. Use method='profile'.")
    if fit.integration and clusters is not None:
        return _resample_groups(fit, clusters, replicates, rng)
    problem, counts = near.problem.on_every_row(), near.problem.bound.counts
    is_smooth = not (near.flat.size or problem.kinked or problem.has_link_bounds or problem.bound.mixture)
    quick, optima = [], list[Optimum]()
    with Progress("Bootstrap", replicates) as progress:
        for part in chunks(replicates, max(len(counts), problem.dim**2)):
            weights = _weights(counts, clusters, len(part), rng)
            if is_smooth:
                found = quick_optima(problem, weights, near.u, near.factor)
                weights = weights[left := np.isnan(found).any(axis=1)]
                quick += list(found[~left])
            if len(weights):
                starts = np.tile(near.inside, (len(weights), 1))
                optima += refit_from(problem, Objective([problem], weights), near.inside, starts)
            progress.update(part[-1] + 1)
    return _replicates(fit, problem, quick, optima)


def _replicated(local: LocalQuantity, entries: np.ndarray, found: Replicates) -> np.ndarray:
    quantity, parts = local.quantity, [np.empty((0, len(entries)))]
    if len(found.values):
        parts.append(quantity.evaluate(found.values, entries))
    if len(found.u):
        parts.append(limit_along(quantity, local.scale.take(entries), local.problem, found.u, found.travel, entries))
    return np.vstack(parts)


def _percentiles(draws: np.ndarray, prob: float) -> np.ndarray:
    """Interpolate at (B + 1) q, as Davison and Hinkley (1997) do, unless a neighbour is infinite."""
    levels = [(1 - prob) / 2, (1 + prob) / 2]
    between = np.quantile(draws, levels, axis=0, method="weibull")
    return np.where(np.isnan(between), np.quantile(draws, levels, axis=0, method="nearest"), between)


def bootstrap(local: LocalQuantity, entries: np.ndarray, prob: float, found: Replicates) -> Answer:
    """Give percentile intervals. A resample whose estimate lies on the boundary counts, at its limit."""
    answer, size = local.answer(entries, "bootstrap"), len(found.values) + len(found.u)
    undefined = np.zeros(len(entries), bool)
    for part in chunks(len(entries) if size > 1 else 0, size + 1):
        draws = _replicated(local, entries[part], found)
        undefined[part] = np.isnan(draws).any(axis=0)
        answer.stderr[part] = np.where(np.isinf(draws).any(axis=0), np.inf, draws.std(axis=0, ddof=1))
        answer.lower[part], answer.upper[part] = _percentiles(draws, prob)
        beyond = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
        answer.p_value[part] = np.minimum(2 * (beyond + 1) / (size + 1), 1)
    answer.p_value[~local.is_tested[entries] | np.isnan(answer.lower)] = np.nan
    total, undetermined = size + found.n_failed, local.no_stderr[entries] & (local.fit.status == "unidentified")
    for column in (answer.stderr, answer.lower, answer.upper, answer.p_value):
        column[undetermined] = np.nan
    answer.remark(undetermined, diagnostic("undetermined_quantity"))
    answer.remark(undefined, diagnostic("undefined_in_replicates"))
    answer.remark(found.n_failed > 0, diagnostic("failed_replicates", count=found.n_failed, total=total))
    answer.remark(len(found.u) > 0, diagnostic("replicates_at_boundary", count=len(found.u), total=total))
    is_irregular = (local.no_stderr & (local.fit.status == "boundary")) | local.on_plateau
    answer.remark(is_irregular[entries], diagnostic("bootstrap_at_boundary"))
    answer.remark((size + 1) * (1 - prob) / 2 < 5, diagnostic("few_replicates"))
    shrunk = diagnostic("penalty_bias")
    answer.remark(bool(local.fit.penalty), shrunk)
    return answer
