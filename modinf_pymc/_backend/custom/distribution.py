"""The distribution of the rows of a `CustomModel`."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException

from modinf_pymc._backend.compiled.rewrites import has_op, lowered
from modinf_pymc._backend.custom.graph import CustomGraph, RowFunction
from modinf_pymc._backend.simulate import predictive_draws
from modinf_pymc._data.distribution import ResponseDistribution, chunks, invert_cdf
from modinf_pymc._families._base import LARGEST_COUNT, LARGEST_VALUE
from modinf_pymc._families._ops import Array
from modinf_pymc._memory import require_memory
from modinf_pymc._numerics.roots import bisect, bracket
from modinf_pymc.errors import SpecError

STAND_IN_DRAWS = 4000
MOST_TRIALS = 1e9


def _mean(variable: Array, x: Array) -> Array:
    variable, x = lowered([variable, x])
    if has_op(variable, "CategoricalRV"):  # as of an ordered response: the mean of the codes
        p = variable.owner.inputs[-1]
        return pt.broadcast_to((p * pt.arange(p.shape[-1])).sum(axis=-1), x.shape)
    try:
        return pt.broadcast_to(mean(variable), x.shape)
    except UndefinedMomentException:
        return pt.full(x.shape, np.nan)


_FORMULAS = {"mean": _mean, "logcdf": lambda variable, x: pm.logcdf(variable, x, warn_rvs=False)}


@lru_cache(maxsize=8)
def _formula(graph: CustomGraph, name: str) -> RowFunction | None:
    """Compile a row's ``mean`` or ``logcdf``, or give None where PyMC knows no formula."""
    try:
        return None if graph.joint and name == "logcdf" else graph.row_function(_FORMULAS[name])
    except NotImplementedError:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomDistribution(ResponseDistribution):
    """`rows` are positions in the built model."""

    graph: CustomGraph
    rows: np.ndarray
    seed: int

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def has_atom(self) -> bool:
        return self.graph.has_atom

    def with_rows(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index])

    def _at(self, function: RowFunction, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The model takes one value a row, so a row that is asked about several times takes several rounds."""
        out, rounds = np.empty((self.n_draws, len(index))), pd.Series(index).groupby(index).cumcount().to_numpy()
        for turn in range(rounds.max(initial=-1) + 1):
            own = np.flatnonzero(rounds == turn)
            places = self.rows[index[own]]
            for draws in chunks(self.n_draws, len(self.graph.y)):
                given = x[own] if x.ndim == 1 else x[draws[:, None], own]
                full = np.tile(self.graph.y.astype(float), (*given.shape[:-1], 1))
                full[..., places] = given
                out[draws[:, None], own] = function(self.values[draws], full)[:, places]
        return out

    def logpdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        self.graph.require_rows("a predictive density")
        possible = np.isfinite(x) & ((x == np.floor(x)) | (not self.discrete))
        return np.where(possible, self._at(self.graph.logp, np.where(possible, x, 0), index), -np.inf)

    @cached_property
    def _sample(self) -> np.ndarray:
        """Draws that stand in where PyMC knows no formula."""
        picks = np.resize(np.arange(self.n_draws), max(self.n_draws, STAND_IN_DRAWS))
        return self.draw(picks, np.random.default_rng(self.seed))

    def is_simulated(self, method: str) -> bool:
        formula = {"mean": "mean", "cdf": "logcdf", "sf": "logcdf", "quantile": "logcdf"}.get(method)
        return method == "variance" or (formula is not None and _formula(self.graph, formula) is None)

    def _logcdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        if (logcdf := _formula(self.graph, "logcdf")) is None:
            return np.log((self._sample[:, None, index] <= x).mean(axis=0))
        if self.discrete:
            x = np.clip(np.floor(x), -LARGEST_COUNT, LARGEST_COUNT)
        return np.minimum(self._at(logcdf, x, index), 0.0)  # a sum of probabilities can round to above 1

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return np.exp(self._logcdf(x, index))

    def sf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return -np.expm1(self._logcdf(x, index))

    def quantile(self, q: Array, index: np.ndarray) -> np.ndarray:
        def excess(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            return self.cdf(x, index) - q

        y = self.graph.y.astype(float)
        ones = np.ones((self.n_draws, len(index)))
        limit = LARGEST_COUNT if self.discrete else LARGEST_VALUE
        ends = bracket(excess, y.min() * ones, y.max() * ones, np.ptp(y) or 1.0, (-limit, limit))
        return bisect(excess, *ends, discrete=self.discrete)

    def variance(self, index: np.ndarray) -> np.ndarray:
        """PyMC has no formula for it. The sample's variance holds that of the draws' means, which is taken off."""
        return self._sample[:, index].var(axis=0, keepdims=True) - self.mean(index).var(axis=0)

    def support(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Try the usual ends: 0, 1, and a number of trials."""
        low, high, first = np.full(len(index), -np.inf), np.full(len(index), np.inf), self.with_draws(np.zeros(1, int))
        if self.graph.joint:
            return low, high

        def impossible(x: Array) -> np.ndarray:
            return first.logpdf(np.broadcast_to(x, len(index)), index)[0] == -np.inf

        if not self.discrete:
            low[impossible(-1e-9) & ~impossible(1e-9)] = 0
            high[impossible(1 + 1e-9) & ~impossible(1 - 1e-9)] = 1
            return low, high
        low[impossible(-1.0)] = 0
        if (bounded := impossible(MOST_TRIALS)).any():
            possible, far = self.graph.y[self.rows[index]].astype(float), np.full(len(index), MOST_TRIALS)
            high[bounded] = invert_cdf(impossible, 1, possible, far, discrete=True)[bounded] - 1
        return low, high

    def mean(self, index: np.ndarray) -> np.ndarray:
        if (function := _formula(self.graph, "mean")) is None:
            return self._sample[:, index].mean(axis=0, keepdims=True)
        return self._at(function, 0 * index, index)

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.quantile(self._sample[:, index], [q / 2, (1 + q) / 2], axis=0, method="nearest").astype(float)
        return low, high

    @cached_property
    def _observed(self) -> np.ndarray:
        self.graph.require_rows("a score of single rows")
        require_memory(8 * self.n_draws * self.n_rows, "A CustomModel's log-likelihood", "Ask for fewer draws.")
        return self._at(self.graph.logp, self.graph.y[self.rows], np.arange(self.n_rows))

    def observed(self, index: np.ndarray) -> np.ndarray:
        return self._observed[:, index]

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.graph.can_draw:
            raise SpecError(
                f"This needs draws of the response, and {self.graph.spec!r} has no way to make them. Give its "
                "pm.CustomDist a `random` or a `dist` function."
            )
        free = self.graph.free_values(self.values[picks])
        return predictive_draws(self.graph.model, free, len(picks), rng)[:, self.rows]
