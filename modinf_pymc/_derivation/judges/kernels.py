"""Judge log densities that are claimed up to a constant: kernels, and a Gibbs sampler's conditionals."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.problem import POSTERIOR, Problem
from modinf_pymc._derivation.judges.values import likelihood_at_points
from modinf_pymc._derivation.language.forms import guarded, is_distribution, locate, make_form, number
from modinf_pymc._derivation.language.names import derived, shown_point, simplexes, unclaimed
from modinf_pymc._derivation.outcome import (
    DENSITY,
    TOLERANCE,
    ClaimError,
    ImpreciseError,
    Outcome,
    ShapeError,
    compare,
    log_size,
    worst,
)
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._derivation.reference.truth import Truth, inside, log_density

POINTS = 8  # at least, so that a difference of two terms and a constant is no fit by chance
ROUNDING = 1e-14  # of a log density, relative to its size
LEVELS = np.array([0.001, 0.1, 0.5, 0.9, 0.999])  # at which a claimed distribution is tried
PAST_THE_END = 1e-4  # how far outside a claimed support to look, in its own spread
NEARBY = 1e6  # within this factor of the usual values, a density of 0 is no overflow
_TERMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log({})": np.log,
    "log(1 - {})": lambda value: np.log1p(-value),
    "{}": lambda value: value,
    "{}^2": np.square,
    "1 / {}": np.reciprocal,
    "1 / {}^2": lambda value: value**-2,
}


def _log_posterior(problem: Problem, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the log posterior of the numbers that the priors are written in, less a constant, and its rounding error."""
    logs, noise = log_density(problem, points)
    for i, u in enumerate(problem.unconstrain(points)):
        if np.isfinite(logs[i]):
            # Shares have one row more than they have coordinates, which changes the volume by a constant factor.
            jacobian = problem.jacobian(u)[problem.bound.layout.primary]
            square = jacobian if len(jacobian) == problem.dim else np.linalg.qr(jacobian, mode="r")
            logs[i] -= np.linalg.slogdet(square)[1]
    return logs, noise


def up_to_a_constant(
    truth: Truth, points: np.ndarray, claimed: np.ndarray, true: np.ndarray, noise: np.ndarray, method: str = DENSITY
) -> Outcome:
    """Compare how far two log densities rise from the point where the true one is highest."""
    if len(points) < 3:
        raise ImpreciseError("the density is finite at too few of the values that were tried")
    top = int(np.argmax(np.where(np.isfinite(claimed), true, -np.inf)))
    slack = noise + ROUNDING * np.where(np.isfinite(claimed), np.abs(claimed) + np.abs(true), 0.0)
    rise, slack, size = true - true[top], slack + slack[top], log_size(true - true[top])
    precise = (slack < Grid.enough * size).sum() >= 3
    outcome, i = compare(claimed - claimed[top], rise, size, slack, method=method, precise=bool(precise))
    at, start = (shown_point(truth.bound, points[k], truth.scope) for k in (i, top))
    at["relative to"] = {name: value for name, value in start.items() if value != at[name]}
    return replace(outcome, at=at, excess=np.column_stack([claimed - true, points]))


def judge_kernel(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the log-likelihood or the log posterior, up to a term that is free of the parameters."""
    count = max(POINTS, truth.effort.points)
    if kind == "loglik_kernel":
        return up_to_a_constant(*likelihood_at_points(form, truth, count))
    points = truth.points_for(POSTERIOR, count)
    true, noise = _log_posterior(truth.problem(POSTERIOR), points)
    kept = np.isfinite(true + noise)
    claimed = np.array([number(truth.claim_at(form, point)) for point in points[kept]])
    return up_to_a_constant(truth, points[kept], claimed, true[kept], noise[kept])


def added_term(outcome: Outcome, names: tuple[str, ...]) -> str:
    """Name what a wrong kernel adds to the right one, where that is one or two simple terms in one parameter."""
    table = outcome.excess[np.isfinite(outcome.excess[:, 0])]
    excess = table[:, 0] - table[:, 0].mean()
    for count in (1, 2):
        for name, values in zip(names, table[:, 1:].T, strict=False):
            for texts in itertools.combinations(_TERMS, count):
                terms = np.column_stack([_TERMS[text](values) for text in texts])
                if not np.isfinite(terms).all() or len(np.unique(values)) < count + 3:
                    continue
                terms -= terms.mean(axis=0)
                multiples = np.linalg.lstsq(terms, excess)[0]
                if np.abs(terms @ multiples - excess).max() < 1e-8 * np.abs(excess).max():
                    parts = [f"{k:.6g} * {text.format(name)}" for k, text in zip(multiples, texts, strict=True)]
                    written = " + ".join(part.removeprefix("1 * ") for part in parts)
                    return "it has an added term, here " + written.replace("+ -", "- ").replace("* 1 /", "/")
    return ""


def _moved(truth: Truth, base: np.ndarray, places: list[int], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give `base` with other values at `places`, and mark the points that the model can take."""
    bound, problem = truth.bound, truth.problem(POSTERIOR)
    points = np.tile(base, (len(values), 1))
    points[:, places] = values
    for i, (source, power) in derived(bound).items():
        if i in places:
            points[:, source] = points[:, i] ** (1 / power)
        points[:, i] = points[:, source] ** power
    for shares in simplexes(bound):
        rest = [i for i in shares if i not in places]
        if len(rest) == 1:
            points[:, rest[0]] += 1 - points[:, shares].sum(axis=1)
        elif 0 < len(rest) < len(shares):
            raise ShapeError(f"the other shares fix {bound.names[places[0]]}; give the whole vector's distribution")
    again, own = problem.constrain(problem.unconstrain(points)), bound.layout.primary
    close = np.abs(again - points) <= 1e-9 * np.abs(points) + 1e-12 * truth.natural(POSTERIOR)
    computed = [i for i, name in enumerate(bound.names) if name in bound.layout.computed]
    points[:, computed] = again[:, computed]
    return points, close[:, own].all(axis=1)


def _true_conditional(truth: Truth, points: np.ndarray, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
    true, noise = _log_posterior(truth.problem(POSTERIOR), points)
    for i, (source, _) in derived(truth.bound).items():
        if i in places:  # the density of sigma, from that of a power of it
            true += np.log(points[:, source] / points[:, i])
    return true, noise


def _entry(form: Any, truth: Truth, key: str, point: np.ndarray) -> Any:
    """Give the claim about one parameter, which may come from a function that gives them all."""
    value = truth.claim_at(form[key] if isinstance(form, dict) else form, point)
    value = value[key] if isinstance(value, Mapping | pd.Series) and key in value else value
    return truth.claim_at(make_form(value, "conditional"), point) if isinstance(value, str) else value


def _claimed_log(value: Any, own: np.ndarray) -> float:
    if not is_distribution(value):
        return number(guarded(value, own.squeeze()[()]) if callable(value) else value)
    if not hasattr(value, "pdf"):
        raise ClaimError("the claim is a discrete distribution, but the parameter is continuous")
    return float(np.sum(guarded(value.logpdf, own)))


def _own_values(distribution: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give quantiles of a claimed distribution, and values just past the ends of its support, one point a row."""
    if not hasattr(distribution, "support"):
        if getattr(distribution, "dim", size) != size:
            raise ShapeError(f"the claim is a distribution of {distribution.dim} numbers, and not of {size}")
        return np.empty((0, size)), np.empty((0, size))
    quantile = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    quantiles, (low, high) = guarded(quantile, LEVELS[:, None]), distribution.support()
    if quantiles.shape[1:] not in ((1,), (size,)):
        raise ShapeError(f"the claim gives {quantiles[0].size} distributions and not {size}; is a sum missing?")
    if np.isnan(quantiles).any():
        raise ClaimError("the claimed distribution gives NaN; are its arguments valid?")
    step = PAST_THE_END * (quantiles[2] - quantiles[0])
    past = np.array([low - step, high + step])
    return np.broadcast_to(quantiles, (len(LEVELS), size)), np.broadcast_to(past, (2, size))


def _stray_mass(distribution: Any, truth: Truth, base: np.ndarray, places: list[int], quantiles: np.ndarray) -> float:
    """Give a lower bound on the probability that a claimed distribution puts where the true density is 0."""
    problem = truth.problem(POSTERIOR)
    low, high = (end[places] for end in problem.supports(problem.unconstrain(base)))
    if not len(quantiles):  # a joint distribution, whose draws are all there is to go by
        if not hasattr(distribution, "rvs"):
            return 0.0
        drawn = np.reshape(distribution.rvs(1000, random_state=truth.rng("stray")), (-1, len(places)))
        return float(((drawn < low) | (drawn > high)).any(axis=1).mean())
    beyond = float(np.max(distribution.cdf(low) + 1 - distribution.cdf(high)))
    # An ordering, or a bound that is written into a density, shows only in the density itself.
    points, valid = _moved(truth, base, places, quantiles)
    scale = (np.abs(base) + truth.natural(POSTERIOR))[places]
    usual = (np.abs(quantiles) < NEARBY * scale) & (np.minimum(quantiles - low, high - quantiles) > scale / NEARBY)
    impossible = usual.all(axis=1) & ~(valid & (log_density(problem, points)[0] > -np.inf))
    return max(beyond, np.minimum(LEVELS, 1 - LEVELS)[impossible].max(initial=0.0))


def _or_as_density(
    outcome: Outcome, truth: Truth, points: np.ndarray, claimed: np.ndarray, true: np.ndarray, noise: np.ndarray
) -> Outcome:
    """Pass numbers that failed as a log density, if they are the density itself."""
    kept = claimed > 1e-300
    if outcome.verdict != "fail" or kept.sum() < 3 or not (claimed >= 0).all():
        return outcome
    other = up_to_a_constant(truth, points[kept], np.log(claimed[kept]), true[kept], noise[kept])
    return other if other.verdict == "pass" else outcome


def _conditional(form: Any, truth: Truth, key: str, base: np.ndarray, others: np.ndarray) -> Outcome:
    """Move one parameter while the rest stay at `base`."""
    bound, places = truth.bound, locate(key, truth.bound)
    if any(bound.names[i] in bound.layout.computed for i in places):
        raise ShapeError(f"{key!r} is computed from other parameters, so it has no conditional distribution")
    first, values = _entry(form, truth, key, base), others[:, places]
    if is_distribution(first):
        quantiles, past = _own_values(first, len(places))
        values = np.vstack([values, quantiles, past])
    points, valid = _moved(truth, base, places, values[np.isfinite(values).all(axis=1)])
    points = points[valid][inside(truth.problem(POSTERIOR), points[valid])]
    if not len(points):
        raise ImpreciseError(f"no other value of {key} that was tried is valid")
    true, noise = _true_conditional(truth, points, places)
    points, true, noise = (own[np.isfinite(true + noise)] for own in (points, true, noise))
    reads_itself = not is_distribution(first) or _differs(first, _entry(form, truth, key, points[-1]), base[places])
    claimed = np.array(
        [_claimed_log(_entry(form, truth, key, p) if reads_itself else first, p[places]) for p in points]
    )
    outcome = up_to_a_constant(truth, points, claimed, true, noise)
    if not is_distribution(first):
        return _or_as_density(outcome, truth, points, claimed, true, noise)
    if outcome.verdict == "pass" and (stray := _stray_mass(first, truth, base, places, quantiles)) > TOLERANCE:
        why = f"the shape is right, but the claim gives probability to values that {key} cannot take"
        at, pairs = shown_point(bound, base, truth.scope), np.array([[stray, 0.0]])
        return Outcome("fail", "support", why, DENSITY, stray, TOLERANCE, stray, 0.0, key, pairs, at)
    if outcome.verdict == "fail" and np.isneginf(claimed).any():
        return replace(outcome, reason="support", why=f"the claimed density is 0 at values that {key} can take")
    return outcome


def _differs(first: Any, second: Any, own: np.ndarray) -> bool:
    return _claimed_log(first, own) != _claimed_log(second, own)


def _keys(form: Any, truth: Truth, point: np.ndarray) -> list[str]:
    """Name the parameters that a claim gives conditionals for."""
    value = form if isinstance(form, dict) else truth.claim_at(form, point)
    if isinstance(value, Mapping | pd.Series) and len(value):
        return [str(key) for key in value.keys()]  # noqa: SIM118 (a Series iterates over its values)
    names = [truth.bound.names[i] for i in truth.bound.layout.primary]
    if len(names) > 1:
        raise ShapeError(f"the claim does not say whose conditional it is; give a dict with keys from {names}")
    return names


def judge_conditional(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare each claimed parameter's distribution given all the others, at a few values of those."""
    points = truth.points_for(POSTERIOR, max(POINTS, truth.effort.points))
    bases = points[np.isfinite(log_density(truth.problem(POSTERIOR), points)[0])][: 1 + truth.effort.points // 8]
    if not len(bases):
        raise ImpreciseError("the posterior density is not finite at the values that were tried")
    keys = _keys(form, truth, bases[0])
    outcomes = {key: worst([_conditional(form, truth, key, base, points) for base in bases]) for key in keys}
    chosen = worst([replace(outcome, name=key) for key, outcome in outcomes.items()])
    if chosen.reason == "value":
        wrong = [key for key, outcome in outcomes.items() if outcome.verdict == "fail"]
        chosen = replace(chosen, reason="conditional", why=f"the conditional of {' and of '.join(wrong)} is wrong")
    return replace(chosen, unchecked=unclaimed(truth.bound, [i for key in keys for i in locate(key, truth.bound)]))
