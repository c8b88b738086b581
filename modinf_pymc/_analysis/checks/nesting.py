"""Whether one model holds another, and whether on the boundary. It is tried, so it needs no list of related families.

The null is put at an arbitrary point, and least squares looks for parameters of the alternative that give the same
log density at every row, for values that the null can produce. The null is nested if there are such. It lies inside,
as Wilks' theorem requires, if every parameter of the alternative has an effect there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from modinf_pymc._analysis.checks.normal_scores import recoded
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.targets import for_groups
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._spec.model import Model

FEWEST_VALUES = 400
SAME = 1e-6  # the root mean square difference of equal log densities
NO_EFFECT = 1e-4  # the same, for a natural step in a direction that has no effect
IMPOSSIBLE = 1e3  # stands for an infinite difference
DIFFERENCE = CentralDifference(1e-6)  # in natural units
MAX_STARTS = 6


@dataclass(frozen=True)
class Nesting:
    """How a null lies in an alternative."""

    nested: bool
    on_boundary: bool


def _arbitrary_point(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    objective, step = Objective([problem]), 0.3 * problem.unit * rng.uniform(-1, 1, problem.dim)
    if not problem.dim:
        return problem.constrain(step)
    start = problem.starts[np.argmax(np.nan_to_num(objective.value(problem.starts), nan=-np.inf))]
    points = start + 0.5 ** np.arange(30)[:, None] * step
    return problem.constrain(points[np.argmax(np.isfinite(objective.value(points)))])


def _starts(null: BoundModel, point: np.ndarray, problem: Problem) -> Iterator[np.ndarray]:
    """Begin where the null's numbers keep their names and further coefficients are 0, and then at the usual starts."""
    layout, guess = problem.bound.layout, problem.constrain(problem.starts[0])
    known = {name: 0.0 for name, item in layout.free.items() if item.kind == "coefficient"}
    known |= null.layout.fixed | dict(zip(null.names, point, strict=True))
    named = problem.unconstrain(np.array([known.get(name, own) for name, own in zip(layout.names, guess, strict=True)]))
    if (np.abs(named - problem.starts[0]) <= problem.reach * problem.unit).all():
        yield named
    yield from problem.starts[:MAX_STARTS]


def _differences(null: BoundModel, point: np.ndarray, problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    """Give the function from the alternative's coordinates in natural units, one point a row, to the differences."""
    found = [_row_differences(null, point, problem, "conditional")]
    if any(own.plan.has_groups or own.plan.serial for own in (null, problem.bound)):
        # Known groups show which rows share effects, and new ones how.
        found.append(_row_differences(null, point, problem, "marginal"))
    return lambda points: np.hstack([differences(points) for differences in found])


def _row_differences(
    null: BoundModel, point: np.ndarray, problem: Problem, groups: str
) -> Callable[[np.ndarray], np.ndarray]:
    null, alternative = for_groups(null, groups), for_groups(problem.bound, groups)
    rng, n = np.random.default_rng(0), len(null.table)
    inner, outer = null.distribution(point[None]), alternative.distribution(problem.constrain(problem.starts[:1]))
    values = inner.draw(np.zeros(max(2, -(-FEWEST_VALUES // n)), int), rng).astype(float)
    x, rows = values.reshape(-1, *values.shape[2:]), np.tile(np.arange(n), len(values))
    wanted = inner.logpdf(x, rows)[0]
    x, rows, wanted = (own[np.isfinite(wanted)] for own in (x, rows, wanted))
    x = recoded(x, null, alternative)
    if np.isnan(x).any():  # the null gives a value that is none of the alternative's labels
        return lambda points: np.full((len(points), 1), IMPOSSIBLE)

    def differences(points: np.ndarray) -> np.ndarray:
        found = outer.with_values(problem.constrain(points * problem.unit)).logpdf(x, rows) - wanted
        return np.clip(np.nan_to_num(found, nan=IMPOSSIBLE), -IMPOSSIBLE, IMPOSSIBLE) / np.sqrt(len(x))

    return differences


def _try(null: BoundModel, alternative: BoundModel) -> Nesting:
    point = _arbitrary_point(make_problem(null, ML), np.random.default_rng(0))
    problem = make_problem(alternative, ML)
    differences = _differences(null, point, problem)

    def jacobian(z: np.ndarray) -> np.ndarray:
        return DIFFERENCE.slopes(differences(DIFFERENCE.stencil(z, np.eye(len(z))))).T

    for start in _starts(null, point, problem):
        found = optimize.least_squares(
            lambda z: differences(z[None])[0], start / problem.unit, jacobian, gtol=None, ftol=1e-4, max_nfev=100
        )
        if np.linalg.norm(found.fun) < SAME:
            effective = (np.linalg.svd(found.jac, compute_uv=False) > NO_EFFECT).sum()
            return Nesting(nested=True, on_boundary=bool(effective < problem.dim - problem.aliased or problem.limits))
    return Nesting(nested=False, on_boundary=False)


def nesting(null: BoundModel, alternative: BoundModel) -> Nesting:
    """Find out how the null lies in the alternative."""
    inner, outer = null.model, alternative.model
    if not (isinstance(inner, Model) and isinstance(outer, Model) and outer.components > inner.components):
        return _try(null, alternative)
    # A further component has no share under the null, which is a boundary.
    if any("[" in name or name == "w" for name in outer.fixed):
        return replace(_try(null, alternative), on_boundary=True)
    fewer = Model.from_dict({**outer.to_dict(), "components": inner.components, "priors": {}})
    same = Model.from_dict({**inner.to_dict(), "priors": {}}) == fewer
    return Nesting(nested=same or _try(null, bind(fewer, alternative.table)).nested, on_boundary=True)
