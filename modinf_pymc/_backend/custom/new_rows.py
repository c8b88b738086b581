"""Build a user's model on its training rows and then new ones, so that codes and shapes keep their meaning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from modinf_pymc._backend.custom.completion import Completion
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._data.table import Table, make_table
from modinf_pymc.errors import DataError, SpecError


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two arrays of log densities are the same."""
    return np.allclose(first, second, rtol=1e-9, atol=1e-12, equal_nan=True)


def _row_terms(graph: CustomGraph, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    return graph.logp(graph.values(u), y)


def keeps_rows(own: CustomGraph, longer: CustomGraph, u: np.ndarray) -> bool:
    """Tell whether a build with further rows has the same parameters, and gives the first rows the same densities."""
    same_names = [x.name for x in own.free] == [x.name for x in longer.free]
    if not same_names or own.coordinate_shapes != longer.coordinate_shapes or not longer.is_aligned:
        return False
    return agree(_row_terms(own, u, own.y), _row_terms(longer, u, longer.y)[:, : len(own.y)])


def _has_room(own: CustomGraph, longer: CustomGraph, latent: Sequence[str]) -> bool:
    """Tell whether two builds have the same variables, of which only the `latent` ones have grown."""
    if [x.name for x in own.free] != [x.name for x in longer.free] or not longer.is_aligned:
        return False
    shapes = zip(own.free, own.coordinate_shapes, longer.coordinate_shapes, strict=True)
    return all(a == b or (x.name in latent and len(a) == len(b) and np.less_equal(a, b).all()) for x, a, b in shapes)


def _keeps_likelihood(own: Completion, longer: Completion, values: np.ndarray) -> bool:
    """With the new rows and their latent variables integrated out, the density must be what it was."""
    totals = [x.joint.log_total(x.known_coordinates(values), x.unknown, x.data, x.method) for x in (own, longer)]
    return np.allclose(totals[0], totals[1], rtol=1e-7, atol=1e-4, equal_nan=True)


def _joined(graph: CustomGraph, table: Table, response: bool, varied: Sequence[str] = ()) -> CustomGraph:
    """Columns that the new rows lack, as they do the response, get the first training value; the `varied` another."""
    training = graph.table
    own, new = training.frame(), table.frame()
    if training.kind == "sequence":
        new = new.set_axis(own.columns, axis=1) if response else new.iloc[:, :0]
    for name in own:
        distinct = own[name].unique()
        # Whether a constant column matters cannot be tried, so it is left for the function to ask for.
        if name not in new and (len(distinct) > 1 or name == graph.column or name in training.scalars):
            new[name] = distinct[int(name in varied)]
    shared = [name for name in own if name in new]
    both = make_table(pd.concat([own[shared], new[shared]], ignore_index=True))
    try:
        other = CustomGraph(graph.spec, replace(both, kind=training.kind, scalars=training.scalars))
        _row_terms(other, other.start[None], other.y)
    except (DataError, IndexError) as error:
        raise DataError(f"The new rows lack a column, or hold a level that the fit has not seen: {error}") from error
    return other


def _check_unneeded(graph: CustomGraph, table: Table, other: CustomGraph, absent: list[str], u: np.ndarray) -> None:
    """Refuse new rows whose distribution depends on a value that had to be filled in."""

    def matter(names: list[str]) -> bool:
        changed = _joined(graph, table, False, names)
        if changed.coordinate_shapes != other.coordinate_shapes:
            return True
        return not np.allclose(_row_terms(changed, u, other.y), _row_terms(other, u, other.y), 1e-12, 0, equal_nan=True)

    if absent and matter(absent):
        needed = [name for name in absent if matter([name])] or absent
        if needed == [graph.column]:
            raise SpecError(
                f"Under {graph.spec!r}, the new rows depend on their own unseen responses, as through a lag or a "
                f"censoring bound. Give them the column {graph.column!r}, or predict only the next row."
            )
        raise DataError(f"The new rows lack the columns {needed}, which {graph.spec!r} needs.")


def with_new_rows(own: Completion, table: Table, values: np.ndarray, *, response: bool) -> Completion:
    """Give the completion of `values` for new rows. `own` is that for the training rows."""
    graph, n = own.graph, len(own.graph.y)
    graph.require_rows("predicting new rows")
    if not graph.is_aligned:
        raise SpecError(
            f"The data of {graph.spec!r} is no table with one row for each value of its response, so new rows cannot "
            "be added to it. Give the data in that form, or leave new_data out."
        )
    other = _joined(graph, table, response)
    weights = np.r_[np.ones(n) if own.weights is None else own.weights, np.zeros(len(table))]
    longer = replace(own, graph=other, rows=n + np.arange(len(table)), weights=weights, y=None)
    is_plain = own.is_plain and graph.coordinate_shapes == other.coordinate_shapes
    is_sound = is_plain or _has_room(graph, other, [x.name for x in own.joint.latent])
    if is_sound:
        given = {*table.columns, *graph.table.scalars}
        if response or not np.ptp(graph.y.astype(float)):
            given.add(str(graph.column))
        u = own.source.coordinates(values[:1]) if is_plain else other.probes[:1]
        _check_unneeded(graph, table, other, [name for name in graph.table.columns if name not in given], u)
    if is_plain:
        is_sound = keeps_rows(graph, other, graph.coordinates(values[:3]))
    elif is_sound:
        is_sound = _keeps_likelihood(
            replace(own, weights=weights[:n], afresh=False), replace(longer, afresh=False), values[:1]
        )
    if not is_sound:
        raise SpecError(
            f"{graph.spec!r} builds another model when rows are added: it computes something from its data, such "
            "as a mean or the number of levels, and the fit does not hold for that. "
            "Compute such constants once, outside the function."
        )
    return longer
