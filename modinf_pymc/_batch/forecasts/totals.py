"""The forecast of the sum of a group's new rows. Their errors are dependent, so it comes from joint draws."""

from typing import Any

import numpy as np

from modinf_pymc._batch.forecasts.forecast import Forecasting, NewRows, fits_in, over_usable_rows
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._calls import child_seed
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import as_codes, as_text, gravest
from modinf_pymc._inference.predict import predict
from modinf_pymc._results.fit import Fit
from modinf_pymc._results.predictive import predicted_by
from modinf_pymc.errors import FitError

DRAWS = 4000


def total_columns(how: Forecasting) -> dict[str, Any]:
    """Give the columns of the totals after the keys, with their types."""
    return {"model": str, "n": "int64"} | dict.fromkeys(how.numbers, float) | {"status": str, "notes": str}


def total_row(model: str | None, size: int, found: list[Any] | Failure, how: Forecasting) -> list[Any]:
    """Give those columns, and the codes."""
    if isinstance(found, Failure):
        found = [*[np.nan] * len(how.numbers), "failed", as_text(found.notes), as_codes(found.notes)]
    return [model, size, *found]


def total(result: Fit | Failure, new: NewRows, how: Forecasting, seed: int) -> list[Any] | Failure:
    """Give the numbers, the status, the notes and the codes. A sum needs every one of its rows."""

    def summed(table: Table, _: np.ndarray) -> list[Any]:
        assert not isinstance(result, Failure)
        predictive = predict(result, table, uncertainty=how.uncertainty, seed=seed)
        predicted = predicted_by(predictive)[0].for_intervals
        sums = predicted.draws(DRAWS, np.random.default_rng(child_seed(seed, "total"))).sum(axis=1)
        if np.isnan(sums).any():
            raise FitError(f"Some rows have no forecast. {as_text(predictive._diagnostics)}")
        sd = sums.std(ddof=1) if np.isfinite(predicted.variance()).all() else np.nan
        quantiles = np.quantile(sums, how.quantiles, method="inverted_cdf")
        status, notes = gravest(fit.status for fit in fits_in(result)), predictive._diagnostics
        return [predictive.mean().sum(), sd, *quantiles.astype(float), status, as_text(notes), as_codes(notes)]

    if isinstance(result, Failure):
        return result
    found, _, reasons = over_usable_rows(result, new, summed)
    return next(iter(reasons.values())) if reasons or found is None else found
