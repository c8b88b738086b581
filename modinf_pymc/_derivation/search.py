"""Try a claim on one input, shrink a failure, and sum the trials up."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modinf_pymc._derivation import shapes, values
from modinf_pymc._derivation.cases import Case, Space
from modinf_pymc._derivation.explain import CONFUSED, pattern
from modinf_pymc._derivation.names import columns, primary
from modinf_pymc._derivation.outcome import TOLERANCE, ClaimError, ImpreciseError, Outcome, UndefinedError
from modinf_pymc._derivation.truth import Effort, Truth
from modinf_pymc._results.base import listed, plural
from modinf_pymc.errors import ModinfError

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
    "predictive": values.judge_predictive,
}
COLUMNS = ["verdict", "error", "tolerance", "trials", "failed", "skipped", "undecided", "method", "detail"]
MONTE_CARLO = ("NUTS", "bridge sampling")
# A wrong number teaches more than an exception in a corner does.
_PREFERENCE = {"raised": 1, "nan": 1}

type Trial = tuple[Case, Outcome]


def judge(kind: str, form: Any, truth: Truth) -> Outcome:
    """Try one claim on one input."""
    try:
        return JUDGES[kind](form, truth, kind)
    except ClaimError as error:
        return Outcome("fail", "raised", error.args[0], tolerance=TOLERANCE, at=error.args[1] if error.args[1:] else {})
    except UndefinedError as error:
        return Outcome("skipped", why=str(error))
    except ImpreciseError as error:
        return Outcome("undecided", why=str(error))


def _family(outcome: Outcome) -> tuple[str, bool]:
    return outcome.reason, math.isfinite(outcome.error)


def shrink(kind: str, form: Any, failures: Sequence[Trial], space: Space, effort: Effort) -> Trial:
    """Start from the smallest failure of the commonest kind, and simplify it while it fails in the same way."""
    counts = Counter(_family(outcome) for _, outcome in failures)
    chosen = min(counts, key=lambda key: (_PREFERENCE.get(key[0], 0), not key[1], -counts[key]))
    case, outcome = min(
        (t for t in failures if _family(t[1]) == chosen), key=lambda t: (not t[0].given, t[0].bound.n_obs)
    )
    budget = 20 if outcome.method in MONTE_CARLO else 150
    while budget > 0:
        for candidate in space.simpler(case):
            budget -= 1
            found = judge(kind, form, Truth(candidate, effort))
            if found.verdict == "fail" and _family(found) == chosen:
                case, outcome = candidate, found
                break
            if budget <= 0:
                break
        else:
            break
    return case, outcome


def _mistaken_for(kind: str, form: Any, failures: Sequence[Trial], effort: Effort) -> str:
    """See whether the claim is the right answer to another question."""
    plain = sorted((t for t in failures if t[1].reason == "value"), key=lambda t: t[0].bound.n_obs)
    picks = [plain[i][0] for i in sorted({len(plain) // 2, len(plain) * 3 // 4, len(plain) - 1})] if plain else []
    for other, text in CONFUSED.get(kind, {}).items() if picks else ():
        try:
            outcomes = (judge(other, form, Truth(case, effort)) for case in picks)
            if all(outcome.verdict == "pass" and outcome.tolerance < 0.02 for outcome in outcomes):
                return f"this is {text}"
        except ModinfError:
            continue
    return ""


def counterexample(case: Case, outcome: Outcome) -> dict[str, Any]:
    """Give a failure as plain data."""
    bound, rows = case.bound, np.repeat(np.arange(len(case.bound.table)), case.bound.counts.astype(int))
    own = list(bound.table.columns) if len(bound.table.columns) > 1 else []
    weights = getattr(bound.model, "weights", None)
    data = {name: item[rows] for name, item in columns(bound).items() if name in ("x", *own) and name != weights}
    data = {name: item.astype(str) if item.dtype.kind not in "biuf" else item for name, item in data.items()}
    found = {"claimed": outcome.claimed, "true": outcome.true}
    if outcome.name and len(primary(bound)) > 1:
        found = {key: own if isinstance(own, dict) else {outcome.name: own} for key, own in found.items()}
    return {**data, "n": bound.n_obs, **case.hyper, **outcome.at, **found, "why": outcome.why}


def _commonest(outcomes: Sequence[Outcome]) -> str:
    return Counter(outcome.why for outcome in outcomes).most_common(1)[0][0]


def conclude(
    kind: str, form: Any, trials: Sequence[Trial], space: Space, effort: Effort
) -> tuple[list[Any], dict[str, Any] | None]:
    """Give a claim's row of the table, and its counterexample if it fails."""
    by_verdict = {
        word: [o for _, o in trials if o.verdict == word] for word in ("pass", "fail", "skipped", "undecided")
    }
    passed, failed, skipped, open_ = by_verdict.values()
    example, remarks = None, []
    if failed:
        failures = [trial for trial in trials if trial[1].verdict == "fail"]
        case, shown = shrink(kind, form, failures, space, effort)
        slip = _mistaken_for(kind, form, failures, effort) or pattern(kind, shown.name, failures)
        why = "; ".join(filter(None, [slip, shown.why * (not slip or shown.reason != "value")])) or "the value is wrong"
        if shown.reason == "nan" and case.bound.n_obs > 100:
            why += ", as when a product or a gamma function overflows"
        verdict, example, remarks = "fail", counterexample(case, replace(shown, why=why)), [why]
        if raised := [item for item in failed if item.reason in _PREFERENCE and item.reason != shown.reason]:
            remarks.append(f"in {plural(len(raised), 'trial')} {_commonest(raised)}")
    elif open_ or not passed:
        verdict, shown = "undecided", (open_ or skipped)[0]
        remarks = [_commonest(open_ or skipped)]
        if passed:
            remarks = [f"the claim holds in {plural(len(passed), 'trial')}, but in {len(open_)} {remarks[0]}"]
    else:
        verdict, shown = "pass", max(passed, key=lambda item: item.error / item.tolerance)
    if skipped and (passed or failed or open_):
        remarks.append(f"skipped {plural(len(skipped), 'trial')} where {_commonest(skipped)}")
    if unchecked := next((item.unchecked for item in passed if item.unchecked), ()):
        remarks.append(f"the claim says nothing of {listed(unchecked)}")
    method = shown.method or next((outcome.method for _, outcome in trials if outcome.method), "")
    counts = [len(trials), len(failed), len(skipped), len(open_)]
    return [verdict, shown.error, shown.tolerance, *counts, method, "; ".join(remarks)], example
