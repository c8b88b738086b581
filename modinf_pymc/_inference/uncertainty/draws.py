"""An estimate's uncertainty as weighted values of its parameters, and the predictions that allow for it.

The values follow the likelihood times a reference prior, so they are skewed where the likelihood is, and a parameter
that is estimated at its boundary still varies.
"""

from dataclasses import replace
from functools import lru_cache, singledispatch
from typing import Any, cast

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Target
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._inference.uncertainty.approximation import Approximation, approximation, classical
from modinf_pymc._inference.uncertainty.importance import proposal, resampled, weighted_draws
from modinf_pymc._inference.uncertainty.reference_prior import ReferencePrior
from modinf_pymc._inference.uncertainty.survey import design_df
from modinf_pymc._numerics.newton import Newton, Runs
from modinf_pymc._numerics.quasi_random import even_uniforms
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.fit import ModelFit

DRAWS, FEWEST_DRAWS = 512, 64
MORE_DRAWS, MORE_FOR_COUNTS = 4096, 1024  # far from normality; a count's whole quantiles need less precision
WORK = 2e9  # of one pass over the draws, in rows of an ordinary model
HEAVIEST_TAILS, LIGHTEST_TAILS = 4, 1000  # the proposal's degrees of freedom
# Past these, the normal approximation needs no weights: rows, rows for each parameter, and groups.
MANY_ROWS, ROWS_A_PARAMETER, MANY_GROUPS = 2000, 100, 200


class _Posterior:
    """The objective plus the smooth part of the prior, in the form that Newton's method takes."""

    def __init__(self, near: Approximation, prior: ReferencePrior) -> None:
        self._objective = Objective([near.problem])
        self._objective.control(smooth=1.0, expected=1.0)
        self._prior = prior

    def gradient(self, u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._objective.gradient(u)
        prior_value, prior_gradient, _ = self._prior.smooth_part(u)
        return value + prior_value, gradient + prior_gradient

    def information(self, u: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self._objective.information(u) + self._prior.information(u)


def _mode_and_steps(near: Approximation, prior: ReferencePrior) -> tuple[np.ndarray, np.ndarray]:
    """Give the posterior's mode, and as columns steps of one standard deviation."""
    if not prior.moves_the_mode:
        return near.u, near.factor
    start, unit = (near.u - near.travel)[None], near.problem.unit
    runs = Runs(np.zeros(1, int), start, unit[None], start - np.inf, start + np.inf)
    found = Newton(_Posterior(near, prior), runs, start, arrived=1e-3).solve(30)
    strengths, directions = np.linalg.eigh(found.information[0] * unit * unit[:, None])
    return found.u[0], unit[:, None] * directions / np.sqrt(np.maximum(np.abs(strengths), 0.04))


def _fewest_units(bound: BoundModel) -> int:
    """Count the rows, or the groups of the factor that has fewest."""
    return min([bound.n_obs, *(len(grouping.levels) for grouping in bound.learnt.groupings)])


def _is_nearly_normal(fit: Estimate, near: Approximation) -> bool:
    has_rows = fit.n_obs >= max(MANY_ROWS, ROWS_A_PARAMETER * near.problem.dim)
    return has_rows and not near.flat.size and _fewest_units(fit._bound) >= MANY_GROUPS


def _around_lasso(fit: Estimate, size: int) -> np.ndarray:
    """Take λ|β| for a Laplace prior, and that for the normal with its variance, 2 / λ², where it holds β at 0.

    Elsewhere it has no curvature. A spread allows for the coefficients that were chosen (Reid and others, 2016).
    """
    penalty = cast(float, fit.penalty)
    ridge = penalty * (1 - fit.l1_ratio) + (penalty * fit.l1_ratio) ** 2 / 2
    problem = fit._bound.builder.problem(fit._bound, Target("ml", ridge))
    free = [fit._bound.layout.free.get(name) for name in fit._bound.names]
    is_spread = np.array([item is not None and item.role == "scale" for item in free])
    is_chosen = np.array([item is not None and item.kind == "coefficient" for item in free]) & (fit._point != 0)
    u = problem.unconstrain(fit._point * np.where(is_spread, fit.n_obs / max(fit.n_obs - fit.n_params, 1), 1) ** 0.5)
    slopes = problem.jacobian(u)[is_chosen] * penalty * fit.l1_ratio
    strengths, directions = np.linalg.eigh(Objective([problem]).information(u[None])[0] - slopes.T @ slopes / 2)
    steps = directions / np.sqrt(np.maximum(np.abs(strengths), 1.0))
    return problem.constrain(u + proposal(size, problem.dim, max(fit.n_obs - fit.n_params, HEAVIEST_TAILS)) @ steps.T)


@lru_cache(maxsize=8)
def plausible_values(fit: Estimate, size: int = DRAWS) -> tuple[np.ndarray, np.ndarray]:
    """Give values of the parameters, one a row, and their weights. `size` is a power of 2, and only a guide."""
    if fit.l1_ratio:
        return _around_lasso(fit, size), np.full(size, 1 / size)
    near = approximation(fit, far_boundaries=False)
    problem = near.problem
    if not problem.dim:
        return fit._point[None], np.ones(1)
    if fit._bound.plan.sampling:
        steps = proposal(size, near.factor.shape[1], max(design_df(fit._bound), HEAVIEST_TAILS)) @ near.factor.T
        return problem.constrain(near.u + steps), np.full(size, 1 / size)
    prior = ReferencePrior(near)
    mode, steps = _mode_and_steps(near, prior)
    df = float(np.clip(_fewest_units(fit._bound) - problem.dim, HEAVIEST_TAILS, LIGHTEST_TAILS))
    if _is_nearly_normal(fit, near):
        return problem.constrain(mode + proposal(size, problem.dim, df) @ steps.T), np.full(size, 1 / size)
    objective = Objective([problem])

    def log_density(z: np.ndarray) -> np.ndarray:
        u = mode + z @ steps.T
        found = prior.log_density(u)
        allowed = np.isfinite(found)
        if allowed.any():
            found[allowed] += objective.value(u[allowed])
        return found

    affordable = 2 ** int(np.log2(max(WORK / problem.work, FEWEST_DRAWS)))
    more = MORE_FOR_COUNTS if problem.bound.discrete or problem.integral else MORE_DRAWS
    z, weights = weighted_draws(log_density, (min(size, affordable), min(max(more, size), affordable)), problem.dim, df)
    return problem.constrain(mode + z @ steps.T), weights


@singledispatch
def parameter_draws(fit: Any, size: int, seed: int) -> np.ndarray:
    """Give equally weighted values that show a fit's uncertainty: its own draws, or else `size`, a power of 2."""
    return fit._draws


@parameter_draws.register
def _of_closed_form(fit: ExactPosterior, size: int, seed: int) -> np.ndarray:
    return fit._solution.draws(fit._bound.names, even_uniforms(size, len(fit._bound.names), seed))


@parameter_draws.register
def _of_estimate(fit: Estimate, size: int, seed: int) -> np.ndarray:
    if not fit._knows_its_uncertainty:
        return fit._draws
    names = fit._bound.names
    if fit.status == "ok" and (solution := classical(fit)):
        return solution.draws(names, even_uniforms(size, len(names), seed))
    values, weights = plausible_values(fit, int(np.clip(size, DRAWS, MORE_DRAWS)))
    return values[resampled(weights, size)]


def fitted_distribution(fit: ModelFit, bound: BoundModel, table: Table | None, seed: int) -> ResponseDistribution:
    """Give a fit's own distribution of new rows. `bound` is its model, or that with another way to treat groups."""
    return (fit if bound is fit._bound else replace(fit, _bound=bound))._distribution(table, response=False, seed=seed)


@singledispatch
def uncertain_distribution(fit: ModelFit, bound: BoundModel, table: Table | None, seed: int) -> ResponseDistribution:
    """Give that distribution with the uncertainty of the parameters, which a posterior's has already."""
    return fitted_distribution(fit, bound, table, seed)


@uncertain_distribution.register
def _around_estimate(fit: Estimate, bound: BoundModel, table: Table | None, seed: int) -> ResponseDistribution:
    """It is Student's t for a normal linear model, and else an average over weighted values."""
    if not fit._knows_its_uncertainty:
        return fitted_distribution(fit, bound, table, seed)
    if solution := classical(fit):
        return solution.distribution(bound.spec_design.encoded(table, response=False))
    values, weights = plausible_values(fit)
    found = bound.builder.uncertain(values, weights, table, seed)
    if found.is_simulated("cdf"):  # a simulation counts all values alike
        return replace(found.with_draws(resampled(weights, len(weights))), weights=None)
    return found
