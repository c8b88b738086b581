"""A smooth, written ``s(x)``: a cubic spline f with the penalty ∫ f″(x)² dx (Wood, 2017, sections 5.3 and 5.8).

The penalty is a Gaussian prior. The straight line, which it leaves free, is a fixed effect. The rest is Zb, with the
entries of b independent and N(0, sd²). Z is orthogonal to that line over the training rows, and is scaled so that sd is
the typical size of Zb. As in a thin plate regression spline, only the k smoothest functions of many knots are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicSpline

from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._terms._base import Declared, GaussianPrior, Interaction, Layout, Parser, Source, Table, Term
from modinf_pymc.errors import DataError

USUAL_SIZES = (10, 20)  # by default k is one for every four distinct values, within these limits
MAX_SIZE, MAX_LEVELS = 100, 20
KNOTS_A_FUNCTION = 3


def _splines(knots: np.ndarray, values: np.ndarray, *, cyclic: bool) -> CubicSpline:
    """Interpolate each column of `values`. A cyclic spline's last knot has the value of its first."""
    if cyclic:
        return CubicSpline(knots, np.vstack([values, values[:1]]), bc_type="periodic")
    return CubicSpline(knots, values, bc_type="natural")


def _penalty(splines: CubicSpline) -> np.ndarray:
    """Give ∫ f″g″ for each pair. The second derivatives are straight between the knots, so Simpson's rule is exact."""
    knots, widths = splines.x, np.diff(splines.x)
    left, middle, right = (splines(knots[:-1] + share * widths, 2) for share in (0, 0.5, 1))
    return ((left.T * widths) @ left + 4 * (middle.T * widths) @ middle + (right.T * widths) @ right) / 6


def _penalised_values(knots: np.ndarray, k: int, x: np.ndarray, counts: np.ndarray, *, cyclic: bool) -> np.ndarray:
    """Give the values of the columns of Z at the knots. They are orthogonal over the rows, and smoothest first."""
    size, n_free = len(knots) - cyclic, 1 if cyclic else 2
    roughness, directions = np.linalg.eigh(_penalty(_splines(knots, np.eye(size), cyclic=cyclic)))
    free = np.vander((knots[:size] - knots[0]) / np.ptp(knots), n_free)
    values = np.hstack([free, directions[:, n_free:k] / np.sqrt(roughness[n_free:k])])
    basis = _splines(knots, values, cyclic=cyclic)(x) * np.sqrt(counts / counts.sum())[:, None]
    line = np.linalg.lstsq(basis[:, :n_free], basis[:, n_free:])[0]
    bends = basis[:, n_free:] - basis[:, :n_free] @ line
    variances, rotation = np.linalg.eigh(bends.T @ bends)
    values = (values[:, n_free:] - free @ line) @ rotation[:, ::-1] / np.sqrt(variances.sum())
    return values * np.where(values[0] < 0, -1, 1)


@dataclass(frozen=True, eq=False)
class SmoothTerm(Term):
    """Each of the `levels` of any column `by` has a spline and an sd of its own. `slope` is the straight line."""

    call = "s"
    inputs = ("smooth",)
    rank = 4
    section = "smooths"

    written: str = ""
    slope: Interaction = ()
    k: int | None = None
    cyclic: tuple[float, float] | None = None
    knots: Any = None
    values: Any = None  # of the columns of Z, at the knots
    levels: Any = None

    @classmethod
    def read(cls, parser: Parser) -> Sequence[Term]:
        if (call := parser.call_of("s", ("k", "by", "cyclic"))) is None:
            return []
        k, cyclic, by = call.number("k"), call.numbers("cyclic"), call.column("by")
        if k is not None and k not in range(3, MAX_SIZE + 1):
            parser.fail(f"has {call.text}, but k must be a whole number from 3 to {MAX_SIZE}.")
        if cyclic is not None and not (len(cyclic) == 2 and cyclic[0] < cyclic[1]):
            parser.fail(f"has {call.text}, but cyclic must give the two ends of the period, as in cyclic=(0, 24).")
        line = replace(parser.factor(f"center({call.argument})"), text=f"s({call.argument}).slope")
        slope = (line,) if by is None else (line, parser.factor(f"C({call.written('by')})"))
        terms = ((parser.factor(f"I({call.argument})"),),)
        return [cls(terms, () if by is None else (by,), call.text, () if cyclic else slope, k and int(k), cyclic)]

    @property
    def text(self) -> str:
        return self.written

    @property
    def name(self) -> str:
        """Its call without the options."""
        return super().text

    @property
    def is_latent(self) -> bool:
        return True

    def implied(self, written: Sequence[Interaction]) -> tuple[Interaction, ...]:
        argument = self.terms[0][0].text
        same = {frozenset([argument[2:-1].strip("`"), *self.by]), frozenset([argument, *self.by])}
        is_there = any(frozenset(factor.text for factor in term) in same for term in written)
        return (self.slope,) if self.slope and not is_there else ()

    def supports(self, prefix: str) -> dict[str, str]:
        return {f"sd({prefix}{self.name})": "positive"}

    def _knots(self, x: np.ndarray) -> tuple[np.ndarray, int]:
        """Place them at quantiles of the distinct values, or evenly around a cycle. Give k too."""
        distinct = np.unique(x if self.cyclic is None else (x - self.cyclic[0]) % np.ptp(self.cyclic))
        k = self.k or min(int(np.clip(len(distinct) // 4, *USUAL_SIZES)), len(distinct))
        if len(distinct) < max(k, 3):
            advice = "Lower k." if len(distinct) >= 3 else "Use the column itself as a term."
            raise DataError(f"{self.text} needs {max(k, 3)} distinct values, but there are {len(distinct)}. {advice}")
        if self.cyclic:
            return np.linspace(*self.cyclic, k + 1), k
        knots = np.quantile(distinct, np.linspace(0, 1, min(KNOTS_A_FUNCTION * k, len(distinct))))
        return knots, k

    def learn(self, source: Source, record: Any) -> Self:
        matrix = source.matrix(self.terms, record and record["terms"])
        if record:
            return replace(self, matrices=(matrix,), **{key: record[key] for key in ("knots", "values", "levels")})
        x, levels = matrix.encode(source.table)[:, 0], source.table.groups(self.by) if self.by else None
        if levels is not None and len(levels) > MAX_LEVELS:
            raise DataError(
                f"{self.text} would fit a curve for each of {len(levels):,} values of {self.by[0]!r}; the limit is "
                f"{MAX_LEVELS}. by takes a column of labels."
            )
        (knots, k), counts = self._knots(x), np.ones(len(x)) if source.weights is None else source.weights
        values = _penalised_values(knots, k, x, counts, cyclic=bool(self.cyclic))
        return replace(self, matrices=(matrix,), knots=knots, values=values, levels=levels)

    def record(self) -> Any:
        return {"terms": self.matrix.saved(), "knots": self.knots, "values": self.values, "levels": self.levels}

    def basis(self, x: np.ndarray) -> np.ndarray:
        """Give Z for one level. Past the outer knots it goes on in a straight line."""
        splines = _splines(self.knots, self.values, cyclic=bool(self.cyclic))
        inside = x if self.cyclic else np.clip(x, self.knots[0], self.knots[-1])
        return splines(inside) + (x - inside)[:, None] * splines(inside, 1)

    def encode(self, table: Table, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        basis = self.basis(columns[0][:, 0])
        if self.levels is None:
            return [basis]
        codes = table.group_codes(self.by, self.levels)
        if (is_new := codes >= len(self.levels)).any():
            table.refuse(self.by[0], is_new, f"{self.text} has no curve for that level")
        return [np.hstack([basis * (codes == level)[:, None] for level in range(len(self.levels))])]

    def cautions(self, table: Table, arrays: Sequence[np.ndarray]) -> Diagnostics:
        x = self.matrix.encode(table)
        is_beyond = not self.cyclic and (x.min() < self.knots[0] or x.max() > self.knots[-1])
        return (diagnostic("spline_extrapolated", term=self.name),) if is_beyond else ()

    def declare(self, layout: Layout) -> Declared:
        predictor, priors = layout.plan.predictors[self.parameter], []
        stem = predictor.prefix + self.name
        for level in [""] if self.levels is None else [f"[{own}]" for own in self.levels]:
            label, sd = stem + level + predictor.suffix, f"sd({stem}){level}{predictor.suffix}"
            layout.add_scalar(sd, [f"sd({stem})"], "positive", parameter=self.parameter, kind="sd", role="smooth")
            names = layout.add_effects(label, f"{self.name}_basis", tuple(range(1, self.values.shape[1] + 1)))
            priors.append(GaussianPrior(self.parameter, (sd,), (), (names,), "smooth", label))
        return Declared(tuple(own.names[0] for own in priors), tuple(priors))

    @staticmethod
    def contribution(arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        return arrays[0] @ xp.concatenate(vectors)


TERM = SmoothTerm
