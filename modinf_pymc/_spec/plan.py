"""What a spec says before any data is seen: its parameters, predictors, links, priors and fixed values, checked."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from modinf_pymc._families import Family, Parameter
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._links import LINKS, SUITABLE
from modinf_pymc._families._unspecified import Unspecified
from modinf_pymc._families.wrappers import wrapped
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc._families.wrappers.transformed import Transformed
from modinf_pymc._spec.formula import DOT, Response, RightSide, parse_formula
from modinf_pymc._spec.prior import Prior, in_order, parse_prior
from modinf_pymc._spec.syntax import plain
from modinf_pymc._terms import Term
from modinf_pymc._terms.autoregression import AutoregressionTerm
from modinf_pymc._terms.curve import CurveTerm
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc._terms.smooth import SmoothTerm
from modinf_pymc.errors import SpecError, suggest

# Other names for a normal's spread, and the power of each that gives sigma.
SPREADS = {"variance": 0.5, "tau": -0.5}


@dataclass(frozen=True)
class Predictor:
    """The formula and link of one parameter. `prefix` starts the names of its coefficients, and `suffix` ends them."""

    side: RightSide
    link: str
    prefix: str
    suffix: str = ""


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked spec. `family` has its wrappers on. `response` is None where the data is one sequence."""

    family: Family
    response: Response | None
    parameters: tuple[Parameter, ...]
    predictors: Mapping[str, Predictor]
    priors: Mapping[str, Prior]
    fixed: Mapping[str, Any]
    weights: str | None
    options: Mapping[str, Any]  # those that wrappers read

    @property
    def components(self) -> int:
        """The number of a mixture's components, or 1."""
        return self.options["components"]

    def with_labels(self, labels: Iterable[Any] | None) -> "Plan":
        """Give the plan for a response with these labels, which may each have a parameter."""
        if labels is None or (family := self.family.with_labels(tuple(map(str, labels)))) == self.family:
            return self
        parameters = (family.regression_parameters if self.predictors else None) or family.parameters
        return replace(self, family=family, parameters=parameters, predictors=_by_entry(parameters, self.predictors))

    def parameter(self, name: str) -> Parameter:
        """Give one of the family's parameters, or one of a curve's that has a formula."""
        return next((item for item in self.parameters if item.name == name), None) or Parameter(name, "real")

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of all the formulas, but for their fixed effects and offsets."""
        return tuple(term for predictor in self.predictors.values() for term in predictor.side.further)

    @cached_property
    def has_latent(self) -> bool:
        """Whether any term has effects for ML and MAP to integrate out."""
        return any(term.is_latent for term in self.terms)

    @cached_property
    def has_smooths(self) -> bool:
        """Whether any formula has a smooth."""
        return any(isinstance(term, SmoothTerm) for term in self.terms)

    @cached_property
    def serial(self) -> AutoregressionTerm | None:
        """The autoregression, as it is written, if there is one."""
        return next((term for term in self.terms if isinstance(term, AutoregressionTerm)), None)

    @cached_property
    def curve(self) -> CurveTerm | None:
        """The curve of the main formula, as it is written, if it is one."""
        return next((term for term in self.terms if isinstance(term, CurveTerm)), None)

    @property
    def has_dot(self) -> bool:
        """Whether a formula has ``.``, which needs the data's columns."""
        return any(DOT in term for predictor in self.predictors.values() for term in predictor.side.terms)

    @cached_property
    def has_groups(self) -> bool:
        """Whether any formula has group effects."""
        return any(predictor.side.groups for predictor in self.predictors.values())

    @cached_property
    def has_other_terms(self) -> bool:
        """Whether any formula has a term that need not be linear."""
        return any(predictor.side.others for predictor in self.predictors.values())

    @property
    def is_fixed_effects(self) -> bool:
        """Whether every predictor is Xβ plus an offset, which closed forms and other shortcuts take for granted."""
        return not (self.has_groups or self.has_other_terms)

    @cached_property
    def link_bounds(self) -> dict[str, str]:
        """The predicted parameters whose link can leave their support, each with that support."""
        predicted = [item for item in self.parameters if item.name in self.predictors]
        reached = {name: LINKS[predictor.link].onto for name, predictor in self.predictors.items()}
        return {item.name: item.support for item in predicted if item.support not in ("real", reached[item.name])}

    @cached_property
    def predictor_columns(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return tuple(dict.fromkeys([*self._parameter_columns, *self.family.bound_columns]))

    @cached_property
    def bound_columns(self) -> tuple[str, ...]:
        """The columns that only bound the response. An empty cell in one is an open end, and is not missing."""
        return tuple(name for name in self.family.bound_columns if name not in (*self._parameter_columns, self.weights))

    @cached_property
    def _parameter_columns(self) -> tuple[str, ...]:
        names = [name for predictor in self.predictors.values() for name in predictor.side.columns]
        return tuple(dict.fromkeys([*names, *(value for value in self.fixed.values() if isinstance(value, str))]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that a fit needs."""
        response = self.response.columns if self.response else ()
        return tuple(dict.fromkeys([*response, *self.predictor_columns, *([self.weights] if self.weights else [])]))

    @cached_property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names in priors that are no parameter of the model."""
        names = {name for prior in self.priors.values() for name in prior.names}
        return tuple(sorted(name for name in names if self.support(name) is None))

    @cached_property
    def _supports(self) -> dict[str, str]:
        """Every name that is known without data, in its plain form."""
        known = {item.name: item.support for item in self.parameters if item.name not in self.predictors}
        known |= {item.stem: item.support for item in self.parameters if item.name in known}
        known |= {"precision": "matrix"} if self.family.columns else {}
        if self.family.has_spreads and "sigma" in known:
            known |= dict.fromkeys(SPREADS, "positive")
        for predictor in self.predictors.values():
            for term in predictor.side.summands:
                known |= {plain(name): support for name, support in term.supports(predictor.prefix).items()}
        if self.components > 1:
            known |= {f"{name}[{j}]": support for name, support in known.items() for j in range(self.components)}
            known["w"] = "simplex"
        return known

    def support(self, name: str) -> str | None:
        """Give the support of what `name` stands for, or None if the model cannot have that name."""
        key = plain(name)
        if key in self._supports:
            return self._supports[key]
        if match := re.fullmatch(r"(sd|cor)\(.+\|(.+)\)", key):
            groups = [group for predictor in self.predictors.values() for group in predictor.side.groups]
            return self._supports[match[1]] if any(plain(group.name) == match[2] for group in groups) else None
        # Levels and basis columns are known only with the data, and are checked then.
        stem = re.sub(r"\[[^\[\]]*\](?=:|\[|$)", "", key)
        if self._supports.get(stem) == "simplex":
            return "unit"
        if stem.startswith("sd(") and stem in self._supports:
            return "positive"
        is_term = self._supports.get(stem) == "real" and all(item.stem != stem for item in self.parameters)
        return "real" if is_term else None

    def _known(self, name: str, what: str) -> str:
        support = self.support(name)
        if support is None and name in self.predictors:
            raise SpecError(f"{name!r} is predicted by a formula, so it takes no {what}. Name its coefficients.")
        if support is None and self.family.columns and plain(name).startswith("cor("):
            raise SpecError(f"{name!r} takes no {what} of its own. Give one for all the correlations, under 'cor'.")
        if support is None:
            raise SpecError(
                f"There is a {what} for {name!r}, which is not a parameter. {suggest(name, self._supports)}"
            )
        return support

    def check(self) -> None:
        """Check priors and fixed values against the parameters."""
        for name, value in self.fixed.items():
            self._check_fixed(name, value, self._known(name, "fixed value"))
        for item in self.parameters:
            if item.support == "count" and item.name not in self.fixed:
                raise SpecError(
                    f"The {self.family.name} family needs {item.name!r} fixed: "
                    f"pass fixed={{{item.name!r}: 10}}, or a column's name."
                )
        for name, prior in self.priors.items():
            support = self._known(name, "prior")
            if plain(name) in map(plain, self.fixed):
                raise SpecError(f"{name!r} is both fixed and given a prior. Keep one of them.")
            if self._supports.get(name.partition("[")[0]) == "simplex" and support != "simplex":
                raise SpecError(f"{name!r} cannot have its own prior. Give all the shares one Dirichlet prior.")
            prior.checked(name, support)
        self._check_consistent()

    def _check_consistent(self) -> None:
        given = {plain(name).partition("[")[0] for name in [*self.priors, *self.fixed]}
        if self.family.has_spreads and len(spreads := sorted(given & {"sigma", *SPREADS})) > 1:
            raise SpecError(f"{' and '.join(map(repr, spreads))} are the same parameter. Give only one of them.")
        lower, upper = self.fixed.get("lower"), self.fixed.get("upper")
        if isinstance(lower, int | float) and isinstance(upper, int | float) and not self.predictors and lower >= upper:
            raise SpecError(f"'lower' is fixed at {lower}, which is not below 'upper' at {upper}.")
        in_order({name: prior.parents for name, prior in self.priors.items()})

    def _check_fixed_column(self, name: str, column: str) -> None:
        scalars = [item.name for item in self.parameters if not item.is_vector and item.entry is None]
        if name not in [*scalars, *SPREADS]:
            raise SpecError(f"{name!r} must be fixed at a number; only a family's scalar parameter takes a column.")
        if self.response is None:
            raise SpecError(f"{name!r} is fixed at the column {column!r}, so name the response with a formula.")

    def _check_fixed(self, name: str, value: Any, support: str) -> None:
        if isinstance(value, str):
            self._check_fixed_column(name, value)
        elif support == "simplex":
            if not isinstance(value, tuple) or min(value) < 0 or abs(sum(value) - 1) > 1e-9:
                raise SpecError(f"{name!r} is fixed at {value}, but must be a list of shares that add up to 1.")
        elif support == "ordered":
            if not isinstance(value, tuple) or any(a >= b for a, b in itertools.pairwise(value)):
                raise SpecError(f"{name!r} is fixed at {value}, but must be a list of increasing numbers.")
        elif support == "correlation":
            if value != 0 or name != "cor" or self.has_groups:
                raise SpecError(
                    f"{name!r} cannot be fixed at {value}. Only a response's correlations can be, all at 0."
                )
        elif isinstance(value, tuple):
            raise SpecError(f"{name!r} cannot be fixed at {value}. Give one number for one parameter.")
        else:
            is_bad, need = fixed_requirement(support, value)
            if is_bad:
                raise SpecError(f"{name!r} is fixed at {value}, but must be {need}.")


def fixed_requirement(support: str, value: Any) -> tuple[Any, str]:
    """Mark the values that a parameter cannot be fixed at, and say what it must be."""
    if support == "count":
        return (value < 1) | (value % 1 != 0), "a whole number from 1 up"
    if support == "unit":
        return (value < 0) | (value > 1), "from 0 to 1"
    if support == "autocorrelation":
        return abs(value) >= 1, "between -1 and 1"
    return (value <= BOUNDS[support][0]) | (value == math.inf), "above 0" if support == "positive" else "finite"


def _by_entry(parameters: tuple[Parameter, ...], predictors: Mapping[str, Predictor]) -> dict[str, Predictor]:
    """Give each entry of a parameter its own copy of the formula for them all."""
    return {
        item.name: replace(predictor, suffix=item.name.removeprefix(stem))
        for stem, predictor in predictors.items()
        for item in [own for own in parameters if own.stem == stem] or [Parameter(stem, "real")]
    }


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
    predictors = _by_entry(parameters, each)
    parsed = {name: parse_prior(text) for name, text in priors.items()}
    plan = Plan(family, response, parameters, predictors, parsed, fixed, weights, options)
    _check_combination(plan)
    _check_terms(plan)
    if not plan.has_dot:
        plan.check()
    return plan


# The plan of a model that is written in PyMC.
WITHOUT_FORMULAS = Plan(
    Unspecified(),
    None,
    (),
    {},
    {},
    {},
    None,
    {"components": 1, "truncate": {}, "zeros": None, "levels": None, "nonlinear": (), "start": {}},
)
