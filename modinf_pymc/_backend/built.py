"""Look inside the PyMC model that a `CustomModel` builds."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.cache import LOCK, without_compiler
from modinf_pymc._backend.interpreter import interpret
from modinf_pymc._backend.rewrites import KEEP_CHECKS, has_op, stabilised
from modinf_pymc._data.layout import Variable
from modinf_pymc._data.table import Table
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, ModinfError, SpecError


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


def split(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis into arrays of these shapes."""
    edges = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)]).tolist()
    lead = flat.shape[:-1] if flat.ndim > 1 else ()
    return [
        flat[..., a:b].reshape((*lead, *shape)) for (a, b), shape in zip(itertools.pairwise(edges), shapes, strict=True)
    ]


def each_row(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """Apply a function of one point along the last axis."""
    rows = [function(point) for point in points.reshape(int(np.prod(points.shape[:-1])), points.shape[-1])]
    return np.array(rows).reshape(*points.shape[:-1], *np.shape(rows[0]))


class Built:
    """One call of the user's function, checked."""

    def __init__(self, spec: CustomModel, table: Table) -> None:
        try:
            with LOCK:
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
        self.model, self.observed, self.free = model, model.observed_RVs[0], list(model.free_RVs)
        if any(variable.name == self.observed.name.removesuffix("_observed") + "_unobserved" for variable in self.free):
            raise DataError(f"The observed values of {spec!r} hold NaN, which PyMC would impute in silence.")
        (self.y,) = interpret([], [model.rvs_to_values[self.observed]])()
        if self.y.shape != (len(table),):
            raise SpecError(
                f"The observed variable of {spec!r} must have one value for each of the {len(table)} rows, "
                f"but its shape is {self.y.shape}."
            )
        self.discrete = self.observed.dtype.startswith(("int", "uint", "bool"))
        self._check_counts(table)
        with without_compiler():
            point = pm.initial_point.make_initial_point_fn(model=model, return_transformed=True)(0)
        self.raw_shapes = [np.shape(point[value.name]) for value in self.raw]
        self.start = np.concatenate([np.ravel(point[value.name]) for value in self.raw] or [np.empty(0)]).astype(float)

    def _check_counts(self, table: Table) -> None:
        """Catch a column that PyMC has cut or wrapped on its way to whole numbers."""
        columns = {name: table.numbers(name) for name in table.columns if table.is_numeric(name)}
        self.column = next((name for name, values in columns.items() if np.array_equal(values, self.y)), None)
        for name, values in columns.items() if self.discrete and self.column is None else ():
            if any(np.array_equal(values.astype(np.int64).astype(kind), self.y) for kind in (np.int64, np.int32)):
                table.refuse(name, values != self.y, "PyMC would change it to fit a whole-number variable")

    @property
    def raw(self) -> list[Array]:
        """The free variables' unconstrained values."""
        return [self.model.rvs_to_values[variable] for variable in self.free]

    def on_coordinates(self, outputs: Sequence[Array], u: Array) -> list[Array]:
        """Rewrite graphs of the value variables as graphs of one vector."""
        parts = [part.astype(value.dtype) for part, value in zip(split(u, self.raw_shapes), self.raw, strict=True)]
        return graph_replace(list(outputs), dict(zip(self.raw, parts, strict=True)), strict=False)

    @cached_property
    def reported(self) -> list[Array]:
        """The free variables, and then the deterministics that are not one value a row."""
        extra = self.model.deterministics
        shapes = [value.shape for value in self._forward_of(extra)(self.start)]
        rowwise = [len(self.y) in shape and len(self.y) > 1 for shape in shapes]
        return self.free + [variable for variable, skip in zip(extra, rowwise, strict=True) if not skip]

    def _forward_of(self, variables: Sequence[Array]) -> Callable[..., list[np.ndarray]]:
        u = pt.tensor("u", shape=self.start.shape)
        return interpret([u], self.on_coordinates(self.model.replace_rvs_by_values(variables), u) if variables else [])

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the reported variables."""
        return [value.shape for value in self._forward_of(self.reported)(self.start)]

    def flat_values(self, u: Array) -> Array:
        """Give all reported numbers as one vector."""
        values = self.on_coordinates(self.model.replace_rvs_by_values(self.reported), u) if self.reported else [u]
        return pt.concatenate([value.ravel().astype("float64") for value in values])

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The reported variables, with a name for each of their numbers."""
        found = {}
        for variable, shape in zip(self.reported, self.shapes, strict=True):
            name, dims = variable.name, self.model.named_vars_to_dims.get(variable.name) or (None,) * len(shape)
            coords = tuple(
                (dim or f"{name}_dim_{i}", tuple(self.model.coords.get(dim) or range(size)))
                for i, (dim, size) in enumerate(zip(dims, shape, strict=True))
            )
            labels = itertools.product(*(own for _, own in coords))
            found[name] = Variable(
                tuple(f"{name}[{', '.join(map(str, each))}]" if each else name for each in labels), coords
            )
        return found

    def function_of_draw(
        self, graph_of: Callable[[Array, Array], Array]
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Compile `graph_of(observed, x)` as a function of the free variables' values, in one vector, and of x."""
        flat, x = (
            pt.dvector("values"),
            pt.tensor("x", dtype=self.observed.dtype if self.discrete else "float64", shape=self.y.shape),
        )
        values = split(flat, self.shapes[: len(self.free)])
        with LOCK:
            pairs = {old: new.astype(old.dtype) for old, new in zip(self.free, values, strict=True)}
            graph = graph_of(graph_replace(self.observed, pairs, strict=False), x)
            run = interpret([flat, x], [stabilised(graph, KEEP_CHECKS)])
        return lambda point, at: np.broadcast_to(run(point, at.astype(x.dtype))[0], self.y.shape)

    @cached_property
    def logp(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Each row's log density."""
        return self.function_of_draw(lambda variable, x: pm.logp(variable, x, warn_rvs=False))

    def has_variable(self, *kinds: str) -> bool:
        """Tell whether any variable is of one of these random-variable classes."""
        return any(has_op(variable, *kinds) for variable in [*self.free, self.observed])

    @cached_property
    def hierarchical(self) -> list[str]:
        """The vectors whose spread is itself a parameter, in the centred or the non-centred form."""
        free = set(self.free)

        def reads(*variables: Array) -> set[Array]:
            return free & set(ancestors(variables, blockers=free))

        direct = reads(*self.observed.owner.inputs, *self.model.potentials)
        vectors = [variable for variable, shape in zip(self.free, self.shapes, strict=False) if np.prod(shape) > 1]
        found = [variable for variable in self.free if reads(*variable.owner.inputs) - direct]
        scales = {variable for variable in free if self.model.rvs_to_transforms.get(variable) is not None} - {
            variable for variable in free if has_op(variable, "DirichletRV", "BetaRV")
        }
        standard = {
            variable
            for variable in vectors
            if has_op(variable, "NormalRV", "ZeroSumNormalRV") and not reads(*variable.owner.inputs)
        }

        def plain(variable: Array) -> Array:
            while variable not in free and has_op(
                variable, "DimShuffle", "AdvancedSubtensor", "AdvancedSubtensor1", "Subtensor", "ViewOp"
            ):
                variable = variable.owner.inputs[0]
            return variable

        for node in ancestors([self.observed]):
            if has_op(node, "Mul", "Dot", "Blockwise"):
                inputs = node.owner.inputs
                raw = [plain(item) for item in inputs if plain(item) in standard]
                found += (
                    raw
                    if any(reads(item) & scales or (has_op(plain(item), "Exp") and reads(item)) for item in inputs)
                    else []
                )
        return list(dict.fromkeys(variable.name for variable in found))
