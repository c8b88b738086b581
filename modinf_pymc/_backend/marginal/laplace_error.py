"""The error of Laplace's approximation along each effect, with all the others held at their modes.

For an effect with the mode b and the conditional standard deviation s, and the joint log density h, the exact integral
is Laplace's times E exp(h(b + s z) - h(b) + z² / 2), for a standard normal z. Gauss-Hermite quadrature gives that mean.

The leading term of the error is quadratic in a row's conditional variance, to which all of its effects add. Errors
along single effects thus lack the cross terms, which are as large again for two like factors. `with_cross_terms`
restores them.
"""

from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._backend.marginal.modes import Modes
from modinf_pymc._backend.marginal.quadrature import CELLS, hermite_rule
from modinf_pymc._backend.marginal.sparse import Pattern, sums

NODES = 32
NO_EDF = 1e-4  # below this a column's error is rounding, which must not be scaled up


def _precision(pattern: Pattern, modes: Modes, column: int) -> np.ndarray:
    """Give the conditional precision of each standardised effect of one column."""
    parameter, (places, levels) = pattern.acts_on[column], np.unique(pattern.index[column], return_inverse=True)
    return 1 + sums(modes.at.weights[:, parameter, parameter] * modes.loadings[:, column] ** 2, levels, len(places))


def with_cross_terms(errors: np.ndarray, pattern: Pattern, modes: Modes) -> np.ndarray:
    """Divide each column's error by its share of the rows' conditional variance, which is its effective df."""
    edf = np.array([np.abs(1 - 1 / _precision(pattern, modes, column)).sum(axis=1) for column in range(len(errors))])
    return np.where(edf > NO_EDF, errors * edf.sum(axis=0) / np.maximum(edf, NO_EDF), errors)


def laplace_error(density: Any, data: Inputs, pattern: Pattern, modes: Modes, column: int) -> np.ndarray:
    """Give at each point what the log-likelihood lacks, summed over the levels of one column of a group term."""
    at, parameter, loadings = modes.at, pattern.acts_on[column], modes.loadings[:, column]
    places, levels = np.unique(pattern.index[column], return_inverse=True)
    precision = _precision(pattern, modes, column)
    nodes, log_weights = hermite_rule(NODES)
    moves = nodes[:, None] / np.sqrt(precision)[:, None]
    terms = log_weights[:, None] - moves * (at.effects[:, None, places] + moves / 2)
    at_modes = density.value(modes.u, data, at.shifts)
    step = max(1, CELLS // at.shifts.size)
    for part in (slice(first, first + step) for first in range(0, len(nodes), step)):
        size = len(nodes[part])
        shifts = np.repeat(at.shifts[:, None], size, axis=1)
        shifts[:, :, parameter] += loadings[:, None] * moves[:, part].take(levels, axis=2)
        rows = density.value(np.repeat(modes.u, size, axis=0), data, shifts.reshape(-1, *at.shifts.shape[1:]))
        changes = sums(rows - np.repeat(at_modes, size, axis=0), levels, len(places))
        terms[:, part] += changes.reshape(len(terms), size, -1)
    return special.logsumexp(np.where(np.isnan(terms), -np.inf, terms), axis=1).sum(axis=1)
