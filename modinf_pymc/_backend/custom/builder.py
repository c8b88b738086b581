"""Bind a `CustomModel` to its training rows."""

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
from modinf_pymc._backend.custom import priors
from modinf_pymc._backend.custom.columns import needed_columns, unread_columns, without
from modinf_pymc._backend.custom.dispersion import dispersion_names
from modinf_pymc._backend.custom.distribution import CustomDistribution
from modinf_pymc._backend.custom.graph import CustomGraph, on_circle
from modinf_pymc._backend.custom.hierarchy import hierarchical
from modinf_pymc._backend.custom.problem import CustomProblem
from modinf_pymc._backend.custom.steps import jumping_parameters, step_functions
from modinf_pymc._backend.log_priors import log_priors
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, Target
from modinf_pymc._calls import quiet
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.table import Table, gaps, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, SpecError

STEP_TRIALS = 24  # points between which a jump in the density is sought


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

    def bound(self, notes: Diagnostics = ()) -> BoundModel:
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
            in_code=True,
            notes=notes,
        )

    @cached_property
    def latent(self) -> list[str]:
        """The variables whose spread is itself a parameter."""
        return hierarchical(self.graph)

    @cached_property
    def _on_read_columns(self) -> "CustomBuilder":
        if not (unread := unread_columns(self.graph, self.table, list(self.table.columns))):
            return self
        table = without(self.table, unread)
        return replace(self, table=table, graph=CustomGraph(self.spec, table))

    def for_storage(self, bound: BoundModel) -> BoundModel:
        with quiet():
            return self._on_read_columns.bound(bound.notes)

    def problem(self, bound: BoundModel, target: Target) -> CustomProblem:
        if self.graph.model.discrete_value_vars:
            raise SpecError(str(self.no_point_estimate("map")))
        return CustomProblem(bound, self.graph, target, has_latent=bool(self.latent))

    def user_model(self, *, from_prior: bool = False) -> Any:
        if from_prior and self.log_prior_mass(np.random.default_rng(0))[0] < 0:
            raise SpecError(
                "SMC starts from prior draws, which ignore an ordered transform, and any other that restricts a prior. "
                "Use method='bridge'."
            )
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
            pairs |= {angle: on_circle(pairs[angle]) for angle in graph.angles}
            return log_priors(pairs, [x for x in graph.free if x.name not in self.latent], reported, values)

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return priors.prior_draws(self.graph, size, rng)

    def evidence_cautions(self) -> Diagnostics:
        model = self.graph.model
        if not model.potentials and not any(isinstance(x.owner.op, CustomDistRV) for x in model.basic_RVs):
            return ()
        return (diagnostic("unnormalised_evidence"),)

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        return priors.log_prior_mass(self.graph, rng)

    def no_point_estimate(self, method: str) -> str | None:
        graph = self.graph
        if discrete := [variable.name for variable in graph.model.discrete_value_vars]:
            return (
                f"{self.spec!r} has the discrete latent variables {discrete}, "
                "which no optimiser or NUTS can move. Sum them out, as pm.Mixture does."
            )
        if self.latent:
            return (
                f"{self.spec!r} has the hierarchical latent variables {self.latent}. Its joint mode is "
                "degenerate, and no ML or MAP estimate. Use sample, and compare by loo or kfold."
            )
        if method == "ml" and graph.model.potentials:
            return (
                f"{self.spec!r} has potentials, which could be part of its prior or of its likelihood, "
                "so it has no clear ML estimate. Use fit_map."
            )
        if jumping := self._jumping(ML if method == "ml" else MAP):
            return (
                f"The density of {self.spec!r} jumps in {jumping}, through a step such as a comparison in a switch. No "
                "slope leads to the best change point, and it has no standard error. Smooth the step, as with "
                "pm.math.sigmoid((x - point) / width), or compare fits with the point fixed, or use sample."
            )
        return None

    def _jumping(self, target: Target) -> list[str]:
        if not (steps := step_functions(self.graph)):
            return []
        return jumping_parameters(self.graph, steps, self.problem(self.bound(), target).guesses(STEP_TRIALS))

    def _same_posterior(self, first: BoundModel, second: BoundModel) -> bool:
        """Tell whether two builds have the same log posterior, by trying both at a few points."""
        problems = [bound.builder.problem(bound, POSTERIOR) for bound in (first, second)]
        if first.names != second.names or problems[0].dim != problems[1].dim:
            return False
        a, b = (Objective([problem]).value(self.graph.probes) for problem in problems)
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
        own, values = self.graph, self.problem(self.bound(), POSTERIOR).constrain(self.graph.probes)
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

    def rebound(self, table: Table, counts: np.ndarray) -> BoundModel:
        bound = bind_custom(self.spec, table, "error")
        return bound if (counts == 1).all() else bound.reweighted(counts)

    def _of_rows(self, graph: CustomGraph, values: np.ndarray, rows: np.ndarray, seed: int) -> CustomDistribution:
        return CustomDistribution(values=values, discrete=graph.discrete, graph=graph, rows=rows, seed=seed)

    def heldout(self, values: np.ndarray, source: Table, index: np.ndarray, seed: int) -> CustomDistribution:
        if source is self.table:
            return self._of_rows(self.graph, values, index, seed)
        return self.distribution(values, source.take(index), True, seed)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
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
        values = self.problem(self.bound(), POSTERIOR).constrain(self.graph.probes[:1])
        return np.ptp(self.graph.logp(values, np.full(len(self.table), self.graph.y[0]))) == 0

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> CustomDistribution:
        if not response:
            # The marginal distribution ignores the other rows: a Gaussian process's mean would be 0 everywhere.
            self.graph.require_rows("a prediction")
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


def _angle_notes(builder: CustomBuilder) -> Diagnostics:
    if not (names := [variable.name for variable in builder.graph.angles]):
        return ()
    centre = "its initial value, which should lie near its mode" if builder.latent else "its mode"
    return tuple(diagnostic("angle", name=name, centre=centre) for name in names)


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
    builder = CustomBuilder(spec, table, graph)
    return builder.bound(notes + _angle_notes(builder))
