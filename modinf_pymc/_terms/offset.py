"""Offsets, written ``offset(x)``: known summands of a predictor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._terms._base import Source, Table, Term


class OffsetTerm(Term):
    """All the offsets of one formula, of which there may be none."""

    call = "offset"
    inputs = ("offset",)
    rank = 1
    section = "offsets"
    is_single = True

    @property
    def factors(self) -> tuple[Any, ...]:
        """The offsets. As in R, one that is written twice counts once."""
        distinct: dict[tuple[str, tuple[str, ...]], Any] = {}
        for (factor,) in self.terms:
            distinct.setdefault((factor.text.replace("`", ""), factor.columns), factor)
        return tuple(distinct.values())

    def learn(self, source: Source, record: Any) -> Self:
        pairs = zip(self.factors, record or [None] * len(self.factors), strict=True)
        return replace(self, matrices=tuple(source.matrix(((factor,),), saved) for factor, saved in pairs))

    def record(self) -> Any:
        return [matrix.saved() for matrix in self.matrices]

    def encode(self, table: Table, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [np.sum([own[:, 0] for own in columns], axis=0)] if columns else []

    @staticmethod
    def contribution(arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        return arrays[0]


TERM = OffsetTerm
