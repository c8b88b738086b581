"""The allow-list for what a formula may compute from columns, such as ``log(x)`` or ``bs(x, df=4)``."""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic
from modinf_pymc._spec.expression import Expression, convert, number
from modinf_pymc._spec.syntax import Token, parse_tokens, shorten
from modinf_pymc.errors import SpecError, suggest

MAX_DEGREE = 100  # for a polynomial's degree and a spline's degrees of freedom

ROW_FUNCTIONS = ("abs", "cos", "exp", "expm1", "log", "log10", "log1p", "log2", "sin", "sqrt", "tan", "tanh")
_BOUNDS = ("lower_bound", "upper_bound")
_CUBIC = ("df", "knots", *_BOUNDS, "constraints")
# Transforms that learn from the training rows, and their options in order.
SCALINGS = {"center": (), "scale": ("center", "scale", "ddof"), "standardize": ("center", "rescale", "ddof")}
SPLINES = {
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS),
    "cr": _CUBIC,
    "cs": _CUBIC,
    "cc": _CUBIC,
    "ns": ("df", "knots"),
}
BASES = {"poly": ("degree", "raw")} | SPLINES
CATEGORY = ("C", "factor", "as.factor")
CALENDAR = ("weekday", "month", "year")  # the categories of a date
DATE_FUNCTIONS = ("days", *CALENDAR)
_CODINGS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_CONTRASTS = {name: name for name in _CODINGS} | {f"contr.{name.lower()}": name for name in _CODINGS}
_WORDS = {"True": True, "False": False, "None": None}
# NumPy's names for the operators.
_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_SIGNS = {ast.USub: "negative", ast.UAdd: "asarray"}
COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


@dataclass(frozen=True, eq=False)
class Transform:
    """One call of a function that learns from the training rows."""

    name: str
    text: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Contrast:
    """How a category is coded, with the arguments as they were written."""

    name: str = "Treatment"
    arguments: tuple[Any, ...] = ()

    @property
    def options(self) -> tuple[Any, ...]:
        """The arguments that it can use: a reference level, scores, or formulaic's switches."""
        usable = {"Treatment": object, "Poly": list, "Helmert": bool, "Diff": bool}.get(self.name, ())
        return self.arguments if all(isinstance(argument, usable) for argument in self.arguments) else ()


@dataclass(frozen=True)
class Factor:
    """A column, or a checked computation on columns.

    In `tree`, a ``call`` names a NumPy function, and a ``transform`` holds a `Transform`. A bare column has no tree.
    """

    text: str
    columns: tuple[str, ...]
    tree: Expression | None = field(default=None, compare=False)
    width: int = field(default=1, compare=False)  # about how many columns it expands to, unless it is a category
    is_category: bool = field(default=False, compare=False)  # written with C(...), or one of `CALENDAR`
    levels: tuple[Any, ...] | None = field(default=None, compare=False)
    contrast: Contrast = field(default=Contrast(), compare=False)
    notes: Diagnostics = field(default=(), compare=False)  # where it may not mean what it seems to

    @property
    def transforms(self) -> list[Expression]:
        """The nodes that learn from the training rows, the outer ones first."""
        nodes = [self.tree] if self.tree else []
        for node in nodes:
            nodes.extend(node.args)
        return [node for node in nodes if node.kind == "transform"]

    @property
    def learns(self) -> bool:
        """Whether its numbers, and not only its levels, depend on the training rows."""
        return any(node.value.name not in CALENDAR for node in self.transforms)


class _Checker:
    """Converts a syntax tree to a tree of our own, and refuses all that is not allowed."""

    def __init__(self, formula: str, pi: tuple[str, ...] = ("np.pi",)) -> None:
        self.formula = formula
        self.pi = pi  # the names that mean that number
        self.columns: dict[str, None] = {}
        self.width = 1
        self.levels: tuple[Any, ...] | None = None
        self.contrast = Contrast()
        self.notes: list[Diagnostic] = []

    def refuse(self, node: ast.AST, advice: str = "") -> NoReturn:
        raise SpecError(
            f"The formula {shorten(self.formula)} holds {shorten(ast.unparse(node))}, which is not allowed. {advice}"
        )

    def column(self, node: ast.Name) -> Expression:
        name = node.id.strip("`")
        self.columns[name] = None
        return Expression("name", name)

    def constant(self, node: ast.expr) -> float:
        """Compute arithmetic on numbers in floats, so that a tower of powers overflows at once."""
        if any(isinstance(item, ast.List) for item in ast.walk(node)):
            self.refuse(node, "A list is not a number.")
        with np.errstate(all="ignore"):
            value = convert(node, self.formula).evaluate({})
        if not abs(value) < 1e300:
            self.refuse(node, "It is not a finite number.")
        return float(value)

    def literal(self, node: ast.expr, nested: bool = False) -> Any:
        match node:
            case ast.Name(id=word) if word in _WORDS:
                return _WORDS[word]
            case ast.Constant(value=str() as word):
                return word
            case ast.Constant(value=int() | float()) | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                self.constant(node)
                return ast.literal_eval(node)
            case ast.List(elts=items) | ast.Tuple(elts=items) if not nested:
                return [self.literal(item, nested=True) for item in items]
        return self.refuse(node, "An option must be a number, text, True, False or a list of them.")

    def options(self, call: ast.Call, allowed: tuple[str, ...]) -> dict[str, ast.expr]:
        options = dict(zip(allowed, call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
        if not call.args or len(options) != len(call.args) - 1 + len(call.keywords) or options.keys() - set(allowed):
            self.refuse(call, f"It takes a column, and then: {', '.join(allowed) or 'nothing'}.")
        return options

    def category(self, call: ast.Call) -> Expression:
        options = self.options(call, ("contrasts", "levels"))
        if "contrasts" in options:
            self.contrast = self.coding(options["contrasts"], call)
        if "levels" in options:
            levels = self.literal(options["levels"])
            if not isinstance(levels, list) or None in levels or len(set(levels)) < len(levels):
                self.refuse(call, "levels must be a list that names each level once.")
            self.levels = tuple(levels)
        match call.args[0]:
            case ast.Name() as column:
                return self.column(column)
            case ast.Call(func=ast.Name(id=name)) as inner if name in CALENDAR:
                return self.date(inner, name)
        return self.refuse(call, f"C takes a column's name, or one of {', '.join(CALENDAR)} of a column.")

    def coding(self, node: ast.expr, call: ast.Call) -> Contrast:
        match node:
            case ast.Name(id=name) if name in _CONTRASTS:
                return Contrast(_CONTRASTS[name])
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in _CONTRASTS:
                if any(item.arg not in ("base", "reference") for item in keywords):
                    self.refuse(call, "A contrast takes its reference level alone.")
                values = [*args, *(item.value for item in keywords)]
                contrast = Contrast(_CONTRASTS[name], tuple(map(self.literal, values)))
                if contrast.options != contrast.arguments:
                    self.notes.append(diagnostic("ignored_reference", term=ast.unparse(call), contrast=name))
                return contrast
        return self.refuse(call, f"The contrasts are: {', '.join(_CONTRASTS)}.")

    def date(self, call: ast.Call, name: str) -> Expression:
        options = {key: self.literal(value) for key, value in self.options(call, ("format",)).items()}
        if not isinstance(call.args[0], ast.Name):
            self.refuse(call, f"{name} takes a column's name.")
        # Without a year, a date would be taken to lie in 1900.
        needed = "%[mbB]" if name == "month" else "%[YyG]"
        if options and not re.search(needed, str(options["format"])):
            self.refuse(call, "Its format must spell out the date, as '%d/%m/%Y' does.")
        return Expression("transform", Transform(name, ast.unparse(call), options), (self.column(call.args[0]),))

    def transform(self, call: ast.Call, name: str) -> Expression:
        written = self.options(call, (SCALINGS | BASES)[name])
        options, text = {key: self.literal(value) for key, value in written.items()}, ast.unparse(call)
        sizes = {key: options[key] for key in ("degree", "df") if options.get(key) is not None}
        if any(isinstance(size, bool) or size not in range(MAX_DEGREE + 1) for size in sizes.values()):
            self.refuse(call, f"Its degree or df must be a whole number, and the limit is {MAX_DEGREE}.")
        options |= {key: int(size) for key, size in sizes.items()}
        if name == "ns" and not options.get("knots") and sizes.get("df", 0) < 2:
            self.refuse(call, "ns needs knots, or a df of 2 or more. With 1 it is the column itself.")
        self.width = max(self.width, int(max(sizes.values(), default=1)))
        if options.get("knots") is not None:
            self.knots(call, name, options["knots"])
        for key in ("raw", "include_intercept"):
            if isinstance(options.get(key), str):
                self.notes.append(diagnostic("quoted_option", term=text, option=key, value=bool(options[key])))
        return Expression("transform", Transform(name, text, options), (self.numeric(call.args[0]),))

    def knots(self, call: ast.Call, name: str, knots: Any) -> None:
        if not isinstance(knots, list) and name != "bs":
            knots = [knots]
        if not isinstance(knots, list) or not all(isinstance(knot, int | float) for knot in knots):
            self.refuse(call, "knots must be a list of numbers.")
        self.width += len(knots)
        if name != "bs" and len(set(knots)) < len(knots):
            self.notes.append(diagnostic("repeated_knot", term=ast.unparse(call)))

    def numeric(self, node: ast.expr, outermost: bool = False) -> Expression:
        has_names = any(isinstance(item, ast.Name) for item in ast.walk(node))
        match node:
            case ast.Constant(value=int() | float()) | ast.BinOp() if not has_names:
                return number(self.constant(node))
            case ast.Name(id=name) if name in self.pi:
                return number(math.pi)
            case ast.Name():
                return self.column(node)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return Expression("call", _ARITHMETIC[type(op)], (self.numeric(left), self.numeric(right)))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _SIGNS:
                return Expression("call", _SIGNS[type(op)], (self.numeric(operand),))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if has_names:
                return Expression("call", COMPARISONS[type(op)], (self.numeric(left), self.numeric(right)))
            case ast.Call(func=ast.Name(id=name)):
                return self.call(node, name, outermost)
        return self.refuse(node, "Use columns, numbers, + - * / **, comparisons and the listed functions.")

    def call(self, node: ast.Call, name: str, outermost: bool) -> Expression:
        function = name.removeprefix("np.")
        if name in (*BASES, *CALENDAR, *CATEGORY) and not outermost:
            self.refuse(node, f"{name}(...) cannot stand inside another function.")
        if name == "offset":
            self.refuse(node, "An offset is added on its own, as in y ~ x + offset(e).")
        if name in CATEGORY:
            return self.category(node)
        if name in DATE_FUNCTIONS:
            return self.date(node, name)
        if name in SCALINGS | BASES:
            return self.transform(node, name)
        if name == "I" or function in ROW_FUNCTIONS:
            self.options(node, ())
            inner = self.numeric(node.args[0])
            if name == "I":
                return Expression("call", "multiply", (inner, number(1)))
            return Expression("call", function, (inner,))
        if function in ("mean", "std", "sd", "median", "min", "max", "sum"):
            self.refuse(node, "It would be computed afresh on new data. Use center(x) or scale(x).")
        return self.refuse(
            node, suggest(name, ["C", "I", "offset", *SCALINGS, *BASES, *DATE_FUNCTIONS, *ROW_FUNCTIONS])
        )


def parse_factor(tokens: list[Token], formula: str, *, has_pi: bool = False) -> Factor:
    """Check one call against the allow-list. Beside a column, ``pi`` is that number, unless the data `has_pi`."""
    syntax, checker = parse_tokens(tokens, formula, "formula"), _Checker(formula)
    tree = checker.numeric(syntax, outermost=True)
    if "pi" in checker.columns and len(checker.columns) > 1 and not has_pi:
        checker = _Checker(formula, ("np.pi", "pi"))
        tree = checker.numeric(syntax, outermost=True)
    if not checker.columns:
        checker.refuse(syntax, "It names no column.")
    return Factor(
        ast.unparse(syntax),
        tuple(checker.columns),
        tree,
        width=checker.width,
        is_category=tokens[0][1] in (*CATEGORY, *CALENDAR),
        levels=checker.levels,
        contrast=checker.contrast,
        notes=tuple(checker.notes),
    )
