"""Find the coefficients that cannot be averaged over models, because other columns can stand in for theirs."""

from collections.abc import Mapping

import numpy as np

from modinf_pymc._backend.spec.qr import factor

INVOLVED = 1e-7  # a column's part in a combination of columns that is 0


def aliased(columns: Mapping[str, np.ndarray], widest: int) -> list[str]:
    """Name the columns that are combinations of others, as the intercept is of ``g[a]`` and ``g[b]``.

    A model that lacks such a column may still have its effect, so its coefficient there is not 0. `widest` is the most
    columns that one model has.
    """
    matrix = np.column_stack(list(columns.values()))
    n, p = matrix.shape
    # More columns than rows are dependent whatever they mean.
    if widest < n <= p and np.linalg.matrix_rank(matrix) == n:
        return []
    tall = np.tile(matrix, (p // n + 1, 1))
    factored = factor(tall, None, None)
    parts = np.abs(factored.basis[:, : factored.lost]) * np.linalg.norm(tall, axis=0)[:, None]
    return [name for name, own in zip(columns, parts, strict=True) if (own > INVOLVED).any()]
