"""Find the modes of the latent variables given the data, by Newton's method with step halving."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.latent.sparse import Pattern, Precision

MAX_ITERATIONS, MAX_HALVINGS = 200, 60
SHIFTS = (0, 1, -1, 3, -3, 9, -9, 27, -27)  # to start all variables from, which have a scale of about 1
CONVERGED = 1e-10  # the longest step at which the search ends
ROUNDING = 1e-6  # a step below this that no longer shrinks is rounding error


class NoModeError(ArithmeticError):
    """The density of the latent variables has no regular maximum at some point."""


@dataclass(frozen=True, eq=False)
class Joint:
    """A `JointDensity` with the values of its model's data, and the pattern of its loadings."""

    density: Any
    rows: Inputs  # the data with one entry a row
    constants: Inputs
    pattern: Pattern

    @cached_property
    def data(self) -> Inputs:
        """All the data."""
        return {**self.rows, **self.constants}


class Expansion(NamedTuple):
    """The joint log density's `value`, with the terms, slopes and weights of the rows and of the latent variables."""

    value: np.ndarray
    shifts: np.ndarray
    terms: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    latent: np.ndarray
    latent_terms: np.ndarray
    latent_slopes: np.ndarray
    latent_weights: np.ndarray


def _without_negative(weights: np.ndarray) -> np.ndarray:
    """Drop the directions in which a row's log density is convex, so that a step goes uphill."""
    values, vectors = np.linalg.eigh(np.moveaxis(weights, -1, 1))
    return np.einsum("pnak,pnk,pnbk->pabn", vectors, np.maximum(values, 0), vectors)


@dataclass(frozen=True)
class Modes:
    """The modes at some points `u`. `step` is what rounding leaves of Newton's last step."""

    joint: Joint
    u: np.ndarray
    roots: list[np.ndarray]
    loadings: np.ndarray
    at: Expansion
    precision: Precision
    step: np.ndarray

    @property
    def laplace(self) -> np.ndarray:
        """Laplace's approximation of the log integral."""
        return self.at.value + (math.log(2 * math.pi) / 2 - self.precision.log_diagonal).sum(axis=1)

    def gradient(
        self,
        by_shifts: np.ndarray,
        by_loadings: np.ndarray,
        movement: np.ndarray,
        rows: dict[str, np.ndarray],
        latent: dict[str, np.ndarray],
    ) -> np.ndarray:
        """Differentiate a function of the modes by the coordinates, by the implicit function theorem.

        Its partial derivatives are `by_shifts`, `by_loadings` at fixed shifts, and the cotangents of the `rows` and
        the `latent` terms. `movement` is H⁻¹ times its whole derivative by the modes.
        """
        joint, at = self.joint, self.at
        pattern, density, data = joint.pattern, joint.density, joint.data
        moves = pattern.shifts(self.loadings, movement)
        by_shifts = by_shifts - (at.weights * moves[:, None]).sum(axis=2)
        by_loadings = by_loadings + by_shifts[:, pattern.acts_on] * at.latent.take(pattern.index, axis=1)
        by_loadings += at.slopes[:, pattern.acts_on] * movement.take(pattern.index, axis=1)
        through_rows, _ = density.rows.pullback("u", self.u, data, at.shifts, slopes=moves, **rows)
        through_latent, _ = density.latent.pullback("u", self.u, data, at.latent[:, None], slopes=movement, **latent)
        return through_rows + through_latent + density.through_roots(self.u, data, pattern.by_roots(by_loadings))


class ModeSearch:
    """The joint density as a function of the latent variables, at the points `u`."""

    def __init__(self, joint: Joint, u: np.ndarray) -> None:
        self._joint = joint
        self._pattern = joint.pattern
        self._u = u
        self._roots = joint.density.roots(u, joint.data)
        self._loadings = joint.pattern.loadings(self._roots)

    def _expand(self, z: np.ndarray) -> Expansion:
        density, data = self._joint.density, self._joint.data
        shifts = self._pattern.shifts(self._loadings, z)
        terms, slopes, weights = density.rows.expansion(self._u, data, shifts)
        own_terms, own_slopes, own_weights = density.latent.expansion(self._u, data, z[:, None])
        value = terms.sum(axis=1) + own_terms.sum(axis=1)
        return Expansion(value, shifts, terms, slopes, weights, z, own_terms, own_slopes[:, 0], own_weights[:, 0, 0])

    def _step(self, at: Expansion, precision: Precision) -> np.ndarray:
        return precision.solve(self._pattern.by_latent(self._loadings, at.slopes) + at.latent_slopes)

    def _precision(self, weights: np.ndarray, latent_weights: np.ndarray) -> Precision | None:
        try:
            return Precision(self._pattern, self._loadings, weights, latent_weights)
        except np.linalg.LinAlgError:
            return None

    def _stand_in(self, at: Expansion) -> Precision:
        """Give a positive definite matrix to step by, where the precision is not."""
        if not np.isfinite(at.weights).all():
            raise NoModeError
        if (precision := self._precision(_without_negative(at.weights), np.abs(at.latent_weights))) is None:
            raise NoModeError
        return precision

    def _uphill(self, at: Expansion, step: np.ndarray) -> Expansion:
        """Halve each point's step until it loses no more than rounding error."""
        least = at.value - 1e-11 * (np.abs(at.value) + at.shifts.shape[-1])
        for _ in range(MAX_HALVINGS):
            ahead = self._expand(at.latent + step)
            good = (ahead.value >= least) | (np.abs(step).max(axis=1) < ROUNDING)
            if good.all():
                return ahead
            step = np.where(good[:, None], step, step / 2)
        raise NoModeError

    def in_one_step(self) -> Modes:
        """Find the modes of a normal density, whose weights do not depend on the latent variables."""
        first = self._expand(np.zeros((len(self._u), self._pattern.size)))
        if (precision := self._precision(first.weights, first.latent_weights)) is None:
            raise NoModeError
        at = self._expand(self._step(first, precision))
        return Modes(self._joint, self._u, self._roots, self._loadings, at, precision, self._step(at, precision))

    def inside_support(self) -> np.ndarray:
        """Give a start of 0, or if the support then leaves a row out, as a GEV's can, the nearest that serves."""
        for shift in SHIFTS:
            z = np.full((len(self._u), self._pattern.size), shift, float)
            if np.isfinite(self._expand(z).value).all():
                return z[0]
        raise NoModeError

    def maximise(self, start: np.ndarray) -> Modes:
        """Find the modes from one `start`."""
        at, previous = self._expand(np.tile(start, (len(self._u), 1))), np.inf
        for _ in range(MAX_ITERATIONS):
            if not np.isfinite(at.value).all():
                break
            precision = self._precision(at.weights, at.latent_weights)
            step = self._step(at, precision or self._stand_in(at))
            size = np.abs(step).max()
            if precision and (size < CONVERGED or previous / 2 < size < ROUNDING):
                return Modes(self._joint, self._u, self._roots, self._loadings, at, precision, step)
            at, previous = self._uphill(at, step), size
        raise NoModeError
