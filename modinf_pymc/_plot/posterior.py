"""Prior, likelihood and posterior, with the point estimates marked."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from modinf_pymc._backend.problem import MAP, ML, Target
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._inference.uncertainty.draws import parameter_draws
from modinf_pymc._plot.canvas import BLUE, GREEN, GREY, ORANGE, RED, SKY, Canvas, few_ticks, first_of, label, number
from modinf_pymc._plot.forecast import status_remark
from modinf_pymc._plot.parameters import chosen
from modinf_pymc._plot.windows import widened
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.exact import Solution
from modinf_pymc._results.fit import ModelFit
from modinf_pymc.errors import ModinfError

GRID = 301
MAX_TERMS = 20_000_000  # of the log-likelihood, for one curve
_MARKS = {"ML": (ORANGE, "^"), "MAP": (RED, "s"), "mean": (BLUE, "o")}
_SUPPORTS = {"simplex": BOUNDS["unit"], "correlation": (-1.0, 1.0), "ordered": BOUNDS["real"], **BOUNDS}


def _if_possible[T](compute: Callable[[], T]) -> T | None:
    try:
        return compute()
    except ModinfError:
        return None


class _Sources:
    """All that a posterior's picture draws on. Each part is None where this model has no such thing."""

    def __init__(self, result: ModelFit) -> None:
        self.result, self.bound = result, result._bound
        self.derived = self.bound.layout.derived  # such as a variance

    @cached_property
    def exact(self) -> Solution | None:
        return _if_possible(self.bound.builder.closed_form)

    @cached_property
    def exact_prior(self) -> Solution | None:
        return None if self.bound.improper() else _if_possible(lambda: self.bound.builder.closed_form(prior=True))

    def _estimate(self, target: Target) -> Estimate | None:
        found = _if_possible(lambda: estimates([self.bound], target)[0])
        return found if found and found.status in ("ok", "boundary") else None

    @cached_property
    def ml(self) -> Estimate | None:
        return self._estimate(ML)

    @cached_property
    def modes(self) -> Any:
        if self.exact:
            return self.exact.mode
        found = self._estimate(MAP)
        return {} if found is None else found.params

    @cached_property
    def prior_draws(self) -> np.ndarray | None:
        size = min(50_000, 10_000_000 // len(self.bound.names))
        return _if_possible(lambda: self.bound.prior_draws(size, np.random.default_rng(0)))

    def prior(self, name: str) -> Any:
        """Give a parameter's marginal prior as a SciPy distribution, or as draws."""
        bound = self.bound
        own = bound.builder.parsed_priors.get(name)
        if own and own.proper and own.kind.scipy and not own.names and not bound.mixture:
            return own.frozen()
        if self.exact_prior:
            return self.exact_prior.marginal(name)
        return None if self.prior_draws is None else self.prior_draws[:, bound.names.index(name)]

    def support(self, name: str) -> tuple[float, float]:
        for key, item in self.bound.layout.free.items():
            if name == key or name in item.entries:
                return _SUPPORTS[item.support]
        return 0.0 if name in self.derived else -np.inf, np.inf

    @cached_property
    def _distinct(self) -> Any:
        first, inverse = self.bound.distinct_rows()
        if len(first) == len(inverse):
            return self.bound
        return self.bound.reweighted(np.bincount(first[inverse], self.bound.counts, len(inverse)))

    def _loglik(self, known: dict[str, np.ndarray]) -> np.ndarray:
        bound = self._distinct
        for name, (source, power) in self.derived.items():
            known |= {source: known[name] ** (1 / power)} if name in known else {name: known[source] ** power}
        values = np.column_stack([known[name] for name in bound.names])
        total = bound.log_likelihood(values)
        return np.where(np.isnan(total), -np.inf, total)

    def likelihood(self, name: str, grid: np.ndarray) -> tuple[np.ndarray, str] | None:
        """Give the log-likelihood along a grid: itself for one parameter, and its profile for two."""
        own = self.derived[name][0] if name in self.derived else name
        others = [item for item in self.bound.names if item != own and item not in self.derived]
        if not others and len(self._distinct.table) * len(grid) <= MAX_TERMS:
            return self._loglik({name: grid}), "likelihood (scaled)"
        if len(others) != 1 or self.bound.layout.n_free != 2:
            return None
        if 60 * len(self._distinct.table) * len(grid) > MAX_TERMS or self.ml is None or self.ml.status != "ok":
            return None
        profile = self._profile(name, grid, others[0], self.ml)
        return None if profile is None else (profile, "profile likelihood (scaled)")

    def _profile(self, name: str, grid: np.ndarray, other: str, ml: Estimate) -> np.ndarray | None:
        """Maximise over the other parameter, on a scale without bounds, by ever finer grids."""
        centre, error, support = ml.params[other], ml.stderr[other], self.support(other)
        if not error > 0:
            return None
        logged = support == (0, np.inf)
        best, reach = np.zeros(len(grid)), 40.0
        for _ in range(6):
            steps = best[:, None] + reach * np.linspace(-1, 1, 9)
            values = centre * np.exp(steps * error / centre) if logged else np.clip(centre + steps * error, *support)
            logs = self._loglik({name: np.repeat(grid, 9), other: values.ravel()}).reshape(-1, 9)
            best, reach = steps[np.arange(len(grid)), logs.argmax(axis=1)], reach / 4
        profile = logs.max(axis=1)
        return None if (profile[np.abs(best) > 40] > ml.loglik - 5).any() else profile


def _quantiles(source: Any, levels: list[float]) -> np.ndarray:
    return np.quantile(source, levels) if isinstance(source, np.ndarray) else np.asarray(source.ppf(levels))


def _window(posterior: Any, prior: Any, marks: list[float], support: tuple[float, float]) -> tuple[float, float]:
    """Cover the posterior, and the marks and the prior too where that leaves the posterior wide enough to see."""
    low, first, third, high = _quantiles(posterior, [0.001, 0.25, 0.75, 0.999])
    if third > first:
        low, high = max(low, first - 6 * (third - first)), min(high, third + 6 * (third - first))
    width = high - low
    prior_ends: Any = [] if prior is None else _quantiles(prior, [0.025, 0.975])
    for ends, widest in ((marks, 8 * width), (prior_ends, 3 * width)):
        if max([high, *ends]) - min([low, *ends]) <= widest:
            low, high = min([low, *ends]), max([high, *ends])
    low, high = widened(low, high, 0.12)
    return max(low, support[0]), min(high, support[1])


def _histogram(draws: np.ndarray, low: float, high: float, bins: int) -> tuple[np.ndarray, np.ndarray]:
    counts, edges = np.histogram(draws, np.linspace(low, high, bins + 1))
    return counts / len(draws) / np.diff(edges), edges


def _curve(ax: Axes, grid: np.ndarray, heights: np.ndarray, **style: Any) -> float:
    """Draw a density, and give its height short of any pole."""
    finite = np.isfinite(heights)
    ax.plot(grid[finite], heights[finite], **style)
    return float(heights[3:-3][finite[3:-3]].max(initial=0))


def _draw_posterior(ax: Axes, grid: np.ndarray, draws: np.ndarray | None, exact: Any) -> float:
    """Draw the draws and the exact density, where there are such, and give their height."""
    peak = 0.0
    if draws is not None:
        heights, edges = _histogram(draws, *widened(max(grid[0], draws.min()), min(grid[-1], draws.max())), 40)
        ax.stairs(heights, edges, fill=True, color=SKY, alpha=0.45, label="posterior draws")
        peak = heights.max()
    if exact:
        peak = max(peak, _curve(ax, grid, exact.pdf(grid), color=BLUE, label="exact posterior"))
    return peak


def _draw_prior(ax: Axes, grid: np.ndarray, prior: Any) -> float | None:
    """Draw a prior and give its height, or None where too little of it is in the picture."""
    if prior is None:
        return None
    if not isinstance(prior, np.ndarray):
        return _curve(ax, grid, prior.pdf(grid), color=GREY, linestyle="--", label="prior")
    inside = ((prior >= grid[0]) & (prior <= grid[-1])).sum()
    if inside < 100:
        return None
    bins = int(np.clip(inside // 200, 3, 40))
    heights, edges = _histogram(prior, max(grid[0], prior.min()), min(grid[-1], prior.max()), bins)
    ax.stairs(heights, edges, color=GREY, linestyle="--", baseline=None, label="prior")
    return heights.max()


def _draw_likelihood(ax: Axes, grid: np.ndarray, sources: _Sources, name: str, peak: float) -> None:
    """Scale the likelihood's maximum to the posterior's `peak`, so that one far off the scale stays low."""
    if (found := sources.likelihood(name, grid)) and np.isfinite(top := found[0].max()):
        top = top if sources.ml is None else max(top, sources.ml.loglik)
        _curve(ax, grid, peak * np.exp(found[0] - top), color=GREEN, linestyle="-.", label=found[1])


def _panel(ax: Axes, sources: _Sources, name: str, alone: bool) -> list[str]:
    """Draw one parameter, and say what is missing from it."""
    result, missing = sources.result, []
    draws = None if result._marginal(name) else parameter_draws(result, 1, 0)[:, sources.bound.names.index(name)]
    exact, prior = sources.exact and sources.exact.marginal(name), sources.prior(name)
    posterior: Any = exact if draws is None else draws
    ml = np.nan if sources.ml is None else sources.ml.params[name]
    marks = {"ML": ml, "MAP": sources.modes.get(name, np.nan), "mean": float(posterior.mean())}
    low, high = _window(posterior, prior, list(filter(np.isfinite, marks.values())), sources.support(name))
    grid = np.linspace(low, high, GRID)
    peak = _draw_posterior(ax, grid, draws, exact)
    prior_peak = _draw_prior(ax, grid, prior)
    if prior_peak is None:
        missing.append("an improper prior is not drawn" if sources.bound.improper() else "a vague prior is not drawn")
    _draw_likelihood(ax, grid, sources, name, peak)
    spread = float(np.diff(_quantiles(posterior, [0.25, 0.75]))[0])
    for i, (text, (colour, marker)) in enumerate(_MARKS.items()):
        value = marks[text]
        if low <= value <= high:
            line = {"color": colour, "marker": marker, "markevery": [1], "linewidth": 1, "clip_on": False}
            ax.axvline(value, 0, 0.96 - 0.04 * i, label=f"{text} {number(value, spread)}" if alone else text, **line)
        elif not np.isnan(value):
            missing.append(f"the {text} of {label(name)}, {number(value, spread)}, is off the scale")
    tallest = max(peak, prior_peak or 0)
    if tallest > 3 * peak:
        missing.append("the prior runs off the top")
    ax.set(xlabel=label(name), ylabel="density", xlim=widened(low, high, 0.02), ylim=(0, 1.2 * min(tallest, 3 * peak)))
    few_ticks(ax.xaxis, 6 if alone else 4)
    return missing


def densities(canvas: Canvas, result: ModelFit, parameter: Any) -> None:
    """Draw each parameter's prior, likelihood and posterior. ML and MAP are those of all parameters together."""
    every, remark = chosen(result, parameter)
    names, sources = canvas.fitting(every), _Sources(result)
    alone, height = len(names) == 1, 3.6 if len(names) <= 3 else 2.8
    axes = canvas.panels(len(names), height=4.2 if alone else height, width=3.7)
    missing = [text for ax, name in zip(axes, names, strict=True) for text in _panel(ax, sources, name, alone)]
    joint = "ML and MAP are joint maxima" if len(sources.bound.names) > 1 and len(sources.modes) else ""
    remarks = [status_remark(result), joint, *dict.fromkeys(missing), remark]
    canvas.heading("Prior and posterior", *remarks, first_of(len(names), len(every), "parameters"))
    canvas.legend()
