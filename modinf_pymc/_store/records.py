"""Each kind of result as a plain record, and back. The keys of the records are the file format."""

from collections.abc import Callable, Mapping
from typing import Any, cast

from modinf_pymc._analysis.paper.table import PaperTable
from modinf_pymc._data.table import Table
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import Result
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.exact import ExactPosterior
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._results.likelihood_ratio import LikelihoodRatio
from modinf_pymc._results.posterior import Posterior
from modinf_pymc._results.report import Report
from modinf_pymc._results.tuning import PenaltyTuning, PriorTuning
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._selection.search.result import Search
from modinf_pymc._spec.model import Model
from modinf_pymc._store.fits import (
    diagnostics_record,
    fit_record,
    read_fit,
    read_spec,
    read_table,
    spec_record,
    stored_table,
    table_record,
)
from modinf_pymc._store.search import read_search, search_record
from modinf_pymc.errors import SpecError

type Record = dict[str, Any]


def _fit(fit: ModelFit) -> Record:
    table = stored_table(fit)
    return {"fingerprint": table.fingerprint(), **fit_record(fit), "data": table_record(table)}


def _read_fit(record: Record, model: Any) -> ModelFit:
    return read_fit(record, read_table(record["data"]), model)


def _fit_without_rows(fit: ModelFit, tables: dict[str, Record]) -> Record:
    """Give a fit's record, and put its rows in `tables`, which holds each distinct table once, by its fingerprint."""
    record = _fit(fit)
    tables[record["fingerprint"]] = record.pop("data")
    return record


def _fit_reader(record: Record, models: Any) -> Callable[[str, Record], ModelFit]:
    """Give what reads a named model's fit from a record of several models."""
    tables: dict[str, Table] = {key: read_table(data) for key, data in record["data"].items()}
    return lambda name, fit: read_fit(fit, tables[fit["fingerprint"]], _given(models, name))


def _given(models: Any, name: str) -> Any:
    if models is not None and not isinstance(models, Mapping):
        raise SpecError(f"The file holds several models, so model must be a dict by name, not {models!r}.")
    return (models or {}).get(name)


def _comparison(result: Comparison) -> Record:
    tables: dict[str, Record] = {}
    fits = {name: {key: _fit_without_rows(own[key], tables) for key in own} for name, own in result.fits.items()}
    return {
        "fingerprint": list(tables),
        "spec": {name: spec_record(model) for name, model in result._models.items()},
        "seed": result.seed,
        "criteria": list(result.criteria),
        "refit": result.refit,
        "n_obs": result.n_obs,
        "model_priors": result._model_priors,
        "table": result.table,
        "folds": result.folds,
        "pointwise": {key: {"values": own.values, "counts": own.counts} for key, own in result._pointwise.items()},
        "pareto_k": {name: values.to_numpy() for name, values in result.pareto_k.items()},
        "settings": result._settings,
        "fits": fits,
        "data": tables,
    }


def _read_comparison(record: Record, models: Any) -> Comparison:
    read = _fit_reader(record, models)
    return Comparison(
        criteria=tuple(record["criteria"]),
        refit=record["refit"],
        n_obs=record["n_obs"],
        seed=record["seed"],
        _diagnostics=tuple(record["findings"]),
        _models={name: read_spec(spec, _given(models, name)) for name, spec in record["spec"].items()},
        _model_priors=record["model_priors"],
        _table=record["table"],
        _folds=record["folds"],
        _fits={name: {key: read(name, fit) for key, fit in own.items()} for name, own in record["fits"].items()},
        _pointwise={name: Pointwise(own["values"], own["counts"]) for name, own in record["pointwise"].items()},
        _pareto_k=record["pareto_k"],
        _settings=record.get("settings", None if len(record["folds"]) else {}),
    )


def _average(result: Average) -> Record:
    tables: dict[str, Record] = {}
    fits = {name: _fit_without_rows(fit, tables) for name, (_, fit) in result._members.items()}
    return {
        "fingerprint": list(tables),
        "spec": {name: fit["spec"] for name, fit in fits.items()},
        "seed": result.seed,
        "by": result.by,
        "weights": result.weights.to_dict(),
        "fits": fits,
        "data": tables,
    }


def _read_average(record: Record, models: Any) -> Average:
    read, weights = _fit_reader(record, models), record["weights"]
    members = {name: (weights[name], read(name, fit)) for name, fit in record["fits"].items()}
    return Average(
        by=record["by"], seed=record["seed"], _diagnostics=tuple(record["findings"]), _weights=weights, _members=members
    )


def _report(result: Report) -> Record:
    return {
        "fingerprint": result._details.get("fingerprint"),
        "spec": result._details.get("spec"),
        "seed": result.seed,
        "made_by": result.kind,
        "subject": result._subject,
        "table": result.table,
        "counterexamples": result.counterexamples,
        "details": result._details,
    }


def _read_report(record: Record, model: Any) -> Report:
    return Report(
        kind=record["made_by"],
        seed=record["seed"],
        _diagnostics=tuple(record["findings"]),
        _subject=record["subject"],
        _table=record["table"],
        _counterexamples=record["counterexamples"],
        _details=record["details"],
    )


def _test(result: LikelihoodRatio) -> Record:
    numbers = {name: getattr(result, name) for name in ("statistic", "df", "p_value", "method", "seed")}
    return {**result._provenance, **numbers, "table": result.summary(), "simulated": result._simulated}


def _read_test(record: Record, model: Any) -> LikelihoodRatio:
    return LikelihoodRatio(
        **{name: record[name] for name in ("statistic", "df", "p_value", "method", "seed")},
        _diagnostics=tuple(record["findings"]),
        _table=record["table"],
        _simulated=record["simulated"],
        _provenance={key: record[key] for key in ("spec", "fingerprint")},
    )


def _penalty_tuning(result: PenaltyTuning) -> Record:
    fit = _fit(result.estimate)
    facts = {"best": result.best, "seed": result.seed, "table": result.table, "path": result.path}
    return {"fingerprint": fit["fingerprint"], "spec": fit["spec"], **facts, "estimate": fit}


def _read_penalty_tuning(record: Record, model: Any) -> PenaltyTuning:
    return PenaltyTuning(
        best=record["best"],
        estimate=cast(Estimate, _read_fit(record["estimate"], model)),
        seed=record["seed"],
        _diagnostics=tuple(record["findings"]),
        _table=record["table"],
        _path=record["path"],
    )


def _prior_tuning(result: PriorTuning) -> Record:
    facts = {name: getattr(result, name) for name in ("log_evidence", "n_groups", "integration", "seed", "table")}
    return {**result._provenance, "spec": result.model.to_dict(), **facts, "curves": result._curves}


def _read_prior_tuning(record: Record, model: Any) -> PriorTuning:
    return PriorTuning(
        **{name: record[name] for name in ("log_evidence", "n_groups", "integration")},
        model=Model.from_dict(record["spec"]),
        _diagnostics=tuple(record["findings"]),
        _table=record["table"],
        _curves=record["curves"],
        _provenance={"fingerprint": record["fingerprint"]},
    )


def _paper_table(result: PaperTable) -> Record:
    parts = {"table": result.frame, "cells": result.summary(), "legend": result._legend}
    return {"fingerprint": None, "spec": None, "seed": None, **parts}


def _read_paper_table(record: Record, model: Any) -> PaperTable:
    notes = tuple(record["findings"])
    return PaperTable(_frame=record["table"], _cells=record["cells"], _legend=record["legend"], _diagnostics=notes)


_KINDS: dict[str, tuple[type[Result], Callable[[Any], Record], Callable[[Record, Any], Any]]] = {
    "estimate": (Estimate, _fit, _read_fit),
    "posterior": (Posterior, _fit, _read_fit),
    "exact_posterior": (ExactPosterior, _fit, _read_fit),
    "comparison": (Comparison, _comparison, _read_comparison),
    "search": (Search, search_record, read_search),
    "average": (Average, _average, _read_average),
    "report": (Report, _report, _read_report),
    "likelihood_ratio": (LikelihoodRatio, _test, _read_test),
    "penalty_tuning": (PenaltyTuning, _penalty_tuning, _read_penalty_tuning),
    "prior_tuning": (PriorTuning, _prior_tuning, _read_prior_tuning),
    "paper_table": (PaperTable, _paper_table, _read_paper_table),
}


def to_record(result: Any) -> tuple[str, Record]:
    """Give a result's kind and its record."""
    for kind, (own, write, _) in _KINDS.items():
        if isinstance(result, own):
            return kind, write(result) | diagnostics_record(result)
    raise SpecError(
        "save takes an Estimate, Posterior, ExactPosterior, Comparison, Average, Search, Tuning, Report, "
        f"PaperTable or LikelihoodRatio, and then the path; not a {type(result).__name__}. "
        "A table has its own to_parquet, and a Model has to_dict."
    )


def from_record(record: Record, model: Any) -> Any:
    """Undo `to_record`. The record also holds its ``kind``."""
    return _KINDS[record["kind"]][2](record, model)
