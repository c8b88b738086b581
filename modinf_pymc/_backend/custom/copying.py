"""Make a PyMC model again from its graph, with other data. The original is only read."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph import Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor

from modinf_pymc._backend.compiled.interpreter import interpret
from modinf_pymc._backend.compiled.rewrites import has_op, stabilised
from modinf_pymc._families._ops import Array


def evaluated(data: Any) -> np.ndarray:
    """Give the value of a graph that reads only data."""
    return interpret([], stabilised([data], check_bounds=False))()[0] if isinstance(data, Variable) else data


def _constant(old: Array, value: np.ndarray) -> Array:
    """Keep a variable's type, unless that would change its new values."""
    fits = np.array_equal(np.asarray(value).astype(old.dtype), value, equal_nan=True)
    dtype = old.dtype if fits or old.dtype.startswith("float") else "float64"
    return old.type.clone(dtype=dtype, shape=np.shape(value)).make_constant(np.asarray(value, dtype))


def _default_transform(variable: Array) -> Any:
    with pm.Model(model=None) as scratch:
        scratch.register_rv(variable, variable.name)
    return scratch.rvs_to_transforms[variable]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model as it was at one moment. `shared` has the values of its data, and `observed` any that replace its own."""

    model: Any
    variables: tuple[Array, ...]  # all but the data, each after those that it reads
    coords: Mapping[str, Any]
    shared: Mapping[Array, Any]
    observed: Mapping[Array, np.ndarray]

    @classmethod
    def of(cls, model: Any) -> "Snapshot":
        """Record a model."""
        variables = tuple(own for own in model.named_vars.values() if own not in model.data_vars)
        roots = [
            *variables,
            *model.data_vars,
            *model.dim_lengths.values(),
            *map(model.rvs_to_values.get, model.observed_RVs),
        ]
        shared = {x: copy.deepcopy(x.get_value()) for x in graph_inputs(roots) if isinstance(x, SharedVariable)}
        return cls(model, variables, dict(model.coords), shared, {})

    def _rebuilt(self, graph: Array, known: dict[Array, Array]) -> Array:
        for node in toposort([graph], blockers=known):
            known |= zip(
                node.outputs,
                node.clone_with_new_inputs([known.get(x, x) for x in node.inputs], strict=False).outputs,
                strict=True,
            )
        return known.get(graph, graph)

    def _inputs(self) -> dict[Array, Array]:
        """Data becomes constant. A random generator is a new one, so that no draw moves the original's."""
        return {
            x: pytensor.shared(value)
            if isinstance(x.type, RandomType) or not hasattr(x, "dtype")
            else _constant(x, value)
            for x, value in self.shared.items()
        }

    def values_of(self, variable: Array) -> np.ndarray:
        """Give an observed variable's values."""
        if variable in self.observed:
            return self.observed[variable]
        data = self.model.rvs_to_values[variable]
        return evaluated(self._rebuilt(data.owner.inputs[0] if has_op(data, "Cast") else data, self._inputs()))

    def resized(self, lengths: Mapping[str, int]) -> "Snapshot":
        """Give some dimensions other lengths. Their labels become positions."""
        shared = {
            own: np.int64(size) for dim, size in lengths.items() if (own := self.model.dim_lengths[dim]) in self.shared
        }
        coords = {dim: tuple(range(size)) for dim, size in lengths.items()}
        return replace(self, shared={**self.shared, **shared}, coords={**self.coords, **coords})

    def _add_observed(self, model: Any, old: Array, known: dict[Array, Array], dims: Any) -> None:
        values = self.values_of(old)
        variable = old.owner.inputs[0] if has_op(old, "MinibatchRandomVariable") else old
        if values.shape != evaluated(self.model.rvs_to_values[old]).shape or None in old.type.shape:
            variable = _sized(variable, values.shape)
        observed = as_xtensor(values, dims=old.type.dims) if hasattr(old.type, "dims") else values
        new = model.register_rv(self._rebuilt(variable, known), old.name, observed=observed, dims=dims)
        known[old] = model.rvs_to_values[new]  # a variable that reads this one reads its values

    def _add_free(self, model: Any, old: Array, known: dict[Array, Array], dims: Any) -> None:
        new, transform, options = self._rebuilt(old, known), self.model.rvs_to_transforms[old], {}
        new.name = old.name
        if transform is not None and transform.name != getattr(_default_transform(new), "name", None):
            options["default_transform"] = transform
        initial = self.model.rvs_to_initial_values[old]
        initial = self._rebuilt(initial, known) if isinstance(initial, Variable) else initial
        model.register_rv(new, old.name, dims=dims, initval=initial, **options)

    def build(self) -> Any:
        """Make the model."""
        source, known = self.model, self._inputs()
        with pm.Model(model=None, check_bounds=source.check_bounds) as model:
            for dim, labels in self.coords.items():
                size = evaluated(self._rebuilt(source.dim_lengths[dim], known))
                model.add_coord(dim, labels, length=pt.constant(int(size), dtype="int64"))
            for old in self.variables:
                dims = source.named_vars_to_dims.get(old.name)
                if old in source.observed_RVs:
                    self._add_observed(model, old, known, dims)
                elif old in source.free_RVs:
                    self._add_free(model, old, known, dims)
                else:
                    add = pm.Potential if old in source.potentials else pm.Deterministic
                    add(old.name, self._rebuilt(old, known).copy(), dims=dims)
        return model


def _sized(variable: Array, shape: tuple[int, ...]) -> Array:
    """Give an observed variable the shape of its values, where its distribution has a size to set."""
    support = getattr(variable.owner.op, "ndim_supp", None)
    if support is None or len(shape) <= support:
        return variable
    return change_dist_size(variable, shape[: len(shape) - support])
