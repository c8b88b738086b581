"""Backtests from rolling origins (Tashman, 2000), for many series at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._batch.backtests.scores import SCORE_NAMES, Scored, naive_scores
from modinf_pymc._batch.groups.fits import NOT_WANTED, Failure, Fitting, attempt, fit_groups
from modinf_pymc._batch.groups.keys import Batch, on_their_own
from modinf_pymc._batch.series.outcome import Outcome
from modinf_pymc._batch.series.series import Series, Window
from modinf_pymc._batch.sharing.shared import Shared, latest_before
from modinf_pymc._calls import whole
from modinf_pymc._diagnostics import Diagnostics, as_codes, as_text, diagnostic
from modinf_pymc._report.accuracy import NAIVE
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import SpecError

BACKTEST_COLUMNS: dict[str, Any] = {"model": str} | dict.fromkeys(SCORE_NAMES, float) | {"n": "int64"}
BACKTEST_COLUMNS |= {"relative_crps": float, "status": str, "notes": str}


@dataclass(frozen=True)
class Backtesting:
    """The keys of [backtest], checked."""

    time: str
    horizon: int
    origins: int
    season: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.time, str):
            raise SpecError(f"time must be the name of a column, not {self.time!r}.")
        for name in ("horizon", "origins") if self.season is None else ("horizon", "origins", "season"):
            object.__setattr__(self, name, whole(getattr(self, name), name))


def require_own_names(models: Mapping[str, Any]) -> None:
    """Refuse a model with the name of the naive forecast."""
    if NAIVE in models:
        raise SpecError(f"A backtest has its own model {NAIVE!r}. Give yours another name.")


@dataclass(frozen=True, eq=False)
class Tested:
    """One series' scores by model, with the naive forecast's last. `n_rows` were to be forecast."""

    scores: dict[str, Scored]
    n_rows: int
    notes: Diagnostics = ()

    def _row(self, name: str) -> list[Any]:
        own, naive, notes = self.scores[name], self.scores[NAIVE], self.notes
        n, both = int(own.is_scored.sum()), own.is_scored & naive.is_scored
        means = own.rows[own.is_scored].mean(axis=0) if n else np.full(len(SCORE_NAMES), np.nan)
        baseline = naive.rows[both, 1].sum()
        relative = own.rows[both, 1].sum() / baseline if baseline > 0 else np.nan
        if own.reasons:
            code = "backtest_incomplete" if n else "no_backtest"
            notes += (diagnostic(code, count=self.n_rows - n, total=self.n_rows, reason=own.reasons[0]),)
        return [name, *means.tolist(), n, float(relative), "ok" if n else "failed", as_text(notes), as_codes(notes)]

    def rows(self) -> list[list[Any]]:
        """Give the `BACKTEST_COLUMNS` and the codes, for each model."""
        return [self._row(name) for name in self.scores]

    def _log_scores(self) -> Pointwise:
        """Give those of the rows that all the models have forecast. One that has missed most of them is left out."""
        counts = {name: own.is_scored.sum() for name, own in self.scores.items() if name != NAIVE}
        able = {name: self.scores[name] for name, count in counts.items() if 2 * count > max(counts.values())}
        shared = np.all([own.is_scored for own in able.values()], axis=0)
        if not able or not shared.any():
            return Pointwise({}, np.zeros(0))
        return Pointwise({name: own.rows[shared, 0] for name, own in able.items()}, np.ones(shared.sum()))

    def ranking(self) -> list[str]:
        """Name the models from the best log score down, and then those that have none."""
        totals = {name: own.sum() for name, own in self._log_scores().values.items()}
        names = [name for name in self.scores if name != NAIVE]
        return sorted(names, key=lambda name: (name not in totals, -totals.get(name, 0.0)))

    def weights(self, *, stacked: bool) -> dict[str, float]:
        """Give the best model the weight 1, or give the stacking weights that are above 0."""
        if not (scores := self._log_scores()).values:
            return {}
        if stacked and sum(np.isfinite(own).all() for own in scores.values.values()) > 1:
            weights = scores.stacking()
            return weights[weights > 0].to_dict()
        return {self.ranking()[0]: 1.0}


@dataclass(frozen=True)
class Backtest:
    """All that a backtest needs but the rows. `shared` has by model the priors that were learnt before some times."""

    models: Mapping[str, Model | CustomModel]
    options: Backtesting
    outcome: Outcome
    fitting: Fitting
    missing: str
    plug_in: bool = False
    shared: Mapping[str, Mapping[float, Shared | Failure]] = field(default_factory=dict)

    def _bound(self, name: str, series: Series, window: Window) -> BoundModel | Failure:
        rows = on_their_own(series.table.take(window.training))
        if name not in self.shared:
            return attempt(bind, self.models[name], rows, self.missing)
        shared = latest_before(self.shared[name], window.origin)
        return shared if isinstance(shared, Failure) else attempt(shared.bind, rows, self.missing)

    def _blank(self, series: Series | Failure, windows: Sequence[Window]) -> Tested:
        """Give a series' result with only the naive forecast scored."""
        size = 0 if isinstance(series, Failure) else len(series.table)
        scores = {name: Scored(np.full((size, len(SCORE_NAMES)), np.nan)) for name in [*self.models, NAIVE]}
        if isinstance(series, Failure) or not windows:
            short = f"The series needs more than {self.options.horizon} times, which is the horizon."
            for own in scores.values():
                own.fail(series if isinstance(series, Failure) else Failure("DataError", short))
            return Tested(scores, 0)
        for _, training, test in windows:
            naive = series.naive(training, series.times.take(test), self.options.season)
            scores[NAIVE].rows[test] = naive_scores(naive, series.y[test])
        n_rows = sum(int((~np.isnan(series.y[window.test])).sum()) for window in windows)
        if scores[NAIVE].is_scored.sum() < n_rows:
            scores[NAIVE].reasons.append("It needs two earlier times.")
        is_short = len(windows) < self.options.origins
        return Tested(scores, n_rows, (diagnostic("fewer_origins", count=len(windows)),) * is_short)

    def _score(self, into: Scored, fit: ModelFit | Failure, series: Series, window: Window, seed: int) -> None:
        seen = window.test[~np.isnan(series.y[window.test])]
        if isinstance(fit, Failure):
            into.fail(fit)
        elif len(seen):
            into.add(fit, series.table, seen, series.y, seed, plug_in=self.plug_in)

    def run(self, batch: Batch, refusals: Sequence[Failure | None] = ()) -> list[Tested]:
        """Test each group but those that are refused. One origin's fits are stacked, and set out from the last's."""
        options = self.options
        every = [
            (refusals and refusals[i]) or attempt(Series.of, batch.group(i), options.time, self.outcome, self.missing)
            for i in range(len(batch))
        ]
        windows = [[] if isinstance(own, Failure) else own.windows(options.horizon, options.origins) for own in every]
        found = [self._blank(*pair) for pair in zip(every, windows, strict=True)]
        series = {i: own for i, own in enumerate(every) if not isinstance(own, Failure)}
        for name in self.models:
            earlier: list[ModelFit | None] = [None] * len(batch)
            for back in range(max(map(len, windows)), 0, -1):
                now = {i: own[-back] for i, own in enumerate(windows) if len(own) >= back}
                bounds = [self._bound(name, series[i], now[i]) if i in now else NOT_WANTED for i in range(len(batch))]
                for i, fit in enumerate(fit_groups(bounds, self.fitting, batch, list(earlier))):
                    if i in now:
                        self._score(found[i].scores[name], fit, series[i], now[i], batch.group_seed(i))
                    if self.fitting.method.fit_together and not isinstance(fit, Failure):
                        earlier[i] = fit
        return found
