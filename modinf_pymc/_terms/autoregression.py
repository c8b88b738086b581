"""A stationary autoregression in time, written ``ar(t)``: that of a normal response's residuals, or a latent one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._terms._base import Declared, GaussianPrior, Layout, Parser, Source, Table, Term
from modinf_pymc._terms._series import Past
from modinf_pymc.errors import DataError

MAX_ORDER = 24
OFF_GRID = 0.05  # of a step; it allows for times such as 1920.083, and for the hour of summer time


def _months(days: np.ndarray, first: pd.Timestamp) -> np.ndarray:
    """Count the calendar months since the `first` date. A date elsewhere in its month gets a fraction."""
    dates = first.tz_localize(None) + pd.to_timedelta(np.round(days), "D")
    is_like_first = (dates.day == first.day) | (dates.is_month_end & (first.day >= 28))
    whole = 12 * (dates.year - first.year) + dates.month - first.month
    return np.asarray(whole + np.where(is_like_first, 0, (dates.day - first.day) / 30.5), float)


def _is_whole(x: np.ndarray, tolerance: float = OFF_GRID) -> bool:
    return bool((np.abs(x - x.round()) <= tolerance).all())


def _step_of(time: np.ndarray) -> float | None:
    """Give the spacing of the grid that the times lie on, or None if time is continuous. The first time is 0."""
    gaps = np.diff(distinct := np.unique(time))
    shortest = gaps[gaps < (1 + 2 * OFF_GRID) * gaps.min()]
    step = distinct[-1] / np.round(gaps / shortest.mean()).sum()
    if _is_whole(time, 1e-9):
        return float(np.gcd.reduce(gaps.round().astype(np.int64)))
    return float(step) if _is_whole(time / step) and 4 * len(shortest) >= len(gaps) else None


@dataclass(frozen=True, eq=False)
class AutoregressionTerm(Term):
    """`by` is the column of times, and then any that tells series apart.

    A time is measured from the `origin` in steps of `step` `unit`s. The training rows have the codes `series` and the
    times `time`. Unless it is that `of_residuals`, the process has a latent state for each of those rows.
    """

    call = "ar"
    inputs = ("series", "time", "state", "state weight")
    rank = 5
    section = "series"

    written: str = ""
    clocks: tuple[Any, ...] = ()  # the factors that read the times as numbers, and as dates
    order: int = 1
    step: float | None = None
    of_residuals: bool = False
    unit: str = ""  # for dates, ``day`` or ``month``
    origin: float = 0.0
    on_grid: bool = True
    levels: Any = None
    series: Any = None
    time: Any = None
    labels: tuple[str, ...] = ()

    @classmethod
    def read(cls, parser: Parser) -> Sequence[Term]:
        if (call := parser.call_of("ar", ("p", "by", "step"))) is None:
            return []
        order, step, by = call.number("p"), call.number("step"), call.column("by")
        if order is not None and order not in range(1, MAX_ORDER + 1):
            parser.fail(f"has {call.text}, but p must be a whole number from 1 to {MAX_ORDER}.")
        if step is not None and step <= 0:
            parser.fail(f"has {call.text}, but step must be above 0.")
        columns = (call.column(None),) if by is None else (call.column(None), by)
        clocks = parser.factor(f"I({call.argument})"), parser.factor(f"days({call.argument})")
        return [cls((), columns, call.text, clocks, int(order or 1), step)]

    @property
    def text(self) -> str:
        return self.written

    @property
    def is_latent(self) -> bool:
        return not self.of_residuals

    @property
    def coefficients(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(f"ar[{lag}]" for lag in range(1, self.order + 1))

    def supports(self, prefix: str) -> dict[str, str]:
        each = dict.fromkeys(self.coefficients, "autocorrelation" if self.order == 1 else "real")
        return {"ar": "autocorrelation", **each} | ({"sd(ar)": "positive"} if self.is_latent else {})

    @property
    def spacing(self) -> str:
        """One step, in words."""
        return f"{self.step:.4g} {self.unit}{'s' * (self.step != 1)}" if self.unit else f"{self.step:.4g}"

    def _raw(self, column: np.ndarray) -> np.ndarray:
        if self.unit != "month":
            return column[:, 0]
        (state,) = self.matrix.factors[0].states.values()
        return _months(column[:, 0], state["first"])

    def _steps(self, column: np.ndarray) -> np.ndarray:
        return (self._raw(column) - self.origin) / self.step

    def _with_clock(self, table: Table) -> Self:
        """Learn the unit, the origin and the step."""
        column = self.matrix.encode(table)
        if np.ptp(column) == 0:
            raise DataError(f"{self.text} needs more than one time, but every row has the same {self.by[0]!r}.")
        own = replace(self, unit="" if table.is_numeric(self.by[0]) else "day", origin=float(column.min()))
        by_month = replace(own, unit="month")
        if own.unit and not self.step and _is_whole(column) and _is_whole(by_month._raw(column), 0):
            own = by_month
        time = own._raw(column) - own.origin
        step = self.step or _step_of(time.round() if own.unit and _is_whole(time) and np.ptp(time) > 0.9 else time)
        on_grid = step is not None and _is_whole(time / step)
        if not on_grid and self.order > 1:
            raise DataError(
                f"{self.text} needs evenly spaced times, with or without gaps, and those of {self.by[0]!r} are not. "
                "Use p=1, which takes any times, or round them."
            )
        return replace(own, step=step or 1.0, on_grid=on_grid)

    def _placed(self, table: Table, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each row's series and time."""
        series = table.group_codes(self.by[1:], self.levels) if self.by[1:] else np.zeros(len(table), np.int32)
        return series, self._steps(column).round() if self.on_grid else self._steps(column)

    def learn(self, source: Source, record: Any) -> Self:
        table = source.table
        clock = self.clocks[bool(record["unit"]) if record else not table.is_numeric(self.by[0])]
        own = replace(self, matrices=(source.matrix(((clock,),), record and record["terms"]),))
        if record:
            own = replace(own, **{key: value for key, value in record.items() if key != "terms"})
        else:
            own = replace(own._with_clock(table), levels=table.groups(self.by[1:]) if self.by[1:] else None)
        series, time = own._placed(table, own.matrix.encode(table))
        if (twice := pd.Index(series + 1j * time).duplicated()).any():
            advice = "" if self.by[1:] else f". Name the column that tells series apart, as in ar({self.by[0]}, by=g)"
            table.refuse(self.by[0], twice, f"its series has that time already, and {self.text} takes it once{advice}")
        cells = [np.asarray(table.columns[name]) for name in self.by[::-1]] if self.is_latent else []
        return replace(
            own, series=series, time=time, labels=tuple(":".join(map(str, x)) for x in zip(*cells, strict=True))
        )

    def record(self) -> Any:
        learnt = {key: getattr(self, key) for key in ("unit", "origin", "step", "on_grid", "levels")}
        return {"terms": self.matrix.saved(), **learnt}

    def extended(self, source: Source) -> Self:
        if self.on_grid and not _is_whole(self._steps(self.matrix.encode(source.table))):
            raise DataError(f"Some new times lie between the steps of {self.text}, which are {self.spacing} apart.")
        return self.learn(source, self.record() | {"levels": source.table.groups(self.by[1:]) if self.by[1:] else None})

    @property
    def n_series(self) -> int:
        """The number of series in the training rows."""
        return 1 if self.levels is None else len(self.levels)

    def past_of(self, series: np.ndarray, time: np.ndarray) -> Past:
        """Order some rows in time."""
        return Past(series, time, self.order, on_grid=self.on_grid)

    @cached_property
    def past(self) -> Past:
        """The training rows, in time."""
        return self.past_of(self.series, self.time)

    def states(self, series: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Number the state of each row. Those at times that no training row has come after the others."""
        states = self.past.position(series, time)
        states[states < 0] = len(self.time) + np.unique((series + 1j * time)[states < 0], return_inverse=True)[1]
        return states.astype(np.int32)

    def encode(self, table: Table, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        series, time = self._placed(table, columns[0])
        return [series, time, self.states(series, time), np.ones(len(table))] if self.is_latent else [series, time]

    def cautions(self, table: Table, arrays: Sequence[np.ndarray]) -> Diagnostics:
        notes = []
        if (is_new := arrays[0] >= self.n_series).any():
            names = table.group_keys(self.by[1:])[is_new].unique().tolist()
            notes.append(diagnostic("new_series", factor=self.by[1], levels=", ".join(map(repr, names[:5]))))
        if (is_between := np.abs(self._steps(self.matrix.encode(table)) - arrays[1]) > OFF_GRID).any():
            time = table.columns[self.by[0]][is_between.argmax()]
            notes.append(diagnostic("between_steps", term=self.text, time=str(time), spacing=self.spacing))
        return tuple(notes)

    def declare(self, layout: Layout) -> Declared:
        layout.add_autoregression(self.coefficients, "autocorrelation" if self.on_grid else "unit", self.parameter)
        if self.of_residuals:
            return Declared()
        layout.add_scalar("sd(ar)", [], "positive", parameter=self.parameter, kind="sd", role="series")
        names = layout.add_effects("ar_state", "time", self.labels)
        return Declared((names,), (GaussianPrior(self.parameter, ("sd(ar)",), (), (names,), "series", "ar"),))

    @staticmethod
    def contribution(arrays: Sequence[Array], vectors: Sequence[Array], xp: Ops) -> Array:
        _, _, states, weights = arrays
        return vectors[0][states] * weights


TERM = AutoregressionTerm
