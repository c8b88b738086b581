"""Fixed effects, Xβ: all the columns and interactions of a formula, as one design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._terms._base import Declared, Layout, Source, Term, term_name


@dataclass(frozen=True, eq=False)
class FixedTerm(Term):
    """With `has_cuts`, a family's cuts take the place of the intercept, and categories are coded as if it were in."""

    inputs = ("matrix",)
    rank = 0
    section = "terms"
    is_single = True

    has_cuts: bool = False

    def supports(self, prefix: str) -> dict[str, str]:
        names = [prefix + term_name(term) for term in self.terms]
        return dict.fromkeys([*names, f"{prefix}coef", "coefficients", f"{prefix}coefficients"], "real")

    def learn(self, source: Source, record: Any) -> Self:
        return replace(self, matrices=(source.matrix(self.terms, record, has_cuts=self.has_cuts),))

    def declare(self, layout: Layout) -> Declared:
        """Each component of a mixture has its own coefficients, so they go into the layout's `slots`."""
        predictor = layout.plan.predictors[self.parameter]
        prefix, suffix = predictor.prefix, predictor.suffix
        for slot in layout.slots:
            slot[self.parameter] = ()
        for c, (column, term) in enumerate(zip(self.matrix.names, self.matrix.terms, strict=True)):
            kind = "intercept" if term == "Intercept" else "coefficient"
            keys = [prefix + column + suffix, prefix + term + suffix, prefix + column, prefix + term]
            if kind == "coefficient":
                keys += [f"{prefix}coefficients", "coefficients"]
            keys.append(f"{prefix}coef")
            names = layout.each_component(prefix + column + suffix)
            for j, name in enumerate(names):
                layout.add(name, keys, "real", parameter=self.parameter, kind=kind, column=c, component=j)
                layout.slots[j][self.parameter] += (name,)
            layout.add_variable(prefix + column + suffix, names, "component", range(len(names)))
        layout.lookup([f"{prefix}coefficients", "coefficients"])  # these may rightly cover nothing
        return Declared()

    @staticmethod
    def contribution(arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        return arrays[0] @ vectors[0]


TERM = FixedTerm
