"""Fixed rules for integrals and long sums. Their nodes are constants, so a PyTensor graph can use them too.

The double-exponential rules are those of Takahasi and Mori (1974): the trapezoid rule in t, after a change of variable
under which the integrand falls as exp(−exp |t|). Halving the step doubles the number of right digits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

# For the integral over (0, ∞) of a function that decays from 1 on a scale of about 1, by x = exp(t − exp(−t)).
_GRID = np.arange(-3.25, 7.5, 0.125)
HALF_LINE_NODES = np.exp(_GRID - np.exp(-_GRID))
HALF_LINE_WEIGHTS = 0.125 * HALF_LINE_NODES * (1 + np.exp(-_GRID))

N_STEPS, N_NODES = 24, 48  # at each end of a series
JOIN = N_STEPS - 2.5  # the distance from an end at which the integral starts
CORRECTIONS = np.array([0, -1, 1, 0]) / 24 - 17 * np.array([-1, 3, -3, 1]) / 5760


def tanh_sinh(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the rule on (0, 1), x = expit(π sinh t): its nodes' log odds, which keep 1 − x exact, and dx / dt."""
    log_odds = np.pi * np.sinh(t)
    return log_odds, np.pi * np.cosh(t) * special.expit(log_odds) * special.expit(-log_odds)


def _series_rule() -> tuple[np.ndarray, np.ndarray]:
    """Give the places and weights of the steps and then the nodes, once for each end."""
    steps, (nodes, weights) = np.arange(N_STEPS), special.roots_sh_legendre(N_NODES)
    joined = (steps < JOIN) + np.pad(CORRECTIONS, (N_STEPS - len(CORRECTIONS), 0))
    return np.tile(np.r_[steps, nodes], 2), np.tile(np.r_[joined, weights], 2)


_PLACES, _WEIGHTS = _series_rule()
_FROM_LAST, _POSITIONS = np.divmod(np.arange(len(_PLACES)), N_STEPS + N_NODES)
_IS_NODE = _POSITIONS >= N_STEPS


def log_series(log_term: Callable[[Any], Any], last: Any, xp: Any) -> Any:
    """Give the log of the sum of the smooth terms 0 to `last`, which has a last axis of length 1.

    The terms near each end, where the largest must lie, are added one by one. Those between are integrated by
    Gauss–Legendre over the log of their distance from the nearer end, with Gregory's corrections at the joins.
    """
    middle = last / 2
    span = xp.log(xp.maximum(middle, JOIN) / JOIN)
    distances = xp.where(_IS_NODE, JOIN * xp.exp(span * _PLACES * _IS_NODE), _PLACES)
    each_once = xp.clip(middle - distances + 0.5, 0.0, 1.0) * ~_IS_NODE  # the two ends share a middle term
    weights = xp.where(middle >= N_STEPS, _WEIGHTS * xp.where(_IS_NODE, span * distances, 1.0), each_once)
    distances = xp.minimum(distances, last)
    logs = log_term(xp.where(_FROM_LAST, last - distances, distances))
    peak = xp.constant(logs.max(axis=-1, keepdims=True))
    return peak[..., 0] + xp.log((weights * xp.exp(logs - peak)).sum(axis=-1))
