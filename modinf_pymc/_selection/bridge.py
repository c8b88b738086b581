"""Bridge sampling of a posterior's normalising constant.

The estimator is the iterative one of Meng and Wong (1996) with a normal proposal. Its standard error is that of
Frühwirth-Schnatter (2004), with the autocorrelation of the chains measured by an effective sample size.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from modinf_pymc._numerics.mixtures import log_mean_exp
from modinf_pymc._results.posterior import mcmc_statistic
from modinf_pymc.errors import FitError

PROPOSALS_PER_DRAW = 4


def _effective_size(terms: np.ndarray) -> float:
    return float(np.clip(np.nan_to_num(mcmc_statistic("ess", terms[..., None], "mean")[0], nan=1), 1, terms.size))


def bridge(
    log_density: Callable[[np.ndarray], np.ndarray], u: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """Give the log of a density's integral, and its standard error, from draws `u`: chains by draws by coordinates.

    The first half of each chain shapes the proposal, and the second half enters the estimate.
    """
    half, dim = u.shape[1] // 2, u.shape[2]
    shaping, kept = u[:, :half].reshape(-1, dim), u[:, half:].reshape(-1, dim)
    centre, scale = shaping.mean(axis=0), shaping.std(axis=0)
    try:
        if len(shaping) < 2 * dim:
            raise np.linalg.LinAlgError
        factor = linalg.cholesky(np.atleast_2d(np.cov(((shaping - centre) / scale).T)), lower=True)
    except (np.linalg.LinAlgError, ValueError):
        raise FitError(
            f"{2 * len(shaping):,} draws are too few, or too alike, for bridge sampling in {dim} dimensions. "
            "Sample more."
        ) from None
    normaliser = np.log(np.diag(factor) * scale).sum() + dim / 2 * np.log(2 * np.pi)

    def log_ratio(z: np.ndarray, points: np.ndarray) -> np.ndarray:
        values = log_density(points)
        return np.where(np.isfinite(values), values, -np.inf) + (z**2).sum(axis=1) / 2 + normaliser

    z = rng.standard_normal((PROPOSALS_PER_DRAW * len(kept), dim))
    proposed = log_ratio(z, centre + scale * (z @ factor.T))
    drawn = log_ratio(linalg.solve_triangular(factor, ((kept - centre) / scale).T, lower=True).T, kept).reshape(
        len(u), -1
    )
    odds = np.log(_effective_size(np.maximum(drawn, np.quantile(drawn, 0.01))) / len(z))
    estimate = float(np.median(drawn))
    for _ in range(1000):
        above = -np.logaddexp(odds, estimate - proposed)
        below = -np.logaddexp(odds + drawn - estimate, 0)
        change = log_mean_exp(above) - log_mean_exp(below.ravel())
        estimate += change
        if abs(change) < 1e-9:
            break
    else:
        raise FitError("Bridge sampling did not settle: the posterior is too far from normal. Try method='smc'.")
    first, second = np.exp(above - log_mean_exp(above)), np.exp(below - log_mean_exp(below.ravel()))
    return estimate, float(np.sqrt(first.var() / first.size + second.var() / _effective_size(second)))
