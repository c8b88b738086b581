"""The Hessian of a log density: by differences, by products with each axis, or row by row in a large regression."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from modinf_pymc._backend.graph import WEIGHT, Inputs, joined, split
from modinf_pymc._data.rows import Key
from modinf_pymc._numerics.differences import CentralDifference

DIFFERENCE = CentralDifference(1e-5)  # about the cube root of the rounding error, which is the best step
LOPSIDED = 0.1  # the asymmetry of a Hessian by differences, against its diagonal, that no rounding error explains
ROWS_A_PASS = 8192  # their part of a design matrix stays in the processor's cache


def by_differences(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], u: np.ndarray, owners: np.ndarray, unit: Any
) -> np.ndarray:
    """Give Hessians by central differences. `function` gives a row with the value and the gradient at each point."""
    dim = u.shape[1]
    sizes = np.maximum(np.abs(u), unit)
    points = DIFFERENCE.stencil(u, np.eye(dim)[:, None] * sizes)
    found = function(points.reshape(-1, dim), np.tile(owners, len(points)))
    return DIFFERENCE.slopes(found[:, 1 : 1 + dim].reshape(points.shape)).swapaxes(0, 1) / sizes[..., None]


def if_smooth(hessian: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Give NaN, which ends a search, for differences that are far from symmetric: they have straddled a jump."""
    natural = hessian * unit[:, None] * unit[..., None]
    size = np.sqrt(np.abs(np.diagonal(natural, axis1=1, axis2=2)) + 1)
    jumps = (np.abs(natural - natural.mT) > LOPSIDED * size[:, None] * size[..., None]).any(axis=(1, 2))
    return np.where(jumps[:, None, None], np.nan, hessian)


def by_products(compiled: Any, u: np.ndarray, data: Inputs, axes: np.ndarray, at_once: int) -> np.ndarray:
    """Give the Hessians' rows along some `axes`, of which one pass over the data takes `at_once`."""
    (count, dim), points = u.shape, split(u[:, None], compiled.shapes)
    rows = np.empty((count, len(axes), dim))
    for first in range(0, len(axes), at_once):
        some = slice(first, first + at_once)
        directions = np.broadcast_to(axes[some, None] == np.arange(dim), rows[:, some].shape).astype(float)
        products = compiled.curvature(directions.shape[:2], [*split(directions, compiled.shapes), *points], data)
        rows[:, some] = joined(products, directions.shape[:2])
    return rows


def _some_rows(data: Inputs, row_keys: Collection[Key], rows: slice) -> dict[Key, np.ndarray]:
    return {key: array[:, :, rows] if key in row_keys else array for key, array in data.items()}


def _cross_products(compiled: Any, u: np.ndarray, data: Inputs, row_keys: Collection[Key]) -> np.ndarray:
    """Give X' D X for each pair of design matrices, where D holds each row's second derivative in their predictors."""
    blocks, hessian = list(compiled.coefficients.items()), np.zeros((len(u), len(u)))
    arguments = [np.eye(len(blocks))[None], *split(u[None, None], compiled.shapes)]
    for first in range(0, data[WEIGHT].shape[2], ROWS_A_PASS):
        some = _some_rows(data, row_keys, slice(first, first + ROWS_A_PASS))
        seconds = compiled.row_curvature((1, len(blocks)), arguments, some)
        for i, (left, own) in enumerate(blocks):
            for j, (right, other) in enumerate(blocks[: i + 1]):
                hessian[own, other] += (some[left][0, 0] * seconds[i][0, j]).T @ some[right][0, 0]
    return np.tril(hessian) + np.tril(hessian, -1).T


def by_rows(
    compiled: Any, u: np.ndarray, data: Inputs, row_keys: Collection[Key], at_once: int, *, has_priors: bool
) -> np.ndarray:
    """Give one Hessian. All the coefficients take one pass over the rows, where products would take one each."""
    hessian, axes = _cross_products(compiled, u, data, row_keys), np.arange(len(u))
    coefficients = np.concatenate([axes[block] for block in compiled.coefficients.values()])
    if has_priors:  # they are all that is left with one row of no weight
        no_rows = _some_rows(data, row_keys, slice(1)) | {WEIGHT: np.zeros((1, 1, 1))}
        hessian[coefficients] += by_products(compiled, u[None], no_rows, coefficients, len(u))[0]
    if len(others := np.setdiff1d(axes, coefficients)):
        hessian[others] = by_products(compiled, u[None], data, others, at_once)[0]
        hessian[:, others] = hessian[others].T
    return hessian
