"""Bind a design to its model with the group effects integrated out, for ML and MAP."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.marginal.designs import (
    conditional_design,
    effect_labels,
    integration,
    is_linear_mixed,
    marginal_layout,
    obstacle,
    with_offsets,
)
from modinf_pymc._backend.marginal.distribution import GroupedDistribution
from modinf_pymc._backend.marginal.modes import Modes, NoModeError
from modinf_pymc._backend.marginal.problem import Marginal, MarginalProblem
from modinf_pymc._backend.marginal.targets import GroupsBuilder, distribution_of_rows
from modinf_pymc._backend.problem import ML, Goal
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import child_seed
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._data.table import Table
from modinf_pymc.errors import FitError, SpecError

FEW_DRAWS, FEWEST_POINTS = 256, 32
LEAST_SD = 1e-100  # the model with effects divides them by it
DRAWN_EFFECTS = 20_000_000
DRAWING_WORK = 1e9  # in rows of an ordinary model, which is a few seconds


@dataclass(frozen=True, eq=False)
class MarginalBuilder(GroupsBuilder):
    """`design` has the effects among its numbers, and `values` here do not. `restricted` asks for REML."""

    restricted: bool = False
    by_laplace: bool = False  # whether to do without quadrature, so as to match a larger model

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}  # compiled functions cannot travel

    @cached_property
    def _marginal(self) -> Design:
        return replace(self.design, layout=marginal_layout(self.design.layout))

    def bound(self) -> BoundModel:
        """Give the bound model."""
        return replace(bind_design(self._marginal), builder=self)

    def _rebind(self, design: Design) -> BoundModel:
        return replace(self, design=design).bound()

    @property
    def integration(self) -> str:
        """How the effects are integrated out."""
        return "laplace" if self.by_laplace else integration(self.design)

    def no_point_estimate(self, method: str) -> str | None:
        return obstacle(self.design)

    def problem(self, bound: BoundModel, goal: Goal) -> MarginalProblem:
        return MarginalProblem(bound, goal, Marginal(self.design, self.integration, self.restricted, self._rebind))

    def training(self, counts: np.ndarray) -> BoundModel:
        return self._rebind(self.design.training(counts))

    def reweighted(self, counts: np.ndarray, source: Table | None) -> BoundModel:
        return self._rebind(self.design.reweighted(counts, source))

    def written_out(self, bound: BoundModel) -> BoundModel:
        return bound if bound.weights is None else self._rebind(self.design.written_out())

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

    def effects(self, values: np.ndarray, rng: np.random.Generator | None = None, repeats: int = 1) -> list[np.ndarray]:
        """Give each term's effects as draws by levels by columns: their modes given the data, or draws about those."""
        parts = []
        for modes in self._modes(values):
            standardised = modes.at.effects[:, None]
            if rng is not None:
                standardised = standardised + np.stack([modes.precision.draw(rng) for _ in range(repeats)], axis=1)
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

    def uncertain(self, values: np.ndarray, table: Table | None, seed: int) -> ResponseDistribution:
        """Draw the known groups' effects too. In a large model, each draw of the parameters serves several of those."""
        size = min(len(values), max(FEW_DRAWS, DRAWN_EFFECTS // len(self.design.names)))
        distinct = min(size, max(FEWEST_POINTS, int(DRAWING_WORK / self._likelihood.work)))
        repeats = size // distinct if len(values) > 1 else FEW_DRAWS
        effects = self.effects(values[:distinct], np.random.default_rng(child_seed(seed, "known")), repeats)
        values = np.repeat(values[:distinct], repeats, axis=0)
        if len(values) >= FEW_DRAWS:
            return self._jointly(values, effects, self.encoded(table, False), seed)
        # So few draws of new groups would be too noisy, and there is time to average over them exactly.
        return replace(self.distribution(values, table, False, seed), drawn=effects)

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


def integrated(bound: BoundModel, *, restricted: bool = False) -> BoundModel:
    """Give the model that ML and MAP fit: the same one, with any group effects integrated out."""
    if restricted:
        _check_reml(bound.design)
    if isinstance(bound.builder, MarginalBuilder) or bound.design is None or not bound.design.plan.has_groups:
        return bound
    return replace(MarginalBuilder(bound.design, restricted=restricted).bound(), source=bound.source)


def integrated_alike(null: BoundModel, alternative: BoundModel) -> tuple[BoundModel, BoundModel]:
    """Use Laplace's approximation for both models if the larger needs it, so that its error cancels in their ratio."""
    null, alternative = integrated(null), integrated(alternative)
    inner, outer = marginal_builder(null), marginal_builder(alternative)
    if inner and outer and (inner.integration, outer.integration) == ("quadrature", "laplace"):
        null = replace(null, builder=replace(inner, by_laplace=True))
    return null, alternative


def marginal_builder(bound: BoundModel) -> MarginalBuilder | None:
    """Give the builder of a model whose group effects are integrated out, and None for any other."""
    return bound.builder if isinstance(bound.builder, MarginalBuilder) else None
