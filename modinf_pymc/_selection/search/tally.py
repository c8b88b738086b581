"""Running totals over models, which take the same memory however many there are."""

from dataclasses import dataclass

import numpy as np

from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._selection.search.scores import BOUNDARY, OUTCOMES

SAMPLE_SIZE = 500  # models
NEGLIGIBLE = 1e-3  # the probability of models without a finite estimate, up to which an average leaves them out


class _Average:
    """The weighted mean and variance of each column. Batches are merged as in Chan, Golub and LeVeque (1983)."""

    def __init__(self, size: int) -> None:
        self.weight, self.mean, self.squares = np.zeros(size), np.zeros(size), np.zeros(size)

    def add(self, values: np.ndarray, weights: np.ndarray) -> None:
        """Values that are not finite do not count."""
        finite = np.isfinite(values)
        weight = weights @ finite
        mean = np.nan_to_num(weights @ np.where(finite, values, 0.0) / weight)
        share, gap = np.nan_to_num(weight / (self.weight + weight)), mean - self.mean
        self.squares += weights @ np.where(finite, values - mean, 0.0) ** 2 + self.weight * share * gap**2
        self.mean += share * gap
        self.weight += weight

    def rescale(self, factor: float) -> None:
        self.weight, self.squares = self.weight * factor, self.squares * factor


class Tally:
    """Weighted averages over ranked models. Weights are held relative to the largest so far.

    `sample` holds independent draws of a model in proportion to its weight. They are the same in every run.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self._log_unit, self._total, self._at_boundary = -np.inf, 0.0, 0.0
        self._included = np.zeros(dtype["included"].shape)
        self.sample, self._rng = np.zeros((SAMPLE_SIZE, len(self._included)), bool), np.random.default_rng(0)
        self._means, self._variances = (_Average(*dtype["mean"].shape) for _ in range(2))

    def add(self, records: np.ndarray, log_weights: np.ndarray) -> None:
        """Count each record with its weight."""
        if (peak := log_weights.max()) == -np.inf:
            return
        if peak > self._log_unit:
            self._rescale(np.exp(self._log_unit - peak))
            self._log_unit = peak
        weights = np.exp(log_weights - self._log_unit)
        self._total += weights.sum()
        self._at_boundary += weights @ (records["outcome"] == BOUNDARY)
        self._included += weights @ records["included"]
        # Each draw moves into this batch with the batch's share of all the weight so far.
        picks = np.searchsorted(weights.cumsum(), self._total * self._rng.random(SAMPLE_SIZE), "right")
        self.sample[picks < len(records)] = records["included"][picks[picks < len(records)]]
        ranked = (weights > 0)[:, None]
        self._means.add(np.where(ranked, records["mean"], 0.0), weights)
        self._variances.add(np.where(ranked, records["variance"], 0.0), weights)

    def _rescale(self, factor: float) -> None:
        self._total, self._at_boundary = self._total * factor, self._at_boundary * factor
        self._included *= factor
        self._means.rescale(factor)
        self._variances.rescale(factor)

    @property
    def log_total(self) -> float:
        """The log of the sum of all weights."""
        return float(self._log_unit + np.log(self._total))

    @property
    def inclusion(self) -> np.ndarray:
        """The share of the weight that each term has."""
        return np.minimum(self._included / self._total, 1.0)

    @property
    def at_boundary(self) -> float:
        """The share of the weight that lies on models whose maximum is at a boundary."""
        return self._at_boundary / self._total

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each coefficient's mean, and its standard deviation within and between models."""
        means, variances, enough = self._means, self._variances, (1 - NEGLIGIBLE) * self._total
        sd = np.sqrt(variances.mean + means.squares / means.weight)
        known = means.weight >= enough
        return np.where(known, means.mean, np.nan), np.where(known & (variances.weight >= enough), sd, np.nan)


class Leaders:
    """The most probable models so far, best first, and the number of scored models with each outcome."""

    def __init__(self, dtype: np.dtype, log_prior: np.ndarray, size: int) -> None:
        self.records, self.counts = np.empty(0, dtype), np.zeros(len(OUTCOMES), int)
        self.ever_ranked = np.zeros(dtype["included"].shape, bool)  # whether each term was in a ranked model
        self._log_prior, self._size, self._floor = log_prior, size, -np.inf

    def log_posterior(self, records: np.ndarray) -> np.ndarray:
        """Give each model's log probability, up to a constant."""
        return records["log_weight"] + self._log_prior[records["included"].sum(axis=-1)]

    def add(self, records: np.ndarray) -> None:
        """Take in newly scored models. One that is already a leader is kept once."""
        self.counts += np.bincount(records["outcome"], minlength=len(OUTCOMES))
        self.ever_ranked |= (records["outcome"] <= BOUNDARY) @ records["included"]
        if not len(good := records[self.log_posterior(records) > self._floor]):
            return
        both = np.concatenate([self.records, good], dtype=good.dtype)
        _, distinct = np.unique(keys(both["included"]), return_index=True)
        scores = self.log_posterior(both)[distinct]
        best = np.argsort(-scores, kind="stable")[: self._size]
        self.records = both[distinct[best]]
        if len(best) == self._size:
            self._floor = scores[best[-1]]


def keys(included: np.ndarray) -> np.ndarray:
    """Give each model as one value that can be sorted and hashed."""
    packed = np.ascontiguousarray(np.packbits(included, axis=-1))
    return packed.view(f"V{packed.shape[-1]}")[..., 0]


@dataclass(frozen=True)
class Findings:
    """What a pass over the models has found. `log_total` normalises `Leaders.log_posterior`."""

    tally: Tally
    log_total: float
    inclusion_se: np.ndarray
    steps: int = 0
    notes: Diagnostics = ()
