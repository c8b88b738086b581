"""What must be said about a search."""

import numpy as np

from modinf_pymc._results.base import listed, plural
from modinf_pymc._selection.search.result import percent
from modinf_pymc._selection.search.scores import BOUNDARY, COLLINEAR, FAILED, TOO_FEW_ROWS, UNBOUNDED, Scorer
from modinf_pymc._selection.search.tally import Leaders, Tally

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
    notes, scored = [], plural(int(leaders.counts.sum()), "model")
    if reasons := unranked(leaders):
        notes.append(f"Of the {scored} scored, some cannot be ranked, and have probability 0: {reasons}.")
    if count := leaders.counts[BOUNDARY]:
        notes.append(
            f"In {count:,} of the {scored} scored, the likelihood is highest at a boundary, as under separation. "
            f"Those are ranked by its supremum, where the criterion is only a rough guide, and hold "
            f"{percent(tally.at_boundary)} of the probability. by='evidence' with proper priors avoids this."
        )
    if missing := [
        name for name, sd in zip(scorer.space.coefficients, tally.moments()[1], strict=True) if np.isnan(sd)
    ]:
        notes.append(
            f"Probable models have no finite estimate or standard error for {listed(missing)}, so the averaged "
            "mean or sd is NaN."
        )
    n_params = leaders.records["n_params"][0]
    if scorer.by in ("aic", "bic") and scorer.n_obs < ROWS_A_PARAMETER * n_params:
        notes.append(
            f"The best model has {n_params} parameters for {scorer.n_obs:g} observations. {scorer.by.upper()} favours "
            "such models even on noise, so this ranking cannot be trusted. Search by='aicc' or by='evidence'."
        )
    return notes
