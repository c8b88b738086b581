"""The intervals that an estimate gets when no method is named: for each entry, the cheapest one that covers.

In order: the exact t of a normal linear model, or Satterthwaite's in a normal mixed one; the profile, for parameters
and wherever Wald's interval is doubtful; and else Wald's. The last two allow for the degrees of freedom.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from modinf_pymc._analysis.degrees_of_freedom.satterthwaite import restricted_fit, satterthwaite
from modinf_pymc._analysis.degrees_of_freedom.small_sample import Reference, reference_of
from modinf_pymc._analysis.intervals.wald import doubtful, symmetric
from modinf_pymc._analysis.profile.ends import profile
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, Quantity
from modinf_pymc._results.estimate import Estimate, residual_df

CHEAP = 1e6  # parameters times rows, up to which every parameter is profiled; that takes under half a second
MAX_SEARCH_WORK = 1e9  # entries times rows times parameters², which takes about a minute
BIASED = 0.25  # standard errors, from which a symmetric interval is doubtful


def local_quantity(fit: Estimate, quantity: Quantity) -> LocalQuantity:
    """Work in roots of the groups' covariance, in which a boundary is a regular point, unless it asks about that."""
    effects, point = fit._bound.layout.latent, fit._point
    if not effects or quantity.parameters or quantity.reads_response:
        return LocalQuantity(fit, quantity, far_boundaries=False)
    of_groups = np.isin(fit._bound.names, [name for own in effects for name in (*own.sds, *own.correlations)])
    here, there = quantity.evaluate(np.array([point, np.where(of_groups, point / 2 + 0.1, point)]), quantity.entries)
    return LocalQuantity(fit, quantity, far_boundaries=not np.array_equal(here, there))


def exact_answer(local: LocalQuantity, prob: float) -> Answer:
    """Give the t intervals of those entries that are linear in the coefficients of a normal model."""
    fit, entries = local.fit, np.zeros(0, int)
    if local.reads_smooth:
        return local.answer(entries, "t")
    if df := residual_df(fit):
        entries = np.flatnonzero(local.is_linear)
        return symmetric(local, entries, "t", local.stderr[entries] * np.sqrt(fit.n_obs / df), df, prob)
    if restricted := restricted_fit(fit):
        entries = np.flatnonzero(local.is_linear & (local.stderr > 0))
    if restricted and len(entries):
        return symmetric(local, entries, "t", *satterthwaite(local, restricted, entries), prob)
    return local.answer(entries, "t")


def _needs_profile(local: LocalQuantity, entries: np.ndarray, reference: Reference, prob: float) -> np.ndarray:
    needed = local.no_stderr[entries] | np.isnan(local.stderr[entries]) | reference.is_spread
    needed |= np.abs(reference.bias) > BIASED
    if local.quantity.parameters and local.fit.method == "ml" and len(entries) * local.problem.cost <= CHEAP:
        needed[:] = True
    needed[~needed] = doubtful(local, entries[~needed], prob)
    if local.feels_empty_labels:  # such a label can take any slope, so an effect on it has no profile
        needed &= ~local.scale.is_plain[entries]
    return needed


def _by_wald(local: LocalQuantity, entries: np.ndarray, reference: Reference, prob: float) -> Answer:
    stderr, df = local.stderr[entries] * np.sqrt(reference.inflation), reference.df.copy()
    if (restricted := restricted_fit(local.fit)) and (own := local.reads_mean_alone[entries] & (stderr > 0)).any():
        stderr[own], df[own] = satterthwaite(local, restricted, entries[own])
    return symmetric(local, entries, "wald", stderr, df, prob)


def _by_profile(local: LocalQuantity, entries: np.ndarray, reference: Reference, prob: float, least_p: float) -> Answer:
    distance = np.abs(local.estimate[entries] / local.stderr[entries]) / np.sqrt(reference.inflation)
    is_far = (2 * special.stdtr(reference.df, -distance) < least_p) | np.isinf(least_p)
    answer = profile(local, entries, prob, reference, tested=~is_far, max_work=MAX_SEARCH_WORK)
    answer.p_value[is_far & local.is_tested[entries]] = 0.0
    return answer


def default_answers(local: LocalQuantity, prob: float, least_p: float, *, may_profile: bool = True) -> list[Answer]:
    """Give an answer for each method that is used. `least_p` is as in the options of `intervals`."""
    if local.reads_smooth:  # a profile would leave out the smooth's own uncertainty
        reference = reference_of(local)
        return [
            symmetric(
                local, local.quantity.entries, "wald", local.stderr * np.sqrt(reference.inflation), reference.df, prob
            )
        ]
    exact = exact_answer(local, prob)
    entries = np.setdiff1d(local.quantity.entries, exact.entries)
    if not len(entries):
        return [exact]
    # The variances of a normal mixed model are profiled in the restricted likelihood, which has no bias.
    restricted = restricted_fit(local.fit) if local.quantity.parameters else None
    used = local if restricted is None else local_quantity(restricted, local.quantity)
    reference = reference_of(used).take(entries)
    profiled, found = (
        _needs_profile(used, entries, reference, prob) if may_profile else np.zeros(len(entries), bool),
        [],
    )
    if profiled.any():
        found.append(_by_profile(used, entries[profiled], reference.take(profiled), prob, least_p))
    if not profiled.all():
        found.append(_by_wald(used, entries[~profiled], reference.take(~profiled), prob))
    return [exact, *(replace(answer, estimate=local.estimate[answer.entries]) for answer in found)]
