"""The fits of one model in a comparison, each made once and only when a criterion asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._inference.methods import Method, Sampling, all_methods
from modinf_pymc._inference.methods.exact import exact_posterior
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.psis import RowScores, score_rows
from modinf_pymc.errors import FitError, SpecError

MAX_REFITS = 30


def refit_methods() -> dict[str, Method]:
    """Give the methods by the names that `compare` knows them by."""
    return {"posterior" if name == "sample" else name: method for name, method in all_methods().items()}


def require_exchangeable(bound: BoundModel) -> None:
    """Refuse to leave single rows out of a series: their neighbours would give them away."""
    if bound.plan.serial:
        raise SpecError(
            f"With {bound.plan.serial.text}, a row cannot be left out alone. Use kfold, which splits by time."
        )


@dataclass(frozen=True)
class ScoringOptions:
    """The options that criteria read."""

    criteria: tuple[str, ...]
    refit: str = "posterior"
    evidence_method: str = "auto"
    max_refits: int = MAX_REFITS
    sampling: Sampling = field(default_factory=Sampling)


class ModelFits:
    """`made` holds the fits to all rows so far, by method, and `notes` theirs. Any that are `ready` are used."""

    def __init__(self, bound: BoundModel, options: ScoringOptions, seed: int, ready: Mapping[str, ModelFit]) -> None:
        self.bound, self.options, self.seed = bound, options, seed
        self._ready = {method: fit for method, fit in ready.items() if len(fit._bound.table) == len(bound.table)}
        self._errors: dict[str, Exception] = {}
        self.made: dict[str, ModelFit] = {}
        self.notes = list(bound.notes)

    def _make(self, method: str) -> ModelFit:
        if method in self._ready:
            return self._ready[method]
        return refit_methods()[method].fit(self.bound, self.options.sampling, self.seed)

    def get(self, method: str) -> Any:
        """Give the fit by a method. One that failed raises its error again."""
        if method not in self.made and method not in self._errors:
            try:
                self.made[method] = self._make(method)
                self.notes += [note for note in self.made[method]._diagnostics if note not in self.notes]
            except Exception as error:
                self._errors[method] = error
        if method in self._errors:
            raise self._errors[method]
        return self.made[method]

    def prepare_prediction(self, method: str) -> None:
        """Make the fit to all rows that an average would predict with."""
        if method == "posterior" and (closed := exact_posterior(self.bound)) is not None:
            self.made["exact"] = closed
        else:
            self.get(method)

    @cached_property
    def row_scores(self) -> RowScores:
        """What one pass over the posterior's pointwise log-likelihood gives."""
        require_exchangeable(self.bound)
        posterior = self.get("posterior")
        if posterior.status not in ("ok", "not_converged"):
            raise FitError("the posterior is improper.")
        return score_rows(posterior, self.options.sampling, loo="loo" in self.options.criteria)

    def labels_of(self, mask: np.ndarray) -> list[Any]:
        """List the labels of the marked rows."""
        return self.bound.table.labels[mask].tolist()
