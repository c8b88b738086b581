"""Look inside the PyMC model that a `CustomModel` builds."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.interpreter import interpret, interpreted_mode
from modinf_pymc._backend.compiled.rewrites import has_op, stabilised
from modinf_pymc._backend.custom.call import ROUNDING, build_model, is_discrete, observed_values
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.layout import Layout, Variable
from modinf_pymc._data.table import Table
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import SpecError

type RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of reported values and one x a row: draws by rows


def on_circle(angle: Array, centre: Array = 0.0) -> Array:
    """Turn an angle by whole circles until it lies within π of `centre`."""
    return centre + pt.arctan2(pt.sin(angle - centre), pt.cos(angle - centre))


class CustomGraph:
    """One call of the user's function. `start` is PyMC's initial point, as one vector of coordinates."""

    def __init__(self, spec: CustomModel, table: Table) -> None:
        with working_on_graphs():
            self.spec = spec
            self.model, self.own_transforms = build_model(spec, table)
            self.observed, self.free = self.model.observed_RVs[0], list(self.model.free_RVs)
            self.y = observed_values(self.model)
            if self.y.shape != (len(table),):
                raise SpecError(
                    f"The observed variable of {spec!r} must have one value for each of the {len(table)} rows, "
                    f"but its shape is {self.y.shape}."
                )
            self.discrete = is_discrete(self.observed)
            self.column = self._response_column(table)
            point = self.model.initial_point(random_seed=0)
        initial = [point[value.name] for value in self.model.value_vars]
        self.coordinate_shapes = [np.shape(value) for value in initial]
        self.start = np.concatenate([np.empty(0), *map(np.ravel, initial)])

    def _response_column(self, table: Table) -> str | None:
        """Find the column that is observed. Catch one that PyMC has wrapped on its way to 32-bit counts."""
        columns = {name: table.numbers(name) for name in table.columns if table.is_numeric(name)}
        for name, values in columns.items():
            if np.array_equal(values, self.y):
                return name
        for name, values in columns.items():
            if self.discrete and np.allclose(values, self.y, rtol=ROUNDING, atol=ROUNDING):
                return name
            if self.discrete and np.array_equal(values.round().astype(np.int64).astype(np.int32), self.y):
                table.refuse(name, values != self.y, "PyMC would change it to fit a whole-number variable")
        return None

    def at(self, u: Array) -> Reparameterisation:
        """Put the model on one vector of coordinates."""
        return Reparameterisation(self.model, split(u, self.coordinate_shapes))

    def reads(self, *variables: Array) -> set[Array]:
        """Give the free variables that these depend on directly."""
        return set(self.free) & set(ancestors(variables, blockers=self.free))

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
    def shapes(self) -> dict[Array, tuple[int, ...]]:
        """Those of the reported variables: the free ones, and then the deterministics that are not one value a row."""
        variables, n = [*self.free, *self.model.deterministics], len(self.y)
        values = self.function_of_coordinates(variables)(self.start)
        pairs = zip(variables, map(np.shape, values), strict=True)
        return {x: shape for x, shape in pairs if x in self.free or n not in shape or n == 1}

    def free_values(self, values: Array) -> list[Array]:
        """Cut the values of the free variables from reported ones, along the last axis."""
        return split(values, [self.shapes[variable] for variable in self.free])

    def _variable(self, name: str, shape: tuple[int, ...]) -> Variable:
        dims = self.model.named_vars_to_dims.get(name) or (None,) * len(shape)
        coords = tuple(
            (dim or f"{name}_dim_{i}", tuple(self.model.coords.get(dim) or range(size)))
            for i, (dim, size) in enumerate(zip(dims, shape, strict=True))
        )
        labels = itertools.product(*(own for _, own in coords))
        return Variable(tuple(f"{name}[{', '.join(map(str, each))}]" if each else name for each in labels), coords)

    @cached_property
    def layout(self) -> Layout:
        """The reported variables, with a name for each of their numbers."""
        variables = {x.name: self._variable(x.name, shape) for x, shape in self.shapes.items()}
        computed = {name for x in self.shapes if x not in self.free for name in variables[x.name].names}
        return Layout(variables, computed)

    def of_values(self, graphs: Sequence[Array], values: Array) -> list[Array]:
        """Rewrite graphs of the free variables as graphs of one vector of reported values."""
        pairs = zip(self.free, self.free_values(values), strict=True)
        replacements = {old: old.type.filter_variable(new.astype(old.dtype)) for old, new in pairs}
        return graph_replace(list(graphs), replacements, strict=False)

    def as_observed(self, x: Array) -> Array:
        """Give values the type of the observed variable."""
        return self.observed.type.filter_variable(x.astype(self.observed.dtype))

    def row_function(self, graph_of: Callable[[Array, Array], Array]) -> RowFunction:
        """Compile `graph_of(observed, x)`."""
        size = sum(math.prod(self.shapes[variable]) for variable in self.free)
        with working_on_graphs():
            values = pt.tensor("values", shape=(size,))
            x = pt.tensor("x", dtype=self.observed.dtype if self.discrete else "float64", shape=self.y.shape)
            (observed,) = self.of_values([self.observed], values)
            output = graph_of(observed, self.as_observed(x))
            function = BatchedFunction(stabilised([output], check_bounds=True), [values], {}, fixed=[x])

        def evaluate(draws: np.ndarray, at: np.ndarray) -> np.ndarray:
            if at.ndim == 2:  # each draw has values of its own
                return function((len(draws), 1), [draws[:, None, :size], at.astype(x.dtype)[:, None]], {})[0][:, 0]
            return function((1, len(draws)), [draws[None, :, :size], at.astype(x.dtype)[None, None]], {})[0][0]

        return evaluate

    @cached_property
    def logp(self) -> RowFunction:
        """Each row's log density, or where the density is `joint`, that of all rows."""
        return self.row_function(lambda variable, x: pm.logp(variable, x, warn_rvs=False))

    @cached_property
    def joint(self) -> bool:
        """Whether all rows share one density, as under `pm.MvNormal` or `pm.AR`."""
        with working_on_graphs():
            return pm.logp(self.observed, self.model.rvs_to_values[self.observed], warn_rvs=False).ndim == 0

    def require_rows(self, purpose: str) -> None:
        """Refuse what needs a density for each row, if there is only a joint one."""
        if self.joint:
            raise SpecError(
                f"{self.spec!r} gives one joint density for all its rows, and {purpose} needs a density for each row. "
                "Its fits, AIC, BIC and evidence do not."
            )

    @cached_property
    def can_draw(self) -> bool:
        """Whether the observed variable can be simulated. A `pm.CustomDist` may have only a density."""
        with working_on_graphs():
            u = pt.constant(self.start)
            try:
                pm.draw(self.at(u).observed(), random_seed=0, mode=interpreted_mode())
            except NotImplementedError:
                return False
        return True

    @property
    def has_atom(self) -> bool:
        """Whether the response has a mass at 0, and a density elsewhere."""
        return not self.discrete and has_op(self.observed, "_HurdleRV")

    @cached_property
    def censoring(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The interval (low, high] of each row, where a `pm.Censored` has some rows on its bounds."""
        if not has_op(self.observed, "CensoredRV"):
            return None
        with working_on_graphs():
            bounds = self.at(pt.constant(self.start)).of_variables(self.observed.owner.inputs[1:3])
            lower, upper = interpret([], stabilised(bounds, check_bounds=False))()
        y = self.y.astype(float)
        below, above = y == lower, y == upper
        if not (below | above).any():
            return None
        low = np.where(above, y - self.discrete, y)
        return np.where(below, -np.inf, low), np.where(above, np.inf, y)

    @cached_property
    def mixture_weights(self) -> Callable[[np.ndarray], list[np.ndarray]] | None:
        """The components' weights at one vector of coordinates, where the response has a `pm.Mixture`."""
        if not has_op(self.observed, "MixtureRV", "MarginalMixtureRV"):
            return None
        return self.function_of_coordinates([self.observed.owner.inputs[1]])

    @cached_property
    def angles(self) -> list[Array]:
        """The free variables that live on a circle."""
        return [x for x in self.free if getattr(self.model.rvs_to_transforms.get(x), "name", "") == "circular"]

    @cached_property
    def kinked(self) -> bool:
        """Whether any variable has a Laplace distribution."""
        return any(has_op(variable, "LaplaceRV") for variable in [*self.free, self.observed])
