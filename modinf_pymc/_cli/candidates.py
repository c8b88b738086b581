"""The models that `modinf compare` sets against each other."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.design import make_design
from modinf_pymc._data.table import make_table
from modinf_pymc._diagnostics import listed
from modinf_pymc._families import family_names, get_family
from modinf_pymc._spec.formula import Response, parse_formula
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._spec.model_space import model_space
from modinf_pymc._spec.syntax import tokenize
from modinf_pymc.errors import DataError, ModinfError, SpecError

ALL = "all"  # in the place of a family
# Without --family, these are tried. The others are for more special data.
USUAL = (
    *("bernoulli", "binomial", "geometric", "negative_binomial", "poisson", "zero_inflated_poisson"),
    *("beta", "exponential", "gamma", "laplace", "lognormal", "normal", "student_t", "weibull"),
    *("categorical", "ordinal", "multivariate_normal"),
)

type Formulas = Sequence[list[str]]


def _curve_names(formula: list[str], flags: Mapping[str, Any]) -> tuple[str, ...]:
    """Keep those of --nonlinear that a formula has, so that curves can be compared with each other and with lines."""
    words = {word.strip("`") for _, word in tokenize(formula[0], "formula")} if "~" in formula[0] else set()
    return tuple(name for name in flags["nonlinear"] if name in words)


def _response(formula: list[str], flags: Mapping[str, Any]) -> Response:
    return parse_formula(formula[0], _curve_names(formula, flags))[0]


def needed_columns(formulas: Formulas, flags: Mapping[str, Any]) -> list[str]:
    """Name the columns that the comparison will read, whatever its families."""
    names = []
    for formula in formulas:
        sides = [parse_formula(formula[0], _curve_names(formula, flags)), *map(parse_formula, formula[1:])]
        names += [*sides[0][0].columns, *(name for _, side in sides if side for name in side.columns)]
    others = [flags["weights"], *flags["fixed"].values(), *flags["truncate"].values(), flags["split_by"] or None]
    others += flags["sampling"].values()
    return names + [name for name in others if isinstance(name, str)]


def _model(family: str, formula: list[str], components: int, flags: Mapping[str, Any]) -> Model:
    """Make a model with those of the priors, fixed values and link that it has a use for."""
    counts = {item.name: 1 for item in get_family(family).parameters if item.support == "count"}
    if _response(formula, flags).has_failures:  # its two columns give the number of trials
        counts = {}
    shared: dict[str, Any] = {key: flags[key] for key in ("weights", "truncate", "zeros", "sampling")}
    shared["components"] = components
    shared["levels"] = flags["levels"] if get_family(family).labelled else None
    shared["nonlinear"] = _curve_names(formula, flags)
    shared["start"] = {name: value for name, value in flags["start"].items() if name in shared["nonlinear"]}
    plan = plan_of(Model(family, formula, fixed=counts, **shared))
    priors, fixed = ({k: v for k, v in flags[key].items() if plan.support(k)} for key in ("priors", "fixed"))
    has_choice = any(
        item.stem == plan.family.predicted and not item.link for item in map(plan.parameter, plan.predictors)
    )
    link = flags["link"] if has_choice or plan.family.links else None
    return Model(family, formula, priors=priors, fixed=fixed, link=link, **shared)


def _numeric_families(suits: Callable[[Any], bool]) -> list[str]:
    # `predicted` leaves out the uniform: its likelihood is not regular, so the criteria do not hold for it.
    families = {name: get_family(name) for name in family_names()}
    return [name for name, family in families.items() if not family.labelled and family.predicted and suits(family)]


def _of_its_kind(frame: pd.DataFrame, formulas: Formulas, flags: Mapping[str, Any]) -> tuple[list[str], str]:
    """List the families for the response's kind of values, and name that kind."""
    responses = [_response(formula, flags) for formula in formulas]
    if responses[0].kind == "columns":
        return ["multivariate_normal"], "vectors"
    if responses[0].has_failures:
        return ["binomial", "beta_binomial"], "successes and failures"
    if flags["levels"]:
        return ["categorical", "ordinal"], "labels"
    column = responses[0].columns[0]
    table = make_table(frame[[column]].dropna())
    try:
        y = table.numbers(column)
    except DataError:
        return ["categorical"], "labels"
    if any(response.transform for response in responses):
        return _numeric_families(lambda family: family.shifts), "transformed measurements"
    if responses[0].kind != "plain" or not ((y >= 0) & (y == np.floor(y))).all():
        return _numeric_families(lambda family: not family.discrete), "measurements"
    if (y <= 1).all():
        return ["bernoulli", "binomial"], "0 or 1"
    return _numeric_families(lambda family: family.discrete), "counts"


def suitable_families(
    frame: pd.DataFrame, formulas: Formulas, flags: Mapping[str, Any], *, every: bool
) -> tuple[list[str], str]:
    """Find the families that can model the response, all by a mass or all by a density. Say what was chosen."""
    names, kind = _of_its_kind(frame, formulas, flags)
    names = [name for name in names if every or name in USUAL]
    found, errors = [], {}
    for name in names:
        try:
            for formula, components in itertools.product(formulas, flags["components"]):
                make_design(_model(name, formula, components, flags), frame, flags["missing"])
            found.append(name)
        except ModinfError as error:
            errors[name] = error
    if not found:
        raise errors.get("normal") or errors.get("poisson") or errors[names[0]]
    return found, f"The response holds {kind}, so the families tried are {listed(found, 20)}. Choose with --family."


def candidates(families: Sequence[str], formulas: Formulas, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Name a model for each family, formula and number of components."""
    every = itertools.product(families, formulas, flags["components"])
    models = list(dict.fromkeys(_model(family, formula, size, flags) for family, formula, size in every))
    for key, flag in (("priors", "--prior"), ("fixed", "--fixed")):
        for name in flags[key]:
            if not any(name in getattr(model, key) for model in models):
                try:
                    Model.from_dict(models[0].to_dict() | {key: {**getattr(models[0], key), name: flags[key][name]}})
                except SpecError as error:
                    raise SpecError(f"No model has a use for {flag} {name}. {error}") from None
    if flags["link"] and not any(model.link for model in models):
        raise SpecError("--link needs a regression, such as --formula 'y ~ x'.")
    if flags["levels"] and not any(model.levels for model in models):
        raise SpecError("--levels needs the family ordinal or categorical.")
    return model_space(models)
