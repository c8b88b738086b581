"""The models that a formula's terms allow. A model is a row of truth values, one for each term that may be left out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.spec.builder import bind_design
from modinf_pymc._calls import share
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import SpecLayout
from modinf_pymc._data.learnt import learn
from modinf_pymc._data.matrix import Matrix
from modinf_pymc._data.rows import Encoder, Key
from modinf_pymc._data.table import Table
from modinf_pymc._selection.aliases import aliased
from modinf_pymc._selection.search.formulas import ModelWriter, kept_terms
from modinf_pymc._spec.model import Model, plan_of
from modinf_pymc._terms._base import Interaction, term_name
from modinf_pymc._terms.fixed import FixedTerm
from modinf_pymc.errors import SpecError, suggest

BATCH, BATCH_CELLS = 2048, 200_000  # models, and the numbers that are carried for them
NAMED_PRIORS = ("uniform", "beta-binomial")

# What a walk carries for a batch of models, and how that changes: without the next term, and with it in some models.
type State = tuple[np.ndarray, ...]
type Branch = Callable[[State, int, np.ndarray], tuple[State, State]]


class _SomeColumns(Matrix):
    """Some columns of a matrix that has already learnt from the rows."""

    def __init__(self, whole: Matrix, columns: np.ndarray, terms: Sequence[Interaction]) -> None:
        self._whole, self._columns = whole, columns
        self.names, self.terms = (tuple(own[c] for c in columns) for own in (whole.names, whole.terms))
        self.factors = [own for own in whole.factors if any(own.factor in term for term in terms)]

    def encode(self, table: Table) -> np.ndarray:
        return self._whole.encode(table)[:, self._columns]


class Space:
    """`terms` may be left out. Each comes after those that it `needs`, and wide ones come early."""

    def __init__(self, design: Design, keep: Any) -> None:
        # The main formula may predict several parameters, such as one for each label. They share one matrix.
        self.design, self._parameters = design, [name for name, own in design.plan.predictors.items() if not own.prefix]
        if not self._parameters:
            raise SpecError("search needs a regression with terms to choose among, such as 'y ~ a + b + c'.")
        self.matrix = design.encoder.matrices[self._parameters[0]]
        self.all_terms = design.plan.predictors[self._parameters[0]].side.terms
        self.kept = kept_terms(next(iter(design.plan.predictors.values())).side, keep)
        free = [term for term in self.all_terms if term not in self.kept]
        self.terms = sorted(free, key=lambda term: (len(term), -self.matrix.terms.count(term_name(term))))
        if not self.terms:
            raise SpecError("search has no terms to choose among: the formula has none that is not kept.")
        factors = [frozenset(term) for term in self.terms]
        self.needs = np.array([[lower < own for lower in factors] for own in factors])
        places = {term_name(term): j for j, term in enumerate(self.terms)}
        self.term_of_column = np.array([places.get(name, -1) for name in self.matrix.terms])  # -1: always in
        self._writer = ModelWriter(design.model, self.matrix, self.terms)
        self._check_codings()

    def _check_codings(self) -> None:
        """Refuse a category whose columns depend on which other terms are in. Its smallest model shows that."""
        design = self.design
        for j, term in enumerate(self.terms):
            if not any(factor.text in self.matrix.levels for factor in term):
                continue
            smallest = self.needs[j] | (np.arange(len(self.terms)) == j)
            learnt = learn(plan_of(self.model(smallest)), design.table, design.weights, design.encoder.labels)
            if learnt.matrices[self._parameters[0]].names != tuple(np.array(self.matrix.names)[self.columns(smallest)]):
                raise SpecError(
                    f"The columns of {term_name(term)} depend on which other terms are in, so it cannot enter whole. "
                    "Add the intercept and the lower terms of each interaction to the formula."
                )

    @cached_property
    def coefficients(self) -> dict[str, int]:
        """The column of each free coefficient of the main formula, by its name."""
        return {
            name: item.column
            for name, item in self.design.layout.free.items()
            if item.parameter in self._parameters and item.kind in ("intercept", "coefficient")
        }

    @cached_property
    def aliased(self) -> list[str]:
        """The coefficients that other columns can stand in for, so that they mean different things in the models."""
        matrix = self.design.rows.get("matrix", self._parameters[0])
        names = aliased(dict(zip(self.matrix.names, matrix.T, strict=True)), int((self.term_of_column < 0).sum()))
        return [name for name, column in self.coefficients.items() if self.matrix.names[column] in names]

    def columns(self, included: np.ndarray) -> np.ndarray:
        """Mark the columns that models have, along the last axis."""
        return included[..., self.term_of_column] | (self.term_of_column < 0)

    def terms_of(self, included: np.ndarray) -> list[Interaction]:
        """List one model's terms in the formula's order, with those that are always in."""
        left_out = {term for term, own in zip(self.terms, included, strict=True) if not own}
        return [term for term in self.all_terms if term not in left_out]

    def formula(self, included: np.ndarray) -> str:
        """Write one model's main formula."""
        return self._writer.formula(self.terms_of(included))

    def model(self, included: np.ndarray) -> Model:
        """Write one model's spec."""
        return self._writer.model(self.terms_of(included))

    def bound(self, included: np.ndarray) -> BoundModel:
        """Bind one model to the rows that all share, with their columns as they are already encoded."""
        design, model, columns = self.design, self.model(included), np.flatnonzero(self.columns(included))
        learnt, keys = design.encoder.learnt, [Key("matrix", name) for name in self._parameters]
        matrices = dict.fromkeys(self._parameters, _SomeColumns(self.matrix, columns, self.terms_of(included)))
        learnt = learnt.with_changes(FixedTerm, {name: {"matrices": (own,)} for name, own in matrices.items()})
        encoder = Encoder(plan_of(model), design.encoder.response, learnt)
        arrays = dict.fromkeys(keys, design.rows.arrays[keys[0]][:, columns])
        rows = replace(design.rows, arrays={**design.rows.arrays, **arrays})
        return bind_design(Design(model, design.table, encoder, rows, SpecLayout(encoder)))

    def allows(self, included: np.ndarray) -> np.ndarray:
        """Mark the models whose interactions have all their lower terms."""
        return ~((included @ self.needs) & ~included).any(axis=-1)

    def walk(self, state: State = (), branch: Branch = lambda *_: ((), ())) -> Iterator[tuple[np.ndarray, State]]:
        """Yield every allowed model once, in batches, by deciding on one term after another.

        The work on the first terms is shared by all models that agree on them. Few batches are held at a time.
        """
        pending = [(0, np.zeros((1, len(self.terms)), bool), state)]
        while pending:
            j, included, state = pending.pop()
            if j == len(self.terms):
                yield included, state
                continue
            may_add = included[:, self.needs[j]].all(axis=1)
            added = included[may_add]
            added[:, j] = True
            without, with_term = branch(state, j, may_add)
            cells = sum(array.size for array in (*without, *with_term))
            if len(added) and (len(included) + len(added) > BATCH or cells > BATCH_CELLS):
                pending += [(j + 1, added, with_term), (j + 1, included, without)]
            else:
                both = tuple(map(np.concatenate, zip(without, with_term, strict=True)))
                pending.append((j + 1, np.concatenate([included, added]), both))

    def size(self, most: int) -> float:
        """Count the allowed models, or give infinity as soon as they are known to be more than `most`."""
        free_choices = int(np.bincount([len(term) for term in self.terms]).max())
        if 2**free_choices > most:
            return math.inf
        if not self.needs.any():
            return 2 ** len(self.terms) if 2 ** len(self.terms) <= most else math.inf
        count = 0
        for included, _ in self.walk():
            if (count := count + len(included)) > most:
                return math.inf
        return count


def log_prior_by_size(model_prior: Any, n_terms: int) -> np.ndarray:
    """Give the log prior of one model with each number of terms, up to a constant."""
    sizes = np.arange(n_terms + 1)
    if not isinstance(model_prior, str):
        return sizes * special.logit(share(model_prior, "model_prior, a term's inclusion probability,"))
    if model_prior not in NAMED_PRIORS:
        raise SpecError(
            f"model_prior cannot be {model_prior!r}. {suggest(model_prior, NAMED_PRIORS)} It may also be a probability."
        )
    return np.zeros(n_terms + 1) if model_prior == "uniform" else special.betaln(sizes + 1, n_terms - sizes + 1)
