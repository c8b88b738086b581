"""The likelihood-ratio test of nested models."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from modinf_pymc._analysis.checks import replicate
from modinf_pymc._analysis.checks.nesting import nesting
from modinf_pymc._analysis.checks.normal_scores import coded_response, recoded
from modinf_pymc._analysis.degrees_of_freedom.small_sample import reference_of
from modinf_pymc._analysis.quantities import expressions
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._backend.latent.integral import PARTIAL
from modinf_pymc._backend.mixed.builder import integrated_by
from modinf_pymc._backend.mixed.targets import for_groups
from modinf_pymc._backend.problem import ML, Problem
from modinf_pymc._calls import child_seed, choice, chosen_seed, public, whole
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._inference.methods.estimate import estimate
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._progress import Progress
from modinf_pymc._results.base import Result, require
from modinf_pymc._results.estimate import Estimate, residual_df
from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
from modinf_pymc._selection.data import assemble
from modinf_pymc._spec.model import as_spec, is_pymc_model
from modinf_pymc.errors import DataError, FitError, SpecError

METHODS = ("auto", "chi2", "bootstrap")
TAKES = "likelihood_ratio takes two models and their data, or two results of fit_ml and no data"
TIE = 1e-5  # statistics this close are equal, as when both lie on the boundary
ROWS_A_PARAMETER = 10  # with fewer, chi-squared is rough
WORST_SIZE = 0.07  # the share of true nulls that a 5% test by chi-squared may reject


def _given_fits(null: Any, alternative: Any, data: Any) -> list[Estimate]:
    """Check two fits. One by REML is made again by ML, since restricted likelihoods cannot be compared."""
    for fit in (null, alternative):
        require(fit, Estimate, TAKES)
    if data is not None:
        raise SpecError(f"{TAKES}.")
    if any(fit.method != "ml" or fit.penalty or fit._bound.plan.sampling for fit in (null, alternative)):
        raise SpecError("A likelihood ratio needs two fits by maximum likelihood, without a penalty or a survey.")
    inner, outer = null._bound, alternative._bound
    shared = [name for name in inner.table.columns if name in outer.table.columns]
    pairs = [(inner.counts, outer.counts), (inner.response()[0], outer.response()[0])]
    pairs += [(inner.table.columns[name], outer.table.columns[name]) for name in shared]
    if not all(pd.Series(first).astype(object).equals(pd.Series(second).astype(object)) for first, second in pairs):
        raise DataError("The two fits are not of the same rows. Pass the two models and the data instead.")
    return [
        estimate(integrated_by(fit._bound, restricted=False), ML) if fit.reml else fit for fit in (null, alternative)
    ]


def _new_fits(null: Any, alternative: Any, data: Any, missing: str) -> tuple[list[Estimate], Sequence[Diagnostic]]:
    models = {"null": as_spec(null), "alternative": as_spec(alternative)}
    if data is None and not all(is_pymc_model(getattr(own, "build", None)) for own in models.values()):
        raise SpecError(f"{TAKES}.")
    rows = assemble(models, data, missing)
    for error in rows.failures.values():
        raise error
    return [estimate(rows.bounds[name], ML) for name in ("null", "alternative")], rows.notes


def _integrated_alike(null: Estimate, alternative: Estimate) -> Estimate:
    """Give the null any approximation that the alternative has, so that its error cancels in their ratio."""
    method = alternative.integration
    if method == PARTIAL and null.integration == "quadrature":
        return null
    if method not in ("laplace", PARTIAL) or null.integration in (None, "exact", method):
        return null
    return estimate(integrated_by(null._bound, method=method), ML)


def _fits(null: Any, alternative: Any, data: Any, missing: str) -> tuple[dict[str, Estimate], list[Diagnostic]]:
    if isinstance(null, Result) or isinstance(alternative, Result):
        (inner, outer), notes = _given_fits(null, alternative, data), list[Diagnostic]()
    else:
        (inner, outer), of_rows = _new_fits(null, alternative, data, missing)
        notes = list(of_rows)
    fits = {"null": _integrated_alike(inner, outer), "alternative": outer}
    for name, fit in fits.items():
        if fit.status in ("unbounded", "not_converged"):
            raise FitError(f"The {name}'s status is {fit.status}, so there is no ratio. {' '.join(fit.notes)}")
    return fits, [
        *notes,
        *(note.within(f"The {name} ({fit.status}): ") for name, fit in fits.items() for note in fit._diagnostics),
    ]


def _lies_on_boundary(null: Estimate, alternative: Estimate) -> tuple[bool, list[Diagnostic]]:
    """Refuse models that are not nested."""
    if alternative.n_params <= null.n_params:
        raise SpecError(
            f"The null has {null.n_params} free parameters and the alternative {alternative.n_params}, so the null is "
            "not nested in it. Give the smaller model first, or for models of one size use compare."
        )
    inner, outer = null._bound, alternative._bound
    if any(own.joint or own.hidden or not own.has_row_values for own in (inner, outer)):
        # A further latent variable has no variance under the null.
        is_larger = len(outer.hidden) + len(outer.layout.effects) > len(inner.hidden) + len(inner.layout.effects)
        return is_larger and _can_simulate(null, alternative), [diagnostic("nesting_unchecked")]
    found = nesting(null._bound, alternative._bound)
    if not found.nested:
        raise SpecError(
            "The models are not nested: no values of the alternative's parameters give the null's distribution. "
            "Use compare."
        )
    return found.on_boundary, []


def _maxima(problem: Problem, fit: Estimate, responses: list[replicate.Response]) -> np.ndarray:
    if problem.dim:
        return replicate.maxima(problem, responses)
    if (
        any(high is not None for _, high in responses)
        or fit.integration
        or fit._bound.hidden
        or fit._bound.family.columns
    ):
        return np.array([problem.with_response(*own).bound.log_likelihood(fit._draws)[0] for own in responses])
    distribution = problem.bound.distribution(fit._draws)
    return np.array([distribution.logpdf(y, np.arange(len(y))).sum() for y, _ in responses])


def _simulated_statistics(null: Estimate, alternative: Estimate, replicates: int, seed: int) -> np.ndarray:
    """Fit both models to data that is drawn from the fitted null, and censored as the data was."""
    bounds = [fit._bound.builder.written_out(fit._bound) for fit in (null, alternative)]
    inner, outer = (make_problem(bound, ML) for bound in bounds)
    distribution, rng = for_groups(bounds[0], "marginal").distribution(null._draws), np.random.default_rng(seed)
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


def _bootstrap_p_value(statistic: float, simulated: np.ndarray) -> tuple[float, list[Diagnostic]]:
    size, notes = int(np.isfinite(simulated).sum()), []
    if size < len(simulated) / 2:
        raise FitError(f"Only {size:,} of {len(simulated):,} simulated data sets could be fitted by both models.")
    if size < len(simulated):
        notes.append(diagnostic("failed_simulations", count=len(simulated) - size, total=len(simulated)))
    as_large = int((simulated >= statistic - TIE).sum())
    if not as_large:
        notes.append(diagnostic("p_value_bound", total=size + 1))
    return (as_large + 1) / (size + 1), notes


def _added_coefficients(null: Estimate, alternative: Estimate) -> list[str]:
    """Name the alternative's further coefficients, where the two models differ in nothing else."""
    inner, outer = null._bound, alternative._bound
    if not outer.plan.predictors or inner.family.name != outer.family.name:
        return []
    main = outer.family.predicted
    inner_rest, outer_rest = (
        {name for name, item in own.layout.free.items() if item.parameter != main or item.kind == "sd"}
        for own in (inner, outer)
    )
    added = [name for name in outer.layout.free if name not in inner.layout.free and name not in outer_rest]
    return added if inner_rest == outer_rest else []


def _f_reference(null: Estimate, alternative: Estimate, df: int) -> tuple[float, float] | None:
    """Give the units and the denominator's df of an F test, where that is exact or chi-squared would be far off."""
    if residual_df(null) and residual_df(alternative):
        return alternative.n_obs, residual_df(alternative)
    if not (added := _added_coefficients(null, alternative)):
        return None
    quantity = expressions.parameters(alternative._bound, added, [(name,) for name in added])
    reference = reference_of(LocalQuantity(alternative, quantity, far_boundaries=False))
    spare = float(reference.df.min())
    found = float(reference.inflation[reference.df.argmin()]) * spare, spare
    return found if math.isfinite(spare) and _f_test(stats.chi2.ppf(0.95, df), df, *found) > WORST_SIZE else None


def _f_test(statistic: float, df: int, units: float, spare: float) -> float:
    """In a normal linear model, the statistic is n log(1 + df F / spare)."""
    return float(stats.f.sf(np.expm1(statistic / units) * spare / df, df, spare))


def coefficient_test(null: Estimate, alternative: Estimate) -> tuple[float, int, float, float]:
    """Test further coefficients. Give the statistic, its df, those of any F's denominator, and the p-value."""
    null = _integrated_alike(null, alternative)
    statistic, df = max(2 * (alternative.loglik - null.loglik), 0.0), alternative.n_params - null.n_params
    if df > 0 and (reference := _f_reference(null, alternative, df)):
        return statistic, df, reference[1], _f_test(statistic, df, *reference)
    return statistic, df, math.inf, float(stats.chi2.sf(statistic, df))


def _can_simulate(null: Estimate, alternative: Estimate) -> bool:
    return null._bound.builder.can_draw and not (null._bound.joint or alternative._bound.joint)


def _has_few_rows(null: Estimate, alternative: Estimate) -> bool:
    return _can_simulate(null, alternative) and alternative.n_obs < ROWS_A_PARAMETER * alternative.n_params


@public
def likelihood_ratio(
    null: Any,
    alternative: Any,
    data: Any = None,
    *,
    method: str = "auto",
    replicates: int = 500,
    missing: str = "error",
    seed: int | None = None,
) -> LikelihoodRatio:
    """Test a model against a larger one that holds it, both fitted by maximum likelihood to the same rows.

    Parameters
    ----------
    null, alternative : Model, pymc.Model, CustomModel or Estimate
        The two specs, or their fits by `fit_ml`. That the first is a special case of the second is checked.
    data : sequence or table
        The observations, for two specs.
    method : {"auto", "chi2", "bootstrap"}
        ``auto`` uses the exact F test between normal linear models, and its like for coefficients that rest on few
        rows or groups. It uses the parametric bootstrap where the null lies on the boundary, as a Poisson does in a
        negative binomial, or where there are under 10 rows for each parameter. Otherwise it uses chi-squared.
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
    on_boundary, unchecked = _lies_on_boundary(inner, outer)
    statistic, df = 2 * (outer.loglik - inner.loglik), outer.n_params - inner.n_params
    if statistic < -100 * TIE:
        notes.append(diagnostic("worse_than_null"))
    statistic, simulated = max(statistic, 0.0), np.empty(0)
    reference = _f_reference(inner, outer, df) if method == "auto" and not on_boundary else None
    if reference is not None:
        method, p_value, remarks = "F", _f_test(statistic, df, *reference), list[Diagnostic]()
    elif method == "bootstrap" or (method == "auto" and (on_boundary or _has_few_rows(inner, outer))):
        simulated = _simulated_statistics(inner, outer, replicates, child_seed(seed, "null"))
        method, (p_value, remarks) = "bootstrap", _bootstrap_p_value(statistic, simulated)
    else:
        method, p_value, remarks = "chi2", stats.chi2.sf(statistic, df), [diagnostic("null_on_boundary")] * on_boundary
    rows = {name: (fit._subject(), fit.loglik, fit.n_params, fit.status) for name, fit in fits.items()}
    origins = {name: fit._bound.provenance() for name, fit in fits.items()}
    return LikelihoodRatio(
        statistic=statistic,
        df=df,
        p_value=float(p_value),
        method=method,
        seed=seed,
        _diagnostics=(*notes, *unchecked, *remarks),
        _table=pd.DataFrame.from_dict(rows, orient="index", columns=["model", "loglik", "n_params", "status"]),
        _simulated=simulated[np.isfinite(simulated)],
        _provenance={key: {name: own[key] for name, own in origins.items()} for key in ("spec", "fingerprint")},
    )
