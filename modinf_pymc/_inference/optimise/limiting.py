"""Tell when a truncated family runs to a limiting form, as a normal's far tail tends to an exponential.

On the way, the density and the mass of the window both vanish, and their logs cancel. The Hessian then loses its
digits long before the slopes do, and a search can mistake what is left for a maximum, or for growth without limit.
"""

from dataclasses import replace

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._inference.optimise.maximise import Optimum
from modinf_pymc._numerics.differences import CentralDifference

FAR_OUT = 6.0  # natural units from the start
COARSE = CentralDifference(1e-2)  # in natural units: so long a step that rounding errors do not rule
LEVEL, NO_CURVATURE = 1e-3, 1e-4  # a slope and a curvature, in natural units, that count as none


def may_be_limiting(problem: Problem, optimum: Optimum) -> bool:
    """Tell whether a truncated model's search has gone far."""
    if not problem.is_truncated or problem.integral or not np.isfinite(optimum.value):
        return False
    return bool(np.abs((optimum.u - optimum.start) / problem.unit).max() > FAR_OUT)


def _coarse_expansion(problem: Problem, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the slopes and the information in natural units, from long differences of the gradient."""
    objective = Objective([problem])
    objective.control(smooth=1.0)
    slopes, hessian = COARSE.expansion(lambda x: objective.gradient(x)[1] * problem.unit, u, np.diag(problem.unit))
    return slopes, -(hessian + hessian.T) / 2


def at_its_limit(problem: Problem, optimum: Optimum) -> Optimum:
    """Give the same optimum, with the status ``boundary`` where the search was on its way to a limiting form."""
    if not may_be_limiting(problem, optimum) or optimum.on_link_bound:
        return optimum
    if optimum.status == "unbounded":
        is_false = problem.target == ML and not problem.has_spike(problem.constrain(optimum.u))
        return replace(optimum, status="boundary") if is_false else optimum
    if optimum.status == "boundary":
        return optimum
    slopes, information = _coarse_expansion(problem, optimum.u)
    if not np.isfinite(information).all() or not np.abs(slopes).max() < LEVEL:
        return optimum
    strengths, directions = np.linalg.eigh(information)
    if not abs(strengths[0]) < NO_CURVATURE:
        return optimum
    identified = (directions * np.where(strengths < NO_CURVATURE, 0.0, strengths)) @ directions.T
    return replace(optimum, status="boundary", information=identified / problem.unit / problem.unit[:, None])


def limiting_remark(problem: Problem, optimum: Optimum) -> str:
    """Explain such a boundary, and say so if the search had not levelled off."""
    remark = (
        "Within the bounds, the family then tends to a limiting form, such as an exponential or a power law, which "
        "fits better than any of its members. "
    )
    slope = np.abs(Objective([problem]).gradient(optimum.u[None])[1][0] * problem.unit).max()
    if slope > LEVEL:
        remark = (
            "The search ended at the edge of its range while still rising, so the log-likelihood falls a little short "
            "of the highest. That lies at or near a limiting form of the truncated family, such as a power law. "
        )
    return remark
