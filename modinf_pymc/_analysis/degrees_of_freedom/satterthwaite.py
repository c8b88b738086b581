"""Intervals for the coefficients of a normal mixed model, as R's lmerTest gives them.

A function of the coefficients has the variance v = g' (X'V⁻¹X)⁻¹ g, at REML's variances. Satterthwaite's degrees of
freedom are 2 v² / Var(v), with Var(v) by the delta method from the information in the restricted likelihood.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import FIVE_POINT
from modinf_pymc._backend.mixed.builder import integrated, integrated_by
from modinf_pymc._backend.mixed.designs import has_processes, is_linear_mixed
from modinf_pymc._backend.problem import ML
from modinf_pymc._data.distribution import chunks
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._inference.uncertainty.approximation import approximation
from modinf_pymc._results.estimate import Estimate, target_of

MAX_WORK = 2e5  # rows times squared parameters, where REML's slopes are differences


@lru_cache(maxsize=2)
def restricted_fit(fit: Estimate) -> Estimate | None:
    """Give the REML fit of a normal mixed model that was fitted by ML or REML, or None for any other."""
    if fit.reml:
        return fit
    bound, plan = fit._bound, fit._bound.plan
    if not (plan.has_latent or plan.serial) or plan.curve or plan.family.columns or target_of(fit) != ML:
        return None
    if not is_linear_mixed(plan) or "mu" not in plan.predictors or plan.predictors["mu"].link != "identity":
        return None
    problem = approximation(fit, far_boundaries=False).problem
    if problem.aliased or (has_processes(plan) and problem.n_rows * problem.dim**2 > MAX_WORK):
        return None
    restricted = integrated_by(bound, restricted=True) if fit.integration else integrated(bound, restricted=True)
    (found,) = estimates([restricted], ML)
    return None if not found._knows_its_uncertainty else found


def coefficient_steps(restricted: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """Give a root of the coefficients' covariance, as parameters by steps, and their information's slopes."""
    near = approximation(restricted, far_boundaries=False)
    problem: Any = near.problem
    integral, predictor = problem.integral, problem.whitening.predictors["mu", 0]
    root = np.linalg.cholesky(np.linalg.inv(integral.coefficient_information(near.u[None])[0]))
    around = root.T @ integral.coefficient_information(FIVE_POINT.stencil(near.u, near.factor.T)) @ root
    changes = FIVE_POINT.slopes(around)
    steps = np.zeros((len(restricted._point), len(root)))
    steps[list(restricted._bound.layout.positions(predictor.names))] = predictor.basis @ root
    return steps, changes


def degrees_of_freedom(changes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Give those of each column of `slopes`, which are along the steps."""
    return 2 * (slopes**2).sum(axis=0) ** 2 / (((changes @ slopes) * slopes).sum(axis=1) ** 2).sum(axis=0)


def satterthwaite(local: LocalQuantity, restricted: Estimate, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the standard errors and the degrees of freedom of entries that read only the mean's coefficients."""
    steps, changes = coefficient_steps(restricted)
    points = FIVE_POINT.stencil(local.fit._point, steps.T)
    found = [local.quantity.evaluate(points, entries[part]) for part in chunks(len(entries), len(points))]
    slopes = FIVE_POINT.slopes(np.hstack(found))
    return np.linalg.norm(slopes, axis=0), degrees_of_freedom(changes, slopes)
