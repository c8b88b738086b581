"""Lay out groups' forecasts in the order of the new rows, and sum them up in notes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from modinf_pymc._batch.forecasts.forecast import EMPTY_KEY, UNKNOWN_GROUP, Forecast, Forecasting, refused, rows_by_key
from modinf_pymc._batch.forecasts.spool import Spool
from modinf_pymc._batch.groups.fits import typed_frame
from modinf_pymc._batch.groups.keys import split
from modinf_pymc._diagnostics import Diagnostic, as_codes, as_text, diagnostic, gravest
from modinf_pymc._report.attention import unused_name

ROWS_PER_PART = 10_000  # of the new rows

type Placed = tuple[np.ndarray, Forecast]  # with the positions of its new rows


def _label_columns(found: Iterable[str]) -> list[str]:
    return [name for name in found if name.startswith("p[")]


def _all_label_columns(layouts: Iterable[Sequence[str]]) -> list[str]:
    """Give the columns of all the groups' labels. Labels that differ between groups were learnt, and so are sorted."""
    kinds = {tuple(own) for own in map(_label_columns, layouts) if own}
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
    """Gathers groups' forecasts, and lays them out in the order of the new rows.

    Each forecast is cut up among the parts of the new rows. With a temporary file to `spill` to, they wait there.
    """

    def __init__(
        self, shown: pd.DataFrame, by: Sequence[str], options: Forecasting, spill: BinaryIO | None = None
    ) -> None:
        options.check_names(shown.columns)
        groups = split(shown[list(by)])
        self._shown = shown
        self._options = options
        self.rows = rows_by_key(groups)
        self._keyless = groups.keyless
        self._unanswered = dict(self.rows)
        self._spool: Spool[tuple[str | None, Placed]] = Spool(spill)
        self._layouts: dict[tuple[str | None, tuple[str, ...]], None] = {}  # each owner's lists of columns

    def add(self, key: tuple[str, ...], found: Forecast) -> None:
        """Take one model's forecast of one group's rows."""
        self._unanswered.pop(key, None)
        # Unless a criterion compares them, models may differ in response, and so each owns its labels.
        owner = self._options.criterion or found["model"][0]
        self._layouts[owner, tuple(found)] = None
        self._place(owner, self.rows[key], found)

    def _place(self, owner: str | None, rows: np.ndarray, found: Forecast) -> None:
        numbers = rows // ROWS_PER_PART
        starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(rows)]):
            piece = {name: values[start:stop] for name, values in found.items()}
            self._spool.add(int(numbers[start]), (owner, (rows[start:stop], piece)), stop - start)

    def _refuse_the_rest(self, models: Sequence[str | None]) -> None:
        lost = [(rows, UNKNOWN_GROUP) for rows in self._unanswered.values()]
        for rows, why in [*lost, (self._keyless, EMPTY_KEY)]:
            for name in models:
                self._place(None, rows, refused(name, len(rows), why))
        self._unanswered.clear()
        self._keyless = self._keyless[:0]

    def _labels(self) -> dict[str | None, list[str]]:
        """Give the columns of each owner's labels, over all the groups."""
        owners = {None, *(owner for owner, _ in self._layouts)}
        return {one: _all_label_columns(names for owner, names in self._layouts if owner == one) for one in owners}

    def _kinds(self, labels: dict[str | None, list[str]]) -> dict[str, Any]:
        """Give the type of each column that is added to the new rows."""
        names = dict.fromkeys(self._options.numbers)
        for owner, own in self._layouts:
            names |= dict.fromkeys([*labels[owner], *own] if _label_columns(own) else own)
        self._options.check_names(self._shown.columns, names)
        numbers = {name: float for name in names if name not in ("model", "status", "notes")}
        return {"model": str} | numbers | {"status": str, "notes": object}

    def _part(self, pieces: list[Placed], kinds: dict[str, Any]) -> pd.DataFrame:
        texts = {"notes": str, unused_name("codes", self._shown.columns): str}
        columns = [[cell for rows, own in pieces for cell in own.get(name, [np.nan] * len(rows))] for name in kinds]
        positions = np.concatenate([np.empty(0, int), *(rows for rows, _ in pieces)])
        order = np.argsort(positions, kind="stable")
        body = typed_frame(list(zip(*columns, strict=True)), kinds).iloc[order].reset_index(drop=True)
        notes = body["notes"].tolist()
        body = body.assign(**typed_frame([(as_text(own), as_codes(own)) for own in notes], texts))
        table = pd.concat([self._shown.iloc[positions[order]].reset_index(drop=True), body], axis=1)
        table.attrs = {}
        return table

    def parts(self, models: Sequence[str | None]) -> Iterator[pd.DataFrame]:
        """Yield the table, with codes. A row whose group had no forecast says so, once for each of `models`."""
        self._refuse_the_rest(models)
        labels = self._labels()
        kinds = self._kinds(labels)
        for start in range(0, max(len(self._shown), 1), ROWS_PER_PART):
            pieces = self._spool.items(start // ROWS_PER_PART)
            yield self._part([(rows, _with_labels(found, labels[owner])) for owner, (rows, found) in pieces], kinds)

    def frame(self, models: Sequence[str | None] = (None,), *, codes: bool = False) -> pd.DataFrame:
        """Give the whole table."""
        table = pd.concat(self.parts(models), ignore_index=True)
        return table if codes else table.iloc[:, :-1]


class ForecastTally:
    """Counts, part by part, the predictions that could not be made and those that come with notes."""

    def __init__(self) -> None:
        self._total = 0
        self._counts: Counter[str] = Counter()  # by status
        self._examples: dict[str, str] = {}

    def add(self, part: pd.DataFrame) -> None:
        """Take the next rows."""
        self._total += len(part)
        noted = part[(part["status"] == "failed") | (part["notes"] != "")]
        for status, notes in noted.groupby("status", sort=False)["notes"]:
            self._counts[str(status)] += len(notes)
            self._examples.setdefault(str(status), notes.iloc[0])

    def _note(self, statuses: list[str], kind: str) -> Diagnostic:
        count = sum(self._counts[status] for status in statuses)
        example = self._examples[statuses[0] if len(statuses) == 1 else gravest(statuses)]
        return diagnostic("predictions_with_notes", count=count, total=self._total, kind=kind, example=example)

    def notes(self) -> list[Diagnostic]:
        """Sum them up, with the first of the gravest as an example."""
        notes = []
        if "failed" in self._counts:
            notes.append(self._note(["failed"], "could not be made"))
        if others := [status for status in self._counts if status != "failed"]:
            notes.append(self._note(others, "came with notes"))
        return notes


def forecast_notes(table: pd.DataFrame) -> list[Diagnostic]:
    """Say how many predictions could not be made, and how many come with notes."""
    tally = ForecastTally()
    tally.add(table)
    return tally.notes()
