"""What must be said about a search."""

import numpy as np

from modinf_pymc._results.base import listed, plural
from modinf_pymc._selection.search.result import percent
from modinf_pymc._selection.search.scores import BOUNDARY, COLLINEAR, FAILED, TOO_FEW_ROWS, UNBOUNDED, Scorer
from modinf_pymc._selection.search.tally import Leaders, Tally
from modinf_pymc._spec.formula import term_name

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


def outcome_notes(scorer: Scorer, leaders: Leaders, tally: Tally) -> list[str]:
    """Say which models are left out, and which are ranked although the usual theory fails for them."""
    notes, space, scored = [], scorer.space, plural(int(leaders.counts.sum()), "model")
    if reasons := unranked(leaders):
        notes.append(f"Of the {scored} scored, some cannot be ranked, and have probability 0: {reasons}.")
        if never := [term_name(term) for term, own in zip(space.terms, leaders.ever_ranked, strict=True) if not own]:
            notes.append(
                f"No model with {listed(never)} could be ranked, so an inclusion probability of 0 says nothing about "
                "the data there. Look for constant columns, and for empty cells in an interaction."
            )
    if leaders.counts[UNBOUNDED] and len(space.term_of_column) < len(space.design.table):
        notes.append(
            "Some models have an unbounded likelihood although there are rows to spare, so the ranking of the others "
            "may mean little. Check that no term is computed from the response."
        )
    if count := leaders.counts[BOUNDARY]:
        notes.append(
            f"In {count:,} of the {scored} scored, the likelihood is highest at a boundary, as under separation or "
            "at a family's limit. Those are ranked by its supremum, where the criterion is only a rough guide, and "
            f"hold {percent(tally.at_boundary)} of the probability."
        )
    if missing := [name for name, sd in zip(space.coefficients, tally.moments()[1], strict=True) if np.isnan(sd)]:
        notes.append(
            f"Probable models have no finite estimate or standard error for {listed(missing)}, so the averaged "
            "mean or sd is NaN."
        )
    if space.aliased:
        notes.append(
            f"The columns of {listed(space.aliased)} can stand in for one another, so those coefficients mean "
            "different things in different models, and their averages are NaN. Predictions and effects hold."
        )
    n_params = leaders.records["n_params"][0]
    if scorer.by in ("aic", "bic") and scorer.n_obs < ROWS_A_PARAMETER * n_params:
        notes.append(
            f"The best model has {n_params} parameters for {scorer.n_obs:g} observations. {scorer.by.upper()} favours "
            "such models even on noise, so this ranking cannot be trusted. Search by='aicc' or by='evidence'."
        )
    return notes
