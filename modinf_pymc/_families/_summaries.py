"""Weighted summaries of a column, for starting values and default priors."""

import math

import numpy as np

from modinf_pymc._families._ops import Array

type Weights = np.ndarray | None  # None: each row counts once

PIECE = 65_536  # numbers that stay in the processor's cache


def average(x: Array, w: Weights) -> float:
    """Give a weighted mean."""
    return float(x.sum() / x.size if w is None else (x * w).sum() / w.sum())


def mean_square(x: np.ndarray, w: Weights, centre: Array) -> float:
    """Give the mean squared distance from `centre`. A long array is taken in pieces, so that it is never copied."""
    if w is not None or np.ndim(centre):
        return average((x - centre) ** 2, w)
    return sum(float((gap := x[i : i + PIECE] - centre) @ gap) for i in range(0, len(x), PIECE)) / len(x)


def deviation(x: np.ndarray, w: Weights, centre: Array) -> float:
    """Give the root mean square distance from `centre`, or a stand-in of the data's size where that is 0."""
    spread = math.sqrt(mean_square(x, w, centre))
    # The mean of equal values can be off by a rounding error.
    constant = spread <= 1e-14 * abs(x[0]) and not np.ptp(x - centre)
    return (abs(average(x, w)) or 1.0) if constant else spread


def median(x: np.ndarray, w: Weights) -> float:
    """Give the median of the rows as repeated by their weights."""
    if w is None:
        return float(np.median(x))
    order = np.argsort(x)
    total = np.cumsum(w[order])
    return float(x[order][[np.searchsorted(total, total[-1] / 2, side) for side in ("left", "right")]].mean())
