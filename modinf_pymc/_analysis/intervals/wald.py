"""Intervals by the delta method, and a check of them against the shape of the likelihood."""

import numpy as np
from scipy import special

from modinf_pymc._analysis.intervals.sandwich import Sandwich
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, batches
from modinf_pymc._backend.objective import Objective
from modinf_pymc._diagnostics import diagnostic

LOPSIDED = 0.15  # by how much an end's distance in standard errors may differ from what the likelihood says
LEAST_CHECKED = 256  # entries of one quantity. The widest intervals go first, and the check goes on while any fails
CHECKED_TOGETHER = 32


def symmetric(
    local: LocalQuantity, entries: np.ndarray, method: str, stderr: np.ndarray, df: np.ndarray | float, prob: float
) -> Answer:
    """Give an interval that is symmetric on the quantity's scale, by Student's t with `df` degrees of freedom."""
    answer, scale = local.answer(entries, method), local.scale.take(entries)
    answer.df[:] = np.where(stderr == 0, np.inf, df)
    used = scale.plain_where(local.at_end[entries] | (method == "t"))
    ends = used.interval(answer.estimate, special.stdtrit(answer.df, (1 + prob) / 2) * stderr)
    answer.stderr, (answer.lower, answer.upper) = stderr, np.clip(ends, scale.low, scale.high)
    distance = (used.forward(answer.estimate) - used.forward(0 * stderr)) / (stderr * used.slope(answer.estimate))
    p_value = 2 * special.stdtr(answer.df, -np.abs(distance))
    answer.p_value = np.where(local.is_tested[entries] & (stderr > 0), p_value, np.nan)
    better = "profile" if local.fit.method == "ml" else "bootstrap"
    note = diagnostic("no_stderr", better=better)
    answer.remark(local.no_stderr[entries], note)
    return answer


def _is_lopsided(local: LocalQuantity, entries: np.ndarray, z: float) -> np.ndarray:
    """Go to where the delta method puts each end, and ask the objective how far out that is."""
    near, scale, estimate = local.near, local.scale.take(entries), local.estimate[entries]
    slopes = local.standard_slopes[:, entries]
    stderr = np.linalg.norm(slopes, axis=0)
    ends = near.u + z * np.array([-1.0, 1.0])[:, None] * (near.factor @ slopes / stderr).T[:, None]
    drops = near.value - Objective([near.problem]).value(ends.reshape(-1, len(near.u))).reshape(-1, 2)
    moved = np.abs(scale.forward(local.each_at(ends, entries).T) - scale.forward(estimate))
    ratios = moved / (stderr * scale.slope(estimate)) / np.sqrt(2 * drops.T)
    return ~(np.abs(ratios - 1) < LOPSIDED).all(axis=0)


def doubtful(local: LocalQuantity, entries: np.ndarray, prob: float) -> np.ndarray:
    """Mark the entries whose Wald intervals the likelihood does not bear out."""
    stderr, marks = local.stderr[entries], np.zeros(len(entries), bool)
    widths = stderr * local.scale.take(entries).slope(local.estimate[entries])
    candidates = np.flatnonzero((stderr > 0) & np.isfinite(widths))
    for done, part in enumerate(batches(candidates[np.argsort(-widths[candidates])], CHECKED_TOGETHER), start=1):
        marks[part] = _is_lopsided(local, entries[part], special.ndtri((1 + prob) / 2))
        if done * CHECKED_TOGETHER >= LEAST_CHECKED and not marks[part].any():
            break
    return marks


def plain_wald(local: LocalQuantity, entries: np.ndarray, prob: float) -> Answer:
    """Give the large-sample Wald intervals, for a user who asks for just those."""
    answer = symmetric(local, entries, "wald", local.stderr[entries], np.inf, prob)
    note = diagnostic("doubtful_wald")
    answer.remark(not local.reads_smooth and doubtful(local, entries, prob), note)
    return answer


def robust(local: LocalQuantity, entries: np.ndarray, prob: float, sandwich: Sandwich, unit: str) -> Answer:
    """Give intervals from a sandwich, whose `unit` is a cluster or a row."""
    slopes = local.standard_slopes[:, entries]
    alone = sandwich.rests_on_one(slopes) & ~local.no_stderr[entries]
    stderr = np.where(local.no_stderr[entries] | alone, np.nan, sandwich.stderr(slopes))
    answer = symmetric(local, entries, "robust", stderr, np.where(np.isnan(stderr), np.nan, sandwich.df(slopes)), prob)
    answer.remark(alone, diagnostic("single_cluster", unit=unit))
    return answer
