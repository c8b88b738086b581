"""Maximum likelihood and MAP."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.latent.integral import PARTIAL
from modinf_pymc._backend.mixed.builder import integrated, integrated_by
from modinf_pymc._backend.mixed.problem import MarginalProblem
from modinf_pymc._backend.problem import MAP, ML, Problem, Target
from modinf_pymc._calls import amount, choice, public
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.methods._method import Method
from modinf_pymc._inference.optimise.boundary import diagnose_optimum, diagnose_regular, without_search
from modinf_pymc._inference.optimise.covariance import NEAR_SUPREMUM
from modinf_pymc._inference.optimise.find_map import find_optimum
from modinf_pymc._inference.optimise.lasso import Lasso
from modinf_pymc._inference.optimise.maximise import Optimum
from modinf_pymc._inference.optimise.point import PointEstimate
from modinf_pymc._inference.optimise.poles import poles
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.optimise.variance_components import diagnose_variances
from modinf_pymc._inference.uncertainty.approximation import approximation
from modinf_pymc._inference.uncertainty.integration_bias import (
    integration_bias,
    wants_partial_quadrature,
    with_integration_bias,
)
from modinf_pymc._inference.uncertainty.survey import design_df
from modinf_pymc._results.estimate import Estimate, target_of
from modinf_pymc._results.fit import ModelFit
from modinf_pymc.errors import FitError, SpecError

FULL, FEW_FUNCTIONS = 0.9, 7  # the share of its degrees of freedom at which a smooth wants more, unless it has very few


def _point_problem(bound: BoundModel, target: Target) -> Problem:
    bound = integrated(bound)
    if reason := bound.builder.no_point_estimate(target.kind):
        raise SpecError(reason)
    return make_problem(bound, target)


def _diagnosed(problem: Problem, optimum: Optimum) -> PointEstimate:
    return (
        diagnose_variances(problem, optimum)
        if isinstance(problem, MarginalProblem)
        else diagnose_optimum(problem, optimum)
    )


def _loglik(problem: Problem, point: PointEstimate) -> float:
    plain = problem.target == ML and problem.dim > 0
    if plain and (not point.causes or point.status in ("unbounded", "unidentified")):
        return float(point.objective)
    # At a boundary this is the supremum itself, where the search could only come close to it.
    total = float(problem.bound.log_likelihood(point.usable[None])[0])
    if point.status == "unbounded" and not math.isfinite(total):
        return math.inf
    return float(point.objective) if plain and not abs(total - point.objective) < NEAR_SUPREMUM else total


def _with_cautions(problem: Problem, point: PointEstimate) -> PointEstimate:
    """Add what is known of other maxima, and what the family has to say of its parameters' values."""
    for note in problem.cautions() if point.status == "ok" else ():
        point = point.with_cause(note, np.full(len(point.values), note.status != "ok"))
    if not problem.bound.family.has_cautions or not np.isfinite(point.usable).all():
        return point
    for note in problem.bound.distribution(point.usable[None]).cautions():
        point = point.with_cause(note, np.ones(len(point.values), bool))
    return point


def _with_poles(problem: Problem, point: PointEstimate) -> PointEstimate:
    """Say where the prior, and so the posterior density, is infinite."""
    if problem.target.kind == "ml" or not (places := [str(pole) for pole in poles(problem.bound, point.usable)]):
        return point
    note = diagnostic("infinite_prior_density", poles=places)
    return point.with_cause(note, np.zeros(len(point.values), bool))


def _as_estimate(problem: Problem, point: PointEstimate) -> Estimate:
    point = _with_poles(problem, _with_cautions(problem, point))
    problem.check_at(point.usable)
    target, loglik, notes = problem.target, _loglik(problem, point), problem.bound.notes + point.causes
    if loglik == -np.inf and not problem.dim:
        notes += (diagnostic("impossible_data"),)
    return Estimate(
        method=target.kind,
        loglik=loglik,
        n_params=problem.dim - (problem.aliased + point.n_confounded if target == ML else 0),
        penalty="custom" if callable(target.penalty) else target.penalty,
        _penalty_function=target.penalty if callable(target.penalty) else None,
        _bound=problem.bound,
        _params=point.values,
        _cov=point.cov,
        _point=point.usable,
        _diagnostics=notes,
    )


def _with_room_to_bend(fit: Estimate) -> Estimate:
    """Say where a smooth has used up its basis."""
    if not fit._bound.plan.has_smooths or not fit._knows_its_uncertainty:
        return fit
    sizes = {own.label: len(own.names[0]) + 1 for own in fit._bound.builder.design.layout.processes}  # type: ignore[attr-defined]
    full = [name for name, edf in fit.edf.items() if edf > FULL * sizes[name] and sizes[name] > FEW_FUNCTIONS]
    return replace(fit, _diagnostics=(*fit._diagnostics, diagnostic("small_basis", terms=full))) if full else fit


def _with_design_errors(fit: Estimate) -> Estimate:
    """Put the covariance over a survey's samples in the place of the inverse information."""
    if not (fit._bound.plan.sampling and fit._knows_its_uncertainty and fit._bound.names):
        return fit
    if design_df(fit._bound) < 1:
        raise FitError("The design has too few sampling units for so many coefficients. Use fewer terms.")
    near = approximation(fit)
    root = near.problem.jacobian(near.u) @ near.factor
    return replace(fit, _cov=np.where(np.isnan(fit._cov), np.nan, root @ root.T))


def _with_sound_integral(fit: Estimate) -> Estimate:
    """Where the error of the integral over latent variables moves the estimate, fit again by a finer one, or say so."""
    builder = fit._bound.builder
    fit = _with_design_errors(_with_room_to_bend(fit))
    if builder.integration in (None, "exact") or not fit._knows_its_uncertainty:
        return fit
    bias = integration_bias(fit)
    if builder.method is None and wants_partial_quadrature(fit, bias):
        return estimate(integrated_by(fit._bound, method=PARTIAL), target_of(fit))
    return with_integration_bias(fit, bias, was_asked_for=builder.method == "laplace")


def _by_lasso(bound: BoundModel, target: Target) -> Estimate:
    lasso, penalty = Lasso(bound), cast(float, target.penalty)
    (point,) = lasso.path([penalty], target.l1_ratio)
    if target.l1_ratio == 1 and (tied := lasso.tied(point.values)):
        point = replace(point, causes=(*point.causes, diagnostic("lasso_not_unique", parameters=tied)))
    return Estimate(
        method="ml",
        loglik=float(point.objective),
        n_params=lasso.problem.dim - int((point.values[lasso.places] == 0).sum()),
        penalty=penalty,
        l1_ratio=target.l1_ratio,
        _bound=bound,
        _params=point.values,
        _cov=np.array(point.cov),
        _point=point.values,
        _diagnostics=bound.notes + point.causes,
    )


def estimate(bound: BoundModel, target: Target) -> Estimate:
    """Estimate one bound model, by `pm.find_MAP` unless it has an L1 penalty."""
    if target.l1_ratio:
        return _by_lasso(bound, target)
    problem = _point_problem(bound, target)
    return _with_sound_integral(
        _as_estimate(problem, without_search(problem) or _diagnosed(problem, find_optimum(problem)))
    )


def _values_for(bound: BoundModel, fit: ModelFit | None) -> np.ndarray | None:
    """Give a regular estimate's values, if it has the parameters of this model."""
    is_usable = isinstance(fit, Estimate) and fit.status == "ok" and fit._bound.names == bound.names
    return cast(Estimate, fit)._point if is_usable else None


def estimates(
    bounds: Sequence[BoundModel], target: Target, earlier: Sequence[ModelFit | None] | None = None
) -> list[Estimate]:
    """Estimate many bound models together, by `refit`. Each search may set out from an `earlier` fit."""
    if target.l1_ratio:
        return [_by_lasso(bound, target) for bound in bounds]
    near = [_values_for(*pair) for pair in zip(bounds, earlier, strict=True)] if earlier and any(earlier) else None
    return fitted([_point_problem(bound, target) for bound in bounds], near)


def fitted(problems: Sequence[Problem], near: Sequence[np.ndarray | None] | None = None) -> list[Estimate]:
    """Do the same for problems that are already made."""
    points = [without_search(problem) for problem in problems]
    searched = [problem for problem, point in zip(problems, points, strict=True) if point is None]
    optima = refit(searched, near=near and [own for own, point in zip(near, points, strict=True) if point is None])
    found = (
        plain or _diagnosed(problem, optimum)
        for problem, optimum, plain in zip(searched, optima, diagnose_regular(searched, optima), strict=True)
    )
    fits = [_as_estimate(problem, point or next(found)) for problem, point in zip(problems, points, strict=True)]
    return [_with_sound_integral(fit) for fit in fits]


def maximising(target: Target) -> Method:
    """Make the method for ML, perhaps with a penalty, or for MAP."""
    return Method(
        target.kind,
        lambda bound, options, seed: estimate(bound, target),
        lambda bounds, earlier=None: estimates(bounds, target, earlier),
    )


METHODS = [maximising(ML), maximising(MAP)]


def _method(integration: Any) -> str | None:
    return None if choice(integration, "integration", ("auto", "laplace")) == "auto" else "laplace"


def ml_target(penalty: Any, l1_ratio: Any = 0.0) -> Target:
    """Check a penalty."""
    if (ratio := amount(l1_ratio, "l1_ratio")) > 1:
        raise SpecError(f"l1_ratio must be from 0, for ridge, to 1, for the lasso, not {l1_ratio!r}.")
    if penalty is None or callable(penalty):
        if ratio:
            raise SpecError("l1_ratio needs a number as the penalty. tune_penalty chooses one.")
        return Target("ml", penalty)
    return Target("ml", size, ratio) if (size := amount(penalty, "penalty")) else ML


@public
def fit_ml(
    model: Any,
    data: Any = None,
    *,
    penalty: float | Callable[[dict[str, Any]], Any] | None = None,
    l1_ratio: float = 0.0,
    reml: bool = False,
    integration: str = "auto",
    missing: str = "error",
) -> Estimate:
    """Find the maximum-likelihood estimate. Priors are ignored, and any latent variables are integrated out.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    penalty : float or callable, optional
        γ in the L2 penalty γ/2 ‖θ‖², on the user's scale and not scaled by n. It covers every free parameter, or in
        a regression every coefficient but intercepts. A function gets a dict of PyTensor parameters by name, and
        returns the amount to take off the log-likelihood.
    l1_ratio : float
        r in the elastic net's penalty γ (r ‖β‖₁ + (1 − r) ‖β‖² / 2), for a regression. 1 is the lasso. Zeros are exact,
        and there are no standard errors.
    reml : bool
        For a normal model with group effects, smooths or an autoregression: maximise the restricted likelihood, which
        allows for the coefficients' having been estimated, and so gives less biased standard deviations.
    integration : {"auto", "laplace"}
        How to integrate latent variables out where that cannot be done exactly. ``auto`` uses adaptive quadrature where
        it can. ``laplace`` gives the numbers of R's lme4.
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
    target = ml_target(penalty, l1_ratio)
    if not isinstance(reml, bool | np.bool_):
        raise SpecError(f"reml must be True or False, not {reml!r}.")
    if reml and target.penalty:
        raise SpecError("REML integrates the coefficients out under no penalty. Give reml or penalty, not both.")
    return estimate(integrated(bind(model, data, missing), restricted=bool(reml), method=_method(integration)), target)


@public
def fit_map(model: Any, data: Any = None, *, integration: str = "auto", missing: str = "error") -> Estimate:
    """Find the posterior mode, in the parameters that the priors are written in. Latent variables are integrated out.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    integration : {"auto", "laplace"}
        As in `fit_ml`.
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
    return estimate(integrated(bind(model, data, missing), method=_method(integration)), MAP)
