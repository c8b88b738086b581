"""The names that a claim may read, and the names under which it may give parameters."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.design import Design
from modinf_pymc._data.table import Table
from modinf_pymc._memory import require_memory

MAX_EFFECT_CELLS = 10_000_000


def _main_matrix(bound: BoundModel) -> np.ndarray | None:
    main = next(iter(bound.plan.predictors), None)
    return None if main is None else bound.spec_design.rows.get("matrix", main)


def columns(bound: BoundModel) -> dict[str, np.ndarray]:
    """Give the columns by name, with the response also as ``x`` and ``y`` unless a column has that name."""
    found = {name: np.asarray(values) for name, values in bound.table.columns.items()}
    column = bound.response_column
    response = bound.response()[0] if column is None else found[column]
    if bound.labels is None:
        response = bound.response()[0]
        whole = bound.discrete and np.isfinite(response).all() and not (response % 1).any()
        response = response.astype(np.int64 if whole else float)
    return {"x": response, "y": response} | found | ({column: response} if column and response.ndim == 1 else {})


def repeated_rows(bound: BoundModel) -> np.ndarray:
    """Give each row's position as many times as the row counts."""
    return np.repeat(np.arange(len(bound.table)), bound.counts.astype(int))


def _known_names(design: Design, rows: np.ndarray) -> dict[str, Any]:
    known = design.guesses.known
    names: dict[str, Any] = {key: np.asarray(value, float)[()] for key, value in known.items() if np.ndim(value) == 0}
    names |= {key: np.float64(value) for key, value in design.layout.fixed.items()}
    if "n" in known:
        names["n_trials"] = known["n"][rows] if np.ndim(known["n"]) else int(known["n"])
    if design.encoder.labels is not None and design.rows.y is not None:
        names["counts"] = np.bincount(design.rows.y[rows].astype(int), minlength=len(design.encoder.labels))
    return names


def _effects_matrix(design: Design, rows: np.ndarray) -> np.ndarray | None:
    """Give the design matrix of the group effects, with columns in the order of their names, unless it is huge."""
    groupings = design.encoder.groupings
    if not 0 < len(rows) * sum(len(item.levels) * len(item.matrix.names) for item in groupings) <= MAX_EFFECT_CELLS:
        return None
    blocks = []
    for number, item in enumerate(groupings):
        member = design.rows.get("level", number)[rows, None] == np.arange(len(item.levels))
        blocks += [member * column[:, None] for column in design.rows.get("group matrix", number)[rows].T]
    return np.hstack(blocks)


def data_names(bound: BoundModel) -> dict[str, Any]:
    """Give what every claim may read. Weighted rows are written out."""
    require_memory(8 * bound.n_obs * (len(bound.table.columns) + 2), "Writing out the rows", "Use smaller weights.")
    rows = repeated_rows(bound)
    names = _known_names(bound.spec_design, rows) if bound.plan.parameters else {}
    if (matrix := _main_matrix(bound)) is not None:
        names["X"] = matrix[rows]
    if bound.plan.has_groups and (matrix := _effects_matrix(bound.spec_design, rows)) is not None:
        names["Z"] = matrix
    names |= {name: values[rows] for name, values in columns(bound).items()}
    if bound.plan.weights:
        names[bound.plan.weights] = np.ones(len(rows))
    return names | {"n": bound.n_obs, "data": names.get("data", LazyFrame(bound.table, rows))}


class LazyFrame:
    """The rows as a pandas frame, made only for a claim that reads them."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        self._table, self._rows = table, rows

    def copy(self) -> Any:
        """Make the frame."""
        return self._table.take(self._rows).frame()


def new_names(extended: BoundModel) -> dict[str, Any]:
    """Give the last row's values, each under its name and ``_new``."""
    names = {f"{name}_new": values[-1] for name, values in columns(extended).items()}
    if (matrix := _main_matrix(extended)) is not None:
        names["X_new"] = matrix[-1]
    return names


def vectors(bound: BoundModel) -> dict[str, list[int]]:
    """Give the names that stand for several numbers, each with their positions."""
    index = {name: i for i, name in enumerate(bound.names)}
    found = {key: [index[name] for name in item.names] for key, item in bound.variables.items() if item.coords}
    if bound.plan.predictors and not bound.mixture:
        main = next(iter(bound.plan.predictors))
        found["coef"] = [index[name] for name in bound.layout.slots[0][main] if name in index]
    for item in bound.plan.parameters:
        if item.entry is not None and item.name in index:  # such as mu[a] and mu[b]
            found.setdefault(item.stem, []).append(index[item.name])
    found.setdefault("effects", [index[name] for name in bound.layout.latent_names if name in index])
    return {key: places for key, places in found.items() if places and key not in index}


def derived(bound: BoundModel) -> dict[int, tuple[int, float]]:
    """By the position of each number that is a power of another, as sigma is of tau, give that one's and the power."""
    found = bound.layout.derived
    return {bound.names.index(name): (bound.names.index(source), power) for name, (source, power) in found.items()}


def simplexes(bound: BoundModel) -> list[list[int]]:
    """Give the positions of each set of shares that add up to 1."""
    items = bound.layout.free.values()
    return [[bound.names.index(name) for name in item.entries] for item in items if item.support == "simplex"]


def sources(bound: BoundModel, places: Iterable[int]) -> set[int]:
    """Give the same positions, with each derived number replaced by the one that it follows from."""
    powers = derived(bound)
    return {powers[i][0] if i in powers else i for i in places}


def unclaimed(bound: BoundModel, places: Iterable[int]) -> tuple[str, ...]:
    """Name the free numbers that a claim about those at `places` says nothing of."""
    covered = sources(bound, places)
    return tuple(bound.names[i] for i in bound.layout.primary if i not in covered)


def parameter_names(bound: BoundModel, values: np.ndarray, taken: Mapping[str, Any]) -> dict[str, Any]:
    """Give parameter values by name. ``params`` holds them all, even one whose name a column has `taken`."""
    every = dict(zip(bound.names, values, strict=True)) | {key: values[own] for key, own in vectors(bound).items()}
    own = {name: value for name, value in every.items() if name not in taken}
    return own | {f"params[{name}]": value for name, value in every.items()} | {"params": every}


def shown_point(bound: BoundModel, values: np.ndarray, taken: Mapping[str, Any]) -> dict[str, Any]:
    """Give parameter values for a counterexample."""
    every = dict(zip(bound.names, map(float, values), strict=True))
    return {"params": every} if every.keys() & taken.keys() else every
