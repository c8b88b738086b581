"""Parse formulas into responses and the terms of their predictors. formulaic never sees the user's text."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn

from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic
from modinf_pymc._spec.calls import Call, CurveReader
from modinf_pymc._spec.factor import COMPARISONS, Factor, parse_factor
from modinf_pymc._spec.syntax import Token, parse_tokens, shorten, tokenize
from modinf_pymc._terms import Term, all_terms
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc._terms.groups import GroupTerm
from modinf_pymc._terms.offset import OffsetTerm
from modinf_pymc.errors import SpecError

MAX_TERMS = 1000
DOT = Factor(".", ())  # stands for the other columns, until there is data
TRANSFORMS = ("log", "log2", "log10", "log1p", "sqrt", "logit")


@dataclass(frozen=True)
class Response:
    """A left side. `kind` is ``plain``, ``censored`` (time, event), ``interval`` (low, high) or ``columns``."""

    columns: tuple[str, ...]
    kind: str = "plain"
    transform: str | None = None
    bounds: tuple[str, ...] = ()  # the columns that only truncate it
    event: tuple[str, Any] | None = None  # the comparison that marks an event: NumPy's name for it, and its right side
    is_binary: bool = False  # whether words such as yes and no stand for 1 and 0

    @property
    def has_failures(self) -> bool:
        """Whether it is R's ``cbind(successes, failures)``."""
        return self.kind == "plain" and len(self.columns) == 2

    @property
    def name(self) -> str:
        """What results call it."""
        return f"({', '.join(self.columns)})" if self.kind == "columns" else self.columns[0]


@dataclass(frozen=True)
class RightSide:
    """All that a predictor adds up."""

    fixed: FixedTerm
    offset: OffsetTerm
    further: tuple[Term, ...] = ()
    squared: tuple[Factor, ...] = ()  # the factors that it multiplies by themselves, to no effect
    notes: Diagnostics = ()  # on other parts that have no effect
    implied: tuple[Interaction, ...] = ()  # the fixed effects that other terms have brought in

    @property
    def summands(self) -> tuple[Term, ...]:
        """Every term."""
        return self.fixed, self.offset, *self.further

    @property
    def terms(self) -> tuple[Interaction, ...]:
        """The intercept, columns and interactions that have fixed effects."""
        return self.fixed.terms

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        """The group terms."""
        return tuple(term for term in self.further if isinstance(term, GroupTerm))

    @property
    def others(self) -> tuple[Term, ...]:
        """The terms that are not fixed effects, offsets or group effects, and so need not be linear."""
        return tuple(term for term in self.further if not isinstance(term, GroupTerm))

    @property
    def factor_columns(self) -> list[str]:
        """The columns that its terms compute with."""
        return [name for own in self.summands for term in own.terms for factor in term for name in factor.columns]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys([*self.factor_columns, *(name for term in self.further for name in term.by)]))


class Parser:
    """Recursive descent, with R's precedence: powers, then ``:``, then ``*`` and ``/``, then ``+`` and ``-``."""

    def __init__(self, tokens: list[Token], text: str, *, has_pi: bool) -> None:
        self.tokens, self.text, self.position = tokens, text, 0
        self.has_pi = has_pi
        self.found: list[Term] = []
        self.squared: dict[Factor, None] = {}
        self.notes: list[Diagnostic] = []

    def fail(self, problem: str) -> NoReturn:
        raise SpecError(f"The formula {shorten(self.text)} {problem}")

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead][1] if self.position + ahead < len(self.tokens) else ""

    def accept(self, *words: str) -> str:
        word = self.peek()
        if word not in words:
            return ""
        self.position += 1
        return word

    def unexpected(self) -> NoReturn:
        if not self.peek():
            self.fail("ends where a term should follow.")
        self.fail(
            f"has {self.peek()!r} where it cannot stand. Join terms with +, put arithmetic inside I(...), "
            "and put a name with spaces in backticks."
        )

    def bracket(self, start: int) -> tuple[int, int | None]:
        """Find the end of the bracket that opens at `start`, and a bar that stands directly in it."""
        depth, bar = 0, None
        for index in range(start, len(self.tokens)):
            word = self.tokens[index][1]
            depth += (word in ("(", "[")) - (word in (")", "]"))
            if depth == 1 and word in ("|", "||"):
                bar = index
            if depth == 0:
                return index, bar
        return self.fail("has brackets that do not match.")

    def unique(self, terms: Iterable[Interaction]) -> list[Interaction]:
        found: dict[frozenset[Factor], Interaction] = {}
        for term in terms:
            found.setdefault(frozenset(term), term)
            if len(found) > MAX_TERMS:
                self.fail(f"expands past the limit of {MAX_TERMS} terms.")
        return list(found.values())

    def cross(self, left: list[Interaction], right: list[Interaction]) -> list[Interaction]:
        if len(left) * len(right) > 20 * MAX_TERMS:
            self.fail(f"expands past the limit of {MAX_TERMS} terms.")
        return self.unique(tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def written_cross(self, left: list[Interaction], right: list[Interaction]) -> list[Interaction]:
        """Cross terms as the formula asks, and remember any factor that is on both sides."""
        on_left = {factor for term in left for factor in term}
        self.squared |= {factor: None for term in right for factor in term if factor in on_left and len(term) == 1}
        return self.cross(left, right)

    def right_side(self) -> RightSide:
        terms = self.sum([()], outermost=True)
        if self.peek():
            self.unexpected()
        return self._with_found(terms)

    def curve_side(self, names: tuple[str, ...]) -> RightSide:
        """Read arithmetic in the parameters `names`, to which terms such as ``(1 | g)`` may be added."""
        arithmetic: list[Token] = []
        while self.peek():
            start = self.position
            if (self.accept("+") or not start) and self.own_term():
                if self.peek() not in ("", "+"):
                    self.unexpected()
                continue
            self.position = (self.bracket(start)[0] if self.tokens[start][1] == "(" else start) + 1
            arithmetic += self.tokens[start : self.position]
        reader = CurveReader(self.text, names, self.factor, has_pi=self.has_pi)
        self.found.insert(0, reader.term(parse_tokens(arithmetic, self.text, "formula")))
        return self._with_found([])

    def _with_found(self, terms: list[Interaction]) -> RightSide:
        implied = tuple(dict.fromkeys(term for own in self.found for term in own.implied(terms)))
        fixed = FixedTerm(tuple(sorted([*terms, *implied], key=len)))
        offset = OffsetTerm(tuple(own.terms[0] for own in self.found if isinstance(own, OffsetTerm)))
        further = tuple(own for own in self.found if not isinstance(own, OffsetTerm))
        return RightSide(fixed, offset, further, tuple(self.squared), tuple(self.notes), implied)

    def sum(self, terms: list[Interaction], outermost: bool = False) -> list[Interaction]:
        sign, in_brackets = self.accept("+", "-") or "+", not terms  # elsewhere a sum starts with the intercept
        while sign:
            if in_brackets and (sign, self.peek()) in (("+", "0"), ("-", "1")):  # In R these do drop it.
                self.notes.append(diagnostic("intercept_in_brackets"))
            if not (outermost and sign == "+" and self.own_term()):
                terms = self.summand(terms, adds=sign == "+")
            sign = self.accept("+", "-")
        return terms

    def summand(self, terms: list[Interaction], adds: bool) -> list[Interaction]:
        """Add what comes next to `terms`, or take it from them."""
        new: list[Interaction] = [()]
        if self.accept("0"):
            adds = not adds
        elif not self.accept("1"):
            new = self.product()
        if adds:
            return self.unique(terms + new)
        removed = {frozenset(term) for term in new}
        kept = [term for term in terms if frozenset(term) not in removed]
        if len(kept) == len(terms) and new != [()]:
            self.notes.append(diagnostic("absent_term", terms=" + ".join(map(term_name, new))))
        return kept

    def own_term(self) -> bool:
        """Let each kind of term read what comes next, and tell whether one did."""
        for kind in all_terms():
            if found := kind.read(self):
                self.found.extend(found)
                return True
        return False

    def argument_of(self, call: str) -> Factor | None:
        """Read ``call(x)`` if it comes next, and give its argument as the factor ``I(x)``."""
        if (self.peek(), self.peek(1)) != (call, "("):
            return None
        start = self.position + 1
        self.position = self.bracket(start)[0] + 1
        return parse_factor([("name", "I"), *self.tokens[start : self.position]], self.text, has_pi=self.has_pi)

    def call_of(self, name: str, options: tuple[str, ...]) -> Call | None:
        """Read ``name(x, option=...)`` if it comes next."""
        if (self.peek(), self.peek(1)) != (name, "("):
            return None
        start = self.position
        self.position = self.bracket(start + 1)[0] + 1
        node = parse_tokens(self.tokens[start : self.position], self.text, "formula")
        assert isinstance(node, ast.Call)
        if len(node.args) != 1 or any(item.arg not in options for item in node.keywords):
            self.fail(f"has {ast.unparse(node)}, but {name} takes one column, and by name: {', '.join(options)}.")
        return Call(node, self.text)

    def factor(self, text: str) -> Factor:
        """Check a call that is written out."""
        return parse_factor(tokenize(text, "formula"), self.text, has_pi=self.has_pi)

    def product(self) -> list[Interaction]:
        terms = self.interaction()
        while sign := self.accept("*", "/"):
            right = self.interaction()
            if sign == "*":
                terms = self.unique(terms + right + self.written_cross(terms, right))
            else:
                terms = self.unique(terms + self.written_cross([tuple(f for term in terms for f in term)], right))
        return terms

    def interaction(self) -> list[Interaction]:
        terms = self.power()
        while self.accept(":"):
            terms = self.written_cross(terms, self.power())
        return terms

    def power(self) -> list[Interaction]:
        base = terms = self.atom()
        if self.accept("**", "^"):
            if len(base) == 1 and base != [(DOT,)]:
                name = term_name(base[0])
                self.fail(f"raises {name} to a power, which in a formula does nothing. Write I({name} ** 2) for that.")
            if len(others := [term for term in base if term]) == 1:
                self.squared |= dict.fromkeys(others[0])
            for _ in range(int(self.accept(*"123456789") or self.fail("needs a power from 1 to 9.")) - 1):
                terms = self.unique(terms + self.cross(terms, base))
        return terms

    def atom(self) -> list[Interaction]:
        start = self.position
        if self.accept("("):
            if self.bracket(start)[1]:
                self.fail("has a group term inside another term. Add it on its own, as in y ~ x + (1 | g).")
            terms = self.sum([])
            if not self.accept(")") or not terms:
                self.unexpected()
            return terms
        if self.accept("."):
            return [(DOT,)]
        kind = self.tokens[start][0] if self.peek() else ""
        if kind not in ("name", "quoted"):
            self.unexpected()
        if self.peek(1) == "(":
            self.position = self.bracket(start + 1)[0] + 1
            if self.tokens[start][1] in (kind.call for kind in all_terms() if not kind.is_single):
                self.fail(f"has {self.tokens[start][1]}(...) inside another term. Add it on its own, and use its by=.")
            return [(parse_factor(self.tokens[start : self.position], self.text, has_pi=self.has_pi),)]
        self.position += 1
        name = self.tokens[start][1].strip("`")
        return [(Factor(name, (name,)),)]


def _event(node: ast.expr) -> tuple[ast.expr, tuple[str, Any] | None]:
    """Take a condition such as ``status == 2`` apart."""
    match node:
        case ast.Compare(left=column, ops=[op], comparators=[ast.Constant(value=int() | float() as value)]):
            return column, (COMPARISONS[type(op)], value)
        case ast.Compare(
            left=column, ops=[ast.Eq() | ast.NotEq() as op], comparators=[ast.Constant(value=str() as word)]
        ):
            return column, (COMPARISONS[type(op)], word)
    return node, None


def _response(node: ast.expr, text: str) -> Response:
    match node:
        case ast.Name(id=name):
            return Response((name.strip("`"),))
        case ast.Call(func=ast.Name(id="columns" | "cbind" as function), args=entries, keywords=[]):
            names = tuple(entry.id.strip("`") for entry in entries if isinstance(entry, ast.Name))
            if entries and len(set(names)) == len(entries):
                return Response(names, "plain" if function == "cbind" and len(names) == 2 else "columns")
        case ast.Call(func=ast.Name(id=function), args=[inner], keywords=[]):
            response, function = _response(inner, text), function.removeprefix("np.")
            if (
                function in TRANSFORMS
                and response.transform is None
                and response.kind != "columns"
                and not response.has_failures
            ):
                return replace(response, transform=function)
        case ast.Call(func=ast.Name(id="censored" | "Surv" | "interval" as kind), args=[first, second], keywords=[]):
            second, event = (second, None) if kind == "interval" else _event(second)
            a, b = _response(first, text), _response(second, text)
            if (
                a.kind == b.kind == "plain"
                and len(a.columns + b.columns) == 2
                and b.transform == (a.transform if kind == "interval" else None)
            ):
                return Response(a.columns + b.columns, kind.replace("Surv", "censored"), a.transform, event=event)
    raise SpecError(
        f"The left side of the formula {shorten(text)} is not allowed. Write a column, censored(time, event), "
        f"interval(low, high), columns(a, b) of different columns, or one of {', '.join(TRANSFORMS)} of a column."
    )


@lru_cache(maxsize=256)
def parse_formula(
    text: str, nonlinear: tuple[str, ...] = (), has_pi: bool = False
) -> tuple[Response, RightSide | None]:
    """Parse one formula. Its right side is None where it has no ``~``, and a curve in any `nonlinear` parameters."""
    if text.strip() and not set(text) & set("~`()\n") and len(text) < 1000:
        return Response((text.strip(),)), None  # a column's name alone needs no backticks
    tokens = tokenize(text, "formula")
    tildes = [index for index, token in enumerate(tokens) if token == ("sign", "~")]
    split = tildes[0] if tildes else len(tokens)
    if len(tildes) > 1 or split == 0:
        raise SpecError(f"The formula {shorten(text)} must be a response, then at most one ~ and its terms.")
    if split > 1 and all(kind == "name" for kind, _ in tokens[:split]):
        raise SpecError(f"In the formula {shorten(text)}, put the name with spaces in backticks, as in `my column`.")
    response = _response(parse_tokens(tokens[:split], text, "formula"), text)
    if not tildes:
        return response, None
    parser = Parser(tokens[split + 1 :], text, has_pi=has_pi)
    return response, parser.curve_side(nonlinear) if nonlinear else parser.right_side()
