"""A `CustomModel` bound to its training rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm

from modinf_pymc._backend.built import Built, is_ordered_transform, split
from modinf_pymc._backend.cache import without_compiler
from modinf_pymc._backend.simulate import forward_draws
from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.layout import Variable
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.prior_draws import log_share, require_proper
from modinf_pymc._data.table import Table, gaps, make_table, without_gaps
from modinf_pymc._memory import require_memory
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, SpecError


@dataclass(frozen=True, eq=False)
class CustomLaw:
    """A `ResponseDistribution` for some of the rows of a built model."""

    built: Built
    values: np.ndarray  # of the free variables
    rows: np.ndarray  # positions in the built model
    seed: int
    labels: pd.Index | None = field(default=None, init=False)

    @property
    def n_draws(self) -> int:
        return len(self.values)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def discrete(self) -> bool:
        return self.built.discrete

    def _at(self, function: Callable[..., np.ndarray], x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The model takes one value a row, so a row that is asked about several times takes several rounds."""
        out, rounds = np.empty((self.n_draws, len(index))), pd.Series(index).groupby(index).cumcount().to_numpy()
        for turn in range(rounds.max(initial=-1) + 1):
            own, full = rounds == turn, self.built.y.astype(float)
            places = self.rows[index[own]]
            full[places] = x[own]
            out[:, own] = [function(point, full)[places] for point in self.values]
        return out

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        possible = np.isfinite(x) & ((x == np.floor(x)) | (not self.discrete))
        return np.where(possible, self._at(self.built.logp, np.where(possible, x, 0), index), -np.inf)

    def _derived(self, name: str, graph_of: Callable[..., Any]) -> Callable[..., np.ndarray] | None:
        if name not in self.built.__dict__:
            try:
                self.built.__dict__[name] = self.built.function_of_draw(graph_of)
            except NotImplementedError:
                self.built.__dict__[name] = None
        return self.built.__dict__[name]

    @cached_property
    def _sample(self) -> np.ndarray:
        """Draws that stand in where PyMC knows no formula."""
        return self.draw(np.resize(np.arange(self.n_draws), max(self.n_draws, 4000)), np.random.default_rng(self.seed))

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        function = self._derived("_logcdf", lambda variable, at: pm.logcdf(variable, at, warn_rvs=False))
        if function is None:
            return (self._sample[:, index] <= x).mean(axis=0, keepdims=True)
        return np.exp(self._at(function, np.clip(np.floor(x), -(2.0**53), 2.0**53) if self.discrete else x, index))

    def mean(self, index: np.ndarray) -> np.ndarray:
        from pymc.distributions.moments.means import mean

        function = self._derived("_mean", lambda variable, at: mean(variable))
        return (
            self._sample[:, index].mean(axis=0, keepdims=True)
            if function is None
            else self._at(function, 0 * index, index)
        )

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.quantile(self._sample[:, index], [q / 2, (1 + q) / 2], axis=0, method="nearest").astype(float)
        return low, high

    @cached_property
    def _observed(self) -> np.ndarray:
        require_memory(8 * self.n_draws * self.n_rows, "A CustomModel's log-likelihood", "Ask for fewer draws.")
        return self._at(self.built.logp, self.built.y[self.rows], np.arange(self.n_rows))

    def observed(self, index: np.ndarray) -> np.ndarray:
        return self._observed[:, index]

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        built = self.built
        if not built.free:
            with without_compiler():
                return pm.draw(built.observed, len(picks), rng, mode="FAST_COMPILE").reshape(len(picks), -1)[
                    :, self.rows
                ]
        parts = split(self.values[picks], built.shapes[: len(built.free)])
        values = {variable.name: part for variable, part in zip(built.free, parts, strict=True)}
        return forward_draws(built.model, values, built.observed.name, rng)[:, self.rows]


@dataclass(frozen=True, eq=False)
class CustomSetup(BoundModel):
    """A built model. `row_counts` may leave rows out, so that a fold can reuse the compiled code."""

    model: CustomModel
    table: Table
    built: Built
    row_counts: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for variable in self.variables.values() for name in variable.names)

    @property
    def variables(self) -> Mapping[str, Variable]:
        return self.built.variables

    @property
    def weights(self) -> np.ndarray | None:
        return self.row_counts

    @property
    def discrete(self) -> bool:
        return self.built.discrete

    @property
    def response_name(self) -> str:
        return self.built.observed.name

    @property
    def prior_texts(self) -> dict[str, str]:
        return {variable.name: pm.printing.str_for_dist(variable).partition(" ~ ")[2] for variable in self.built.free}

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.built.y.astype(float), None

    def improper(self) -> list[str]:
        return [
            variable.name
            for variable in self.built.free
            if type(variable.owner.op).__name__ in ("FlatRV", "HalfFlatRV")
        ]

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        # The function may tell rows apart by their position, or by arrays of its own.
        return np.arange(len(self.table)), np.arange(len(self.table))

    def evidence_cautions(self) -> tuple[str, ...]:
        note = (
            "The evidence counts the model's potentials as they are. "
            "It is off by a constant unless they are normalised."
        )
        return (note,) * bool(self.built.model.potentials)

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        """An ordered transform cuts a prior down without rescaling it."""
        built = self.built
        ordered = [
            variable for variable in built.free if is_ordered_transform(built.model.rvs_to_transforms.get(variable))
        ]
        if not ordered:
            return 0.0, 0.0
        with without_compiler():
            shapes = [built.shapes[built.free.index(variable)] for variable in ordered]
            arguments = [argument for variable in ordered for argument in variable.owner.op.dist_params(variable.owner)]
            if all(np.ptp(value) == 0 for value in pm.draw(arguments, 1, rng, mode="FAST_COMPILE")):
                return -sum(math.prod(shape[:-1]) * math.lgamma(shape[-1] + 1) for shape in shapes), 0.0
            drawn = pm.draw(ordered, 20_000, rng, mode="FAST_COMPILE")
        return log_share(np.all([(np.diff(value).reshape(len(value), -1) >= 0).all(axis=1) for value in drawn], axis=0))

    def no_point_estimate(self, method: str) -> str | None:
        built = self.built
        if discrete := [variable.name for variable in built.model.discrete_value_vars]:
            return (
                f"{self.model!r} has the discrete latent variables {discrete}, "
                "which no optimiser or NUTS can move. Sum them out, as pm.Mixture does."
            )
        if built.hierarchical:
            return (
                f"{self.model!r} has the hierarchical latent variables {built.hierarchical}. Its joint mode is "
                "degenerate, and no ML or MAP estimate. Use sample, and compare by loo or kfold."
            )
        if method == "ml" and built.model.potentials:
            return (
                f"{self.model!r} has potentials, which could be part of its prior or of its likelihood, "
                "so it has no clear ML estimate. Use fit_map."
            )
        return None

    def _free_values(self, values: np.ndarray) -> np.ndarray:
        return values[:, : sum(int(np.prod(shape)) for shape in self.built.shapes[: len(self.built.free)])]

    def _same_rows(self, other: Built, own: np.ndarray, theirs: np.ndarray, values: np.ndarray) -> bool:
        """Tell whether another build has the same parameters, and gives the shared rows the same densities."""
        mine = self.built
        if [v.name for v in mine.free] != [v.name for v in other.free] or mine.raw_shapes != other.raw_shapes:
            return False
        return all(
            np.allclose(
                mine.logp(point, mine.y)[own], other.logp(point, other.y)[theirs], rtol=1e-9, atol=1e-12, equal_nan=True
            )
            for point in self._free_values(values)
        )

    def training(self, counts: np.ndarray) -> Self:
        from modinf_pymc._backend.custom_problem import same_density

        table = self.table.take(repeated(counts, "a CustomModel"))
        fresh = type(self)(self.model, table, Built(self.model, table))
        # If the function learnt nothing from the rows that are left out, weights can stand for them.
        weighted = self.reweighted(counts)
        return weighted if same_density(weighted, fresh) else fresh

    def reweighted(self, counts: np.ndarray, source: Self | None = None) -> Self:
        if source is not None and source.built is not self.built:
            raise SpecError(f"{self.model!r} learns from its data, so rows cannot be added to a fit.")
        return replace(self, row_counts=counts.astype(float), notes=())

    def heldout(self, values: np.ndarray, source: Self, index: np.ndarray, seed: int) -> CustomLaw:
        if source.built is self.built:
            return CustomLaw(self.built, self._free_values(values), index, seed)
        return self.distribution(values, source.table.take(index), seed=seed)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, tuple[str, ...]]:
        if data is None:
            return (None if self.table.kind == "sequence" and self._rows_alike else self.table), ()
        table = make_table(data)
        table = make_table(
            table, [name for name in self.table.columns if name in table.columns and name != self.built.column] or None
        )
        return without_gaps(table, gaps(table), missing)

    @cached_property
    def _rows_alike(self) -> bool:
        from modinf_pymc._backend.custom_problem import probe_values

        (point,) = self._free_values(probe_values(self)[:1])
        return np.ptp(self.built.logp(point, np.full(len(self.table), self.built.y[0]))) == 0

    def distribution(
        self, values: np.ndarray, table: Table | None = None, *, response: bool = True, seed: int = 0
    ) -> CustomLaw:
        n, free = len(self.table), self._free_values(values)
        if table is None or table is self.table:
            return CustomLaw(self.built, free, np.arange(n if response or table is not None else 1), seed)
        absent = [name for name in self.table.columns if name not in table.columns and name not in self.table.scalars]
        other = self._extended(table, response, free[0])
        self._check_unneeded(table, other, [name for name in absent if name != self.built.column], free[0])
        if not self._same_rows(other, np.arange(n), np.arange(n), values[:3]):
            raise SpecError(
                f"{self.model!r} builds another model when rows are added: it computes something from its data, such "
                "as a mean or the number of levels, and the fit does not hold for that. "
                "Compute such constants once, outside the function."
            )
        return CustomLaw(other, free, n + np.arange(len(table)), seed)

    def _extended(self, table: Table, response: bool, point: np.ndarray, varied: Sequence[str] = ()) -> Built:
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
            if name not in new and (len(distinct) > 1 or name == self.built.column or name in self.table.scalars):
                new[name] = distinct[int(name in varied)]
        shared = [name for name in own if name in new]
        both = make_table(pd.concat([own[shared], new[shared]], ignore_index=True))
        try:
            other = Built(self.model, replace(both, kind=self.table.kind, scalars=self.table.scalars))
            if other.raw_shapes == self.built.raw_shapes:
                other.logp(point, other.y)
        except (DataError, IndexError) as error:
            raise DataError(
                f"The new rows lack a column, or hold a level that the fit has not seen: {error}"
            ) from error
        return other

    def _check_unneeded(self, table: Table, other: Built, absent: list[str], point: np.ndarray) -> None:
        """Refuse new rows whose distribution depends on a value that had to be filled in."""

        def matter(names: list[str]) -> bool:
            changed = self._extended(table, False, point, names)
            return not np.allclose(changed.logp(point, other.y), other.logp(point, other.y), 1e-12, 0, equal_nan=True)

        if absent and other.raw_shapes == self.built.raw_shapes and matter(absent):
            needed = [name for name in absent if matter([name])] or absent
            raise DataError(f"The new rows lack the columns {needed}, which {self.model!r} needs.")

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        require_proper(self, "The prior predictive distribution")
        size = min(size, 4000)
        with without_compiler():
            drawn = pm.draw(self.built.reported, size, rng, mode="FAST_COMPILE") if self.built.reported else []
        return np.hstack([value.reshape(size, -1) for value in drawn] or [np.empty((1, 0))]).astype(float)


def _unused(spec: CustomModel, table: Table, name: str) -> bool:
    try:
        Built(spec, make_table(table, [other for other in table.columns if other != name]))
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


def bind_custom(spec: CustomModel, data: Any, missing: str) -> CustomSetup:
    """Check `data`, and build the model."""
    if data is None:
        raise DataError(f"{spec!r} needs data to be built from.")
    table = needed_columns(spec, make_table(data))
    table, notes = without_gaps(table, gaps(table), missing)
    if not len(table):
        raise DataError("The data has no rows.")
    built = Built(spec, table)
    if built.column is not None:
        table.finite(built.column)
    return CustomSetup(spec, table, built, None, notes)
