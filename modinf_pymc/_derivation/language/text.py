"""The language of claims in text: that of priors, with sums, special functions, comparisons and matrices."""

import ast
import copy
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._diagnostics import plural
from modinf_pymc._spec.factor import COMPARISONS
from modinf_pymc._spec.syntax import Token, parse_tokens, tokenize

MAX_ORDER = 3000  # of a matrix that text may make from nothing
_OWN_SYNTAX = re.compile(r"@|\.T\b|[<>]|[=!]=|\[\s*\[")
_MATRIX_SIGNS = re.compile(r"@|(?<=[)\]`])\.(?=T\b)")


def _wide(function: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    """Adapt one of SciPy's functions to text, which is computed in the widest floats so that Γ(200) is a number."""

    def call(*args: Any) -> Any:
        if len(args) != count:
            raise TypeError(f"a function of {plural(count, 'argument')} was given {len(args)}")
        return np.asarray(function(*(np.asarray(arg, float) for arg in args)), np.longdouble)[()]

    return call


def _extreme(pairwise: np.ufunc) -> Callable[..., Any]:
    return lambda *args: functools.reduce(pairwise, args) if len(args) > 1 else pairwise.reduce(np.ravel(args[0]))


def _indicator(comparison: np.ufunc) -> Callable[..., Any]:
    return lambda left, right: np.asarray(comparison(left, right), np.longdouble)[()]


def _order(size: Any) -> int:
    if not 1 <= size <= MAX_ORDER or size % 1:
        raise ValueError(f"the order of a matrix must be a whole number from 1 to {MAX_ORDER:,}")
    return int(size)


def _diagonal(values: np.ndarray) -> np.ndarray:
    _order(len(values))
    return np.diag(values)


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    _order(max(left.size, right.size))
    return np.outer(left, right)


def _log_determinant(matrix: np.ndarray) -> float:
    sign, size = np.linalg.slogdet(np.atleast_2d(matrix))
    return size + np.log(sign)


_log_gamma, _log_beta = _wide(special.gammaln), _wide(special.betaln, 2)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "beta": lambda a, b: np.exp(_log_beta(a, b)),
    "betaln": _log_beta,
    "choose": _wide(special.binom, 2),
    "comb": _wide(special.binom, 2),
    "count": lambda values, value: np.longdouble(np.sum(values == value)),
    "digamma": _wide(special.digamma),
    "erf": _wide(special.erf),
    "exp": np.exp,
    "expit": _wide(special.expit),
    "factorial": lambda k: np.exp(_log_gamma(k + 1)),
    "floor": lambda value: np.floor(value),
    "gamma": lambda a: _wide(special.gammasgn)(a) * np.exp(_log_gamma(a)),
    "gammaln": _log_gamma,
    "len": lambda values: np.longdouble(len(values)),
    "lgamma": _log_gamma,
    "log": np.log,
    "log1p": np.log1p,
    "logit": _wide(special.logit),
    "max": _extreme(np.maximum),
    "mean": lambda values: np.mean(values),
    "median": lambda values: np.median(values),
    "min": _extreme(np.minimum),
    "prod": lambda values: np.prod(values),
    "sign": lambda value: np.sign(value),
    "sqrt": np.sqrt,
    "std": lambda values: np.std(values),
    "sum": lambda values: np.sum(values),
    "trigamma": _wide(lambda a: special.polygamma(1, a)),
    "var": lambda values: np.var(values),
    "where": lambda condition, then, otherwise: np.asarray(np.where(condition, then, otherwise))[()],
    **{name: _indicator(getattr(np, name)) for name in COMPARISONS.values()},
    "det": _wide(lambda matrix: np.linalg.det(np.atleast_2d(matrix))),
    "diag": _wide(_diagonal),
    "dot": lambda left, right: np.dot(left, right),
    "eye": lambda size: np.eye(_order(size)),
    "inv": _wide(lambda matrix: np.linalg.inv(matrix) if matrix.ndim else 1 / matrix),
    "logdet": _wide(_log_determinant),
    "matrix": lambda *rows: np.array(rows),
    "outer": _wide(_outer, 2),
    "solve": _wide(np.linalg.solve, 2),
    "trace": _wide(np.trace),
    "transpose": lambda matrix: np.transpose(matrix),
}
# What a predictive may be besides the distributions of priors, with PyMC's order of arguments.
COUNTS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p: stats.bernoulli(float(p)),
    "BetaBinomial": lambda n, alpha, beta: stats.betabinom(float(n), float(alpha), float(beta)),
    "Binomial": lambda n, p: stats.binom(float(n), float(p)),
    "Geometric": lambda p: stats.geom(float(p)),
    "NegativeBinomial": lambda mu, alpha: stats.nbinom(float(alpha), float(alpha / (alpha + mu))),
    "Poisson": lambda mu: stats.poisson(float(mu)),
}
# What a vector's distribution may be besides a Dirichlet.
VECTORS: dict[str, Callable[..., Any]] = {
    "MvNormal": lambda mu, cov: stats.multivariate_normal(
        np.asarray(mu, float), stats.Covariance.from_cholesky(np.linalg.cholesky(np.asarray(cov, float)))
    )
}


def _tokens(text: str) -> Iterator[Token]:
    """Split text as a prior's is split. ``@`` and the dot of ``.T`` are hidden from that behind another sign."""
    hidden, end, after_dot = _MATRIX_SIGNS.sub("~", text), 0, False
    for kind, stand_in in tokenize(hidden, "expression"):
        start = hidden.index(stand_in, end)
        end = start + len(stand_in)
        word = text[start:end]
        if kind == "name" and word.endswith(".T") and not after_dot:
            yield from [(kind, word[:-2]), ("sign", ".T")]
        else:
            yield "sign" if after_dot else kind, word
        after_dot = word == "."


def _tree(text: str) -> ast.expr:
    return parse_tokens(list(_tokens(text)), text, "expression")


class _AsCalls(ast.NodeTransformer):
    """Write matrix notation and comparisons as calls."""

    def _call(self, name: str, *args: ast.expr) -> ast.Call:
        return ast.Call(ast.Name(name), [self.visit(arg) for arg in args], [])

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        if isinstance(node.op, ast.MatMult):
            return self._call("dot", node.left, node.right)
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return self._call("transpose", node.value) if node.attr == "T" else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return node
        return self._call(COMPARISONS[type(node.ops[0])], node.left, node.comparators[0])

    def visit_List(self, node: ast.List) -> Any:
        if node.elts and all(isinstance(row, ast.List) for row in node.elts):
            return self._call("matrix", *node.elts)
        return self.generic_visit(node)


def in_prior_language(text: str) -> str:
    """Rewrite a claim with nothing but arithmetic, lists and calls."""
    return ast.unparse(_AsCalls().visit(_tree(text))) if _OWN_SYNTAX.search(text) else text


def _changed(tree: ast.expr, position: int, **fields: Any) -> str:
    other = copy.deepcopy(tree)
    vars(list(ast.walk(other))[position]).update(fields)
    return ast.unparse(other)


def repairs(text: str) -> Iterator[tuple[str, str]]:
    """Yield the text with one small change, each time with what was wrong if that change mends it."""
    tree = _tree(text)
    for position, node in enumerate(ast.walk(tree)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            term, turned = ast.unparse(node.right), ast.Sub() if isinstance(node.op, ast.Add) else ast.Add()
            yield _changed(tree, position, op=turned), f"the sign before {term} is wrong in {ast.unparse(node)}"
            yield _changed(tree, position, right=ast.Constant(0)), f"{ast.unparse(node)} has an added term, {term}"
            for factor in (2, 0.5):
                scaled = ast.BinOp(ast.Constant(factor), ast.Mult(), node.right)
                yield _changed(tree, position, right=scaled), f"the term {term} lacks a factor of {factor}"
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            yield _changed(tree, position, op=ast.UAdd()), f"the sign of {ast.unparse(node)} is wrong"
