"""Score rows that a fit has not seen."""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed
from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.sample import draw_posterior
from modinf_pymc._numerics.mixtures import log_mean_exp
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._selection.evidence import bridge_integral
from modinf_pymc.errors import ModinfError

MAX_ERROR = 0.1  # the Monte Carlo error of one row's log density that is still accepted


@dataclass
class Budget:
    """The refits that one model may still spend on repairs."""

    left: int

    def spend(self) -> bool:
        """Take one, if any is left."""
        self.left -= 1
        return self.left >= 0


def log_densities(distribution: ResponseDistribution) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's log density averaged over the draws, and the Monte Carlo error of that."""
    scores, errors = np.empty(distribution.n_rows), np.zeros(distribution.n_rows)
    for index in chunks(distribution.n_rows, distribution.n_draws):
        terms = distribution.observed(index)
        scores[index] = log_mean_exp(terms)
        # Successive draws of NUTS are worth about half as many independent ones.
        errors[index] = np.nan_to_num(np.exp(terms - scores[index]).std(axis=0) * np.sqrt(2 / len(terms)))
    return scores, errors


def by_ratio(without: Posterior, including: Posterior, seed: int) -> tuple[float, float]:
    """Give a row's log density as a ratio of evidences, with and without it, and the standard error.

    An average over draws misses an outlier's density, which comes from where there are almost none.
    """
    try:
        (a, a_error), (b, b_error) = (
            bridge_integral(fit, child_seed(seed, i)) for i, fit in enumerate((including, without))
        )
    except ModinfError:
        return np.nan, np.inf
    return a - b, float(np.hypot(a_error, b_error)) if including.status == without.status == "ok" else np.inf


def with_one_more(
    fit: Posterior, source: BoundModel, counts: np.ndarray, row: int, options: Sampling, seed: int
) -> tuple[float, float]:
    """Give a held-out row's log density by refitting with it added, under the fold's own transforms and priors."""
    try:
        larger = fit._bound.reweighted(counts + (np.arange(len(counts)) == row), source.table)
        return by_ratio(fit, draw_posterior(larger, options, seed), seed)
    except ModinfError:
        return np.nan, np.inf
