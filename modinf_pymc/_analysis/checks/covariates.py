"""The covariates along which a model check looks for patterns in the residuals."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.factors import LearntFactor
from modinf_pymc._spec.factor import CALENDAR, DATE_FUNCTIONS
from modinf_pymc._spec.syntax import quoted


@dataclass(frozen=True, eq=False)
class Covariate:
    """A column, or one reading of a column of dates. `term` writes it in a formula. A category's `values` are codes."""

    name: str
    column: str
    term: str
    values: np.ndarray
    is_category: bool
    is_of_date: bool = False


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(np.asarray(values), use_na_sentinel=False)[0]


def _of_dates(bound: BoundModel, factors: list[LearntFactor], column: str) -> list[Covariate]:
    """Give each way in which the formulas read a column of dates, such as days(d) and month(d)."""
    found = {}
    for learnt in factors:
        for node in learnt.factor.transforms:
            function, text = node.value.name, node.value.text
            if function in DATE_FUNCTIONS and node.args[0].value == column:
                values = LearntFactor(replace(learnt.factor, tree=node), learnt.states, None).values(bound.table)
                is_category = function in CALENDAR
                values = _codes(values) if is_category else np.asarray(values, float)
                found[function] = Covariate(text, column, text, values, is_category, is_of_date=True)
    readings = [found[function] for function in DATE_FUNCTIONS if function in found]
    # The trend, or else the only reading, goes by the column's own name.
    if "days" in found or len(readings) == 1:
        readings[0] = replace(readings[0], name=column)
    return readings


def _of_column(bound: BoundModel, column: str, *, is_category: bool) -> Covariate:
    name = quoted(column)
    if bound.table.is_numeric(column) and not is_category:
        return Covariate(column, column, name, bound.table.numbers(column), is_category=False)
    codes = _codes(np.asarray(bound.table.columns[column]))
    is_text = isinstance(bound.table.columns[column][0], str)
    return Covariate(column, column, name if is_text else f"C({name})", codes, is_category=True)


def _can_show_a_pattern(covariate: Covariate) -> bool:
    x = covariate.values
    return bool(np.isfinite(x).all() and np.ptp(x) > 0 and not (covariate.is_category and x.max() + 1 == len(x)))


def covariates_of(bound: BoundModel) -> list[Covariate]:
    """Give the predictors that vary."""
    factors = [own for matrix in bound.learnt.all_matrices for own in matrix.factors]
    categories = {own.factor.columns[0] for own in factors if own.levels is not None}
    categories |= {name for term in bound.learnt.terms for name in term.by[term is bound.learnt.serial :]}
    found = []
    for column in bound.predictor_columns:
        found += _of_dates(bound, factors, column) or [_of_column(bound, column, is_category=column in categories)]
    return [own for own in found if _can_show_a_pattern(own)]
