"""Which pictures each result has. The first is its natural one."""

from collections.abc import Callable
from functools import partial, singledispatch
from typing import Any

import pandas as pd

from modinf_pymc._analysis.paper.table import PaperTable
from modinf_pymc._plot import (
    answers,
    checks,
    curves,
    distribution,
    group_effects,
    latent,
    parameters,
    posterior,
    qq,
    regression,
    residuals,
    search,
    selection,
    smooths,
    tuning,
)
from modinf_pymc._plot.canvas import Canvas
from modinf_pymc._plot.forecast import Forecast, contenders, forecast
from modinf_pymc._results.average import Average
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.evidence import Evidence
from modinf_pymc._results.fit import DrawnFit, Fit, ModelFit
from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._results.predictive import Predictive
from modinf_pymc._results.report import Report
from modinf_pymc._results.tuning import PenaltyTuning, PriorTuning
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.search.result import Search
from modinf_pymc.errors import SpecError

type Pictures = dict[str, Callable[[Canvas], None]]

TAKES = {
    "x": ("band", "curves", "residuals"),
    "by": ("survival", "curves", "effects"),
    "parameter": ("posterior", "coefficients", "trace", "groups", "latent", "claims", "ranks", "profile", "effects"),
}
_INTERVAL_COLUMNS = {"estimate", "lower", "upper", "p_value", "method", "notes"}


def _first(found: Pictures, kind: str) -> Pictures:
    """Make a kind the natural one, if it is there."""
    return {kind: found[kind]} | found if kind in found else found


def _predictions(own: Forecast, x: Any) -> Pictures:
    found: Pictures = {"fit": partial(distribution.fit, forecasts=[own])}
    if own.bound.labels is not None:
        return found
    if own.of_training_rows:
        found["qq"] = partial(qq.qq, forecast=own)
    if own.table is None:
        return found
    columns = regression.Columns([own])
    if columns.values:
        found["band"] = partial(regression.band, forecasts=[own], x=x)
    found["rows"] = partial(regression.rows, forecast=own)
    if columns.natural() and len(own.table) > 1 and (columns.terms or columns.groups):
        return _first(found, "band")
    return found if own.of_training_rows or len(own.table) == 1 else _first(found, "rows")


def _answers(result: Fit, own: Forecast, parameter: Any, x: Any, by: Any) -> Pictures:
    """The first that takes ``by`` is the survival curve of a censored response, and else the curve of the mean."""
    found: Pictures = {}
    columns, is_number = regression.Columns([own]), own.bound.labels is None
    if is_number and columns.numeric:
        found["curves"] = partial(curves.means, result=result, forecast=own, x=x, by=by)
    if is_number:
        found["survival"] = partial(curves.survival, result=result, forecast=own, by=by)
    if own.data is not None and own.data[1] is not None:
        found = _first(found, "survival")
    plan = own.bound.plan
    categories = [name for name in columns.terms if name in columns.categories]
    if categories and plan.predictors and not plan.curve and plan.components == 1:
        found["means"] = partial(answers.marginal_means, result=result, categories=categories)
    if columns.terms:
        found["effects"] = partial(answers.effects, result=result, parameter=parameter, by=by)
    return found | {"residuals": partial(residuals.residuals, result=result, forecast=own, x=x)}


@singledispatch
def _of_parameters(result: ModelFit, parameter: Any) -> Pictures:
    drawers = {"posterior": posterior.densities, "coefficients": parameters.coefficients}
    return {kind: partial(draw, result=result, parameter=parameter) for kind, draw in drawers.items()}


@_of_parameters.register
def _of_chains(result: Posterior, parameter: Any) -> Pictures:
    trace = partial(parameters.trace, result=result, parameter=parameter)
    return _of_parameters.dispatch(ModelFit)(result, parameter) | {"trace": trace}


@_of_parameters.register
def _of_estimate(result: Estimate, parameter: Any) -> Pictures:
    own: Pictures = {"coefficients": partial(parameters.coefficients, result=result, parameter=parameter)}
    if result.method == "ml" and result._has_intervals and not result._bound.plan.sampling:
        own["profile"] = partial(answers.profiles, result=result, parameter=parameter)
    return own


def _fitted(result: ModelFit, parameter: Any, x: Any, by: Any) -> Pictures:
    bound = result._bound
    own = _of_parameters(result, parameter) if bound.names else {}
    if result.status == "unbounded":
        return own  # it cannot predict
    if bound.layout.effects:
        own["groups"] = partial(group_effects.group_effects, result=result, parameter=parameter)
    if bound.plan.has_smooths and isinstance(result, DrawnFit):
        own["smooths"] = partial(smooths.smooths, result=result)
    if bound.builder.has_latent and isinstance(result, DrawnFit):
        own["latent"] = partial(latent.latent, result=result, parameter=parameter)
    if bound.joint or not bound.has_row_values:
        return own  # its rows have no one distribution to draw
    predicted = forecast(result)
    predictions = _predictions(predicted, x) | _answers(result, predicted, parameter, x, by)
    if bound.plan.predictors:
        return _first(
            own | predictions,
            "band" if next(iter(predictions)) == "band" else "smooths" if "smooths" in own else "coefficients",
        )
    return predictions | own if result._is_plug_in else own | predictions


def _comparison(result: Comparison, x: Any) -> Pictures:
    found: Pictures = {
        "criteria": partial(selection.criteria, result=result),
        "probabilities": partial(selection.probabilities, result=result),
    }
    forecasts, remark = contenders(result)
    if forecasts:
        found["fit"] = partial(distribution.fit, forecasts=forecasts, remark=remark)
        if any(own.table is not None for own in forecasts) and regression.Columns(forecasts).values:
            found["band"] = partial(regression.band, forecasts=forecasts, x=x, remark=remark)
    return found


def pictures(result: Any, parameter: Any = None, x: Any = None, by: Any = None) -> Pictures:
    """Give a function for each kind of picture that a result has. The options are as in `plot`."""
    match result:
        case ModelFit():
            return _fitted(result, parameter, x, by)
        case Predictive():
            return _predictions(forecast(result), x)
        case Search():
            return {
                "inclusion": partial(search.inclusion, result=result),
                "models": partial(search.models, result=result),
            }
        case Average():
            weights = partial(selection.probabilities, result=result)
            own = forecast(result)
            return _predictions(own, x) | {"probabilities": weights} | _answers(result, own, parameter, x, by)
        case Comparison():
            return _comparison(result, x)
        case PenaltyTuning():
            own_pictures: Pictures = {
                "validation": partial(tuning.validation, result=result),
                "path": partial(tuning.path, result=result),
            }
            return own_pictures | _fitted(result.estimate, parameter, x, by)
        case PriorTuning():
            return {"evidence": partial(tuning.evidence_curves, result=result)}
        case Evidence():
            return {"evidence": partial(selection.evidence, result=result)}
        case LikelihoodRatio():
            return {"test": partial(answers.null_distribution, test=result)}
        case pd.DataFrame() if len(result) and set(result.columns) >= _INTERVAL_COLUMNS:
            return {"intervals": partial(answers.forest, table=result)}
        case PaperTable() if result.frame.columns.nlevels > 1:
            return {"coefficients": partial(answers.side_by_side, table=result)}
        case PaperTable():
            return pictures(result.frame)
        case Report(kind="check_fit"):
            return {"checks": partial(answers.fit_checks, report=result)}
        case Report():
            found: Pictures = {}
            if result._details.get("trials"):
                found["claims"] = partial(checks.claims, report=result, parameter=parameter)
            if result._details.get("ranks"):
                found["ranks"] = partial(checks.ranks, report=result, parameter=parameter)
            return found | {"checks": partial(checks.errors, report=result)}
    raise SpecError(
        "plot takes the result of a fit, prediction, comparison, average, evidence, tuning, test or check, or a table "
        "of intervals, "
        f"not a {type(result).__name__}. A job's pictures are in its report.html."
    )
