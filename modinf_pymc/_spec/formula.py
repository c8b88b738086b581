"""Parse formulas into responses, terms, offsets and group terms. formulaic never sees the user's text."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic
from modinf_pymc._spec.factor import Factor, parse_factor
from modinf_pymc._spec.syntax import Token, parse_tokens, shorten, tokenize
from modinf_pymc.errors import SpecError

MAX_TERMS = 1000
TRANSFORMS = ("log", "log2", "log10", "log1p", "sqrt", "logit")

type Term = tuple[Factor, ...]  # an interaction of its factors; the intercept has none


def term_name(term: Term) -> str:
    """Name a term as formulaic does."""
    return ":".join(factor.text for factor in term) or "Intercept"


@dataclass(frozen=True)
class Response:
    """A left side. `kind` is ``plain``, ``censored`` (time, event), ``interval`` (low, high) or ``columns``."""

    columns: tuple[str, ...]
    kind: str = "plain"
    transform: str | None = None
    bounds: tuple[str, ...] = ()  # the columns that only truncate it

    @property
    def name(self) -> str:
        """What results call it."""
        return f"({', '.join(self.columns)})" if self.kind == "columns" else self.columns[0]


@dataclass(frozen=True)
class GroupTerm:
    """Effects that vary by the levels of `by`."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool

    @property
    def name(self) -> str:
        """The name of the grouping."""
        return ":".join(self.by)


@dataclass(frozen=True)
class RightSide:
    """All that a linear predictor adds up."""

    terms: tuple[Term, ...]
    written_offsets: tuple[Factor, ...] = ()
    groups: tuple[GroupTerm, ...] = ()
    squared: tuple[Factor, ...] = ()  # the factors that it multiplies by themselves, to no effect
    notes: Diagnostics = ()  # on other parts that have no effect

    @property
    def offsets(self) -> tuple[Factor, ...]:
        """The offsets. As in R, one that is written twice counts once."""
        distinct: dict[tuple[str, tuple[str, ...]], Factor] = {}
        for factor in self.written_offsets:
            distinct.setdefault((factor.text.replace("`", ""), factor.columns), factor)
        return tuple(distinct.values())

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads."""
        terms = [*self.terms, self.offsets, *(term for group in self.groups for term in group.terms)]
        names = [name for term in terms for factor in term for name in factor.columns]
        return tuple(dict.fromkeys([*names, *(name for group in self.groups for name in group.by)]))


class _Parser:
    """Recursive descent, with R's precedence: powers, then ``:``, then ``*`` and ``/``, then ``+`` and ``-``."""

    def __init__(self, tokens: list[Token], text: str) -> None:
        self.tokens, self.text, self.position = tokens, text, 0
        self.offsets: list[Factor] = []
        self.groups: list[GroupTerm] = []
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

    def unique(self, terms: Iterable[Term]) -> list[Term]:
        found: dict[frozenset[Factor], Term] = {}
        for term in terms:
            found.setdefault(frozenset(term), term)
            if len(found) > MAX_TERMS:
                self.fail(f"expands past the limit of {MAX_TERMS} terms.")
        return list(found.values())

    def cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        if len(left) * len(right) > 20 * MAX_TERMS:
            self.fail(f"expands past the limit of {MAX_TERMS} terms.")
        return self.unique(tuple(dict.fromkeys(a + b)) for a in left for b in right)

    def written_cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        """Cross terms as the formula asks, and remember any factor that is on both sides."""
        on_left = {factor for term in left for factor in term}
        self.squared |= {factor: None for term in right for factor in term if factor in on_left and len(term) == 1}
        return self.cross(left, right)

    def right_side(self) -> RightSide:
        terms = self.sum([()], outermost=True)
        if self.peek():
            self.unexpected()
        ordered = tuple(sorted(terms, key=len))
        return RightSide(ordered, tuple(self.offsets), tuple(self.groups), tuple(self.squared), tuple(self.notes))

    def sum(self, terms: list[Term], outermost: bool = False) -> list[Term]:
        sign, in_brackets = self.accept("+", "-") or "+", not terms  # elsewhere a sum starts with the intercept
        while sign:
            if in_brackets and (sign, self.peek()) in (("+", "0"), ("-", "1")):  # In R these do drop it.
                self.notes.append(diagnostic("intercept_in_brackets"))
            if not (outermost and sign == "+" and self.offset_or_group()):
                terms = self.summand(terms, adds=sign == "+")
            sign = self.accept("+", "-")
        return terms

    def summand(self, terms: list[Term], adds: bool) -> list[Term]:
        """Add what comes next to `terms`, or take it from them."""
        new: list[Term] = [()]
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

    def offset_or_group(self) -> bool:
        """Read an offset or a group term, and tell whether one came next."""
        start = self.position
        if (self.peek(), self.peek(1)) == ("offset", "("):
            self.position = self.bracket(start + 1)[0] + 1
            self.offsets.append(parse_factor([("name", "I"), *self.tokens[start + 1 : self.position]], self.text))
        elif self.peek() == "(" and self.bracket(start)[1]:
            self.groups.extend(self.group())
        return self.position > start

    def group(self) -> list[GroupTerm]:
        self.position += 1
        terms = self.sum([()])
        bar = self.accept("|", "||") or self.unexpected()
        groupings = self.product()
        if not self.accept(")") or not terms or any(factor.tree for term in groupings for factor in term):
            self.fail("has a group term that is not of the form (1 | g), (x | g) or (x || g), with g a column.")
        ordered = tuple(sorted(terms, key=len))
        return [GroupTerm(ordered, tuple(factor.text for factor in by), bar == "|") for by in groupings]

    def product(self) -> list[Term]:
        terms = self.interaction()
        while sign := self.accept("*", "/"):
            right = self.interaction()
            if sign == "*":
                terms = self.unique(terms + right + self.written_cross(terms, right))
            else:
                terms = self.unique(terms + self.written_cross([tuple(f for term in terms for f in term)], right))
        return terms

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.accept(":"):
            terms = self.written_cross(terms, self.power())
        return terms

    def power(self) -> list[Term]:
        base = terms = self.atom()
        if self.accept("**", "^"):
            if len(base) == 1:
                name = term_name(base[0])
                self.fail(f"raises {name} to a power, which in a formula does nothing. Write I({name} ** 2) for that.")
            if len(others := [term for term in base if term]) == 1:
                self.squared |= dict.fromkeys(others[0])
            for _ in range(int(self.accept(*"123456789") or self.fail("needs a power from 1 to 9.")) - 1):
                terms = self.unique(terms + self.cross(terms, base))
        return terms

    def atom(self) -> list[Term]:
        start = self.position
        if self.accept("("):
            if self.bracket(start)[1]:
                self.fail("has a group term inside another term. Add it on its own, as in y ~ x + (1 | g).")
            terms = self.sum([])
            if not self.accept(")") or not terms:
                self.unexpected()
            return terms
        kind = self.tokens[start][0] if self.peek() else ""
        if kind not in ("name", "quoted"):
            self.unexpected()
        if self.peek(1) == "(":
            self.position = self.bracket(start + 1)[0] + 1
            return [(parse_factor(self.tokens[start : self.position], self.text),)]
        self.position += 1
        name = self.tokens[start][1].strip("`")
        return [(Factor(name, (name,)),)]


def _response(node: ast.expr, text: str) -> Response:
    match node:
        case ast.Name(id=name):
            return Response((name.strip("`"),))
        case ast.Call(func=ast.Name(id="columns"), args=entries, keywords=[]):
            names = tuple(entry.id.strip("`") for entry in entries if isinstance(entry, ast.Name))
            if entries and len(set(names)) == len(entries):
                return Response(names, "columns")
        case ast.Call(func=ast.Name(id=function), args=[inner], keywords=[]):
            response, function = _response(inner, text), function.removeprefix("np.")
            if function in TRANSFORMS and response.transform is None and response.kind != "columns":
                return Response(response.columns, response.kind, function)
        case ast.Call(func=ast.Name(id="censored" | "interval" as kind), args=[first, second], keywords=[]):
            a, b = _response(first, text), _response(second, text)
            if a.kind == b.kind == "plain" and b.transform == (a.transform if kind == "interval" else None):
                return Response(a.columns + b.columns, kind, a.transform)
    raise SpecError(
        f"The left side of the formula {shorten(text)} is not allowed. Write a column, censored(time, event), "
        f"interval(low, high), columns(a, b) of different columns, or one of {', '.join(TRANSFORMS)} of a column."
    )


@lru_cache(maxsize=256)
def parse_formula(text: str) -> tuple[Response, RightSide | None]:
    """Parse one formula. Its right side is None where it has no ``~``."""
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
    return response, _Parser(tokens[split + 1 :], text).right_side() if tildes else None
