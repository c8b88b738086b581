"""The reference grid of marginal means, and a model's means over it (Searle, Speed and Milliken, 1980)."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import marginal_builder
from modinf_pymc._backend.mixed.targets import idle_columns
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import keys_of
from modinf_pymc._data.table import make_table
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY
from modinf_pymc.errors import SpecError, suggest

MAX_CELLS, FEW_VALUES = 200_000, 12
_INVERSES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float, float]] = {  # with the ends of their ranges
    "log": (np.exp, 0, np.inf),
    "log2": (np.exp2, 0, np.inf),
    "log10": (lambda x: 10**x, 0, np.inf),
    "log1p": (np.expm1, -1, np.inf),
    "sqrt": (lambda x: np.maximum(x, 0) ** 2, 0, np.inf),
    "logit": (special.expit, 0, 1),
}


def _design_of(bound: BoundModel) -> Design:
    if not bound.plan.predictors or bound.plan.curve or bound.mixture:
        raise SpecError("means needs a regression that is no curve or mixture. Use intervals(fit, 'mean()', at=...).")
    return bound.builder.design  # type: ignore[attr-defined]


def _values_of(name: str, bound: BoundModel, *, is_shown: bool) -> list[Any]:
    """Give a category's levels, and a number's mean. One with two values, or one that is shown, keeps its own."""
    factors = [own for matrix in bound.learnt.all_matrices for own in matrix.factors]
    levels = next((own.levels for own in factors if own.tree.value == name and own.levels is not None), None)
    is_label = not bound.table.is_numeric(name) or any(name in own.by for own in bound.learnt.smooths)
    found = (bound.table.levels(name) if levels is None else levels).tolist()
    if levels is not None or is_label or len(found) <= (FEW_VALUES if is_shown else 2):
        return found
    if is_shown:
        raise SpecError(f"{name!r} has {len(found):,} values. Choose some, as in at={{{name!r}: [1, 2]}}.")
    return [float(np.average(bound.table.numbers(name), weights=bound.counts))]


def grid_values(bounds: Sequence[BoundModel], shown: Sequence[str], at: Any) -> dict[str, list[Any]]:
    """Give the values of every column that the models' means depend on, with those that are `shown` first."""
    holders: dict[str, BoundModel] = {}
    for bound in bounds:
        idle = idle_columns(_design_of(bound), "zero")
        holders |= {name: bound for name in bound.plan.predictor_columns if name not in idle}
    if not isinstance(at, Mapping | None):
        raise SpecError(f"at must be a dict of values by column, such as {{'age': [40, 60]}}, not {type(at).__name__}.")
    at = at or {}
    for name in [*shown, *at]:
        if name not in holders:
            raise SpecError(f"{name!r} is in no term of the model. {suggest(name, holders)}")
    found = {
        name: pd.unique(pd.Series(at[name])).tolist()
        if name in at
        else _values_of(name, holders[name], is_shown=name in shown)
        for name in dict.fromkeys([*shown, *holders])
    }
    if not 0 < (size := math.prod(map(len, found.values()))) <= MAX_CELLS:
        raise SpecError(f"The grid of all levels has {size:,} cells, and needs 1 to {MAX_CELLS:,}. Hold some with at=.")
    return found


class GridMeans:
    """One model's `size` means. Each averages the predictors over the rest of the grid, with no group effects."""

    def __init__(self, bound: BoundModel, grid: Mapping[str, list[Any]], size: int, scale: str) -> None:
        self.bound, self.design, self.size, self.scale = bound, _design_of(bound), size, scale
        cells = pd.DataFrame(itertools.product(*grid.values()), columns=list(grid))
        idle = {
            name: bound.table.columns[name][np.zeros(len(cells), int)] for name in idle_columns(self.design, "zero")
        }
        self.rows = self.design.encoded(make_table(idle | dict(cells.items())), response=False)
        family, labels = self.design.plan.family, self.design.encoder.labels
        self.transform = bound.response_form.transform or ("log" if family.gaussian and not family.shifts else None)
        self.main = [
            name for name, own in self.design.plan.predictors.items() if name == family.predicted or own.suffix
        ]
        self.outcomes: list[Any] = list(family.columns if labels is None else labels) or [None]
        if scale == "link":
            self.main = self.main or list(self.design.plan.predictors)[:1]
            self.outcomes = self.main if len(self.main) > 1 else [None]

    def _averaged(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.size, -1, *array.shape[1:]).mean(axis=1)

    @cached_property
    def _smooths(self) -> list[tuple[str, list[str], np.ndarray]]:
        """Each smooth's parameter and coefficients, with their averaged columns."""
        found = []
        for term in self.design.encoder.learnt.smooths:
            vectors, arrays = self.design.layout.terms[term], [self.rows.arrays[key] for key in keys_of(term)]
            names = [name for own in vectors for name in own]
            units = (np.split(unit, len(vectors)) for unit in np.eye(len(names)))
            found.append(
                (
                    term.parameter,
                    names,
                    np.array([self._averaged(term.contribution(arrays, own, NUMPY)) for own in units]),
                )
            )
        return found

    def _getter(self, values: np.ndarray) -> Callable[[Sequence[str]], np.ndarray]:
        if (builder := marginal_builder(self.bound)) is None or not self._smooths:
            return self.bound.layout.getter(values)
        given = builder.given_data
        return self.design.layout.getter(given.joint_values(values[:, : len(self.bound.names)], given.modes(values)))

    def _predictors(self, get: Callable[[Sequence[str]], np.ndarray]) -> dict[str, np.ndarray]:
        found = {}
        for name in self.design.plan.predictors:
            offset = self._averaged(self.rows.get("offset", name, np.zeros(self.rows.n)))
            found[name] = (
                get(self.design.layout.slots[0][name]) @ self._averaged(self.rows.get("matrix", name)).T + offset
            )
        for name, coefficients, columns in self._smooths:
            found[name] = found[name] + get(coefficients) @ columns
        return found

    def _parameters(
        self, get: Callable[[Sequence[str]], np.ndarray], predictors: Mapping[str, np.ndarray]
    ) -> dict[str, Any]:
        plan, found = self.design.plan, dict[str, Any]()
        for item in plan.parameters:
            if item.name in predictors:
                found |= LINKS[plan.predictors[item.name].link].apply(item.name, predictors[item.name], NUMPY)
            elif item.support == "count":  # a mean of successes is that of one trial
                found[item.name] = np.ones(1)
            elif names := self.design.layout.slots[0][item.name]:
                found[item.name] = get(names)[:, None] if item.is_vector else get(names)
            else:
                found[item.name] = self._averaged(self.rows.get("column", item.name))
        return {**plan.family.native(found), **{name: self._averaged(own) for name, own in self.rows.bounds.items()}}

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Give an array of draws by outcomes by means."""
        get, family = self._getter(values), self.design.plan.family
        predictors = self._predictors(get)
        if self.scale == "link":
            return np.stack([predictors[name] for name in self.main], axis=1)
        p = self._parameters(get, predictors)
        if self.transform and "mu" in p and not self.design.model.zeros:
            each = [_INVERSES[self.transform][0](p["mu"])]
        elif self.bound.labels is not None:
            each = [np.exp(family.logpdf(np.full(self.size, i), p)) for i in range(len(self.outcomes))]
        else:
            each = [family.margin(i).mean(p) for i in range(len(family.columns))] or [family.mean(p)]
        return np.stack([np.broadcast_to(own, (len(values), self.size)) for own in each], axis=1)

    @property
    def ends(self) -> tuple[float, float]:
        """The range of a mean."""
        family = self.design.plan.family
        if self.scale == "link" or self.transform:
            return _INVERSES[self.transform][1:] if self.transform and self.scale != "link" else (-np.inf, np.inf)
        is_share = self.bound.labels is not None or any(item.support == "count" for item in self.design.plan.parameters)
        return (0, 1) if is_share else (family.response.low, family.response.high)

    def undetermined(self, weights: np.ndarray) -> np.ndarray:
        """Mark the combinations of means, one a row, that lie outside the span of the training rows."""
        found = np.zeros(len(weights), bool)
        for name in self.design.plan.predictors:
            is_free = np.isin(self.design.layout.slots[0][name], self.design.names)
            if not (training := self.design.rows.get("matrix", name)[:, is_free]).size:
                continue
            size = np.where(training.any(axis=0), np.linalg.norm(training, axis=0), 1.0)
            _, lengths, directions = np.linalg.svd(np.linalg.qr(training / size, "r"))
            null, columns = (
                directions[(lengths > 1e-11).sum() :],
                self._averaged(self.rows.get("matrix", name))[:, is_free] / size,
            )
            outside = columns @ null.T
            is_linear = self.scale == "link" or self.ends == (-np.inf, np.inf)
            moved = np.abs(weights @ outside) if is_linear else np.abs(weights) @ np.abs(outside)
            found |= (moved > 1e-8 * np.abs(columns).max()).any(axis=1)
        return found
