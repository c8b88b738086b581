"""The allow-list for what a formula may compute from columns, such as ``log(x)`` or ``bs(x, df=4)``."""

import ast
import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from modinf_pymc._spec.expression import convert
from modinf_pymc._spec.syntax import Token, parse_tokens, shorten
from modinf_pymc.errors import SpecError, suggest

MAX_DEGREE = 100  # for a polynomial's degree and a spline's degrees of freedom

ROW_FUNCTIONS = ("abs", "cos", "exp", "expm1", "log", "log10", "log1p", "log2", "sin", "sqrt", "tan", "tanh")
_BOUNDS = ("lower_bound", "upper_bound")
_CUBIC = ("df", "knots", *_BOUNDS, "constraints")
# Transforms that learn from the training rows, and their options in order.
SCALINGS = {"center": (), "scale": ("center", "scale", "ddof"), "standardize": ("center", "rescale", "ddof")}
BASES = {
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS),
    "cr": _CUBIC,
    "cs": _CUBIC,
    "cc": _CUBIC,
}
_CODINGS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_CONTRASTS = (*_CODINGS, *(f"contr.{name.lower()}" for name in _CODINGS))
_WORDS = {"True": True, "False": False, "None": None}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)


@dataclass(frozen=True)
class Factor:
    """A column, or a checked computation on columns. `text` is the name that formulaic gives it."""

    text: str
    columns: tuple[str, ...]
    tree: ast.expr | None = field(default=None, compare=False)  # None for a bare column
    width: int = field(default=1, compare=False)  # the most columns that it expands to, unless it is a category
    learns: bool = field(default=False, compare=False)
    is_category: bool = field(default=False, compare=False)  # written with C(...)
    levels: tuple[Any, ...] | None = field(default=None, compare=False)

    def code(self, aliases: Mapping[str, str]) -> str:
        """Write it for formulaic, from the checked tree, with an alias of ours for each column."""
        if self.tree is None:
            return aliases[self.columns[0]]
        tree = copy.deepcopy(self.tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and hasattr(node, "column"):
                node.id = aliases[node.column]
        return ast.unparse(tree)


class _Checker:
    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.columns: dict[str, None] = {}
        self.width = 1
        self.learns = False
        self.levels: tuple[Any, ...] | None = None

    def refuse(self, node: ast.AST, advice: str = "") -> NoReturn:
        raise SpecError(
            f"The formula {shorten(self.formula)} holds {shorten(ast.unparse(node))}, which is not allowed. {advice}"
        )

    def column(self, node: ast.Name) -> None:
        name = node.id.strip("`")
        setattr(node, "column", name)  # noqa: B010
        self.columns[name] = None

    def constant(self, node: ast.expr) -> float:
        """Compute arithmetic on numbers in floats, so that a tower of powers overflows at once."""
        with np.errstate(all="ignore"):
            value = convert(node, self.formula).evaluate({})
        if np.ndim(value) or not abs(value) < 1e300:
            self.refuse(node, "It is not a finite number.")
        return float(value)

    def literal(self, node: ast.expr, nested: bool = False) -> Any:
        match node:
            case ast.Name(id=word) if word in _WORDS:
                return _WORDS[word]
            case ast.Constant(value=str() as word):
                return word
            case ast.Constant(value=int() | float()) | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return self.constant(node)
            case ast.List(elts=items) | ast.Tuple(elts=items) if not nested:
                return [self.literal(item, nested=True) for item in items]
        return self.refuse(node, "An option must be a number, text, True, False or a list of them.")

    def options(self, call: ast.Call, allowed: tuple[str, ...]) -> dict[str, ast.expr]:
        options = dict(zip(allowed, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
        if not call.args or len(options) != len(call.args) - 1 + len(call.keywords) or options.keys() - set(allowed):
            self.refuse(call, f"It takes a column, and then: {', '.join(allowed) or 'nothing'}.")
        return options

    def category(self, call: ast.Call) -> None:
        options = self.options(call, ("contrasts", "levels"))
        if not isinstance(call.args[0], ast.Name):
            self.refuse(call, "C takes a column's name.")
        self.column(call.args[0])
        match options.get("contrasts"):
            case None:
                pass
            case ast.Name(id=name) if name in _CONTRASTS:
                pass
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in _CONTRASTS:
                if any(item.arg not in ("base", "reference") for item in keywords):
                    self.refuse(call, "A contrast takes its reference level alone.")
                for value in [*args, *(item.value for item in keywords)]:
                    self.literal(value)
            case _:
                self.refuse(call, f"The contrasts are: {', '.join(_CONTRASTS)}.")
        if "levels" in options:
            levels = self.literal(options["levels"])
            if not isinstance(levels, list):
                self.refuse(call, "levels must be a list.")
            self.levels = tuple(levels)

    def transform(self, call: ast.Call, allowed: tuple[str, ...]) -> None:
        options = {key: self.literal(value) for key, value in self.options(call, allowed).items()}
        sizes = [options[key] for key in ("degree", "df") if options.get(key) is not None]
        if any(
            not isinstance(size, float) or size != math.floor(size) or not 0 <= size <= MAX_DEGREE for size in sizes
        ):
            self.refuse(call, f"Its degree or df must be a whole number, and the limit is {MAX_DEGREE}.")
        knots = options.get("knots")
        self.width = max(self.width, int(max(sizes, default=1)) + (len(knots) + 3 if isinstance(knots, list) else 0))
        self.learns = True
        self.numeric(call.args[0])

    def numeric(self, node: ast.expr, outermost: bool = False) -> None:
        match node:
            case ast.Constant(value=int() | float()):
                self.constant(node)
            case ast.Name(id="np.pi"):
                pass
            case ast.Name():
                self.column(node)
            case ast.BinOp(left=left, op=op, right=right) if isinstance(op, _ARITHMETIC):
                self.numeric(left)
                self.numeric(right)
                if not any(isinstance(item, ast.Name) for item in ast.walk(node)):
                    self.constant(node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
                self.numeric(operand)
            case ast.Compare(left=left, comparators=[right]) if any(isinstance(n, ast.Name) for n in ast.walk(node)):
                self.numeric(left)
                self.numeric(right)
            case ast.Call(func=ast.Name(id=name)):
                self.call(node, name, outermost)
            case _:
                self.refuse(node, "Use columns, numbers, + - * / **, comparisons and the listed functions.")

    def call(self, node: ast.Call, name: str, outermost: bool) -> None:
        if name in SCALINGS or (name in BASES and outermost):
            self.transform(node, (SCALINGS | BASES)[name])
        elif name == "I" or name.removeprefix("np.") in ROW_FUNCTIONS:
            self.options(node, ())
            self.numeric(node.args[0])
        elif name in BASES or name in ("C", "offset"):
            self.refuse(node, f"{name}(...) cannot stand inside another function.")
        elif name.removeprefix("np.") in ("mean", "std", "sd", "median", "min", "max", "sum"):
            self.refuse(node, "It would be computed afresh on new data. Use center(x) or scale(x).")
        else:
            self.refuse(node, suggest(name, ["C", "I", "offset", *SCALINGS, *BASES, *ROW_FUNCTIONS]))


def parse_factor(tokens: list[Token], formula: str) -> Factor:
    """Check one call against the allow-list."""
    tree = parse_tokens(tokens, formula, "formula")
    checker = _Checker(formula)
    is_category = tokens[0][1] == "C"
    if is_category and isinstance(tree, ast.Call):
        checker.category(tree)
    else:
        checker.numeric(tree, outermost=True)
    if not checker.columns:
        checker.refuse(tree, "It names no column.")
    text = ast.unparse(tree)
    return Factor(text, tuple(checker.columns), tree, checker.width, checker.learns, is_category, checker.levels)
