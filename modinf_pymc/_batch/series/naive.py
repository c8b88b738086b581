"""The seasonal naive forecast: the value of one season ago, with a normal error.

After k whole seasons its variance is k σ², where σ² is the mean square of the seasonal differences (Hyndman and
Athanasopoulos, Forecasting: Principles and Practice, section 5.5). For counts it is rounded, and cut off at 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from modinf_pymc._batch.series.tabulated import Tabulated

REACH = 6.0  # standard deviations
WIDE = 100.0  # a standard deviation at which rounding no longer shows in the CRPS
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Naive:
    """Each row's centre and standard deviation. The latter is NaN after a single time."""

    centre: np.ndarray
    sd: np.ndarray
    discrete: bool

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) / np.maximum(self.sd, _TINY)

    def quantile(self, level: float) -> np.ndarray:
        """Give each row's quantile."""
        found = self.centre + self.sd * special.ndtri(level)
        return np.maximum(np.ceil(found - 0.5), 0) if self.discrete else found

    def logprob(self, y: np.ndarray) -> np.ndarray:
        """Give the log mass or density. Without a spread there is no density."""
        if not self.discrete:
            return -(self._standardised(y) ** 2) / 2 - np.log(
                np.where(self.sd > 0, self.sd, np.nan) * np.sqrt(2 * np.pi)
            )
        low, high = self._standardised(np.where(y > 0, y - 0.5, -np.inf)), self._standardised(y + 0.5)
        far, near = special.log_ndtr(np.where(low > 0, [-high, -low], [low, high]))  # in the lower tail
        return np.where(near == -np.inf, near, near + np.log1p(-np.exp(far - near)))

    def crps(self, y: np.ndarray) -> np.ndarray:
        """Give the continuous ranked probability score."""
        z = self._standardised(y)
        found = (y - self.centre) * special.erf(z / np.sqrt(2))
        found += self.sd * (np.sqrt(2) * np.exp(-(z**2) / 2) - 1) / np.sqrt(np.pi)
        for i in np.flatnonzero(self.discrete & ((self.sd < WIDE) | (self.centre < REACH * self.sd)) & ~np.isnan(y)):
            centre, sd = self.centre[i], max(self.sd[i], _TINY)
            first, last = max(np.floor(centre - REACH * sd), 0), np.ceil(centre + REACH * sd)
            knots = np.append(first - 1, np.arange(first, last + 1, np.ceil(sd / WIDE)))
            levels = np.where(knots < 0, 0.0, special.ndtr((knots + 0.5 - centre) / sd))
            found[i] = Tabulated(knots, levels, discrete=True).crps(y[i])
        return found


def seasonal_naive(positions: np.ndarray, y: np.ndarray, ahead: np.ndarray, season: int, *, discrete: bool) -> Naive:
    """Forecast at the positions `ahead`, from values `y` at earlier ones. A position counts steps of time.

    Rows at one time count by their mean. Until two times lie a season apart, the season is one step.
    """
    if not (is_seen := ~np.isnan(y)).any():
        return Naive(np.full(len(ahead), np.nan), np.full(len(ahead), np.nan), discrete)
    start = positions[is_seen].min()
    positions, y, ahead = np.round(positions[is_seen] - start), y[is_seen], np.round(ahead - start)
    times, codes = np.unique(positions, return_inverse=True)
    means = np.bincount(codes, y) / np.bincount(codes)
    if (has_partner := np.isin(positions - season, times)).any():
        differences = y[has_partner] - means[np.searchsorted(times, positions[has_partner] - season)]
    else:
        season, later = 1, codes > 0
        differences = (y[later] - means[codes[later] - 1]) / np.sqrt(positions[later] - times[codes[later] - 1])
    sigma = np.sqrt(np.mean(differences**2)) if len(differences) else np.nan
    latest = dict(zip((times % season).tolist(), range(len(times)), strict=True))
    source = np.array([latest.get(own, len(times) - 1) for own in (ahead % season).tolist()], int)
    return Naive(means[source], sigma * np.sqrt(np.ceil((ahead - times[source]) / season)), discrete)
