"""Test for separation: a direction of the coefficients that predicts some rows perfectly and changes no other.

The test is a linear programme (Konis, 2007), and a direction that it finds is checked in floating point.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._families._links import LINKS

PERFECT = 1e-12  # a row's log-likelihood that counts as 0, its supremum
ROUNDING = 1e-11  # the share of its terms' size below which a row's change is no change
SLIGHT = 0.02  # of the largest term in a direction
MAX_SECONDS = 30.0


@dataclass(frozen=True)
class Separation:
    """Along `direction`, in reported values, the marked `rows` come to be predicted perfectly."""

    rows: np.ndarray
    direction: np.ndarray


class SeparationTest:
    """Looks among the coefficients of the main formula that no prior or penalty holds."""

    def __init__(self, problem: SpecProblem) -> None:
        design = problem.design
        self.problem, self.parameter = problem, str(design.plan.family.predicted)
        names = design.layout.slots[0][self.parameter]
        self.free = [name for name in names if problem.is_unheld(name)]
        self.positions = list(design.layout.positions(self.free))
        self.matrix = design.rows.get("matrix", self.parameter)[:, np.isin(names, self.free)]
        may_fall, may_rise = self._perfect_at(-1), self._perfect_at(1)
        self.counted = ~(may_fall & may_rise)  # a row that is censored on both sides says nothing
        self.signs = (may_rise.astype(float) - may_fall)[self.counted]

    def _perfect_at(self, sign: int) -> np.ndarray:
        """Mark the rows whose probability tends to 1 as their linear predictor goes to infinity with this sign."""
        problem, values = self.problem, self.problem.start_values[0].copy()
        values[self.positions] = 0
        link = LINKS[problem.design.plan.predictors[self.parameter].link]
        distances = (1e100,) if link.has_units else (36.0, 300.0)
        terms = [problem.row_log_likelihood(values, self.parameter, sign * distance) for distance in distances]
        return (np.abs(terms) < PERFECT * 1e3).any(axis=0)

    def _checked(self, coefficients: np.ndarray) -> Separation | None:
        x = self.matrix[self.counted]
        change, rounding = x @ coefficients, ROUNDING * (np.abs(x) @ np.abs(coefficients))
        separated = self.signs * change > rounding
        if not separated.any() or (np.abs(change) > rounding)[~separated].any():
            return None
        rows, direction = np.zeros(len(self.matrix), bool), np.zeros(len(self.problem.bound.names))
        rows[self.counted], direction[self.positions] = separated, coefficients
        return Separation(rows, direction)

    def complete(self, values: np.ndarray) -> Separation | None:
        """Give the separation of all rows, if these values of the coefficients already show it."""
        found = self._checked(values[self.positions])
        return found if found and found.rows[self.counted].all() else None

    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        """Centre and scale the columns by their medians, which no far value sways. Give them, and the way back."""
        x, basis = self.matrix[self.counted], np.eye(len(self.free))
        if (intercept := np.flatnonzero((x == 1).all(axis=0))).size:
            centre = np.quantile(x, 0.5, axis=0, method="lower")
            centre[intercept[0]] = 0
            x, basis[intercept[0]] = x - centre, basis[intercept[0]] - centre
        sizes = np.array([np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in x.T])
        x = x / sizes
        return x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300), basis / sizes

    def solve(self) -> tuple[Separation | None, bool]:
        """Find the direction that separates the most rows, if there is one. Also tell if the programme finished."""
        moving = self.signs != 0
        if not self.free or not moving.any():
            return None, True
        (x, basis), k, n = self._standardised(), len(self.free), int(moving.sum())
        # Each row that may move has a slack from 0 to 1 that its margin must reach, and their sum is maximised.
        found = optimize.linprog(
            np.r_[np.zeros(k), -np.ones(n)],
            A_ub=sparse.hstack([sparse.csr_array(-self.signs[moving, None] * x[moving]), sparse.eye_array(n)]),
            b_ub=np.zeros(n),
            A_eq=sparse.hstack([sparse.csr_array(x[~moving]), sparse.csr_array((len(x) - n, n))]),
            b_eq=np.zeros(len(x) - n),
            bounds=[(None, None)] * k + [(0, 1)] * n,
            options={
                "time_limit": MAX_SECONDS,
                "primal_feasibility_tolerance": 1e-9,
                "dual_feasibility_tolerance": 1e-9,
            },
        )
        if not found.success or -found.fun < 0.5:
            return None, bool(found.success)
        direction = np.where(np.abs(found.x[:k]) > ROUNDING * np.abs(found.x[:k]).max(), found.x[:k], 0.0)
        coefficients = basis @ direction
        coefficients[np.abs(coefficients) <= ROUNDING * (np.abs(basis) @ np.abs(direction))] = 0
        return self._checked(coefficients), True

    def infinite(self, separation: Separation) -> np.ndarray:
        """Mark the coefficients that go to infinity: all that move, but for slight ones that no row needs."""
        coefficients = separation.direction[self.positions]
        sizes = np.abs(coefficients) * np.median(np.abs(self.matrix) + (self.matrix == 0), axis=0)
        needed = sizes > SLIGHT * sizes.max()
        without = self._checked(np.where(needed, coefficients, 0.0))
        if without is None or (without.rows != separation.rows).any():
            needed = sizes > 100 * ROUNDING * sizes.max()
        marks = np.zeros(len(separation.direction), bool)
        marks[self.positions] = needed
        return marks

    def far_along(self, values: np.ndarray, separation: Separation) -> np.ndarray:
        """Go on from `values` until the separated rows are predicted perfectly, up to rounding."""
        step = separation.direction / np.abs(self.matrix @ separation.direction[self.positions]).max()
        for _ in range(200):
            if (self.problem.row_log_likelihood(values)[separation.rows] > -PERFECT / 100).all():
                break
            values, step = values + step, 2 * step
        return values
