"""Findings about a predictive distribution."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "spline_extrapolated": caution(
        "{term} is continued past the range of the training rows, where a spline says little."
    ),
    "new_groups": info(
        "{factor!r} has rows in new groups ({levels}); their effects are drawn from the distribution of groups."
    ),
    "new_series": info("{factor!r} has rows in new series ({levels}), which have no past to forecast from."),
    "between_steps": invalid(
        "{term} moves in steps of {spacing}, and the time {time} lies between two. Predict at whole steps, or give "
        "it a finer step=."
    ),
    "empty_truncation": invalid(
        "The family has no values within the bounds of row {rows:list}{under}, so the predictions there are NaN."
    ),
    "outside_range": invalid(
        "The predicted {names} lies outside its range{under} in row {rows:list}, so the predictions there are NaN. The "
        "default link cannot leave the range."
    ),
    "undetermined_rows": invalid(
        "The predictions{places} are NaN: they rest on {parameters:list}, which the data do not determine."
    ),
    "unknown_uncertainty": invalid(
        "The fit found no maximum, so its uncertainty is unknown, and the intervals are NaN."
    ),
    "predicted_from_status": caution("These predictions come from a fit whose status is {status}; see its notes."),
    "simulated_summary": caution(
        "PyMC has no formula for this model's {method}, so it comes from simulation. That is good to a few percent of "
        "the spread, but not in a far or heavy tail."
    ),
}
