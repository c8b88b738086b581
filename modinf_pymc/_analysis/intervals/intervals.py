"""Intervals for parameters, for expressions in them, and for the response at given rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from modinf_pymc._analysis.intervals.averaged_parameters import meaning_notes, without_mixed_meanings
from modinf_pymc._analysis.intervals.of_estimate import Options
from modinf_pymc._analysis.intervals.tables import ask, checked_options, for_the_user
from modinf_pymc._analysis.quantities import expressions
from modinf_pymc._analysis.quantities.quantity import Quantity, RowsAt, asked_about, group_notes
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, quiet, warn
from modinf_pymc._data.table import make_table
from modinf_pymc._inference.predict import new_rows
from modinf_pymc._results.fit import Fit, weighted_fits
from modinf_pymc._spec.quantity import response_calls
from modinf_pymc.errors import SpecError


def _of_parameters(result: Fit, bounds: Sequence[BoundModel], options: Options) -> pd.DataFrame:
    names = expressions.shared_names(bounds)
    if not names and len(bounds) > 1:
        raise SpecError("The models share no parameter. Ask about the response, as in intervals(result, 'mean()').")
    labels = [(name,) for name in names]
    table = ask(
        result, lambda own: [expressions.parameters(own, names, labels)], options, ["name"], meaning_notes(bounds)
    )
    return without_mixed_meanings(table, bounds, {name: [name] for name in names})


def _rows_by_column(bound: BoundModel, table: Any, columns: Sequence[str], seed: int) -> dict[tuple[str, ...], RowsAt]:
    """Give the rows of each column of a vector response, or else of the one response, by how their labels end."""
    if not columns:
        return {(): RowsAt(bound, table, seed)}
    return {(name,): RowsAt(bound, table, seed, column=name) for name in columns}


def interval_table(result: Fit, quantities: Any, at: Any, options: Options) -> pd.DataFrame:
    """Do the work of `intervals`, and raise no warning."""
    bounds = [fit._bound for _, fit in weighted_fits(result, "intervals")]
    if quantities is None and at is None:
        return _of_parameters(result, bounds, options)
    texts = {} if quantities is None else expressions.named_texts(quantities)
    trees = {name: expressions.parse(text, bounds) for name, text in texts.items()}
    notes = meaning_notes(bounds) if any(tree.names for tree in trees.values()) else ()
    tables: list[Any] = [None] * len(bounds)
    if reads_response := any(map(response_calls, trees.values())):
        tables, cautions = new_rows([asked_about(bound) for bound in bounds], at, "error")
        notes += cautions + group_notes(bounds, None if at is None else make_table(at).columns)
    elif at is not None:
        raise SpecError("at gives rows for quantities of the response, such as 'mean()', and none was asked for.")
    places = [()] if tables[0] is None else [(label,) for label in tables[0].labels]
    columns = bounds[0].family.columns if reads_response else ()

    def question(bound: BoundModel) -> list[Quantity]:
        rows = _rows_by_column(bound, tables[bounds.index(bound)], columns, child_seed(options.seed, "groups"))
        return [
            expressions.written(tree, bound, own, [(name, *place, *ending) for place in places])
            for name, tree in trees.items()
            for ending, own in rows.items()
        ]

    levels = ["name"] if tables[0] is None else ["name", "row"]
    table = ask(result, question, options, [*levels, "column"] if columns else levels, notes)
    return without_mixed_meanings(table, bounds, {name: tree.names for name, tree in trees.items()})


def intervals(
    result: Fit,
    quantities: Mapping[str, str] | Sequence[str] | str | None = None,
    *,
    at: Any = None,
    prob: float = 0.95,
    method: str | None = None,
    cluster: Any = None,
    replicates: int = 1000,
    seed: int | None = None,
) -> pd.DataFrame:
    """Give estimates, intervals and p-values for parameters, or for any function of them.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit.
    quantities : dict, list or str, optional
        Text by name: on the parameters, as ``"exp(smoke)"``, or on the response, as ``"mean()"``, ``"sd()"``,
        ``"quantile(0.5)"``, ``"cdf(12)"``, ``"sf(365)"`` or ``"prob(0)"``. By default, the parameters.
    at : table, optional
        The rows at which the response is asked about. By default, the training rows.
    prob : float
        The level of the intervals.
    method : str, optional
        ``profile``, ``wald``, ``t``, ``robust`` or ``bootstrap`` for an estimate; ``central`` or ``hdi`` otherwise.
        By default an estimate gets ``t`` in a normal model, the profile for other parameters and wherever Wald's
        interval is doubtful, and else Wald's, all with small-sample degrees of freedom. If you name ``profile`` or
        ``wald``, you get its large-sample form.
    cluster : str or sequence, optional
        The column, or the values, that say which rows belong together. It makes ``robust`` the default.
    replicates : int
        The number of bootstrap resamples.
    seed : int, optional
        Fixes the resamples, and any draws.

    Returns
    -------
    pandas.DataFrame
        ``estimate``, ``stderr``, ``lower``, ``upper``, ``p_value``, ``df``, ``method`` and ``notes``, by name, and by
        row where rows differ. A vector's response is asked about by column. The p-value tests against 0, and is NaN
        where that has no meaning.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("bernoulli"), [1] * 7 + [0] * 3)
    >>> mi.intervals(fit).loc["p", ["lower", "upper"]].astype(float).round(4).tolist()
    [0.3935, 0.9154]
    """
    with quiet():
        table = interval_table(result, quantities, at, checked_options(prob, method, cluster, replicates, seed))
    warn(table.attrs["notes"])
    return for_the_user(table)
