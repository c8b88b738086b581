"""Score one model of a comparison on each criterion, making each fit once and only when it is needed."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.problem import Goal
from modinf_pymc._calls import child_seed
from modinf_pymc._data.base import BoundModel
from modinf_pymc._inference.estimate import estimates
from modinf_pymc._inference.sample import draw_posterior
from modinf_pymc._reference.solve import exact_posterior
from modinf_pymc._results.base import Fitted, bound_of, listed, plural
from modinf_pymc._results.comparison import INFORMATION
from modinf_pymc._results.scores import total
from modinf_pymc._selection import loo
from modinf_pymc._selection.evidence import find_evidence
from modinf_pymc._selection.options import CompareOptions
from modinf_pymc._selection.splits import Split
from modinf_pymc._selection.validate import leave_one_out, validate
from modinf_pymc.errors import FitError, ModinfError

_SEVERITY = ("ok", "boundary", "unidentified", "not_converged", "unbounded")


class ModelScores:
    """Collects one row of the table. A criterion that fails leaves its cells empty, and its reason in `notes`."""

    def __init__(
        self,
        bound: BoundModel,
        options: CompareOptions,
        splits: Mapping[str, list[Split]],
        seed: int,
        ready: Mapping[str, Fitted],
    ) -> None:
        self._ready = {method: fit for method, fit in ready.items() if len(bound_of(fit).table) == len(bound.table)}
        self.bound, self.options, self.splits, self.seed = bound, options, splits, seed
        self.cells: dict[str, Any] = {}
        self.notes: list[str] = list(bound.notes)
        self.fits: dict[str, Fitted] = {}
        self.pointwise: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.folds: list[dict[str, Any]] = []
        self.pareto_k: np.ndarray | None = None
        self._errors: dict[str, Exception] = {}
        failed: dict[str, list[str]] = {}
        for criterion in options.criteria:
            try:
                self._scorer(criterion)(criterion)
            except OSError:  # such as a full disk, which says nothing of the model
                raise
            except Exception as error:  # whatever befalls one model, the others go on
                reason = str(error) if isinstance(error, ModinfError) else f"{type(error).__name__}: {error}"
                failed.setdefault(reason, []).append(criterion)
        self.notes += [f"No {listed(criteria)}: {reason}" for reason, criteria in failed.items()]
        statuses = [getattr(fit, "status", "ok") for fit in self.fits.values()]
        status = max(statuses, key=_SEVERITY.index, default="ok")
        self.cells["status"] = (
            "failed" if status == "ok" and sum(map(len, failed.values())) == len(options.criteria) else status
        )

    def _scorer(self, criterion: str) -> Callable[[str], None]:
        own = {"loo": self._loo, "waic": self._waic, "evidence": self._evidence}
        return own.get(criterion, self._information if criterion in INFORMATION else self._validation)

    def _fit(self, method: str) -> Any:
        if method not in self.fits and method not in self._errors:
            try:
                if method in self._ready:
                    self.fits[method] = self._ready[method]
                elif method == "posterior":
                    self.fits[method] = draw_posterior(self.bound, self.options.sampling, self.seed)
                else:
                    self.fits[method] = estimates([self.bound], Goal(method))[0]
                self.notes += [note for note in self.fits[method].notes if note not in self.notes]
            except Exception as error:
                self._errors[method] = error
        if method in self._errors:
            raise self._errors[method]
        return self.fits[method]

    def _fit_for_prediction(self, method: str) -> None:
        """Make the fit to all rows that an average would predict with."""
        if method == "posterior" and (closed := exact_posterior(self.bound)) is not None:
            self.fits["exact"] = closed
        else:
            self._fit(method)

    def _information(self, criterion: str) -> None:
        fit = self._fit("ml")
        self.cells |= {"n_params": fit.n_params, "loglik": fit.loglik, criterion: getattr(fit, criterion)}
        if fit.status == "unbounded":
            raise FitError("a model whose likelihood is unbounded is never ranked.")
        if criterion == "aicc" and np.isnan(fit.aicc):
            raise FitError(
                f"it needs more than {fit.n_params + 1} observations for {plural(fit.n_params, 'parameter')}."
            )

    def _record(self, criterion: str, values: np.ndarray, counts: np.ndarray) -> None:
        self.pointwise[criterion] = values, counts
        self.cells |= zip((f"elpd_{criterion}", f"elpd_{criterion}_se"), total(values, counts), strict=True)

    def _rows(self, mask: np.ndarray) -> str:
        labels = self.bound.table.labels[mask]
        return f"{plural(len(labels), 'row')} ({listed(labels.tolist(), 5)})"

    @cached_property
    def _row_scores(self) -> loo.RowScores:
        posterior = self._fit("posterior")
        if posterior.status not in ("ok", "not_converged"):
            raise FitError("the posterior is improper.")
        return loo.score_rows(posterior, loo="loo" in self.options.criteria, progress=self.options.sampling.progress)

    def _waic(self, criterion: str) -> None:
        scores, counts = self._row_scores, self.bound.counts
        self._record(
            criterion,
            np.where(np.isfinite(scores.lpd), scores.lpd - scores.variance, scores.lpd)[scores.inverse],
            counts,
        )
        self.cells["p_waic"] = float(counts @ scores.variance[scores.inverse])
        if (high := ~(scores.variance <= loo.MAX_WAIC_VARIANCE)[scores.inverse]).any():
            self.notes.append(
                f"WAIC is unreliable: the log-likelihood's variance is above {loo.MAX_WAIC_VARIANCE} for "
                f"{self._rows(high)}. Use loo or kfold."
            )

    def _loo(self, criterion: str) -> None:
        scores, counts, options = self._row_scores, self.bound.counts, self.options
        found = loo.repair(self._fit("posterior"), scores, options.sampling, options.max_refits, self.seed)
        values, repaired, left = (part[scores.inverse] for part in found)
        self._record(criterion, values, counts)
        self.pareto_k = scores.pareto_k[scores.inverse]
        self.cells |= {
            "p_loo": float(counts @ (scores.lpd[scores.inverse] - values)),
            "pareto_k": float(self.pareto_k.max()),
        }
        self.cells |= {"loo_repaired": int(repaired.sum()), "loo_flagged": int(left.sum())}
        if left.any():
            self.notes.append(
                f"LOO is unreliable: Pareto k is too high (up to {self.pareto_k[left].max():.2f}) for "
                f"{self._rows(left)}, "
                f"which max_refits={options.max_refits} did not repair. Raise it, use kfold, "
                "or try a family with heavier tails."
            )

    def _validation(self, criterion: str) -> None:
        options, seed = self.options, child_seed(self.seed, criterion)
        settings = (Goal(options.refit), options.sampling, options.max_refits, seed)
        found = (
            leave_one_out(self.bound, *settings)
            if criterion == "exact_loo"
            else validate(self.bound, self.splits[criterion], *settings)
        )
        self._fit_for_prediction(options.refit)
        self._record(criterion, found.values, found.counts)
        self.folds += [{"criterion": criterion} | fold for fold in found.folds]
        self.notes += [f"In {criterion}, {note}" for note in found.notes]

    def _evidence(self, criterion: str) -> None:
        found = find_evidence(self.bound, lambda: self._fit("posterior"), self.options.evidence_method, self.seed)
        self._fit_for_prediction("posterior")
        self.cells |= {"log_evidence": found.log_evidence, "log_evidence_se": found.se, "evidence_method": found.method}
        self.notes += found.notes
