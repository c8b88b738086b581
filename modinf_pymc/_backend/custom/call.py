"""Call a `CustomModel`'s function, and keep PyMC from changing the data or ignoring a bound on the way."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from modinf_pymc._backend.custom.copying import Snapshot, evaluated
from modinf_pymc._backend.custom.ready import ReadyModel
from modinf_pymc._data.table import Table
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, ModinfError, SpecError

ROUNDING = 1e-12  # the relative distance from a whole number that arithmetic explains: 0.29 * 100 is 28.999999999999996


@dataclass(frozen=True, eq=False)
class Built:
    """A user's model, with the free variables whose transforms the user chose. Those may not match the priors."""

    model: Any
    own_transforms: list[Array]

    @cached_property
    def initial(self) -> dict[Array, np.ndarray]:
        """Each free variable's coordinates at PyMC's initial point."""
        point = self.model.initial_point(random_seed=0)
        return {x: np.asarray(point[self.model.rvs_to_values[x].name]) for x in self.model.free_RVs}


def is_discrete(variable: Array) -> bool:
    """Tell whether a variable holds whole numbers."""
    return variable.dtype.startswith(("int", "uint", "bool"))


def observed_values(model: Any) -> list[np.ndarray]:
    """Give the values of each of a model's observed variables."""
    return [evaluated(model.rvs_to_values[variable]) for variable in model.observed_RVs]


def widest_subset(names: Sequence[str], works: Callable[[list[str]], bool], taken: Sequence[str] = ()) -> list[str]:
    """Add to `taken` as many `names` as `works` accepts together. Halving keeps the tries few where most will do."""
    if not names or works([*taken, *names]):
        return [*taken, *names]
    if len(names) == 1:
        return list(taken)
    half = len(names) // 2
    return widest_subset(names[half:], works, widest_subset(names[:half], works, taken))


def _as_given(table: Table) -> Any:
    """Give rows in the kind of container that the user's data came in."""
    if table.kind == "sequence":
        return np.array(next(iter(table.columns.values())))
    if table.kind in ("dict", "arrays"):
        return {name: np.array(values) for name, values in table.columns.items()} | copy.deepcopy(dict(table.scalars))
    return table.frame().reset_index(drop=True)


def _whole(observed: Any, name: str, table: Table) -> Any:
    """Round a discrete variable's observed values, which PyMC would truncate, and refuse true fractions."""
    values = np.asarray(evaluated(observed), float)
    error = np.abs(values - values.round())
    fractional = error > ROUNDING * np.maximum(np.abs(values), 1)
    if fractional.any():
        labels = table.labels if values.shape == (len(table),) else pd.RangeIndex(values.size)
        Table({name: values.ravel()}, labels).refuse(name, fractional, "the observed variable takes whole numbers")
    if not (error > 0).any():
        return observed
    return observed.round() if hasattr(observed, "round") else values.round()


@contextmanager
def _watching_variables(table: Table) -> Iterator[list[Array]]:
    """Correct the options of each variable that this thread adds to a model. Yield those with transforms of their own.

    A finished model keeps no trace of what PyMC truncated, so this wraps `pm.Model.register_rv` during a build.
    """
    register = pm.Model.register_rv
    thread = threading.get_ident()
    own_transforms: list[Array] = []

    def corrected(model: Any, variable: Array, name: str, **options: Any) -> Array:
        if threading.get_ident() != thread:
            return register(model, variable, name, **options)
        # Every row is fitted, so none stands for others as in a minibatch.
        options.pop("total_size", None)
        if options.get("observed") is not None and is_discrete(variable):
            options["observed"] = _whole(options["observed"], name, table)
        keys = ("transform", "default_transform")
        if any(hasattr(options.get(key), "forward") for key in keys):
            own_transforms.append(variable)
        else:
            # Under flat priors only the transform keeps a parameter within its bounds, so it cannot be switched off.
            options = {key: value for key, value in options.items() if key not in keys}
        return register(model, variable, name, **options)

    pm.Model.register_rv = corrected
    try:
        yield own_transforms
    finally:
        pm.Model.register_rv = register


def _refuse_foreign_variables(spec: CustomModel, model: Any) -> None:
    """Refuse a mean or a spread that reads a random variable which is not the model's own."""
    for variable in model.basic_RVs:
        if not isinstance(variable.owner.op, RandomVariable):  # a mixture or a censored variable holds others
            continue
        read = ancestors(variable.owner.op.dist_params(variable.owner), blockers=model.basic_RVs)
        if any(x.owner and isinstance(x.owner.op, RandomVariable) and x not in model.basic_RVs for x in read):
            raise SpecError(
                f"In {spec!r}, {variable.name!r} reads a random variable that is not in the model: one made by "
                ".dist(), or in another model. Make it inside the function, with a name."
            )


def _reads_observed(model: Any) -> bool:
    """Tell whether a variable reads an observed one. In a copy it reads that one's values, which are never drawn."""
    readers = [*model.basic_RVs, *model.potentials, *model.deterministics]
    return any(
        x in model.observed_RVs for x in ancestors([y for own in readers if own.owner for y in own.owner.inputs])
    )


def _call(spec: CustomModel, table: Table) -> Built:
    try:
        with _watching_variables(table) as own_transforms:
            model = spec.build(_as_given(table))
            if isinstance(model, pm.Model) and _reads_observed(model):
                model = Snapshot.of(model).build()
    except ModinfError:
        raise
    except KeyError as error:
        raise DataError(
            f"{spec!r} needs {error}, but the data has the columns {[*(table.columns or table.scalars)]}."
        ) from error
    except Exception as error:
        raise SpecError(f"{spec!r} failed to build: {type(error).__name__}: {error}") from error
    if not isinstance(model, pm.Model):
        raise SpecError(f"The function of {spec!r} must return a pm.Model, not {type(model).__name__}.")
    if not model.observed_RVs and not spec.likelihood:
        raise SpecError(
            f"{spec!r} has no observed variable. If potentials hold its data, name them: CustomModel(model, "
            "likelihood=[...])."
        )
    imputed = {variable.name.removesuffix("_observed") + "_unobserved" for variable in model.observed_RVs}
    if any(variable.name in imputed for variable in model.free_RVs):
        raise DataError(
            f"The observed values of {spec!r} hold NaN, which PyMC would impute in silence. Leave those rows out."
        )
    _refuse_foreign_variables(spec, model)
    return Built(model, [variable for variable in model.free_RVs if variable in own_transforms])


def _integer_columns(table: Table, model: Any) -> list[str]:
    """Name the columns of integers, but for one that is observed as a count, which `CustomGraph` checks."""
    names = [name for name in table.columns if table.is_numeric(name) and table.columns[name].dtype.kind == "i"]
    counts = [y for x, y in zip(model.observed_RVs, observed_values(model), strict=True) if is_discrete(x)]
    return [name for name in names if not any(np.array_equal(table.columns[name].astype(np.int32), y) for y in counts)]


def build_model(spec: CustomModel, table: Table) -> Built:
    """Build the model on some rows.

    PyMC keeps observed integers and those of a `pm.Data` in 32 bits, where 3e9 wraps around, and so does a year cubed.
    So columns of integers are given again as floats, unless the function needs integers, as for an index or a label.
    """
    first = _call(spec, table)
    if isinstance(spec.build, ReadyModel):  # its types are settled
        return first
    builds = [first]

    def builds_with_floats(names: list[str]) -> bool:
        floats = {name: table.numbers(name) for name in names}
        scalars = {name: float(value) if name in names else value for name, value in table.scalars.items()}
        try:
            other = _call(spec, replace(table, columns={**table.columns, **floats}, scalars=scalars))
        except ModinfError:
            return False
        if _labels(other.model) != _labels(first.model):
            return False
        builds.append(other)
        return True

    widest_subset(_integer_columns(table, first.model), builds_with_floats)
    return builds[-1] if _kept_integers(first.model, builds[-1].model) else first


def _labels(model: Any) -> str:
    return repr([list(model.named_vars), model.coords])


def _kept_integers(model: Any, with_floats: Any) -> bool:
    """Tell whether a model holds 32-bit integers that matter, where its second build holds floats."""
    if model is with_floats:
        return False
    if [x.dtype for x in model.data_vars] != [x.dtype for x in with_floats.data_vars]:
        return True
    return not all(map(np.array_equal, observed_values(model), observed_values(with_floats)))
