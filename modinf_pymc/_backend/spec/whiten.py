"""A well-conditioned basis for a design matrix, so that optimisers and samplers never see the user's scale."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

EPS = float(np.finfo(float).eps)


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
        projection = self.q.T @ weighted
        projection[: self.lost] = 0
        rest = weighted - self.q @ projection
        kept = slice(self.lost, None)
        coefficients = self.basis[:, kept] @ linalg.solve_triangular(self.r[kept, kept], projection[kept])
        return float(np.sqrt(rest @ rest / (self.root_weights @ self.root_weights))), coefficients


def factor(matrix: np.ndarray, weights: np.ndarray | None, intercept: int | None) -> Factored:
    """Centre, scale and factor a matrix, and find the directions that rounding cannot tell from collinear."""
    n, p = matrix.shape
    w = np.ones(n) if weights is None else weights
    means = np.zeros(p)
    if intercept is not None:
        means = w @ matrix / w.sum()
        means[intercept] = 0
    # Columns are measured against their size before centring, because that sets their rounding error.
    norms = np.sqrt(np.einsum("i,ij,ij->j", w, matrix, matrix))
    norms[norms == 0] = 1
    root = np.sqrt(w)
    q, r = linalg.qr((matrix - means) * (root[:, None] / norms), mode="economic", overwrite_a=True, check_finite=False)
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

    Give the design in those coordinates, the basis that turns them into coefficients, and its inverse.
    """
    r, lost = factored.r / scale, factored.lost
    prior = precision[:, None] * factored.basis
    if lost:
        rounding = 1e-10 * np.linalg.norm(prior, axis=1, keepdims=True)
        prior[:, :lost] = np.where(np.abs(prior[:, :lost]) > rounding, prior[:, :lost], 0.0)
        # Where no prior pins a lost direction down either, any scale will do for it.
        reach = np.linalg.norm(prior[:, :lost], axis=0)
        if not reach.all() or np.linalg.matrix_rank(prior[:, :lost] / reach, tol=1e-9) < lost:
            prior = np.vstack([prior, np.eye(lost, len(r)) * np.maximum(reach, 1 / scale)[:, None]])
    if prior.any():
        triangle = np.linalg.qr(np.vstack([r, prior]), mode="r")
        matrix = factored.q @ linalg.solve_triangular(triangle, factored.r.T, trans="T").T
    else:
        triangle, matrix = r, factored.q * scale
    basis = linalg.solve_triangular(triangle, factored.basis.T, trans="T").T
    matrix /= factored.root_weights[:, None]
    return matrix, basis, triangle @ factored.inverse
