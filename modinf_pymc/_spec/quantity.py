"""The language of quantities: arithmetic on a fit's parameters and on its response, such as ``exp(smoke)``."""

import ast
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._families._ops import Array
from modinf_pymc._spec.expression import CONSTANTS, Expression, convert
from modinf_pymc._spec.syntax import parse_tokens, shorten, tokenize
from modinf_pymc.errors import SpecError

type Range = tuple[Array, Array]

RESPONSE_FUNCTIONS = {"mean": 0, "sd": 0, "quantile": 1, "cdf": 1, "sf": 1, "prob": 1}  # with how many arguments
INCREASING: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "expit": special.expit,
    "logit": special.logit,
}
_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_ONE_ARGUMENT = {**INCREASING, "abs": np.abs, "gamma": special.gamma}
LABEL = "label"  # the kind of a node that holds a quoted label


def _compared(sign: str, left: Array, right: Array) -> Array:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, _COMPARISONS[sign](left, right))


FUNCTIONS = {**_ONE_ARGUMENT, **{sign: functools.partial(_compared, sign) for sign in _COMPARISONS}}


class _Rewriter(ast.NodeTransformer):
    """Write comparisons as calls, and a quoted label as a name that starts with a quote."""

    def visit_Compare(self, node: ast.Compare) -> Any:
        if not all(type(op) in _SIGNS for op in node.ops):
            return node
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        tests: list[ast.expr] = [
            ast.Call(ast.Name(_SIGNS[type(op)]), sides[i : i + 2], []) for i, op in enumerate(node.ops)
        ]
        return functools.reduce(lambda left, right: ast.BinOp(left, ast.Mult(), right), tests)

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="prob"), args=[ast.Constant(value=str() as label)], keywords=[]):
                return ast.Call(node.func, [ast.Name(f"'{label}'")], [])
        return self.generic_visit(node)


def nodes(tree: Expression) -> Iterator[Expression]:
    """Yield every node of a tree."""
    yield tree
    for argument in tree.args:
        yield from nodes(argument)


def response_calls(tree: Expression) -> list[Expression]:
    """List the calls that ask about the response."""
    return [node for node in nodes(tree) if node.kind == "call" and node.value in RESPONSE_FUNCTIONS]


def has_comparison(tree: Expression) -> bool:
    """Tell whether any part is a comparison."""
    return any(node.kind == "call" and node.value in _COMPARISONS for node in nodes(tree))


def _check(tree: Expression, text: str) -> None:
    for node in nodes(tree):
        if node.kind == "list":
            raise SpecError(f"The quantity {shorten(text)} holds a list. Ask for one number in each quantity.")
        if node.kind == "call" and node.value not in _COMPARISONS:
            count = RESPONSE_FUNCTIONS.get(node.value, 1)
            if len(node.args) != count:
                raise SpecError(f"In {shorten(text)}, {node.value} takes {'one argument' if count else 'no argument'}.")


def _with_labels(tree: Expression) -> Expression:
    if tree.kind == "call" and tree.value == "prob" and str(tree.args[0].value).startswith("'"):
        return Expression("call", "prob", (Expression(LABEL, tree.args[0].value[1:-1]),))
    return Expression(tree.kind, tree.value, tuple(map(_with_labels, tree.args)))


def parse_quantity(text: str, parameters: Collection[str] = ()) -> Expression:
    """Parse a quantity. Nothing in it is run. If one of the `parameters` is named pi or inf, that word means it."""
    shared = CONSTANTS.keys() & parameters
    tokens = [("quoted", f"`{word}`") if word in shared else (kind, word) for kind, word in tokenize(text, "quantity")]
    syntax = _Rewriter().visit(parse_tokens(tokens, text, "quantity"))
    tree = convert(syntax, text, [*RESPONSE_FUNCTIONS, *FUNCTIONS])
    _check(tree, text)
    return _with_labels(tree)


def _product(left: Range, right: Range) -> Range:
    corners = np.nan_to_num(np.broadcast_arrays(*(a * b for a in left for b in right)), posinf=np.inf, neginf=-np.inf)
    return corners.min(axis=0), corners.max(axis=0)


def _reciprocal(low: Array, high: Array) -> Range:
    across = (low < 0) & (high > 0)
    return np.where(across | (high == 0), -np.inf, 1 / high), np.where(across | (low == 0), np.inf, 1 / low)


def _magnitude(low: Array, high: Array) -> Range:
    return np.maximum(np.maximum(low, -high), 0.0), np.maximum(-low, high)


def _power(base: Range, exponent: Range) -> Range:
    even = (exponent[0] == exponent[1]) & (exponent[0] % 2 == 0)
    low, high = _magnitude(*base)
    logs = _product((np.log(low), np.log(high)), exponent)
    known = even | (base[0] >= 0)
    return np.where(known, np.exp(logs[0]), -np.inf), np.where(known, np.exp(logs[1]), np.inf)


_RANGES: dict[str, Callable[..., Range]] = {
    "Add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "Sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "Mult": _product,
    "Div": lambda a, b: _product(a, _reciprocal(*b)),
    "Pow": _power,
    "USub": lambda a: (-a[1], -a[0]),
    "UAdd": lambda a: a,
    "abs": lambda a: _magnitude(*a),
    "gamma": lambda a: (np.where(a[0] >= 0, 0.0, -np.inf), np.inf),
    **dict.fromkeys(_COMPARISONS, lambda a, b: (0.0, 1.0)),
}


def range_of(tree: Expression, leaf: Callable[[Expression], Range]) -> Range:
    """Bound a quantity by interval arithmetic. `leaf` gives the range of a name, or of a call on the response."""
    if tree.kind == "number":
        return np.float64(tree.value), np.float64(tree.value)
    if tree.kind == "name" or tree.value in RESPONSE_FUNCTIONS:
        return leaf(tree)
    ranges = [range_of(argument, leaf) for argument in tree.args]
    if tree.value in INCREASING:
        low, high = map(INCREASING[tree.value], ranges[0])
    else:
        low, high = _RANGES[tree.value](*ranges)
    least = 0.0 if tree.value == "sqrt" else -np.inf
    return np.where(np.isnan(low), least, low), np.where(np.isnan(high), np.inf, high)
