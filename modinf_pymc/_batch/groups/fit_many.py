"""One model on many groups, in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.groups.contrast_consistency import find_recodings
from modinf_pymc._batch.groups.fits import (
    COLUMNS,
    Failure,
    Fitting,
    Row,
    bind_groups,
    check_method,
    fit_groups,
    fit_rows,
    typed_frame,
)
from modinf_pymc._batch.groups.keys import Groups, key_names, split
from modinf_pymc._calls import choice, chosen_seed, quiet, warn
from modinf_pymc._data.dates import with_spellings
from modinf_pymc._data.design import model_table
from modinf_pymc._data.table import Table, column_names, make_table
from modinf_pymc._diagnostics import Diagnostic, as_text, diagnostic, messages
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._progress import Progress
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._spec.model import CustomModel, Model, as_spec, for_columns, plan_of
from modinf_pymc.errors import DataError, SpecError

STACK_GROUPS, STACK_ROWS = 2000, 500_000  # one stack's size, which bounds the memory


def keys_and_columns(model: Model | CustomModel, data: Any, by: list[str]) -> tuple[pd.DataFrame, Table]:
    """Give the keys, and the columns that the model reads."""
    named = plan_of(model).columns
    table = make_table(data, list(dict.fromkeys([*by, *named])) if named else None)
    keys = make_table(table, by).frame().infer_objects()
    if table.kind == "sequence":
        raise DataError(f"The data is one sequence, but fit_many needs a table with the columns {by}.")
    if not len(table):
        raise DataError("The data has no rows.")
    if isinstance(data, pd.DataFrame) and all(name in data for name in by):
        keys = data[by]  # with their own types
    if isinstance(model, Model):
        table = make_table(table, named or [name for name in table.columns if name not in by])
        table = with_spellings(model_table(model, table)[0])
    return keys, table


def each_fit(
    model: Model | CustomModel,
    table: Table,
    groups: Groups,
    how: Fitting,
    *,
    missing: str,
    seed: int,
    progress: bool | None,
) -> Iterator[ModelFit | Failure]:
    """Yield each group's fit, with a progress bar."""
    most = STACK_GROUPS if isinstance(model, Model) else 1  # a CustomModel's group holds compiled code
    with Progress("Fitting", len(groups), progress) as bar:
        for span in groups.spans(most, STACK_ROWS):
            batch = groups.batch(table, span, seed)
            for i, fit in enumerate(fit_groups(bind_groups(model, batch, missing), how, batch)):
                yield fit
                bar.update(span.start + i + 1)


def _note_recodings(model: Model | CustomModel, table: Table, groups: Groups, found: list[list[Row] | Failure]) -> None:
    """Add a note to the rows of each group in which a coefficient has a meaning of its own."""
    fitted = {i: rows for i, rows in enumerate(found) if not isinstance(rows, Failure)}
    for i, recoding in find_recodings(model, table, groups, fitted).items():
        found[i] = [(*row[:-1], f"{row[-1]} {as_text(recoding.notes)}".lstrip()) for row in fitted[i]]


def _notes(groups: Groups, found: list[list[Row] | Failure]) -> list[Diagnostic]:
    """Sum up each kind of trouble in one note."""
    kinds: dict[str, list[tuple[int, str]]] = {}
    for i, rows in enumerate(found):
        status, text = ("failed", rows.reason) if isinstance(rows, Failure) else rows[0][3:]
        if status != "ok" or text:
            kinds.setdefault("notes" if status == "ok" else f"the status {status!r}", []).append((i, text))
    return [
        diagnostic(
            "groups_with_notes",
            count=len(own),
            total=len(groups),
            verb="has" if len(own) == 1 else "have",
            kind=kind,
            group=groups.name(own[0][0]),
            example=own[0][1],
        )
        for kind, own in kinds.items()
    ]


def _tidy(groups: Groups, found: list[list[Row] | Failure]) -> pd.DataFrame:
    """Lay out the results. One more than there are groups stands for the rows without a key."""
    named = list(dict.fromkeys(tuple(row[0] for row in rows) for rows in found if not isinstance(rows, Failure)))
    # A failed group gets the parameters that all others have, so that it shows in whichever one is looked at.
    shared = set.intersection(*map(set, named)) if named else set()
    names = [name for name in named[0] if name in shared] if shared else [None]
    rows: list[Row] = []
    owners: list[int] = []
    for i, own in enumerate(found):
        if isinstance(own, Failure):
            own = [(name, np.nan, np.nan, "failed", own.reason) for name in names]
        rows += own
        owners += [i if i < len(groups) else -1] * len(own)
    return groups.keyed(owners, typed_frame(rows, COLUMNS))


def fit_many(
    model: Model | CustomModel,
    data: Any,
    *,
    by: str | Sequence[str],
    method: str = "ml",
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
    """Fit one model to each group of rows. A group's result is that of its rows alone.

    Parameters
    ----------
    model : Model or CustomModel
        The spec. Default priors, transforms and levels are learnt within each group. Where that changes what
        a coefficient means, as when a group lacks the reference level, the group's ``notes`` say so.
    data : table
        The observations, with the key columns.
    by : str or list of str
        The columns whose values make a group.
    method : {"ml", "map", "sample", "exact", "laplace", "advi", "fullrank_advi"}
        How to fit. For a posterior, ``estimate`` and ``stderr`` are the posterior mean and standard deviation.
    penalty, l1_ratio
        As in `fit_ml`.
    draws, tune, chains, cores : int, optional
        As in `sample`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.
    missing : {"error", "drop"}
        Whether a missing value fails its group, or only loses its row.
    seed : int, optional
        Each group's seed comes from this and the group's key. ``attrs["seed"]`` records it.

    Returns
    -------
    pandas.DataFrame
        The `by` columns, ``parameter``, ``estimate``, ``stderr``, ``status`` and ``notes``, sorted by key. A group
        that cannot be fitted has the status ``failed``, with the reason in ``notes``, and so have the rows with an
        empty key. Each status but ``ok`` raises one `ModinfWarning`, which ``attrs["notes"]`` keeps.

    Examples
    --------
    >>> sales = {"store": ["a", "a", "b", "b"], "units": [1, 3, 6, 10]}
    >>> mi.fit_many(mi.Model("poisson", "units"), sales, by="store").round(4).drop(columns="notes")
      store parameter  estimate  stderr status
    0     a        mu       2.0     1.0     ok
    1     b        mu       8.0     2.0     ok
    """
    how, seed = Fitting(method, penalty, Sampling(draws, tune, chains, cores), l1_ratio), chosen_seed(seed)
    choice(missing, "missing", ("error", "drop"))
    if not (names := key_names(by, COLUMNS)):
        raise SpecError("by must name at least one column.")
    model = for_columns(as_spec(model), column_names(data), besides=names)
    with quiet():
        keys, table = keys_and_columns(model, data, names)
        groups = split(keys)
        check_method(model, method, groups.tables(table), missing)
        fits = each_fit(model, table, groups, how, missing=missing, seed=seed, progress=progress)
        found: list[list[Row] | Failure] = [fit if isinstance(fit, Failure) else fit_rows(fit) for fit in fits]
        _note_recodings(model, table, groups, found)
        notes = _notes(groups, found)
        if len(groups.keyless):
            notes.append(groups.keyless_note(table))
            if missing == "error":
                found.append(Failure("DataError", str(notes[-1])))
        frame = _tidy(groups, found)
    frame.attrs = {"seed": seed, "notes": messages(notes)}
    warn(notes)
    return frame
