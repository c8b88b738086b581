"""Profile the parameters of a regular fit without any further Hessian, so that a printed estimate can afford it.

Each run solves for the other parameters and for the place on the profile together (Venzon and Moolgavkar, 1988). It
starts with the estimate's curvature, and updates that by BFGS. A run that does not converge soon gives NaN, and is
left to the slower search that copes with boundaries and ridges.
"""

from dataclasses import dataclass, fields

import numpy as np

from modinf_pymc._analysis.profile.zero_variance import vanishing_roots
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._backend.objective import Objective
from modinf_pymc._inference.uncertainty.approximation import Approximation
from modinf_pymc._numerics.bfgs import bfgs_update
from modinf_pymc._numerics.differences import CentralDifference

MAX_STEPS = 80
ROOT_CURVATURE = 2.0  # in natural units
DIFFERENCE = CentralDifference(1e-3)  # in standard errors, for the slopes of a parameter
CLOSE, NO_GAIN = 2e-4, 1e-7  # the last step, in standard errors, and what the other parameters could still gain
MARGIN = 0.02  # standard errors from a fold, which count as on it
FAR_LOG = 18.0  # on a log or logit scale, from where an end is open
OVERSHOT = 4.0  # times the root that a step aimed at
UNDERFLOW = 39.0  # the root past which a p-value is 0 in floating point


class _Places:
    """Puts parameters on scales along which their profiles are nearly quadratic.

    In a root of the groups' covariance, a standard deviation and the arcsine of a correlation are folded like
    an absolute value: the likelihood passes smoothly through the ends of their ranges, which are `folds`.
    """

    def __init__(self, local: LocalQuantity, entries: np.ndarray) -> None:
        layout, names = local.fit._bound.layout, np.array(local.quantity.parameters)[entries]
        groups = layout.effects if getattr(local.problem, "has_free_roots", False) else ()
        self.is_sd = np.isin(names, [name for group in groups for name in group.sds])
        self.is_correlation = np.isin(names, [name for group in groups for name in group.correlations])
        self.scale = local.scale.take(entries).plain_where(self.is_sd | self.is_correlation)
        self.folds = np.where(self.is_correlation, np.pi / 2, np.inf) * np.array([[-1], [1]])
        self.folds[0, self.is_sd] = 0
        self.names, self.estimate = names, self.forward(local.estimate[entries], np.arange(len(entries)))
        self._local, self._columns = local, np.array([layout.index[name] for name in names])

    def forward(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        t = self.scale.take(own).forward(x)
        return np.where(self.is_correlation[own], np.arcsin(np.clip(x, -1, 1)), t)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        return np.where(self.is_correlation, np.sin(t), self.scale.inverse(t))

    def at(self, z: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each parameter's place at its own point, in standard errors from the estimate, and its slopes."""
        near = self._local.near

        def places(points: np.ndarray) -> np.ndarray:
            values = near.problem.constrain(near.u + points @ near.factor.T)
            return self.forward(values[:, np.arange(len(own)), self._columns[own]], own)

        t, slopes = DIFFERENCE.expansion(places, z, np.eye(z.shape[1])[:, None])
        return t, slopes.T


@dataclass
class _Runs:
    """The searches that are still going. Places and slopes are times `sign`, so that they grow outward.

    A run ends where the root of the likelihood ratio reaches `cutoff`, or where the place reaches `limit`.
    """

    number: np.ndarray
    entry: np.ndarray
    sign: np.ndarray
    cutoff: np.ndarray
    limit: np.ndarray
    z: np.ndarray  # the last point that was accepted
    step: np.ndarray
    gradient: np.ndarray
    slopes: np.ndarray
    force: np.ndarray  # minus the profile's slope
    inverse: np.ndarray  # of the information
    aim: np.ndarray  # the root that the step should lead to

    def keep(self, marked: np.ndarray) -> "_Runs":
        return _Runs(*(getattr(self, item.name)[marked] for item in fields(self)))


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(axis=1)


def _accept(runs: _Runs, sound: np.ndarray, gradient: np.ndarray, slopes: np.ndarray) -> None:
    """Move the `sound` runs, and learn the curvature of the likelihood and the constraint together."""
    change = runs.gradient - gradient + runs.force[:, None] * (runs.slopes - slopes)
    learns = sound & (_dot(change, runs.step) > 0)
    runs.inverse = np.where(learns[:, None, None], bfgs_update(runs.inverse, runs.step, change), runs.inverse)
    runs.z = runs.z + runs.step * sound[:, None]
    runs.gradient = np.where(sound[:, None], gradient, runs.gradient)
    runs.slopes = np.where(sound[:, None], slopes, runs.slopes)


def _advance(runs: _Runs, t: np.ndarray, drop: np.ndarray, sound: np.ndarray) -> tuple[np.ndarray, ...]:
    """Plan the next steps. Give the place and the root that each leads to, and mark the runs that have arrived."""
    along = np.einsum("gij,gj->gi", runs.inverse, runs.slopes)
    variance = _dot(along, runs.slopes)
    force = -_dot(along, runs.gradient) / variance
    residual = runs.gradient + force[:, None] * runs.slopes
    across = np.einsum("gij,gj->gi", runs.inverse, residual)
    gain = _dot(across, residual) / 2
    root = np.sqrt(2 * np.maximum(drop - gain, drop / 4))
    to_cutoff = np.where(force > 0, (runs.cutoff - root) * root / force, np.inf)
    move = np.fmin(to_cutoff, runs.limit - t)
    is_short = np.abs(move) < CLOSE * np.sqrt(np.minimum(variance, _dot(runs.slopes, runs.slopes)))
    arrived = sound & (drop > 0) & (gain < NO_GAIN) & is_short
    longest = np.maximum(np.sqrt(_dot(runs.z, runs.z)), 1.0)
    outward = along * np.clip(move / variance, *(longest / np.sqrt(_dot(along, along)) * [[-1], [1]]))[:, None]
    across *= np.minimum(1, longest / np.sqrt(_dot(across, across) + 1e-300))[:, None]
    runs.step = np.where(sound[:, None], across + outward, runs.step / 3)
    runs.force = np.where(sound, force, runs.force)
    runs.aim = np.where(sound, np.fmax(root, np.where(np.isinf(runs.cutoff), 2 * root, runs.cutoff)), runs.aim)
    return np.where(move < runs.limit - t, t + move, runs.limit), root + force * move / root, arrived


def _solve(local: LocalQuantity, places: _Places, runs: _Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the place and the root at which each run ends, and mark those that reach their limits."""
    near, objective, limits = local.near, Objective([local.problem]), runs.limit
    ends, roots = np.where(runs.aim <= 0, limits, np.nan), np.full(len(limits), np.nan)
    runs = runs.keep(runs.aim > 0)
    runs.aim = np.maximum(runs.aim, 1.0)
    for _ in range(MAX_STEPS):
        if not len(runs.number):
            break
        value, gradient = objective.gradient(near.u + (runs.z + runs.step) @ near.factor.T)
        t, slopes = places.at(runs.z + runs.step, runs.entry)
        drop = near.value - value
        sound = (2 * drop < (OVERSHOT * runs.aim) ** 2) & np.isfinite(drop + _dot(gradient, slopes))
        _accept(runs, sound, gradient @ near.factor, slopes * runs.sign[:, None])
        end, root, arrived = _advance(runs, runs.sign * t, drop, sound)
        ends[runs.number[arrived]], roots[runs.number[arrived]] = end[arrived], root[arrived]
        if (is_over := arrived | ~np.isfinite(runs.step).all(axis=1)).any():
            runs = runs.keep(~is_over)
    return ends, roots, ends == limits


def _first_inverse(near: Approximation) -> np.ndarray:
    """Near 0 a root of the groups' covariance has hardly any curvature, and far more a little way off."""
    places = near.problem.covariance_roots(near.u)[0]
    steps = near.factor[places] / near.problem.unit[places, None]
    return np.linalg.inv(np.eye(near.problem.dim) + ROOT_CURVATURE * steps.T @ steps)


def _start(local: LocalQuantity, places: _Places, entry: np.ndarray, sign: np.ndarray, target: np.ndarray) -> _Runs:
    """Begin a run for each `entry`. `target` has its cut-off over its limit, which is used only by a test."""
    estimate, (cutoff, limit) = places.estimate[entry], target
    # On a fold there is no slope, so look beside it.
    is_folded = (estimate == places.folds[:, entry]).any(axis=0)
    slopes = sign[:, None] * places.at(np.outer(is_folded, np.linspace(0.1, 0.2, local.problem.dim)), entry)[1]
    inverse = _first_inverse(local.near)
    stderr = np.sqrt(_dot(slopes @ inverse, slopes))
    fold = sign * places.folds[(sign > 0).astype(int), entry] - MARGIN * stderr
    far = np.where(places.scale.is_plain[entry], np.inf, sign * estimate + FAR_LOG)
    limit = np.where(np.isinf(cutoff), limit, np.minimum(fold, far))
    distance = np.fmin(cutoff, (limit - sign * estimate) / stderr)
    return _Runs(
        number=np.arange(len(entry)),
        entry=entry,
        sign=sign,
        cutoff=cutoff,
        limit=limit,
        z=np.zeros_like(slopes),
        step=slopes @ inverse * (np.minimum(distance, UNDERFLOW) / stderr)[:, None],
        gradient=np.zeros_like(slopes),
        slopes=slopes,
        force=np.zeros(len(entry)),
        inverse=np.tile(inverse, (len(entry), 1, 1)),
        aim=distance,
    )


def quick_profiles(
    local: LocalQuantity, entries: np.ndarray, cutoffs: np.ndarray, tested: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the lower and the upper ends at these `cutoffs`, and for the `tested` entries the roots at 0.

    A correlation that may be anything is not tested, and its root is infinite.
    """
    places, size = _Places(local, entries), len(entries)
    vanishing = vanishing_roots(local.near) if places.is_correlation.any() else {}
    is_open = np.array([vanishing.get(name, np.inf) for name in places.names]) < cutoffs
    is_open[1] &= places.is_correlation
    zero = places.forward(np.zeros(size), np.arange(size))
    toward_zero = np.sign(zero - places.estimate)
    # For each entry: its lower end, its upper end, and its test.
    wanted = np.vstack([~is_open, tested & ~is_open.all(axis=0) & (toward_zero != 0)])
    signs = np.array([-np.ones(size), np.ones(size), toward_zero])
    targets = np.array([[*cutoffs, np.full(size, np.inf)], signs * zero])
    runs = _start(local, places, np.nonzero(wanted)[1], signs[wanted], targets[:, wanted])
    ends, roots = np.full((2, 3, size), np.nan)
    ends[wanted], roots[wanted], is_at_limit = _solve(local, places, runs)
    is_open[wanted[:2]] = is_at_limit[: wanted[:2].sum()]
    roots[2] = np.select([wanted[2], toward_zero == 0], [roots[2], 0.0], np.inf)
    return places.inverse(np.where(is_open, places.folds, signs[:2] * ends[:2])), roots[2]
