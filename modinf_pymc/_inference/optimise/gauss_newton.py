"""The information about a curve that is fitted by least squares: J'J / σ², as in R's nls and NIST's certified errors.

The observed information also holds the residuals times the curve's second derivatives, whose expectation is 0.
"""

import copy
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import OBSERVED
from modinf_pymc._backend.mixed.designs import is_linear_mixed
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, Problem


def is_least_squares(problem: Problem) -> bool:
    """Tell the ML fit of a curve to independent normal rows."""
    plan = problem.bound.plan
    if plan.curve is None or plan.has_latent or plan.serial or problem.target != ML:
        return False
    return is_linear_mixed(plan) and plan.family.name == "normal"


def expected_information(problem: Any, u: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Give that, for such a fit. It is the observed information of rows that lie on the curve, but for the spread's."""
    if not is_least_squares(problem):
        return observed
    values = problem.constrain(u[None])
    rows = problem.bound.distribution(values)
    on_curve = copy.copy(problem)
    on_curve.inputs = {**problem.inputs, OBSERVED: rows.parameters(values, rows.rows)["mu"][0]}
    of_mean = Objective([on_curve]).information(u[None])[0]
    of_spread = np.abs(of_mean.diagonal()) < 1e-12 * np.abs(observed.diagonal())
    return np.where(of_spread & of_spread[:, None], observed, of_mean)
