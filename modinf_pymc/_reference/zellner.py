"""The posterior of a normal linear model under Zellner's g-prior.

The intercept has a flat prior and sigma has 1 / sigma. The other coefficients are Normal(0, g sigma^2 (X'X)^-1), with
the columns of X centred where there is an intercept.
"""

import math
from dataclasses import replace

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._reference.linear import LinearPosterior, free_columns, free_names, least_squares
from modinf_pymc._reference.solution import Solution


def zellner_solution(design: Design, g: float) -> Solution:
    """Shrink least squares toward the intercept alone. The prior is improper, so there is no log evidence."""
    rows, (names, spread) = design.rows, free_names(design)
    x, offset = free_columns(design, rows)
    y = design.plan.family.working(rows.response["y"], {}) - offset
    fit = least_squares(x, y, rows.counts, np.zeros(len(names)), np.zeros(len(names)))
    is_intercept = np.array([design.layout.free[name].kind == "intercept" for name in names], bool)
    level = np.average(y, weights=rows.counts) if is_intercept.any() else 0.0
    shrunk = replace(
        fit,
        coefficients=(level * is_intercept + g * fit.coefficients) / (1 + g),
        triangle=fit.triangle * np.where(is_intercept, 1.0, math.sqrt(1 + 1 / g)),
    )
    squares = (rows.counts @ (y - level) ** 2 + g * fit.squares) / (1 + g)
    found = LinearPosterior(design, names, shrunk, spread, (rows.counts.sum() - is_intercept.sum()) / 2, squares / 2)
    return found.solution(f"Zellner's g-prior, g = {g:g}", math.nan)
