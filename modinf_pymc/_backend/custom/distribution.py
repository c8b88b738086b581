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
from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._families._base import LARGEST_COUNT
from modinf_pymc._families._ops import Array
from modinf_pymc._memory import require_memory

STAND_IN_DRAWS = 4000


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

    def with_rows(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index])

    def _at(self, function: RowFunction, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The model takes one value a row, so a row that is asked about several times takes several rounds."""
        out, rounds = np.empty((self.n_draws, len(index))), pd.Series(index).groupby(index).cumcount().to_numpy()
        for turn in range(rounds.max(initial=-1) + 1):
            own, full = np.flatnonzero(rounds == turn), self.graph.y.astype(float)
            places = self.rows[index[own]]
            full[places] = x[own]
            for draws in chunks(self.n_draws, len(full)):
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

    def cdf(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        if (logcdf := _formula(self.graph, "logcdf")) is None:
            return (self._sample[:, index] <= x).mean(axis=0, keepdims=True)
        return np.exp(
            self._at(logcdf, np.clip(np.floor(x), -LARGEST_COUNT, LARGEST_COUNT) if self.discrete else x, index)
        )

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
        free = self.graph.free_values(self.values[picks])
        return predictive_draws(self.graph.model, free, len(picks), rng)[:, self.rows]
