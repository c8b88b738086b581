"""Add rows to a result, under the priors and transforms that it already has."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import gaps_for
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._calls import chosen_seed, public
from modinf_pymc._data.table import Table, appended, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.approximate import approximate_posterior
from modinf_pymc._inference.methods.estimate import estimate
from modinf_pymc._inference.methods.exact import require_exact
from modinf_pymc._inference.methods.sample import check_draws, draw_posterior, faults_of
from modinf_pymc._inference.uncertainty.pareto import MAX_PARETO_K, resampled_chains, smoothed_weights
from modinf_pymc._results.estimate import Estimate, target_of
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.posterior import APPROXIMATIONS, Posterior
from modinf_pymc._selection.compare import compare_bound
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.data import assemble
from modinf_pymc._selection.options import CompareOptions
from modinf_pymc._spec.model import Model
from modinf_pymc.errors import SpecError

LEAST_EFFECTIVE_SHARE = 0.25


def _rows_of(bound: BoundModel) -> Table:
    table = bound.builder.stored_table(bound)
    if table.kind == "arrays" or not table.columns or bound.n_unscored:
        raise SpecError(
            f"The data of {bound.model!r} is no table, so rows cannot be added. Fit it again to all the data."
        )
    return table


def _new_rows(old: Table, bounds: list[BoundModel], data: Any, missing: str) -> tuple[Table, Diagnostics]:
    """Check the new rows by themselves, so that an error names them as the user knows them."""
    new = make_table(data, list(old.columns) if old.kind != "sequence" or hasattr(data, "columns") else None)
    if old.kind == "sequence" and len(new.columns) == 1:
        new = replace(new, columns=dict(zip(old.columns, new.columns.values(), strict=True)))
    new = make_table(new, list(old.columns))
    if not len(new):
        return old.take(slice(0)), ()
    new, notes = without_gaps(new, {k: v for own in bounds for k, v in gaps_for(own.model, new).items()}, missing)
    for bound in bounds:
        if isinstance(bound.model, Model) and len(new):
            bound.spec_design.encoded(new, response=True)
    return new, notes


def _extended(fit: ModelFit, data: Any, missing: str, *, priors: bool = True) -> BoundModel:
    old = _rows_of(fit._bound)
    new, notes = _new_rows(old, [fit._bound], data, missing)
    bound = fit._bound.builder.extended(appended(old, new), priors=priors)
    return replace(bound, notes=notes + bound.notes)


@singledispatch
def _updated(result: Any, data: Any, missing: str, seed: int) -> Any:
    raise SpecError(
        f"update takes an estimate, a closed form, a posterior or a comparison, not {type(result).__name__}."
    )


@_updated.register
def _of_estimate(fit: Estimate, data: Any, missing: str, seed: int) -> Estimate:
    method = "laplace" if fit._bound.builder.method == "laplace" else None
    bound = _extended(fit, data, missing, priors=fit.method != "ml")
    return estimate(integrated(bound, restricted=fit.reml, method=method), target_of(fit))


@_updated.register
def _of_closed_form(fit: ExactPosterior, data: Any, missing: str, seed: int) -> ExactPosterior:
    return require_exact(_extended(fit, data, missing))


def _log_ratios(old: BoundModel, new: BoundModel, draws: np.ndarray) -> np.ndarray:
    """Give the log of the new posterior over the old, up to a constant."""
    if old.in_code:  # its priors may have learnt from the data
        before, after = (own.log_likelihood(draws) + sum(own.builder.log_priors(draws).values()) for own in (old, new))
        return after - before
    if old.plan.serial:
        return new.log_likelihood(draws) - old.log_likelihood(draws)
    is_new = np.arange(len(new.table)) >= len(old.table)
    return new.reweighted(new.counts * is_new).log_likelihood(draws) if is_new.any() else np.zeros(len(draws))


def _reweighted(old: Posterior, bound: BoundModel, seed: int) -> Posterior | None:
    """Resample the old draws by the new rows' likelihood. Give None unless they then pass the checks of `sample`."""
    if old.status != "ok" or bound.names != old._bound.names or not bound.names:
        return None
    if bound.layout.computed or bound.builder.evidence_cautions():  # deterministics and potentials may read the rows
        return None
    weights, k = smoothed_weights(_log_ratios(old._bound, bound, old._draws))
    if k > MAX_PARETO_K or 1 / (weights**2).sum() < LEAST_EFFECTIVE_SHARE * len(weights):
        return None
    values = resampled_chains(old._values, weights)
    checks = check_draws(values)
    if faults_of(bound.names, values, checks, 0):
        return None
    notes = tuple(dict.fromkeys(bound.notes + old._diagnostics))
    changes: dict[str, Any] = {
        "_values": values,
        "_checks": checks,
        "_stats": {"diverging": np.zeros(values.shape[:2], bool)},
    }
    return replace(old, _bound=bound, pareto_k=k, corrected=True, seed=seed, _diagnostics=notes, **changes)


@_updated.register
def _of_posterior(fit: Posterior, data: Any, missing: str, seed: int) -> Posterior:
    bound, (chains, draws) = _extended(fit, data, missing), fit._values.shape[:2]
    if fit.sampler in APPROXIMATIONS:
        return approximate_posterior(bound, fit.sampler, draws, seed, correct=fit.corrected)
    options = Sampling(draws, chains=chains, sampler=fit.sampler)
    return _reweighted(fit, bound, seed) or draw_posterior(bound, options, seed)


@_updated.register
def _of_comparison(result: Comparison, data: Any, missing: str, seed: int) -> Comparison:
    # A fit that has priors comes last, and holds those that were in force.
    fits = {name: max(own.values(), key=lambda fit: bool(fit.priors)) for name, own in result._fits.items() if own}
    if not fits or result._settings is None:
        raise SpecError(
            "This comparison does not hold its rows, or the way in which they were split. Call compare on all the rows."
        )
    tables = [_rows_of(fit._bound) for fit in fits.values()]
    old = replace(tables[0], columns={name: column for own in tables for name, column in own.columns.items()})
    new, notes = _new_rows(old, [fit._bound for fit in fits.values()], data, missing)
    table = appended(old, new)
    shared = assemble(result._models, table, "error")
    kept = {
        name: fit._bound.builder.extended(make_table(table, list(own.columns)), priors=bool(fit.priors))
        for (name, fit), own in zip(fits.items(), tables, strict=True)
    }
    shared = replace(shared, bounds={**shared.bounds, **kept}, notes=notes)
    priors = result._model_priors if "evidence" in result.criteria else None
    options = CompareOptions.from_settings(result.criteria, result.refit, priors, result._settings)
    return compare_bound(result._models, shared, options, seed)


@public
def update(result: Any, new_data: Any, *, missing: str = "error", seed: int | None = None) -> Any:
    """Add rows to a result. Default priors and transforms stay as the old rows set them.

    A closed form and an estimate are computed again. A posterior's draws are reweighted by the new rows' likelihood
    where that leaves enough of them, and are otherwise drawn again.

    Parameters
    ----------
    result : Estimate, ExactPosterior, Posterior or Comparison
        It is not changed.
    new_data : sequence or table
        The further rows. They may have new groups and times, but no new level of a factor.
    missing : {"error", "drop"}
        What to do with new rows that have missing values.
    seed : int, optional
        Fixes any draws and splits.

    Returns
    -------
    Estimate, ExactPosterior, Posterior or Comparison
        The same kind of result, on all the rows.

    Examples
    --------
    >>> yesterday = mi.exact(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1, 1])
    >>> round(float(mi.update(yesterday, [1, 0, 1, 0, 1]).mean["p"]), 6)
    0.6
    """
    return _updated(result, new_data, missing, chosen_seed(seed))
