"""Map a range onto the whole line: by the logit between two bounds, the log beside one, or else not at all."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Scale:
    """An increasing map of each range from `low` to `high` onto the whole line, along the last axis."""

    low: np.ndarray
    high: np.ndarray

    def take(self, index: np.ndarray) -> "Scale":
        """Keep some of the ranges."""
        return Scale(self.low[index], self.high[index])

    def plain_where(self, marked: np.ndarray) -> "Scale":
        """Leave the marked numbers on their own scale."""
        return Scale(np.where(marked, -np.inf, self.low), np.where(marked, np.inf, self.high))

    @property
    def is_plain(self) -> np.ndarray:
        """Mark the ranges without bounds."""
        return np.isinf(self.low) & np.isinf(self.high)

    @property
    def spans_zero(self) -> np.ndarray:
        """Mark the ranges in which a test against 0 has a meaning."""
        return (self.low < 0) & (self.high > 0)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Go to the whole line."""
        above = np.where(np.isinf(self.low), 0.0, np.log(np.maximum(x - self.low, 0)))
        below = np.where(np.isinf(self.high), 0.0, np.log(np.maximum(self.high - x, 0)))
        return np.where(self.is_plain, x, above - below)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        """Come back."""
        between = self.low + (self.high - self.low) * special.expit(t)
        kinds = [self.is_plain, np.isinf(self.high), np.isinf(self.low)]
        return np.select(kinds, [t, self.low + np.exp(t), self.high - np.exp(-t)], between)

    def slope(self, x: np.ndarray) -> np.ndarray:
        """Give the derivative of `forward`."""
        return np.where(self.is_plain, 1.0, 1 / (x - self.low) + 1 / (self.high - x))

    def log_jacobian(self, t: np.ndarray) -> np.ndarray:
        """Give the log of the derivative of `inverse`."""
        between = np.log(self.high - self.low) + special.log_expit(t) + special.log_expit(-t)
        return np.select([self.is_plain, np.isinf(self.high), np.isinf(self.low)], [0 * t, t, -t], between)

    def interval(self, x: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the interval that would be `x` ± `reach` if that were narrow."""
        t, half = self.forward(x), reach * self.slope(x)
        return self.inverse(t - half), self.inverse(t + half)
