"""Findings about a point estimate. They decide its status."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "lasso_not_converged": invalid(
        "The search for the penalised maximum did not come to rest. Try a larger penalty, or scale the columns.",
        "not_converged",
    ),
    "lasso_not_unique": caution(
        "The columns of {parameters:list} are collinear, so other shares of their effect fit as well. An l1_ratio "
        "below 1 chooses among those."
    ),
    "lasso_at_boundary": caution(
        "An intercept, spread or shape, which the penalty does not cover, is on its way to the end of its range.",
        "boundary",
    ),
    "unbounded": invalid(
        "The {objective} is unbounded: it grows without limit toward {limit}. {advice} give it a prior that is 0 at "
        "that edge.",
        "unbounded",
    ),
    "singular_covariance": invalid(
        "The {objective} is unbounded: it grows without limit toward a singular covariance. {advice}.", "unbounded"
    ),
    "unidentified": caution(
        "Several values of {parameters:list} fit equally well, as when columns are collinear. The estimates shown are "
        "one choice among them, and have no standard errors. Drop a term, fix a parameter, or add a prior.",
        "unidentified",
    ),
    "starts_disagree": invalid(
        "The curve has several maxima, and only one of many starts led to this one, so a higher one may have been "
        "missed. Give start= values from a plot of the data.",
        "not_converged",
    ),
    "better_than_start": info("The values in start lead to a lower maximum than this one, which other starts found."),
    "small_basis": caution("{terms:list} bends as much as its basis allows, and may miss detail. Give it a larger k."),
    "not_converged": invalid(
        "The search did not converge, so these numbers cannot be trusted: {cause}.", "not_converged"
    ),
    "empty_label": caution(
        "No row has the label {labels}, so the {objective} is highest at the boundary, {limit}. {names} can have no "
        "standard error. Leave the label out, or use sample.",
        "boundary",
    ),
    "set_by_extremes": caution(
        "The data's extremes set {limit}. The usual standard errors do not hold for such an estimate, so they are NaN."
    ),
    "kink": caution(
        "The estimate rests on a kink of the density or the penalty, which has no curvature there, so it has no "
        "standard errors."
    ),
    "link_boundary": caution(
        "The {objective} is highest at the boundary of what the link allows: in some row, the predicted parameter is "
        "at the end of its range. The usual standard errors do not hold there, so they are NaN. The default link has "
        "no such boundary.",
        "boundary",
    ),
    "single_observations": caution(
        "With one such observation in each group, the data cannot tell {parameters:list} from the scale of the "
        "coefficients: only the shape of the link does. Drop the group term.",
        "unidentified",
    ),
    "confounded_covariances": caution(
        "The data cannot tell {parameters:list} apart: several values give the rows the same covariance, as when a "
        "term's predictor is constant within each group, or two terms group the rows alike. The estimates shown are "
        "one choice among them, and have no standard errors. Simplify the group terms.",
        "unidentified",
    ),
    "unsettled_quadrature": invalid(
        "The integral over the group effects has not settled: the last doubling of the nodes moved the log-likelihood "
        "by {change:.2g}, so these numbers cannot be trusted. That happens where the groups all but decide the "
        "response, and their standard deviation has no upper limit. Give it a prior, and use fit_map or sample.",
        "not_converged",
    ),
    "infinite_prior_density": invalid(
        "The prior density is infinite at {poles:list}, so the posterior has no highest point, and this is at best a "
        "local mode. Give a prior that is finite there.",
        "unbounded",
    ),
    "impossible_data": invalid("The fixed parameters give the data probability 0."),
    "unbounded_shape": invalid(
        "xi reaches {xi:.3g}. Below -1 the density is infinite at the upper end of the support, so the likelihood "
        "grows without limit as that end nears the largest value, and has no maximum. Fix xi, or sample the posterior.",
        "unbounded",
    ),
    "irregular_shape": caution(
        "xi reaches {xi:.3g}. From -0.5 down the estimate is not asymptotically normal, so the usual standard errors "
        "do not hold, and are NaN. Nor do AIC, BIC and likelihood ratios keep their usual meaning."
    ),
    "boundary": caution("The {objective} is highest at the boundary, {limit}. {remark}", "boundary"),
    "simpler_model": info("The {objective} is highest at the boundary, {limit}. {remark}", "boundary"),
    "singular_correlations": caution(
        "The likelihood is highest at the boundary, where the matrix of {parameters:list} is singular. {remark}Those "
        "have no standard errors.",
        "boundary",
    ),
    "laplace_bias": caution(
        "The integral over the latent variables is so rough here that {parameters:list} lies about {bias:.1f} standard "
        "errors from the exact estimate, as happens with small binary groups or low counts."
    ),
    "rough_integral": invalid(
        "The integral over the latent variables is so rough here that {parameters:list} lies about {bias:.1f} standard "
        "errors from the exact estimate, as happens with small binary groups or low counts. Use sample, or simplify "
        "the model. integration='laplace' accepts Laplace's approximation.",
        "not_converged",
    ),
}
