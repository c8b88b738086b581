"""A regression on a random subset of its rows, whose maximum and curvature are a cheap guide to those of all rows."""

import copy

import numpy as np

from modinf_pymc._backend.graph import WEIGHT
from modinf_pymc._backend.problem import Problem

ROWS_A_COORDINATE = 200  # the curvature's relative error is about the inverse root of this
FEWEST_ROWS = 2000  # a pass over fewer is no quicker
SMALLEST_SHARE, LARGEST_SHARE = 1 / 50, 1 / 8  # of the rows


def _is_smooth_regression(problem: Problem) -> bool:
    """Tell whether the objective is a smooth sum over independent rows, with coefficients among its coordinates."""
    if problem.regression is None or problem.integral or problem.n_dense < problem.dim or problem.bound.mixture:
        return False
    if problem.kinked or problem.has_link_bounds or problem.bound.family.has_moving_end:
        return False
    return bool(problem.compiled.coefficients)


def subsample(problem: Problem) -> Problem | None:
    """Give the problem on some rows that are weighted to stand for all, or None where that would save nothing."""
    n_rows = problem.n_rows
    size = max(FEWEST_ROWS, ROWS_A_COORDINATE * problem.dim, int(SMALLEST_SHARE * n_rows))
    if size > LARGEST_SHARE * n_rows or not _is_smooth_regression(problem):
        return None
    chosen = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
    smaller = copy.copy(problem)
    smaller.rows = {key: array[chosen] for key, array in problem.rows.items()}
    smaller.rows[WEIGHT] = smaller.rows[WEIGHT] * (n_rows / size)
    smaller.inputs = {**problem.inputs, **smaller.rows}
    return smaller
