"""The free variables of a user's PyMC model: their coordinates, their values, and the names of their numbers."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.interpreter import interpret
from modinf_pymc._backend.compiled.rewrites import as_tensor, has_op, lowered, stabilised
from modinf_pymc._backend.custom.call import Built, is_discrete, observed_values
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.problem import off_infinity
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.layout import Layout, Variable
from modinf_pymc._families._ops import Array


def on_circle(angle: Array, centre: Array = 0.0) -> Array:
    """Turn an angle by whole circles until it lies within π of `centre`."""
    return centre + pt.arctan2(pt.sin(angle - centre), pt.cos(angle - centre))


def flattened(parts: Sequence[Array]) -> Array:
    """Put graphs side by side, as one vector of floats."""
    return pt.concatenate([pt.zeros(0, "float64"), *(as_tensor(part).ravel().astype("float64") for part in parts)])


class FreeVariables:
    """Only the `free` variables have coordinates. The `hidden` ones are `summed`, being discrete, or `integrated` out.

    `start` is PyMC's initial point, as one vector of coordinates. Wherever a hidden variable is given no other value,
    it has its initial one. Results leave out the deterministics that are named in `unreported`.
    """

    def __init__(self, built: Built, integrated: Collection[Array], unreported: Collection[str]) -> None:
        self.built = built
        self.model = built.model
        self.unreported = unreported
        self.summed = [x for x in self.model.free_RVs if is_discrete(x)]
        self.integrated = list(integrated)
        self.hidden = [*self.integrated, *self.summed]
        self.free = [x for x in self.model.free_RVs if x not in self.hidden]
        self.own_transforms = [x for x in built.own_transforms if x in self.free]
        self.initial = built.initial
        self.coordinate_shapes = [self.initial[x].shape for x in self.free]
        self.start = np.concatenate([np.empty(0), *(self.initial[x].ravel() for x in self.free)])

    def on(self, coordinates: Sequence[Array], states: Sequence[Array] = ()) -> Reparameterisation:
        """Put the model on the coordinates of each free variable, and on any values of the discrete ones."""
        given = dict(zip(self.free, coordinates, strict=True)) | dict(zip(self.summed, states, strict=False))
        values = [given[x] if x in given else pt.constant(self.initial[x]) for x in self.model.free_RVs]
        return Reparameterisation(self.model, values)

    def at(self, u: Array) -> Reparameterisation:
        """Put the model on one vector of coordinates."""
        return self.on(self.split(u))

    def split(self, u: Array) -> list[Array]:
        """Cut a vector of coordinates into those of each free variable."""
        return split(u, self.coordinate_shapes)

    def marks(self, variables: Collection[Array]) -> np.ndarray:
        """Mark the coordinates of some free variables."""
        return np.repeat([x in variables for x in self.free], list(map(math.prod, self.coordinate_shapes))).astype(bool)

    def reads(self, *variables: Array) -> set[Array]:
        """Give the free and hidden variables that these depend on directly."""
        return set(self.model.free_RVs) & set(ancestors(variables, blockers=self.model.free_RVs))

    @cached_property
    def probes(self) -> np.ndarray:
        """A few arbitrary coordinates."""
        return self.start + np.random.default_rng(0).normal(0, 0.3, (3, len(self.start)))

    def function_of_coordinates(self, graphs: Sequence[Array]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Compile graphs of the free variables, or of their value variables, for one vector of coordinates."""
        with working_on_graphs():
            u = pt.tensor("u", shape=self.start.shape)
            return interpret([u], stabilised(self.at(u).of_variables(graphs), check_bounds=True))

    @cached_property
    def log_joint(self) -> Callable[[np.ndarray], float]:
        """The log of the likelihood times the prior, at one vector of coordinates."""
        with working_on_graphs():
            function = self.function_of_coordinates([self.model.logp(jacobian=False)])
        return lambda u: float(function(u)[0])

    @cached_property
    def all_shapes(self) -> dict[Array, tuple[int, ...]]:
        """Those of all the free and hidden variables, and of the deterministics."""
        variables = [*self.model.free_RVs, *self.model.deterministics]
        return dict(zip(variables, map(np.shape, self.function_of_coordinates(variables)(self.start)), strict=True))

    def _is_reported(self, deterministic: Array, lengths: set[int]) -> bool:
        """One with a value for each row is left out, unless it is an effect that each row has of its own."""
        shape, read = self.all_shapes[deterministic], self.reads(deterministic)
        if deterministic.name in self.unreported or not read.isdisjoint(self.hidden):
            return False
        return lengths.isdisjoint(shape) or (len(shape) == 1 and any(self.all_shapes[x] == shape for x in read))

    @cached_property
    def shapes(self) -> dict[Array, tuple[int, ...]]:
        """Those of the reported variables: the free ones, and then some deterministics."""
        lengths = {len(y) for y in observed_values(self.model) if y.ndim} - {1}
        reported = [*self.free, *(x for x in self.model.deterministics if self._is_reported(x, lengths))]
        return {x: self.all_shapes[x] for x in reported}

    @cached_property
    def n_values(self) -> int:
        """The count of the free variables' numbers, with which the reported values begin."""
        return sum(math.prod(self.shapes[x]) for x in self.free)

    def free_values(self, values: Array) -> list[Array]:
        """Cut the values of the free variables from reported ones, along the last axis."""
        return split(values, [self.shapes[x] for x in self.free])

    def variable(self, name: str, shape: tuple[int, ...]) -> Variable:
        """Name a variable's numbers by the model's coords."""
        dims = self.model.named_vars_to_dims.get(name) or (None,) * len(shape)
        known = [self.model.coords.get(dim) or () for dim in dims]
        coords = tuple(
            (str(dim), tuple(labels))
            if len(set(labels)) == size
            else (f"{name}_dim_{i}" if labels or not dim else dim, tuple(range(size)))
            for i, (dim, labels, size) in enumerate(zip(dims, known, shape, strict=True))
        )
        labels = itertools.product(*(own for _, own in coords))
        return Variable(tuple(f"{name}[{', '.join(map(str, each))}]" if each else name for each in labels), coords)

    @cached_property
    def layout(self) -> Layout:
        """The reported variables, with a name for each of their numbers."""
        variables = {x.name: self.variable(x.name, shape) for x, shape in self.shapes.items()}
        computed = {name for x in self.shapes if x not in self.free for name in variables[x.name].names}
        return Layout(variables, computed)

    def substituted(self, graphs: Sequence[Array], variables: Sequence[Array], values: Sequence[Array]) -> list[Array]:
        """Rewrite graphs with values in the place of some variables."""
        pairs = {
            old: old.type.filter_variable(new.astype(old.dtype)) for old, new in zip(variables, values, strict=True)
        }
        return graph_replace(list(graphs), pairs, strict=False) if pairs else list(graphs)

    def coordinates_graph(self, values: Array) -> Array:
        """Give the graph of the coordinates, from that of reported values."""
        parts = []
        for x in self.free:
            transform = self.model.rvs_to_transforms.get(x)
            parts.append(x if transform is None else transform.forward(x, *x.owner.inputs))
        return pt.specify_shape(
            self.substituted([flattened(parts)], self.free, self.free_values(values))[0], len(self.start)
        )

    @cached_property
    def _maps(self) -> tuple[BatchedFunction, BatchedFunction]:
        with working_on_graphs():
            values, u = pt.tensor(shape=(self.n_values,)), pt.tensor(shape=self.start.shape)
            forward, backward = lowered([self.coordinates_graph(values), flattened(self.at(u).of_variables(self.free))])
            return BatchedFunction([forward], [values], {}), BatchedFunction([backward], [u], {})

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """Give the coordinates of each row of reported values."""
        return off_infinity(self._maps[0].at([values[:, : self.n_values]], {}, len(values))[0])

    def values(self, u: np.ndarray) -> np.ndarray:
        """Give the free variables' values at each row of coordinates."""
        return self._maps[1].at([u], {}, len(u))[0]

    @cached_property
    def angles(self) -> list[Array]:
        """The free variables that live on a circle."""
        return [x for x in self.free if getattr(self.model.rvs_to_transforms.get(x), "name", "") == "circular"]

    @cached_property
    def kinked(self) -> bool:
        """Whether any variable has a Laplace distribution."""
        return any(has_op(x, "LaplaceRV") for x in self.model.basic_RVs)
