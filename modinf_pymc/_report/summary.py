"""All that a job's report shows, gathered from one part of its tables at a time."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from modinf_pymc._report.overview import Labels, Overview, labels_of
from modinf_pymc._selection.criteria import all_criteria

MAX_LISTED = 200  # rows of a table with a row for each group
MAX_NAMED_GROUPS = 30  # up to here a picture shows each group, and past it their distribution


def numbered(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Index the rows by the number of their group."""
    numbers: dict[Labels, int] = {}
    return frame.set_axis(pd.Index([numbers.setdefault(key, len(numbers)) for key in labels_of(frame, by)], dtype=int))


class Listing:
    """A table's first rows, its length, and the columns that have a value in any row."""

    def __init__(self, *parts: pd.DataFrame) -> None:
        self.first = pd.DataFrame()
        self.n_rows = 0
        self.used: set[str] = set()
        for part in parts:
            self.add(part)

    def add(self, part: pd.DataFrame) -> None:
        """Take the next rows."""
        if not self.n_rows:
            self.first = part[:MAX_LISTED]
        elif self.n_rows < MAX_LISTED:
            self.first = pd.concat([self.first, part[: MAX_LISTED - self.n_rows]])
        self.n_rows += len(part)
        self.used |= {
            name for name in part if name not in self.used and (part[name].notna() & (part[name] != "")).any()
        }


class Spread:
    """The sound estimates of one model by one method. `named` has their rows only while the groups are few."""

    def __init__(self) -> None:
        self.n_groups = 0
        self.named: list[pd.DataFrame] = []
        self._values: dict[str, list[np.ndarray]] = {}

    def add(self, rows: pd.DataFrame) -> None:
        """Take rows that are indexed by group."""
        self.n_groups += rows.index.nunique()
        self.named = [*self.named, rows] if self.n_groups <= MAX_NAMED_GROUPS else []
        for name, own in rows.groupby("parameter", sort=False)["estimate"]:
            self._values.setdefault(str(name), []).append(own.to_numpy(float, copy=True))

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters."""
        return list(self._values)

    def values(self, parameter: str) -> np.ndarray:
        """Give one parameter's estimates."""
        return np.concatenate(self._values[parameter])


def _wins(scores: pd.DataFrame) -> dict[str, list[str]]:
    """Name each group's best model, by criterion. A tie goes to the first; one score is no win."""
    wins = {}
    for criterion in all_criteria().values():
        if criterion.ranked_by in scores:
            merits = criterion.merits(pd.Series(scores[criterion.ranked_by].to_numpy(float)))
            contested = merits.notna().groupby(scores.index).transform("sum") > 1
            usable = ((merits > -np.inf) & contested).to_numpy()
            best = merits[usable].groupby(scores.index[usable]).idxmax()
            wins[criterion.title] = scores["model"].iloc[best.to_numpy(int)].tolist()
    return wins


class JobSummary:
    """Counts, the first rows of each table, the rows of groups in trouble, and one float for each sound estimate."""

    def __init__(self, by: list[str]) -> None:
        self.by = by
        self.overview = Overview(by)
        self.estimates = Listing()
        self.scores = Listing()
        self.predictions: Listing | None = None
        self.n_estimated = 0  # groups
        self.n_scored = 0
        self.spreads: dict[Labels, Spread] = {}  # by model and method
        self.parameters: dict[Labels, None] = {}  # each model, method and parameter with a sound estimate, in order
        self.left_out: Counter[Labels] = Counter()  # by model, method, parameter and reason
        self.prediction_counts: Counter[Labels] = Counter()  # by model and status
        self._scored_models: dict[str, None] = {}
        self._wins: dict[str, Counter[str]] = {}

    def add_groups(
        self, estimates: pd.DataFrame, scores: pd.DataFrame, failures: pd.DataFrame, unlike: Sequence[str] = ()
    ) -> None:
        """Take all the rows of some groups.

        `unlike` says, for each row of `estimates`, why it means something else than in other groups, or is empty.
        """
        self.overview.add_failures(failures)
        self.overview.add_estimates(estimates)
        self.overview.add_scores(scores)
        if len(estimates):
            self._add_estimates(numbered(estimates, self.by), unlike)
        if len(scores):
            self._add_scores(numbered(scores, self.by))

    def _add_estimates(self, estimates: pd.DataFrame, unlike: Sequence[str]) -> None:
        self.estimates.add(estimates)
        self.n_estimated += estimates.index.nunique()
        marked = estimates[["model", "method", "parameter"]].assign(why=list(unlike) or "")
        is_sound = (estimates["status"] == "ok").to_numpy() & np.isfinite(estimates["estimate"].to_numpy(float))
        is_alike = (marked["why"] == "").to_numpy()
        self.left_out.update(labels_of(marked[is_sound & ~is_alike], list(marked)))
        sound = estimates[is_sound & is_alike]
        self.parameters |= dict.fromkeys(labels_of(sound, ["model", "method", "parameter"]))
        for fit, rows in sound.groupby(["model", "method"], sort=False):
            self.spreads.setdefault(fit, Spread()).add(rows)

    def _add_scores(self, scores: pd.DataFrame) -> None:
        self.scores.add(scores)
        self.n_scored += scores.index.nunique()
        self._scored_models |= dict.fromkeys(scores["model"].unique())
        for title, best in _wins(scores).items():
            self._wins.setdefault(title, Counter()).update(best)

    def add_predictions(self, part: pd.DataFrame) -> None:
        """Take the next rows of the predictions."""
        self.overview.add_predictions(part)
        if self.predictions is None:
            self.predictions = Listing()
        self.predictions.add(part)
        self.prediction_counts.update(labels_of(part, ["model", "status"]))

    def wins(self) -> pd.DataFrame:
        """Count the groups in which each model is best, with a column for each criterion."""
        models = list(self._scored_models)
        return pd.DataFrame({title: [own[name] for name in models] for title, own in self._wins.items()}, index=models)
