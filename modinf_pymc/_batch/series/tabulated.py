"""A forecast of one number as a table of its cdf, which is small enough to keep, and from which it is scored."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from modinf_pymc._results.weighted import WeightedDistributions

NORMAL_SCORES = np.array([-5.6, -4.5, -3.6, -2.8, -1.96, -1.0, 0.0, 1.0, 1.96, 2.8, 3.6, 4.5, 5.6])  # of the knots
KNOTS_A_GAP = 4
PLACING_DRAWS = 128  # of the parameters, which are enough to place the inner knots
LEAST_TAIL = 1e-8  # no value is taken to be rarer than this
TABLE_REACH = 1 - 1e-4  # of a recursion's table that can stand for the whole
STEPS_A_GAP = 16  # of the midpoint rule
MOST_TERMS = 20_000  # of a sum over counts, past which it is taken as an integral


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The cdf F at increasing `knots`. Between them Φ⁻¹(F) is a monotone cubic, which is exact for a normal."""

    knots: np.ndarray
    levels: np.ndarray
    discrete: bool

    @property
    def _has_every_count(self) -> bool:
        return bool(self.discrete and self.knots[-1] - self.knots[0] == len(self.knots) - 1)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Give F, which stays level beyond the knots."""
        x = np.clip(np.floor(x) if self.discrete else x, self.knots[0], self.knots[-1])
        if self._has_every_count:
            return self.levels[(x - self.knots[0]).astype(int)]
        return special.ndtr(PchipInterpolator(self.knots, special.ndtri(self.levels.clip(1e-15, 1 - 1e-15)))(x))

    def crps(self, y: float) -> float:
        """Give the continuous ranked probability score, ∫ (F(x) − 1[x ≥ y])² dx (Gneiting and Raftery, 2007)."""
        first, last = self.knots[0], self.knots[-1]
        if self.discrete and last - first <= MOST_TERMS:
            edges = np.arange(first, last + 1)
        else:
            places = np.arange(STEPS_A_GAP * (len(self.knots) - 1) + 1) / STEPS_A_GAP
            edges = np.interp(places, np.arange(len(self.knots)), self.knots)
        edges = np.sort(np.append(edges, np.clip(y, first, last)))
        middles = (edges[1:] + edges[:-1]) / 2
        return float(np.diff(edges) @ (self.cdf(middles) - (middles >= y)) ** 2 + max(first - y, y - last, 0))

    def normal_score(self, y: float) -> float:
        """Give Φ⁻¹(F(y)), which is standard normal under a true forecast. At a jump of F, take its middle."""
        below = y - 1 if self.discrete else y
        if not self.discrete and y == 0:  # a hurdle has a mass here, and its first knot lies just below
            below = self.knots[0] if 0 in self.knots[:2] else y
        return float(special.ndtri(np.clip(self.cdf(np.array([below, y])).mean(), LEAST_TAIL, 1 - LEAST_TAIL)))

    def to_bytes(self) -> bytes:
        """Pack it. Successive counts need only their first knot, and normal scores need only single precision."""
        knots = self.knots[:1] if self._has_every_count else self.knots
        head = np.array([self.discrete, len(knots), *knots], "<f8")
        return head.tobytes() + special.ndtri(self.levels).astype("<f4").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Tabulated":
        """Undo `to_bytes`."""
        discrete, size = np.frombuffer(content, "<f8", 2).astype(int)
        knots = np.frombuffer(content, "<f8", size, 16)
        levels = special.ndtr(np.frombuffer(content, "<f4", offset=16 + 8 * size).astype(float))
        return cls(knots if size > 1 else knots + np.arange(len(levels)), levels, bool(discrete))


def _of_counts(levels: np.ndarray) -> Tabulated:
    """Take the cdf at 0, 1, 2 and so on, without its two flat ends."""
    levels = np.append(0.0, levels.clip(max=1.0))
    first, last = np.searchsorted(levels, [LEAST_TAIL, 1 - LEAST_TAIL])
    return Tabulated(np.arange(-1.0, len(levels) - 1)[first - 1 : last + 1], levels[first - 1 : last + 1], True)


def _knots(quantiles: np.ndarray, discrete: bool) -> np.ndarray:
    """Put further knots between a row's quantiles, and one just below them all."""
    places = np.arange(KNOTS_A_GAP * (len(quantiles) - 1) + 1) / KNOTS_A_GAP
    knots = np.interp(places, np.arange(len(quantiles)), quantiles)
    if discrete:
        return np.unique(np.append(knots.round(), knots[0] - 1))
    spread = max(quantiles[-5] - quantiles[4], 1e-6 * np.abs(quantiles).max(), 1e-100)
    return np.unique(np.append(knots, knots[0] - 1e-7 * spread))


def tabulate(predicted: WeightedDistributions) -> list[Tabulated | None]:
    """Tabulate each row's distribution, or give None where it has none."""
    table = predicted.cdf_table
    if table is not None and table[-1].min() > TABLE_REACH:
        is_unknown = np.zeros(predicted.n_rows, bool) if predicted.unknown is None else predicted.unknown
        return [None if unknown else _of_counts(own) for own, unknown in zip(table.T, is_unknown, strict=True)]
    (least, *inner, most), rough = special.ndtr(NORMAL_SCORES), predicted.thinned(PLACING_DRAWS)
    quantiles = np.array([predicted.quantile(least), *map(rough.quantile, inner), predicted.quantile(most)])
    quantiles = quantiles.clip(quantiles[0], quantiles[-1]).T
    found: list[Tabulated | None] = [None] * predicted.n_rows
    knots = {row: _knots(own, predicted.discrete) for row, own in enumerate(quantiles) if np.isfinite(own).all()}
    if knots:
        sizes = [len(own) for own in knots.values()]
        levels = predicted.cdf(np.concatenate(list(knots.values())), np.repeat(list(knots), sizes)).clip(0, 1)
        for (row, own), part in zip(knots.items(), np.split(levels, np.cumsum(sizes)[:-1]), strict=True):
            found[row] = Tabulated(own, np.maximum.accumulate(part), predicted.discrete)
    return found
