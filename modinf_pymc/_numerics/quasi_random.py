"""Scrambled Sobol points, which fill space more evenly than random ones, so that averages over them settle sooner."""

import numpy as np
from scipy import special, stats

MAX_DIMENSION = 2000  # past this, scrambling takes longer than it saves


def even_uniforms(size: int, dim: int, seed: int | np.random.Generator) -> np.ndarray:
    """Give `size` points in the unit cube, one a row."""
    if not dim:
        return np.empty((size, 0))
    if dim > MAX_DIMENSION:
        return np.random.default_rng(seed).random((size, dim))
    return stats.qmc.Sobol(dim, rng=seed, bits=52).random_base2((size - 1).bit_length())[:size]


def even_normals(size: int, dim: int, seed: int | np.random.Generator) -> np.ndarray:
    """Give `size` standard normal vectors, one a row."""
    return special.ndtri(even_uniforms(size, dim, seed))
