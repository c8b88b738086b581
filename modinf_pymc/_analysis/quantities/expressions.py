"""Quantities that are written as text: parameters, expressions in them, and functions of the response."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modinf_pymc._analysis.quantities.quantity import Quantity, RowsAt, require_formula
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.layout import ParameterInfo
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._spec.expression import Expression
from modinf_pymc._spec.quantity import (
    FUNCTIONS,
    LABEL,
    RESPONSE_FUNCTIONS,
    Range,
    has_comparison,
    parse_quantity,
    range_of,
    response_calls,
)
from modinf_pymc._spec.syntax import Names, shorten
from modinf_pymc.errors import SpecError, suggest

_METHODS = {"sd": "variance", "prob": "logpdf"}  # of a distribution, where their names differ
JUST_BELOW = 1e-9  # keeps the continuous stand-in for a whole quantile above the next lower whole number


def named_texts(quantities: Any) -> dict[str, str]:
    """Check the `quantities` option. Text without a name is its own name."""
    if isinstance(quantities, str):
        quantities = [quantities]
    if isinstance(quantities, list | tuple) and all(isinstance(text, str) for text in quantities):
        quantities = {text: text for text in quantities}
    if not isinstance(quantities, Mapping) or not all(isinstance(text, str) for text in quantities.values()):
        raise SpecError(f"quantities must map names to text, as in {{'odds ratio': 'exp(x)'}}, not {quantities!r}.")
    if not quantities:
        raise SpecError("quantities is empty. Leave it out for the parameters.")
    return dict(quantities)


def _is_zero_without(item: ParameterInfo, bound: BoundModel) -> bool:
    """Tell whether a model that lacks a number has it at 0. A constant sigma has no intercept, and it is not 0."""
    if item.kind == "intercept":
        return item.parameter in bound.plan.predictors
    return item.kind == "coefficient"


def shared_names(bounds: Sequence[BoundModel]) -> list[str]:
    """List the parameters that each model either has, or has at 0 by leaving a term out."""
    items = {name: item for bound in bounds for name, item in bound.layout.free.items()}

    def has_value(name: str, bound: BoundModel) -> bool:
        return name in bound.layout.index or (name in items and _is_zero_without(items[name], bound))

    names = dict.fromkeys(name for bound in bounds for name in bound.names)
    return [name for name in names if all(has_value(name, bound) for bound in bounds)]


def parse(text: str, bounds: Sequence[BoundModel]) -> Expression:
    """Parse a quantity, and write its names as the models do."""
    fixed = [name for name in bounds[0].layout.fixed if all(name in bound.layout.index for bound in bounds)]
    names = [*shared_names(bounds), *fixed]
    known = Names(names)
    if whole := known.find(text):
        return Expression("name", whole)
    tree = parse_quantity(text, names)
    for name in sorted(tree.names):
        if known.find(name) is None:
            owner = "the model" if len(bounds) == 1 else "all the models"
            raise SpecError(
                f"The quantity {shorten(text)} reads {name!r}, which is no parameter of {owner}. "
                f"{suggest(name, names)} Put a name with unusual characters in backticks."
            )
    return tree.substitute({name: Expression("name", known.find(name)) for name in tree.names})


def _columns(bound: BoundModel, names: Sequence[str], values: np.ndarray) -> np.ndarray:
    """Pick numbers from reported values. One that the model lacks is a coefficient of 0."""
    full = np.column_stack([bound.layout.complete(values), np.zeros(len(values))])
    return full[:, [bound.layout.index.get(name, -1) for name in names]]


def _ranges(bound: BoundModel, names: Sequence[str], supports: Scale) -> Scale:
    low, high = _columns(bound, names, np.array([supports.low, supports.high]))
    return Scale(low, high)


def parameters(bound: BoundModel, names: Sequence[str], labels: Sequence[tuple[Any, ...]]) -> Quantity:
    """Give parameters as a quantity."""
    return Quantity(
        labels=labels,
        evaluate=lambda values, entries: _columns(bound, [names[i] for i in entries], values),
        scale=lambda _, supports: _ranges(bound, names, supports),
        parameters=names,
    )


def _label_code(distribution: ResponseDistribution, argument: Expression) -> int:
    assert distribution.labels is not None
    label = argument.value if argument.kind == LABEL else None
    if argument.kind != LABEL and not argument.names:
        label = float(argument.evaluate({}, functions=FUNCTIONS))
    for code, own in enumerate(distribution.labels):
        if label in (own, str(own)):
            return code
    raise SpecError(f"prob takes one of the response's labels, in quotes. {suggest(label, distribution.labels)}")


def _of_labels(distribution: ResponseDistribution, call: Expression, x: Any, rows: np.ndarray) -> np.ndarray:
    """Answer for a response of labels, which has a probability for each, and all else only if they are numbers."""
    labels = distribution.labels
    assert labels is not None

    def probability(code: int) -> np.ndarray:
        return np.exp(distribution.logpdf(np.full(len(rows), code), rows))

    if call.value == "prob":
        return probability(_label_code(distribution, call.args[0]))
    if labels.dtype.kind not in "biuf":
        raise SpecError(f"A response of labels has no {call.value}. Ask for prob({labels.tolist()[0]!r}).")
    numbers = labels.to_numpy(dtype=float)
    if call.value == "quantile":
        raise SpecError("The quantile of a label jumps from one to the next, so it has no interval. Ask for cdf(x).")
    if call.value in ("mean", "sd"):
        shares = np.stack([probability(code) for code in range(len(numbers))], axis=-1)
        mean = shares @ numbers
        return mean if call.value == "mean" else np.sqrt((shares * (numbers - mean[..., None]) ** 2).sum(axis=-1))
    counts = np.less_equal if call.value == "cdf" else np.greater
    return np.sum([counts(number, x) * probability(code) for code, number in enumerate(numbers)], axis=0)


def _between_steps(distribution: ResponseDistribution, q: Any, rows: np.ndarray) -> np.ndarray:
    """Give the quantile of a count whose steps are made slopes. Its ceiling is the true quantile."""
    top = distribution.quantile(q, rows)
    below, above = distribution.cdf(top - 1, rows), distribution.cdf(top, rows)
    return top - np.clip((above - q) / (above - below), 0, 1 - JUST_BELOW)


class _ExpressionAtRows:
    """One expression, at the rows of a distribution."""

    def __init__(self, tree: Expression, bound: BoundModel, rows: RowsAt, n_entries: int) -> None:
        self.tree, self.bound, self.rows, self.n_entries = tree, bound, rows, n_entries
        self.names, self.calls = sorted(tree.names), response_calls(tree)
        self.has_steps = bound.discrete and any(call.value == "quantile" for call in self.calls)
        self.is_whole = self.has_steps and tree.value == "quantile"

    def _of_response(self, distribution: ResponseDistribution, call: Expression, x: Any, rows: np.ndarray) -> Any:
        if distribution.labels is not None:
            return _of_labels(distribution, call, x, rows)
        require_formula(distribution, _METHODS.get(call.value, call.value), f"{call.value}()")
        if call.value in ("mean", "sd"):
            return distribution.mean(rows) if call.value == "mean" else np.sqrt(distribution.variance(rows))
        if call.args[0].kind == LABEL:
            raise SpecError(f"The response is a number, so prob takes a number, not {call.args[0].value!r}.")
        x = np.broadcast_to(x, (distribution.n_draws, len(rows)) if np.ndim(x) else len(rows))
        if call.value == "prob":
            return np.exp(distribution.logpdf(x, rows))
        if call.value != "quantile":
            return distribution.cdf(x, rows) if call.value == "cdf" else distribution.sf(x, rows)
        if ((x <= 0) | (x >= 1)).any():
            raise SpecError("quantile takes a probability between 0 and 1, as in quantile(0.5).")
        return _between_steps(distribution, x, rows) if self.is_whole else distribution.quantile(x, rows)

    def _value(self, node: Expression, named: Mapping[Any, Any], values: np.ndarray, rows: np.ndarray) -> Any:
        if node.kind in ("number", "name", LABEL):
            return None if node.kind == LABEL else node.evaluate(named)
        arguments = [self._value(argument, named, values, rows) for argument in node.args]
        if node.value in RESPONSE_FUNCTIONS:
            return self._of_response(self.rows(values), node, next(iter(arguments), None), rows)
        slots = tuple(Expression("name", i) for i in range(len(arguments)))
        return Expression(node.kind, node.value, slots).evaluate(dict(enumerate(arguments)), functions=FUNCTIONS)

    def evaluate(self, values: np.ndarray, entries: np.ndarray) -> np.ndarray:
        named = dict(zip(self.names, _columns(self.bound, self.names, values).T[..., None], strict=True))
        return np.broadcast_to(self._value(self.tree, named, values, entries), (len(values), len(entries)))

    def _is_mass(self, x: Expression, values: np.ndarray) -> bool:
        """Tell whether prob(x) is a probability, and not a density."""
        if self.bound.discrete:
            return True
        is_zero = x.kind == "number" and x.value == 0
        return is_zero and self.rows(values[None]).has_atom

    def _response_range(self, call: Expression, values: np.ndarray) -> Range:
        if call.value in ("cdf", "sf") or (call.value == "prob" and self._is_mass(call.args[0], values)):
            return np.float64(0), np.float64(1)
        if call.value in ("sd", "prob"):
            return np.float64(0), np.float64(np.inf)
        if self.bound.labels is not None:
            return np.float64(self.bound.labels.min()), np.float64(self.bound.labels.max())
        low, high = self.rows(values[None]).support(np.arange(self.n_entries))
        return low - self.is_whole, high

    def scale(self, values: np.ndarray, supports: Scale) -> Scale:
        def leaf(node: Expression) -> Range:
            if node.kind != "name":
                return self._response_range(node, values)
            own = _ranges(self.bound, [node.value], supports)
            return own.low, own.high

        low, high = (np.broadcast_to(end, self.n_entries) for end in range_of(self.tree, leaf))
        return Scale(low, high)


def written(tree: Expression, bound: BoundModel, rows: RowsAt, labels: Sequence[tuple[Any, ...]]) -> Quantity:
    """Give a parsed quantity, with an entry for each of `labels`."""
    if tree.kind == "name":
        return parameters(bound, [tree.value] * len(labels), labels)
    own, compares = _ExpressionAtRows(tree, bound, rows, len(labels)), has_comparison(tree)
    return Quantity(
        labels=labels,
        evaluate=own.evaluate,
        scale=own.scale,
        reads_response=bool(own.calls),
        is_event=compares,
        jumps=compares or (own.has_steps and not own.is_whole),
        is_whole=own.is_whole,
    )
