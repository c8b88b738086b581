"""Score waiting forecasts against the rows that have arrived. The column ``group_`` numbers each row's series."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.kept import Kept
from modinf_pymc._batch.monitor.drift import p_value
from modinf_pymc._batch.series.naive import Naive
from modinf_pymc._batch.series.series import Series
from modinf_pymc._batch.series.times import ROUNDING

# After the keys and the time. The table also has `drifted`, which is known only once every group has been tested.
MONITOR_COLUMNS: dict[str, Any] = {"origin": float, "night": "int64", "model": str, "observed": float}
MONITOR_COLUMNS |= dict.fromkeys(["mean", "lower", "upper"], float) | {"covered": bool}
MONITOR_COLUMNS |= dict.fromkeys(["crps", "naive_crps", "z", "p_value"], float)
# What later tests need too. A row's `test_` names the model whose drift it tells of, or is empty.
TEST_COLUMNS: dict[str, Any] = {"key_": str, "time_": float, "origin_": float, "inflation_": float, "test_": str}


def observed_at(series: Series, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each time as the series has it, and the response there, which is NaN unless exactly one row has one.

    Where the step is a fraction, a time from a horizon and that of its row differ by their rounding.
    """
    known = series.distinct.values
    if series.times.dates is None and (step := series.step) and step.size % 1:
        nearest = pd.Index(known).get_indexer(times, method="nearest", tolerance=ROUNDING * step.size)
        times = np.where(nearest < 0, times, known[nearest])
    seen = pd.Series(series.y, series.times.values).dropna()
    return times, seen[~seen.index.duplicated(keep=False)].reindex(times).to_numpy()


def not_yet_scored(arrived: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Leave out the times that were scored `earlier`. A row that is absent for a night is forecast again."""
    done = pd.MultiIndex.from_frame(earlier[["group_", "time_"]])
    return arrived[~pd.MultiIndex.from_frame(arrived[["group_", "time"]]).isin(done)]


def scored(arrived: pd.DataFrame, *, discrete: bool, by_model: bool) -> pd.DataFrame:
    """Score pending rows that have the column ``observed``. Only the latest forecast of a time is tested for drift."""
    rows = arrived.sort_values(["group_", "time", "origin"], kind="stable")
    y, kept = rows["observed"].to_numpy(), list(map(Kept.from_text, rows["kept"]))
    found = rows[["group_", "model", "observed"]].assign(key_=rows["key"], time_=rows["time"], origin_=rows["origin"])
    for name in ("mean", "lower", "upper"):
        found[name] = [getattr(own, name) for own in kept]
    found["covered"] = (found["lower"] <= y) & (y <= found["upper"])
    found["crps"] = [own.distribution.crps(value) for own, value in zip(kept, y, strict=True)]
    found["naive_crps"] = Naive(rows["naive"].to_numpy(), rows["naive_sd"].to_numpy(), discrete).crps(y)
    found["z"] = [own.distribution.normal_score(value) for own, value in zip(kept, y, strict=True)]
    found["inflation_"] = [own.inflation for own in kept]
    is_latest = rows["origin"] == rows.groupby(["group_", "time"])["origin"].transform("max")
    found["test_"] = np.where(is_latest, "of " + rows["model"] if by_model else "of all", "")
    return found


def p_values(tonight: pd.DataFrame, earlier: pd.DataFrame) -> pd.Series:
    """Test each group that has scores tonight. Where each model forecasts, it drifts only if it leaves them all."""
    tests = ["group_", "test_"]
    wanted = set(tonight.loc[tonight["test_"] != "", tests].itertuples(index=False, name=None))
    rows = pd.concat([own for own in (earlier, tonight) if len(own)]).sort_values("time_", kind="stable")
    origins, z, inflations = (rows[name].to_numpy() for name in ("origin_", "z", "inflation_"))
    found: dict[int, float] = {}
    for (group, test), own in rows.groupby(tests).indices.items():
        if (group, test) in wanted:
            found[group] = max(found.get(group, 0.0), p_value(origins[own], z[own], inflations[own]))
    return pd.Series(found, dtype=float)
