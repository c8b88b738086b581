"""Data sets from a model, at given parameters or its prior's, or from a fit."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.checks.replicate import censored_like
from modinf_pymc._backend.bind import bind_for_prior
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._backend.mixed.targets import GROUPS, for_groups, without_past
from modinf_pymc._calls import child_seed, choice, chosen_seed, quiet, warn, whole
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.response import as_columns
from modinf_pymc._data.table import Table, column_names, frequencies, make_table
from modinf_pymc._diagnostics import Diagnostics, diagnostic, listed
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._inference.uncertainty.draws import parameter_draws
from modinf_pymc._memory import require_memory
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._spec.model import Model, as_spec, plan_of
from modinf_pymc._spec.model_space import is_model
from modinf_pymc.errors import DataError, SpecError, suggest

REPLICATE = "replicate"
CLOSED_FORM_DRAWS = 2**16


def _by_name(bound: BoundModel, params: Any) -> dict[str, float]:
    """Check the names and numbers. A list gives a vector's entries, and a normal's spread may be under any name."""
    if not isinstance(params, Mapping | pd.Series):
        raise SpecError(f"params must be a dict of values by parameter name, not {params!r}.")
    layout, found = bound.layout, dict[str, float]()
    for key, value in params.items():
        names = layout.variables[key].names if key in layout.variables else (layout.known.find(str(key)),)
        if names[0] in layout.fixed:
            raise SpecError(f"The model fixes {key!r}, so params cannot set it.")
        if names[0] is None:
            raise SpecError(f"The model has no parameter {key!r}. {suggest(key, bound.names)}")
        numbers = np.ravel(value)
        if numbers.dtype.kind not in "iuf" or len(numbers) != len(names) or not np.isfinite(numbers).all():
            raise SpecError(
                f"params needs {len(names)} finite number{'s' * (len(names) > 1)} for {key!r}, not {value!r}."
            )
        found |= dict(zip(map(str, names), numbers.astype(float), strict=True))
    for name, (source, power) in layout.derived.items():
        if source in found:
            found[name] = found[source] ** power
        elif name in found:
            found[source] = found[name] ** (1 / power)
    return found


def _check_supports(bound: BoundModel, found: Mapping[str, float]) -> None:
    for name, item in bound.layout.free.items():
        values = np.array([found[entry] for entry in item.entries or [name] if entry in found])
        low, high = {"simplex": (0, 1), "correlation": (-1, 1)}.get(item.support) or BOUNDS.get(
            item.support, BOUNDS["real"]
        )
        is_inside = ((values >= low) & (values <= high)).all() or (item.support == "autocorrelation" and item.entries)
        if not is_inside or (item.support == "simplex" and len(values) and abs(values.sum() - 1) > 1e-9):
            raise SpecError(f"params puts {name!r} outside its support, which is {item.support}.")


def _at_params(bound: BoundModel, params: Any, size: int, rng: np.random.Generator) -> np.ndarray:
    """Give one row of values for each data set. Smooths are drawn from their priors here, and other effects later."""
    found, layout = _by_name(bound, params), bound.layout
    if given := [name for name in layout.latent_names if name in found]:
        raise SpecError(f"Each data set draws its own {listed(given)}. Give params their spread alone.")
    unneeded = {*layout.latent_names, *layout.computed}
    if lacking := [name for name in bound.names if name not in found and name not in unneeded]:
        raise SpecError(
            f"params lacks {listed(lacking)}. Give all the parameters, or none to draw them from the prior."
        )
    _check_supports(bound, found)
    values = np.tile([found.get(name, 0.0) for name in bound.names], (size, 1))
    for prior in layout.processes:
        noise = rng.standard_normal((size, len(prior.names[0])))
        values[:, list(layout.positions(prior.names[0]))] = layout.getter(values)(prior.sds) * noise
    return values


def _from_fit(fit: ModelFit, params: Any, size: int, rng: np.random.Generator) -> np.ndarray:
    """Give an estimate once, or a draw of a posterior for each data set, with any `params` put in their places."""
    draws = fit._draws if fit._is_plug_in else parameter_draws(fit, CLOSED_FORM_DRAWS, int(rng.integers(2**31)))  # type: ignore[attr-defined]
    values = draws.copy() if len(draws) == 1 else draws[rng.choice(len(draws), size, replace=size > len(draws))]
    if params is not None:
        found = _by_name(fit._bound, params)
        _check_supports(fit._bound, found)
        values[:, list(fit._bound.layout.positions(list(found)))] = list(found.values())
    return values


def _counted_once(table: Table, weights: str | None) -> Table:
    return replace(table, columns={**table.columns, weights: np.ones(len(table), int)}) if weights else table


def _written_out(data: Any, weights: str | None) -> Any:
    """Repeat each row as often as its weight says, if it has one."""
    if weights not in column_names(data):
        return data
    table = make_table(data)
    return _counted_once(table.take(repeated(frequencies(table, str(weights)), "simulating the data")), weights)


def _rows(bound: BoundModel, data: Any, n: int | None, missing: str) -> tuple[Table, Diagnostics]:
    """Give the rows of one data set, with weighted ones written out."""
    if n is not None:
        if data is not None or bound.formula_columns:
            raise SpecError(
                "n is for a model without predictors, in the place of data. Otherwise each row of data is simulated."
            )
        return _counted_once(bound.table.take(np.zeros(whole(n, "n"), int)), bound.plan.weights), ()
    weights = bound.plan.weights
    table, notes = (_written_out(bound.table, weights), ()) if data is None else bound.new_table(data, missing)
    assert table is not None
    return _counted_once(table, weights), notes


def _limits(censor: Any, data: Any, table: Table) -> np.ndarray:
    if isinstance(censor, Real) and not isinstance(censor, bool):
        return np.full(len(table), float(censor))
    if not isinstance(censor, str) or data is None:
        raise SpecError(f"censor must be a number, or the name of a column of data, not {censor!r}.")
    limits = make_table(data, [censor]).numbers(censor)
    if len(limits) != len(table) or np.isnan(limits).any():
        raise DataError(f"The column {censor!r} needs a limit for each of the {len(table):,} rows that are simulated.")
    return limits


def _censored(
    bound: BoundModel, y: np.ndarray, limits: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Censor data sets on the right at the `limits`, or else as the model's own rows were."""
    if bound.response_form.kind not in ("censored", "interval"):
        if limits is not None:
            raise SpecError("censor needs a censored response, as in 'censored(time, event) ~ x'.")
        return y, None
    if limits is not None:
        return np.minimum(y, limits), np.where(y <= limits, y, np.inf)
    if not bound.builder.has_response or y.shape[1] != len(bound.table):
        raise SpecError(
            "Say when follow-up ends in these rows: censor=10, a column's name, or censor=np.inf for never."
        )
    low, high = zip(*(censored_like(bound, own, rng) for own in y), strict=True)
    return np.array(low), y if high[0] is None else np.array(high)


def _frame(bound: BoundModel, table: Table, low: np.ndarray, high: np.ndarray | None) -> pd.DataFrame:
    size = len(low)
    low = low.reshape(-1, *low.shape[2:])
    if bound.discrete and bound.labels is None and np.abs(low).max() < 2**53 and (low % 1 == 0).all():
        low = low.astype(np.int64)
    if bound.in_code:
        response = {bound.response_column or bound.response_name: low}
    else:
        response = as_columns(bound.response_form, bound.labels, low, None if high is None else high.ravel())
    if bound.response_form.has_failures:
        trials = bound.spec_design.encoded(table, response=False).get("column", "n")
        response[bound.response_form.columns[1]] = np.tile(trials, size).astype(np.int64) - low
    if REPLICATE in (*table.columns, *response):
        raise DataError(f"The result needs the name {REPLICATE!r} for a column of its own. Rename yours.")
    columns = table.take(np.tile(np.arange(len(table)), size)).columns
    return pd.DataFrame({REPLICATE: np.repeat(np.arange(size), len(table)), **columns, **response})


def _bound_model(model: Any, data: Any, n: int | None, missing: str) -> BoundModel:
    if not is_model(model):
        raise SpecError(f"simulate takes a model, or the fit of one, not {type(model).__name__}.")
    spec = as_spec(model)
    if isinstance(spec, Model) and data is None and n is None and not plan_of(spec).predictor_columns:
        raise SpecError("Say how many rows each data set has, as in n=100.")
    return bind_for_prior(spec, data, missing)


def _simulated(
    source: Any, data: Any, params: Any, n: int | None, size: int, options: Mapping[str, Any], seed: int
) -> tuple[pd.DataFrame, Diagnostics]:
    rng, censor = np.random.default_rng(child_seed(seed, "simulate")), options["censor"]
    data = _written_out(data, getattr(source.model if isinstance(source, ModelFit) else source, "weights", None))
    if isinstance(source, ModelFit):
        bound, values = source._bound, _from_fit(source, params, size, rng)
        view = for_groups(bound, options["groups"])
        table, notes = _rows(view, data, n, options["missing"])
        notes += (diagnostic("predicted_from_status", status=source.status),) * (source.status != "ok")
    else:
        bound = _bound_model(source, data, n, options["missing"])
        if params is None and (bound.names or bound.in_code):
            values, view = bound.prior_draws(size, rng), without_past(bound.builder.treating_latent(bound, "prior"))
        else:
            bound = integrated(bound) if bound.in_code else bound
            values, view = _at_params(bound, {} if params is None else params, size, rng), for_groups(bound, "marginal")
        table, notes = _rows(bound, None, n, "error")[0], bound.notes
    bound.builder.require_values("simulate")
    require_memory(8 * size * len(table) * (len(table.columns) + 6), "This simulation", "Ask for fewer replicates.")
    distribution = view.distribution(values, table, response=bound.joint, seed=child_seed(seed, "groups"))
    y = distribution.simulated().draw(np.arange(size) % len(values), rng)
    if np.isnan(y).any():
        raise SpecError(
            "Some of these parameters are outside the family's range in some rows, so nothing can be drawn."
        )
    limits = None if censor is None else _limits(censor, data, table)
    frame = _frame(bound, table, *_censored(bound.builder.written_out(bound), y, limits, rng))
    if options["with_params"]:
        truths = pd.DataFrame(values, columns=bound.names).drop(columns=bound.layout.latent_names, errors="ignore")
        frame = frame.join(truths.iloc[frame[REPLICATE] % len(values)].add_prefix("true_").set_axis(frame.index))
    return frame, notes


def simulate(
    model_or_result: Any,
    data: Any = None,
    *,
    params: Mapping[str, Any] | None = None,
    n: int | None = None,
    replicates: int = 1,
    censor: float | str | None = None,
    groups: str = "marginal",
    with_params: bool = False,
    missing: str = "error",
    seed: int | None = None,
) -> pd.DataFrame:
    """Draw data sets by `pm.sample_posterior_predictive`. Each has its own group effects and series.

    Parameters
    ----------
    model_or_result : Model, pymc.Model, CustomModel, or a fit
        A model draws at `params`, or else at a draw from its prior for each data set. An estimate draws at its values,
        and a posterior at one of its draws for each data set.
    data : table, optional
        The predictors. A fit's default is its training rows.
    params : dict, optional
        The parameters by name: for a model all of them, and for a fit those to change.
    n : int, optional
        The rows of each data set, for a model without predictors.
    replicates : int
        The number of data sets.
    censor : float or str, optional
        When follow-up ends, for a censored response: a number, or a column of `data`. By default, rows are censored
        as those of the data were.
    groups : {"marginal", "conditional", "zero"}
        For a fit: draw new groups and series, keep the fitted ones, or leave their effects out.
    with_params : bool
        Whether to add each data set's parameters, as columns such as ``true_sigma``.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Equal seeds give equal data. ``attrs["seed"]`` records it.

    Returns
    -------
    pandas.DataFrame
        ``replicate``, the predictors and the response, ready for ``fit_many(model, frame, by="replicate")``.

    Examples
    --------
    >>> frame = mi.simulate(mi.Model("poisson", "y"), params={"mu": 3}, n=50, replicates=200, seed=1)
    >>> frame.shape, round(float(frame["y"].mean()))
    ((10000, 2), 3)
    """
    seed, size = chosen_seed(seed), whole(replicates, "replicates")
    options = {
        "censor": censor,
        "groups": choice(groups, "groups", GROUPS),
        "with_params": with_params,
        "missing": missing,
    }
    with quiet():
        frame, notes = _simulated(model_or_result, data, params, n, size, options, seed)
    frame.attrs["seed"] = seed
    warn(notes)
    return frame
