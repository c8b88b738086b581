"""Recognise a `LogDensity` prior that is a sum of known terms, and so belongs to a conjugate family."""

from collections.abc import Callable

import numpy as np

from modinf_pymc._spec.prior import Prior

TOLERANCE = 1e-10  # relative to the size of the terms
_MODERATE = np.array([0.11, 0.37, 0.58, 0.83])
_POSITIVE = np.r_[_MODERATE, np.geomspace(1.3e-12, 1.7e12, 49)]
_UNIT = np.r_[_MODERATE, np.geomspace(1.3e-6, 0.5, 25), 1 - np.geomspace(1.7e-6, 0.4, 25)]


def _multiples(
    prior: Prior, name: str, x: np.ndarray, terms: Callable[[np.ndarray], list[np.ndarray]]
) -> list[float] | None:
    """Solve for the multiple of each term at moderate values, and check the sum at all the others."""
    if prior.names - {name}:
        return None
    columns, few = np.column_stack([np.ones(len(x)), *terms(x)]), len(_MODERATE)
    with np.errstate(all="ignore"):
        density = np.broadcast_to(prior.log_density({name: x}, name), x.shape)
    if not np.isfinite(density).all():
        return None
    multiples = np.linalg.lstsq(columns[:few], density[:few])[0]
    multiples = np.where(np.isclose(multiples, multiples.round(6), 0, 1e-12), multiples.round(6), multiples)
    fits = np.abs(columns @ multiples - density) <= TOLERANCE * (1 + np.abs(columns) @ np.abs(multiples))
    return [float(value) + 0.0 for value in multiples[1:]] if fits.all() else None


def gamma_kernel(prior: Prior, name: str) -> tuple[float, float] | None:
    """Give a and b where the log density is (a - 1) log x - b x, with b from 0 up."""
    found = _multiples(prior, name, _POSITIVE, lambda x: [np.log(x), -x])
    return (found[0] + 1, found[1]) if found and found[1] >= 0 else None


def log_gamma_kernel(prior: Prior, name: str) -> tuple[float, float] | None:
    """Give a and b where the log density is a x - b exp(x), with b from 0 up: exp(x) is then Gamma(a, b)."""
    if not prior.is_kernel:
        return (0.0, 0.0) if prior.distribution == "Flat" else None
    found = _multiples(prior, name, np.log(_POSITIVE), lambda x: [x, -np.exp(x)])
    return (found[0], found[1]) if found and found[1] >= 0 else None


def beta_kernel(prior: Prior, name: str) -> tuple[float, float] | None:
    """Give a and b where the log density is (a - 1) log x + (b - 1) log(1 - x)."""
    found = _multiples(prior, name, _UNIT, lambda x: [np.log(x), np.log1p(-x)])
    return (found[0] + 1, found[1] + 1) if found else None
