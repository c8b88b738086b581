"""What a model learns from its training rows: transforms, levels and labels."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.table import Table, show
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.formula import GroupTerm
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import listed_size
from modinf_pymc._spec.syntax import quoted
from modinf_pymc.errors import DataError


@dataclass(frozen=True, eq=False)
class Grouping:
    """A group term with its columns and the levels of the training rows."""

    parameter: str
    term: GroupTerm
    matrix: Matrix
    levels: pd.Index

    @property
    def labels(self) -> list[Any]:
        """Name the groups. Those of ``a:b`` are joined by colons, and quoted where two would then read the same."""
        if not isinstance(self.levels, pd.MultiIndex):
            return list(self.levels)
        joined = pd.Index([":".join(map(str, level)) for level in self.levels])
        apart = [":".join(map(show, level)) for level in self.levels]
        return list(joined.where(~joined.duplicated(keep=False), apart))


@dataclass(frozen=True, eq=False)
class Learnt:
    """Design matrices and offsets by the parameter that they predict, group terms, and the response's labels."""

    matrices: Mapping[str, Matrix]
    offsets: Mapping[str, Sequence[Matrix]]
    groupings: Sequence[Grouping]
    labels: pd.Index | None
    notes: Diagnostics = ()  # where a formula may not mean what it seems to
    doubts: Diagnostics = ()  # notes for every prediction

    @property
    def all_matrices(self) -> list[Matrix]:
        """The matrices of terms, offsets and group terms."""
        offsets = [matrix for own in self.offsets.values() for matrix in own]
        return [*self.matrices.values(), *offsets, *(grouping.matrix for grouping in self.groupings)]


def group_keys(table: Table, by: tuple[str, ...]) -> pd.Index:
    """Give each row's group."""
    columns = [np.asarray(table.columns[name]) for name in by]
    return pd.Index(columns[0]) if len(by) == 1 else pd.MultiIndex.from_arrays(columns)


def group_levels(table: Table, by: tuple[str, ...]) -> pd.Index:
    """Give the groups, in order."""
    checked = [table.levels(name) for name in by]
    return checked[0] if len(by) == 1 else group_keys(table, by).unique().sort_values()


def _numeric_labels(labels: pd.Index, size: int | None) -> tuple[pd.Index, Diagnostics]:
    """Codes from 0 may skip some of the `size` labels that the spec counts."""
    if labels.dtype.kind == "f" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    if size and len(labels) < size and labels[0] == 0 and labels.isin(range(size)).all():
        return pd.RangeIndex(size), (diagnostic("assumed_labels", last=size - 1),)
    return labels, ()


def _require_order(table: Table, name: str) -> None:
    if name not in table.columns:
        raise DataError("Without data, an ordinal model needs its labels: pass levels=[...], from the lowest up.")
    column = table.columns[name]
    if not (table.is_numeric(name) or (isinstance(column, pd.Categorical) and column.ordered)):
        raise DataError(
            f"The labels of {name!r}, {table.levels(name)[:12].tolist()}, have no known order, and the alphabet is "
            "none. List them from the lowest up in levels=[...] or --levels, or pass an ordered pandas Categorical."
        )


def learn_labels(plan: Plan, table: Table, name: str) -> tuple[pd.Index, Diagnostics]:
    """Find a response's labels, with a note if some had to be assumed."""
    levels, (fewest, most) = plan.options["levels"], plan.family.label_limits
    labels, notes = (pd.Index(levels), ()) if levels else _labels_in(plan, table, name)
    model = plan.family.name + (" with predictors" if plan.predictors else "")
    if len(labels) > most:
        raise DataError(f"The data has {len(labels):,} different labels; the limit for {model} is {most:,}.")
    if len(labels) < fewest:
        raise DataError(f"The data has only the label {show(labels[0])}, but {model} needs more. Name them in levels.")
    return labels, notes


def _labels_in(plan: Plan, table: Table, name: str) -> tuple[pd.Index, Diagnostics]:
    if plan.family.ordered:
        _require_order(table, name)
    named = [key[2:-1] for key in plan.fixed if key.startswith("p[")]
    size = listed_size(plan.priors.get("p") or plan.fixed.get("p"))
    if name not in table.columns:
        if not (size or named):
            raise DataError(
                "Without data, a categorical model needs a Dirichlet prior that counts its labels, or levels."
            )
        return (pd.Index(named) if named else pd.RangeIndex(size)), ()
    column = table.columns[name]
    labels = column.categories if isinstance(column, pd.Categorical) else table.levels(name)
    notes: Diagnostics = ()
    if table.is_numeric(name):
        table.finite(name)
        labels, notes = _numeric_labels(labels, size)
    elif named and set(labels) < set(named):
        labels = pd.Index(sorted(named))
    return labels, notes


def _formula_notes(plan: Plan, matrices: Sequence[Matrix]) -> Diagnostics:
    notes = [note for matrix in matrices for factor in matrix.factors for note in factor.notes()]
    categories = {text for matrix in matrices for text in matrix.levels}
    for predictor in plan.predictors.values():
        notes += predictor.side.notes
        notes += [
            diagnostic("squared_term", term=factor.text, argument=factor.text if factor.tree else quoted(factor.text))
            for factor in predictor.side.squared
            if factor.text not in categories
        ]
    return tuple(dict.fromkeys(notes))


def learn(plan: Plan, table: Table, weights: np.ndarray | None, labels: pd.Index | None) -> Learnt:
    """Learn the transforms and levels of every formula."""
    matrices, offsets, groupings = {}, {}, []
    # The entries of a parameter share one formula, and so one matrix.
    matrix = functools.cache(lambda terms, has_cuts: Matrix(terms, table, weights, has_cuts=has_cuts))
    for name, predictor in plan.with_labels(labels).predictors.items():
        matrices[name] = matrix(predictor.side.terms, predictor.has_cuts)
        offsets[name] = [Matrix([(factor,)], table, weights) for factor in predictor.side.offsets]
        for term in predictor.side.groups:
            groupings.append(Grouping(name, term, Matrix(term.terms, table, weights), group_levels(table, term.by)))
    learnt = Learnt(matrices, offsets, groupings, labels)
    return replace(learnt, notes=_formula_notes(plan, learnt.all_matrices))
