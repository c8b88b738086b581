"""Parse the parts of a spec, and check that they go together."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from modinf_pymc._families import Family, Parameter
from modinf_pymc._families._links import SUITABLE
from modinf_pymc._families.wrappers import wrapped
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers.transformed import Transformed
from modinf_pymc._spec.formula import Response, RightSide, parse_formula
from modinf_pymc._spec.plan import SPREADS, TRIALS, Plan, Predictor, by_entry
from modinf_pymc._spec.prior import parse_prior
from modinf_pymc._terms.autoregression import AutoregressionTerm
from modinf_pymc._terms.curve import CurveTerm
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc.errors import SpecError, suggest


def _right_sides(
    family: Family, parameters: tuple[Parameter, ...], main: RightSide | None, further: tuple[str, ...], has_pi: bool
) -> dict[str, RightSide]:
    """Give the formula of each parameter that is predicted."""
    if family.predicted is None and (main or further):
        raise SpecError(f"The {family.name} family takes no regression. Give the column's name alone as the formula.")
    sides = {str(family.predicted): main} if main else {}
    for text in further:
        left, side = parse_formula(text, (), has_pi)
        name = left.columns[0]
        free = list({item.stem: 0 for item in parameters if item.support in SUITABLE and item.stem not in sides})
        if side is None or left != Response((name,)) or name not in free:
            raise SpecError(f"The further formula {text!r} must predict another parameter. {suggest(name, free)}")
        sides[name] = side
    return sides


def _links(
    parameters: tuple[Parameter, ...], sides: Mapping[str, RightSide], given: Mapping[str, str]
) -> dict[str, str]:
    """Give the link of each parameter that is predicted."""
    suitable = {
        item.stem: (item.link,) if item.link else SUITABLE[item.support] for item in parameters if item.stem in sides
    }
    for name, chosen in given.items():
        if name not in sides:
            raise SpecError(f"The link {chosen!r} has no formula to act on. Add one, such as 'y ~ x'.")
        if suitable[name] == ("latent",):
            raise SpecError(
                f"The link {chosen!r} cannot be used: this regression has a link of its own. Leave link out."
            )
        if chosen not in suitable[name]:
            raise SpecError(f"The link {chosen!r} does not suit {name!r}. {suggest(chosen, suitable[name])}")
    return {name: given.get(name, links[0]) for name, links in suitable.items()}


def _formula_links(family: Family, link: str | Mapping[str, str] | None) -> dict[str, str]:
    """Give the links that were asked for, by parameter, but for one that the family applies itself."""
    given = {str(family.predicted): link} if isinstance(link, str) else link or {}
    return {name: own for name, own in given.items() if not (family.links and name == family.predicted)}


def _own_link(family: Family, link: str | Mapping[str, str] | None) -> str | None:
    """Give the main link, where the family applies it itself."""
    if not family.links or link is None:
        return None
    chosen = link if isinstance(link, str) else link.get(str(family.predicted))
    if chosen is not None and chosen not in family.links:
        raise SpecError(f"The link {chosen!r} does not suit the {family.name} family. {suggest(chosen, family.links)}")
    return chosen


def _has_normal_residuals(family: Family) -> bool:
    """Tell the normal family, seen in full, of a response that may be transformed."""
    base = family.base if isinstance(family, Transformed) else family
    return base.name == "normal" and not isinstance(base, Wrapper)


def _curve_parameters(names: tuple[str, ...], family: Family, main: RightSide | None) -> tuple[Parameter, ...]:
    if names and main is None:
        raise SpecError(
            "nonlinear names the parameters of a curve, so it needs a formula such as 'y ~ a * exp(b * x)'."
        )
    own = [item.stem for item in family.regression_parameters or family.parameters]
    if taken := [name for name in names if name in own or (name in SPREADS and family.has_spreads)]:
        raise SpecError(f"The {family.name} family has a parameter {taken[0]!r} of its own. Rename that of the curve.")
    return tuple(Parameter(name, "real", link="identity") for name in names)


def _with_predicted(side: RightSide, predicted: Iterable[str]) -> RightSide:
    """Tell a curve which of its parameters have formulas."""
    own = (
        replace(x, predicted=tuple(name for name in x.curve.names if name in predicted))
        if isinstance(x, CurveTerm)
        else x
        for x in side.further
    )
    return replace(side, further=tuple(own))


def _check_terms(plan: Plan) -> None:
    """Refuse an autoregression or a curve where it cannot stand."""
    serial = [term for term in plan.terms if isinstance(term, AutoregressionTerm)]
    main = plan.predictors.get(str(plan.family.predicted))
    if serial and (len(serial) > 1 or main is None or main.prefix or serial[0] not in main.side.further):
        raise SpecError(f"{serial[0].text} must be the only autoregression, in the main formula of one response.")
    if serial and plan.weights:
        raise SpecError(f"Weights repeat rows, and {serial[0].text} takes each time once. Leave weights out.")
    if plan.curve and plan.curve.predicted and main is None:
        raise SpecError(f"With a curve for each label or column, {plan.curve.predicted[0]!r} cannot have a formula.")
    for name in plan.options["start"]:
        if name not in plan.options["nonlinear"]:
            raise SpecError(
                f"start names {name!r}, which is not in nonlinear. {suggest(name, plan.options['nonlinear'])}"
            )


def _predictor(name: str, side: RightSide, link: str, family: Family, *, is_main: bool) -> Predictor:
    if is_main and _has_normal_residuals(family):
        own = (replace(x, of_residuals=True) if isinstance(x, AutoregressionTerm) else x for x in side.further)
        side = replace(side, further=tuple(own))
    if is_main and family.ordered:
        side = replace(side, fixed=FixedTerm(tuple(term for term in side.terms if term), has_cuts=True))
    return Predictor(side, link, "" if is_main else f"{name}.")


def _check_combination(plan: Plan) -> None:
    """Refuse parts that are sound alone, and do not go together."""
    response, weights = plan.response, plan.weights
    if plan.options["levels"] and not plan.family.labelled:
        raise SpecError(f"levels belongs to an ordinal or categorical response, not to the {plan.family.name} family.")
    if bounds := plan.family.bound_columns:
        if response is None:
            raise SpecError(
                f"truncate names the column {bounds[0]!r}, so name the response's column with a formula too."
            )
        if repeated := set(response.columns) & set(bounds):
            raise SpecError(f"The column {min(repeated)!r} is the response, so it cannot also be its bound.")
    if response and (repeated := set(response.columns) & set(plan.predictor_columns)):
        raise SpecError(f"The column {min(repeated)!r} is the response, so it cannot also predict it.")
    if weights and response is None:
        raise SpecError(f"weights={weights!r} names a column, so name the response's column with a formula too.")
    if plan.components > 1 and not plan.is_fixed_effects:
        others = [term.text for predictor in plan.predictors.values() for term in predictor.side.others]
        what = others[0] if others else "group effects"
        raise SpecError(f"A mixture cannot have {what}. Drop one of them, or write a CustomModel.")


def _with_trials(family: Family, response: Response, fixed: Mapping[str, Any]) -> tuple[Response, Mapping[str, Any]]:
    """Read ``cbind(a, b)`` as successes and failures, or else as a vector."""
    if family.pymc_name == "MvNormal":
        return replace(response, kind="columns"), fixed
    if "n" in fixed or not any(item.name == "n" for item in family.parameters):
        raise SpecError("cbind(successes, failures) is for the binomial and beta_binomial families, with no fixed n.")
    return response, {**fixed, "n": TRIALS}


def make_plan(
    family: Family,
    formulas: tuple[str, ...],
    priors: Mapping[str, str],
    fixed: Mapping[str, Any],
    link: str | Mapping[str, str] | None,
    weights: str | None,
    options: Mapping[str, Any],
    *,
    has_pi: bool = False,
) -> Plan:
    """Parse and check the parts of a spec. `has_pi` says that the data has a column of that name."""
    response, main = parse_formula(formulas[0], options["nonlinear"], has_pi) if formulas else (None, None)
    if response and response.has_failures:
        response, fixed = _with_trials(family, response, fixed)
    left = response or Response(())
    columns = left.columns if left.kind == "columns" else ()
    family = family.configured({"link": _own_link(family, link), "regression": main is not None, "columns": columns})
    if columns != family.columns:
        raise SpecError(f"The {family.name} family models one column. For columns(...), use multivariate_normal.")
    family = wrapped(family, {"censoring": "plain" if columns else left.kind, "transform": left.transform, **options})
    parameters = (main and family.regression_parameters) or family.parameters
    predictable = (*parameters, *_curve_parameters(options["nonlinear"], family, main))
    sides = _right_sides(family, predictable, main, formulas[1:], has_pi)
    sides = {name: _with_predicted(side, sides) for name, side in sides.items()}
    links = _links(predictable, sides, _formula_links(family, link))
    first = family.predicted if main else None
    each = {name: _predictor(name, side, links[name], family, is_main=name == first) for name, side in sides.items()}
    predictors = by_entry(parameters, each)
    parsed = {name: parse_prior(text) for name, text in priors.items()}
    plan = Plan(family, response, parameters, predictors, parsed, fixed, weights, options)
    _check_combination(plan)
    _check_terms(plan)
    if not plan.has_dot:
        plan.check()
    return plan
