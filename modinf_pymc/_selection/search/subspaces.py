"""Maximise many models' likelihoods on the one graph of the largest.

Leaving terms out holds their coefficients at 0, which in whitened coordinates is a linear subspace. Newton's method
maximises in all of them at once, each from where the largest model's curvature puts its maximum.
"""

import numpy as np
from scipy import linalg

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML
from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._inference.optimise.boundary import WEAK
from modinf_pymc._inference.optimise.maximise import FAR
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._numerics.bfgs import bfgs
from modinf_pymc._numerics.newton import AT_REST, FIRST_RADIUS, Newton, Runs
from modinf_pymc._selection.search.space import Space

MAX_APPROACH = 12  # steps
ARRIVED = 1e-5  # the last step, in natural units. It is taken, and leaves an error of about its square
BATCH_CELLS = 2_000_000  # in the information matrices of one batch


class _Restricted:
    """An objective in the coordinates of each run's own `axes`. An axis of zeros is idle."""

    def __init__(self, objective: Objective, axes: np.ndarray, idle: np.ndarray) -> None:
        self._objective, self._axes, self._idle = objective, axes, idle

    def coordinates(self, v: np.ndarray, which: np.ndarray) -> np.ndarray:
        return (self._axes[which] @ v[..., None])[..., 0]

    def restricted(self, information: np.ndarray, which: np.ndarray) -> np.ndarray:
        axes = self._axes[which]
        return axes.swapaxes(1, 2) @ information @ axes + self._idle[which, None] * np.eye(axes.shape[2])

    def gradient(self, v: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._objective.gradient(self.coordinates(v, which))
        return value, (gradient[:, None] @ self._axes[which])[:, 0]

    def information(self, v: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self.restricted(self._objective.information(self.coordinates(v, which)), which)


class Subspaces:
    """Finds the regular maxima. Separation, collinearity and boundaries are left to each model's own fit."""

    def __init__(self, space: Space, problem: SpecProblem) -> None:
        self._space, self._problem, self._objective = space, problem, Objective([problem])
        names = [name for own, _ in problem.whitening.maps for name in own]
        n_others = problem.dim - len(names)
        # Column i is how the coordinates move with number i, and `_columns` gives its place in the design, or -1.
        inverses = [arrays["inverse"] for _, arrays in problem.whitening.maps]
        self._directions = linalg.block_diag(*inverses, np.eye(n_others)) / problem.unit[:, None]
        self._columns = np.array([space.coefficients.get(name, -1) for name in names] + [-1] * n_others)
        self._places = list(problem.bound.layout.positions(list(space.coefficients)))
        (largest,) = refit([problem], rough=True)
        self._centre = largest.u if largest.status == "ok" else problem.starts[0]
        self._curvature = largest.information if largest.status == "ok" else np.diag(problem.unit**-2)
        self._slopes = problem.jacobian(self._centre)[self._places]

    @classmethod
    def of(cls, space: Space) -> "Subspaces | None":
        """Give None where a maximum takes more than one smooth search to find and to judge."""
        plan = space.design.plan
        if not plan.is_fixed_effects or plan.components > 1 or plan.family.has_cautions or plan.family.kinked:
            return None
        problem = SpecProblem(space.bound(np.ones(len(space.terms), bool)), space.design, ML)
        return None if problem.limits or not problem.dim else cls(space, problem)

    def maximise(self, records: np.ndarray) -> np.ndarray:
        """Fill in the records of the models that have a regular maximum, and mark those."""
        size = max(BATCH_CELLS // self._problem.dim**2, 1)
        return np.concatenate([self._maximise(records[i : i + size]) for i in range(0, len(records), size)])

    def _axes(self, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give orthonormal axes for each model's `active` numbers, in natural units, and mark the idle ones."""
        counts = active.sum(axis=1, keepdims=True)
        order = np.argsort(~active, kind="stable")[:, : max(counts.max(), 1)]
        idle = np.arange(order.shape[1]) >= counts
        axes = np.linalg.qr(self._directions.T[order].swapaxes(1, 2)).Q
        return axes * ~idle[:, None] * self._problem.unit[:, None], idle

    def _maximise(self, records: np.ndarray) -> np.ndarray:
        has_column = self._space.columns(records["included"])
        active = has_column[:, self._columns] | (self._columns < 0)
        axes, idle = self._axes(active)
        objective, which = _Restricted(self._objective, axes, idle), np.arange(len(records))
        pull = (self._curvature @ self._centre @ axes)[..., None]
        inverse = np.linalg.inv(objective.restricted(self._curvature, which))
        start = (inverse @ pull)[..., 0]
        runs = Runs(which, start, np.ones_like(start), start - FAR, start + FAR)
        first = objective.gradient(start, which)
        tolerance = ARRIVED**2 * self._problem.bound.n_obs
        near, _ = bfgs(objective.gradient, start, *first, inverse, MAX_APPROACH, tolerance, radius=FIRST_RADIUS)
        state = Newton(objective, runs, near, arrived=ARRIVED).solve()

        settled = (state.decrement < AT_REST) & (state.step < ARRIVED) & ~state.ran & ~state.blocked.any(axis=1)
        settled[settled] = np.linalg.eigvalsh(state.information[settled])[:, 0] > WEAK
        which = which[settled]
        slopes = self._slopes @ axes[which]
        present = has_column[which][:, list(self._space.coefficients.values())]
        records["n_params"][which] = active[which].sum(axis=1)
        records["loglik"][which] = state.value[which] + state.decrement[which] / 2  # with the gain of the last step
        if len(which):
            values = self._problem.constrain(objective.coordinates(state.u[which], which))
            records["mean"][which] = present * values[:, self._places]
            variances = (slopes @ np.linalg.inv(state.information[which]) * slopes).sum(axis=2)
            records["variance"][which] = present * variances
        return settled
