"""A derivation as a chain of labelled claims: which step is the first that is wrong, and what changed there."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from modinf_pymc._derivation.language.definitions import Definitions
from modinf_pymc._derivation.language.forms import make_form
from modinf_pymc._derivation.language.kinds import kind_of
from modinf_pymc._derivation.language.text import repairs
from modinf_pymc._derivation.reference.truth import Effort, Truth
from modinf_pymc._derivation.search import MONTE_CARLO, Trial, judge
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import SpecError

MAX_REPAIRS = 80
REFITTED = ("predictive", "prior_predictive", "exact_loo")  # each try at these would integrate posteriors afresh
WITNESSES = 4  # failed trials, and as many others, on which a repair must hold


def _spread_out(trials: Sequence[Trial]) -> Sequence[Trial]:
    return trials[:: -max(1, len(trials) // WITNESSES)][:WITNESSES]


def _variants(claim: Any) -> Iterator[tuple[Any, str]]:
    """Yield a claim with one small change in its text, or in that of one of its entries, and what that would mend."""
    if isinstance(claim, str):
        yield from repairs(claim)
    elif isinstance(claim, Mapping):
        for name, entry in claim.items():
            for changed, fault in _variants(entry):
                yield {**claim, name: changed}, f"for {name}, {fault}"


def repair(key: str, claim: Any, definitions: Definitions, trials: Sequence[Trial], effort: Effort) -> str:
    """Find a sign, a term or a factor in a step's text, whose change makes the step hold."""
    failed, passed = ([trial for trial in trials if trial[1].verdict == verdict] for verdict in ("fail", "pass"))
    if not failed or any(outcome.method in MONTE_CARLO for _, outcome in failed):
        return ""
    if (kind := kind_of(key)) in REFITTED:
        return ""
    truths = [Truth(case, effort) for case, _ in [*_spread_out(failed), *_spread_out(passed)]]
    for changed, fault in itertools.islice(_variants(claim), MAX_REPAIRS):
        try:
            form = definitions.apply(make_form(changed, key))
        except SpecError:  # the change took the text past a limit
            continue
        if all(judge(kind, form, truth).verdict == "pass" for truth in truths):
            return fault
    return ""


def _first_wrong(verdicts: pd.Series, chain: str) -> Diagnostic:
    keys, position = list(verdicts.index), list(verdicts).index("fail")
    before = f"; it holds up to {keys[position - 1]!r}" if position else ""
    if open_steps := [key for key in keys[:position] if verdicts[key] != "pass"]:
        before = f", unless it is {open_steps[0]!r}, which is undecided"
    return diagnostic("first_wrong_step", chain=chain, claim=keys[position], before=before)


def first_wrong_steps(verdicts: pd.Series) -> list[Diagnostic]:
    """Name the first wrong step of the whole chain, and that of each other quantity which has several steps."""
    failed = list(verdicts.index[verdicts == "fail"])
    if not failed or len(verdicts) < 2 or not any(":" in key for key in verdicts.index):
        return []
    notes = [_first_wrong(verdicts, "")]
    for kind, own in verdicts.groupby(kind_of, sort=False):
        if len(own) > 1 and kind != kind_of(failed[0]) and (own == "fail").any():
            notes.append(_first_wrong(own, f" of {kind}"))
    return notes
