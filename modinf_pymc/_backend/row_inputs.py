"""The rows that a graph sums over: shortened where the likelihood allows it, and split by kind of censoring."""

import numpy as np

from modinf_pymc._backend.structure import ROWS
from modinf_pymc._data.design import Design
from modinf_pymc._families._base import PIECE, average, mean_square

PARTS = {"plain": ("exact",), "censored": ("exact", "right"), "interval": ("exact", "right", "left", "between")}
SHORTEN_FROM = 32  # rows

type Arrays = dict[str, np.ndarray]


def _distinct(y: np.ndarray, weights: np.ndarray | None, low: float, high: float) -> Arrays:
    if high - low <= min(len(y), PIECE):
        counts = np.zeros(int(high - low) + 1)
        for part in (slice(i, i + PIECE) for i in range(0, len(y), PIECE)):
            counts += np.bincount(
                (y[part] - low).astype(np.intp), None if weights is None else weights[part], len(counts)
            )
        seen = np.flatnonzero(counts)
        return {"y": seen + low, "weight": counts[seen]}
    values, inverse = np.unique(y, return_inverse=True)
    return {"y": values, "weight": np.bincount(inverse, weights).astype(float)}


def _two_points(y: np.ndarray, weights: np.ndarray | None, n: int) -> Arrays:
    """Give two rows with the count, mean and variance of many, and so with the same normal likelihood."""
    mean = average(y, weights)
    spread = np.sqrt(mean_square(y, weights, mean))
    return {"y": mean + np.array([-spread, spread]), "weight": np.full(2, n / 2)}


def _triangle(arrays: Arrays, weights: np.ndarray) -> Arrays:
    """Give a few rows with the cross products of many, and so with the same likelihood in a linear regression."""
    keys = [key for key in arrays if key != "weight"]
    columns = np.column_stack([arrays[key] for key in keys])
    triangle = np.linalg.qr(columns * np.sqrt(weights)[:, None], mode="r")
    each = weights.sum() / len(triangle)
    pieces = np.split(triangle / np.sqrt(each), np.cumsum([arrays[key][0].size for key in keys])[:-1], axis=1)
    short = {key: piece if arrays[key].ndim == 2 else piece[:, 0] for key, piece in zip(keys, pieces, strict=True)}
    return short | {"weight": np.full(len(triangle), each)}


def _shortened(design: Design, arrays: Arrays) -> Arrays | None:
    """Give fewer rows with exactly the same likelihood, where there are such."""
    plan, y, weights = design.plan, arrays["y"], design.weights
    if design.encoder.labels is not None:
        size = len(design.encoder.labels)
        return {"y": np.arange(float(size)), "weight": np.bincount(y.astype(np.intp), weights, size).astype(float)}
    if len(y) < SHORTEN_FROM:
        return None
    if len(arrays) == 1 and plan.family.discrete:
        return _distinct(y, weights, *design.rows.extent)
    if not plan.family.gaussian or plan.components > 1 or plan.has_groups:
        return None
    if len(arrays) == 1 and not plan.predictors:
        short = _two_points(plan.family.working(y, {}), weights, design.n_obs)
        return short if plan.family.shifts else short | {"y": np.exp(short["y"])}
    links = {name: item.link for name, item in plan.predictors.items()}
    if plan.family.shifts and links == {"mu": "identity"} and "column:sigma" not in arrays:
        return _triangle(arrays, design.counts)
    return None


def row_inputs(design: Design, arrays: Arrays, shift: float) -> Arrays:
    """Give the inputs with one entry a row. `arrays` holds the designs, and `shift` is taken off the response."""
    rows = design.rows
    assert rows.y is not None
    arrays = {"y": rows.y - shift if shift else rows.y} | arrays
    if rows.upper is None:
        arrays = _shortened(design, arrays) or arrays | {"weight": design.counts}
        return {f"{ROWS}exact.{key}": value for key, value in arrays.items()}
    low, high = arrays["y"], rows.upper - shift
    masks = rows.kinds()
    inputs: Arrays = {}
    for part in PARTS[design.encoder.response.kind]:
        own = (
            arrays
            | {"weight": design.counts, "y": high if part == "left" else low}
            | ({"upper": high} if part == "between" else {})
        )
        if masks[part].any():
            own = {key: value[masks[part]] for key, value in own.items()}
        else:
            own = {key: value[:1] for key, value in own.items()} | _filler(design, shift, part)
        inputs |= {f"{ROWS}{part}.{key}": value for key, value in own.items()}
    return inputs


def _filler(design: Design, shift: float, part: str) -> Arrays:
    """Make a harmless row of weight 0, so that a fold without some kind of row keeps the same structure."""
    family, typical = design.plan.family, design.rows.typical
    if family.discrete:
        low, high = family.response.low, family.response.low + 1
    else:
        inside = typical[(typical > family.response.low) & (typical < family.response.high)]
        high = float(inside[0]) - shift
        low = high - (np.ptp(typical) or 1.0) if family.response.low == -np.inf else high / 2
    return {"y": np.array([low]), "weight": np.zeros(1)} | ({"upper": np.array([high])} if part == "between" else {})
