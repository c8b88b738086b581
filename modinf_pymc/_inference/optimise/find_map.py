"""A single fit: `pm.find_MAP` finds the maximum, and Newton's method polishes and judges what it returns.

`pm.find_MAP` also reports success at saddles and on the way to a boundary, which is known by the path to it. So where
there is no regular maximum, Newton's method searches alone. A regular one is reported only if `pm.find_MAP` reaches it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._inference.optimise.maximise import BETTER, STOPPED_SHORT, Optimum, maximise
from modinf_pymc._inference.optimise.modes import choose
from modinf_pymc._inference.optimise.subsample import subsample
from modinf_pymc._numerics.differences import with_rounding_error

LEVEL = 1e-5  # the slope, for each standard error, at which a search ends
IDENTIFIED = 1e-6  # information in natural units, in every direction, that no point on the way to a boundary has
POLISH = 1e-3  # the most that Newton's method may add to the objective at a regular maximum
SUBSAMPLE_STEPS = 12  # of Newton's method; a subsample that needs more is a poor guide
VISIBLE_GAIN = 30 * float(np.finfo(float).eps)  # relative to the objective; a line search fails on a smaller one


def find_map(problem: Problem, point: np.ndarray, method: str, **options: Any) -> np.ndarray | None:
    """Run `pm.find_MAP` from a point, and give the coordinates that it ends at, or None if it cannot start there."""
    import pymc as pm

    from modinf_pymc._backend.compiled.interpreter import interpreted_mode

    if not np.isfinite(_value(problem, point)):
        return None
    initial = problem.compiled.free_values(problem.constrain(point), problem.inputs)
    with working_on_graphs(), problem.model() as model:
        try:
            found = pm.find_MAP(
                method,
                model=model,
                initvals=dict(zip(model.free_RVs, initial, strict=True)),
                jitter=False,
                random_seed=0,
                progressbar=False,
                return_inferencedata=False,
                compile_kwargs={"mode": interpreted_mode(deterministic=True)},
                **options,
            )
        except pm.exceptions.SamplingError:  # the point rounds to a bound on the user's scale
            return None
    return np.concatenate([np.ravel(found[variable.name]) for variable in model.value_vars])


def _value(problem: Problem, u: np.ndarray) -> float:
    return Objective([problem]).value(u[None])[0]


def _from_start(problem: Problem, start: np.ndarray) -> np.ndarray | None:
    """Run L-BFGS-B until the slope vanishes, as it does at no kink, or the relative gain is near the rounding error."""
    point = problem.first_point(start)
    gtol = LEVEL * np.sqrt(problem.bound.n_obs)
    if problem.has_link_bounds or problem.bound.family.has_moving_end:
        # L-BFGS-B gives up at its first point outside the support, where BFGS shortens the step.
        inverse = np.diag(problem.unit**2) / problem.bound.n_obs
        return find_map(problem, point, "BFGS", hess_inv0=inverse, gtol=gtol, maxiter=50)
    maxiter = 50 if problem.kinked else 500
    reach = problem.reach * problem.unit
    bounds = np.column_stack([np.minimum(start - reach, point), np.maximum(start + reach, point)])
    return find_map(problem, point, "L-BFGS-B", bounds=bounds, gtol=gtol, ftol=1e-15, maxiter=maxiter, maxcor=30)


def _is_identified(problem: Problem, optimum: Optimum) -> bool:
    if optimum.status != "ok":
        return False
    return np.linalg.eigvalsh(optimum.information * problem.unit * problem.unit[:, None])[0] > IDENTIFIED


def _from_subsample(problem: Problem, start: np.ndarray) -> np.ndarray | None:
    """Run BFGS from the maximum of a subsample, with its curvature. Give None unless it has a regular one."""
    if (smaller := subsample(problem)) is None:
        return None
    ((guide,),) = maximise([smaller], [start[None]], rough=True, iterations=SUBSAMPLE_STEPS)
    if not _is_identified(smaller, guide):
        return None
    errors = _standard_errors(smaller, guide)
    level = max(LEVEL, np.sqrt(VISIBLE_GAIN * abs(guide.value)))
    return _by_bfgs(problem, guide.u, errors, level, maxiter=50)


def _standard_errors(problem: Problem, peak: Optimum) -> np.ndarray:
    """Give a step of one standard error along each principal axis, one a column."""
    strengths, directions = np.linalg.eigh(peak.information * problem.unit * problem.unit[:, None])
    return problem.unit[:, None] * directions / np.sqrt(strengths)


def _by_bfgs(
    problem: Problem, point: np.ndarray, errors: np.ndarray, level: float, **options: Any
) -> np.ndarray | None:
    """Run BFGS on the scale of some standard `errors`, until the slope for each is below `level`."""
    inverse = errors @ errors.T
    gtol = level / np.abs(errors).max()
    return find_map(problem, point, "BFGS", hess_inv0=(inverse + inverse.T) / 2, gtol=gtol, **options)


def _polished(problem: Problem, start: np.ndarray, found: np.ndarray) -> Optimum | None:
    """Go on from what `pm.find_MAP` has found. Give None unless that leads to a regular maximum above the start."""
    ((optimum,),) = maximise([problem], [start[None]], found[None])
    if not _is_identified(problem, optimum) or optimum.value < _value(problem, start) - BETTER:
        return None
    return optimum


def _from_nearby(problem: Problem, peak: Optimum) -> Optimum:
    """Run `pm.find_MAP` again where it lost its way: by BFGS, a standard error from the peak, on its scale.

    That must succeed if the objective there is smooth, nearly quadratic and free of rounding error.
    """
    if problem.kinked or not _is_identified(problem, peak):
        return peak
    errors = _standard_errors(problem, peak)
    point = peak.u + errors.sum(axis=1) / np.sqrt(problem.dim)
    (value,), (rounding,) = with_rounding_error(Objective([problem]).value, point[None], np.abs(errors).max(axis=1))
    if not (0.25 < peak.value - value < 1 and rounding < BETTER):
        return peak
    found = _by_bfgs(problem, point, errors, LEVEL)
    if found is None:
        return peak
    if (value := _value(problem, found)) > peak.value - POLISH:
        return _polished(problem, peak.start, found) or peak
    return replace(peak, u=found, value=value, status=STOPPED_SHORT)


def find_optimum(problem: Problem) -> Optimum:
    """Maximise one problem, which must have something free. Trial runs choose among several starts."""
    start = problem.starts[0]
    optima: list[Optimum] = []
    if len(problem.starts) > 1:
        (optima,) = maximise([problem], [problem.starts])
        best = choose(problem, optima)
        if best.status != "ok":
            return best
        start = best.start
    found = None if optima else _from_subsample(problem, start)
    if found is None:
        found = _from_start(problem, start)
    if found is not None and (polished := _polished(problem, start, found)):
        optima.insert(0, polished)
    best = choose(problem, optima or maximise([problem], [problem.starts])[0])
    if found is not None and abs(best.value - _value(problem, found)) < POLISH:
        return best
    return _from_nearby(problem, best)
