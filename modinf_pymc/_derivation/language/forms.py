"""The forms of a claim: a function filled by name, text, a SymPy expression, a constant, or a dict of these."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._derivation.language.kinds import KINDS, Kind, kind_of
from modinf_pymc._derivation.language.names import LazyFrame, columns, parameter_names, vectors
from modinf_pymc._derivation.language.symbolic import as_function, is_random, is_symbolic, require_readable
from modinf_pymc._derivation.language.text import COUNTS, FUNCTIONS, VECTORS, in_prior_language
from modinf_pymc._derivation.outcome import ClaimError, FormError, ShapeError
from modinf_pymc._diagnostics import plural
from modinf_pymc._spec.expression import Expression
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.prior import Prior, parse_expression, parse_prior
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc._spec.syntax import Names, shorten
from modinf_pymc.errors import SpecError, suggest

type Scope = Mapping[str, Any]

# Notations that text does not take, each with what to write in its place.
_NOTATIONS = {
    r"\\[A-Za-z(\[]|\$|[_^]\s*\{": "LaTeX, which is not read. Write it as arithmetic, such as 'sum(x) / n'",
    r"\b(Sum|Product|Integral|Derivative|Matrix)\(": "SymPy's printed form. Pass the SymPy expression itself",
    r"^[^(=<>!]*[=~](?!=)": "an equation. Give its right side alone",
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
    except (ClaimError, FormError):
        raise
    except Exception as error:
        advice = "; work with logs, such as lgamma" if isinstance(error, OverflowError) else ""
        raise ClaimError(f"the claim raised {type(error).__name__}: {error}{advice}") from error
    if is_symbolic(value) and is_random(value) and not (found := as_function(value))[1]:
        value = found[0]({})
    try:
        require_within_limits(value, "what the claim gives")
    except SpecError as error:
        raise ClaimError(str(error).rstrip(".")) from None
    return value


def _widened(scope: Scope) -> dict[str, Any]:
    return {k: np.asarray(v, np.longdouble)[()] if np.asarray(v).dtype.kind in "biuf" else v for k, v in scope.items()}


def _distribution(prior: Prior, scope: Scope, *, vectors: bool) -> Any:
    wide = _widened(scope)
    values = {name: np.asarray(item.evaluate(wide, functions=FUNCTIONS), float)[()] for name, item in prior.arguments}
    for name, value in values.items():
        if np.ndim(value) == 2:
            raise FormError(f"{name} in the claimed {prior.distribution} is a matrix. Write MvNormal(mu, cov).")
        if np.ndim(value) != (prior.distribution == "Dirichlet") and not (vectors and np.ndim(value) == 1):
            need = "a list" if prior.distribution == "Dirichlet" else "one number; is a sum(...) missing?"
            raise ClaimError(f"{name} in the claimed {prior.distribution} must be {need}")
        if np.isnan(value).any() or (name not in prior.kind.signed and not np.all(value > 0)):
            shown = "NaN" if np.isnan(value).any() else value
            raise ClaimError(f"the claimed {prior.distribution} has {name} = {shown}, which is not valid")
    return stats.dirichlet(values["a"]) if prior.kind.scipy is None else prior.kind.scipy(**values)


def _traits(key: str) -> Kind:
    """Describe a claim by its key. That of a definition is of no kind."""
    return KINDS.get(key.partition(":")[0].strip(), Kind())


def _text(text: str, key: str) -> Formula:
    for pattern, notation in _NOTATIONS.items():
        if re.search(pattern, re.sub("`[^`]*`", "name", text)):
            raise FormError(f"The claim {key!r}, {shorten(text)}, is {notation}.")
    text, traits = in_prior_language(text), _traits(key)
    start, functions = re.match(r"\s*([A-Z]\w*)\s*\(", text), FUNCTIONS
    if traits.density:
        functions = FUNCTIONS | (COUNTS if traits.at_new_row else VECTORS)
    if start and traits.density and start[1] not in functions:
        prior, is_conditional = parse_prior(text, tuple(FUNCTIONS)), traits is KINDS["conditional"]
        if prior.is_kernel and is_conditional:
            return _expression(prior.arguments[0][1], functions)
        if prior.kind.scipy is None and prior.distribution != "Dirichlet":
            raise SpecError(f"A claim cannot be {shorten(text)}. Give a proper distribution, or write its density.")
        return Formula(functools.partial(_distribution, prior, vectors=is_conditional), prior.names, prior.names)
    return _expression(parse_expression(text, tuple(functions)), functions)


def _expression(expression: Expression, functions: Mapping[str, Callable[..., Any]]) -> Formula:
    return Formula(
        lambda scope: expression.evaluate(_widened(scope), functions=functions), expression.names, expression.names
    )


def _listed(items: Sequence[Any], key: str) -> Formula:
    """Make one formula of a list of them, such as a row of a matrix."""
    forms = [make_form(item, key) for item in items]
    parts = [formula for form in forms for formula in formulas(form)]
    return Formula(
        lambda scope: np.array([np.squeeze(evaluate(form, scope)) for form in forms], float),
        frozenset().union(*(part.needs for part in parts)),
        frozenset().union(*(part.reads for part in parts)),
        any(part.takes_all for part in parts),
    )


def _holds_formulas(claim: Any) -> bool:
    if isinstance(claim, list | tuple):
        return any(map(_holds_formulas, claim))
    return isinstance(claim, str) or is_symbolic(claim)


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
    if is_symbolic(claim):
        compute, names = as_function(claim)
        return Formula(compute, names, names)
    if _holds_formulas(claim):
        return _listed(claim, kind)
    if getattr(claim, "__name__", "") in ("pdf", "pmf") and is_distribution(getattr(claim, "__self__", None)):
        claim = claim.__self__
    if is_distribution(claim):
        if isinstance(claim, stats.rv_continuous | stats.rv_discrete) or not _traits(kind).density:
            need = "a frozen one, such as stats.beta(2, 3)" if _traits(kind).density else "a number"
            raise SpecError(f"The claim {kind!r} is a distribution, but must be {need}.")
        return claim
    if callable(claim):
        return _function(claim)
    try:
        return numbers(claim)
    except ClaimError:
        raise SpecError(f"The claim {kind!r} must be a function, text, a number or a dict, not {claim!r}.") from None


def formulas(form: Any) -> Iterator[Formula]:
    """Yield the formulas within a form."""
    if isinstance(form, Formula):
        yield form
    elif isinstance(form, dict):
        for item in form.values():
            yield from formulas(item)


def readable(bound: BoundModel, scope: Scope, kind: Kind) -> list[str]:
    """List the names that a claim of some kind may read. `scope` is what every claim may."""
    names = list(scope)
    if kind.at_parameters:
        names += parameter_names(bound, np.zeros(len(bound.names)), scope)
    if kind.at_new_row:
        names += [f"{name}_new" for name in [*columns(bound), "X"] if name in scope]
    return names


def check_names(form: Any, key: str, bound: BoundModel, scope: Scope, defined: Sequence[str] = ()) -> None:
    """Refuse a claim that reads or gives a name that the model does not have."""
    kind = KINDS[kind_of(key)]
    if not bound.names and (not kind.one_number or kind_of(key).endswith("kernel")):
        raise SpecError(f"The model has nothing free, so the claim {key!r} has no meaning.")
    available = readable(bound, scope, kind)
    for formula in formulas(form):
        if unknown := formula.needs - set(available):
            shown = [name for name in [*defined, *available] if not name.startswith("params[")]
            advice = suggest(min(unknown), shown)
            raise SpecError(f"The claim {key!r} reads {min(unknown)!r}, which it is not given. {advice}")
    if isinstance(form, dict):
        if kind.one_number:
            raise SpecError(f"The claim {key!r} is one number, so it cannot be a dict.")
        try:
            for name in form.keys() - set(kind.parts):
                locate(name, bound)
        except ClaimError as error:
            raise SpecError(f"In {key!r}, {error}.") from None


def evaluate(form: Any, scope: Scope) -> Any:
    """Compute a form."""
    if isinstance(form, dict):
        return {key: evaluate(item, scope) for key, item in form.items()}
    return form(scope) if isinstance(form, Formula) else form


def _refuse_formula(value: Any) -> None:
    """Refuse a value that is no wrong number, but a formula of another library that is yet to be computed."""
    for item in value if isinstance(value, list | tuple) else [value]:
        if is_symbolic(item):
            require_readable(item)
            if item.free_symbols:
                raise FormError(
                    f"A function gives the SymPy expression {shorten(str(item))}. Give it as the claim itself."
                )
        if str(type(item).__module__).startswith("pytensor"):
            raise FormError(
                "A claim gives a PyMC or PyTensor variable, which is not read. Give numbers, text such as "
                "'Beta(2, 3)', or a frozen SciPy distribution."
            )


def numbers(value: Any) -> np.ndarray:
    """Read what a claim gave as a flat array."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        return array.astype(float).ravel()
    except (TypeError, ValueError, OverflowError):
        _refuse_formula(value)
        raise ClaimError(f"the claim gives {shorten(repr(value))[1:-1]}, which is not a real number") from None


def number(value: Any) -> float:
    """Read what a claim gave as one number."""
    if len(array := numbers(value)) != 1:
        raise ShapeError(f"the claim gives {len(array)} numbers where one is needed; is a sum missing?")
    return float(array[0])


def locate(key: str, bound: BoundModel) -> list[int]:
    """Give the positions of the parameter, or the vector of them, that a claim names."""
    known = {name: [i] for i, name in enumerate(bound.names)} | vectors(bound)
    if name := Names(known).find(key):
        return known[name]
    if key in SPREADS and any(name in known for name in ("sigma", *SPREADS)):
        advice = f"Claim 'sigma', or put a prior on {key!r} so that the model has it"
    else:
        advice = suggest(key, known).rstrip(".")
    raise ShapeError(f"the claim names {key!r}, which is not a free parameter. {advice}")


def by_position(value: Any, bound: BoundModel) -> tuple[np.ndarray, np.ndarray]:
    """Read values of parameters: a dict by name, or all of them in order. Give positions and values."""
    if not isinstance(value, Mapping | pd.Series):
        array, own = numbers(value), bound.layout.primary
        if len(array) != len(own):
            names = [bound.names[i] for i in own]
            advice = f"give a dict with the keys {names}" if len(own) > 1 else "is a sum missing?"
            raise ShapeError(f"the claim gives {plural(len(array), 'number')} and not {len(own)}; {advice}")
        return np.array(own), array
    found: dict[int, float] = {}
    for key, item in value.items():
        places, array = locate(str(key), bound), numbers(item)
        if len(places) != len(array):
            raise ShapeError(f"the claim gives {len(array)} numbers for {key!r}, which has {len(places)}")
        found |= zip(places, array, strict=True)
    if not found:
        raise ClaimError("the claim gives an empty dict")
    return np.array(list(found)), np.array(list(found.values()))
