"""Choose the method for each entry of a quantity, where the result is a point estimate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._analysis import wald
from modinf_pymc._analysis.bootstrap import Replicates, bootstrap, resample
from modinf_pymc._analysis.clusters import whole_groups
from modinf_pymc._analysis.columns import group_codes, training_column
from modinf_pymc._analysis.local import LocalQuantity
from modinf_pymc._analysis.profile import profile
from modinf_pymc._analysis.quantity import Answer, Quantity
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import child_seed
from modinf_pymc._inference.approximation import approximation
from modinf_pymc._inference.maximum.units import make_problem
from modinf_pymc._results.base import bound_of, listed
from modinf_pymc._results.estimate import Estimate, residual_df
from modinf_pymc.errors import DataError, SpecError

# The methods that suit each kind of estimate.
METHODS = {
    "an ML estimate": ("profile", "wald", "t", "robust", "bootstrap"),
    "a penalised estimate": ("bootstrap",),
    "a MAP estimate": ("wald", "bootstrap"),
}
FEW_CLUSTERS = 30
MAX_PROFILE_WORK = 1e9  # entries x rows x parameters², which takes about a minute


@dataclass(frozen=True)
class Options:
    """The checked options of `intervals` and `effects`."""

    prob: float
    method: str | None
    cluster: Any
    replicates: int
    seed: int


def _kind(fit: Estimate) -> str:
    if fit.penalty:
        return "a penalised estimate"
    return "an ML estimate" if fit.method == "ml" else "a MAP estimate"


def _method_for_all(fit: Estimate, options: Options) -> str | None:
    """Check the method, and give the one that every entry gets, if they do not each get their own default."""
    kind, method = _kind(fit), options.method
    if method is not None and method not in METHODS[kind]:
        raise SpecError(f"method={method!r} does not suit {kind}. Use {listed(list(map(repr, METHODS[kind])))}.")
    if options.cluster is not None:
        if method not in (None, "robust", "bootstrap"):
            raise SpecError(f"cluster needs method='robust' or method='bootstrap', not {method!r}.")
        return method or ("robust" if "robust" in METHODS[kind] else "bootstrap")
    return method if method or kind == "an ML estimate" else METHODS[kind][0]


class _AtSingularCovariance(LocalQuantity):
    """The response is smooth in a root of the groups' covariance, so it has a standard error where that is singular."""

    def __init__(self, fit: Estimate, quantity: Quantity) -> None:
        self.fit, self.quantity, self.near = fit, quantity, approximation(fit, far_edges=False)
        self.problem = self.near.problem


class EstimateAnswers:
    """Answers for one estimate. All its quantities share one sandwich, and one set of resamples."""

    def __init__(self, fit: Estimate, options: Options) -> None:
        self.fit, self.options, self.method = fit, options, _method_for_all(fit, options)
        self.clusters: np.ndarray | None = None
        if options.cluster is not None:
            self.clusters, _ = group_codes(training_column(bound_of(fit), options.cluster, "cluster"))
            if not self.clusters.any():
                raise DataError("All rows are in one cluster, so there is nothing to measure the spread by.")
        if fit.reml and self.method == "robust":
            raise SpecError("The sandwich needs a likelihood that is a sum over clusters. Leave reml out.")
        if fit.integration and self.method in ("robust", "bootstrap"):
            self.clusters = whole_groups(make_problem(bound_of(fit), ML).integral.pattern, self.clusters)

    @cached_property
    def _sandwich(self) -> np.ndarray:
        return wald.sandwich_factor(approximation(self.fit), self.clusters)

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

    def _is_exact(self, local: LocalQuantity) -> np.ndarray:
        return local.is_linear if residual_df(self.fit) else np.zeros(len(local.quantity.labels), bool)

    def _defaults(self, local: LocalQuantity) -> tuple[np.ndarray, np.ndarray]:
        """Give each entry's method, and mark those that have to do without their profile."""
        exact = self._is_exact(local)
        profiled = ~exact & (local.loose | bool(local.quantity.parameters))
        if local.feels_empty_labels:  # such a label can take any slope, so an effect on it has no profile
            profiled &= ~local.scale.is_plain
        too_slow = profiled.sum() * (local.problem.work + local.problem.dim) * local.problem.dim**2 > MAX_PROFILE_WORK
        spared = profiled & too_slow
        return np.select([exact, profiled & ~spared], ["t", "profile"], "wald"), spared

    def _by(self, method: str, local: LocalQuantity, entries: np.ndarray) -> Answer:
        prob = self.options.prob
        if method == "robust":
            return wald.robust(local, entries, prob, self._sandwich)
        if method == "bootstrap" and local.problem.dim:
            return bootstrap(local, entries, prob, self._replicates)
        return {"profile": profile, "t": wald.student}.get(method, wald.wald)(local, entries, prob)

    def _local(self, quantity: Quantity) -> LocalQuantity:
        fit, by_slopes = self.fit, quantity.reads_response and self.method in (None, "wald")
        may_be_singular = fit.integration and fit.status == "boundary"
        if by_slopes and may_be_singular and not approximation(fit, far_edges=False).flat.size:
            return _AtSingularCovariance(fit, quantity)
        return LocalQuantity(fit, quantity)

    def _without_maximum(self, quantity: Quantity) -> Answer:
        estimate = np.full(len(quantity.labels), np.nan)
        if not quantity.reads_response or self.fit.status == "not_converged":
            estimate = np.array(quantity.evaluate(self.fit.params.to_numpy()[None], quantity.entries)[0])
        answer = Answer.empty(quantity.entries, self.method or "none", estimate)
        answer.remark(True, "The fit found no maximum, so there are no intervals.")
        return answer

    def answers(self, quantity: Quantity) -> list[Answer]:
        """Give the intervals of one quantity: an answer for each method that is used."""
        if not quantity.labels:  # every parameter is fixed
            return []
        self._check(quantity)
        if self.fit.status in ("unbounded", "not_converged"):
            return [self._without_maximum(quantity)]
        local = self._local(quantity)
        if self.method == "t" and not self._is_exact(local).all():
            raise SpecError(
                "method='t' is only for what is linear in the coefficients of a normal linear model with a free "
                f"spread, and {quantity.labels[int(self._is_exact(local).argmin())][0]!r} is not. Leave method out."
            )
        methods, spared = np.full(len(quantity.labels), self.method), np.zeros(len(quantity.labels), bool)
        if self.method is None:
            methods, spared = self._defaults(local)
        found = [self._by(str(method), local, np.flatnonzero(methods == method)) for method in np.unique(methods)]
        for answer in found:
            slow = "Profiles would be slow at this size, so this is a Wald interval. method='profile' asks for them."
            answer.remark(spared[answer.entries], slow)
            is_lost = np.isinf(answer.estimate) & np.isnan(answer.lower) & quantity.reads_response
            answer.remark(is_lost, "It is infinite at the estimate, as the mean of a heavy tail can be.")
            if self.clusters is not None and (count := self.clusters.max() + 1) < FEW_CLUSTERS:
                answer.remark(True, f"With only {count} clusters, this interval is likely to be too narrow.")
        return found
