"""The result of a likelihood-ratio test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._results.base import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodRatio(Result):
    """A test of one model against a larger one, as `likelihood_ratio` returns it.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
        The number of further parameters.
    p_value : float
        The chance of so large a statistic under the null.
    method : str
        ``F``, ``chi2`` or ``bootstrap``.

    Examples
    --------
    >>> fair, free = mi.Model("bernoulli", fixed={"p": 0.5}), mi.Model("bernoulli")
    >>> test = mi.likelihood_ratio(fair, free, [1] * 60 + [0] * 40)
    >>> test.df, round(test.p_value, 4), test.method
    (1, 0.0448, 'chi2')
    """

    statistic: float
    df: int
    p_value: float
    method: str
    _table: pd.DataFrame
    _simulated: np.ndarray  # the bootstrap's statistics
    _provenance: Mapping[str, Any]

    def summary(self) -> pd.DataFrame:
        """Give each model's log-likelihood, number of parameters and status."""
        return self._table.copy()

    def _headline(self) -> list[str]:
        simulated = f"a parametric bootstrap of {len(self._simulated):,} data sets"
        how = {"chi2": "chi-squared", "F": "the F test"}.get(self.method, simulated)
        return [f"Likelihood ratio {self.statistic:.6g} on {self.df} df: p = {self.p_value:.4g}, by {how}"]
