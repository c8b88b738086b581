"""PSIS-LOO with repairs, and WAIC, from one pass over the log-likelihood that never holds all of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.own_effects import left_out
from modinf_pymc._calls import child_seed
from modinf_pymc._cores import available_cores, shared_map
from modinf_pymc._data.distribution import chunks
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.exact import exact_posterior
from modinf_pymc._inference.methods.sample import draw_posterior
from modinf_pymc._numerics.mixtures import log_mean_exp
from modinf_pymc._progress import Progress
from modinf_pymc._results.posterior import Posterior, mcmc_statistic
from modinf_pymc._selection.heldout import MAX_ERROR, Budget, by_ratio, log_densities
from modinf_pymc._selection.smoothing import Weights, importance_weights, leave_one_out
from modinf_pymc.errors import ModinfError

MAX_EXACT_REPAIRS = 1000
ROWS_A_HELPER = 6000  # they take about as long to smooth as another process takes to start


@dataclass(frozen=True)
class RowScores:
    """For each distinct row: its position, and its scores. `inverse` gives each row's place among them."""

    first: np.ndarray
    inverse: np.ndarray
    lpd: np.ndarray
    variance: np.ndarray
    loo: np.ndarray
    pareto_k: np.ndarray


def pareto_limit(n_draws: int) -> float:
    """Give the largest Pareto k at which this many draws can be trusted (Vehtari and others, 2024)."""
    return min(1 - 1 / np.log10(max(n_draws, 11)), 0.7)


def _efficiency(posterior: Posterior) -> float:
    """Give the effective share of the draws, on average over the parameters."""
    n_draws = len(posterior._draws)
    return float(np.nanmean(mcmc_statistic("ess", posterior._values, "mean")) / n_draws) if n_draws > 1 else 1.0


def score_rows(posterior: Posterior, options: Sampling, *, loo: bool) -> RowScores:
    """Score every distinct training row. With many, the smoothing runs on all cores."""
    first, inverse = posterior._bound.distinct_rows()
    distribution, efficiency = (
        left_out(posterior._bound, posterior._draws),
        _efficiency(posterior),
    )
    lpd, variance = np.zeros((2, len(first)))

    def one_pass(bar: Progress) -> Iterator[Weights]:
        for part in chunks(len(first), distribution.n_draws):
            terms = distribution.observed(first[part])
            lpd[part] = log_mean_exp(terms)
            if len(terms) > 1:
                variance[part] = terms.var(axis=0, ddof=1)
            if loo:
                yield importance_weights(np.ascontiguousarray(terms.T), efficiency)
            bar.update(part[-1] + 1)

    cores = min(options.cores or available_cores(), 1 + len(first) // ROWS_A_HELPER) if loo else 1
    with Progress("Scoring rows", len(first), options.progress) as bar:
        found = list(shared_map(leave_one_out, one_pass(bar), cores))
    densities, pareto_k = np.hstack(found) if loo else np.full((2, len(first)), np.nan)
    return RowScores(first, inverse, lpd, variance, densities, pareto_k)


def _refitted(posterior: Posterior, row: int, options: Sampling, budget: Budget, seed: int) -> float | None:
    """Compute one row's leave-one-out density by fitting without it. Give None if that cannot be done well."""
    bound = posterior._bound
    smaller, index = bound.reweighted(bound.counts - (np.arange(len(bound.table)) == row)), np.array([row])
    if (closed := exact_posterior(smaller)) is not None:
        return float(closed._heldout(bound, index, seed).observed(np.zeros(1, int))[0, 0])
    if not smaller.n_obs or not budget.spend():
        return None
    refit = draw_posterior(smaller, options, seed)
    ((score,), (error,)) = log_densities(refit._heldout(bound, index, seed))
    if error > MAX_ERROR / 2:
        score, error = min(
            (score, error if error < MAX_ERROR else np.inf), by_ratio(refit, posterior, seed), key=lambda pair: pair[1]
        )
    return float(score) if refit.status == "ok" and error <= MAX_ERROR else None


def repair(
    posterior: Posterior, scores: RowScores, options: Sampling, max_refits: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Redo the rows with a high Pareto k, worst first. Give the scores, and mark the repaired and the remaining."""
    values, budget = scores.loo.copy(), Budget(max_refits)
    bad, repaired = scores.pareto_k > pareto_limit(len(posterior._draws)), np.zeros(len(values), bool)
    n_tried = min(bad.sum(), MAX_EXACT_REPAIRS) if max_refits else 0
    for i in np.argsort(-scores.pareto_k)[:n_tried]:
        try:
            value = _refitted(posterior, int(scores.first[i]), options, budget, child_seed(seed, "loo", int(i)))
        except ModinfError:
            value = None
        if value is not None:
            values[i], repaired[i] = value, True
        if budget.left < 0:
            break
    return values, repaired, bad & ~repaired
