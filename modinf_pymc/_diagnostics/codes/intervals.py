"""Findings about intervals, effects and tests."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "empty_cell": invalid(
        "Some means rest on a combination of levels that the data lacks, so they are NaN. Leave that level out with "
        "at=, or fit the model without the interaction."
    ),
    "untested_terms": invalid(
        "There is no test of {parameters:list}: other terms leave it nothing to add, or a refit found no maximum."
    ),
    "type_3_undefined": invalid("With an empty cell or collinear columns, type 3 has no one hypothesis. Use type=2."),
    "after_selection": invalid(
        "The L1 penalty has chosen the coefficients by the same data, so no ordinary standard error, interval or "
        "p-value holds, nor does the bootstrap's. Fit the chosen terms to other rows, or sample with Laplace priors."
    ),
    "from_status": caution("This comes from a fit whose status is {status}; see its notes."),
    "undefined_quantity": invalid("It does not exist at these values of the parameters."),
    "averaged_over_groups": info(
        "The response is averaged over new groups, whichever group a row names. For a known group, use predict, or a "
        "posterior."
    ),
    "without_past": info("The response is that of a series whose past is unknown. For forecasts, use predict."),
    "averaged_over_latent": info(
        "The response is averaged over new values of the latent variables. For those that the data shows, use "
        "predict, or a posterior."
    ),
    "no_stderr": invalid("It has no standard error at this estimate, and so no such interval. Try method={better!r}."),
    "doubtful_wald": caution(
        "This Wald interval is doubtful: the quantity's distribution is far from normal here. Leave method out."
    ),
    "single_cluster": invalid(
        "It rests on a single {unit}, which cannot show how much {unit}s vary, so it has no interval."
    ),
    "few_clusters": caution("With only {count} clusters, the bootstrap is too narrow. Leave method out."),
    "no_maximum": invalid("The fit found no maximum, so there are no intervals."),
    "infinite_quantity": caution("It is infinite at the estimate, as the mean of a heavy tail can be."),
    "undefined_in_draws": invalid("It does not exist at some of the draws, so it has no interval."),
    "heavy_tails": caution(
        "A few far draws rule its mean and standard deviation, which may not exist. The interval holds."
    ),
    "undetermined_in_average": invalid(
        "A model in the average has no maximum or does not determine it, so it has no interval."
    ),
    "undetermined_quantity": invalid("The data does not determine it, so it has no interval."),
    "undefined_in_replicates": invalid("It does not exist in some bootstrap replicates, so it has no interval."),
    "failed_replicates": caution("{count:,} of {total:,} bootstrap replicates failed, and are left out."),
    "replicates_at_boundary": info(
        "{count:,} of {total:,} bootstrap replicates lie at a boundary, and count at their limits."
    ),
    "bootstrap_at_boundary": caution(
        "The bootstrap is unreliable for an estimate at a boundary. Use method='profile'."
    ),
    "few_replicates": caution("Too few replicates lie beyond each end. Ask for more."),
    "penalty_bias": caution("A penalty shrinks the estimate, and this interval does not allow for that bias."),
    "other_ridge": invalid("A fit on another ridge of the likelihood has it at 0, so that side has no known end."),
    "costly_profile": invalid("Only its profile would do, and that takes minutes at this size. Pass method='profile'."),
    "lost_profile": invalid("The profile could not be followed to an end, which is NaN. Try {better}."),
    "no_null_fit": invalid("No fit was found with it held at 0, so it has no p-value."),
    "irregular_profile": caution(
        "The data's extremes set this fit, so the usual theory fails, and this interval may be too narrow."
    ),
    "local_maximum": invalid(
        "The profile met a log-likelihood {gain:.3g} above the estimate's, which is therefore a local maximum."
    ),
    "matched_by_name": caution(
        "A CustomModel's parameters are matched to the others' by their names alone. effects, mean() and prob() mean "
        "the same in every model."
    ),
    "no_average": invalid(
        "There is no average of {parameters:list}. {cause} effects, mean() and prob() mean the same in every model."
    ),
    "jump_left_out": caution("A formula compares {variable} with a threshold. This slope leaves out the jump there."),
    "unit_change": info("{cause}, so it has no slope. This is the change over one unit."),
    "effect_out_of_range": invalid(
        "{variable} has no effect at some row, because a small change leaves what the model allows: {reason}"
    ),
    "null_on_boundary": invalid(
        "The null lies on an edge of the alternative, or leaves one of its parameters without effect, so the statistic "
        "is not chi-squared and this p-value is wrong. Use method='bootstrap'."
    ),
    "nesting_unchecked": caution(
        "These models have latent variables, or no density for single rows, so that they are nested could not be "
        "checked."
    ),
    "failed_simulations": caution("{count:,} of {total:,} simulated data sets failed, and are left out."),
    "p_value_bound": info("No simulated statistic was as large, so the p-value is an upper bound: 1 in {total:,}."),
    "worse_than_null": invalid("The alternative's fit is worse than the null's, so its search has missed the maximum."),
}
