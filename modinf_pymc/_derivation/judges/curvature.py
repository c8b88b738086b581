"""Judge the posterior's covariance, and Laplace's approximation to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP, POSTERIOR
from modinf_pymc._derivation.judges.information import hessian_at
from modinf_pymc._derivation.language.forms import by_position, evaluate, is_distribution, number, numbers
from modinf_pymc._derivation.language.kinds import KINDS
from modinf_pymc._derivation.language.matrices import free_places, read_matrix
from modinf_pymc._derivation.language.names import unclaimed, vectors
from modinf_pymc._derivation.outcome import (
    ImpreciseError,
    Outcome,
    ShapeError,
    UndefinedError,
    compare,
    log_size,
    size_of,
    worst,
)
from modinf_pymc._derivation.reference.truth import Truth, log_density

HESSIAN = "compiled Hessian"
ROUNDING = 50 * np.finfo(float).eps  # of an inverse, for each unit of its condition number


def _whole_or_coef(value: Any, truth: Truth, power: int) -> Any:
    """Take a vector or matrix with as many rows as there are coefficients to be theirs."""
    coefficients = vectors(truth.bound).get("coef", [])
    is_theirs = not hasattr(value, "items") and coefficients and len(numbers(value)) == len(coefficients) ** power
    return {"coef": value} if is_theirs else value


def _slip(claimed: np.ndarray, covariance: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> str:
    places = np.union1d(rows, columns)
    block, at = covariance[np.ix_(places, places)], (np.searchsorted(places, rows), np.searchsorted(places, columns))
    precision = np.linalg.pinv(block)
    slips = {
        "this is the precision matrix, which is its inverse": precision,
        "it leaves out the covariances": np.diag(block.diagonal()),
        "it inverts the precision matrix entry by entry": 1 / precision,
    }
    return next((text for text, own in slips.items() if np.allclose(claimed, own[at], rtol=1e-6, atol=0)), "")


def _compare_covariance(
    value: Any, truth: Truth, true: np.ndarray, slack: np.ndarray, method: str, enough: float
) -> Outcome:
    entries = read_matrix(_whole_or_coef(value, truth, 2), truth.bound, derivatives=False)
    i, j = entries.rows, entries.columns
    if np.isnan(true[i, j]).any():
        raise UndefinedError("that covariance does not exist")
    size = np.sqrt(true[i, i] * true[j, j])
    precise, names = bool((slack[i, j] <= enough * size).all()), entries.names(truth.bound)
    outcome, _ = compare(entries.values, true[i, j], size, slack[i, j], method=method, precise=precise, names=names)
    if outcome.reason == "value" and len(i) > 1 and (slip := _slip(entries.values, true, i, j)):
        outcome = replace(outcome, reason="slip", why=slip)
    return replace(outcome, unchecked=unclaimed(truth.bound, entries.places))


def _normal_at(truth: Truth, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Invert the log posterior's curvature. Give the covariance with its error, and its log determinant with its."""
    bound, places = truth.bound, free_places(truth.bound)
    if len(places) != truth.problem(MAP).dim or truth.problem(MAP).kinked:
        raise ImpreciseError("the log posterior has no second derivatives in these parameters")
    hessian, errors = hessian_at(truth, point, places, MAP)
    size = np.sqrt(np.abs(hessian.diagonal()))
    strengths = np.linalg.eigvalsh(np.nan_to_num(-hessian / size / size[:, None]))
    if not strengths[0] > 1e-11:
        raise UndefinedError("the posterior has no regular mode")
    inverse = np.linalg.inv(-hessian / size / size[:, None]) / size / size[:, None]
    rounding, sds = ROUNDING * strengths[-1] / strengths[0], np.sqrt(inverse.diagonal())
    covariance, slack = np.full((2, len(bound.names), len(bound.names)), np.nan)
    covariance[np.ix_(places, places)] = inverse
    slack[np.ix_(places, places)] = np.abs(inverse) @ errors @ np.abs(inverse) + rounding * np.outer(sds, sds)
    log_determinant = -np.log(strengths).sum() - 2 * np.log(size).sum()
    return covariance, slack, float(log_determinant), float((np.abs(inverse) * errors).sum() + rounding)


def _is_normal(truth: Truth) -> bool:
    """Tell whether no parameter has a bound, and the log posterior is quadratic."""
    problem = truth.problem(POSTERIOR)
    if np.isfinite(problem.reach).any() or problem.kinked or problem.dim != len(truth.bound.names):
        return False
    points = problem.starts[0] + truth.rng("quadratic").normal(size=(4, problem.dim)) * problem.unit * [
        [0.1],
        [1],
        [3],
        [30],
    ]
    first, *others = Objective([problem]).information(points)
    return all(np.allclose(own, first, rtol=0, atol=1e-11 * np.abs(first).max()) for own in others)


def judge_covariance(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the posterior's covariance matrix. That of a normal posterior is the inverse of its curvature."""
    value = evaluate(form, truth.scope)
    if _is_normal(truth):
        true, slack, *_ = _normal_at(truth, truth.problem(MAP).constrain(truth.problem(MAP).starts[0]))
        return _compare_covariance(value, truth, true, slack, HESSIAN, 1e-3)
    posterior, places = (
        truth.posterior,
        read_matrix(_whole_or_coef(value, truth, 2), truth.bound, derivatives=False).places,
    )
    (mean, off), (variance, error) = posterior.moments(1), posterior.moments(2)
    true, slack = np.diag(variance), np.diag(error)
    i, j = (np.array(places)[own] for own in np.triu_indices(len(places), 1))
    if len(i) and np.isfinite(variance[places]).all():
        sds = np.sqrt(variance[i] * variance[j])
        found, errors = posterior.expect(lambda values: (values - mean)[:, i] * (values - mean)[:, j] / sds)
        true[i, j] = true[j, i] = found * sds
        slack[i, j] = slack[j, i] = errors * sds + off[i] * off[j]
    return _compare_covariance(value, truth, true, slack, posterior.method, posterior.enough)


def _parts(value: Any) -> Mapping[str, Any]:
    """Read a claim about Laplace's approximation: a dict of its parts, a normal, a pair, or the log evidence."""
    if is_distribution(value):
        return (
            {"mode": value.mean, "cov": value.cov}
            if hasattr(value, "cov")
            else {"mode": value.mean(), "cov": value.var()}
        )
    if isinstance(value, tuple) and len(value) == 2:
        return {"mode": value[0], "cov": value[1]}
    if not isinstance(value, Mapping):
        return {"log_evidence": value}
    if unknown := value.keys() - set(KINDS["laplace"].parts):
        raise ShapeError(f"the claim has the key {min(unknown)!r}, and takes 'mode', 'cov' and 'log_evidence'")
    return value


def _compare_evidence(claimed: float, truth: Truth, mode: np.ndarray, log_determinant: float, error: float) -> Outcome:
    truth.require_proper("the evidence")
    (height,), (noise,) = log_density(truth.problem(MAP), mode[None])
    constant = truth.problem(MAP).dim / 2 * np.log(2 * np.pi)
    true = np.array([height + constant + log_determinant / 2])
    outcome, _ = compare(np.array([claimed]), true, log_size(true), noise + error, method=HESSIAN)
    log_prior = height - truth.bound.log_likelihood(mode[None])[0]
    slips = {
        "it leaves out the term d / 2 * log(2 * pi)": -constant,
        "the sign of the log determinant is wrong": -log_determinant,
        "the log determinant lacks its factor of 1 / 2": log_determinant / 2,
        "it leaves out the log determinant": -log_determinant / 2,
        "it leaves out the prior's density at the mode": -log_prior,
    }
    found = [text for text, change in slips.items() if abs(claimed - true[0] - change) < 1e-6 * log_size(true)[0]]
    return replace(outcome, reason="slip", why=found[0]) if outcome.reason == "value" and found else outcome


def judge_laplace(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the normal at the mode, in the parameters that the priors are written in. The claim reads that mode."""
    estimate, bound = truth.estimate("map"), truth.bound
    if estimate.status != "ok" or bound.mixture:
        raise UndefinedError("the posterior has no single regular mode")
    mode = estimate._point
    covariance, slack, log_determinant, error = _normal_at(truth, mode)
    parts, outcomes = _parts(truth.claim_at(form, mode)), []
    if "mode" in parts:
        places, claimed = by_position(_whole_or_coef(parts["mode"], truth, 1), bound)
        size, names = size_of(mode, estimate.stderr.to_numpy())[places], [bound.names[i] for i in places]
        outcomes.append(compare(claimed, mode[places], size, 0.0, method="Newton", names=names)[0])
    if "cov" in parts:
        outcomes.append(_compare_covariance(parts["cov"], truth, covariance, slack, HESSIAN, 1e-3))
    if "log_evidence" in parts:
        outcomes.append(_compare_evidence(number(parts["log_evidence"]), truth, mode, log_determinant, error))
    return worst(outcomes)
