"""Leave-one-out densities from ArviZ's Pareto-smoothed importance weights (Vehtari and others, 2024)."""

from typing import NamedTuple

import numpy as np

TAIL_SHARE = 5  # with few effective draws, the tail is the largest fifth of the weights
FEW_DRAWS = 225  # effective ones, up to which that rule holds
CONSTANT = 1e-8  # the range of a log-likelihood that needs no smoothing


class Weights(NamedTuple):
    """Each row's importance weights, 1 / density, as far as smoothing needs them.

    Only the largest are ever changed, and ArviZ is quicker without the others. `lowest` holds their draws'
    log-likelihoods, and `rest` the log of the sum of the other weights. `highest` is the largest log-likelihood.
    """

    lowest: np.ndarray
    rest: np.ndarray
    highest: np.ndarray
    n_draws: int
    efficiency: float  # the relative efficiency at which ArviZ's tail of `lowest` is that of all the draws


def importance_weights(terms: np.ndarray, efficiency: float) -> Weights:
    """Take log-likelihoods as rows by draws. `efficiency` is the effective share of the draws."""
    n_draws, highest = terms.shape[1], terms.max(axis=1)
    kept = TAIL_SHARE * int(3 * np.sqrt(n_draws / efficiency)) if n_draws * efficiency > FEW_DRAWS else n_draws
    if kept >= n_draws:
        return Weights(terms, np.full(len(terms), -np.inf), highest, n_draws, efficiency)
    terms = np.partition(terms, kept, axis=1)
    rest = np.log(np.exp(terms[:, kept, None] - terms[:, kept:]).sum(axis=1)) - terms[:, kept]
    return Weights(terms[:, :kept], rest, highest, n_draws, 1 / kept)


def _smoothed(terms: np.ndarray, highest: float, efficiency: float) -> tuple[np.ndarray, float]:
    """Give one row's log weights, on the scale of 1 / density, and its Pareto k."""
    from arviz_stats.base import array_stats

    spread = highest - terms.min()
    if CONSTANT < spread < np.inf:
        try:
            weights, k = array_stats.psislw(terms, r_eff=efficiency)
        except ValueError:  # the largest weights are all equal, or there are too few draws to fit a tail
            k = np.nan
        if np.isfinite(k):
            unchanged = terms.argmax()
            return weights - weights[unchanged] - terms[unchanged], float(k)
    return -terms, 0.0 if spread < 1 or highest == -np.inf else np.inf


def _log_sum(terms: np.ndarray) -> np.ndarray:
    top = terms.max(axis=1)
    return top + np.log(np.exp(terms - top[:, None]).sum(axis=1))


def leave_one_out(weights: Weights) -> np.ndarray:
    """Give the rows' log densities, and below them their Pareto k."""
    lowest, rest, highest, n_draws, efficiency = weights
    with np.errstate(all="ignore"):
        smoothed, pareto_k = zip(*map(_smoothed, lowest, highest, [efficiency] * len(lowest)), strict=True)
        # Each weight that is left as it was, times its density, is 1.
        weighted = np.logaddexp(_log_sum(np.array(smoothed) + lowest), np.log(n_draws - lowest.shape[1]))
        densities = weighted - np.logaddexp(_log_sum(np.array(smoothed)), rest)
    return np.array([np.where(np.isfinite(lowest).all(axis=1), densities, -np.inf), pareto_k])
