"""A model with the priors, transforms and levels that all groups share."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.layout import SpecLayout
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.rows import Encoder
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.predict import prior_distribution
from modinf_pymc._results.fit import Limits, ModelFit
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._store.files import digest
from modinf_pymc._store.learnt import learnt_record, read_learnt
from modinf_pymc._store.values import decode, encode


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Unfitted(ModelFit):
    """What predicts a group that has no rows: the prior."""

    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        return prior_distribution(self._bound, table, seed)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(self._bound.names), np.nan), np.full(len(self._bound.names), np.nan)

    def _limits(self) -> Limits:
        return Limits(*self._moments(), *self._moments())

    def _remarks(self) -> Diagnostics:
        return (diagnostic("no_history"),)

    def summary(self) -> Any:
        return self._series(self._moments()[0], "estimate").to_frame()

    def _headline(self) -> list[str]:
        return [f"The prior of {self.model!r}"]


@dataclass(frozen=True, eq=False)
class Shared:
    """`model` has the `values` written into it. `example` is one of the rows that they were learnt from."""

    model: Model
    learnt: Learnt
    example: Table
    values: Mapping[str, float]
    n_groups: int
    notes: Diagnostics

    @property
    def digest(self) -> str:
        """A digest of all that a fit under it depends on."""
        return digest(json.dumps([self.record()[key] for key in ("model", "learnt")]).encode())

    def bind(self, table: Table, missing: str) -> BoundModel:
        """Bind one group, whose coefficients then mean what they do in all the others."""
        return bind(self.model, table, missing, self.learnt)

    def unfitted(self) -> Unfitted:
        """Give the fit to no rows."""
        plan = plan_of(self.model)
        encoder = Encoder(plan, plan.response or Response(("y",)), self.learnt)
        rows = encoder.encode(self.example, response=False)
        return Unfitted(_bound=bind_design(Design(self.model, self.example, encoder, rows, SpecLayout(encoder))))

    def record(self) -> dict[str, Any]:
        """Give it as plain data."""
        example = dict(self.example.columns)
        return encode(vars(self) | {"learnt": learnt_record(self.learnt), "example": example})

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Shared":
        """Undo `record`."""
        found = decode(record)
        example = make_table(found["example"])
        return cls(
            **found | {"example": example, "learnt": read_learnt(found["learnt"], plan_of(found["model"]), example)}
        )


@dataclass(frozen=True)
class Priors:
    """By model, the shared priors that are in force `now`, and those that were learnt `before` some times."""

    now: Mapping[str, Shared | Failure] = field(default_factory=dict)
    before: Mapping[str, Mapping[float, Shared | Failure]] = field(default_factory=dict)


def latest_before(learnt: Mapping[float, Shared | Failure], origin: float) -> Shared | Failure:
    """Give the priors that have seen the most, and nothing from the `origin` on."""
    return learnt[max(cutoff for cutoff in learnt if cutoff <= origin)]
