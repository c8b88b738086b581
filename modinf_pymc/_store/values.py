"""Data as strict JSON and back, exactly. What JSON has no type for becomes an object with the key ``$``."""

import base64
import datetime
import math
import zlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._spec.model import Model
from modinf_pymc.errors import SpecError

_LISTED = 200  # numbers; a larger array is packed


def _array(values: np.ndarray) -> dict[str, Any]:
    shape = list(values.shape)
    if values.dtype.kind not in "biufmM":
        kind = "text" if values.dtype.kind == "U" else "object"
        return {"$": "array", "dtype": kind, "shape": shape, "values": [encode(item) for item in values.ravel()]}
    values = values.astype(values.dtype.newbyteorder("<"), copy=False)
    head = {"$": "array", "dtype": values.dtype.str, "shape": shape}
    if values.size <= _LISTED and values.dtype.kind in "biuf" and values.itemsize <= 8:
        return head | {"values": encode(values.ravel().tolist())}
    return head | {"packed": base64.b64encode(zlib.compress(values.tobytes(), 1)).decode()}


def _labels(values: pd.Index | pd.Series) -> dict[str, Any]:
    """Write the values of an index or a series, with pandas' own type where they have one."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {"values": encode(values.array), "dtype": None}
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"
    dtype = None if plain else str(values.dtype)
    return {"values": _array(values.to_numpy() if plain else values.to_numpy(dtype=object)), "dtype": dtype}


def _tagged(value: Any) -> dict[str, Any]:
    """Write a value of one of the libraries' types."""
    match value:
        case pd.DataFrame():
            columns = [_labels(column) for _, column in value.items()]
            return {"$": "frame", "index": encode(value.index), "names": encode(value.columns), "columns": columns}
        case pd.Series():
            return {"$": "series", "index": encode(value.index), "name": encode(value.name)} | _labels(value)
        case pd.RangeIndex():
            return {"$": "range", "range": [value.start, value.stop, value.step], "name": encode(value.name)}
        case pd.MultiIndex():
            return {"$": "levels", "levels": [encode(value.get_level_values(i)) for i in range(value.nlevels)]}
        case pd.Index():
            return {"$": "index", "name": encode(value.name)} | _labels(value)
        case pd.Categorical():
            codes, labels = _array(value.codes), encode(value.categories)
            return {"$": "categorical", "codes": codes, "categories": labels, "ordered": bool(value.ordered)}
        case np.ndarray():
            return _array(value)
        case Diagnostic():
            return {"$": "diagnostic", **encode(vars(value))}
        case Model():
            return {"$": "model", "value": value.to_dict()}
    return _scalar(value)


def _scalar(value: Any) -> dict[str, Any]:
    match value:
        case Decimal():
            return {"$": "decimal", "value": str(value)}
        case pd.Timestamp():
            return {"$": "timestamp", "value": value.isoformat(), "unit": value.unit}
        case pd.Period():
            return {"$": "period", "value": str(value), "freq": value.freqstr}
        case pd.Interval():
            return {"$": "interval", "ends": encode([value.left, value.right]), "closed": value.closed}
        case datetime.datetime() | datetime.date() | datetime.time():
            kind = next(name for name in ("datetime", "date", "time") if isinstance(value, getattr(datetime, name)))
            return {"$": kind, "value": value.isoformat()}
        case datetime.timedelta():
            return {"$": "timedelta", "value": pd.Timedelta(value).value}
    raise SpecError(f"The result holds {value!r}, a {type(value).__name__}, which cannot be saved. Use text for it.")


def _has_plain_keys(value: Mapping[Any, Any]) -> bool:
    return all(isinstance(key, str) and key != "$" for key in value)


def encode(value: Any) -> Any:
    """Turn data into what strict JSON can hold."""
    value = value.item() if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) else value
    if value is pd.NA or value is pd.NaT:
        return None
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        case list():
            return list(map(encode, value))
        case tuple():
            return {"$": "tuple", "values": list(map(encode, value))}
        case Mapping() if _has_plain_keys(value):
            return {key: encode(item) for key, item in value.items()}
        case Mapping():
            return {"$": "pairs", "values": [[encode(key), encode(item)] for key, item in value.items()]}
    return _tagged(value)


def _read_array(node: dict[str, Any]) -> np.ndarray:
    if node["dtype"] in ("text", "object"):
        values = np.fromiter(node["values"], object).astype(str if node["dtype"] == "text" else object)
    elif (dtype := np.dtype(node["dtype"])).kind not in "biufmM":
        raise ValueError(f"an array has the type {node['dtype']!r}")
    elif "packed" in node:
        values = np.frombuffer(zlib.decompress(base64.b64decode(node["packed"])), dtype).copy()
    else:
        values = np.array(node["values"], dtype)
    return values.reshape(node["shape"])


def _read_series(node: dict[str, Any]) -> pd.Series:
    values, dtype = node["values"], node["dtype"]
    if str(dtype).startswith("datetime64"):  # with a time zone, which the values know only as offsets
        return pd.Series(pd.to_datetime(values, utc=True)).astype(dtype)
    return pd.Series(values, dtype=pd.Series([""]).dtype if dtype == "str" else dtype)  # pandas 2 keeps text as objects


def _read_frame(node: dict[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_read_series, node["columns"]))), index=range(len(node["index"])))
    return frame.set_axis(node["index"]).set_axis(node["names"], axis=1)


_READERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "float": lambda node: float(node["value"]),
    "tuple": lambda node: tuple(node["values"]),
    "pairs": lambda node: dict(node["values"]),
    "array": _read_array,
    "model": lambda node: Model.from_dict(node["value"]),
    "diagnostic": lambda node: Diagnostic(**{key: value for key, value in node.items() if key != "$"}),
    "decimal": lambda node: Decimal(node["value"]),
    "frame": _read_frame,
    "series": lambda node: _read_series(node).set_axis(node["index"]).rename(node["name"]),
    "range": lambda node: pd.RangeIndex(*node["range"], name=node["name"]),
    "levels": lambda node: pd.MultiIndex.from_arrays(node["levels"]),
    "index": lambda node: pd.Index(_read_series(node), name=node["name"]),
    "categorical": lambda node: pd.Categorical.from_codes(node["codes"], node["categories"], node["ordered"]),
    "timestamp": lambda node: pd.Timestamp(node["value"]).as_unit(node["unit"]),
    "period": lambda node: pd.Period(node["value"], node["freq"]),
    "interval": lambda node: pd.Interval(*node["ends"], closed=node["closed"]),
    "datetime": lambda node: datetime.datetime.fromisoformat(node["value"]),
    "date": lambda node: datetime.date.fromisoformat(node["value"]),
    "time": lambda node: datetime.time.fromisoformat(node["value"]),
    "timedelta": lambda node: pd.Timedelta(node["value"]),
}


def decode(node: Any) -> Any:
    """Undo `encode`."""
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    fields = {key: decode(item) for key, item in node.items()}
    return _READERS[fields["$"]](fields) if "$" in fields else fields
