"""Which effects a prediction uses: a group's own, those of a new group, or none."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.builder import SpecBuilder
from modinf_pymc._backend.spec.new_rows import distribution_of_rows
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Key, Rows, keys_of
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._terms.groups import GroupTerm

GROUPS = ("conditional", "marginal", "zero")
KNOWN = "known"  # each known group has its own effects, but no series has a past
_IDLE_NOTES = ("new_groups", "new_series", "between_steps")


def idle_columns(design: Design, groups: str) -> list[str]:
    """Name the columns that only tell groups, series or times apart, and that rows need not have under `groups`."""
    plan = design.plan
    read = {name for predictor in plan.predictors.values() for name in predictor.side.factor_columns}
    read |= set(plan.bound_columns) | {value for value in plan.fixed.values() if isinstance(value, str)}
    ignored = [term for term in plan.terms if term is plan.serial or (isinstance(term, GroupTerm) and groups != KNOWN)]
    read |= {name for term in plan.terms if term not in ignored for name in term.by}
    return [name for name in dict.fromkeys(name for term in ignored for name in term.by) if name not in read]


@dataclass(frozen=True, eq=False)
class GroupsBuilder(SpecBuilder):
    """The model with its effects, for predictions that treat the groups and series as `groups` says."""

    groups: str = "conditional"

    def _for_groups(self, rows: Rows) -> dict[Key, np.ndarray]:
        arrays = {}
        for i, grouping in enumerate(self.design.encoder.groupings):
            levels = rows.get("level", i)
            if self.groups == "marginal":
                codes = np.unique(levels, return_inverse=True)[1].astype(np.int32)
                arrays[Key("level", i)] = len(grouping.levels) + codes
            elif self.groups == "zero":
                arrays[Key("level", i)] = np.zeros_like(levels)
                arrays[Key("group matrix", i)] = np.zeros_like(rows.get("group matrix", i))
        return arrays

    def _for_series(self, rows: Rows) -> dict[Key, np.ndarray]:
        term = self.design.encoder.learnt.serial
        if term is None or self.groups == "conditional":
            return {}
        series, time = rows.serial("series") + term.n_series, rows.serial("time")
        arrays = [series, time]
        if term.is_latent:
            arrays += [term.states(series, time), np.full(rows.n, float(self.groups != "zero"))]
        return dict(zip(keys_of(term), arrays, strict=False))

    def encoded(self, table: Table | None, response: bool) -> Rows:
        """Encode rows, with their groups and series made new, or their effects taken away."""
        rows = self.design.encoded(table, response=response)
        arrays = {**rows.arrays, **self._for_groups(rows), **self._for_series(rows)}
        return replace(rows, arrays=arrays, response=rows.response if response else {})

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> Any:
        return distribution_of_rows(self.design, values, self.encoded(table, response), seed)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        """Where no group's own effect is used, a row that names no group is one by itself. Any time will do for it."""
        if self.groups == "conditional" or data is None:
            return super().new_table(data, missing)
        table, serial = make_table(data), self.design.plan.serial
        absent = [
            name
            for name in idle_columns(self.design, self.groups)
            if name not in table.columns or self.groups == "zero"
        ]
        columns: dict[str, Any] = dict.fromkeys(absent, np.arange(len(table)))
        if serial and serial.by[0] in absent:
            columns[serial.by[0]] = self.design.table.columns[serial.by[0]][np.zeros(len(table), int)]
        checked, notes = self.design.new_table(
            replace(table, columns={**table.columns, **columns}, kind="frame"), missing
        )
        is_idle = _IDLE_NOTES[self.groups == KNOWN :]
        return checked, tuple(note for note in notes if note.code not in is_idle)


def for_groups(bound: BoundModel, groups: str) -> BoundModel:
    """Give a model whose predictions treat any groups and series as `groups` says."""
    if groups == "conditional":
        return bound
    if bound.design is None or not (bound.plan.has_groups or bound.plan.serial):
        return bound.builder.treating_latent(bound, groups)
    builder = bound.builder if isinstance(bound.builder, GroupsBuilder) else GroupsBuilder(bound.design)
    needed = tuple(name for name in bound.predictor_columns if name not in idle_columns(bound.design, groups))
    return replace(bound, builder=replace(builder, groups=groups), predictor_columns=needed)


def without_past(bound: BoundModel) -> BoundModel:
    """Give a model whose rows are of a series that has not been seen."""
    is_conditional = getattr(bound.builder, "groups", "conditional") == "conditional"
    return for_groups(bound, KNOWN) if bound.plan.serial and is_conditional else bound
