"""The numerics of a prediction: distributions averaged over their parameter draws, and then over models."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._data.labels import level_codes
from modinf_pymc._data.table import show
from modinf_pymc._families._base import LARGEST_COUNT
from modinf_pymc._numerics.mixtures import log_mean_exp, weighted_sum
from modinf_pymc._numerics.roots import bisect, bracket
from modinf_pymc.errors import DataError, SpecError, suggest

CDF_TOLERANCE = 1e-12  # a cdf this close to a quantile's level has reached it
TABLE_TAIL = 1e-8
LARGEST_VALUE = 1e300
RULED_BY_ONE = 0.5  # the share of a mean square that one weighted draw may hold


def _log_average(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    terms = distribution.logpdf(x, rows)
    if distribution.weights is None:
        return log_mean_exp(terms)
    top = np.nan_to_num(np.fmax.reduce(terms), posinf=0.0, neginf=0.0)
    return top + np.log(distribution.average(np.exp(terms - top), rows))


def _in_chunks(distribution: ResponseDistribution, n: int, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply a function to the positions below `n`, a chunk at a time."""
    return np.concatenate([function(part) for part in chunks(n, distribution.n_draws)] or [np.empty(0)])


def _numeric_labels(labels: pd.Index, purpose: str) -> np.ndarray:
    if labels.dtype.kind not in "biuf":
        raise SpecError(f"Labels such as {labels[0]!r} are not numbers, so they have no {purpose}. Use .prob().")
    return labels.to_numpy(dtype=float)


def label_probabilities(distribution: ResponseDistribution) -> np.ndarray:
    """Give the probability of each label, as rows by labels."""
    assert distribution.labels is not None
    shape = (distribution.n_rows, len(distribution.labels))
    rows, codes = np.indices((1 if distribution.rows_are_alike else shape[0], shape[1])).reshape(2, -1)
    found = _in_chunks(distribution, len(rows), lambda i: np.exp(_log_average(distribution, codes[i], rows[i])))
    return np.broadcast_to(found.reshape(-1, shape[1]), shape)


def predictive_mean(distribution: ResponseDistribution) -> np.ndarray:
    """Give each row's predictive mean."""
    if (labels := distribution.labels) is not None:
        return label_probabilities(distribution) @ _numeric_labels(labels, "mean")
    return _in_chunks(distribution, distribution.n_rows, lambda i: distribution.average(distribution.mean(i), i))


def _logprob(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if (labels := distribution.labels) is None:
        return _in_chunks(distribution, len(x), lambda part: _log_average(distribution, x[part], rows[part]))
    if labels.dtype == bool and x.dtype.kind in "iuf":
        labels = labels.astype(int)
    codes = level_codes(labels, x)
    if (codes < 0).any() and not (labels.dtype.kind in "biuf" and x.dtype.kind in "biuf"):
        raise DataError(f"{show(x[codes < 0][0])} is not a label. {suggest(x[codes < 0][0], labels)}")
    known = np.maximum(codes, 0)
    found = _in_chunks(distribution, len(x), lambda part: _log_average(distribution, known[part], rows[part]))
    return np.where(codes < 0, -np.inf, found)


def _cdf(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if distribution.labels is not None:
        below = _numeric_labels(distribution.labels, "cdf") <= x[:, None]
        return np.einsum("ij,ij->i", below, label_probabilities(distribution)[rows])
    return _in_chunks(distribution, len(x), lambda i: distribution.average(distribution.cdf(x[i], rows[i]), rows[i]))


def _sf(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if distribution.labels is not None:
        return 1 - _cdf(distribution, x, rows)
    return _in_chunks(distribution, len(x), lambda i: distribution.average(distribution.sf(x[i], rows[i]), rows[i]))


def _mean_square(distribution: ResponseDistribution, centre: np.ndarray) -> np.ndarray:
    """Give each row's expected squared distance from `centre`."""
    if (labels := distribution.labels) is not None:
        squares = (_numeric_labels(labels, "spread") - centre[:, None]) ** 2
        return np.einsum("ij,ij->i", squares, label_probabilities(distribution))

    def of_rows(part: np.ndarray) -> np.ndarray:
        variance, distance = distribution.variance(part), distribution.mean(part) - centre[part]
        squares = np.where(np.isinf(variance), np.inf, variance + distance**2)
        found = distribution.average(squares, part)
        if distribution.weights is None or distribution.n_draws == 1:
            return found
        # Where one far draw makes up most of the average, more draws would only raise it: there is no such moment.
        return np.where(np.fmax.reduce(distribution.weights[:, None] * squares) > RULED_BY_ONE * found, np.nan, found)

    return _in_chunks(distribution, distribution.n_rows, of_rows)


def _bracket(distribution: ResponseDistribution, q: float) -> np.ndarray:
    if distribution.labels is not None:
        values = _numeric_labels(distribution.labels, "interval")
        return np.outer([values.min(), values.max()], np.ones(distribution.n_rows))
    return np.hstack([distribution.bracket(q, part) for part in chunks(distribution.n_rows, distribution.n_draws)])


def _draw(distribution: ResponseDistribution, size: int, rng: np.random.Generator) -> np.ndarray:
    n_draws = distribution.n_draws
    picks = np.arange(size) if size == n_draws else np.resize(rng.permutation(n_draws), size)
    if distribution.weights is not None:
        picks = rng.choice(n_draws, size, p=distribution.weights)
    drawn = distribution.draw(picks, rng)
    return drawn if distribution.labels is None else distribution.labels.to_numpy()[drawn]


def _thinned(distribution: ResponseDistribution, most: int) -> ResponseDistribution:
    if distribution.n_draws <= most:
        return distribution
    return distribution.with_draws(np.random.default_rng(0).choice(distribution.n_draws, most, replace=False))


@dataclass(frozen=True, eq=False)
class WeightedDistributions:
    """The mixture of several models' distributions of the same rows. `x` holds a value for each position in `rows`.

    A row is undefined where a model's parameter is outside its range, or where it is marked as `unknown`. Every method
    gives NaN for such a row.
    """

    members: tuple[tuple[float, ResponseDistribution], ...]  # with weights that sum to 1
    unknown: np.ndarray | None = None
    widen: Callable[[], "WeightedDistributions"] | None = None  # where the members take estimates for the truth

    @functools.cached_property
    def for_intervals(self) -> "WeightedDistributions":
        """The distribution that prediction intervals come from, which allows for the parameters' uncertainty."""
        if self.widen is None:
            return self
        wider = self.widen()
        unknown = self.undefined(np.arange(self.n_rows))
        return replace(wider, unknown=unknown if wider.unknown is None else unknown | wider.unknown)

    @functools.cached_property
    def cdf_table(self) -> np.ndarray | None:
        """The cdf at 0, 1, 2 and so on, by rows, where a recursion gives it at a fraction of the cost of a search.

        It ends where every row has all but `TABLE_TAIL` of its mass, or else where the recursion does.
        """
        streams = [stream for own in self.distributions if (stream := own.masses()) is not None]
        if len(streams) < len(self.members):
            return None
        weights, table = np.array([weight for weight, _ in self.members]), [np.zeros(self.n_rows)]
        for masses in zip(*streams, strict=True):
            table.append(table[-1] + weights @ masses)
            if table[-1].min() > 1 - TABLE_TAIL:
                break
        return np.array(table[1:])

    def _each(self, change: Callable[[ResponseDistribution], ResponseDistribution], rows: Any = slice(None)) -> Self:
        return replace(
            self,
            members=tuple((weight, change(own)) for weight, own in self.members),
            unknown=None if self.unknown is None else self.unknown[rows],
            widen=None if self.widen is None else lambda: self.for_intervals._each(change, rows),
        )

    def _where_known(self, values: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        return values if self.unknown is None else np.where(self.unknown[rows], np.nan, values)

    @property
    def distributions(self) -> list[ResponseDistribution]:
        return [distribution for _, distribution in self.members]

    @property
    def n_rows(self) -> int:
        return self.distributions[0].n_rows

    @property
    def n_draws(self) -> int:
        return max(distribution.n_draws for distribution in self.distributions)

    @property
    def discrete(self) -> bool:
        return self.distributions[0].discrete

    @property
    def labels(self) -> pd.Index | None:
        """The labels of the response, where every model is categorical."""
        return None if any(own.labels is None for own in self.distributions) else self.distributions[0].labels

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of a vector response's entries."""
        return self.distributions[0].columns

    @property
    def has_atom(self) -> bool:
        return any(own.has_atom for own in self.distributions)

    def margin(self, column: int) -> Self:
        return self._each(lambda own: own.margin(column))

    def by_column(self, function: Callable[[Self], np.ndarray]) -> np.ndarray:
        """Apply a function to the distribution of a number, or along a last axis to each column of a vector."""
        if not self.columns:
            return function(self)
        return np.stack([function(self.margin(i)) for i in range(len(self.columns))], axis=-1)

    def thinned(self, most: int) -> Self:
        return self._each(lambda own: _thinned(own, most))

    def without_pymc(self) -> Self:
        """Give the same mixture with SciPy's draws, which cost less where only a few are needed."""
        return self._each(lambda own: own.simulated(by_pymc=False))

    def with_rows(self, index: np.ndarray) -> Self:
        return self._each(lambda own: own.with_rows(index), index)

    def undefined(self, rows: np.ndarray) -> np.ndarray:
        """Mark the undefined rows. The cdf tells them, since a mean may also be NaN because it does not exist."""
        if self.columns:
            return self.margin(0).undefined(rows)
        cdfs = [_cdf(own, np.ones(len(rows)), rows) for own in self.distributions if own.labels is None]
        return np.isnan(self._where_known(sum(cdfs, np.zeros(len(rows))), rows))

    def logprob(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        terms = [np.log(weight) + _logprob(own, x, rows) for weight, own in self.members]
        return self._where_known(np.logaddexp.reduce(terms), rows)

    def _mixed(self, function: Callable[[ResponseDistribution], np.ndarray], rows: Any = slice(None)) -> np.ndarray:
        return self._where_known(weighted_sum((weight, function(own)) for weight, own in self.members), rows)

    def cdf(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._mixed(lambda own: _cdf(own, x, rows), rows)

    def sf(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._mixed(lambda own: _sf(own, x, rows), rows)

    def mean(self) -> np.ndarray:
        return self._mixed(predictive_mean)

    def variance(self) -> np.ndarray:
        return self._mixed(functools.partial(_mean_square, centre=self.mean()))

    def label_probabilities(self) -> pd.DataFrame:
        """Give each label's probability, as rows by labels. Models may hold their labels in different orders."""
        each = [weight * pd.DataFrame(label_probabilities(own), columns=own.labels) for weight, own in self.members]
        labels = list(dict.fromkeys(label for own in each for label in own.columns))
        total = functools.reduce(operator.add, [own.reindex(columns=labels, fill_value=0.0) for own in each])
        return total.mul(self._where_known(np.ones(self.n_rows)), axis=0)

    def draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw every row `size` times, along the first axis."""
        sizes = rng.multinomial(size, [weight for weight, _ in self.members])
        parts = [_draw(own, n, rng) for own, n in zip(self.distributions, sizes, strict=True) if n]
        values = parts[0] if len(parts) == 1 else rng.permutation(np.concatenate(parts))
        if len(self.members) == 1 and self.unknown is None and not pd.isna(values).any():
            return values
        # What the other models or parameter draws give for an undefined row is no sample of the whole mixture.
        undefined = self.undefined(np.arange(self.n_rows))
        if not undefined.any():
            return values
        return np.where(undefined[:, None] if self.columns else undefined, np.nan, values)

    def quantile(self, q: float) -> np.ndarray:
        """Give each row's least value at which the cdf reaches `q`."""
        return self._where_known(self._quantile(q))

    def _quantile(self, q: float) -> np.ndarray:
        if self.labels is not None and len(self.members) == 1:
            values = _numeric_labels(self.labels, "quantile or interval")
            order = np.argsort(values)
            reached = label_probabilities(self.distributions[0])[:, order].cumsum(axis=1) >= q - CDF_TOLERANCE
            return values[order][np.argmax(reached, axis=1)]
        if (table := self.cdf_table) is not None and (reached := table >= q - CDF_TOLERANCE)[-1].all():
            return reached.argmax(axis=0).astype(float)
        low, high = self._enclose(q)
        if self.discrete:
            return bisect(functools.partial(self._excess, q - CDF_TOLERANCE), low - 1, high, discrete=True)
        at_zero = self._jumps_at_zero(q, np.flatnonzero((low <= 0) & (high >= 0) | self.has_atom))
        low[at_zero] = high[at_zero] = 0.0
        return self._find_root(q, low, high)

    def _excess(self, q: float, x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        found = np.zeros(self.n_rows)
        found[wanted] = self.cdf(x[wanted], np.flatnonzero(wanted)) - q
        return found

    def _jumps_at_zero(self, q: float, rows: np.ndarray) -> np.ndarray:
        """Keep the rows whose cdf passes `q` at 0. No root finder lands on such a jump."""
        if len(rows):
            rows = rows[self.cdf(np.zeros(len(rows)), rows) >= q - CDF_TOLERANCE]
        if len(rows) and not self.has_atom:
            rows = rows[self.cdf(np.full(len(rows), -1 / LARGEST_VALUE), rows) < q - CDF_TOLERANCE]
        return rows

    def _enclose(self, q: float) -> tuple[np.ndarray, np.ndarray]:
        """Give values on either side of each row's `q` quantile: the models' brackets, widened in growing steps.

        The lower is NaN for a row whose cdf is.
        """
        limit = LARGEST_COUNT if self.discrete else LARGEST_VALUE
        ends = np.clip(np.concatenate([_bracket(own, q) for own in self.distributions]), -limit, limit)
        low, high = np.nan_to_num([np.fmin.reduce(ends), np.fmax.reduce(ends)])
        sure = all(own.has_exact_brackets for own in self.distributions) & ~np.isnan(ends).any(axis=0)
        limits = np.where(sure, low, -limit), np.where(sure, high, limit)
        least_step = 1 if self.discrete else np.maximum(1e-9 * np.abs(high), 1 / LARGEST_VALUE)
        return bracket(functools.partial(self._excess, q), low, high, np.maximum(high - low, least_step), limits)

    def _find_root(self, q: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        rows = np.flatnonzero(low < high)
        found = find_root(
            lambda x, at: self.cdf(x, at.astype(int)) - q,
            (low[rows], high[rows]),
            args=(rows,),
            tolerances={"fatol": CDF_TOLERANCE},
        )
        nearer_end = np.where(found.f_bracket[1] < 0, high[rows], low[rows])
        low[rows] = np.where(found.success, found.x, nearer_end)
        low[rows[np.isnan(found.f_bracket).any(axis=0)]] = np.nan
        return low
