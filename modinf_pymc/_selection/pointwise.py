"""Scores that are sums over rows: their standard errors, paired differences and stacking weights, through ArviZ."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._data.matrix import repeated


def total(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Give the sum of rows' scores and its standard error, as for rows that are written out."""
    values, counts = values[counts > 0], counts[counts > 0]
    whole, n = float(counts @ values), counts.sum()
    with quiet():
        return whole, float(np.sqrt(n / (n - 1) * (counts @ (values - whole / n) ** 2))) if n > 1 else np.nan


@dataclass(frozen=True, eq=False)
class Pointwise:
    """Each model's log density of each row under one criterion. `counts` is 0 for a row that was never scored."""

    values: Mapping[str, np.ndarray]
    counts: np.ndarray

    def _compared(self, method: str) -> pd.DataFrame:
        import xarray as xr
        from arviz_stats import ELPDData, compare

        rows = repeated(self.counts, "a paired comparison")
        scores = {
            str(i): values[rows] for i, values in enumerate(self.values.values()) if np.isfinite(values[rows]).all()
        }
        # Taking each row's best score off changes no difference or weight, and keeps ArviZ's exponentials in range.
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
            table = (
                compare(data, method=method, round_to="none")
                if data
                else pd.DataFrame(columns=["elpd_diff", "dse", "weight"])
            )
        table = table[["elpd_diff", "dse", "weight"]].reindex([str(i) for i in range(len(self.values))]).astype(float)
        return table.set_axis(pd.Index(list(self.values)))

    def differences(self) -> pd.DataFrame:
        """Give each model's score less the best one's, with the standard error of that paired difference."""
        table = self._compared("pseudo-bma")
        hopeless = table["elpd_diff"].isna() & table["elpd_diff"].notna().any()
        return pd.DataFrame(
            {
                "difference": (0.0 - table["elpd_diff"].abs()).mask(hopeless, -np.inf),
                "se": table["dse"] if self.counts.sum() > 1 else np.nan,
            }
        )

    def stacking(self) -> pd.Series:
        """Give the weights whose mixture scores best."""
        weights = self._compared("stacking")["weight"]
        weights = weights.mask(weights < 1e-8, 0.0)
        return weights / weights.sum()
