"""A quantity near a point estimate: its value, its range, and its slopes."""

from functools import cached_property

import numpy as np

from modinf_pymc._analysis.quantities.quantity import FIVE_POINT, STEP, Answer, Quantity, limit_along
from modinf_pymc._backend.objective import Objective
from modinf_pymc._data.distribution import chunks
from modinf_pymc._inference.optimise.covariance import empty_labels
from modinf_pymc._inference.uncertainty.approximation import Approximation, approximation
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._results.estimate import Estimate

UNMOVED = 1e-4  # the relative change along directions without a standard error that counts as none
BARELY_MOVED = 0.1  # the same where a label has no rows: every other probability feels it a little
STRAIGHT = 1e-6  # the relative second difference of a linear function
PROBE_DIRECTIONS, PROBE_RADII = 64, (0.5, 1, 1.5, 2, 2.5, 3, 4, 6, 8)  # the latter in standard errors
PLAUSIBLE = 32.0  # the drop in the log-likelihood at 8 standard errors
BEYOND = 0.25  # of a probe's distance from the estimate
TWO_POINT = CentralDifference(1e-3)
CHANGED = 1e-9  # more than rounding or underflow would hide


class LocalQuantity:
    """Arrays have one item for each entry of the quantity. `far_boundaries` is as for `approximation`."""

    def __init__(self, fit: Estimate, quantity: Quantity, *, far_boundaries: bool = True) -> None:
        self.fit, self.quantity = fit, quantity
        self.near: Approximation = approximation(fit, far_boundaries=far_boundaries)
        self.problem = self.near.problem

    def at(self, u: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Evaluate entries at each row of coordinates."""
        values = self.problem.constrain(u)
        return np.hstack([self.quantity.evaluate(values, entries[part]) for part in chunks(len(entries), len(u))])

    def each_at(self, u: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Evaluate each entry at points of its own: `u` is an array of entries by points by coordinates."""
        distinct, places = np.unique(entries, return_inverse=True)
        found = self.at(u.reshape(-1, u.shape[2]), distinct).reshape(*u.shape[:2], -1)
        return found[np.arange(len(entries)), :, places]

    @cached_property
    def scale(self) -> Scale:
        """The entries' ranges."""
        return self.quantity.scale(self.fit._point, Scale(*self.problem.supports(self.near.inside)))

    @cached_property
    def estimate(self) -> np.ndarray:
        """The values at the estimate. At a boundary these are limits."""
        quantity, near = self.quantity, self.near
        if quantity.parameters:
            return np.array(quantity.evaluate(self.fit._moments()[0][None], quantity.entries)[0])
        found = np.array(quantity.evaluate(self.fit._point[None], quantity.entries)[0])
        if self.fit.status != "boundary":
            return found
        limit = limit_along(quantity, self.scale, self.problem, near.u[None], near.travel[None], quantity.entries)[0]
        at_end = (limit == self.scale.low) | (limit == self.scale.high)
        return np.where(at_end | np.isnan(found), limit, found)

    @cached_property
    def at_end(self) -> np.ndarray:
        """Mark the entries that lie at an end of their range."""
        return np.isinf(self.scale.forward(self.estimate)) | (self.scale.low == self.scale.high)

    @property
    def is_tested(self) -> np.ndarray:
        """Mark the entries for which a test against 0 has a meaning."""
        bound, tested = self.fit._bound, self.scale.spans_zero & (not self.quantity.is_whole)
        if bound.mixture is None or not self.quantity.parameters:
            return tested
        # A component whose location is held far away just drops out of the mixture.
        slopes = [name for name, item in bound.layout.free.items() if item.kind == "coefficient"]
        return tested & np.isin(self.quantity.parameters, slopes)

    def slopes(self, directions: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Give the derivatives along columns of `directions`, as directions by entries."""
        if not directions.size:
            return np.zeros((0, len(entries)))
        found = self.at(FIVE_POINT.stencil(self.near.u, directions.T), entries)
        scale = self.scale.take(entries)
        scale = scale.plain_where(self.at_end[entries] | np.isinf(scale.forward(found)).any(axis=0))
        return FIVE_POINT.slopes(scale.forward(found)) / scale.slope(self.estimate[entries])

    @cached_property
    def standard_slopes(self) -> np.ndarray:
        """Every entry's derivatives along the steps of one standard error."""
        if not self.quantity.parameters:
            return self.slopes(self.near.factor, self.quantity.entries)
        index, slopes = self.fit._bound.layout.index, self.problem.jacobian(self.near.u) @ self.near.factor
        rows = [min(index.get(name, len(slopes)), len(slopes)) for name in self.quantity.parameters]
        return np.vstack([slopes, np.zeros(slopes.shape[1])])[rows].T  # a fixed one has none

    @property
    def feels_empty_labels(self) -> bool:
        """Whether it reads a response that has a label with no rows."""
        return bool(self.quantity.reads_response and len(empty_labels(self.problem.bound)))

    @cached_property
    def _directions(self) -> np.ndarray:
        """Steps in arbitrary directions, one a row: of one standard error, or a natural one where there is none."""
        axes = np.hstack([self.near.factor, self.near.flat])
        scores = np.random.default_rng(0).normal(size=(PROBE_DIRECTIONS, axes.shape[1]))
        return scores / np.linalg.norm(scores, axis=1, keepdims=True) @ axes.T

    @cached_property
    def probes(self) -> np.ndarray:
        """Points all around the estimate, one a row."""
        return np.vstack([self.near.inside + radius * self._directions for radius in PROBE_RADII])

    def likeliest(self, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each column of marks on the probes, give the likeliest marked one and its drop in the log-likelihood."""
        drops, needed = np.full(len(marked), np.inf), marked.any(axis=1)
        if needed.any():
            drops[needed] = self.near.value - Objective([self.problem]).value(self.probes[needed])
        each = np.where(marked & ~np.isnan(drops)[:, None], drops[:, None], np.inf)
        return self.probes[each.argmin(axis=0)], each.min(axis=0)

    @cached_property
    def off_plateau(self) -> dict[int, np.ndarray]:
        """Find the entries that are constant around the estimate only, and give for each a point where it is not.

        Such are a tail's probability past the fitted end of the support, and a quantile within a hurdle's zeros.
        """
        if self.quantity.parameters or self.quantity.jumps or not self.problem.dim or self.reads_smooth:
            return {}
        close = self.at(self.near.inside + STEP * self._directions[:2], self.quantity.entries)
        level = np.flatnonzero((close == self.estimate).all(axis=0))
        if not len(level):
            return {}
        moved = np.abs(self.at(self.probes, level) - self.estimate[level]) > CHANGED
        points, drops = self.likeliest(moved)
        points, level = points[drops < PLAUSIBLE], level[drops < PLAUSIBLE]
        # Slopes cannot be found where the plateau just ends, so go a little further where the model allows that.
        further = points + BEYOND * (points - self.near.inside)
        if len(level):
            points = np.where(np.isfinite(Objective([self.problem]).value(further))[:, None], further, points)
        return dict(zip(level.tolist(), points, strict=True))

    @cached_property
    def on_plateau(self) -> np.ndarray:
        """Mark those entries."""
        return np.isin(self.quantity.entries, list(self.off_plateau))

    @cached_property
    def no_stderr(self) -> np.ndarray:
        """Mark the entries that have no standard error."""
        return self._moves_where_flat() | self.on_plateau

    def _moves_where_flat(self) -> np.ndarray:
        """Mark the entries that change in a direction without a standard error."""
        near, entries = self.near, self.quantity.entries
        if not near.flat.size:
            return np.zeros(len(entries), bool)
        if self.fit.status == "boundary" and self.quantity.parameters:
            return np.isnan(self.stderr)
        here = self.at(near.inside[None], entries)
        along_flat = np.abs(self.at(near.inside + np.vstack([near.flat.T, -near.flat.T]), entries) - here).max(axis=0)
        along_identified = np.abs(self.at(near.inside + np.vstack([0 * near.u, near.factor.T]), entries) - here).max(
            axis=0
        )
        tolerance = BARELY_MOVED if self.feels_empty_labels else UNMOVED
        return ~(along_flat <= tolerance * (along_identified + 1e-6 * np.abs(here[0])))

    @cached_property
    def stderr(self) -> np.ndarray:
        """The standard errors by the delta method."""
        if self.quantity.parameters:
            found = dict(zip(self.fit._bound.names, self.fit._moments()[1], strict=True))
            return np.array([found.get(name, 0.0) for name in self.quantity.parameters])
        found = np.linalg.norm(self.standard_slopes, axis=0)
        return np.where(self.no_stderr, np.nan, np.hypot(found, self._smooth_stderr()) if self.reads_smooth else found)

    @property
    def reads_smooth(self) -> bool:
        """Whether it depends on a smooth, which stays uncertain even where the parameters are known."""
        return bool(self.quantity.reads_response and self.fit._bound.builder.n_smooth)

    def _smooth_stderr(self) -> np.ndarray:
        point, size, entries = self.fit._point, self.fit._bound.builder.n_smooth, self.quantity.entries
        points = TWO_POINT.stencil(np.r_[point, np.zeros(size)], np.eye(size, len(point) + size, len(point)))
        found = np.hstack([self.quantity.evaluate(points, entries[part]) for part in chunks(len(entries), len(points))])
        return np.linalg.norm(TWO_POINT.slopes(found), axis=0)

    @cached_property
    def _in_mean(self) -> np.ndarray:
        bound = self.fit._bound
        return np.isin(bound.names, [name for name in bound.layout.slots[0]["mu"] if name in bound.layout.free])

    def _is_rounding(self, change: np.ndarray) -> np.ndarray:
        return np.abs(change) <= STRAIGHT * self.stderr + 1e-14 * np.abs(self.estimate)

    @cached_property
    def reads_mean_alone(self) -> np.ndarray:
        """Mark the entries that read no parameter but the coefficients of the mean."""
        point = self.fit._point
        if self.quantity.parameters:
            return np.isin(self.quantity.parameters, np.array(self.fit._bound.names)[self._in_mean])
        others = np.where(self._in_mean, point, np.where(point == 0, 0.5, point * np.linspace(0.5, 0.6, len(point))))
        here, there = self.quantity.evaluate(np.array([point, others]), self.quantity.entries)
        return self._is_rounding(there - here)

    @cached_property
    def is_linear(self) -> np.ndarray:
        """Mark those of them that are linear in these."""
        if self.quantity.parameters:
            return self.reads_mean_alone
        point, weights = self.fit._point, np.random.default_rng(0).uniform(1, 3, self.near.factor.shape[1])
        step = (self.problem.constrain(self.near.u + self.near.factor @ weights) - point) * self._in_mean
        here, one, two = self.quantity.evaluate(point + np.outer([0, 1, 2], step), self.quantity.entries)
        return self.reads_mean_alone & self._is_rounding(two - 2 * one + here)

    def answer(self, entries: np.ndarray, method: str) -> Answer:
        """Start an answer, with estimates alone."""
        return Answer.empty(entries, method, self.estimate[entries])
