"""The fitted or predictive distribution over the data, and the Q-Q plot."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special, stats

from modinf_pymc._data.design import Design
from modinf_pymc._plot.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LIGHT,
    LINES,
    MARKERS,
    MAX_ROWS,
    RED,
    Canvas,
    entry,
    few_ticks,
    label,
    name_columns,
    spaced,
)
from modinf_pymc._plot.forecast import Forecast, some_rows, thinned
from modinf_pymc._plot.windows import bin_edges, data_window, quantiles, widened
from modinf_pymc._results.predictive import Predictive, _logprob
from modinf_pymc.errors import SpecError

MAX_BARS = 60
MAX_CELLS = 6_000_000  # draws by rows by grid points
MAX_RESIDUALS = 20_000
_EXTREME = 7.0  # past this a normal score's probability rounds to 1


class _Marginal:
    """The distribution of a row picked at random. Where rows differ and are many, evenly spaced ones stand for all."""

    def __init__(self, forecast: Forecast) -> None:
        self.alike = forecast.table is None
        self.predictive = forecast.predictive(most=20_000 if self.alike else 100)
        self.rows, self.weights = np.zeros(1, int), np.ones(1)
        if not self.alike:
            n, distributions = self.predictive._n_rows, self.predictive._distributions
            self.rows, self.weights = np.arange(n), forecast.bound.counts if forecast.of_training_rows else np.ones(n)
            most = max(MAX_CELLS // 200 // max(distribution.n_draws for _, distribution in distributions), 200)
            if n > most:
                order = np.argsort(np.nan_to_num(self.predictive.mean()))
                picks = quantiles(self.rows, self.weights[order], (np.arange(most) + 0.5) / most)
                self.rows, self.weights = order[picks], np.ones(most)

    def _averaged(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
        values = function(np.repeat(x, len(self.rows)), np.tile(self.rows, len(x)))
        return values.reshape(len(x), -1) @ self.weights / self.weights.sum()

    def density(self, x: np.ndarray) -> np.ndarray:
        distributions = self.predictive._distributions
        return self._averaged(
            lambda at, rows: np.sum(
                [w * np.exp(_logprob(distribution, at, rows)) for w, distribution in distributions], 0
            ),
            x,
        )

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._averaged(self.predictive._averaged_cdf, x)

    @cached_property
    def window(self) -> tuple[float, float]:
        """Give the range that holds nearly all of it, short of any heavy tail."""
        few = self.predictive if self.alike else some_rows(self.predictive, self.rows)
        few = replace(
            few, _distributions=tuple((weight, thinned(distribution)) for weight, distribution in few._distributions)
        )
        low, first, third, high = (few._quantile(q) for q in (0.002, 0.25, 0.75, 0.998))
        reach = 5 * np.maximum(third - first, self.predictive._distributions[0][1].discrete)
        return float(np.maximum(low, first - reach).min()), float(np.minimum(high, third + reach).max())


def _style(i: int, forecast: Forecast) -> dict[str, Any]:
    return {"color": COLOURS[i], "label": entry(forecast.name)}


def _masses(ax: Axes, at: np.ndarray, masses: Sequence[np.ndarray], forecasts: Sequence[Forecast], join: bool) -> None:
    for i, (own, forecast) in enumerate(zip(masses, forecasts, strict=True)):
        line = LINES[i % 4] if join else "none"
        ax.plot(at, own, marker=MARKERS[i], markersize=5, linestyle=line, linewidth=0.8, **_style(i, forecast))
    if len(masses) == 1 and not ax.patches:
        ax.bar(at, masses[0], 0.85 * (at[1] - at[0] if len(at) > 1 else 1), color=BLUE, alpha=0.25)
    ax.set_ylabel("probability")


def _labelled(ax: Axes, forecasts: Sequence[Forecast], labels: pd.Index) -> str:
    first = forecasts[0]
    masses = [np.asarray(own.predictive(most=4000).summary()["probability"].reindex(labels)) for own in forecasts]
    shown = np.sort(np.argsort(-masses[0], kind="stable")[:MAX_ROWS])
    if first.data is not None:
        values, _, counts = first.data
        seen = np.bincount(labels.get_indexer(values), counts, len(labels)) / counts.sum()
        ax.bar(np.arange(len(shown)), seen[shown], color=LIGHT, label="data")
    _masses(ax, np.arange(len(shown)), [own[shown] for own in masses], forecasts, join=False)
    name_columns(ax, list(labels[shown]))
    return f"the {len(shown)} likeliest of {len(labels):,} labels" * (len(shown) < len(labels))


def _window(marginals: Sequence[_Marginal], seen: tuple[float, float] | None) -> tuple[float, float]:
    """Cover the data, and the models as far as leaves the data a good part of the picture."""
    ends = np.array([marginal.window for marginal in marginals])
    low, high = float(ends.min()), float(ends.max())
    if seen is None:
        if not np.isfinite([low, high]).all():
            raise SpecError("This distribution is too wide to draw. Narrow the priors.")
        return low, high
    prior = marginals[0].predictive.kind.startswith("prior")
    reach = (
        max((seen[1] - seen[0]) * (3 if prior else 0.3), 2 * marginals[0].predictive._distributions[0][1].discrete)
        or np.inf
    )
    return float(np.clip(low, seen[0] - reach, seen[0])), float(np.clip(high, seen[1], seen[1] + reach))


def _counts(ax: Axes, forecasts: Sequence[Forecast], marginals: Sequence[_Marginal], data: Any) -> tuple[float, float]:
    low, high = _window(marginals, data and data_window(*data))
    each = 1 if high - low < MAX_BARS else np.ceil(2 * (high - low + 1) / MAX_BARS)
    edges = low - 0.5 + each * np.arange((high - low) // each + 2)
    centres = edges[:-1] + each / 2
    if data:
        seen = np.histogram(data[0], edges, weights=data[1])[0] / data[1].sum()
        ax.bar(centres, seen, 0.85 * each, color=LIGHT, label="data")
    masses = [own.density(centres) if each == 1 else np.diff(own.cdf(np.floor(edges))) for own in marginals]
    _masses(ax, centres, masses, forecasts, join=len(centres) > 2)
    few_ticks(ax.xaxis, 8 if high < 1e4 else 5, integer=True)
    if each > 1:
        ax.set_ylabel(f"probability of a bin of {each:,.0f} values")
    return edges[0], edges[-1]


def _density(ax: Axes, forecasts: Sequence[Forecast], marginals: Sequence[_Marginal], data: Any) -> tuple[float, float]:
    seen = data and data_window(*data)
    low, high = widened(*_window(marginals, seen), 0.02)
    tallest = 0.0
    if data:
        edges = bin_edges(*data, *(seen if seen[0] < seen[1] else (seen[0], seen[0] + (high - low) / 10)))
        heights = np.histogram(data[0], edges, weights=data[1])[0] / data[1].sum() / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=LIGHT, label="data")
        tallest = heights.max()
    grid = np.linspace(low, high, 300 if all(own.alike for own in marginals) else 150)
    for i, (marginal, forecast) in enumerate(zip(marginals, forecasts, strict=True)):
        # A model that is far narrower than the picture would fall between the points of its grid.
        own = np.clip(marginal.window, low, high)
        at = np.union1d(grid, np.linspace(own[0], own[1], 100)) if np.ptp(own) < (high - low) / 4 else grid
        curve = marginal.density(at)
        ax.plot(at, np.where(np.isfinite(curve), curve, np.nan), linestyle=LINES[i % 4], **_style(i, forecast))
        tallest = max(tallest, np.sort(curve[np.isfinite(curve)])[-4:].min(initial=np.inf))  # short of any pole
    if ax.get_ylim()[1] > 1.6 * tallest > 0:
        ax.set_ylim(top=1.6 * tallest)
    ax.set_ylabel("density")
    return low, high


def kaplan_meier(times: np.ndarray, seen: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct times, and the estimated share that outlasts each."""
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, counts)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(place, counts * seen) / at_risk)


def _survival(ax: Axes, forecasts: Sequence[Forecast], marginals: Sequence[_Marginal], data: Any) -> None:
    low, high, counts = data
    ends = np.unique(np.concatenate([low, high]))
    ends = ends[np.isfinite(ends)]
    start, stop = widened(ends[0], ends[-1], 0.03)
    start = max(start, min(ends[0], 0)) if ends[0] >= 0 else start
    if ((low == high) | np.isinf(high)).all():
        kept = np.isfinite(low)
        times, shares = kaplan_meier(low[kept], (low == high)[kept], counts[kept])
        ax.step([start, *times], [1, *shares], where="post", color=GREY, label="data (Kaplan–Meier)")
        marks = np.flatnonzero(np.isin(times, low[low < high]))
        marks = marks[spaced(len(marks), 200)]
        ax.plot(times[marks], shares[marks], "|", color=GREY, label="censored")
    else:
        at = np.concatenate([[start], ends[spaced(len(ends), 1000)], [stop]])
        least, most = (np.array([counts @ (end > t) for t in at]) / counts.sum() for end in (low, high))
        ax.fill_between(at, least, most, step="post", color=LIGHT, label="what the data's intervals allow")
    grid = np.linspace(start, stop, 150)
    for i, (marginal, forecast) in enumerate(zip(marginals, forecasts, strict=True)):
        ax.plot(grid, 1 - marginal.cdf(grid), linestyle=LINES[i % 4], **_style(i, forecast))
    ax.set(ylabel="probability of a greater value", ylim=(0, 1.03))


def response_label(forecast: Forecast) -> str:
    """Name the response for an axis."""
    bound = forecast.bound
    if isinstance(bound, Design) and bound.encoder.response.kind == "interval":
        return label("value between {} and {}".format(*bound.encoder.response.columns), 60)
    return label(bound.response_name)


def fit(canvas: Canvas, forecasts: Sequence[Forecast], remark: str = "") -> None:
    """Draw distributions over the data: masses, densities, or for censored data the share above each value."""
    first, remarks = forecasts[0], [remark, forecasts[0].doubt]
    data = first.data if first.of_training_rows else None
    each = [distribution.labels for own in forecasts for _, distribution in own.own_distributions()]
    labels = None if any(own is None for own in each) else each[0]
    marginals = [] if labels is not None else [_Marginal(own) for own in forecasts]
    ax = canvas.single()
    if labels is not None:
        remarks.append(_labelled(ax, forecasts, labels))
    elif data and data[1] is not None:
        _survival(ax, forecasts, marginals, data)
    else:
        pair = data and (data[0][data[2] > 0].astype(float), data[2][data[2] > 0])
        low, high = (_counts if first.bound.discrete else _density)(ax, forecasts, marginals, pair)
        if pair and (outside := pair[1] @ ((pair[0] < low) | (pair[0] > high))):
            remarks.append(f"off the scale: {outside:,.0f} of {pair[1].sum():,.0f} values")
        if len(marginals) == 1 and (beyond := 1 - np.diff(marginals[0].cdf(np.array([low, high])))[0]) > 0.02:
            remarks.append(f"{beyond:.0%} of the distribution lies off the scale")
    if any(np.nanmax(np.asarray(line.get_ydata()), initial=0) > ax.get_ylim()[1] for line in ax.lines):
        remarks.append("a curve's peak runs off the top")
    if any(own.table is not None and len(own.table) > 1 for own in forecasts):
        remarks.append("averaged over the rows")
    ax.set_xlabel(response_label(first))
    ax.set_ylim(bottom=0)
    title = "Models" if len(forecasts) > 1 or remark else f"{first.name.capitalize()} distribution"
    canvas.heading(title + " and data" * bool(data), *remarks)
    canvas.legend()


def _ranks(n: int, most: int) -> np.ndarray:
    """Choose the order statistics to draw, from 1, with all of those in the tails."""
    tail = np.arange(min(n, most // 8))
    return np.unique(np.concatenate([tail, n - 1 - tail, spaced(n, most)])) + 1


def _residuals(forecast: Forecast, predictive: Predictive) -> tuple[np.ndarray, str]:
    """Give sorted quantile residuals (Dunn and Smyth, 1996), which are standard normal under a true model."""
    assert forecast.data is not None
    (low, high, counts), rng = forecast.data, np.random.default_rng(0)
    many = counts.sum() > MAX_RESIDUALS
    picks = rng.choice(int(counts.sum()), MAX_RESIDUALS, replace=False) if many else np.arange(counts.sum())
    rows, place = np.unique(np.searchsorted(counts.cumsum(), picks, side="right"), return_inverse=True)
    top = (low if high is None else high)[rows]
    bottom = low[rows] - (top == low[rows]) * forecast.bound.discrete

    def cdf(x: np.ndarray) -> np.ndarray:
        found = predictive._averaged_cdf(np.where(np.isinf(x), 0, x), rows * (forecast.table is not None))
        return np.where(np.isinf(x), x > 0, found)[place]

    upper = cdf(top)
    lower = upper if (bottom == top).all() else cdf(bottom)
    remarks = [f"a random {MAX_RESIDUALS:,} of {counts.sum():,.0f} rows"] * bool(many)
    remarks += ["counts are spread at random within their steps"] * forecast.bound.discrete
    remarks += ["censored rows are filled in by the model, flattering it"] * (high is not None)
    return np.sort(special.ndtri(np.clip(lower + rng.random(len(picks)) * (upper - lower), 0, 1))), "; ".join(remarks)


def qq(canvas: Canvas, forecast: Forecast) -> None:
    """Draw the data's quantiles against the model's: on their own scale if that is possible, or as residuals."""
    assert forecast.data is not None
    (values, high, counts), predictive = forecast.data, forecast.predictive()
    if forecast.table is None and high is None and not forecast.bound.discrete:
        n, remark, name = int(counts.sum()), "", response_label(forecast)
        ranks = _ranks(n, 200)
        y = quantiles(values, counts, (ranks - 0.5) / n)
        x = np.array([predictive._quantile(q)[0] for q in (ranks - 0.5) / n])
        few = spaced(len(ranks), 25)
        levels = stats.beta.ppf([[0.025], [0.975]], ranks[few], n + 1 - ranks[few])
        band = [[predictive._quantile(q)[0] for q in side] for side in levels]
        units, off = (f"{forecast.name} quantile of {name}", f"observed {name}"), np.zeros(len(y), bool)
    else:
        scores, remark = _residuals(forecast, predictive)
        n, ranks = len(scores), _ranks(len(scores), 500)
        x, y, few = special.ndtri((ranks - 0.5) / n), scores[ranks - 1], np.arange(len(ranks))
        band = special.ndtri(stats.beta.ppf([[0.025], [0.975]], ranks, n + 1 - ranks))
        units, off = ("standard normal quantile", "quantile residual"), np.abs(y) > _EXTREME
    ax = canvas.single()
    ax.plot(x[[0, -1]], x[[0, -1]], color=GREY, linewidth=1, label="perfect fit")
    ax.plot(x[~off], y[~off], "o", color=BLUE, markersize=3.5, label="data")
    if off.any():
        ax.plot(x[off], np.sign(y[off]) * _EXTREME, "x", color=RED, label=f"beyond ±{_EXTREME:g}")
    bottom, top = widened(*ax.get_ylim(), 1.0)  # a heavy tail's range must not squeeze the points
    ax.fill_between(
        x[few], band[0], band[1], color=LIGHT, alpha=0.6, linewidth=0, zorder=0, label="95% range of each point"
    )
    ax.set(xlabel=units[0], ylabel=units[1], ylim=np.clip(ax.get_ylim(), bottom, top))
    canvas.heading("Q-Q plot", forecast.doubt, remark)
    canvas.legend()
