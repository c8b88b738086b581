"""Profile-likelihood intervals, and the likelihood-ratio tests against 0 that go with them."""

from contextlib import suppress

import numpy as np

from modinf_pymc._analysis.degrees_of_freedom.small_sample import Reference
from modinf_pymc._analysis.profile.constrained_fits import Aims, ProfilePoints, drop_at, on_scale, profile_points
from modinf_pymc._analysis.profile.quasi_newton import UNDERFLOW, quick_profiles
from modinf_pymc._analysis.quantities.delta_method import CHANGED, LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, batches
from modinf_pymc._backend.objective import Objective
from modinf_pymc._diagnostics import diagnostic

MAX_ROUNDS = 60
MAX_FAILURES = 6
CLOSE = 2e-4  # in the root of the likelihood ratio; a last linear step leaves about its square
GROWTH = 3  # of the stride, while no point outside the interval is known
FAR_PLAIN = 1e5  # first strides, past which an end is open
FAR_LOG = 25.0  # the same on a log or logit scale
LONGEST_LOG_STRIDE = 6.0
HARD_PULL = 1e4  # the stiffening under which a quantity that does not move cannot move
HIGHER = 1e-3  # a gain over the estimate's log-likelihood that is no rounding error
SLACK = 0.1  # the relative error of a p-value that is no contradiction of its interval
TOGETHER = 16  # entries in one stack of fits
QUICK_CELLS = 1_000_000  # of the curvatures in one stack of quick profiles
OVERHEAD = 300  # of one step of a search, in rows


class _Ends:
    """Searches, one for each entry and side, for where the root of the likelihood ratio reaches its cutoff.

    Places are on the symmetric scale, times the side's sign, so that they grow outward. Newton's method runs within
    a bracket, from the last place known to be `inside` to the first one `outside`.
    """

    def __init__(self, local: LocalQuantity, entries: np.ndarray, cutoffs: np.ndarray) -> None:
        self.local, self.entries, self.cutoff = local, np.tile(entries, 2), cutoffs.ravel()
        self.sign, self.scale = np.repeat([-1.0, 1.0], len(entries)), local.scale.take(self.entries)
        self.inside = self.sign * self.scale.forward(local.estimate[self.entries])
        self.origin = self.inside.copy()
        self.outside, self.end = np.full(len(self.sign), np.inf), np.where(self.inside == np.inf, np.inf, np.nan)
        self.on_plateau = local.on_plateau[self.entries]
        # A search can leave a plateau only at an end of the range, where it has just one way to go.
        self.failures, self.gain = MAX_FAILURES * (self.on_plateau & ~local.at_end[self.entries]), 0.0
        self.home = np.array([local.off_plateau.get(entry, local.near.inside) for entry in self.entries.tolist()])
        self._aim_at_wald_ends()

    def _aim_at_wald_ends(self) -> None:
        near, start, on_plateau = self.local.near, self.home.copy(), self.on_plateau
        t, slopes = on_scale(self.local, start, self.entries)
        spread = np.linalg.norm(slopes, axis=1)
        self.end = np.where((spread == 0) | np.isinf(t), self.inside, self.end)  # nothing moves it, as far as floats go
        self.stride = (
            np.where(self.scale.is_plain, 1, np.minimum(1, LONGEST_LOG_STRIDE / spread)) * self.cutoff * spread
        )
        target = np.where(np.isinf(self.inside), self.sign * t, self.inside + self.stride)
        force = np.where(on_plateau | bool(near.flat.size), 0.0, self.cutoff / spread)
        self.far = target + np.where(self.scale.is_plain, FAR_PLAIN * self.stride, FAR_LOG + 10 * spread)
        rounds_to_end = (self.sign > 0) & np.isfinite(self.scale.high) & np.isfinite(self.scale.low)
        self.far = np.where(rounds_to_end, FAR_LOG, self.far)
        if not near.flat.size:
            guesses = near.u + (self.sign * self.stride / spread**2)[:, None] * slopes @ near.factor.T
            drops = near.value - Objective([near.problem]).value(np.nan_to_num(guesses))
            start = np.where(((drops < self.cutoff**2) & ~on_plateau)[:, None], guesses, start)
        self.aims = Aims(self.entries, target, force, start, np.ones(len(t)))

    def solve(self) -> np.ndarray:
        """Give the lower and the upper ends, which are NaN where the search failed."""
        for _ in range(MAX_ROUNDS):
            own = np.flatnonzero(np.isnan(self.end) & np.isfinite(self.aims.target) & (self.failures < MAX_FAILURES))
            if not len(own):
                break
            points = profile_points(self.local, self.aims, own, self.sign[own])
            self.gain = max(self.gain, -np.nanmin(points.drop, initial=0))
            for i, run in enumerate(own.tolist()):
                self._update(run, points, i)
        self._open_lost_ends()
        return self.scale.inverse(self.sign * self.end).reshape(2, -1)

    def _open_lost_ends(self) -> None:
        """A search fails where its quantity jumps to the end of its range, as a moment does when it ceases to exist.

        It also runs out of digits on a level ridge, such as that of a series' spread near a unit root.
        """
        is_far_out = ~self.scale.is_plain & (self.inside - self.origin > LONGEST_LOG_STRIDE) & np.isfinite(self.origin)
        self.end[np.isnan(self.end) & is_far_out & np.isinf(self.outside)] = np.inf
        lost = np.flatnonzero(np.isnan(self.end))
        if len(lost):
            places = self.scale.take(lost).forward(self.local.at(self.local.probes, self.entries[lost]))
            drops = self.local.likeliest(self.sign[lost] * places == np.inf)[1]
            self.end[lost[2 * drops < self.cutoff[lost] ** 2]] = np.inf

    def _update(self, run: int, points: ProfilePoints, i: int) -> None:
        if np.isnan(points.drop[i]):
            self._fall_back(run)
            return
        place, root, rate, cutoff = self.sign[run] * points.t[i], points.root[i], points.rate[i], self.cutoff[run]
        rising = self.sign[run] * points.force[i] > 0
        newton = place + (cutoff - root) / rate if rising and rate else np.inf
        # A parameter that has run to a boundary would not find its way back.
        self.aims.start[run] = points.u[i] if points.regular[i] else self.home[run]
        if abs(root - cutoff) < CLOSE and np.isfinite(newton):
            self.end[run] = newton
        elif root < cutoff and place > self.far[run]:
            self.end[run] = np.inf
        elif self.on_plateau[run] and newton < max(place - FAR_LOG, np.log(CHANGED)):
            self.end[run] = -np.inf  # the data allows nothing that differs from the plateau
        elif root < cutoff and self._is_stuck(run, place):
            self.end[run] = place  # the model allows no more, as at the bound of a link's range
        else:
            if self.aims.target[run] - place > (self.aims.target[run] - self.inside[run]) / 2:
                self.aims.stiffen(run)
            self._narrow(run, place, is_inside=root < cutoff or not rising)
            self._aim(run, newton)
            self.aims.force[run] = rate * np.clip(root + rate * (self.aims.target[run] - place), 0, 2 * cutoff) * rising

    def _is_stuck(self, run: int, place: float) -> bool:
        short = self.aims.target[run] - place
        return bool(self.aims.stiffening[run] > HARD_PULL and abs(place - self.inside[run]) < 1e-6 * short)

    def _narrow(self, run: int, place: float, *, is_inside: bool) -> None:
        if is_inside:
            self.inside[run] = max(self.inside[run], place)
        else:
            self.outside[run] = min(self.outside[run], place)
        if self.outside[run] - self.inside[run] < 1e-9 * self.stride[run]:
            self.end[run] = self.inside[run]

    def _aim(self, run: int, newton: float) -> None:
        inside, outside, stride = self.inside[run], self.outside[run], self.stride[run]
        if np.isfinite(inside + outside):
            self.aims.target[run] = newton if inside < newton < outside else (inside + outside) / 2
            return
        if np.isinf(outside):
            self.aims.target[run] = min(newton, inside + stride, self.far[run] + 1 + 1e-3 * abs(self.far[run]))
        else:
            self.aims.target[run] = max(newton, outside - stride) if newton < outside else outside - stride
        self.stride[run] = GROWTH * stride if self.scale.is_plain[run] else min(GROWTH * stride, LONGEST_LOG_STRIDE)

    def _fall_back(self, run: int) -> None:
        self.failures[run] += 1
        self.aims.force[run] = 0.0
        if np.isfinite(self.inside[run]):
            self.aims.target[run] = (self.inside[run] + self.aims.target[run]) / 2
            self.stride[run] = self.aims.target[run] - self.inside[run]
        elif np.isfinite(self.outside[run]):
            self.aims.target[run] = (self.outside[run] + self.aims.target[run]) / 2
            self.stride[run] = self.outside[run] - self.aims.target[run]
        elif self.on_plateau[run]:  # the likelihood has pulled the point back onto it
            self.aims.stiffen(run)
        else:
            self.aims.target[run] -= self.stride[run]


def roots_at(local: LocalQuantity, entries: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give the root of the likelihood ratio statistic for each entry at its value, or NaN where no fit was found."""
    scale = local.scale.take(entries)
    targets, estimates = scale.forward(values), scale.forward(local.estimate[entries])
    roots, own = np.where(targets == estimates, 0.0, np.nan), np.flatnonzero(targets != estimates)
    aims = Aims(
        entries, targets, np.zeros(len(roots)), np.tile(local.near.inside, (len(roots), 1)), np.ones(len(roots))
    )
    gaps = np.full(len(roots), np.inf)
    for _ in range(MAX_ROUNDS // 3):
        if not len(own):
            break
        points = profile_points(local, aims, own)
        gap = targets[own] - points.t
        extended = np.maximum(points.root + np.sign(points.force * gap) * points.rate * np.abs(gap), 0)
        at_most = np.sqrt(2 * np.maximum(drop_at(local, points.u, entries[own], targets[own]), 0))
        done = (np.abs(extended - points.root) < CLOSE) & ~(at_most > extended + 10 * CLOSE)
        done |= (points.root > UNDERFLOW) & (extended > points.root)
        roots[own[done]] = extended[done]
        aims.force[own] = np.sign(points.force) * points.rate * extended
        aims.start[own[points.regular]] = points.u[points.regular]
        aims.stiffen(own[(np.abs(gap) > gaps[own] / 5) | (at_most > extended + 0.1)])
        gaps[own], own = np.abs(gap), own[~done & ~np.isnan(points.drop)]
    return roots


def _is_at_extreme(local: LocalQuantity, entries: np.ndarray) -> np.ndarray:
    """For an end of the support that the data's extreme sets, the statistic is chi-squared on 2, and not on 1."""
    return local.at_end[entries] & bool(local.problem.limits) & (local.fit.status == "ok")


def _drop_contradictions(answer: Answer, prob: float) -> None:
    """A test and an interval come from searches of their own, which can end on different ridges."""
    holds_zero = (answer.lower <= 0) & (answer.upper >= 0)
    answer.p_value[holds_zero & (answer.p_value < (1 - prob) * (1 - SLACK))] = np.nan
    elsewhere = ((answer.lower > 0) | (answer.upper < 0)) & (answer.p_value > (1 - prob) * (1 + SLACK))
    answer.lower[elsewhere & (answer.lower > 0)] = answer.upper[elsewhere & (answer.upper < 0)] = np.nan
    answer.remark(elsewhere, diagnostic("other_ridge"))


def _is_regular(local: LocalQuantity) -> bool:
    problem = local.problem
    return bool(local.quantity.parameters) and not (local.near.flat.size or problem.kinked or problem.has_link_bounds)


def _searched(
    local: LocalQuantity, entries: np.ndarray, cutoffs: np.ndarray, ends: np.ndarray, roots: np.ndarray
) -> float:
    """Fill in the `ends` and the `roots` at 0 that are NaN. Give the most that any fit gained on the estimate."""
    gain = 0.0
    for part in batches(np.flatnonzero(np.isnan(ends).any(axis=0)), TOGETHER):
        search = _Ends(local, entries[part], cutoffs[:, part])
        ends[:, part] = np.where(np.isnan(ends[:, part]), search.solve(), ends[:, part])
        gain = max(gain, search.gain)
    for part in batches(np.flatnonzero(np.isnan(roots) & (ends[0] != ends[1])), 2 * TOGETHER):
        roots[part] = roots_at(local, entries[part], np.zeros(len(part)))
    return gain


def _searched_in_either_coordinates(
    local: LocalQuantity, entries: np.ndarray, cutoffs: np.ndarray, ends: np.ndarray, roots: np.ndarray
) -> float:
    """Do as `_searched` does. The boundary of the groups' covariance is reached only where it lies at infinity."""
    effects = local.fit._bound.layout.latent
    names = np.array(local.quantity.parameters or [""] * len(local.quantity.labels))[entries]
    of_groups = np.isin(names, [name for group in effects for name in (*group.sds, *group.correlations)])
    left, gain = np.isnan(ends).any(axis=0) | np.isnan(roots), 0.0
    for own, is_far in ((left & ~of_groups, False), (left & of_groups, True)):
        if own.any():
            found = ends[:, own], roots[own]
            # Those coordinates have no digits for a correlation within 1e-12 of 1.
            with suppress(np.linalg.LinAlgError):
                used = LocalQuantity(local.fit, local.quantity) if is_far else local
                gain = max(gain, _searched(used, entries[own], cutoffs[:, own], *found))
            ends[:, own], roots[own] = found
    return gain


def search_work(local: LocalQuantity, n_entries: int) -> float:
    """Give the cost of the searches that need Hessians, in rows of an ordinary model."""
    return n_entries * (local.problem.cost + local.problem.dim + OVERHEAD) * local.problem.dim**2


def _ends_and_roots(
    local: LocalQuantity, entries: np.ndarray, cutoffs: np.ndarray, tested: np.ndarray, max_work: float
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """Give the ends, the roots at 0 of the `tested` entries, any gain, and whether searches were left out."""
    ends, roots = np.full((2, len(entries)), np.nan), np.where(tested, np.nan, 0.0)
    if _is_regular(local):
        for part in batches(np.arange(len(entries)), max(1, QUICK_CELLS // local.problem.dim**2)):
            ends[:, part], found = quick_profiles(local, entries[part], cutoffs[:, part], tested[part])
            roots[part] = np.where(tested[part], found, 0.0)
    n_left = int((np.isnan(ends).any(axis=0) | np.isnan(roots)).sum())
    if not n_left or search_work(local, n_left) > max_work:
        return ends, roots, 0.0, bool(n_left)
    return ends, roots, _searched_in_either_coordinates(local, entries, cutoffs, ends, roots), False


def profile(
    local: LocalQuantity,
    entries: np.ndarray,
    prob: float,
    reference: Reference | None = None,
    *,
    tested: np.ndarray | bool = True,
    max_work: float = np.inf,
) -> Answer:
    """Give profile intervals. An end that the likelihood never closes is that of the quantity's range.

    Without a `reference`, the cut-offs are those of large samples. Only the entries that are marked as `tested` get
    p-values. Searches that would take more than `max_work` are left out.
    """
    answer, reference = local.answer(entries, "profile"), reference or Reference.asymptotic(len(entries))
    answer.stderr, answer.df = local.stderr[entries] * np.sqrt(reference.inflation), reference.df
    at_extreme = _is_at_extreme(local, entries)
    cutoffs = np.where(at_extreme, np.sqrt(-2 * np.log1p(-prob)), reference.cutoffs(prob))
    free = ~np.isnan(answer.estimate) & (local.scale.low < local.scale.high)[entries] & bool(local.problem.dim)
    tested = free & local.is_tested[entries] & tested
    ends, roots = np.tile(answer.estimate, (2, 1)), np.zeros(len(entries))
    ends[:, free], roots[free], gain, too_slow = _ends_and_roots(
        local, entries[free], cutoffs[:, free], tested[free], max_work
    )
    answer.lower, answer.upper = ends
    tested &= (answer.lower != answer.upper) & ~np.isinf(roots)
    p_values = np.where(at_extreme, np.exp(-(roots**2) / 2), reference.p_values(roots, -np.sign(answer.estimate)))
    answer.p_value = np.where(tested, p_values, np.nan)
    lost = free & np.isnan(ends).any(axis=0)
    _drop_contradictions(answer, prob)
    better = "the posterior from sample" if local.problem.limits else "method='bootstrap'"
    if too_slow:
        answer.remark(lost, diagnostic("costly_profile"))
    else:
        answer.remark(lost, diagnostic("lost_profile", better=better))
    answer.remark(tested & ~lost & np.isnan(answer.p_value), diagnostic("no_null_fit"))
    irregular = diagnostic("irregular_profile")
    answer.remark(free & ~at_extreme & bool(local.problem.limits) & np.isnan(answer.stderr), irregular)
    higher = diagnostic("local_maximum", gain=gain)
    answer.remark(gain > HIGHER, higher)
    return answer
