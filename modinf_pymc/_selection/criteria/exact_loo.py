"""Leave-one-out cross-validation, with a refit for each row."""

from typing import Any

from modinf_pymc._selection.criteria._predictive import ValidationCriterion
from modinf_pymc._selection.model_fits import ModelFits, require_exchangeable
from modinf_pymc._selection.splits import Split
from modinf_pymc._selection.validate import Validation, leave_one_out


class ExactLoo(ValidationCriterion):
    title = "exact LOO"
    rank = 50

    def validation(self, fits: ModelFits, splits: list[Split], *settings: Any) -> Validation:
        require_exchangeable(fits.bound)
        return leave_one_out(fits.bound, *settings)


CRITERION = ExactLoo()
