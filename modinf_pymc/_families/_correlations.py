"""Matrices of correlations, in NumPy or PyTensor. Matrices lie along the last two axes."""

import math

import numpy as np

from modinf_pymc._families._ops import Array

SINGULAR = 1e-10  # an eigenvalue below which a matrix has too few digits left to be told from a singular one


def order_of(n_correlations: int) -> int:
    """Give the number of rows of a matrix with this many entries above its diagonal."""
    return (1 + math.isqrt(1 + 8 * n_correlations)) // 2


def placed_at(entries: Array, rows: np.ndarray, columns: np.ndarray, order: int) -> Array:
    """Give a matrix of zeros with the `entries` at these places."""
    places = np.zeros((len(rows), order, order))
    places[np.arange(len(rows)), rows, columns] = 1
    if isinstance(entries, np.ndarray):
        return np.tensordot(entries, places, 1)
    return (entries[:, None, None] * places).sum(axis=0)


def correlation_matrix(correlations: Array, order: int) -> Array:
    """Give the matrix with these entries above its diagonal, row by row. It is never exactly singular."""
    upper = placed_at((1 - 1e-14) * correlations, *np.triu_indices(order, 1), order)
    return np.eye(order) + upper + upper.swapaxes(-1, -2)


def inverse_cholesky(matrix: np.ndarray, order: int) -> tuple[Array, Array]:
    """Give the inverse of a matrix's Cholesky factor, and the log of its determinant. Both are NaN if it has none.

    It is Gaussian elimination, because LAPACK would raise for a whole stack if one matrix had none.
    """
    rest = np.concatenate([matrix, np.eye(order) + 0 * matrix], axis=-1)
    rows, log_determinant = [], np.zeros(())
    for _ in range(order):
        pivot = rest[..., :1, :1]
        rows.append((rest[..., :1, :] / np.sqrt(pivot))[..., -order:])
        log_determinant = log_determinant + np.log(pivot[..., 0, 0])
        rest = rest[..., 1:, 1:] - rest[..., 1:, :1] * (rest[..., :1, 1:] / pivot)
    return np.concatenate(rows, axis=-2), log_determinant


def least_eigenvalue(correlations: np.ndarray) -> float:
    """Tell how far one matrix of correlations is from a singular one."""
    matrix = correlation_matrix(correlations, order_of(len(correlations)))
    return float(np.linalg.eigvalsh(matrix)[0]) if np.isfinite(matrix).all() else math.nan
