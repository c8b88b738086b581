"""What the information criteria share."""

import pandas as pd
from scipy import special

from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._selection.criteria._base import Criterion, Score
from modinf_pymc._selection.model_fits import ModelFits
from modinf_pymc._selection.splits import Split

NEW_GROUPS = diagnostic("marginal_criteria")


class InformationCriterion(Criterion):
    """The deviance at the ML estimate, plus a charge for its parameters. `Estimate` has it under the same name."""

    fit = "ml"
    lower_is_better = True
    per_log_score = 2
    negligible = 2.0
    gives_weights = True
    fit_columns = ("n_params", "loglik")

    def undefined(self, n_params: int, n_obs: int) -> str | None:
        """Say why there is no score, if there is none."""
        return None

    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        fit = fits.get("ml")
        cells = {"n_params": fit.n_params, "loglik": fit.loglik, self.column: getattr(fit, self.name)}
        if fit.status == "unbounded":
            return Score(cells, failure="a model whose likelihood is unbounded is never ranked.")
        has_groups = (
            fit._bound.plan.has_groups or (fit.integration and fit._bound.in_code)
        ) and NEW_GROUPS not in fits.notes
        return Score(cells, [NEW_GROUPS] if has_groups else [], failure=self.undefined(fit.n_params, fit.n_obs))

    def weights(self, table: pd.DataFrame) -> pd.Series:
        scores = table[self.column].dropna()
        return pd.Series(special.softmax(-scores.to_numpy() / 2), index=scores.index)
