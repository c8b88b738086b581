"""The evidence, and the models' posterior probabilities that follow from it."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._selection.criteria._base import Criterion, Score
from modinf_pymc._selection.evidence import find_evidence
from modinf_pymc._selection.model_fits import ModelFits
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._selection.splits import Split


class LogEvidence(Criterion):
    title = "evidence"
    rank = 90
    fit = "posterior"
    negligible = math.log(3)
    gives_weights = True
    column, ranked_by, quantity = "log_evidence", "probability", "log evidence"
    shown = ("log_evidence", "log_evidence_se", "probability")
    words = ("evidence_method",)

    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        found = find_evidence(fits.bound, lambda: fits.get("posterior"), fits.options.evidence_method, fits.seed)
        fits.prepare_prediction("posterior")
        cells = {"log_evidence": found.log_evidence, "log_evidence_se": found.se, "evidence_method": found.method}
        return Score(cells, list(found._diagnostics))

    def complete(self, table: pd.DataFrame, model_priors: Mapping[str, float]) -> list[Diagnostic]:
        logs = (table["log_evidence"] + np.log(pd.Series(model_priors))).dropna()
        if len(logs):
            table["probability"] = np.exp(logs - special.logsumexp(logs.to_numpy()))
        table["evidence_method"] = table["evidence_method"].astype(object).fillna("").astype(str)
        if 0 < len(absent := list(table.index[table["log_evidence"].isna()])) < len(table):
            return [diagnostic("left_out_of_probabilities", models=absent)]
        return []

    def differences(self, table: pd.DataFrame, best: str, pointwise: Pointwise | None) -> pd.DataFrame:
        errors = table["log_evidence_se"]
        return super().differences(table, best, None).assign(se=np.hypot(errors, errors[best]) * (table.index != best))

    def lead(self, table: pd.DataFrame, best: str, gaps: pd.DataFrame) -> tuple[str, float, str]:
        shares = table["probability"]
        rival = shares[gaps.index].idxmax()
        factor = -gaps.loc[rival, "difference"]
        text = f"{best}, with probability {shares[best]:.3g}; its log Bayes factor over {rival} is {factor:.2f}"
        return rival, float(np.log(shares[best] / shares[rival])), text

    def weights(self, table: pd.DataFrame) -> pd.Series:
        return table["probability"]


CRITERION = LogEvidence()
