"""Prior, plug-in, posterior and exact predictive distributions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from modinf_pymc._backend.bind import bind_for_prior
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.targets import GROUPS, for_groups, without_past
from modinf_pymc._calls import child_seed, choice, chosen_seed, public
from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._data.table import Table, gaps, make_table, show, without_gaps
from modinf_pymc._diagnostics import Diagnostic, Diagnostics, diagnostic, listed
from modinf_pymc._inference.uncertainty.draws import fitted_distribution, uncertain_distribution
from modinf_pymc._inference.uncertainty.estimability import undetermined_rows
from modinf_pymc._results.fit import Fit, ModelFit, weighted_fits
from modinf_pymc._results.predictive import Predictive
from modinf_pymc._results.weighted import WeightedDistributions
from modinf_pymc._spec.model import as_spec
from modinf_pymc._spec.model_space import is_model, model_space, prior_probabilities
from modinf_pymc.errors import FitError, SpecError

PRIOR_DRAWS = 20_000


def check_uncertainty(uncertainty: Any) -> None:
    """Refuse what is no value of that option."""
    if not isinstance(uncertainty, bool | np.bool_ | None):
        raise SpecError(f"uncertainty must be True or False, or left out, not {uncertainty!r}.")


def _shared_rows(bounds: list[BoundModel], data: Any, missing: str) -> tuple[Table, Diagnostics]:
    """Apply `missing` once for all models. A formula needs its columns; PyMC code, or groups, may do without some."""
    needed = list(dict.fromkeys(name for bound in bounds for name in bound.formula_columns))
    only_needed = needed and not any(
        bound.code_columns or bound.plan.has_groups or bound.plan.serial for bound in bounds
    )
    whole = make_table(data, needed if only_needed else None)
    plans = [bound.plan for bound in bounds]
    needed = [name for name in needed if name in whole.columns]  # each model says which it cannot do without
    strict = [
        name for name in needed if any(name in set(plan.predictor_columns) - set(plan.bound_columns) for plan in plans)
    ]
    return without_gaps(whole, gaps(make_table(whole, strict)) if strict else {}, missing)


def new_rows(bounds: list[BoundModel], data: Any, missing: str) -> tuple[list[Table | None], Diagnostics]:
    """Give each model the same rows to predict, with notes."""
    notes: Diagnostics = ()
    if data is not None and len(bounds) > 1:
        data, notes = _shared_rows(bounds, data, missing)
    tables = []
    for bound in bounds:
        table, own = bound.new_table(data, missing)
        tables.append(table)
        notes += own
    if any(table is not None for table in tables):
        tables = [bound.table if table is None else table for table, bound in zip(tables, bounds, strict=True)]
    return tables, tuple(dict.fromkeys(notes))


def _out_of_range(bound: BoundModel, distribution: ResponseDistribution, table: Table | None) -> Diagnostics:
    """Name the rows for which a link has left its parameter's range, or truncation leaves no values."""
    if not (bound.plan.link_bounds or bound.plan.options["truncate"]) or table is None:
        return ()
    parts = chunks(distribution.n_rows, distribution.n_draws)
    needs = np.all if distribution.weights is None else np.any  # weighted draws that are out of range are left out
    invalid = np.concatenate([~needs(distribution.valid(part), axis=0) for part in parts])
    if not invalid.any():
        return ()
    rows, names = [show(label) for label in table.labels[invalid]], " or ".join(bound.plan.link_bounds)
    under = " under some draws" if distribution.n_draws > 1 else ""
    if not names:
        return (diagnostic("empty_truncation", rows=rows, under=under),)
    return (diagnostic("outside_range", names=names, under=under, rows=rows),)


type Member = tuple[
    float, ModelFit, BoundModel, Table | None
]  # a fit's weight, and the model and rows that it predicts


def _with_uncertainty(members: list[Member], seed: int) -> WeightedDistributions:
    """Allow for the uncertainty of each estimate. If one found no maximum, no row's distribution is known."""
    found = tuple(
        (weight, uncertain_distribution(fit, bound, table, seed).simulated()) for weight, fit, bound, table in members
    )
    return WeightedDistributions(found, np.ones(found[0][1].n_rows, bool) if _without_maximum(members) else None)


def _without_maximum(members: list[Member]) -> list[str]:
    return sorted({fit.status for _, fit, _, _ in members if not fit._knows_its_uncertainty})


def predicted_rows(members: list[Member], seed: int, *, uncertainty: bool | None = None) -> WeightedDistributions:
    """Give the distribution of the members' rows. `uncertainty` is as for `predict`."""
    if uncertainty and (statuses := _without_maximum(members)):
        raise FitError(f"An estimate whose status is {statuses[0]} has no measure of its uncertainty.")
    marks = [marked for _, fit, bound, table in members if (marked := undetermined_rows(fit, bound, table)) is not None]
    unknown = np.any(marks, axis=0) if marks else None
    if uncertainty:
        return replace(_with_uncertainty(members, seed), unknown=unknown)
    fitted = [
        (weight, fitted_distribution(fit, bound, table, seed).simulated()) for weight, fit, bound, table in members
    ]
    is_narrow = uncertainty is None and any(fit._is_plug_in for _, fit, _, _ in members)
    # A fixed seed makes an estimate's intervals the same every time.
    return WeightedDistributions(tuple(fitted), unknown, partial(_with_uncertainty, members, 0) if is_narrow else None)


def _row_notes(members: list[Member], predicted: WeightedDistributions) -> Diagnostics:
    """Give the cause of every NaN."""
    notes: list[Diagnostic] = []
    for (_, _, bound, table), distribution in zip(members, predicted.distributions, strict=True):
        notes += _out_of_range(bound, distribution, table)
    if predicted.unknown is not None:
        table = members[0][3]
        rows = [] if table is None else [show(label) for label in table.labels[predicted.unknown]]
        fits = [fit for _, fit, _, _ in members if fit.status == "unidentified"]
        names = list(dict.fromkeys(name for fit in fits for name in fit._index()[np.isnan(fit._moments()[1])]))
        notes.append(
            diagnostic(
                "undetermined_rows", rows=rows, parameters=names, places=f" in row {listed(rows)}" if rows else ""
            )
        )
    if predicted.widen is not None and _without_maximum(members):
        notes.append(diagnostic("unknown_uncertainty"))
    return tuple(dict.fromkeys(notes))


@public
def predict(
    result: Fit,
    new_data: Any = None,
    *,
    uncertainty: bool | None = None,
    groups: str = "conditional",
    response: str | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Predictive:
    """Give the distribution of new observations.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior, or the result of `average`
        An estimate gives its fitted distribution. The others average over the parameters.
    new_data : table, optional
        The rows to predict, with the columns that the formulas read. By default, the training rows.
    uncertainty : bool, optional
        What allows for the uncertainty of an estimate's parameters and group effects: by default the intervals, with
        True everything, and with False nothing. A posterior's predictive always does.
    groups : {"conditional", "marginal", "zero"}
        For group effects: use each known group's own, average over new groups, or leave them out. The last two need
        no column of groups. They also forget the past of an autoregression, and ``marginal`` draws a PyMC model's
        latent variables afresh.
    response : str, optional
        The observed variable to predict, where a PyMC model has several.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Fixes ``.draws()``, and the effects of new groups.

    Returns
    -------
    Predictive

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("normal", "y ~ x"), {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
    >>> mi.predict(fit, {"x": [10]}).summary().round(2)
       mean  2.5%  97.5%
    0   9.4 -0.21  19.01
    """
    fits = weighted_fits(result, "predict", response)
    check_uncertainty(uncertainty)
    seed, groups = chosen_seed(seed), choice(groups, "groups", GROUPS)
    bounds = [for_groups(fit._bound, groups) for _, fit in fits]
    tables, notes = new_rows(bounds, new_data, missing)
    members = [(weight, fit, bound, table) for (weight, fit), bound, table in zip(fits, bounds, tables, strict=True)]
    predicted = predicted_rows(members, child_seed(seed, "groups"), uncertainty=uncertainty)
    notes += _row_notes(members, predicted)
    doubts = sorted({fit.status for _, fit in fits} - {"ok"})
    if doubts:
        notes += (diagnostic("predicted_from_status", status=" and ".join(doubts)),)
    return Predictive(
        kind="estimated" if uncertainty and result._predictive_kind == "plug-in" else result._predictive_kind,
        seed=seed,
        _weighted=predicted,
        _table=tables[0],
        _bound=bounds[0],
        _diagnostics=notes + result._remarks(),
    )


def prior_distribution(bound: BoundModel, table: Table | None, seed: int) -> ResponseDistribution:
    """Give the distribution of rows under the prior."""
    bound.require_proper("The prior predictive distribution")
    bound = without_past(bound.builder.treating_latent(bound, "prior"))
    if solution := bound.builder.closed_form(prior=True):
        return solution.distribution(bound.spec_design.encoded(table, response=False))
    size = int(np.clip(2e7 // max(len(bound.names), 1), 1000, PRIOR_DRAWS))
    values = bound.prior_draws(size, np.random.default_rng(child_seed(seed, "prior")))
    # Rows with one joint density are refused a prediction, which must condition on the data. The prior's need not.
    distribution = bound.distribution(values, table, response=bound.joint, seed=child_seed(seed, "groups"))
    scalar = distribution.margin(0) if distribution.columns else distribution
    if bound.labels is None and (invalid := np.isnan(scalar.cdf(np.ones(1), np.zeros(1, int))).mean()) > 0.001:
        raise SpecError(
            f"{invalid:.1%} of the prior draws are no valid parameters of the family. Narrow the priors, "
            "or use the default link."
        )
    return distribution


@public
def prior_predictive(
    model: Any,
    data: Any = None,
    *,
    model_priors: Mapping[str, float] | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Predictive:
    """Give the distribution of an observation before any is seen.

    It is exact for conjugate models, and otherwise an average over 20,000 draws from the prior.

    Parameters
    ----------
    model : Model, pymc.Model, CustomModel, or dict of them by name
        The spec. Several are averaged by their prior probabilities.
    data : sequence or table, optional
        The rows to predict. Default priors need the response too, because they are scaled to it.
    model_priors : dict, optional
        The prior probability of each model, by name. By default they are equal.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Fixes the draws.

    Returns
    -------
    Predictive

    Examples
    --------
    >>> models = {"fair": mi.Model("bernoulli", fixed={"p": 0.5})}
    >>> models["low"] = mi.Model("bernoulli", priors={"p": "Beta(1, 3)"})
    >>> round(mi.prior_predictive(models).prob(1), 6)
    0.375
    """
    seed = chosen_seed(seed)
    models = {"model": as_spec(model)} if is_model(model) else model_space(model)
    weights = prior_probabilities(list(models), model_priors)
    bounds = [bind_for_prior(item, data, missing) for item in models.values()]
    kinds = {(bound.discrete, bound.has_atom) for bound in bounds}
    if len(kinds) > 1 or len({len(bound.table) for bound in bounds}) > 1:
        raise SpecError("Models that are averaged must share their rows, and all give a mass or all give a density.")
    tables, _ = new_rows(bounds, None, missing)
    notes, distributions = tuple(note for bound in bounds for note in bound.notes), []
    for weight, bound, table in zip(weights.values(), bounds, tables, strict=True):
        if weight:
            distribution = prior_distribution(bound, table, seed)
            distributions.append((weight, distribution))
            notes += _out_of_range(bound, distribution, table)
    return Predictive(
        kind="prior",
        seed=seed,
        _weighted=WeightedDistributions(tuple(distributions)),
        _table=tables[0],
        _bound=bounds[0],
        _diagnostics=tuple(dict.fromkeys(notes)),
    )
