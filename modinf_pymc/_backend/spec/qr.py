"""The QR factorisation of a design matrix, its rank, and the well-conditioned basis that those give."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

EPS = float(np.finfo(float).eps)
WELL_CONDITIONED = 1e4  # the condition number of the columns' correlations
SMALLEST_COLUMN = 1e-100  # its squares still have all their digits


@dataclass(frozen=True)
class Factored:
    """sqrt(weights) * matrix @ basis = q @ r, with `r` triangular. The first `lost` directions change no row."""

    q: np.ndarray
    r: np.ndarray
    basis: np.ndarray
    inverse: np.ndarray
    root_weights: np.ndarray
    lost: int

    def residual(self, target: np.ndarray) -> tuple[float, np.ndarray]:
        """Fit `target` by least squares. Give the root mean square residual and the coefficients."""
        weighted = target * self.root_weights
        projection, rest = np.zeros(len(self.r)), weighted
        for _ in range(2):  # the second round removes what the first leaves where `q` is not quite orthogonal
            part = self.q.T @ rest
            projection, rest = projection + part, rest - self.q @ part
        kept = slice(self.lost, None)
        coefficients = self.basis[:, kept] @ linalg.solve_triangular(self.r[kept, kept], projection[kept])
        return float(np.sqrt(rest @ rest / (self.root_weights @ self.root_weights))), coefficients


def _qr(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factor a matrix, which is overwritten.

    Where its columns are far from collinear, the Cholesky factor of their cross products gives `r` several times
    as fast as Householder's method. The error in q'q is the rounding error times those products' condition number.
    """
    products = columns.T @ columns
    sizes = np.sqrt(np.diag(products))
    if (sizes > SMALLEST_COLUMN).all():
        strengths = np.linalg.eigvalsh(products / sizes / sizes[:, None])
        if strengths[0] * WELL_CONDITIONED > strengths[-1]:
            r = np.linalg.cholesky(products, upper=True)
            return linalg.blas.dtrsm(1.0, r, columns, side=1, overwrite_b=True), r
    return linalg.qr(columns, mode="economic", overwrite_a=True, check_finite=False)


def factor(matrix: np.ndarray, weights: np.ndarray | None, intercept: int | None) -> Factored:
    """Centre, scale and factor an n by p matrix of finite numbers, with positive `weights`.

    Its rank is the number of singular values of the scaled columns that exceed 20 ε √p log₂ n.
    """
    n, p = matrix.shape
    w = np.ones(n) if weights is None else weights
    means = np.zeros(p)
    if intercept is not None:
        means = w @ matrix / w.sum()
        means[intercept] = 0
    # Columns are measured against their size before centring, because that sets their rounding error.
    norms = np.sqrt([column @ column if weights is None else (column * w) @ column for column in matrix.T])
    norms[norms == 0] = 1
    root = np.sqrt(w)
    columns = np.subtract(matrix, means, order="F")
    columns /= norms
    if weights is not None:
        columns *= root[:, None]
    q, r = _qr(columns)
    shear = np.outer(np.arange(p) == intercept, means)
    basis, inverse = (np.eye(p) - shear) / norms, norms[:, None] * (np.eye(p) + shear)
    left, singular, right = np.linalg.svd(r)
    rank = int((singular > 20 * EPS * np.sqrt(p) * max(1.0, np.log2(n))).sum())
    if rank == p:
        return Factored(q, r, basis, inverse, root, 0)
    order = np.r_[rank:p, :rank]
    q = np.hstack([np.zeros((n, p - rank)), q @ left[:, :rank]])
    r = np.diag(np.r_[np.zeros(p - rank), singular[:rank]])
    return Factored(q, r, basis @ right[order].T, right[order] @ inverse, root, p - rank)


def whiten(factored: Factored, scale: float, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find coordinates in which rows with noise `scale`, and priors with these inverse spreads, give unit information.

    The basis B has B'(X'WX / scale² + diag(precision²))B = I. Give the design XB, which may take the place of
    `factored.q`, and B with its inverse.
    """
    r, lost = factored.r / scale, factored.lost
    prior = precision[:, None] * factored.basis
    if lost:
        rounding = 1e-10 * np.linalg.norm(prior, axis=1, keepdims=True)
        prior[:, :lost] = np.where(np.abs(prior[:, :lost]) > rounding, prior[:, :lost], 0.0)
        # Where no prior identifies a lost direction either, any scale will do for it.
        reach = np.linalg.norm(prior[:, :lost], axis=0)
        if not reach.all() or np.linalg.matrix_rank(prior[:, :lost] / reach, tol=1e-9) < lost:
            prior = np.vstack([prior, np.eye(lost, len(r)) * np.maximum(reach, 1 / scale)[:, None]])
    if prior.any():
        triangle = np.linalg.qr(np.vstack([r, prior]), mode="r")
        matrix = (linalg.solve_triangular(triangle, factored.r.T, trans="T") @ factored.q.T).T
    else:
        triangle, matrix = r, factored.q
        matrix *= scale
    basis = linalg.solve_triangular(triangle, factored.basis.T, trans="T").T
    matrix /= factored.root_weights[:, None]
    return matrix, basis, triangle @ factored.inverse
