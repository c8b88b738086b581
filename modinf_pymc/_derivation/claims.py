"""The forms of a claim: a function filled by name, text, a constant, or a dict of these."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._derivation.names import LazyFrame, columns, parameter_names, vectors
from modinf_pymc._derivation.outcome import ClaimError
from modinf_pymc._results.base import plural
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.prior import Prior, parse_expression, parse_prior
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc._spec.syntax import plain, shorten
from modinf_pymc.errors import SpecError, suggest

DENSITIES = ("prior", "posterior", "predictive")
KINDS = ("loglik", "gradient", "ml", "map", "mean", "variance", "prior", "posterior", "log_evidence", "predictive")
_ONE_NUMBER = ("loglik", "log_evidence", "predictive")

type Scope = Mapping[str, Any]


def _wide(function: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    """Adapt one of SciPy's functions to text, which is computed in the widest floats so that Γ(200) is a number."""

    def call(*args: Any) -> Any:
        if len(args) != count:
            raise TypeError(f"a function of {plural(count, 'argument')} was given {len(args)}")
        return np.asarray(function(*(np.asarray(arg, float) for arg in args)), np.longdouble)[()]

    return call


def _extreme(pairwise: np.ufunc) -> Callable[..., Any]:
    return lambda *args: functools.reduce(pairwise, args) if len(args) > 1 else pairwise.reduce(np.ravel(args[0]))


_log_gamma, _log_beta = _wide(special.gammaln), _wide(special.betaln, 2)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "beta": lambda a, b: np.exp(_log_beta(a, b)),
    "betaln": _log_beta,
    "choose": _wide(special.binom, 2),
    "comb": _wide(special.binom, 2),
    "count": lambda values, value: np.longdouble(np.sum(values == value)),
    "digamma": _wide(special.digamma),
    "erf": _wide(special.erf),
    "exp": np.exp,
    "factorial": lambda k: np.exp(_log_gamma(k + 1)),
    "floor": lambda value: np.floor(value),
    "gamma": lambda a: _wide(special.gammasgn)(a) * np.exp(_log_gamma(a)),
    "gammaln": _log_gamma,
    "len": lambda values: np.longdouble(len(values)),
    "lgamma": _log_gamma,
    "log": np.log,
    "log1p": np.log1p,
    "max": _extreme(np.maximum),
    "mean": lambda values: np.mean(values),
    "median": lambda values: np.median(values),
    "min": _extreme(np.minimum),
    "prod": lambda values: np.prod(values),
    "sqrt": np.sqrt,
    "std": lambda values: np.std(values),
    "sum": lambda values: np.sum(values),
    "var": lambda values: np.var(values),
}
# What a predictive may be besides the distributions of priors, with PyMC's order of arguments.
COUNTS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p: stats.bernoulli(float(p)),
    "BetaBinomial": lambda n, alpha, beta: stats.betabinom(float(n), float(alpha), float(beta)),
    "Binomial": lambda n, p: stats.binom(float(n), float(p)),
    "Geometric": lambda p: stats.geom(float(p)),
    "NegativeBinomial": lambda mu, alpha: stats.nbinom(float(alpha), float(alpha / (alpha + mu))),
    "Poisson": lambda mu: stats.poisson(float(mu)),
}


@dataclass(frozen=True)
class Formula:
    """Something to compute. It `needs` some names, and `reads` these and any others that it would take."""

    compute: Callable[[dict[str, Any]], Any]
    needs: frozenset[str]
    reads: frozenset[str]
    takes_all: bool = False

    def __call__(self, scope: Scope) -> Any:
        given = {name: value for name, value in scope.items() if self.takes_all or name in self.reads}
        if lacking := self.needs - given.keys():
            raise ClaimError(f"the claim reads {min(lacking)!r}, which has no value here")
        copies = {k: v.copy() if isinstance(v, np.ndarray | dict | LazyFrame) else v for k, v in given.items()}
        return guarded(self.compute, copies)


def guarded[T](function: Callable[..., T], *args: Any) -> T:
    """Run the user's code."""
    try:
        value = function(*args)
    except ClaimError:
        raise
    except Exception as error:
        advice = "; work with logs, such as lgamma" if isinstance(error, OverflowError) else ""
        raise ClaimError(f"the claim raised {type(error).__name__}: {error}{advice}") from error
    try:
        require_within_limits(value, "what the claim gives")
    except SpecError as error:
        raise ClaimError(str(error).rstrip(".")) from None
    return value


def _widened(scope: Scope) -> dict[str, Any]:
    return {k: np.asarray(v, np.longdouble)[()] if np.asarray(v).dtype.kind in "biuf" else v for k, v in scope.items()}


def _distribution(prior: Prior, scope: Scope) -> Any:
    wide = _widened(scope)
    values = {name: np.asarray(item.evaluate(wide, functions=FUNCTIONS), float)[()] for name, item in prior.arguments}
    for name, value in values.items():
        if np.ndim(value) != (prior.distribution == "Dirichlet"):
            need = "a list" if prior.distribution == "Dirichlet" else "one number; is a sum(...) missing?"
            raise ClaimError(f"{name} in the claimed {prior.distribution} must be {need}")
        if np.isnan(value).any() or (name not in prior.kind.signed and not np.all(value > 0)):
            shown = "NaN" if np.isnan(value).any() else value
            raise ClaimError(f"the claimed {prior.distribution} has {name} = {shown}, which is not valid")
    return stats.dirichlet(values["a"]) if prior.kind.scipy is None else prior.kind.scipy(**values)


def _text(text: str, kind: str) -> Formula:
    start = re.match(r"\s*([A-Z]\w*)\s*\(", text)
    functions = FUNCTIONS | COUNTS if kind == "predictive" else FUNCTIONS
    if start and kind in DENSITIES and start[1] not in functions:
        prior = parse_prior(text, tuple(FUNCTIONS))
        if prior.kind.scipy is None and prior.distribution != "Dirichlet":
            raise SpecError(f"A claim cannot be {shorten(text)}. Give a proper distribution, or write its density.")
        return Formula(functools.partial(_distribution, prior), prior.names, prior.names)
    expression = parse_expression(text, tuple(functions))
    return Formula(
        lambda scope: expression.evaluate(_widened(scope), functions=functions), expression.names, expression.names
    )


def _function(function: Callable[..., Any]) -> Formula:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise SpecError(f"The arguments of {function!r} have no names. Wrap it, as in lambda x: ...") from None
    named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    leading = [item for item in named if item.kind is item.POSITIONAL_ONLY]

    def compute(scope: dict[str, Any]) -> Any:
        return function(*[scope.pop(item.name, item.default) for item in leading], **scope)

    needs = frozenset(item.name for item in named if item.default is item.empty)
    takes_all = any(item.kind is item.VAR_KEYWORD for item in parameters)
    return Formula(compute, needs, frozenset(item.name for item in named), takes_all)


def is_distribution(value: Any) -> bool:
    """Tell whether a value is one of SciPy's distributions, with its arguments."""
    return hasattr(value, "logpdf") or hasattr(value, "logpmf")


def make_form(claim: Any, kind: str) -> Any:
    """Turn functions and text into formulas, also within a dict."""
    if isinstance(claim, Mapping | pd.Series):
        if not len(claim):
            raise SpecError(f"The claim {kind!r} is an empty dict. Give a formula for each parameter.")
        return {str(key): make_form(value, kind) for key, value in claim.items()}
    if isinstance(claim, str):
        return _text(claim, kind)
    if getattr(claim, "__name__", "") in ("pdf", "pmf") and is_distribution(getattr(claim, "__self__", None)):
        claim = claim.__self__
    if is_distribution(claim):
        if isinstance(claim, stats.rv_continuous | stats.rv_discrete) or kind not in DENSITIES:
            need = "a frozen one, such as stats.beta(2, 3)" if kind in DENSITIES else "a number"
            raise SpecError(f"The claim {kind!r} is a distribution, but must be {need}.")
        return claim
    if callable(claim):
        return _function(claim)
    try:
        return numbers(claim)
    except ClaimError:
        raise SpecError(f"The claim {kind!r} must be a function, text, a number or a dict, not {claim!r}.") from None


def _formulas(form: Any) -> Iterator[Formula]:
    if isinstance(form, Formula):
        yield form
    elif isinstance(form, dict):
        for item in form.values():
            yield from _formulas(item)


def check_names(form: Any, kind: str, bound: BoundModel, scope: Scope) -> None:
    """Refuse a claim that reads or gives a name that the model does not have. `scope` is what every claim may read."""
    if not bound.names and kind not in _ONE_NUMBER:
        raise SpecError(f"The model has nothing free, so the claim {kind!r} has no meaning.")
    available = list(scope)
    if kind in ("loglik", "gradient", "prior", "posterior"):
        available += parameter_names(bound, np.zeros(len(bound.names)), scope)
    if kind == "predictive":
        available += [f"{name}_new" for name in [*columns(bound), "X"] if name in scope]
    for formula in _formulas(form):
        if unknown := formula.needs - set(available):
            shown = [name for name in available if not name.startswith("params[")]
            raise SpecError(
                f"The claim {kind!r} reads {min(unknown)!r}, which it is not given. {suggest(min(unknown), shown)}"
            )
    if isinstance(form, dict):
        if kind in _ONE_NUMBER:
            raise SpecError(f"The claim {kind!r} is one number, so it cannot be a dict.")
        try:
            for key in form:
                locate(key, bound)
        except ClaimError as error:
            raise SpecError(f"In {kind!r}, {error}.") from None


def evaluate(form: Any, scope: Scope) -> Any:
    """Compute a form."""
    if isinstance(form, dict):
        return {key: evaluate(item, scope) for key, item in form.items()}
    return form(scope) if isinstance(form, Formula) else form


def numbers(value: Any) -> np.ndarray:
    """Read what a claim gave as a flat array."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        return array.astype(float).ravel()
    except (TypeError, ValueError, OverflowError):
        raise ClaimError(f"the claim gives {shorten(repr(value))[1:-1]}, which is not a real number") from None


def number(value: Any) -> float:
    """Read what a claim gave as one number."""
    if len(array := numbers(value)) != 1:
        raise ClaimError(f"the claim gives {len(array)} numbers where one is needed; is a sum missing?")
    return float(array[0])


def locate(key: str, bound: BoundModel) -> list[int]:
    """Give the positions of the parameter, or the vector of them, that a claim names."""
    known = {name: [i] for i, name in enumerate(bound.names)} | vectors(bound)
    if found := known.get(key) or {plain(name): own for name, own in known.items()}.get(plain(key)):
        return found
    if key in SPREADS and any(name in known for name in ("sigma", *SPREADS)):
        advice = f"Claim 'sigma', or put a prior on {key!r} so that the model has it"
    else:
        advice = suggest(key, known).rstrip(".")
    raise ClaimError(f"the claim names {key!r}, which is not a free parameter. {advice}")


def by_position(value: Any, bound: BoundModel) -> tuple[np.ndarray, np.ndarray]:
    """Read values of parameters: a dict by name, or all of them in order. Give positions and values."""
    if not isinstance(value, Mapping | pd.Series):
        array, own = numbers(value), bound.layout.primary
        if len(array) != len(own):
            names = [bound.names[i] for i in own]
            advice = f"give a dict with the keys {names}" if len(own) > 1 else "is a sum missing?"
            raise ClaimError(f"the claim gives {plural(len(array), 'number')} and not {len(own)}; {advice}")
        return np.array(own), array
    found: dict[int, float] = {}
    for key, item in value.items():
        places, array = locate(str(key), bound), numbers(item)
        if len(places) != len(array):
            raise ClaimError(f"the claim gives {len(array)} numbers for {key!r}, which has {len(places)}")
        found |= zip(places, array, strict=True)
    if not found:
        raise ClaimError("the claim gives an empty dict")
    return np.array(list(found)), np.array(list(found.values()))
