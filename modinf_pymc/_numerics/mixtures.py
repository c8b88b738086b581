"""Sums and moments over the weighted parts of a mixture, which may be infinite or far below the least float."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def log_sum(terms: Sequence[Any], xp: Any) -> Any:
    """Give log Σ exp(t) = m + log Σ exp(t − m), with m the largest term. `xp` has NumPy's or PyTensor's functions."""
    top = xp.constant(functools.reduce(xp.maximum, terms))
    top = xp.where((top > -np.inf) & (top < np.inf), top, 0.0)
    return top + xp.log(functools.reduce(operator.add, [xp.exp(term - top) for term in terms]))


def log_mean_exp(terms: np.ndarray) -> np.ndarray:
    """Give the log of the mean of exp(terms) over the first axis. SciPy's `logsumexp` takes five times as long."""
    if len(terms) == 1:
        return terms[0]
    top = np.nan_to_num(terms.max(axis=0), posinf=0.0, neginf=0.0)
    return top + np.log(np.exp(terms - top).mean(axis=0))


def weighted_sum(parts: Iterable[tuple[Any, Any]]) -> Any:
    """Give Σ w x over pairs (w, x). A part without weight adds nothing, even where x is infinite or NaN."""
    return sum(np.where(weight == 0, 0.0, weight * value) for weight, value in parts)


def mixture_moments(parts: Sequence[tuple[Any, Any, Any]]) -> tuple[Any, Any]:
    """Give the mean μ = Σ w m and the variance Σ w (v + (m − μ)²), from each part's weight, mean and variance."""
    mean = weighted_sum((weight, own) for weight, own, _ in parts)
    variance = weighted_sum((weight, spread + (own - mean) ** 2) for weight, own, spread in parts)
    return mean, np.where(np.isinf(mean), np.inf, variance)
