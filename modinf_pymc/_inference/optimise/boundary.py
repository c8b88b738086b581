"""Decide whether a regression's large coefficients are infinite, or are determined by a few high-leverage rows.

Such a row dominates the whitening, and once it is fitted with p near 1 the search looks just like one under separation.
So separation is claimed only by its own test. Otherwise the search goes on in coordinates that are whitened by each
row's curvature, as in iteratively reweighted least squares.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._backend.stack import alike
from modinf_pymc._families._links import LINKS
from modinf_pymc._inference.optimise import covariance
from modinf_pymc._inference.optimise.limiting import at_its_limit, may_be_limiting
from modinf_pymc._inference.optimise.maximise import BETTER, NO_INFORMATION, STOPPED_SHORT, Optimum, maximise
from modinf_pymc._inference.optimise.point import PointEstimate
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._inference.optimise.separation import Separation, SeparationTest, labels_are_separated

WEAK = 1e-4  # information about coefficients, in natural units, that calls for a closer look
MAX_ROUNDS = 12


def _coefficient_strengths(problem: SpecProblem, optimum: Optimum) -> np.ndarray:
    """Give the eigenvalues of the information about whitened numbers, less those that collinear columns explain."""
    m = len(problem.whitening.unit)
    unit, aliased = problem.unit[:m], problem.aliased if problem.unpinned else 0
    return np.linalg.eigvalsh(np.nan_to_num(optimum.information[:m, :m]) * unit * unit[:, None])[aliased:]


def _in_doubt(problem: SpecProblem, optimum: Optimum) -> bool:
    if not problem.design.plan.predictors or not problem.whitening.unit or optimum.status == "unbounded":
        return False
    unfinished = optimum.on_link_bound or optimum.status == "not_converged"
    if not np.isfinite(optimum.value) or not (unfinished or (_coefficient_strengths(problem, optimum) < WEAK).any()):
        return False
    return not problem.collapsed(problem.constrain(optimum.u))


def _is_rounding(problem: SpecProblem, found: Optimum, before: Optimum) -> bool:
    """Tell a gain that only rounding errors in the whitened columns give, once a coefficient has become immense."""
    if problem.target != ML or found.value <= before.value + BETTER:
        return False
    true = problem.row_log_likelihood(problem.constrain(found.u)) @ problem.design.rows.counts
    return not true > (found.value + before.value) / 2


def _maximised_further(problem: SpecProblem, optimum: Optimum) -> tuple[SpecProblem, Optimum]:
    """Whiten afresh and maximise, until a search ends where it began."""
    m = len(problem.whitening.unit)
    for _ in range(MAX_ROUNDS):
        values = problem.constrain(optimum.u)
        again = problem.whitened_at(values)
        point = np.r_[again.unconstrain(values)[:m], optimum.u[m:]]
        ((found,),) = maximise([again], [np.r_[point[:m], optimum.start[m:]][None]], point[None], patient=True)
        if not found.value >= optimum.value - BETTER or _is_rounding(again, found, optimum):
            break
        problem, optimum = again, found
        if np.abs((found.u - point) / again.unit)[:m].max() < 1:
            break
    return problem, optimum


def _separated(problem: SpecProblem, optimum: Optimum, test: SeparationTest, separation: Separation) -> PointEstimate:
    """The supremum is the fit to the other rows, plus infinity times the direction."""
    rest = test.counted & ~separation.rows
    if rest.any():
        smaller = problem.on_rows(np.flatnonzero(~separation.rows))
        point = without_search(smaller) or _diagnosed(smaller, refit([smaller])[0], may_separate=False)
        point = replace(point, causes=tuple(cause for cause in point.causes if cause.status != "unidentified"))
    else:
        point = PointEstimate.without_errors(problem.constrain(optimum.u), 0.0)
    infinite = test.infinite(separation)
    limit = np.where(infinite, np.copysign(np.inf, separation.direction), point.values)
    no_stderr = infinite | np.isnan(np.diag(point.cov))
    cause = covariance.boundary(problem, limit, infinite, no_stderr, covariance.separation_remark(problem, infinite))
    return replace(point, values=limit, usable=test.far_along(point.usable, separation)).with_cause(cause, no_stderr)


def _separation_test(problem: SpecProblem) -> SeparationTest | None:
    plan = problem.design.plan
    suits = plan.family.predicted in plan.predictors and plan.components == 1 and not callable(problem.target.penalty)
    # This test knows one margin for each row. Labels have several, and a test of their own.
    return SeparationTest(problem) if suits and not plan.family.ordered else None


def _only_separation_is_infinite(problem: SpecProblem) -> bool:
    """Tell whether coefficients are finite unless rows are separated: one formula, whose link covers its range."""
    plan = problem.design.plan
    supports = {item.name: item.support for item in plan.parameters}
    if plan.family.reshaped or plan.family.labelled:  # rows may then be at their best, and still be far from certain
        return False
    return len(plan.predictors) == 1 and all(
        LINKS[own.link].onto == supports[name] for name, own in plan.predictors.items()
    )


def _past_high_leverage_rows(
    problem: SpecProblem, optimum: Optimum, last: SpecProblem, found: Optimum, finite: bool
) -> PointEstimate:
    """Choose between the first optimum and the `found` one. `finite` says that no coefficient can be infinite."""
    identified = bool((_coefficient_strengths(last, found) > NO_INFORMATION).all())
    if not finite and not (identified and found.status != "not_converged") and not found.value > optimum.value + BETTER:
        return covariance.read_optimum(problem, optimum)
    point = covariance.read_optimum(last, found)
    coefficients = [name in problem.whitening.normal_priors for name in problem.bound.names]
    if finite and point.status == "boundary" and np.isinf(point.values[coefficients]).any():
        reason = "a few rows with far predictor values rule the fit. Transform those predictors, or add a prior"
        return covariance.not_converged(point.usable, point.objective, reason)
    return point


def _diagnosed(problem: SpecProblem, optimum: Optimum, *, may_separate: bool) -> PointEstimate:
    if not _in_doubt(problem, optimum):
        return covariance.read_optimum(problem, optimum)
    test, finished = _separation_test(problem), not may_separate
    if test is not None and may_separate:
        if separation := test.complete(problem.constrain(optimum.u)):
            return _separated(problem, optimum, test, separation)
        separation, finished = test.solve()
        if separation:
            return _separated(problem, optimum, test, separation)
    if optimum.on_link_bound or problem.without_spread(problem.constrain(optimum.u)):
        return covariance.read_optimum(problem, optimum)
    if optimum.status == "boundary" and (may_be_limiting(problem, optimum) or labels_are_separated(problem)):
        return covariance.read_optimum(problem, optimum)
    last, found = _maximised_further(problem, optimum)
    if test is not None and may_separate and (separation := test.complete(last.constrain(found.u))):
        return _separated(last, found, test, separation)
    return _past_high_leverage_rows(problem, optimum, last, found, finished and _only_separation_is_infinite(problem))


def without_search(problem: Problem) -> PointEstimate | None:
    """Give the estimate where nothing is free, or the data shows at once that the likelihood is unbounded."""
    if not problem.dim:
        values = problem.constrain(np.empty(0))
        return PointEstimate(values, values, np.zeros((len(values),) * 2), np.nan)
    if (limit := problem.degenerate()) is not None:
        return _with_collinearity(
            problem,
            covariance.unbounded(problem, limit, ~np.isclose(limit, problem.constrain(problem.starts[0]), 1e-9, 0)),
        )
    return None


def _with_collinearity(problem: Problem, point: PointEstimate) -> PointEstimate:
    if not problem.unpinned or any(cause.status == "unidentified" for cause in point.causes):
        return point
    return point.with_cause(covariance.unidentified(problem.unpinned), np.isin(problem.bound.names, problem.unpinned))


def _is_on_ridge(problem: Problem, optimum: Optimum) -> bool:
    """Along a bent ridge, as where a curve reads only the product of two parameters, rounding leaves some curvature."""
    if problem.bound.plan.curve is None or optimum.status != "ok":
        return False
    return np.linalg.eigvalsh(optimum.information * problem.unit * problem.unit[:, None])[0] < covariance.FLAT


def diagnose_optimum(problem: Problem, optimum: Optimum) -> PointEstimate:
    """Give the estimate that an optimum leads to, with every cause of its status."""
    if optimum.status == STOPPED_SHORT:
        reason = "pm.find_MAP stopped short of the maximum. Centre and scale the predictors"
        return covariance.not_converged(problem.constrain(optimum.u), optimum.value, reason)
    optimum = at_its_limit(problem, optimum)
    if _is_on_ridge(problem, optimum):
        optimum = replace(optimum, status="unidentified")
    if problem.regression is None:
        return _with_collinearity(problem, covariance.read_optimum(problem, optimum))
    return _with_collinearity(problem, _diagnosed(problem.regression, optimum, may_separate=True))


def _is_plain(problem: Problem, optimum: Optimum) -> bool:
    if optimum.status != "ok" or optimum.on_link_bound or problem.kinked or problem.unpinned or problem.integral:
        return False
    if may_be_limiting(problem, optimum) or _is_on_ridge(problem, optimum):
        return False
    return problem.regression is None or not _in_doubt(problem.regression, optimum)


def diagnose_regular(problems: Sequence[Problem], optima: Sequence[Optimum]) -> list[PointEstimate | None]:
    """Give the estimates of which nothing need be said, in a pass for each structure. The others are None."""
    points: list[PointEstimate | None] = [None] * len(problems)
    for members in alike(problems):
        if plain := [i for i in members if _is_plain(problems[i], optima[i])]:
            found = covariance.read_regular([problems[i] for i in plain], [optima[i] for i in plain])
            for i, point in zip(plain, found, strict=True):
                points[i] = point
    return points
