"""Bind a design to its model with the group effects integrated out, for ML and MAP."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.latent.integral import approximate_method
from modinf_pymc._backend.latent.modes import Modes, NoModeError
from modinf_pymc._backend.mixed.designs import (
    conditional_design,
    effect_labels,
    is_linear_mixed,
    latent_sets,
    marginal_layout,
    obstacle,
    with_offsets,
)
from modinf_pymc._backend.mixed.distribution import GroupedDistribution
from modinf_pymc._backend.mixed.problem import Marginal, MarginalProblem
from modinf_pymc._backend.mixed.targets import GroupsBuilder, distribution_of_rows
from modinf_pymc._backend.problem import ML, Target
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import child_seed
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._data.table import Table
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc.errors import FitError, SpecError

DRAWS, FEWEST_DRAWS, FEWEST_POINTS = 4096, 256, 32
LEAST_SD = 1e-100  # the model with effects divides them by it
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
        return (
            "exact"
            if is_linear_mixed(self.design.plan)
            else self.method or approximate_method(latent_sets(self.design))
        )

    def no_point_estimate(self, method: str) -> str | None:
        return obstacle(self.design)

    def problem(self, bound: BoundModel, target: Target) -> MarginalProblem:
        return MarginalProblem(bound, target, Marginal(self.design, self.integration, self.restricted, self.rebind))

    @cached_property
    def _likelihood(self) -> MarginalProblem:
        return self.problem(self.bound(), ML)

    def log_likelihood(self, bound: BoundModel, values: np.ndarray) -> np.ndarray:
        problem = self._likelihood
        return problem.integral.evaluate(problem.unconstrain(values), gradient=False)[0] + problem.constant

    def _modes(self, values: np.ndarray) -> Iterator[Modes]:
        problem = self._likelihood
        try:
            yield from map(problem.integral.modes, problem.integral.passes(problem.unconstrain(values)))
        except NoModeError:
            raise FitError("The group effects have no mode at these parameters. See the fit's notes.") from None

    def effects(self, values: np.ndarray, z: np.ndarray | None = None) -> list[np.ndarray]:
        """Give each term's effects as draws by levels by columns: their modes given the data, or draws about those.

        `z` holds standard normal vectors for the draws, as values by repeats by effects.
        """
        parts, done = [], 0
        for modes in self._modes(values):
            standardised = modes.at.latent[:, None]
            if z is not None:
                standardised = standardised + modes.precision.deviations(z[done : done + len(standardised)])
            done += len(standardised)
            pairs = zip(self._likelihood.pattern.places, modes.roots, strict=True)
            parts.append([np.concatenate(standardised[:, :, places] @ roots.mT[:, None]) for places, roots in pairs])
        return [np.concatenate(term) for term in zip(*parts, strict=True)]

    def _spreads(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each term's standard deviations given the data, as levels by columns, at one draw."""
        (modes,), pattern = self._modes(values[None]), self._likelihood.pattern
        covariances = modes.precision.row_covariances()[0]
        for levels, columns, (root,) in zip(pattern.levels, pattern.columns, modes.roots, strict=True):
            own = covariances[columns, columns][..., np.unique(levels, return_index=True)[1]]
            yield np.sqrt(np.maximum(np.einsum("ca,abg,cb->gc", root, own, root), 0))

    def effects_table(self, values: np.ndarray) -> pd.DataFrame:
        """Give each effect's conditional mode and standard deviation, under the name that a posterior gives it."""
        modes = np.concatenate([own[0].T.ravel() for own in self.effects(values[None])])
        sds = np.concatenate([own.T.ravel() for own in self._spreads(values)])
        get, groups = self._marginal.layout.getter(values), self.design.layout.effects
        varies = np.concatenate([np.repeat(get(group.sds) > 0, len(group.names[0])) for group in groups])
        return effect_labels(self.design).assign(mode=np.where(varies, modes, 0.0), sd=np.where(varies, sds, 0.0))

    def latent_table(self, values: np.ndarray) -> pd.DataFrame:
        return self.effects_table(values[0])[["mode", "sd"]]

    def _joint_values(self, values: np.ndarray, effects: list[np.ndarray]) -> np.ndarray:
        layout = self.design.layout
        joint = np.empty((len(values), len(layout.names)))
        joint[:, list(layout.positions(self._marginal.names))] = values
        for group, own in zip(layout.effects, effects, strict=True):
            joint[:, np.array([layout.positions(names) for names in group.names]).T] = own
            sds = [layout.index[name] for name in group.sds if name in layout.free]
            joint[:, sds] = np.maximum(joint[:, sds], LEAST_SD)
        return joint

    def with_latent(self, bound: BoundModel, values: np.ndarray) -> tuple[BoundModel, np.ndarray]:
        return bind_design(self.design), self._joint_values(values, self.effects(values))

    def _jointly(self, values: np.ndarray, effects: list[np.ndarray], rows: Rows, seed: int) -> ResponseDistribution:
        return distribution_of_rows(self.design, self._joint_values(values, effects), rows, seed)

    def uncertain(
        self, values: np.ndarray, weights: np.ndarray, table: Table | None, seed: int
    ) -> ResponseDistribution:
        """Draw the known groups' effects too. Each value of the parameters serves several draws of those."""
        size = int(np.clip(DRAWN_EFFECTS // len(self.design.names), FEWEST_DRAWS, DRAWS))
        distinct = min(size, len(values), max(FEWEST_POINTS, int(DRAWING_WORK / self._likelihood.work)))
        picks, repeats = np.linspace(0, len(values) - 1, distinct).astype(int), size // distinct
        z = even_normals(distinct * repeats, self._likelihood.pattern.size, child_seed(seed, "known"))
        effects = self.effects(values[picks], z.reshape(distinct, repeats, -1))
        picks = np.repeat(picks, repeats)
        found = self._jointly(values[picks], effects, self.encoded(table, False), seed)
        return replace(found, weights=weights[picks] / weights[picks].sum())

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> GroupedDistribution:
        from modinf_pymc._backend.spec.row_model import row_distribution

        rows = with_offsets(self.encoded(table, response), self.design.plan)
        given = row_distribution(conditional_design(self._marginal, priors=False), values, rows)
        parts = {item.name: getattr(given, item.name) for item in fields(given)}
        return GroupedDistribution(
            **parts, without_effects=given, design=self._marginal, modes=self.effects, jointly=self._jointly
        )


def _check_reml(design: Design | None) -> None:
    if design is None or not design.plan.has_groups:
        raise SpecError("REML is for a Model with group effects, such as 'y ~ x + (1 | g)'. Leave reml out.")
    if not is_linear_mixed(design.plan) or design.plan.family.columns:
        raise SpecError(
            "REML is for the normal family, with the identity link, group effects on the mean alone, and a response "
            "that is seen in full. Leave reml out to fit by maximum likelihood."
        )


def integrated(bound: BoundModel, *, restricted: bool = False, method: str | None = None) -> BoundModel:
    """Give the model that ML and MAP fit: the same one, with any latent variables integrated out."""
    if restricted:
        _check_reml(bound.design)
    if isinstance(bound.builder, MarginalBuilder) or bound.design is None or not bound.design.plan.has_groups:
        return bound.builder.marginalised(bound, method)
    return replace(MarginalBuilder(bound.design, restricted=restricted, method=method).bound(), source=bound.source)


def integrated_by(bound: BoundModel, **changes: Any) -> BoundModel:
    """Give a model whose effects are integrated out already, with another `method`, or `restricted`."""
    builder: Any = bound.builder
    return replace(bound, builder=replace(builder, **changes))


def marginal_builder(bound: BoundModel) -> MarginalBuilder | None:
    """Give the builder of a model whose group effects are integrated out, and None for any other."""
    return bound.builder if isinstance(bound.builder, MarginalBuilder) else None
