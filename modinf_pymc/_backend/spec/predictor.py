"""One linear predictor of one component, prepared for fitting."""

import numpy as np

from modinf_pymc._backend.spec.qr import EPS, Factored, factor, whiten
from modinf_pymc._data.design import Design
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._summaries import deviation

type NormalPriors = dict[str, tuple[float, float]]  # each unbounded number's rough prior centre and inverse spread

SLIGHT = 1e-6  # the relative weight of a row that counts for little
INVOLVED = 1e-7  # the share of a collinear direction from which a column counts as part of it


class LinearPredictor:
    """Splits a predictor's columns into those that are whitened, and the raw ones of fixed or bounded coefficients.

    The whitened coefficients are `origin` + `basis` @ z, and add `matrix` @ z to the predictor. `shift` is taken
    off the response and added to the intercept. Rows count alike in the whitening, or by their `curvature`.
    """

    def __init__(
        self,
        design: Design,
        parameter: str,
        names: tuple[str, ...],
        normal_priors: NormalPriors,
        shift: float,
        curvature: np.ndarray | None,
    ) -> None:
        self._design, self._parameter, self._shift = design, parameter, shift
        matrix = design.rows.get("matrix", parameter)
        unbounded = np.array([name in normal_priors for name in names], dtype=bool)
        self.names = [name for name in names if name in normal_priors]
        self.raw_names = [name for name in names if name not in normal_priors]
        self.raw, self.matrix = matrix[:, ~unbounded], matrix[:, :0]
        self._fixed = np.array([design.layout.fixed.get(name, np.nan) for name in self.raw_names])
        self._target, self._weights = design.guesses.working(parameter) - shift, design.rows.counts
        self._curve = design.guesses.curves.get(parameter)
        self._target = self._target - (self._curve.fitted() if self._curve else 0.0)
        self.scale = 1.0  # the predictor's own
        self.means: dict[str, float] = {}  # of the columns, where they are centred because cuts take up their level
        self.lost = 0  # the directions that change no row
        self.collinear: list[str] = []
        self.resolution = 0.0  # the smallest residual that rounding can show
        self.exact = False  # whether the residuals are below that
        if self.names:
            columns = matrix if unbounded.all() else matrix[:, unbounded]
            if any(item.support == "ordered" for item in design.layout.free.values()):
                columns = self._centred(columns, curvature)
            self._whiten(columns, normal_priors, curvature)
        if self._curve:
            self.scale, self.resolution = self._curve.scale, self._curve.resolution
            self.exact = self._curve.noise <= self.resolution

    def _centred(self, columns: np.ndarray, curvature: np.ndarray | None) -> np.ndarray:
        weights = self._weights if curvature is None else np.maximum(self._weights * curvature, 1e-300)
        means = np.where(np.ptp(columns, axis=0) > 0, weights @ columns / weights.sum(), columns[0])
        self.means = dict(zip(self.names, means, strict=True))
        return columns - means

    def _whiten(self, columns: np.ndarray, normal_priors: NormalPriors, curvature: np.ndarray | None) -> None:
        intercepts = np.array([self._design.layout.free[name].kind == "intercept" for name in self.names])
        intercept = int(intercepts.argmax()) if intercepts.any() else None
        factored = factor(columns, self._design.weights, intercept)
        self.scale = self._noise_scale(columns, factored)
        self._centre, self._precision = np.array([normal_priors[name] for name in self.names]).T
        self.origin, self.lost = self._shift * intercepts, factored.lost
        if self.lost:
            spreads = np.array([deviation(column, None, column.mean()) for column in columns.T])
            parts = np.abs(factored.basis[:, : self.lost]) * spreads[:, None]
            involved = (parts > INVOLVED * parts[~intercepts].max(axis=0)).any(axis=1)
            self.collinear = [name for name, own in zip(self.names, involved, strict=True) if own]
        if curvature is None:
            self.matrix, self.basis, self.inverse = whiten(factored, self.scale, self._precision)
            informative = self.matrix
        else:
            informative = self._whiten_by_curvature(columns, intercept, np.maximum(self._weights * curvature, 1e-300))
        # A unit step moves some row's predictor by its own scale, or is as long as a prior that rules alone is wide.
        largest = np.maximum(informative.max(axis=0, initial=0), -informative.min(axis=0, initial=0))
        self.unit = 1 / np.maximum(largest / self.scale, self._weights.sum() ** -0.5)
        self._stretch(np.sqrt(self._weights.sum()))

    def _stretch(self, factor: float) -> None:
        """Give the coordinates the curvature that a log scale has, about 1 a row. That halves L-BFGS's steps."""
        self.matrix *= factor
        self.basis, self.inverse, self.unit = self.basis * factor, self.inverse / factor, self.unit / factor

    def _whiten_by_curvature(self, columns: np.ndarray, intercept: int | None, weights: np.ndarray) -> np.ndarray:
        """Whiten, and give the rows of the new matrix that still have any leverage."""
        matrix, self.basis, self.inverse = whiten(factor(columns, weights, intercept), self.scale, self._precision)
        # The factorisation has no digits to spare for a row of almost no weight.
        self.matrix = np.where((weights > SLIGHT * weights.max())[:, None], matrix, columns @ self.basis)
        return self.matrix[weights * ((self.matrix / self.scale) ** 2).sum(axis=1) > SLIGHT**2]

    def _noise_scale(self, columns: np.ndarray, factored: Factored) -> float:
        """Fit the working response, note whether that fit is exact, and give the predictor's own scale."""
        design, known = self._design, self.raw @ np.nan_to_num(self._fixed)
        if curve := design.guesses.curve_with(self._parameter):
            return curve.reaches[self._parameter]
        target = self._target - known
        noise, coefficients = factored.residual(target)
        sizes = np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns))
        summands = sizes @ np.abs(coefficients) + np.abs(target + self._shift).max() + np.abs(known).max()
        self.resolution = 8 * EPS * float(summands)
        self.exact = noise <= self.resolution
        if not LINKS[design.plan.predictors[self._parameter].link].has_units:
            return 1.0
        for item in design.plan.parameters:
            if item.role == "scale" and item.entry is None and item.name in design.guesses.known:
                return float(np.mean(design.guesses.known[item.name]))
        return deviation(target, design.weights, target.mean()) if self.exact else noise

    def start(
        self, weights: np.ndarray | None = None, *, trust: float = 1.0, flat: bool = False, rank: int = 0
    ) -> tuple[dict[str, float], np.ndarray]:
        """Fit the working response by least squares, with the priors `trust` times as tight.

        Give the coefficients and the fitted predictor without its offset. `flat` fits the mean alone. A curve has
        its best values, or those of this `rank`.
        """
        w = self._weights if weights is None else weights
        target = np.full_like(w, np.average(self._target, weights=w)) if flat else self._target
        raw, bounded = np.nan_to_num(self._fixed), np.isnan(self._fixed)
        if bounded.any():
            both = np.hstack([self.raw[:, bounded], self.matrix]) * np.sqrt(w)[:, None]
            norms = np.maximum(np.linalg.norm(both, axis=0), 1e-300)
            solution = np.linalg.lstsq(both / norms, (target - self.raw @ raw) * np.sqrt(w))[0] / norms
            raw[bounded] = solution[: bounded.sum()]
        fitted, values = self.raw @ raw, dict(zip(self.raw_names, raw, strict=True))
        if self._curve:
            fitted = fitted + self._curve.fitted(rank)
            values |= {name: x for name, x in self._curve.values(rank).items() if name in self._design.layout.free}
        if not self.names:
            return values, fitted
        prior = (trust * self._precision)[:, None] * self.basis
        weighted = self.matrix.T if weights is None and self._design.weights is None else self.matrix.T * w
        ridge = 1e-12 * self._weights.sum() * np.eye(len(prior))
        normal = weighted @ self.matrix / self.scale**2 + prior.T @ prior + ridge
        pull = weighted @ (target - self.raw @ raw) / self.scale**2
        pull += prior.T @ (trust * self._precision * (self._centre - self.origin))
        u = np.linalg.solve(normal, pull)
        values |= zip(self.names, self.origin + self.basis @ u, strict=True)
        level = self.origin.sum() + sum(mean * values[name] for name, mean in self.means.items())
        return values, fitted + self.matrix @ u + level
