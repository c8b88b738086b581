"""Weighted draws from a density near its mode, by importance sampling with tempering where that is needed.

The proposal q is a multivariate t. If the weights p / q leave too few effective draws even after q has been fitted to a
first round, the draws go through the densities q¹⁻ᵗ pᵗ instead, with t rising to 1, and are resampled and moved at each
stage (Del Moral, Doucet and Jasra, 2006). The moves are preconditioned Crank-Nicolson steps, which work in many
dimensions without a gradient.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import optimize, special, stats

from modinf_pymc._numerics.quasi_random import even_uniforms
from modinf_pymc.errors import FitError

GOOD, ENOUGH = 0.8, 0.25  # effective draws, as a share of those that the density allows
MAX_STAGES = 12
MOVES = 5
ACCEPTANCE = 0.35  # that the length of a move is adapted to

type LogDensity = Callable[[np.ndarray], np.ndarray]  # of standardised points, one a row


@lru_cache(maxsize=32)
def proposal(size: int, dim: int, df: float) -> np.ndarray:
    """Give evenly spread draws of a multivariate t. They are always the same, so no interval depends on a seed."""
    uniforms = even_uniforms(size, dim + 1, 0)
    return special.ndtri(uniforms[:, :dim]) * np.sqrt(df / stats.chi2.ppf(uniforms[:, dim:], df))


def resampled(weights: np.ndarray, size: int) -> np.ndarray:
    """Pick positions in proportion to their weights, by systematic resampling."""
    reached = np.cumsum(weights)
    return np.searchsorted(reached, (np.arange(size) + 0.5) / size * reached[-1])


class _Population:
    """Draws `z`, with `log_ratio`, the log of the density over the proposal's."""

    def __init__(self, log_density: LogDensity, z: np.ndarray, df: float) -> None:
        self._log_density = log_density
        self._df = df
        self._rng = np.random.default_rng(0)
        self._move_length = 0.7
        self.z = z
        self.log_ratio = self._ratio_at(z)

    def _log_proposal(self, z: np.ndarray) -> np.ndarray:
        return -(self._df + z.shape[1]) / 2 * np.log1p((z**2).sum(axis=1) / self._df)

    def _ratio_at(self, z: np.ndarray) -> np.ndarray:
        found = self._log_density(z) - self._log_proposal(z)
        return np.where(np.isfinite(found), found, -np.inf)

    def weights(self, power: float) -> np.ndarray:
        return special.softmax(np.where(np.isfinite(self.log_ratio), power * self.log_ratio, -np.inf))

    def spare(self, power: float, needed: float) -> float:
        """Give the effective draws that these weights leave beyond the share that is `needed`."""
        return 1 / (self.weights(power) ** 2).sum() - needed * np.isfinite(self.log_ratio).sum()

    def resample(self, power: float, size: int) -> None:
        picks = resampled(self.weights(power), size)
        self.z = self.z[picks]
        self.log_ratio = self.log_ratio[picks]

    def move(self, temperature: float) -> None:
        """Take one Metropolis step, with a proposal that keeps the normal with the draws' means and spreads."""
        centre, spread = self.z.mean(axis=0), np.maximum(self.z.std(axis=0), 1e-6)
        here = (self.z - centre) / spread
        there = np.sqrt(1 - self._move_length**2) * here + self._move_length * self._rng.standard_normal(here.shape)
        z = centre + spread * there
        log_ratio = self._ratio_at(z)
        gain = temperature * (log_ratio - self.log_ratio) + self._log_proposal(z) - self._log_proposal(self.z)
        gain += (there**2 - here**2).sum(axis=1) / 2
        accepted = np.log(self._rng.random(len(z))) < gain
        self.z = np.where(accepted[:, None], z, self.z)
        self.log_ratio = np.where(accepted, log_ratio, self.log_ratio)
        self._move_length = min(1.0, self._move_length * np.exp(2 * (accepted.mean() - ACCEPTANCE)))


def _tempered(draws: _Population, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the draws and their weights at the end of the stages, of which there may be none."""
    temperature = 0.0
    for _ in range(MAX_STAGES):
        if draws.spare(1 - temperature, ENOUGH) >= 0:
            break
        rise = optimize.brentq(draws.spare, 0.0, 1 - temperature, args=(ENOUGH,))
        temperature += rise
        draws.resample(rise, size)
        for _ in range(MOVES):
            draws.move(temperature)
    weights = draws.weights(1 - temperature)
    counted = weights > 1e-12
    return draws.z[counted], weights[counted] / weights[counted].sum()


def _moments(draws: _Population) -> tuple[np.ndarray, np.ndarray]:
    """Give a centre and a root of a scale matrix for a better proposal. Few effective draws change the first little."""
    power = 1.0 if draws.spare(1.0, ENOUGH) >= 0 else optimize.brentq(draws.spare, 0.0, 1.0, args=(ENOUGH,))
    weights, dim = draws.weights(power), draws.z.shape[1]
    centre = weights @ draws.z
    covariance = (draws.z - centre).T * weights @ (draws.z - centre)
    trust = 1 / (1 + dim**2 * (weights**2).sum())
    return centre, np.linalg.cholesky(trust * covariance + (1 - trust) * np.diag(covariance.diagonal() + 1e-12))


def weighted_draws(
    log_density: LogDensity, sizes: tuple[int, int], dim: int, df: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give draws and their weights, for a density that is about standard normal. `df` is that of the proposal.

    The first of the `sizes` serves where the proposal fits well. Otherwise it is fitted to the draws, for the second.
    """
    first = _Population(log_density, proposal(sizes[0], dim, df), df)
    if not np.isfinite(first.log_ratio).any():
        raise FitError("The likelihood is not finite around the estimate, so its uncertainty cannot be measured.")
    if first.spare(1.0, GOOD) >= 0 and np.isfinite(first.log_ratio).mean() > GOOD:
        return _tempered(first, sizes[0])
    centre, root = _moments(first)
    second = _Population(lambda z: log_density(centre + z @ root.T), proposal(sizes[1], dim, df), df)
    z, weights = _tempered(second, sizes[1])
    return centre + z @ root.T, weights
