"""One linear predictor of one component, prepared for fitting."""

import numpy as np

from modinf_pymc._backend.whiten import EPS, factor, whiten
from modinf_pymc._data.design import Design
from modinf_pymc._families._base import deviation
from modinf_pymc._families._links import LINKS


class Whitened:
    """Splits a predictor's columns into those that are whitened, and those whose coefficient is fixed or bounded.

    `beliefs` gives each unbounded coefficient's prior centre and inverse spread, or zeros. `shift` is taken off the
    response and added to the intercept.
    """

    def __init__(
        self,
        design: Design,
        parameter: str,
        names: tuple[str, ...],
        beliefs: dict[str, tuple[float, float]],
        shift: float,
    ) -> None:
        matrix, layout = design.rows.arrays[f"matrix:{parameter}"], design.layout
        unbounded = np.array([name in beliefs for name in names], dtype=bool)
        self.names, self.raw_names = [n for n in names if n in beliefs], [n for n in names if n not in beliefs]
        self.raw = matrix[:, ~unbounded]
        self._fixed = np.array([layout.fixed.get(name, np.nan) for name in self.raw_names])
        self._target = design.working(parameter) - shift
        self._weights = design.counts
        self.lost, self.exact, self.resolution = 0, False, 0.0
        self.design = matrix[:, :0]
        self.collinear: list[str] = []
        if not self.names:
            return
        columns = matrix if unbounded.all() else matrix[:, unbounded]
        intercepts = [layout.free[name].kind == "intercept" for name in self.names]
        factored = factor(columns, design.weights, intercepts.index(True) if any(intercepts) else None)
        target = self._target - self.raw @ np.nan_to_num(self._fixed)
        noise, coefficients = factored.residual(target)
        sizes = np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns))
        self.resolution = (
            8
            * EPS
            * float(sizes @ np.abs(coefficients) + np.abs(target + shift).max() + np.abs(self._target - target).max())
        )
        self.exact = noise <= self.resolution
        self.scale = 1.0
        if LINKS[design.plan.predictors[parameter].link].has_units:
            given = [design.known.get(item.name) for item in design.plan.parameters if item.role == "scale"]
            own = deviation(target, design.weights, target.mean()) if self.exact else noise
            self.scale = own if not given or given[0] is None else float(np.mean(given[0]))
        self._centre, self._precision = np.array([beliefs[name] for name in self.names]).T
        self.design, self.basis, self.inverse = whiten(factored, self.scale, self._precision)
        self.origin = shift * np.array(intercepts, dtype=float)
        self.lost = factored.lost
        if self.lost:
            spreads = np.array([deviation(column, None, column.mean()) for column in columns.T])
            parts = np.abs(factored.basis[:, : self.lost]) * spreads[:, None]
            involved = (parts > 1e-7 * parts[~np.array(intercepts)].max(axis=0)).any(axis=1)
            self.collinear = [name for name, own in zip(self.names, involved, strict=True) if own]
        # A unit step moves some row's predictor by its own scale, or is as long as a prior that rules alone is wide.
        self.unit = 1 / np.maximum(np.abs(self.design).max(axis=0) / self.scale, self._weights.sum() ** -0.5)

    def start(
        self, weights: np.ndarray | None = None, *, trust: float = 1.0, flat: bool = False
    ) -> tuple[dict[str, float], np.ndarray]:
        """Fit the working response by least squares, with the priors `trust` times as tight.

        Give the coefficients and the fitted predictor without its offset. `flat` fits the mean alone.
        """
        w = self._weights if weights is None else weights
        target = np.full_like(w, np.average(self._target, weights=w)) if flat else self._target
        raw, bounded = np.nan_to_num(self._fixed), np.isnan(self._fixed)
        if bounded.any():
            both = np.hstack([self.raw[:, bounded], self.design]) * np.sqrt(w)[:, None]
            norms = np.maximum(np.linalg.norm(both, axis=0), 1e-300)
            raw[bounded] = (np.linalg.lstsq(both / norms, (target - self.raw @ raw) * np.sqrt(w))[0] / norms)[
                : bounded.sum()
            ]
        fitted, values = self.raw @ raw, dict(zip(self.raw_names, raw, strict=True))
        if not self.names:
            return values, fitted
        prior = (trust * self._precision)[:, None] * self.basis
        weighted = self.design.T * (w / self.scale**2)
        normal = weighted @ self.design + prior.T @ prior + 1e-12 * np.eye(len(prior))
        pull = weighted @ (target - fitted) + prior.T @ (trust * self._precision * (self._centre - self.origin))
        u = np.linalg.lstsq(normal, pull)[0]
        values |= zip(self.names, self.origin + self.basis @ u, strict=True)
        return values, fitted + self.design @ u + self.origin.sum()
