"""What must be said of an estimate whose group effects were integrated out."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from modinf_pymc._backend.marginal.modes import NoModeError
from modinf_pymc._backend.marginal.problem import FARTHEST, MarginalProblem
from modinf_pymc._backend.marginal.sparse import sums
from modinf_pymc._families._links import LINKS
from modinf_pymc._inference.maximum import reading
from modinf_pymc._inference.maximum.climb import Optimum
from modinf_pymc._inference.maximum.edges import settle
from modinf_pymc._inference.maximum.point import Cause, Point
from modinf_pymc._results.base import listed

VANISHED = 1e-5  # a spread of effects, against the rough one that the search started from
NO_NOISE = 1e-6  # a residual standard deviation, against that without group effects
RUNAWAY = FARTHEST / 2
UNSETTLED = 1e-4  # in the log-likelihood
LITTLE_INFORMATION = 3.0  # about a linear predictor without units: 12 tosses of a fair coin, or a count of 3
FEW_ROWS = 5


def _relative_spreads(problem: MarginalProblem, values: np.ndarray, term: int) -> np.ndarray:
    """Give the standard deviations of a term's principal components, against the rough ones, from the largest."""
    layout = problem.bound.layout
    root = np.linalg.solve(problem.rough_roots[term], layout.effects[term].covariance_factor(layout.getter(values)))
    return np.linalg.svd(root, compute_uv=False) if np.isfinite(root).all() else np.full(len(root), np.inf)


def _between_modes(problem: MarginalProblem, optimum: Optimum) -> Point | None:
    """Explain a search that failed where some row's log density is not concave in its effects."""
    if optimum.status != "not_converged" or problem.integral.method != "laplace":
        return None
    with suppress(NoModeError):
        if (np.einsum("pkkn->n", problem.integral.modes(optimum.u[None]).at.weights) < 0).any():
            reason = (
                "under this family a group's effects can have several modes, as where its rows disagree, and "
                "Laplace's approximation then fails. Use one scalar effect, which gets quadrature, or sample"
            )
            return reading.not_converged(problem.constrain(optimum.u), optimum.value, reason)
    return None


def _runaway(problem: MarginalProblem, optimum: Optimum) -> Point | None:
    """Give the estimate of a search that was heading for no noise within groups, or no limit between them."""
    layout, values = problem.bound.layout, problem.constrain(optimum.u)
    if problem.integral.method == "exact":
        sigma = np.array(layout.names) == "sigma"
        scale = problem.whitening.predictors[problem.pattern.parameters[0], 0].scale
        if optimum.status == "not_converged" and (values[sigma] < NO_NOISE * scale).any():
            return reading.unbounded(problem, np.where(sigma, 0.0, values), sigma)
        return None
    for term, group in enumerate(layout.effects):
        if problem.has_free_roots and optimum.status != "ok" and _relative_spreads(problem, values, term)[0] > RUNAWAY:
            reason = (
                f"{listed(group.sds)} grew without limit, as where each group has the same response throughout. "
                "Give the group term a prior, and use fit_map or sample"
            )
            return reading.not_converged(values, optimum.value, reason)
    return None


def _single_labels(problem: MarginalProblem, optimum: Optimum) -> Point | None:
    """One label cannot vary more than its probabilities say, so it shows nothing of an effect of its own."""
    design, names = problem.design, problem.bound.names
    if problem.goal.kind != "ml" or not (design.plan.family.labelled or design.plan.family.name == "bernoulli"):
        return None
    for group, levels in zip(problem.bound.layout.effects, problem.pattern.levels, strict=True):
        sds = [name for name in group.sds if name in names]
        if sds and np.bincount(levels, design.rows.counts).max() == 1:
            note = (
                f"With one such observation in each group, the data cannot tell {listed(sds)} from the scale of the "
                "coefficients: only the shape of the link does. Drop the group term."
            )
            return Point.without_errors(problem.constrain(optimum.u), optimum.value, Cause("unidentified", note))
    return None


def _singular(problem: MarginalProblem, point: Point, term: int) -> Point:
    """Put a covariance on its boundary, where the search has ended within rounding of that."""
    layout, values = problem.bound.layout, point.usable.copy()
    group, rough = layout.effects[term], problem.rough_roots[term]
    sds, correlations = list(layout.positions(group.sds)), list(layout.positions(group.correlations))
    if _relative_spreads(problem, values, term)[-1] > VANISHED and (np.abs(values[correlations]) < 1 - 1e-14).all():
        return point
    at_edge, loose, vanished = (np.zeros(len(values), bool) for _ in range(3))
    at_edge[sds] = values[sds] < VANISHED * np.linalg.norm(rough, axis=1)
    first, second = (index[: len(correlations)] for index in np.triu_indices(len(sds), 1))
    vanished[correlations] = at_edge[sds][first] | at_edge[sds][second]
    values[at_edge | vanished] = 0
    at_edge[correlations] = np.abs(values[correlations]) > 1 - (1 if len(sds) == 2 else VANISHED**2)
    values[at_edge] = np.sign(values[at_edge])
    loose[correlations] = True
    loose |= at_edge
    remark = "The groups differ no more than chance allows in some direction, so a simpler group term fits as well. "
    if at_edge.any():
        cause = reading.boundary(problem, values, at_edge, loose, remark)
    else:
        where = f"where the matrix of {reading.named(problem, loose)} is singular"
        cause = Cause(
            "boundary", f"The likelihood is highest at the boundary, {where}. {remark}Those have no standard errors."
        )
    reported = np.select([vanished, at_edge], [np.nan, values], point.values)
    return replace(point, values=reported, usable=values).with_cause(cause, loose)


def _quadrature_causes(problem: MarginalProblem, u: np.ndarray) -> list[Cause]:
    if (change := problem.integral.unsettled(u)) < UNSETTLED:
        return []
    note = (
        f"The integral over the group effects has not settled: the last doubling of the nodes moved the log-likelihood "
        f"by {change:.2g}, so these numbers cannot be trusted. That happens where the groups all but decide the "
        "response, and their standard deviation has no upper limit. Give it a prior, and use fit_map or sample."
    )
    return [Cause("not_converged", note)]


def _thin_factors(problem: MarginalProblem, u: np.ndarray) -> list[str]:
    """Name the factors whose typical level says little of each of its effects, which are then far from normal."""
    design, pattern, modes, thin = problem.design, problem.pattern, problem.integral.modes(u[None]), []
    for i, grouping in enumerate(design.encoder.groupings):
        columns = pattern.columns[i]
        k, width = pattern.acts_on[columns.start], columns.stop - columns.start
        amounts, least = modes.at.weights[:, k, k], LITTLE_INFORMATION
        if LINKS[design.plan.predictors[grouping.parameter].link].has_units:
            amounts, least = design.rows.counts[None], FEW_ROWS
        has_spread = np.abs(modes.roots[i]).max() > VANISHED * np.abs(problem.rough_roots[i]).max()
        if has_spread and np.median(sums(amounts, pattern.levels[i], len(grouping.levels))) < least * width:
            thin.append(repr(grouping.term.name))
    return list(dict.fromkeys(thin))


def _laplace_causes(problem: MarginalProblem, u: np.ndarray) -> list[Cause]:
    if not (thin := _thin_factors(problem, u)):
        return []
    note = (
        f"The group effects were integrated out by Laplace's approximation, which is poor where a group says as little "
        f"as the typical one of {' and '.join(thin)} does here, as with small binary clusters or low counts. Standard "
        "deviations then tend to be too small, and the log-likelihood is off. Check the fit with sample."
    )
    return [Cause("ok", note)]


def settle_groups(problem: MarginalProblem, optimum: Optimum) -> Point:
    """Do as `settle` does, and add the boundaries of the covariances and any doubt about the integral."""
    if hopeless := _single_labels(problem, optimum) or _runaway(problem, optimum):
        return hopeless
    point = settle(problem, optimum)
    if point.status == "not_converged":
        return _between_modes(problem, optimum) or point
    if point.status == "unbounded":
        return point
    if problem.has_free_roots:
        for term in range(len(problem.rough_roots)):
            point = _singular(problem, point, term)
    if problem.integral.method == "exact":
        return point
    doubts = _quadrature_causes if problem.integral.method == "quadrature" else _laplace_causes
    try:
        causes = doubts(problem, problem.unconstrain(point.usable))
    except NoModeError:
        return point
    for cause in causes:
        point = point.with_cause(cause, np.full(len(point.values), cause.status != "ok"))
    return point
