"""The Q-Q plot."""

import numpy as np
from scipy import special, stats

from modinf_pymc._analysis.checks.normal_scores import Steps, refuse_own_censoring, score_steps
from modinf_pymc._plot.canvas import BLUE, GREY, LIGHT, RED, Canvas, spaced
from modinf_pymc._plot.forecast import MAX_DRAWS, WITHOUT_UNDEFINED, Forecast, by_column
from modinf_pymc._plot.windows import quantiles, widened
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import SpecError

MAX_RESIDUALS = 20_000
_EXTREME = 7.0  # a residual past this is drawn at it


def _ranks(n: int, most: int) -> np.ndarray:
    """Choose the order statistics to draw, from 1, with all of those in the tails."""
    tail = np.arange(min(n, most // 8))
    return np.unique(np.concatenate([tail, n - 1 - tail, spaced(n, most)])) + 1


def _range_of(ranks: np.ndarray, n: int) -> np.ndarray:
    """Give the 95% range of some order statistics of `n` uniform values."""
    return stats.beta.ppf([[0.025], [0.975]], ranks, n + 1 - ranks)


def _residuals(forecast: Forecast, predicted: WeightedDistributions) -> tuple[np.ndarray, list[str]]:
    """Give sorted quantile residuals (Dunn and Smyth, 1996), which are standard normal under a true model."""
    assert forecast.data is not None
    (low, high, counts), rng = forecast.data, np.random.default_rng(0)
    picks, remarks = np.arange(min(counts.sum(), MAX_RESIDUALS)), []
    if counts.sum() > MAX_RESIDUALS:
        picks = rng.choice(int(counts.sum()), MAX_RESIDUALS, replace=False)
        remarks.append(f"a random {MAX_RESIDUALS:,} of {counts.sum():,.0f} rows")
    rows, place = np.unique(np.searchsorted(counts.cumsum(), picks, side="right"), return_inverse=True)
    if predicted.discrete:
        remarks.append("counts are spread at random within their steps")
    if predicted.has_atom:
        remarks.append("zeros are spread at random within their step")
    if high is not None:
        remarks.append("censored rows are filled in by the model, flattering it")
    own = np.zeros_like(rows) if forecast.table is None else rows
    steps = score_steps(
        lambda x, index: predicted.cdf(x, own[index]),
        lambda x, index: predicted.sf(x, own[index]),
        low[rows],
        None if high is None else high[rows],
        discrete=predicted.discrete,
        has_atom=predicted.has_atom,
    )
    scores = Steps(steps.low[place], steps.high[place]).at_random(rng.random(len(picks)))
    if np.isnan(scores).all():
        raise SpecError("There are no residuals to draw: in every row a parameter is out of range.")
    if np.isnan(scores).any():
        remarks.append(WITHOUT_UNDEFINED)
    return np.sort(scores[~np.isnan(scores)]), remarks


def qq(canvas: Canvas, forecast: Forecast) -> None:
    """Draw the data's quantiles against the model's: on their own scale if that is possible, or as residuals."""
    if forecast.columns:
        by_column(canvas, [forecast], lambda panel, own: qq(panel, own[0]))
        return
    assert forecast.data is not None
    refuse_own_censoring(forecast.bound, "A Q-Q plot")
    (values, high, counts), predicted = forecast.data, forecast.predict().thinned(MAX_DRAWS)
    remarks: list[str] = []
    continuous = high is None and not predicted.discrete and not predicted.has_atom
    if forecast.table is None and continuous and not predicted.undefined(np.zeros(1, int)).any():
        n, name = int(counts.sum()), forecast.response_label
        quantile = np.vectorize(lambda q: predicted.quantile(q)[0], otypes=[float])
        ranks = _ranks(n, 200)
        x, y = quantile((ranks - 0.5) / n), quantiles(values, counts, (ranks - 0.5) / n)
        few = spaced(len(ranks), 25)
        band, off = quantile(_range_of(ranks[few], n)), np.zeros(len(y), bool)
        units = f"{forecast.name} quantile of {name}", f"observed {name}"
    else:
        scores, remarks = _residuals(forecast, predicted)
        n, ranks = len(scores), _ranks(len(scores), 500)
        x, y, few = special.ndtri((ranks - 0.5) / n), scores[ranks - 1], np.arange(len(ranks))
        band, off = special.ndtri(_range_of(ranks, n)), np.abs(y) > _EXTREME
        units = "standard normal quantile", "quantile residual"
    ax = canvas.single()
    ax.plot(x[[0, -1]], x[[0, -1]], color=GREY, linewidth=1, label="perfect fit")
    ax.plot(x[~off], y[~off], "o", color=BLUE, markersize=3.5, label="data")
    if off.any():
        ax.plot(x[off], np.sign(y[off]) * _EXTREME, "x", color=RED, label=f"beyond ±{_EXTREME:g}")
    bottom, top = widened(*ax.get_ylim(), 1.0)  # a heavy tail's range must not squeeze the points
    ax.fill_between(x[few], *band, color=LIGHT, alpha=0.6, linewidth=0, zorder=0, label="95% range of each point")
    ax.set(xlabel=units[0], ylabel=units[1], ylim=np.clip(ax.get_ylim(), bottom, top))
    canvas.heading("Q-Q plot", forecast.doubt, *remarks)
    canvas.legend()
