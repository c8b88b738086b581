"""The normal model and linear regression, with a known variance or a normal-inverse-gamma prior.

Priors enter as extra rows of a least-squares problem that is solved by QR, so no cross product is ever formed.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params, get_family
from modinf_pymc._families.wrappers.transformed import Transformed
from modinf_pymc._reference.conjugate import as_gamma
from modinf_pymc._reference.solution import Solution, predictive, with_joint_draws
from modinf_pymc._spec.expression import Expression
from modinf_pymc.errors import FitError

_POWERS = {"sigma": 0.5, "variance": 1.0, "tau": -1.0}  # each as a power of the variance


def _variance_prior(design: Design, name: str) -> tuple[float, float] | None:
    """Give the shape and scale of the inverse gamma that the spread's prior puts on the variance."""
    prior = design.priors[name]
    if prior.is_flat:
        return -_POWERS[name], 0.0
    if prior.is_kernel and name != "tau":  # a power of the spread is a power of the variance
        found = as_gamma(prior, name)
        return (-_POWERS[name] * found[0], 0.0) if found and not found[1] else None
    if name == "variance" and prior.distribution == "InverseGamma" and not prior.names:
        return prior.values()["alpha"], prior.values()["beta"]
    return as_gamma(prior, name) if name == "tau" else None


def _is_affine(mean: Expression, coefficients: list[str]) -> bool:
    """Tell whether a prior's mean is a constant plus multiples of other coefficients."""
    if not mean.names:
        return True
    direction = dict(zip(sorted(mean.names), np.sqrt(2 + np.arange(len(mean.names))), strict=True))
    along = mean.evaluate({name: own * np.arange(-2.0, 3) for name, own in direction.items()})
    return mean.names <= set(coefficients) and bool(np.abs(np.diff(along, 2)).max() <= 1e-12 * np.abs(along).max())


def coupling(design: Design) -> np.ndarray:
    """Give the unit triangular A for which the entries of Aβ are independent under the prior."""
    names = free_names(design)[0]
    matrix = np.eye(len(names))
    for row, name in zip(matrix, names, strict=True):
        if (prior := design.priors[name]).distribution == "Normal" and (mean := dict(prior.arguments)["mu"]).names:
            found = mean.evaluate(dict(zip(names, np.eye(len(names), len(names) + 1), strict=True)))
            row -= found[:-1] - found[-1]
    return matrix


def _coefficient_prior(design: Design, name: str, spread: str | None) -> tuple[float, float] | None:
    """Give a prior's mean and inverse spread; with an unknown variance, that is in units of sigma."""
    prior = design.priors[name]
    if prior.distribution == "Flat" or (prior.is_kernel and not prior.names):
        return 0.0, 0.0
    if prior.distribution != "Normal" or (arguments := dict(prior.arguments))["sigma"].names - {spread}:
        return None
    if not _is_affine(arguments["mu"], free_names(design)[0]):
        return None
    zeros = dict.fromkeys(arguments["mu"].names, np.float64(0))
    if spread is None:
        return prior.values(zeros)["mu"], 1 / prior.values(zeros)["sigma"]
    sigmas = np.array([1.0, 1e-12, 0.37, 2.9, 1e12])
    values = prior.values(zeros | {spread: sigmas ** (2 * _POWERS[spread])})
    ratios = values["sigma"] / sigmas
    return (
        (values["mu"], 1 / ratios[0]) if ratios[0] > 0 and np.allclose(ratios, ratios[0], rtol=1e-12, atol=0) else None
    )


def free_columns(design: Design, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Give the columns of the free coefficients, and the part of the mean that is known."""
    layout, names = design.layout, design.layout.slots[0]["mu"]
    matrix = rows.get("matrix", "mu", np.ones((rows.n, len(names))))
    known = matrix @ np.array([layout.fixed.get(name, 0.0) for name in names])
    known = known + rows.get("offset", "mu", 0.0) + rows.get("column", "mu", 0.0)
    return matrix[:, np.array([name in layout.free for name in names], dtype=bool)], known


@dataclass(frozen=True)
class LeastSquares:
    """Least squares about a centre: `triangle` is R for the centred columns, and `shear` undoes the centring."""

    coefficients: np.ndarray
    triangle: np.ndarray
    shear: np.ndarray
    squares: float

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """Give the posterior standard deviation of rows @ coefficients, for unit noise."""
        return np.linalg.norm(linalg.solve_triangular(self.triangle, (rows @ self.shear).T, trans="T"), axis=0)


def least_squares(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    coupled: np.ndarray | None = None,
) -> LeastSquares:
    """Fit with weights `w`, and normal priors of these `means` and inverse standard deviations, 0 where flat.

    The priors are those of `coupled` times the coefficients.
    """
    p = x.shape[1]
    coupled = np.eye(p) if coupled is None else coupled
    shear, origin = np.eye(p), np.zeros(p)
    if len(x) and p and (x[:, 0] == 1).all():
        centre = np.r_[0, w @ x[:, 1:] / w.sum()]
        shear[0] -= centre
        x, origin[0] = x - centre, y[0] if abs(y[0]) > 10 * np.ptp(y) else 0.0
    root = np.sqrt(w)[:, None]
    top = np.column_stack([x, y - origin.sum()]) * root
    bottom = np.column_stack([coupled @ shear, means - coupled @ origin]) * precisions[:, None]
    stacked = np.vstack([top, bottom, np.zeros(p + 1)])
    full = np.linalg.qr(stacked, mode="r")
    triangle, sizes = full[:p, :p], np.linalg.norm(stacked, axis=0)
    if not precisions.all() and (np.abs(np.diag(triangle)) <= 1e-13 * sizes[:p]).any():
        raise FitError("The posterior is improper: some columns are collinear, and their priors are flat.")
    squares = 0.0 if abs(full[p, p]) < 1e-15 * sizes[p] else float(full[p, p]) ** 2
    return LeastSquares(origin + shear @ linalg.solve_triangular(triangle, full[:p, p]), triangle, shear, squares)


@dataclass(frozen=True)
class LinearPosterior:
    """Normal coefficients. Where the `spread` is free, they are so given a variance that is InverseGamma(a, b)."""

    design: Design
    names: list[str]
    fit: LeastSquares
    spread: str | None
    a: float
    b: float

    @property
    def scale(self) -> float:
        return 1.0 if self.spread is None else math.sqrt(self.b / self.a)

    def mode(self) -> dict[str, float]:
        mode = dict(zip(self.names, self.fit.coefficients, strict=True))
        if self.spread is None:
            return mode
        variance = self.b / np.maximum(self.a + len(self.names) / 2 + _POWERS[self.spread], 0.0)
        return {name: variance**power for name, power in _POWERS.items() if name in self.design.names} | mode

    def marginal(self, name: str) -> Any:
        a, b = self.a, self.b
        if name in self.names:
            j = self.names.index(name)
            centre, sd = self.fit.coefficients[j], self.scale * self.fit.spread(np.eye(1, len(self.names), j))[0]
            return stats.norm(centre, sd) if self.spread is None else stats.t(2 * a, centre, sd)
        if name == "sigma":
            return stats.gengamma(a, -2, scale=math.sqrt(b))
        return stats.invgamma(a, scale=b) if name == "variance" else stats.gamma(a, scale=1 / b)

    def joint(self, uniforms: np.ndarray) -> dict[str, np.ndarray]:
        variance = np.ones(len(uniforms))
        if self.spread is not None:
            variance = stats.invgamma.ppf(uniforms[:, -1], self.a, scale=self.b)
        noise = special.ndtri(uniforms[:, : len(self.names)]).T * np.sqrt(variance)
        drawn = self.fit.coefficients[:, None] + self.fit.shear @ linalg.solve_triangular(self.fit.triangle, noise)
        return {name: variance**power for name, power in _POWERS.items()} | dict(zip(self.names, drawn, strict=True))

    def predictive_parameters(self, rows: Rows) -> Params:
        columns, offset = free_columns(self.design, rows)
        sigma = self.scale * np.hypot(self.design.encoder.known(rows).get("sigma", 1.0), self.fit.spread(columns))
        return {"nu": 2 * self.a, "mu": columns @ self.fit.coefficients + offset, "sigma": sigma}

    def distribution(self, rows: Rows) -> FamilyDistribution:
        family = get_family("normal" if self.spread is None else "student_t")
        if not self.design.plan.family.shifts:
            family, rows = Transformed(family, "log"), _logged(rows)
        return predictive(self.design, family, self.predictive_parameters)(rows)

    def solution(self, description: str, log_evidence: float) -> Solution:
        """Give this posterior in the form that all closed forms share."""
        return Solution(description, self.marginal, self.mode(), log_evidence, self.distribution, self.joint)


def _logged(rows: Rows) -> Rows:
    """Write a lognormal's rows as those of a normal with the response ``log(y)``."""
    if rows.y is None:
        return rows
    return replace(rows, response={"y": np.log(rows.y), "log_jacobian": -np.log(rows.y)})


def _is_linear(design: Design) -> bool:
    on_logs_twice = not design.plan.family.shifts and design.encoder.response.transform
    links = {(name, predictor.link) for name, predictor in design.plan.predictors.items()}
    return links <= {("mu", "identity")} and not on_logs_twice


def is_linear_model(design: Design) -> bool:
    """Tell whether a design is that of a normal linear model, perhaps of a transformed response."""
    if not design.plan.family.gaussian or design.encoder.response.kind != "plain":
        return False
    return design.plan.components == 1 and design.plan.is_fixed_effects and _is_linear(design)


def free_names(design: Design) -> tuple[list[str], str | None]:
    """Name the free coefficients, and the spread if it is free."""
    layout = design.layout
    spread = next((name for name, item in layout.free.items() if item.parameter == "sigma"), None)
    return [name for name in layout.slots[0]["mu"] if name in layout.free], spread


def conjugate_priors(design: Design) -> tuple[list[Any], Any]:
    """Give each coefficient's prior mean and inverse spread, and the variance's inverse gamma, or None for any."""
    names, spread = free_names(design)
    normal_priors = [_coefficient_prior(design, name, spread) for name in names]
    return normal_priors, _variance_prior(design, spread) if spread else (math.inf, math.inf)


def solve(design: Design, rows: Rows, y: np.ndarray, w: np.ndarray) -> Solution | None:
    """Update the prior with rows whose responses are `y` and weights `w`."""
    if not _is_linear(design):
        return None
    normal_priors, variance_prior = conjugate_priors(design)
    if None in normal_priors or variance_prior is None:
        return None
    return _update(design, rows, y, w, normal_priors, variance_prior)


def classical_solution(design: Design) -> Solution:
    """Give the posterior of a linear model under the prior 1 / sigma. Its intervals are the classical t intervals."""
    rows, normal_priors = design.rows, [(0.0, 0.0)] * len(free_names(design)[0])
    return with_joint_draws(_update(design, rows, rows.response["y"], rows.counts, normal_priors, (0.0, 0.0)), design)


def _update(
    design: Design,
    rows: Rows,
    y: np.ndarray,
    w: np.ndarray,
    normal_priors: list[Any],
    variance_prior: tuple[float, float],
) -> Solution:
    names, spread = free_names(design)
    means, precisions = np.array(normal_priors, dtype=float).reshape(-1, 2).T
    if not design.plan.family.shifts:
        rows, y = _logged(rows), np.log(y)
    x, known = free_columns(design, rows)
    sigma = np.broadcast_to(design.encoder.known(rows).get("sigma", 1.0), rows.n)
    fit = least_squares(x, y - known, w / sigma**2, means, precisions, coupling(design) if precisions.any() else None)
    a, b = variance_prior[0] + (w.sum() - (precisions == 0).sum()) / 2, variance_prior[1] + fit.squares / 2

    log_evidence = w @ (rows.response.get("log_jacobian", 0.0) - np.log(sigma * math.sqrt(2 * math.pi)))
    log_evidence += np.log(precisions).sum() - np.log(np.abs(np.diag(fit.triangle))).sum()
    if spread is None:
        log_evidence -= fit.squares / 2
    elif a <= 0 or b <= 0:
        raise FitError(
            f"The posterior is improper: with an improper prior on {spread!r}, these rows cannot pin it down."
        )
    else:
        log_evidence += special.xlogy(*variance_prior) - special.gammaln(variance_prior[0])
        log_evidence += math.lgamma(a) - a * math.log(b)
    description = "normal"
    if spread is not None:
        description = "normal-inverse-gamma" if names else "inverse gamma"
    return LinearPosterior(design, names, fit, spread, a, b).solution(description, float(log_evidence))
