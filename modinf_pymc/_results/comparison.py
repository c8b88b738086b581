"""The result of comparing models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._calls import choice, quiet
from modinf_pymc._results.base import Fitted, Result, listed, plural
from modinf_pymc._results.scores import Pointwise
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import FitError, SpecError, suggest

INFORMATION = ("aic", "aicc", "bic")
PREDICTIVE = ("loo", "exact_loo", "kfold", "waic", "holdout")  # in the order that stacking prefers them
COLUMNS = (
    {name: name for name in INFORMATION} | {name: f"elpd_{name}" for name in PREDICTIVE} | {"evidence": "log_evidence"}
)
WEIGHTINGS = ("evidence", "stacking", *INFORMATION)
# Gaps below these are too small to call, whatever their standard error.
_NEGLIGIBLE = dict.fromkeys(INFORMATION, 2.0) | dict.fromkeys(PREDICTIVE, 4.0) | {"evidence": float(np.log(3))}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """Models side by side, as `compare` returns them.

    Attributes
    ----------
    table : pandas.DataFrame
        One row a model, never rounded. A cell that does not apply is NaN, and the ``notes`` column says why.
    folds : pandas.DataFrame
        One row for each model and fold of a validation, with its ``log_score``, ``squared_error`` and ``error_rate``.
    fits : dict
        By model name, the fits to all rows that were needed: ``"ml"``, ``"map"``, ``"posterior"``, ``"exact"``.
    verdict : str
        The best model on each criterion, and whether its lead is more than noise.
    criteria : tuple of str
        The criteria that were computed.

    Examples
    --------
    >>> models = {"fair": mi.Model("bernoulli", fixed={"p": 0.5}), "free": mi.Model("bernoulli")}
    >>> mi.compare(models, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], criteria=["aic", "bic"]).best("bic")
    'fair'
    """

    criteria: tuple[str, ...]
    refit: str
    n_obs: int
    _models: Mapping[str, Model | CustomModel]
    _model_priors: Mapping[str, float]
    _table: pd.DataFrame
    _folds: pd.DataFrame
    _fits: Mapping[str, Mapping[str, Fitted]]
    _pointwise: Mapping[str, Pointwise]  # by predictive criterion
    _pareto_k: Mapping[str, np.ndarray]  # by model, before any repair

    @property
    def table(self) -> pd.DataFrame:
        """The scores."""
        return self._table.copy()

    @property
    def folds(self) -> pd.DataFrame:
        """The folds' scores."""
        return self._folds.copy()

    @property
    def fits(self) -> dict[str, dict[str, Fitted]]:
        """Each model's fits, by method."""
        return {name: dict(fits) for name, fits in self._fits.items()}

    @property
    def pareto_k(self) -> pd.DataFrame:
        """Each row's Pareto k under ``loo``, before any repair, with a column for each model."""
        return pd.DataFrame(dict(self._pareto_k), copy=True)

    def summary(self) -> pd.DataFrame:
        """Give the scores."""
        return self.table

    def _computed(self, criterion: str) -> str:
        name = next((key for key, column in COLUMNS.items() if criterion in (key, column)), criterion)
        name = "evidence" if name == "probability" else name
        if name not in self.criteria:
            raise SpecError(
                f"{criterion!r} was not computed: add it to compare's criteria. {suggest(criterion, self.criteria)}"
            )
        return name

    def _merits(self, criterion: str) -> pd.Series:
        """Give scores on which higher is better."""
        scores = self._table[COLUMNS[criterion]]
        return -scores if criterion in INFORMATION else scores

    def best(self, criterion: str) -> str:
        """Name the best model on a criterion. ``"evidence"`` and ``"probability"`` both allow for the model priors."""
        name = self._computed(criterion)
        merits = self._table["probability"] if name == "evidence" else self._merits(name)
        if not (merits > -np.inf).any():
            raise FitError(f"No model has a finite score on {name}. {' '.join(self._notes[:3])}")
        return merits.idxmax()

    def differences(self, criterion: str) -> pd.DataFrame:
        """Give each model's score less the best one's, with its standard error.

        That is paired by row for predictive criteria, from Monte Carlo for the evidence, and NaN for the rest.
        """
        name = self._computed(criterion)
        if name in PREDICTIVE:
            return self._pointwise[name].differences().reindex(self._table.index)
        scores, best = self._table[COLUMNS[name]], self.best(name)
        errors = self._table["log_evidence_se"] if name == "evidence" else scores * np.nan
        return pd.DataFrame(
            {"difference": scores - scores[best], "se": np.hypot(errors, errors[best]) * (scores.index != best)}
        )

    @property
    def bayes_factors(self) -> pd.DataFrame:
        """The evidence of each row's model over that of each column's."""
        logs = self._table[COLUMNS[self._computed("evidence")]]
        with quiet():
            return pd.DataFrame(
                np.exp(np.subtract.outer(logs.to_numpy(), logs.to_numpy())), index=logs.index, columns=list(logs.index)
            )

    def _stacked_on(self) -> str:
        if not (found := [name for name in PREDICTIVE if name in self.criteria]):
            raise SpecError(f"Stacking needs one of the criteria {', '.join(PREDICTIVE)}. Add one to compare.")
        return found[0]

    def weights(self, by: str = "evidence") -> pd.Series:
        """Give weights by ``evidence``, ``stacking``, ``aic``, ``aicc`` or ``bic``. A model without a score gets 0."""
        if choice(by, "by", WEIGHTINGS) == "stacking":
            self.best(self._stacked_on())
            weights = self._pointwise[self._stacked_on()].stacking()
        elif by == "evidence":
            self.best(by)
            weights = self._table["probability"]
        else:
            self.best(by)
            merits = self._merits(by).dropna()
            weights = pd.Series(special.softmax(merits.to_numpy() / 2), index=merits.index)
        return weights.reindex(self._table.index).fillna(0.0).rename("weight")

    def _finding(self, criterion: str, best: str) -> str:
        gaps = self.differences(criterion).drop(index=best).dropna(subset="difference")
        if gaps.empty:
            return f"{criterion}: {best}, the only model with a score."
        if criterion == "evidence":
            shares = self._table["probability"]
            rival = shares[gaps.index].idxmax()
            lead, error = float(np.log(shares[best] / shares[rival])), gaps.loc[rival, "se"]
            text = (
                f"{best}, with probability {shares[best]:.3g}; its log Bayes factor over {rival} is "
                f"{-gaps.loc[rival, 'difference']:.2f}"
            )
        else:
            rival = gaps["difference"].abs().idxmin()
            lead, error = abs(gaps.loc[rival, "difference"]), gaps.loc[rival, "se"]
            text = f"{best}, ahead of {rival} by {lead:.2f}"
        text += f" ± {error:.2f}" if error >= 0.005 else ""
        remark = (
            ", which is within noise"
            if lead < 2 * error
            else ", which is too little to call"
            if lead < _NEGLIGIBLE[criterion]
            else ""
        )
        return f"{criterion}: {text}{remark}."

    @cached_property
    def _verdict(self) -> list[str]:
        winners: dict[str, list[str]] = {}
        lines = []
        for criterion in self.criteria:
            try:
                best = self.best(criterion)
            except FitError:
                lines.append(f"{criterion}: no model has a score.")
                continue
            winners.setdefault(best, []).append(criterion)
            with quiet():
                lines.append(self._finding(criterion, best))
        if len(winners) > 1:
            first = "The criteria disagree: " + "; ".join(
                f"{name} is best on {listed(own)}" for name, own in winners.items()
            )
        else:
            first = next((f"{name} is best on {listed(own)}" for name, own in winners.items()), "No model has a score")
        return [f"{first} ({plural(len(self._table), 'model')}, {plural(self.n_obs, 'observation')}).", *lines]

    @property
    def verdict(self) -> str:
        """The findings in words."""
        return "\n".join(self._verdict)

    def _headline(self) -> list[str]:
        return list(self._verdict)

    def _shown(self) -> pd.DataFrame:
        wanted = ["status", "n_params", "loglik"]
        wanted += [name for item in self.criteria for name in (COLUMNS[item], f"{COLUMNS[item]}_se")] + ["probability"]
        return self._table[[name for name in wanted if name in self._table]].round(3).rename_axis(None)


def models_of(comparison: Comparison) -> Mapping[str, Model | CustomModel]:
    """Give the specs by name."""
    return comparison._models


def model_priors_of(comparison: Comparison) -> Mapping[str, float]:
    """Give the models' prior probabilities by name."""
    return comparison._model_priors


def pointwise_of(comparison: Comparison) -> Mapping[str, Pointwise]:
    """Give the rows' scores by predictive criterion."""
    return comparison._pointwise
