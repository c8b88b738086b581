"""A quantity is any function of a fit's parameters. Every interval and effect is computed from one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.targets import for_groups, without_past
from modinf_pymc._backend.problem import Problem
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic
from modinf_pymc._numerics.differences import CentralDifference
from modinf_pymc._numerics.scale import Scale
from modinf_pymc.errors import SpecError

STEP = 0.02  # standard errors
FIVE_POINT = CentralDifference(STEP, order=4)
GROWING = 0.9  # the least ratio of successive changes, over doubled distances, that shows growth without limit


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity:
    """Some numbers with their `labels`. `evaluate(values, entries)` gives an array of draws by entries.

    `scale` takes an estimate and the ranges of the parameters, and gives the entries' own.
    """

    labels: Sequence[tuple[Any, ...]]
    evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray]
    scale: Callable[[np.ndarray, Scale], Scale]
    parameters: Sequence[str] = ()  # where the entries are simply parameters, their names
    reads_response: bool = False
    is_event: bool = False  # whether it is a comparison, whose posterior mean is a probability
    jumps: bool = False  # whether it has no useful slope
    is_whole: bool = False  # whether it is the ceiling of what `evaluate` gives, which is continuous
    notes: Diagnostics = ()

    @property
    def entries(self) -> np.ndarray:
        """The positions of all entries."""
        return np.arange(len(self.labels))

    def finished(self, x: np.ndarray) -> np.ndarray:
        """Turn what `evaluate` gives into what is reported."""
        return np.ceil(x) + 0.0 if self.is_whole else x


type Question = Callable[[BoundModel], list[Quantity]]  # each model of an average gives the same entries


@dataclass
class Answer:
    """The columns of a table of intervals, for some entries of a quantity."""

    entries: np.ndarray
    method: str
    estimate: np.ndarray
    stderr: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray
    df: np.ndarray
    remarks: list[tuple[np.ndarray, Diagnostic]] = field(default_factory=list)  # each note, after marks for its entries

    @classmethod
    def empty(cls, entries: np.ndarray, method: str, estimate: np.ndarray) -> "Answer":
        """Make one without intervals."""
        return cls(entries, method, estimate, *np.full((5, len(entries)), np.nan))

    def remark(self, marked: Any, note: Diagnostic) -> None:
        """Say something of the marked entries."""
        self.remarks.append((np.broadcast_to(marked, len(self.entries)), note))


def asked_about(bound: BoundModel) -> BoundModel:
    """An estimate's response is averaged over new groups: only then is it a function of the parameters alone."""
    return without_past(bound) if bound.builder.integration is None else for_groups(bound, "marginal")


def group_notes(bounds: Sequence[BoundModel], named: Iterable[str] | None) -> Diagnostics:
    """Say so where the `named` columns, or else the training rows, tell groups apart, and those play no part."""
    if any(own.hidden and own.builder.integration for own in bounds):
        return (diagnostic("averaged_over_latent"),)
    notes = (diagnostic("without_past"),) * any(own.plan.serial for own in bounds)
    unused = set().union(
        *({*without_past(own).predictor_columns} - {*asked_about(own).predictor_columns} for own in bounds)
    )
    if not unused or (named is not None and unused.isdisjoint(named)):
        return notes
    return (*notes, diagnostic("averaged_over_groups"))


class RowsAt:
    """The distribution of some rows, or of one `column` of a vector, at any values. The rows are encoded once."""

    def __init__(
        self, bound: BoundModel, table: Table | None, seed: int, *, response: bool = False, column: str | None = None
    ) -> None:
        self._column = column
        self._bound, self._table, self._seed, self._response = asked_about(bound), table, seed, response
        self._first: ResponseDistribution | None = None

    def __call__(self, values: np.ndarray) -> ResponseDistribution:
        whole = self._whole(values)
        return whole if self._column is None else whole.margin(whole.columns.index(self._column))

    def _whole(self, values: np.ndarray) -> ResponseDistribution:
        # New groups add effects of their own to the values, which are drawn afresh.
        if self._first is None or self._first.values.shape[1] != values.shape[1]:
            self._first = self._bound.distribution(values, self._table, response=self._response, seed=self._seed)
            return self._first
        return self._first.with_values(values)


def require_formula(distribution: ResponseDistribution, method: str, purpose: str) -> None:
    """Refuse what would rest on simulated values, where it needs a function of the parameters."""
    if distribution.is_simulated(method):
        raise SpecError(f"PyMC has no formula for the {method} of this model's response, and {purpose} needs one.")


def batches(entries: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Split entries into parts of at most this size."""
    return (entries[start : start + size] for start in range(0, len(entries), max(size, 1)))


def limit_along(
    quantity: Quantity, scale: Scale, problem: Problem, u: np.ndarray, travel: np.ndarray, entries: np.ndarray
) -> np.ndarray:
    """Give entries at points `u`, or at the end of their range where they grow without limit as `travel` goes on."""
    before, here, after = (quantity.evaluate(problem.constrain(u + way * travel), entries) for way in (-0.5, 0, 1))
    first, middle, last = map(scale.forward, (before, here, after))
    change = np.abs(last - middle)
    growing = (change > GROWING * np.abs(middle - first)) & (change > 1e-4 * (np.abs(middle) + ~scale.is_plain))
    return np.where(growing, np.where(last > middle, scale.high, scale.low), here)
