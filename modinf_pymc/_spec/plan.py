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
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._unspecified import Unspecified
from modinf_pymc._spec.formula import DOT, Response, RightSide
from modinf_pymc._spec.prior import Prior, in_order
from modinf_pymc._spec.syntax import plain
from modinf_pymc._terms import Term
from modinf_pymc._terms.autoregression import AutoregressionTerm
from modinf_pymc._terms.curve import CurveTerm
from modinf_pymc._terms.smooth import SmoothTerm
from modinf_pymc.errors import SpecError, suggest

TRIALS = "successes + failures"  # in the place of a column, where the response is cbind(successes, failures)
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

    @property
    def sampling(self) -> Mapping[str, str]:
        """The columns of a survey's design."""
        return self.options["sampling"]

    def with_labels(self, labels: Iterable[Any] | None) -> "Plan":
        """Give the plan for a response with these labels, which may each have a parameter."""
        if labels is None or (family := self.family.with_labels(tuple(map(str, labels)))) == self.family:
            return self
        parameters = (family.regression_parameters if self.predictors else None) or family.parameters
        return replace(self, family=family, parameters=parameters, predictors=by_entry(parameters, self.predictors))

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
        names += [value for value in self.fixed.values() if isinstance(value, str) and value != TRIALS]
        return tuple(dict.fromkeys(names))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that a fit needs."""
        response = self.response.columns if self.response else ()
        return tuple(
            dict.fromkeys([*response, *self.predictor_columns, *filter(None, [self.weights]), *self.sampling.values()])
        )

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


def by_entry(parameters: tuple[Parameter, ...], predictors: Mapping[str, Predictor]) -> dict[str, Predictor]:
    """Give each entry of a parameter its own copy of the formula for them all."""
    return {
        item.name: replace(predictor, suffix=item.name.removeprefix(stem))
        for stem, predictor in predictors.items()
        for item in [own for own in parameters if own.stem == stem] or [Parameter(stem, "real")]
    }


# The plan of a model that is written in PyMC.
WITHOUT_FORMULAS = Plan(
    Unspecified(),
    None,
    (),
    {},
    {},
    {},
    None,
    {"components": 1, "truncate": {}, "zeros": None, "levels": None, "nonlinear": (), "start": {}, "sampling": {}},
)
