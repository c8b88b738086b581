"""Bind a design to its model with the group effects integrated out, for ML and MAP."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.latent.integral import approximate_method
from modinf_pymc._backend.mixed.designs import (
    conditional_design,
    effect_labels,
    has_processes,
    is_linear_mixed,
    latent_sets,
    marginal_layout,
    obstacle,
    with_offsets,
)
from modinf_pymc._backend.mixed.distribution import GroupedDistribution
from modinf_pymc._backend.mixed.effects import GivenData
from modinf_pymc._backend.mixed.problem import Marginal, MarginalProblem
from modinf_pymc._backend.mixed.processes import ProcessProblem
from modinf_pymc._backend.mixed.targets import GroupsBuilder
from modinf_pymc._backend.problem import ML, Target
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._backend.spec.new_rows import distribution_of_rows
from modinf_pymc._calls import child_seed
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc.errors import SpecError

DRAWS, FEWEST_DRAWS, FEWEST_POINTS = 4096, 256, 32
DRAWN_EFFECTS = 20_000_000
DRAWING_WORK = 4e9  # in rows of an ordinary model, which is a few seconds


@dataclass(frozen=True, eq=False)
class MarginalBuilder(GroupsBuilder):
    """`design` has the effects among its numbers, and `values` here do not. `restricted` asks for REML."""

    restricted: bool = False
    method: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}  # compiled functions cannot travel

    @cached_property
    def _marginal(self) -> Design:
        return replace(self.design, layout=marginal_layout(self.design.layout))

    def bound(self) -> BoundModel:
        """Give the bound model."""
        return replace(bind_design(self._marginal), builder=self)

    def rebind(self, design: Design) -> BoundModel:
        return replace(self, design=design).bound()

    @cached_property
    def integration(self) -> str:  # type: ignore[override]
        if is_linear_mixed(self.design.plan):
            return "exact"
        return self.method or (
            "laplace" if has_processes(self.design.plan) else approximate_method(latent_sets(self.design))
        )

    def no_point_estimate(self, method: str) -> str | None:
        return obstacle(self.design)

    def problem(self, bound: BoundModel, target: Target) -> MarginalProblem:
        kind = ProcessProblem if has_processes(self.design.plan) else MarginalProblem
        return kind(bound, target, Marginal(self.design, self.integration, self.restricted, self.rebind))

    @cached_property
    def _likelihood(self) -> MarginalProblem:
        return self.problem(self.bound(), ML)

    def log_likelihood(self, bound: BoundModel, values: np.ndarray) -> np.ndarray:
        problem = self._likelihood
        return problem.integral.evaluate(problem.unconstrain(values), gradient=False)[0] + problem.constant

    @cached_property
    def given_data(self) -> GivenData:
        """The effects."""
        return GivenData(self.design, self._marginal, lambda: self._likelihood)

    @property
    def n_smooth(self) -> int:
        return sum(len(own.names[0]) for own in self.design.layout.processes if own.kind == "smooth")

    def effects_table(self, values: np.ndarray) -> pd.DataFrame:
        """Give the group effects' conditional modes and standard deviations."""
        return effect_labels(self.design).join(self.given_data.table(values))

    def latent_table(self, values: np.ndarray) -> pd.DataFrame | None:
        return self.given_data.table(values[0]) if self.given_data.size else None

    def with_latent(self, bound: BoundModel, values: np.ndarray) -> tuple[BoundModel, np.ndarray]:
        return bind_design(self.design), self.given_data.joint_values(values, self.given_data.effects(values))

    def uncertain(
        self, values: np.ndarray, weights: np.ndarray, table: Table | None, seed: int
    ) -> ResponseDistribution:
        """Draw the known effects too. Each value of the parameters serves several draws of those."""
        given, size = self.given_data, int(np.clip(DRAWN_EFFECTS // len(self.design.names), FEWEST_DRAWS, DRAWS))
        distinct = min(size, len(values), max(FEWEST_POINTS, int(DRAWING_WORK / self._likelihood.work)))
        picks, repeats = np.linspace(0, len(values) - 1, distinct).astype(int), size // distinct
        z = even_normals(distinct * repeats, max(given.size, 1), child_seed(seed, "known"))
        effects = given.effects(values[picks], z.reshape(distinct, repeats, -1))
        picks = np.repeat(picks, repeats)
        found = distribution_of_rows(
            self.design, given.joint_values(values[picks], effects), self.encoded(table, False), seed
        )
        return replace(found, weights=weights[picks] / weights[picks].sum())

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> GroupedDistribution:
        from modinf_pymc._backend.spec.row_model import row_distribution

        rows = with_offsets(self.encoded(table, response), self.design.plan)
        given = row_distribution(conditional_design(self._marginal, priors=False), values, rows)
        parts = {item.name: getattr(given, item.name) for item in fields(given)}
        return GroupedDistribution(**parts, without_effects=given, design=self._marginal, given_data=self.given_data)


def _check_reml(design: Design | None) -> None:
    if design is None or not (design.plan.has_latent or design.plan.serial) or design.plan.curve:
        raise SpecError(
            "REML is for a linear Model with group effects, smooths or an autoregression, such as 'y ~ x + (1 | g)'. "
            "Leave reml out."
        )
    if not is_linear_mixed(design.plan) or design.plan.family.columns:
        raise SpecError(
            "REML is for the normal family, with the identity link, group effects on the mean alone, and a response "
            "that is seen in full. Leave reml out to fit by maximum likelihood."
        )


def integrated(bound: BoundModel, *, restricted: bool = False, method: str | None = None) -> BoundModel:
    """Give the model that ML and MAP fit: the same one, with any latent variables integrated out."""
    if restricted:
        _check_reml(bound.design)
    if isinstance(bound.builder, MarginalBuilder) or bound.design is None or not (bound.plan.has_latent or restricted):
        return bound.builder.marginalised(bound, method)
    return replace(MarginalBuilder(bound.design, restricted=restricted, method=method).bound(), source=bound.source)


def integrated_by(bound: BoundModel, **changes: Any) -> BoundModel:
    """Give a model whose effects are integrated out already, with another `method`, or `restricted`."""
    builder: Any = bound.builder
    return replace(bound, builder=replace(builder, **changes))


def marginal_builder(bound: BoundModel) -> MarginalBuilder | None:
    """Give the builder of a model whose group effects are integrated out, and None for any other."""
    return bound.builder if isinstance(bound.builder, MarginalBuilder) else None
