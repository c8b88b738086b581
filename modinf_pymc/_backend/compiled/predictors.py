"""Find the linear predictors in a model's graph, so that derivatives can be taken in them row by row."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.compiled.rewrites import argument_of, has_op
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array


class Predictor(NamedTuple):
    """`product` is the design matrix that is the input `key`, times the value variable `coefficients`."""

    key: Key
    product: Array
    coefficients: Array


def _is_product(variable: Array) -> bool:
    if has_op(variable, "Blockwise"):
        return type(variable.owner.op.core_op).__name__ == "Dot"
    return has_op(variable, "Dot")


def linear_predictors(density: Array, designs: Mapping[Key, Array], coordinates: Sequence[Array]) -> list[Predictor]:
    """Give the product of each design matrix. Give none at all unless each is used once, on one value variable."""
    computed = [item for item in ancestors([density]) if item.owner and not has_op(item, "Shape", "Shape_i")]
    found = []
    for key, matrix in designs.items():
        uses = [item for item in computed if matrix in item.owner.inputs]
        if len(uses) != 1 or not _is_product(uses[0]):
            return []
        coefficients = argument_of(uses[0].owner.inputs[1], "DimShuffle")
        if coefficients not in coordinates:
            return []
        found.append(Predictor(key, uses[0], coefficients))
    return found


def only_through(likelihood: Array, predictors: Sequence[Predictor]) -> bool:
    """Tell whether the rows read the coefficients through the predictors alone. A prior's bound may read them too."""
    read = set(ancestors([likelihood], blockers=[own.product for own in predictors]))
    return not any(own.coefficients in read for own in predictors)
