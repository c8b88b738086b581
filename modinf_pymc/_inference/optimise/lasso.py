"""The lasso and the elastic net: maximise the log-likelihood less γ (r ‖β‖₁ + (1 − r) ‖β‖² / 2).

`pm.find_MAP` cannot stop on a corner, so this is the proximal Newton method (Lee, Sun and Saunders, 2014) on the PyMC
model's own gradient and Hessian. Each step solves a quadratic with the L1 penalty exactly, which gives exact zeros.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Target
from modinf_pymc._data.rows import Key
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.optimise.maximise import FAR
from modinf_pymc._inference.optimise.point import PointEstimate
from modinf_pymc._numerics.active_set import minimise_l1
from modinf_pymc.errors import FitError, SpecError

MAX_STEPS, MAX_BACKTRACKS = 300, 40
ARRIVED, NEAR = 1e-15, 1e-5  # squared lengths of a step, in standard errors
SLOW = 0.02  # the factor by which that must shrink for the old Hessian to serve again
DAMPING = 1e-9  # of a step, which makes it unique and does not move the maximum
LONGEST_STEP = 3.0  # of a spread or a shape, on its log scale
TRIAL_PENALTIES = 12


def why_no_lasso(bound: BoundModel) -> str | None:
    """Say why the L1 penalty does not suit a model, if it does not."""
    plan = bound.plan
    if not any(item.kind == "coefficient" for item in bound.layout.free.values()):
        return "it acts on the coefficients of a formula such as 'y ~ x + z', and this model has none"
    if not plan.is_fixed_effects or plan.components > 1:
        return "it takes no group effects, smooths, curves, autoregressions or mixtures"
    if plan.family.kinked or plan.family.has_moving_end or plan.link_bounds:
        return "it needs a smooth likelihood, and a link that keeps every row's parameter within its range"
    return None


@dataclass(frozen=True)
class _Point:
    """Coordinates, with the log-likelihood and its gradient there."""

    x: np.ndarray
    loglik: float
    gradient: np.ndarray


class Lasso:
    """The model in coordinates x: first the penalised coefficients on the user's scale, then the rest, whitened."""

    def __init__(self, bound: BoundModel) -> None:
        if reason := why_no_lasso(bound):
            raise SpecError(f"The L1 penalty does not suit this model: {reason}.")
        free = bound.layout.free
        self.places = list(bound.layout.positions([name for name in free if free[name].kind == "coefficient"]))
        self.has_spread = any(item.role in ("scale", "shape") for item in free.values())
        # A slight ridge lets the columns be whitened even if they outnumber the rows. It is then switched off.
        self.problem = problem = bound.builder.problem(bound, Target("ml", self._slight_ridge(bound)))
        problem.constants = {**problem.constants, Key("penalty"): np.array(0.0)}
        self._require_a_maximum(bound)
        self._objective, self.size = Objective([problem]), len(self.places)
        start = problem.starts[0]
        slopes = problem.jacobian(start)[self.places]
        lengths = np.linalg.norm(slopes, axis=1)
        q, r = np.linalg.qr((slopes / lengths[:, None]).T, mode="complete")
        to_coefficients = np.linalg.solve(r[: self.size], q[:, : self.size].T).T / lengths
        self._basis = np.hstack([to_coefficients, q[:, self.size :]])
        self._origin = start - to_coefficients @ problem.constrain(start)[self.places]
        self.is_penalised = np.arange(problem.dim) < self.size
        self._information: tuple[np.ndarray, np.ndarray] | None = None

    @staticmethod
    def _slight_ridge(bound: BoundModel) -> float:
        design = bound.spec_design
        variances = np.concatenate(
            [design.rows.get("matrix", name)[:1000].var(axis=0) for name in design.plan.predictors]
        )
        spread = (
            1.0 if design.plan.family.discrete else np.var(design.guesses.working(next(iter(design.plan.predictors))))
        )
        return float(1e-3 * np.min(variances[variances > 0], initial=1.0) / max(spread, 1.0))

    def _require_a_maximum(self, bound: BoundModel) -> None:
        if (
            self.has_spread
            and not bound.discrete
            and (len(self.places) + 1 >= len(bound.table) or self.problem.fits_exactly)
        ):
            raise FitError(
                "These columns can fit every row exactly, so the penalised likelihood grows without limit as the "
                "spread shrinks. Fix the spread: fixed={'sigma': 1} gives the usual lasso."
            )

    def _at(self, x: np.ndarray) -> _Point:
        (value,), (gradient,) = self._objective.gradient((self._origin + self._basis @ x)[None])
        return _Point(x, value if np.isfinite(gradient).all() else -np.inf, gradient @ self._basis)

    def _measure(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the information with a unit diagonal, made positive definite, and the roots of its own diagonal."""
        information = (
            self._basis.T @ self._objective.information((self._origin + self._basis @ x)[None])[0] @ self._basis
        )
        size = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-12 * (self._basis**2).sum(axis=0)))
        scaled = information / size / size[:, None] + DAMPING * np.eye(len(x))
        try:
            np.linalg.cholesky(scaled)
        except np.linalg.LinAlgError:
            strengths, directions = np.linalg.eigh(scaled)
            scaled = directions * np.maximum(np.abs(strengths), DAMPING) @ directions.T
        self._information = scaled, size
        return self._information

    def _step(self, point: _Point, l1: np.ndarray, l2: np.ndarray, held: np.ndarray | bool) -> tuple[np.ndarray, float]:
        """Give the maximum of the quadratic model, and its squared distance in standard errors."""
        scaled, size = self._information or self._measure(point.x)
        gradient = np.where(held, 0.0, point.gradient)
        if np.any(held):  # with no slope and no ties to the rest, a coordinate stays where it is
            scaled = np.where(np.logical_or.outer(held, held), np.eye(len(size)), scaled)
        hessian, here = scaled + np.diag(l2 / size**2), point.x * size
        there = minimise_l1(hessian, gradient / size + scaled @ here, l1 / size, here)
        return there / size, float((there - here) @ hessian @ (there - here))

    def maximise(
        self, point: _Point, l1: np.ndarray, l2: np.ndarray, held: np.ndarray | bool = False
    ) -> tuple[_Point, bool]:
        """Go on from a point, under a penalty for each coordinate. Tell whether it has arrived."""
        previous, is_fresh = np.inf, False
        for _ in range(MAX_STEPS):
            target, distance = self._step(point, l1, l2, held)
            if distance > SLOW * previous and not is_fresh:
                self._information, is_fresh = None, True
                continue
            if distance < ARRIVED or (is_fresh and previous <= distance < NEAR**2):
                return replace(point, x=np.where(target == 0, 0.0, point.x)), True
            better = self._line_search(point, target, distance, l1, l2)
            if better is None and is_fresh:
                break
            point, previous, is_fresh = better or point, 0.0 if better is None else distance, False
        return point, False

    def _line_search(
        self, point: _Point, target: np.ndarray, distance: float, l1: np.ndarray, l2: np.ndarray
    ) -> _Point | None:
        move = np.abs(self._basis @ (target - point.x))[np.isfinite(self.problem.reach)].max(initial=0)
        fraction = min(1.0, LONGEST_STEP / max(move, 1e-300))
        for _ in range(MAX_BACKTRACKS):
            found = self._at(target if fraction == 1 else point.x + fraction * (target - point.x))
            gain = _penalised(found, l1, l2) - _penalised(point, l1, l2)
            if gain > 1e-4 * fraction * distance or (distance < NEAR and gain > -NEAR):
                return found
            fraction /= 2
        return None

    def penalties(self, penalty: float, l1_ratio: float) -> tuple[np.ndarray, np.ndarray]:
        """Give each coordinate's L1 and L2 penalty."""
        return self.is_penalised * penalty * l1_ratio, self.is_penalised * penalty * (1 - l1_ratio)

    def _with_best_rest(self, point: _Point) -> _Point:
        """Maximise over what is not penalised, with the coefficients held."""
        rest = ~self.is_penalised
        for _ in range(MAX_STEPS if rest.any() else 0):
            scaled, size = self._measure(point.x)
            step = np.zeros(len(rest))
            step[rest] = np.linalg.solve(scaled[rest][:, rest], (point.gradient / size)[rest]) / size[rest]
            distance, none = float(step @ point.gradient), np.zeros(len(rest))
            if distance < ARRIVED or (better := self._line_search(point, point.x + step, distance, none, none)) is None:
                break
            point = better
        return point

    @cached_property
    def null(self) -> _Point:
        """The fit with every coefficient at 0."""
        return self._with_best_rest(self._at(np.zeros(self.problem.dim)))

    def _trials(self, l1_ratio: float) -> list[_Point]:
        """A free spread can give several maxima, as a closer fit outweighs the penalty more. Give a start for each."""
        found, point = [self.null], self.null
        if not self.has_spread:
            return found
        is_spread = np.abs(self._basis[np.isfinite(self.problem.reach)]).sum(axis=0) > 1e-9
        top = np.abs(point.gradient[: self.size]).max() / l1_ratio
        for penalty in top * np.geomspace(0.7, 1e-4, TRIAL_PENALTIES):
            point = self.maximise(point, *self.penalties(penalty, l1_ratio), held=is_spread & ~self.is_penalised)[0]
            found.append(point)
        return [self._with_best_rest(own) for own in found]

    def tied(self, values: np.ndarray) -> list[str]:
        """Name the chosen coefficients whose columns are collinear. The lasso shares an effect among them at will."""
        bound, found = self.problem.bound, []
        for parameter, names in bound.layout.slots[0].items():
            if parameter in bound.plan.predictors:
                is_chosen = np.isin(names, bound.names) & (bound.layout.getter(values)(names) != 0)
                columns = bound.spec_design.rows.get("matrix", parameter)[:, is_chosen]
                if columns.size:
                    null = linalg.null_space(np.linalg.qr(columns / np.linalg.norm(columns, axis=0), "r"), 1e-12)
                    found += np.array(names)[is_chosen][(np.abs(null) > 1e-6).any(axis=1)].tolist()
        return found

    def grid(self, l1_ratio: float, size: int) -> np.ndarray:
        """Give falling penalties, from the least at which every coefficient is 0, as glmnet does."""
        top = np.abs(self.null.gradient[: self.size]).max() / l1_ratio
        for own in self._trials(l1_ratio)[1:]:
            if (cost := own.loglik - _penalised(own, *self.penalties(1.0, l1_ratio))) > 0:
                top = max(top, (own.loglik - self.null.loglik) / cost)
        return top * (1 + 1e-6) * np.geomspace(1, 1e-2 if self.size >= self.problem.bound.n_obs else 1e-4, size)

    def path(self, penalties: Sequence[float], l1_ratio: float) -> Iterator[PointEstimate]:
        """Fit each penalty from the last one's maximum. They should fall."""
        trials = self._trials(l1_ratio)
        found, point = [], self.null
        for penalty in penalties:
            l1, l2 = self.penalties(penalty, l1_ratio)
            start = max([point, *trials], key=lambda own: _penalised(own, l1, l2))
            point, has_arrived = self.maximise(start, l1, l2)
            found.append((point, has_arrived))
        u = self._origin + np.array([point.x for point, _ in found]) @ self._basis.T
        for (point, has_arrived), values in zip(found, self.problem.constrain(u), strict=True):
            values[self.places] = point.x[: self.size]
            causes = [] if has_arrived else [diagnostic("lasso_not_converged")]
            if np.abs(point.x[self.size :]).max(initial=0) > FAR and not self.problem.bound.plan.family.gaussian:
                causes.append(diagnostic("lasso_at_boundary"))
            cov = np.broadcast_to(np.nan, (len(values),) * 2)
            yield PointEstimate(values, values, cov, point.loglik, tuple(causes))


def _penalised(point: _Point, l1: np.ndarray, l2: np.ndarray) -> float:
    return float(point.loglik - l1 @ np.abs(point.x) - l2 @ point.x**2 / 2)
