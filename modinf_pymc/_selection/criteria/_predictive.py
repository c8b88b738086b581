"""What the criteria that estimate the expected log predictive density share."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import child_seed
from modinf_pymc._selection.criteria._base import Criterion, Score
from modinf_pymc._selection.model_fits import ModelFits, refit_methods
from modinf_pymc._selection.pointwise import Pointwise, total
from modinf_pymc._selection.splits import Split
from modinf_pymc._selection.validate import Validation, validate


class PredictiveCriterion(Criterion):
    """A sum of the rows' log densities."""

    fit = "posterior"
    negligible = 4.0
    is_pointwise = True
    quantity = "elpd"

    @property
    def column(self) -> str:
        return f"elpd_{self.name}"

    @property
    def shown(self) -> tuple[str, ...]:
        return self.column, f"{self.column}_se"

    def summed(self, values: np.ndarray, counts: np.ndarray, cells: dict[str, Any], **details: Any) -> Score:
        """Make the score from the rows' own."""
        cells = dict(zip(self.shown, total(values, counts), strict=True)) | cells
        return Score(cells, pointwise=(values, counts), **details)

    def differences(self, table: pd.DataFrame, best: str, pointwise: Pointwise | None) -> pd.DataFrame:
        assert pointwise is not None
        return pointwise.differences().reindex(table.index)


class ValidationCriterion(PredictiveCriterion):
    """The log densities of rows that a real refit has not seen."""

    fit = "refit"

    def validation(self, fits: ModelFits, splits: list[Split], *settings: Any) -> Validation:
        """Refit and score."""
        return validate(fits.bound, splits, *settings)

    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        options, seed = fits.options, child_seed(fits.seed, self.name)
        found = self.validation(
            fits, splits, refit_methods()[options.refit], options.sampling, options.max_refits, seed
        )
        fits.prepare_prediction(options.refit)
        notes = [note.within(f"In {self.name}, ") for note in found.notes]
        return self.summed(found.values, found.counts, {}, notes=notes, folds=found.folds)
