"""Judge an estimator's bias and its sampling variance."""

from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.problem import ML
from modinf_pymc._derivation.language.forms import by_position
from modinf_pymc._derivation.language.matrices import read_matrix
from modinf_pymc._derivation.language.names import shown_point, unclaimed
from modinf_pymc._derivation.outcome import Outcome, UndefinedError, compare, worst
from modinf_pymc._derivation.reference.repeated import SIMULATION, Estimates, Repeated
from modinf_pymc._derivation.reference.truth import Truth

STANDARD_ERRORS = 4.5  # that a claim may be off by; a normal error passes this once in 150,000 comparisons
ENOUGH = {"bias": 0.15, "sampling_variance": 0.5}  # the widest tolerance for a pass, in sds or in variances


def _compared(form: Any, truth: Truth, kind: str, found: Estimates) -> Outcome:
    bound, value = truth.bound, truth.claim_at(form, found.point)
    if kind == "bias":
        rows, claimed = by_position(value, bound)
        columns, names = rows, [bound.names[i] for i in rows]
    else:
        entries = read_matrix(value, bound, derivatives=False)
        rows, columns, claimed, names = entries.rows, entries.columns, entries.values, entries.names(bound)
    if found.method == SIMULATION and not np.isfinite(claimed).all():
        raise UndefinedError("the claim is not finite, which a simulation cannot check")
    places = np.union1d(rows, columns)
    errors = found.values[:, places] - found.point[places]
    bias, off = found.expect(errors)
    i, j = np.searchsorted(places, rows), np.searchsorted(places, columns)
    sd = np.maximum(np.sqrt(found.weights @ (errors - bias) ** 2), 1e-6 * truth.natural(ML)[places])
    if kind == "bias":
        true, slack, size = bias[i], STANDARD_ERRORS * off[i], np.maximum(np.abs(bias), sd)[i]
    else:
        true, error = found.expect((errors - bias)[:, i] * (errors - bias)[:, j])
        slack, size = STANDARD_ERRORS * (error + STANDARD_ERRORS * off[i] * off[j]), sd[i] * sd[j]
    precise = bool((slack <= ENOUGH[kind] * size).all())
    outcome, _ = compare(claimed, true, size, slack, method=found.method, precise=precise, names=names)
    if outcome.verdict == "undecided":
        raise UndefinedError("the simulation is too imprecise")
    return replace(outcome, at=shown_point(bound, found.point, truth.scope), unchecked=unclaimed(bound, places))


def judge_sampling(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare a moment of the estimator over repeated samples, at given values of the parameters."""
    if truth.repeated is None:
        truth.repeated = Repeated(truth)
    outcomes, doubts = [], []
    for found in truth.repeated.estimates:
        try:
            outcomes.append(_compared(form, truth, kind, found))
        except UndefinedError as error:
            doubts.append(error)
    if not outcomes:
        raise doubts[0]
    return worst(outcomes)
