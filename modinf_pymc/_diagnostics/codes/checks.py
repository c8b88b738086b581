"""Findings of residuals, `check_fit`, `verify`, `check_derivation` and `calibrate`."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "simulated_moments": info(
        "PyMC has no formula for these moments, so they come from simulation, and are good to about 1%."
    ),
    "no_moments": invalid(
        "In some rows the distribution lacks the moments for a {kind} residual. Use kind='quantile'."
    ),
    "censored_residual": invalid("A censored row has no {kind} residual, so it is NaN. Use kind='quantile'."),
    "priors_left_unchecked": info("Only the first {limit} priors are checked, on the first {limit} parameters."),
    "lost_simulations": caution(
        "{count} of {total} simulated data sets could not be fitted or measured, and are left out."
    ),
    "predictors_left_unchecked": info("Patterns are checked along {limit} predictors only, the first by name."),
    "responses_left_unchecked": info("{names:list} has no observed number for each row, and is not checked."),
    "columns_checked_apart": info(
        "Each column is checked by itself. For how they vary together, pass statistics of your own."
    ),
    "sensitive_prior": caution(
        "The prior on {prior} drives the posterior of {parameters:list}. {cause}: make sure that you believe it, or "
        "widen it."
    ),
    "unverified": caution("The draws could not be verified: {cause}."),
    "troubled_trials": caution("The sampler failed its checks in {count} of {total} trials. Their ranks are included."),
    "refused_trials": caution("{count} of {total} simulated data sets could not be used, and were left out. {reason}"),
    "undecided_calibration": caution("The calibration is undecided unless it fails: {cause}."),
    "never_varied": caution(
        "{name} was tried at {value:g} only, so a slip in how it enters {claims:list3} may go unseen. Give it a range "
        "in vary."
    ),
    "default_prior_claims": caution(
        "The model has no prior for {parameters:list}, so the claims were checked under defaults, which may depend on "
        "the data: {priors}. Give the priors that the derivation assumes."
    ),
    "unused_penalty": info(
        "The penalty played no part: it changes only the ML estimate, its bias and its sampling variance."
    ),
    "invalid_variations": caution("Some values in vary make no valid model, and were left out. {reason}"),
    "undecided_claim": caution("The claim {claim!r} is undecided: {cause}."),
    "first_wrong_step": info("The first step{chain} that is wrong is {claim!r}{before}."),
}
