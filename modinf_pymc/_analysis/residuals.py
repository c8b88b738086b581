"""Residuals. Quantile residuals are those of Dunn and Smyth (1996): standard normal under any true model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from modinf_pymc._analysis.ask import members, status_notes
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, choice, chosen_seed, quiet, warn
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import Fitted, bound_of, distribution_of
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import SpecError

KINDS = ("quantile", "pearson", "response")
SMALLEST_TAIL = 1e-300  # a normal score of 37
NARROW = 1e-6  # in normal scores

type Tail = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of a value for each of some rows


def normal_scores(cdf: Tail, sf: Tail, x: np.ndarray) -> np.ndarray:
    """Give the normal score of P(Y <= x) at each row, with all its digits in both tails."""
    rows, finite = np.arange(x.shape[-1]), np.where(np.isinf(x), 0.0, x)
    below = cdf(finite, rows)
    scores = special.ndtri(np.maximum(below, SMALLEST_TAIL))
    if (far := (below > 1 - 1e-6).reshape(-1, len(rows)).any(axis=0)).any():
        above = -special.ndtri(np.maximum(sf(finite[..., far], rows[far]), SMALLEST_TAIL))
        scores[..., far] = np.where(scores[..., far] > 0, above, scores[..., far])
    return np.where(np.isinf(x) & ~np.isnan(scores), x, scores)


@dataclass(frozen=True)
class Steps:
    """Each row's normal score lies between these. They are equal for a value that was seen and has no mass."""

    low: np.ndarray
    high: np.ndarray

    @property
    def _is_point(self) -> np.ndarray:
        return ~(self.high - self.low > NARROW)

    def _mirrored(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Turn the steps in the upper tail into the lower one, where probabilities keep their digits."""
        sign = np.where(self.low > 0, -1.0, 1.0)
        return sign, np.minimum(sign * self.low, sign * self.high), np.maximum(sign * self.low, sign * self.high)

    def at_random(self, uniforms: np.ndarray) -> np.ndarray:
        """Place each score within its step."""
        sign, low, high = self._mirrored()
        below, above = special.ndtr(low), special.ndtr(high)
        placed = sign * special.ndtri(np.maximum(below + uniforms * (above - below), SMALLEST_TAIL))
        return np.where(self._is_point, self.nearest, placed)

    @property
    def expected(self) -> np.ndarray:
        """The mean score within each step."""
        sign, low, high = self._mirrored()
        mean = (stats.norm.pdf(low) - stats.norm.pdf(high)) / (special.ndtr(high) - special.ndtr(low))
        return np.where(self._is_point | ~np.isfinite(mean), self.nearest, sign * mean)

    @property
    def nearest(self) -> np.ndarray:
        """The score within each step that is nearest to 0."""
        return np.clip(0.0, self.low, self.high)


def score_steps(
    cdf: Tail, sf: Tail, low: np.ndarray, high: np.ndarray | None, *, discrete: bool, has_atom: bool
) -> Steps:
    """Give the steps of rows that were seen as `low`, or that lie in (low, high]."""
    high = low if high is None else high
    top = normal_scores(cdf, sf, high)
    bottom = np.where((discrete | (has_atom & (low == 0))) & (low == high), low - 1, low)
    return Steps(top if (bottom == high).all() else normal_scores(cdf, sf, bottom), top)


def label_tails(distribution: ResponseDistribution) -> tuple[Tail, Tail]:
    """Give the two tails of a response of labels, taken in the order of their codes."""
    assert distribution.labels is not None
    codes = range(len(distribution.labels))

    def total(counts: np.ufunc, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        masses = (counts(code, x) * np.exp(distribution.logpdf(np.full(len(rows), code), rows)) for code in codes)
        return np.minimum(sum(masses), 1.0)

    return lambda x, rows: total(np.less_equal, x, rows), lambda x, rows: total(np.greater, x, rows)


def tails_of(distribution: ResponseDistribution) -> tuple[Tail, Tail]:
    """Give the cdf and the survival function of each draw."""
    return (distribution.cdf, distribution.sf) if distribution.labels is None else label_tails(distribution)


def ends_on_extremes(fit: Fitted) -> bool:
    """Tell whether an estimate puts an end of the support on a value of the data, as that of a uniform does."""
    design = bound_of(fit).design
    if design is None or not isinstance(fit, Estimate):
        return False
    return any(item.parameter in design.guesses.limits for item in design.layout.free.values())


def within_sample(scores: np.ndarray) -> np.ndarray:
    """Give a row that sits on a fitted end of the support the score that the extreme of such a sample has."""
    reach = -special.ndtri(1 / (scores.shape[-1] + 1))
    return np.clip(scores, -reach, reach)


def coded_response(bound: BoundModel) -> tuple[np.ndarray, np.ndarray | None]:
    """Give the response as distributions take it: a label is its position among the labels."""
    low, high = bound.response()
    if bound.labels is not None:
        return bound.labels.get_indexer(low).astype(float), None
    return low, None if high is None or (low == high).all() else high


def _predictive(result: Fitted | Average) -> WeightedDistributions:
    fits = members(result, "residuals")
    if any(bound_of(fit).joint for _, fit in fits):
        raise SpecError("This model gives one joint density for all its rows, so a row has no residual of its own.")
    return WeightedDistributions(tuple((weight, distribution_of(fit, None)) for weight, fit in fits))


def _averaged_tails(predictive: WeightedDistributions) -> tuple[Tail, Tail]:
    if predictive.labels is None:
        return predictive.cdf, predictive.sf
    each = [(weight, label_tails(own.with_draws(np.arange(own.n_draws)[:500]))) for weight, own in predictive.members]

    def averaged(side: int) -> Tail:
        return lambda x, rows: np.sum([weight * tails[side](x, rows).mean(axis=0) for weight, tails in each], axis=0)

    return averaged(0), averaged(1)


def residual_values(result: Fitted | Average, kind: str, seed: int) -> tuple[np.ndarray, list[str]]:
    """Give one residual for each training row, or for each column of a vector, and notes."""
    predictive, notes = _predictive(result), list(status_notes(result))
    low, high = coded_response(bound_of(members(result, "residuals")[0][1]))
    if not predictive.columns:
        values, own = _of_numbers(predictive, low, high, kind, seed)
        if kind == "quantile" and any(ends_on_extremes(fit) for _, fit in members(result, "residuals")):
            values = within_sample(values)
        return values, notes + own
    return np.array([_of_numbers(predictive.margin(i), y, None, kind, seed)[0] for i, y in enumerate(low.T)]).T, notes


def _of_numbers(
    predictive: WeightedDistributions, low: np.ndarray, high: np.ndarray | None, kind: str, seed: int
) -> tuple[np.ndarray, list[str]]:
    notes: list[str] = []
    if kind == "quantile":
        tails = _averaged_tails(predictive)
        steps = score_steps(*tails, low, high, discrete=predictive.discrete, has_atom=predictive.has_atom)
        return steps.at_random(np.random.default_rng(child_seed(seed, "residuals")).random(len(low))), notes
    if predictive.labels is not None:
        raise SpecError(f"A response of labels has no {kind} residuals. Use kind='quantile'.")
    values = low - predictive.mean()
    if kind == "pearson":
        values = values / np.sqrt(np.where(np.isinf(variance := predictive.variance()), np.nan, variance))
    if any(own.is_simulated("mean" if kind == "response" else "variance") for own in predictive.distributions):
        notes.append("PyMC has no formula for these moments, so they come from simulation, and are good to about 1%.")
    if not np.isfinite(values).all():
        notes.append(f"In some rows the distribution lacks the moments for a {kind} residual. Use kind='quantile'.")
    if high is not None:
        notes.append(f"A censored row has no {kind} residual, so it is NaN. Use kind='quantile'.")
    return values if high is None else np.where(low == high, values, np.nan), notes


def residuals(result: Fitted | Average, *, kind: str = "quantile", seed: int | None = None) -> pd.Series | pd.DataFrame:
    """Give a residual for each training row.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit. Each row is compared with its predictive distribution.
    kind : {"quantile", "pearson", "response"}
        The normal score of the row's place in that distribution, which is standard normal under a true model;
        its distance from the mean in standard deviations; or that distance itself.
    seed : int, optional
        A count or a censored row covers a range of scores, and is placed in it at random.

    Returns
    -------
    pandas.Series
        By the rows' labels. A vector response gets a DataFrame, with a residual for each of its columns.

    Examples
    --------
    >>> mi.residuals(mi.fit_ml(mi.Model("normal"), [1.0, 3.0])).round(6).tolist()
    [-1.0, 1.0]
    """
    with quiet():
        values, notes = residual_values(result, choice(kind, "kind", KINDS), chosen_seed(seed))
    warn(notes)
    bound = bound_of(members(result, "residuals")[0][1])
    if bound.design and bound.design.plan.family.columns:
        return pd.DataFrame(values, index=bound.table.labels, columns=list(bound.design.plan.family.columns))
    return pd.Series(values, index=bound.table.labels, name=f"{kind} residual")
