"""A distribution cut to a window, in NumPy. All is computed from log tails, so that no window is too far out."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from modinf_pymc._families._base import Distribution, Params
from modinf_pymc._families._ops import NUMPY, Array
from modinf_pymc._families._special import Tails, log_between
from modinf_pymc._families._summaries import PIECE
from modinf_pymc._families._tails import OPEN_ABOVE, OPEN_BELOW
from modinf_pymc._numerics.mixtures import mixture_moments
from modinf_pymc._numerics.quadrature import tanh_sinh
from modinf_pymc._numerics.roots import bisect, bracket

LEAST_DISCRETE_TAIL = 1e-10  # SciPy finds the upper quantiles of counts from 1 - q
REJECTION_ROUNDS = 4  # what is still outside the window after these is drawn by inversion
MAX_SUMMANDS = 4096  # counts that are spread more widely are summed in blocks
NEGLIGIBLE = 1e-18  # the probability that a sum over counts leaves out at each end
UNSETTLED = 1e-7  # the share of a moment in the outermost node that shows that its integral does not converge

REACH, FIRST_STEPS, HALVINGS = 5.0, 25, 5  # of the rule of integration, which reaches to 1e-101 from each end
SETTLED = 1e-3  # a change from halving its step, which leaves an error of about the square of this
_OUTERMOST, _WEIGHTS = tanh_sinh(np.array([-REACH, REACH]))
_LEAST_WEIGHT = _WEIGHTS[0] / np.pi


@dataclass(frozen=True, eq=False)
class Window:
    """The distribution `whole`, with parameters `p`, given that its value lies in (above, at_most]."""

    whole: Distribution
    p: Params
    above: Array
    at_most: Array

    @cached_property
    def _ends(self) -> tuple[Tails, Tails]:
        low = self.whole.log_tails(self.above, self.p) if np.isfinite(self.above).any() else OPEN_BELOW
        high = self.whole.log_tails(self.at_most, self.p) if np.isfinite(self.at_most).any() else OPEN_ABOVE
        return low, high

    @cached_property
    def log_mass(self) -> Array:
        """The log probability of the window."""
        return _between(*self._ends)

    def holds(self, y: Array) -> Array:
        """Mark the values that lie in the window. For a density, its lower end counts."""
        return ((y > self.above) if self.whole.discrete else (y >= self.above)) & (y <= self.at_most)

    def log_tails(self, y: Array) -> Tails:
        """Give log P(Y <= y) and log P(Y > y)."""
        (low, high), here = self._ends, self.whole.log_tails(np.clip(y, self.above, self.at_most), self.p)
        lower, upper = _between(low, here) - self.log_mass, _between(here, high) - self.log_mass
        return np.minimum(lower, 0.0), np.minimum(upper, 0.0)

    def cells(self, marked: np.ndarray) -> "Window":
        """Keep the marked cells of an array that the parameters are broadcast to."""

        def picked(values: Array) -> np.ndarray:
            return np.broadcast_to(values, marked.shape)[marked]

        p = {name: picked(values) for name, values in self.p.items()}
        return Window(self.whole, p, picked(self.above), picked(self.at_most))

    def quantile(self, log_odds: Array) -> np.ndarray:
        """Give the quantile at the level with these log odds."""
        (low, high), whole = self._ends, self.whole
        lower = np.logaddexp(low[0], self.log_mass + special.log_expit(log_odds))
        upper = np.logaddexp(high[1], self.log_mass + special.log_expit(-log_odds))
        too_far = np.minimum(lower, upper) < math.log(LEAST_DISCRETE_TAIL if whole.discrete else whole.least_tail)
        found = np.full(np.broadcast(lower, upper, *self.p.values()).shape, np.nan)
        if len(whole.parts(self.p)) == 1 or whole.has_atom:
            for side, inverse, tail in ((lower <= upper, whole.ppf, lower), (lower > upper, whole.isf, upper)):
                if np.any(side & ~too_far):
                    found = np.where(
                        side & ~too_far, inverse(np.exp(np.where(side & ~too_far, tail, -1.0)), self.p), found
                    )
        if (left := np.asarray(np.isnan(found) & np.isfinite(self.log_mass))).any():
            found[left] = self.cells(left)._searched(np.broadcast_to(log_odds, left.shape)[left])
        return np.clip(found, self.above + whole.discrete, self.at_most)

    def _searched(self, log_odds: np.ndarray) -> np.ndarray:
        """Bracket the quantile in growing steps from an end of the window, and bisect."""

        def excess(y: np.ndarray, _: np.ndarray) -> np.ndarray:
            lower, upper = self.log_tails(y)
            return np.where(lower - upper < log_odds, -1, 1)

        anchor = np.select([np.isfinite(self.above), np.isfinite(self.at_most)], [self.above, self.at_most], 0.0)
        step = np.ones(len(anchor)) if self.whole.discrete else np.where(anchor == 0, 1e-12, 1e-3 * np.abs(anchor))
        ends = bracket(excess, anchor, anchor, step, (self.above, self.at_most))
        return bisect(excess, *ends, discrete=self.whole.discrete)

    def rvs(self, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw encoded values."""
        whole, drawn = self.whole, np.array(self.whole.rvs(self.p, size, rng))
        for _ in range(REJECTION_ROUNDS):
            if not (outside := ~self.holds(whole.decode(drawn))).any():
                return drawn
            drawn[outside] = whole.rvs(self.cells(outside).p, (int(outside.sum()),), rng)
        if (outside := ~self.holds(whole.decode(drawn))).any():
            drawn[outside] = whole.on_model_scale(self.cells(outside).quantile(rng.logistic(size=outside.sum())))
        return drawn

    def moments(self) -> tuple[Array, Array]:
        """Give the mean and the variance."""
        if self.whole.discrete:
            return self._summed_moments()
        return self.integrated(lambda part, p: (np.isfinite(part.mean(p)), np.isfinite(part.variance(p))))

    def integrated(self, exist: Callable[[Distribution, Params], tuple[Array, Array]]) -> tuple[Array, Array]:
        """Give those of a density. `exist` marks where a part of the whole has a mean, and where it has a variance."""
        found = []
        for share, part, p in self.whole.parts(self.p):
            corners = [np.clip(part.ppf(0.5, p), self.above, self.at_most)] if part.kinked else []
            known = exist(part, p)
            for above, at_most in itertools.pairwise([self.above, *corners, self.at_most]):
                own = Window(part, p, above, at_most)
                found.append((share * np.exp(own.log_mass - self.log_mass), *own._integrated_moments(*known)))
        return mixture_moments(found)

    def _summed_moments(self) -> tuple[Array, Array]:
        first, centre, last = (self.quantile(sign * math.log(NEGLIGIBLE)) for sign in (1, 0, -1))
        size, bulk, total, squares = last - first + 1, centre - first + 1, 0.0, 0.0
        is_wide = size > MAX_SUMMANDS

        def block_start(i: np.ndarray) -> np.ndarray:
            """Give where block i starts. Blocks widen in proportion, as a long tail is smooth on a log scale."""
            return first + np.where(is_wide, np.floor(bulk * np.expm1(np.log1p(size / bulk) * i / MAX_SUMMANDS)), i)

        for i in _batches(int(np.nanmax(np.minimum(size, MAX_SUMMANDS + 1), initial=1)), centre):
            start, stop = block_start(i), block_start(i + 1)
            if is_wide.any():
                mass = np.exp(_between(self.log_tails(start - 1), self.log_tails(stop - 1)))
            else:
                mass = np.where(self.holds(start), np.exp(self.whole.logpdf(start, self.p) - self.log_mass), 0.0)
            distance = (start + stop - 1) / 2 - centre
            total, squares = total + (mass * distance).sum(axis=0), squares + (mass * distance**2).sum(axis=0)
        return centre + total, squares - total**2

    def _sums(self, steps: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Give the sums of the weights, and of the first two moments about `centre`, over some nodes of the rule."""
        sums, (log_odds, weights) = np.zeros((3, *np.shape(centre))), tanh_sinh(steps)
        for i in _batches(len(steps), centre):
            distance = self.quantile(log_odds[i]) - centre
            sums += [(weights[i] * distance**power).sum(axis=0) for power in range(3)]
        return sums

    def _refined(self, centre: np.ndarray) -> np.ndarray:
        """Give those two moments. Halve the rule's step until they settle: a heavy tail that is cut has a knee."""
        count = FIRST_STEPS
        sums = self._sums(np.linspace(-REACH, REACH, count + 1), centre)
        for _ in range(HALVINGS):
            before, count = sums[1:] / sums[0], 2 * count
            sums = sums + self._sums(np.linspace(-REACH, REACH, count + 1)[1::2], centre)
            after = sums[1:] / sums[0]
            is_cut = np.isfinite(self.above) | np.isfinite(self.at_most)
            if not (is_cut & (np.abs(after - before) > SETTLED * np.array([np.sqrt(after[1]), after[1]]))).any():
                break
        return after

    def _integrated_moments(self, has_mean: Array, has_variance: Array) -> tuple[Array, Array]:
        """Integrate the quantile function. A moment is infinite where a heavy tail keeps that from converging."""
        centre = self.quantile(0.0)
        total, squares = self._refined(centre)
        outermost = [self.quantile(log_odds) - centre for log_odds in _OUTERMOST]
        mean, variance = centre + total, squares - total**2
        typical = np.abs(self.quantile(2.0) - self.quantile(-2.0)) + np.abs(total)
        for distance in outermost:
            # Where the whole has the moment, and the integral is only too slow to show it, it is left unknown.
            endless = np.where(has_mean, np.nan, np.copysign(np.inf, distance))
            mean = mean + np.where(_LEAST_WEIGHT * np.abs(distance) > UNSETTLED * typical, endless, 0.0)
            endless = np.where(has_variance, np.nan, np.inf)
            variance = np.where(_LEAST_WEIGHT * distance**2 > UNSETTLED * typical**2, endless, variance)
        return mean, variance


def _between(low: Tails, high: Tails) -> Array:
    """Give the log probability between two points, which may be one and the same."""
    empty = (high[0] == -np.inf) | (low[1] == -np.inf) | ((low[0] >= high[0]) & (low[1] <= high[1]))
    return np.where(empty, -np.inf, log_between(low, high, NUMPY))


def _batches(count: int, cells: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the numbers below `count` along a new first axis, as many at a time as keeps arrays small."""
    size = max(1, PIECE // max(np.size(cells), 1))
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count)).reshape(-1, *np.ones(np.ndim(cells), int))
