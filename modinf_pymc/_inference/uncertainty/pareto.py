"""Importance weights with ArviZ's Pareto smoothing (Vehtari and others, 2024), and resampling by them."""

import numpy as np
from scipy import special

from modinf_pymc._inference.uncertainty.importance import resampled

MAX_PARETO_K = 0.7
EVEN = 1e-6  # a range of the log weights that is only rounding error


def smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Give weights that add up to 1, and the shape k of their tail. A ratio that is no number counts as 0."""
    from arviz_stats.base import array_stats

    possible, weights = np.isfinite(log_ratios), np.zeros(len(log_ratios))
    own = log_ratios[possible]
    if not len(own):
        return weights + 1 / len(weights), np.inf
    try:
        own, k = array_stats.psislw(-own, r_eff=1.0) if np.ptp(own) > EVEN else (own, 0.0)  # it takes 1 / weight
    except ValueError:  # the largest weights are all equal, or there are too few draws to fit a tail
        k = np.nan
    weights[possible] = special.softmax(own)
    return weights, float(k) if np.isfinite(k) else 0.0 if np.ptp(own) < 1 else np.inf


def resampled_chains(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Resample an array of chains by draws by numbers. Copies stay side by side, so effective sample sizes see them."""
    return values.reshape(len(weights), -1)[resampled(weights, len(weights))].reshape(values.shape)
