"""Fit one model to each group of a batch, so that no group's trouble reaches another."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._batch.groups.keys import Batch
from modinf_pymc._calls import choice
from modinf_pymc._data.design import make_design
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics, as_text, diagnostic
from modinf_pymc._inference.methods import Method, Sampling, all_methods
from modinf_pymc._inference.methods.estimate import maximising, ml_target
from modinf_pymc._inference.methods.exact import require_exact
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import ModinfError, NotConjugateError, SpecError

COLUMNS: dict[str, Any] = {"parameter": str, "estimate": float, "stderr": float, "status": str, "notes": str}

# Warning filters and compiled code belong to the whole process, so a worker's threads take turns.
ONE_AT_A_TIME = threading.Lock()

type Row = tuple[str | None, float, float, str, str]  # as COLUMNS


@dataclass(frozen=True)
class Failure:
    """Why a group has no result. `error` is the exception's class; one that is not `ours` may not happen again."""

    error: str
    reason: str
    ours: bool = True

    @property
    def notes(self) -> Diagnostics:
        """The reason, as a diagnostic."""
        return (diagnostic("failed" if self.ours else "unexpected_error", reason=self.reason),)


NOT_WANTED = Failure("", "")  # in the place of a group that needs no fit


@dataclass(frozen=True)
class Fitting:
    """A way to fit, with its options."""

    name: str
    penalty: Any = None
    sampling: Sampling = field(default_factory=Sampling)
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        choice(self.name, "method", all_methods())
        ml_target(self.penalty, self.l1_ratio)
        if self.penalty is not None and self.name != "ml":
            raise SpecError(f"A penalty belongs to the method 'ml', not to {self.name!r}. Use a prior instead.")

    @property
    def method(self) -> Method:
        """The method, with any penalty."""
        return all_methods()[self.name] if self.penalty is None else maximising(ml_target(self.penalty, self.l1_ratio))


def attempt[T](work: Callable[..., T], *arguments: Any) -> T | Failure:
    """Do one group's work. Trouble with the machine, such as a full disk, is no fault of the group, and is raised."""
    try:
        return work(*arguments)
    except ModinfError as error:
        return Failure(type(error).__name__, str(error))
    except (OSError, ImportError):
        raise
    except Exception as error:
        return Failure(type(error).__name__, f"Unexpected {type(error).__name__}: {error}", ours=False)


def bind_groups(
    model: Model | CustomModel, batch: Batch, missing: str, learnt: Learnt | None = None
) -> list[BoundModel | Failure]:
    """Bind each group as if it were alone, or else with the transforms and levels that were `learnt` from all."""
    # Nothing is learnt from the rows of such a model, so if all of them are sound, they are checked just once.
    if (
        isinstance(model, Model)
        and not plan_of(model).predictors
        and not (plan_of(model).family.labelled or model.sampling)
        and np.diff(batch.edges).all()
    ):
        whole = attempt(make_design, model, batch.table, missing)
        if not isinstance(whole, Failure) and len(whole.table) == len(batch.table):
            return [bind_design(whole.subset(batch.positions(i))) for i in range(len(batch))]
    return [attempt(lambda i: bind(model, batch.group(i), missing, learnt), i) for i in range(len(batch))]


def _stacked(
    pairs: Sequence[tuple[BoundModel, ModelFit | None]], fit_together: Callable[..., Sequence[ModelFit]]
) -> list[ModelFit | Failure]:
    """Fit in one stack. If that raises, halve it until the groups at fault stand alone."""
    found = attempt(fit_together, *zip(*pairs, strict=True))
    if not isinstance(found, Failure):
        return list(found)
    half = len(pairs) // 2
    return _stacked(pairs[:half], fit_together) + _stacked(pairs[half:], fit_together) if half else [found]


def fit_groups(
    bounds: Sequence[BoundModel | Failure], how: Fitting, batch: Batch, earlier: Sequence[ModelFit | None] = ()
) -> Iterator[ModelFit | Failure]:
    """Yield each group's fit, which may set out from its `earlier` one.

    Draws are made only as they are asked for, so they need not pile up.
    """
    method = how.method
    sound = [(bound, fit) for bound, fit in zip_longest(bounds, earlier) if not isinstance(bound, Failure)]
    stacked = iter(_stacked(sound, method.fit_together) if sound and method.fit_together else ())
    for i, bound in enumerate(bounds):
        if isinstance(bound, Failure):
            yield bound
        else:
            yield next(stacked, None) or attempt(method.fit, bound, how.sampling, batch.group_seed(i))


def check_groups(outcomes: Iterable[Any]) -> None:
    """Raise if a spec suits no group. One group that it suits is enough: a prior may name a level that others lack."""
    unsuited: Failure | None = None
    for outcome in outcomes:
        if not isinstance(outcome, Failure):
            return
        if outcome.error == NotConjugateError.__name__:
            raise NotConjugateError(outcome.reason)
        if outcome.error == SpecError.__name__:
            unsuited = unsuited or outcome
    if unsuited:
        raise SpecError(unsuited.reason)


def check_method(model: Model | CustomModel, method: str, tables: Iterable[Table], missing: str) -> None:
    """Raise if the spec, and not a group's data, rules a method out."""
    reasons = []

    def prepare(table: Table) -> None:
        bound = bind(model, table, missing)
        if method in ("ml", "map"):
            reasons.append(integrated(bound).builder.no_point_estimate(method))
        if method != "ml":
            _ = bound.prior_texts  # resolving them is the check
        if method == "exact":
            require_exact(bound)

    check_groups(attempt(prepare, table) for table in tables)
    if reason := next(filter(None, reasons), None):
        raise SpecError(reason)


def fit_rows(fit: ModelFit) -> list[Row]:
    """Give a row for each parameter. A model with nothing free still gets one, without a parameter."""
    numbers: list[tuple[str | None, float, float]] = list(zip(fit._bound.names, *fit._moments(), strict=True))
    status, notes = fit.status, as_text(fit._diagnostics)
    return [(*entry, status, notes) for entry in numbers or [(None, np.nan, np.nan)]]


def rows_with_limits(fit: ModelFit) -> list[list[Any]]:
    """Give the same rows with the ends of each 95% interval, and the standard error that belongs with them."""
    limits = np.transpose(fit._limits()).tolist() or [[np.nan] * 4]
    return [[row[0], *own[:2], *row[3:], *own[2:]] for row, own in zip(fit_rows(fit), limits, strict=True)]


def typed_frame(rows: Sequence[Sequence[Any]], columns: dict[str, Any]) -> pd.DataFrame:
    """Make a frame whose types are the same with or without rows."""
    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    text = pd.Series([""]).dtype  # pandas 2 would turn None into "None" if asked for str
    pairs = zip(columns.items(), values, strict=True)
    return pd.DataFrame({name: pd.Series(own, dtype=text if kind is str else kind) for (name, kind), own in pairs})
