"""Residuals. Quantile residuals are those of Dunn and Smyth (1996): standard normal under any true model."""

import numpy as np
import pandas as pd

from modinf_pymc._analysis.checks.normal_scores import (
    Tail,
    coded_response,
    ends_on_extremes,
    refuse_own_censoring,
    score_steps,
    within_sample,
)
from modinf_pymc._analysis.intervals.tables import status_notes
from modinf_pymc._calls import child_seed, choice, chosen_seed, quiet, warn
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._results.fit import Fit, ModelFit, weighted_fits
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc.errors import SpecError

KINDS = ("quantile", "pearson", "response")
LABEL_DRAWS = 500


def _predictive(fits: list[tuple[float, ModelFit]]) -> WeightedDistributions:
    for _, fit in fits:
        fit._bound.builder.require_values("a residual")
    if any(fit._bound.joint for _, fit in fits):
        raise SpecError("This model gives one joint density for all its rows, so a row has no residual of its own.")
    return WeightedDistributions(tuple((weight, fit._distribution(None)) for weight, fit in fits))


def _averaged_tails(predictive: WeightedDistributions) -> tuple[Tail, Tail]:
    if predictive.labels is None:
        return predictive.cdf, predictive.sf
    # The labels are matched by name, and come in the first model's order, as the codes of the response do.
    masses = predictive.thinned(LABEL_DRAWS).label_probabilities().to_numpy()
    codes = np.arange(masses.shape[1])

    def tail(counts: np.ufunc) -> Tail:
        return lambda x, rows: np.minimum((counts(codes, x[:, None]) * masses[rows]).sum(axis=1), 1.0)

    return tail(np.less_equal), tail(np.greater)


def residual_values(
    result: Fit, kind: str, seed: int, response: str | None = None
) -> tuple[np.ndarray, list[Diagnostic]]:
    """Give one residual for each training row, or for each column of a vector, and notes."""
    members = weighted_fits(result, "residuals", response)
    predictive, notes = _predictive(members), list(status_notes(result))
    fits = [fit for _, fit in members]
    bounds = [fit._bound for fit in fits]
    for bound in bounds:
        refuse_own_censoring(bound, "A residual")
    # Where some models take the response as numbers, all do.
    low, high = coded_response(next((own for own in bounds if own.labels is None), bounds[0]))
    if not predictive.columns:
        values, own = _of_numbers(predictive, low, high, kind, seed)
        if kind == "quantile" and any(map(ends_on_extremes, fits)):
            values = within_sample(values)
        return values, notes + own
    return np.array([_of_numbers(predictive.margin(i), y, None, kind, seed)[0] for i, y in enumerate(low.T)]).T, notes


def _of_numbers(
    predictive: WeightedDistributions, low: np.ndarray, high: np.ndarray | None, kind: str, seed: int
) -> tuple[np.ndarray, list[Diagnostic]]:
    notes: list[Diagnostic] = []
    if kind == "quantile":
        tails = _averaged_tails(predictive)
        steps = score_steps(*tails, low, high, discrete=predictive.discrete, has_atom=predictive.has_atom)
        return steps.at_random(np.random.default_rng(child_seed(seed, "residuals")).random(len(low))), notes
    if predictive.labels is not None:
        raise SpecError(f"A response of labels has no {kind} residuals. Use kind='quantile'.")
    values = low - predictive.mean()
    if kind == "pearson":
        values = values / np.sqrt(np.where(np.isinf(variance := predictive.variance()), np.nan, variance))
    if any(own.is_simulated("mean" if kind == "response" else "variance") for own in predictive.distributions):
        notes.append(diagnostic("simulated_moments"))
    if not np.isfinite(values).all():
        notes.append(diagnostic("no_moments", kind=kind))
    if high is not None:
        notes.append(diagnostic("censored_residual", kind=kind))
    return values if high is None else np.where(low == high, values, np.nan), notes


def residuals(
    result: Fit, *, kind: str = "quantile", response: str | None = None, seed: int | None = None
) -> pd.Series | pd.DataFrame:
    """Give a residual for each training row.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit. Each row is compared with its predictive distribution.
    kind : {"quantile", "pearson", "response"}
        The normal score of the row's place in that distribution, which is standard normal under a true model;
        its distance from the mean in standard deviations; or that distance itself.
    response : str, optional
        The observed variable, where a PyMC model has several.
    seed : int, optional
        A count or a censored row covers a range of scores, and is placed in it at random.

    Returns
    -------
    pandas.Series
        By the rows' labels. A vector response gets a DataFrame, with a residual for each of its columns.

    Examples
    --------
    >>> mi.residuals(mi.fit_ml(mi.Model("normal"), [1.0, 3.0])).round(6).tolist()
    [-1.0, 1.0]
    """
    with quiet():
        values, notes = residual_values(result, choice(kind, "kind", KINDS), chosen_seed(seed), response)
    warn(notes)
    bound = weighted_fits(result, "residuals", response)[0][1]._bound
    if bound.family.columns:
        return pd.DataFrame(values, index=bound.table.labels, columns=list(bound.family.columns))
    return pd.Series(values, index=bound.table.labels, name=f"{kind} residual")
