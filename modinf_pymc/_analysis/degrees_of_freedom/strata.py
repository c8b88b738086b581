"""The sources of variation that a fit has to estimate: the rows' own, and that of each group term.

As in the analysis of variance, each is a stratum with some units, of which the coefficients use up a few. What is left
are its degrees of freedom. A coefficient belongs to a group term's stratum as far as its column is constant within
the groups, or lies in the span of their effects.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.latent.sparse import sums
from modinf_pymc._backend.mixed.problem import MarginalProblem
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import INTERVAL_REACH
from modinf_pymc._inference.uncertainty.approximation import Approximation
from modinf_pymc._results.estimate import Estimate

DIRECTIONS = {"scale": 1.0, "shape": -1.0, "tail": -1.0}  # by role: whether a larger value means more variation
FEW_ROWS = 15  # for each coefficient, below which chi-squared intervals for labels cover under 94%
OFTEN = 1e4
BETWEEN = 0.99  # the share of a column's squares that group effects explain, from which it uses up one of their units


@dataclass(frozen=True)
class Stratum:
    """`spreads` are the parameters that measure its variation, each with its direction.

    For a group term, d' `between` d / d' `total` d is its share of a step d in the problem's coordinates.
    """

    units: float
    df: float
    spreads: dict[str, float] = field(default_factory=dict)
    between: np.ndarray | None = None
    total: np.ndarray | None = None


KNOWN_VARIATION = Stratum(math.inf, math.inf)


def _informative_rows(bound: BoundModel) -> float:
    """Count the rows. Those that are censored on one side count half, and no more of them than there are others."""
    low, high = bound.response()
    if high is None:
        return bound.n_obs
    n_open = float(bound.counts[np.isinf(low) | np.isinf(high)].sum())
    return bound.n_obs - n_open + min(n_open, bound.n_obs - n_open) / 2


def _family_dispersion(bound: BoundModel) -> tuple[int, dict[str, float]]:
    """Count the free numbers that set the dispersion, and give the directions of those that do so alone."""
    plan, layout = bound.plan, bound.layout
    roles = {item.name: item.role for item in plan.parameters if item.role in DIRECTIONS}
    if not bound.discrete:  # the weight of a continuous family's tails is a matter of form
        roles = {name: role for name, role in roles.items() if role != "tail"}
    free = {name: item for name, item in layout.free.items() if item.parameter in roles and item.kind != "sd"}
    spreads = {name: DIRECTIONS[roles[item.parameter]] for name, item in free.items() if item.kind == "parameter"}
    return len(free), spreads | {name: -1.0 for name in spreads if name.partition("[")[0] == "tau"}


def _either_side(near: Approximation, name: str) -> np.ndarray:
    """Give the points where a parameter is one standard error above, and one below, its estimate."""
    slopes = near.problem.jacobian(near.u)[near.problem.bound.layout.index[name]] @ near.factor
    step = near.factor @ slopes / np.linalg.norm(slopes)
    return near.u + np.array([step, -step])


def _direction(near: Approximation, name: str) -> float:
    """A likelihood falls faster toward less variation than toward more, which gives a spread's direction."""
    ahead, behind = near.problem.bound.log_likelihood(near.problem.constrain(_either_side(near, name)))
    return 1.0 if ahead > behind else -1.0


def _latent_direction(near: Approximation, name: str) -> float:
    """If every row counted twice, less of the groups' scatter would be noise, so more variation would fit better.

    The likelihood's skewness does not tell here, since it levels off toward a spread of 0.
    """
    problem: Any = near.problem
    step = 0.01 * np.sign(problem.jacobian(near.u)[problem.bound.layout.index[name]])
    points = near.u + np.array([step, -step])
    ahead, behind = Objective([problem.with_rows_counted(2)]).value(points) - Objective([problem]).value(points)
    return 1.0 if ahead > behind else -1.0


def _custom_dispersion(fit: Estimate, near: Approximation) -> tuple[int, dict[str, float]]:
    bound = fit._bound
    names = [name for variable in bound.builder.dispersion_variables() for name in bound.variables[variable].names]
    if len(names) != 1 or bound.discrete or near.flat.size:
        return len(names), {}
    return 1, {names[0]: _direction(near, names[0])}


def _latent_stratum(near: Approximation) -> Stratum:
    """A PyMC model's latent variables are one stratum, with as many units as the shortest of them has entries.

    As rows count ever more often, the prior stops mattering, and the information that is left for each count is that
    within the groups. The rest is between them.
    """
    problem: Any = near.problem
    total = Objective([problem]).information(near.u[None])[0]
    between = total - Objective([problem.with_rows_counted(OFTEN)]).information(near.u[None])[0] / OFTEN
    if not np.isfinite(between).all() or not near.factor.size:
        return KNOWN_VARIATION
    sizes = [max(shape, default=1) for shape in problem.latent_shapes]
    units = min((size for size in sizes if size > 1), default=1)
    is_plain = ~problem.transformed
    plain = np.ix_(is_plain, is_plain)
    used = (np.linalg.eigvals(np.linalg.pinv(total[plain], hermitian=True) @ between[plain]).real > BETWEEN).sum()
    df = max(units - used / sizes.count(units), 1.0)
    (places,) = np.nonzero(
        problem.transformed & (between.diagonal() > BETWEEN * total.diagonal()) & (problem.reach > INTERVAL_REACH)
    )
    names = [problem.bound.names[np.abs(column).argmax()] for column in problem.jacobian(near.u).T[places]]
    spreads = {name: _latent_direction(near, name) for name in names if not near.flat.size}
    return Stratum(max(units, df), df, spreads, between, total)


def _group_stratum(problem: MarginalProblem, term: int) -> Stratum:
    pattern, group, counts = problem.pattern, problem.bound.layout.effects[term], problem.design.rows.counts
    predictor, levels = problem.whitening.predictors[group.parameter, 0], pattern.levels[term]
    size, z, x = len(pattern.places[term]), problem.rough_roots[term].T @ pattern.matrices[term], predictor.matrix.T
    squares = np.array([sums(column * z * counts, levels, size) for column in z]).transpose(2, 0, 1)
    products = np.array([sums(column * x * counts, levels, size).reshape(-1, size) for column in z]).transpose(2, 0, 1)
    between = np.einsum("gap,gaq->pq", products, np.linalg.pinv(squares, 1e-10, hermitian=True) @ products)
    total = (x * counts) @ x.T
    used = (np.linalg.eigvals(np.linalg.pinv(total, hermitian=True) @ between).real > BETWEEN).sum() / len(z)
    used += problem.design.plan.family.ordered  # the cuts stand in for an intercept
    names = [name for own, _ in problem.whitening.maps for name in own]
    picks = np.eye(problem.dim)[[names.index(name) for name in predictor.names]]
    spreads = {name: 1.0 for name in group.sds if name in problem.bound.layout.free}
    if not spreads:
        return KNOWN_VARIATION
    return Stratum(size, max(size - used, 1.0), spreads, picks.T @ between @ picks, picks.T @ total @ picks)


def _without_dispersion(fit: Estimate) -> Stratum:
    """Few rows of labels are often nearly separated, which inflates a likelihood ratio as a fitted spread does."""
    bound, units = fit._bound, fit.n_obs
    if not (bound.family.labelled or bound.family.name == "bernoulli"):
        return KNOWN_VARIATION
    used = sum(len(bound.layout.slots[0][name]) for name in bound.plan.predictors)
    return Stratum(units, max(units - used, 1.0)) if used > 1 and units < FEW_ROWS * used else KNOWN_VARIATION


def _row_stratum(fit: Estimate, near: Approximation) -> Stratum:
    bound = fit._bound
    n_spreads, spreads = _family_dispersion(bound) if bound.plan.parameters else _custom_dispersion(fit, near)
    if not n_spreads:
        return _without_dispersion(fit)
    of_covariances = [item for item in bound.layout.free.values() if item.kind == "sd" or item.support == "correlation"]
    used = fit.n_params - n_spreads - sum(len(item.entries) or 1 for item in of_covariances)
    units, n_columns = _informative_rows(bound), len(bound.family.columns)
    if isinstance(near.problem, MarginalProblem) and bound.layout.effects:  # they stand in for coefficients
        units = max(units - near.problem.pattern.n_blocked / max(n_columns, 1), units / 4)
        used = max(used - near.problem.pattern.width, 0)
    elif near.problem.integral and bound.in_code:
        units = max(units - len(near.problem.integral.structure.start), units / 4)
        used = max(used - 2, 0)  # their mean and their spread
    if n_columns:
        return Stratum(max(units, used / n_columns + 1), max(units - used / n_columns, 1.0), spreads)
    return Stratum(max(units, used + n_spreads) / n_spreads, max((units - used) / n_spreads, 1.0), spreads)


def strata(fit: Estimate, near: Approximation) -> list[Stratum]:
    """Give the rows' stratum, and then that of each group term."""
    found = [_row_stratum(fit, near)]
    if isinstance(near.problem, MarginalProblem):
        found += [_group_stratum(near.problem, term) for term in range(len(fit._bound.layout.effects))]
    elif near.problem.integral:
        found.append(_latent_stratum(near))
    return found
