"""Marginal posteriors of one or two parameters, by quadrature on SciPy's densities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import interpolate

from modinf_pymc._data.design import Design
from modinf_pymc._data.distinct import distinct_rows
from modinf_pymc._data.distribution import chunks
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._reference.likelihood import scipy_distribution

MAX_TERMS = 1e9  # densities that one call may evaluate
_ALONG, _ACROSS = np.linspace(-7, 7, 225), np.linspace(-6, 6, 49)  # nodes lie at sinh of these, in posterior sds
_TOLERANCE = 2e-3  # in probability: a fraction of what 4,000 draws can resolve


@dataclass(frozen=True)
class GridMarginal:
    """A distribution on a grid, with the methods of a frozen SciPy one that `verify` needs."""

    values: np.ndarray  # increasing
    masses: np.ndarray

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """Give P(X <= x)."""
        return np.interp(x, self.values, np.cumsum(self.masses) - self.masses / 2)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        """Give quantiles."""
        return np.interp(q, np.cumsum(self.masses) - self.masses / 2, self.values)

    def stats(self, moments: str = "mvk") -> tuple[float, float, float]:
        """Give the mean, the variance and the excess kurtosis."""
        mean = self.masses @ self.values
        variance = self.masses @ (self.values - mean) ** 2
        return mean, variance, self.masses @ ((self.values - mean) ** 2 / variance) ** 2 - 3

    def power(self, exponent: float) -> "GridMarginal":
        """Give the distribution of a power."""
        step = 1 if exponent > 0 else -1
        return GridMarginal((self.values**exponent)[::step], self.masses[::step])


def _distinct_rows(design: Design) -> Design:
    first, inverse = distinct_rows(design.table.columns.values(), len(design.table))
    return design.reweighted(np.bincount(first[inverse], design.rows.counts, design.rows.n))


def _log_posterior(design: Design, known: dict[str, np.ndarray]) -> np.ndarray:
    total = sum(prior.log_density(known, name) for name, prior in design.priors.items())
    known = known | {name: known[source] ** power for name, (source, power) in design.layout.derived.items()}
    values, every = np.column_stack([known[name] for name in design.names]), np.arange(design.rows.n)
    parts = [
        scipy_distribution(design, values[part], design.rows).observed(every) @ design.rows.counts
        for part in chunks(len(values), design.rows.n)
    ]
    return total + np.concatenate(parts)


def _marginal(log_density: Callable[[np.ndarray], np.ndarray], located: np.ndarray, axis: Scale) -> GridMarginal | None:
    """Integrate all but the first coordinate out, by the trapezoid rule in t, where a point is centre + L sinh(t).

    L L' is the covariance of the `located` draws. Give None unless a grid of half the density agrees.
    """
    centre = np.median(located, axis=0)
    factor = np.linalg.cholesky(np.atleast_2d(np.cov((located - centre).T)))
    along = np.linspace(-7, 7, 2049) if len(centre) == 1 else _ALONG
    grid = np.stack(np.meshgrid(*[along, _ACROSS][: len(centre)], indexing="ij"), axis=-1).reshape(
        len(along), -1, len(centre)
    )
    logs = log_density(centre + np.sinh(grid).reshape(-1, len(centre)) @ factor.T).reshape(grid.shape[:2])
    logs = np.where(np.isfinite(logs), logs, -np.inf) + np.log(np.cosh(grid)).sum(axis=-1)
    heights, fine = np.exp(logs - logs.max()), np.linspace(-7, 7, 8001)
    if not np.isfinite(logs.max()) or heights[[0, -1]].max() > 1e-6:
        return None
    masses = [np.maximum(interpolate.CubicSpline(along[::s], heights[::s, ::s].sum(axis=1))(fine), 0) for s in (1, 2)]
    dense, sparse = (mass / mass.sum() for mass in masses)
    if not np.abs(np.cumsum(dense - sparse)).max() < _TOLERANCE:
        return None
    kept = dense > 1e-18
    return GridMarginal(axis.inverse(centre[0] + factor[0, 0] * np.sinh(fine[kept])), dense[kept])


def marginals(design: Design, draws: np.ndarray) -> dict[str, GridMarginal] | str:
    """Give every parameter's marginal, or the reason why quadrature cannot. `draws` only place the grid."""
    layout, names = design.layout, list(design.layout.free)
    if (
        design.plan.components > 1
        or not design.plan.is_fixed_effects
        or layout.n_free > 2
        or design.plan.family.labelled
    ):
        return "there is no closed form, and quadrature takes at most two free parameters, without mixtures or groups"
    design = _distinct_rows(design)
    if design.rows.n * (2049 if len(names) == 1 else 2 * len(_ALONG) * len(_ACROSS)) > MAX_TERMS:
        return f"there is no closed form, and {design.rows.n:,} distinct rows are too many for quadrature"
    return _by_quadrature(design, names, draws)


def _by_quadrature(design: Design, names: list[str], draws: np.ndarray) -> dict[str, GridMarginal] | str:
    layout = design.layout
    ranges = Scale(*np.array([design.constant_bounds(name, design.priors[name]) for name in names]).T)
    located = ranges.forward(draws[:, list(layout.positions(names))])
    located = located[np.isfinite(located).all(axis=1)]
    found = {}
    for first, name in enumerate(names):

        def log_density(points: np.ndarray, first: int = first) -> np.ndarray:
            t = np.roll(points, first, axis=1)
            known = dict(zip(names, ranges.inverse(t).T, strict=True))
            return _log_posterior(design, known) + ranges.log_jacobian(t).sum(axis=1)

        try:
            marginal = _marginal(log_density, np.roll(located, -first, axis=1), ranges.take(np.array([first])))
        except np.linalg.LinAlgError:
            marginal = None
        if marginal is None:
            return f"there is no closed form, and quadrature for {name!r} did not settle"
        found[name] = marginal
    return found | {name: found[source].power(power) for name, (source, power) in layout.derived.items()}
