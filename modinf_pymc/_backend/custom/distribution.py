"""The distribution of the rows of a `CustomModel`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from scipy import special

from modinf_pymc._backend.compiled.rewrites import has_op, lowered
from modinf_pymc._backend.custom.completion import Completion, Components
from modinf_pymc._backend.custom.graph import CustomGraph, RowFunction
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.simulate import predictive_draws
from modinf_pymc._data.distribution import ResponseDistribution, invert_cdf
from modinf_pymc._families._base import LARGEST_COUNT, LARGEST_VALUE
from modinf_pymc._families._ops import Array
from modinf_pymc._memory import require_memory
from modinf_pymc._numerics.roots import bisect, bracket
from modinf_pymc.errors import SpecError

STAND_IN_DRAWS = 4000
MOST_TRIALS = 1e9
KEPT_CELLS = 20_000_000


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
    """`rows` are positions in the built model. With `left_out`, a row's own effect is integrated out of its score."""

    completion: Completion
    rows: np.ndarray
    seed: int
    left_out: bool = False

    @property
    def graph(self) -> CustomGraph:
        """The built model."""
        return self.completion.graph

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def has_atom(self) -> bool:
        return self.graph.has_atom

    def with_rows(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index])

    def _components(self) -> Iterator[Components]:
        """Yield the values of all free variables. A search asks again and again, so they are kept if they are few."""
        if "_kept" in vars(self):
            yield from vars(self)["_kept"]
            return
        kept, cells = list[Components](), 0
        for own in self.completion.components(self.values, self.seed):
            cells += own[1].size + own[2].size
            kept = [*kept, own] if cells <= KEPT_CELLS else []
            yield own
        if kept:
            vars(self)["_kept"] = kept

    def _averaged(
        self, function: RowFunction, components: Components, x: np.ndarray, places: np.ndarray, *, log: bool
    ) -> np.ndarray:
        """Evaluate a function at one value a row, and average it over the latent variables."""
        _, values, log_weights = components
        count, repeats, size = values.shape
        full = np.tile(self.graph.y.astype(float), (*x.shape[:-1], 1))
        full[..., places] = x
        full = np.repeat(full, repeats, axis=0) if full.ndim == 2 else full
        found = function(values.reshape(count * repeats, size), full)[:, places]
        if repeats == 1:
            return found
        found = found.reshape(count, repeats, -1)
        log_weights = log_weights[..., places] if log_weights.ndim > 1 else log_weights
        found = np.where(log_weights == -np.inf, 0.0, found)
        return special.logsumexp(found + log_weights, axis=1) if log else (found * np.exp(log_weights)).sum(axis=1)

    def _at(self, function: RowFunction, x: np.ndarray, index: np.ndarray, *, log: bool = True) -> np.ndarray:
        """The model takes one value a row, so a row that is asked about several times takes several rounds."""
        self.graph.require_values("this")
        out, rounds = np.empty((self.n_draws, len(index))), pd.Series(index).groupby(index).cumcount().to_numpy()
        for components in self._components():
            draws = components[0][:, None]
            for turn in range(rounds.max(initial=-1) + 1):
                own = np.flatnonzero(rounds == turn)
                given = x[own] if x.ndim == 1 else x[draws, own]
                out[draws, own] = self._averaged(function, components, given, self.rows[index[own]], log=log)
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
        if not self.graph.has_values:
            return np.full((self.n_draws, len(index)), np.nan)
        if (function := _formula(self.graph, "mean")) is None:
            return self._sample[:, index].mean(axis=0, keepdims=True)
        return self._at(function, 0 * index, index, log=False)

    def bracket(self, q: float, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.quantile(self._sample[:, index], [q / 2, (1 + q) / 2], axis=0, method="nearest").astype(float)
        return low, high

    @cached_property
    def _observed(self) -> np.ndarray:
        self.graph.require_rows("a score of single rows")
        require_memory(8 * self.n_draws * self.n_rows, "A CustomModel's log-likelihood", "Ask for fewer draws.")
        if self.left_out and self.completion.own_effects is not None:
            return self.completion.without_own_effects(self.values)[:, self.rows]
        y, every = self.graph.y[self.rows], self.completion.components(self.values, self.seed, every_state=True)
        return np.vstack([self._averaged(self.graph.logp, own, y, self.rows, log=True) for own in every])

    def observed(self, index: np.ndarray) -> np.ndarray:
        return self._observed[:, index]

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.graph.require_values("a draw")
        if not self.graph.can_draw:
            raise SpecError(
                f"This needs draws of the response, and {self.graph.spec!r} has no way to make them. Give its "
                "pm.CustomDist a `random` or a `dist` function."
            )
        graph, variables = self.graph, [*self.graph.free, *self.graph.summed]
        values = split(self.completion.drawn(self.values, picks, rng), [graph.all_shapes[x] for x in variables])
        free = [values[variables.index(x)].astype(x.dtype) for x in graph.model.free_RVs]
        drawn = predictive_draws(graph.model, graph.observed.name, free, len(picks), rng)
        return drawn.reshape(len(picks), -1)[:, self.rows]
