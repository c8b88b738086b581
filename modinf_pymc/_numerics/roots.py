"""Find the least x with f(x) ≥ 0, for many non-decreasing functions f at once, as a quantile is for cdf(x) − q.

f may jump or be level, and x may be a whole number. `scipy.optimize.elementwise` assumes that it is continuous.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# f at an array of x. The second argument marks the cells whose values are read, so that a costly f can skip the others.
type Excess = Callable[[np.ndarray, np.ndarray], np.ndarray]

GROWTH, MAX_WIDENINGS = 8, 700  # enough to go from the least float to the greatest
MAGNITUDE_BITS = np.iinfo(np.int64).max


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that are in the floats' order, or back."""
    return np.where(bits < 0, bits ^ MAGNITUDE_BITS, bits)


def _middle_float(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Give the float that has as many floats below it as above it, between the two."""
    first, last = _in_order(low.view(np.int64)), _in_order(high.view(np.int64))
    return _in_order((first >> 1) + (last >> 1) + (first & last & 1)).view(float) + 0.0  # never -0.0


def bracket(
    excess: Excess, low: Any, high: Any, step: Any, limits: tuple[Any, Any] = (-np.inf, np.inf)
) -> tuple[np.ndarray, np.ndarray]:
    """Widen (low, high] in growing steps until f(low) < 0 ≤ f(high), or the `limits`. `low` is NaN where f is."""
    ends = []
    undefined = np.zeros((), bool)
    for sign, end, limit in zip((-1, 1), (low, high), limits, strict=True):
        short = sign * end < sign * limit
        distance = np.asarray(step, float)
        for _ in range(MAX_WIDENINGS):
            if not np.any(short):
                break
            found = excess(end, short)
            undefined = undefined | (short & np.isnan(found))
            short = short & (found < 0 if sign > 0 else found >= 0)
            end = np.where(short, np.clip(end + sign * distance, *limits), end)
            short = short & (sign * end < sign * limit)
            distance = GROWTH * distance
        ends.append(end)
    return np.where(undefined, np.nan, ends[0]), ends[1]


def bisect(excess: Excess, low: Any, high: Any, *, discrete: bool) -> np.ndarray:
    """Find x in (low, high], or NaN where `low` or f is. Each step halves the count of floats, so 64 find any one."""
    low = np.array(low, dtype=float)
    high = np.array(high, dtype=float)
    while True:
        middle = np.floor(low / 2 + high / 2) if discrete else _middle_float(low, high)
        is_open = (middle > low) & (middle < high)
        if not is_open.any():
            return np.where(np.isnan(low), np.nan, high)
        found = excess(np.where(is_open, middle, high), is_open)
        low = np.where(is_open & ~(found >= 0), np.where(np.isnan(found), np.nan, middle), low)
        high = np.where(is_open & (found >= 0), middle, high)
