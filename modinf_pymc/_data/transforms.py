"""What each of a formula's transforms learns from the training rows, and how it then acts on any rows.

formulaic does the arithmetic. A state is plain data under our own names, and saved files hold it as it is.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.dates import column_spellings, date_readings, is_iso, only_reading
from modinf_pymc._data.table import Table
from modinf_pymc._data.zones import clock_in, instants_in, learn_zone
from modinf_pymc._spec.factor import SCALINGS, Transform
from modinf_pymc._spec.syntax import quoted
from modinf_pymc.errors import DataError

type State = dict[str, Any]

_NAMES = {
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}


def _call(name: str, x: np.ndarray, options: Mapping[str, Any], state: State) -> Any:
    from formulaic.transforms import TRANSFORMS

    # Held-out rows often lie past the training range, so a B-spline's end pieces are continued.
    beyond = {"extrapolation": "extend"} if name == "bs" else {}
    return TRANSFORMS["cr" if name == "ns" else name](x, **options, **beyond, _state=state)


def learn_transform(name: str, x: np.ndarray, options: Mapping[str, Any]) -> State:
    """Learn a scaling, a polynomial or a spline."""
    found: State = {}
    if name == "ns":  # as R's: a natural spline without a constant, whose knots are quantiles of all the rows
        quantiles = np.quantile(x, np.linspace(0, 1, (options.get("df") or 1) + 1)[1:-1]).tolist()
        options = {"knots": quantiles if options.get("knots") is None else options["knots"], "constraints": "center"}
    _call(name, x, options, found)
    if name in SCALINGS:
        return {"centre": np.asarray(found["center"]).tolist(), "spread": np.asarray(found["scale"]).tolist()}
    if name == "poly":  # the three-term recurrence of its orthogonal polynomials; a raw one has none
        shifts, norms = found.get("alpha", {}), found.get("norms2", {})
        return {"shifts": [shifts[k] for k in sorted(shifts)], "squared_norms": [norms[k] for k in sorted(norms)]}
    ends = options.get("degree", 3) + 1  # a B-spline repeats each outer knot this often
    inner = found["knots"][ends:-ends] if name == "bs" else found["knots"][1:-1]
    state = {"lower": found["lower_bound"], "upper": found["upper_bound"], "knots": inner}
    return state if name == "bs" else state | {"constraints": np.asarray(found["constraints"]).tolist()}


def apply_transform(name: str, x: np.ndarray, options: Mapping[str, Any], state: State) -> Any:
    """Give a scaling's values, or the columns of a polynomial or a spline."""
    if name in SCALINGS:
        centred = x if state["centre"] is None else x - state["centre"]
        return centred if state["spread"] is None else centred / state["spread"]
    if name == "poly":
        recurrence = {"alpha": dict(enumerate(state["shifts"])), "norms2": dict(enumerate(state["squared_norms"]))}
        return _call(name, x, options, recurrence)
    pinned = {"df": None, "knots": state["knots"], "lower_bound": state["lower"], "upper_bound": state["upper"]}
    if state.get("constraints") is not None:
        pinned["constraints"] = np.array(state["constraints"])
    return _call(name, x, {**options, **pinned}, {})


def _wording(transform: Transform, column: str) -> dict[str, str]:
    advice = f"Give its spelling, as in {transform.name}({quoted(column)}, '%d/%m/%Y')."
    return {"subject": f"Column {column!r}", "advice": advice}


def _read_dates(
    transform: Transform, table: Table, column: str, spellings: list[str], *, local: bool
) -> pd.DatetimeIndex:
    """Read a column in the training rows' spelling, or as ISO dates. With `local`, as on the clock, without zones."""
    values, wording = np.asarray(table.columns[column]), _wording(transform, column)
    try:
        readings = date_readings(values, spellings, local=local, **wording)
    except DataError:
        if not is_iso(values[0]):
            raise
        readings = date_readings(values, local=local, **wording)
    return only_reading(readings, values, **wording)


def learn_dates(transform: Transform, table: Table, column: str) -> State:
    """Learn how a column spells its dates, their time zone if they have one, and the first of them."""
    values, wording = np.asarray(table.columns[column]), _wording(transform, column)
    given = [str(transform.options["format"])] if transform.options else column_spellings(table.columns[column])
    readings = date_readings(values, given, local=False, **wording)
    dates = only_reading(readings, values, **wording)
    spellings = [spelling for spelling in readings if spelling] or list(given)
    if dates.tz is None:
        return {"spellings": spellings, "first": dates.min(), "zone": None}
    zone = learn_zone(dates, _read_dates(transform, table, column, spellings, local=True))
    return {"spellings": spellings, "first": dates.min(), "zone": zone}


def _in_training_time(transform: Transform, table: Table, column: str, state: State) -> pd.DatetimeIndex:
    """Give instants for `days`, which counts elapsed time, and the training zone's clock for the calendar."""
    read = functools.partial(_read_dates, transform, table, column, state["spellings"])
    if "zone" not in state:  # a saved fit whose coefficients were found from the times on the clock
        return read(local=True)
    zone = state["zone"]
    dates = read(local=False)
    if dates.tz is None:
        return instants_in(zone, dates, f"Column {column!r}") if zone and transform.name == "days" else dates
    if zone is None:
        problem = "the training rows have no time zone to convert it to. Give both a zone, or neither"
        table.refuse(column, dates.notna(), problem)
    return dates if transform.name == "days" else clock_in(zone, dates, read(local=True))


def apply_dates(transform: Transform, table: Table, column: str, state: State) -> np.ndarray | pd.Categorical:
    """Give the days since the first training date, or a part of the calendar."""
    dates = _in_training_time(transform, table, column, state)
    if transform.name == "days":
        return np.asarray((dates - state["first"]) / pd.Timedelta(days=1))
    if transform.name == "year":
        return np.asarray(dates.year, dtype=np.int64)
    codes = dates.day_of_week if transform.name == "weekday" else dates.month - 1
    return pd.Categorical.from_codes(codes, _NAMES[transform.name])
