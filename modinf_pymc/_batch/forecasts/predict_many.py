"""One model's predictions for many groups, in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from modinf_pymc._batch.forecasts.forecast import (
    QUANTILES,
    Forecasting,
    NewRows,
    checked_quantiles,
    forecast,
)
from modinf_pymc._batch.forecasts.table import ForecastTable, forecast_notes
from modinf_pymc._batch.groups.fit_many import each_fit, keys_and_columns
from modinf_pymc._batch.groups.fits import Fitting, check_method
from modinf_pymc._batch.groups.keys import key_names, key_texts, split
from modinf_pymc._calls import child_seed, choice, chosen_seed, quiet, warn
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.table import make_table
from modinf_pymc._diagnostics import messages
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._spec.model import CustomModel, Model, as_spec, plan_of
from modinf_pymc._spec.model_space import family_title
from modinf_pymc.errors import DataError, SpecError


def _new_rows(model: Model | CustomModel, new_data: Any, by: list[str]) -> tuple[pd.DataFrame, NewRows]:
    """Give the new rows as they are shown, and as the model reads them."""
    table = make_table(new_data)
    make_table(table, [*by, *plan_of(model).predictor_columns])
    if not len(table):
        raise DataError("The new data has no rows.")
    shown = new_data if isinstance(new_data, pd.DataFrame) else table.frame().infer_objects()
    if isinstance(model, CustomModel):
        table = make_table(table, [name for name in table.columns if name not in by])
    return shown, NewRows(with_spellings(table))


def predict_many(
    model: Model | CustomModel,
    data: Any,
    new_data: Any,
    *,
    by: str | Sequence[str],
    method: str = "ml",
    quantiles: float | Sequence[float] = QUANTILES,
    uncertainty: bool | None = None,
    penalty: float | Callable[[dict[str, Any]], Any] | None = None,
    l1_ratio: float = 0.0,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> pd.DataFrame:
    """Fit one model to each group of rows, and predict each new row from its group's fit.

    Parameters
    ----------
    model, data, by, method
        As in `fit_many`. Only the groups that have new rows are fitted.
    new_data : table
        The rows to predict, with the key columns and those that the formulas read.
    quantiles : float or list of float
        The levels of the quantiles to give.
    uncertainty : bool, optional
        What allows for the uncertainty of an estimate's parameters: by default ``sd`` and the quantiles, with True
        the mean too, and with False nothing.
    penalty, l1_ratio, draws, tune, chains, cores, progress, missing, seed
        As in `fit_many`. `missing` acts on `data` alone: a new row is never dropped.

    Returns
    -------
    pandas.DataFrame
        The new rows in their order, with ``model``, ``mean``, ``sd``, ``q0.5`` and so on, ``status`` and ``notes``.
        A row with an unknown group, an unseen level, a gap or no fit has the status ``failed``, and the reason in
        ``notes``. ``attrs`` has the ``seed``, and the ``notes`` that were raised as warnings.

    Examples
    --------
    >>> sales = {"store": ["a", "a", "b", "b"], "units": [1, 3, 6, 10]}
    >>> table = mi.predict_many(mi.Model("poisson", "units"), sales, {"store": ["b", "c"]}, by="store", quantiles=0.9)
    >>> table[["store", "mean", "q0.9", "status"]].round(4)
      store  mean  q0.9  status
    0     b   8.0  13.0      ok
    1     c   NaN   NaN  failed
    """
    how, seed = Fitting(method, penalty, Sampling(draws, tune, chains, cores), l1_ratio), chosen_seed(seed)
    options = Forecasting(checked_quantiles(quantiles), uncertainty, method)
    choice(missing, "missing", ("error", "drop"))
    if not (names := key_names(by, ())):
        raise SpecError("by must name at least one column.")
    model = as_spec(model)
    with quiet():
        keys, table = keys_and_columns(model, data, names)
        shown, new = _new_rows(model, new_data, names)
        groups, found = split(keys), ForecastTable(shown, names, options)
        check_method(model, method, groups.tables(table), missing)
        asked = groups.select([i for i, key in enumerate(key_texts(groups.keys)) if key in found.rows])
        title = family_title(model)
        fits = each_fit(model, table, asked, how, missing=missing, seed=seed, progress=progress)
        for fit, key in zip(fits, key_texts(asked.keys), strict=True):
            found.add(key, forecast(title, fit, new.take(found.rows[key]), options, child_seed(seed, *key)))
        frame = found.frame([title])
    notes = forecast_notes(frame)
    if len(groups.keyless):
        notes.append(groups.keyless_note(table))
    frame.attrs = {"seed": seed, "notes": messages(notes)}
    warn(notes)
    return frame
