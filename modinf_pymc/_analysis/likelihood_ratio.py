"""The likelihood-ratio test of nested models."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from modinf_pymc._analysis import replicate
from modinf_pymc._analysis.nesting import nesting
from modinf_pymc._analysis.normal_scores import coded_response, recoded
from modinf_pymc._backend.bind import check_model
from modinf_pymc._backend.marginal.builder import integrated
from modinf_pymc._backend.marginal.targets import for_groups
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._calls import child_seed, choice, chosen_seed, public, whole
from modinf_pymc._inference.estimate import estimate
from modinf_pymc._inference.maximum.units import make_problem
from modinf_pymc._progress import Progress
from modinf_pymc._results.base import bound_of, draws_of, subject_of
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
from modinf_pymc._selection.data import assemble
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import FitError, SpecError

METHODS = ("auto", "chi2", "bootstrap")
TIE = 1e-5  # statistics this close are equal, as when both lie on the edge
ROWS_A_PARAMETER = 10  # with fewer, chi-squared is rough
_EDGE = (
    "The null lies on an edge of the alternative, or leaves one of its parameters without effect, so the statistic "
    "is not chi-squared and this p-value is wrong. Use method='bootstrap'."
)


def _fits(null: Any, alternative: Any, data: Any, missing: str) -> tuple[dict[str, Estimate], list[str]]:
    for model in (null, alternative):
        check_model(model)
    rows = assemble({"null": null, "alternative": alternative}, data, missing)
    for error in rows.failures.values():
        raise error
    bounds = integrated(rows.bounds["null"]), integrated(rows.bounds["alternative"])
    fits = {name: estimate(bound, ML) for name, bound in zip(("null", "alternative"), bounds, strict=True)}
    for name, fit in fits.items():
        if fit.status in ("unbounded", "not_converged"):
            raise FitError(f"The {name}'s status is {fit.status}, so there is no ratio. {' '.join(fit.notes)}")
    notes = [f"The {name} ({fit.status}): {note}" for name, fit in fits.items() for note in fit.notes]
    return fits, [*rows.notes, *notes]


def _lies_on_edge(null: Estimate, alternative: Estimate) -> tuple[bool, list[str]]:
    """Refuse models that are not nested."""
    if alternative.n_params <= null.n_params:
        raise SpecError(
            f"The null has {null.n_params} free parameters and the alternative {alternative.n_params}, so the null is "
            "not nested in it. Give the smaller model first, or for models of one size use compare."
        )
    if bound_of(null).joint or bound_of(alternative).joint:
        return False, ["These models have no density for single rows, so that they are nested could not be checked."]
    found = nesting(bound_of(null), bound_of(alternative))
    if not found.nested:
        raise SpecError(
            "The models are not nested: no values of the alternative's parameters give the null's distribution. "
            "Use compare."
        )
    return found.on_edge, []


def _maxima(problem: Problem, fit: Estimate, responses: list[replicate.Response]) -> np.ndarray:
    if problem.dim:
        return np.array([math.nan if own is None else own[1].value for own in replicate.refitted(problem, responses)])
    if bound_of(fit).design is not None:
        return np.array([problem.with_response(*own).bound.log_likelihood(draws_of(fit))[0] for own in responses])
    distribution = bound_of(fit).distribution(draws_of(fit))
    return np.array([distribution.logpdf(y, np.arange(len(y))).sum() for y, _ in responses])


def _simulated_statistics(null: Estimate, alternative: Estimate, replicates: int, seed: int) -> np.ndarray:
    """Fit both models to data that is drawn from the fitted null, and censored as the data was."""
    bounds = [bound_of(fit).builder.written_out(bound_of(fit)) for fit in (null, alternative)]
    inner, outer = (make_problem(bound, ML) for bound in bounds)
    distribution, rng = for_groups(bounds[0], "marginal").distribution(draws_of(null)), np.random.default_rng(seed)
    found: list[float] = []
    with Progress("Parametric bootstrap", replicates) as progress:
        for size in replicate.in_parts(replicates, len(coded_response(bounds[0])[0]) * len(outer.starts)):
            responses = [
                replicate.censored_like(bounds[0], y, rng) for y in replicate.simulate(distribution, size, rng)
            ]
            for_outer = [(recoded(low, *bounds), high) for low, high in responses]
            found.extend(2 * (_maxima(outer, alternative, for_outer) - _maxima(inner, null, responses)))
            progress.update(len(found))
    return np.maximum(found, 0.0)


def _bootstrap_p_value(statistic: float, simulated: np.ndarray) -> tuple[float, list[str]]:
    size, notes = int(np.isfinite(simulated).sum()), []
    if size < len(simulated) / 2:
        raise FitError(f"Only {size:,} of {len(simulated):,} simulated data sets could be fitted by both models.")
    if size < len(simulated):
        notes.append(f"{len(simulated) - size:,} of {len(simulated):,} simulated data sets failed, and are left out.")
    as_large = int((simulated >= statistic - TIE).sum())
    if not as_large:
        notes.append(f"No simulated statistic was as large, so the p-value is an upper bound: 1 in {size + 1:,}.")
    return (as_large + 1) / (size + 1), notes


def _chi_squared_notes(null: Estimate, alternative: Estimate, *, on_edge: bool) -> list[str]:
    if on_edge:
        return [_EDGE]
    if "boundary" in (null.status, alternative.status):
        return ["A fit lies at a boundary, where chi-squared may not hold. method='bootstrap' does not rest on it."]
    if alternative.n_obs < ROWS_A_PARAMETER * alternative.n_params:
        return [
            "With so few rows for each parameter, chi-squared may be rough. method='bootstrap' does not rest on it."
        ]
    return []


@public
def likelihood_ratio(
    null: Model | CustomModel,
    alternative: Model | CustomModel,
    data: Any,
    *,
    method: str = "auto",
    replicates: int = 500,
    missing: str = "error",
    seed: int | None = None,
) -> LikelihoodRatio:
    """Test a model against a larger one that holds it, both fitted by maximum likelihood to the same rows.

    Parameters
    ----------
    null, alternative : Model or CustomModel
        The two specs. That the first is a special case of the second is checked.
    data : sequence or table
        The observations.
    method : {"auto", "chi2", "bootstrap"}
        ``auto`` uses chi-squared, unless the null lies on an edge, as a Poisson does in a negative binomial, or a
        mixture in one with more components. It then uses the parametric bootstrap.
    replicates : int
        The number of data sets in the bootstrap.
    missing : {"error", "drop"}
        What to do with rows that have missing values. A row that one model cannot use is dropped for both.
    seed : int, optional
        Fixes the bootstrap.

    Returns
    -------
    LikelihoodRatio

    Examples
    --------
    >>> counts = [0, 0, 1, 0, 9, 2, 0, 14, 1, 0, 6, 0]
    >>> test = mi.likelihood_ratio(mi.Model("poisson"), mi.Model("negative_binomial"), counts, replicates=99, seed=1)
    >>> test.method, test.p_value
    ('bootstrap', 0.01)
    """
    method, seed = choice(method, "method", METHODS), chosen_seed(seed)
    replicates = whole(replicates, "replicates", 19)
    fits, notes = _fits(null, alternative, data, missing)
    inner, outer = fits["null"], fits["alternative"]
    on_edge, unchecked = _lies_on_edge(inner, outer)
    statistic, df = 2 * (outer.loglik - inner.loglik), outer.n_params - inner.n_params
    if statistic < -100 * TIE:
        notes.append("The alternative's fit is worse than the null's, so its search has missed the maximum.")
    statistic, simulated = max(statistic, 0.0), np.empty(0)
    if method == "bootstrap" or (method == "auto" and on_edge):
        simulated = _simulated_statistics(inner, outer, replicates, child_seed(seed, "null"))
        method, (p_value, remarks) = "bootstrap", _bootstrap_p_value(statistic, simulated)
    else:
        method, p_value = "chi2", stats.chi2.sf(statistic, df)
        remarks = _chi_squared_notes(inner, outer, on_edge=on_edge)
    rows = {name: (subject_of(fit), fit.loglik, fit.n_params, fit.status) for name, fit in fits.items()}
    origins = {name: bound_of(fit).provenance() for name, fit in fits.items()}
    return LikelihoodRatio(
        statistic=statistic,
        df=df,
        p_value=float(p_value),
        method=method,
        seed=seed,
        _notes=(*notes, *unchecked, *remarks),
        _table=pd.DataFrame.from_dict(rows, orient="index", columns=["model", "loglik", "n_params", "status"]),
        _simulated=simulated[np.isfinite(simulated)],
        _provenance={key: {name: own[key] for name, own in origins.items()} for key in ("spec", "fingerprint")},
    )
