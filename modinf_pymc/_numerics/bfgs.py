"""BFGS for many runs at once, each from a start near its maximum with a good guess at the curvature there."""

from collections.abc import Callable

import numpy as np


def bfgs_update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Give (I − s y' / y's) H (I − y s' / y's) + s s' / y's for each run (Nocedal and Wright, 2006, equation 6.17)."""
    scaled = step / (step * change).sum(axis=1, keepdims=True)
    left = np.eye(step.shape[1]) - scaled[:, :, None] * change[:, None, :]
    return left @ inverse @ left.swapaxes(1, 2) + scaled[:, :, None] * step[:, None, :]


def bfgs(
    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    inverse: np.ndarray,
    max_steps: int,
    tolerance: float,
    *,
    radius: float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Take full steps H g, from a guess H at the inverse of minus the Hessian. Give the points, and mark the maxima.

    `function` gives the value and the gradient g at points of some runs. A run has converged once g' H g is below
    `tolerance`. It gives up where that is negative, or a step is longer than `radius`.
    """
    points = start.copy()
    converged = np.zeros(len(start), bool)
    active = np.arange(len(start))
    for _ in range(max_steps):
        step = (inverse @ gradient[..., None])[..., 0]
        decrement = (step * gradient).sum(axis=1)
        is_short = np.abs(step).max(axis=1) < radius
        done = is_short & (decrement >= 0) & (decrement < tolerance)
        points[active[done]] += step[done]
        converged[active[done]] = True
        going = is_short & (decrement >= tolerance)
        active, step, inverse, value, gradient = (own[going] for own in (active, step, inverse, value, gradient))
        if not len(active):
            break
        new_value, new_gradient = function(points[active] + step, active)
        inverse = bfgs_update(inverse, step, gradient - new_gradient)
        uphill = new_value >= value  # a step downhill still teaches the curvature, but is not taken
        points[active[uphill]] += step[uphill]
        value = np.where(uphill, new_value, value)
        gradient = np.where(uphill[:, None], new_gradient, gradient)
    return points, converged
