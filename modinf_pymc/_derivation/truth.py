"""The true values on one input, computed from the compiled model when they are first asked for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import WEIGHT
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, Goal, Problem
from modinf_pymc._calls import child_seed
from modinf_pymc._derivation.cases import Case, Range, within
from modinf_pymc._derivation.draws import Draws
from modinf_pymc._derivation.names import data_names, shown_point
from modinf_pymc._derivation.outcome import ClaimError, ImpreciseError, UndefinedError
from modinf_pymc._derivation.quadrature import Grid
from modinf_pymc._inference.estimate import estimates
from modinf_pymc._inference.maximum.units import make_problem
from modinf_pymc._inference.placement import place
from modinf_pymc._results.estimate import Estimate
from modinf_pymc.errors import FitError, SpecError

GOALS = {"ml": ML, "map": MAP}


@dataclass(frozen=True)
class Effort:
    """How hard each trial is worked: the points that a function is tried at, and the settings for Monte Carlo."""

    ranges: Mapping[str, Range]
    points: int
    draws: int
    critical: float


def integrate(problem: Problem) -> Grid:
    """Lay a grid over a posterior of one or two coordinates."""
    try:
        placement = place(problem)
    except FitError as error:
        raise ImpreciseError("the posterior density is not finite at any start") from error
    if placement.status != "ok":
        raise UndefinedError("the posterior is improper")
    return Grid(problem, placement)


def inside(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Mark the points that lie within the support, and far enough from its edge to have digits to spare."""
    marks, own = [], problem.bound.layout.primary
    for point in values:
        low, high = problem.supports(problem.unconstrain(point)) if len(point) else (point, point)
        margin = 1e-7 * np.abs(point) + 1e-100
        marks.append(np.isfinite(point).all() and ((point - low > margin) & (high - point > margin))[own].all())
    return np.array(marks, bool)


def rounded(problem: Problem, values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Round points to numbers that are easy to check by hand, where that keeps them valid."""
    grain = np.minimum(spread, np.where(values == 0, spread, np.abs(values)))
    digits = 1 - np.floor(np.log10(np.where((grain > 0) & np.isfinite(grain), grain, 1.0))).astype(int)
    short = np.array(
        [[round(float(v), int(d)) for v, d in zip(*pair, strict=True)] for pair in zip(values, digits, strict=True)]
    )
    # Derived numbers and the last of some shares must follow the others.
    again = problem.constrain(problem.unconstrain(short))
    short = np.where(np.abs(again - short) <= 1e-13 * np.abs(short), short, again)
    return np.where(inside(problem, short)[:, None], short, values)


class Truth:
    """One case, with all that has been computed on it."""

    def __init__(self, case: Case, effort: Effort) -> None:
        self.case, self.bound, self.effort = case, case.bound, effort
        self.found: dict[str, Estimate] = {}
        self._problems: dict[Goal, Problem] = {}

    def rng(self, purpose: str) -> np.random.Generator:
        """Give random numbers that do not depend on which other claims are checked."""
        return np.random.default_rng(child_seed(self.case.seed, purpose))

    @cached_property
    def scope(self) -> dict[str, Any]:
        """What every claim may read."""
        return data_names(self.bound)

    @contextmanager
    def trying(self, point: np.ndarray) -> Iterator[None]:
        """Record the parameter values in any error that the claim raises at them."""
        try:
            yield
        except ClaimError as error:
            raise ClaimError(str(error), shown_point(self.bound, point, self.scope)) from error

    def problem(self, goal: Goal) -> Problem:
        """Give the compiled density for a goal."""
        if goal not in self._problems:
            self._problems[goal] = make_problem(self.bound, goal)
        return self._problems[goal]

    def estimate(self, kind: str) -> Estimate:
        """Give the ``ml`` or ``map`` estimate."""
        if kind not in self.found:
            (self.found[kind],) = estimates([self.bound], GOALS[kind])
        return self.found[kind]

    def natural(self, goal: Goal) -> np.ndarray:
        """Give a large step in each parameter."""
        problem = self.problem(goal)
        return np.linalg.norm(problem.jacobian(problem.starts[0]) * problem.unit, axis=1)

    @cached_property
    def points(self) -> np.ndarray:
        """Parameter values to try a likelihood at: around the data's own estimates, or in the ranges given."""
        problem, rng, count = self.problem(ML), self.rng("points"), self.effort.points
        if not problem.dim:
            return np.empty((1, 0))
        steps = rng.normal(size=(3 * count, problem.dim)) * np.resize([0.5, 1.0, 2.0], 3 * count)[:, None]
        values = rounded(problem, problem.constrain(problem.starts[0] + steps * problem.unit), self.natural(ML))
        ranged = {i: self.effort.ranges[name] for i, name in enumerate(self.bound.names) if name in self.effort.ranges}
        for i, ends in ranged.items():
            values[:, i] = [ends[k // 2] if k in (1, 2) else within(ends, rng) for k in range(len(values))]
        values = values[inside(problem, values)][:count]
        again = problem.constrain(problem.unconstrain(values))
        kept = np.abs(again - values) <= 1e-12 * (np.abs(values) + self.natural(ML))
        if not kept[:, list(ranged)].all():
            name = self.bound.names[next(i for i in ranged if not kept[:, i].all())]
            raise SpecError(f"{name!r} follows from other parameters, so vary cannot hold it.")
        if not len(values):
            raise UndefinedError("no value in the range given lies inside the parameter's support")
        return np.where(kept, values, again)

    @cached_property
    def _posterior(self) -> Grid | Draws | Exception:
        problem, effort = self.problem(POSTERIOR), self.effort
        try:
            if problem.n_dense == problem.dim <= (1 if self.bound.mixture else 2):
                return integrate(problem)
            return Draws(problem, effort.draws, effort.critical, child_seed(self.case.seed, "draws"))
        except FitError as error:
            return ImpreciseError(str(error).rstrip("."))
        except (ImpreciseError, UndefinedError) as error:
            return error

    @property
    def posterior(self) -> Grid | Draws:
        """The posterior. Something must be free."""
        if isinstance(self._posterior, Exception):
            raise self._posterior
        return self._posterior

    @property
    def posterior_if_free(self) -> Grid | Draws | None:
        """The posterior, or None for a model with nothing free."""
        return self.posterior if self.problem(POSTERIOR).dim else None

    def require_proper(self, subject: str) -> None:
        """Raise where the prior does not integrate to 1."""
        if improper := self.bound.improper():
            raise UndefinedError(f"{subject} does not exist under the improper prior on {improper[0]}")

    def prior_problem(self) -> Problem:
        """Give the posterior of no rows."""
        bound = self.bound if self.bound.design else self.bound.reweighted(self.bound.counts)
        problem = make_problem(bound, POSTERIOR)
        problem.inputs = {**problem.inputs, WEIGHT: 0 * problem.inputs[WEIGHT]}
        return problem


def log_density(problem: Problem, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the compiled log density at values, and its rounding error, as seen between neighbouring points."""
    u = problem.unconstrain(values)
    near = u + np.arange(-3, 4)[:, None, None] * 1e-9 * problem.unit
    logs = Objective([problem]).value(near.reshape(7 * len(u), problem.dim)).reshape(7, len(u))
    return logs[3], 4 * np.abs(np.diff(logs, 2, axis=0)).max(axis=0)


def find_estimates(truths: Sequence[Truth], kind: str) -> None:
    """Estimate all trials together."""
    for truth, estimate in zip(truths, estimates([item.bound for item in truths], GOALS[kind]), strict=True):
        truth.found[kind] = estimate


def log_evidence(problem: Problem, posterior: Grid | Draws | None) -> tuple[float, float]:
    """Give the log of the integral and its error. With nothing free there is no `posterior`."""
    if posterior is None:
        return float(Objective([problem]).value(np.empty((1, 0)))[0]), 0.0
    if not math.isfinite(posterior.evidence[0]):
        raise ImpreciseError("the integral of the posterior is not a finite number")
    return posterior.evidence
