"""Claims that are SymPy expressions. SymPy is optional: whoever has such an expression has imported it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._derivation.outcome import FormError
from modinf_pymc._spec.syntax import shorten

# SymPy's distributions, from their arguments in its order.
_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "Bernoulli": lambda p, *_: stats.bernoulli(p),
    "Beta": stats.beta,
    "BetaBinomial": stats.betabinom,
    "BetaPrime": stats.betaprime,
    "Binomial": lambda n, p, *_: stats.binom(n, p),
    "Cauchy": stats.cauchy,
    "ChiSquared": stats.chi2,
    "Exponential": lambda rate: stats.expon(0, 1 / rate),
    "Gamma": lambda k, theta: stats.gamma(k, 0, theta),
    "GammaInverse": lambda a, b: stats.invgamma(a, 0, b),
    "Geometric": stats.geom,
    "Laplace": stats.laplace,
    "Logistic": stats.logistic,
    "LogNormal": lambda mean, sd: stats.lognorm(sd, 0, np.exp(mean)),
    "Lomax": lambda alpha, scale: stats.lomax(alpha, 0, scale),
    "MultivariateBeta": lambda alpha: stats.dirichlet(np.ravel(alpha)),
    "MultivariateNormal": lambda mu, cov: stats.multivariate_normal(np.ravel(mu), cov),
    "Normal": stats.norm,
    "Pareto": lambda lowest, alpha: stats.pareto(alpha, 0, lowest),
    "Poisson": stats.poisson,
    "StudentT": stats.t,
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Weibull": lambda scale, shape: stats.weibull_min(shape, 0, scale),
}


def _distribution_name(claim: Any) -> str:
    is_variable = type(claim).__name__ in ("RandomSymbol", "JointRandomSymbol")
    return type(claim.pspace.distribution).__name__.removesuffix("Distribution") if is_variable else ""


def is_random(claim: Any) -> bool:
    """Tell whether a SymPy object is one random variable, of a distribution that SciPy has too."""
    return _distribution_name(claim) in _DISTRIBUTIONS


def is_symbolic(claim: Any) -> bool:
    """Tell whether a claim is a SymPy expression or matrix."""
    sympy = sys.modules.get("sympy")
    return sympy is not None and isinstance(claim, sympy.Basic | sympy.MatrixBase)


def require_readable(expression: Any) -> None:
    """Refuse the SymPy objects that stand for no number."""
    import sympy

    advice = ""
    if any(str(type(node).__module__).startswith("sympy.stats") for node in sympy.preorder_traversal(expression)):
        advice = (
            "holds a sympy.stats variable that is not read. Give one of the usual distributions alone, or its density"
        )
    elif isinstance(expression, sympy.Equality):
        advice = "is an equation. Give its right side alone"
    elif isinstance(expression, sympy.Lambda | sympy.Set):
        advice = f"is a {type(expression).__name__}. Give the one expression in it"
    if advice:
        raise FormError(f"The SymPy object {shorten(str(expression))} {advice}.")


def _from_zero(node: Any) -> Any:
    """Rewrite a sum or product over x[i], with i from 1 to n, for arrays that count from 0."""
    import sympy

    term = node.function
    for index, first, last in node.limits:
        if first == 1 and str(last) == "n":
            own = [item for item in term.atoms(sympy.Indexed) if index in item.indices]
            term = term.xreplace({item: item.xreplace({index: index - 1}) for item in own})
    if isinstance(node, sympy.Product):
        return sympy.exp(sympy.Sum(sympy.log(term), *node.limits))
    return sympy.Sum(term, *node.limits)


def as_function(expression: Any) -> tuple[Callable[[Mapping[str, Any]], Any], frozenset[str]]:
    """Give a function of values by name, and the names of the expression's symbols."""
    import sympy

    def unreadable(error: Exception) -> FormError:
        return FormError(f"The SymPy expression {shorten(str(expression))} cannot be computed: {error}")

    if is_random(expression):
        make, parts = (
            _DISTRIBUTIONS[_distribution_name(expression)],
            list(map(as_function, expression.pspace.distribution.args)),
        )
        return (
            lambda scope: make(*(np.asarray(part(scope), float)[()] for part, _ in parts)),
            frozenset().union(*(own for _, own in parts)),
        )
    require_readable(expression)
    try:
        worked = expression.replace(lambda node: isinstance(node, sympy.Derivative), lambda node: node.doit())
        worked = worked.replace(lambda node: isinstance(node, sympy.Sum | sympy.Product), _from_zero)
        symbols = [item for item in worked.free_symbols if isinstance(item, sympy.Symbol | sympy.MatrixSymbol)]
        matrices = {item.name for item in symbols if isinstance(item, sympy.MatrixSymbol)}
        function = sympy.lambdify(symbols, worked, ["scipy", "numpy"], dummify=not matrices)
    except Exception as error:
        raise unreadable(error) from error
    names = [item.name for item in symbols]

    def compute(scope: Mapping[str, Any]) -> Any:
        # To SymPy, a vector is a matrix of one column.
        values = [
            np.reshape(scope[name], (len(scope[name]), -1)) if name in matrices else scope[name] for name in names
        ]
        try:
            return function(*values)
        except (NameError, IndexError) as error:  # a function that NumPy lacks, or a sum past the last row
            raise unreadable(error) from error

    return compute, frozenset(names)
