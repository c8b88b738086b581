"""Read an optimum on the user's scale: estimates, their covariance, and what must be said about them."""

import math
from collections.abc import Sequence

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._backend.stack import Stack
from modinf_pymc._data.layout import NO_GROUP
from modinf_pymc._data.table import show
from modinf_pymc._diagnostics import Diagnostic, diagnostic, listed
from modinf_pymc._families._correlations import least_eigenvalue
from modinf_pymc._inference.optimise.gauss_newton import expected_information
from modinf_pymc._inference.optimise.limiting import limiting_remark, may_be_limiting
from modinf_pymc._inference.optimise.maximise import Optimum
from modinf_pymc._inference.optimise.point import PointEstimate

FLAT = 1e-6  # information, in natural units, below which the data says nothing about a direction
INVOLVED = 1e-5  # the part of a number's gradient in such directions from which it has no standard error
MOVING = 0.02  # the part of the longest drift from which a number counts as on its way to a boundary
FOLLOWING = 3.0  # natural units from the start, for a spread that follows a location to its limit
RUNAWAY = 20  # natural units from the start
NEAR_SUPREMUM = 1e-4  # how far short of it a search may have stopped
HUGE_SHAPE = 1e9
NEARLY_SINGULAR = 1e-5  # the least eigenvalue of a matrix of correlations
AT_BOUND = 1e-11  # relative


def objective_name(problem: Problem) -> str:
    """Name what is maximised."""
    if problem.target.kind != "ml":
        return "posterior density"
    return "penalised likelihood" if problem.target.penalty else "likelihood"


def named(problem: Problem, mask: np.ndarray) -> str:
    """List the marked numbers."""
    return listed([name for name, own in zip(problem.bound.names, mask, strict=True) if own])


def _assignments(problem: Problem, values: np.ndarray, mask: np.ndarray) -> str:
    pairs = zip(problem.bound.names, values, mask, strict=True)
    return listed([f"{name} = {value:g}" for name, value, own in pairs if own])


def unbounded(problem: Problem, values: np.ndarray, moving: np.ndarray) -> PointEstimate:
    """Give the estimate of an objective that grows without limit as the `moving` numbers go to `values`."""
    cause = "The model fits the data exactly, or a prior is infinite there. Fix that parameter, or"
    if problem.bound.mixture:
        cause = "A component has collapsed onto single values: try fewer components, or"
    note = diagnostic(
        "unbounded",
        objective=objective_name(problem),
        limit=_assignments(problem, values, moving) or "the edge of the support",
        advice=cause,
    )
    return PointEstimate.without_errors(values, math.inf, note)


def unidentified(names: Sequence[str]) -> Diagnostic:
    """Say that the data does not determine some numbers."""
    return diagnostic("unidentified", parameters=names)


def _gives_simpler_model(problem: Problem, name: str, limit: float) -> bool:
    """Tell the limits that leave out a part of the model: overdispersion, heavy tails, extra zeros, group effects."""
    info = problem.bound.layout.free.get(name)
    if info is None or problem.bound.mixture:
        return False
    if info.kind == "sd":
        return limit == 0
    return info.kind == "parameter" and (limit == math.inf if info.role == "tail" else (name, limit) == ("psi", 1))


def boundary(
    problem: Problem, limit: np.ndarray, moving: np.ndarray, no_stderr: np.ndarray, remark: str = ""
) -> Diagnostic:
    """Say which parameters lie at the boundary."""
    names = np.array(problem.bound.names)[moving].tolist()
    simpler = [_gives_simpler_model(problem, name, value) for name, value in zip(names, limit[moving], strict=True)]
    errors = f"{named(problem, no_stderr)} can have no standard error." if no_stderr.any() else ""
    return diagnostic(
        "simpler_model" if simpler and all(simpler) else "boundary",
        objective=objective_name(problem),
        parameters=names,
        limit=_assignments(problem, limit, moving) or "far out",
        remark=remark + errors,
    )


def separation_remark(problem: Problem, infinite: np.ndarray) -> str:
    """Explain infinite coefficients."""
    return (
        f"This is separation on {named(problem, infinite)}: some rows are predicted perfectly. "
        "A penalty or a prior gives finite estimates. "
    )


def not_converged(values: np.ndarray, objective: float, reason: str) -> PointEstimate:
    """Give the last point of a search that failed."""
    note = diagnostic("not_converged", cause=reason)
    return PointEstimate.without_errors(values, objective, note)


def empty_labels(bound: BoundModel) -> np.ndarray:
    """Give the positions of the labels that no row has, where their probabilities are not parameters themselves."""
    if bound.labels is None or bound.family.predicted is None:
        return np.zeros(0, int)
    return np.flatnonzero(bound.spec_design.encoder.label_counts(bound.spec_design.rows) == 0)


class _Irregular:
    """An optimum with flat directions. `no_stderr` marks the parameters that change along them."""

    def __init__(self, problem: Problem, optimum: Optimum, values: np.ndarray) -> None:
        self.problem, self.optimum, self.values, self.names = problem, optimum, values, np.array(problem.bound.names)
        strengths, directions = np.linalg.eigh(optimum.information * problem.unit * problem.unit[:, None])
        flat = strengths < max(FLAT, 1e-13 * strengths[-1])
        flat[0] = True
        slopes = problem.jacobian(optimum.u) * problem.unit
        self.flat, self.pointers = directions[:, flat], slopes / np.abs(slopes).max(axis=1, keepdims=True)
        self.no_stderr = ~(np.abs(self.pointers @ self.flat).max(axis=1) < INVOLVED) | np.isin(
            self.names, problem.unpinned
        )
        self.at_low, self.at_high = (np.isclose(values, end, AT_BOUND, 0) for end in problem.supports(optimum.u))
        self.no_stderr |= self.at_low | self.at_high
        identified = slopes @ directions[:, ~flat]
        self.cov = np.where(
            self.no_stderr | self.no_stderr[:, None], np.nan, (identified / strengths[~flat]) @ identified.T
        )

    def point(self, limit: np.ndarray, usable: np.ndarray, cause: Diagnostic) -> PointEstimate:
        return PointEstimate(limit, usable, self.cov, self.optimum.value, (cause,))

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the values that the search was heading for, and mark those that it was changing."""
        problem, optimum, values = self.problem, self.optimum, self.values
        travel = (optimum.u - optimum.start) / problem.unit
        if optimum.status == "unbounded":
            travel = np.where(np.abs(travel) > RUNAWAY, travel, 0.0)
        else:
            travel = self.flat @ (travel @ self.flat)
        low, high = problem.supports(optimum.u)
        # A value that has already rounded to its bound has no slope left to show the way.
        drift = np.select([self.at_high, self.at_low], [np.inf, -np.inf], np.nan_to_num(self.pointers @ travel))
        moving = np.abs(drift) > MOVING * np.abs(travel).max()
        if may_be_limiting(problem, optimum):  # on a curved ridge, a spread runs far more slowly than a location
            whole = np.nan_to_num(self.pointers @ ((optimum.u - optimum.start) / problem.unit))
            follows = ~moving & np.isfinite(low) & (np.abs(whole) > FOLLOWING) & (optimum.status == "boundary")
            drift, moving, self.no_stderr = np.where(follows, whole, drift), moving | follows, self.no_stderr | follows
            self.cov = np.where(self.no_stderr | self.no_stderr[:, None], np.nan, self.cov)
        limit = np.where(moving, np.where(drift > 0, high, low), values)
        known = problem.point_mass() if problem.target == ML else {}
        limit = np.array([known.get(name, value) for name, value in zip(self.names, limit, strict=True)])
        return limit, moving | np.isin(self.names, list(known))

    def read(self) -> PointEstimate:
        problem, values = self.problem, self.values
        if self.optimum.status == "unidentified":
            return self.point(values, values, unidentified(list(self.names[self.no_stderr])))
        limit, moving = self.limits()
        if self.optimum.status == "unbounded":
            return unbounded(problem, limit, moving)
        if known := problem.without_spread(values):
            limit = np.array([known.get(name, value) for name, value in zip(self.names, values, strict=True)])
            remark = "The intervals of all rows agree, so the fit has no spread, and any location inside them will do. "
            return self.point(limit, values, boundary(problem, limit, limit != values, self.no_stderr, remark))
        return self._at_boundary(limit, moving)

    def _without_labels(
        self, bound: BoundModel, empty: np.ndarray, limit: np.ndarray, usable: np.ndarray, moving: np.ndarray
    ) -> PointEstimate:
        """Explain a boundary that labels with no rows have led to. The cuts on either side of one have met."""
        assert bound.labels is not None
        cuts = next((item.entries for item in bound.layout.free.values() if item.support == "ordered"), ())
        beside = [cuts[j] for code in empty if 0 < code < len(cuts) for j in (code - 1, code)]
        no_stderr, labels = (
            self.no_stderr | np.isin(self.names, beside),
            listed(list(map(show, bound.labels[empty]))),
        )
        where = _assignments(self.problem, limit, moving) or "where the cuts on either side meet"
        note = diagnostic(
            "empty_label",
            labels=labels,
            objective=objective_name(self.problem),
            limit=where,
            names=named(self.problem, no_stderr),
        )
        return PointEstimate(limit, usable, self.cov, self.optimum.value).with_cause(note, no_stderr)

    def _at_boundary(self, limit: np.ndarray, moving: np.ndarray) -> PointEstimate:
        problem, (low, high) = self.problem, self.problem.supports(self.optimum.u)
        infinite = moving & np.isinf(low) & np.isinf(high)
        usable = np.where(infinite, self.values, limit)
        at_limit, nearby = (problem.bound.log_likelihood(own[None])[0] for own in (usable, self.values))
        # The model may have no value at the limit itself, or another one than on the way there, as 0 / 0 has.
        is_reached = np.isfinite(at_limit) and not at_limit < nearby - NEAR_SUPREMUM
        if not is_reached:
            usable = self.values
        pairs = zip(self.names[moving], limit[moving], strict=True)
        if moving.any() and all(value in problem.limits.get(name, ()) for name, value in pairs):
            note = diagnostic("set_by_extremes", limit=_assignments(problem, limit, moving))
            return self.point(limit, usable, note)
        # A curve that is fitted to a continuous response can run to infinity too, and that is no separation.
        may_separate = problem.bound.discrete or problem.regression is not None or problem.integral is not None
        remark = separation_remark(problem, infinite) if infinite.any() and may_separate else ""
        if may_be_limiting(problem, self.optimum) and (infinite.any() or not is_reached):
            remark = limiting_remark(problem, self.optimum)
        if len(empty := empty_labels(problem.bound)):
            return self._without_labels(problem.bound, empty, limit, usable, moving)
        return self.point(limit, usable, boundary(problem, limit, moving, self.no_stderr, remark))


def _singular(problem: Problem, values: np.ndarray) -> PointEstimate:
    cause = "Some column is a linear function of the others, or there are too few rows: drop a column"
    if problem.bound.mixture:
        cause = "The rows of a component lie in a line or a plane: try fewer components, or fewer columns"
    note = diagnostic("singular_covariance", objective=objective_name(problem), advice=cause)
    return PointEstimate.without_errors(values, math.inf, note)


def _collapsed(problem: Problem, optimum: Optimum, values: np.ndarray, names: list[str]) -> PointEstimate:
    mask = np.isin(problem.bound.names, names)
    # A shape that was already this large at the start comes from the data, and did not run away.
    sharp = (problem.constrain(optimum.start)[mask] > 1e6).all() and (values[mask] > HUGE_SHAPE).all()
    if sharp and not problem.fits_exactly and not problem.bound.mixture:
        reason = (
            f"{listed(names)} is too large for double precision: the data barely varies for its size. "
            "Try the normal family"
        )
        return not_converged(values, optimum.value, reason)
    correlations = [name for item in problem.bound.layout.free.values() for name in item.entries if name in names]
    spreads = mask & ~np.isin(problem.bound.names, correlations)
    limit = np.where(spreads, np.where(values > HUGE_SHAPE, np.inf, 0.0), values)
    return unbounded(problem, limit, spreads) if spreads.any() else _singular(problem, values)


def _covariance(information: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """Invert the information, and carry it to the reported values. Any leading axes are those of several optima."""
    scale = np.sqrt(np.abs(np.diagonal(information, axis1=-2, axis2=-1)))[..., None, :]  # entries may differ widely
    slopes = jacobian / scale
    return slopes @ np.linalg.solve(information / scale / scale.mT, slopes.mT)


def _regular(problem: Problem, optimum: Optimum, values: np.ndarray) -> PointEstimate:
    information = expected_information(problem, optimum.u, optimum.information)
    if problem.kinked and not (np.linalg.eigvalsh(information * problem.unit * problem.unit[:, None]) > 1e-10).all():
        note = diagnostic("kink")
        return PointEstimate.without_errors(values, optimum.value, note)
    return PointEstimate(values, values, _covariance(information, problem.jacobian(optimum.u)), optimum.value)


def read_regular(problems: Sequence[Problem], optima: Sequence[Optimum]) -> list[PointEstimate | None]:
    """Read smooth, regular optima of one structure in one pass. Give None where a spread has collapsed after all."""
    stack, u, which = Stack(problems), np.array([own.u for own in optima]), np.arange(len(problems))
    information = [expected_information(x, own.u, own.information) for x, own in zip(problems, optima, strict=True)]
    covariances = _covariance(np.array(information), stack.jacobians(u, which))
    return [
        None if problem.collapsed(values) else PointEstimate(values, values, cov, optimum.value)
        for problem, optimum, values, cov in zip(problems, optima, stack.constrain(u, which), covariances, strict=True)
    ]


def _is_nearly_singular(problem: Problem, values: np.ndarray) -> bool:
    layout = problem.bound.layout
    matrices = [item.entries for item in layout.free.values() if item.group == NO_GROUP]
    return any(least_eigenvalue(values[list(layout.positions(names))]) < NEARLY_SINGULAR for names in matrices)


def read_optimum(problem: Problem, optimum: Optimum) -> PointEstimate:
    """Turn an optimum into estimates."""
    values = problem.constrain(optimum.u)
    if (collapsed := problem.collapsed(values)) and not problem.without_spread(values):
        return _collapsed(problem, optimum, values, collapsed)
    if optimum.on_link_bound:
        note = diagnostic("link_boundary", objective=objective_name(problem))
        return PointEstimate.without_errors(values, optimum.value, note)
    if optimum.status == "ok":
        return _regular(problem, optimum, values)
    if optimum.status != "not_converged":
        return _Irregular(problem, optimum, values).read()
    reason = "the last point is not a maximum. Try the default link, a simpler model, or a prior"
    if _is_nearly_singular(problem, values):
        reason = "the columns are so nearly collinear that rounding errors rule. Drop one, or model its residual"
    if not np.isfinite(optimum.value):
        reason = (
            f"the {objective_name(problem)} is not finite at any start. Check the fixed values, "
            "priors and link against the data"
        )
    return not_converged(values, optimum.value, reason)
