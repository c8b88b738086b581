"""What a criterion provides. Tables, plots, reports, jobs and the command line ask it, and know none by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._selection.model_fits import ModelFits
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._selection.splits import Split, Splitter


@dataclass(frozen=True)
class Score:
    """One model on one criterion: its cells in the table, the rows' own scores where there are any, and diagnostics."""

    cells: dict[str, Any]
    notes: list[Diagnostic] = field(default_factory=list)
    failure: str | None = None  # why there is no score, although there are cells
    pointwise: tuple[np.ndarray, np.ndarray] | None = None  # each row's score, and how often it counts
    folds: list[dict[str, Any]] = field(default_factory=list)
    pareto_k: np.ndarray | None = None


class Criterion(ABC):
    """A way to score models. Its name is that of its file."""

    title: str
    rank: int  # its place in lists, and in the order that stacking prefers
    fit: str  # the fit that it judges: ``ml``, ``posterior``, or ``refit`` for the one that that option names
    lower_is_better = False
    per_log_score = 1  # how many of its units make one of a log score
    negligible: float  # a lead that is too little to call, whatever its standard error
    is_pointwise = False  # whether it is a sum over rows, which can be paired and stacked
    gives_weights = False
    fit_columns: tuple[str, ...] = ()  # columns about the fit, which stand before all scores
    diagnostics: tuple[str, ...] = ()  # further columns of numbers
    words: tuple[str, ...] = ()  # and of text

    @property
    def name(self) -> str:
        """The name that users give."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def column(self) -> str:
        """The column of its scores."""
        return self.name

    @property
    def ranked_by(self) -> str:
        """The column that names the best model."""
        return self.column

    @property
    def shown(self) -> tuple[str, ...]:
        """The columns that a display shows."""
        return (self.column,)

    @property
    def quantity(self) -> str:
        """What a score is called on an axis."""
        return self.title

    @abstractmethod
    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        """Score one model."""

    def splits(self, splitter: Splitter) -> list[Split]:
        """Give the splits of the rows that all models are scored on."""
        return []

    def complete(self, table: pd.DataFrame, model_priors: Mapping[str, float]) -> list[Diagnostic]:
        """Fill in the cells that depend on all the models, and give any notes."""
        return []

    def merits(self, scores: pd.Series) -> pd.Series:
        """Turn scores so that higher is better."""
        return -scores if self.lower_is_better else scores

    def differences(self, table: pd.DataFrame, best: str, pointwise: Pointwise | None) -> pd.DataFrame:
        """Give each model's score less that of the `best`, with the standard error of that."""
        return pd.DataFrame({"difference": table[self.column] - table.loc[best, self.column], "se": np.nan})

    def lead(self, table: pd.DataFrame, best: str, gaps: pd.DataFrame) -> tuple[str, float, str]:
        """Give the nearest rival among `gaps`, the lead over it, and that in words."""
        rival = gaps["difference"].abs().idxmin()
        lead = abs(gaps.loc[rival, "difference"])
        return rival, lead, f"{best}, ahead of {rival} by {lead:.2f}"

    def weights(self, table: pd.DataFrame) -> pd.Series:
        """Give the models' weights, where it `gives_weights`."""
        raise NotImplementedError
