"""The distribution of the response, for each of some parameter draws and each of some rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from modinf_pymc._data.rows import Rows
from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._families import Distribution, Params
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.roots import bisect

CHUNK_CELLS, KEPT_CELLS = 2_000_000, 200_000
MAX_RECURSION = 400  # a count whose P(0) underflows has less than 1e-30 of its mass up to here
VALID = "valid"  # among parameters, marks where every link has given a value inside its parameter's range


def chunks(n: int, n_draws: int) -> Iterator[np.ndarray]:
    """Split positions so that an array of draws by positions stays small."""
    size = max(1, CHUNK_CELLS // n_draws)
    return (np.arange(start, min(start + size, n)) for start in range(0, n, size))


def invert_cdf(
    cdf: Callable[[np.ndarray], np.ndarray], q: Array, low: np.ndarray, high: np.ndarray, *, discrete: bool
) -> np.ndarray:
    """Find the least value from `low` to `high` at which `cdf` reaches `q`, by bisection."""
    above = low - 1 if discrete else np.nextafter(low, -np.inf)
    found = bisect(lambda x, _: cdf(x) - q, above, high, discrete=discrete)
    return np.where(np.isnan(cdf(found)), np.nan, found)


def _by_recursion(mass: np.ndarray, a: np.ndarray, b: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    ratio = np.empty_like(mass)
    for k in range(1, MAX_RECURSION + 1):
        yield weights @ mass
        np.multiply(b, 1 / k, out=ratio)
        ratio += a
        mass *= ratio


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseDistribution(ABC):
    """Methods take positions of rows, and a value for each, and give an array of draws by positions.

    The values may also differ by draw. `values` has a row for each draw of the parameters. The values of a
    categorical response are positions among its `labels`. Where a predicted parameter lies outside its range, every
    method gives NaN.
    """

    values: np.ndarray
    discrete: bool
    labels: pd.Index | None = None
    weights: np.ndarray | None = None  # of the draws, which add up to 1; None where they count alike

    @property
    def n_draws(self) -> int:
        """The number of parameter draws."""
        return len(self.values)

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows."""

    @property
    def has_exact_brackets(self) -> bool:
        """Whether `bracket` is sure to hold the quantile."""
        return False

    @property
    def has_atom(self) -> bool:
        """Whether it has a mass at 0, and a density elsewhere."""
        return False

    @property
    def rows_are_alike(self) -> bool:
        """Whether all rows are known to have one distribution."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        """Where a value is a vector, along the last axis, the names of its entries."""
        return ()

    def margin(self, column: int) -> Self:
        """Give the distribution of one of the `columns`. A vector itself has only densities and draws."""
        raise NotImplementedError

    def is_simulated(self, method: str) -> bool:
        """Tell whether a method has no formula, and gives one estimate from simulated values for all draws."""
        return False

    def with_values(self, values: np.ndarray) -> Self:
        """Give the distribution of the same rows at other parameter draws."""
        return replace(self, values=values)

    def with_draws(self, picks: np.ndarray) -> Self:
        """Keep the parameter draws at these positions."""
        weights = None if self.weights is None else self.weights[picks] / self.weights[picks].sum()
        return replace(self, values=self.values[picks], weights=weights)

    def average(self, terms: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Average an array of draws by positions over the draws.

        Weighted draws stand for an estimate's uncertainty, and those that put a row's parameter out of range are no
        possible truth, so they are left out.
        """
        if self.weights is None:
            return terms.mean(axis=0)
        found = self.weights @ terms
        if not np.isnan(found).any():
            return found
        valid = self.valid(index)
        return self.weights @ np.where(valid, terms, 0.0) / (self.weights @ valid)

    @abstractmethod
    def with_rows(self, index: np.ndarray) -> Self:
        """Keep the rows at these positions."""

    def simulated(self, *, by_pymc: bool = True) -> Self:
        """Give the same distribution with draws from `pm.sample_posterior_predictive`, where it has a model, or not."""
        return self

    def following(self, y: np.ndarray) -> Self:
        """Where each training row is predicted from earlier ones, take those from `y`, one row a draw."""
        return self

    def cautions(self) -> list[Diagnostic]:
        """Say where the usual theory fails at these parameters."""
        return []

    def masses(self) -> Iterator[np.ndarray] | None:
        """Yield each row's probability of 0, 1, 2 and so on, averaged over the draws, where a recursion gives them."""
        return None

    def valid(self, index: np.ndarray) -> np.ndarray:
        """Mark where all predicted parameters lie inside their ranges."""
        return np.ones((self.n_draws, len(index)), bool)

    @abstractmethod
    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Give the log mass or density."""

    @abstractmethod
    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Give P(Y <= x)."""

    @abstractmethod
    def sf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Give P(Y > x)."""

    @abstractmethod
    def quantile(self, q: Array, index: np.ndarray) -> np.ndarray:
        """Give the least value at which each draw's cdf reaches `q`."""

    @abstractmethod
    def mean(self, index: np.ndarray) -> np.ndarray:
        """Give the mean."""

    @abstractmethod
    def variance(self, index: np.ndarray) -> np.ndarray:
        """Give the variance."""

    @abstractmethod
    def support(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the ends of the response's range that no free parameter can move: one pair a position."""

    @abstractmethod
    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the range of a few draws' `q` quantiles, to start a search from: one pair a position."""

    @abstractmethod
    def observed(self, index: np.ndarray) -> np.ndarray:
        """Give the log-likelihood of the rows' own responses."""

    @abstractmethod
    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw every row once for each of the parameter draws in `picks`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyDistribution(ResponseDistribution):
    """A family's distribution in SciPy, at the `parameters` that draws and rows give.

    A PyMC model supplies the `log_likelihood`, and `simulate`. A closed form has neither, and uses SciPy's.
    """

    family: Distribution
    rows: Rows
    parameters: Callable[[np.ndarray, Rows], Params]
    log_likelihood: Callable[[np.ndarray, Rows], np.ndarray] | None = None
    simulate: Callable[[np.ndarray, Rows, np.random.Generator], np.ndarray] | None = None
    simulates: bool = False

    @property
    def n_rows(self) -> int:
        return self.rows.n

    @property
    def has_exact_brackets(self) -> bool:
        return self.n_draws == 1

    @property
    def has_atom(self) -> bool:
        return self.family.has_atom

    @property
    def rows_are_alike(self) -> bool:
        return not self.rows.arrays

    @property
    def columns(self) -> tuple[str, ...]:
        return self.family.columns

    def margin(self, column: int) -> Self:
        return replace(self, family=self.family.margin(column), log_likelihood=None, simulate=None)

    def joint_terms(self) -> np.ndarray:
        """Give the log of each component's share times its likelihood, as components by draws by rows."""
        p = {**self.parameters(self.values, self.rows), **self.rows.response}
        shape = (self.n_draws, self.n_rows)
        return np.array([np.broadcast_to(terms, shape) for terms in self.family.joint_terms(self.rows.y, p)])

    def with_rows(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows.take(index))

    def simulated(self, *, by_pymc: bool = True) -> Self:
        # PyMC's generators take no limits, such as an infinite shape.
        return replace(self, simulates=by_pymc and bool(np.isfinite(self.values).all()))

    @cached_property
    def _of_all_rows(self) -> Params | None:
        """The parameters as draws by rows, where they are few and plain numbers. A quantile needs them often."""
        if self.labels is not None or self.columns or not 1 < self.n_draws <= KEPT_CELLS // max(self.n_rows, 1):
            return None
        p = self.parameters(self.values, self.rows)
        return p if all(isinstance(own, np.ndarray) and own.ndim == 2 for own in p.values()) else None

    def _at(self, index: np.ndarray) -> Params:
        if (p := self._of_all_rows) is None:
            return self.parameters(self.values, self.rows.take(index))
        return {name: own if own.shape[1] == 1 else own[:, index] for name, own in p.items()}

    def _evaluate(self, function: Callable[[Params], Array], index: np.ndarray) -> np.ndarray:
        p = self._at(index)
        result = np.where(p[VALID], function(p), np.nan) if VALID in p else function(p)
        return np.broadcast_to(result, (self.n_draws, len(index)))

    def cautions(self) -> list[Diagnostic]:
        return self.family.cautions(self.parameters(self.values, self.rows))

    def masses(self) -> Iterator[np.ndarray] | None:
        if not self.discrete or self.n_draws == 1 or self.n_draws * self.n_rows > CHUNK_CELLS:
            return None
        p = self._at(np.arange(self.n_rows))
        if (terms := self.family.recursion(p)) is None or not np.all(p.get(VALID, True)):
            return None
        first, a, b = (np.broadcast_to(own, (self.n_draws, self.n_rows)) for own in terms)
        weights = np.full(self.n_draws, 1 / self.n_draws) if self.weights is None else self.weights
        is_large = a + b > MAX_RECURSION * (1 - a)  # the mean is (a + b) / (1 − a)
        if (weights @ is_large > 0.5).any() or not np.isfinite(first + a + b).all():
            return None
        return _by_recursion(first.copy(), a, b, weights)

    def valid(self, index: np.ndarray) -> np.ndarray:
        return ~np.isnan(self._evaluate(lambda p: np.where(self.family.exists(p), 0.0, np.nan), index))

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        far = np.isinf(x).any(axis=-1) if self.columns else np.isinf(x)
        return self._evaluate(lambda p: np.where(far, -np.inf, self.family.logpdf(x, p)), index)

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._evaluate(lambda p: self.family.cdf(x, p), index)

    def sf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self._evaluate(lambda p: self.family.sf(x, p), index)

    def quantile(self, q: Array, index: np.ndarray) -> np.ndarray:
        def solve(p: Params) -> Array:
            ends = np.array(np.broadcast_arrays(*self.family.bracket(q, p)), dtype=float)
            if len(ends) == 1:
                return ends[0]
            low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
            return invert_cdf(lambda x: self.family.cdf(x, p), q, low, high, discrete=self.discrete)

        return self._evaluate(solve, index)

    def mean(self, index: np.ndarray) -> np.ndarray:
        return self._evaluate(self.family.mean, index)

    def variance(self, index: np.ndarray) -> np.ndarray:
        return self._evaluate(self.family.variance, index)

    def support(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = self.family.support(self.parameters(self.values[:1], self.rows.take(index)))
        low, high = (np.broadcast_to(end, (1, len(index)))[0].astype(float) for end in ends)
        return low, high

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        few = self.values[:16]
        if self._of_all_rows is None:
            p = self.parameters(few, self.rows.take(index))
        else:
            p = {name: own[:16] for name, own in self._at(index).items()}
        ends = [np.where(p.get(VALID, True), end, np.nan) for end in self.family.bracket(q, p)]
        stacked = np.concatenate([np.broadcast_to(end, (len(few), len(index))) for end in ends])
        return np.nanmin(stacked, axis=0), np.nanmax(stacked, axis=0)

    def observed(self, index: np.ndarray) -> np.ndarray:
        rows = self.rows.take(index)
        terms = np.full(1, np.nan) if self.log_likelihood is None else self.log_likelihood(self.values, rows)
        if np.isfinite(terms).all():
            return terms
        # At a limit such as p = 1 or alpha = inf, a formula meets 0 * inf, and SciPy knows the limit's value.
        by_scipy = self._evaluate(lambda p: self.family.log_likelihood(rows.y, {**p, **rows.response}), index)
        return np.where(np.isfinite(terms), terms, by_scipy)

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = self.values[picks] if self.n_draws > 1 else self.values
        p = self.parameters(values, self.rows)
        if self.simulates and self.simulate is not None:
            drawn = self.family.decode(self.simulate(self.values[picks], self.rows, rng))
        else:
            drawn = self.family.decode(self.family.rvs(p, (len(picks), self.n_rows), rng))
        if np.all(valid := p.get(VALID, True) & self.family.exists(p)):
            return drawn
        return np.where(valid[..., None] if self.columns else valid, drawn, np.nan)
