"""A quick first stage of `refit`, for many reweightings of the rows of one regular fit, as in a bootstrap.

Each starts at the original estimate, with its own exact curvature there, and goes on by BFGS, which needs no further
Hessian. A run counts only if it converges as fast as a regular one must. The others are left to Newton's method.
"""

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem

MAX_STEPS = 7  # on the way to an edge, a step takes off three quarters of the decrement at most
CONVERGED = 1e-5  # the decrement before a last step, which leaves about 0.001 standard errors
IDENTIFIED = 0.05  # the least curvature of a regular reweighting, as a share of the original


def _at_estimate(problem: Problem, weights: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each reweighting's gradient and information. Both are affine in the weights, so few rows cost less."""
    count, n_rows = weights.shape
    tried = weights if count <= n_rows else np.eye(n_rows + 1, n_rows)
    objective, points = Objective([problem], tried), np.tile(u, (len(tried), 1))
    gradient, information = objective.gradient(points)[1], objective.information(points)
    if tried is weights:
        return gradient, information
    found = [own[-1] + np.tensordot(weights, own[:-1] - own[-1], 1) for own in (gradient, information)]
    return found[0], found[1]


def bfgs_update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Give the BFGS update of inverse informations (Nocedal and Wright, 2006, equation 6.17)."""
    scaled = step / (step * change).sum(axis=1, keepdims=True)
    left = np.eye(step.shape[1]) - scaled[:, :, None] * change[:, None, :]
    return left @ inverse @ left.swapaxes(1, 2) + scaled[:, :, None] * step[:, None, :]


def quick_optima(problem: Problem, weights: np.ndarray, u: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Give each reweighting's optimum, or NaN. The columns of `factor` are steps of one standard error from `u`."""
    objective, found = Objective([problem], weights), np.full((len(weights), len(u)), np.nan)
    gradient, information = _at_estimate(problem, weights, u)
    information = np.nan_to_num(factor.T @ information @ factor)
    own = np.flatnonzero(np.linalg.eigvalsh(information)[:, 0] > IDENTIFIED)
    slope, inverse, z = gradient[own] @ factor, np.linalg.inv(information[own]), np.zeros((len(own), len(u)))
    for _ in range(MAX_STEPS):
        step = np.einsum("gij,gj->gi", inverse, slope)
        decrement, z = (step * slope).sum(axis=1), z + step
        done = (decrement >= 0) & (decrement < CONVERGED)
        found[own[done]] = u + z[done] @ factor.T
        own, z, step, slope, inverse = (x[decrement >= CONVERGED] for x in (own, z, step, slope, inverse))
        if not len(own):
            break
        ahead = objective.gradient(u + z @ factor.T, own)[1] @ factor
        inverse, slope = bfgs_update(inverse, step, slope - ahead), ahead
    return found
