"""The result of a job."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from modinf_pymc._results.base import Result, plural


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JobResult(Result):
    """What `run_job` returns: the files of the job's folder.

    Attributes
    ----------
    estimates, scores, failures : pandas.DataFrame
        The three Parquet files.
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
    _tables: Mapping[str, pd.DataFrame]
    _manifest: dict[str, Any]

    @property
    def estimates(self) -> pd.DataFrame:
        """One row for each group, model, method and parameter."""
        return self._tables["estimates"].copy()

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each group and model, with the columns of `Comparison.table`."""
        return self._tables["scores"].copy()

    @property
    def failures(self) -> pd.DataFrame:
        """One row for each fit that gave no result, with the reason."""
        return self._tables["failures"].copy()

    @property
    def manifest(self) -> dict[str, Any]:
        """The content of manifest.json."""
        return copy.deepcopy(self._manifest)

    def summary(self) -> pd.DataFrame:
        """Count the groups of each model and method by their status."""
        tables, keys = self._tables, [*self._manifest["job"]["by"], "model", "method"]
        fits = [
            tables["estimates"],
            tables["scores"].assign(method="compare"),
            tables["failures"].assign(status="failed"),
        ]
        if self._manifest["job"]["criteria"]:  # a reason that also cost a group its scores is given only once
            fits.append(fits[-1].assign(method="compare"))
        each = pd.concat([fit[[*keys, "status"]] for fit in fits]).drop_duplicates(keys)
        counts = each.groupby(["model", "method", "status"], sort=False).size().unstack(fill_value=0)
        return counts[sorted(counts, key=lambda status: status != "ok")].rename_axis(columns=None)

    def _headline(self) -> list[str]:
        counts = self._manifest["counts"]
        failed = f"{counts['failed_groups']:,} with failures" if counts["failed_groups"] else "none failed"
        lines = [f"Job finished: {plural(counts['groups'], 'group')}, {failed}. Results are in {self.out}"]
        if self.n_kept:
            lines.append(f"Kept the work on {plural(self.n_kept, 'group')} from an earlier run.")
        return lines
