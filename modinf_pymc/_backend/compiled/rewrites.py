"""Changes to a PyTensor graph that make it safe to differentiate, and to maximise."""

from collections.abc import Callable, Sequence

import pymc  # noqa: F401  (it registers the rewrites of its parameter checks)
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import rewrite_graph
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.elemwise import Elemwise

from modinf_pymc._families._ops import Array

ON_KINK = 1e-7  # a standardised distance from a kink that counts as none


def as_tensor(variable: Array) -> Array:
    """Drop the names of dimensions, which the variables of `pymc.dims` carry."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def lowered(graphs: Sequence[Array]) -> list[Array]:
    """Write any operations on named dimensions as plain ones."""
    if not any(hasattr(item.type, "dims") for item in ancestors(graphs)):
        return list(graphs)
    return rewrite_graph(clone_replace([as_tensor(graph) for graph in graphs]), include=("lower_xtensor",))


def has_op(variable: Array, *names: str) -> bool:
    """Tell whether a variable is the result of one of these operations."""
    op = variable.owner and variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__ in names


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


def rewritten(graphs: Sequence[Array], rule: Callable[[Array], Array]) -> list[Array]:
    """Rebuild graphs from their inputs on, with each variable replaced by what `rule` gives for it."""
    known = {x: rule(x) for x in graph_inputs(graphs)}
    for node in toposort(graphs):
        inputs = [known[x] for x in node.inputs]
        outputs = node.outputs if inputs == node.inputs else node.clone_with_new_inputs(inputs).outputs
        known |= zip(node.outputs, map(rule, outputs), strict=True)
    return [known[x] for x in graphs]


def with_stable_complements(graph: Array) -> Array:
    """Spell logistic functions so that log(1 - p) keeps its digits.

    PyTensor sees none behind a new axis, and misses log1p(-p), which is the spelling in PyMC's Beta.
    """
    hidden = {item: x for item in ancestors([graph]) if (x := argument_of(item, "DimShuffle", "Sigmoid")) is not None}
    if hidden:
        graph = graph_replace(graph, {item: pt.sigmoid(item.owner.op(x)) for item, x in hidden.items()})
    return _replaced(graph, ("Log1p", "Neg", "Sigmoid"), lambda x: -pt.softplus(x))


def stabilised(graphs: Sequence[Array], *, check_bounds: bool) -> list[Array]:
    """Apply the rewrites that PyMC applies before differentiating, such as log(1 - sigmoid(x)) to -softplus(x)."""
    checks = "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
    if not graphs:
        return []
    copies = clone_replace([with_stable_complements(as_tensor(graph)) for graph in graphs])  # rewrites work in place
    # Views mark where derivatives stop, and switches keep infinite values out of arithmetic, so both are kept.
    kept = ("local_view_op", "local_merge_switch_same_cond")
    return rewrite_graph(copies, include=("lower_xtensor", "canonicalize", "stabilize", checks), exclude=kept)


def _expected_curvature(x: Array) -> Array:
    """Give a stop-gradient quadratic, whose Hessian is the Fisher information of |gap / scale| about a location."""
    if not has_op(x, "TrueDiv"):
        return 0.0
    gap, scale = x.owner.inputs
    return ((gap - disconnected_grad(gap)) / scale) ** 2 / 2


def softened(graph: Array, smooth: Array, expected: Array, *, likelihood: bool) -> Array:
    """Round off every |x| over a width of `smooth`, so that Newton's method works.

    With `expected` at 1 the kinks are as standard errors see them: those of a `likelihood` give their Fisher
    information, and those of a prior or penalty give none.
    """

    def absolute(x: Array) -> Array:
        straight = x * pt.sign(x) * (pt.abs(x) > ON_KINK) + (_expected_curvature(x) if likelihood else 0.0)
        return pt.where(expected, straight, pt.sqrt(x**2 + smooth**2) - smooth)

    return _replaced(graph, ("Abs",), absolute)
