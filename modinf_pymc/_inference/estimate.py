"""Maximum likelihood and MAP."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.problem import MAP, ML, Goal, Problem, make_problem
from modinf_pymc._calls import amount, public
from modinf_pymc._data.base import BoundModel
from modinf_pymc._inference.point import Point, find_points
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import SpecError


def point_problem(bound: BoundModel, goal: Goal) -> Problem:
    """Prepare a model for ML or MAP, which it must suit."""
    if reason := bound.no_point_estimate(goal.kind):
        raise SpecError(reason)
    return make_problem(bound, goal)


def _loglik(problem: Problem, point: Point) -> float:
    bound, plain = problem.bound, problem.goal == ML
    regular = point.status == "ok" and not point.notes and problem.dim > 0
    if plain and (regular or point.status in ("unbounded", "unidentified")):
        return float(point.objective)
    # At a boundary this is the supremum itself, where the search could only come close to it.
    total = float(sum(terms[0] @ bound.counts[index] for index, terms in bound.pointwise(point.usable[None])))
    if point.status == "unbounded":
        return math.inf if not math.isfinite(total) else total
    return float(point.objective) if plain and problem.dim and not abs(total - point.objective) < 1e-4 else total


def estimates(bounds: Sequence[BoundModel], goal: Goal, *, search: bool = True) -> list[Estimate]:
    """Estimate each bound model, stacking those that share a structure."""
    problems = [point_problem(bound, goal) for bound in bounds]
    return [as_estimate(*pair) for pair in zip(problems, find_points(problems, search=search), strict=True)]


def as_estimate(problem: Problem, point: Point) -> Estimate:
    """Complete a point."""
    goal, loglik = problem.goal, _loglik(problem, point)
    impossible = ("The fixed parameters give the data probability 0.",) * bool(loglik == -np.inf and not problem.dim)
    return Estimate(
        method=goal.kind,
        status=point.status,
        loglik=loglik,
        n_params=problem.dim - (problem.aliased if goal == ML else 0),
        penalty="custom" if callable(goal.penalty) else goal.penalty,
        _bound=problem.bound,
        _params=point.values,
        _cov=point.cov,
        _point=point.usable,
        _notes=problem.bound.notes + point.notes + impossible,
    )


def ml_goal(penalty: Any) -> Goal:
    """Check a penalty."""
    return Goal("ml", penalty if penalty is None or callable(penalty) else amount(penalty, "penalty") or None)


@public
def fit_ml(
    model: Model | CustomModel,
    data: Any,
    *,
    penalty: float | Callable[[dict[str, Any]], Any] | None = None,
    missing: str = "error",
) -> Estimate:
    """Find the maximum-likelihood estimate. Priors are ignored.

    Parameters
    ----------
    model : Model or CustomModel
        The spec.
    data : sequence or table
        The observations.
    penalty : float or callable, optional
        γ in the L2 penalty γ/2 ‖θ‖², on the user's scale and not scaled by n. It covers every free parameter, or in
        a regression every coefficient but intercepts. A function gets a dict of PyTensor parameters by name, and
        returns the amount to take off the log-likelihood.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    Estimate
        Every status but ``ok`` also raises a `ModinfWarning`.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("normal", "y ~ x"), {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
    >>> fit.params.round(4).to_dict()
    {'Intercept': 1.4, 'x': 0.8, 'sigma': 0.8485}
    """
    goal = ml_goal(penalty)
    return estimates([bind(model, data, missing)], goal)[0]


@public
def fit_map(model: Model | CustomModel, data: Any, *, missing: str = "error") -> Estimate:
    """Find the posterior mode, in the parameters that the priors are written in.

    Parameters
    ----------
    model : Model or CustomModel
        The spec.
    data : sequence or table
        The observations.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    Estimate
        Its standard errors come from the curvature of the log posterior.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> round(float(mi.fit_map(coin, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]).params["p"]) * 13, 6)
    8.0
    """
    return estimates([bind(model, data, missing)], MAP)[0]
