"""Cut the work that is left into pieces, hand them to the workers, and keep each result as it comes."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from modinf_pymc._batch.forecasts.forecast import refused
from modinf_pymc._batch.forecasts.totals import total_row
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._batch.groups.keys import runs
from modinf_pymc._batch.jobs.fit_archive import read_member
from modinf_pymc._batch.jobs.job import Job
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.jobs.prepared import Prepared
from modinf_pymc._batch.jobs.records import FORECASTS, Order, Part, Piece, Record, Task, choosing_task
from modinf_pymc._batch.jobs.tasks import Tasks
from modinf_pymc._batch.jobs.work import do_piece, needed_fits
from modinf_pymc._batch.running.pools import Pool
from modinf_pymc._batch.sharing.shared import Priors
from modinf_pymc._spec.model import CustomModel
from modinf_pymc.errors import DataError, FitError

# The most groups and rows in a piece, so that one takes seconds: for stacked or closed-form fits, and for the rest.
QUICK_PIECE, SLOW_PIECE = (250, 200_000), (8, 20_000)
SLOW_PIECES = 64  # slow work is cut into at least this many pieces, where there are enough groups
MAX_DEATHS = 8  # of workers that were each given one piece alone, with no success between them
_DIED = Failure("WorkerDied", "A worker died each time it was given this group, perhaps for want of memory.", False)

type Numbers = list[int]  # of some groups of one shard


def _is_slow(job: Job) -> bool:
    if "sample" in job.methods or (job.comparison and job.comparison.fits != {"ml"}):
        return True
    return any(isinstance(model, CustomModel) or model.components > 1 for model in job.models.values())


@dataclass(frozen=True, eq=False)
class Schedule:
    """The tasks that are `left`, by group."""

    prepared: Prepared
    tasks: Tasks
    ledger: Ledger
    out: Path
    seed: int
    priors: Priors
    left: dict[int, list[Task]]

    def n_reused(self) -> int:
        """Count the groups whose estimates and scores stand. A failure that only moved to another line does."""

        def is_new(group: int, task: Task) -> bool:
            entry = self.ledger.entries.get(self.tasks.keys[group][task])
            return task != FORECASTS and (entry is None or entry.has_rows or entry.doubtful)

        return len(self.tasks.keys) - sum(any(is_new(i, task) for task in own) for i, own in self.left.items())

    def expected_seconds(self) -> float:
        """Foretell the CPU time of what is left from that of the same tasks in other groups, or else give infinity."""
        taken = defaultdict(list)
        for keys in self.tasks.keys:
            for task, key in keys.items():
                if (entry := self.ledger.entries.get(key)) and entry.has_rows and entry.seconds is not None:
                    taken[task].append(entry.seconds)
        usual = {task: float(np.median(own)) for task, own in taken.items()}  # a median leaves out the compiling
        lengths = np.maximum(np.array(self.tasks.sizes) / max(np.median(self.tasks.sizes), 1), 1)
        return sum(lengths[group] * usual.get(task, math.inf) for group, own in self.left.items() for task in own)

    def pieces(self) -> list[Numbers]:
        """Cut the groups that have work left. The cuts depend on the job and its data, and never on the workers."""
        most, rows = QUICK_PIECE
        if options := self.prepared.job.backtesting:
            most, rows = max(most // (1 + options.origins), 1), rows // (1 + options.origins)
        if _is_slow(self.prepared.job):
            most, rows = min(SLOW_PIECE[0], len(self.left) // SLOW_PIECES), SLOW_PIECE[1]
        numbers, found = np.array(list(self.left), int), []
        for own in np.split(numbers, np.searchsorted(numbers, self.tasks.starts[1:-1])):
            edges = np.append(0, np.cumsum([self.tasks.sizes[i] for i in own]))
            found += [own[span.start : span.stop].tolist() for span in runs(edges, most, rows)]
        return found

    def _order(self, group: int, strays: dict[str, str]) -> Order:
        job, left, keys = self.prepared.job, self.left[group], self.tasks.keys[group]
        scores, new, kept = None, None, {}
        if FORECASTS in left and self.prepared.new and (index := self.tasks.new_rows[group]) is not None:
            new = self.prepared.new.rows.take(index)
            if job.forecasting.criterion and (chooser := choosing_task(job)) in keys.keys() - set(left):
                scores = self.ledger.record(keys[chooser])
        for task in needed_fits(job, left, scores) - set(left):
            if task.method == "sample" and task in keys and (archive := self.ledger.entries[keys[task]].archive):
                with suppress(DataError):  # it is then drawn again
                    kept[task] = read_member(self.out, archive, keys[task])
        return Order(left, strays, new, scores, kept)

    def _piece(self, numbers: Numbers) -> Piece:
        """Pack some groups for a worker."""
        place = int(np.searchsorted(self.tasks.starts, numbers[0], "right")) - 1
        shard, start = self.prepared.shard_or_newcomers(place), self.tasks.starts[place]
        batch = shard.groups.select([i - start for i in numbers]).batch(shard.table, range(len(numbers)), self.seed)
        table = replace(batch.table, labels=self.prepared.files.labels(batch.table.labels))
        orders = [self._order(i, shard.strays.get(i - start, {})) for i in numbers]
        job, quantities, outcome = self.prepared.job, self.prepared.quantities, self.prepared.outcome
        return Piece(job, replace(batch, table=table), orders, quantities, self.priors, outcome)

    def _died(self, group: int) -> Part:
        records = {task: Record().fail(None, _DIED) for task in self.left[group]}
        if FORECASTS in records and (index := self.tasks.new_rows[group]) is not None:
            totals = [total_row(None, len(index), _DIED, how)] if (how := self.prepared.job.forecasting).total else []
            records[FORECASTS] = Record([refused(None, len(index), _DIED)], totals=totals, doubtful=True)
        return Part([records], [{}])

    def _parts(self, pool: Pool) -> Iterator[tuple[Numbers, Part]]:
        """Yield each piece's results. One that was lost with its worker is tried alone, and then group by group."""
        deaths = 0

        def alone(numbers: Numbers) -> Part | None:
            nonlocal deaths
            ((_, found),) = pool.map(do_piece, [(numbers, self._piece(numbers))])
            if (deaths := deaths + 1 if found is None else 0) >= MAX_DEATHS:
                raise FitError("The workers keep dying. Give them more memory, or use fewer.")
            return found

        def singly(numbers: Numbers) -> Part:
            part = Part()
            for group in numbers:
                part.extend(alone([group]) or self._died(group))
            return part

        def packed() -> Iterator[tuple[Numbers, Piece]]:
            while waiting and not lost:  # nothing new starts after a death until that has been looked into
                numbers = waiting.popleft()
                yield numbers, self._piece(numbers)

        waiting, lost = deque(self.pieces()), deque[Numbers]()
        while waiting:
            for numbers, part in pool.map(do_piece, packed()):
                if part is None:
                    lost.append(numbers)
                else:
                    yield numbers, part
            while lost:
                numbers = lost.popleft()
                yield numbers, alone(numbers) or singly(numbers)

    def work(self, pool: Pool) -> Iterator[int]:
        """Do what is left. Yield the number of groups in each piece, once it is on the disk."""
        for numbers, part in self._parts(pool):
            self.ledger.add(part, [self.tasks.keys[i] for i in numbers], list(map(self.tasks.label_digests, numbers)))
            yield len(numbers)


def make_schedule(prepared: Prepared, tasks: Tasks, out: Path, seed: int, priors: Priors) -> Schedule:
    """Find the tasks that have no finished record in the folder `out`."""
    ledger, left, keep = Ledger(out), dict[int, list[Task]](), prepared.job.keep
    for group, keys in enumerate(tasks.keys):
        labels = tasks.label_digests(group)
        for task, key in keys.items():
            if not ledger.is_done(key, labels[task], with_fit=keep and task.model is not None):
                left.setdefault(group, []).append(task)
    return Schedule(prepared, tasks, ledger, out, seed, priors, left)
