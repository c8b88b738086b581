"""Ranges and bins that suit values of any scale, with weights."""

import numpy as np

FENCE = 12  # interquartile ranges past a quartile; a value beyond that would squeeze all others into one bin


def quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray | list[float]) -> np.ndarray:
    """Give the quantiles of rows that count `weights` times."""
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def widened(low: float, high: float, share: float = 0.0) -> tuple[float, float]:
    """Add a share of a range at each end. A single point gets a range of its own size."""
    margin = share * (high - low) if high - low > 1e-14 * abs(high) else 0.1 * abs(high) or 1.0
    return low - margin, high + margin


def data_window(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Give the range of all values but the far outliers."""
    first, third = quantiles(values, weights, [0.25, 0.75])
    if first == third:
        first, third = quantiles(values, weights, [0.02, 0.98])
    reach = FENCE * (third - first) or np.inf
    kept = values[(values >= first - reach) & (values <= third + reach)]
    return float(kept.min()), float(kept.max())


def bin_edges(values: np.ndarray, weights: np.ndarray, low: float, high: float) -> np.ndarray:
    """Give equal bins over a range. For rounded values each bin holds the same number of possible ones."""
    low, high = widened(low, high)
    first, third = quantiles(values, weights, [0.25, 0.75])
    spreads = (high - low) / (third - first) if third > first else 0  # long tails need more bins
    count = int(np.clip(max(2, spreads / 2.5) * weights.sum() ** 0.4, 5, 60))
    distinct = np.unique(values[(values >= low) & (values <= high)])
    if 1 < len(distinct) < weights.sum():
        step = np.diff(distinct).min()
        steps = (distinct - low) / step
        if steps[-1] < 20 * count and np.abs(steps - steps.round()).max() < 1e-3:
            each = max(round((steps[-1] + 1) / count), 1)
            return low + step * (each * np.arange(round(steps[-1]) // each + 2) - 0.5)
    return np.linspace(low, high, count + 1)
