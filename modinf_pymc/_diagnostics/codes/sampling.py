"""Findings about a posterior. They decide its status."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

_IMPROPER = (
    "The posterior is improper: the data and the priors do not pin {names} down, so the draws mean nothing. Give "
    "proper priors, and for a spread one that is 0 at 0, such as LogNormal."
)

CODES = {
    "collinear_under_priors": caution(
        "The columns of {parameters:list} are collinear, so only the priors tell them apart."
    ),
    "steps_past_support": info(
        "{count:#transition} diverged, as is usual where a step passes the end of this family's support. Such a step "
        "is rejected, and so few do not count against the draws."
    ),
    "sampler_not_converged": invalid(
        "The sampler did not converge, so these draws cannot be trusted: {faults}. Try more draws, tighter priors or a "
        "simpler model.",
        "not_converged",
    ),
    "poor_approximation": invalid(
        "The approximation is too far from the posterior to be trusted or corrected: Pareto k is {k:.2f}, and "
        "{effective:.0f} of {draws} draws are effective. Use sample.",
        "not_converged",
    ),
    "several_modes": invalid(
        "The posterior has several modes of like mass, and the approximation covers only one. Use sample.",
        "not_converged",
    ),
    "improper_posterior": invalid(_IMPROPER, "unbounded"),
    "untested_propriety": caution(
        "The prior on {parameters:list} is improper. With very few groups the posterior is then improper too, and that "
        "was not tested."
    ),
    "infinite_prior_mass": invalid(
        "The posterior is improper: the prior has infinite mass around {poles:list}, which the data do not rule out. "
        "The draws miss that mass. Give a prior that is finite there, or Flat().",
        "unbounded",
    ),
    "label_switching": caution(
        "The components are numbered by location, and change places in about {share:.0%} of the draws. So each one's "
        "summaries and probabilities mix several. Predictions and scores are not affected."
    ),
    "no_single_mode": info("The posterior has no single mode, so the mode of {parameters:list} is NaN."),
    "unidentified_posterior": invalid(_IMPROPER, "unidentified"),
}
