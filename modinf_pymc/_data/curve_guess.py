"""Rough values of a curve's parameters, and their scales, from its least squares fit to the working response."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modinf_pymc._data.curve_search import LAST_ITERATIONS, LEVEL, Found, LeastSquares, search
from modinf_pymc._data.rows import Rows
from modinf_pymc._spec.plan import Plan
from modinf_pymc._terms.curve import CurveTerm
from modinf_pymc.errors import DataError

STEP = 1e-6  # relative


@dataclass(frozen=True, eq=False)
class CurveGuess:
    """`suffix` ends the names of the parameters, where each label or column has a curve of its own."""

    problem: LeastSquares
    found: Found
    suffix: str

    @property
    def names(self) -> list[str]:
        """The free parameters."""
        return [name + self.suffix for name in self.problem.names if name != LEVEL]

    def values(self, rank: int = 0) -> dict[str, float]:
        """Give their values at the best fit, or at one of its rivals."""
        return dict(zip(self.names, self.found.points[min(rank, len(self.found.points) - 1)].tolist(), strict=False))

    def fitted(self, rank: int = 0) -> np.ndarray:
        """Give the curve at the rows."""
        point = self.found.points[min(rank, len(self.found.points) - 1)]
        return self.problem.values(point * [name != LEVEL for name in self.problem.names])

    @cached_property
    def noise(self) -> float:
        """The root mean square residual."""
        return float(np.linalg.norm(self.problem.residuals(self.found.points[0])) / np.linalg.norm(self.problem.roots))

    @property
    def resolution(self) -> float:
        """The smallest residual that rounding can show."""
        return 64 * float(np.spacing(np.abs(self.problem.target).max()))

    @property
    def scale(self) -> float:
        """That of the noise, or of the curve if it fits exactly."""
        return self.noise if self.noise > self.resolution else float(self.problem.target.std()) or 1.0

    def _changes(self, steps: np.ndarray) -> np.ndarray:
        point, moves = self.found.points[0], np.diag(steps)
        return np.nan_to_num((self.problem.values(point + moves) - self.problem.values(point - moves)) / 2)

    @cached_property
    def slopes(self) -> dict[str, np.ndarray]:
        """The curve's derivative by each parameter, at the rows."""
        point = self.found.points[0]
        steps = STEP * np.where(self.problem.is_linear, np.maximum(np.abs(point), 1.0), np.abs(point) + (point == 0))
        return dict(zip(self.names, self._changes(steps) / steps[:, None], strict=False))

    @cached_property
    def reaches(self) -> dict[str, float]:
        """The change in each parameter alone that moves the curve by its `scale`.

        It is the parameter's own size where its slope is no guide to that, as on the way to a limit.
        """
        point, slopes = (
            self.found.points[0],
            np.array([*self.slopes.values(), *[1 + 0 * self.problem.target] * self.problem.has_level]),
        )
        reaches = self.scale / np.sqrt((slopes**2).mean(axis=1))
        ratios = np.sqrt((self._changes(np.nan_to_num(reaches) / 100) ** 2).mean(axis=1)) * 100 / self.scale
        reaches = np.where((ratios > 0.5) & (ratios < 2), reaches, np.abs(point) + (point == 0))
        return dict(zip(self.names, reaches.tolist(), strict=False))

    def size(self, name: str) -> float:
        """Give a large change in a parameter."""
        return max(abs(self.values()[name]), self.reaches[name])


def _bounds(plan: Plan, names: list[str]) -> np.ndarray:
    """Give the constant ends of the priors, as lower ones over upper ones."""
    found = np.outer([-np.inf, np.inf], np.ones(len(names)))
    for i, name in enumerate(names):
        if (prior := plan.priors.get(name)) and not any(end.names for end in prior.bounds()):
            found[:, i] = [end.evaluate({}) for end in prior.bounds()]
    return found


def guess_curve(plan: Plan, term: CurveTerm, rows: Rows, target: np.ndarray, like: CurveGuess | None) -> CurveGuess:
    """Fit the curve, with each parameter the same in all rows. A guess for rows that are `like` these is the start."""
    suffix = plan.predictors[term.parameter].suffix
    given: Mapping[str, float | None] = {
        name: plan.fixed.get(name + suffix, plan.fixed.get(name)) for name in term.curve.names
    }
    fixed = {name: float(value) for name, value in given.items() if value is not None}
    columns = np.ascontiguousarray(rows.get(term.inputs[0], term.owner).T)
    problem = LeastSquares(term.curve, fixed, columns, target, np.sqrt(rows.counts), plan.family.ordered)
    if like is not None:
        return CurveGuess(problem, Found(problem.improved(like.found.points[:1], LAST_ITERATIONS)[0], True), suffix)
    found = search(problem, plan.options["start"], _bounds(plan, problem.names))
    if not len(found.points):
        values = problem.values(np.array([plan.options["start"].get(name, 1.0) for name in problem.names]))
        row = int(np.isfinite(values).argmin())
        where = ", ".join(
            f"{factor.text[2:-1]} = {x:g}" for (factor,), x in zip(term.terms, columns[:, row], strict=True)
        )
        raise DataError(
            f"The curve {term.text!r} is not finite in every row at any values that were tried, as where {where}. "
            "Check that the data suits it, or give a start."
        )
    return CurveGuess(problem, found, suffix)
