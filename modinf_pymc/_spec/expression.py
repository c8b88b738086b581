"""Arithmetic in the prior language: parsed to a small tree of our own, and computed with NumPy or PyTensor."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._spec.syntax import shorten
from modinf_pymc.errors import SpecError, suggest

FUNCTIONS = ("abs", "exp", "log", "log1p", "sqrt")
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "USub": operator.neg,
    "UAdd": lambda x: x,
}


@dataclass(frozen=True)
class Expression:
    """A node: a ``number``, ``name``, ``operator``, ``call`` or ``list``."""

    kind: str
    value: Any = None
    args: tuple["Expression", ...] = ()

    @property
    def names(self) -> frozenset[str]:
        """The names that it reads."""
        return frozenset([self.value]) if self.kind == "name" else frozenset().union(*(a.names for a in self.args))

    @property
    def functions(self) -> frozenset[str]:
        """The functions that it calls."""
        return frozenset([self.value] if self.kind == "call" else []).union(*(a.functions for a in self.args))

    def evaluate(
        self, values: Mapping[Any, Array], xp: Ops = NUMPY, functions: Mapping[str, Callable[..., Array]] | None = None
    ) -> Array:
        """Compute it. Calls go to `functions` where they are found there, and otherwise to `xp`."""
        if self.kind == "number":
            return np.float64(self.value)
        if self.kind == "name":
            return values[self.value]
        args = [arg.evaluate(values, xp, functions) for arg in self.args]
        if self.kind == "list":
            return np.array(args, dtype=float)
        if self.kind == "operator":
            return _OPERATORS[self.value](*args)
        return ((functions or {}).get(self.value) or getattr(xp, self.value))(*args)

    def substitute(self, replacements: Mapping[str, "Expression"]) -> "Expression":
        """Put expressions in the place of names."""
        if self.kind == "name":
            return replacements.get(self.value, self)
        return Expression(self.kind, self.value, tuple(arg.substitute(replacements) for arg in self.args))


def number(value: float) -> Expression:
    """Make a constant."""
    return Expression("number", float(value))


def _is_matrix(node: ast.expr) -> bool:
    return isinstance(node, ast.List) and any(isinstance(item, ast.List) for item in node.elts)


def convert(node: ast.expr, text: str, functions: Collection[str] = FUNCTIONS) -> Expression:
    """Convert a syntax tree, refusing all but numbers, names, arithmetic, lists and calls of `functions`."""

    def each(*nodes: ast.expr) -> tuple[Expression, ...]:
        return tuple(convert(item, text, functions) for item in nodes)

    match node:
        case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
            return number(value)
        case ast.Name(id=name):
            return number(CONSTANTS[name]) if name in CONSTANTS else Expression("name", name.strip("`"))
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=label) | ast.Name(id=label)):
            return Expression("name", f"{name}[{str(label).strip('`')}]")
        case ast.BinOp(left=left, op=op, right=right) if type(op).__name__ in _OPERATORS:
            return Expression("operator", type(op).__name__, each(left, right))
        case ast.UnaryOp(op=op, operand=operand) if type(op).__name__ in _OPERATORS:
            return Expression("operator", type(op).__name__, each(operand))
        case ast.List(elts=items) if items and not any(map(_is_matrix, items)):
            return Expression("list", None, each(*items))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
            if name not in functions:
                raise SpecError(f"{shorten(text)} calls {name!r}, which is not allowed. {suggest(name, functions)}")
            if name in FUNCTIONS and len(args) != 1:
                raise SpecError(f"In {shorten(text)}, {name} takes one argument.")
            return Expression("call", name, each(*args))
    raise SpecError(
        f"{shorten(text)} holds {shorten(ast.unparse(node))}, which is not allowed. "
        "Use numbers, names, + - * / ** and lists."
    )
