"""Notes for an average whose models give one parameter several meanings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.whiten import factor
from modinf_pymc._results.base import listed


def _form(bound: BoundModel) -> Any:
    if bound.design is None:
        return bound.model
    plan = bound.design.plan
    links = tuple(own.link for own in plan.predictors.values())
    labels = None if bound.labels is None else tuple(bound.labels)
    family = plan.family.name, bound.design.model.zeros, plan.components
    return family, bound.design.encoder.response.transform, links[:1], labels


def _columns_of_all(bounds: Sequence[BoundModel]) -> list[dict[str, np.ndarray]]:
    """Give for each predicted parameter the columns that any model has, by their coefficients' names."""
    columns: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for design in (bound.design for bound in bounds if bound.design is not None):
        for parameter in design.plan.predictors:
            names, matrix = design.layout.slots[0][parameter], design.rows.get("matrix", parameter)
            columns[parameter] |= dict(zip(names, matrix.T, strict=True))
    return [own for own in columns.values() if own]


def _offsets(bound: BoundModel) -> frozenset[tuple[str, bytes]]:
    arrays = bound.design.rows.arrays if bound.design else {}
    return frozenset((key.owner, own.tobytes()) for key, own in arrays.items() if key.kind == "offset")


def _dependent(columns: Mapping[str, np.ndarray]) -> list[str]:
    """Name the columns that others can stand in for, as ``g[a]`` and ``g[b]`` can for the intercept."""
    matrix = np.column_stack(list(columns.values()))
    if len(matrix) <= len(columns):  # so many columns are dependent whatever their coding
        return []
    factored = factor(matrix, None, None)
    parts = np.abs(factored.basis[:, : factored.lost]) * np.linalg.norm(matrix, axis=0)[:, None]
    return [name for name, own in zip(columns, parts, strict=True) if (own > 1e-7).any()]


def meaning_notes(bounds: Sequence[BoundModel]) -> tuple[str, ...]:
    """Say where the models of an average may give one name several meanings."""
    if len(bounds) == 1:
        return ()
    if len(set(map(_form, bounds))) > 1:
        return (
            "The models differ in family, link or order of labels, so a parameter may not mean the same in each. "
            "mean() and prob() always do.",
        )
    if len(set(map(_offsets, bounds))) > 1:
        return (
            "The models differ in their offsets, so a coefficient may not mean the same in each. A column that a model "
            "has only as an offset counts as 0 in it. effects, mean() and prob() allow for offsets.",
        )
    if names := [name for columns in _columns_of_all(bounds) for name in _dependent(columns)]:
        return (
            f"The models code the same predictors in different ways, so the averages of {listed(names, 8)} mix "
            "different meanings. Write those terms alike in every model, or use effects.",
        )
    return ()
