"""The columns of some terms. formulaic lays them out once for each structure, and NumPy forms them for any rows.

formulaic knows a factor only by its number, and a level by its position, as in ``_f2_[T.1]``.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_FEW_LEVELS = 100  # a coding matrix is square, so only small ones are cached

type Term = tuple[int, ...]  # the numbers of its factors


@dataclass(frozen=True)
class Number:
    """A factor that is one column of numbers."""

    def example(self) -> Any:
        """Give one row for formulaic to lay out."""
        return np.zeros(1)

    def coded(self, values: Any, reduced: bool) -> np.ndarray:
        """Give the factor's columns, as an array of columns by rows."""
        return np.asarray(values)[None]


@dataclass(frozen=True)
class Basis:
    """A polynomial or a spline. If its columns span the intercept, reduced rank leaves out the one named `dropped`."""

    keys: tuple[Hashable, ...]
    spans_intercept: bool
    dropped: Hashable

    def example(self) -> Any:
        """Give one row for formulaic to lay out."""
        from formulaic import FactorValues

        columns = dict.fromkeys(self.keys, np.zeros(1))
        return FactorValues(columns, kind="numerical", spans_intercept=self.spans_intercept, drop_field=self.dropped)

    def coded(self, values: Any, reduced: bool) -> np.ndarray:
        """Give the factor's columns, as an array of columns by rows."""
        from formulaic.utils.cast import as_columns

        columns = as_columns(values)
        kept = [np.asarray(columns[key]) for key in self.keys if not (reduced and key == self.dropped)]
        return np.array(kept)


@dataclass(frozen=True)
class Category:
    """A factor of `size` levels, with the name of its contrast. The `options` may be lists, so their text is hashed."""

    size: int
    contrast: str
    options_text: str
    options: tuple[Any, ...] = field(compare=False)

    def contrasts(self) -> Any:
        """Give formulaic's object for the contrast."""
        from formulaic.transforms import TRANSFORMS

        return TRANSFORMS[self.contrast](*self.options)

    def example(self) -> Any:
        """Give one row for formulaic to lay out."""
        from formulaic.transforms import C

        return C(np.zeros(1, int), self.contrasts(), levels=range(self.size))

    def coded(self, codes: np.ndarray, reduced: bool) -> np.ndarray:
        """Give the columns of the rows' level `codes`, as an array of columns by rows."""
        if not reduced:
            return np.arange(self.size)[:, None] == codes
        if self.contrast == "Treatment":
            levels = self.contrasts().get_coding_column_names(list(range(self.size)), reduced_rank=True)
            return np.array(levels)[:, None] == codes
        coding = _cached_coding(self) if self.size <= _FEW_LEVELS else _coding(self)
        return coding.take(codes, axis=1)


type Shape = Number | Basis | Category


def _coding(category: Category) -> np.ndarray:
    """Give the coding matrix of reduced rank, as columns by levels."""
    return category.contrasts().get_coding_matrix(list(range(category.size)), reduced_rank=True).to_numpy(float).T


_cached_coding = lru_cache(maxsize=64)(_coding)


def numeric_shape(values: Any) -> Number | Basis:
    """Describe the values of a factor that is not a category."""
    from formulaic import FactorValues
    from formulaic.utils.cast import as_columns

    columns = as_columns(values)
    if not isinstance(columns, dict):
        return Number()
    metadata = FactorValues(values).__formulaic_metadata__
    return Basis(tuple(columns), metadata.spans_intercept, metadata.drop_field)


class CodedFactor(NamedTuple):
    """A factor's number, and whether it has reduced rank."""

    number: int
    reduced: bool


def _row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply each column of `left` by each of `right`. Those of `left` vary fastest, as in formulaic."""
    return (right[:, None] * left).reshape(-1, left.shape[1])


@dataclass(frozen=True)
class ColumnLayout:
    """Each column's name and term, and the `products` of coded factors that give the columns, in order."""

    shapes: tuple[Shape, ...]
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    products: tuple[tuple[CodedFactor, ...], ...]

    def fill(self, out: np.ndarray, values: Sequence[Any]) -> None:
        """Write the columns into `out`, an array of rows by columns, from each factor's `values`."""
        start = 0
        for product in self.products:
            coded = [self.shapes[number].coded(values[number], reduced) for number, reduced in product]
            coded.sort(key=lambda columns: len(columns) > 1)  # single columns are cheapest to multiply first
            block = reduce(_row_products, coded) if coded else np.ones((1, 1))
            out[:, start : start + len(block)] = block.T
            start += len(block)


def _has_columns(shape: Shape, reduced: bool) -> bool:
    if isinstance(shape, Category):
        return shape.size > reduced
    return isinstance(shape, Number) or len(shape.keys) > reduced


@lru_cache(maxsize=256)
def lay_out(terms: tuple[Term, ...], shapes: tuple[Shape, ...]) -> ColumnLayout:
    """Have formulaic order the terms, choose where factors have reduced rank, and name the columns."""
    from formulaic import ModelSpec, SimpleFormula
    from formulaic.parser import types

    aliases = [types.Factor(f"_f{number}_", eval_method="lookup") for number in range(len(shapes))]
    intercept = [types.Factor("1", eval_method="literal")]
    originals = {types.Term([aliases[number] for number in term] or intercept): term for term in terms}
    examples = {alias.expr: shape.example() for alias, shape in zip(aliases, shapes, strict=True)}
    spec = ModelSpec(formula=SimpleFormula(list(originals)), na_action="ignore", output="pandas")
    spec = spec.get_model_matrix(pd.DataFrame(index=range(1)), context=examples).model_spec

    products = []
    for scoped in (scoped for part in spec.structure for scoped in part.scoped_terms):
        product = tuple(CodedFactor(aliases.index(own.factor.factor), own.reduced) for own in scoped.factors)
        if all(_has_columns(shapes[number], reduced) for number, reduced in product):
            products.append(product)
    column_terms = tuple(originals[part.term] for part in spec.structure for _ in part.columns)
    return ColumnLayout(shapes, tuple(spec.column_names), column_terms, tuple(products))
