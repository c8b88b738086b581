"""Design-based covariances by linearisation, as in R's survey (Binder, 1983)."""

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import Problem
from modinf_pymc._data.survey import sampling_units
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc.errors import SpecError

_RULE = CentralDifference(0.02, order=4)  # the step is in standard errors


def design_df(bound: BoundModel) -> int:
    """Give the units less the strata, less the coefficients other than an intercept."""
    _, strata = sampling_units(bound.table, bound.plan.sampling)
    slopes = sum(item.kind == "coefficient" for item in bound.layout.free.values())
    return len(strata) - len(np.unique(strata)) - slopes


def design_factor(problem: Problem, u: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Turn a root of the inverse information into one of the covariance of the estimates over samples."""
    bound = problem.bound
    if problem.kinked or problem.limits:
        raise SpecError("Design-based errors need a smooth likelihood, and this family's is not.")
    units, strata = sampling_units(bound.table, bound.plan.sampling)
    totals = np.zeros((len(strata), factor.shape[1]))
    for index, terms in bound.pointwise(problem.constrain(_RULE.stencil(u, factor.T))):
        np.add.at(totals, units[index], bound.counts[index, None] * _RULE.slopes(terms).T)
    sizes, sums = np.bincount(strata), np.zeros((strata.max() + 1, factor.shape[1]))
    np.add.at(sums, strata, totals)
    deviations = (totals - (sums / sizes[:, None])[strata]) * np.sqrt(sizes / (sizes - 1))[strata, None]
    strengths, directions = np.linalg.eigh(deviations.T @ deviations)
    return factor @ (directions * np.sqrt(np.maximum(strengths, 0)))
