"""Judge the claims that are numbers: the likelihood, estimates, moments and the evidence."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, POSTERIOR
from modinf_pymc._derivation.language.forms import by_position, evaluate, locate, number
from modinf_pymc._derivation.language.names import derived, shown_point, simplexes, unclaimed, vectors
from modinf_pymc._derivation.outcome import (
    DENSITY,
    TOLERANCE,
    ClaimError,
    FormError,
    ImpreciseError,
    Outcome,
    UndefinedError,
    by_name,
    compare,
    log_size,
    size_of,
    worst,
)
from modinf_pymc._derivation.reference.draws import Draws
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._derivation.reference.truth import Truth, log_density, log_evidence
from modinf_pymc._results.estimate import Estimate

_OBJECTIVES = {"ml": "likelihood", "map": "posterior density"}


def likelihood_at_points(
    form: Any, truth: Truth, count: int
) -> tuple[Truth, np.ndarray, np.ndarray, np.ndarray, np.ndarray, str]:
    """Give the case, some points, the claimed and true log-likelihoods there, the rounding error and the method.

    Any group effects are integrated out, unless the claim reads them.
    """
    if _reads_effects(form, truth):
        points, method = truth.points_for(POSTERIOR, count), f"{DENSITY}, given the effects"
        true = truth.bound.log_likelihood(points)
        noise = 1e-13 * np.abs(true)
    else:
        method = DENSITY if truth.marginal is truth else f"{DENSITY}, effects integrated out"
        truth = truth.marginal
        points = truth.points_for(ML, count)
        true, noise = log_density(truth.problem(ML), points)
    if not (kept := np.isfinite(true + noise)).any():
        raise UndefinedError("the data has probability 0 at every value that was tried")
    claimed = np.array([number(truth.claim_at(form, point)) for point in points[kept]])
    return truth, points[kept], claimed, true[kept], noise[kept], method


def _reads_effects(form: Any, truth: Truth) -> bool:
    """Tell whether a claim changes with the group effects. A function may read them from ``params``."""
    if not truth.bound.layout.latent:
        return False
    point = truth.points_for(POSTERIOR, truth.effort.points)[0]
    moved = point.copy()
    moved[vectors(truth.bound)["effects"]] *= 0.5
    return number(truth.claim_at(form, point)) != number(truth.claim_at(form, moved))


def judge_loglik(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log-likelihood at several parameter values."""
    truth, points, claimed, true, noise, method = likelihood_at_points(form, truth, truth.effort.points)
    size = log_size(true)
    outcome, i = compare(claimed, true, size, noise, method=method, precise=bool((noise < Grid.enough * size).any()))
    return replace(outcome, at=shown_point(truth.bound, points[i], truth.scope))


def judge_gradient(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log-likelihood's derivatives by the user's parameters."""
    problem, bound, own = truth.problem(ML), truth.bound, truth.bound.layout.primary
    points = truth.points_for(ML, truth.effort.points)
    u, stack, outcomes = problem.unconstrain(points), Objective([problem]), []
    slopes = stack.gradient(u)[1]
    if problem.kinked:  # a rounded point can sit on a data value, where the slope jumps
        nudge = 1e-9 * problem.unit * np.sqrt(np.arange(2, problem.dim + 2))
        jump = np.abs(stack.gradient(u + nudge)[1] - stack.gradient(u - nudge)[1])
        slopes[~(jump <= 1e-6 * (np.abs(slopes) + 1 / problem.unit)).all(axis=1)] = np.nan
    for point, at, slope in zip(points, u, slopes, strict=True):
        jacobian = problem.jacobian(at)
        steps = np.linalg.norm(jacobian * problem.unit, axis=1)
        if not np.isfinite(slope).all() or not np.isfinite(1 / steps[own]).all():
            continue  # on a kink
        true = np.full(len(point), np.nan)
        scaled = jacobian[own] * problem.unit / steps[own, None]
        true[own] = np.linalg.lstsq(scaled.T, slope * problem.unit, rcond=1e-14)[0] / steps[own]
        for i, (j, power) in derived(bound).items():
            true[i] = true[j] * point[j] / (power * point[i])
        places, claimed = by_position(truth.claim_at(form, point), bound)
        given = dict(zip(places, claimed, strict=True))
        for shares in simplexes(bound):
            # Shares add up to 1, so their gradient is defined only up to a constant. Leaving the last share out
            # makes it 1 less the others.
            last = given.get(shares[-1], 0.0)
            true[shares] += (last if math.isfinite(last) else 0.0) - true[shares[-1]]
        size = np.abs(true) + 1e-3 * math.sqrt(bound.n_obs) / steps
        if simplexes(bound):
            size = np.maximum(size, 1e-6 * np.nanmax(size))
        names = [bound.names[i] for i in places]
        outcome, _ = compare(claimed, true[places], size[places], 0.0, method="compiled gradient", names=names)
        outcomes.append(replace(outcome, at=shown_point(bound, point, truth.scope), unchecked=unclaimed(bound, places)))
    if not outcomes:
        raise UndefinedError("the log-likelihood has no derivative at the values that were tried")
    return worst(outcomes)


def _outside(truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray) -> tuple[str, bool]:
    """Say which claimed value lies outside its support, if any, and whether one lies on a bound."""
    problem = truth.problem(truth.target(kind))
    low, high = (end[places] for end in problem.supports(problem.starts[0]))
    near = 1e-9 * truth.natural(problem.target)[places]
    on_boundary = bool(((np.abs(claimed - low) <= near) | (np.abs(claimed - high) <= near)).any())
    priors = truth.bound.builder.parsed_priors.values()
    moving = kind != "ml" and any(end.names for prior in priors for end in prior.bounds())
    for i in np.flatnonzero(((claimed < low - near) | (claimed > high + near)) & (not moving)):
        name = truth.bound.names[places[i]]
        return f"{name} = {claimed[i]:.6g} lies outside the support, {low[i]:g} to {high[i]:g}", on_boundary
    return "", on_boundary


def _gain(truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray) -> float:
    """Give the objective at the claimed values, less that at the estimate."""
    problem, best = truth.problem(truth.target(kind)), truth.estimate(kind)._point
    point = best.copy()
    point[places] = claimed
    for i, (source, power) in derived(truth.bound).items():
        if i in places:
            point[source] = point[i] ** (1 / power)
    u = problem.unconstrain(np.array([point, best]))
    if not np.allclose(problem.constrain(u[0])[places], claimed, 1e-9, 1e-9 * truth.natural(problem.target)[places]):
        return -math.inf
    values = Objective([problem]).value(u)
    return float(np.nan_to_num(values[0] - values[1], nan=-np.inf))


def _has_maximum(estimate: Estimate) -> bool:
    return estimate.status in ("ok", "boundary") and bool(np.isfinite(estimate.params).all())


def _no_maximum(estimate: Estimate) -> UndefinedError:
    if estimate.status == "unbounded":
        return UndefinedError(f"the {_OBJECTIVES[estimate.method]} is unbounded")
    if estimate.status == "unidentified":
        return UndefinedError("several values fit equally well")
    return UndefinedError("the maximum lies at infinity")


def _ties(truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray, spread: np.ndarray) -> bool:
    """Tell whether values that differ from the estimate maximise the objective just as well."""
    estimate, problem, n = truth.estimate(kind), truth.problem(truth.target(kind)), truth.bound.n_obs
    gain, true = _gain(truth, kind, places, claimed), estimate.params.to_numpy()[places]
    if gain > 1e-6 * n:
        raise ImpreciseError(f"the claim has a higher {_OBJECTIVES[kind]} than the maximum that the search found")
    # Near a smooth maximum the objective is too flat to judge by, so a tie counts only where it can be a real one.
    distance = np.abs(claimed - true)
    off = ~(distance <= TOLERANCE * size_of(np.where(np.isfinite(true), true, 0.0), spread))
    unbounded = np.isinf(problem.supports(problem.starts[0])[0][places])
    may_tie = not _has_maximum(estimate) or (problem.kinked and unbounded[off].all()) or (distance > 0.1 * spread).any()
    return bool(may_tie and gain > (-1e-11 * n if np.isfinite(true).all() else -1e-6))


def _judge_mismatch(
    outcome: Outcome, truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray, spread: np.ndarray
) -> Outcome:
    """Decide what it means that a claim differs from the estimate."""
    estimate = truth.estimate(kind)
    outside, on_boundary = _outside(truth, kind, places, claimed)
    if estimate.status == "unbounded":
        if kind == "ml" or (on_boundary and not outside):
            raise _no_maximum(estimate)
        limit = ", ".join(f"{name} = {value:g}" for name, value in estimate.params.items())
        why = f"there is no mode, since the {_OBJECTIVES[kind]} grows without limit toward {limit}"
        return replace(outcome, reason="unbounded", why=f"{outside}; {why}" if outside else why)
    if outside:
        return replace(outcome, reason="outside", why=outside)
    if outcome.reason == "nan":
        return outcome
    if _ties(truth, kind, places, claimed, spread):
        return replace(outcome, verdict="pass", reason="", error=0.0, pairs=outcome.pairs[:, [0, 0]])
    if estimate.status == "unidentified" and outcome.unchecked:
        raise _no_maximum(estimate)
    if estimate.status == "boundary":
        return replace(outcome, why="the value is wrong, here with the maximum on the boundary")
    return outcome


def judge_estimate(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare a maximiser. Where there are several, any will do; where there is none, nor can a formula be one."""
    estimate, bound = truth.estimate(kind), truth.bound
    if estimate.status == "not_converged":
        raise ImpreciseError("the search for the maximum did not converge")
    try:
        places, claimed = by_position(evaluate(form, truth.scope), bound)
    except ClaimError:
        if _has_maximum(estimate):
            raise
        raise _no_maximum(estimate) from None
    true, stderr = estimate.params.to_numpy()[places], estimate.stderr.to_numpy()[places]
    natural = truth.natural(truth.target(kind))[places]
    spread = np.fmin(stderr, natural) if estimate.status == "ok" else natural / math.sqrt(bound.n_obs)
    size = size_of(np.where(np.isfinite(true), true, 0.0), spread)
    outcome, _ = compare(claimed, true, size, 0.0, method="Newton", names=[bound.names[i] for i in places])
    outcome = replace(outcome, unchecked=unclaimed(bound, places))
    if outcome.verdict == "pass":
        return outcome
    if not _has_maximum(estimate) and not np.isfinite(claimed).all():
        raise _no_maximum(estimate)
    return _judge_mismatch(outcome, truth, kind, places, claimed, spread)


def _without_covariances(value: Any, *, is_entry: bool = False) -> Any:
    """Refuse a matrix, or a dict of its rows, where each parameter's variance is wanted."""
    if isinstance(value, Mapping) and not is_entry:
        return {name: _without_covariances(item, is_entry=True) for name, item in value.items()}
    if isinstance(value, Mapping) or (np.ndim(value) == 2 and min(np.shape(value)) > 1):
        raise FormError(
            "The claim 'variance' gives a covariance matrix, but it takes each parameter's variance. Give the "
            "diagonal, as in diag(...), or check the whole matrix with the claim 'cov'."
        )
    return value


def judge_moment(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the posterior mean or variance."""
    posterior, bound = truth.posterior, truth.bound
    every, slack = posterior.moments(1 if kind == "mean" else 2)
    undefined = UndefinedError(f"the posterior {kind} does not exist")
    try:
        value = evaluate(form, truth.scope)
        places, claimed = by_position(_without_covariances(value) if kind == "variance" else value, bound)
    except ClaimError:
        meant = [i for key in form for i in locate(key, bound)] if isinstance(form, dict) else bound.layout.primary
        if np.isnan(every[meant]).any():
            raise undefined from None
        raise
    exists = ~np.isnan(every[places])
    if (absent := ~exists & np.isfinite(claimed)).any():
        names, i = [bound.names[i] for i in places], int(absent.argmax())
        why = f"the posterior {kind} of {names[i]} does not exist: its integral diverges"
        shown = by_name(names, claimed), by_name(names, np.nan_to_num(every[places], nan=np.inf))
        pairs = np.array([[claimed[i], np.inf]])
        return Outcome("fail", "diverges", why, posterior.method, math.inf, TOLERANCE, *shown, names[i], pairs)
    if not exists.any():
        raise undefined
    outcome = _compare_moments(truth, kind, places[exists], claimed[exists], every, slack)
    return replace(outcome, unchecked=unclaimed(bound, places))


def _compare_moments(
    truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray, every: np.ndarray, slack: np.ndarray
) -> Outcome:
    """Compare moments that exist. `every` and `slack` hold the true ones of all numbers, and their errors."""
    posterior, names = truth.posterior, [truth.bound.names[i] for i in places]
    true, slack, spread = every[places], slack[places], posterior.spread[places]
    size = true if kind == "variance" else size_of(true, spread)
    yardstick = spread if kind == "mean" and isinstance(posterior, Draws) else size
    precise = bool((slack <= posterior.enough * yardstick).all())
    outcome, _ = compare(claimed, true, size, slack, method=posterior.method, precise=precise, names=names)
    if outcome.reason != "value":
        return outcome
    if kind == "variance" and (claimed < 0).any():
        return replace(outcome, reason="outside", why="a variance cannot be negative")
    if kind == "mean" and (outside := _outside(truth, kind, places, claimed)[0]):
        return replace(outcome, reason="outside", why=outside)
    return outcome


def is_closed_form_mean(form: Any, truth: Truth) -> bool:
    """Tell whether the posterior has a closed form, and a claim gives its mean."""
    if (solution := truth.bound.builder.closed_form()) is None:
        return False
    places, claimed = by_position(evaluate(form, truth.scope), truth.bound)
    means = [solution.marginal(truth.bound.names[i]).mean() for i in places]
    return bool(np.allclose(claimed, means, rtol=TOLERANCE, atol=0))


def judge_evidence(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log of the marginal likelihood."""
    truth.require_proper("the evidence")
    problem, posterior = truth.problem(POSTERIOR), truth.posterior_if_free
    true, slack = log_evidence(problem, posterior)
    size, claimed = log_size(np.array([true])), np.array([number(evaluate(form, truth.scope))])
    if isinstance(posterior, Draws):
        method, precise = "bridge sampling", slack <= Draws.enough
    else:
        method, precise = Grid.method if posterior else DENSITY, slack <= Grid.enough * size[0]
    return compare(claimed, np.array([true]), size, slack, method=method, precise=bool(precise))[0]
