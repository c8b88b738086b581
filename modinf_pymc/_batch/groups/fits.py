"""Fit one model to each group of a batch, so that no group's trouble reaches another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.intervals.of_estimate import parameter_columns
from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.marginal.builder import integrated
from modinf_pymc._backend.problem import MAP
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._batch.groups.keys import Batch
from modinf_pymc._calls import choice
from modinf_pymc._data.design import make_design
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.methods.estimate import estimates, ml_target
from modinf_pymc._inference.methods.exact import require_exact
from modinf_pymc._inference.methods.sample import Sampling, draw_posterior
from modinf_pymc._results.estimate import Estimate, values_of
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import ModinfError, NotConjugateError, SpecError

METHODS = ("ml", "map", "sample", "exact")
COLUMNS: dict[str, Any] = {"parameter": str, "estimate": float, "stderr": float, "status": str, "notes": str}

type Fit = Estimate | Posterior | ExactPosterior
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


@dataclass(frozen=True)
class Method:
    """A way to fit, with its options."""

    name: str
    penalty: Any = None
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        choice(self.name, "method", METHODS)
        ml_target(self.penalty)
        if self.penalty is not None and self.name != "ml":
            raise SpecError(f"A penalty belongs to the method 'ml', not to {self.name!r}. Use a prior instead.")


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


def bind_groups(model: Model | CustomModel, batch: Batch, missing: str) -> list[BoundModel | Failure]:
    """Bind each group as if it were alone."""
    # Nothing is learnt from the rows of such a model, so if all of them are sound, they are checked just once.
    if isinstance(model, Model) and not plan_of(model).predictors and not plan_of(model).family.labelled:
        whole = attempt(make_design, model, batch.table, missing)
        if not isinstance(whole, Failure) and len(whole.table) == len(batch.table):
            return [bind_design(whole.subset(batch.positions(i))) for i in range(len(batch))]
    return [attempt(lambda i: bind(model, batch.group(i), missing), i) for i in range(len(batch))]


def _stacked(bounds: Sequence[BoundModel], method: Method) -> list[Estimate | Failure]:
    """Estimate in one stack. If that raises, halve it until the groups at fault stand alone."""
    found = attempt(estimates, bounds, ml_target(method.penalty) if method.name == "ml" else MAP)
    if not isinstance(found, Failure):
        return list(found)
    half = len(bounds) // 2
    return _stacked(bounds[:half], method) + _stacked(bounds[half:], method) if half else [found]


def fit_groups(bounds: Sequence[BoundModel | Failure], method: Method, batch: Batch) -> Iterator[Fit | Failure]:
    """Yield each group's fit. Draws are made only as they are asked for, so they need not pile up."""
    sound = [bound for bound in bounds if not isinstance(bound, Failure)]
    points = iter(_stacked(sound, method) if sound and method.name in ("ml", "map") else ())
    for i, bound in enumerate(bounds):
        if isinstance(bound, Failure):
            yield bound
        elif method.name == "sample":
            yield attempt(draw_posterior, bound, method.sampling, batch.group_seed(i))
        else:
            yield attempt(require_exact, bound) if method.name == "exact" else next(points)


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


def fit_rows(fit: Fit) -> list[Row]:
    """Give a row for each parameter. A model with nothing free still gets one, without a parameter."""
    if isinstance(fit, Estimate):
        centre, spread = values_of(fit)
    else:
        centre, spread = fit.mean.to_numpy(), fit.sd.to_numpy()
    notes = " ".join(fit.notes)
    numbers: list[tuple[str | None, float, float]]
    numbers = list(zip(fit._bound.names, centre.tolist(), spread.tolist(), strict=True))
    return [(*entry, fit.status, notes) for entry in numbers or [(None, np.nan, np.nan)]]


def rows_with_limits(fit: Fit) -> list[list[Any]]:
    """Give `fit_rows` with the ends of each 95% interval, and the standard error that belongs with them."""
    rows, names = [list(row) for row in fit_rows(fit)], fit._bound.names
    if not names or getattr(fit, "penalty", None):
        return [[*row, np.nan, np.nan] for row in rows]
    if isinstance(fit, Estimate):
        columns = parameter_columns(fit, 0.95, least_p=np.inf)
        ends = np.array([columns["lower"], columns["upper"]])
        for row, stderr in zip(rows, columns["stderr"].tolist(), strict=True):
            row[list(COLUMNS).index("stderr")] = stderr
    elif isinstance(fit, Posterior):
        ends = np.quantile(fit._draws, [0.025, 0.975], axis=0)
    else:
        ends = np.array([fit.marginal(name).ppf([0.025, 0.975]) for name in names]).T
    return [[*row, *own] for row, own in zip(rows, ends.T.tolist(), strict=True)]


def typed_frame(rows: Sequence[Sequence[Any]], columns: dict[str, Any]) -> pd.DataFrame:
    """Make a frame whose types are the same with or without rows."""
    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    text = pd.Series([""]).dtype  # pandas 2 would turn None into "None" if asked for str
    pairs = zip(columns.items(), values, strict=True)
    return pd.DataFrame({name: pd.Series(own, dtype=text if kind is str else kind) for (name, kind), own in pairs})
