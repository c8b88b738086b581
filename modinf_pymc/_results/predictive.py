"""A predictive distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._calls import child_seed, quiet, share, whole
from modinf_pymc._data.base import BoundModel
from modinf_pymc._data.distribution import FamilyDistribution, ResponseDistribution, chunks
from modinf_pymc._data.table import Table, show
from modinf_pymc._memory import require_memory
from modinf_pymc._results.base import Result, plural
from modinf_pymc.errors import DataError, SpecError, suggest

DEFAULT_DRAWS = 4000


class Interval(NamedTuple):
    """The two ends of an interval."""

    lower: Any
    upper: Any


def log_mean_exp(terms: np.ndarray) -> np.ndarray:
    """Average densities over the first axis, on the log scale."""
    return terms[0] if len(terms) == 1 else special.logsumexp(terms, axis=0) - np.log(len(terms))


def over_rows(
    distribution: ResponseDistribution, function: Callable[[np.ndarray], np.ndarray], n: int | None = None
) -> np.ndarray:
    """Apply a function to all positions, a chunk at a time."""
    return np.concatenate(
        [function(part) for part in chunks(distribution.n_rows if n is None else n, distribution.n_draws)]
        or [np.empty(0)]
    )


def _numeric_labels(distribution: ResponseDistribution, purpose: str) -> np.ndarray:
    assert distribution.labels is not None
    if distribution.labels.dtype.kind not in "biuf":
        raise SpecError(
            f"Labels such as {distribution.labels[0]!r} are not numbers, so they have no {purpose}. Use .prob()."
        )
    return distribution.labels.to_numpy(dtype=float)


def label_probabilities(distribution: ResponseDistribution) -> np.ndarray:
    """Give the probability of each label of a categorical response."""
    assert distribution.labels is not None
    codes = np.arange(len(distribution.labels))
    return over_rows(
        distribution, lambda part: np.exp(distribution.logpdf(codes[part], 0 * part)).mean(axis=0), len(codes)
    )


def predictive_mean(distribution: ResponseDistribution) -> np.ndarray:
    """Give each row's predictive mean."""
    if distribution.labels is not None:
        return np.full(distribution.n_rows, label_probabilities(distribution) @ _numeric_labels(distribution, "mean"))
    return over_rows(distribution, lambda part: distribution.mean(part).mean(axis=0))


def _logprob(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if distribution.labels is not None:
        codes = distribution.labels.get_indexer(
            x.astype(distribution.labels.dtype) if distribution.labels.dtype == bool else x
        )
        if (codes < 0).any() and distribution.labels.dtype.kind not in "biuf":
            raise DataError(f"{show(x[codes < 0][0])} is not a label. {suggest(x[codes < 0][0], distribution.labels)}")
        return np.where(codes < 0, -np.inf, np.log(label_probabilities(distribution))[codes])
    return over_rows(distribution, lambda part: log_mean_exp(distribution.logpdf(x[part], rows[part])), len(x))


def _cdf(distribution: ResponseDistribution, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if distribution.labels is not None:
        return (_numeric_labels(distribution, "cdf") <= x[:, None]) @ label_probabilities(distribution)
    return over_rows(distribution, lambda part: distribution.cdf(x[part], rows[part]).mean(axis=0), len(x))


def _bracket(distribution: ResponseDistribution, q: float) -> np.ndarray:
    if distribution.labels is not None:
        values = _numeric_labels(distribution, "interval")
        return np.outer([values.min(), values.max()], np.ones(distribution.n_rows))
    return np.hstack([distribution.bracket(q, part) for part in chunks(distribution.n_rows, distribution.n_draws)])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictive(Result):
    """The distribution of a new observation, as `predict` and `prior_predictive` return it.

    Where the model has predictors, or `new_data` was given, every method gives one value a row, and ``x`` is
    broadcast against the rows. Otherwise results have the shape of ``x``.

    Attributes
    ----------
    kind : str
        ``prior``, ``plug-in``, ``posterior``, ``exact`` or ``averaged``.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> round(mi.prior_predictive(coin).prob(1), 6)
    0.4
    """

    kind: str
    _distributions: tuple[tuple[float, ResponseDistribution], ...]  # with their weights
    _table: Table | None  # the rows that are predicted; None for one row like any other
    _bound: BoundModel  # a model behind it, with its training rows

    @property
    def _n_rows(self) -> int:
        return 1 if self._table is None else len(self._table)

    def _per_row(self, values: np.ndarray) -> Any:
        return float(values[0]) if self._table is None else values

    def _at(self, x: Any, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Any:
        values = np.asarray(x)
        if all(distribution.labels is None for _, distribution in self._distributions):
            if values.dtype.kind not in "biuf":
                raise DataError(f"x must be numbers, not {x!r}.")
            values = values.astype(float)
        if np.any(pd.isna(values)):
            raise DataError("x holds a missing value (NaN).")
        try:
            values, rows = np.broadcast_arrays(values, 0 if self._table is None else np.arange(self._n_rows))
        except ValueError:
            raise DataError(
                f"x has the shape {values.shape}, but there are {self._n_rows} rows. Give one value, one a row, "
                "or a column of values to try at every row."
            ) from None
        require_memory(40 * values.size, f"{values.size:,} values", "Ask for fewer at a time.")
        with quiet():
            result = function(values.ravel(), rows.ravel()).reshape(values.shape)
        return result if result.ndim else float(result)

    def logprob(self, x: Any) -> Any:
        """Give the log of the mass or density at `x`, averaged over the parameters."""
        return self._at(
            x,
            lambda v, rows: np.logaddexp.reduce(
                [np.log(w) + _logprob(distribution, v, rows) for w, distribution in self._distributions]
            ),
        )

    def prob(self, x: Any) -> Any:
        """Give the mass or density at `x`, averaged over the parameters."""
        value = self.logprob(x)
        return float(np.exp(value)) if isinstance(value, float) else np.exp(value)

    def _averaged_cdf(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.sum([weight * _cdf(distribution, x, rows) for weight, distribution in self._distributions], axis=0)

    def cdf(self, x: Any) -> Any:
        """Give the probability of a value at or below `x`."""
        return self._at(x, self._averaged_cdf)

    def mean(self) -> Any:
        """Give the mean. It is infinite or NaN where the distribution has none."""
        with quiet():
            return self._per_row(
                np.sum([weight * predictive_mean(distribution) for weight, distribution in self._distributions], axis=0)
            )

    def _enclosing(self, q: float) -> tuple[np.ndarray, np.ndarray]:
        """Give values on either side of each row's `q` quantile."""
        ends, discrete = (
            np.concatenate([_bracket(distribution, q) for _, distribution in self._distributions]),
            self._distributions[0][1].discrete,
        )
        limit = 2.0**53 if discrete else 1e300
        low, high = (
            np.nan_to_num(np.clip(end, -limit, limit)) for end in (np.nanmin(ends, axis=0), np.nanmax(ends, axis=0))
        )
        if all(
            distribution.n_draws == 1 and isinstance(distribution, FamilyDistribution)
            for _, distribution in self._distributions
        ):
            return low, high
        for sign, end in ((-1, low), (1, high)):
            rows, step = (
                np.arange(self._n_rows),
                np.maximum(high - low, discrete or np.maximum(1e-9 * np.abs(high), 1e-300)),
            )
            while len(
                rows := rows[(sign * (self._averaged_cdf(end[rows], rows) - q) < 0) & (sign * end[rows] < limit)]
            ):
                end[rows] = np.clip(end[rows] + sign * step[rows], -limit, limit)
                step *= 8
        return low, high

    def _quantile(self, q: float) -> np.ndarray:
        from scipy.optimize.elementwise import find_root

        low, high = self._enclosing(q)
        if not self._distributions[0][1].discrete:
            rows = np.flatnonzero(low < high)
            found = find_root(
                lambda x, at: self._averaged_cdf(x, at.astype(int)) - q,
                (low[rows], high[rows]),
                args=(rows,),
                tolerances={"fatol": 1e-12},
            )
            low[rows] = np.where(found.success, found.x, np.where(found.f_bracket[1] < 0, high[rows], low[rows]))
            return low
        labels = self._distributions[0][1].labels
        if labels is not None and len(self._distributions) == 1:
            values = np.sort(labels.to_numpy(dtype=float))
            return np.full(self._n_rows, values[np.argmax(self._averaged_cdf(values, values) >= q - 1e-12)])
        while len(rows := np.flatnonzero(low < high)):
            middle = low[rows] + np.floor((high[rows] - low[rows]) / 2)
            reached = self._averaged_cdf(middle, rows) >= q - 1e-12
            low[rows], high[rows] = np.where(reached, low[rows], middle + 1), np.where(reached, middle, high[rows])
        return low

    def interval(self, prob: float = 0.95) -> Interval:
        """Give the central interval ``(lower, upper)`` with probability `prob`; for counts, with at least that."""
        tail = (1 - share(prob, "prob")) / 2
        with quiet():
            return Interval(self._per_row(self._quantile(tail)), self._per_row(self._quantile(1 - tail)))

    def draws(self, size: int | None = None) -> np.ndarray:
        """Draw values, along the first axis: one for each posterior draw, or `size` of them. The seed fixes them."""
        most = max(distribution.n_draws for _, distribution in self._distributions)
        size = (
            whole(size, "size")
            if size is not None
            else most
            if most > 1 and self.kind == "posterior"
            else DEFAULT_DRAWS
        )
        require_memory(
            48 * size * self._n_rows, f"{size:,} draws of {plural(self._n_rows, 'row')}", "Pass a smaller size."
        )
        rng = np.random.default_rng(child_seed(self.seed or 0, "draws"))
        parts = []
        with quiet():
            for count, (_, distribution) in zip(
                rng.multinomial(size, [w for w, _ in self._distributions]), self._distributions, strict=True
            ):
                if count:
                    picks = (
                        np.arange(count)
                        if count == distribution.n_draws
                        else np.resize(rng.permutation(distribution.n_draws), count)
                    )
                    drawn = distribution.draw(picks, rng)
                    parts.append(drawn if distribution.labels is None else distribution.labels.to_numpy()[drawn])
        values = parts[0] if len(parts) == 1 else rng.permutation(np.concatenate(parts))
        return values[:, 0] if self._table is None else values

    def summary(self) -> pd.DataFrame:
        """Give each row's mean and central 95% interval, or each label's probability."""
        labels = self._distributions[0][1].labels
        if labels is not None and all(distribution.labels is not None for _, distribution in self._distributions):
            with quiet():
                return pd.DataFrame(
                    {
                        "probability": sum(
                            w * label_probabilities(distribution) for w, distribution in self._distributions
                        )
                    },
                    index=labels,
                )
        low, high = self.interval(0.95)
        index = pd.Index([self._bound.response_name]) if self._table is None else self._table.labels
        return pd.DataFrame({"mean": self.mean(), "2.5%": low, "97.5%": high}, index=index)

    def _headline(self) -> list[str]:
        rows = "" if self._table is None else f", {plural(self._n_rows, 'row')}"
        return [f"{self.kind.capitalize()} predictive distribution of {self._bound.response_name}{rows}"]

    def _shown(self) -> pd.DataFrame:
        return (
            self.summary()
            if self._n_rows <= 200
            else pd.DataFrame({"mean": self.mean()}, index=self._table and self._table.labels)
        )
