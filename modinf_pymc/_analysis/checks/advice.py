"""What a failed check suggests trying. A term that it names can be pasted into the formula, and is not yet there."""

import numpy as np

from modinf_pymc._analysis.checks.covariates import Covariate, covariates_of
from modinf_pymc._analysis.checks.statistics import Statistic
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._spec.syntax import quoted
from modinf_pymc._terms._base import Interaction

FEW_LEVELS = 12  # a category with more is better served by group effects than by a parameter for each level
# For each family, one that can spread more widely, and one with heavier tails.
_WIDER = {
    "poisson": "the negative_binomial family",
    "zero_inflated_poisson": "the negative_binomial family",
    "geometric": "the negative_binomial family",
    "binomial": "the beta_binomial family, or a group effect",
    "exponential": "the gamma or weibull family",
    "gumbel": "the gev family",
}
_HEAVIER = {"normal": "the student_t family", "gamma": "the lognormal family", "weibull": "the lognormal family"}


def _spread_parameter(bound: BoundModel) -> str | None:
    return next((item.stem for item in bound.plan.parameters if item.role in ("scale", "shape", "tail")), None)


def _for_dispersion(bound: BoundModel, *, too_high: bool) -> str:
    spread = _spread_parameter(bound)
    if spread and {spread, "variance", "tau"} & set(bound.plan.fixed):
        return f"Try leaving {spread} free."
    if too_high or bound.family.name == "exponential":
        return f"Try {_WIDER.get(bound.family.name, 'a family with a heavier tail, a mixture, or more predictors')}."
    return "Try a narrower family, such as the binomial for counts, or look for rows that depend on each other."


def _terms(bound: BoundModel, parameter: str | None) -> tuple[Interaction, ...]:
    """Give the terms of a parameter's formula. None stands for the main formula."""
    for name, predictor in bound.plan.predictors.items():
        if name.partition("[")[0] == parameter or (parameter is None and not predictor.prefix):
            return (*predictor.side.terms, *(term for own in predictor.side.others for term in own.terms))
    return ()


def _is_in(terms: tuple[Interaction, ...], covariate: Covariate) -> bool:
    factors = [factor for term in terms for factor in term if covariate.column in factor.columns]
    return any(not covariate.is_of_date or covariate.term in factor.text for factor in factors)


def _as_formula(bound: BoundModel, parameter: str, term: str) -> str:
    if _terms(bound, parameter):
        return f"adding the term {term} to the formula of {parameter}"
    return f"the formula '{parameter} ~ {term}'"


def _is_grouping(bound: BoundModel, covariate: Covariate) -> bool:
    return any(covariate.column in grouping.by for grouping in bound.learnt.groupings)


def _has_many_levels(covariate: Covariate) -> bool:
    return covariate.is_category and covariate.values.max() >= FEW_LEVELS


def _for_curve(bound: BoundModel, covariate: Covariate) -> str:
    """Suggest a curve that is freer than the one that the main formula has."""
    x = covariate.term
    for smooth in bound.learnt.smooths:
        if _is_in(smooth.terms, covariate):
            return f"Try a larger k in {smooth.text}, or another link."
    alone = [term for term in _terms(bound, None) if len(term) == 1 and not term[0].is_category]
    width = sum(term[0].width for term in alone if _is_in((term,), covariate))
    df = max(2 * width, 4)
    has_room = len(np.unique(covariate.values)) > df
    if width > 1 or any("**" in term[0].text for term in alone if _is_in((term,), covariate)):
        freer = f"the spline bs({x}, df={df}) in place of its curve" if has_room else f"an interaction with {x}"
        return f"Try {freer}, or another link."
    spline = f" a spline such as bs({x}, df={df}) in place of {x}," if has_room else ""
    return f"Try the term I({x} ** 2),{spline} or another link."


def _for_mean(bound: BoundModel, covariate: Covariate) -> str:
    term = covariate.term
    if covariate.column in bound.code_columns:
        return f"Let the mean depend more freely on {quoted(covariate.column)}."
    if bound.plan.curve and _is_in(bound.plan.curve.terms, covariate):
        return "Try another curve."
    if _is_grouping(bound, covariate):
        return "Try a predictor that tells these groups apart, or another family or link."
    if _has_many_levels(covariate) and not _is_in(_terms(bound, None), covariate):
        return f"Try the term (1 | {quoted(covariate.column)}), or another family."
    if bound.plan.options["zeros"] and "psi" not in bound.plan.fixed and not _is_in(_terms(bound, "psi"), covariate):
        return f"Try {_as_formula(bound, 'psi', term)}, or let the main one depend more freely on {term}."
    if not _is_in(_terms(bound, None), covariate):
        return f"Try {term} as a term, or another family."
    if covariate.is_category or len(np.unique(covariate.values)) < 3:
        return f"Try an interaction with {term}, or another family or link."
    return _for_curve(bound, covariate)


def _for_spread_of_groups(bound: BoundModel, group: Covariate) -> str | None:
    """Groups mostly differ in spread because their slopes differ, or because the spread grows with the mean."""
    terms = [term for term in _terms(bound, None) if _is_in((term,), group)]
    terms += [term for own in bound.learnt.groupings if group.column in own.by for term in own.terms]
    for other in covariates_of(bound):
        cells = np.unique(np.column_stack([group.values, other.values]), axis=0)
        varies_within = len(cells) > 2 * (group.values.max() + 1)
        if not other.is_category and varies_within and not _is_in(tuple(terms), other):
            name = quoted(group.column)
            return f"Try a slope for each {name}: ({other.term} | {name}) in place of its term."
    if bound.family.name == "normal" and not bound.response_form.transform and (bound.response()[0] > 0).all():
        return f"Try the response log({quoted(bound.response_name)}), or the gamma family."
    return None


def _for_spread(bound: BoundModel, covariate: Covariate) -> str:
    spread = _spread_parameter(bound)
    if covariate.column in bound.code_columns:
        return f"Let the spread depend on {quoted(covariate.column)}."
    if spread is None:
        return f"Try {_WIDER.get(bound.family.name, 'a family whose spread is free')}."
    term = covariate.term
    if _has_many_levels(covariate):
        if remedy := _for_spread_of_groups(bound, covariate):
            return remedy
        term = f"(1 | {quoted(covariate.column)})"
    if _is_in(_terms(bound, spread), covariate):
        if covariate.is_category or len(np.unique(covariate.values)) < 3:
            return "Try another family."
        return f"Try a curve in the formula of {spread}, such as poly({term}, 2) in place of {term}, or another family."
    freeing = f"leaving {spread} free, with " if {spread, "variance", "tau"} & set(bound.plan.fixed) else ""
    return f"Try {freeing}{_as_formula(bound, spread, term)}, or another family."


def _for_pattern(topic: str, covariate: Covariate, bound: BoundModel) -> str:
    if topic == "spread":
        return f"the residuals' spread changes with {covariate.name}. {_for_spread(bound, covariate)}"
    if topic == "mean":
        return f"the residuals' mean changes with {covariate.name}. {_for_mean(bound, covariate)}"
    remedy = "The categorical family gives each label its own slopes. " if bound.family.name == "ordinal" else ""
    return f"the labels' shares change with {covariate.name} unlike the model's. {remedy}{_for_mean(bound, covariate)}"


def _for_series(along: Covariate, bound: BoundModel) -> str:
    if bound.in_code:
        remedy = "Let each row depend on the earlier ones."
    elif (term := bound.plan.serial) and term.by[0] == along.column:
        remedy = (
            f"Try {along.term[:-1]}, p={term.order + 1}) in place of {term.text}, or terms for a trend or a season."
        )
    else:
        remedy = f"Try the term {along.term}."
    return f"successive residuals in {along.name} are correlated. {remedy}"


def advice(statistic: Statistic, bound: BoundModel, *, too_high: bool) -> str:
    """Say what a failure means, and what to try."""
    if statistic.along and statistic.topic == "serial":
        return _for_series(statistic.along, bound)
    if statistic.along:
        return _for_pattern(statistic.topic, statistic.along, bound)
    more = "more" if too_high else "less"
    match statistic.topic:
        case "dispersion":
            return f"the data varies {more} than the model allows. {_for_dispersion(bound, too_high=too_high)}"
        case "zeros" if too_high:
            wider = ", or the negative_binomial family" if bound.family.name in ("poisson", "geometric") else ""
            return f"there are too many zeros. Try zeros='inflated' or 'hurdle'{wider}."
        case "zeros":
            return "there are too few zeros. Try zeros='hurdle', or truncation if a zero could not have been seen."
        case "outliers":
            heavier = (_WIDER | _HEAVIER).get(bound.family.name, "a family with heavier tails")
            return f"a row lies too far out. Find it with residuals() and check its record, or try {heavier}."
        case "survival":
            return (
                "events come at other times than the model expects. See plot(fit, kind='survival'), and try another "
                "family, or a mixture if some rows may never have the event."
            )
        case "distribution":
            return "the quantile residuals are not normal. Mend any other failure first; then try another family."
    return f"it is {'higher' if too_high else 'lower'} than in the data that the model makes."
