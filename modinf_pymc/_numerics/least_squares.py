"""Non-linear least squares from many starts at once, by the method of Levenberg (1944) and Marquardt (1963)."""

from collections.abc import Callable

import numpy as np

DAMPINGS = np.array([1e-3, 0.1, 10.0, 1e3])  # multiples of the last one that served, which are tried together
DIFFERENCE = 1e-7  # relative
SETTLED = 1e-11  # the relative gain at which a run ends
MOST_DAMPING = 1e9

type Residuals = Callable[[np.ndarray], np.ndarray]  # of points along the last axis, with any leading axes


def sum_of_squares(residuals: np.ndarray) -> np.ndarray:
    """Sum along the last axis. A point without a value counts as infinitely bad."""
    total = np.einsum("...n,...n->...", residuals, residuals)
    return np.where(np.isfinite(total), total, np.inf)


def solve_damped(columns: np.ndarray, target: np.ndarray, damping: np.ndarray | float) -> np.ndarray:
    """Minimise |J'b - target|² + damping |Db|², for J as columns by rows, and D the lengths of those columns."""
    products = columns @ columns.mT
    sizes = np.sqrt(np.einsum("...kk->...k", products))
    sizes = np.where(sizes > 0, sizes, np.inf)
    scaled = products / sizes[..., None] / sizes[..., None, :]
    scaled = np.where(np.isfinite(scaled), scaled, 0.0) + np.multiply.outer(damping, np.eye(columns.shape[-2]))
    return np.linalg.solve(scaled, columns @ target[..., None] / sizes[..., None])[..., 0] / sizes


def levenberg_marquardt(residuals: Residuals, starts: np.ndarray, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Give where the run from each row of `starts` ends, and the sum of squares there."""
    x, here = starts.copy(), residuals(starts)
    squares, damping = sum_of_squares(here), np.full(len(x), 0.1)
    active = np.flatnonzero(np.isfinite(squares) & (x.shape[1] > 0))
    for _ in range(iterations):
        if not len(active):
            break
        steps = DIFFERENCE * np.where(x[active] == 0, 1e-3, np.abs(x[active]))
        moved = residuals(x[active, None] + steps[:, None] * np.eye(x.shape[1]))
        slopes = (here[active, None] - moved) / steps[..., None]
        dampings = np.maximum(np.outer(damping[active], DAMPINGS), 1e-14)
        points = x[active, None] + solve_damped(slopes[:, None], here[active, None], dampings)
        there = residuals(points)
        found = sum_of_squares(there)
        best = np.arange(len(active)), found.argmin(axis=1)
        gain = 1 - found[best] / squares[active]
        gains = gain > 0
        damping[active] = np.where(gains, dampings[best], dampings[:, -1] * 1e3)
        better = active[gains]
        x[better], here[better], squares[better] = points[best][gains], there[best][gains], found[best][gains]
        active = active[np.where(gains, gain > SETTLED, (gain < -SETTLED) & (damping[active] < MOST_DAMPING))]
    return x, squares
