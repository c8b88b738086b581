"""One night of the monitor. Its state is part of the manifest, so a night counts with its outputs or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._batch.groups.fits import Failure, attempt, typed_frame
from modinf_pymc._batch.groups.keys import key_texts
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.jobs.prepared import Prepared, Shard
from modinf_pymc._batch.jobs.records import FORECASTS
from modinf_pymc._batch.jobs.tasks import Tasks
from modinf_pymc._batch.monitor.arrivals import (
    MONITOR_COLUMNS,
    TEST_COLUMNS,
    not_yet_scored,
    observed_at,
    p_values,
    scored,
)
from modinf_pymc._batch.monitor.drift import WINDOWS, threshold
from modinf_pymc._batch.monitor.pending import PENDING_COLUMNS
from modinf_pymc._batch.running.monitor_store import Store
from modinf_pymc._batch.series.series import Series
from modinf_pymc._batch.series.times import Times, read_times
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import SpecError

GROUPS_PER_PART = 250
_PENDING = {"key": str} | PENDING_COLUMNS
_SAME_FORECAST = ["group_", "origin", "time"]


@dataclass(frozen=True)
class State:
    """`subject` has the key columns, the time and the response. Each of the `nights` has a file and a threshold."""

    subject: Mapping[str, Any]
    pending: str | None = None
    nights: Sequence[Mapping[str, Any]] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        """The names of all its files."""
        return [name for name in (self.pending, *(night["file"] for night in self.nights)) if name]


def _subject(prepared: Prepared) -> dict[str, Any]:
    job, found = prepared.job, {"by": prepared.job.by}
    if not (job.forecasting.time and prepared.outcome):
        return found
    times = (attempt(read_times, table, job.forecasting.time) for table in prepared.tables())
    dates = next((own.dates for own in times if isinstance(own, Times) and len(own.distinct().values)), None)
    kind = "numbers" if dates is None else "dates" if dates.tz is None else "dates with a time zone"
    return found | {"time": job.forecasting.time, "kind": kind, "response": prepared.outcome.response.columns[0]}


def carried_state(
    prepared: Prepared, out: Path, saved: Mapping[str, Any] | None
) -> tuple[State | None, list[Diagnostic]]:
    """Check the state that the last night left, and give it with notes. A job without times keeps it as it is."""
    subject, store = _subject(prepared), Store(out)
    old = State(**saved) if saved else State(subject)
    lost = [name for name in old.files if not store.has(name)]
    notes = [diagnostic("monitor_lost", file=f"monitor/{name}") for name in lost]
    nights = [night for night in old.nights if night["file"] not in lost]
    state = replace(old, pending=None if old.pending in lost else old.pending, nights=nights)
    if not state.files:
        return (State(subject) if "time" in subject else None), notes
    if changed := [name for name, value in subject.items() if old.subject[name] != value]:
        raise SpecError(
            f"The monitor holds forecasts of {dict(old.subject)}, and the job's {changed[0]!r} is now "
            f"{subject[changed[0]]!r}. Choose another folder, or delete {store.path} to start the monitor afresh."
        )
    return state, notes


def _shown_times(values: pd.Series, kind: str) -> pd.Series:
    values = values.where(np.isfinite(values))
    if kind == "numbers":
        return values
    return pd.to_datetime((values * 1e6).round(), unit="us", utc=kind != "dates").dt.as_unit("us")


class Night:
    """Scores the forecasts whose rows have arrived, and adds the new ones."""

    def __init__(self, prepared: Prepared, tasks: Tasks, ledger: Ledger, store: Store, state: State) -> None:
        self._prepared, self._tasks, self._ledger, self._store, self._state = prepared, tasks, ledger, store, state
        self._keys = ["\0".join(key) for key in key_texts(tasks.groups)]
        self._number = 1 + max((night["number"] for night in state.nights), default=0)
        self._p_values: list[float] = []
        self._arrived: dict[int, np.ndarray] = {}  # by its first group, marks a part's forecasts that were scored

    def _spans(self) -> Iterator[tuple[Shard, int, range]]:
        """Yield a shard, its first group's number, and a part of its groups."""
        starts = self._tasks.starts
        for number, (first, last) in enumerate(pairwise(starts)):
            for start in range(first, last, GROUPS_PER_PART):
                yield self._prepared.shard_or_newcomers(number), first, range(start, min(start + GROUPS_PER_PART, last))

    def _numbered(self, rows: pd.DataFrame, column: str, span: range) -> pd.DataFrame:
        """Add each row's group as a number. pandas 2 groups text by what precedes a NUL, which joins a key's parts."""
        return rows.assign(group_=span.start + pd.Index(self._keys[span.start : span.stop]).get_indexer(rows[column]))

    def _waiting(self, span: range) -> pd.DataFrame:
        name, keys = self._state.pending, self._keys[span.start : span.stop]
        rows = self._store.rows_of(name, "key", keys) if name else typed_frame([], _PENDING)
        return self._numbered(rows, "key", span)

    def _observed(self, shard: Shard, first: int, span: range, waiting: pd.DataFrame) -> pd.DataFrame:
        """Add the column ``observed``, which is NaN until a forecast's row has arrived."""
        found, rows = np.full(len(waiting), np.nan), waiting.groupby("group_").indices
        times = waiting["time"].to_numpy(copy=True)
        for group in span:
            if (own := rows.get(group)) is not None:
                table, time = shard.groups.group(shard.table, group - first), self._state.subject["time"]
                if not isinstance(series := attempt(Series.of, table, time, self._prepared.outcome, "drop"), Failure):
                    times[own], found[own] = observed_at(series, times[own])
        return waiting.assign(time=times, observed=found)

    def _recent(self, span: range) -> pd.DataFrame:
        """Read some groups' scores from the nights that tonight's tests reach back to."""
        keys, columns = self._keys[span.start : span.stop], TEST_COLUMNS | {"z": float}
        nights = self._state.nights[1 - max(WINDOWS) :]
        parts = [self._store.rows_of(night["file"], "key_", keys, list(columns)) for night in nights]
        return self._numbered(pd.concat(parts) if parts else typed_frame([], columns), "key_", span)

    def _tested(self, rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
        """Add each group's p-value, its keys, and the times as the user writes them."""
        subject = self._state.subject
        found = p_values(rows, earlier)
        self._p_values += found.tolist()
        owners = self._tasks.groups.iloc[rows["group_"].to_numpy()].set_axis(rows.index)
        times = {subject["time"]: _shown_times(rows["time_"], subject["kind"])}
        rows = rows.assign(origin=_shown_times(rows["origin_"], subject["kind"]), night=self._number)
        rows = rows.assign(p_value=rows["group_"].map(found))[[*MONITOR_COLUMNS, *TEST_COLUMNS]]
        return pd.concat([owners, pd.DataFrame(times), rows], axis=1)

    def _scores(self) -> Iterator[pd.DataFrame]:
        job, outcome = self._prepared.job, self._prepared.outcome
        for shard, first, span in self._spans():
            waiting = self._observed(shard, first, span, self._waiting(span))
            self._arrived[span.start] = has_arrived = waiting["observed"].notna().to_numpy()
            if not (has_arrived.any() and outcome):
                continue
            earlier = self._recent(span)
            if len(arrived := not_yet_scored(waiting[has_arrived], earlier)):
                rows = scored(arrived, discrete=outcome.discrete, by_model=not job.forecasting.criterion)
                yield self._tested(rows, earlier)

    def _pending(self) -> Iterator[pd.DataFrame]:
        """A forecast that was made again from the same origin takes the place of the first."""
        for _, _, span in self._spans():
            records = ((self._keys[i], self._tasks.keys[i].get(FORECASTS)) for i in span)
            rows = [[key, *row] for key, record in records if record for row in self._ledger.record(record).pending]
            new = self._numbered(typed_frame(rows, _PENDING), "key", span)
            old = self._waiting(span)[~self._arrived[span.start]]
            again = pd.MultiIndex.from_frame(old[_SAME_FORECAST]).isin(pd.MultiIndex.from_frame(new[_SAME_FORECAST]))
            yield pd.concat([old[~again], new])[list(_PENDING)]
        if self._state.pending:  # a group that is absent tonight may come back
            present = set(self._keys)
            yield from (
                part[[key not in present for key in part["key"]]] for part in self._store.parts(self._state.pending)
            )

    def run(self) -> State:
        """Write the night's files, and give the new state."""
        nights = list(self._state.nights)
        if name := self._store.write("scored", self._scores()):
            nights.append({"number": self._number, "file": name, "threshold": threshold(np.array(self._p_values))})
        return replace(self._state, nights=nights, pending=self._store.write("pending", self._pending()))


def monitor_parts(store: Store, state: State) -> Iterator[pd.DataFrame]:
    """Yield the monitor's table, night by night, in at least one part."""
    subject = state.subject
    empty = typed_frame(
        [], dict.fromkeys(subject["by"], str) | {subject["time"]: float} | MONITOR_COLUMNS | {"drifted": bool}
    )
    yield empty.assign(**{name: _shown_times(empty[name], subject["kind"]) for name in (subject["time"], "origin")})
    for night in state.nights:
        for part in store.parts(night["file"]):
            yield part.drop(columns=list(TEST_COLUMNS)).assign(drifted=part["p_value"] <= night["threshold"])
