"""The rows to predict, as the next times of each series: checked, or made from a horizon."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.forecast import NewRows
from modinf_pymc._batch.forecasts.new_data import NewData
from modinf_pymc._batch.groups.fits import Failure, attempt
from modinf_pymc._batch.series.times import Step, Times, commonest, read_times, step_of
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import SpecError

MAX_ROWS = 50_000_000
_NO_STEP = "The times of this group have no regular step, so its next ones are unknown. Give predict.data."


def require_functions_of_time(models: Mapping[str, Model | CustomModel], time: str) -> None:
    """Refuse a formula that reads a column whose future is unknown."""
    for name, model in models.items():
        if others := [column for column in plan_of(model).predictor_columns if column != time]:
            raise SpecError(
                f"predict.horizon gives only the next values of {time!r}, but models.{name} also reads "
                f"{others[0]!r}. Give its future values in a file, as predict.data."
            )


def with_checked_times(new: NewData, by: Sequence[str], time: str) -> NewData:
    """Fail the rows without a time. The monitor knows a row by its key and its time, so refuse two with the same."""
    times = read_times(new.rows.table, time).values
    keys = new.shown[list(by)].reset_index(drop=True).assign(**{time: times})
    if (twice := (keys.duplicated() & keys.notna().all(axis=1)).to_numpy()).any():
        new.rows.table.refuse(
            time, twice, "its group has that time already. Add the column that tells them apart to by"
        )
    untimed = {
        row: {time: f"Column {time!r} is empty in this row."} for row in np.flatnonzero(np.isnan(times)).tolist()
    }
    strays = untimed | {row: untimed.get(row, {}) | dict(cells) for row, cells in new.rows.strays.items()}
    return replace(new, rows=replace(new.rows, strays=strays))


def _end(table: Table, time: str) -> tuple[Times, Step | None, bool]:
    """Give a series' last time, its step, and whether it is too short or too sparse to show one but may have one."""
    distinct = read_times(table, time).distinct()
    last = distinct.take(np.arange(len(distinct.values))[-1:])
    is_whole = bool((distinct.on_the_clock % (1 if distinct.dates is None else 60) == 0).all())
    return last, step_of(distinct), bool(len(last.values)) and (len(distinct.values) < 3 or is_whole)


def future_rows(keys: pd.DataFrame, tables: Iterable[Table], time: str, horizon: int) -> NewData:
    """Give each group the `horizon` times after its last. One whose times are unknown gets one row, which fails."""
    if len(keys) * horizon > MAX_ROWS:
        raise SpecError(f"predict.horizon makes {len(keys) * horizon:,} rows, and the limit is {MAX_ROWS:,}.")
    ends = [attempt(_end, table, time) for table in tables]
    usual = commonest(end[1] for end in ends if not isinstance(end, Failure))
    found: list[Sequence[object]] = []
    reasons: dict[int, str] = {}
    for i, end in enumerate(ends):
        if not isinstance(end, Failure) and (step := end[1] or (usual if end[2] else None)):
            found.append(step.following(end[0], horizon))
        else:
            found.append([None])
            reasons[i] = end.reason if isinstance(end, Failure) else _NO_STEP
    sizes = [len(own) for own in found]
    shown = keys.iloc[np.repeat(np.arange(len(keys)), sizes)].reset_index(drop=True)
    shown[time] = pd.Series([value for own in found for value in own])
    starts = np.cumsum(sizes) - sizes
    strays = {int(starts[i]): {time: reason} for i, reason in reasons.items()}
    return NewData(shown, NewRows(make_table(shown[[time]]), strays, time), [])
