"""Find the columns that a `CustomModel` reads, by building it without them."""

from collections.abc import Sequence

import numpy as np

from modinf_pymc._backend.custom.call import widest_subset
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.ready import ready_model
from modinf_pymc._data.table import Table, gaps, make_table
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, ModinfError, SpecError


def without(table: Table, names: Sequence[str]) -> Table:
    """Leave some columns out."""
    columns = {name: values for name, values in table.columns.items() if name not in names}
    scalars = {name: value for name, value in table.scalars.items() if name not in names}
    return Table(columns, table.labels, table.kind, scalars)


def _is_same(first: CustomGraph, second: CustomGraph) -> bool:
    if first.layout.names != second.layout.names or not np.array_equal(first.start, second.start, equal_nan=True):
        return False
    return all(np.allclose(first.log_joint(u), second.log_joint(u), 1e-12, 0, equal_nan=True) for u in first.probes)


def unread_columns(graph: CustomGraph, table: Table, names: Sequence[str]) -> list[str]:
    """Give those of `names` without which the function builds the same model as `graph`, which it built on `table`.

    That it builds some model is not enough: it may take every column as a predictor, or have a default for one.
    """

    def are_unread(some: list[str]) -> bool:
        try:
            return len(some) < len(table.columns or table.scalars) and _is_same(
                graph, CustomGraph(graph.spec, without(table, some))
            )
        except ModinfError:
            return False

    return widest_subset(names, are_unread)


def _builds_without(spec: CustomModel, table: Table, name: str) -> bool:
    try:
        CustomGraph(spec, without(table, [name]))
    except (DataError, SpecError):
        return False
    return True


def needed_columns(spec: CustomModel, table: Table) -> Table:
    """Leave out the columns that have gaps and that the function does not read, so that no row is lost to them."""
    found = gaps(table)
    if ready := ready_model(spec):
        return without(table, [name for name in found if not ready.takes([name]) and table.kind != "sequence"])
    if not found or len(table.columns) == 1:
        return table
    complete = table.take(np.flatnonzero(~np.any(list(found.values()), axis=0)))
    try:
        unread = unread_columns(CustomGraph(spec, complete), complete, list(found))
    except (DataError, SpecError):  # too few rows are complete to give a model to compare with
        unread = [name for name in found if _builds_without(spec, complete if len(complete) else table, name)]
    return make_table(table, [name for name in table.columns if name not in unread])
