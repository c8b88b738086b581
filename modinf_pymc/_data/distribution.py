"""The distribution of an observation, for each of some parameter draws and each of some rows, on SciPy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._data.response import Transform
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Distribution, Params
from modinf_pymc._families._ops import NUMPY, Array
from modinf_pymc._families._special import log_between

CHUNK_CELLS = 2_000_000
_NODES, _WEIGHTS = special.roots_hermitenorm(20)

type Components = list[tuple[Array, Params]]  # each component's share and parameters


def chunks(n: int, n_draws: int) -> Iterator[np.ndarray]:
    """Split positions so that an array of draws by positions stays small."""
    size = max(1, CHUNK_CELLS // n_draws)
    return (np.arange(start, min(start + size, n)) for start in range(0, n, size))


def _picked(p: Params, picks: np.ndarray) -> Params:
    """Keep some of the draws, which run along the first axis of a parameter that has more than one."""
    return {name: value[picks] if np.ndim(value) > 1 and len(value) > 1 else value for name, value in p.items()}


class ResponseDistribution(Protocol):
    """Methods take positions of rows, and a value for each, and give an array of draws by positions."""

    @property
    def n_draws(self) -> int: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def discrete(self) -> bool: ...
    @property
    def labels(self) -> pd.Index | None:
        """The labels of a categorical response, whose values are then positions among them."""

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray: ...
    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray: ...
    def mean(self, index: np.ndarray) -> np.ndarray: ...
    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the range of a few draws' `q` quantiles, to start a search from: one pair a position."""

    def observed(self, index: np.ndarray) -> np.ndarray:
        """Give the log density of the rows' own responses."""

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw every row once for each of the parameter draws in `picks`."""


@dataclass(frozen=True, eq=False)
class FamilyDistribution:
    """A `ResponseDistribution` from a family's parameters."""

    family: Distribution
    components: Callable[[np.ndarray], Components]
    rows: Rows
    n_draws: int = 1
    transform: Transform | None = None
    labels: pd.Index | None = None
    sampler: Callable[[Params, tuple[int, ...], np.random.Generator], np.ndarray] | None = None  # in place of SciPy

    @property
    def n_rows(self) -> int:
        return self.rows.n

    @property
    def discrete(self) -> bool:
        return self.family.discrete

    def _mix(self, function: Callable[[Params], Array], index: np.ndarray, *, log: bool = False) -> np.ndarray:
        parts = self.components(index)
        if len(parts) == 1:
            total = function(parts[0][1])
        elif log:
            total = np.logaddexp.reduce(np.broadcast_arrays(*(np.log(share) + function(p) for share, p in parts)))
        else:
            total = sum(np.where(share > 0, share * function(p), 0.0) for share, p in parts)
        return np.broadcast_to(total, (self.n_draws, len(index)))

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        z = x if self.transform is None else self.transform.extended(x)
        density = self._mix(lambda p: self.family.logpdf(z, p), index, log=True)
        if self.transform is not None:
            density = np.where(self.transform.domain.excludes(x), -np.inf, density + self.transform.log_slope(x))
        return np.where(np.isinf(x), -np.inf, density)

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        z = x if self.transform is None else self.transform.extended(x)
        return self._mix(lambda p: self.family.cdf(z, p), index)

    def _mean(self, p: Params) -> Array:
        transform = self.transform
        if transform is None:
            return self.family.mean(p)
        if transform.rate is not None and (moment := self.family.mgf(transform.rate, p)) is not None:
            return moment + transform.shift
        quantiles = (self.family.ppf(special.ndtr(node), p) for node in _NODES)
        return sum(w * transform.inverse(z) for w, z in zip(_WEIGHTS, quantiles, strict=True)) / _WEIGHTS.sum()

    def mean(self, index: np.ndarray) -> np.ndarray:
        return self._mix(self._mean, index)

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        few = np.arange(min(self.n_draws, 16))
        quantiles = [self.family.ppf(q, _picked(p, few)) for _, p in self.components(index)]
        ends = np.concatenate([np.broadcast_to(own, (len(few), len(index))) for own in quantiles])
        ends = ends if self.transform is None else self.transform.inverse(ends)
        return np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)

    def observed(self, index: np.ndarray) -> np.ndarray:
        rows = self.rows
        assert rows.y is not None
        low, high = rows.y[index], None if rows.upper is None else rows.upper[index]

        def log_probability(p: Params) -> Array:
            density = self.family.logpdf(low, p)
            if high is None:
                return density
            between = log_between(self.family.log_tails(low, p), self.family.log_tails(high, p), NUMPY)
            return np.where(low == high, density, np.where(np.isnan(between), -np.inf, between))

        total = self._mix(log_probability, index, log=True)
        return total if rows.log_jacobian is None else total + rows.log_jacobian[index]

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = (len(picks), self.n_rows)
        parts = self.components(np.arange(self.n_rows))
        draws = [(self.sampler or self.family.rvs)(_picked(p, picks), shape, rng) for _, p in parts]
        if len(parts) > 1:
            edges = np.cumsum([np.broadcast_to(share[picks], shape) for share, _ in parts[:-1]], axis=0)
            draws = [np.choose((rng.random(shape) > edges).sum(axis=0), draws)]
        return draws[0] if self.transform is None else self.transform.inverse(draws[0])
