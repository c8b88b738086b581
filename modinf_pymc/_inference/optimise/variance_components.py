"""What must be said of an estimate whose group effects were integrated out."""

import itertools
from contextlib import suppress
from dataclasses import replace

import numpy as np

from modinf_pymc._backend.latent.modes import NoModeError
from modinf_pymc._backend.mixed.designs import has_processes
from modinf_pymc._backend.mixed.identification import confounded_covariances
from modinf_pymc._backend.mixed.problem import FARTHEST, MarginalProblem
from modinf_pymc._diagnostics import diagnostic, listed
from modinf_pymc._inference.optimise import covariance
from modinf_pymc._inference.optimise.boundary import diagnose_optimum
from modinf_pymc._inference.optimise.maximise import STOPPED_SHORT, Optimum, maximise
from modinf_pymc._inference.optimise.point import PointEstimate

VANISHED = 1e-5  # a spread of effects, against the rough one that the search started from
NO_NOISE = 1e-6  # a residual standard deviation, against that without group effects
RUNAWAY = FARTHEST / 2
UNSETTLED = 1e-4  # in the log-likelihood
RESTARTS = (0.02, 4.0)  # multiples of a term's rough spread
SMALL = 0.2  # the same
RESTART_ITERATIONS = 25
CHEAP = 2e5  # the work of one evaluation, up to which every start is tried
WELL_KNOWN = 5.0  # standard errors between a spread and 0, from which a larger model is spared that
HIGHER = 1e-4  # in the log-likelihood
NEAR_TIE = 2.0
LEVEL = 1e-3  # a slope, in natural units
SIMPLER = {
    "groups": "The groups differ no more than chance allows in some direction, so a simpler group term fits as well. ",
    "smooth": "The smooth does not bend, so a simpler term fits as well. ",
    "series": "The series varies no more than the family allows, so the model fits as well without it. ",
}


def _relative_spreads(problem: MarginalProblem, values: np.ndarray, term: int) -> np.ndarray:
    """Give the standard deviations of a term's principal components, against the rough ones, from the largest."""
    layout = problem.bound.layout
    root = np.linalg.solve(problem.rough_roots[term], layout.latent[term].covariance_factor(layout.getter(values)))
    return np.linalg.svd(root, compute_uv=False) if np.isfinite(root).all() else np.full(len(root), np.inf)


def _well_known_spreads(problem: MarginalProblem, optimum: Optimum) -> set[str]:
    if optimum.status != "ok":
        return set()
    slopes = problem.jacobian(optimum.u)
    stderr = np.sqrt(np.diag(slopes @ np.linalg.solve(optimum.information, slopes.T)))
    return set(np.array(problem.bound.names)[problem.constrain(optimum.u) > WELL_KNOWN * stderr])


def _other_starts(problem: MarginalProblem, optimum: Optimum) -> list[np.ndarray]:
    """Give values at which one term's spread is near 0, or large. A costly model goes only to the other side."""
    layout, starts, is_costly = problem.bound.layout, [], problem.work > CHEAP
    known, estimate = _well_known_spreads(problem, optimum), problem.constrain(optimum.u)
    for group, multiple in itertools.product(layout.latent, RESTARTS):
        names = [name for name in group.sds if name in layout.free and not (is_costly and name in known)]
        sds, values = list(layout.positions(names)), problem.start_values[0].copy()
        is_small = (estimate[sds] < SMALL * values[sds]).all()
        if sds and not (is_costly and is_small == (multiple < 1)):
            values[sds] *= multiple
            starts.append(values)
    return starts


def _highest_maximum(problem: MarginalProblem, optimum: Optimum) -> Optimum:
    """A variance can have one maximum inside and another at or near 0, as where groups differ widely in size."""
    rough = problem.by_laplace()
    if not np.isfinite(optimum.value) or not (others := _other_starts(rough, optimum)):
        return optimum
    points = np.vstack([optimum.u, problem.unconstrain(np.array(others))])
    starts = np.tile(optimum.start, (len(points), 1))
    ((first, *ends),) = maximise([rough], [starts], points, rough=True, iterations=RESTART_ITERATIONS)
    rivals = [end.u for end in ends if end.value > first.value + HIGHER or _is_apart(end, first)]
    if not rivals:
        return optimum
    (found,) = maximise([problem], [starts[: len(rivals)]], np.array(rivals))
    sound = [end for end in found if end.status not in ("not_converged", "unbounded")]
    return max([optimum, *sound], key=lambda end: end.value - (0 if end is optimum else HIGHER))


def _is_apart(other: Optimum, first: Optimum) -> bool:
    """Tell a lower maximum that is near enough for the exact integral to rank it first."""
    return other.status == "ok" and HIGHER < first.value - other.value < NEAR_TIE


def _is_level(problem: MarginalProblem, optimum: Optimum) -> bool:
    slopes = problem.integral.evaluate(optimum.u[None])[1][0]
    return bool(np.abs(slopes * problem.unit).max() < LEVEL)


def _between_modes(problem: MarginalProblem, optimum: Optimum) -> PointEstimate | None:
    """Explain a search that failed where some row's log density is not concave in its effects."""
    if optimum.status != "not_converged" or problem.integral.method == "exact":
        return None
    if has_processes(problem.design.plan) or len(problem.pattern.index) == 1:
        return None
    with suppress(NoModeError):
        if (np.einsum("pkkn->n", problem.integral.modes(optimum.u[None]).at.weights) < 0).any():
            reason = (
                "under this family a group's effects can have several modes, as where its rows disagree, and "
                "the integral over them then fails. Use one scalar effect, or sample"
            )
            return covariance.not_converged(problem.constrain(optimum.u), optimum.value, reason)
    return None


def _runaway(problem: MarginalProblem, optimum: Optimum) -> PointEstimate | None:
    """Give the estimate of a search that was heading for no noise within groups, or no limit between them."""
    layout, values = problem.bound.layout, problem.constrain(optimum.u)
    if problem.integral.method == "exact":
        sigma = np.array(layout.names) == "sigma"
        scale = problem.whitening.predictors[layout.latent[0].parameter if layout.latent else "mu", 0].scale
        if optimum.status == "not_converged" and (values[sigma] < NO_NOISE * scale).any():
            return covariance.unbounded(problem, np.where(sigma, 0.0, values), sigma)
        return None
    for term, group in enumerate(layout.latent):
        if problem.has_free_roots and optimum.status != "ok" and _relative_spreads(problem, values, term)[0] > RUNAWAY:
            reason = (
                f"{listed(group.sds)} grew without limit, as where some groups or rows are predicted perfectly. "
                "Give the term a prior, and use fit_map or sample"
            )
            return covariance.not_converged(values, optimum.value, reason)
    return None


def _single_labels(problem: MarginalProblem, optimum: Optimum) -> PointEstimate | None:
    """One label cannot vary more than its probabilities say, so it shows nothing of an effect of its own."""
    design, names = problem.design, problem.bound.names
    if problem.target.kind != "ml" or not (design.plan.family.labelled or design.plan.family.name == "bernoulli"):
        return None
    for i, group in enumerate(problem.bound.layout.effects):
        levels = problem.pattern.levels[i]
        sds = [name for name in group.sds if name in names]
        if sds and np.bincount(levels, design.rows.counts).max() == 1:
            note = diagnostic("single_observations", parameters=sds)
            return PointEstimate.without_errors(problem.constrain(optimum.u), optimum.value, note)
    return None


def _singular(problem: MarginalProblem, point: PointEstimate, term: int) -> PointEstimate:
    """Put a covariance on its boundary, where the search has ended within rounding of that."""
    layout, values = problem.bound.layout, point.usable.copy()
    group, rough = layout.latent[term], problem.rough_roots[term]
    sds, correlations = list(layout.positions(group.sds)), list(layout.positions(group.correlations))
    if _relative_spreads(problem, values, term)[-1] > VANISHED and (np.abs(values[correlations]) < 1 - 1e-14).all():
        return point
    at_boundary, no_stderr, vanished = (np.zeros(len(values), bool) for _ in range(3))
    at_boundary[sds] = values[sds] < VANISHED * np.linalg.norm(rough, axis=1)
    first, second = (index[: len(correlations)] for index in np.triu_indices(len(sds), 1))
    vanished[correlations] = at_boundary[sds][first] | at_boundary[sds][second]
    values[at_boundary | vanished] = 0
    at_boundary[correlations] = np.abs(values[correlations]) > 1 - (1 if len(sds) == 2 else VANISHED**2)
    values[at_boundary] = np.sign(values[at_boundary])
    no_stderr[correlations] = True
    no_stderr |= at_boundary
    remark = SIMPLER[group.kind]
    if at_boundary.any():
        cause = covariance.boundary(problem, values, at_boundary, no_stderr, remark)
    else:
        names = np.array(layout.names)[no_stderr].tolist()
        cause = diagnostic("singular_correlations", parameters=names, remark=remark)
    reported = np.select([vanished, at_boundary], [np.nan, values], point.values)
    return replace(point, values=reported, usable=values).with_cause(cause, no_stderr)


def _with_unidentified(problem: MarginalProblem, point: PointEstimate, names: list[str]) -> PointEstimate:
    """Add the covariances that the design cannot tell apart, whatever the curvature at the estimate seems to say."""
    note = diagnostic("confounded_covariances", parameters=names)
    others = tuple(cause for cause in point.causes if cause.status != "unidentified" or problem.unpinned)
    return replace(point, causes=others).with_cause(note, np.isin(problem.bound.names, names))


def diagnose_variances(problem: MarginalProblem, optimum: Optimum) -> PointEstimate:
    """Do as `diagnose_optimum` does, for the highest of several maxima, and add the boundaries of the covariances."""
    if optimum.status == STOPPED_SHORT:
        return diagnose_optimum(problem, optimum)
    if hopeless := _single_labels(problem, optimum) or _runaway(problem, optimum):
        return hopeless
    optimum = _highest_maximum(problem, optimum)
    confounded, n_lost = confounded_covariances(problem)
    if confounded and optimum.status in ("ok", "boundary", "not_converged") and _is_level(problem, optimum):
        optimum = replace(optimum, status="unidentified")
    point = diagnose_optimum(problem, optimum)
    if point.status == "not_converged":
        return _between_modes(problem, optimum) or point
    if point.status == "unbounded":
        return point
    if problem.has_free_roots:
        for term in range(len(problem.rough_roots)):
            point = _singular(problem, point, term)
    if confounded:
        point = _with_unidentified(problem, replace(point, n_confounded=n_lost), confounded)
    with suppress(NoModeError):
        change = (
            problem.integral.unsettled(problem.unconstrain(point.usable))
            if problem.integral.method == "quadrature"
            else 0
        )
        if not change < UNSETTLED:
            point = point.with_cause(
                diagnostic("unsettled_quadrature", change=change), np.ones(len(point.values), bool)
            )
    return point
