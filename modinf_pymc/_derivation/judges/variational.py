"""Judge the evidence lower bound of a factorised q, and the update of one factor (Bishop, 2006, section 10.1)."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP
from modinf_pymc._derivation.judges.kernels import up_to_a_constant
from modinf_pymc._derivation.language.forms import evaluate, is_distribution, locate, number
from modinf_pymc._derivation.language.names import derived, unclaimed
from modinf_pymc._derivation.outcome import ImpreciseError, Outcome, ShapeError, compare, log_size, worst
from modinf_pymc._derivation.reference.truth import Truth
from modinf_pymc.errors import SpecError

MAX_NODES = 400_000
LEVELS = np.array([0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99])  # at which a claimed factor is tried
METHOD = "quadrature over q"

type Factors = dict[tuple[int, ...], Any]  # SciPy's distributions, by the positions of their parameters


def _rule(factor: Any, *, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give nodes, one a row, and weights: Gauss and Hermite's for a normal, and else tanh-sinh on the quantiles."""
    if hasattr(factor, "cov") or getattr(getattr(factor, "dist", None), "name", "") == "norm":
        mean, cov = (factor.mean, factor.cov) if hasattr(factor, "cov") else ([factor.mean()], [[factor.var()]])
        z, weights = special.roots_hermitenorm(max(2, min(24, int(3000 ** (1 / len(mean)))) * (3 + fine) // 4))
        picks = np.array(list(itertools.product(range(len(z)), repeat=len(mean))))
        return mean + z[picks] @ np.linalg.cholesky(cov).T, (weights / weights.sum())[picks].prod(axis=1)
    if not hasattr(factor, "ppf"):
        raise ImpreciseError("a vector's factor is integrated only where it is normal")
    t = np.linspace(-3, 3, 49 if fine else 25)
    tail = special.expit(-np.pi * np.sinh(np.abs(t)))
    weights = np.cosh(t) * tail * (1 - tail)
    return np.where(t < 0, factor.ppf(tail), factor.isf(tail))[:, None], weights / weights.sum()


def _expected(truth: Truth, factors: Factors, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the log joint density over some factors, with the rest at each row of `base`. Give the errors too."""
    problem, found = truth.problem(MAP), []
    for fine in (False, True):
        rules = {places: _rule(factor, fine=fine) for places, factor in factors.items()}
        sizes = [len(weights) for _, weights in rules.values()]
        if len(base) * math.prod(sizes) > MAX_NODES:
            raise ImpreciseError("q has too many dimensions for quadrature")
        points, weights = np.repeat(base[:, None], math.prod(sizes), axis=1), np.ones(math.prod(sizes))
        for (places, (nodes, own)), picks in zip(rules.items(), np.indices(sizes), strict=True):
            points[..., list(places)] = nodes[picks.ravel()]
            weights *= own[picks.ravel()]
        for i, (source, power) in derived(truth.bound).items():
            points[..., source] = np.where(
                np.isnan(points[..., source]), points[..., i] ** (1 / power), points[..., source]
            )
            points[..., i] = points[..., source] ** power
        logs = Objective([problem]).value(problem.unconstrain(np.concatenate(points))).reshape(len(base), -1)
        if not np.isfinite(logs[:, weights > 1e-9]).all():
            raise ImpreciseError("q has mass where the joint density is 0, or beyond the range of a float")
        found.append(np.where(np.isfinite(logs), logs, 0) @ weights)
    return found[1], np.abs(found[1] - found[0]) + 1e-11 * np.abs(found[1])


def _factors(value: Any, truth: Truth, subject: str) -> Factors:
    if not isinstance(value, Mapping) or not all(map(is_distribution, value.values())):
        raise ShapeError(f"{subject} must be a dict of distributions by parameter, as in {{'mu': 'Normal(m, s)'}}")
    found = {tuple(locate(str(name), truth.bound)): factor for name, factor in value.items()}
    if tied := [truth.bound.names[i] for places in found for i in places if i not in truth.bound.layout.primary]:
        raise ShapeError(f"{subject} has a factor for {tied[0]}, but the prior is written in another form of it")
    return found


def _given(truth: Truth, kind: str) -> Factors:
    if truth.effort.q is None:
        raise SpecError(
            f"The claim {kind!r} needs the factors, as in q={{'mu': 'Normal(m, s)', 'tau': 'Gamma(c, d)'}}."
        )
    factors = _factors(evaluate(truth.effort.q, truth.scope), truth, "q")
    if kind == "elbo" and (lacking := unclaimed(truth.bound, [i for places in factors for i in places])):
        raise SpecError(f"q has no factor for {lacking[0]}.")
    return factors


def judge_elbo(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare E[log p(x, θ)] plus the entropy of q."""
    truth.require_proper("the bound")
    factors, claimed = _given(truth, kind), number(evaluate(form, truth.scope))
    energy, error = _expected(truth, factors, np.full((1, len(truth.bound.names)), np.nan))
    entropy = sum(float(factor.entropy()) for factor in factors.values())
    size = log_size(true := energy + entropy)
    outcome, _ = compare(np.array([claimed]), true, size, error, method=METHOD, precise=bool(error[0] < 1e-3 * size[0]))
    slips = {"it leaves out the entropy of q": energy, "the sign of the entropy is wrong": energy - entropy}
    found = [text for text, own in slips.items() if abs(claimed - own[0]) < 1e-6 * size[0] + error[0]]
    return replace(outcome, reason="slip", why=found[0]) if outcome.reason == "value" and found else outcome


def _judge_update(truth: Truth, places: tuple[int, ...], claimed: Any, others: Factors) -> Outcome:
    if lacking := unclaimed(truth.bound, [*places, *(i for own in others for i in own)]):
        raise SpecError(f"q has no factor for {lacking[0]}.")
    is_scalar = hasattr(claimed, "ppf")
    values = claimed.ppf(LEVELS) if is_scalar else claimed.rvs(3 * len(LEVELS), random_state=truth.rng("factor"))
    base = np.full((len(values), len(truth.bound.names)), np.nan)
    base[:, list(places)] = np.reshape(values, (len(values), -1))
    true, error = _expected(truth, others, base)
    outcome = up_to_a_constant(truth, base, claimed.logpdf(values), true, error, METHOD)
    return replace(outcome, at={truth.bound.names[i]: outcome.at.get(truth.bound.names[i]) for i in places})


def judge_mean_field(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare each claimed factor's log density with E[log p(x, θ)] over the other factors of q, up to a constant."""
    given, claimed = _given(truth, kind), _factors(evaluate(form, truth.scope), truth, "the claim")
    return worst(
        [
            _judge_update(truth, places, factor, {key: own for key, own in given.items() if key != places})
            for places, factor in claimed.items()
        ]
    )
