"""Test for separation: a direction of the coefficients that predicts some rows perfectly and changes no other.

The test is a linear programme (Konis, 2007), and a direction that it finds is checked in floating point.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse

from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._families._links import LINKS

PERFECT = 1e-12  # a row's log-likelihood that counts as 0, its supremum
ROUNDING = 1e-11  # the share of its terms' size below which a row's change is no change
SLIGHT = 0.02  # of the largest term in a direction
CLEAR = 1e-6  # the share of its terms' size by which some label's margin must widen
OPTIONS = {"time_limit": 30.0, "primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}


def _widening_direction(margins: Any, level: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """Find the direction d that widens the most margins, if any does. Also tell whether the programme finished.

    It maximises Σ s, subject to margins @ d ≥ s, 0 ≤ s ≤ 1 and level @ d = 0.
    """
    n, k = margins.shape
    found = optimize.linprog(
        np.r_[np.zeros(k), -np.ones(n)],
        A_ub=sparse.hstack([-sparse.csr_array(margins), sparse.eye_array(n)]),
        b_ub=np.zeros(n),
        A_eq=sparse.hstack([sparse.csr_array(level), sparse.csr_array((len(level), n))]),
        b_eq=np.zeros(len(level)),
        bounds=[(None, None)] * k + [(0, 1)] * n,
        options=OPTIONS,
    )
    if not found.success or -found.fun < 0.5:
        return None, bool(found.success)
    direction = found.x[:k]
    return np.where(np.abs(direction) > ROUNDING * np.abs(direction).max(), direction, 0.0), True


def _median_sizes(x: np.ndarray) -> np.ndarray:
    return np.array([np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in x.T])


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
        self.free = [name for name in names if problem.is_unpenalised(name)]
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
        """Centre and scale the columns by their medians, which no outlier sways. Give them, and the way back."""
        x, basis = self.matrix[self.counted], np.eye(len(self.free))
        if (intercept := np.flatnonzero((x == 1).all(axis=0))).size:
            centre = np.quantile(x, 0.5, axis=0, method="lower")
            centre[intercept[0]] = 0
            x, basis[intercept[0]] = x - centre, basis[intercept[0]] - centre
        sizes = _median_sizes(x)
        x = x / sizes
        return x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300), basis / sizes

    def solve(self) -> tuple[Separation | None, bool]:
        """Find the direction that separates the most rows, if there is one. Also tell if the programme finished."""
        moving = self.signs != 0
        if not self.free or not moving.any():
            return None, True
        x, basis = self._standardised()
        direction, finished = _widening_direction(self.signs[moving, None] * x[moving], x[~moving])
        if direction is None:
            return None, finished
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


def _free_columns(problem: SpecProblem, parameter: str) -> np.ndarray:
    """Give the columns whose coefficients no prior or penalty holds, each scaled by its median size."""
    unheld = [problem.is_unpenalised(name) for name in problem.design.layout.slots[0][parameter]]
    x = problem.design.rows.get("matrix", parameter)[:, np.array(unheld, bool)]
    return x / _median_sizes(x)


def _between_cuts(problem: SpecProblem, codes: np.ndarray, n_labels: int) -> Any:
    design = problem.design
    x = sparse.csr_array(_free_columns(problem, str(design.plan.family.predicted)))
    cuts = sparse.eye_array(n_labels - 1, format="csr")
    if "cut" not in design.layout.free or (problem.target.kind != "ml" and design.priors["cut"].proper):
        cuts = 0 * cuts
    below, above = np.flatnonzero(codes < n_labels - 1), np.flatnonzero(codes > 0)
    return sparse.block_array(
        [[-x[below], cuts[codes[below]]], [x[above], -cuts[codes[above] - 1]], [None, cuts[1:] - cuts[:-1]]]
    )


def _over_other_labels(problem: SpecProblem, codes: np.ndarray, n_labels: int) -> Any:
    rows, others = np.nonzero(codes[:, None] != np.arange(n_labels))
    blocks = []
    for code, parameter in enumerate(problem.design.plan.predictors, start=1):
        signs = (codes[rows] == code).astype(float) - (others == code)
        picks = sparse.csr_array((signs, (np.arange(len(rows)), rows)), shape=(len(rows), len(codes)))
        blocks.append(picks @ sparse.csr_array(_free_columns(problem, parameter)))
    return sparse.hstack(blocks)


def labels_are_separated(problem: SpecProblem) -> bool:
    """Tell whether separation is proven. A row has a margin over each other label, or one to the cut on each side."""
    design = problem.design
    if design.encoder.labels is None:
        return False
    find = _between_cuts if design.plan.family.ordered else _over_other_labels
    margins = sparse.csr_array(find(problem, design.rows.response["y"].astype(int), len(design.encoder.labels)))
    if not margins.count_nonzero():
        return False
    margins = sparse.diags_array(1 / np.maximum(abs(margins).sum(axis=1), 1e-300)) @ margins
    direction, _ = _widening_direction(margins, np.empty((0, margins.shape[1])))
    if direction is None:
        return False
    direction = direction / np.abs(direction).max()
    change = margins @ direction
    size = np.maximum(abs(margins) @ np.abs(direction), CLEAR)
    return bool((change >= -ROUNDING * size).all() and (change > CLEAR * size).any())
