"""The result of a job."""

import copy
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._batch.groups.keys import group_name, key_texts
from modinf_pymc._batch.jobs.fit_archive import from_bytes, read_member
from modinf_pymc._batch.running.stored import StoredFile
from modinf_pymc._calls import choice
from modinf_pymc._diagnostics import listed, plural
from modinf_pymc._report.overview import Overview, by_status
from modinf_pymc._results.base import Result
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import FitError, SpecError

MAX_NAMED = 5  # groups in the closing lines
MAX_REASON = 200  # characters


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JobResult(Result):
    """What `run_job` returns: the files of the job's folder.

    A table is read when it is first asked for. If its file has 32 MB or more and has changed by then, as after an
    update, that raises a `DataError`.

    Attributes
    ----------
    estimates, scores, failures : pandas.DataFrame
        The three Parquet files.
    predictions : pandas.DataFrame or None
        The new rows with their predictions, where the job has ``[predict]``.
    totals, backtest, priors, monitor : pandas.DataFrame or None
        The tables of a job that sums, backtests, shares or monitors its forecasts.
    attention : pandas.DataFrame
        The groups that need a person, the most urgent first.
    manifest : dict
        The job, its seed, the data's fingerprint and the libraries' versions.
    out : pathlib.Path
        The folder.
    n_kept : int
        The number of groups that an earlier run had finished.

    Examples
    --------
    >>> pd.DataFrame({"store": ["a", "a", "b"], "units": [1, 3, -6]}).to_csv("returns.csv", index=False)
    >>> job = {"data": "returns.csv", "by": ["store"], "models": {"counts": {"family": "poisson", "formula": "units"}}}
    >>> mi.run_job(job, out="returns").failures["store"].tolist()
    ['b']
    """

    out: Path
    n_kept: int
    _tables: Mapping[str, StoredFile]
    _overview: Overview
    _manifest: dict[str, Any]
    _models: Mapping[str, Model | CustomModel]

    @property
    def estimates(self) -> pd.DataFrame:
        """One row for each group, model, method and parameter."""
        return self._tables["estimates"].frame.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each group and model, with the columns of `Comparison.table`."""
        return self._tables["scores"].frame.copy()

    @property
    def failures(self) -> pd.DataFrame:
        """One row for each fit that gave no result, with the reason."""
        return self._tables["failures"].frame.copy()

    @property
    def predictions(self) -> pd.DataFrame | None:
        """One row for each new row, or without a criterion for each new row and model."""
        return self._optional("predictions")

    @property
    def totals(self) -> pd.DataFrame | None:
        """The forecast of the sum of each group's new rows, where ``[predict]`` has ``total``."""
        return self._optional("totals")

    @property
    def backtest(self) -> pd.DataFrame | None:
        """One row for each group and model, with the columns of `backtest`, where the job has ``[backtest]``."""
        return self._optional("backtest")

    @property
    def priors(self) -> pd.DataFrame | None:
        """One row for each model and number in its shared priors, where the job has ``share``."""
        return self._optional("priors")

    @property
    def monitor(self) -> pd.DataFrame | None:
        """One row for each earlier forecast whose row has arrived, where ``[predict]`` has ``time``."""
        return self._optional("monitor")

    def _optional(self, name: str) -> pd.DataFrame | None:
        return self._tables[name].frame.copy() if name in self._tables else None

    @property
    def attention(self) -> pd.DataFrame:
        """One row for each group in trouble: its key, its gravest ``need``, a ``model`` that has it, and ``why``."""
        return self._overview.attention.copy()

    def _rows_of(self, name: str, key: Any) -> pd.DataFrame:
        """Give the rows of one group in a table."""
        by, table = self._manifest["job"]["by"], self._tables[name].frame
        if isinstance(key, Mapping) and key.keys() == set(by):
            key = [key[column] for column in by]
        values = key if isinstance(key, list | tuple) else [key]
        if len(values) != len(by) or isinstance(key, Mapping):
            raise SpecError(f"The key must have a value for each of the job's key columns, {by}, but it is {key!r}.")
        (texts,) = key_texts(pd.DataFrame([values], dtype=object))
        return table[(table[by] == list(texts)).all(axis=1)] if by else table

    def fit(self, key: Any = (), *, model: str | None = None, method: str | None = None) -> Any:
        """Give one group's fit, from a job that has ``keep = true``.

        Parameters
        ----------
        key : str, number, tuple or dict
            The group: a value for each of the job's ``by`` columns.
        model : str, optional
            Its name. By default the job's only model, or the one that ``predict.criterion`` favours in this group.
        method : str, optional
            By default, the job's first.

        Returns
        -------
        Estimate, Posterior or ExactPosterior

        Examples
        --------
        >>> pd.DataFrame({"store": ["a", "a", "b"], "units": [1, 3, 6]}).to_csv("units.csv", index=False)
        >>> job = {"data": "units.csv", "by": "store", "keep": True, "models": {"counts": {"family": "poisson"}}}
        >>> round(float(mi.run_job(job, out="units").fit("a").params["mu"]), 6)
        2.0
        """
        if "fits" not in self._tables:
            raise SpecError("This job kept no fits. Set keep = true in it, and run it with --update.")
        methods, kept, failures = (
            self._manifest["job"]["methods"],
            self._rows_of("fits", key),
            self._rows_of("failures", key),
        )
        method = methods[0] if method is None else choice(method, "method", methods)
        if kept.empty and failures.empty:
            raise SpecError(f"The job has no group with the key {key!r}.")
        if model is None and kept["weight_"].max() > 0:
            model = kept["model"][kept["weight_"].idxmax()]
        if model is None and len(self._models) > 1 and len(kept):
            raise SpecError(f"The job has the models {listed(list(self._models))}. Choose one with model=.")
        model = next(iter(self._models)) if model is None else choice(model, "model", self._models)
        if (own := kept[(kept["model"] == model) & (kept["method"] == method)]).empty:
            told = pd.concat([failures[(failures["model"] == model) & (failures["method"] == method)], failures])
            raise FitError(f"The group {key!r} has no fit of {model!r} by {method!r}. {told['reason'].iloc[0]}")
        content, spec = read_member(self.out, own["archive_"].iloc[0], own["member_"].iloc[0]), self._models[model]
        return from_bytes(content, spec if isinstance(spec, CustomModel) else None)

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of manifest.json."""
        return copy.deepcopy(self._manifest)

    def summary(self) -> pd.DataFrame:
        """Count the groups of each model and method by their status."""
        counts = self._overview.statuses(compared=bool(self._manifest["job"]["criteria"]))
        return by_status(counts).rename_axis(columns=None)

    def _headline(self) -> list[str]:
        return self._opening_lines() + self._closing_lines()

    def _closing_lines(self) -> list[str]:
        """Name the groups that most need a person, and then count the harmless limits."""
        by, table, lines = self._manifest["job"]["by"], self._overview.attention, []
        if len(table):
            kinds = table.iloc[:, -3].value_counts(sort=False)
            counts = ", ".join(f"{need}: {count:,}" for need, count in kinds.items())
            lines.append(f"{plural(len(table), 'group')} to look at ({counts}), the most urgent first:")
        for i, (*_, need, model, why) in enumerate(table[:MAX_NAMED].to_numpy()):
            where = group_name(table.iloc[:, : len(by)], i) + ("" if pd.isna(model) else f", {model}")
            lines.append(f"{i + 1}. {where}: {need}. {textwrap.shorten(why, MAX_REASON, placeholder=' ...')}")
        if len(table) > MAX_NAMED:
            lines.append("The others are in report.html.")
        for model, limit, count in self._overview.limits.to_numpy():
            lines.append(
                f"Harmless: in {plural(count, 'group')}, {model} has {limit}, so a simpler model fits as well."
            )
        return lines

    def _opening_lines(self) -> list[str]:
        counts = self._manifest["counts"]
        failed = f"{counts['failed_groups']:,} with failures" if counts["failed_groups"] else "none failed"
        lines = [f"Job finished: {plural(counts['groups'], 'group')}, {failed}. Results are in {self.out}"]
        if self.n_kept:
            lines.append(f"Kept the work on {plural(self.n_kept, 'group')} from an earlier run.")
        return lines + self._overview.accuracy.lines()
