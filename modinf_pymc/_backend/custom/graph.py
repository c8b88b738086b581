"""The rows of a user's PyMC model: the entries of its observed variables, and of any potentials in its likelihood."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.interpreter import interpret, interpreted_mode
from modinf_pymc._backend.compiled.rewrites import as_tensor, has_op, stabilised, with_stable_complements
from modinf_pymc._backend.custom.call import ROUNDING, Built, build_model, is_discrete
from modinf_pymc._backend.custom.copying import evaluated
from modinf_pymc._backend.custom.variables import FreeVariables, flattened
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.table import Table
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import SpecError, suggest

# Of the values of the free variables and then of the discrete ones, and of one x a row. It gives draws by rows.
type RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def named(spec: CustomModel, option: str, among: Sequence[Array], kind: str) -> list[Array]:
    """Find the variables that an option names."""
    known = {x.name: x for x in among}
    for name in getattr(spec, option) or ():
        if name not in known:
            raise SpecError(f"{option} names {name!r}, which is no {kind} of {spec!r}. {suggest(name, known)}")
    return [known[name] for name in getattr(spec, option) or ()]


class Response(NamedTuple):
    """An observed variable with its `values`, or a potential, which has none."""

    variable: Array
    values: np.ndarray | None
    shape: tuple[int, ...]  # of its rows
    joint: bool  # whether they share one density

    @property
    def has_values(self) -> bool:
        """Whether each row is one number."""
        return self.values is not None and self.values.shape == self.shape


class CustomGraph(FreeVariables):
    """One call of the user's function. The rows of its `responses` are scored, and the `others` only fitted."""

    def __init__(
        self,
        spec: CustomModel,
        table: Table,
        built: Built | None = None,
        integrated: Collection[Array] = (),
        unreported: Collection[str] = (),
    ) -> None:
        with working_on_graphs():
            super().__init__(built or build_model(spec, table), integrated, unreported)
            self.spec = spec
            self.table = table
            in_likelihood = named(spec, "likelihood", self.model.potentials, "potential")
            self.prior_potentials = [x for x in self.model.potentials if x not in in_likelihood]
            self.data_terms = [*sorted(self.model.observed_RVs, key=lambda x: x.name), *in_likelihood]
            scored = named(spec, "response", self.data_terms, "observed variable") or self.data_terms
            self.responses = [self._response(x) for x in scored]
            self.others = [self._response(x) for x in self.data_terms if x not in scored]
        self.observed = scored[0]
        self.joint = any(own.joint for own in self.responses)
        self.discrete = all(is_discrete(x) for x in scored)
        self.has_values = len(scored) == 1 and self.responses[0].has_values
        self.y = np.concatenate(
            [np.ravel(np.asarray(own.values) if own.has_values else np.zeros(own.shape)) for own in self.responses]
        )
        self.is_aligned = self.has_values and self.responses[0].shape == (len(table),) and table.kind != "arrays"
        self.column = self._response_column(table) if self.is_aligned else None

    def view(self, **changes: Any) -> "CustomGraph":
        """Look at the same model with another `spec`, or other variables `integrated` or `unreported`."""
        own: dict[str, Any] = {"spec": self.spec, "integrated": self.integrated, "unreported": self.unreported}
        return CustomGraph(table=self.table, built=self.built, **(own | changes))

    def _response(self, x: Array) -> Response:
        if x in self.model.observed_RVs:
            values = evaluated(self.model.rvs_to_values[x])
            n_axes = pm.logp(x, self.model.rvs_to_values[x], warn_rvs=False).ndim
            return Response(x, values, values.shape[:n_axes] or values.shape, n_axes == 0 < values.ndim)
        total = x.owner.inputs[0] if has_op(x, "Identity", "ViewOp") else x
        x = total.owner.inputs[0] if has_op(total, "Sum") else x  # its terms are the rows
        shape = self.function_of_coordinates([x])(self.start)[0].shape
        if shape or self.model.observed_RVs:
            return Response(x, None, shape, not shape)
        if not len(self.table):
            raise SpecError(
                f"The likelihood of {self.spec!r} is one number, so its observations cannot be counted. Let the "
                "potential have a term for each, or pass a table with one row for each as the data."
            )
        return Response(x, None, (len(self.table),), True)

    def _response_column(self, table: Table) -> str | None:
        """Find the column that is observed. Catch one that PyMC has wrapped on its way to 32-bit counts."""
        columns = {name: table.numbers(name) for name in table.columns if table.is_numeric(name)}
        for name, values in sorted(columns.items(), key=lambda item: item[0] != self.observed.name):
            if np.array_equal(values, self.y):
                return name
        for name, values in columns.items():
            if self.discrete and np.allclose(values, self.y, rtol=ROUNDING, atol=ROUNDING):
                return name
            if self.discrete and np.array_equal(values.round().astype(np.int64).astype(np.int32), self.y):
                table.refuse(name, values != self.y, "PyMC would change it to fit a whole-number variable")
        return None

    @cached_property
    def names(self) -> list[str]:
        """Those of the responses."""
        return [x.name for x in self.data_terms if self.spec.response is None or x.name in self.spec.response]

    @cached_property
    def rows(self) -> Table:
        """The data, if its rows are those of the response. Otherwise, a row for each entry of each response."""
        if self.is_aligned:
            return self.table
        pairs = zip(self.names, self.responses, strict=True)
        labels = [label for name, own in pairs for label in self._row_labels(name, own.shape)]
        return Table({", ".join(self.names): self.y}, pd.Index(labels))

    def _row_labels(self, name: str, shape: tuple[int, ...]) -> Sequence[str]:
        if len(self.model.named_vars_to_dims.get(name) or shape) == len(shape):
            return self.variable(name, shape).names
        return [f"{name}[{i}]" for i in range(math.prod(shape))]

    def _of_rows(self, rewrite: Callable[[list[Array]], list[Array]], x: Array, graph_of: Callable) -> list[Array]:
        """Give `graph_of(variable, value)` for each response. Only a single one takes its values from `x`."""
        found = []
        for own, variable in zip(self.responses, rewrite([own.variable for own in self.responses]), strict=True):
            if own.values is None:
                found.append(variable)
                continue
            value = pt.constant(own.values)
            if self.has_values:
                value = x if len(own.shape) == 1 else x.reshape(own.shape)
            found.append(graph_of(variable, variable.type.filter_variable(value.astype(variable.dtype))))
        return found

    def log_likelihood(self, source: Reparameterisation, y: Array) -> tuple[list[Array], list[Array]]:
        """Give the terms of the responses, which are `y`, and those of the others."""
        variables = self.model.free_RVs

        def rewrite(graphs: list[Array]) -> list[Array]:
            return list(
                map(with_stable_complements, self.substituted(graphs, variables, source.of_variables(variables)))
            )

        rows = [with_stable_complements(as_tensor(own)) for own in self._of_rows(rewrite, y, _logp)]
        others = [x for x in self.data_terms if x.name not in self.names]
        return rows, source.log_density(others, jacobian=False)

    def row_function(self, graph_of: Callable[[Array, Array], Array]) -> RowFunction:
        """Compile `graph_of(observed, x)`. Discrete variables for which it gets no values have their initial ones."""
        variables = [*self.free, *self.summed]
        shapes = [self.all_shapes[x] for x in variables]
        size = sum(map(math.prod, shapes))
        initial = np.concatenate([np.empty(0), *(self.initial[x].ravel() for x in self.summed)])
        with working_on_graphs():
            values = pt.tensor("values", shape=(size,))
            x = pt.tensor("x", dtype=self.observed.dtype if self.discrete else "float64", shape=self.y.shape)
            parts = self._of_rows(
                lambda graphs: self.substituted(graphs, variables, split(values, shapes)), x, graph_of
            )
            output = parts[0] if self.has_values and parts[0].ndim == 1 else flattened(parts)
            function = BatchedFunction(stabilised([output], check_bounds=True), [values], {}, fixed=[x])

        def evaluate(draws: np.ndarray, at: np.ndarray) -> np.ndarray:
            if draws.shape[1] < size:
                draws = np.hstack([draws, np.tile(initial, (len(draws), 1))])
            if at.ndim == 2:  # each draw has values of its own
                return function((len(draws), 1), [draws[:, None, :size], at.astype(x.dtype)[:, None]], {})[0][:, 0]
            return function((1, len(draws)), [draws[None, :, :size], at.astype(x.dtype)[None, None]], {})[0][0]

        return evaluate

    @cached_property
    def logp(self) -> RowFunction:
        """Each row's log density, or where the density is `joint`, that of all rows."""
        return self.row_function(_logp)

    def require_rows(self, purpose: str) -> None:
        """Refuse what needs a density for each row, if there is only a joint one."""
        if self.joint:
            raise SpecError(
                f"{self.spec!r} gives one joint density for all its rows, and {purpose} needs a density for each row. "
                "Its fits, AIC, BIC and evidence do not."
            )

    def require_values(self, purpose: str) -> None:
        """Refuse what needs one observed variable with a number for each row."""
        if len(self.responses) > 1:
            raise SpecError(
                f"{self.spec!r} has the responses {self.names}, and {purpose} needs one. Choose it with "
                f"response={self.names[0]!r}, in predict, residuals or CustomModel."
            )
        if not self.has_values:
            kind = "a potential" if self.responses[0].values is None else "a vector for each row"
            raise SpecError(f"{self.names[0]!r} is {kind}, and {purpose} needs an observed number for each row.")

    @cached_property
    def can_draw(self) -> bool:
        """Whether the response can be simulated. A `pm.CustomDist` may have only a density."""
        if not self.has_values:
            return False
        with working_on_graphs():
            variables = self.model.free_RVs
            (observed,) = self.substituted(
                [self.observed], variables, self.at(pt.constant(self.start)).of_variables(variables)
            )
            try:
                pm.draw(observed, random_seed=0, mode=interpreted_mode())
            except NotImplementedError:
                return False
        return True

    @property
    def has_atom(self) -> bool:
        """Whether the response has a mass at 0, and a density elsewhere."""
        return not self.discrete and has_op(self.observed, "_HurdleRV")

    def _intervals(self, response: Response) -> tuple[np.ndarray, np.ndarray]:
        x = response.variable
        y = np.zeros(math.prod(response.shape)) if response.values is None else response.values.astype(float)
        low, high = y, y
        if has_op(x, "CensoredRV"):
            with working_on_graphs():
                bounds = self.at(pt.constant(self.start)).of_variables(x.owner.inputs[1:3])
                lower, upper = interpret([], stabilised(bounds, check_bounds=False))()
            low = np.where(y == lower, -np.inf, np.where(y == upper, y - is_discrete(x), y))
            high = np.where(y == upper, np.inf, y)
        elif is_discrete(x) and not self.discrete:  # a mass, among densities
            low = y - 1
        return low.ravel(), high.ravel()

    def scored_values(self, responses: Sequence[Response]) -> tuple[np.ndarray, np.ndarray | None]:
        """Give all the values of some responses, or each one's interval (low, high] where some have a probability."""
        low, high = np.hstack([np.empty((2, 0)), *map(self._intervals, responses)])
        return low, None if (low == high).all() else high

    @cached_property
    def mixture_weights(self) -> Callable[[np.ndarray], list[np.ndarray]] | None:
        """The components' weights at one vector of coordinates, where the response has a `pm.Mixture`."""
        if not has_op(self.observed, "MixtureRV", "MarginalMixtureRV"):
            return None
        return self.function_of_coordinates([self.observed.owner.inputs[1]])


def _logp(variable: Array, x: Array) -> Array:
    return pm.logp(variable, x, warn_rvs=False)
