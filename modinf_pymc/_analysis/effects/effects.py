"""Average marginal effects: how the mean response changes with a variable, wherever the model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from modinf_pymc._analysis.effects.contrasts import Contrast, contrasts, default_variables, one_unit
from modinf_pymc._analysis.intervals.of_estimate import Options
from modinf_pymc._analysis.intervals.tables import ask, checked_options, for_the_user
from modinf_pymc._analysis.quantities.columns import by_index, group_codes, training_column, without_missing
from modinf_pymc._analysis.quantities.quantity import Quantity, RowsAt, asked_about, group_notes, require_formula
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, quiet, warn
from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._data.table import Table, make_table
from modinf_pymc._diagnostics import Diagnostic, as_text, diagnostic
from modinf_pymc._inference.predict import new_rows
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._results.fit import Fit, ModelFit, weighted_fits
from modinf_pymc.errors import DataError, SpecError, suggest

LOPSIDED = 0.01  # a second difference against the first, far above what a smooth mean has over so small a step


@dataclass(frozen=True, eq=False)
class _Groups:
    """The rows to average over. `shares` is a sparse array of rows by groups, and each of its columns adds up to 1."""

    names: list[str]
    keys: list[tuple[Any, ...]]
    shares: Any


def _lists_columns(by: Any, at: Any, n_rows: int) -> bool:
    """Tell a list of columns' names from one of a value for each row."""
    if not isinstance(by, list | tuple) or not by or not all(isinstance(name, str) for name in by):
        return False
    return len(by) < n_rows or (at is not None and set(by) <= set(make_table(at).columns))


def _column_of_at(given: Any, at: Any, rows: Table) -> Table:
    if isinstance(given, str):
        return make_table(at, [given])
    return make_table({"by": by_index(rows, given, "by") if isinstance(given, pd.Series) else given})


def _grouping(by: Any, at: Any, bounds: Sequence[BoundModel], rows: Table) -> Table:
    columns, n_rows = dict[str, Any](), len(rows)
    for given in by if _lists_columns(by, at, n_rows) else [by]:
        if at is None:
            holder = next((own for own in bounds if isinstance(given, str) and given in own.table.columns), bounds[0])
            columns |= training_column(holder, given, "by").columns
        else:
            columns |= _column_of_at(given, at, rows).columns
    if any(len(column) != n_rows for column in columns.values()):
        raise DataError(f"by must have one value for each of the {n_rows:,} rows of at.")
    return without_missing(Table(columns, pd.RangeIndex(n_rows)), "by")


def _groups(by: Any, at: Any, bounds: Sequence[BoundModel], rows: Table) -> _Groups:
    n_rows = len(rows)
    weights = bounds[0].counts if at is None else np.ones(n_rows)
    names: list[str] = []
    codes, keys = np.zeros(n_rows, int), [tuple(names)]
    if by is not None:
        table = _grouping(by, at, bounds, rows)
        names, (codes, keys) = list(table.columns), group_codes(table)
    shares = weights / np.bincount(codes, weights)[codes]
    return _Groups(names, keys, sparse.csr_array((shares, (np.arange(n_rows), codes))))


def _outcome(distribution: ResponseDistribution, outcome: Any, rows: np.ndarray) -> np.ndarray:
    """Give the probability of a label, the mean of a vector's column, or for the outcome None the mean."""
    if distribution.columns:
        return distribution.margin(distribution.columns.index(outcome)).mean(rows)
    if (labels := distribution.labels) is None:
        require_formula(distribution, "mean", "an effect")
        return distribution.mean(rows)
    if outcome is None:
        return np.sum([label * _outcome(distribution, label, rows) for label in labels], axis=0)
    if outcome not in labels:
        return np.zeros((distribution.n_draws, len(rows)))
    return np.exp(distribution.logpdf(np.full(len(rows), labels.get_loc(outcome)), rows))


def _average_change(
    versions: Sequence[RowsAt],
    contrast: Contrast,
    groups: _Groups,
    outcomes: Sequence[Any],
    values: np.ndarray,
    entries: np.ndarray,
) -> np.ndarray:
    """Entries run through the groups, for one outcome after another."""
    found, (which, places) = np.zeros((len(values), len(entries))), np.divmod(entries, len(groups.keys))
    if not versions:  # this model does not read the variable
        return found
    before, after = (version(values) for version in versions)
    distance = np.broadcast_to(contrast.distance, before.n_rows)
    for i in np.unique(which):
        shares = groups.shares[:, places[which == i]]
        needed = np.flatnonzero(np.diff(shares.indptr))
        for rows in (needed[part] for part in chunks(len(needed), len(values))):
            change = (_outcome(after, outcomes[i], rows) - _outcome(before, outcomes[i], rows)) / distance[rows]
            found[:, which == i] += change @ shares[rows]
    return found


def _outcomes(bounds: Sequence[BoundModel]) -> tuple[list[str], list[Any]]:
    """Where each variable has several effects, name what they run over, and list that. Otherwise list None alone.

    The models of an average may order the labels differently, and some may take them as numbers.
    """
    labels = [bound.labels for bound in bounds if bound.labels is not None]
    if len(labels) == len(bounds):
        return ["label"], list(dict.fromkeys(label for own in labels for label in own))
    if columns := bounds[0].family.columns:
        return ["column"], list(columns)
    return [], [None]


def _effect(
    bound: BoundModel, table: Table, contrast: Contrast, groups: _Groups, outcomes: Sequence[Any], seed: int
) -> Quantity:
    reads = contrast.column in bound.predictor_columns
    versions = [RowsAt(bound, own, seed) for own in contrast.tables(table)] if reads else []
    endings = [() if outcome is None else (outcome,) for outcome in outcomes]
    labels = [(contrast.name, *key, *ending) for ending in endings for key in groups.keys]
    unbounded = Scale(np.full(len(labels), -np.inf), np.full(len(labels), np.inf))
    return Quantity(
        labels=labels,
        evaluate=partial(_average_change, versions, contrast, groups, outcomes),
        scale=lambda *_: unbounded,
        reads_response=True,
        notes=contrast.notes,
    )


def _variables(variables: Any, bounds: Sequence[BoundModel]) -> list[str]:
    known = list(dict.fromkeys(name for bound in bounds for name in bound.predictor_columns))
    names = default_variables(bounds) if variables is None else variables
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple):
        raise SpecError(f"variables must be the name of a column, or a list of names, not {variables!r}.")
    if not names or not known:
        raise SpecError("There is no variable to take an effect of: the model needs a predictor, as in 'y ~ x'.")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise SpecError(f"{name!r} is no column that the model reads as a predictor. {suggest(name, known)}")
    return list(dict.fromkeys(names))


def _refusal(contrast: Contrast, bounds: Sequence[BoundModel], tables: Sequence[Table]) -> Diagnostic | None:
    """Say why a contrast's rows cannot be encoded, if they cannot."""
    try:
        for bound, table in zip(bounds, tables, strict=True):
            if contrast.column in bound.formula_columns:
                for version in contrast.tables(table):
                    bound.builder.check_rows(version)
    except DataError as error:
        return diagnostic("effect_out_of_range", variable=contrast.name, reason=error)
    return None


def _by_units_if_rounded(contrast: Contrast, fits: Sequence[ModelFit], tables: Sequence[Table], seed: int) -> Contrast:
    """PyMC code may round a column, as it does a number of trials. A small step then meets a jump on one side."""
    for fit, table in zip(fits, tables, strict=True):
        bound, name = fit._bound, contrast.column
        is_slope = np.ndim(contrast.distance) > 0 and name in bound.code_columns
        if not is_slope or (table.numbers(name) % 1).any():
            continue
        versions = (RowsAt(bound, own, seed)(fit._central_values()) for own in (*contrast.tables(table), table))
        before, after, here = (_outcome(own, None, np.arange(len(table))) for own in versions)
        if np.abs(after - 2 * here + before).sum() > LOPSIDED * np.abs(after - before).sum():
            return one_unit(name, table.numbers(name), f"The model moves in steps along {name}")
    return contrast


def effect_table(result: Fit, variables: Any, at: Any, by: Any, options: Options) -> pd.DataFrame:
    """Do the work of `effects`, and raise no warning."""
    fits = [fit for _, fit in weighted_fits(result, "effects")]
    fitted = [fit._bound for fit in fits]
    bounds = [asked_about(bound) for bound in fitted]
    names = _variables(variables, bounds)
    found, notes = new_rows(bounds, at, "error")
    tables = [bound.table if table is None else table for table, bound in zip(found, bounds, strict=True)]
    whole = replace(tables[0], columns={name: x for table in tables for name, x in table.columns.items()})
    if absent := [name for name in names if name not in whole.columns]:
        raise DataError(f"The rows of at lack the columns {absent}.")
    groups, seed = _groups(by, at, bounds, whole), child_seed(options.seed, "groups")
    steps = [_by_units_if_rounded(own, fits, tables, seed) for name in names for own in contrasts(name, whole, bounds)]
    every = {own: _refusal(own, bounds, tables) for own in steps}
    refusals = tuple(filter(None, every.values()))
    if len(refusals) == len(every) or (refusals and variables is not None):
        raise DataError(as_text(refusals[:1]) or "The variables have one level each, so they have no effect.")
    outcome_level, outcomes = _outcomes(bounds)
    notes += group_notes(fitted, [*groups.names, *(() if at is None else make_table(at).columns)])

    def question(bound: BoundModel) -> list[Quantity]:
        table = tables[fitted.index(bound)]
        return [_effect(bound, table, own, groups, outcomes, seed) for own, refusal in every.items() if not refusal]

    return ask(result, question, options, ["name", *groups.names, *outcome_level], notes + refusals)


def effects(
    result: Fit,
    variables: str | Sequence[str] | None = None,
    *,
    at: Any = None,
    by: Any = None,
    prob: float = 0.95,
    method: str | None = None,
    cluster: Any = None,
    replicates: int = 1000,
    seed: int | None = None,
) -> pd.DataFrame:
    """Give each variable's average effect on the mean response, through every term and formula that reads it.

    For a number, that is the slope. For a category it is the change from the reference level, for a column of 0
    and 1 the change from one to the other, and for a date the change over one day. A response of labels gets the
    effect on each label's probability, and a vector the effect on each column's mean.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit.
    variables : str or list of str, optional
        The columns. By default, all that the formulas' terms read.
    at : table, optional
        The rows to average over. By default, the training rows.
    by : str, list of str, or sequence, optional
        Columns, or one value for each row, within whose levels to average.
    prob, method, cluster, replicates, seed
        As for `intervals`.

    Returns
    -------
    pandas.DataFrame
        The columns of `intervals`, by name, and by any group and label. A category's rows are named as its
        coefficients are: ``g[T.b]``.

    Examples
    --------
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [0.1, 0.9, 4.2, 8.8, 16.1]}
    >>> fit = mi.fit_ml(mi.Model("normal", "y ~ x + I(x ** 2)"), data)
    >>> round(float(mi.effects(fit).loc["x", "estimate"]), 4)
    3.99
    """
    with quiet():
        table = effect_table(result, variables, at, by, checked_options(prob, method, cluster, replicates, seed))
    warn(table.attrs["notes"])
    return for_the_user(table)
