"""Learn the free names in a model's priors from all groups. Their log evidences add up, so workers can share them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._batch.groups.fits import ONE_AT_A_TIME, Failure
from modinf_pymc._batch.sharing.history import History, Rows
from modinf_pymc._batch.sharing.shared import Shared
from modinf_pymc._calls import quiet
from modinf_pymc._data.design import make_design
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.methods.exact import require_exact
from modinf_pymc._reference.solve import solve
from modinf_pymc._selection.prior.in_pieces import maximise_total
from modinf_pymc._selection.prior.tune import best_numbers, log_evidence, numbered_groups
from modinf_pymc._selection.prior.unknowns import Unknowns
from modinf_pymc._spec.model import CustomModel, Model, plan_of
from modinf_pymc.errors import DataError, FitError, SpecError

type Mapper = Callable[[Callable[[Any], Any], Iterable[tuple[Any, Any]]], Iterable[tuple[Any, Any]]]  # as `Pool.map`
type Values = Mapping[str, float]


def _here(function: Callable[[Any], Any], tasks: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    return ((key, function(task)) for key, task in tasks)


def with_free_names(models: Mapping[str, Model | CustomModel], by: Sequence[str]) -> dict[str, Model]:
    """Give the models that have something to share."""
    if not by:
        raise SpecError("share learns priors from many groups, so it needs by.")
    found = {name: own for name, own in models.items() if isinstance(own, Model) and plan_of(own).hyperparameters}
    if not found:
        raise SpecError(
            "share learns the free names in the priors, but no model has any. Write some, as in "
            "priors = { mu = 'Gamma(a, b)' } or priors = { Intercept = 'Normal(m, s)' }."
        )
    return found


def sharing_method(method: str | None, models: Mapping[str, Model | CustomModel], history: History) -> str:
    """Check that a method can use the shared priors, or else choose one: the closed form if every model has it."""
    if method == "ml":
        raise SpecError(
            "Maximum likelihood ignores priors, so it shares nothing. Leave the method out, or name another."
        )
    is_conjugate = True
    for name, model in models.items():
        try:
            design = None
            if isinstance(model, Model) and plan_of(model).hyperparameters:
                unknowns = Unknowns(model, history.sample(model)[0], history.missing)
                design = unknowns.design_at(unknowns.start)
                if method == "exact":
                    require_exact(bind_design(design))
            elif isinstance(model, Model) and method is None:
                design = make_design(model, history.sample(model)[0], history.missing)
            is_conjugate &= design is not None and solve(design) is not None
        except SpecError as error:
            raise SpecError(f"In the model {name!r}: {str(error).replace('tune_prior', 'share')}") from None
    return method or ("exact" if is_conjugate else "laplace")


@dataclass(frozen=True)
class _Question:
    """A piece, and the points at which its log evidence is wanted."""

    unknowns: Unknowns
    rows: Rows
    missing: str
    points: Sequence[Values]


def _on_piece(unknowns: Unknowns, rows: Rows, missing: str) -> tuple[Unknowns, np.ndarray]:
    own = unknowns.on(rows.table, missing)
    return own, numbered_groups(own.design, rows.table, rows.codes)


def _answer(question: _Question) -> np.ndarray:
    """Give the number of groups, and then the log evidence at each point. This is what runs on a worker."""
    with ONE_AT_A_TIME, threadpool_limits(1), quiet():
        rows = question.rows.usable(question.unknowns.design.model, question.missing)
        if not len(rows.codes):
            return np.zeros(1 + len(question.points))
        unknowns, groups = _on_piece(question.unknowns, rows, question.missing)
        return np.array([groups.max() + 1, *map(log_evidence(unknowns, groups), question.points)])


class Learning:
    """One model on one history."""

    def __init__(self, model: Model, history: History, mapper: Mapper = _here) -> None:
        self._model, self._history, self._mapper = model, history, mapper
        sample, self._first, self._n_pieces = history.sample(model)
        self._unknowns = Unknowns(model, sample, history.missing)
        self._example = self._unknowns.design.table.take(np.arange(1))
        self.n_groups = 0

    def total(self, points: Sequence[Values]) -> np.ndarray:
        """Give the log evidence of all groups at some points, by one pass over the pieces."""
        missing = self._history.missing
        light = self._unknowns.on(self._example, missing)
        questions = (_Question(light, rows, missing, points) for rows in self._history.pieces(self._model))
        answers = dict((self._mapper if self._n_pieces > 1 else _here)(_answer, enumerate(questions)))
        if any(answer is None for answer in answers.values()):
            raise ChildProcessError("a worker died while the shared priors were learnt")
        found = np.sum([answers[i] for i in sorted(answers)], axis=0)  # in one order, whoever finished first
        self.n_groups = int(found[0])
        return found[1:]

    def shared(self) -> Shared:
        """Maximise the evidence: in the first piece as `tune_prior` does, and from there in all."""
        unknowns, groups = _on_piece(self._unknowns, self._first, self._history.missing)
        self.n_groups = int(groups.max()) + 1
        with threadpool_limits(1):
            best, evidence, _, notes = best_numbers(unknowns, groups)
            if self._n_pieces > 1:
                best, notes = maximise_total(self.total, evidence, unknowns.supports, best)
        if self.n_groups < 2:
            raise DataError("Priors cannot be learnt from the rows of a single group.")
        learnt = unknowns.design.encoder.learnt
        notes += (diagnostic("unshared_priors", parameters=unknowns.defaulted),) if unknowns.defaulted else ()
        return Shared(unknowns.model_at(best), learnt, self._example, best, self.n_groups, notes)

    def gain(self, old: Shared, new: Shared) -> float:
        """Give the rise in the mean log evidence of a group. It is infinite if the models differ in their terms."""
        names = [[matrix.names for matrix in own.learnt.all_matrices] for own in (old, new)]
        if names[0] != names[1] or old.values.keys() != new.values.keys():
            return np.inf
        before, now = self.total([old.values, new.values])
        return float(np.nan_to_num(max(now - before, 0.0) / self.n_groups, nan=np.inf, posinf=np.inf))


def learn(model: Model, history: History, mapper: Mapper = _here) -> Shared | Failure:
    """Learn the priors, or say why the rows allow none."""
    try:
        return Learning(model, history, mapper).shared()
    except (DataError, SpecError, FitError) as error:
        return Failure(type(error).__name__, f"The shared priors could not be learnt. {error}")
