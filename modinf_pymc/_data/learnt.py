"""What a model learns from its training rows: transforms, levels and labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.table import Table, show
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._spec.formula import RightSide
from modinf_pymc._spec.plan import Plan
from modinf_pymc._spec.prior import listed_size
from modinf_pymc._spec.syntax import quoted
from modinf_pymc._terms import Term
from modinf_pymc._terms._base import Interaction
from modinf_pymc._terms.autoregression import AutoregressionTerm
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc._terms.groups import GroupTerm
from modinf_pymc._terms.smooth import SmoothTerm
from modinf_pymc.errors import DataError


@dataclass(frozen=True, eq=False)
class Learnt:
    """The terms of every predictor, in the order of their ranks, and the response's labels."""

    terms: Sequence[Term]
    labels: pd.Index | None
    notes: Diagnostics = ()  # where a formula may not mean what it seems to
    doubts: Diagnostics = ()  # notes for every prediction

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        """The design matrices of the fixed effects, by the parameter that they predict."""
        return {term.parameter: term.matrix for term in self.terms if isinstance(term, FixedTerm)}

    @cached_property
    def groupings(self) -> list[GroupTerm]:
        """The group terms."""
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @cached_property
    def smooths(self) -> list[SmoothTerm]:
        """The smooths."""
        return [term for term in self.terms if isinstance(term, SmoothTerm)]

    @cached_property
    def serial(self) -> AutoregressionTerm | None:
        """The autoregression, if there is one."""
        return next((term for term in self.terms if isinstance(term, AutoregressionTerm)), None)

    @property
    def all_matrices(self) -> list[Matrix]:
        """The matrices of all terms."""
        return [matrix for term in self.terms for matrix in term.matrices]

    def with_changes(self, kind: type[Term], changes: Mapping[Any, Mapping[str, Any]]) -> "Learnt":
        """Change some fields in the terms of one `kind`, by their owners."""
        terms = [replace(own, **changes.get(own.owner, {})) if isinstance(own, kind) else own for own in self.terms]
        return replace(self, terms=terms)


class Source:
    """The training rows, as terms learn from them."""

    matrix_type: ClassVar[type[Matrix]] = Matrix

    def __init__(self, table: Table, weights: np.ndarray | None) -> None:
        self.table = table
        self.weights = weights
        self._matrices: dict[Any, Matrix] = {}

    def matrix(self, terms: tuple[Interaction, ...], saved: Any, *, has_cuts: bool = False) -> Matrix:
        """Give a design matrix. Terms with the same columns, as those of a parameter's entries, learn one together."""
        if saved is not None or (terms, has_cuts) not in self._matrices:
            self._matrices[terms, has_cuts] = self.matrix_type(
                terms, self.table, self.weights, saved, has_cuts=has_cuts
            )
        return self._matrices[terms, has_cuts]

    def summands(self, side: RightSide) -> Sequence[Term]:
        """Give the terms of one formula."""
        return side.summands

    def learn(self, plan: Plan, records: Mapping[str, Any] | None = None) -> list[Term]:
        """Have every term learn, or read its record from its section of a saved file."""
        terms = []
        counts = Counter[str]()
        for parameter, predictor in plan.predictors.items():
            for term in self.summands(predictor.side):
                owner = parameter if term.is_single else counts[term.section]
                counts[term.section] += 1
                record = records[term.section][owner] if records else None
                terms.append(replace(term, parameter=parameter, owner=owner).learn(self, record))
        return sorted(terms, key=lambda term: term.rank)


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
    learnt = Learnt(Source(table, weights).learn(plan.with_labels(labels)), labels)
    return replace(learnt, notes=_formula_notes(plan, learnt.all_matrices))
