"""Judge the claims that are distributions: the prior and the posterior."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import POSTERIOR, Problem
from modinf_pymc._derivation.language.densities import Density, Factor, Tabulated, log_factor
from modinf_pymc._derivation.language.forms import guarded, is_distribution
from modinf_pymc._derivation.language.names import shown_point, simplexes, sources, unclaimed
from modinf_pymc._derivation.outcome import DENSITY, TOLERANCE, ClaimError, ImpreciseError, Outcome, compare, worst
from modinf_pymc._derivation.reference.draws import Draws
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._derivation.reference.truth import Truth, inside, log_density, log_evidence, rounded

ORDERS = 6  # of the polynomials that a marginal distribution is tested with


def _spare(bound: BoundModel, places: list[int]) -> list[int]:
    """Drop the last of each set of shares, which the others fix."""
    kept = list(dict.fromkeys(places))
    for shares in simplexes(bound):
        if set(shares) <= set(kept):
            kept.remove(shares[-1])
    return kept


def _log_true(problem: Problem, points: np.ndarray, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Give the compiled density as one of the numbers at `places`, and its rounding error."""
    logs, noise = log_density(problem, points)
    rows = _spare(problem.bound, places)
    if len(rows) != problem.dim:
        rows = rows[: problem.dim]  # a CustomModel's simplex
    volumes = [np.linalg.slogdet(problem.jacobian(u)[rows])[1] for u in problem.unconstrain(points)]
    return logs - volumes, noise


def _pointwise(
    truth: Truth, density: Density, points: np.ndarray, true: np.ndarray, noise: np.ndarray, slack: float, method: str
) -> Outcome:
    """Compare log densities. `slack` is the error of the true constant, which the shape does not share."""
    claimed = np.empty(len(points))
    for i, point in enumerate(points):
        with truth.trying(point):
            claimed[i] = sum(log_factor(part, point) for part in density.settled(point))
    ratios = claimed - true
    outcome, i = compare(claimed, true, np.ones(len(true)), noise + slack, method=method)
    shape, j = compare(ratios, np.full(len(true), ratios[0]), np.ones(len(true)), noise + noise[0], method=method)
    if outcome.verdict == "pass" and shape.verdict == "fail":
        outcome, i = shape, j
    elif outcome.reason == "value":
        i = int(np.argmax(~(np.abs(ratios) <= max(outcome.tolerance, min(outcome.error / 10, 0.1)))))
        outcome = replace(outcome, error=abs(float(ratios[i])), tolerance=TOLERANCE + float(noise[i]) + slack)
    if outcome.reason == "value" and shape.verdict == "pass" and np.isfinite(ratios[0]) and len(true) > 1:
        factor = np.exp(ratios[0])
        shown = f"{factor:.6g}" if 0 < factor < math.inf else f"exp({ratios[0]:.6g})"
        why = f"right shape, wrong constant: it is off by a constant factor, and integrates to {shown}, not 1"
        outcome = replace(outcome, reason="constant", why=why)
    elif outcome.reason == "value":
        zero = np.isneginf(claimed[i])
        outcome = replace(outcome, why="the claimed density is 0 inside the support" if zero else "the shape is wrong")
    pair = np.exp([[claimed[i], true[i]]])
    at = shown_point(truth.bound, points[i], truth.scope)
    return replace(outcome, claimed=float(pair[0, 0]), true=float(pair[0, 1]), pairs=pair, at=at)


def _usable(problem: Problem, points: np.ndarray, spread: np.ndarray) -> np.ndarray:
    points = points[inside(problem, points)]
    if len(points) < 3:
        raise ImpreciseError("nearly all the mass lies closer to an edge than floats can resolve")
    return rounded(problem, points, spread)


def _with_integral(outcome: Outcome, density: Density, problem: Problem, points: np.ndarray) -> Outcome:
    """Add to a wrong shape that the claimed function is not even a density, where that is so."""
    factor = density.factors[0]
    if outcome.reason != "value" or problem.dim > 1 or len(factor.places) > 1 or problem.limits:
        return outcome
    try:
        if is_distribution(density.at(factor, points[0])[0].form):
            return outcome
        table = _tabulate(density, factor, problem, points[0], points.std(axis=0))
    except ClaimError:
        return outcome
    if abs(table.total - 1) > 1e-4 + 10 * table.error and table.error < 1e-3 * table.total:
        return replace(outcome, why=f"{outcome.why}, and it integrates to {table.total:.4g}, not 1")
    return outcome


def _tabulate(density: Density, factor: Factor, problem: Problem, point: np.ndarray, spread: np.ndarray) -> Tabulated:
    (i,), (low, high) = factor.places, problem.supports(problem.unconstrain(point))
    return Tabulated(density.marginal(factor, point), low[i], high[i], point[i], spread[i])


def judge_prior(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the prior density at points. A dict gives the factors of the joint prior."""
    truth.require_proper("a prior density")
    bound, problem = truth.bound, truth.prior_problem()
    density = Density(form, bound, truth.scope)
    drawn = bound.prior_draws(12, truth.rng("prior"))
    near = problem.constrain(problem.starts[0] + truth.rng("near").normal(size=(4, problem.dim)) * problem.unit)
    points = np.vstack([drawn, near])
    points = _usable(problem, points, np.subtract(*np.quantile(points, [0.75, 0.25], axis=0)))
    places = [i for part in density.settled(points[0]) for i in part.places]
    rest = () if len(_spare(bound, places)) == problem.dim else unclaimed(bound, places)
    true, noise = _log_true(problem, points, places + [bound.names.index(name) for name in rest])
    for name in rest:
        true -= _unclaimed_prior(bound, name, points)
    kept = np.flatnonzero(np.isfinite(true + noise) & (np.abs(true) < 300))
    if len(kept) < 3:
        raise ImpreciseError("the prior density is too extreme for floats at the points that were tried")
    points, true, noise = points[kept], true[kept], noise[kept]
    outcome = _pointwise(truth, density, points, true, noise, 0.0, DENSITY)
    return replace(_with_integral(outcome, density, problem, points), unchecked=rest)


def _unclaimed_prior(bound: BoundModel, name: str, points: np.ndarray) -> np.ndarray:
    """Give the factor of the prior that a claim leaves out, as the spec writes it."""
    known = dict(zip(bound.names, points.T, strict=True))
    priors = bound.builder.parsed_priors
    free = bound.layout.free
    if name in priors and not free[name].entries:
        return priors[name].log_density(known, name)
    vector = name.partition("[")[0]
    if vector in free and free[vector].support == "simplex":
        shares = np.array([known[entry] for entry in free[vector].entries])
        return stats.dirichlet(priors[vector].values()["a"]).logpdf(shares) / len(shares)
    raise ImpreciseError(f"the claim leaves out {name}, whose prior cannot be set apart from the others")


def _marginal(density: Density, factor: Factor, truth: Truth, centre: np.ndarray) -> Outcome:
    """Test that the claimed distribution function makes the number uniform, by the means of Legendre polynomials."""
    posterior, bound = truth.posterior, truth.bound
    if len(factor.places) > 1:
        raise ImpreciseError("a vector can be checked only as part of the whole joint density")
    (i,), name, extra = factor.places, bound.names[factor.places[0]], 0.0
    (distribution,) = (part.form for part in density.at(factor, centre))
    if not is_distribution(factor.form):
        distribution = _tabulate(density, factor, posterior.problem, centre, posterior.spread)
        extra = 50 * distribution.error / distribution.total
        whole, _ = compare(np.array([distribution.total]), np.ones(1), np.ones(1), extra, method=posterior.method)
        if whole.verdict == "fail":
            why = f"the density of {name} integrates to {distribution.total:.6g}, not 1"
            return replace(whole, reason="constant", why=why, name=name)
    else:
        log_factor(factor, centre)

    def polynomials(values: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(values[:, i], return_inverse=True)
        if np.isnan(levels := np.asarray(guarded(distribution.cdf, distinct))).any():
            raise ClaimError(f"the claimed distribution of {name} gives NaN; are its arguments valid?")
        return np.polynomial.legendre.legvander(2 * levels - 1, ORDERS)[inverse, 1:]

    means, slack = posterior.expect(polynomials)
    slack = slack + extra
    enough = np.maximum(posterior.enough / np.sqrt(2 * np.arange(1, ORDERS + 1) + 1), Grid.enough)
    precise = bool((slack <= enough).all())
    outcome, _ = compare(means, 0 * means, np.ones(ORDERS), slack, method=posterior.method, precise=precise)
    off = np.abs(means) > TOLERANCE + slack
    pair, why = ((1 + means[0]) / 2, 0.5), outcome.why
    if outcome.verdict == "fail":
        pair, shown = _evidence_against(distribution, truth, i, means, off)
        fault = "has the wrong shape"
        if off[0]:
            fault = f"lies too {'low' if means[0] > 0 else 'high'}"
        elif off[1]:
            fault = f"is too {'narrow' if means[1] > 0 else 'wide'}"
        why = f"the marginal of {name} {fault} (the values shown are {shown})"
    return replace(outcome, why=why, claimed=float(pair[0]), true=float(pair[1]), name=name, pairs=np.array([pair]))


def _evidence_against(
    distribution: Any, truth: Truth, i: int, means: np.ndarray, off: np.ndarray
) -> tuple[tuple[float, float], str]:
    """Choose a claimed and a true number that show a marginal to be wrong: familiar ones, if they differ."""
    if hasattr(distribution, "var"):
        for power, moment, shown in ((1, distribution.mean, "means"), (2, distribution.var, "variances")):
            claimed, (true, slack) = float(moment()), truth.posterior.moments(power)
            allowed = slack[i] + 1e-5 * truth.posterior.spread[i] ** power
            if math.isfinite(claimed) and abs(claimed - true[i]) > allowed:
                return (claimed, true[i]), shown
    order = int(off.argmax())
    return (means[order], 0.0), f"posterior means of Legendre polynomial {order + 1} in the distribution function"


def judge_posterior(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare a joint density at points, or else each claimed marginal."""
    posterior, bound, problem = truth.posterior, truth.bound, truth.problem(POSTERIOR)
    density = Density(form, bound, truth.scope)
    points = _usable(problem, posterior.points(12), posterior.spread)
    with truth.trying(points[0]):
        parts = density.settled(points[0])
    places = [i for part in parts for i in part.places]
    conditional = any(part.conditional for part in parts) or len(parts) > len(density.factors)
    complete = len(sources(bound, _spare(bound, places))) >= problem.dim
    if not (conditional or (complete and len(parts) == 1)):
        if problem.dim == 1:  # several names for one number
            return worst([_joint(truth, density.only(factor), points, factor.places) for factor in density.factors])
        outcomes = [_marginal(density, factor, truth, points[0]) for factor in density.factors]
        return replace(worst(outcomes), unchecked=unclaimed(bound, places))
    if not complete:
        raise ImpreciseError("a conditional distribution can be checked only with those of all the other parameters")
    return _joint(truth, density, points, places)


def _joint(truth: Truth, density: Density, points: np.ndarray, places: list[int]) -> Outcome:
    posterior, problem = truth.posterior, truth.problem(POSTERIOR)
    if truth.bound.mixture and isinstance(posterior, Draws):
        raise ImpreciseError("a mixture's posterior can be checked only by its marginals")
    constant, slack = log_evidence(problem, posterior)
    true, noise = _log_true(problem, points, places)
    if (kept := np.isfinite(true + noise)).sum() < 3:
        raise ImpreciseError("the posterior density is not finite at the points that were tried")
    points, true, noise = points[kept], true[kept] - constant, noise[kept]
    outcome = _pointwise(truth, density, points, true, noise, slack, posterior.method)
    if outcome.verdict == "pass" and not (slack <= posterior.enough and noise.min() <= Grid.enough):
        raise ImpreciseError(f"the true density cannot be computed precisely enough by {posterior.method}")
    return _with_integral(outcome, density, problem, points)
