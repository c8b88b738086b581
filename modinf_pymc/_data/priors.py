"""Give every free parameter its prior: the user's with its names resolved, or a default scaled to the data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from modinf_pymc._data.layout import Free, Layout
from modinf_pymc._families._base import average, deviation
from modinf_pymc._families._links import LINKS
from modinf_pymc._spec.expression import Expression, number
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.prior import Prior, dirichlet, in_order, make_prior, parse_prior
from modinf_pymc._spec.syntax import plain
from modinf_pymc.errors import SpecError, suggest

if TYPE_CHECKING:
    from modinf_pymc._data.design import Design

WIDTH = 2.5  # how many of the data's own scales a default prior spans


def _reference(name: str, owner: Free, layout: Layout) -> Expression | None:
    """Resolve a name in a prior. In a mixture, a bare name means the prior's own component."""
    known = {plain(item): item for item in layout.index}
    powers = {"sigma": 1.0, **SPREADS}
    stem, bracket, rest = plain(name).partition("[")
    for suffix in (bracket + rest, f"[{owner.component}]"):
        spellings = [stem, *powers] if stem in powers and layout.plan.family.gaussian else [stem]
        for found in (known[item + suffix] for item in spellings if item + suffix in known):
            if found in layout.derived:
                continue
            value = number(layout.fixed[found]) if found in layout.fixed else Expression("name", found)
            power = powers[found.partition("[")[0]] / powers[stem] if len(spellings) > 1 else 1.0
            return value if power == 1 else Expression("operator", "Pow", (value, number(power)))
    return None


def _resolve(name: str, item: Free, prior: Prior, layout: Layout, hyper: Mapping[str, float]) -> Prior:
    replacements = {}
    for other in prior.names:
        found = number(hyper[other]) if other in hyper else _reference(other, item, layout)
        if found is None:
            raise SpecError(
                f"The prior {prior.text!r} for {name!r} reads {other!r}, which has no single value in this model. Only "
                "check_derivation takes a free hyperparameter: put a number in its place. "
                f"{suggest(other, layout.index)}"
            )
        if any(read not in layout.free or layout.free[read].entries for read in found.names) or (
            found.names and item.entries
        ):
            raise SpecError(f"The prior for {name!r} cannot depend on {other!r}. Write a CustomModel for that.")
        replacements[other] = found
    resolved = prior.substitute(replacements).checked(name, item.support)
    return (
        replace(dirichlet(1, len(item.entries)), text=prior.text)
        if item.support == "simplex" and not prior.proper
        else resolved
    )


def _coefficient_default(item: Free, design: "Design") -> Prior:
    """Let one standard deviation of a column move the predictor by about `WIDTH` of the predictor's own scale."""
    rows, name = design.rows, item.parameter
    link = LINKS[design.plan.predictors[name].link]
    target = design.working(name)
    centre = average(target, rows.weights)
    spread = deviation(target, rows.weights, centre)
    if name == "mu" and "sigma" in design.known and link.has_units:
        spread = max(spread, float(np.mean(design.known["sigma"])))
    scale = WIDTH * (
        spread
        if link.has_units or (link.onto == "positive" and name == design.plan.family.predicted and spread > 1)
        else 1.0
    )
    matrix = rows.arrays[f"matrix:{item.group if item.kind == 'sd' else name}"]

    def moments(column: int) -> tuple[float, float]:
        mean = average(matrix[:, column], rows.weights)
        return mean, deviation(matrix[:, column], rows.weights, mean)

    if item.kind == "sd":
        return make_prior("HalfNormal", scale / moments(item.column)[1])
    if item.kind == "intercept":
        # The intercept is the value at zero, not at the data's centre, so it must allow for every slope.
        levers = [mean / sd for mean, sd in map(moments, range(matrix.shape[1]))]
        return make_prior("Normal", centre, scale * math.hypot(*levers))
    mean, sd = moments(item.column)
    if "Intercept" not in design.encoder.matrices[name].names:
        return make_prior("Normal", 0, max(scale / sd, math.hypot(scale, WIDTH * centre) / math.hypot(mean, sd)))
    return make_prior("Normal", 0, scale / sd)


def _default(name: str, item: Free, design: "Design") -> Prior:
    mixture = design.plan.components > 1
    if item.support == "simplex":
        return dirichlet(2 if mixture else 1, len(item.entries))
    if item.support == "correlation":
        return make_prior("LKJCorr", 2)
    if item.support == "unit":
        return make_prior("Beta", 1, 1)
    if design.rows.y is None:
        raise SpecError(f"{name!r} has no prior, and a default one is scaled to the data. Give a prior, or pass data.")
    if item.kind != "parameter":
        return _coefficient_default(item, design)
    if text := design.plan.family.default_priors(design.rows.typical).get(item.parameter):
        return parse_prior(text)
    guess = design.guess[item.parameter]
    if item.role in ("location", "scale"):
        centre, spread = design.moments
        scales = [design.guess[p.name] for p in design.plan.parameters if p.role == "scale"]
        if item.role == "location":
            return make_prior("Normal", centre, WIDTH * max(spread, *scales))
        if not mixture:
            return make_prior("HalfNormal", WIDTH * max(spread, guess))
        guess = spread / design.plan.components
    power = SPREADS.get(name.partition("[")[0], 1.0) if item.parameter == "sigma" else 1.0
    if mixture or (item.role == "shape" and design.plan.predictors):
        return make_prior("LogNormal", math.log(guess) / power, (2 if item.role == "scale" else 3) / abs(power))
    return make_prior("Gamma", 1, 1 / (WIDTH * guess))


def resolve_priors(design: "Design") -> dict[str, Prior]:
    """Give the priors by name, each after those that it reads."""
    layout = design.layout
    priors = {
        name: _resolve(name, item, item.prior, layout, design.hyper)
        if item.prior
        else replace(_default(name, item, design), is_default=True)
        for name, item in layout.free.items()
    }
    return {name: priors[name] for name in in_order({name: prior.names for name, prior in priors.items()})}
