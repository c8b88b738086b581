"""Each kind of result as a plain record, and back. The keys of the records are the file format."""

from collections.abc import Callable, Mapping
from typing import Any

from modinf_pymc._data.table import Table
from modinf_pymc._results.average import Average, members_of
from modinf_pymc._results.base import Fitted, bound_of
from modinf_pymc._results.comparison import Comparison
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._results.report import Report
from modinf_pymc._results.scores import Pointwise
from modinf_pymc._store.fits import fit_record, read_fit, read_spec, read_table, spec_record, table_record
from modinf_pymc.errors import SpecError

type Record = dict[str, Any]


def _fit(fit: Fitted) -> Record:
    table = bound_of(fit).table
    return {"fingerprint": table.fingerprint(), **fit_record(fit), "data": table_record(table)}


def _read_fit(record: Record, model: Any) -> Fitted:
    return read_fit(record, read_table(record["data"]), model)


class _Tables:
    """The training rows of several fits, each distinct table once, by its fingerprint."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}

    def fit(self, fit: Fitted) -> Record:
        """Give a fit's record, and keep its rows."""
        record = _fit(fit)
        self.records[record["fingerprint"]] = record.pop("data")
        return record


def _fit_reader(record: Record, models: Any) -> Callable[[str, Record], Fitted]:
    """Give what reads a named model's fit from a record of several models."""
    tables: dict[str, Table] = {key: read_table(data) for key, data in record["data"].items()}
    return lambda name, fit: read_fit(fit, tables[fit["fingerprint"]], _given(models, name))


def _given(models: Any, name: str) -> Any:
    if models is not None and not isinstance(models, Mapping):
        raise SpecError(f"The file holds several models, so model must be a dict by name, not {models!r}.")
    return (models or {}).get(name)


def _comparison(result: Comparison) -> Record:
    tables = _Tables()
    fits = {name: {method: tables.fit(fit) for method, fit in own.items()} for name, own in result._fits.items()}
    return {
        "fingerprint": list(tables.records),
        "spec": {name: spec_record(model) for name, model in result._models.items()},
        "seed": result.seed,
        "notes": result.notes,
        "criteria": list(result.criteria),
        "refit": result.refit,
        "n_obs": result.n_obs,
        "model_priors": result._model_priors,
        "table": result._table,
        "folds": result._folds,
        "pointwise": {name: {"values": own.values, "counts": own.counts} for name, own in result._pointwise.items()},
        "pareto_k": result._pareto_k,
        "fits": fits,
        "data": tables.records,
    }


def _read_comparison(record: Record, models: Any) -> Comparison:
    read = _fit_reader(record, models)
    return Comparison(
        criteria=tuple(record["criteria"]),
        refit=record["refit"],
        n_obs=record["n_obs"],
        seed=record["seed"],
        _notes=tuple(record["notes"]),
        _models={name: read_spec(spec, _given(models, name)) for name, spec in record["spec"].items()},
        _model_priors=record["model_priors"],
        _table=record["table"],
        _folds=record["folds"],
        _fits={name: {key: read(name, fit) for key, fit in own.items()} for name, own in record["fits"].items()},
        _pointwise={name: Pointwise(own["values"], own["counts"]) for name, own in record["pointwise"].items()},
        _pareto_k=record["pareto_k"],
    )


def _average(result: Average) -> Record:
    tables = _Tables()
    fits = {name: tables.fit(fit) for name, (_, fit) in members_of(result).items()}
    return {
        "fingerprint": list(tables.records),
        "spec": {name: fit["spec"] for name, fit in fits.items()},
        "seed": result.seed,
        "notes": result.notes,
        "by": result.by,
        "weights": result._weights,
        "fits": fits,
        "data": tables.records,
    }


def _read_average(record: Record, models: Any) -> Average:
    read, weights = _fit_reader(record, models), record["weights"]
    members = {name: (weights[name], read(name, fit)) for name, fit in record["fits"].items()}
    return Average(
        by=record["by"], seed=record["seed"], _notes=tuple(record["notes"]), _weights=weights, _members=members
    )


def _report(result: Report) -> Record:
    return {
        "fingerprint": result._details.get("fingerprint"),
        "spec": result._details.get("spec"),
        "seed": result.seed,
        "notes": result.notes,
        "made_by": result.kind,
        "subject": result._subject,
        "table": result._table,
        "counterexamples": result._counterexamples,
        "details": result._details,
    }


def _read_report(record: Record, model: Any) -> Report:
    return Report(
        kind=record["made_by"],
        seed=record["seed"],
        _notes=tuple(record["notes"]),
        _subject=record["subject"],
        _table=record["table"],
        _counterexamples=record["counterexamples"],
        _details=record["details"],
    )


_KINDS: dict[str, tuple[type, Callable[[Any], Record], Callable[[Record, Any], Any]]] = {
    "estimate": (Estimate, _fit, _read_fit),
    "posterior": (Posterior, _fit, _read_fit),
    "exact_posterior": (ExactPosterior, _fit, _read_fit),
    "comparison": (Comparison, _comparison, _read_comparison),
    "average": (Average, _average, _read_average),
    "report": (Report, _report, _read_report),
}


def to_record(result: Any) -> tuple[str, Record]:
    """Give a result's kind and its record."""
    for kind, (own, write, _) in _KINDS.items():
        if isinstance(result, own):
            return kind, write(result)
    raise SpecError(
        "save takes an Estimate, Posterior, ExactPosterior, Comparison or Report, or the result of average, and then "
        f"the path; not a {type(result).__name__}. A table has its own to_parquet, and a Model has to_dict."
    )


def from_record(record: Record, model: Any) -> Any:
    """Undo `to_record`. The record also holds its ``kind``."""
    return _KINDS[record["kind"]][2](record, model)
