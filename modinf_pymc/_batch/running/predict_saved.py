"""Predictions for the rows of a file, from a saved fit or from the fits that a job has kept."""

import os
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._batch.files.sources import find_files, read_alike
from modinf_pymc._batch.forecasts.choice import Choice, ranked_models
from modinf_pymc._batch.forecasts.forecast import (
    Forecasting,
    checked_quantiles,
    fits_in,
    forecast,
)
from modinf_pymc._batch.forecasts.new_data import NewData, read_new_data
from modinf_pymc._batch.forecasts.table import ForecastTable
from modinf_pymc._batch.groups.fits import Failure, attempt
from modinf_pymc._batch.groups.keys import key_texts
from modinf_pymc._batch.jobs.fit_archive import from_bytes, read_member
from modinf_pymc._batch.jobs.job import BY_BACKTEST, forecasting_of, read_options, unscored_ranking
from modinf_pymc._batch.running.folder import Folder
from modinf_pymc._batch.running.priors import read_priors
from modinf_pymc._batch.running.stored import StoredFile
from modinf_pymc._calls import child_seed, chosen_seed
from modinf_pymc._data.files.options import Options
from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._report.accuracy import NAIVE
from modinf_pymc._results.fit import Fit, ModelFit
from modinf_pymc._selection.criteria import all_criteria
from modinf_pymc._store import load
from modinf_pymc._store.migrate_jobs import settings_of
from modinf_pymc.errors import DataError, SpecError

type Key = tuple[str, ...]


def _new_data(path: str, options: Options, by: list[str], fits: list[ModelFit]) -> NewData:
    files = find_files(Path(), path)
    return read_new_data(files, read_alike(options, files), by, [(fit.model, fit._bound.table) for fit in fits])


def _from_file(source: str, path: str, options: Options, given: Mapping[str, Any], seed: int | None) -> pd.DataFrame:
    if idle := [name for name in ("method", "criterion", "average") if name in given]:
        raise SpecError(f"--{idle[0]} chooses among a job's fits, but {source} is one saved result.")
    if source.lower().endswith(".toml"):
        raise SpecError(f"{source} is a job file. Give the folder of its results, from a run with keep = true.")
    if not isinstance(result := load(source), Fit):
        raise SpecError(f"{source} holds a {type(result).__name__}, which cannot predict. Save a fit or an average.")
    how = Forecasting(checked_quantiles(given.get("quantiles", Forecasting.quantiles)), given.get("uncertainty"))
    fits = fits_in(result)
    new = _new_data(path, options, [], fits)
    table = ForecastTable(new.shown, [], how)
    table.add((), forecast(result._model_name, result, new.rows, how, chosen_seed(seed)))
    return _with_notes(table.frame(), new.notes)


def _with_notes(frame: pd.DataFrame, notes: list[Diagnostic]) -> pd.DataFrame:
    frame.attrs["notes"] = notes
    return frame


def _job_options(job: Mapping[str, Any], flags: Options) -> Options:
    """Read new rows as the job reads its files, except where a flag says otherwise."""
    given = {key: value for key in job["read"] if (value := getattr(flags, key)) not in (None, ())}
    if flags.decimal or flags.thousands:  # the two marks go together
        given |= {"decimal": flags.decimal, "thousands": flags.thousands}
    return read_options(job["read"] | given, job["by"])


def _by_key(table: pd.DataFrame, by: list[str]) -> dict[Key, list[dict[str, Any]]]:
    found: dict[Key, list[dict[str, Any]]] = {}
    for key, row in zip(key_texts(table[by]), table.to_dict("records"), strict=True):
        found.setdefault(key, []).append(row)
    return found


def _weights(scores: list[dict[str, Any]], kept: list[dict[str, Any]], how: Forecasting, own: Forecasting) -> dict:
    """Give a group's weights: those that the job found, or else those that its scores give."""
    if (how.criterion, how.average) == (own.criterion, own.average):
        return {row["model"]: row["weight_"] for row in kept if row["weight_"] > 0}
    best = scores[0][f"best_{how.criterion}"] if scores else None
    if pd.isna(best):
        return {}
    if not how.average:
        return {best: 1.0}
    weights = all_criteria()[str(how.criterion)].weights(pd.DataFrame(scores).set_index("model"))
    return weights[weights > 0].to_dict()


def _ranking(scores: pd.DataFrame, criterion: str) -> list[str]:
    if criterion == BY_BACKTEST:
        return list(scores["log_score"].drop(NAIVE).sort_values(ascending=False, kind="stable").index)
    return ranked_models(scores, criterion)


def _job_forecasting(job: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[Forecasting, Forecasting]:
    """Give the options that are asked for, and those that the job ran with."""
    own, how = forecasting_of(job), forecasting_of(job, {**given, "time": None, "horizon": None, "total": False})
    if (how.criterion, how.average) == (own.criterion, own.average):
        return how, own
    if how.criterion == BY_BACKTEST or (how.average and not all_criteria()[str(how.criterion)].gives_weights):
        kind = "A backtest's" if how.criterion == BY_BACKTEST else "Stacking"
        raise SpecError(f"{kind} weights are found as a job runs. Ask for them in its [predict], and update it.")
    return how, own


def _finished_job(out: Path) -> tuple[dict[str, Any], Mapping[str, StoredFile]]:
    """Give the manifest and the tables of a job whose fits can be opened."""
    folder = Folder(out)
    if (manifest := folder.manifest()) is None or (tables := folder.outputs(manifest)) is None:
        raise DataError(f"{out} holds no finished job, or its outputs have changed. Run the job first.")
    job = settings_of(manifest)
    if not job["keep"]:
        raise SpecError(f"The job in {out} kept no fits. Set keep = true in it, and run it with --update.")
    if any("custom" in spec for spec in job["models"].values()):
        raise SpecError("Code is never saved, so a job with a CustomModel predicts only in Python, by [predict].")
    return manifest, tables


def _failure(rows: list[Any], name: str, method: str) -> Failure:
    """Give the reason for a group's missing fit: that model's own, or else the group's first."""
    told = [row for row in rows if (row["model"], row["method"]) == (name, method)] or rows
    return Failure("FitError", told[0]["reason"] if told else "")


def _from_job(out: Path, path: str, options: Options, given: Mapping[str, Any], seed: int | None) -> pd.DataFrame:
    manifest, tables = _finished_job(out)
    job = settings_of(manifest)
    (how, own), by = _job_forecasting(job, given), job["by"]
    fits = tables["fits"].frame[tables["fits"].frame["method"] == how.method]
    scored = tables["backtest" if how.criterion == BY_BACKTEST else "scores"].frame
    kept, scores, failures = (_by_key(table, by) for table in (fits, scored, tables["failures"].frame))
    shared = {name: read_priors(out, state["in_force"]) for name, state in manifest.get("shared", {}).items()}

    def opened(row: Mapping[str, Any]) -> Any:
        return from_bytes(read_member(out, row["archive_"], row["member_"]))

    def fit_of(key: Key, name: str) -> Any:
        if row := next((row for row in kept.get(key, ()) if row["model"] == name), None):
            return attempt(opened, row)
        if (priors := shared.get(name)) and key not in kept and key not in failures:
            return attempt(priors.unfitted)
        return _failure(failures.get(key, []), name, how.method)

    options = _job_options(job, options)
    new = _new_data(path, options, by, [opened(row) for row in fits.drop_duplicates("model").to_dict("records")])
    table = ForecastTable(new.shown, by, how)
    for key in (key for key in table.rows if key in kept or key in failures or shared):
        weights, ranking = {}, unscored_ranking(job, list(shared))
        if how.criterion and (weights := _weights(scores.get(key, []), kept.get(key, []), how, own)):
            ranking = _ranking(pd.DataFrame(scores[key]).set_index("model"), how.criterion)
        own_seed = child_seed(manifest["seed"] if seed is None else seed, *key)
        choice = Choice(list(job["models"]), weights, ranking, cache(partial(fit_of, key)), how, own_seed)
        for found in choice.forecasts(new.rows.take(table.rows[key])):
            table.add(key, found)
    frame = table.frame([None] if how.criterion else list(job["models"]), codes=True)
    return _with_notes(frame, new.notes)


def predict_saved(source: str, path: str, options: Options, given: Mapping[str, Any], seed: int | None) -> pd.DataFrame:
    """Predict the rows of a file. `given` holds any keys of [predict], which take the place of a job's own."""
    if os.path.isdir(folder := os.path.expanduser(source)):
        return _from_job(Path(folder), path, options, given, seed)
    return _from_file(source, path, options, given, seed)
