"""Check the PyMC model that a `CustomModel` builds, and look inside it."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.interpreter import interpret, interpreted_mode
from modinf_pymc._backend.compiled.rewrites import has_op, stabilised
from modinf_pymc._backend.custom.hierarchy import hierarchical
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.layout import Layout, Variable
from modinf_pymc._data.table import Table
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, ModinfError, SpecError

type RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of reported values and one x a row: draws by rows


def as_given(table: Table) -> Any:
    """Give rows in the kind of container that the user's data came in."""
    if table.kind == "sequence":
        return np.array(next(iter(table.columns.values())))
    if table.kind == "dict":
        return {name: table.scalars.get(name, np.array(values)) for name, values in table.columns.items()}
    return table.frame().reset_index(drop=True)


def is_ordered_transform(transform: Any) -> bool:
    """Tell whether a transform, or any link of a chain of them, orders its variable."""
    return any(getattr(item, "name", "") == "ordered" for item in getattr(transform, "transform_list", [transform]))


def _refuse_loose_variables(spec: CustomModel, model: Any) -> None:
    """Refuse a mean or a spread that reads a random variable which is not the model's own."""
    for variable in model.basic_RVs:
        if not isinstance(variable.owner.op, RandomVariable):  # a mixture or a censored variable holds others
            continue
        read = ancestors(variable.owner.op.dist_params(variable.owner), blockers=model.basic_RVs)
        if any(x.owner and isinstance(x.owner.op, RandomVariable) and x not in model.basic_RVs for x in read):
            raise SpecError(
                f"In {spec!r}, {variable.name!r} reads a random variable that is not in the model: one made by "
                ".dist(), or in another model. Make it inside the function, with a name."
            )


def _call(spec: CustomModel, table: Table) -> Any:
    try:
        model = spec.build(as_given(table))
    except ModinfError:
        raise
    except KeyError as error:
        raise DataError(f"{spec!r} needs {error}, but the data has the columns {list(table.columns)}.") from error
    except Exception as error:
        raise SpecError(f"{spec!r} failed to build: {type(error).__name__}: {error}") from error
    if not isinstance(model, pm.Model):
        raise SpecError(f"The function of {spec!r} must return a pm.Model, not {type(model).__name__}.")
    if len(model.observed_RVs) != 1:
        found = [variable.name for variable in model.observed_RVs]
        raise SpecError(f"{spec!r} must have exactly one observed variable, but it has {len(found)}: {found}.")
    imputed = model.observed_RVs[0].name.removesuffix("_observed") + "_unobserved"
    if any(variable.name == imputed for variable in model.free_RVs):
        raise DataError(f"The observed values of {spec!r} hold NaN, which PyMC would impute in silence.")
    _refuse_loose_variables(spec, model)
    return model


class CustomGraph:
    """One call of the user's function. `start` is PyMC's initial point, as one vector of coordinates."""

    def __init__(self, spec: CustomModel, table: Table) -> None:
        with working_on_graphs():
            self.spec, self.model = spec, _call(spec, table)
            self.observed, self.free = self.model.observed_RVs[0], list(self.model.free_RVs)
            (self.y,) = interpret([], stabilised([self.model.rvs_to_values[self.observed]], check_bounds=False))()
            if self.y.shape != (len(table),):
                raise SpecError(
                    f"The observed variable of {spec!r} must have one value for each of the {len(table)} rows, "
                    f"but its shape is {self.y.shape}."
                )
            self.discrete = self.observed.dtype.startswith(("int", "uint", "bool"))
            self.column = self._response_column(table)
            point = self.model.initial_point(random_seed=0)
        initial = [point[value.name] for value in self.model.value_vars]
        self.coordinate_shapes = [np.shape(value) for value in initial]
        self.start = np.concatenate([np.empty(0), *map(np.ravel, initial)])

    def _response_column(self, table: Table) -> str | None:
        """Find the column that is observed. Catch one that PyMC has cut or wrapped on its way to whole numbers."""
        columns = {name: table.numbers(name) for name in table.columns if table.is_numeric(name)}
        for name, values in columns.items():
            if np.array_equal(values, self.y):
                return name
        for name, values in columns.items():
            whole = values.astype(np.int64)
            if self.discrete and (np.array_equal(whole, self.y) or np.array_equal(whole.astype(np.int32), self.y)):
                table.refuse(name, values != self.y, "PyMC would change it to fit a whole-number variable")
        return None

    def at(self, u: Array) -> Reparameterisation:
        """Put the model on one vector of coordinates."""
        return Reparameterisation(self.model, split(u, self.coordinate_shapes))

    @cached_property
    def shapes(self) -> dict[Array, tuple[int, ...]]:
        """Those of the reported variables: the free ones, and then the deterministics that are not one value a row."""
        variables, n = [*self.free, *self.model.deterministics], len(self.y)
        with working_on_graphs():
            u = pt.tensor("u", shape=self.start.shape)
            values = interpret([u], stabilised(self.at(u).of_variables(variables), check_bounds=False))(self.start)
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
    def kinked(self) -> bool:
        """Whether any variable has a Laplace distribution."""
        return any(has_op(variable, "LaplaceRV") for variable in [*self.free, self.observed])

    @cached_property
    def hierarchical(self) -> list[str]:
        """The latent variables whose spread is itself a parameter."""
        return hierarchical(self.model, [self.shapes[variable] for variable in self.free])
