"""Split a table's rows into groups by their keys."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import child_seed
from modinf_pymc._data.labels import plain_label, plain_labels
from modinf_pymc._data.table import Table, make_table, refuse_lookalikes, show
from modinf_pymc._diagnostics import Diagnostic, diagnostic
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

    def select(self, numbers: Sequence[int]) -> "Groups":
        """Keep some of the groups."""
        index = np.asarray(numbers, int)
        order = np.concatenate([self.order[:0], *(self.rows(range(i, i + 1)) for i in index)])
        edges = np.append(0, np.cumsum(np.diff(self.edges)[index]))
        return Groups(self.keys.iloc[index].reset_index(drop=True), order, edges, self.keyless[:0])

    def batch(self, table: Table, span: range, seed: int) -> "Batch":
        """Cut some neighbouring groups out of `table`."""
        keys = key_texts(self.keys.iloc[span.start : span.stop])
        edges = self.edges[span.start : span.stop + 1]
        return Batch(table.take(self.rows(span)), edges - edges[0], keys, seed)

    def group(self, table: Table, i: int) -> Table:
        """Give one group's rows."""
        return on_their_own(table.take(self.rows(range(i, i + 1))))

    def tables(self, table: Table) -> Iterator[Table]:
        """Yield each group's rows."""
        return (self.group(table, i) for i in range(len(self)))

    def spans(self, most_groups: int, most_rows: int) -> Iterator[range]:
        """Cut the groups into runs of a limited size."""
        return runs(self.edges, most_groups, most_rows)

    def keyed(self, owners: Sequence[int] | np.ndarray, body: pd.DataFrame) -> pd.DataFrame:
        """Put the keys of each row's group ahead of it. The owner -1 has empty keys."""
        return keyed(self.keys, owners, body)

    def name(self, i: int) -> str:
        """Name a group in a message."""
        return group_name(self.keys, i)

    def keyless_note(self, table: Table) -> Diagnostic:
        """Say which rows have an empty key."""
        return keyless_note(list(self.keys), table.labels[self.keyless[:10]], len(self.keyless))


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
        return on_their_own(self.table.take(self.positions(i)))

    def alone(self, i: int) -> "Batch":
        """Give a batch of one group."""
        return replace(
            self,
            table=self.table.take(self.positions(i)),
            edges=self.edges[i : i + 2] - self.edges[i],
            keys=[self.keys[i]],
        )

    def group_seed(self, i: int) -> int:
        """Give a group's seed, which depends on its key and on no other group."""
        return child_seed(self.seed, *self.keys[i])


def on_their_own(table: Table) -> Table:
    """Give columns the types that these rows alone would have: a word in another group does not make them text."""
    mixed = {name: own for name, own in table.columns.items() if own.dtype == object and not own.dtype.metadata}
    return replace(table, columns={**table.columns, **make_table(mixed).columns}) if mixed else table


def runs(edges: np.ndarray, most_groups: int, most_rows: int) -> Iterator[range]:
    """Cut groups into runs of a limited size, given where each one's rows start and end."""
    start = 0
    while start < len(edges) - 1:
        fitting = int(np.searchsorted(edges, edges[start] + most_rows, "right")) - 1
        stop = max(start + 1, min(start + most_groups, fitting))
        yield range(start, stop)
        start = stop


def keyed(keys: pd.DataFrame, owners: Sequence[int] | np.ndarray, body: pd.DataFrame) -> pd.DataFrame:
    """Put the keys of each row's group ahead of it. The owner -1 has empty keys."""
    if -1 in owners:  # NumPy's integers and booleans cannot be empty, and floats would round long keys
        keys = keys.apply(lambda column: column.convert_dtypes() if column.dtype.kind in "biu" else column)
    return pd.concat([keys.reindex(owners).reset_index(drop=True), body], axis=1)


def group_name(keys: pd.DataFrame, i: int) -> str:
    """Name the group of one row of keys in a message."""
    return ", ".join(f"{name}={_shown(keys[name].iloc[i])}" for name in keys) or "the data"


def keyless_note(by: Sequence[str], labels: Sequence[Any], count: int) -> Diagnostic:
    """Say which rows have an empty key, given the labels of the first ten."""
    rows = [show(label) for label in labels[:10]]
    if count > 10:
        rows.append(f"{count - 10:,} more")
    names = " or ".join(map(repr, by))
    return diagnostic("empty_keys", count=count, columns=names, rows=rows)


def _shown(key: Any) -> str:
    return str(key) if isinstance(key, pd.Period | pd.Timestamp) else show(key)


def _key_text(value: Any) -> str:
    """Write a key for its seed. One gap turns a column of integers into floats, so 7.0 is written as 7."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else plain_label(str(value))


def key_texts(keys: pd.DataFrame) -> list[tuple[str, ...]]:
    """Write each row of keys as text, by which a group is known in every table."""
    columns = [column.tolist() for _, column in keys.items()]
    return [tuple(_key_text(column[i]) for column in columns) for i in range(len(keys))]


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
    keys = keys.copy(deep=False)
    for name in list(keys):
        keys[name] = column = plain_labels(keys[name])
        refuse_lookalikes(keys.attrs.get("lookalikes", {}), name, column)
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
