"""Bind a `CustomModel` to its training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV

from modinf_pymc._backend.bound import BoundModel, Builder
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.dispersion import dispersion_names
from modinf_pymc._backend.custom.distribution import CustomDistribution
from modinf_pymc._backend.custom.graph import CustomGraph, is_ordered_transform
from modinf_pymc._backend.custom.problem import CustomProblem
from modinf_pymc._backend.log_priors import log_priors
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import POSTERIOR, Goal
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.table import Table, gaps, make_table, without_gaps
from modinf_pymc._reference.prior_draws import log_share
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, SpecError

LEAST_PRIOR_DRAWS, MAX_PRIOR_DRAWS = 200, 4000
ORDER_TRIES = 20_000  # draws from a prior, of which only those in order count


def _prior_sample(variables: Sequence[Any], size: int, rng: np.random.Generator) -> list[np.ndarray]:
    try:
        with working_on_graphs():
            return pm.draw(list(variables), size, rng, mode="FAST_COMPILE") if variables else []
    except NotImplementedError as error:
        raise SpecError(
            "This needs draws from the prior, and the model has no way to make them. Give each pm.CustomDist a "
            "`random` or a `dist` function."
        ) from error


def _in_order(drawn: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Mark the draws in which every variable increases along its last axis."""
    marked = np.ones(size, bool)
    for value in drawn:
        marked &= (np.diff(value).reshape(size, -1) >= 0).all(axis=1)
    return marked


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-9, atol=1e-12, equal_nan=True)


def _keeps_rows(own: CustomGraph, longer: CustomGraph, values: np.ndarray) -> bool:
    """Tell whether a build with further rows has the same parameters, and gives the first rows the same densities."""
    same_names = [x.name for x in own.free] == [x.name for x in longer.free]
    if not same_names or own.coordinate_shapes != longer.coordinate_shapes:
        return False
    return _agree(own.logp(values, own.y), longer.logp(values, longer.y)[:, : len(own.y)])


@dataclass(frozen=True, eq=False)
class CustomBuilder(Builder):
    """Calls the user's function. `weights` may leave rows out, so that a fold can reuse the compiled code."""

    spec: CustomModel
    table: Table
    graph: CustomGraph
    weights: np.ndarray | None = None

    def bound(self, notes: tuple[str, ...] = ()) -> BoundModel:
        """Give the bound model."""
        graph, table = self.graph, self.table
        others = [name for name in table.columns if name != graph.column and name not in table.scalars]
        return BoundModel(
            model=self.spec,
            builder=self,
            table=table,
            weights=self.weights,
            layout=graph.layout,
            discrete=graph.discrete,
            has_atom=graph.has_atom,
            response_name=graph.observed.name,
            response_column=graph.column,
            predictor_columns=() if table.kind == "sequence" else tuple(others),
            joint=graph.joint,
            notes=notes,
        )

    def problem(self, bound: BoundModel, goal: Goal) -> CustomProblem:
        if self.graph.model.discrete_value_vars:
            raise SpecError(str(self.no_point_estimate("map")))
        return CustomProblem(bound, self.graph, goal)

    def user_model(self, *, from_prior: bool = False) -> Any:
        if from_prior and self._ordered:
            raise SpecError("SMC starts from prior draws, which ignore an ordered transform. Use method='bridge'.")
        return self.graph.model

    def dispersion_variables(self) -> list[str]:
        return dispersion_names(self.graph)

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.graph.y.astype(float), None

    def log_likelihood(self, bound: BoundModel, values: np.ndarray) -> np.ndarray:
        return self.graph.logp(values, self.graph.y) if self.graph.joint else super().log_likelihood(bound, values)

    def scored_response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.graph.censoring or self.response()

    @property
    def can_draw(self) -> bool:
        return self.graph.can_draw

    def priors(self) -> dict[str, tuple[str, bool]]:
        return {
            x.name: (pm.printing.str_for_dist(x).partition(" ~ ")[2], not has_op(x, "FlatRV", "HalfFlatRV"))
            for x in self.graph.free
        }

    def log_priors(self, values: np.ndarray) -> dict[str, np.ndarray]:
        graph = self.graph
        with working_on_graphs():
            reported = pt.tensor(dtype="float64", shape=values.shape[1:])
            pairs = dict(zip(graph.free, graph.free_values(reported), strict=True))
            return log_priors(pairs, [x for x in graph.free if x.name not in graph.hierarchical], reported, values)

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """PyMC's draws ignore an ordered transform, so those that are out of order are drawn again."""
        size, variables, kept = min(size, MAX_PRIOR_DRAWS), list(self.graph.shapes), list[np.ndarray]()
        if not variables:
            return np.empty((1, 0))
        batch = max(size, LEAST_PRIOR_DRAWS) if self._ordered else size
        for _ in range(ORDER_TRIES // batch):
            drawn = dict(zip(variables, _prior_sample(variables, batch, rng), strict=True))
            values = np.hstack([value.reshape(batch, -1) for value in drawn.values()]).astype(float)
            kept.extend(values[_in_order([drawn[x] for x in self._ordered], batch)])
            if len(kept) >= size:
                break
        if len(kept) < min(size, LEAST_PRIOR_DRAWS):
            raise SpecError(
                f"Too few draws from the prior of {self.spec!r} are in the order that its transform asks for. Give the "
                "ordered variable's entries increasing means."
            )
        return np.array(kept[:size])

    def prior_cautions(self) -> tuple[str, ...]:
        if not self.graph.model.potentials:
            return ()
        return ("Draws from the prior ignore the model's potentials, so they are wrong if any is part of the prior.",)

    def evidence_cautions(self) -> tuple[str, ...]:
        model = self.graph.model
        if not model.potentials and not any(isinstance(x.owner.op, CustomDistRV) for x in model.basic_RVs):
            return ()
        return (
            "The evidence counts the model's potentials and hand-written densities as they are. "
            "It is off by a constant unless they are normalised.",
        )

    @property
    def _ordered(self) -> list[Any]:
        return [x for x in self.graph.free if is_ordered_transform(self.graph.model.rvs_to_transforms.get(x))]

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        """An ordered transform cuts a prior down without rescaling it."""
        arguments = [argument for x in self._ordered for argument in x.owner.op.dist_params(x.owner)]
        if all(np.ptp(value) == 0 for value in _prior_sample(arguments, 1, rng)):
            shapes = [self.graph.shapes[x] for x in self._ordered]
            return -sum(math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) for shape in shapes), 0.0
        return log_share(_in_order(_prior_sample(self._ordered, ORDER_TRIES, rng), ORDER_TRIES))

    def no_point_estimate(self, method: str) -> str | None:
        graph = self.graph
        if discrete := [variable.name for variable in graph.model.discrete_value_vars]:
            return (
                f"{self.spec!r} has the discrete latent variables {discrete}, "
                "which no optimiser or NUTS can move. Sum them out, as pm.Mixture does."
            )
        if graph.hierarchical:
            return (
                f"{self.spec!r} has the hierarchical latent variables {graph.hierarchical}. Its joint mode is "
                "degenerate, and no ML or MAP estimate. Use sample, and compare by loo or kfold."
            )
        if method == "ml" and graph.model.potentials:
            return (
                f"{self.spec!r} has potentials, which could be part of its prior or of its likelihood, "
                "so it has no clear ML estimate. Use fit_map."
            )
        return None

    @cached_property
    def _probes(self) -> np.ndarray:
        """A few arbitrary coordinates."""
        return self.graph.start + np.random.default_rng(0).normal(0, 0.3, (3, len(self.graph.start)))

    def _same_posterior(self, first: BoundModel, second: BoundModel) -> bool:
        """Tell whether two builds have the same log posterior, by trying both at a few points."""
        problems = [bound.builder.problem(bound, POSTERIOR) for bound in (first, second)]
        if first.names != second.names or problems[0].dim != problems[1].dim:
            return False
        a, b = (Objective([problem]).value(self._probes) for problem in problems)
        return bool(np.isfinite(a).all() and np.allclose(a, b, rtol=1e-12, atol=0))

    def training(self, counts: np.ndarray) -> BoundModel:
        weighted, kept = self.reweighted(counts, None), repeated(counts, "a CustomModel")
        shorter = self._on_rows(kept)
        fresh = shorter.bound()
        # If the function learnt nothing from the rows that are left out, weights can stand for them.
        if self._same_posterior(weighted, fresh) or self._reads_earlier_rows(shorter.graph, kept):
            return weighted
        return fresh

    def _on_rows(self, index: np.ndarray) -> "CustomBuilder":
        table = self.table.take(index)
        return CustomBuilder(self.spec, table, CustomGraph(self.spec, table))

    def _reads_earlier_rows(self, shorter: CustomGraph, kept: np.ndarray) -> bool:
        """Tell whether a row depends on those before it, as by a lag or its position. No gap may then be closed up."""
        own, values = self.graph, self.problem(self.bound(), POSTERIOR).constrain(self._probes)
        if own.coordinate_shapes != shorter.coordinate_shapes:
            return False
        if _agree(own.logp(values, own.y)[:, kept], shorter.logp(values, shorter.y)):
            return False
        return _keeps_rows(self._on_rows(np.arange(len(self.table) - 1)).graph, own, values)

    def reweighted(self, counts: np.ndarray, source: Table | None) -> BoundModel:
        self.graph.require_rows("leaving rows out")
        if source is not None and source is not self.table:
            raise SpecError(f"{self.spec!r} learns from its data, so rows cannot be added to a fit.")
        return replace(self, weights=counts.astype(float)).bound()

    def _of_rows(self, graph: CustomGraph, values: np.ndarray, rows: np.ndarray, seed: int) -> CustomDistribution:
        return CustomDistribution(values=values, discrete=graph.discrete, graph=graph, rows=rows, seed=seed)

    def heldout(self, values: np.ndarray, source: Table, index: np.ndarray, seed: int) -> CustomDistribution:
        if source is self.table:
            return self._of_rows(self.graph, values, index, seed)
        return self.distribution(values, source.take(index), True, seed)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, tuple[str, ...]]:
        if data is None:
            return (None if self._rows_alike else self.table), ()
        table = make_table(data)
        known = [name for name in self.table.columns if name in table.columns]
        if self.graph.column in known and not self._has_responses(table):
            known.remove(self.graph.column)
        table = make_table(table, known or None)
        return without_gaps(table, gaps(table), missing)

    def _has_responses(self, table: Table) -> bool:
        """Tell whether new rows hold all their responses, which a lag or a censoring bound may read."""
        name = str(self.graph.column)
        return table.is_numeric(name) and name not in gaps(table) and self.table.kind != "sequence"

    @cached_property
    def _rows_alike(self) -> bool:
        if self.table.kind != "sequence" or self.graph.joint:
            return False
        values = self.problem(self.bound(), POSTERIOR).constrain(self._probes[:1])
        return np.ptp(self.graph.logp(values, np.full(len(self.table), self.graph.y[0]))) == 0

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> CustomDistribution:
        n = len(self.table)
        if table is None or table is self.table:
            return self._of_rows(self.graph, values, np.arange(n if response or table is not None else 1), seed)
        self.graph.require_rows("predicting new rows")
        given = {*table.columns, *self.table.scalars}
        if response or not np.ptp(self.graph.y.astype(float)):
            given.add(str(self.graph.column))
        other = self._extended(table, response, values[:1])
        self._check_unneeded(table, other, [name for name in self.table.columns if name not in given], values[:1])
        if not _keeps_rows(self.graph, other, values[:3]):
            raise SpecError(
                f"{self.spec!r} builds another model when rows are added: it computes something from its data, such "
                "as a mean or the number of levels, and the fit does not hold for that. "
                "Compute such constants once, outside the function."
            )
        return self._of_rows(other, values, n + np.arange(len(table)), seed)

    def _extended(self, table: Table, response: bool, point: np.ndarray, varied: Sequence[str] = ()) -> CustomGraph:
        """Build on the training rows and then the new ones, so that codes and shapes keep their meaning.

        Columns that the new rows lack, as they do the response, get the first training value; the `varied` ones get
        another.
        """
        own, new = self.table.frame(), table.frame()
        if self.table.kind == "sequence":
            new = new.set_axis(own.columns, axis=1) if response else new.iloc[:, :0]
        for name in own:
            distinct = own[name].unique()
            # Whether a constant column matters cannot be tried, so it is left for the function to ask for.
            if name not in new and (len(distinct) > 1 or name == self.graph.column or name in self.table.scalars):
                new[name] = distinct[int(name in varied)]
        shared = [name for name in own if name in new]
        both = make_table(pd.concat([own[shared], new[shared]], ignore_index=True))
        try:
            other = CustomGraph(self.spec, replace(both, kind=self.table.kind, scalars=self.table.scalars))
            if other.coordinate_shapes == self.graph.coordinate_shapes:
                other.logp(point, other.y)
        except (DataError, IndexError) as error:
            raise DataError(
                f"The new rows lack a column, or hold a level that the fit has not seen: {error}"
            ) from error
        return other

    def _check_unneeded(self, table: Table, other: CustomGraph, absent: list[str], point: np.ndarray) -> None:
        """Refuse new rows whose distribution depends on a value that had to be filled in."""

        def matter(names: list[str]) -> bool:
            changed = self._extended(table, False, point, names)
            return not np.allclose(changed.logp(point, other.y), other.logp(point, other.y), 1e-12, 0, equal_nan=True)

        if absent and other.coordinate_shapes == self.graph.coordinate_shapes and matter(absent):
            needed = [name for name in absent if matter([name])] or absent
            if needed == [self.graph.column]:
                raise SpecError(
                    f"Under {self.spec!r}, the new rows depend on their own unseen responses, as through a lag or a "
                    f"censoring bound. Give them the column {self.graph.column!r}, or predict only the next row."
                )
            raise DataError(f"The new rows lack the columns {needed}, which {self.spec!r} needs.")


def _unused(spec: CustomModel, table: Table, name: str) -> bool:
    try:
        CustomGraph(spec, make_table(table, [other for other in table.columns if other != name]))
    except (DataError, SpecError):
        return False
    return True


def needed_columns(spec: CustomModel, table: Table) -> Table:
    """Leave out the columns that have gaps, and that the function builds its model without."""
    found = gaps(table)
    complete = table.take(np.flatnonzero(~np.any(list(found.values()), axis=0))) if found else table
    unused = [
        name for name in found if len(table.columns) > 1 and _unused(spec, complete if len(complete) else table, name)
    ]
    return make_table(table, [name for name in table.columns if name not in unused])


def _angle_notes(graph: CustomGraph) -> tuple[str, ...]:
    transforms = graph.model.rvs_to_transforms
    return tuple(
        f"{variable.name!r} is an angle, reported from -π to π. Its means and intervals treat it as a plain number, so "
        "they are wrong if it may lie near either end. Turn the data so that it lies near 0."
        for variable in graph.free
        if getattr(transforms.get(variable), "name", "") == "circular"
    )


def bind_custom(spec: CustomModel, data: Any, missing: str) -> BoundModel:
    """Check `data`, and build the model."""
    if data is None:
        raise DataError(f"{spec!r} needs data to be built from.")
    table = needed_columns(spec, make_table(data))
    table, notes = without_gaps(table, gaps(table), missing)
    if not len(table):
        raise DataError("The data has no rows.")
    for name, column in table.columns.items():
        if column.dtype == object:
            table.check_range(name)
    graph = CustomGraph(spec, table)
    if graph.column is not None:
        table.finite(graph.column)
    return CustomBuilder(spec, table, graph).bound(notes + _angle_notes(graph))
