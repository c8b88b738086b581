"""The widely applicable information criterion, on the scale of a log score."""

import numpy as np

from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._selection.criteria._base import Score
from modinf_pymc._selection.criteria._predictive import PredictiveCriterion
from modinf_pymc._selection.model_fits import ModelFits
from modinf_pymc._selection.splits import Split

MAX_VARIANCE = 0.4  # of a row's log-likelihood (Vehtari, Gelman and Gabry, 2017)


class Waic(PredictiveCriterion):
    title = "WAIC"
    rank = 70
    diagnostics = ("p_waic",)

    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        rows, counts, notes = fits.row_scores, fits.bound.counts, []
        lpd, variance = rows.lpd[rows.inverse], rows.variance[rows.inverse]
        if (high := ~(variance <= MAX_VARIANCE)).any():
            notes.append(
                diagnostic("high_waic_variance", limit=MAX_VARIANCE, count=high.sum(), rows=fits.labels_of(high))
            )
        values = np.where(np.isfinite(lpd), lpd - variance, lpd)
        return self.summed(values, counts, {"p_waic": float(counts @ variance)}, notes=notes)


CRITERION = Waic()
