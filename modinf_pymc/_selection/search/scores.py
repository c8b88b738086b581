"""What is recorded of each model, as one row of a structured array, and what every way of scoring provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.criteria import all_criteria
from modinf_pymc._selection.search.space import Space

# What became of a model. Only the first two are ranked.
OUTCOMES = OK, BOUNDARY, COLLINEAR, UNBOUNDED, FAILED, TOO_FEW_ROWS = range(6)
OUTCOME_OF_STATUS = {
    "ok": OK,
    "boundary": BOUNDARY,
    "unidentified": COLLINEAR,
    "unbounded": UNBOUNDED,
    "not_converged": FAILED,
}


class Scorer(ABC):
    """Scores the models of a space `by` a criterion.

    A record's ``log_weight`` is its log evidence, or minus half its criterion. ``mean`` and ``variance`` are those of
    `Space.coefficients`, with zeros for the ones that the model lacks.
    """

    g: float | None = None  # where the evidence is under a g-prior
    notes: Diagnostics = ()
    quick_enumeration: int  # the number of models up to which all are scored by default
    most_enumerated: int  # and up to which all may be

    def __init__(self, space: Space, by: str) -> None:
        self.space, self.by, self.n_obs = space, by, float(space.design.rows.counts.sum())
        n_terms, n_coefficients = len(space.terms), len(space.coefficients)
        self.dtype = np.dtype(
            [
                ("included", bool, (n_terms,)),
                ("outcome", np.int8),
                ("n_params", int),
                ("loglik", float),
                ("log_weight", float),
                ("mean", float, (n_coefficients,)),
                ("variance", float, (n_coefficients,)),
            ],
            align=True,
        )

    @property
    def description(self) -> str:
        """The score, for a headline."""
        if self.by != "evidence":
            return all_criteria()[self.by].title
        if self.g is None:
            return "Laplace's approximation of the evidence"
        return f"the evidence under Zellner's g-prior (g = {self.g:g})"

    @abstractmethod
    def score(self, included: np.ndarray) -> np.ndarray:
        """Give the records of some models."""

    @abstractmethod
    def fit(self, bounds: list[BoundModel]) -> list[ModelFit]:
        """Fit bound models of the space, as their scores assume."""

    @abstractmethod
    def score_all(self) -> Iterator[np.ndarray]:
        """Yield the records of every allowed model, in batches."""

    def _blank(self, included: np.ndarray) -> np.ndarray:
        records = np.zeros(len(included), self.dtype)
        records["included"] = included
        return records

    def _finished(self, records: np.ndarray) -> np.ndarray:
        """Add the information criterion, and take the weight off the models that cannot be ranked."""
        k, outcome = records["n_params"], records["outcome"]
        if self.by != "evidence":
            records["log_weight"] = records["loglik"] - k * (math.log(self.n_obs) / 2 if self.by == "bic" else 1)
        if self.by == "aicc":
            spare = self.n_obs - k - 1
            records["log_weight"] -= k * (k + 1) / np.maximum(spare, 1)
            outcome[(spare <= 0) & (k > 0) & (outcome <= BOUNDARY)] = TOO_FEW_ROWS
        outcome[~np.isfinite(records["log_weight"]) & (outcome <= BOUNDARY)] = FAILED
        records["log_weight"][outcome > BOUNDARY] = -np.inf
        return records
