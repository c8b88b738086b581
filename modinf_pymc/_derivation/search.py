"""Try a claim on one input, shrink a failure, and sum the trials up."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._derivation.explain import CONFUSED, pattern
from modinf_pymc._derivation.inputs.cases import Case, Space
from modinf_pymc._derivation.judges import (
    curvature,
    em,
    estimators,
    information,
    kernels,
    predictive,
    scores,
    shapes,
    values,
    variational,
)
from modinf_pymc._derivation.language.kinds import KINDS
from modinf_pymc._derivation.language.names import columns, repeated_rows
from modinf_pymc._derivation.outcome import TOLERANCE, ClaimError, ImpreciseError, Outcome, ShapeError, UndefinedError
from modinf_pymc._derivation.reference.repeated import SIMULATION
from modinf_pymc._derivation.reference.truth import Effort, Truth
from modinf_pymc._diagnostics import listed, plural
from modinf_pymc.errors import ModinfError, SpecError

JUDGES: dict[str, Callable[[Any, Truth, str], Outcome]] = {
    "loglik": values.judge_loglik,
    "gradient": values.judge_gradient,
    "ml": values.judge_estimate,
    "map": values.judge_estimate,
    "mean": values.judge_moment,
    "variance": values.judge_moment,
    "prior": shapes.judge_prior,
    "posterior": shapes.judge_posterior,
    "log_evidence": values.judge_evidence,
    "predictive": predictive.judge_predictive,
    "prior_predictive": predictive.judge_predictive,
    "loglik_kernel": kernels.judge_kernel,
    "log_kernel": kernels.judge_kernel,
    "conditional": kernels.judge_conditional,
    "hessian": information.judge_information,
    "fisher": information.judge_information,
    "bias": estimators.judge_sampling,
    "sampling_variance": estimators.judge_sampling,
    "cov": curvature.judge_covariance,
    "laplace": curvature.judge_laplace,
    "em_step": em.judge_em_step,
    "elbo": variational.judge_elbo,
    "mean_field": variational.judge_mean_field,
    "aic": scores.judge_criterion,
    "bic": scores.judge_criterion,
    "exact_loo": scores.judge_loo,
}
COLUMNS = ["verdict", "error", "tolerance", "trials", "failed", "skipped", "undecided", "method", "detail"]
MONTE_CARLO = ("NUTS", "bridge sampling", SIMULATION)
WRONG = "the value is wrong"
HINT_TOLERANCE = 0.02  # the widest at which a claim is said to answer another question
# A wrong number teaches more than an exception in a corner does.
_NO_NUMBER = ("raised", "nan")

type Trial = tuple[Case, Outcome]


def judge(kind: str, form: Any, truth: Truth) -> Outcome:
    """Try one claim on one input."""
    try:
        return JUDGES[kind](form, truth.marginal if KINDS[kind].integrated else truth, kind)
    except ClaimError as error:
        if isinstance(error, ShapeError) and not KINDS[kind].shape_fails:
            raise SpecError(f"In {kind!r}, {error}".rstrip(".") + ("" if str(error).endswith("?") else ".")) from None
        return Outcome("fail", "raised", str(error), tolerance=TOLERANCE, at=error.at)
    except UndefinedError as error:
        return Outcome("skipped", why=str(error))
    except ImpreciseError as error:
        return Outcome("undecided", why=str(error))


def _family(outcome: Outcome) -> tuple[str, bool]:
    return outcome.reason, math.isfinite(outcome.error)


def shrink(kind: str, form: Any, failures: Sequence[Trial], space: Space, effort: Effort) -> Trial:
    """Start from the smallest failure of the commonest kind, and simplify it while it fails in the same way."""
    counts = Counter(_family(outcome) for _, outcome in failures)
    chosen = min(counts, key=lambda key: (key[0] in _NO_NUMBER, not key[1], -counts[key]))
    case, outcome = min(
        (t for t in failures if _family(t[1]) == chosen), key=lambda t: (not t[0].given, t[0].bound.n_obs)
    )
    budget = 20 if outcome.method in MONTE_CARLO or KINDS[kind].refits else 150
    if outcome.method == SIMULATION:
        return case, outcome
    candidates = space.simpler(case)
    for _ in range(budget):
        if (candidate := next(candidates, None)) is None:
            break
        found = judge(kind, form, Truth(candidate, effort))
        if found.verdict == "fail" and _family(found) == chosen:
            case, outcome, candidates = candidate, found, space.simpler(candidate)
    return case, outcome


def _answers(kind: str, form: Any, truth: Truth) -> bool:
    """Tell whether a claim would hold as one of another kind. A hint is not worth sampling for."""
    if kind in ("mean", "predictive") and truth.needs_sampling:
        return kind == "mean" and values.is_closed_form_mean(form, truth)
    outcome = judge(kind, form, truth)
    return outcome.verdict == "pass" and outcome.tolerance < HINT_TOLERANCE


def _mistaken_for(kind: str, form: Any, failures: Sequence[Trial], effort: Effort) -> str:
    """See whether the claim is the right answer to another question."""
    plain = sorted((t for t in failures if t[1].reason == "value"), key=lambda t: t[0].bound.n_obs)
    if not plain:
        return ""
    picks = [plain[i][0] for i in sorted({len(plain) // 2, len(plain) * 3 // 4, len(plain) - 1})]
    if kind in ("hessian", "fisher"):
        try:
            return information.information_slip(form, [Truth(case, effort).marginal for case in picks], kind)
        except (ClaimError, UndefinedError, ImpreciseError):
            return ""
    for other, text in CONFUSED.get(kind, {}).items():
        with suppress(ModinfError, ClaimError):
            if all(_answers(other, form, Truth(case, effort)) for case in picks):
                return f"this is {text}"
    return ""


def counterexample(case: Case, outcome: Outcome) -> dict[str, Any]:
    """Give a failure as plain data."""
    bound, rows = case.bound, repeated_rows(case.bound)
    own = list(bound.table.columns) if len(bound.table.columns) > 1 else []
    weights = getattr(bound.model, "weights", None)
    data = {name: item[rows] for name, item in columns(bound).items() if name in ("x", *own) and name != weights}
    data = {name: item.astype(str) if item.dtype.kind not in "biuf" else item for name, item in data.items()}
    found = {"claimed": outcome.claimed, "true": outcome.true}
    if outcome.name and len(bound.layout.primary) > 1 and not len(outcome.excess):
        found = {key: own if isinstance(own, dict) else {outcome.name: own} for key, own in found.items()}
    varied = {f"params[{name}]" if name in data else name: value for name, value in case.hyper.items()}
    return {**data, "n": bound.n_obs, **varied, **outcome.at, **found, "why": outcome.why}


def _commonest(outcomes: Sequence[Outcome]) -> str:
    return Counter(outcome.why for outcome in outcomes).most_common(1)[0][0]


def _log_density_slip(case: Case, outcome: Outcome) -> str:
    whole = outcome.excess.shape[1] - 1 == len(case.bound.names)
    term = kernels.added_term(outcome, (case.bound if whole else integrated(case.bound)).names)
    return (
        term.replace("it has", "its log density has")
        if outcome.reason == "conditional" or outcome.method == variational.METHOD
        else term
    )


def _explained(kind: str, form: Any, failures: Sequence[Trial], space: Space, effort: Effort) -> Trial:
    """Give the simplest failure, with the slip that explains it."""
    case, outcome = shrink(kind, form, failures, space, effort)
    slip = _mistaken_for(kind, form, failures, effort) or pattern(kind, outcome.name, failures)
    if outcome.reason == "conditional":
        outcome = replace(outcome, why="; ".join(filter(None, [outcome.why, _log_density_slip(case, outcome)])))
    elif len(outcome.excess):
        slip = slip or _log_density_slip(case, outcome)
    reasons = [slip] if slip and outcome.reason == "value" else [slip, outcome.why]
    why = "; ".join(filter(None, reasons)) or WRONG
    if outcome.reason == "nan" and case.bound.n_obs > 100:
        why += ", as when a product or a gamma function overflows"
    return case, replace(outcome, why=why)


def _without_failure(
    passed: list[Outcome], undecided: list[Outcome], skipped: list[Outcome]
) -> tuple[Outcome, list[str]]:
    """Give the trial that stands for a claim that never failed, and why it is undecided if it is."""
    if passed and not undecided:
        return max(passed, key=lambda item: item.error / item.tolerance), []
    doubts = undecided or skipped
    why = _commonest(doubts)
    if passed:
        why = f"the claim holds in {plural(len(passed), 'trial')}, but in {len(undecided)} {why}"
    return replace(doubts[0], verdict="undecided"), [why]


def conclude(
    kind: str, form: Any, trials: Sequence[Trial], space: Space, effort: Effort, fault: str = ""
) -> tuple[list[Any], dict[str, Any] | None]:
    """Give a claim's row of the table, and its counterexample if it fails. `fault` is any slip in its text."""

    def having(verdict: str) -> list[Outcome]:
        return [outcome for _, outcome in trials if outcome.verdict == verdict]

    passed, skipped, undecided = having("pass"), having("skipped"), having("undecided")
    example = None
    if failures := [trial for trial in trials if trial[1].verdict == "fail"]:
        case, shown = _explained(kind, form, failures, space, effort)
        if fault:
            shown = replace(shown, why=fault if shown.why == WRONG else f"{fault}; {shown.why}")
        example, remarks = counterexample(case, shown), [shown.why]
        if others := [item for item in having("fail") if item.reason in _NO_NUMBER and item.reason != shown.reason]:
            remarks.append(f"in {plural(len(others), 'trial')} {_commonest(others)}")
    else:
        shown, remarks = _without_failure(passed, undecided, skipped)
    if 0 < len(skipped) < len(trials):
        remarks.append(f"skipped {plural(len(skipped), 'trial')} where {_commonest(skipped)}")
    if unchecked := next(filter(None, (item.unchecked for item in passed)), ()):
        remarks.append(f"the claim says nothing of {listed(unchecked)}")
    method = next(filter(None, [shown.method, *(outcome.method for _, outcome in trials)]), "")
    counts = [len(trials), len(failures), len(skipped), len(undecided)]
    return [shown.verdict, shown.error, shown.tolerance, *counts, method, "; ".join(remarks)], example
