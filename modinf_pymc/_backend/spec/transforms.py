"""PyMC transforms onto the real line, for vectors that PyMC's own do not suit."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from modinf_pymc._families._correlations import correlation_matrix, placed_at
from modinf_pymc._families._ops import Array
from modinf_pymc._families._pymc import inverse_and_log_determinant


class Increasing(Transform):
    """An increasing vector, as its entry at `anchor`, and the log of each other entry's gap toward that one.

    PyMC's ``ordered`` is anchored at the first entry, which then drags all the others if the data sends it far.
    """

    name = "increasing"

    def __init__(self, size: int, anchor: int) -> None:
        places = np.arange(size)
        self._is_gap, sides = places != anchor, np.sign(places - anchor)
        on_the_way = (sides[:, None] == sides) & (np.abs(places - anchor)[:, None] >= np.abs(places - anchor))
        self._sums = np.where(self._is_gap, on_the_way * sides, 1.0)  # gives the entries, from the anchor and the gaps
        self._differences = np.linalg.inv(self._sums).round()

    def forward(self, value: Array, *inputs: Array) -> Array:
        steps = value @ self._differences.T
        return pt.where(self._is_gap, pt.log(pt.where(self._is_gap, steps, 1.0)), steps)

    def backward(self, value: Array, *inputs: Array) -> Array:
        return pt.where(self._is_gap, pt.exp(value * self._is_gap), value) @ self._sums.T

    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return value * self._is_gap


class ToCorrelations(Transform):
    """Correlations, by the rows of their Cholesky factor: each is (sinh(u), 1), scaled to a length of 1.

    The variable is the correlations themselves, so a flat density is flat in them. That of `pm.LKJCorr` is their
    factor, whose density holds a Jacobian that would move a maximum.
    """

    name = "correlations"

    def __init__(self, order: int) -> None:
        self._order = order
        self._above = np.triu_indices(order, 1)
        self._picks = placed_at(np.eye(len(self._above[0])), *self._above, order)

    def _rows(self, value: Array) -> tuple[Array, Array]:
        rows = np.eye(self._order) + placed_at(pt.sinh(value), *self._above[::-1], self._order)
        return rows, (rows * rows).sum(axis=-1, keepdims=True)

    def _entries(self, matrix: Array) -> Array:
        return (matrix[..., None, :, :] * self._picks).sum(axis=(-2, -1))

    def forward(self, value: Array, *inputs: Array) -> Array:
        transposed = pt.linalg.cholesky(correlation_matrix(value, self._order)).T
        diagonal = (transposed * np.eye(self._order)).sum(axis=-2, keepdims=True)
        return pt.arcsinh(self._entries(transposed / diagonal))

    def backward(self, value: Array, *inputs: Array) -> Array:
        rows, squares = self._rows(value)
        factor = rows / pt.sqrt(squares)
        return self._entries(factor @ factor.swapaxes(-1, -2))

    def log_jac_det(self, value: Array, *inputs: Array) -> Array:
        return pt.log(pt.cosh(value)).sum() - (self._order + 1) / 2 * pt.log(self._rows(value)[1]).sum()


def lkj_log_density(correlations: Array, order: int, eta: Array) -> Array:
    """Give the density of Lewandowski, Kurowicka and Joe (2009), on the correlations themselves."""
    left = order - np.arange(1.0, order)
    shapes = eta + (left - 1) / 2
    log_volume = (left * ((2 * eta - 2 + left) * np.log(2) + 2 * pt.gammaln(shapes) - pt.gammaln(2 * shapes))).sum()
    return (eta - 1) * inverse_and_log_determinant(correlation_matrix(correlations, order))[1] - log_volume


def wishart_log_density(spreads: Array, correlations: Array, order: int, nu: Array, inverse_scale: Array) -> Array:
    """Give the density of sds σ and correlations whose precision is Wishart(ν, V), over that of the uniform LKJ(1).

    The covariance is inverse Wishart(ν, V⁻¹), and its Jacobian is 2^d Π σ^d (Barnard, McCulloch and Meng, 2000).
    """
    psi, log_spreads = inverse_scale.reshape((order, order)), pt.log(spreads).sum()
    inverse, log_determinant = inverse_and_log_determinant(correlation_matrix(correlations, order))
    log_gamma = pt.gammaln((nu - np.arange(order)) / 2).sum() + order * (order - 1) / 4 * np.log(np.pi)
    constant = nu / 2 * (inverse_and_log_determinant(psi)[1] - order * np.log(2)) - log_gamma
    kernel = (
        -(nu + order + 1) * (log_determinant / 2 + log_spreads) - (psi * inverse / pt.outer(spreads, spreads)).sum() / 2
    )
    return constant + kernel + order * (np.log(2) + log_spreads) - lkj_log_density(correlations, order, np.float64(1))
