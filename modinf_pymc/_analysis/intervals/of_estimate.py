"""Choose the method for each entry of a quantity, where the result is a point estimate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._analysis.intervals import wald
from modinf_pymc._analysis.intervals.bootstrap import Replicates, bootstrap, resample
from modinf_pymc._analysis.intervals.clusters import whole_groups
from modinf_pymc._analysis.intervals.defaults import default_answers, exact_answer, local_quantity
from modinf_pymc._analysis.intervals.linear_model import linear_model_parameters
from modinf_pymc._analysis.intervals.sandwich import Sandwich
from modinf_pymc._analysis.profile.ends import profile
from modinf_pymc._analysis.quantities import expressions
from modinf_pymc._analysis.quantities.columns import group_codes, training_column
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, Quantity
from modinf_pymc._backend.mixed.designs import has_processes
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import child_seed
from modinf_pymc._diagnostics import diagnostic, listed
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._inference.uncertainty.approximation import approximation
from modinf_pymc._inference.uncertainty.survey import design_df
from modinf_pymc._results.estimate import Estimate, residual_df
from modinf_pymc.errors import DataError, SpecError

# The methods that suit each kind of estimate.
METHODS = {
    "an ML estimate": ("profile", "wald", "t", "robust", "bootstrap"),
    "a penalised estimate": ("bootstrap",),
    "a MAP estimate": ("wald", "bootstrap"),
    "a survey's estimate": ("wald",),
}
FEW_CLUSTERS = 30


@dataclass(frozen=True)
class Options:
    """The checked options of `intervals` and `effects`."""

    prob: float
    method: str | None
    cluster: Any
    replicates: int
    seed: int
    least_p: float = 0.0  # where Wald's p-value is below this, a profile's own is not worth its search
    may_profile: bool = True  # if not, every default interval is an estimate and a multiple of its standard error


def _kind(fit: Estimate) -> str:
    if fit._bound.plan.sampling:
        return "a survey's estimate"
    if fit.penalty:
        return "a penalised estimate"
    return "an ML estimate" if fit.method == "ml" else "a MAP estimate"


def _method_for_all(fit: Estimate, options: Options) -> str | None:
    """Check the method, and give the one that every entry gets, if they do not each get their own default."""
    kind, method = _kind(fit), options.method
    if method is not None and method not in METHODS[kind]:
        raise SpecError(f"method={method!r} does not suit {kind}. Use {listed(list(map(repr, METHODS[kind])))}.")
    if fit._bound.plan.sampling:
        if options.cluster is not None or fit.penalty:
            raise SpecError("A survey's intervals take no penalty, and their cluster is that of the model's sampling.")
        return "wald"
    if options.cluster is not None:
        if method not in (None, "robust", "bootstrap"):
            raise SpecError(f"cluster needs method='robust' or method='bootstrap', not {method!r}.")
        return method or ("robust" if "robust" in METHODS[kind] else "bootstrap")
    return method or ("bootstrap" if fit.penalty else None)


class EstimateAnswers:
    """Answers for one estimate. All its quantities share one sandwich, and one set of resamples."""

    def __init__(self, fit: Estimate, options: Options) -> None:
        self.fit, self.options, self.method = fit, options, _method_for_all(fit, options)
        self.clusters: np.ndarray | None = None
        if options.cluster is not None:
            self.clusters, _ = group_codes(training_column(fit._bound, options.cluster, "cluster"))
            if not self.clusters.any():
                raise DataError("All rows are in one cluster, so there is nothing to measure the spread by.")
        if fit.reml and self.method == "robust":
            raise SpecError("The sandwich needs a likelihood that is a sum over clusters. Leave reml out.")
        if fit._bound.hidden and self.method in ("robust", "bootstrap"):
            raise SpecError(
                f"method={self.method!r} needs independent rows, and these may share the latent variables "
                f"{list(fit._bound.hidden)}. Use method='profile'."
            )
        if has_processes(fit._bound.plan) and self.method in ("robust", "bootstrap"):
            raise SpecError(
                f"method={self.method!r} needs independent rows, and a smooth or an autoregression ties them together. "
                "Leave method and cluster out."
            )
        if fit.integration and self.method in ("robust", "bootstrap"):
            self.clusters = whole_groups(make_problem(fit._bound, ML).integral.pattern, self.clusters)

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(approximation(self.fit), self.clusters)

    @cached_property
    def _replicates(self) -> Replicates:
        return resample(self.fit, self.clusters, self.options.replicates, child_seed(self.options.seed, "bootstrap"))

    def _check(self, quantity: Quantity) -> None:
        name = quantity.labels[0][0]
        if quantity.is_event:
            raise SpecError(
                f"{name!r} is a comparison, which has a probability only under a posterior. Use sample or exact, "
                "or ask for the difference of its two sides, whose p-value tests it."
            )
        if quantity.jumps and self.method != "bootstrap":
            raise SpecError(f"{name!r} moves in steps, so it has no slope to work from. Use method='bootstrap'.")

    def _by_named_method(self, quantity: Quantity) -> Answer:
        fit, prob, entries = self.fit, self.options.prob, quantity.entries
        local = (
            LocalQuantity(fit, quantity) if self.method in ("robust", "bootstrap") else local_quantity(fit, quantity)
        )
        if self.method == "profile" and local.reads_smooth:
            raise SpecError("A smooth is integrated out, so what depends on it has no profile. Leave method out.")
        if self.method == "profile":
            return profile(local, entries, prob)
        if self.method == "t":
            return self._by_t(local)
        if self.method == "robust" and local.near.factor.size:
            return wald.robust(local, entries, prob, self._sandwich, "row" if self.clusters is None else "cluster")
        if self.method == "bootstrap" and local.problem.dim:
            answer = bootstrap(local, entries, prob, self._replicates)
            if self.clusters is not None and (count := self.clusters.max() + 1) < FEW_CLUSTERS:
                answer.remark(True, diagnostic("few_clusters", count=count))
            return answer
        if fit._bound.plan.sampling:
            return wald.symmetric(local, entries, "design", local.stderr, design_df(fit._bound), prob)
        return wald.plain_wald(local, entries, prob)

    def _by_t(self, local: LocalQuantity) -> Answer:
        answer = exact_answer(local, self.options.prob)
        if len(others := np.setdiff1d(local.quantity.entries, answer.entries)):
            raise SpecError(
                "method='t' is only for what is linear in the coefficients of a normal linear model with a free "
                f"spread, and {local.quantity.labels[others[0]][0]!r} is not. Leave method out."
            )
        return answer

    def _by_default(self, quantity: Quantity) -> list[Answer]:
        fit, are_free = self.fit, quantity.parameters and set(quantity.parameters) <= set(self.fit._bound.names)
        if are_free and fit.status == "ok" and residual_df(fit):
            return linear_model_parameters(fit, quantity, self.options.prob)
        return default_answers(
            local_quantity(fit, quantity), self.options.prob, self.options.least_p, may_profile=self.options.may_profile
        )

    def _without_intervals(self, quantity: Quantity, code: str) -> Answer:
        estimate = np.full(len(quantity.labels), np.nan)
        if not quantity.reads_response or self.fit.status != "unbounded":
            estimate = np.array(quantity.evaluate(self.fit.params.to_numpy()[None], quantity.entries)[0])
        answer = Answer.empty(quantity.entries, "none" if self.fit.l1_ratio else self.method or "none", estimate)
        answer.remark(True, diagnostic(code))
        return answer

    def answers(self, quantity: Quantity) -> list[Answer]:
        """Give the intervals of one quantity: an answer for each method that is used."""
        if not quantity.labels:  # every parameter is fixed
            return []
        self._check(quantity)
        if self.fit.l1_ratio or not self.fit._knows_its_uncertainty:
            return [self._without_intervals(quantity, "after_selection" if self.fit.l1_ratio else "no_maximum")]
        found = self._by_default(quantity) if self.method is None else [self._by_named_method(quantity)]
        for answer in found:
            is_lost = np.isinf(answer.estimate) & np.isnan(answer.lower) & quantity.reads_response
            answer.remark(is_lost, diagnostic("infinite_quantity"))
        return found


def parameter_columns(fit: Estimate, prob: float, least_p: float = 0.0) -> dict[str, np.ndarray]:
    """Give the numbers in the default table of `intervals`, without the cost of making that table."""
    bound, options = fit._bound, Options(prob, None, None, 0, 0, least_p)
    quantity = expressions.parameters(bound, bound.names, [(name,) for name in bound.names])
    columns = {name: np.empty(len(bound.names)) for name in ("estimate", "stderr", "lower", "upper", "p_value")}
    for answer in EstimateAnswers(fit, options).answers(quantity):
        for name, column in columns.items():
            column[answer.entries] = getattr(answer, name)
    return columns
