"""The true values on one input, computed from the compiled model when they are first asked for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import WEIGHT
from modinf_pymc._backend.mixed.builder import integrated, marginal_builder
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, Problem, Target
from modinf_pymc._calls import child_seed
from modinf_pymc._derivation.inputs.cases import Case, Range, within
from modinf_pymc._derivation.language.forms import evaluate, formulas
from modinf_pymc._derivation.language.names import data_names, derived, parameter_names, shown_point
from modinf_pymc._derivation.outcome import ClaimError, ImpreciseError, UndefinedError
from modinf_pymc._derivation.reference.draws import Draws
from modinf_pymc._derivation.reference.quadrature import Grid
from modinf_pymc._inference.methods.estimate import fitted, ml_target
from modinf_pymc._inference.nuts.initialise import place
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._numerics.differences import with_rounding_error
from modinf_pymc._results.estimate import Estimate
from modinf_pymc.errors import FitError, SpecError

ESTIMATES = {
    "ml": "ml",
    "map": "map",
    "laplace": "map",
    "aic": "unpenalised",
    "bic": "unpenalised",
}  # that each claim rests on


@dataclass(frozen=True)
class Effort:
    """How hard each trial is worked: the points that a function is tried at, and the settings for Monte Carlo.

    It also says which estimator claims are about.
    """

    ranges: Mapping[str, Range]
    points: int
    draws: int
    critical: float
    penalty: str | None = None  # the name under which a case holds it
    estimator: str = "ml"
    q: Any = None  # the factors of a variational approximation, as a form


def integrate(problem: Problem) -> Grid:
    """Lay a grid over a posterior of one or two coordinates."""
    try:
        initialisation = place(problem)
    except FitError as error:
        raise ImpreciseError("the posterior density is not finite at any start") from error
    if initialisation.status != "ok":
        raise UndefinedError("the posterior is improper")
    return Grid(problem, initialisation)


def inside(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Mark the points that lie within the support, and far enough from its bounds to have digits to spare."""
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
        self._problems: dict[Target, Problem] = {}
        self._points: dict[tuple[Target, int], np.ndarray] = {}
        self.repeated: Any = None  # samples like this one, once a claim has asked for them

    def rng(self, purpose: str) -> np.random.Generator:
        """Give random numbers that do not depend on which other claims are checked."""
        return np.random.default_rng(child_seed(self.case.seed, purpose))

    @cached_property
    def scope(self) -> dict[str, Any]:
        """What every claim may read."""
        names = data_names(self.bound)
        of_q = [
            name
            for own in formulas(self.effort.q)
            for name in own.reads
            if name in self.case.hyper.keys() - names.keys()
        ]
        varied = filter(None, [*self.bound.plan.hyperparameters, *of_q, self.effort.penalty])
        return names | {name: np.float64(self.case.hyper[name]) for name in varied}

    @cached_property
    def _integrated(self) -> "Truth":
        return Truth(replace(self.case, bound=integrated(self.bound)), self.effort)

    @property
    def marginal(self) -> "Truth":
        """The same case with any latent effects integrated out, as ML and MAP fit it."""
        if not self.bound.layout.latent or marginal_builder(self.bound):
            return self
        builder = marginal_builder(self._integrated.bound)
        assert builder is not None
        if reason := builder.no_point_estimate("ml"):
            raise ImpreciseError(reason.rstrip("."))
        if builder.integration == "laplace":
            raise ImpreciseError("these group effects are integrated out only by Laplace's approximation")
        return self._integrated

    def target(self, kind: str) -> Target:
        """Give what an estimate maximises: ``ml`` with any penalty, ``unpenalised``, or else the posterior density."""
        if kind == "ml" and self.effort.penalty:
            return ml_target(self.case.hyper[self.effort.penalty])
        return ML if kind in ("ml", "unpenalised") else MAP

    def claim_at(self, form: Any, point: np.ndarray) -> Any:
        """Compute a claim at some values of the parameters."""
        with self.trying(point):
            return evaluate(form, self.scope | parameter_names(self.bound, point, self.scope))

    @contextmanager
    def trying(self, point: np.ndarray) -> Iterator[None]:
        """Record the parameter values in any error that the claim raises at them."""
        try:
            yield
        except ClaimError as error:
            raise ClaimError(str(error), shown_point(self.bound, point, self.scope)) from error

    def problem(self, target: Target) -> Problem:
        """Give the compiled density for a target."""
        if target not in self._problems:
            self._problems[target] = make_problem(self.bound, target)
        return self._problems[target]

    def estimate(self, kind: str) -> Estimate:
        """Give an estimate, by the name that `target` takes."""
        if kind not in self.found:
            find_estimates([self], kind)
        return self.found[kind]

    def natural(self, target: Target) -> np.ndarray:
        """Give a large step in each parameter."""
        problem = self.problem(target)
        return np.linalg.norm(problem.jacobian(problem.starts[0]) * problem.unit, axis=1)

    def points_for(self, target: Target, count: int) -> np.ndarray:
        """Give parameter values to try a density at: around the data's own estimates, or in the ranges given."""
        if (target, count) not in self._points:
            self._points[target, count] = self._new_points(target, count)
        return self._points[target, count]

    def _new_points(self, target: Target, count: int) -> np.ndarray:
        problem, rng = self.problem(target), self.rng("points")
        if not problem.dim:
            return np.empty((1, 0))
        steps = rng.normal(size=(3 * count, problem.dim)) * np.resize([0.5, 1.0, 2.0], 3 * count)[:, None]
        values = rounded(problem, problem.constrain(problem.starts[0] + steps * problem.unit), self.natural(target))
        ranged = {i: self.effort.ranges[name] for i, name in enumerate(self.bound.names) if name in self.effort.ranges}
        for i, ends in ranged.items():
            values[:, i] = [ends[k // 2] if k in (1, 2) else within(ends, rng) for k in range(len(values))]
        for i, (source, power) in derived(self.bound).items():
            if i in ranged and source not in ranged:
                values[:, source] = values[:, i] ** (1 / power)
        values = values[inside(problem, values)][:count]
        again = problem.constrain(problem.unconstrain(values))
        kept = np.abs(again - values) <= 1e-12 * (np.abs(values) + self.natural(target))
        if not kept[:, list(ranged)].all():
            name = self.bound.names[next(i for i in ranged if not kept[:, i].all())]
            raise SpecError(f"{name!r} follows from other parameters, so vary cannot hold it.")
        if not len(values):
            raise UndefinedError("no value in the range given lies inside the parameter's support")
        return np.where(kept, values, again)

    @property
    def needs_sampling(self) -> bool:
        """Whether the posterior has too many coordinates for quadrature."""
        problem = self.problem(POSTERIOR)
        return not problem.n_dense == problem.dim <= (1 if self.bound.mixture else 2)

    @cached_property
    def _posterior(self) -> Grid | Draws | Exception:
        problem, effort = self.problem(POSTERIOR), self.effort
        try:
            if not self.needs_sampling:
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
        problem = make_problem(self.bound.reweighted(self.bound.counts), POSTERIOR)
        problem.inputs = {**problem.inputs, WEIGHT: 0 * problem.inputs[WEIGHT]}
        return problem


def log_density(problem: Problem, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the compiled log density at values, and its rounding error, as seen between neighbouring points."""
    return with_rounding_error(Objective([problem]).value, problem.unconstrain(values), problem.unit)


def find_estimates(truths: Sequence[Truth], kind: str) -> None:
    """Estimate all trials together."""
    if reason := truths[0].bound.builder.no_point_estimate(truths[0].target(kind).kind):
        raise SpecError(reason)
    problems = [make_problem(truth.bound, truth.target(kind)) for truth in truths]
    for truth, estimate in zip(truths, fitted(problems), strict=True):
        truth.found[kind] = estimate


def log_evidence(problem: Problem, posterior: Grid | Draws | None) -> tuple[float, float]:
    """Give the log of the integral and its error. With nothing free there is no `posterior`."""
    if posterior is None:
        return float(Objective([problem]).value(np.empty((1, 0)))[0]), 0.0
    if not math.isfinite(posterior.evidence[0]):
        raise ImpreciseError("the integral of the posterior is not a finite number")
    return posterior.evidence
