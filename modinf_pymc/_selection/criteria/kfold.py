"""K-fold cross-validation."""

from modinf_pymc._selection.criteria._predictive import ValidationCriterion
from modinf_pymc._selection.splits import Split, Splitter


class KFold(ValidationCriterion):
    title = "K-fold"
    rank = 60

    def splits(self, splitter: Splitter) -> list[Split]:
        return splitter.kfold()


CRITERION = KFold()
