"""Invert a distribution function by bisection, to the last digit however small or large the answer is."""

from collections.abc import Callable

import numpy as np

from modinf_pymc._families._ops import Array

MAGNITUDE_BITS = np.iinfo(np.int64).max


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that are in the floats' order, or back."""
    return np.where(bits < 0, bits ^ MAGNITUDE_BITS, bits)


def _middle_float(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Give the float that has as many floats below it as above it, between the two."""
    first, last = _in_order(low.view(np.int64)), _in_order(high.view(np.int64))
    return _in_order((first >> 1) + (last >> 1) + (first & last & 1)).view(float) + 0.0  # never -0.0


def least_value(reached: Callable[[np.ndarray], np.ndarray], above: Array, high: Array, *, discrete: bool) -> Array:
    """Find the least value that is more than `above`, and at most `high`, at which `reached` is true."""
    low, high = np.array(above, dtype=float), np.array(high, dtype=float)
    while True:
        middle = np.floor(low / 2 + high / 2) if discrete else _middle_float(low, high)
        is_open = (middle > low) & (middle < high)
        if not is_open.any():
            return high
        is_past = reached(np.where(is_open, middle, high))
        low, high = np.where(is_open & ~is_past, middle, low), np.where(is_open & is_past, middle, high)
