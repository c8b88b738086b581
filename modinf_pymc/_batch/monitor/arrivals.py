"""Score one series' waiting forecasts against the rows that have arrived."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.kept import Kept
from modinf_pymc._batch.monitor.drift import p_value
from modinf_pymc._batch.series.naive import Naive
from modinf_pymc._batch.series.series import Series

# After the keys and the time. The table also has `drifted`, which is known only once every group has been tested.
MONITOR_COLUMNS: dict[str, Any] = {"origin": float, "night": "int64", "model": str, "observed": float}
MONITOR_COLUMNS |= dict.fromkeys(["mean", "lower", "upper"], float) | {"covered": bool}
MONITOR_COLUMNS |= dict.fromkeys(["crps", "naive_crps", "z", "p_value"], float)
# What later tests need too. A row's `test_` names the model whose drift it tells of, or is empty.
TEST_COLUMNS: dict[str, Any] = {"key_": str, "time_": float, "origin_": float, "inflation_": float, "test_": str}


def observed_at(series: Series, times: np.ndarray) -> np.ndarray:
    """Give the response at each time, or NaN unless exactly one row has one there."""
    seen = pd.Series(series.y, series.times.values).dropna()
    return seen[~seen.index.duplicated(keep=False)].reindex(times).to_numpy()


def scored(arrived: pd.DataFrame, *, discrete: bool, by_model: bool) -> pd.DataFrame:
    """Score pending rows that have the column ``observed``. Only the latest forecast of a time is tested for drift."""
    rows = arrived.sort_values(["key", "time", "origin"], kind="stable")
    y, kept = rows["observed"].to_numpy(), list(map(Kept.from_text, rows["kept"]))
    found = rows[["model", "observed"]].assign(key_=rows["key"], time_=rows["time"], origin_=rows["origin"])
    for name in ("mean", "lower", "upper"):
        found[name] = [getattr(own, name) for own in kept]
    found["covered"] = (found["lower"] <= y) & (y <= found["upper"])
    found["crps"] = [own.distribution.crps(value) for own, value in zip(kept, y, strict=True)]
    found["naive_crps"] = Naive(rows["naive"].to_numpy(), rows["naive_sd"].to_numpy(), discrete).crps(y)
    found["z"] = [own.distribution.normal_score(value) for own, value in zip(kept, y, strict=True)]
    found["inflation_"] = [own.inflation for own in kept]
    is_latest = rows["origin"] == rows.groupby(["key", "time"])["origin"].transform("max")
    found["test_"] = np.where(is_latest, "of " + rows["model"] if by_model else "of all", "")
    return found


def p_values(tonight: pd.DataFrame, earlier: pd.DataFrame) -> pd.Series:
    """Test each group that has scores tonight. Where each model forecasts, it drifts only if it leaves them all."""
    tests = ["key_", "test_"]
    wanted = set(tonight.loc[tonight["test_"] != "", tests].itertuples(index=False, name=None))
    rows = pd.concat([own for own in (earlier, tonight) if len(own)]).sort_values("time_", kind="stable")
    origins, z, inflations = (rows[name].to_numpy() for name in ("origin_", "z", "inflation_"))
    found: dict[str, float] = {}
    for (key, test), own in rows.groupby(tests).indices.items():
        if (key, test) in wanted:
            found[key] = max(found.get(key, 0.0), p_value(origins[own], z[own], inflations[own]))
    return pd.Series(found, dtype=float)
