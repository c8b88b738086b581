"""Findings about criteria, validation, the evidence, and the search of a model space."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "zero_weight": caution("{models:list} had no score on {criterion}, and so got weight 0."),
    "members_have_notes": caution("The comparison has notes on {models:list}, which this average draws on."),
    "no_score": invalid("No {criteria:list}: {reason}"),
    "model_failed": invalid("It failed: {reason}"),
    "mixed_integration": caution(
        "The likelihood of {models:list} is by Laplace's approximation, and that of others by quadrature, so "
        "differences in AIC and BIC include its error. For nested models, likelihood_ratio uses it on both."
    ),
    "split_in_time": info("With an autoregression, each fold is forecast from the rows before it in {column!r}."),
    "marginal_criteria": info(
        "AIC and BIC are by maximum likelihood with the latent variables integrated out, and count only the parameters "
        "that remain. So they ask about new groups or series, where row-wise LOO asks about new rows of known ones. To "
        "validate on new groups, use kfold with split='grouped'."
    ),
    "high_pareto_k": invalid(
        "LOO is unreliable: Pareto k is too high (up to {pareto_k:.2f}) for {count:#row} ({rows:list5}), which "
        "max_refits={max_refits} did not repair. Raise it, use kfold, or try a family with heavier tails."
    ),
    "high_waic_variance": invalid(
        "WAIC is unreliable: the log-likelihood's variance is above {limit} for {count:#row} ({rows:list5}). Use loo "
        "or kfold."
    ),
    "default_prior_evidence": caution(
        "The evidence depends on the priors, and a default stands in for yours on {parameters:list}. Give your own."
    ),
    "laplace_evidence": caution(
        "Laplace's approximation has an error of unknown size. Check it against method='bridge'."
    ),
    "unconverged_evidence": invalid("The evidence comes from draws that did not converge, so it cannot be trusted."),
    "noisy_evidence": caution(
        "The log evidence has a standard error of {stderr:.2g}, which may itself be too low. Sample more draws."
    ),
    "unnormalised_evidence": caution(
        "The evidence counts the model's potentials and hand-written densities as they are. It is off by a constant "
        "unless they are normalised."
    ),
    "text_as_time": caution(
        "split='time' takes the text of {column!r} in the order {order}. If that is not the order in time, pass dates "
        "in one spelling, numbers, or an ordered Categorical."
    ),
    "prior_at_boundary": caution(
        "The evidence is highest in a limit of {parameters:list}, as where groups differ by no more than their noise "
        "and are pooled completely. The numbers given are far enough out to stand for that limit.",
        "boundary",
    ),
    "prior_undetermined": invalid(
        "Other values of {parameters:list} have the same evidence, so the data does not choose them.", "unidentified"
    ),
    "prior_not_converged": invalid("The search for the highest evidence did not come to rest.", "not_converged"),
    "penalty_failed": invalid("The penalty {penalty:g} has no score. {reason}"),
    "penalty_at_end": caution(
        "The best penalty, {penalty:g}, is at the end of those that were tried. Try more beyond it."
    ),
    "fold_status": caution("the fit's status is {status} in {count} of {total:#fold}."),
    "impossible_heldout": invalid("the fits give probability 0 to {count:#held-out row}, so the score is -inf."),
    "noisy_heldout": caution(
        "the densities of {count:#held-out row} rest on a few draws, so the score is probably too low. Raise "
        "max_refits or draws."
    ),
    "chains_disagree": invalid(
        "The chains disagree on {terms:list} (R-hat up to {r_hat:.2f}), so these probabilities cannot be trusted. "
        "Allow more steps, or keep or drop some of the terms that stand in for each other.",
        "not_converged",
    ),
    "rough_inclusion": caution(
        "The chains reached their limit with a Monte Carlo error of up to {error:.3f} in an inclusion probability. "
        "Allow more steps to lower it."
    ),
    "thin_probability": caution(
        "The probability is spread so thinly that the chains seldom met the best models again. The table's "
        "probabilities give only an order of magnitude, and there may be better models."
    ),
    "wide_search": caution(
        "There are as many columns as observations, or more. The chains start from small models, and may miss those "
        "that are large enough to fit almost any response. model_prior=0.05, say, rules those out."
    ),
    "unranked_models": caution("Of the {scored} scored, some cannot be ranked, and have probability 0: {causes}."),
    "unranked_terms": caution(
        "No model with {terms:list} could be ranked, so an inclusion probability of 0 says nothing about the data "
        "there. Look for constant columns, and for empty cells in an interaction."
    ),
    "unbounded_models": caution(
        "Some models have an unbounded likelihood although there are rows to spare, so the ranking of the others may "
        "mean little. Check that no term is computed from the response."
    ),
    "boundary_models": caution(
        "In {count:,} of the {scored} scored, the likelihood is highest at a boundary, as under separation or at a "
        "family's limit. Those are ranked by its supremum, where the criterion is only a rough guide, and hold {share} "
        "of the probability."
    ),
    "infinite_average": invalid(
        "Probable models have no finite estimate or standard error for {parameters:list}, so the averaged mean or sd "
        "is NaN."
    ),
    "aliased_average": invalid(
        "The columns of {parameters:list} can stand in for one another, so those coefficients mean different things in "
        "different models, and their averages are NaN. Predictions and effects hold."
    ),
    "overfitting_criterion": invalid(
        "The best model has {n_params} parameters for {n_obs:g} observations. {criterion} favours such models even on "
        "noise, so this ranking cannot be trusted. Search by='aicc' or by='evidence'."
    ),
    "partial_average": info(
        "This uses the best {count:#model}, with {share} of the probability. {rest}; a larger top= lowers the error of "
        "that."
    ),
    "unconverged_weights": invalid("The weights come from chains that did not converge, so they cannot be trusted."),
    "left_out_of_probabilities": caution("The model probabilities leave out {models:list}, for want of an evidence."),
}
