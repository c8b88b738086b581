"""How the release that wrote version 1 files read some formulas, wrongly.

A fit's saved numbers make sense only under the reading that gave them, so such a fit keeps that reading, and says so.
Nothing else uses this file.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modinf_pymc._data.factors import LearntFactor
from modinf_pymc._data.learnt import Source
from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._spec.factor import Transform
from modinf_pymc._spec.formula import RightSide
from modinf_pymc._terms import Term
from modinf_pymc._terms.offset import OffsetTerm

MISREAD = diagnostic("misread_formula")
_LOST_LEVEL = re.compile(r"\[(\w\.)?__")  # a level whose name starts with two underscores got no column


class MisreadFactor(LearntFactor):
    """Comparisons stay booleans, knots unsorted and contrasts' arguments unchecked."""

    _copies_share = False

    def learn_transforms(self, table: Table, weights: np.ndarray | None) -> None:
        """Of a transform that is written twice, only the last copy allowed for the weights."""
        self._copies_share = True
        super().learn_transforms(table, weights)
        self._copies_share = False
        super().learn_transforms(table, None)

    def key(self, transform: Transform) -> str:
        copies = [node.value for node in self.factor.transforms if node.value.text == transform.text]
        if self._copies_share or transform is copies[-1]:
            return transform.text
        return f"{transform.text} #{copies.index(transform)}"

    def options(self, transform: Transform) -> Mapping[str, Any]:
        return transform.options

    def check_degree(self, transform: Transform, x: np.ndarray) -> None:
        """Accept any degree that was saved."""

    def compute(self, function: str, arguments: list[Any]) -> Any:
        if function == "negative" and np.asarray(arguments[0]).dtype == bool:
            return ~arguments[0]
        result = getattr(np, function)(*arguments)
        return result if np.ndim(result) else float(result)  # a NumPy scalar would widen half-precision results

    def contrast_options(self) -> tuple[Any, ...]:
        return self.factor.contrast.arguments


class MisreadMatrix(Matrix):
    """A matrix of such factors, without the columns that were lost."""

    factor_type = MisreadFactor

    def _is_kept(self, name: str) -> bool:
        return not _LOST_LEVEL.search(name)


class MisreadOffset(OffsetTerm):
    """An offset that is written twice counts twice."""

    @property
    def factors(self) -> tuple[Any, ...]:
        return tuple(factor for (factor,) in self.terms)


class MisreadSource(Source):
    """Has a formula's terms learn in those ways."""

    matrix_type = MisreadMatrix

    def summands(self, side: RightSide) -> Sequence[Term]:
        return side.fixed, MisreadOffset(side.offset.terms), *side.further
