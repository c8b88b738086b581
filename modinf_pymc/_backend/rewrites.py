"""Changes to a PyTensor graph that make it safe to differentiate, and to climb."""

from collections.abc import Callable

import pymc  # noqa: F401  (it registers the rewrites of its parameter checks)
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.blocks import Inputs
from modinf_pymc._families._ops import Array

KEEP_CHECKS = "local_check_parameter_to_ninf_switch"


def has_op(variable: Array, *names: str) -> bool:
    """Tell whether a variable is the result of one of these operations."""
    op = variable.owner and variable.owner.op
    return type(getattr(op, "scalar_op", op)).__name__ in names


def argument_of(variable: Array, *chain: str) -> Array | None:
    """Give x where a variable is these operations, from the outside in, of x. Otherwise give None."""
    for name in chain:
        if not has_op(variable, name):
            return None
        variable = variable.owner.inputs[0]
    return variable


def _replaced(output: Array, chain: tuple[str, ...], function: Callable[[Array], Array]) -> Array:
    found = {item: x for item in ancestors([output]) if (x := argument_of(item, *chain)) is not None}
    replacements = {item: function(x).astype(item.dtype) for item, x in found.items()}
    return graph_replace(output, replacements, strict=False) if found else output


def stabilised(graph: Array, checks: str = "local_remove_check_parameter") -> Array:
    """Apply the rewrites that PyMC applies before differentiating, such as log(1 - sigmoid(x)) to -softplus(x)."""
    # PyTensor misses this spelling of it, which is the one in PyMC's Beta.
    graph = _replaced(graph, ("Log1p", "Neg", "Sigmoid"), lambda x: -pt.softplus(x))
    # Views are kept, because they mark where derivatives stop.
    return rewrite_graph(graph, include=("canonicalize", "stabilize", checks), exclude=("local_view_op",))


def soft_absolute(x: Array, inputs: Inputs) -> Array:
    """Give |x|, rounded off over a width of ``smooth`` so that Newton's method works, or exact for a sampler.

    With ``expected`` at 1 the kink is ignored instead, which is how standard errors see it.
    """
    if "smooth" not in inputs:
        return pt.abs(x)
    smooth, expected = (
        inputs[key][..., 0] if x.ndim < inputs[key].ndim else inputs[key] for key in ("smooth", "expected")
    )
    straight = x * pt.sign(x) * (pt.abs(x) > 1e-7)
    return pt.where(expected, straight, pt.sqrt(x**2 + smooth**2) - smooth)


def soften(output: Array, inputs: Inputs) -> Array:
    """Round off every absolute value in a user's graph."""
    return _replaced(output, ("Abs",), lambda x: soft_absolute(x, inputs))
