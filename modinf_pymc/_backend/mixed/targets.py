"""Which effects a prediction uses: a group's own, those of a new group, or none."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.builder import SpecBuilder
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.rows import Key, Rows
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import Diagnostics

GROUPS = ("conditional", "marginal", "zero")


def grouping_columns(design: Design) -> list[str]:
    """Name the columns that tell groups apart, and do nothing else."""
    plan = design.plan
    sides = [predictor.side for predictor in plan.predictors.values()]
    read = {name for side in sides for name in side.factor_columns}
    read |= set(plan.bound_columns) | {value for value in plan.fixed.values() if isinstance(value, str)}
    by = dict.fromkeys(name for side in sides for group in side.groups for name in group.by)
    return [name for name in by if name not in read]


def distribution_of_rows(design: Design, values: np.ndarray, rows: Rows, seed: int) -> ResponseDistribution:
    """Give the distribution of encoded rows under the model with its effects. Those of new groups are drawn."""
    return SpecBuilder(replace(design, rows=rows)).distribution(values, design.table, bool(rows.response), seed)


@dataclass(frozen=True, eq=False)
class GroupsBuilder(SpecBuilder):
    """The model with its effects, for predictions that treat the groups as `groups` says."""

    groups: str = "conditional"

    def encoded(self, table: Table | None, response: bool) -> Rows:
        """Encode rows, with their groups made new or their effects taken away."""
        rows = self.design.encoded(table, response=response)
        arrays = dict(rows.arrays)
        for i, grouping in enumerate(self.design.encoder.groupings):
            levels = rows.get("level", i)
            if self.groups == "marginal":
                codes = np.unique(levels, return_inverse=True)[1].astype(np.int32)
                arrays[Key("level", i)] = len(grouping.levels) + codes
            elif self.groups == "zero":
                arrays[Key("level", i)] = np.zeros_like(levels)
                arrays[Key("group matrix", i)] = np.zeros_like(rows.get("group matrix", i))
        return replace(rows, arrays=arrays, response=rows.response if response else {})

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> Any:
        return distribution_of_rows(self.design, values, self.encoded(table, response), seed)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        """Where no group's own effect is used, a row that names no group is one by itself."""
        if self.groups == "conditional" or data is None:
            return super().new_table(data, missing)
        table = make_table(data)
        absent = [name for name in grouping_columns(self.design) if name not in table.columns or self.groups == "zero"]
        table = replace(table, columns={**table.columns, **dict.fromkeys(absent, np.arange(len(table)))}, kind="frame")
        checked, notes = super().new_table(table, missing)
        return checked, tuple(note for note in notes if note.code != "new_groups")


def for_groups(bound: BoundModel, groups: str) -> BoundModel:
    """Give a model whose predictions treat any groups as `groups` says."""
    if groups == "conditional":
        return bound
    if bound.design is None or not bound.design.plan.has_groups:
        return bound.builder.treating_latent(bound, groups)
    builder = bound.builder if isinstance(bound.builder, GroupsBuilder) else GroupsBuilder(bound.design)
    needed = tuple(name for name in bound.predictor_columns if name not in grouping_columns(bound.design))
    return replace(bound, builder=replace(builder, groups=groups), predictor_columns=needed)
