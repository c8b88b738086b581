"""Scores that are sums over rows: their standard errors, their paired differences, and ArviZ's stacking weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._data.matrix import repeated


def total(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Give the sum of rows' scores and its standard error, √(n s²) with the divisor n − 1 in s². Rows may repeat."""
    values, counts = values[counts > 0], counts[counts > 0]
    whole, n = float(counts @ values), counts.sum()
    with quiet():
        return whole, float(np.sqrt(n / (n - 1) * (counts @ (values - whole / n) ** 2))) if n > 1 else np.nan


@dataclass(frozen=True, eq=False)
class Pointwise:
    """Each model's log density of each row under one criterion. `counts` is 0 for a row that was never scored."""

    values: Mapping[str, np.ndarray]
    counts: np.ndarray

    def stacking(self) -> pd.Series:
        """Give the weights whose mixture scores best."""
        import xarray as xr
        from arviz_stats import ELPDData, compare

        rows = repeated(self.counts, "stacking")
        scores = {
            str(i): values[rows] for i, values in enumerate(self.values.values()) if np.isfinite(values[rows]).all()
        }
        # Taking each row's best score off changes no weight, and keeps ArviZ's exponentials in range.
        top = np.max(list(scores.values()), axis=0) if scores else 0
        fields = {
            "se": 0.0,
            "p": 0.0,
            "n_samples": 0,
            "n_data_points": len(rows),
            "scale": "log",
            "warning": False,
            "good_k": None,
        }
        data = {
            name: ELPDData(elpd=float((own - top).sum()), elpd_i=xr.DataArray(own - top), **fields)
            for name, own in scores.items()
        }
        with quiet():
            weights = compare(data, method="stacking", round_to="none")["weight"] if data else pd.Series()
        weights = weights.reindex([str(i) for i in range(len(self.values))]).astype(float)
        weights = weights.mask(weights < 1e-8, 0.0).set_axis(pd.Index(list(self.values)))
        return weights / weights.sum()

    def differences(self) -> pd.DataFrame:
        """Give each model's score less the best one's, with the standard error of that paired difference."""
        scored = {name: own for name, own in self.values.items() if np.isfinite(own[self.counts > 0]).all()}
        table = pd.DataFrame(np.nan, pd.Index(list(self.values)), ["difference", "se"])
        if not scored:
            return table
        best = max(scored.values(), key=lambda own: total(own, self.counts)[0])
        table["difference"] = -np.inf
        for name, own in scored.items():
            with quiet():  # a row that was never scored may hold anything
                table.loc[name] = total(own - best, self.counts)
        return table
