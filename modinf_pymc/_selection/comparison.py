"""The result of comparing models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import choice, quiet
from modinf_pymc._diagnostics import as_text, listed, plural
from modinf_pymc._results.base import Result
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.criteria import Criterion, all_criteria, criteria_named
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc.errors import FitError, SpecError, suggest

STACKING = "stacking"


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
    _fits: Mapping[str, Mapping[str, ModelFit]]
    _pointwise: Mapping[str, Pointwise]  # by predictive criterion
    _pareto_k: Mapping[str, np.ndarray]  # by model, before any repair
    _settings: Mapping[str, Any] | None = None  # the other options, where they would serve for more rows

    @property
    def table(self) -> pd.DataFrame:
        """The scores."""
        return self._table.copy()

    @property
    def folds(self) -> pd.DataFrame:
        """The folds' scores."""
        return self._folds.copy()

    @property
    def fits(self) -> dict[str, dict[str, ModelFit]]:
        """Each model's fits, by method."""
        return {name: dict(fits) for name, fits in self._fits.items()}

    @property
    def pareto_k(self) -> pd.DataFrame:
        """Each row's Pareto k under ``loo``, before any repair, with a column for each model."""
        return pd.DataFrame(dict(self._pareto_k), copy=True)

    def summary(self) -> pd.DataFrame:
        """Give the scores."""
        return self.table

    def _computed(self, name: str) -> Criterion:
        for criterion in criteria_named(self.criteria):
            if name in (criterion.name, criterion.column, criterion.ranked_by):
                return criterion
        raise SpecError(f"{name!r} was not computed: add it to compare's criteria. {suggest(name, self.criteria)}")

    def best(self, criterion: str) -> str:
        """Name the best model on a criterion. ``"evidence"`` and ``"probability"`` both allow for the model priors."""
        own = self._computed(criterion)
        merits = own.merits(self._table[own.ranked_by])
        if not (merits > -np.inf).any():
            raise FitError(f"No model has a finite score on {own.name}. {as_text(self._diagnostics[:3])}")
        return merits.idxmax()

    def differences(self, criterion: str) -> pd.DataFrame:
        """Give each model's score less the best one's, with its standard error.

        That is paired by row for predictive criteria, from Monte Carlo for the evidence, and NaN for the rest.
        """
        own = self._computed(criterion)
        return own.differences(
            self._table, "" if own.is_pointwise else self.best(own.name), self._pointwise.get(own.name)
        )

    @property
    def bayes_factors(self) -> pd.DataFrame:
        """The evidence of each row's model over that of each column's."""
        logs = self._table[self._computed("evidence").column]
        with quiet():
            factors = np.exp(np.subtract.outer(logs.to_numpy(), logs.to_numpy()))
        return pd.DataFrame(factors, index=logs.index, columns=list(logs.index))

    def weights(self, by: str = "evidence") -> pd.Series:
        """Give weights by ``evidence``, ``stacking``, ``aic``, ``aicc`` or ``bic``. A model without a score gets 0."""
        criterion = weighting_criterion(self, by)
        self.best(criterion.name)
        weights = self._pointwise[criterion.name].stacking() if by == STACKING else criterion.weights(self._table)
        return weights.reindex(self._table.index).fillna(0.0).rename("weight")

    def _finding(self, criterion: Criterion) -> tuple[str | None, str]:
        """Give a criterion's winner, if it had two models to choose from, and its finding in words."""
        try:
            best = self.best(criterion.name)
        except FitError:
            return None, "no model has a score"
        gaps = self.differences(criterion.name).drop(index=best).dropna(subset="difference")
        if gaps.empty:
            return None, f"only {best} has a score, so there is no winner"
        rival, lead, text = criterion.lead(self._table, best, gaps)
        if (error := gaps.loc[rival, "se"]) >= 0.005:
            text += f" ± {error:.2f}"
        if lead < 2 * error:
            return best, f"{text}, which is within noise"
        return best, f"{text}, which is too little to call" if lead < criterion.negligible else text

    @cached_property
    def _verdict(self) -> list[str]:
        winners: dict[str, list[str]] = {}
        lines = []
        for criterion in criteria_named(self.criteria):
            with quiet():
                best, text = self._finding(criterion)
            lines.append(f"{criterion.name}: {text}.")
            if best is not None:
                winners.setdefault(best, []).append(criterion.name)
        first = "; ".join(f"{name} is best on {listed(own)}" for name, own in winners.items())
        if len(winners) > 1:
            first = f"The criteria disagree: {first}"
        if not winners:
            scored = any(self._table[own.column].notna().any() for own in criteria_named(self.criteria))
            first = "No criterion has scores of two models to compare" if scored else "No model has a score"
        sizes = f"{plural(len(self._table), 'model')}, {plural(self.n_obs, 'observation')}"
        return [f"{first} ({sizes}).", *lines]

    @property
    def verdict(self) -> str:
        """The findings in words."""
        return "\n".join(self._verdict)

    def _headline(self) -> list[str]:
        return list(self._verdict)

    def _shown(self) -> pd.DataFrame:
        criteria = criteria_named(self.criteria)
        wanted = [name for criterion in criteria for name in criterion.fit_columns]
        wanted += [name for criterion in criteria for name in criterion.shown]
        return self._table[["status", *dict.fromkeys(wanted)]].round(3).rename_axis(None)


def weighting_criterion(comparison: Comparison, by: str) -> Criterion:
    """Give the criterion whose scores the weights `by` come from."""
    known = all_criteria()
    if choice(by, "by", [STACKING, *(name for name in known if known[name].gives_weights)]) != STACKING:
        return known[by]
    stackable = [name for name in known if known[name].is_pointwise]
    for name in stackable:
        if name in comparison.criteria:
            return known[name]
    raise SpecError(f"Stacking needs one of the criteria {', '.join(stackable)}. Add one to compare.")
