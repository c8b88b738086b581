"""Intervals by the delta method: Wald's, Student's, and the sandwich of Huber and White."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from modinf_pymc._analysis.local import LocalQuantity
from modinf_pymc._analysis.quantity import Answer, batches, differentiated, stencil
from modinf_pymc._backend.objective import Objective
from modinf_pymc._inference.approximation import Approximation
from modinf_pymc._results.estimate import residual_df
from modinf_pymc.errors import SpecError

LOPSIDED = 0.15  # by how much an end's distance in standard errors may differ from what the likelihood says
MAX_CHECKED = 256  # entries of one quantity; the widest intervals go first
CHECKED_TOGETHER = 32
DOUBTFUL = "This Wald interval is doubtful: the quantity's distribution is far from normal here."


def _symmetric(
    local: LocalQuantity, entries: np.ndarray, method: str, stderr: np.ndarray, df: float, prob: float
) -> Answer:
    """Give an interval that is symmetric on the quantity's scale, by Student's t with `df` degrees of freedom."""
    answer, scale = local.answer(entries, method), local.scale.take(entries)
    reference = stats.t(df) if np.isfinite(df) else stats.norm()
    used = scale.plain_where(local.at_end[entries] | (method == "t"))
    ends = used.interval(answer.estimate, reference.ppf((1 + prob) / 2) * stderr)
    answer.stderr, (answer.lower, answer.upper) = stderr, np.clip(ends, scale.low, scale.high)
    distance = (used.forward(answer.estimate) - used.forward(0 * stderr)) / (stderr * used.slope(answer.estimate))
    answer.p_value = np.where(local.is_tested[entries] & (stderr > 0), 2 * reference.sf(np.abs(distance)), np.nan)
    better = "profile" if local.fit.method == "ml" else "bootstrap"
    note = f"It has no standard error at this estimate, and so no such interval. Try method={better!r}."
    answer.remark(local.loose[entries], note)
    return answer


def _is_lopsided(local: LocalQuantity, entries: np.ndarray, z: float) -> np.ndarray:
    """Go to where the delta method puts each end, and ask the objective how far out that is."""
    near, scale, estimate = local.near, local.scale.take(entries), local.estimate[entries]
    slopes = local.slopes(near.factor, entries)
    stderr = np.linalg.norm(slopes, axis=0)
    ends = near.u + z * np.array([-1.0, 1.0])[:, None] * (near.factor @ slopes / stderr).T[:, None]
    drops = near.value - Objective([near.problem]).value(ends.reshape(-1, len(near.u))).reshape(-1, 2)
    moved = np.abs(scale.forward(local.each_at(ends, entries).T) - scale.forward(estimate))
    ratios = moved / (stderr * scale.slope(estimate)) / np.sqrt(2 * drops.T)
    return ~(np.abs(ratios - 1) < LOPSIDED).all(axis=0)


def _doubtful(local: LocalQuantity, answer: Answer, prob: float) -> np.ndarray:
    entries, doubtful = answer.entries, np.zeros(len(answer.entries), bool)
    widths = answer.stderr * local.scale.take(entries).slope(answer.estimate)
    candidates = np.flatnonzero((answer.stderr > 0) & np.isfinite(widths))
    for part in batches(candidates[np.argsort(-widths[candidates])][:MAX_CHECKED], CHECKED_TOGETHER):
        doubtful[part] = _is_lopsided(local, entries[part], stats.norm.ppf((1 + prob) / 2))
    if len(candidates) > MAX_CHECKED and doubtful[part].any():  # the narrower ones cannot be cleared
        doubtful[candidates] = True
    return doubtful


def wald(local: LocalQuantity, entries: np.ndarray, prob: float) -> Answer:
    """Give Wald intervals, and mark those that the shape of the likelihood does not bear out."""
    answer = _symmetric(local, entries, "wald", local.stderr[entries], np.inf, prob)
    better = "method='profile'" if local.fit.method == "ml" else "the posterior from sample"
    answer.remark(_doubtful(local, answer, prob), f"{DOUBTFUL} Use {better}.")
    return answer


def student(local: LocalQuantity, entries: np.ndarray, prob: float) -> Answer:
    """Give the exact intervals of a normal linear model, whose standard errors use the unbiased variance."""
    df = residual_df(local.fit)
    return _symmetric(local, entries, "t", local.stderr[entries] * np.sqrt(local.fit.n_obs / df), df, prob)


def _scores(near: Approximation) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of rows with their scores. Under group effects, only sums over whole groups have a meaning."""
    problem, points = near.problem, stencil(near.u, near.factor)
    if problem.integral is None:
        yield from (
            (index, differentiated(terms).T) for index, terms in problem.bound.pointwise(problem.constrain(points))
        )
        return
    shares = np.concatenate([problem.integral.shares(own) for own in problem.integral.passes(points)])
    yield np.arange(problem.n_rows), differentiated(shares / problem.bound.counts).T


def sandwich_factor(near: Approximation, clusters: np.ndarray | None) -> np.ndarray:
    """Give steps whose outer product is the HC0 covariance. With G clusters, that is multiplied by G / (G - 1)."""
    bound, size = near.problem.bound, near.factor.shape[1]
    if near.problem.kinked or near.problem.limits:
        better = "profile" if near.problem.limits else "bootstrap"
        raise SpecError(f"The sandwich needs a smooth likelihood, and this family's is not. Use method={better!r}.")
    if not size:
        return near.factor
    meat, sums = np.zeros((size, size)), np.zeros((0 if clusters is None else clusters.max() + 1, size))
    for index, scores in _scores(near):
        counts = bound.counts[index, None]
        if clusters is None:
            meat += scores.T @ (counts * scores)
        else:
            np.add.at(sums, clusters[index], counts * scores)
    if clusters is not None:
        meat = sums.T @ sums * len(sums) / (len(sums) - 1)
    strengths, directions = np.linalg.eigh(meat)
    return near.factor @ directions * np.sqrt(np.maximum(strengths, 0))


def robust(local: LocalQuantity, entries: np.ndarray, prob: float, factor: np.ndarray) -> Answer:
    """Give intervals from a `sandwich_factor`."""
    stderr = np.where(local.loose[entries], np.nan, np.linalg.norm(local.slopes(factor, entries), axis=0))
    return _symmetric(local, entries, "robust", stderr, np.inf, prob)
