"""How well a job's forecasts have done, in its backtest and since they were made."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import plural

NAIVE = "seasonal_naive"  # in the column `model`


def _crps_text(row: pd.Series) -> str:
    """There is no ratio where the naive forecast is missing, or is perfect, as it is for a constant series."""
    if np.isnan(ratio := row["CRPS over naive"]):
        return f"a CRPS of {row['CRPS']:.3g}"
    return f"{ratio:.2f} times the CRPS of the seasonal naive forecast"


class Accuracy:
    """Sums by model, from one part of the tables at a time, and the groups whose latest test found drift."""

    def __init__(self, by: list[str]) -> None:
        self._by = by
        self._backtest: list[pd.DataFrame] = []
        self._monitor: list[pd.DataFrame] = []
        self._drifted: dict[tuple[Any, ...], tuple[int, float, str, str]] = {}  # the night, |z|, the model and why

    def add_backtest(self, part: pd.DataFrame) -> None:
        """Take some rows of the backtest."""
        rows = part[part["n"] > 0]
        sums = pd.DataFrame(
            {"rows": rows["n"], "covered": rows["coverage"] * rows["n"], "crps": rows["crps"] * rows["n"]}
        )
        is_paired = rows["relative_crps"] > 0
        sums["paired"] = sums["crps"].where(is_paired)
        sums["naive"] = sums["paired"] / rows["relative_crps"]
        sums["groups"], sums["better"] = 1, rows["relative_crps"] < 1
        self._backtest.append(sums.groupby(rows["model"], sort=False).sum())

    def add_monitor(self, part: pd.DataFrame) -> None:
        """Take the next rows of the monitor, which come night by night."""
        sums = part[["covered", "crps"]].assign(rows=1, naive=part["naive_crps"])
        sums["paired"] = sums["crps"].where(sums["naive"].notna())
        self._monitor.append(sums.groupby(part["model"], sort=False).sum())
        keys = map(tuple, part[self._by].to_numpy(object))
        for i, (key, night, drifted) in enumerate(zip(keys, part["night"], part["drifted"], strict=True)):
            if key in self._drifted and self._drifted[key][0] < night:
                del self._drifted[key]
            if drifted and (size := abs(part["z"].iloc[i])) >= self._drifted.get(key, (0, 0.0))[1]:
                self._drifted[key] = night, size, part["model"].iloc[i], self._why(part.iloc[i])

    def _why(self, row: pd.Series) -> str:
        time = row.iloc[len(self._by)]
        when = f"{time:.12g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")
        return (
            f"Its latest rows do not follow their forecasts (p = {row['p_value']:.1g}). At {when} it had "
            f"{row['observed']:.6g}, and the 95% interval was {row['lower']:.6g} to {row['upper']:.6g}."
        )

    @property
    def drifted(self) -> list[tuple[Any, ...]]:
        """Each group's key, a model, and what was seen, from the largest surprise down."""
        return [(*key, *own[2:]) for key, own in sorted(self._drifted.items(), key=lambda item: -item[1][1])]

    @staticmethod
    def _table(parts: list[pd.DataFrame]) -> pd.DataFrame:
        if not parts:
            return pd.DataFrame()
        sums = pd.concat(parts).groupby(level=0, sort=False).sum().astype(float)
        found = pd.DataFrame({"rows": sums["rows"].astype(int), "CRPS": sums["crps"] / sums["rows"]})
        found["CRPS over naive"] = sums["paired"] / sums["naive"].replace(0, np.nan)
        found["95% coverage"] = sums["covered"] / sums["rows"]
        if "groups" in sums:
            found["groups"], found["better than naive"] = sums["groups"].astype(int), sums["better"].astype(int)
        return found.rename_axis("model")

    def tables(self) -> dict[str, pd.DataFrame]:
        """Give a row for each model, under ``Backtest`` and ``Monitor`` where those have scored anything."""
        found = {"Backtest": self._table(self._backtest), "Monitor": self._table(self._monitor)}
        return {name: table for name, table in found.items() if len(table)}

    def lines(self) -> list[str]:
        """Say how each model has done."""
        return [
            f"{source}: {name} has {_crps_text(row)}, and its "
            f"95% intervals cover {row['95% coverage']:.1%} of {plural(int(row['rows']), 'row')}."
            for source, table in self.tables().items()
            for name, row in table.drop(index=NAIVE, errors="ignore").iterrows()
        ]
