"""A predictive distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, quiet, share, warn, whole
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import diagnostic, plural
from modinf_pymc._memory import require_memory
from modinf_pymc._results.base import Result
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import DataError

DEFAULT_DRAWS = 4000
MAX_SUMMARISED_ROWS = 200  # past this a display leaves out the intervals, which take a search for each row


class Interval(NamedTuple):
    """The two ends of an interval."""

    lower: Any
    upper: Any


def _limit(q: float, predicted: WeightedDistributions) -> np.ndarray:
    return predicted.for_intervals.quantile(q)


def _as_array(x: Any) -> np.ndarray:
    try:
        return np.asarray(x)
    except ValueError:
        raise DataError("The rows of x differ in length.") from None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictive(Result):
    """The distribution of a new observation, as `predict` and `prior_predictive` return it.

    Where the model has predictors, or `new_data` was given, every method gives one value a row, and ``x`` is
    broadcast against the rows. Otherwise results have the shape of ``x``. Every method gives NaN for a row
    whose predicted parameter is outside its range, or is not determined by the data.

    The columns of a vector response run along a last axis, in ``x`` and in results. Its densities and draws are
    joint, and all else is by column.

    Attributes
    ----------
    kind : str
        ``prior``, ``plug-in``, ``estimated``, ``posterior``, ``exact`` or ``averaged``.

    Examples
    --------
    >>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
    >>> round(mi.prior_predictive(coin).prob(1), 6)
    0.4
    """

    kind: str
    _weighted: WeightedDistributions
    _table: Table | None  # the rows that are predicted; None for one row like any other
    _bound: BoundModel  # a model behind it, with its training rows

    @property
    def _n_rows(self) -> int:
        return 1 if self._table is None else len(self._table)

    def _per_row(self, function: Callable[[WeightedDistributions], np.ndarray]) -> Any:
        with quiet():
            values = self._weighted.by_column(function)
        if self._table is not None:
            return values
        return values[0] if self._weighted.columns else float(values[0])

    def _vectors(self, x: Any) -> np.ndarray:
        columns = list(self._weighted.columns)
        if isinstance(x, pd.Series) and set(columns) <= set(x.index):  # one row of a table
            x = x[columns].infer_objects().to_numpy()
        is_table = hasattr(x, "keys") or hasattr(x, "columns")
        values = make_table(x, columns).frame().to_numpy() if is_table else _as_array(x)
        if values.shape[-1:] != (len(columns),):
            raise DataError(f"x has the shape {values.shape}, but its last axis must run over the columns {columns}.")
        return values

    def _tail(self, x: Any, method: Callable[[WeightedDistributions, np.ndarray, np.ndarray], np.ndarray]) -> Any:
        if not self._weighted.columns:
            return self._at(x, partial(method, self._weighted))
        each = enumerate(np.moveaxis(self._vectors(x), -1, 0))
        return np.stack([self._at(own, partial(method, self._weighted.margin(i))) for i, own in each], axis=-1)

    def _at(self, x: Any, function: Callable[[np.ndarray, np.ndarray], np.ndarray], *, joint: bool = False) -> Any:
        values = self._vectors(x) if joint else _as_array(x)
        if all(own.labels is None for own in self._weighted.distributions):
            if values.dtype.kind not in "biuf":
                raise DataError(f"x must be numbers, not {x!r}.")
            values = values.astype(float)
        if np.any(pd.isna(values)):
            raise DataError("x holds a missing value (NaN).")
        rows, event = np.arange(self._n_rows), values.shape[-1:] if joint else ()
        try:
            shape = np.broadcast_shapes(
                values.shape[:-1] if joint else values.shape, () if self._table is None else rows.shape
            )
        except ValueError:
            raise DataError(
                f"x has the shape {values.shape}, but there are {self._n_rows} rows. Give one value, one a row, "
                "or a column of values to try at every row."
            ) from None
        values, rows = (
            np.broadcast_to(values, shape + event),
            np.broadcast_to(0 if self._table is None else rows, shape),
        )
        require_memory(40 * values.size, f"{values.size:,} values", "Ask for fewer at a time.")
        with quiet():
            result = function(values.reshape(-1, *event), rows.ravel()).reshape(shape)
        return result if result.ndim else float(result)

    def logprob(self, x: Any) -> Any:
        """Give the log of the mass or density at `x`, averaged over the parameters."""
        return self._at(x, self._weighted.logprob, joint=bool(self._weighted.columns))

    def prob(self, x: Any) -> Any:
        """Give the mass or density at `x`, averaged over the parameters."""
        value = self.logprob(x)
        return float(np.exp(value)) if isinstance(value, float) else np.exp(value)

    def _say_if_simulated(self, method: str) -> None:
        if any(own.is_simulated(method) for own in self._weighted.distributions):
            note = diagnostic("simulated_summary", method=method)
            warn([note])

    def cdf(self, x: Any) -> Any:
        """Give the probability of a value at or below `x`."""
        self._say_if_simulated("cdf")
        return self._tail(x, WeightedDistributions.cdf)

    def sf(self, x: Any) -> Any:
        """Give the probability of a value above `x`. It keeps its digits far into the upper tail."""
        self._say_if_simulated("cdf")
        return self._tail(x, WeightedDistributions.sf)

    def quantile(self, q: Any) -> Any:
        """Give the least value at which the cdf reaches `q`. Several levels run along the first axis."""
        levels = [share(level, "q") for level in np.ravel(np.asarray(q, dtype=object))]
        self._say_if_simulated("quantile")
        found = [self._per_row(partial(WeightedDistributions.quantile, q=level)) for level in levels]
        return np.array(found) if np.ndim(q) else found[0]

    def sd(self) -> Any:
        """Give the standard deviation. It is infinite or NaN where the distribution has none."""
        self._say_if_simulated("variance")
        return self._per_row(lambda own: np.sqrt(own.variance()))

    def mean(self) -> Any:
        """Give the mean. It is infinite or NaN where the distribution has none."""
        self._say_if_simulated("mean")
        return self._per_row(WeightedDistributions.mean)

    def interval(self, prob: float = 0.95) -> Interval:
        """Give the central prediction interval ``(lower, upper)`` with probability `prob`; for counts, at least that.

        An estimate's allows for the uncertainty of its parameters and group effects, unless `predict` was told not to.
        """
        tail = (1 - share(prob, "prob")) / 2
        self._say_if_simulated("quantile")
        return Interval(self._per_row(partial(_limit, tail)), self._per_row(partial(_limit, 1 - tail)))

    def draws(self, size: int | None = None) -> np.ndarray:
        """Draw values, along the first axis: one for each posterior draw, or `size` of them. The seed fixes them."""
        if size is None:
            n_draws = self._weighted.n_draws
            size = n_draws if n_draws > 1 and self.kind == "posterior" else DEFAULT_DRAWS
        size = whole(size, "size")
        request = f"{size:,} draws of {plural(self._n_rows, 'row')}"
        require_memory(48 * size * self._n_rows * max(len(self._weighted.columns), 1), request, "Pass a smaller size.")
        with quiet():
            values = self._weighted.draws(size, np.random.default_rng(child_seed(self.seed or 0, "draws")))
        return values[:, 0] if self._table is None else values

    def summary(self) -> pd.DataFrame:
        """Give each row's mean and 95% prediction interval, or each label's probability, by row if rows differ."""
        if self._weighted.labels is not None:
            with quiet():
                table = self._weighted.label_probabilities()
            if self._table is None or all(own.rows_are_alike for own in self._weighted.distributions):
                return table.iloc[0].to_frame("probability")
            return table.set_axis(self._table.labels)
        low, high = self.interval(0.95)
        return self._frame({"mean": self.mean(), "2.5%": low, "97.5%": high})

    def _frame(self, values: dict[str, Any]) -> pd.DataFrame:
        """Give a table with a line for each row, and within it for each column of a vector."""
        columns = self._weighted.columns
        if self._table is None:
            index = pd.Index(columns or [self._bound.response_name])
        else:
            index = pd.MultiIndex.from_product([self._table.labels, columns]) if columns else self._table.labels
        return pd.DataFrame({name: np.ravel(own) for name, own in values.items()}, index=index)

    @property
    def _is_binary(self) -> bool:
        if not self._bound.discrete or self._bound.labels is not None or not self._bound.builder.can_draw:
            return False
        with quiet():
            above_one = self._weighted.thinned(1).sf(np.ones(self._n_rows), np.arange(self._n_rows))
            return not above_one.any() and not self._weighted.thinned(1).cdf(-np.ones(1), np.zeros(1, int)).any()

    def _headline(self) -> list[str]:
        rows = "" if self._table is None else f", {plural(self._n_rows, 'row')}"
        lines = [f"{self.kind.capitalize()} predictive distribution of {self._bound.response_name}{rows}"]
        if self.kind != "prior" and self._is_binary:
            lines.append("The mean is the probability of a 1. For its interval, use intervals(fit, 'mean()', at=rows).")
        elif self._weighted.widen is not None and self._bound.labels is None and self._bound.builder.can_draw:
            lines.append("The interval also allows for the uncertainty of the estimate.")
        if not self._bound.builder.can_draw:
            lines.append("The model cannot draw its response, so there is no summary. prob and logprob work.")
        return lines

    def _shown(self) -> pd.DataFrame:
        if not self._bound.builder.can_draw:
            return pd.DataFrame()
        if self._is_binary:  # an interval for one new 0 or 1 says nothing
            return self._frame({"mean": self.mean()})
        if self._table is None or self._weighted.labels is not None or self._n_rows <= MAX_SUMMARISED_ROWS:
            return self.summary()
        return self._frame({"mean": self.mean()})


def predicted_by(predictive: Predictive) -> tuple[WeightedDistributions, Table | None]:
    """Give a prediction's distributions, and the rows that they are of."""
    return predictive._weighted, predictive._table
