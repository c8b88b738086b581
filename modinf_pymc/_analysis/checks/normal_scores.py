"""Each row's place in its distribution, as a normal score. Residuals, checks and Q-Q plots are made from these."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._results.fit import ModelFit
from modinf_pymc.errors import SpecError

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


def tails_of(distribution: ResponseDistribution) -> tuple[Tail, Tail]:
    """Give the cdf and the survival function of each draw. Labels are taken in the order of their codes."""
    if distribution.labels is None:
        return distribution.cdf, distribution.sf
    codes = range(len(distribution.labels))

    def total(counts: np.ufunc, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        masses = (counts(code, x) * np.exp(distribution.logpdf(np.full(len(rows), code), rows)) for code in codes)
        return np.minimum(sum(masses), 1.0)

    return lambda x, rows: total(np.less_equal, x, rows), lambda x, rows: total(np.greater, x, rows)


def ends_on_extremes(fit: ModelFit) -> bool:
    """Tell whether an estimate puts an end of the support on a value of the data, as that of a uniform does."""
    limits = fit._bound.builder.data_limits
    return fit._is_plug_in and any(item.parameter in limits for item in fit._bound.layout.free.values())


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


def refuse_own_censoring(bound: BoundModel, purpose: str) -> None:
    """Refuse a model whose own code censors rows. They would be scored as values that were seen."""
    if bound.response()[1] is None and bound.builder.scored_response()[1] is not None:
        raise SpecError(
            f"{purpose} cannot allow for the rows that pm.Censored censors. Write the model as a Model, with "
            "censored(...) or interval(...) as its response."
        )


def recoded(x: np.ndarray, source: BoundModel, target: BoundModel) -> np.ndarray:
    """Give values of one model's distribution as another's takes them. A label that this lacks becomes NaN."""
    if source.labels is not None:
        x = source.labels.to_numpy()[x.astype(int)]
    if target.labels is None:
        return x.astype(float)
    labels = target.labels if source.labels is not None else target.labels.astype(float)
    codes = labels.get_indexer(x)
    return np.where(codes < 0, np.nan, codes)
