"""The likelihood ratio against one of a group term's standard deviations being 0.

Where the data allow that, its interval starts at 0, and each of its correlations may be anything. A profile reaches
that point only slowly, since the correlations have no value there. But it is a linear constraint on the root of the
covariance, namely that one row vanishes, so it can be fitted directly.
"""

import itertools

import numpy as np
from scipy import linalg, optimize

from modinf_pymc._backend.mixed.designs import has_processes
from modinf_pymc._backend.objective import Objective
from modinf_pymc._inference.uncertainty.approximation import Approximation

HOPELESS = 6.0  # standard errors between the estimate and 0, from which no fit is tried
TINY = 1e-8  # relative


def _root_without(near: Approximation, term: int, row: int, position: int) -> float:
    problem, objective = near.problem, Objective([near.problem])
    rows = problem.integral.roots(near.u + np.vstack([0 * near.u, near.factor.T]))[term][:, row]
    slopes = (rows[1:] - rows[0]).T
    if np.linalg.norm(rows[0]) > HOPELESS * np.linalg.norm(slopes):
        return np.inf
    values = problem.constrain(near.u)
    values[position] *= TINY
    start, steps = problem.unconstrain(values), near.factor @ linalg.null_space(slopes, TINY)

    def drop(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective.gradient((start + steps @ z)[None])
        return near.value - value[0], -gradient[0] @ steps

    found = optimize.minimize(drop, np.zeros(steps.shape[1]), jac=True, method="BFGS", options={"gtol": 1e-3})
    return float(np.sqrt(2 * max(found.fun, 0))) if np.isfinite(found.fun) else np.inf


def vanishing_roots(near: Approximation) -> dict[str, float]:
    """Give that statistic's root for each correlated standard deviation. A correlation gets the lesser of its two."""
    layout, found = near.problem.bound.layout, dict[str, float]()
    has_roots = getattr(near.problem, "has_free_roots", False) and not has_processes(near.problem.bound.plan)
    for term, group in enumerate(layout.effects if has_roots else ()):
        if group.correlations:
            roots = [_root_without(near, term, row, layout.index[name]) for row, name in enumerate(group.sds)]
            found |= zip(group.sds, roots, strict=True)
            found |= zip(group.correlations, map(min, itertools.combinations(roots, 2)), strict=True)
    return found
