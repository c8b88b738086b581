"""Which pictures each result has. The first is its natural one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from modinf_pymc._data.design import Design
from modinf_pymc._plot import checks, distribution, parameters, posterior, regression, selection
from modinf_pymc._plot.canvas import Canvas
from modinf_pymc._plot.forecast import Forecast, contenders, forecast
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import Fitted, bound_of
from modinf_pymc._results.comparison import Comparison
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.evidence import Evidence
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._results.predictive import Predictive
from modinf_pymc._results.report import Report
from modinf_pymc._results.tuning import Tuning
from modinf_pymc.errors import SpecError

type Pictures = dict[str, Callable[[Canvas], None]]

TAKES = {"x": ("band",), "parameter": ("posterior", "coefficients", "trace", "claims", "ranks")}


@dataclass(frozen=True)
class Request:
    """The caller's choices within a picture."""

    parameter: Any = None
    x: Any = None


def _first(found: Pictures, kind: str) -> Pictures:
    return {kind: found[kind]} | found if kind in found else found


def _predictions(own: Forecast, request: Request) -> Pictures:
    found: Pictures = {"fit": partial(distribution.fit, forecasts=[own])}
    if isinstance(own.bound, Design) and own.bound.plan.family.labelled:
        return found
    if own.of_training_rows:
        found["qq"] = partial(distribution.qq, forecast=own)
    if own.table is None:
        return found
    columns = regression.Columns([own])
    if columns.values:
        found["band"] = partial(regression.band, forecasts=[own], x=request.x)
    found["rows"] = partial(regression.rows, forecast=own)
    if columns.natural() and len(own.table) > 1 and (columns.terms or columns.groups):
        return _first(found, "band")
    return found if own.of_training_rows or len(own.table) == 1 else _first(found, "rows")


def _fitted(result: Fitted, request: Request) -> Pictures:
    bound = bound_of(result)
    own: Pictures = {}
    if bound.names:
        if not isinstance(result, Estimate):
            own["posterior"] = partial(posterior.densities, result=result, parameter=request.parameter)
        own["coefficients"] = partial(parameters.coefficients, result=result, parameter=request.parameter)
        if isinstance(result, Posterior):
            own["trace"] = partial(parameters.trace, result=result, parameter=request.parameter)
    if getattr(result, "status", "ok") == "unbounded":
        return own  # it cannot predict
    predictions = _predictions(forecast(result), request)
    if isinstance(bound, Design) and bound.plan.predictors:
        return _first(own | predictions, "band" if next(iter(predictions)) == "band" else "coefficients")
    return predictions | own if isinstance(result, Estimate) else own | predictions


def _comparison(result: Comparison, request: Request) -> Pictures:
    found: Pictures = {
        "criteria": partial(selection.criteria, result=result),
        "probabilities": partial(selection.probabilities, result=result),
    }
    forecasts, remark = contenders(result)
    if forecasts:
        found["fit"] = partial(distribution.fit, forecasts=forecasts, remark=remark)
        if any(own.table is not None for own in forecasts) and regression.Columns(forecasts).values:
            found["band"] = partial(regression.band, forecasts=forecasts, x=request.x, remark=remark)
    return found


def pictures(result: Any, request: Request) -> Pictures:
    """Give a function for each kind of picture that a result has."""
    match result:
        case Fitted():
            return _fitted(result, request)
        case Predictive():
            return _predictions(forecast(result), request)
        case Average():
            weights = partial(selection.probabilities, result=result)
            return _predictions(forecast(result), request) | {"probabilities": weights}
        case Comparison():
            return _comparison(result, request)
        case Tuning():
            return {"validation": partial(selection.validation, result=result)} | _fitted(result.estimate, request)
        case Evidence():
            return {"evidence": partial(selection.evidence, result=result)}
        case Report():
            found: Pictures = {}
            if result._details.get("trials"):
                found["claims"] = partial(checks.claims, report=result, parameter=request.parameter)
            if result._details.get("ranks"):
                found["ranks"] = partial(checks.ranks, report=result, parameter=request.parameter)
            return found | {"checks": partial(checks.errors, report=result)}
    raise SpecError(
        "plot takes the result of a fit, prediction, comparison, average, evidence, tuning or check, "
        f"not a {type(result).__name__}. A job's pictures are in its report.html."
    )
