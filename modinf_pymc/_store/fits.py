"""Fits as plain records and back: the spec, the training columns, what was learnt from them, and numbers by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import bind
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import listed
from modinf_pymc._inference.methods.exact import require_exact
from modinf_pymc._results.base import Result
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._spec.model import CustomModel, Model, as_spec, for_columns, is_pymc_model, plan_of
from modinf_pymc._store.learnt import learnt_record, read_learnt, with_default_priors
from modinf_pymc.errors import DataError, SpecError


def diagnostics_record(result: Result) -> dict[str, Any]:
    """Give the diagnostics, and for other programs their messages alone."""
    return {"notes": result.notes, "findings": list(result._diagnostics)}


def stored_table(fit: ModelFit) -> Table:
    """Give a fit's training rows, in the columns that its model reads."""
    bound = fit._bound
    return bound.builder.stored_table(bound)


def table_record(table: Table) -> dict[str, Any]:
    """Give the training rows."""
    return {"container": table.kind, "rows": table.labels, "columns": table.columns, "scalars": table.scalars}


def read_table(record: Mapping[str, Any]) -> Table:
    """Undo `table_record`."""
    return Table(record["columns"], record["rows"], record["container"], record["scalars"])


def spec_record(model: Model | CustomModel) -> dict[str, Any]:
    """Give a spec. Of a CustomModel, which is code, only the name is kept."""
    return model.to_dict() if isinstance(model, Model) else {"custom": repr(model)}


def read_spec(record: Mapping[str, Any], given: Any) -> Model | CustomModel:
    """Undo `spec_record`, with the model that the caller has `given`, if any."""
    given = as_spec(given) if is_pymc_model(given) else given
    if "custom" not in record:
        model = Model.from_dict(record)
        if given is not None and given != model:
            raise SpecError(f"The file holds {model!r}, not {given!r}. Leave model= out: only a CustomModel needs it.")
        return model
    if not isinstance(given, CustomModel):
        raise SpecError(
            f"The file holds a result of {record['custom']}, and code is never saved. Pass the same model: "
            "load(path, model=...), or for a comparison, a dict of the models by name."
        )
    return given


def fit_record(fit: ModelFit) -> dict[str, Any]:
    """Give all of a fit but its training rows."""
    return {
        "spec": spec_record(fit.model),
        "seed": fit.seed,
        **diagnostics_record(fit),
        "n_obs": fit.n_obs,
        "names": list(fit._bound.names),
        "priors": fit.priors,
        "learnt": learnt_record(fit._bound.learnt),
        "check": fit._check_numbers(),
        "status": fit.status,
        **fit._record(),
    }


def _mismatch(bound: BoundModel, what: str) -> DataError:
    if isinstance(bound.model, CustomModel):
        return DataError(f"{bound.model!r} is not the model that was saved: {what}.")
    return DataError(f"These libraries do not rebuild the saved model: {what}. Use the versions that the file records.")


def _as_fitted(bound: BoundModel, record: Mapping[str, Any]) -> BoundModel:
    """A point estimate has its group effects integrated out."""
    if record["method"] not in ("ml", "map"):
        return bound
    return integrated(bound, restricted=record.get("reml", False), method=record["integration"])


def _bind_saved(record: Mapping[str, Any], table: Table, given: Any) -> BoundModel:
    """Bind a fit's model to its rows, with what it learnt from them."""
    model = for_columns(read_spec(record["spec"], for_columns(given, list(table.columns))), list(table.columns))
    learnt = read_learnt(record["learnt"], plan_of(model), table) if isinstance(model, Model) else None
    bound, priors = bind(model, table, learnt=learnt), record["priors"]
    bound = bound.builder.reporting(bound, record["names"])
    if sorted(names := _as_fitted(bound, record).names) != sorted(record["names"]):
        raise _mismatch(bound, f"the parameters are {listed(names)}, not {listed(record['names'])}")
    if bound.n_obs != record["n_obs"]:
        raise _mismatch(bound, f"it has {bound.n_obs} observations, not {record['n_obs']}")
    if record["method"] == "ml":
        return bound
    if bound.plan.parameters and bound.defaulted():
        bound = bind_design(with_default_priors(bound.spec_design, priors))
    found = bound.prior_texts
    if changed := [name for name in found | priors if found.get(name) != priors.get(name)]:
        raise _mismatch(bound, f"the priors of {listed(changed)} differ")
    return bound


def read_fit(record: Mapping[str, Any], table: Table, given: Any) -> ModelFit:
    """Undo `fit_record`."""
    bound, names = _as_fitted(_bind_saved(record, table, given), record), record["names"]
    order, check = pd.Index(names).get_indexer(bound.names), record["check"]
    shared = {"seed": record["seed"], "_diagnostics": tuple(record["findings"])}
    fit: ModelFit
    if record["method"] == "exact":
        fit, check = replace(require_exact(bound), **shared), check.reshape(2, -1)[:, order].ravel()
    elif record["method"] == "sample":
        fit = Posterior(
            **{key: record[key] for key in ("sampler", "pareto_k", "corrected") if key in record},
            _bound=bound,
            _values=np.ascontiguousarray(record["draws"][..., order]),
            _stats=record["sample_stats"],
            _checks={name: values[order] for name, values in record["diagnostics"].items()},
            **shared,
        )
    else:
        fit = Estimate(
            **{key: record[key] for key in ("method", "loglik", "n_params", "penalty", "l1_ratio") if key in record},
            _bound=bound,
            _params=record["params"][order],
            _cov=record["cov"][np.ix_(order, order)],
            _point=record["predicts_with"][order],
            **shared,
        )
    slack = 1e-9 * np.nan_to_num(np.tile(check[len(order) :], 2), posinf=0) if record["method"] == "exact" else 1e-6
    if not np.allclose(fit._check_numbers(), check, rtol=1e-6, atol=slack, equal_nan=True):
        raise _mismatch(bound, "it gives other numbers on the saved rows")
    return fit
