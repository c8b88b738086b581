"""Find the most probable group effects given the data and the parameters, by Newton's method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.sparse import Pattern, Precision

MAX_ITERATIONS, MAX_HALVINGS = 200, 60
SHIFTS = (0.0, 1.0, -1.0, 3.0, -3.0, 9.0, -9.0, 27.0, -27.0)  # of all effects, in their standard deviations
ARRIVED = 1e-10  # the longest step, in standard deviations of the effects, at which the search ends
ROUNDING = 1e-6  # a step below this that no longer shrinks is rounding error


class NoModeError(ArithmeticError):
    """The density of the effects has no regular maximum at some point."""


class Expansion(NamedTuple):
    """The joint log density at some standardised effects, with each row's slopes and weights in its shifts."""

    effects: np.ndarray
    shifts: np.ndarray
    value: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray


def _without_negative(weights: np.ndarray) -> np.ndarray:
    """Drop the directions in which a row's log density is convex, so that a step goes uphill."""
    values, vectors = np.linalg.eigh(np.moveaxis(weights, -1, 1))
    return np.einsum("pnak,pnk,pnbk->pabn", vectors, np.maximum(values, 0), vectors)


@dataclass(frozen=True)
class Modes:
    """The modes at some points `u`. `step` is what rounding leaves of Newton's last step."""

    u: np.ndarray
    roots: list[np.ndarray]
    loadings: np.ndarray
    at: Expansion
    precision: Precision
    step: np.ndarray


class ModeSearch:
    """The joint density of the rows and their standardised effects, at the points `u`."""

    def __init__(self, density: Any, data: Inputs, pattern: Pattern, u: np.ndarray) -> None:
        self._density, self._data, self._pattern, self._u = density, data, pattern, u
        self._roots = density.roots(u, data)
        self._loadings = pattern.loadings(self._roots)

    def _expand(self, effects: np.ndarray) -> Expansion:
        shifts = self._pattern.shifts(self._loadings, effects)
        terms, slopes, weights = self._density.expansion(self._u, self._data, shifts)
        return Expansion(effects, shifts, terms.sum(axis=1) - (effects**2).sum(axis=1) / 2, slopes, weights)

    def _step(self, at: Expansion, precision: Precision) -> np.ndarray:
        return precision.solve(self._pattern.by_effects(self._loadings, at.slopes) - at.effects)

    def _precision(self, weights: np.ndarray) -> Precision | None:
        try:
            return Precision(self._pattern, self._loadings, weights)
        except np.linalg.LinAlgError:
            return None

    def _stand_in(self, weights: np.ndarray) -> Precision:
        if not np.isfinite(weights).all() or (precision := self._precision(_without_negative(weights))) is None:
            raise NoModeError
        return precision

    def _uphill(self, at: Expansion, step: np.ndarray) -> Expansion:
        """Halve each point's step until it loses no more than rounding error."""
        least = at.value - 1e-11 * (np.abs(at.value) + at.shifts.shape[-1])
        for _ in range(MAX_HALVINGS):
            ahead = self._expand(at.effects + step)
            good = (ahead.value >= least) | (np.abs(step).max(axis=1) < ROUNDING)
            if good.all():
                return ahead
            step = np.where(good[:, None], step, step / 2)
        raise NoModeError

    def in_one_step(self) -> Modes:
        """Find the modes of a normal density, whose weights do not depend on the effects."""
        first = self._expand(np.zeros((len(self._u), self._pattern.size)))
        if (precision := self._precision(first.weights)) is None:
            raise NoModeError
        at = self._expand(self._step(first, precision))
        return Modes(self._u, self._roots, self._loadings, at, precision, self._step(at, precision))

    def inside_support(self) -> np.ndarray:
        """Give effects of 0, or if the support then leaves a row out, as a GEV's can, the nearest that serve."""
        for shift in SHIFTS:
            effects = np.full((len(self._u), self._pattern.size), shift)
            if np.isfinite(self._expand(effects).value).all():
                return effects[0]
        raise NoModeError

    def maximise(self, start: np.ndarray) -> Modes:
        """Find the modes from one `start`."""
        at, previous = self._expand(np.tile(start, (len(self._u), 1))), np.inf
        for _ in range(MAX_ITERATIONS):
            if not np.isfinite(at.value).all():
                break
            precision = self._precision(at.weights)
            step = self._step(at, precision or self._stand_in(at.weights))
            size = np.abs(step).max()
            if precision and (size < ARRIVED or previous / 2 < size < ROUNDING):
                return Modes(self._u, self._roots, self._loadings, at, precision, step)
            at, previous = self._uphill(at, step), size
        raise NoModeError
