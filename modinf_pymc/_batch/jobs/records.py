"""What a worker is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from modinf_pymc._batch.forecasts.forecast import NewRows
from modinf_pymc._batch.groups.fits import Failure
from modinf_pymc._batch.groups.keys import Batch
from modinf_pymc._batch.jobs.job import BY_BACKTEST, Job
from modinf_pymc._batch.series.outcome import Outcome
from modinf_pymc._batch.sharing.shared import Priors
from modinf_pymc._diagnostics import as_codes
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._version import __version__


class Task(NamedTuple):
    """One thing to do for a group: a model's fit by a method, or else `SCORES`, `BACKTEST` or `FORECASTS`."""

    method: str
    model: str | None = None


SCORES, BACKTEST, FORECASTS = Task("compare"), Task("backtest"), Task("predict")

type GroupFits = Mapping[Task, ModelFit | Failure]


def choosing_task(job: Job) -> Task:
    """Name the task whose record has the weights of the models in the forecasts."""
    return BACKTEST if job.forecasting.criterion == BY_BACKTEST else SCORES


@dataclass(frozen=True)
class Order:
    """What one group needs, and what is known of it already."""

    tasks: Sequence[Task]
    strays: Mapping[str, str]  # by column, why a cell is unusable
    new: NewRows | None = None
    scores: "Record | None" = None  # that of the `choosing_task`, where it is finished
    kept: Mapping[Task, bytes] = field(default_factory=dict)  # posteriors that need not be drawn again


@dataclass(frozen=True)
class Piece:
    """Some groups, with an order for each."""

    job: Job
    batch: Batch
    orders: Sequence[Order]
    quantities: Mapping[str, Mapping[str, str]]  # by model
    priors: Priors
    outcome: Outcome | None
    release: str = field(default_factory=lambda: __version__)


@dataclass
class Record:
    """The result of one task. `doubtful` work is done again by the next run."""

    rows: list[Any] = field(default_factory=list)  # of the estimates, the scores or the backtest, or else forecasts
    failures: list[list[Any]] = field(default_factory=list)  # each with its model, error and reason
    weights: dict[str, float] = field(default_factory=dict)  # of the models in the forecasts
    ranking: list[str] = field(default_factory=list)  # of the models, by the forecasts' criterion
    codes: list[str] = field(default_factory=list)  # of all its diagnostics
    totals: list[list[Any]] = field(default_factory=list)
    pending: list[list[Any]] = field(default_factory=list)  # forecasts for the monitor to keep
    doubtful: bool = False

    def fail(self, model: str | None, failure: Failure) -> "Record":
        """Record a failure."""
        self.failures.append([model, failure.error, failure.reason])
        self.codes.append(as_codes(failure.notes))
        self.doubtful |= not failure.ours
        return self


@dataclass
class Part:
    """A piece's results: each group's records, the files of any fits that are kept, and the CPU time it took."""

    records: list[dict[Task, Record]] = field(default_factory=list)
    kept: list[dict[Task, bytes]] = field(default_factory=list)
    versions: list[dict[str, str]] = field(default_factory=list)
    seconds: float = 0.0

    def extend(self, other: "Part") -> None:
        """Add the results of the groups that follow."""
        self.records += other.records
        self.kept += other.kept
        self.seconds += other.seconds
        self.versions += [found for found in other.versions if found not in self.versions]
