"""The intervals that an estimate prints. They need no further fit."""

import numpy as np
import pandas as pd
from scipy import special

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


def _reference(bound: BoundModel, stderr: np.ndarray, df: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the standard errors and degrees of freedom of each parameter's t distribution."""
    exact = np.isin(bound.names, bound.layout.slots[0]["mu"] if df else ())
    return stderr * np.sqrt(np.where(exact, bound.n_obs / max(df, 1), 1.0)), np.where(exact, df, np.inf)


def wald_limits(
    bound: BoundModel, estimate: np.ndarray, stderr: np.ndarray, prob: float, df: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the ends of the intervals of `wald_columns`, which costs far less than making the table."""
    stderr, dfs = _reference(bound, stderr, df)
    return _ranges(bound).interval(estimate, special.stdtrit(dfs, (1 + prob) / 2) * stderr)


def wald_columns(bound: BoundModel, table: pd.DataFrame, prob: float, df: int) -> pd.DataFrame:
    """Add intervals to estimates and standard errors, and p-values for coefficients.

    With `df` residual degrees of freedom, the mean's coefficients get the exact ones of a normal linear model.
    """
    if table.empty:
        return table.assign(lower=np.nan, upper=np.nan, p_value=np.nan)
    estimate, stderr = table["estimate"].to_numpy(), table["stderr"].to_numpy()
    lower, upper = wald_limits(bound, estimate, stderr, prob, df)
    stderr, dfs = _reference(bound, stderr, df)
    p_value = np.where(_ranges(bound).is_plain, 2 * special.stdtr(dfs, -np.abs(estimate / stderr)), np.nan)
    return table.assign(lower=lower, upper=upper, p_value=p_value)
