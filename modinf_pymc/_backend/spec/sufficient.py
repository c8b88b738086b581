"""The rows that a fit sums over: sufficient statistics, written as a few weighted rows, wherever there are such."""

import numpy as np

from modinf_pymc._backend.graph import OBSERVED, WEIGHT
from modinf_pymc._backend.spec.whitening import Whitening
from modinf_pymc._data.design import Design
from modinf_pymc._data.distinct import distinct_rows
from modinf_pymc._data.rows import Key
from modinf_pymc._families._summaries import PIECE, average, mean_square
from modinf_pymc._terms.smooth import SmoothTerm

SHORTEN_FROM = 32  # rows
LOG_JACOBIAN = Key("response", "log_jacobian")

type Arrays = dict[Key, np.ndarray]


def _distinct(y: np.ndarray, weights: np.ndarray | None, low: float, high: float) -> Arrays:
    if high - low <= min(len(y), PIECE):
        counts = np.zeros(int(high - low) + 1)
        for part in (slice(i, i + PIECE) for i in range(0, len(y), PIECE)):
            counts += np.bincount(
                (y[part] - low).astype(np.intp), None if weights is None else weights[part], len(counts)
            )
        seen = np.flatnonzero(counts)
        return {OBSERVED: seen + low, WEIGHT: counts[seen]}
    values, inverse = np.unique(y, return_inverse=True)
    return {OBSERVED: values, WEIGHT: np.bincount(inverse, weights).astype(float)}


def _distinct_together(arrays: Arrays, weights: np.ndarray) -> Arrays:
    """Give each combination of a count with its trials, censoring and bounds once. Its tails are costly."""
    first, places = distinct_rows(arrays.values(), len(weights))
    return {key: array[first] for key, array in arrays.items()} | {WEIGHT: np.bincount(places, weights)}


def _two_points(y: np.ndarray, weights: np.ndarray | None, n: float) -> Arrays:
    """Give two rows with the count, mean and variance of many, and so with the same normal likelihood."""
    mean = average(y, weights)
    spread = np.sqrt(mean_square(y, weights, mean))
    return {OBSERVED: mean + np.array([-spread, spread]), WEIGHT: np.full(2, n / 2)}


def _triangle(arrays: Arrays, weights: np.ndarray) -> Arrays:
    """Give a few rows with the cross products of many, and so with the same likelihood in a linear regression."""
    keys = list(arrays)
    columns = np.column_stack([arrays[key] for key in keys])
    triangle = np.linalg.qr(columns * np.sqrt(weights)[:, None], mode="r")
    each = weights.sum() / len(triangle)
    pieces = np.split(triangle / np.sqrt(each), np.cumsum([arrays[key][0].size for key in keys])[:-1], axis=1)
    short = {key: piece if arrays[key].ndim == 2 else piece[:, 0] for key, piece in zip(keys, pieces, strict=True)}
    return short | {WEIGHT: np.full(len(triangle), each)}


def _shortened(design: Design, arrays: Arrays) -> Arrays | None:
    """Give fewer rows with exactly the same likelihood, where there are such."""
    plan, y, weights = design.plan, arrays[OBSERVED], design.weights
    if len(y) < SHORTEN_FROM:
        return None
    if len(arrays) == 1 and plan.family.discrete:
        return _distinct(y, weights, *design.guesses.extent)
    if plan.family.discrete and not plan.serial and all(array.ndim == 1 for array in arrays.values()):
        return _distinct_together(arrays, design.rows.counts)
    is_plain = design.encoder.response.kind == "plain"
    is_linear = all(isinstance(term, SmoothTerm) for term in plan.terms)
    if plan.family.gaussian and is_plain and plan.components == 1 and is_linear:
        return _shortened_normal(design, arrays)
    return None


def _shortened_normal(design: Design, arrays: Arrays) -> Arrays | None:
    plan, y, weights = design.plan, arrays[OBSERVED], design.weights
    if len(arrays) == 1 and not plan.predictors:
        short = _two_points(plan.family.working(y, {}), weights, len(y) if weights is None else weights.sum())
        return short if plan.family.shifts else short | {OBSERVED: np.exp(short[OBSERVED])}
    links = {name: item.link for name, item in plan.predictors.items()}
    if plan.family.shifts and links == {"mu": "identity"} and Key("column", "sigma") not in arrays:
        return _triangle(arrays, design.rows.counts)
    return None


def every_row(design: Design, whitening: Whitening) -> Arrays:
    """Give the inputs with one entry for each training row."""
    response = design.rows.response
    if whitening.shift:
        response = design.plan.family.shifted(response, whitening.shift)
    return {Key("response", name): array for name, array in response.items()} | whitening.arrays


def summed_rows(design: Design, whitening: Whitening) -> Arrays:
    """Give the inputs with one entry a row, with their weights."""
    arrays = every_row(design, whitening)
    short = _shortened(design, {key: array for key, array in arrays.items() if key != LOG_JACOBIAN})
    if short is None:
        return arrays | {WEIGHT: design.rows.counts}
    if LOG_JACOBIAN in arrays:
        short[LOG_JACOBIAN] = np.full(len(short[WEIGHT]), average(arrays[LOG_JACOBIAN], design.weights))
    return {key: short[key] for key in [*arrays, WEIGHT]}
