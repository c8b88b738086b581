"""Test whether a series has left its forecasts, and control the false alarms among many series.

Under true forecasts the normal scores z = Φ⁻¹(F(y)) are standard normal, and those from different origins are
independent (Diebold, Gunther and Tay, 1998). A change of level gives them one sign. So each of a few windows that end
at the latest row has the statistic Σz over its standard deviation, and the least p-value gets Bonferroni's correction.
"""

import numpy as np
from scipy import special

WINDOWS = (1, 2, 4, 8)  # in origins
FALSE_DISCOVERIES = 0.05  # their expected share of one night's alarms
LARGEST_P = 0.005  # of an alarm, which bounds the share of steady series that get one however many others drift


def p_value(origins: np.ndarray, z: np.ndarray, inflations: np.ndarray) -> float:
    """Take one forecast of each time, from the earliest to the latest."""
    block = np.cumsum(np.append(False, origins[1:] != origins[:-1]))
    is_last = np.append(block[1:] != block[:-1], True)
    sums, variances = np.bincount(block, z)[::-1], (np.bincount(block) * inflations[is_last])[::-1]
    ends = np.unique(np.minimum(WINDOWS, len(sums))) - 1
    statistics = sums.cumsum()[ends] / np.sqrt(variances.cumsum()[ends])
    if (block == block[-1]).sum() > 1:
        statistics = np.append(statistics, z[-1])
    return float(min(1.0, len(statistics) * 2 * special.ndtr(-np.abs(statistics).max())))


def threshold(p_values: np.ndarray) -> float:
    """Give the largest p-value that raises an alarm, by Benjamini and Hochberg (1995), or 0 if none does."""
    ordered = np.sort(p_values)
    limits = np.minimum(FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1) / max(len(ordered), 1), LARGEST_P)
    return float(ordered[ordered <= limits].max(initial=0.0))
