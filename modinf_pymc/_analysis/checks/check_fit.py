"""Ask whether a model could have made its data, by comparing statistics of the data with those of simulated data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from modinf_pymc._analysis.checks.advice import advice
from modinf_pymc._analysis.checks.covariates import covariates_of
from modinf_pymc._analysis.checks.sensitivity import MAX_PARAMETERS, prior_sensitivities, watched_names
from modinf_pymc._analysis.checks.serial import serial_statistics
from modinf_pymc._analysis.checks.simulators import Simulator, simulator_of
from modinf_pymc._analysis.checks.statistics import (
    MAX_PREDICTORS,
    SURVIVAL,
    Statistic,
    standard_statistics,
    users_statistics,
)
from modinf_pymc._analysis.intervals.tables import status_notes
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import child_seed, chosen_seed, public, whole
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._progress import Progress
from modinf_pymc._results.fit import Fit, ModelFit, weighted_fits
from modinf_pymc._results.report import Report
from modinf_pymc.errors import FitError, SpecError

LEVEL = 0.03  # the chance that a right model fails any check
FEWEST_REPLICATES = 100
SAME = 1e-7  # the relative spread of a statistic that the fit itself fixes


@dataclass(frozen=True)
class _Tests:
    """One item a statistic. The adjusted p-values allow for all of them together."""

    observed: np.ndarray
    too_high: np.ndarray
    simulated: np.ndarray  # replicates by statistics
    p_values: np.ndarray
    adjusted: np.ndarray


def _tests(pairs: np.ndarray, statistics: Sequence[Statistic]) -> _Tests:
    """Adjust by the smallest p-value of each simulated data set (Westfall and Young, 1993)."""
    observed = pairs[0].mean(axis=0)
    every = np.vstack([observed, observed + pairs[1] - pairs[0]])
    two_sided, centre = np.array([own.two_sided for own in statistics]), np.median(every, axis=0)
    every = np.where(np.abs(every - observed) <= SAME * np.abs(observed), observed, every)
    above, below = (stats.rankdata(sign * every, "max", axis=0) / len(every) for sign in (-1, 1))
    p_values = np.where(two_sided, np.minimum(2 * np.minimum(above, below), 1), above)
    by_normal = 2 * stats.norm.sf(np.abs(every - centre) / np.maximum(every.std(axis=0), SAME))
    p_values = np.where([own.is_normal for own in statistics], by_normal, p_values)
    # Many data sets share the smallest p-value that there can be, so distance from the others decides among them.
    distances = np.nan_to_num(np.abs(every - centre) / every.std(axis=0), posinf=0.0)
    strangeness = np.where(p_values <= (1 + two_sided) / len(every), distances, -p_values)
    least, most = np.array([own.harmless for own in statistics]).T
    strangeness[(every >= least) & (every <= most)] = -1
    adjusted = (strangeness.max(axis=1)[:, None] >= strangeness[0]).mean(axis=0)
    return _Tests(observed, observed > centre, pairs[1], p_values[0], adjusted)


def _detail(statistic: Statistic, tests: _Tests, i: int, bound: BoundModel) -> str:
    if tests.adjusted[i] <= LEVEL:
        return advice(statistic, bound, too_high=tests.too_high[i])
    least, most = statistic.harmless
    if tests.p_values[i] <= LEVEL and least <= tests.observed[i] <= most:
        return "its p-value is small because the fit pins it so closely. The departure is too slight to matter."
    return ""


def _table(tests: _Tests, statistics: Sequence[Statistic], bound: BoundModel) -> pd.DataFrame:
    lower, upper = np.quantile(tests.simulated, [0.025, 0.975], axis=0)
    failed = tests.adjusted <= LEVEL
    details = [_detail(own, tests, i, bound) for i, own in enumerate(statistics)]
    columns = {
        "verdict": np.where(failed, "fail", "pass"),
        "statistic": tests.observed,
        "lower": lower,
        "upper": upper,
        "p_value": tests.p_values,
        "p_adjusted": tests.adjusted,
        "detail": details,
    }
    return pd.DataFrame(columns, index=pd.Index([own.name for own in statistics], name="check"))


def _with_priors(table: pd.DataFrame, simulator: Simulator) -> tuple[pd.DataFrame, list[Diagnostic]]:
    bound = simulator.fit._bound
    found = prior_sensitivities(bound, simulator.draws)
    for own in found:
        row = {"verdict": "sensitive" if own.detail else "pass", "statistic": own.size, "detail": str(own.detail or "")}
        table.loc[f"prior on {own.prior}"] = pd.Series(row)
    notes = [own.detail for own in found if own.detail]
    if len(watched_names(bound)) > MAX_PARAMETERS:
        notes.append(diagnostic("priors_left_unchecked", limit=MAX_PARAMETERS))
    return table, notes


def _statistics(simulator: Simulator, given: Any, series: tuple[Any, Any]) -> list[Statistic]:
    found = standard_statistics(simulator.bound, simulator.distribution, simulator.n_estimated)
    if simulator.censors:
        found.insert(1, SURVIVAL)
    found += serial_statistics(simulator.bound, *series)
    own = users_statistics(given)
    if taken := {item.name for item in found} & {item.name for item in own}:
        raise SpecError(f"There is already a check named {min(taken)!r}. Give your statistic another name.")
    return found + own


def _simulated_pairs(
    simulators: Sequence[Simulator], sizes: Sequence[int], statistics: Sequence[Statistic]
) -> tuple[np.ndarray, list[Diagnostic]]:
    total, done, parts = sum(sizes), 0, []
    with Progress("Checking", total) as progress:
        for simulator, size in zip(simulators, sizes, strict=True):
            for count, part in simulator.pairs(size, statistics):
                parts.append(part)
                progress.update(done := done + count)
    pairs = np.concatenate(parts, axis=1)
    if undefined := [own.name for i, own in enumerate(statistics) if not np.isfinite(pairs[0, :, i]).all()]:
        raise FitError(f"The statistic {undefined[0]!r} is not a finite number for the data, so it cannot be checked.")
    pairs = pairs[:, np.isfinite(pairs[1]).all(axis=1)]
    if pairs.shape[1] < total / 2:
        raise FitError(f"Only {pairs.shape[1]} of {total} simulated data sets could be fitted and measured.")
    lost = total - pairs.shape[1]
    note = diagnostic("lost_simulations", count=lost, total=total)
    return pairs, [note] if lost > 0.01 * total else []


def _check(
    fits: Sequence[ModelFit], sizes: Sequence[int], statistics: Any, series: tuple[Any, Any], seed: int
) -> tuple[pd.DataFrame, list[Diagnostic], int]:
    """Check one response, with `sizes` data sets from each fit. Give the table, notes, and how many were used."""
    simulators = [simulator_of(fit, child_seed(seed, i)) for i, fit in enumerate(fits[: len(sizes)])]
    for simulator in simulators:  # all must give the same statistics
        simulator.censors = all(own.censors for own in simulators)
    # The checks of labels suit a model of numbers too, but not the other way round.
    first = next((own for own in simulators if own.bound.labels is not None), simulators[0])
    chosen = _statistics(first, statistics, series)
    pairs, notes = _simulated_pairs(simulators, sizes, chosen)
    table = _table(_tests(pairs, chosen), chosen, first.bound)
    if len(fits) == 1 and first.uses_priors and first.bound.names:
        table, sensitive = _with_priors(table, first)
        notes += sensitive
    if len(covariates_of(first.bound)) > MAX_PREDICTORS:
        notes.append(diagnostic("predictors_left_unchecked", limit=MAX_PREDICTORS))
    if first.distribution.columns:
        notes.append(diagnostic("columns_checked_apart"))
    return table, notes, pairs.shape[1]


@public
def check_fit(
    result: Fit,
    *,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    time: Any = None,
    by: Any = None,
    replicates: int = 500,
    seed: int | None = None,
) -> Report:
    """Ask whether the model could have made the data.

    It checks the distribution of the quantile residuals, dispersion, zeros, outliers, serial correlation, and patterns
    in mean and spread along each predictor, against data that the fit simulates. An estimate is fitted afresh to each
    such data set. For a posterior, the report also says which priors drive the result.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit.
    statistics : dict, optional
        Further checks, by name: functions that take the response as an array, and give one number.
    time, by : str or sequence, optional
        The columns, or the values, of the times to check for serial correlation along, and of what tells series apart.
        By default, any date among the predictors, or a number with a name such as ``time`` or ``year``.
    replicates : int
        The number of simulated data sets.
    seed : int, optional
        Fixes them.

    Returns
    -------
    Report
        One row a check, with the data's ``statistic``, the central 95% of the simulated ones from ``lower`` to
        ``upper``, its ``p_value``, and ``p_adjusted``, which allows for all checks together. A check fails where
        that is 0.03 or less, and its ``detail`` then says what to try.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("poisson"), [0, 0, 1, 0, 9, 2, 0, 14, 1, 0, 6, 0])
    >>> mi.check_fit(fit, seed=1).table.loc["dispersion", "verdict"]
    'fail'
    """
    fits, seed = sorted(weighted_fits(result, "check_fit"), key=lambda member: -member[0]), chosen_seed(seed)
    replicates = whole(replicates, "replicates", FEWEST_REPLICATES)
    sizes = [size for weight, _ in fits if (size := round(weight * replicates))]
    by_response = list(zip(*(fit._for_response(None) for _, fit in fits), strict=True))
    checked = [own for own in by_response if own[0]._bound.has_row_values] or by_response
    tables, found, counts = zip(*(_check(own, sizes, statistics, (time, by), seed) for own in checked), strict=True)
    if len(by_response) > 1:
        names = [own[0]._bound.response_name for own in checked]
        tables = tuple(table.add_prefix(f"{name}: ", axis=0) for name, table in zip(names, tables, strict=True))
    notes = [note for own in found for note in own]
    if unchecked := [own[0]._bound.response_name for own in by_response if own not in checked]:
        notes.append(diagnostic("responses_left_unchecked", names=unchecked))
    subject = fits[0][1]._subject() if len(fits) == 1 else f"an average of {len(fits)} models"
    return Report(
        kind="check_fit",
        seed=seed,
        _diagnostics=(*status_notes(result), *dict.fromkeys(notes)),
        _subject=f"Could this model have made the data? {subject}; {min(counts)} simulated data sets",
        _table=pd.concat(tables),
        _details=fits[0][1]._bound.provenance(),
    )
