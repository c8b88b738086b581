"""The normal model and linear regression, with a known variance or a normal-inverse-gamma prior.

Priors enter as extra rows of a least-squares problem that is solved by QR, so no cross product is ever formed.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import Components, FamilyDistribution
from modinf_pymc._data.response import TRANSFORMS
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import get_family
from modinf_pymc._reference.conjugate import as_gamma
from modinf_pymc._results.exact import Solution
from modinf_pymc.errors import FitError

_POWERS = {"sigma": 0.5, "variance": 1.0, "tau": -1.0}  # each as a power of the variance


def _variance_prior(design: Design, name: str) -> tuple[float, float] | None:
    """Give the shape and scale of the inverse gamma that the spread's prior puts on the variance."""
    prior = design.priors[name]
    if not prior.proper:
        return -_POWERS[name], 0.0
    if name == "variance" and prior.distribution == "InverseGamma" and not prior.names:
        return prior.values()["alpha"], prior.values()["beta"]
    return as_gamma(prior) if name == "tau" else None


def _coefficient_prior(design: Design, name: str, spread: str | None) -> tuple[float, float] | None:
    """Give a prior's mean and inverse spread; with an unknown variance, that is in units of sigma."""
    prior = design.priors[name]
    if prior.distribution == "Flat":
        return 0.0, 0.0
    if prior.distribution != "Normal" or prior.names - {spread} or dict(prior.arguments)["mu"].names:
        return None
    if spread is None:
        return prior.values()["mu"], 1 / prior.values()["sigma"]
    sigmas = np.array([1.0, 1e-12, 0.37, 2.9, 1e12])
    values = prior.values({spread: sigmas ** (2 * _POWERS[spread])})
    ratios = values["sigma"] / sigmas
    return (
        (values["mu"], 1 / ratios[0]) if ratios[0] > 0 and np.allclose(ratios, ratios[0], rtol=1e-12, atol=0) else None
    )


def _design(design: Design, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Give the columns of the free coefficients, and the part of the mean that is known."""
    layout, names = design.layout, design.layout.slots[0]["mu"]
    matrix = rows.arrays.get("matrix:mu", np.ones((rows.n, len(names))))
    known = matrix @ np.array([layout.fixed.get(name, 0.0) for name in names])
    known = known + rows.arrays.get("offset:mu", 0.0) + rows.arrays.get("column:mu", 0.0)
    return matrix[:, np.array([name in layout.free for name in names], dtype=bool)], known


@dataclass(frozen=True)
class _Fit:
    """Least squares about a centre: coefficients = shear @ solution, plus `shift` on the intercept."""

    coefficients: np.ndarray
    triangle: np.ndarray
    shear: np.ndarray
    squares: float

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """Give the posterior standard deviation of rows @ coefficients, for unit noise."""
        return np.linalg.norm(linalg.solve_triangular(self.triangle, (rows @ self.shear).T, trans="T"), axis=0)


def _least_squares(x: np.ndarray, y: np.ndarray, w: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> _Fit:
    p = x.shape[1]
    shear, origin = np.eye(p), np.zeros(p)
    if len(x) and p and (x[:, 0] == 1).all():
        centre = np.r_[0, w @ x[:, 1:] / w.sum()]
        shear[0] -= centre
        x, origin[0] = x - centre, y[0] if abs(y[0]) > 10 * np.ptp(y) else 0.0
    root = np.sqrt(w)[:, None]
    top = np.column_stack([x, y - origin.sum()]) * root
    bottom = np.column_stack([shear, means - origin]) * precisions[:, None]
    stacked = np.vstack([top, bottom, np.zeros(p + 1)])
    full = np.linalg.qr(stacked, mode="r")
    triangle, sizes = full[:p, :p], np.linalg.norm(stacked, axis=0)
    if not precisions.all() and (np.abs(np.diag(triangle)) <= 1e-13 * sizes[:p]).any():
        raise FitError("The posterior is improper: some columns are collinear, and their priors are flat.")
    squares = 0.0 if abs(full[p, p]) < 1e-15 * sizes[p] else float(full[p, p]) ** 2
    return _Fit(origin + shear @ linalg.solve_triangular(triangle, full[:p, p]), triangle, shear, squares)


def solve(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    """Update the prior with rows whose responses are `y` and weights `w`."""
    plan, layout, on_logs = design.plan, design.layout, not design.plan.family.shifts
    if any((name, item.link) != ("mu", "identity") for name, item in plan.predictors.items()) or (
        on_logs and design.transform
    ):
        return None
    spread = next((name for name, item in layout.free.items() if item.parameter == "sigma"), None)
    names = [name for name in layout.slots[0]["mu"] if name in layout.free]
    beliefs = [_coefficient_prior(design, name, spread) for name in names]
    variance_prior = _variance_prior(design, spread) if spread else (math.inf, math.inf)
    if None in beliefs or variance_prior is None:
        return None
    means, precisions = np.array(beliefs, dtype=float).reshape(-1, 2).T
    jacobian = -w @ np.log(y) if on_logs else 0.0 if rows.log_jacobian is None else w @ rows.log_jacobian
    x, known = _design(design, rows)
    sigma = np.broadcast_to(design.encoder.known(rows).get("sigma", 1.0), rows.n)
    fit = _least_squares(x, (np.log(y) if on_logs else y) - known, w / sigma**2, means, precisions)
    log_evidence = jacobian - w @ np.log(sigma * math.sqrt(2 * math.pi)) + np.log(precisions).sum()
    log_evidence -= np.log(np.abs(np.diag(fit.triangle))).sum()
    mode = dict(zip(names, fit.coefficients, strict=True))
    a, b = variance_prior[0] + (w.sum() - (precisions == 0).sum()) / 2, variance_prior[1] + fit.squares / 2
    if spread is None:
        log_evidence -= fit.squares / 2
    elif a <= 0 or b <= 0:
        raise FitError(f"The posterior is improper: with a flat prior on {spread!r}, these rows cannot pin it down.")
    else:
        log_evidence += (
            special.xlogy(*variance_prior) - special.gammaln(variance_prior[0]) + math.lgamma(a) - a * math.log(b)
        )
        variance = b / np.maximum(a + len(names) / 2 + _POWERS[spread], 0.0)
        mode |= {name: variance**power for name, power in _POWERS.items() if name in layout.names and name not in names}
    scale = 1.0 if spread is None else math.sqrt(b / a)

    def marginal(name: str) -> Any:
        if name in names:
            sd = scale * fit.spread(np.eye(len(names))[[names.index(name)]])[0]
            return stats.norm(mode[name], sd) if spread is None else stats.t(2 * a, mode[name], sd)
        if name == "sigma":
            return stats.gengamma(a, -2, scale=math.sqrt(b))
        return stats.invgamma(a, scale=b) if name == "variance" else stats.gamma(a, scale=1 / b)

    def distribution(new: Rows) -> FamilyDistribution:
        columns, offset = _design(design, new)
        centre = columns @ fit.coefficients + offset
        width = scale * np.hypot(design.encoder.known(new).get("sigma", 1.0), fit.spread(columns))

        def components(index: np.ndarray) -> Components:
            return [(1.0, {"nu": 2 * a, "mu": centre[index], "sigma": width[index]})]

        if on_logs and new.y is not None:
            new = replace(new, y=np.log(new.y), log_jacobian=-np.log(new.y))
        family = get_family("normal" if spread is None else "student_t")
        return FamilyDistribution(family, components, new, 1, TRANSFORMS["log"] if on_logs else design.transform)

    description = "normal" if spread is None else "normal-inverse-gamma" if names else "inverse gamma"
    return Solution(description, marginal, mode, float(log_evidence), distribution)
