"""Judge one step of EM for a mixture (Dempster, Laird and Rubin, 1977)."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.problem import ML
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._data.design import Design, make_design
from modinf_pymc._derivation.language.forms import by_position, numbers
from modinf_pymc._derivation.language.names import repeated_rows, shown_point, unclaimed
from modinf_pymc._derivation.outcome import ClaimError, Outcome, ShapeError, UndefinedError, compare, size_of, worst
from modinf_pymc._derivation.reference.truth import Truth
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._reference.likelihood import scipy_distribution
from modinf_pymc._spec.model import Model
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc.errors import SpecError

TOTAL_WEIGHT = 1000.0  # that a component's rows are scaled to, which moves no maximum
LEAST_WEIGHT = 1e-3  # of all a component's rows but its heaviest, as a share


def _one_component(design: Design, j: int) -> Design:
    """Give the design of component `j` alone."""
    spec, suffix = design.model.to_dict(), f"[{j}]"
    fixed = {
        key: own for key, own in design.model.fixed.items() if key.partition("[")[0] != "w" and not key.endswith("]")
    }
    fixed |= {key.removesuffix(suffix): own for key, own in design.layout.fixed.items() if key.endswith(suffix)}
    fixed = {key: own for key, own in fixed.items() if key != "w" and not (key in SPREADS and "sigma" in fixed)}
    model = Model.from_dict(spec | {"components": 1, "priors": {}, "fixed": fixed})
    return make_design(model, design.table, learnt=design.encoder.learnt)


def _maximised(truth: Truth, shares: np.ndarray) -> np.ndarray:
    """Take the M step: each component's ML estimate, with the responsibilities as weights."""
    design, weights = truth.bound.spec_design, shares.T * truth.bound.counts
    if not (1 - weights.max(axis=1) / weights.sum(axis=1) > LEAST_WEIGHT).all() or weights.sum(axis=1).min() < 1e-6:
        raise UndefinedError("a component rests on one row, or on none")
    alone = [_one_component(design, j) for j in range(len(weights))]
    scaled = np.maximum(TOTAL_WEIGHT * weights / weights.sum(axis=1, keepdims=True), 1e-200)
    bounds = [
        bind_design(replace(own, rows=replace(own.rows, weights=w))) for own, w in zip(alone, scaled, strict=True)
    ]
    found = dict(zip(design.layout.shares, weights.sum(axis=1) / weights.sum(), strict=True))
    for j, fit in enumerate(estimates(bounds, ML)):
        if fit.status != "ok":
            raise UndefinedError("the M step has no regular maximum")
        found |= {f"{name}[{j}]": value for name, value in fit.params.items()}
    found |= {source: found[name] ** (1 / power) for name, (source, power) in design.layout.derived.items()}
    return np.array([found[name] for name in design.names])


def _compare_shares(value: Any, truth: Truth, point: np.ndarray, terms: np.ndarray) -> Outcome:
    rows, claimed = repeated_rows(truth.bound), numbers(value)
    layout = truth.bound.layout

    def flat(logs: np.ndarray, *, normalised: bool = True) -> np.ndarray:
        table = (special.softmax(logs, axis=1) if normalised else np.exp(logs))[rows]
        return table[:, 1] if table.shape[1] == 2 and len(claimed) == len(rows) else table.ravel()

    if len(claimed) != len(true := flat(terms)):
        raise ShapeError(f"the responsibilities must be {len(rows)} rows by {terms.shape[1]} components")
    outcome, _ = compare(claimed, true, np.ones(len(true)), 1e-14 * np.abs(terms).max(), method="Bayes' rule")
    slips = {
        "leave out the components' shares": flat(terms - np.log(layout.getter(point)(layout.shares))),
        "are not normalised": flat(terms, normalised=False),
        "are those of the other components": flat(terms[:, ::-1]),
    }
    slip = next((text for text, own in slips.items() if np.allclose(claimed, own, rtol=1e-6, atol=1e-12)), "are wrong")
    return replace(outcome, reason="slip", why=f"the responsibilities {slip}") if outcome.reason == "value" else outcome


def _compare_next(value: Mapping[str, Any], truth: Truth, point: np.ndarray, shares: np.ndarray) -> Outcome:
    bound, true = truth.bound, _maximised(truth, shares)
    places, claimed = by_position(value, bound)
    size, names = size_of(true, 0.1 * truth.natural(ML))[places], [bound.names[i] for i in places]
    outcome, i = compare(claimed, true[places], size, 0.0, method="Newton", names=names)
    if outcome.reason == "value" and names[i].startswith("sigma["):
        mean = bound.layout.index.get(names[i].replace("sigma", "mu"))
        if mean is not None and np.isclose(claimed[i], np.hypot(true[places[i]], true[mean] - point[mean]), rtol=1e-6):
            outcome = replace(outcome, reason="slip", why="sigma is measured about the old mean, and not the new one")
    return replace(outcome, unchecked=unclaimed(bound, places))


def _judge_at(form: Any, truth: Truth, point: np.ndarray) -> Outcome:
    design = truth.bound.spec_design
    terms = scipy_distribution(design, point[None], design.rows).joint_terms()[:, 0].T
    if not terms.max(axis=1).min() > -600:
        raise UndefinedError("a row's density underflows under every component")
    try:
        value = truth.claim_at(form, point)
    except ClaimError:
        _maximised(truth, special.softmax(terms, axis=1))  # a claim need not hold where there is no step
        raise
    value = dict(value) if isinstance(value, Mapping) else {"responsibilities": value}
    outcomes = (
        [_compare_shares(value.pop("responsibilities"), truth, point, terms)] if "responsibilities" in value else []
    )
    if value and not (outcomes and outcomes[0].verdict == "fail"):
        outcomes.append(_compare_next(value, truth, point, special.softmax(terms, axis=1)))
    return replace(worst(outcomes), at=shown_point(truth.bound, point, truth.scope))


def judge_em_step(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the responsibilities and the next parameters, from several current ones."""
    if truth.bound.mixture is None:
        raise SpecError("The claim 'em_step' is for a mixture. Give the Model components=2 or more.")
    outcomes = []
    for point in truth.points_for(ML, min(truth.effort.points, 6)):
        with suppress(UndefinedError):
            outcomes.append(_judge_at(form, truth, point))
    if not outcomes:
        raise UndefinedError("the step has no regular result")
    return worst(outcomes)
