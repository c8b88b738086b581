"""Split rows into training and test sets. Every model gets the same splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import child_seed, choice, share, whole
from modinf_pymc._data.dates import column_spellings, date_readings, fitting_spellings, only_reading
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.table import Column, Table, gaps, make_table, show, without_gaps
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError, SpecError

SCHEMES = ("shuffled", "stratified", "grouped", "time")
FIRST_WINDOW = 50  # times, or half of all if that is fewer
_SHOWN_TIMES = 14
_AMBIGUOUS = (
    "The two give different orders in time. Write the dates as 2022-01-31, or convert them first, as with "
    "pd.to_datetime(column, format='%d/%m/%Y')."
)

type Pair = tuple[np.ndarray, np.ndarray]  # the positions of training rows, and of test rows


@dataclass(frozen=True)
class Split:
    """The positions of a fold's test rows, each as often as it is tested. `train` is None where it is all the rest."""

    test: np.ndarray
    train: np.ndarray | None = None

    def training_counts(self, counts: np.ndarray) -> np.ndarray:
        """Give how often each row is trained on."""
        if self.train is None:
            return counts - np.bincount(self.test, minlength=len(counts))
        return np.bincount(self.train, minlength=len(counts)).astype(float)


@dataclass(frozen=True)
class Splitting:
    """The options that choose the splits, checked."""

    folds: Any = 10
    test_size: float = 0.2
    split: str = "shuffled"
    split_by: Any = None

    def __post_init__(self) -> None:
        choice(self.split, "split", SCHEMES)
        if not (isinstance(self.test_size, int | np.integer) and self.test_size >= 1):
            share(self.test_size, "test_size")
        if not self.given:
            whole(self.folds, "folds", 2)
            if self.split == "grouped" and self.split_by is None:
                raise SpecError("split='grouped' needs split_by, the column whose groups stay together.")
            if self.split == "shuffled" and self.split_by is not None:
                raise SpecError("split_by needs split to be 'grouped', 'stratified' or 'time'.")
        elif self.split != "shuffled":
            raise SpecError(f"Give either your own folds or split={self.split!r}, not both.")
        elif not hasattr(self.folds, "split") and not isinstance(self.folds, Sequence | np.ndarray | pd.Series):
            object.__setattr__(self, "folds", list(self.folds))

    @property
    def given(self) -> bool:
        """Whether the user supplies the splits."""
        return not isinstance(self.folds, str) and (hasattr(self.folds, "split") or isinstance(self.folds, Iterable))


def _date_spellings(column: Column) -> list[str]:
    return column_spellings(column) or fitting_spellings(np.asarray(column))


def _date_ranks(values: np.ndarray, spellings: list[str], name: str) -> np.ndarray:
    """Rank text dates. It need not be clear which is the day and which the month, if the order is the same."""
    subject = f"Column {name!r}"
    readings = date_readings(values, spellings, subject=subject, advice=_AMBIGUOUS)
    first, *others = (pd.factorize(dates, sort=True)[0] for dates in readings.values())
    if any((ranks != first).any() for ranks in others):
        only_reading(readings, values, subject=subject, advice=_AMBIGUOUS)  # which refuses them, with an example
    return first


@dataclass(frozen=True)
class Splitter:
    """Makes the splits. `kept` holds the positions in `whole`, the user's data, of the rows that are compared."""

    options: Splitting
    whole: Table
    kept: np.ndarray
    counts: np.ndarray
    response: np.ndarray
    seed: int
    is_series: bool = False  # whether an autoregression has called for the split in time

    @cached_property
    def _column(self) -> Table | None:
        """The values of `split_by` in the rows that are compared."""
        by = self.options.split_by
        if by is None:
            return None
        table = make_table(self.whole, [by]) if isinstance(by, str) else make_table({"split_by": np.asarray(by)})
        if len(table) != len(self.whole):
            raise DataError(f"split_by has {len(table)} values, but the data has {len(self.whole)} rows.")
        table = table.take(self.kept)
        return without_gaps(table, gaps(table), "error")[0]

    def _by(self) -> np.ndarray | None:
        """Give each row's rank among the values of `split_by`. For a split in time, text dates rank as dates."""
        if self._column is None:
            return None
        ((name, column),) = self._column.columns.items()
        if self.options.split == "time" and (spellings := _date_spellings(column)):
            return _date_ranks(np.asarray(column), spellings, name)
        return self._column.levels(name).get_indexer(np.asarray(column))

    @property
    def notes(self) -> list[Diagnostic]:
        """Show the order in time of text that is not dates, unless an ordered Categorical gives it."""
        if self.is_series:
            return [diagnostic("split_in_time", column=self.options.split_by)]
        if self.options.split != "time" or self._column is None:
            return []
        ((name, column),) = self._column.columns.items()
        levels = self._column.levels(name)
        if not isinstance(levels[0], str) or getattr(column, "ordered", False) or _date_spellings(column):
            return []
        shown = list(map(show, levels))
        if len(shown) > _SHOWN_TIMES:
            shown[_SHOWN_TIMES - 2 : -2] = ["..."]
        return [diagnostic("text_as_time", column=name, order=", ".join(shown))]

    def _units(self, purpose: str) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows, written out, and for each its unit's rank in the order that units are dealt."""
        rows, by, scheme = repeated(self.counts, purpose), self._by(), self.options.split
        rng = np.random.default_rng(child_seed(self.seed, purpose))
        if scheme == "time":
            return rows, np.unique(rows if by is None else by[rows], return_inverse=True)[1]
        if scheme == "grouped":
            assert by is not None
            return rows, rng.permutation(by.max() + 1)[by[rows]]
        order = rng.permutation(len(rows))
        if scheme == "stratified":
            strata = pd.factorize(self.response, sort=True)[0] if by is None else by
            order = order[np.argsort(strata[rows][order], kind="stable")]
        return rows, np.argsort(order)

    def _pairs_from_splitter(self, splitter: Any) -> list[Pair]:
        try:
            by = self._by()
            groups = [] if by is None else [by]
            pairs = list(splitter.split(np.zeros((len(self.kept), 1)), self.response, *groups))
        except (TypeError, ValueError) as error:
            raise SpecError(f"The splitter {splitter!r} failed: {error} (split_by gives it its groups.)") from error
        if any(np.max(rows, initial=0) >= len(self.kept) for pair in pairs for rows in pair):
            raise SpecError(
                f"The splitter gives positions beyond the {len(self.kept):,} rows that are compared. Pass its "
                "splits as a list of (train, test) pairs, whose positions count all the rows of your data."
            )
        return pairs

    def _pairs_from_labels(self, labels: np.ndarray) -> list[Pair]:
        if len(labels) != len(self.whole) or pd.isna(labels).any():
            raise SpecError(
                f"folds must give a label for each of the {len(self.whole)} rows, but it has {len(labels)}, or a gap."
            )
        codes = pd.factorize(labels[self.kept], sort=True)[0]
        return [(np.flatnonzero(codes != code), np.flatnonzero(codes == code)) for code in range(codes.max() + 1)]

    def _given(self) -> list[Split]:
        folds = self.options.folds
        if hasattr(folds, "split"):
            pairs = self._pairs_from_splitter(folds)
        elif len(folds) and all(map(pd.api.types.is_scalar, folds)):
            pairs = self._pairs_from_labels(np.asarray(folds))
        elif len(folds) and all(hasattr(pair, "__len__") and len(pair) == 2 for pair in folds):
            pairs = [(self._positions(train), self._positions(test)) for train, test in folds]
        else:
            raise SpecError(
                "folds must be a number, a splitter, a label for each row, or (train, test) pairs of positions."
            )
        for i, (train, test) in enumerate(pairs):
            if not len(train) or not len(test) or np.isin(test, train).any():
                raise SpecError(f"Fold {i} must have training rows and test rows, and none that is both.")
        times = self.counts.astype(np.int64)
        return [Split(np.repeat(test, times[test]), np.repeat(train, times[train])) for train, test in pairs]

    def _positions(self, given: Any) -> np.ndarray:
        index, n = np.asarray(given), len(self.whole)
        index = np.flatnonzero(index) if index.dtype == bool and index.shape == (n,) else index
        if index.ndim != 1 or (index.size and (index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= n)):
            raise SpecError(f"A fold's rows must be positions from 0 to {n - 1}, not {given!r:.80}.")
        return np.searchsorted(self.kept, index[np.isin(index, self.kept)])

    def kfold(self) -> list[Split]:
        """Give the folds. In time order, each is tested on one block and trained on all the blocks before it."""
        if self.options.given:
            return self._given()
        rows, rank = self._units("kfold")
        rank = np.unique(rank, return_inverse=True)[1]
        k, units, ordered = int(self.options.folds), rank.max() + 1, self.options.split == "time"
        needed = k + 1 if ordered else k
        if units < needed:
            what = {"grouped": "groups", "time": "times"}.get(self.options.split, "rows")
            raise SpecError(f"folds={k} needs at least {needed} {what}, but there are {units}. Ask for fewer folds.")
        if ordered:
            block, first = k - (units - 1 - rank) * (k + 1) // units, min(int(units) // 2, int(units) - k, FIRST_WINDOW)
            if units // (k + 1) < first:  # an equal share would be too few to fit
                block = np.where(rank < first, 0, k - (units - 1 - rank) * k // (units - first))
            return [Split(rows[block == i], rows[block < i]) for i in range(1, k + 1)]
        return [Split(rows[rank % k == i]) for i in range(k)]

    def holdout(self) -> list[Split]:
        """Give the one split. `test_size` counts rows, or else groups or times."""
        if self.options.given:
            return self._given()[:1]
        rows, rank = self._units("holdout")
        rank, size = np.unique(rank, return_inverse=True)[1], self.options.test_size
        units = rank.max() + 1
        if (held := int(size if size >= 1 else np.ceil(size * units - 1e-9))) >= units:
            raise SpecError(f"test_size={size} leaves nothing of the {units} rows or groups to train on.")
        spread = ((np.arange(held) + 0.5) * units / held).astype(int)  # evenly through the strata
        return [Split(rows[rank >= units - held if self.options.split == "time" else np.isin(rank, spread)])]
