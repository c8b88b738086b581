"""The order of a mixture's components, which are numbered by their location."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._families._ops import NUMPY, Array, Ops

type Getter = Callable[[Sequence[str]], Array]  # gives named numbers along the last axis


def _ordered_by(design: Design) -> str | None:
    """Name the parameter whose value at the average row orders the components, or None for the family's location."""
    if not design.plan.predictors:
        return None
    predicted = str(design.plan.family.predicted)
    return predicted if design.layout.slots[0].get(predicted) else next(iter(design.plan.predictors))


def average_row(design: Design) -> np.ndarray:
    """Give the mean row of the matrix that the components are ordered by."""
    matrix = design.rows.get("matrix", _ordered_by(design))
    return np.ones(1) if matrix is None else np.average(matrix, axis=0, weights=design.weights)


def locations_of(design: Design, get: Getter, row: Array, xp: Ops) -> Array:
    """Give the components' locations at the average `row`, along the last axis."""
    found = []
    for slot in design.layout.slots:
        if parameter := _ordered_by(design):
            found.append((get(slot[parameter]) * row).sum(axis=-1, keepdims=True))
        else:
            p = {name: get(names) if names else 1.0 for name, names in slot.items()}
            found.append(design.plan.family.location(p, xp))
    return xp.concatenate(found, axis=-1)


def locations(design: Design, values: np.ndarray) -> np.ndarray:
    """Give the components' locations at reported values."""
    return locations_of(design, design.layout.getter(values), average_row(design), NUMPY)


def is_ordered(design: Design, values: np.ndarray) -> np.ndarray:
    """Mark the draws whose components are in order."""
    return (np.diff(locations(design, values), axis=-1) >= 0).all(axis=-1)


def relabelled(design: Design, values: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
    """Sort the components in each row of `values`, by their own locations or `by` others."""
    layout = design.layout
    order = np.argsort(locations(design, values) if by is None else by, axis=-1, kind="stable")
    positions = np.array([layout.positions(layout.component_names(j)) for j in range(order.shape[1])])
    full = layout.complete(values)
    full[:, positions] = np.take_along_axis(full[:, positions], order[..., None], axis=1)
    return full[:, : len(layout.names)]


def _priors_of(design: Design, j: int) -> list[Any]:
    layout = design.layout
    given = [layout.free[name].prior for name in layout.component_names(j) if name in layout.free]
    share = design.priors["w"].values()["a"][j] if "w" in layout.free else None
    return [share, *(prior and (prior.distribution, prior.arguments) for prior in given)]


def exchangeable(design: Design, *, priors: bool = True) -> bool:
    """Tell whether swapping the components changes nothing: no fixed value, and with `priors` no prior."""
    layout, others = design.layout, range(1, design.plan.components)
    if not others:
        return True
    fixed = [[layout.fixed.get(name) for name in layout.component_names(j)] for j in (0, *others)]
    if any(fixed[j] != fixed[0] for j in others):
        return False
    if not priors:
        return True
    names_a_component = any("[" in name for prior in design.plan.priors.values() for name in prior.names)
    return not names_a_component and all(_priors_of(design, j) == _priors_of(design, 0) for j in others)
