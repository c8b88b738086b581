"""A ready `pm.Model` as a function of its data. Given values go into its `pm.Data` and observed variables by name."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
from pytensor.graph import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.copying import Snapshot
from modinf_pymc._data.table import Table, make_table, table_or_arrays
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel, is_pymc_model, title_of
from modinf_pymc.errors import DataError, SpecError


def _as_numbers(name: str, values: Any, ndim: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        array = make_table({name: values}).numbers(name)
    if array.ndim == 1 and (ndim == 2 or (ndim == 0 and not np.ptp(array))):
        array = array[:, None] if ndim else array[0]
    if array.ndim != ndim:
        raise DataError(f"The model's {name!r} has {ndim} axes, but its new values have the shape {array.shape}.")
    return array


def as_columns(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Split each matrix X into the columns X[0], X[1] and so on."""
    columns: dict[str, Any] = {}
    for name, values in arrays.items():
        is_matrix = np.ndim(values) == 2
        columns |= {f"{name}[{j}]": own for j, own in enumerate(np.asarray(values).T)} if is_matrix else {name: values}
    return columns


@dataclass(frozen=True, eq=False)
class ReadyModel:
    """It keeps the data that the model had when it was first seen, whatever the user sets later."""

    snapshot: Snapshot

    @property
    def __name__(self) -> str:
        return title_of(self.snapshot.model)

    def _holder(self, observed: Array) -> Array:
        """Give the `pm.Data` that an observed variable's values are in, or else that variable."""
        model = self.snapshot.model
        data = model.rvs_to_values[observed]
        data = data.owner.inputs[0] if has_op(data, "Cast") else data
        return data if data in model.data_vars and data in self.snapshot.shared else observed

    @cached_property
    def _observed(self) -> list[Array]:
        return [own for own in self.snapshot.variables if own in self.snapshot.model.observed_RVs]

    @cached_property
    def _holders(self) -> dict[str, Array]:
        """By each name that data may have, the variable that it goes into."""
        data = {own.name: own for own in self.snapshot.model.data_vars if own in self.snapshot.shared}
        return {own.name: self._holder(own) for own in self._observed} | data

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """All the data that can be replaced, by name."""
        snapshot, holders = self.snapshot, dict.fromkeys(self._holders.values())
        with working_on_graphs():
            return {x.name: snapshot.shared[x] if x in snapshot.shared else snapshot.values_of(x) for x in holders}

    def _column_names(self, name: str) -> list[str]:
        own = self.arrays[self._holders[name].name]
        return [f"{name}[{j}]" for j in range(own.shape[1])] if own.ndim == 2 else []

    def takes(self, names: Any) -> list[str]:
        """Keep the names that the model has a place for."""
        known = {own for name in self._holders for own in (name, *self._column_names(name))}
        return [name for name in names if name in known]

    def under_own_names(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give the values that the model takes by the names in `arrays`, with the columns of matrices joined."""
        found = {}
        for name, holder in self._holders.items():
            columns = self._column_names(name)
            if name in given:
                found[holder.name] = given[name]
            elif columns and all(own in given for own in columns):
                found[holder.name] = np.column_stack([_as_numbers(own, given[own], 1) for own in columns])
            elif any(own in given for own in columns):
                raise DataError(f"The matrix {name!r} needs all of the columns {columns}.")
        return found

    def _has_fixed_rows(self, length: int) -> bool:
        """Tell whether the graph holds an array with a number for each row, outside any `pm.Data`."""
        constants = [x for x in graph_inputs(self.snapshot.variables) if isinstance(x, Constant)]
        return any(length in np.shape(x.data) and np.ptp(np.asarray(x.data, float)) > 0 for x in constants)

    def _fixed_rows(self) -> SpecError:
        return SpecError(
            f"{self.__name__} holds arrays with a number for each row outside pm.Data, so it cannot take other rows. "
            "Put each predictor in a pm.Data that has the name of its column, or use CustomModel(build)."
        )

    def _check_lengths(self, new: Mapping[str, np.ndarray]) -> None:
        changed = {
            len(self.arrays[name]) for name, own in new.items() if own.ndim and len(own) != len(self.arrays[name])
        }
        if left := [name for name, own in self.arrays.items() if name not in new and own.ndim and len(own) in changed]:
            raise DataError(f"The number of rows has changed, so {self.__name__} needs new values for {left} too.")
        if any(map(self._has_fixed_rows, changed)):
            raise self._fixed_rows()

    def _new_lengths(self, new: Mapping[str, np.ndarray]) -> Iterator[tuple[str, int]]:
        for name, holder in self._holders.items():
            if holder.name in new:
                dims = self.snapshot.model.named_vars_to_dims.get(name) or ()
                sizes = zip(dims, new[holder.name].shape, self.arrays[holder.name].shape, strict=False)
                yield from ((dim, size) for dim, size, old in sizes if dim and size != old)

    def with_data(self, given: Mapping[str, Any]) -> "ReadyModel":
        """Put values in their places."""
        new = {
            name: _as_numbers(name, own, self.arrays[name].ndim) for name, own in self.under_own_names(given).items()
        }
        self._check_lengths(new)
        snapshot = self.snapshot.resized(dict(self._new_lengths(new)))
        values = {self._holders[name]: own for name, own in new.items()}
        shared = {x: own for x, own in values.items() if x in snapshot.shared}
        observed = {x: own for x, own in values.items() if x not in shared}
        return ReadyModel(
            replace(snapshot, shared={**snapshot.shared, **shared}, observed={**snapshot.observed, **observed})
        )

    def __call__(self, data: Mapping[str, Any]) -> Any:
        return self.with_data(data).snapshot.build()

    def holding(self, table: Table) -> "ReadyModel":
        """Put a user's data in. Refuse it if the model would in part go on with its own."""
        given = {**table.columns, **table.scalars}
        if table.kind == "sequence" and len(self._observed) == 1:
            given = {self._observed[0].name: next(iter(given.values()))}
        other, named = self.with_data(given), self.under_own_names(given)
        if not (unused := [name for name in given if name not in self.takes(given)]):
            return other
        for name in (self._holder(own).name for own in self._observed):
            values = self.arrays[name]
            if name not in named and not any(np.array_equal(values, given[own]) for own in unused):
                raise DataError(
                    f"The data has no column {name!r} for {self.__name__}, and none with the values that it observes. "
                    f"Data goes into the model by name: {list(self.arrays)}. Leave it out to use the model's own."
                )
            if values.ndim and self._has_fixed_rows(len(values)) and not np.array_equal(values, other.arrays[name]):
                raise self._fixed_rows()
        return other

    def table(self, response: Any, given: Table | None) -> Table:
        """Give the data with one entry for each row of the response, or all the arrays if it has no such rows."""
        scored = [own for own in self._observed if response is None or own.name in response]
        shapes = {self.arrays[self._holder(own).name].shape for own in scored}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            return Table({}, pd.RangeIndex(0 if given is None else len(given)), "arrays", self.arrays)
        rows = {name: own for name, own in self.arrays.items() if own.shape[:1] == shape and own.ndim <= 2}
        table = make_table(as_columns(rows))
        if given is not None and len(given) == len(table) and not given.labels.equals(table.labels):
            return replace(table, labels=given.labels)
        (dim,) = self.snapshot.model.named_vars_to_dims.get(scored[0].name) or ("",)
        labels = self.snapshot.coords.get(dim)
        return table if labels is None else replace(table, labels=pd.Index(labels))

    def new_rows(self, data: Any, columns: Any) -> Any:
        """Give rows to predict under the names of the training `columns`."""
        table = table_or_arrays(data)
        given = self.under_own_names({**table.columns, **table.scalars})
        is_matrix = {name: self.arrays[name].ndim == 2 for name in given}
        rows = as_columns({name: _as_numbers(name, x, 2) if is_matrix[name] else x for name, x in given.items()})
        if others := [name for name in rows if name not in columns]:
            raise DataError(f"{others} has no value for each row, so new rows cannot change it. Fit the model again.")
        if not rows:
            return data
        return make_table(rows) if table.kind == "arrays" else replace(make_table(rows), labels=table.labels)

    def digest(self) -> str:
        """Give a digest of the graph and its numbers, which is the same in every process."""
        snapshot = self.snapshot
        inputs = [x for x in graph_inputs(snapshot.variables) if not isinstance(x.type, RandomType)]
        numbers = [np.asarray(snapshot.shared.get(x, getattr(x, "data", None))).tolist() for x in inputs]
        lines = pytensor.dprint(list(snapshot.variables), file="str").splitlines()
        options = [(x.name, getattr(own, "name", None)) for x, own in snapshot.model.rvs_to_transforms.items()]
        described = [[line for line in lines if "RNG(" not in line], numbers, options, snapshot.coords]
        described.append({name: own.tolist() for name, own in self.arrays.items()})
        return hashlib.sha256(repr(described).encode()).hexdigest()


def ready_model(spec: CustomModel) -> ReadyModel | None:
    """Give a spec's ready model as it is now, or None if it has a function instead."""
    if is_pymc_model(spec.build):
        return ReadyModel(Snapshot.of(spec.build))
    return spec.build if isinstance(spec.build, ReadyModel) else None
