"""The log evidence of many groups that share a conjugate prior, from each group's sufficient statistics."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from modinf_pymc._data.design import Design
from modinf_pymc._reference import conjugate, linear
from modinf_pymc._reference.solve import solve

type Evidence = Callable[[Design], float]  # of the same rows, under other priors and fixed values


def _log_rising(a: float, counts: np.ndarray) -> np.ndarray:
    """Give log Γ(a + k) − log Γ(a), without the loss of digits that the difference has for a large a."""
    k = np.where(counts > 0, counts, 1)
    return np.where(counts > 0, special.gammaln(k) - special.betaln(a, k), 0)


def _summed_rising(counts: np.ndarray) -> Callable[[float], float]:
    distinct, times = np.unique(counts, return_counts=True)
    return lambda a: float(times @ _log_rising(a, distinct))


def _beta(design: Design, groups: np.ndarray) -> Evidence:
    rows = design.rows
    s, f = (np.bincount(groups, rows.counts * own) for own in conjugate.outcomes(design, rows, rows.response["y"]))
    successes, failures, trials = map(_summed_rising, (s, f, s + f))

    def evidence(other: Design) -> float:
        a, b = conjugate.as_beta(other.priors["p"]) or (np.nan, np.nan)
        return successes(a) + failures(b) - trials(a + b)

    return evidence


def _gamma(design: Design, groups: np.ndarray) -> Evidence:
    rows, y, name = design.rows, design.rows.response["y"], design.names[0]
    is_count = design.plan.family.discrete
    each = (y, conjugate.exposures_of(design, rows)) if is_count else conjugate.times_at_risk(design, rows, y)
    events, exposures = (np.bincount(groups, rows.counts * own) for own in each)
    rising = _summed_rising(events)

    def evidence(other: Design) -> float:
        a, b = conjugate.as_gamma(other.priors[name], name) or (np.nan, np.nan)
        return rising(a) - float(a * np.log1p(exposures / b).sum() + events @ np.log(b + exposures))

    return evidence


def _members(groups: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def _linear(design: Design, groups: np.ndarray) -> Evidence:
    """Each group is the triangle of its QR factorisation, and the priors are further rows."""
    rows, (x, known) = design.rows, linear.free_columns(design, design.rows)
    y = rows.response["y"] if design.plan.family.shifts else np.log(rows.response["y"])
    scaled = np.column_stack([x, y - known]) * (np.sqrt(rows.counts) / rows.get("column", "sigma", 1.0))[:, None]
    size, n = scaled.shape[1], np.bincount(groups, rows.counts)
    triangles = np.array(
        [np.linalg.qr(np.vstack([scaled[own], np.zeros((size, size))]), "r") for own in _members(groups)]
    )

    def evidence(other: Design) -> float:
        normal_priors, variance_prior = linear.conjugate_priors(other)
        if None in normal_priors or variance_prior is None:
            return np.nan
        a, b = variance_prior
        means, precisions = np.reshape(normal_priors, (-1, 2)).T
        sigma = other.layout.fixed.get("sigma", 1.0)
        coupled, centred = linear.coupling(other), triangles / sigma
        # About the prior's mean, with its rows first, a very narrow prior costs no digits.
        centred[..., -1] -= centred[..., :-1] @ np.linalg.solve(coupled, means)
        prior = np.column_stack([coupled * precisions[:, None], np.zeros(size - 1)])
        stacked = np.concatenate([np.broadcast_to(prior, (len(n), *prior.shape)), centred], axis=1)
        diagonal = np.abs(np.diagonal(np.linalg.qr(stacked, "r"), axis1=1, axis2=2))
        total, half_squares = (
            np.log(precisions / diagonal[:, :-1]).sum() - n.sum() * np.log(sigma),
            diagonal[:, -1] ** 2 / 2,
        )
        if np.isinf(a):
            return float(total - half_squares.sum())
        return float(
            total + (_log_rising(a, n / 2) - a * np.log1p(half_squares / b) - n / 2 * np.log(b + half_squares)).sum()
        )

    return evidence


def _one_by_one(design: Design, groups: np.ndarray) -> Evidence:
    parts = [design.rows.take(own) for own in _members(groups)]

    def evidence(other: Design) -> float:
        found = [solve(replace(other, rows=rows, inherited=other.priors)) for rows in parts]
        return sum(own.log_evidence if own else np.nan for own in found)

    return evidence


_KERNELS = {"bernoulli": _beta, "binomial": _beta, "geometric": _beta, "poisson": _gamma, "exponential": _gamma}


def pooled_evidence(design: Design, groups: np.ndarray) -> Evidence | None:
    """Give the sum of the groups' log evidences, or None where there is no closed form. `groups` numbers the rows."""
    if (whole := solve(design)) is None:
        return None
    kernel = _linear if design.plan.family.gaussian else _KERNELS.get(design.plan.family.name, _one_by_one)
    # A kernel leaves out the terms of single rows, which are the same however the rows are grouped.
    constant, grouped = whole.log_evidence - kernel(design, np.zeros_like(groups))(design), kernel(design, groups)
    return lambda other: constant + grouped(other)
