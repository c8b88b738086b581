"""P-values and critical values that hold for a whole family of contrasts."""

from functools import lru_cache

import numpy as np
from scipy import optimize, special, stats

ADJUSTMENTS = ("auto", "tukey", "dunnett", "sidak", "bonferroni", "none")
_Z = np.linspace(-8, 8, 161)[:, None]
_T = np.linspace(-3, 3, 97)
_LEVELS = special.expit(np.pi * np.sinh(_T))  # of the variance's estimate, by the tanh-sinh rule
_WEIGHTS = np.cosh(_T) * _LEVELS * (1 - _LEVELS)


def tail(t: float, df: float, size: int, adjust: str) -> float:
    """Give the chance that the largest |t| among `size` contrasts passes `t`, where none has an effect."""
    plain = 2 * special.stdtr(df, -t)
    if size == 1 or adjust == "none" or np.isnan(plain):
        return float(plain)
    if adjust == "tukey":  # the range of k means, which have k (k - 1) / 2 pairs
        found = stats.studentized_range.sf(t * np.sqrt(2), round((1 + np.sqrt(1 + 8 * size)) / 2), df)
    elif adjust == "dunnett":  # contrasts with one shared mean have the correlation 1 / 2
        reach = np.sqrt(2) * t * (np.sqrt(special.chdtri(df, _LEVELS) / df) if df < 1e6 else np.ones(len(_T)))
        outside = -np.expm1(size * np.log1p(-special.ndtr(_Z - reach) - special.ndtr(-_Z - reach)))
        found = special.softmax(-(_Z[:, 0] ** 2) / 2) @ outside @ _WEIGHTS / _WEIGHTS.sum()
    else:
        found = -np.expm1(size * np.log1p(-plain)) if adjust == "sidak" else size * plain
    return float(min(found if found > 1e-9 else 1, size * plain, 1))  # far out, Bonferroni's bound is closer


@lru_cache(maxsize=1024)
def critical(prob: float, df: float, size: int, adjust: str) -> float:
    """Give the multiple of a standard error at which all the intervals cover together."""
    low, high = -special.stdtrit(df, (1 - prob) / 2 / np.array([1, size]))
    if size == 1 or adjust == "none" or np.isnan(low):
        return float(low)
    return float(optimize.brentq(lambda t: tail(t, df, size, adjust) - (1 - prob), low, 1.01 * high, xtol=1e-9))
