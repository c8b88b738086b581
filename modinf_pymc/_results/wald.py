"""The intervals that an estimate prints. They need no further fit."""

import numpy as np
import pandas as pd
from scipy import stats

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import ML
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._results.scale import Scale

_RANGES = BOUNDS | {"simplex": BOUNDS["unit"], "correlation": (-1.0, 1.0)}


def _ranges(bound: BoundModel) -> Scale:
    if not bound.layout.free:  # only the PyMC model knows
        problem = bound.builder.problem(bound, ML)
        return Scale(*problem.supports(problem.starts[0]))
    supports = {name: item.support for key, item in bound.layout.free.items() for name in item.entries or [key]}
    supports |= dict.fromkeys(bound.layout.derived, "positive")
    low, high = np.array([_RANGES.get(supports.get(name, "real"), BOUNDS["real"]) for name in bound.names]).T
    return Scale(low, high)


def wald_columns(bound: BoundModel, table: pd.DataFrame, prob: float, df: int) -> pd.DataFrame:
    """Add intervals to estimates and standard errors, and p-values for coefficients.

    With `df` residual degrees of freedom, the mean's coefficients get the exact ones of a normal linear model.
    """
    if table.empty:
        return table.assign(lower=np.nan, upper=np.nan, p_value=np.nan)
    estimate, stderr, scale = table["estimate"].to_numpy(), table["stderr"].to_numpy(), _ranges(bound)
    exact = np.isin(bound.names, bound.layout.slots[0]["mu"] if df else ())
    stderr = stderr * np.sqrt(np.where(exact, bound.n_obs / max(df, 1), 1.0))
    reference = stats.t(np.where(exact, df, np.inf))
    lower, upper = scale.interval(estimate, reference.ppf((1 + prob) / 2) * stderr)
    p_value = np.where(scale.is_plain, 2 * reference.sf(np.abs(estimate / stderr)), np.nan)
    return table.assign(lower=lower, upper=upper, p_value=p_value)
