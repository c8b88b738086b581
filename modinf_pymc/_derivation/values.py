"""Judge the claims that are numbers: the likelihood, estimates, moments, the evidence and the predictive."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, make_problem
from modinf_pymc._backend.stack import Stack
from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.design import Design
from modinf_pymc._derivation.cases import within
from modinf_pymc._derivation.claims import by_position, evaluate, guarded, is_distribution, locate, number
from modinf_pymc._derivation.draws import Draws
from modinf_pymc._derivation.names import new_names, parameter_names, primary, shown_point
from modinf_pymc._derivation.outcome import (
    ClaimError,
    ImpreciseError,
    Outcome,
    UndefinedError,
    by_name,
    compare,
    log_size,
    size_of,
)
from modinf_pymc._derivation.quadrature import Grid
from modinf_pymc._derivation.simulate import draw_response, extended
from modinf_pymc._derivation.truth import GOALS, Truth, integrate, log_density, log_evidence
from modinf_pymc._results.estimate import point_of
from modinf_pymc.errors import DataError

DENSITY = "compiled density"


def worst(outcomes: list[Outcome]) -> Outcome:
    """Give the first failure, or else the outcome that came nearest to one."""
    rank = {"fail": 2, "undecided": 1, "pass": 0}
    return max(outcomes, key=lambda o: (rank[o.verdict], 0 if o.verdict == "fail" else o.error / o.tolerance))


def _at_point(form: Any, truth: Truth, point: np.ndarray) -> Any:
    try:
        return evaluate(form, truth.scope | parameter_names(truth.bound, point, truth.scope))
    except ClaimError as error:
        raise ClaimError(error.args[0], shown_point(truth.bound, point, truth.scope)) from error


def _names(bound: BoundModel, places: np.ndarray) -> tuple[list[str], tuple[str, ...]]:
    """Name the numbers that are claimed, and the free ones that are not."""
    names = [bound.names[i] for i in places]
    derived = bound.layout.derived if isinstance(bound, Design) else {}
    covered = {*names, *(derived[name][0] for name in names if name in derived)}
    return names, tuple(name for i in primary(bound) if (name := bound.names[i]) not in covered)


def judge_loglik(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log-likelihood at several parameter values."""
    true, noise = log_density(truth.problem(ML), truth.points)
    if not (kept := np.isfinite(true + noise)).any():
        raise UndefinedError("the data has probability 0 at every value that was tried")
    points, true, noise = truth.points[kept], true[kept], noise[kept]
    claimed, size = np.array([number(_at_point(form, truth, point)) for point in points]), log_size(true)
    outcome, i = compare(claimed, true, size, noise, method=DENSITY, precise=bool((noise < Grid.enough * size).any()))
    return replace(outcome, at=shown_point(truth.bound, points[i], truth.scope))


def _simplexes(bound: BoundModel) -> list[list[int]]:
    items = bound.layout.free.values() if isinstance(bound, Design) else ()
    return [[bound.names.index(name) for name in item.entries] for item in items if item.support == "simplex"]


def judge_gradient(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log-likelihood's derivatives by the user's parameters."""
    problem, bound, own = truth.problem(ML), truth.bound, primary(truth.bound)
    u, stack, outcomes = problem.unconstrain(truth.points), Stack([problem]), []
    slopes = stack.gradient(u)[1]
    if problem.kinked:  # a rounded point can sit on a data value, where the slope jumps
        nudge = 1e-9 * problem.unit * np.sqrt(np.arange(2, problem.dim + 2))
        jump = np.abs(stack.gradient(u + nudge)[1] - stack.gradient(u - nudge)[1])
        slopes[~(jump <= 1e-6 * (np.abs(slopes) + 1 / problem.unit)).all(axis=1)] = np.nan
    for point, at, slope in zip(truth.points, u, slopes, strict=True):
        jacobian = problem.jacobian(at)
        steps = np.linalg.norm(jacobian * problem.unit, axis=1)
        if not np.isfinite(slope).all() or not np.isfinite(1 / steps[own]).all():
            continue  # on a kink
        true = np.full(len(point), np.nan)
        scaled = jacobian[own] * problem.unit / steps[own, None]
        true[own] = np.linalg.lstsq(scaled.T, slope * problem.unit, rcond=1e-14)[0] / steps[own]
        for name, (source, power) in bound.layout.derived.items() if isinstance(bound, Design) else ():
            i, j = bound.names.index(name), bound.names.index(source)
            true[i] = true[j] * point[j] / (power * point[i])
        places, claimed = by_position(_at_point(form, truth, point), bound)
        given = dict(zip(places, claimed, strict=True))
        for shares in _simplexes(bound):
            # Shares add up to 1, so their gradient is defined only up to a constant. Leaving the last share out
            # makes it 1 less the others.
            last = given.get(shares[-1], 0.0)
            true[shares] += (last if math.isfinite(last) else 0.0) - true[shares[-1]]
        size = np.abs(true) + 1e-3 * math.sqrt(bound.n_obs) / steps
        if _simplexes(bound):
            size = np.maximum(size, 1e-6 * np.nanmax(size))
        names, unchecked = _names(bound, places)
        outcome, _ = compare(claimed, true[places], size[places], 0.0, method="compiled gradient", names=names)
        outcomes.append(replace(outcome, at=shown_point(bound, point, truth.scope), unchecked=unchecked))
    if not outcomes:
        raise UndefinedError("the log-likelihood has no derivative at the values that were tried")
    return worst(outcomes)


def _outside(truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray) -> tuple[str, bool]:
    """Say which claimed value lies outside its support, if any, and whether one lies on an edge."""
    problem = truth.problem(GOALS.get(kind, MAP))
    low, high = (end[places] for end in problem.supports(problem.starts[0]))
    near = 1e-9 * truth.natural(problem.goal)[places]
    on_edge = bool(((np.abs(claimed - low) <= near) | (np.abs(claimed - high) <= near)).any())
    moving = (
        isinstance(truth.bound, Design)
        and kind != "ml"
        and any(end.names for prior in truth.bound.priors.values() for end in prior.bounds())
    )
    for i in np.flatnonzero(((claimed < low - near) | (claimed > high + near)) & (not moving)):
        name = truth.bound.names[places[i]]
        return f"{name} = {claimed[i]:.6g} lies outside the support, {low[i]:g} to {high[i]:g}", on_edge
    return "", on_edge


def _gain(truth: Truth, kind: str, places: np.ndarray, claimed: np.ndarray) -> float:
    """Give the objective at the claimed values, less that at the estimate."""
    problem, bound = truth.problem(GOALS[kind]), truth.bound
    best = point_of(truth.estimate(kind))
    point = best.copy()
    point[places] = claimed
    for name, (source, power) in bound.layout.derived.items() if isinstance(bound, Design) else ():
        if (i := bound.names.index(name)) in places:
            point[bound.names.index(source)] = point[i] ** (1 / power)
    u = problem.unconstrain(np.array([point, best]))
    if not np.allclose(problem.constrain(u[0])[places], claimed, 1e-9, 1e-9 * truth.natural(problem.goal)[places]):
        return -math.inf
    values = Stack([problem]).value(u)
    return float(np.nan_to_num(values[0] - values[1], nan=-np.inf))


def judge_estimate(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare a maximiser. Where there are several, any will do; where there is none, nor can a formula be one."""
    estimate, bound, problem = truth.estimate(kind), truth.bound, truth.problem(GOALS[kind])
    status, objective = estimate.status, "likelihood" if kind == "ml" else "posterior density"
    if status == "not_converged":
        raise ImpreciseError("the search for the maximum did not converge")
    undefined = UndefinedError(
        {"unbounded": f"the {objective} is unbounded", "unidentified": "several values fit equally well"}.get(
            status, "the maximum lies at infinity"
        )
    )
    regular = status in ("ok", "boundary") and bool(np.isfinite(estimate._params).all())
    try:
        places, claimed = by_position(evaluate(form, truth.scope), bound)
    except ClaimError:
        if regular:
            raise
        raise undefined from None
    true, (names, unchecked) = estimate._params[places], _names(bound, places)
    stderr, natural = np.sqrt(np.diag(estimate._cov))[places], truth.natural(problem.goal)[places]
    spread = np.fmin(stderr, natural) if status == "ok" else natural / math.sqrt(bound.n_obs)
    size = size_of(np.where(np.isfinite(true), true, 0.0), spread)
    outcome, _ = compare(claimed, true, size, 0.0, method="find_MAP", names=names)
    outcome = replace(outcome, unchecked=unchecked)
    if outcome.verdict == "pass":
        return outcome
    if not regular and not np.isfinite(claimed).all():
        raise undefined
    outside, on_edge = _outside(truth, kind, places, claimed)
    if status == "unbounded":
        if kind == "ml" or (on_edge and not outside):
            raise undefined
        edge = ", ".join(f"{name} = {value:g}" for name, value in zip(bound.names, estimate._params, strict=True))
        why = f"there is no mode, since the {objective} grows without limit toward {edge}"
        return replace(outcome, reason="unbounded", why=f"{outside}; {why}" if outside else why)
    if outside:
        return replace(outcome, reason="outside", why=outside)
    if outcome.reason == "nan":
        return outcome
    # Near a smooth maximum the objective is too flat to judge by, so a tie counts only where it can be a real one.
    off = ~(np.abs(claimed - true) <= outcome.tolerance * size)
    unbounded = np.isinf(problem.supports(problem.starts[0])[0][places])
    may_tie = not regular or (problem.kinked and unbounded[off].all()) or (np.abs(claimed - true) > 0.1 * spread).any()
    gain = _gain(truth, kind, places, claimed)
    if gain > 1e-6 * bound.n_obs:
        raise ImpreciseError(f"the claim has a higher {objective} than the maximum that the search found")
    if may_tie and gain > (-1e-11 * bound.n_obs if np.isfinite(true).all() else -1e-6):
        return replace(outcome, verdict="pass", reason="", error=0.0, pairs=outcome.pairs[:, [0, 0]])
    if status == "unidentified" and unchecked:
        raise undefined
    return replace(outcome, why="the value is wrong, here with the maximum on the boundary" * (status == "boundary"))


def judge_moment(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the posterior mean or variance."""
    posterior, bound = truth.posterior, truth.bound
    every, slack = posterior.moments(1 if kind == "mean" else 2)
    undefined = UndefinedError(f"the posterior {kind} does not exist")
    try:
        places, claimed = by_position(evaluate(form, truth.scope), bound)
    except ClaimError:
        meant = [i for key in form for i in locate(key, bound)] if isinstance(form, dict) else primary(bound)
        if np.isnan(every[meant]).any():
            raise undefined from None
        raise
    names, unchecked = _names(bound, places)
    if (absent := np.isnan(every[places]) & np.isfinite(claimed)).any():
        name = names[int(absent.argmax())]
        why = f"the posterior {kind} of {name} does not exist: its integral diverges"
        true = by_name(names, np.nan_to_num(every[places], nan=np.inf))
        pairs = np.array([[claimed[absent][0], np.inf]])
        return Outcome(
            "fail", "diverges", why, posterior.method, math.inf, 1e-6, by_name(names, claimed), true, name, pairs
        )
    if not (kept := ~np.isnan(every[places])).any():
        raise undefined
    places, claimed, names = places[kept], claimed[kept], [name for name, own in zip(names, kept, strict=True) if own]
    true, slack, spread = every[places], slack[places], posterior.spread[places]
    size = true if kind == "variance" else size_of(true, spread)
    yardstick = spread if kind == "mean" and isinstance(posterior, Draws) else size
    precise = bool((slack <= posterior.enough * yardstick).all())
    outcome, _ = compare(claimed, true, size, slack, method=posterior.method, precise=precise, names=names)
    if outcome.reason == "value":
        negative = "a variance cannot be negative" * bool((claimed < 0).any())
        if outside := _outside(truth, kind, places, claimed)[0] if kind == "mean" else negative:
            outcome = replace(outcome, reason="outside", why=outside)
    return replace(outcome, unchecked=unchecked)


def judge_evidence(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log of the marginal likelihood."""
    truth.require_proper("the evidence")
    problem = truth.problem(POSTERIOR)
    posterior = truth.posterior if problem.dim else None
    true, slack = log_evidence(problem, posterior)
    size, claimed = log_size(np.array([true])), np.array([number(evaluate(form, truth.scope))])
    precise = slack <= (Draws.enough if isinstance(posterior, Draws) else Grid.enough * size[0])
    method = "bridge sampling" if isinstance(posterior, Draws) else Grid.method if posterior else DENSITY
    return compare(claimed, np.array([true]), size, slack, method=method, precise=bool(precise))[0]


def _new_rows(truth: Truth, values: np.ndarray) -> list[BoundModel]:
    """Give the data with one more row, for each of a few likely new values or some in the range given."""
    bound, rng, ranges = truth.bound, truth.rng("new"), truth.effort.ranges
    ends, found = ranges.get("y_new") or ranges.get("x_new"), {}
    for k in range(3 * truth.effort.points):
        row = int(rng.integers(len(bound.table))) if len(bound.table.columns) > 1 else 0
        if ends:
            y = ends[int(rng.integers(2))] if rng.random() < 0.3 else within(ends, rng)
        elif bound.discrete and k < truth.effort.points // 8:
            y = k  # the lowest values, however unlikely
        else:
            y = float(draw_response(bound, values[(k * 5) % len(values)], np.array([row]), rng)[0])
            y = float(f"{y:.3g}") if abs(y) < 100 else float(np.round(y, 1))
        y = float(np.round(y)) if bound.discrete else y
        try:
            if (row, y) not in found and abs(y) < (1e6 if bound.discrete else 1e30):
                found[row, y] = extended(bound, row, y)
                make_problem(found[row, y], MAP)
        except (DataError, ValueError):
            found.pop((row, y), None)
        if len(found) >= truth.effort.points * 2 // 3:
            break
    if not found:
        raise UndefinedError("no new value that was tried lies inside the support")
    return list(found.values())


def _predictive(truth: Truth, longer: BoundModel) -> tuple[float, float]:
    """Give the predictive density of the last row of `longer`, and its error."""
    problem = truth.problem(POSTERIOR)
    posterior = truth.posterior if problem.dim else None
    if isinstance(posterior, Draws) or (posterior and not isinstance(longer, Design)):
        before, after = truth.problem(MAP), make_problem(longer, MAP)

        def density(values: np.ndarray) -> np.ndarray:
            logs = [Stack([item]).value(item.unconstrain(values)) for item in (before, after)]
            return np.nan_to_num(np.exp(logs[1] - logs[0]))[:, None]

        (true,), (slack,) = posterior.expect(density)
        return float(true), float(slack)
    # A ratio of two evidences: the second grid follows the mass, however far out the new value lies.
    other = make_problem(longer, POSTERIOR)
    (first, off), (second, more) = log_evidence(problem, posterior), log_evidence(other, posterior and integrate(other))
    return math.exp(second - first), math.exp(second - first) * (off + more + 1e-14 * abs(first))


def judge_predictive(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the posterior predictive mass or density at new values."""
    posterior = truth.posterior if truth.problem(POSTERIOR).dim else None
    enough, outcomes = (posterior or Grid).enough, []
    for longer in _new_rows(truth, posterior.points(8) if posterior else np.empty((1, 0))):
        new, (true, slack) = new_names(longer), _predictive(truth, longer)
        taken = truth.bound.table.columns if len(truth.bound.table.columns) > 1 else ()
        shown = [f"{name}_new" for name in taken] or ["x_new"]
        at = {name: np.asarray(new[name]).item() for name in shown}
        y = new[f"{longer.response_name}_new" if f"{longer.response_name}_new" in new else "y_new"]
        try:
            value = evaluate(form, truth.scope | new)
            if is_distribution(value):
                value = guarded(getattr(value, "pmf" if longer.discrete and hasattr(value, "pmf") else "pdf"), y)
            claimed = np.array([number(guarded(value, y) if callable(value) else value)])
        except ClaimError as error:
            raise ClaimError(error.args[0], at) from error
        size, method = np.array([max(true, 1e-290)]), posterior.method if posterior else DENSITY
        outcome, _ = compare(claimed, np.array([true]), size, slack, method=method, precise=slack <= enough * size[0])
        outcomes.append(replace(outcome, at=at))
    # Draws say little about a value far in the tail, so such a value counts only if it is all there is.
    sharp = [item for item in outcomes if item.verdict != "undecided"] if isinstance(posterior, Draws) else []
    chosen = worst(sharp or outcomes)
    return replace(chosen, pairs=np.vstack([chosen.pairs, *(item.pairs for item in outcomes if item is not chosen)]))
