"""Give every free parameter its prior: the user's with its names resolved, or a default scaled to the data."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modinf_pymc._data.guesses import Guesses
from modinf_pymc._data.joint_priors import taken_apart
from modinf_pymc._data.layout import Layout, ParameterInfo
from modinf_pymc._data.rows import Rows
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._summaries import average, deviation
from modinf_pymc._spec.expression import Expression, number
from modinf_pymc._spec.plan import SPREADS, Plan
from modinf_pymc._spec.prior import Prior, dirichlet, in_order, make_prior, parse_prior
from modinf_pymc.errors import SpecError, suggest

WIDTH = 2.5  # how many of the data's own scales a default prior spans


def _reference(name: str, owner: ParameterInfo, layout: Layout, has_spreads: bool) -> Expression | None:
    """Resolve a name in a prior. In a mixture, a bare name means the prior's own component."""
    powers = {"sigma": 1.0, **SPREADS}
    stem, bracket, rest = name.replace("`", "").strip().partition("[")
    for suffix in (bracket + rest, f"[{owner.component}]"):
        spellings = [stem, *powers] if stem in powers and has_spreads else [stem]
        for found in filter(None, (layout.known.find(item + suffix) for item in spellings)):
            if found in layout.derived:
                continue
            value = number(layout.fixed[found]) if found in layout.fixed else Expression("name", found)
            power = powers[found.partition("[")[0]] / powers[stem] if len(spellings) > 1 else 1.0
            return value if power == 1 else Expression("operator", "Pow", (value, number(power)))
    return None


def _resolve(
    name: str, item: ParameterInfo, prior: Prior, layout: Layout, plan: Plan, hyper: Mapping[str, float]
) -> Prior:
    replacements = {}
    for other in prior.names:
        found = number(hyper[other]) if other in hyper else _reference(other, item, layout, plan.family.has_spreads)
        if found is None and prior.is_kernel and plan.priors.get(other) is prior:
            found = Expression("name", name)  # a key such as `coefficients` stands for each number that it covers
        if found is None:
            raise SpecError(
                f"The prior {prior.text!r} for {name!r} reads {other!r}, which has no single value in this model. Only "
                "tune_prior and check_derivation take a free hyperparameter: put a number in its place. "
                f"{suggest(other, layout.index)}"
            )
        if any(read not in layout.free or layout.free[read].entries for read in found.names) or (
            found.names and item.entries
        ):
            raise SpecError(f"The prior for {name!r} cannot depend on {other!r}. Write a CustomModel for that.")
        replacements[other] = found
    if prior.is_joint:
        return prior.substitute(replacements)
    resolved = prior.substitute(replacements).checked(name, item.support)
    if item.support == "simplex" and not prior.proper:
        return replace(dirichlet(1, len(item.entries)), text=prior.text)
    return resolved


class _Defaults:
    """Default priors, scaled to the training rows."""

    def __init__(self, guesses: Guesses) -> None:
        self.guesses, self.plan, self.rows = guesses, guesses.plan, guesses.rows
        self.predictor_scale = functools.cache(self._predictor_scale)

    def prior(self, name: str, item: ParameterInfo) -> Prior:
        if item.support == "simplex":
            return dirichlet(2 if self.plan.components > 1 else 1, len(item.entries))
        if item.support == "correlation":
            return make_prior("LKJCorr", 2)
        if item.support == "autocorrelation":
            return make_prior("Uniform", -1, 1)
        if item.kind == "serial":  # in continuous time, the correlation across a typical gap is uniform
            return make_prior("Beta", typical_gap(self.rows), 1)
        if item.support == "unit":
            return make_prior("Beta", 1, 1)
        if self.rows.y is None:
            raise SpecError(
                f"{name!r} has no prior, and a default one is scaled to the data. Give a prior, or pass data."
            )
        if item.support == "ordered":
            return self._cuts()
        if item.kind == "curve":
            curve = self.guesses.curves[item.parameter]
            return make_prior("Normal", curve.values()[name], WIDTH * curve.size(name))
        if item.guess and item.support == "real":
            return make_prior("Normal", item.guess.start, WIDTH * item.guess.scale)
        if item.guess:
            return make_prior("Gamma", 1, 1 / (WIDTH * item.guess.start))
        if item.kind != "parameter":
            return self._coefficient(item)
        if text := self.plan.family.default_priors(self.guesses.typical).get(item.parameter):
            return parse_prior(text)
        if item.role == "location":
            parameter = self.plan.parameter(item.parameter)
            centre, spread = self.guesses.moments(parameter)
            return make_prior("Normal", centre, WIDTH * max(spread, *self.guesses.scales(parameter)))
        return self._positive(name, item)

    def _cuts(self) -> Prior:
        """Like an intercept, the cuts lie where all predictors are zero, so they must allow for every slope."""
        name = self.plan.family.predicted
        levers = [mean / sd for mean, sd in map(self._moments, self.rows.get("matrix", name, np.empty((0, 0))).T)]
        offset = average(self.rows.get("offset", name, np.zeros(self.rows.n)), self.rows.weights)
        return make_prior("Normal", offset, WIDTH * math.hypot(1, *levers))

    def _positive(self, name: str, item: ParameterInfo) -> Prior:
        guess, mixture = self.guesses.values[item.parameter], self.plan.components > 1
        if item.role == "scale":
            _, spread = self.guesses.moments(self.plan.parameter(item.parameter))
            if not mixture:
                return make_prior("HalfNormal", WIDTH * max(spread, guess))
            guess = spread / self.plan.components
        if mixture or (item.role == "shape" and self.plan.predictors):
            power = SPREADS.get(name.partition("[")[0], 1.0) if item.parameter == "sigma" else 1.0
            return make_prior("LogNormal", math.log(guess) / power, (2 if item.role == "scale" else 3) / abs(power))
        return make_prior("Gamma", 1, 1 / (WIDTH * guess))

    def _moments(self, values: np.ndarray) -> tuple[float, float]:
        mean = average(values, self.rows.weights)
        return mean, deviation(values, self.rows.weights, mean)

    def _predictor_scale(self, name: str) -> tuple[float, float]:
        """Give a linear predictor's rough mean, and `WIDTH` times its own scale."""
        if curve := self.guesses.curve_with(name):
            return curve.values()[name], WIDTH * curve.size(name)
        link = LINKS[self.plan.predictors[name].link]
        centre, spread = self._moments(self.guesses.working(name))
        if name == "mu" and "sigma" in self.guesses.known and link.has_units:
            spread = max(spread, float(np.mean(self.guesses.known["sigma"])))
        wide_log = link.onto == "positive" and name == self.plan.family.predicted and spread > 1
        return centre, WIDTH * (spread if link.has_units or wide_log else 1.0)

    def _coefficient(self, item: ParameterInfo) -> Prior:
        """Let one standard deviation of a column move the predictor by about `WIDTH` of the predictor's own scale."""
        centre, scale = self.predictor_scale(item.parameter)
        if item.role == "smooth":  # a wiggly function needs an sd of many times its own size
            return make_prior("HalfCauchy", scale)
        if item.role == "series":
            return make_prior("HalfNormal", scale)
        if item.kind == "sd":
            _, sd = self._moments(self.rows.get("group matrix", item.group)[:, item.column])
            return make_prior("HalfNormal", scale / sd)
        matrix = self.rows.get("matrix", item.parameter)
        if item.kind == "intercept":
            # The intercept is the value at zero, not at the data's centre, so it must allow for every slope.
            levers = [mean / sd for mean, sd in map(self._moments, matrix.T)]
            return make_prior("Normal", centre, scale * math.hypot(*levers))
        mean, sd = self._moments(matrix[:, item.column])
        fixed = self.plan.predictors[item.parameter].side.fixed
        if () not in fixed.terms and not fixed.has_cuts:
            return make_prior("Normal", 0, max(scale / sd, math.hypot(scale, WIDTH * centre) / math.hypot(mean, sd)))
        return make_prior("Normal", 0, scale / sd)


def typical_gap(rows: Rows) -> float:
    """Give the median time from one row of a series to the next."""
    order = np.lexsort((rows.serial("time"), rows.serial("series")))
    gaps = np.diff(rows.serial("time")[order])[np.diff(rows.serial("series")[order]) == 0]
    return float(np.median(gaps)) if len(gaps) else 1.0


def resolve_priors(layout: Layout, guesses: Guesses, hyper: Mapping[str, float]) -> dict[str, Prior]:
    """Give the priors by name, each after those that it reads."""
    defaults, priors = _Defaults(guesses), {}
    for name, item in layout.free.items():
        if item.prior:
            priors[name] = _resolve(name, item, item.prior, layout, guesses.plan, hyper)
        else:
            priors[name] = defaults.prior(name, item)
    priors = taken_apart(priors, layout)
    return {name: priors[name] for name in in_order({name: prior.parents for name, prior in priors.items()})}
