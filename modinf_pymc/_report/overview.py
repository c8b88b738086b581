"""Count a job's fits and find its groups in trouble, from one part of its tables at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._report.accuracy import Accuracy
from modinf_pymc._report.attention import harmless_limits, is_harmless, needs_care, ranked, unused_name

_FIT = ["model", "method", "status"]

type Labels = tuple[Any, ...]


def labels_of(frame: pd.DataFrame, columns: Sequence[str]) -> list[Labels]:
    """Give each row's values in some columns. An empty one is None, which equals itself."""
    return list(map(tuple, frame[list(columns)].astype(object).to_numpy(na_value=None, copy=True)))


def count_table(counts: Counter[Labels], columns: Sequence[str], name: str = "count") -> pd.DataFrame:
    """Lay out counts in the order in which their labels first came."""
    return pd.DataFrame([(*labels, count) for labels, count in counts.items()], columns=[*columns, name])


def by_status(counts: pd.DataFrame) -> pd.DataFrame:
    """Spread the counts of `Overview.statuses` into a column for each status, with ``ok`` first."""
    wide = counts.groupby(_FIT, sort=False)["count"].sum().astype(int).unstack(fill_value=0)
    return wide[sorted(wide, key=lambda status: status != "ok")]


class _Results:
    """What is kept of the estimates, or of the scores."""

    def __init__(self, by: list[str]) -> None:
        self._by = by
        self.counts: Counter[Labels] = Counter()
        self.troubled: list[pd.DataFrame] = []
        self.harmless: list[pd.DataFrame] = []

    def add(self, part: pd.DataFrame, failed: set[Labels], limit_columns: list[str]) -> None:
        by = self._by
        codes = unused_name("codes", by)
        fits = part[[*by, *_FIT, "notes", codes]].drop_duplicates()
        self.counts.update(labels_of(fits.drop_duplicates([*by, "model", "method"]), _FIT))
        has_failure = np.array([key in failed for key in labels_of(fits, by)], bool)
        self.troubled.append(fits[has_failure | needs_care(fits, by)])
        self.harmless.append(part.loc[is_harmless(part, by), [*by, "model", *limit_columns, codes]])


class Overview:
    """The counts of a job's fits, and the rows of only those groups that are in trouble or at a limit.

    Add each table in at least one part, and ask only afterwards. A part of the estimates or of the scores holds
    whole groups, and comes after those groups' failures.
    """

    def __init__(self, by: list[str]) -> None:
        self.by = by
        self.accuracy = Accuracy(by)
        self._failed: set[Labels] = set()
        self._failures: list[pd.DataFrame] = []
        self._estimates = _Results(by)
        self._scores = _Results(by)
        self._unpredicted: dict[Labels, Labels] = {}  # the first failed row, by key and model

    def add_failures(self, part: pd.DataFrame) -> None:
        """Take some of the failures."""
        self._failures.append(part)
        self._failed.update(labels_of(part, self.by))

    def add_estimates(self, part: pd.DataFrame) -> None:
        """Take some groups' estimates."""
        self._estimates.add(part, self._failed, ["parameter", "estimate"])

    def add_scores(self, part: pd.DataFrame) -> None:
        """Take some groups' scores."""
        self._scores.add(part.assign(method="compare"), self._failed, [])

    def add_predictions(self, part: pd.DataFrame) -> None:
        """Take some of the predictions."""
        failed = part.loc[part["status"] == "failed", [*self.by, "model", "status", "notes"]]
        for fit, row in zip(labels_of(failed, [*self.by, "model"]), failed.to_numpy(object), strict=True):
            self._unpredicted.setdefault(fit, tuple(row))

    @property
    def n_failed_groups(self) -> int:
        """The number of groups with a failure. Rows without a key are no group."""
        return sum(None not in key for key in self._failed)

    @property
    def has_failures(self) -> bool:
        """Whether any fit or prediction failed."""
        return bool(self._failed or self._unpredicted)

    @property
    def failures(self) -> pd.DataFrame:
        """All the failures."""
        return pd.concat(self._failures, ignore_index=True)

    @property
    def troubled(self) -> dict[str, pd.DataFrame]:
        """The fits in the estimates and in the scores that need care, or whose group has a failure."""
        tables = {"estimates": self._estimates, "scores": self._scores}
        return {name: pd.concat(own.troubled, ignore_index=True) for name, own in tables.items()}

    @cached_property
    def attention(self) -> pd.DataFrame:
        """A row for each group that needs a person, the most urgent first."""
        rows = list(self._unpredicted.values())
        predictions = pd.DataFrame(rows, columns=[*self.by, "model", "status", "notes"]) if rows else None
        troubled = self.troubled
        return ranked(
            troubled["estimates"], troubled["scores"], self.failures, predictions, self.by, self.accuracy.drifted
        )

    @cached_property
    def limits(self) -> pd.DataFrame:
        """The number of groups at each harmless limit of each model."""
        return harmless_limits(pd.concat(self._estimates.harmless), pd.concat(self._scores.harmless), self.by)

    def statuses(self, *, compared: bool) -> pd.DataFrame:
        """Count the groups by model, method and status. A failure counts only where that fit has no result.

        If the models were `compared`, one that could not be fitted has no score either, though that is told only once.
        """
        fit = [*self.by, "model", "method"]
        failures = self.failures
        failed = labels_of(failures, fit)
        if compared:
            failed += labels_of(failures.dropna(subset="model").assign(method="compare"), fit)
        with_result = {own for rows in self.troubled.values() for own in labels_of(rows, fit)}
        counts = self._estimates.counts + self._scores.counts
        counts.update((*own[-2:], "failed") for own in dict.fromkeys(failed) if own not in with_result)
        return count_table(counts, _FIT)
