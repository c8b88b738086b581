"""Integrate a compiled posterior over one or two coordinates.

The rule is the trapezoid in t, where u = mode + scale @ sinh(t). On unconstrained coordinates a density that is
infinite at a bound is an exponential tail, and in t even a polynomial tail is one, so the rule converges
geometrically. Halving the step measures its error, and the slope of a tail shows whether an integral exists.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._derivation.outcome import ImpreciseError, UndefinedError
from modinf_pymc._inference.nuts.initialise import Initialisation

NEGLIGIBLE = 30.0  # below the peak, in logs
TARGET = 1e-7  # for the difference between two steps, which far overstates the error of the finer one
LEVEL = 1e-4  # a tail whose log falls more slowly than this has no integral
MAX_NODES, MAX_CELLS = 600_000, 40_000_000

type Integrand = Callable[[np.ndarray], np.ndarray]  # from values, one point a row, to terms, one point a row


class Grid:
    """A posterior as weighted nodes. Each result comes with a bound on its error."""

    method = "quadrature"
    enough = 1e-5  # the relative error that still lets a claim pass

    def __init__(self, problem: Problem, initialisation: Initialisation) -> None:
        self.problem, self._stack, self._mode = problem, Objective([problem]), initialisation.centre
        # A bounded coordinate goes first, so that it varies along the first axis alone.
        order = np.argsort(~np.isfinite(problem.reach), kind="stable")
        self._bounded = np.isfinite(problem.reach)[order]
        lower = np.linalg.qr(initialisation.scale[order].T, mode="r").T
        widths = np.where(self._bounded, np.minimum(np.abs(np.diag(lower)), 2.0), np.abs(np.diag(lower)))
        self._matrix, self._widths = (lower * widths / np.diag(lower))[np.argsort(order)], widths
        self._centre = problem.constrain(self._mode)
        self.spread = np.linalg.norm(problem.jacobian(self._mode) @ self._matrix, axis=1)
        self._step = 1 / 32 if problem.dim == 1 else 0.5
        self._budget = min(MAX_NODES, MAX_CELLS // max(problem.n_rows, 1))
        self._choose_ranges(*self._scan())
        self._counts = [2 ** max(4, math.ceil(math.log2(2 * (high - low) / self._step))) for low, high in self._ranges]
        self._lay()
        sums, errors = self._refine(self._powers, self._scales)
        self._sums, self._errors = sums + self._tail, errors + self._doubt
        self._mass_error = float(self._errors[0] / self._sums[0])  # relative
        log_mass = self._top + math.log(self._sums[0]) + float(np.linalg.slogdet(self._matrix)[1])
        self.evidence = log_mass, self._mass_error

    def _evaluate(self, axes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the log integrand in t, where it could not be computed, and the coordinates."""
        t = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        u = self._mode + np.sinh(t) @ self._matrix.T
        logs = self._stack.value(u.reshape(-1, len(axes))).reshape(t.shape[:-1]) + np.log(np.cosh(t)).sum(axis=-1)
        unknown = ~(logs < np.inf)
        return np.where(unknown, -np.inf, logs), unknown, u

    def _powers(self, values: np.ndarray) -> np.ndarray:
        """Give 1, and each number's standardised distance from the mode and its square, where they have a mean."""
        z = (values - self._centre) / self.spread
        return np.where(self._exists, np.hstack([np.ones((len(z), 1)), z, z**2]), 0.0)

    def _scales(self, sums: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(sums), sums[0])

    def _scan(self) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray], np.ndarray]:
        """Widen the range until the mass and the moments are negligible at its ends, or floats run out.

        Give the axes, the log of each term of `_powers` along each, where those matter, and the standardised nodes.
        """
        far = 250.0 if self.problem.dim == 1 else 100.0
        stages = [
            np.arcsinh(np.array([12, 30, 60, far]) / width) if bounded else np.array([8.0, 20.0, 110.0])
            for bounded, width in zip(self._bounded, self._widths, strict=True)
        ]
        reached = np.zeros((len(stages), 2), int)
        while True:
            ends = [(-own[low], own[high]) for own, (low, high) in zip(stages, reached, strict=True)]
            axes = [np.linspace(low, high, math.ceil((high - low) / self._step) + 1) for low, high in ends]
            logs, _, u = self._evaluate(axes)
            z = (self.problem.constrain(u) - self._centre) / self.spread
            sizes = np.log(np.abs(z))
            terms = logs[..., None] + np.concatenate([np.zeros((*logs.shape, 1)), sizes, 2 * sizes], axis=-1)
            terms = np.where(terms < np.inf, terms, -np.inf)
            profiles = [terms] if len(axes) == 1 else [special.logsumexp(terms, axis=1 - i) for i in range(2)]
            live = [profile > profile.max(axis=0) - NEGLIGIBLE for profile in profiles]
            wider = np.array([own[[0, -1]].any(axis=1) for own in live])
            wider &= reached < np.array([len(own) - 1 for own in stages])[:, None]
            if not wider.any():
                break
            reached += wider
        self._top = float(logs.max())
        if not math.isfinite(self._top):
            raise ImpreciseError("the posterior density is not finite near its mode")
        return axes, profiles, live, z

    def _choose_ranges(
        self, axes: list[np.ndarray], profiles: list[np.ndarray], live: list[np.ndarray], z: np.ndarray
    ) -> None:
        """Find which integrals exist and what their tails add, and keep the part of each axis that they need."""
        n_terms = profiles[0].shape[-1]
        self._exists = np.ones(n_terms, bool)
        self._tail, self._doubt = np.zeros((2, n_terms))
        for i, (axis, profile) in enumerate(zip(axes, profiles, strict=True)):
            across = axes[1 - i][1] - axes[1 - i][0] if len(axes) == 2 else 1.0
            for end in (0, -1):
                signs = np.hstack([1, np.sign(z[end]), np.ones(z.shape[-1])]) if len(axes) == 1 else None
                self._add_tail(i, axis, profile - self._top + math.log(across), live[i][end], end, signs)
        if not self._exists[0]:
            raise UndefinedError("the posterior is improper")
        self._ranges = []
        for axis, own in zip(axes, live, strict=True):
            kept = np.flatnonzero(own[:, self._exists].any(axis=1))
            self._ranges.append((axis[max(kept[0] - 1, 0)], axis[min(kept[-1] + 1, len(axis) - 1)]))

    def _add_tail(
        self, i: int, axis: np.ndarray, profile: np.ndarray, open_: np.ndarray, end: int, signs: np.ndarray | None
    ) -> None:
        """Account for what lies past one end, where the log integrand is a straight line."""
        picks = np.arange(3) * round(0.5 / self._step)
        picks = picks if end == 0 else len(axis) - 1 - picks
        t, logs = axis[picks], profile[picks]
        if self._bounded[i]:  # the line is straight in u, and not in t
            t, logs = self._widths[i] * np.sinh(t), logs - np.log(self._widths[i] * np.cosh(t))[:, None]
        outer, inner = np.diff(logs, axis=0) / np.abs(np.diff(t))[:, None]
        endless = open_ & (outer < LEVEL) & (outer < inner + LEVEL)
        self._exists &= ~endless
        rest = np.where(open_ & ~endless, np.where(outer > 0, np.exp(logs[0]) / outer, np.inf), 0.0)
        if signs is None:
            self._doubt += rest
        else:
            self._tail += np.where(np.isfinite(rest), signs * rest, 0.0)
            self._doubt += np.where(rest > 0, rest * np.fmin(np.abs(1 - inner / outer) + 1e-12, 1.0), 0.0)

    def _lay(self) -> None:
        axes = [np.linspace(*ends, count + 1) for ends, count in zip(self._ranges, self._counts, strict=True)]
        logs, unknown, u = self._evaluate(axes)
        weights, beside = np.exp(logs - self._top), np.zeros(logs.shape)
        for i, axis in enumerate(axes):
            step, along = axis[1] - axis[0], np.moveaxis(unknown, i, 0)
            weights *= step
            np.moveaxis(weights, i, 0)[[0, -1]] /= 2
            np.moveaxis(beside, i, 0)[1:-1] += (along[:-2] | along[2:]) / step
        kept = weights > 0
        self._weights, self._beside, self._places = weights[kept], beside[kept], np.nonzero(kept)
        self._values = self.problem.constrain(u[kept])

    def _refine(
        self, integrand: Integrand, scales: Callable[[np.ndarray], np.ndarray], least: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Halve the step along each axis that needs it. Nodes with a weight below `least` are left out."""
        while True:
            kept = self._weights > least
            terms = self._weights[kept, None] * integrand(self._values[kept])
            sums, errors = terms.sum(axis=0), []
            for places in self._places:
                half, quarter = (k * ((places[kept] % k == 0) @ terms) for k in (2, 4))
                # Across a kink the error falls only fourfold a halving, and two steps can agree by chance.
                errors.append(np.maximum(np.abs(sums - half), self.problem.kinked * np.abs(half - quarter) / 4))
            relative = np.array([np.max(own / scales(sums)) for own in errors])
            finer = relative > max(TARGET, relative.max() / 30)
            if not finer.any() or math.prod(self._counts) * 2 ** finer.sum() > self._budget:
                return sums, np.sum(errors, axis=0) + self._beside[kept] @ np.abs(terms)
            self._counts = [count * (1 + int(own)) for count, own in zip(self._counts, finer, strict=True)]
            self._lay()

    def moments(self, power: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each number's mean (1) or variance (2), NaN where it does not exist, and its error."""
        (first, second), (off1, off2) = (np.split(own[1:] / self._sums[0], 2) for own in (self._sums, self._errors))
        off1, off2 = off1 + np.abs(first) * self._mass_error, off2 + second * self._mass_error
        exists = np.split(self._exists[1:], 2)[power - 1]
        if power == 1:
            return np.where(exists, self._centre + first * self.spread, np.nan), off1 * self.spread
        variance, off = second - first**2, off2 + 2 * np.abs(first) * off1
        return np.where(exists, variance * self.spread**2, np.nan), off * self.spread**2

    def expect(self, integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
        """Give the expectations of bounded terms, and their errors."""
        mass = self._sums[0]
        sums, errors = self._refine(integrand, lambda sums: np.full(len(sums), mass), 1e-17 * mass)
        return sums / mass, (errors + self._tail[0]) / mass + self._mass_error * np.abs(sums / mass)

    def points(self, count: int) -> np.ndarray:
        """Give values from the bulk of the posterior and from its tails, the most central first."""
        reach = np.cumsum(self._weights**0.4)
        picks = np.searchsorted(reach, (np.arange(count) + 0.5) / count * reach[-1])
        return self._values[picks[np.argsort(-self._weights[picks], kind="stable")]]
