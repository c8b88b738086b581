"""A quick first stage of `refit`, for many reweightings of the rows of one regular fit, as in a bootstrap.

Each starts at the original estimate, with its own exact curvature there, and goes on by BFGS, which needs no further
Hessian. A run counts only if it converges as fast as a regular one must. The others are left to Newton's method.
"""

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._numerics.bfgs import bfgs

MAX_STEPS = 7  # on the way to a boundary, a step takes off three quarters of the decrement at most
CONVERGED = 1e-5  # the decrement before a last step, which leaves about 0.001 standard errors
IDENTIFIED = 0.05  # the least curvature of a regular reweighting, as a share of the original


def _at_estimate(problem: Problem, weights: np.ndarray, u: np.ndarray) -> list[np.ndarray]:
    """Give each reweighting's value, gradient and information. They are affine in the weights, so few rows suffice."""
    count, n_rows = weights.shape
    tried = weights if count <= n_rows else np.eye(n_rows + 1, n_rows)
    objective = Objective([problem], tried)
    points = np.tile(u, (len(tried), 1))
    found = [*objective.gradient(points), objective.information(points)]
    return found if tried is weights else [own[-1] + np.tensordot(weights, own[:-1] - own[-1], 1) for own in found]


def quick_optima(problem: Problem, weights: np.ndarray, u: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Give each reweighting's optimum, or NaN. The columns of `factor` are steps of one standard error from `u`."""
    objective = Objective([problem], weights)
    value, gradient, information = _at_estimate(problem, weights, u)
    information = np.nan_to_num(factor.T @ information @ factor)
    own = np.flatnonzero(np.linalg.eigvalsh(information)[:, 0] > IDENTIFIED)

    def standardised(z: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = objective.gradient(u + z @ factor.T, own[runs])
        return value, gradient @ factor

    first = value[own], gradient[own] @ factor, np.linalg.inv(information[own])
    z, converged = bfgs(standardised, np.zeros((len(own), len(u))), *first, MAX_STEPS, CONVERGED)
    found = np.full((len(weights), len(u)), np.nan)
    found[own[converged]] = u + z[converged] @ factor.T
    return found
