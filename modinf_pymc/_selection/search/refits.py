"""Score models of any family one by one, each from its own PyMC model, on the engine for many small fits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.problem import MAP, ML, POSTERIOR, Problem
from modinf_pymc._inference.methods.estimate import estimates
from modinf_pymc._inference.nuts.initialise import log_mass
from modinf_pymc._inference.optimise.covariance import read_optimum
from modinf_pymc._inference.optimise.maximise import Optimum
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.evidence import default_prior_notes
from modinf_pymc._selection.search.scores import FAILED, OUTCOME_OF_STATUS, Scorer
from modinf_pymc._selection.search.space import Space
from modinf_pymc._selection.search.subspaces import Subspaces
from modinf_pymc.errors import SpecError

BATCH, QUICK_BATCH = 64, 512  # the models that are scored at a time: each on its own graph, or all on one
BATCH_CELLS = 10_000_000  # in the design matrices of the models that are bound at a time


class _Refits(Scorer):
    quick_enumeration, most_enumerated = 2**13, 2**20
    _batch = BATCH

    def score_all(self) -> Iterator[np.ndarray]:
        for included, _ in self.space.walk():
            included = included[np.argsort(self.space.columns(included).sum(axis=1), kind="stable")]
            yield from (self.score(included[i : i + self._batch]) for i in range(0, len(included), self._batch))

    def _bound_batches(self, records: np.ndarray, index: np.ndarray) -> Iterator[tuple[np.ndarray, list[BoundModel]]]:
        size = max(BATCH_CELLS // (len(self.space.design.table) * len(self.space.term_of_column)), 1)
        for part in (index[i : i + size] for i in range(0, len(index), size)):
            yield part, [self.space.bound(included) for included in records["included"][part]]

    def _set_moments(self, record: Any, bound: BoundModel, values: np.ndarray, variances: np.ndarray) -> None:
        places = np.array([bound.layout.index.get(name, -1) for name in self.space.coefficients], int)
        record["mean"], record["variance"] = np.r_[values, 0.0][places], np.r_[variances, 0.0][places]


class LikelihoodScorer(_Refits):
    """Information criteria. Only the models that the quick search leaves in doubt get a fit of their own."""

    def __init__(self, space: Space, by: str) -> None:
        super().__init__(space, by)
        self._subspaces = Subspaces.of(space)
        self._batch = QUICK_BATCH if self._subspaces else BATCH

    def score(self, included: np.ndarray) -> np.ndarray:
        records = self._blank(included)
        settled = self._subspaces.maximise(records) if self._subspaces else np.zeros(len(records), bool)
        for index, bounds in self._bound_batches(records, np.flatnonzero(~settled)):
            for i, fit in zip(index, estimates(bounds, ML), strict=True):
                record, (values, errors) = records[i], fit._moments()
                record["outcome"], record["n_params"] = OUTCOME_OF_STATUS[fit.status], fit.n_params
                record["loglik"] = fit.loglik
                self._set_moments(record, fit._bound, values, errors**2)
        return self._finished(records)

    def fit(self, bounds: list[BoundModel]) -> list[ModelFit]:
        return list(estimates(bounds, ML))


class LaplaceScorer(_Refits):
    """The evidence, by a normal approximation at each model's posterior mode."""

    def __init__(self, space: Space, by: str) -> None:
        super().__init__(space, by)
        largest = space.bound(np.ones(len(space.terms), bool))
        largest.require_proper("The evidence")
        problem = make_problem(largest, POSTERIOR)
        if problem.n_dense < problem.dim or problem.kinked:
            raise SpecError(
                "search finds the evidence by Laplace's approximation, which needs a smooth posterior without group "
                "effects. Search by='bic', or write out a few models for compare."
            )
        self.notes = default_prior_notes(largest)

    def score(self, included: np.ndarray) -> np.ndarray:
        records = self._blank(included)
        for index, bounds in self._bound_batches(records, np.arange(len(records))):
            problems = [make_problem(bound, POSTERIOR) for bound in bounds]
            modes = iter(refit([problem for problem in problems if problem.dim]))
            for i, problem in zip(index, problems, strict=True):
                self._record(records[i], problem, next(modes) if problem.dim else None)
        return self._finished(records)

    def _record(self, record: Any, problem: Problem, mode: Optimum | None) -> None:
        bound, record["n_params"] = problem.bound, problem.dim
        if mode is None:
            record["log_weight"] = bound.log_likelihood(np.empty((1, 0)))[0]
        elif mode.status == "ok":
            # Every model gets the same random numbers, so that their error mostly cancels.
            record["log_weight"] = log_mass(mode) - bound.builder.log_prior_mass(np.random.default_rng(0))[0]
            point = read_optimum(problem, mode)
            self._set_moments(record, bound, point.values, np.diag(point.cov))
        else:
            record["outcome"] = FAILED

    def fit(self, bounds: list[BoundModel]) -> list[ModelFit]:
        return list(estimates(bounds, MAP))
