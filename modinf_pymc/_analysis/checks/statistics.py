"""The statistics of a model check. Each is computed alike for the data and for data that the model has simulated."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from modinf_pymc._analysis.checks.covariates import Covariate, covariates_of
from modinf_pymc._analysis.checks.normal_scores import Steps, score_steps, tails_of, within_sample
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc.errors import SpecError

MAX_PREDICTORS = 50
BY_CHANCE = 0.05  # how often unrelated values explain more than a pattern must
BANDS = 6  # of the cumulative hazard, each with as many events
MAX_SCORE = 5.0  # one wild row must not pass for a pattern
FAR_PREDICTOR = 0.01  # the share of a predictor's values at each end that are pulled in


@dataclass(frozen=True, eq=False)
class Datasets:
    """Responses `y`, one data set a row, each with its own draw of the `distribution`.

    `high` holds the upper ends, where the data sets are censored.
    """

    y: np.ndarray
    distribution: ResponseDistribution
    uniforms: np.ndarray
    ends_on_extremes: bool = False
    high: np.ndarray | None = None

    @cached_property
    def margins(self) -> list["Datasets"]:
        """The data sets of each column of a vector response."""
        columns = range(len(self.distribution.columns))
        return [Datasets(self.y[..., i], self.distribution.margin(i), self.uniforms[..., i]) for i in columns]

    @cached_property
    def steps(self) -> Steps:
        """The range of each row's normal score."""
        own = self.distribution
        steps = score_steps(*tails_of(own), self.y, self.high, discrete=own.discrete, has_atom=own.has_atom)
        return Steps(within_sample(steps.low), within_sample(steps.high)) if self.ends_on_extremes else steps

    @cached_property
    def scores(self) -> np.ndarray:
        """The quantile residuals."""
        return self.steps.at_random(self.uniforms)

    @cached_property
    def locations(self) -> np.ndarray:
        """The same without the random part, which would only hide a pattern in the mean."""
        return np.clip(self.steps.expected, -MAX_SCORE, MAX_SCORE)


@dataclass(frozen=True)
class Statistic:
    """`compute` gives a value for each data set. Without `two_sided`, only a large one speaks against the model.

    No value in the `harmless` range fails. A fit can pin a statistic so closely that a trifle would stand out.
    """

    name: str
    topic: str
    compute: Callable[[Datasets], np.ndarray]
    two_sided: bool = False
    along: Covariate | None = None
    harmless: tuple[float, float] = (np.nan, np.nan)
    is_normal: bool = False  # whether its simulated values are nearly so, which gives their tails without noise


def _anderson_darling(sets: Datasets) -> np.ndarray:
    z, n = np.sort(sets.scores, axis=1), sets.y.shape[1]
    return -n - (special.log_ndtr(z) + special.log_ndtr(-z[:, ::-1])) @ (2 * np.arange(n) + 1) / n


def _events_by_hazard(sets: Datasets) -> np.ndarray:
    """Compare the events with those expected, in bands of each row's cumulative hazard (Akritas, 1988)."""
    hazards, seen = -special.log_ndtr(-sets.steps.low), sets.y == sets.high
    edges = np.nanquantile(np.where(seen, hazards, np.nan), np.arange(1, BANDS) / BANDS, axis=1)[..., None]
    ends = [0.0, *edges, np.inf]
    total = np.zeros(len(hazards))
    for low, high in itertools.pairwise(ends):
        expected = np.clip(hazards - low, 0, high - low).sum(axis=1)
        events = (seen & (hazards > low) & (hazards <= high)).sum(axis=1)
        total += (events - expected) ** 2 / np.maximum(events + expected, 1) * 2
    return total


SURVIVAL = Statistic("survival curve", "survival", _events_by_hazard)


def _pearson_dispersion(df: int, sets: Datasets) -> np.ndarray:
    rows = np.arange(sets.y.shape[1])
    squares, variance = (sets.y - sets.distribution.mean(rows)) ** 2, sets.distribution.variance(rows)
    return np.where(squares == 0, 0.0, squares / variance).sum(axis=1) / df


def _score_dispersion(df: int, sets: Datasets) -> np.ndarray:
    return (sets.scores**2).sum(axis=1) / df


def _explained(basis: Any, values: np.ndarray) -> np.ndarray:
    """Give the share of each row's variance that orthonormal columns explain: an R², which the spread leaves alone."""
    centred = values - values.mean(axis=1, keepdims=True)
    return np.nan_to_num(((centred @ basis) ** 2).sum(axis=1) / (centred**2).sum(axis=1)).round(12)


def _mean_pattern(basis: Any, sets: Datasets) -> np.ndarray:
    return _explained(basis, sets.locations)


def _label_pattern(labels: pd.Index, basis: Any, sets: Datasets) -> np.ndarray:
    """Pool the residuals of each label's indicator. A quantile residual hides a pattern in a label amid the others."""
    own, rows = sets.distribution, np.arange(sets.y.shape[1])
    explained, total = np.zeros((2, len(sets.y)))
    for code in labels.astype(float) if own.labels is None else range(len(own.labels)):
        residuals = (sets.y == code) - np.exp(own.logpdf(np.full(len(rows), code), rows))
        variance = residuals.var(axis=1)
        explained, total = explained + variance * _explained(basis, residuals), total + variance
    return np.nan_to_num(explained / total)


def _spread_pattern(basis: Any, sets: Datasets) -> np.ndarray:
    return _explained(basis, np.minimum(np.abs(sets.scores), MAX_SCORE))


def _polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """Give orthonormal polynomials of a predictor, without the constant. One with a long tail is ranked first."""
    pulled_in = np.clip(x, *np.quantile(x, [FAR_PREDICTOR, 1 - FAR_PREDICTOR], method="nearest"))
    x = pulled_in if abs(stats.skew(pulled_in)) < 2 else stats.rankdata(x)
    powers = np.vander((x - x.mean()) / x.std(), min(degree, len(np.unique(x)) - 1) + 1, increasing=True)
    return np.linalg.qr(powers)[0][:, 1:]


def _indicators(codes: np.ndarray) -> Any:
    return sparse.csr_array((np.bincount(codes)[codes] ** -0.5, (np.arange(len(codes)), codes)))


def _patterns(bound: BoundModel, *, with_spread: bool) -> list[Statistic]:
    found = []
    covariates = covariates_of(bound)
    checked = sorted(own.name for own in covariates)[:MAX_PREDICTORS]  # whatever the order of the terms
    for covariate in (own for own in covariates if own.name in checked):
        name, x, coded = covariate.name, covariate.values, covariate.is_category
        cubic, square = [_indicators(x)] * 2 if coded else (_polynomials(x, 3), _polynomials(x, 2))
        by_chance = stats.chi2.isf(BY_CHANCE, np.unique(x).size - 1 if coded else 1) / len(x)
        in_mean = partial(_mean_pattern, cubic)
        found.append(Statistic(f"mean along {name}", "mean", in_mean, along=covariate, harmless=(0, by_chance)))
        if bound.labels is not None and len(bound.labels) > 2:
            in_labels = partial(_label_pattern, bound.labels, cubic)
            found.append(
                Statistic(f"labels along {name}", "labels", in_labels, along=covariate, harmless=(0, by_chance))
            )
        if with_spread:
            found.append(Statistic(f"spread along {name}", "spread", partial(_spread_pattern, square), along=covariate))
    return found


def _of_column(statistic: Statistic, column: int, name: str) -> Statistic:
    return replace(
        statistic, name=f"{name}: {statistic.name}", compute=lambda sets: statistic.compute(sets.margins[column])
    )


def standard_statistics(bound: BoundModel, training: ResponseDistribution, n_params: int) -> list[Statistic]:
    """Choose the statistics that mean something for a model, whose `training` rows are given at one draw."""
    if columns := training.columns:
        each = [standard_statistics(bound, training.margin(i), n_params // len(columns)) for i in range(len(columns))]
        return [_of_column(own, i, name) for i, name in enumerate(columns) for own in each[i]]
    rows, df = np.arange(training.n_rows), max(training.n_rows - n_params, 1)
    found = [Statistic("distribution", "distribution", _anderson_darling)]
    low, high = (np.zeros(1), np.zeros(1)) if bound.labels is not None else training.support(rows)
    if bound.discrete and (high - low <= 1).all():  # a yes or no has no spread apart from its mean
        return found + _patterns(bound, with_spread=False)
    # Pearson's statistic is the customary one for counts. Elsewhere the moments may not even exist.
    by_pearson = bound.discrete and not training.is_simulated("variance")
    dispersion = _pearson_dispersion if by_pearson else _score_dispersion
    by_chance = (1 - 2 / np.sqrt(df), len(rows) / df + 2 / np.sqrt(df))
    found.append(Statistic("dispersion", "dispersion", partial(dispersion, df), two_sided=True, harmless=by_chance))
    if (bound.discrete or training.has_atom) and (low <= 0).any():
        found.append(Statistic("zeros", "zeros", lambda sets: (sets.y == 0).sum(axis=1), two_sided=True))
    found.append(Statistic("outliers", "outliers", lambda sets: np.abs(sets.steps.nearest).max(axis=1)))
    return found + _patterns(bound, with_spread=True)


def _users(name: str, function: Callable[[np.ndarray], float], sets: Datasets) -> np.ndarray:
    labels = sets.distribution.labels
    responses = sets.y if labels is None else labels.to_numpy()[sets.y.astype(int)]
    try:
        return np.array([float(function(y.copy())) for y in responses])
    except Exception as error:
        raise SpecError(
            f"The statistic {name!r} failed with {type(error).__name__}: {error}. "
            "It gets the response as an array, and must return one number."
        ) from error


def users_statistics(statistics: Any) -> list[Statistic]:
    """Check the `statistics` option."""
    if statistics is None:
        return []
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise SpecError(f"statistics must map names to functions, as in {{'max': np.max}}, not {statistics!r}.")
    pairs = ((str(name), function) for name, function in statistics.items())
    return [Statistic(name, "own", partial(_users, name, own), two_sided=True) for name, own in pairs]
