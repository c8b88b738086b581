"""Forecasts that wait for their rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modinf_pymc._batch.series.series import Series
from modinf_pymc._batch.series.times import Times

# `origin` is the last time that had a response, which is -inf for a group without any.
PENDING_COLUMNS: dict[str, Any] = {"origin": float, "time": float, "model": str, "kept": str}
PENDING_COLUMNS |= {"naive": float, "naive_sd": float}


def pending_rows(
    series: Series, ahead: Times, forecasts: Sequence[tuple[list[Any], list[Any]]], season: int | None
) -> list[list[Any]]:
    """Give those columns for each forecast of a time after the origin. `forecasts` pairs rows' models and texts."""
    seen = np.flatnonzero(~np.isnan(series.y))
    origin = float(series.times.values[seen].max(initial=-np.inf))
    later = np.flatnonzero(ahead.values > origin)
    naive = series.naive(seen, ahead.take(later), season)
    return [
        [origin, float(ahead.values[row]), models[row], texts[row], float(centre), float(sd)]
        for models, texts in forecasts
        for row, centre, sd in zip(later.tolist(), naive.centre, naive.sd, strict=True)
        if isinstance(texts[row], str)
    ]
