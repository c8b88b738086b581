"""The response: checked against its family, transformed, and held as bounds where it is censored."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._data.table import Table
from modinf_pymc._families import Family, Support
from modinf_pymc._families._base import POSITIVES
from modinf_pymc._spec.formula import Response

type Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Transform:
    """An increasing function of the response. Where `rate` is set, its inverse is exp(rate z) + shift."""

    forward: Function
    inverse: Function
    log_slope: Function
    domain: Support = POSITIVES
    rate: float | None = None
    shift: float = 0.0

    def extended(self, y: np.ndarray) -> np.ndarray:
        """Apply it, with infinities for values past the ends of its domain."""
        return np.where(y < self.domain.low, -np.inf, np.where(y > self.domain.high, np.inf, self.forward(y)))


def _logarithm(forward: Function, rate: float) -> Transform:
    return Transform(forward, lambda z: np.exp(rate * z), lambda y: -np.log(y * rate), rate=rate)


TRANSFORMS = {
    "log": _logarithm(np.log, 1.0),
    "log2": _logarithm(np.log2, math.log(2)),
    "log10": _logarithm(np.log10, math.log(10)),
    "log1p": Transform(np.log1p, np.expm1, lambda y: -np.log1p(y), Support("above -1", -1, closed=False), 1.0, -1.0),
    "sqrt": Transform(np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda y: -np.log(2 * np.sqrt(y))),
    "logit": Transform(
        special.logit, special.expit, lambda y: -np.log(y * (1 - y)), Support("between 0 and 1", 0, 1, closed=False)
    ),
}


def label_codes(table: Table, name: str, labels: pd.Index) -> np.ndarray:
    """Give each row's position among the labels."""
    codes = labels.get_indexer(np.asarray(table.columns[name]))
    if (codes < 0).any():
        table.refuse(name, codes < 0, f"the labels are {list(labels)}")
    return codes.astype(float)


def _check_support(table: Table, name: str, y: np.ndarray, family: Family, seen: np.ndarray | bool = True) -> None:
    """Check the values that were `seen`, or all of them."""
    need = f"the {family.name} family needs {family.response.text}"
    ends = np.array([y.min(), y.max()])
    if family.response.excludes(ends).any() and (bad := family.response.excludes(y) & seen).any():
        table.refuse(name, bad, need)
    if not family.discrete:
        if np.abs(ends).max() > 1e150 and (bad := (np.abs(y) > 1e150) & seen).any():
            table.refuse(name, bad, "its square would overflow. Change the unit")
        return
    if table.columns[name].dtype.kind not in "biu" and (bad := (y != np.floor(y)) & seen).any():
        table.refuse(name, bad, need)
    if ends[1] >= 2**53 and (bad := (y >= 2**53) & seen).any():
        table.refuse(name, bad, "counts from 2**53 up cannot be held exactly")


def raw_bounds(response: Response, table: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """Give the response on its own scale: the values, or the two ends of (low, high] where it is censored."""
    first, second = response.columns[0], response.columns[-1]
    if response.kind == "plain":
        return table.finite(first), None
    if response.kind == "censored":
        low, event = table.finite(first), table.numbers(second)
        if (bad := (event != 0) & (event != 1)).any():
            table.refuse(second, bad, "an event must be 1 (seen) or 0 (right-censored)")
        return low, np.where(event == 1, low, np.inf)
    low, high = table.numbers(first), table.numbers(second)
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    if (bad := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        table.refuse(first, bad, f"an interval's lower end must not lie above its upper end in {second!r}")
    return low, high


def encode_response(
    response: Response, family: Family, table: Table
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Give the values or lower ends, the upper ends, and the log Jacobian, on the scale that the family models."""
    first, (low, high), jacobian = response.columns[0], raw_bounds(response, table), None
    seen: np.ndarray | bool = True if high is None else low == high
    if response.transform:
        transform = TRANSFORMS[response.transform]
        if (bad := transform.domain.excludes(low) & seen).any():
            table.refuse(first, bad, f"{response.transform}(...) needs {transform.domain.text}")
        jacobian = np.where(seen, transform.log_slope(low), 0.0)
        low, high = transform.extended(low), None if high is None else transform.extended(high)
    _check_support(table, first, low, family, seen)
    if high is None:
        return low, None, jacobian
    support = family.response
    if response.kind == "censored" and (bad := low < support.low).any():
        table.refuse(first, bad, f"the {family.name} family needs {support.text}")
    if family.discrete:
        low, high = np.floor(low), np.floor(high)
    # An end at or past the edge of the support says no more than an open end does.
    below = (lambda y: y < support.low) if family.discrete else (lambda y: y <= support.low)
    if (bad := ~np.asarray(seen) & (below(high) | (low >= support.high) | (low == high))).any():
        table.refuse(first, bad, f"the interval holds no value of the {family.name} family, which needs {support.text}")
    return np.where(seen | ~below(low), low, -np.inf), np.where(seen | (high < support.high), high, np.inf), jacobian
