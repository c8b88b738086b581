"""Turn users' text into a Python syntax tree, within limits, without running any of it."""

import ast
import re
from collections.abc import Iterable

from modinf_pymc._calls import quiet
from modinf_pymc.errors import SpecError

MAX_LENGTH = 10_000
MAX_NESTING = 20
MAX_CHAIN = 200  # depth of the tree: the operations that may follow one another

STRING = r"""'[^'\\\n]*'|"[^"\\\n]*\""""
QUOTED_NAME = r"`[^`\n]+`"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
NAME = r"[^\W\d][\w\u0300-\u036f.]*"
_TOKEN = re.compile(
    rf"(?P<string>{STRING})|(?P<quoted>{QUOTED_NAME})|(?P<number>{NUMBER})|(?P<name>{NAME})|(?P<space>\s+)"
    r"|(?P<sign>\*\*|\|\||[<>=!]=|[-+*/^:~|<>=,.()\[\]])"
)

type Token = tuple[str, str]  # its kind and its text


def shorten(text: str) -> str:
    """Quote text for a message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def tokenize(text: str, what: str) -> list[Token]:
    """Split text into tokens, and check its length and brackets."""
    if len(text) > MAX_LENGTH:
        raise SpecError(f"The {what} {shorten(text)} has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    tokens, position, depth = [], 0, 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise SpecError(
                f"The {what} {shorten(text)} holds {text[position]!r}, which is not allowed there. "
                "Put a name with unusual characters in backticks."
            )
        position = match.end()
        if match.lastgroup != "space":
            tokens.append((str(match.lastgroup), match.group()))
            depth += (match.group() in ("(", "[")) - (match.group() in (")", "]"))
            if depth > MAX_NESTING:
                raise SpecError(f"The {what} {shorten(text)} nests brackets past the limit of {MAX_NESTING} deep.")
            if depth < 0:
                break
    if depth:
        raise SpecError(f"The brackets in the {what} {shorten(text)} do not match.")
    return tokens


def parse_tokens(tokens: list[Token], text: str, what: str) -> ast.expr:
    """Parse tokens as one expression.

    Python sees only stand-ins for names, which are then put back, so a name may be a keyword or hold dots, spaces
    and accents. A name that was in backticks keeps them.
    """
    words = ["**" if word == "^" else word for _, word in tokens]
    names = {f"n{i}": word for i, (kind, word) in enumerate(tokens) if kind in ("name", "quoted")}
    source = " ".join(f"n{i}" if f"n{i}" in names else word for i, word in enumerate(words))
    try:
        with quiet():
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise SpecError(f"The {what} {shorten(text)} is not well formed, or is past the limits on nesting.") from None
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_CHAIN:
            raise SpecError(f"The {what} {shorten(text)} chains operations past the limit of {MAX_CHAIN}.")
        if isinstance(node, ast.Name):
            node.id = names[node.id]
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names[node.arg]
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return tree


def plain(name: str) -> str:
    """Reduce a name to the form that names are matched in: without spaces or backticks."""
    return re.sub(r"[\s`]", "", name)


class Names:
    """Finds a name as a user wrote it. Spaces count only where they tell two names apart."""

    def __init__(self, names: Iterable[str]) -> None:
        self._alike: dict[str, dict[str, str]] = {}
        for name in names:
            self._alike.setdefault(plain(name), {})[name.replace("`", "")] = name

    def find(self, text: str) -> str | None:
        """Give the name that `text` means, if any."""
        alike = self._alike.get(plain(text), {})
        if len(alike) < 2:
            return next(iter(alike.values()), None)
        if (exact := alike.get(text.replace("`", ""))) is None:
            raise SpecError(f"{text!r} could mean {' or '.join(map(repr, alike.values()))}. Write its spaces exactly.")
        return exact


def quoted(name: str) -> str:
    """Write a column's name as a formula needs it."""
    return name if re.fullmatch(NAME, name) else f"`{name}`"


def with_dot_as(formula: str, names: Iterable[str]) -> str:
    """Write the sum of some columns in the place of a formula's ``.``."""
    total = f"({' + '.join(map(quoted, names))})"
    return _TOKEN.sub(lambda match: total if match.group() == "." else match.group(), formula)
