"""A PyMC model, with what we must know about it to compute with it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array
from modinf_pymc.errors import SpecError

type Inputs = Mapping[Key, np.ndarray]

OBSERVED, WEIGHT = Key("response", "y"), Key("response", "weight")
CONTROLS = ("smooth", "expected", "barrier")  # numbers by which an optimiser changes the objective; 0 leaves it alone


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """Every value variable of `model` has a known shape. Its `likelihood` is an observed variable or a potential.

    `data` holds its `pm.Data`. `values` is the vector of the numbers that results report, and `free_values` undoes
    that: from such a vector, it gives the value of each free variable. `link_bounds` are the distances of predicted
    parameters from the ends of their ranges, where a link can cross them. `designs` are the inputs that multiply a
    value variable to give a linear predictor, in the order of those variables.
    """

    model: Any
    data: Mapping[Key, Array]
    values: Array
    free_values: Callable[[Array], list[Array]]
    link_bounds: Sequence[Array] = field(default_factory=tuple)
    designs: Sequence[Key] = ()

    @property
    def likelihood(self) -> Array:
        """The observed variable, or else the first potential."""
        return [*self.model.observed_RVs, *self.model.potentials][0]


def split(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis of a NumPy array, or a PyTensor vector, into arrays of these shapes."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        if len(shape) < 2:
            parts.append(flat[..., start:stop] if shape else flat[..., start])
        else:
            parts.append(flat[..., start:stop].reshape((*tuple(flat.shape)[:-1], *shape)))
        start = stop
    return parts


def joined(parts: Sequence[np.ndarray], lead: tuple[int, ...]) -> np.ndarray:
    """Put arrays side by side along one axis after the `lead`ing ones."""
    flat = [part.reshape(*lead, part.size // max(math.prod(lead), 1)) for part in parts]
    return np.concatenate([np.empty((*lead, 0)), *flat], axis=-1)


def call_penalty(function: Callable[[dict[str, Any]], Any], parameters: dict[str, Array]) -> Array:
    """Call a user's penalty on a model's parameters."""
    import pytensor.tensor as pt

    try:
        value = pt.as_tensor_variable(function(dict(parameters)))
    except Exception as error:
        raise SpecError(
            f"The penalty function failed with {type(error).__name__}: {error}. "
            f"It gets a dict of PyTensor variables with the keys {list(parameters)}."
        ) from error
    if value.ndim:
        raise SpecError("The penalty function must return one number. Sum its terms.")
    return value.astype("float64")
