"""The result of maximum likelihood or MAP."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.latent.integral import PARTIAL
from modinf_pymc._backend.mixed.builder import marginal_builder
from modinf_pymc._backend.problem import Target
from modinf_pymc._calls import quiet, share
from modinf_pymc._data.survey import NO_LIKELIHOOD
from modinf_pymc._diagnostics import Diagnostics, as_text, diagnostic, listed, plural
from modinf_pymc._results.base import NotAvailableError
from modinf_pymc._results.fit import DrawnFit, Limits
from modinf_pymc.errors import FitError, SpecError

_INTEGRATIONS = {
    "exact": "exactly",
    "quadrature": "by adaptive quadrature",
    "laplace": "by Laplace's approximation",
    PARTIAL: "by adaptive quadrature over the largest factor, and Laplace's approximation over the rest",
}


LEAST_PRINTED_P = 1e-30  # by Wald's test. The likelihood ratio's can be far larger, so a much weaker bound is printed


def _p_text(p: float) -> str:
    if math.isnan(p):
        return ""
    return "<1e-10" if p == 0 else f"{p:.3g}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(DrawnFit):
    """A point estimate, as `fit_ml` and `fit_map` return it.

    Attributes
    ----------
    params, stderr : pandas.Series
        The free parameters and their standard errors, on the user's scale.
    cov : pandas.DataFrame
        The inverse of the observed information, or for a curve by least squares, of the expected.
    loglik : float
        The log-likelihood at the estimate, without prior or penalty.
    n_params, n_obs : int
        The number of free parameters, and of observations.
    status : str
        ``ok``, ``boundary``, ``unbounded``, ``unidentified`` or ``not_converged``.
    method : str
        ``ml`` or ``map``.
    penalty : float, str or None
        The penalty, or ``"custom"`` for a function.
    l1_ratio : float
        The share of that which is on the absolute values.
    reml : bool
        Whether the estimate is by REML. `loglik` is then the restricted log-likelihood.
    integration : str or None
        How latent variables were integrated out: ``exact``, ``quadrature``, ``partial quadrature`` or ``laplace``.
    latent : pandas.DataFrame
        Each latent variable's ``mode`` and ``sd`` given the data, or a discrete one's ``value`` and ``probability``.
    group_effects : pandas.DataFrame
        For each effect: its ``group``, ``term`` and ``level``, and its ``mode`` and ``sd`` given the data.
    edf : pandas.Series
        Each smooth's effective degrees of freedom.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("poisson"), [1, 2, 6])
    >>> fit.status, round(float(fit.params["mu"]), 6), round(float(fit.stderr["mu"]), 6)
    ('ok', 3.0, 1.0)
    """

    _predictive_kind = "plug-in"
    _is_plug_in = True
    method: str
    loglik: float
    n_params: int
    penalty: float | str | None = None
    l1_ratio: float = 0.0
    _params: np.ndarray
    _cov: np.ndarray
    _point: np.ndarray  # what predictions use: as `_params`, but finite where coefficients grow without limit
    _penalty_function: Callable[[dict[str, Any]], Any] | None = None  # it is not saved

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._params, "estimate")

    @property
    def stderr(self) -> pd.Series:
        """The standard errors. They are NaN where the usual theory does not hold, and `notes` says why."""
        return self._series(np.sqrt(np.diag(self._cov)), "stderr")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        return pd.DataFrame(self._cov, index=self._index(), columns=self._index(), copy=True)

    @property
    def priors(self) -> dict[str, str]:
        """The priors that were used, as text by name. Maximum likelihood uses none."""
        return {} if self.method == "ml" else self._bound.prior_texts

    @property
    def reml(self) -> bool:
        """Whether the estimate is by restricted maximum likelihood."""
        builder = marginal_builder(self._bound)
        return builder is not None and builder.restricted

    @property
    def integration(self) -> str | None:
        """How group effects, or continuous latent variables, were integrated out. None where there are none."""
        with quiet():
            return self._bound.builder.integration

    @property
    def group_effects(self) -> pd.DataFrame:
        """The conditional modes and standard deviations, which take the parameters to be known."""
        if (builder := marginal_builder(self._bound)) is None or not self._bound.plan.has_groups:
            raise NotAvailableError(
                "This model has no group effects. A term such as (1 | g) adds them. See also .latent."
            )
        with quiet():
            return builder.effects_table(self._draws[0])

    @cached_property
    def _edf(self) -> pd.Series:
        if (builder := marginal_builder(self._bound)) is None or not self._bound.plan.has_smooths:
            raise NotAvailableError("This model has no smooth. A term such as s(x) adds one.")
        with quiet():
            return builder.given_data.effective_df(self._draws[0])

    @property
    def edf(self) -> pd.Series:
        """Each smooth's effective degrees of freedom, which are 1 for a straight line."""
        return self._edf.copy()

    @property
    def _is_plain(self) -> bool:
        return self.method == "ml" and not (self.penalty or self.reml or self._bound.plan.sampling)

    def _deviance(self) -> float:
        if self._bound.plan.sampling:
            raise NotAvailableError(f"{NO_LIKELIHOOD} So there is no AIC or BIC. Test terms with anova.")
        if self.reml:
            raise NotAvailableError(
                "A REML likelihood cannot be compared across fixed effects, so it has no AIC or BIC. Leave reml out."
            )
        if not self._is_plain:
            raise NotAvailableError(
                "AIC, AICc and BIC are defined for unpenalised maximum likelihood only: use fit_ml."
            )
        return math.nan if self.status == "unbounded" else -2 * self.loglik

    @property
    def aic(self) -> float:
        """2k - 2 loglik."""
        return self._deviance() + 2 * self.n_params

    @property
    def aicc(self) -> float:
        """AIC + 2k(k + 1) / (n - k - 1). It is NaN unless n > k + 1."""
        k, spare = self.n_params, self.n_obs - self.n_params - 1
        if k == 0:
            return self.aic
        return self.aic + 2 * k * (k + 1) / spare if spare > 0 else math.nan

    @property
    def bic(self) -> float:
        """k log n - 2 loglik."""
        return self._deviance() + self.n_params * math.log(self.n_obs)

    def summary(self, *, prob: float | None = None) -> pd.DataFrame:
        """Give each parameter's estimate and standard error. With `prob`, add ``lower``, ``upper`` and ``p_value``.

        All five are then those of `intervals`, whose standard errors allow for the degrees of freedom.
        """
        if prob is None:
            return pd.concat([self.params, self.stderr], axis=1)
        if self.l1_ratio:
            raise SpecError(str(diagnostic("after_selection")))
        if self.penalty:
            raise SpecError("A penalised estimate has no such intervals. intervals(fit) gives bootstrap ones.")
        return pd.DataFrame(self._interval_columns(share(prob, "prob")), index=self._index())

    def _interval_columns(self, prob: float, least_p: float = 0.0) -> dict[str, Any]:
        # The one import from a higher layer: an interval takes further fits, and what is printed must be the same.
        from modinf_pymc._analysis.intervals.of_estimate import parameter_columns

        with quiet():
            return parameter_columns(self, prob, least_p)

    @property
    def _has_intervals(self) -> bool:
        return bool(self._bound.names) and not self.penalty and self._knows_its_uncertainty

    @property
    def _knows_its_uncertainty(self) -> bool:
        return self.status not in ("unbounded", "not_converged")

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._params, np.sqrt(self._cov.diagonal())

    def _limits(self) -> Limits:
        if self.penalty or not self._bound.names:
            return Limits(*self._moments(), *np.full((2, len(self._params)), np.nan))
        columns = self._interval_columns(0.95, least_p=np.inf)
        return Limits(self._params, columns["stderr"], columns["lower"], columns["upper"])

    @property
    def _limits_title(self) -> str:
        return "penalised estimate" if self.penalty else "estimate and 95% interval"

    def _cautions(self) -> Diagnostics:
        """Say where the estimate is a true maximum, at which the usual theory still fails."""
        if self.status != "ok" or not self._bound.family.has_cautions:
            return ()
        return tuple(self._bound.distribution(self._draws).cautions())

    def _record(self) -> dict[str, Any]:
        facts = {key: getattr(self, key) for key in ("method", "loglik", "n_params", "penalty", "reml", "integration")}
        facts |= {"l1_ratio": self.l1_ratio} if self.l1_ratio else {}
        return facts | {"params": self._params, "cov": self._cov, "predicts_with": self._point}

    def _check_numbers(self) -> np.ndarray:
        """Densities at a collapsed or runaway point are all rounding, and would check nothing."""
        return super()._check_numbers() if self._knows_its_uncertainty else np.empty(0)

    @cached_property
    def _printed_columns(self) -> dict[str, Any]:
        columns = self._interval_columns(0.95, LEAST_PRINTED_P)
        p_values = [_p_text(p) for p in columns.pop("p_value")]
        return columns | {"p_value": p_values} if any(p_values) else columns

    def _shown(self) -> pd.DataFrame:
        if self.l1_ratio:
            return self.params.to_frame()
        return pd.DataFrame(self._printed_columns, index=self._index()) if self._has_intervals else self.summary()

    def _intervals_line(self) -> list[str]:
        return [
            "95% intervals. intervals(fit) names their methods, and takes any other quantity."
        ] * self._has_intervals

    @property
    def _draws(self) -> np.ndarray:
        if self.status == "unbounded" and not math.isfinite(self.loglik):
            raise FitError(f"An estimate whose likelihood is unbounded cannot predict. {as_text(self._diagnostics)}")
        return self._point[None]

    def _groups_line(self) -> list[str]:
        if hidden := self._bound.hidden:
            how = f"integrated out {_INTEGRATIONS[self.integration]}" if self.integration else "summed out"
            return [f"Latent {listed(hidden)} {how}: see .latent."]
        if (builder := marginal_builder(self._bound)) is None or not self._bound.plan.has_groups:
            return []
        sizes = {own.name: len(own.levels) for own in self._bound.learnt.groupings}
        groups = listed([f"{name} ({plural(size, 'group')})" for name, size in sizes.items()])
        return [f"Effects of {groups} integrated out {_INTEGRATIONS[builder.integration]}: see .group_effects."]

    def _smooths_line(self) -> list[str]:
        if not (self._bound.plan.has_smooths and self._knows_its_uncertainty):
            return []
        return [f"Effective degrees of freedom: {listed([f'{name} {edf:.2f}' for name, edf in self.edf.items()])}."]

    def _headline(self) -> list[str]:
        title = "Penalised ML estimate" if self.penalty else f"{self.method.upper()} estimate"
        scores = f"log-likelihood {self.loglik:.4f}"
        if self.reml:
            title, scores = "REML estimate", f"restricted {scores}"
        if self._bound.plan.sampling:
            title, scores = "Pseudo-ML estimate", "Standard errors are design-based."
        if self._is_plain and self.status != "unbounded":
            scores += f", AIC {self.aic:.4f}, BIC {self.bic:.4f}"
        scores += f", penalty {self.penalty}" if self.penalty else ""
        if self.l1_ratio:
            zeros = plural(int((self._params == 0).sum()), "coefficient")
            scores += f", l1_ratio {self.l1_ratio:g}. {zeros} at 0; there are no standard errors after selection."
        defaults = self._default_priors_line() if self.method == "map" else []
        return [
            f"{title} ({self._subject()}): {self.status}",
            scores,
            *self._groups_line(),
            *self._smooths_line(),
            *self._series_line(),
            *defaults,
            *self._intervals_line(),
        ]


def target_of(estimate: Estimate) -> Target:
    """Give what an estimate maximises."""
    if not isinstance(estimate.penalty, str):
        return Target(estimate.method, estimate.penalty, estimate.l1_ratio)
    if estimate._penalty_function is None:
        raise SpecError("A penalty function is not saved with its estimate, and this needs it. Fit the model again.")
    return Target(estimate.method, estimate._penalty_function)


def residual_df(estimate: Estimate) -> int:
    """Give the degrees of freedom of a normal linear model with a free spread, fitted by plain ML; otherwise 0."""
    bound = estimate._bound
    if estimate.method != "ml" or estimate.penalty or not bound.builder.is_linear_model:
        return 0
    has_spread = any(item.parameter == "sigma" for item in bound.layout.free.values())
    return estimate.n_obs - estimate.n_params + 1 if has_spread and estimate.status != "unbounded" else 0
