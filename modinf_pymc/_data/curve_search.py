"""Find where a curve fits the rows best by least squares, with or without a start from the user.

The parameters in which the curve is linear are solved for exactly (Golub and Pereyra, 1973). The others are guessed on
the scales of the columns, many times over, and the best guesses are improved by Levenberg and Marquardt's method. The
search goes on until several runs agree on the best fit.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from modinf_pymc._numerics.least_squares import levenberg_marquardt, solve_damped, sum_of_squares
from modinf_pymc._spec.expression import Expression
from modinf_pymc._terms.curve import Curve

SEARCHED_ROWS = 400
ROUNDS, AGREEING = 8, 3  # the most rounds, and the runs that must reach the best fit to end the search sooner
PERIODIC_ROUNDS = 4  # the fewest for a sine, whose every frequency has a maximum of its own
ITERATIONS, LAST_ITERATIONS = 40, 300
SAME = 1e-4  # relative, between sums of squares
MAX_RIVALS = 2
LEVEL = "\0level"  # a further parameter, where the family has cuts to take up any constant


def _degree(tree: Expression, names: Collection[str]) -> float:
    """Give the degree of a polynomial in some names, or infinity for any other function of them."""
    if not tree.names & set(names):
        return 0
    degrees = [_degree(argument, names) for argument in tree.args]
    if tree.kind == "name":
        return 1
    if tree.kind == "operator" and tree.value in ("Add", "Sub", "USub", "UAdd"):
        return max(degrees)
    is_product = tree.kind == "operator" and (tree.value == "Mult" or (tree.value == "Div" and not degrees[1]))
    return sum(degrees) if is_product else math.inf


def _scales(columns: np.ndarray, target: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Guess numbers without knowing their job: a place along a column, a width, a rate, a height or an exponent."""
    x = columns[rng.integers(len(columns), size=shape), rng.integers(columns.shape[1], size=shape)]
    size = rng.choice(np.r_[columns.std(axis=1), np.abs(columns).mean(axis=1)], shape)
    height = rng.choice(target, shape)
    sign, factor = np.where(rng.random(shape) < 0.25, -1, 1), 10 ** rng.uniform(-1.2, 1.2, shape)
    place = x + 0.01 * size * rng.normal(size=shape)
    sizes = [
        size / 3,
        size / 3,
        1 / size,
        1 / size,
        1 / size,
        1 / size**2,
        1 / size**3,
        height,
        1 / height,
        1 + 0 * x,
        1 + 0 * x,
    ]
    kinds = np.array([place, place, place, np.log(np.abs(place)), height, *(sign * factor * own for own in sizes)])
    picked = np.take_along_axis(kinds, rng.integers(len(kinds), size=(1, *shape)), axis=0)[0]
    return np.where(np.isfinite(picked) & (picked != 0), picked, factor)


def _frequencies(columns: np.ndarray, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Guess a phase, or a frequency or a period that the spacing of the rows can show, in cycles or in radians."""
    highest = [len(np.unique(x)) / 2 / (np.ptp(x) or 1.0) for x in columns]
    cycles = rng.choice(highest, shape) * rng.random(shape) ** 2
    kinds = np.array([cycles, 2 * np.pi * cycles, 1 / cycles, 1 / cycles, rng.uniform(-np.pi, np.pi, shape)])
    return np.take_along_axis(kinds, rng.integers(len(kinds), size=(1, *shape)), axis=0)[0]


def _inside_waves(tree: Expression) -> frozenset[str]:
    if tree.kind == "call" and tree.value in ("sin", "cos"):
        return tree.names
    return frozenset().union(*map(_inside_waves, tree.args))


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A curve with `columns` by rows, a `target` and the roots of its weights. A point gives each of `names`."""

    curve: Curve
    fixed: Mapping[str, float]
    columns: np.ndarray
    target: np.ndarray
    roots: np.ndarray
    has_level: bool

    @cached_property
    def names(self) -> list[str]:
        """The free parameters."""
        return [name for name in self.curve.names if name not in self.fixed] + [LEVEL] * self.has_level

    @cached_property
    def is_linear(self) -> np.ndarray:
        """Mark as many parameters as the curve is linear in, all together."""
        found: list[str] = []
        for name in self.names:
            found += [name] * (_degree(self.curve.tree, [*found, name]) <= 1)
        return np.array([name in found for name in self.names], bool)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Give the curve at the rows, for points along the last axis."""
        named = {name: points[..., i, None] for i, name in enumerate(self.names)}
        found = self.curve.at(self.columns, {**self.fixed, **named}) + named.get(LEVEL, 0.0)
        return np.broadcast_to(found, (*points.shape[:-1], len(self.target)))

    def residuals(self, points: np.ndarray) -> np.ndarray:
        """Give the weighted residuals."""
        return (self.target - self.values(points)) * self.roots

    def _solved(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the best values of the linear parameters given the others, and the residuals there."""
        count = int(self.is_linear.sum())
        points = np.empty((*others.shape[:-1], count + 1, len(self.names)))
        points[..., self.is_linear], points[..., ~self.is_linear] = np.eye(count + 1, count, -1), others[..., None, :]
        found = self.values(points)
        basis, rest = (
            (found[..., 1:, :] - found[..., :1, :]) * self.roots,
            (self.target - found[..., 0, :]) * self.roots,
        )
        linear = solve_damped(basis, rest, 1e-14)
        return linear, rest - (linear[..., None, :] @ basis)[..., 0, :]

    def _projected(self, others: np.ndarray) -> np.ndarray:
        return self._solved(others)[1]

    def improved(self, starts: np.ndarray, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the point that each start leads to, and its sum of squares."""
        others, squares = levenberg_marquardt(self._projected, starts[:, ~self.is_linear], iterations)
        points = np.empty(starts.shape)
        points[:, self.is_linear], points[:, ~self.is_linear] = self._solved(others)[0], others
        return points, squares

    def some_rows(self) -> "LeastSquares":
        """Keep a sample of the rows, which does not depend on their order."""
        if len(self.target) <= SEARCHED_ROWS:
            return self
        order = np.lexsort([self.target, *self.columns])
        rows = order[np.random.default_rng(0).choice(len(order), SEARCHED_ROWS, replace=False)]
        return LeastSquares(
            self.curve, self.fixed, self.columns[:, rows], self.target[rows], self.roots[rows], self.has_level
        )

    @cached_property
    def is_periodic(self) -> np.ndarray:
        """Mark the parameters that stand inside a sine or a cosine."""
        return np.array([name in _inside_waves(self.curve.tree) for name in self.names], bool)

    def guesses(self, given: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        """Give the starts of one round. Each is the best of some guesses, in which the `given` values stay."""
        size = int((~self.is_linear).sum())
        count, tries = min(6 * size, 32), min(16 * size, 64) * (4 if self.is_periodic.any() else 1)
        shape = (count * tries, len(self.names))
        points = _scales(np.sort(self.columns), np.sort(self.target), shape, rng)
        if self.is_periodic.any():
            points = np.where(self.is_periodic, _frequencies(self.columns, shape, rng), points)
        for name in given.keys() & self.names:
            points[:, self.names.index(name)] = given[name]
        each = points.reshape(count, tries, -1)
        parts = np.array_split(each, 1 + points.size * len(self.target) // 4_000_000)
        squares = np.concatenate([sum_of_squares(self._projected(own[..., ~self.is_linear])) for own in parts])
        return each[np.arange(count), squares.argmin(axis=1)]

    def roughness(self, points: np.ndarray) -> np.ndarray:
        """Give the log of how fast the curve changes along its columns, which tells a wave from its aliases."""
        moved = self.columns + 1e-6 * self.columns.std(axis=1, keepdims=True)
        nearby = LeastSquares(self.curve, self.fixed, moved, self.target, self.roots, self.has_level)
        return np.log(sum_of_squares(nearby.values(points) - self.values(points)))


@dataclass(frozen=True)
class Found:
    """The best `points`, one a row. They are `settled` if several runs, or the user's start, led to the first."""

    points: np.ndarray
    settled: bool
    beats_start: bool = False


def _ties(squares: np.ndarray, least: float, problem: LeastSquares) -> np.ndarray:
    return squares <= least * (1 + SAME) + 1e-20 * sum_of_squares(problem.target * problem.roots)


def _from_start(problem: LeastSquares, start: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """Follow the user's values: first in all parameters at once, which keeps each in the job that it was given."""
    point = np.array([[start.get(name, np.nan) for name in problem.names]])
    if np.isnan(point[0, ~problem.is_linear]).any():
        return problem.improved(problem.guesses(start, np.random.default_rng(0)), LAST_ITERATIONS)
    if np.isfinite(problem.residuals(point)).all():
        with suppress(ValueError, np.linalg.LinAlgError):  # it has met a slope that is not finite
            whole = optimize.least_squares(problem.residuals, point[0], x_scale="jac", max_nfev=LAST_ITERATIONS).x
            point = np.vstack([whole, point])
    return problem.improved(point, LAST_ITERATIONS)


def _scattered(problem: LeastSquares, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Run rounds of guesses until enough of them reach the best fit, which may be one that is known to give `least`."""
    rng, points, squares = np.random.default_rng(0), np.empty((0, len(problem.names))), np.empty(0)
    for done in range(1, ROUNDS + 1):
        more, own = problem.improved(problem.guesses({}, rng), ITERATIONS)
        top = np.argsort(own)[:AGREEING]
        more[top], own[top] = problem.improved(more[top], LAST_ITERATIONS)
        points, squares = np.vstack([points, more]), np.r_[squares, own]
        agreeing = _ties(np.r_[squares, least], min(squares.min(), least), problem).sum()
        if agreeing >= AGREEING and done >= PERIODIC_ROUNDS * problem.is_periodic.any():
            break
    return points, squares


def _distinct_best(problem: LeastSquares, points: np.ndarray, squares: np.ndarray, faults: np.ndarray) -> np.ndarray:
    """Pick the best few fits. Among mirror images, the one with the fewest `faults` and then the simplest stands."""
    simplicity = [np.abs(points).sum(axis=1), (points < 0).sum(axis=1), problem.roughness(points).round(1), faults]
    left, picks = np.lexsort(simplicity), list[Any]()
    left = left[np.isfinite(squares[left])]
    while len(left) and len(picks) <= MAX_RIVALS:
        tied = _ties(squares[left], squares[left].min(), problem)
        picks.append(left[tied][0])
        left = left[~tied]
    return np.array(picks, int)


def search(problem: LeastSquares, start: Mapping[str, float], bounds: np.ndarray) -> Found:
    """Find the best fits. `bounds` has the lower and the upper ends that any priors set. Each is finite."""
    if problem.is_linear.all():
        points, squares = problem.improved(np.zeros((1, len(problem.names))), 0)
        return Found(points[np.isfinite(squares)], settled=True)
    some = problem.some_rows()
    own, own_squares = _from_start(some, start) if start else (np.empty((0, len(some.names))), np.empty(0))
    points, squares = _scattered(some, own_squares.min(initial=np.inf))
    points, squares = np.vstack([own, points]), np.r_[own_squares, squares]
    given = np.where(some.is_linear, np.nan, [start.get(name, np.nan) for name in some.names])
    distances = np.nan_to_num((points - given) / (np.abs(points) + np.abs(given))) ** 2  # each is below 1
    faults = ((points < bounds[0]) | (points > bounds[1])).sum(axis=1) + distances.mean(axis=1).round(4)
    faults[: len(own)] = np.arange(-len(own), 0)
    is_best = _ties(squares, squares.min(), some)
    best = points[_distinct_best(some, points, squares, faults)]
    if some is not problem and len(best):
        best, on_all = problem.improved(best, ITERATIONS)
        best = best[_distinct_best(problem, best, on_all, np.arange(len(best)))]
    is_users = bool(is_best[: len(own)].any())
    return Found(best, settled=is_users or is_best.sum() > 1, beats_start=bool(start) and not is_users)
