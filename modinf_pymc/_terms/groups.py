"""Group effects, written ``(x | g)`` as in lme4: row i adds zᵢ'b, where its group's b is N(0, Σ)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._terms._base import Declared, GaussianPrior, Layout, Parser, Source, Table, Term


def _quoted(label: Any) -> str:
    return repr(label.item() if isinstance(label, np.generic) else label)


@dataclass(frozen=True, eq=False)
class GroupTerm(Term):
    """Effects of `terms` that vary by the `levels` of the columns `by`. Unless they are `correlated`, Σ is diagonal."""

    inputs = ("level", "group matrix")
    rank = 3
    section = "groups"

    correlated: bool = True
    levels: Any = None  # a pandas index

    @classmethod
    def read(cls, parser: Parser) -> Sequence[Term]:
        if parser.peek() != "(" or not parser.bracket(parser.position)[1]:
            return []
        parser.accept("(")
        terms = parser.sum([()])
        bar = parser.accept("|", "||") or parser.unexpected()
        groupings = parser.product()
        if not parser.accept(")") or not terms or any(factor.tree for term in groupings for factor in term):
            parser.fail("has a group term that is not of the form (1 | g), (x | g) or (x || g), with g a column.")
        ordered = tuple(sorted(terms, key=len))
        return [cls(ordered, tuple(factor.text for factor in by), bar == "|") for by in groupings]

    @property
    def name(self) -> str:
        """The name of the grouping."""
        return ":".join(self.by)

    @property
    def is_latent(self) -> bool:
        return True

    @property
    def labels(self) -> list[Any]:
        """Name the groups. Those of ``a:b`` are joined by colons, and quoted where two would then read the same."""
        if not isinstance(self.levels, pd.MultiIndex):
            return list(self.levels)
        joined = pd.Index([":".join(map(str, level)) for level in self.levels])
        apart = [":".join(map(_quoted, level)) for level in self.levels]
        return list(joined.where(~joined.duplicated(keep=False), apart))

    def supports(self, prefix: str) -> dict[str, str]:
        return {"sd": "positive", "cor": "correlation"}

    def learn(self, source: Source, record: Any) -> Self:
        matrix = source.matrix(self.terms, record["terms"] if record else None)
        return replace(self, matrices=(matrix,), levels=record["levels"] if record else source.table.groups(self.by))

    def record(self) -> Any:
        return {"terms": self.matrix.saved(), "levels": self.levels}

    def extended(self, source: Source) -> Self:
        return replace(self, levels=source.table.groups(self.by))

    def encode(self, table: Table, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [table.group_codes(self.by, self.levels), *columns]

    def cautions(self, table: Table, arrays: Sequence[np.ndarray]) -> Diagnostics:
        is_new = arrays[0] >= len(self.levels)
        if not is_new.any():
            return ()
        names = table.group_keys(self.by)[is_new].unique().tolist()
        return (diagnostic("new_groups", factor=self.name, levels=", ".join(map(repr, names[:5]))),)

    def declare(self, layout: Layout) -> Declared:
        predictor = layout.plan.predictors[self.parameter]
        columns = [predictor.prefix + name + predictor.suffix for name in self.matrix.names]
        sds = tuple(f"sd({column}|{self.name})" for column in columns)
        for c, (name, term) in enumerate(zip(sds, self.matrix.terms, strict=True)):
            keys = [f"sd({predictor.prefix}{term}|{self.name})", "sd"]
            layout.add_scalar(name, keys, "positive", parameter=self.parameter, kind="sd", column=c, group=self.owner)
        pairs = itertools.combinations(columns, 2) if self.correlated else ()
        correlations = tuple(f"cor({a},{b}|{self.name})" for a, b in pairs)
        if correlations:
            layout.add_correlations(correlations, self.name, parameter=self.parameter, group=self.owner)
        labels = tuple(self.labels)
        names = tuple(layout.add_effects(f"{column}|{self.name}", f"{self.name}_level", labels) for column in columns)
        return Declared(names, (GaussianPrior(self.parameter, sds, correlations, names, label=self.name),))

    @staticmethod
    def contribution(arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        levels, matrix = arrays
        first, *others = [effects[levels] * matrix[:, c] for c, effects in enumerate(vectors)]
        return sum(others, first)


TERM = GroupTerm
