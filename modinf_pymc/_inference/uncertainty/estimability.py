"""Find the new rows whose distribution the data do not determine, as it differs between equally good estimates."""

from functools import singledispatch

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._inference.uncertainty.approximation import approximation
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import ModelFit

STEP = 1e-3  # natural units; the equally good estimates may lie on a curve, so only its tangent is followed
UNMOVED = 1e-4  # the change in a row's distribution over one natural unit, in its standard deviations, that is none


def _implied_sd(distribution: ResponseDistribution, rows: np.ndarray) -> np.ndarray:
    """Give each row's standard deviation where no formula does.

    In an exponential family the variance is d mean / d η, and the canonical parameter η is the slope of the log
    density in the response, up to a constant. A simulated variance stands in where that ratio is not positive.
    """
    means, simulated = distribution.mean(rows), distribution.variance(rows)[0]
    if distribution.discrete:
        low, width = np.floor(means.mean(axis=0)), 1.0
    else:
        width = STEP * np.sqrt(simulated)
        low = means.mean(axis=0) - width / 2
    canonical = (distribution.logpdf(low + width, rows) - distribution.logpdf(low, rows)) / width
    mean_change = np.subtract(*np.split(means, 2))
    canonical_change = np.subtract(*np.split(canonical, 2))
    implied = (mean_change**2).sum(axis=0) / (mean_change * canonical_change).sum(axis=0)
    return np.sqrt(np.where(np.isfinite(implied) & (implied > 0), implied, simulated))


def _moment_slopes(distribution: ResponseDistribution, rows: np.ndarray) -> list[np.ndarray]:
    mean_ahead, mean_behind = np.split(distribution.mean(rows), 2)
    if distribution.is_simulated("variance"):
        return [(mean_ahead - mean_behind) / _implied_sd(distribution, rows)]
    sd_ahead, sd_behind = np.split(np.sqrt(distribution.variance(rows)), 2)
    sd = (sd_ahead + sd_behind) / 2
    if distribution.discrete:
        return [(mean_ahead - mean_behind) / sd]
    return [(mean_ahead - mean_behind) / sd, np.sqrt(2) * (sd_ahead - sd_behind) / sd]


def standardised_slopes(distribution: ResponseDistribution, step: float) -> np.ndarray:
    """Give how each row's distribution changes in some directions, as rows by aspects by directions.

    The draws of `distribution` are a `step` ahead in each direction, and then as far behind. The aspects are the mean
    and the spread, in standard deviations, or twice the root of each label's probability. Their cross products are
    the Fisher information of a generalised linear model, and a fair guide to that of others.
    """
    rows = np.arange(distribution.n_rows)
    if distribution.labels is not None:
        roots = [np.exp(distribution.logpdf(np.full(len(rows), i), rows) / 2) for i in range(len(distribution.labels))]
        changes = [2 * np.subtract(*np.split(root, 2)) for root in roots]
    else:
        margins = [distribution.margin(i) for i in range(len(distribution.columns))] or [distribution]
        changes = [change for margin in margins for change in _moment_slopes(margin, rows)]
    return np.nan_to_num(np.transpose(changes, (2, 0, 1)), posinf=0.0, neginf=0.0) / (2 * step)


@singledispatch
def undetermined_rows(fit: ModelFit, bound: BoundModel, table: Table | None) -> np.ndarray | None:
    """Mark those rows, or give None if there are none, as under a proper posterior."""
    return None


@undetermined_rows.register
def _of_estimate(fit: Estimate, bound: BoundModel, table: Table | None) -> np.ndarray | None:
    if fit.status != "unidentified":
        return None
    near = approximation(fit, far_boundaries=False)
    steps = STEP * near.flat.T
    if not len(steps):
        return None
    distribution = bound.distribution(
        near.problem.constrain(near.u + np.vstack([steps, -steps])), table, response=False
    )
    if distribution.is_simulated("mean"):
        return np.ones(distribution.n_rows, bool)
    moved = np.abs(standardised_slopes(distribution, STEP)).max(axis=(1, 2)) > UNMOVED
    return moved if moved.any() else None
