"""Bind a design to its model with the group effects integrated out, for ML and MAP."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.marginal.designs import (
    conditional_design,
    integration,
    is_linear_mixed,
    marginal_layout,
    obstacle,
    with_offsets,
)
from modinf_pymc._backend.marginal.distribution import GroupedDistribution
from modinf_pymc._backend.marginal.modes import Modes, NoModeError
from modinf_pymc._backend.marginal.problem import MarginalProblem
from modinf_pymc._backend.marginal.targets import GroupsBuilder, distribution_of_rows
from modinf_pymc._backend.problem import ML, Goal
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._data.table import Table
from modinf_pymc.errors import FitError, SpecError


@dataclass(frozen=True, eq=False)
class MarginalBuilder(GroupsBuilder):
    """`design` has the effects among its numbers, and `values` here do not. `restricted` asks for REML."""

    restricted: bool = False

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
        return integration(self.design)

    def no_point_estimate(self, method: str) -> str | None:
        return obstacle(self.design)

    def problem(self, bound: BoundModel, goal: Goal) -> MarginalProblem:
        return MarginalProblem(bound, self.design, goal, self._rebind, restricted=self.restricted)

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

    def _modes(self, values: np.ndarray) -> Modes:
        try:
            return self._likelihood.integral.modes(self._likelihood.unconstrain(values[None]))
        except NoModeError:
            raise FitError("The group effects have no mode at these parameters. See the fit's notes.") from None

    def _scaled(self, modes: Modes, standardised: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._likelihood.pattern.places, modes.roots, strict=True)
        return [standardised[places] @ root[0].T for places, root in pairs]

    def effects(self, values: np.ndarray) -> list[np.ndarray]:
        """Give each term's conditional modes at one draw, as levels by columns."""
        modes = self._modes(values)
        return self._scaled(modes, modes.at.effects[0])

    def effects_table(self, values: np.ndarray) -> pd.DataFrame:
        """Give each effect's conditional mode and standard deviation, under the name that a posterior gives it."""
        modes, pattern, tables = self._modes(values), self._likelihood.pattern, []
        effects, covariances = self._scaled(modes, modes.at.effects[0]), modes.precision.row_covariances()[0]
        for i, (grouping, group) in enumerate(
            zip(self.design.encoder.groupings, self.design.layout.effects, strict=True)
        ):
            rows, columns, root = (
                np.unique(pattern.levels[i], return_index=True)[1],
                pattern.columns[i],
                modes.roots[i][0],
            )
            variances = np.einsum("ca,abg,cb->cg", root, covariances[columns, columns][..., rows], root)
            levels = [":".join(map(str, level)) if isinstance(level, tuple) else level for level in grouping.levels]
            for c, names in enumerate(group.names):
                term = self.design.plan.predictors[group.parameter].prefix + grouping.matrix.names[c]
                cells = {"group": grouping.term.name, "term": term, "level": levels}
                numbers = {"mode": effects[i][:, c], "sd": np.sqrt(np.maximum(variances[c], 0))}
                tables.append(pd.DataFrame(cells | numbers, index=list(names)))
        return pd.concat(tables)

    def with_effects(self, values: np.ndarray, effects: list[list[np.ndarray]]) -> np.ndarray:
        """Give the values of the model with its effects, from each draw's own."""
        layout = self.design.layout
        joint = np.empty((len(values), len(layout.names)))
        joint[:, list(layout.positions(self._marginal.names))] = values
        for i, group in enumerate(layout.effects):
            joint[:, np.array([layout.positions(names) for names in group.names]).T] = [own[i] for own in effects]
        return joint

    def _jointly(
        self, values: np.ndarray, effects: list[list[np.ndarray]], rows: Rows, seed: int
    ) -> ResponseDistribution:
        return distribution_of_rows(self.design, self.with_effects(values, effects), rows, seed)

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> GroupedDistribution:
        from modinf_pymc._backend.spec.row_model import row_distribution

        rows = with_offsets(self.encoded(table, response), self.design.plan)
        given = row_distribution(conditional_design(self._marginal, priors=False), values, rows)
        parts = {item.name: getattr(given, item.name) for item in fields(given)}
        return GroupedDistribution(**parts, design=self._marginal, modes=self.effects, jointly=self._jointly)


def _check_reml(design: Design | None) -> None:
    if design is None or not design.plan.has_groups:
        raise SpecError("REML is for a Model with group effects, such as 'y ~ x + (1 | g)'. Leave reml out.")
    if not is_linear_mixed(design.plan):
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
