"""`backtest`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from modinf_pymc._batch.backtests.rolling import BACKTEST_COLUMNS, Backtest, Backtesting, require_own_names
from modinf_pymc._batch.groups.fits import Fitting, check_method, typed_frame
from modinf_pymc._batch.groups.keys import Groups, key_names, split
from modinf_pymc._batch.series.outcome import outcome_of
from modinf_pymc._batch.series.times import check_times
from modinf_pymc._batch.sharing.history import History
from modinf_pymc._batch.sharing.learning import learn, sharing_method, with_free_names
from modinf_pymc._calls import choice, chosen_seed, quiet, warn
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.table import Table, column_names, make_table
from modinf_pymc._diagnostics import Diagnostic, diagnostic, messages
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.predict import check_uncertainty
from modinf_pymc._progress import Progress
from modinf_pymc._spec.model import CustomModel, Model, for_columns, plan_of
from modinf_pymc._spec.model_space import is_model, model_space
from modinf_pymc.errors import DataError, SpecError

STACK_GROUPS, STACK_ROWS = 50, 100_000


def _keys_and_rows(
    models: Mapping[str, Model | CustomModel], data: Any, by: list[str], time: str
) -> tuple[Groups, Table]:
    if time in by:
        raise SpecError(f"The column {time!r} cannot be both the time and a group key.")
    if bare := [name for name, own in models.items() if isinstance(own, Model) and own.formula is None]:
        raise SpecError(f"The model {bare[0]!r} needs a formula, to say which column it forecasts.")
    used = [time, *(name for own in models.values() for name in plan_of(own).columns)]
    if any(isinstance(own, CustomModel) for own in models.values()):
        used += [name for name in column_names(data) if name not in by]
    whole = make_table(data, list(dict.fromkeys([*by, *used])))
    if not len(whole):
        raise DataError("The data has no rows.")
    keys = data[by] if isinstance(data, pd.DataFrame) else whole.frame()[by].infer_objects()
    return split(keys), with_spellings(make_table(whole, list(dict.fromkeys(used))))


def _notes(table: pd.DataFrame) -> list[Diagnostic]:
    noted = table["notes"][table["notes"] != ""]
    return [diagnostic("backtests_with_notes", count=len(noted), example=own) for own in noted[:1]]


def backtest(
    models: Model | CustomModel | Mapping[str, Any] | Sequence[Any],
    data: Any,
    *,
    by: str | Sequence[str] = (),
    time: str,
    horizon: int,
    origins: int,
    season: int | None = None,
    share: bool = False,
    method: str | None = None,
    uncertainty: bool | None = None,
    draws: int = 1000,
    chains: int = 4,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> pd.DataFrame:
    """Score forecasts of each group's last times, from fits to the rows before them, beside a seasonal naive one.

    Parameters
    ----------
    models : Model or CustomModel, or a dict or list of them
        They must have the same response, which is one number for each row.
    data : table
        The observations, with the keys and the times.
    by : str or list of str, optional
        The columns whose values make a series.
    time : str
        The column of numbers or dates that orders the rows.
    horizon, origins : int
        The number of times that each fit forecasts, and of fits. Origins are `horizon` times apart, and the last
        forecast ends at the group's last time.
    season : int, optional
        The naive forecast's lag, in steps. By default 7 for days, 12 for months and so on, and 1 for numbers.
    share : bool
        Whether to learn the free names in the priors from all groups' rows before each origin, as `tune_prior` does.
    method : str, optional
        As in `fit_many`. By default ``ml``, or with `share` ``exact`` where that exists and otherwise ``laplace``.
    uncertainty : bool, optional
        The scores allow for the uncertainty of an estimate, unless this is False.
    draws, chains, progress, missing, seed
        As in `fit_many`.

    Returns
    -------
    pandas.DataFrame
        A row for each group and model: the means over ``n`` rows of the ``log_score``, the ``crps``, the absolute error
        of the median (``mae``) and the ``coverage`` of 95% intervals. ``relative_crps`` is the CRPS over the naive
        forecast's on the same rows. ``notes`` says why any row was not forecast.

    Examples
    --------
    >>> sales = {"week": range(8), "units": [4, 6, 5, 7, 3, 6, 4, 5]}
    >>> table = mi.backtest({"flat": mi.Model("poisson", "units")}, sales, time="week", horizon=2, origins=2)
    >>> table[["model", "crps", "mae", "n"]].round(2)
                model  crps  mae  n
    0            flat  0.83  1.0  4
    1  seasonal_naive  1.47  2.0  4
    """
    options, seed, keys = (
        Backtesting(time, horizon, origins, season),
        chosen_seed(seed),
        key_names(by, BACKTEST_COLUMNS),
    )
    check_uncertainty(uncertainty)
    choice(missing, "missing", ("error", "drop"))
    named = model_space([models] if is_model(models) else models)
    named = {name: for_columns(own, column_names(data), besides=keys) for name, own in named.items()}
    require_own_names(named)
    with quiet():
        groups, table = _keys_and_rows(named, data, keys, time)
        check_times(groups.tables(table), time)
        outcome, shared = outcome_of(named, groups.tables(table), missing, "A backtest"), {}
        if share:
            history, tuned = History(lambda: [(table, groups)], missing, time), with_free_names(named, keys)
            method, cutoffs = sharing_method(method, named, history), history.cutoffs(options.horizon, options.origins)
            shared = {name: {at: learn(tuned[name], history.before(at)) for at in cutoffs} for name in tuned}
        fitting = Fitting(method or "ml", sampling=Sampling(draws, chains=chains, progress=False))
        for name in named.keys() - shared.keys():
            check_method(named[name], fitting.name, groups.tables(table), missing)
        test, rows = Backtest(named, options, outcome, fitting, missing, uncertainty is False, shared), []
        with Progress("Backtesting", len(groups), progress) as bar:
            for span in groups.spans(STACK_GROUPS, STACK_ROWS):
                rows += [row[:-1] for own in test.run(groups.batch(table, span, seed)) for row in own.rows()]
                bar.update(span.stop)
    owners = [i // (len(named) + 1) for i in range(len(rows))]
    frame = groups.keyed(owners, typed_frame(rows, BACKTEST_COLUMNS))
    notes = _notes(frame) + ([groups.keyless_note(table)] if len(groups.keyless) else [])
    frame.attrs = {"seed": seed, "notes": messages(notes)}
    warn(notes)
    return frame
