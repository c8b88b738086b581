"""Bind a `CustomModel` to its training rows."""

import math
from collections.abc import Collection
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
from modinf_pymc._backend.custom import priors, refusals
from modinf_pymc._backend.custom.columns import needed_columns, unread_columns, without
from modinf_pymc._backend.custom.completion import Completion, places_in
from modinf_pymc._backend.custom.dispersion import dispersion_names
from modinf_pymc._backend.custom.distribution import CustomDistribution
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.hierarchy import hierarchical, latent_variables
from modinf_pymc._backend.custom.joint import joint_terms
from modinf_pymc._backend.custom.latent_table import latent_table
from modinf_pymc._backend.custom.new_rows import agree, keeps_rows, with_new_rows
from modinf_pymc._backend.custom.problem import CustomProblem, Rows
from modinf_pymc._backend.custom.ready import ready_model
from modinf_pymc._backend.custom.variables import on_circle
from modinf_pymc._backend.log_priors import log_priors
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, POSTERIOR, Target
from modinf_pymc._calls import choice, quiet
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.table import Table, gaps, make_table, table_or_arrays, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, SpecError

STEP_TRIALS = 24  # points between which a jump in the density is sought


@dataclass(frozen=True, eq=False)
class CustomBuilder(Builder):
    """`graph` is the whole model. Results report the same, or for a point estimate its `marginal` form.

    `weights` may leave rows out, so that a fold can reuse the compiled code, and `y` is a simulated response.
    `latent_as` says how a prediction gets its latent variables: ``conditional`` on the data, ``marginal``, from the
    ``prior`` that the values were drawn from, or ``given`` at the end of the values.
    """

    graph: CustomGraph
    marginal: CustomGraph | None = None
    method: str | None = None
    weights: np.ndarray | None = None
    y: np.ndarray | None = None
    latent_as: str = "conditional"
    given_data: Table | None = None  # what was put into a ready model

    @property
    def reported(self) -> CustomGraph:
        """The model whose free variables are the parameters."""
        return self.marginal or self.graph

    def bound(self, notes: Diagnostics = ()) -> BoundModel:
        """Give the bound model."""
        graph, table = self.graph, self.graph.rows
        others = [name for name in table.columns if name != graph.column and name not in table.scalars]
        return BoundModel(
            model=graph.spec,
            builder=self,
            table=table,
            weights=self.weights,
            layout=self.reported.layout,
            discrete=graph.discrete,
            has_atom=graph.has_atom,
            response_name=", ".join(graph.names),
            response_column=graph.column,
            predictor_columns=tuple(others) if graph.is_aligned and table.kind != "sequence" else (),
            joint=graph.joint,
            in_code=True,
            hidden=tuple(x.name for x in self.reported.hidden),
            has_row_values=graph.has_values,
            n_unscored=sum(math.prod(own.shape) for own in graph.others),
            notes=notes,
        )

    def _changed(self, bound: BoundModel, **changes: Any) -> BoundModel:
        return replace(replace(self, **changes).bound(bound.notes), source=bound.source)

    def _viewed(self, bound: BoundModel, **changes: Any) -> BoundModel:
        graph = self.graph.view(**changes)
        return self._changed(bound, graph=graph, marginal=self.marginal and self.marginal.view(**changes))

    @cached_property
    def latent(self) -> list[Any]:
        """The continuous variables that are latent, by default or by the user's choice."""
        return list(dict.fromkeys([*hierarchical(self.graph), *latent_variables(self.graph)]))

    @property
    def has_latent(self) -> bool:
        return bool(self.latent or self.graph.summed)

    def marginalised(self, bound: BoundModel, method: str | None) -> BoundModel:
        if self.marginal or not ((latent := latent_variables(self.graph)) or self.graph.summed):
            return bound
        return self._changed(bound, marginal=self.graph.view(integrated=latent), method=method)

    @cached_property
    def integration(self) -> str | None:  # type: ignore[override]
        return self._completion().integral.method if self.reported.integrated else None

    def treating_latent(self, bound: BoundModel, how: str) -> BoundModel:
        if how == "zero" and self.has_latent:
            raise SpecError("groups='zero' is for a formula's group effects. Use groups='marginal'.")
        return replace(bound, builder=replace(self, latent_as=how)) if self.has_latent else bound

    def require_values(self, purpose: str) -> None:
        self.graph.require_values(purpose)

    def by_response(self, bound: BoundModel, name: str | None = None) -> list[BoundModel]:
        graph = self.graph
        names = graph.names if name is None else [choice(name, "response", [x.name for x in graph.data_terms])]
        if names == graph.names and len(names) == 1:
            return [bound]
        return [self._viewed(bound, spec=replace(graph.spec, response=own)) for own in names]

    def reporting(self, bound: BoundModel, names: Collection[str]) -> BoundModel:
        layout = self.graph.layout
        lacking = [key for key, own in layout.variables.items() if {*own.names} <= {*layout.computed} - {*names}]
        return self._viewed(bound, unreported=lacking) if lacking else bound

    @cached_property
    def _read_columns(self) -> Table:
        table = self.graph.table
        if ready_model(self.graph.spec):
            return table if self.given_data is None else self.given_data
        return without(table, unread_columns(self.graph, table, list(table.columns or table.scalars)))

    def stored_table(self, bound: BoundModel) -> Table:
        with quiet():
            return self._read_columns

    def for_storage(self, bound: BoundModel) -> BoundModel:
        spec, table = self.graph.spec, self.stored_table(bound)
        if ready_model(spec) or [*table.columns, *table.scalars] == [
            *self.graph.table.columns,
            *self.graph.table.scalars,
        ]:
            return bound
        with quiet():
            builder = CustomBuilder(CustomGraph(spec, table, unreported=self.graph.unreported))
            smaller = builder.bound(bound.notes)
            return builder.marginalised(smaller, self.method) if self.marginal else smaller

    @cached_property
    def _measured(self) -> dict[Target, Any]:
        return {}

    def _rows(self, bound: BoundModel) -> Rows:
        def with_response(y: np.ndarray) -> Rows:
            builder = replace(self, y=y)
            return builder._rows(replace(bound, builder=builder))

        joint = joint_terms(self.graph) if self.reported.hidden else None
        return Rows(bound, self.reported, joint, self.y, False, with_response, self._measured)

    def problem(self, bound: BoundModel, target: Target) -> CustomProblem:
        rows = self._rows(bound)._replace(has_latent=target.kind == "posterior" and bool(self.latent))
        return CustomProblem(rows, target, None if callable(target.penalty) else self._measured.get(target))

    def user_model(self, *, from_prior: bool = False) -> Any:
        if from_prior and self.graph.summed:
            raise SpecError("SMC does not sum discrete variables out. Use method='bridge'.")
        if from_prior and self.log_prior_mass(np.random.default_rng(0))[0] < 0:
            raise SpecError(
                "SMC starts from prior draws, which ignore an ordered transform, and any other that restricts a prior. "
                "Use method='bridge'."
            )
        return self.graph.model

    def dispersion_variables(self) -> list[str]:
        return dispersion_names(self.reported)

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.graph.y.astype(float), None

    def scored_response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.graph.scored_values(self.graph.responses)

    def unscored_data(self) -> np.ndarray:
        return self.graph.scored_values(self.graph.others)[0]

    def log_likelihood(self, bound: BoundModel, values: np.ndarray) -> np.ndarray:
        graph = self.graph
        if not (graph.joint or graph.others or self.reported.hidden):
            return super().log_likelihood(bound, values)
        problem = CustomProblem(self._rows(bound), ML).in_own_units()
        return Objective([problem]).value(self.reported.coordinates(values))

    @property
    def can_draw(self) -> bool:
        return self.graph.can_draw

    def priors(self) -> dict[str, tuple[str, bool]]:
        return {
            x.name: (pm.printing.str_for_dist(x).partition(" ~ ")[2], not has_op(x, "FlatRV", "HalfFlatRV"))
            for x in self.graph.model.free_RVs
            if x not in self.reported.integrated
        }

    def log_priors(self, values: np.ndarray) -> dict[str, np.ndarray]:
        graph = self.graph
        with working_on_graphs():
            reported = pt.tensor(dtype="float64", shape=values.shape[1:])
            pairs = dict(zip(graph.free, graph.free_values(reported), strict=True))
            pairs |= {angle: on_circle(pairs[angle]) for angle in graph.angles}
            return log_priors(pairs, [x for x in graph.free if x not in self.latent], reported, values)

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return priors.prior_draws(self.graph, size, rng)

    def evidence_cautions(self) -> Diagnostics:
        graph = self.graph
        if not graph.prior_potentials and not any(isinstance(x.owner.op, CustomDistRV) for x in graph.model.basic_RVs):
            return ()
        return (diagnostic("unnormalised_evidence"),)

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        return priors.log_prior_mass(self.graph, rng)

    def no_point_estimate(self, method: str) -> str | None:
        def guesses() -> np.ndarray:
            points = np.tile(self.graph.start, (STEP_TRIALS, 1))
            points[:, places_in(self.graph, self.reported)] = CustomProblem(self._rows(self.bound()), ML).guesses(
                STEP_TRIALS
            )
            return points

        return refusals.no_point_estimate(self.graph, method, guesses)

    def _same_posterior(self, first: BoundModel, second: BoundModel) -> bool:
        """Tell whether two builds have the same log posterior, by trying both at a few points."""
        problems = [bound.builder.problem(bound, POSTERIOR) for bound in (first, second)]
        if first.names != second.names or problems[0].dim != problems[1].dim:
            return False
        a, b = (Objective([problem]).value(self.graph.probes) for problem in problems)
        return bool(np.isfinite(a).all() and np.allclose(a, b, rtol=1e-12, atol=0))

    def training(self, counts: np.ndarray) -> BoundModel:
        graph, weighted = self.graph, self.reweighted(counts, None)
        if not graph.is_aligned or graph.others or self.reported.hidden or ready_model(graph.spec):
            return weighted
        kept = repeated(counts, "a CustomModel")
        shorter = self._on_rows(kept)
        if self.latent and shorter.coordinate_shapes != graph.coordinate_shapes:  # each keeps its place
            return weighted
        fresh = CustomBuilder(shorter).bound()
        # If the function learnt nothing from the rows that are left out, weights can stand for them.
        return weighted if self._same_posterior(weighted, fresh) or self._reads_earlier_rows(shorter, kept) else fresh

    def _on_rows(self, index: np.ndarray) -> CustomGraph:
        return CustomGraph(self.graph.spec, self.graph.table.take(index))

    def _reads_earlier_rows(self, shorter: CustomGraph, kept: np.ndarray) -> bool:
        """Tell whether a row depends on those before it, as by a lag or its position. No gap may then be closed up."""
        own, values = self.graph, self.graph.values(self.graph.probes)
        if own.coordinate_shapes != shorter.coordinate_shapes:
            return False
        if agree(own.logp(values, own.y)[:, kept], shorter.logp(values, shorter.y)):
            return False
        return keeps_rows(self._on_rows(np.arange(len(own.y) - 1)), own, own.probes)

    def reweighted(self, counts: np.ndarray, source: Table | None) -> BoundModel:
        self.graph.require_rows("leaving rows out")
        if source is not None and source is not self.graph.rows:
            raise SpecError(f"{self.graph.spec!r} learns from its data, so rows cannot be added to a fit.")
        return replace(self, weights=counts.astype(float)).bound()

    def rebound(self, table: Table, counts: np.ndarray) -> BoundModel:
        bound = bind_custom(self.graph.spec, table, "error")
        return bound if (counts == 1).all() else bound.reweighted(counts)

    def _completion(self, rows: np.ndarray | None = None, kind: str | None = None) -> Completion:
        graph, how = self.graph, self.latent_as
        return Completion(
            source=self.reported,
            graph=graph,
            rows=np.arange(len(graph.y)) if rows is None else rows,
            kind="given" if how == "given" else kind or ("estimate" if self.marginal else "posterior"),
            weights=self.weights,
            y=self.y,
            method=self.method,
            afresh=how == "marginal",
        )

    def _of_rows(self, completion: Completion, values: np.ndarray, seed: int) -> CustomDistribution:
        if self.latent_as in ("marginal", "prior"):
            completion = replace(completion, weights=np.zeros(len(completion.graph.y)))
        discrete = completion.graph.discrete
        return CustomDistribution(
            values=values, discrete=discrete, completion=completion, rows=completion.rows, seed=seed
        )

    def left_out(self, bound: BoundModel, values: np.ndarray) -> CustomDistribution:
        return replace(self._of_rows(self._completion(), values, 0), left_out=True)

    def heldout(self, values: np.ndarray, source: Table, index: np.ndarray, seed: int) -> CustomDistribution:
        if source is self.graph.rows:
            return replace(self._of_rows(self._completion(index), values, seed), left_out=True)
        return self.distribution(values, source.take(index), True, seed)

    def with_latent(self, bound: BoundModel, values: np.ndarray) -> tuple[BoundModel, np.ndarray]:
        if not self.reported.hidden:
            return bound, values
        every = self._completion().drawn(values, np.arange(len(values)), np.random.default_rng(0))
        return replace(bound, builder=replace(self, latent_as="given")), np.hstack([values, every])

    def latent_table(self, values: np.ndarray) -> pd.DataFrame | None:
        return latent_table(self._completion(), values)

    def uncertain(self, values: np.ndarray, weights: np.ndarray, table: Table | None, seed: int) -> CustomDistribution:
        found = self.distribution(values, table, False, seed)
        return replace(found, weights=weights, completion=replace(found.completion, kind="uncertain"))

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        graph, own = self.graph, self.graph.rows
        graph.require_values("a prediction")
        if data is None:
            return (None if self._rows_alike else own), ()
        ready = ready_model(graph.spec)
        table = table_or_arrays(ready.new_rows(data, own.columns) if ready and graph.is_aligned else data)
        known = [name for name in own.columns if name in table.columns]
        if graph.column in known and not self._has_responses(table):
            known.remove(graph.column)
        table = make_table(table, known or None)
        return without_gaps(table, gaps(table), missing)

    def _has_responses(self, table: Table) -> bool:
        """Tell whether new rows hold all their responses, which a lag or a censoring bound may read."""
        name = str(self.graph.column)
        return table.is_numeric(name) and name not in gaps(table) and self.graph.table.kind != "sequence"

    @cached_property
    def _rows_alike(self) -> bool:
        graph = self.graph
        is_one_column = graph.table.kind == "sequence" or (ready_model(graph.spec) and len(graph.rows.columns) == 1)
        if not is_one_column or graph.joint or graph.summed:
            return False
        return np.ptp(graph.logp(graph.values(graph.probes[:1]), np.full(len(graph.y), graph.y[0]))) == 0

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> CustomDistribution:
        if not response:
            # The marginal distribution ignores the other rows: a Gaussian process's mean would be 0 everywhere.
            self.graph.require_rows("a prediction")
        if table is None or table is self.graph.rows:
            rows = None if response or table is not None else np.arange(1)
            return self._of_rows(self._completion(rows), values, seed)
        return self._of_rows(with_new_rows(self._completion(), table, values, response=response), values, seed)


def _angle_notes(builder: CustomBuilder) -> Diagnostics:
    if not (names := [variable.name for variable in builder.graph.angles]):
        return ()
    centre = "its initial value, which should lie near its mode" if builder.latent else "its mode"
    return tuple(diagnostic("angle", name=name, centre=centre) for name in names)


def _checked_data(spec: CustomModel, data: Any, missing: str) -> tuple[Table, Diagnostics]:
    table = needed_columns(spec, table_or_arrays(data))
    table, notes = without_gaps(table, gaps(table), missing)
    if not len(table) and table.kind != "arrays":
        raise DataError("The data has no rows.")
    for name, column in table.columns.items():
        if column.dtype == object:
            table.check_range(name)
    return table, notes


def bind_custom(spec: CustomModel, data: Any, missing: str) -> BoundModel:
    """Check `data`, and build the model."""
    ready, given = ready_model(spec), None
    if data is None and ready is None:
        raise DataError(f"{spec!r} needs data to be built from.")
    table, notes = (None, ()) if data is None else _checked_data(spec, data, missing)
    if ready is not None:
        ready = ready if table is None else ready.holding(table)
        if table is not None and (table.kind == "arrays" or table.scalars):  # it may set more than the rows
            given = without(table, [name for name in [*table.columns, *table.scalars] if not ready.takes([name])])
        spec, table = replace(spec, build=ready), ready.table(spec.response, table)
    assert table is not None
    graph = CustomGraph(spec, table)
    if graph.column is not None:
        table.finite(graph.column)
    builder = CustomBuilder(graph, given_data=given)
    return builder.bound(notes + _angle_notes(builder))
