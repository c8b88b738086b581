"""Judge the posterior and the prior predictive distribution of a new row."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP, POSTERIOR
from modinf_pymc._derivation.inputs.cases import within
from modinf_pymc._derivation.inputs.simulate import draw_response, extended
from modinf_pymc._derivation.language.forms import evaluate, guarded, is_distribution, number
from modinf_pymc._derivation.language.names import new_names
from modinf_pymc._derivation.outcome import DENSITY, ClaimError, Outcome, UndefinedError, compare, worst
from modinf_pymc._derivation.reference.draws import Draws
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._derivation.reference.truth import Truth, integrate, log_evidence
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc.errors import SpecError

PRIOR_VALUES = 5  # at which a prior predictive is tried; each takes a posterior of its own


def _new_value(truth: Truth, values: np.ndarray, row: int, attempt: int, rng: np.random.Generator) -> float:
    """Choose a response of few digits for a new row: in the range given, or else a likely one."""
    ranges = truth.effort.ranges
    if ends := ranges.get("y_new") or ranges.get("x_new"):
        return ends[int(rng.integers(2))] if rng.random() < 0.3 else within(ends, rng)
    if truth.bound.discrete and attempt < truth.effort.points // 8:
        return attempt  # the lowest values, however unlikely
    y = float(draw_response(truth.bound, values[(attempt * 5) % len(values)], np.array([row]), rng)[0])
    return float(f"{y:.3g}") if abs(y) < 100 else float(np.round(y, 1))


def _new_rows(truth: Truth, values: np.ndarray, count: int) -> list[BoundModel]:
    """Give the data with one more row, for each of up to `count` new values."""
    bound, rng, found = truth.bound, truth.rng("new"), {}
    if bound.response()[0].ndim > 1:
        raise SpecError("A predictive claim is about one new number, and this response is a vector.")
    for attempt in range(3 * truth.effort.points):
        row = int(rng.integers(len(bound.table))) if len(bound.table.columns) > 1 else 0
        y = _new_value(truth, values, row, attempt, rng)
        y = float(np.round(y)) if bound.discrete else y
        if (row, y) not in found and abs(y) < (1e6 if bound.discrete else 1e30):
            with suppress(ValueError):  # the value lies outside the support
                longer = extended(bound, row, y)
                make_problem(longer, POSTERIOR)
                found[row, y] = longer
        if len(found) >= count:
            break
    if not found:
        raise UndefinedError("no new value that was tried lies inside the support")
    return list(found.values())


def _predictive(truth: Truth, longer: BoundModel) -> tuple[float, float]:
    """Give the predictive density of the last row of `longer`, and its error."""
    problem, posterior = truth.problem(POSTERIOR), truth.posterior_if_free
    if isinstance(posterior, Draws):
        before, after = truth.problem(MAP), make_problem(longer, MAP)

        def density(values: np.ndarray) -> np.ndarray:
            logs = [Objective([item]).value(item.unconstrain(values)) for item in (before, after)]
            return np.nan_to_num(np.exp(logs[1] - logs[0]))[:, None]

        (true,), (slack,) = posterior.expect(density)
        return float(true), float(slack)
    # A ratio of two evidences: the second grid follows the mass, however far out the new value lies.
    other = make_problem(longer, POSTERIOR)
    (first, off), (second, more) = log_evidence(problem, posterior), log_evidence(other, posterior and integrate(other))
    return math.exp(second - first), math.exp(second - first) * (off + more + 1e-14 * abs(first))


def _claimed_predictive(form: Any, truth: Truth, longer: BoundModel) -> tuple[float, dict[str, Any]]:
    """Give the claimed mass or density of the last row of `longer`, and that row as a counterexample shows it."""
    new, columns = new_names(longer), truth.bound.table.columns
    shown = [f"{name}_new" for name in columns] if len(columns) > 1 else ["x_new"]
    at = {name: np.asarray(new[name]).item() for name in shown}
    y = new.get(f"{longer.response_name}_new", new["y_new"])
    try:
        value = evaluate(form, truth.scope | new)
        if is_distribution(value):
            if not longer.discrete and not hasattr(value, "pdf"):
                raise ClaimError("the claim is a discrete distribution, but the response is continuous")
            value = guarded(value.pmf if longer.discrete and hasattr(value, "pmf") else value.pdf, y)
        return number(guarded(value, y) if callable(value) else value), at
    except ClaimError as error:
        raise ClaimError(str(error), at) from error


def _prior_predictive(truth: Truth, longer: BoundModel) -> tuple[float, float, float, str]:
    """Give the evidence of the last row alone, its error, the relative error that allows a pass, and the method."""
    alone = longer.reweighted((np.arange(len(longer.table)) == len(longer.table) - 1).astype(float))
    own = Truth(replace(truth.case, bound=alone), truth.effort)
    if own.problem(POSTERIOR).dim > 1 and (solution := alone.builder.closed_form()):
        return math.exp(solution.log_evidence), 0.0, Grid.enough, "closed form"
    true, slack = log_evidence(own.problem(POSTERIOR), own.posterior_if_free)
    return math.exp(true), math.exp(true) * slack, *_standard(own)


def _standard(truth: Truth) -> tuple[float, str]:
    posterior = truth.posterior_if_free
    return (posterior.enough, posterior.method) if posterior else (Grid.enough, DENSITY)


def judge_predictive(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the posterior or the prior predictive mass or density at new values."""
    outcomes, count = [], truth.effort.points * 2 // 3
    if kind == "prior_predictive":
        truth.require_proper("the prior predictive")
        values, count = truth.points_for(POSTERIOR, 8), min(count, PRIOR_VALUES)
    else:
        values = truth.posterior.points(8) if truth.posterior_if_free else np.empty((1, 0))
    for longer in _new_rows(truth, values, count):
        if kind == "prior_predictive":
            true, slack, enough, method = _prior_predictive(truth, longer)
        else:
            (true, slack), (enough, method) = _predictive(truth, longer), _standard(truth)
        claimed, at = _claimed_predictive(form, truth, longer)
        size = np.array([max(true, 1e-290)])
        precise = slack <= enough * size[0]
        outcome, _ = compare(np.array([claimed]), np.array([true]), size, slack, method=method, precise=precise)
        outcomes.append(replace(outcome, at=at))
    # Draws say little about a value far in the tail, so such a value counts only if it is all there is.
    sharp = [item for item in outcomes if item.verdict != "undecided"] if method == Draws.method else []
    chosen = worst(sharp or outcomes)
    return replace(chosen, pairs=np.vstack([chosen.pairs, *(item.pairs for item in outcomes if item is not chosen)]))
