"""The rows that shared priors are learnt from, in pieces that each fit a worker."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from modinf_pymc._batch.groups.fits import Failure, attempt
from modinf_pymc._batch.groups.keys import Groups, on_their_own, runs
from modinf_pymc._batch.series.series import origins_among
from modinf_pymc._batch.series.times import read_times
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.design import make_design
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc.errors import DataError

PIECE_GROUPS, PIECE_ROWS = 2000, 100_000
MOST_LEVELS = 1000  # of a column whose every value a sample keeps
CUTOFFS_AN_ORIGIN = 2


class Rows(NamedTuple):
    """Some whole groups. `codes` tells each row's group, and never falls."""

    table: Table
    codes: np.ndarray

    def take(self, index: np.ndarray) -> "Rows":
        """Give the rows at these positions."""
        return Rows(on_their_own(self.table.take(index)), self.codes[index])

    def usable(self, model: Model, missing: str) -> "Rows":
        """Leave out the groups whose rows the model cannot read. They fail on their own, with the reason."""
        waiting, kept = [np.unique(self.codes)], []
        while waiting:
            rows = self.take(np.flatnonzero(np.isin(self.codes, codes := waiting.pop())))
            if not isinstance(attempt(make_design, model, rows.table, missing), Failure):
                kept += codes.tolist()
            elif len(codes) > 1:
                waiting += np.array_split(codes, 2)
        return self.take(np.flatnonzero(np.isin(self.codes, kept)))


def _times(table: Table, groups: Groups, time: str) -> np.ndarray:
    """Give each row's time, which is NaN throughout a group whose times cannot be read."""
    if not isinstance(whole := attempt(read_times, on_their_own(table), time), Failure):
        return whole.values
    found = np.full(len(table), np.nan)
    for i, rows in enumerate(groups.tables(table)):
        if not isinstance(own := attempt(read_times, rows, time), Failure):
            found[groups.rows(range(i, i + 1))] = own.values
    return found


def _thinned(table: Table, stride: int) -> pd.DataFrame:
    """Keep one row in every `stride` at random, and one with each level."""
    is_kept = np.random.default_rng(0).random(len(table)) < 1 / stride
    for column in table.columns.values():
        if len(first := np.unique(pd.factorize(column)[0], return_index=True)[1]) <= MOST_LEVELS:
            is_kept[first] = True
    return table.take(np.flatnonzero(is_kept)).frame()


@dataclass(frozen=True, eq=False)
class History:
    """`shards` gives tables of whole groups. With a `cutoff`, only the rows whose `time` lies before it count."""

    shards: Callable[[], Iterable[tuple[Table, Groups]]]
    missing: str
    time: str | None = None
    cutoff: float | None = None
    _read_times: dict[int, np.ndarray] = field(default_factory=dict)  # those of the last shard

    def before(self, cutoff: float) -> "History":
        """Keep the rows before a time."""
        return replace(self, cutoff=cutoff)

    def _times_of(self, number: int, table: Table, groups: Groups) -> np.ndarray:
        if number not in self._read_times:
            self._read_times.clear()
            self._read_times[number] = _times(table, groups, str(self.time))
        return self._read_times[number]

    def pieces(self, model: Model) -> Iterator[Rows]:
        """Yield the columns that a model reads. The cuts depend on these rows alone, and never on the workers."""
        for number, (table, groups) in enumerate(self.shards()):
            index, codes = groups.order, np.repeat(np.arange(len(groups)), np.diff(groups.edges))
            if self.cutoff is not None:
                is_earlier = self._times_of(number, table, groups)[index] < self.cutoff
                index, codes = index[is_earlier], codes[is_earlier]
            edges = np.append(np.flatnonzero(np.diff(codes, prepend=-1)), len(codes))
            columns = make_table(table, plan_of(model).columns)
            for span in runs(edges, PIECE_GROUPS, PIECE_ROWS):
                own = slice(edges[span.start], edges[span.stop])
                yield Rows(columns.take(index[own]), pd.factorize(codes[own])[0])

    def fingerprint(self, model: Model) -> str:
        """Give a digest of the rows."""
        digests = [
            rows.table.fingerprint().encode() + hashlib.sha256(rows.codes).digest() for rows in self.pieces(model)
        ]
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def sample(self, model: Model) -> tuple[Table, Rows, int]:
        """Give rows to learn the transforms and levels from, the first usable piece, and the number of those.

        The rows are all of a single piece, and otherwise about as many, drawn from every piece.
        """
        stride, frames, first = sum(1 for _ in self.pieces(model)), [], None
        for rows in self.pieces(model):
            if len((rows := rows.usable(model, self.missing)).codes):
                first = first or rows
                frames.append(_thinned(rows.table, stride))
        if first is None:
            for rows in self.pieces(model):
                make_design(model, rows.table, self.missing)  # this raises, with the cause
            raise DataError("There are no rows to learn the shared priors from.")
        return first.table if stride == 1 else with_spellings(make_table(pd.concat(frames))), first, len(frames)

    def cutoffs(self, horizon: int, origins: int) -> list[float]:
        """Give the times before which a backtest's priors are learnt: all its origins, unless those are many.

        Then they are the commonest origins, and others at even distances from the first.
        """
        counts = Counter[float]()
        for number, (table, groups) in enumerate(self.shards()):
            for own in np.split(self._times_of(number, table, groups)[groups.order], groups.edges[1:-1]):
                distinct = np.unique(own[~np.isnan(own)])
                counts.update(distinct[origins_among(distinct, horizon, origins)].tolist())
        every = sorted(counts)
        if len(every) <= CUTOFFS_AN_ORIGIN * origins:
            return every
        spread = [every[i * len(every) // origins] for i in range(origins)]
        return sorted({*spread, *sorted(every, key=lambda time: -counts[time])[:origins]})
