"""Validation on one split."""

from modinf_pymc._selection.criteria._predictive import ValidationCriterion
from modinf_pymc._selection.splits import Split, Splitter


class Holdout(ValidationCriterion):
    title = "hold-out"
    rank = 80

    def splits(self, splitter: Splitter) -> list[Split]:
        return splitter.holdout()


CRITERION = Holdout()
