"""Claims that are SymPy expressions. SymPy is optional: whoever has such an expression has imported it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from modinf_pymc._spec.syntax import shorten
from modinf_pymc.errors import SpecError


def is_symbolic(claim: Any) -> bool:
    """Tell whether a claim is a SymPy expression or matrix."""
    sympy = sys.modules.get("sympy")
    return sympy is not None and isinstance(claim, sympy.Basic | sympy.MatrixBase)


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

    try:
        worked = expression.replace(lambda node: isinstance(node, sympy.Derivative), lambda node: node.doit())
        worked = worked.replace(lambda node: isinstance(node, sympy.Sum | sympy.Product), _from_zero)
        symbols = [item for item in worked.free_symbols if isinstance(item, sympy.Symbol | sympy.MatrixSymbol)]
        function = sympy.lambdify(symbols, worked, ["scipy", "numpy"], dummify=True)
    except Exception as error:
        raise SpecError(f"The SymPy expression {shorten(str(expression))} cannot be computed: {error}") from error
    names = [item.name for item in symbols]
    return lambda scope: function(*(scope[name] for name in names)), frozenset(names)
