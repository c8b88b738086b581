"""A sum of any number of smooth terms, as a graph of fixed size.

The terms near each end are added one by one. Those between are integrated over the log of their distance from the
nearer end, with Gregory's corrections where the two parts meet. The largest terms must lie toward the ends.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from modinf_pymc._families._ops import Array, Ops

N_STEPS, N_NODES = 24, 48  # at each end
JOIN = N_STEPS - 2.5  # the distance from an end at which the integral starts
CORRECTIONS = np.array([0, -1, 1, 0]) / 24 - 17 * np.array([-1, 3, -3, 1]) / 5760


def _rule() -> tuple[np.ndarray, np.ndarray]:
    """Give the places and weights of the steps and then the nodes, once for each end."""
    steps, (nodes, weights) = np.arange(N_STEPS), special.roots_sh_legendre(N_NODES)
    joined = (steps < JOIN) + np.pad(CORRECTIONS, (N_STEPS - len(CORRECTIONS), 0))
    return np.tile(np.r_[steps, nodes], 2), np.tile(np.r_[joined, weights], 2)


_PLACES, _WEIGHTS = _rule()
_FROM_LAST, _POSITIONS = np.divmod(np.arange(len(_PLACES)), N_STEPS + N_NODES)
_IS_NODE = _POSITIONS >= N_STEPS


def log_series(log_term: Callable[[Array], Array], last: Array, xp: Ops) -> Array:
    """Give the log of the sum of the terms 0 to `last`, which has a last axis of length 1."""
    middle = last / 2
    span = xp.log(xp.maximum(middle, JOIN) / JOIN)
    distances = xp.where(_IS_NODE, JOIN * xp.exp(span * _PLACES * _IS_NODE), _PLACES)
    each_once = xp.clip(middle - distances + 0.5, 0.0, 1.0) * ~_IS_NODE  # the two ends share a middle term
    weights = xp.where(middle >= N_STEPS, _WEIGHTS * xp.where(_IS_NODE, span * distances, 1.0), each_once)
    distances = xp.minimum(distances, last)
    logs = log_term(xp.where(_FROM_LAST, last - distances, distances))
    peak = xp.constant(logs.max(axis=-1, keepdims=True))
    return peak[..., 0] + xp.log((weights * xp.exp(logs - peak)).sum(axis=-1))
