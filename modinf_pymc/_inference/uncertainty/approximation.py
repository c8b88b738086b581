"""The normal approximation around an estimate, in the whitened coordinates of its PyMC model."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import linalg

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._data.design import Design
from modinf_pymc._inference.optimise.boundary import WEAK
from modinf_pymc._inference.optimise.covariance import FLAT
from modinf_pymc._inference.optimise.gauss_newton import expected_information
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.uncertainty.survey import design_factor
from modinf_pymc._reference.linear import classical_solution, free_columns, free_names
from modinf_pymc._reference.solution import Solution
from modinf_pymc._results.estimate import Estimate, target_of

FLAT_AT_BOUNDARY = (
    1e-3  # information that a search can leave on its way to the boundary, in a log such as a gap between cuts
)
NEAR = 3.0  # natural units from the start, within which the data still has a hold on every coordinate


@dataclass(frozen=True, eq=False)
class Approximation:
    """The estimate `u`, at which the objective is `value`.

    The columns of `factor` are steps of one standard error, so that factor @ factor.T is the covariance. Those of
    `flat` are natural steps in the directions that have no standard error. `travel` is how far the search has run
    along these, on its way to the boundary.
    """

    problem: Problem
    u: np.ndarray
    value: float
    factor: np.ndarray
    flat: np.ndarray
    travel: np.ndarray

    @property
    def inside(self) -> np.ndarray:
        """The estimate, or where that lies at the boundary, a point on the way to it."""
        distance = np.abs(self.travel / self.problem.unit).max(initial=0)
        return self.u - self.travel * max(0.5, 1 - NEAR / max(distance, NEAR))

    @property
    def steps(self) -> np.ndarray:
        """Steps in every direction, as columns: a standard error, or what one would be if the data had a hold."""
        return np.hstack([self.factor, self.flat / np.sqrt(self.problem.bound.n_obs)])


def flat_travel(problem: Problem, travel: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Give the part of a search that lies in directions where it ended without curvature."""
    strengths, directions = np.linalg.eigh(np.nan_to_num(information) * problem.unit * problem.unit[:, None])
    flat = directions[:, strengths < FLAT]
    return flat @ (travel / problem.unit @ flat) * problem.unit


def _measure(problem: Problem, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a point's coordinates, the nearest start, and the information in natural units."""
    u, reach = problem.unconstrain(point), problem.reach * problem.unit
    start = problem.starts[np.argmin(np.abs((problem.starts - u) / problem.unit).sum(axis=1))]
    u = np.clip(np.where(np.isnan(u), start, u), start - reach, start + reach)
    objective = Objective([problem])
    objective.control(smooth=1.0, expected=1.0)
    information = expected_information(problem, u, objective.information(u[None])[0])
    return u, start, np.nan_to_num(information) * problem.unit * problem.unit[:, None]


def _may_have_identified_directions(estimate: Estimate, problem: Problem) -> bool:
    """Tell whether combinations of parameters may have errors where none has its own, as under an empty baseline."""
    if estimate.status == "unidentified":
        return True
    is_smooth = not (problem.has_link_bounds or problem.limits or problem.kinked)
    return estimate.status == "boundary" and is_smooth and bool(np.isinf(estimate.params).any())


def _directions(estimate: Estimate, problem: Problem, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give steps of one standard error, and the directions that have none, in natural units."""
    no_stderr, dim = np.isnan(estimate._moments()[1]), len(information)
    if no_stderr.all() and not _may_have_identified_directions(estimate, problem):
        return np.empty((dim, 0)), np.eye(dim)
    size = np.ones(dim) if no_stderr.any() else np.sqrt(np.diag(information))
    strengths, directions = np.linalg.eigh(information / size / size[:, None])
    flat = FLAT_AT_BOUNDARY if estimate.status == "boundary" or problem.integral else FLAT
    identified = strengths > (max(flat, 1e-13 * strengths[-1]) if no_stderr.any() else 0)
    return directions[:, identified] / np.sqrt(strengths[identified]) / size[:, None], directions[:, ~identified]


def approximation(estimate: Estimate, *, far_boundaries: bool = True) -> Approximation:
    """Measure the curvature at a maximum. A profile needs `far_boundaries` to find its way to a boundary."""
    return _approximation(estimate, far_boundaries and bool(estimate._bound.layout.latent))


@lru_cache(maxsize=4)
def _approximation(estimate: Estimate, far_boundaries: bool) -> Approximation:
    problem, point = make_problem(estimate._bound, target_of(estimate)), estimate._point
    problem = problem.with_far_boundaries() if far_boundaries else problem
    if not problem.dim:
        nothing = np.empty((0, 0))
        return Approximation(problem, np.empty(0), estimate.loglik, nothing, nothing, np.empty(0))
    u, start, information = _measure(problem, point)
    if problem.regression and estimate.status == "ok" and np.linalg.eigvalsh(information)[0] < WEAK:
        problem = problem.regression.whitened_at(point)  # a high-leverage row rules the first whitening
        u, start, information = _measure(problem, point)
    factor, flat = _directions(estimate, problem, information)
    if problem.integral and not flat.size:
        # Reported values lose digits where a correlation of effects is nearly 1, as for a predictor far from 0.
        slopes = Objective([problem]).gradient(u[None])[1][0] @ (problem.unit[:, None] * factor)
        u = u + problem.unit * (factor @ slopes) if np.abs(slopes).max() < 1 else u
    travel = flat @ ((u - start) / problem.unit @ flat) * problem.unit
    value = float(Objective([problem]).value(u[None])[0])
    value = value if np.isfinite(value) else estimate.loglik
    factor = problem.unit[:, None] * factor
    if problem.bound.plan.sampling and factor.size:
        factor = design_factor(problem, u, factor)
    return Approximation(problem, u, value, factor, problem.unit[:, None] * flat, travel)


def _without_aliased(design: Design, estimate: Estimate) -> Design:
    """Hold at their estimates as many of the collinear coefficients as leave the others determined."""
    names, layout = free_names(design)[0], copy.copy(design.layout)
    columns = free_columns(design, design.rows)[0]
    order = linalg.qr(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), mode="r", pivoting=True)[1]
    aliased = [names[j] for j in order[len(names) - (len(layout.free) - estimate.n_params) :]]
    layout.free = {name: item for name, item in layout.free.items() if name not in aliased}
    layout.fixed = layout.fixed | estimate.params[aliased].to_dict()
    return replace(design, layout=layout)


def classical(estimate: Estimate) -> Solution | None:
    """Give the exact form of a normal linear model's uncertainty, where the estimate is one."""
    bound = estimate._bound
    if not bound.names or not bound.builder.is_linear_model or target_of(estimate) != ML:
        return None
    design = bound.spec_design
    if estimate.status == "unidentified":
        return classical_solution(_without_aliased(design, estimate))
    return classical_solution(design) if estimate.status == "ok" else None
