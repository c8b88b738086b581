"""Read an optimum on the user's scale: estimates, their covariance, and what must be said about them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._data.design import is_mixture
from modinf_pymc._inference.optimise import Optimum, covariance, optimise
from modinf_pymc._results.base import listed

_FLAT = 1e-6  # information, in natural units, below which the data says nothing about a direction


@dataclass(frozen=True)
class Point:
    """An estimate without its trimmings. `usable` is finite where a coefficient in `values` is infinite."""

    values: np.ndarray
    usable: np.ndarray
    cov: np.ndarray
    objective: float
    status: str = "ok"
    notes: tuple[str, ...] = ()


def _without_errors(values: np.ndarray, objective: float, status: str, note: str) -> Point:
    return Point(values, values, np.full((len(values),) * 2, np.nan), objective, status, (note,))


def _objective_name(problem: Problem) -> str:
    return (
        "posterior density"
        if problem.goal.kind != "ml"
        else "penalised likelihood"
        if problem.goal.penalty
        else "likelihood"
    )


def _assignments(problem: Problem, values: np.ndarray, mask: np.ndarray) -> str:
    return listed(
        [f"{name} = {value:g}" for name, value, own in zip(problem.bound.names, values, mask, strict=True) if own]
    )


def _unbounded(problem: Problem, values: np.ndarray, moving: np.ndarray) -> Point:
    mixture = is_mixture(problem.bound)
    cause = (
        "A component has collapsed onto single values: try fewer components, or"
        if mixture
        else ("The model fits the data exactly, or a prior is infinite there. Fix that parameter, or")
    )
    note = (
        f"The {_objective_name(problem)} is unbounded: it grows without limit toward "
        f"{_assignments(problem, values, moving) or 'the edge of the support'}. "
        f"{cause} give it a prior that is 0 at that edge."
    )
    return _without_errors(values, math.inf, "unbounded", note)


def _irregular(problem: Problem, optimum: Optimum, values: np.ndarray, jacobian: np.ndarray) -> Point:
    """Find which parameters run to an edge or are not determined, and give the covariance of the others."""
    unit, names = problem.unit, np.array(problem.bound.names)
    strengths, directions = np.linalg.eigh(optimum.information * unit * unit[:, None])
    flat = strengths < max(_FLAT, 1e-13 * strengths[-1])
    flat[0] = True
    slopes = jacobian * unit
    pointers = slopes / np.abs(slopes).max(axis=1, keepdims=True)
    loose = ~(np.abs(pointers @ directions[:, flat]).max(axis=1) < 1e-5) | np.isin(
        names, problem.collinear * (problem.goal == ML)
    )
    firm = slopes @ directions[:, ~flat]
    cov = np.where(loose | loose[:, None], np.nan, (firm / strengths[~flat]) @ firm.T)
    if optimum.status == "unidentified":
        note = (
            f"Several values of {listed(list(names[loose]))} fit equally well, as when columns are collinear. "
            "The estimates shown are one choice among them, and have no standard errors. "
            "Drop a term, fix a parameter, or add a prior."
        )
        return Point(values, values, cov, optimum.value, "unidentified", (note,))
    travel = (optimum.u - optimum.start) / unit
    travel = (
        travel * (np.abs(travel) > 20)
        if optimum.status == "unbounded"
        else directions[:, flat] @ (travel @ directions[:, flat])
    )
    low, high = problem.supports(optimum.u)
    # A value that has already rounded to its bound has no slope left to show the way.
    drift = np.where(values >= high, np.inf, np.where(values <= low, -np.inf, np.nan_to_num(pointers @ travel)))
    moving = np.abs(drift) > 0.02 * np.abs(travel).max()
    limit = np.where(moving, np.where(drift > 0, high, low), values)
    if problem.goal == ML and (known := problem.point_mass()):
        limit = np.array([known.get(name, value) for name, value in zip(names, limit, strict=True)])
        moving |= np.isin(names, list(known))
    if optimum.status == "unbounded":
        return _unbounded(problem, limit, moving)
    where, infinite = _assignments(problem, limit, moving), moving & np.isinf(low) & np.isinf(high)
    usable = np.where(infinite, values, limit)
    if moving.any() and all(
        value in problem.limits.get(name, ()) for name, value in zip(names[moving], limit[moving], strict=True)
    ):
        note = (
            f"The data's extremes set {where}. The usual standard errors do not hold for such an estimate, "
            "so they are NaN."
        )
        return Point(limit, usable, cov, optimum.value, "ok", (note,))
    note = f"The {_objective_name(problem)} is highest at the boundary, {where or 'far out'}. "
    if infinite.any():
        note += (
            f"This is separation on {listed(list(names[infinite]))}: some rows are predicted perfectly. "
            "A penalty or a prior gives finite estimates. "
        )
    return Point(
        limit,
        usable,
        cov,
        optimum.value,
        "boundary",
        (f"{note}{listed(list(names[loose]))} can have no standard error.",),
    )


def read_optimum(problem: Problem, optimum: Optimum) -> Point:
    """Turn an optimum into estimates."""
    values, jacobian = problem.constrain(optimum.u), problem.jacobian(optimum.u)
    if collapsed := problem.collapsed(values):
        mask = np.isin(problem.bound.names, collapsed)
        # A shape that was already this large at the start comes from the data, and did not run away.
        sharp = (problem.constrain(optimum.start)[mask] > 1e6).all() and (values[mask] > 1e9).all()
        too_sharp = sharp and not problem.fits_exactly and not is_mixture(problem.bound)
        if not too_sharp:
            return _unbounded(problem, np.where(mask, np.where(values > 1e9, np.inf, 0.0), values), mask)
        optimum = replace(optimum, status="not_converged")
    if optimum.status == "not_converged":
        reason = (
            f"{listed(collapsed)} is too large for double precision: the data barely varies for its size. "
            "Try the normal family"
            if collapsed
            else f"the {_objective_name(problem)} is not finite at any start. Check the fixed values, "
            "priors and link against the data"
            if not np.isfinite(optimum.value)
            else "the last point is not a maximum. Try the default link, a simpler model, or a prior"
        )
        note = f"The search did not converge, so these numbers cannot be trusted: {reason}."
        return _without_errors(values, optimum.value, "not_converged", note)
    if optimum.status != "ok":
        return _irregular(problem, optimum, values, jacobian)
    if (
        problem.kinked
        and not (np.linalg.eigvalsh(optimum.information * problem.unit * problem.unit[:, None]) > 1e-10).all()
    ):
        note = (
            "The estimate rests on a kink of the prior or penalty, with no curvature from the data, "
            "so it has no standard errors."
        )
        return _without_errors(values, optimum.value, "ok", note)
    return Point(values, values, jacobian @ covariance(optimum.information) @ jacobian.T, optimum.value)


def _without_search(problem: Problem) -> Point | None:
    if not problem.dim:
        values = problem.constrain(np.empty(0))
        return Point(values, values, np.zeros((len(values),) * 2), math.nan)
    if (limit := problem.degenerate()) is not None:
        return _unbounded(problem, limit, limit != problem.constrain(problem.starts[0]))
    return None


def find_points(problems: Sequence[Problem], *, search: bool = True) -> list[Point]:
    """Estimate each problem, stacking those that share a structure."""
    points = [_without_search(problem) for problem in problems]
    optima = iter(
        optimise([item for item, point in zip(problems, points, strict=True) if point is None], search=search)
    )
    return [point or read_optimum(problem, next(optima)) for problem, point in zip(problems, points, strict=True)]
