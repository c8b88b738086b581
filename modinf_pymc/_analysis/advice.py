"""What a failed check suggests trying."""

from modinf_pymc._analysis.contrasts import default_variables
from modinf_pymc._analysis.statistics import Statistic, checked_columns
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._spec.syntax import quoted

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


def _family(bound: BoundModel) -> str:
    return bound.design.plan.family.name if bound.design else ""


def _spread_parameter(bound: BoundModel) -> str | None:
    parameters = bound.design.plan.parameters if bound.design else ()
    return next((item.stem for item in parameters if item.role in ("scale", "shape", "tail")), None)


def _for_dispersion(bound: BoundModel, *, too_high: bool) -> str:
    spread = _spread_parameter(bound)
    if bound.design and spread and {spread, "variance", "tau"} & set(bound.design.plan.fixed):
        return f"Try leaving {spread} free."
    if too_high or _family(bound) == "exponential":
        return f"Try {_WIDER.get(_family(bound), 'a family with a heavier tail, a mixture, or more predictors')}."
    return "Try a narrower family, such as the binomial for counts, or look for rows that depend on each other."


def _for_mean(bound: BoundModel, column: str) -> str:
    name, (_, is_category) = quoted(column), checked_columns(bound)[column]
    if not bound.design:
        return f"Let the mean depend more freely on {name}."
    predictors = bound.design.plan.predictors
    if bound.design.model.zeros and not ("psi" in predictors and column in predictors["psi"].side.columns):
        return f"Try the formula 'psi ~ {name}', or let the main one depend more freely on {name}."
    if not is_category and column not in default_variables([bound]):
        return f"Try {name} as a term, or another family."
    if is_category or len(set(bound.table.columns[column])) < 3:
        return f"Try an interaction with {name}, or another family or link."
    return f"Try the term I({name} ** 2), a spline such as bs({name}, df=4), or another link."


def _for_spread(bound: BoundModel, column: str) -> str:
    if spread := _spread_parameter(bound):
        is_coded = checked_columns(bound)[column][1] and bound.table.is_numeric(column)
        term = f"C({quoted(column)})" if is_coded else quoted(column)
        return f"Try the formula '{spread} ~ {term}', or another family."
    return f"Try {_WIDER.get(_family(bound), 'a family whose spread is free')}."


def advice(statistic: Statistic, bound: BoundModel, *, too_high: bool) -> str:
    """Say what a failure means, and what to try."""
    more, column = "more" if too_high else "less", statistic.column
    match statistic.topic:
        case "dispersion":
            return f"the data varies {more} than the model allows. {_for_dispersion(bound, too_high=too_high)}"
        case "zeros" if too_high:
            return "there are too many zeros. Try zeros='inflated' or 'hurdle', or the negative_binomial family."
        case "zeros":
            return "there are too few zeros. Try zeros='hurdle', or truncation if a zero could not have been seen."
        case "outliers":
            heavier = (_WIDER | _HEAVIER).get(_family(bound), "a family with heavier tails")
            return f"a row lies too far out. Find it with residuals() and check its record, or try {heavier}."
        case "mean":
            return f"the residuals' mean changes with {column}. {_for_mean(bound, column)}"
        case "labels":
            remedy = "The categorical family gives each label its own slopes. " if _family(bound) == "ordinal" else ""
            return f"the labels' shares change with {column} unlike the model's. {remedy}{_for_mean(bound, column)}"
        case "spread":
            return f"the residuals' spread changes with {column}. {_for_spread(bound, column)}"
        case "survival":
            return (
                "events come at other times than the model expects. See plot(fit, kind='survival'), and try another "
                "family, or a mixture if some rows may never have the event."
            )
        case "distribution":
            return "the quantile residuals are not normal. Mend any other failure first; then try another family."
    return f"it is {'higher' if too_high else 'lower'} than in the data that the model makes."
