"""The models that `modinf compare` sets against each other."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.design import make_design
from modinf_pymc._data.table import make_table
from modinf_pymc._families import family_names, get_family
from modinf_pymc._results.base import listed
from modinf_pymc._spec.formula import parse_formula
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._spec.model_space import model_space
from modinf_pymc.errors import DataError, ModinfError, SpecError

type Formulas = Sequence[list[str]]


def needed_columns(formulas: Formulas, flags: Mapping[str, Any]) -> list[str]:
    """Name the columns that the models will read, whatever their families."""
    names = []
    for formula in formulas:
        sides = [parse_formula(text) for text in formula]
        names += [*sides[0][0].columns, *(name for _, side in sides if side for name in side.columns)]
    return names + [name for name in (flags["weights"], *flags["fixed"].values()) if isinstance(name, str)]


def _model(family: str, formula: list[str], components: int, flags: Mapping[str, Any]) -> Model:
    """Make a model with those of the priors, fixed values and link that it has a use for."""
    counts = {item.name: 1 for item in get_family(family).parameters if item.support == "count"}
    plan = plan_of(Model(family, formula, fixed=counts, components=components))
    priors, fixed = ({k: v for k, v in flags[key].items() if plan.support(k)} for key in ("priors", "fixed"))
    link = flags["link"] if plan.family.predicted in plan.predictors else None
    return Model(
        family, formula, priors=priors, fixed=fixed, link=link, weights=flags["weights"], components=components
    )


def _of_its_kind(frame: pd.DataFrame, formulas: Formulas) -> tuple[list[str], str]:
    """List the families for the response's kind of values, and name that kind."""
    responses = [parse_formula(formula[0])[0] for formula in formulas]
    name = responses[0].columns[0]
    table = make_table(frame[[name]].dropna())
    families = {name: get_family(name) for name in family_names()}
    try:
        y = table.numbers(name)
    except DataError:
        return [name for name, family in families.items() if family.labelled], "labels"
    # The uniform's likelihood is not regular, so the criteria do not hold for it.
    families = {name: family for name, family in families.items() if not family.labelled and family.predicted}
    if any(response.transform for response in responses):
        return [name for name, family in families.items() if family.shifts], "transformed measurements"
    if responses[0].kind != "plain" or not ((y >= 0) & (y == np.floor(y))).all():
        return [name for name, family in families.items() if not family.discrete], "measurements"
    if (y <= 1).all():
        return ["bernoulli", "binomial"], "0 or 1"
    return [name for name, family in families.items() if family.discrete], "counts"


def suitable_families(frame: pd.DataFrame, formulas: Formulas, flags: Mapping[str, Any]) -> tuple[list[str], str]:
    """Find the families that can model the response, all by a mass or all by a density. Say what was chosen."""
    names, kind = _of_its_kind(frame, formulas)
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
    return model_space(models)
