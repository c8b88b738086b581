"""A prior: parsed from its text, and checked against the parameter that it is for."""

import ast
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import numpy as np

from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.distributions import PRIORS, PriorKind
from modinf_pymc._spec.expression import FUNCTIONS, Expression, convert, number
from modinf_pymc._spec.syntax import parse_tokens, shorten, tokenize
from modinf_pymc.errors import SpecError, suggest

_JOINT = {"simplex": "Dirichlet", "correlation": "LKJCorr"}
_FLAT_ON: dict[str, tuple[Any, ...]] = {
    "unit": ("Beta", 1, 1),
    "correlation": ("LKJCorr", 1),
    "autocorrelation": ("Uniform", -1, 1),
}
_ADVICE = {
    "positive": "HalfNormal, Gamma, LogNormal or TruncatedNormal(mu, sigma, lower=0)",
    "unit": "Beta, Uniform or TruncatedNormal(mu, sigma, lower=0, upper=1)",
    "real": "Normal or StudentT",
    "ordered": "Normal or StudentT",
    "matrix": "Wishart(3, [[1, 0], [0, 1]])",
    "simplex": "Dirichlet([1, 1, ...])",
    "correlation": "LKJCorr(2)",
    "autocorrelation": "Uniform(-1, 1), Beta or TruncatedNormal(mu, sigma, lower=-1, upper=1)",
}


@dataclass(frozen=True)
class Prior:
    """A distribution with an expression for each of its usual arguments."""

    distribution: str
    arguments: tuple[tuple[str, Expression], ...]
    text: str
    joint: "Prior | None" = None  # a Wishart that covers this number and others, which are flat but for it

    @property
    def kind(self) -> PriorKind:
        """What is known of its distribution."""
        return PRIORS[self.distribution]

    @cached_property
    def names(self) -> frozenset[str]:
        """The parameters and hyperparameters that its arguments read."""
        return frozenset().union(*(value.names for _, value in self.arguments))

    @property
    def proper(self) -> bool:
        """Whether it is known to integrate to 1."""
        return self.joint is not None or not (self.is_flat or self.is_kernel)

    @property
    def is_joint(self) -> bool:
        """Whether it is of several numbers together, whose count only the data tells."""
        return self.distribution in ("MvNormal", "Wishart")

    @property
    def is_flat(self) -> bool:
        """Whether its density is a constant, over an endless range."""
        return self.distribution in ("Flat", "HalfFlat")

    @property
    def is_kernel(self) -> bool:
        """Whether it is a log density up to a constant. That may read its own parameter, and any other."""
        return self.distribution == "LogDensity"

    @property
    def kinked(self) -> bool:
        """Whether its density has a corner."""
        return self.distribution == "Laplace" or (self.is_kernel and "abs" in self.arguments[0][1].functions)

    @property
    def parents(self) -> frozenset[str]:
        """The parameters that must have their values before it can give one."""
        return frozenset() if self.is_kernel else self.names

    def log_density(self, known: Mapping[str, Array], name: str) -> Array:
        """Give the log density of `name`, as far as it is known, at the `known` values of all the parameters."""
        if self.is_kernel:
            density = self.values(known)["expression"]
            return np.where(np.isnan(density), -np.inf, density)
        return self.frozen(known).logpdf(known[name]) if self.proper else 0.0

    def values(self, known: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Compute its arguments."""
        return {name: value.evaluate(known or {}) for name, value in self.arguments}

    def frozen(self, known: Mapping[str, Array] | None = None) -> Any:
        """Give it as a SciPy distribution. It must be proper, and of one number."""
        assert self.kind.scipy is not None
        return self.kind.scipy(**self.values(known))

    def bounds(self) -> tuple[Expression, Expression]:
        """Give the two ends of its support."""
        arguments = dict(self.arguments)
        low, high = (arguments[end] if isinstance(end, str) else number(end) for end in (self.kind.low, self.kind.high))
        return low, high

    def substitute(self, replacements: Mapping[str, Expression]) -> "Prior":
        """Put expressions in the place of names."""
        return replace(self, arguments=tuple((name, value.substitute(replacements)) for name, value in self.arguments))

    def checked(self, parameter: str, support: str) -> "Prior":
        """Check all that is already a number, and give ``Flat()`` the parameter's support."""
        subject = f"The prior {shorten(self.text)} for {parameter!r}"
        if self.distribution == "HalfFlat" and support in ("ordered", "correlation"):
            raise SpecError(f"{subject} cannot keep that parameter above 0. Try Flat() or {_ADVICE[support]}.")
        if self.is_joint or support == "matrix":
            if {"real": "MvNormal", "matrix": "Wishart"}.get(support) != self.distribution:
                raise SpecError(f"{subject} does not suit that parameter. Try {_ADVICE[support]}.")
            return self
        if self.is_flat:
            if support in _FLAT_ON:
                return replace(make_prior(*_FLAT_ON[support]), text=self.text)
            return replace(self, distribution="HalfFlat") if support == "positive" else self
        suits = self.distribution == _JOINT[support] if support in _JOINT else self.kind.scipy or self.is_kernel
        if not suits or (support == "ordered" and self.kind.spread is None):
            raise SpecError(f"{subject} does not suit that parameter. Try {_ADVICE[support]}.")
        self._check_arguments(subject)
        if support in BOUNDS and not self.is_kernel:
            self._check_bounds(subject, support)
        return self

    def _check_bounds(self, subject: str, support: str) -> None:
        # An end that depends on other parameters is NaN here, and so passes every test.
        with np.errstate(all="ignore"):
            low, high = (math.nan if end.names else end.evaluate({}) for end in self.bounds())
        if low >= high:
            raise SpecError(f"{subject} has a lower bound of {low:g}, which is not below its upper bound.")
        if low < BOUNDS[support][0] or high > BOUNDS[support][1]:
            raise SpecError(
                f"{subject} gives probability to values outside its support, {BOUNDS[support]}. Try {_ADVICE[support]}."
            )

    def _check_arguments(self, subject: str) -> None:
        for name, expression in self.arguments:
            with np.errstate(all="ignore"):
                try:
                    value = expression.evaluate(dict.fromkeys(expression.names, np.float64(1)))
                except ValueError:
                    raise SpecError(f"{subject} combines lists of different lengths.") from None
            if np.ndim(value) != (self.distribution == "Dirichlet"):
                need = "a list" if self.distribution == "Dirichlet" else "one number; give each entry its own prior"
                raise SpecError(f"{subject} needs {name} to be {need}.")
            open_end = self.distribution == "TruncatedNormal" and name in ("lower", "upper")
            valid = (np.isfinite(value) | (open_end & np.isinf(value))) & (name in self.kind.signed or value > 0)
            if not expression.names and not valid.all():
                need = "finite" if name in self.kind.signed else "finite and above 0"
                raise SpecError(f"{subject} has {name} = {value}, but it must be {need}.")


def make_prior(distribution: str, *values: float) -> Prior:
    """Make a prior from numbers."""
    arguments = tuple(zip(PRIORS[distribution].arguments, map(number, values), strict=True))
    shown = ", ".join(repr(float(value)).removesuffix(".0") for value in values)
    return Prior(distribution, arguments, f"{distribution}({shown})")


def dirichlet(concentration: float, size: int) -> Prior:
    """Make a symmetric Dirichlet prior."""
    entries = Expression("list", None, (number(concentration),) * size)
    return Prior("Dirichlet", (("a", entries),), f"Dirichlet([{', '.join([f'{concentration:g}'] * size)}])")


def parse_expression(text: str, functions: Collection[str] = FUNCTIONS) -> Expression:
    """Parse arithmetic."""
    return convert(parse_tokens(tokenize(text, "expression"), text, "expression"), text, functions)


def _in_usual_arguments(given: list[tuple[str, Expression]], kind: PriorKind) -> list[tuple[str, Expression]]:
    """Rewrite arguments such as a normal's ``tau`` as the distribution's usual ones."""
    for keywords, meanings in kind.spellings.items():
        if sorted(key for key, _ in given if key in keywords) == sorted(keywords):
            usual = [(key, parse_expression(meaning).substitute(dict(given))) for key, meaning in meanings.items()]
            given = [pair for pair in given if pair[0] not in keywords] + usual
    return given


@lru_cache(maxsize=1024)
def parse_prior(text: str, functions: tuple[str, ...] = FUNCTIONS) -> Prior:
    """Parse text such as ``"Gamma(2, 1)"``."""
    call = parse_tokens(tokenize(text, "prior"), text, "prior")
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise SpecError(f"The prior {shorten(text)} must be a distribution with its arguments, such as 'Normal(0, 5)'.")
    name = call.func.id
    if name not in PRIORS:
        raise SpecError(f"The prior {shorten(text)} names an unknown distribution, {name!r}. {suggest(name, PRIORS)}")
    kind = PRIORS[name]

    def refuse(problem: str) -> NoReturn:
        raise SpecError(f"The prior {shorten(text)} {problem}. Write {name}({', '.join(kind.arguments)}).")

    if len(call.args) > len(kind.arguments):
        refuse("has too many arguments")
    pairs = [*zip(kind.arguments, call.args, strict=False), *((str(item.arg), item.value) for item in call.keywords)]
    given = _in_usual_arguments([(key, convert(value, text, functions)) for key, value in pairs], kind)
    if len(dict(given)) < len(given):
        refuse("gives one argument twice")
    if unknown := dict(given).keys() - kind.arguments.keys():
        refuse(f"has an unknown argument, {min(unknown)!r}")
    arguments = {key: number(value) for key, value in kind.arguments.items() if value is not None} | dict(given)
    if missing := [key for key in kind.arguments if key not in arguments]:
        refuse(f"lacks the argument {missing[0]!r}")
    return Prior(name, tuple((key, arguments[key]) for key in kind.arguments), text.strip())


def in_order(reads: Mapping[str, Collection[str]]) -> list[str]:
    """Order parameters so that each follows those that its prior reads."""
    ordered: dict[str, None] = {}
    while len(ordered) < len(reads):
        left = [name for name in reads if name not in ordered]
        ready = [name for name in left if all(other in ordered or other not in reads for other in reads[name])]
        if not ready:
            raise SpecError(f"The priors for {', '.join(map(repr, left))} depend on each other in a circle.")
        ordered |= dict.fromkeys(ready)
    return list(ordered)


def listed_size(given: Any) -> int | None:
    """Count the entries in a simplex's fixed value or Dirichlet prior."""
    if isinstance(given, Prior) and given.distribution == "Dirichlet":
        return int(np.size(given.values(dict.fromkeys(given.names, np.float64(1)))["a"]))
    return len(given) if isinstance(given, tuple) else None
