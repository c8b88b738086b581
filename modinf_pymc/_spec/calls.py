"""The parts of a formula that are no sum of columns: a term's call with its options, and a curve's arithmetic."""

import ast
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from modinf_pymc._spec.expression import Expression, convert, number
from modinf_pymc._spec.factor import Factor
from modinf_pymc._spec.syntax import shorten
from modinf_pymc._terms.curve import FUNCTIONS, Curve, CurveTerm
from modinf_pymc.errors import SpecError, suggest

_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


@dataclass(frozen=True)
class Call:
    """A call such as ``s(x, k=20)``, whose options have been found to be among those allowed."""

    node: ast.Call
    formula: str

    @property
    def text(self) -> str:
        """The whole call."""
        return ast.unparse(self.node)

    @property
    def argument(self) -> str:
        """The text of its first argument."""
        return self.written(None)

    def _refuse(self, option: str | None, need: str) -> NoReturn:
        raise SpecError(
            f"The formula {shorten(self.formula)} has {self.text}, whose {option or 'argument'} must be {need}."
        )

    def _given(self, option: str | None) -> ast.expr | None:
        return {None: self.node.args[0], **{item.arg: item.value for item in self.node.keywords}}.get(option)

    def written(self, option: str | None) -> str:
        """Give an option's text."""
        return ast.unparse(self._given(option) or ast.Name(""))

    def column(self, option: str | None) -> str | None:
        """Give an option that names a column."""
        given = self._given(option)
        if given is not None and not isinstance(given, ast.Name):
            self._refuse(option, "the name of a column")
        return None if given is None else given.id.strip("`")

    def _constant(self, option: str, node: ast.expr) -> float:
        expression = convert(node, self.formula)
        if expression.names or not np.isfinite(value := expression.evaluate({})).all() or np.ndim(value):
            self._refuse(option, "made of finite numbers")
        return float(value)

    def number(self, option: str) -> float | None:
        """Give an option that is a number."""
        given = self._given(option)
        return None if given is None else self._constant(option, given)

    def numbers(self, option: str) -> tuple[float, ...] | None:
        """Give an option that lists numbers."""
        given = self._given(option)
        items = given.elts if isinstance(given, ast.Tuple | ast.List) else [given]
        return None if given is None else tuple(self._constant(option, item) for item in items if item)


class CurveReader:
    """Reads arithmetic in the parameters `names`. `factor` checks a part that is computed from the columns alone."""

    def __init__(self, formula: str, names: Collection[str], factor: Callable[[str], Factor], *, has_pi: bool) -> None:
        self._formula, self._names, self._factor = formula, names, factor
        self._pi = ("np.pi",) if has_pi else ("np.pi", "pi")
        self._columns: dict[Factor, int] = {}

    def _column(self, node: ast.expr) -> Expression:
        factor = self._factor(f"I({ast.unparse(node)})")
        return Expression("name", self._columns.setdefault(factor, len(self._columns)))

    def _reads_parameter(self, node: ast.expr) -> bool:
        functions = [own.func for own in ast.walk(node) if isinstance(own, ast.Call)]
        names = (own for own in ast.walk(node) if isinstance(own, ast.Name) and own not in functions)
        return any(own.id.strip("`") in self._names for own in names)

    def _tree(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant():
                return convert(node, self._formula)
            case ast.Name(id=name) if name.strip("`") in self._names:
                return Expression("name", name.strip("`"))
            case ast.Name(id=name) if name in self._pi:
                return number(math.pi)
            case ast.BinOp(left=left, op=op, right=right) if isinstance(op, _OPERATORS):
                sides = self._tree(left), self._tree(right)
                is_power = isinstance(op, ast.Pow) and (sides[1].names or not float(sides[1].evaluate({})).is_integer())
                return (
                    Expression("call", "power", sides) if is_power else Expression("operator", type(op).__name__, sides)
                )
            case ast.UnaryOp(op=op, operand=operand):
                return Expression("operator", type(op).__name__, (self._tree(operand),))
            case ast.Call(func=ast.Name(id="I"), args=[argument], keywords=[]):
                return self._tree(argument)
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if (
                name.removeprefix("np.") in FUNCTIONS
            ):
                return Expression("call", name.removeprefix("np."), (self._tree(argument),))
        if not self._reads_parameter(node):
            return self._column(node)
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        raise SpecError(
            f"The formula {shorten(self._formula)} holds {shorten(ast.unparse(node))}, which a curve cannot. "
            f"A parameter takes + - * / ** and smooth functions. {suggest(called, FUNCTIONS)}"
        )

    def term(self, node: ast.expr) -> CurveTerm:
        """Give the curve."""
        tree = self._tree(node)
        if unused := [name for name in self._names if name not in tree.names]:
            raise SpecError(
                f"nonlinear names {unused[0]!r}, which the curve {shorten(ast.unparse(node))} does not read."
            )
        if not self._columns:
            raise SpecError(f"The curve {shorten(ast.unparse(node))} reads no column.")
        columns = tuple((factor,) for factor in self._columns)
        return CurveTerm(columns, curve=Curve(tree, tuple(self._names)), written=ast.unparse(node))
