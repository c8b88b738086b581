"""What must be said about a search."""

import numpy as np

from modinf_pymc._diagnostics import Diagnostic, diagnostic, plural
from modinf_pymc._selection.search.result import percent
from modinf_pymc._selection.search.scores import BOUNDARY, COLLINEAR, FAILED, TOO_FEW_ROWS, UNBOUNDED, Scorer
from modinf_pymc._selection.search.tally import Leaders, Tally
from modinf_pymc._terms._base import term_name

ROWS_A_PARAMETER = 2  # with fewer, the best model by AIC or BIC is likely to be fitting noise
_REASONS = {
    COLLINEAR: "with collinear columns, more columns than rows, or other unidentified parameters",
    UNBOUNDED: "with an unbounded likelihood, as when the fit is exact",
    FAILED: "for which no regular maximum was found",
    TOO_FEW_ROWS: "with too few rows for AICc",
}


def unranked(leaders: Leaders) -> str:
    """Count the models that could not be ranked, by the reason."""
    counts = leaders.counts
    return "; ".join(f"{counts[outcome]:,} {reason}" for outcome, reason in _REASONS.items() if counts[outcome])


def outcome_notes(scorer: Scorer, leaders: Leaders, tally: Tally) -> list[Diagnostic]:
    """Say which models are left out, and which are ranked although the usual theory fails for them."""
    notes, space, scored = [], scorer.space, plural(int(leaders.counts.sum()), "model")
    if reasons := unranked(leaders):
        notes.append(diagnostic("unranked_models", scored=scored, causes=reasons))
        if never := [term_name(term) for term, own in zip(space.terms, leaders.ever_ranked, strict=True) if not own]:
            notes.append(diagnostic("unranked_terms", terms=never))
    if leaders.counts[UNBOUNDED] and len(space.term_of_column) < len(space.design.table):
        notes.append(diagnostic("unbounded_models"))
    if count := leaders.counts[BOUNDARY]:
        notes.append(diagnostic("boundary_models", count=count, scored=scored, share=percent(tally.at_boundary)))
    if missing := [name for name, sd in zip(space.coefficients, tally.moments()[1], strict=True) if np.isnan(sd)]:
        notes.append(diagnostic("infinite_average", parameters=missing))
    if space.aliased:
        notes.append(diagnostic("aliased_average", parameters=space.aliased))
    n_params = leaders.records["n_params"][0]
    if scorer.by in ("aic", "bic") and scorer.n_obs < ROWS_A_PARAMETER * n_params:
        notes.append(
            diagnostic("overfitting_criterion", n_params=n_params, n_obs=scorer.n_obs, criterion=scorer.by.upper())
        )
    return notes
