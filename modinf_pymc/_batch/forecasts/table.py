"""Lay out groups' forecasts in the order of the new rows, and sum them up in notes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.forecast import EMPTY_KEY, UNKNOWN_GROUP, Forecast, Forecasting, refused, rows_by_key
from modinf_pymc._batch.groups.fits import typed_frame
from modinf_pymc._batch.groups.keys import split
from modinf_pymc._diagnostics import Diagnostic, as_codes, as_text, diagnostic, gravest
from modinf_pymc._report.attention import unused_name


def _label_columns(found: Forecast) -> list[str]:
    return [name for name in found if name.startswith("p[")]


def _all_label_columns(forecasts: Iterable[Forecast]) -> list[str]:
    """Give the columns of all the groups' labels. Labels that differ between groups were learnt, and so are sorted."""
    kinds = {tuple(own) for own in map(_label_columns, forecasts) if own}
    if len(kinds) == 1:
        return list(*kinds)
    names = sorted(set().union(*kinds), key=lambda name: name[2:-1])
    with suppress(ValueError):
        return sorted(names, key=lambda name: float(name[2:-1]))
    return names


def _with_labels(found: Forecast, names: Sequence[str]) -> Forecast:
    """Give the probability 0, and a note, to the labels that only other groups have."""
    own, lacking = _label_columns(found), [name[2:-1] for name in names if name not in found]
    if not own:
        return found
    is_predicted, notes = pd.notna(found[own[0]]), found["notes"]
    if lacking:
        note = diagnostic("unseen_labels", labels=list(map(repr, lacking)))
        notes = [(*own, note) if noted else own for own, noted in zip(notes, is_predicted, strict=True)]
    return dict.fromkeys(names, np.where(is_predicted, 0.0, np.nan).tolist()) | found | {"notes": notes}


class ForecastTable:
    """Gathers groups' forecasts, and lays them out in the order of the new rows."""

    def __init__(self, shown: pd.DataFrame, by: Sequence[str], options: Forecasting) -> None:
        options.check_names(shown.columns)
        groups = split(shown[list(by)])
        self._shown, self._options, self._keyless = shown, options, groups.keyless
        self.rows = rows_by_key(groups)
        self._added: list[tuple[np.ndarray, Forecast]] = []
        self._answered: set[tuple[str, ...]] = set()

    def add(self, key: tuple[str, ...], found: Forecast) -> None:
        """Take one model's forecast of one group's rows."""
        self._answered.add(key)
        self._added.append((self.rows[key], found))

    def _with_every_label(self) -> list[tuple[np.ndarray, Forecast]]:
        """Give each group the labels of the others. Unless a criterion compares them, models may differ in response."""
        owners = [self._options.criterion or found["model"][0] for _, found in self._added]
        pairs = list(zip(owners, self._added, strict=True))
        names = {one: _all_label_columns(found for own, (_, found) in pairs if own == one) for one in set(owners)}
        return [(rows, _with_labels(found, names[owner])) for owner, (rows, found) in pairs]

    def frame(self, models: Sequence[str | None] = (None,), *, codes: bool = False) -> pd.DataFrame:
        """Give the table. A row whose group had no forecast says so, once for each of `models`."""
        lost = [(rows, UNKNOWN_GROUP) for key, rows in self.rows.items() if key not in self._answered]
        lost.append((self._keyless, EMPTY_KEY))
        parts = self._with_every_label()
        parts += [(rows, refused(name, len(rows), why)) for rows, why in lost for name in models]
        names = dict.fromkeys([*self._options.numbers, *(name for _, own in parts for name in own)])
        self._options.check_names(self._shown.columns, names)
        kinds: dict[str, Any] = {name: float for name in names if name not in ("model", "status", "notes")}
        kinds = {"model": str} | kinds | {"status": str, "notes": object}
        texts = {"notes": str, unused_name("codes", self._shown.columns): str}
        columns = [[cell for rows, own in parts for cell in own.get(name, [np.nan] * len(rows))] for name in kinds]
        positions = np.concatenate([rows for rows, _ in parts])
        order = np.argsort(positions, kind="stable")
        body = typed_frame(list(zip(*columns, strict=True)), kinds).iloc[order].reset_index(drop=True)
        notes = body["notes"].tolist()
        body = body.assign(**typed_frame([(as_text(own), as_codes(own)) for own in notes], texts))
        table = pd.concat([self._shown.iloc[positions[order]].reset_index(drop=True), body], axis=1)
        table.attrs = {}
        return table if codes else table.iloc[:, :-1]


def forecast_notes(table: pd.DataFrame) -> list[Diagnostic]:
    """Say how many predictions could not be made, and how many come with notes."""

    def summed_up(rows: pd.DataFrame, what: str, example: pd.DataFrame) -> Diagnostic:
        return diagnostic(
            "predictions_with_notes", count=len(rows), total=len(table), kind=what, example=example["notes"].iloc[0]
        )

    is_failed, notes = table["status"] == "failed", []
    if len(failed := table[is_failed]):
        notes.append(summed_up(failed, "could not be made", failed))
    if len(noted := table[~is_failed & (table["notes"] != "")]):
        notes.append(summed_up(noted, "came with notes", noted[noted["status"] == gravest(noted["status"].unique())]))
    return notes
