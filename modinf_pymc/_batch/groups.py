"""Split a table's rows into groups by their keys."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import child_seed
from modinf_pymc._data.table import Table, make_table, show
from modinf_pymc._results.base import listed, plural
from modinf_pymc.errors import SpecError


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups in the order of their keys. Group i has the rows ``order[edges[i]:edges[i + 1]]``."""

    keys: pd.DataFrame
    order: np.ndarray
    edges: np.ndarray
    keyless: np.ndarray  # the rows with an empty key, which are in no group

    def __len__(self) -> int:
        return len(self.edges) - 1

    def rows(self, span: range) -> np.ndarray:
        """Give the positions of some neighbouring groups' rows."""
        return self.order[self.edges[span.start] : self.edges[span.stop]]

    def batch(self, table: Table, span: range, seed: int) -> "Batch":
        """Cut some neighbouring groups out of `table`."""
        columns = [self.keys[name].iloc[span.start : span.stop].tolist() for name in self.keys]
        keys = [tuple(_key_text(column[i]) for column in columns) for i in range(len(span))]
        edges = self.edges[span.start : span.stop + 1]
        return Batch(table.take(self.rows(span)), edges - edges[0], keys, seed)

    def group(self, table: Table, i: int) -> Table:
        """Give one group's rows."""
        return _on_their_own(table.take(self.rows(range(i, i + 1))))

    def tables(self, table: Table) -> Iterator[Table]:
        """Yield each group's rows."""
        return (self.group(table, i) for i in range(len(self)))

    def spans(self, most_groups: int, most_rows: int) -> Iterator[range]:
        """Cut the groups into runs of a limited size."""
        start = 0
        while start < len(self):
            fitting = int(np.searchsorted(self.edges, self.edges[start] + most_rows, "right")) - 1
            stop = max(start + 1, min(start + most_groups, fitting))
            yield range(start, stop)
            start = stop

    def keyed(self, owners: Sequence[int] | np.ndarray, body: pd.DataFrame) -> pd.DataFrame:
        """Put the keys of each row's group ahead of it. The owner -1 has empty keys."""
        keys = self.keys
        if -1 in owners:  # NumPy's integers and booleans cannot be empty, and floats would round long keys
            keys = keys.apply(lambda column: column.convert_dtypes() if column.dtype.kind in "biu" else column)
        return pd.concat([keys.reindex(owners).reset_index(drop=True), body], axis=1)

    def name(self, i: int) -> str:
        """Name a group in a message."""
        return ", ".join(f"{name}={_shown(self.keys[name].iloc[i])}" for name in self.keys) or "the data"

    def keyless_note(self, table: Table) -> str:
        """Say which rows have an empty key."""
        rows = [show(label) for label in table.labels[self.keyless[:10]]]
        if len(self.keyless) > 10:
            rows.append(f"{len(self.keyless) - 10:,} more")
        return (
            f"Left out {plural(len(self.keyless), 'row')} with an empty group key "
            f"({' or '.join(map(repr, self.keys))}): row {listed(rows, 11)}."
        )


@dataclass(frozen=True, eq=False)
class Batch:
    """Some groups with their rows, and nothing else: all that a worker needs."""

    table: Table
    edges: np.ndarray
    keys: list[tuple[str, ...]]
    seed: int

    def __len__(self) -> int:
        return len(self.keys)

    def positions(self, i: int) -> np.ndarray:
        """Give the positions of a group's rows."""
        return np.arange(self.edges[i], self.edges[i + 1])

    def group(self, i: int) -> Table:
        """Give a group's rows."""
        return _on_their_own(self.table.take(self.positions(i)))

    def group_seed(self, i: int) -> int:
        """Give a group's seed, which depends on its key and on no other group."""
        return child_seed(self.seed, *self.keys[i])


def _on_their_own(table: Table) -> Table:
    """Give columns the types that these rows alone would have: a word in another group does not make them text."""
    mixed = {name: own for name, own in table.columns.items() if own.dtype == object and not own.dtype.metadata}
    return replace(table, columns={**table.columns, **make_table(mixed).columns}) if mixed else table


def _shown(key: Any) -> str:
    return str(key) if isinstance(key, pd.Period | pd.Timestamp) else show(key)


def _key_text(value: Any) -> str:
    """Write a key for its seed. One gap turns a column of integers into floats, so 7.0 is written as 7."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def key_names(by: Any, reserved: Collection[str]) -> list[str]:
    """Check the names of the key columns."""
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise SpecError(f"by must be a column's name or a list of them, not {by!r}.")
    for name in names:
        if names.count(name) > 1:
            raise SpecError(f"by names the column {name!r} twice.")
        if name in reserved:
            raise SpecError(f"The results have their own column {name!r}, so it cannot be a group key. Rename it.")
    return list(names)


def split(keys: pd.DataFrame) -> Groups:
    """Group rows by their values in `keys`. Without columns, all rows are one group."""
    empty, codes = np.zeros(len(keys), bool), np.zeros(len(keys), np.int64)
    for _, column in keys.items():
        try:
            own, values = pd.factorize(column, sort=True)
        except TypeError:
            own, values = pd.factorize(column)
        blank = [isinstance(value, str) and not value.strip() for value in values]
        empty |= np.array([*blank, True])[own]
        codes = pd.factorize(codes * (len(values) + 1) + own + 1, sort=True)[0]
    kept = np.flatnonzero(~empty)
    order = kept[np.argsort(codes[kept], kind="stable")]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    first = keys.iloc[order[starts]].reset_index(drop=True)
    return Groups(first, order, np.append(starts, len(order)), np.flatnonzero(empty))
