"""What every term answers, from a formula's text to its part of the PyMC graph.

This layer lies below the parser, the tables and the layout, so a term is handed those, and imports none of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._families._ops import Array, Ops

type Interaction = tuple[Any, ...]  # a product of `_spec.factor.Factor`s; the intercept has none
type Parser = Any  # `_spec.formula.Parser`
type Source = Any  # `_data.learnt.Source`
type Table = Any  # `_data.table.Table`
type Matrix = Any  # `_data.matrix.Matrix`
type Layout = Any  # `_data.layout.SpecLayout`


class TermParameter(NamedTuple):
    """A term's own parameter. A search starts from `start` in steps of `scale`, which also set its default prior."""

    support: str  # ``real``, ``positive`` or ``unit``
    start: float
    scale: float = 1.0


@dataclass(frozen=True)
class GaussianPrior:
    """Effects that are N(0, Σ) within a level. `names` is columns by levels, and `label` names their term.

    The levels are independent, unless they are the times of a series.
    """

    parameter: str
    sds: tuple[str, ...]
    correlations: tuple[str, ...]  # above the diagonal, row by row; none where the effects are independent
    names: tuple[tuple[str, ...], ...]
    kind: str = "groups"  # or ``smooth`` or ``series``
    label: str = ""

    def covariance_factor(self, get: Callable[[Sequence[str]], np.ndarray]) -> np.ndarray:
        """Give the Cholesky factor of Σ for each draw."""
        sds = get(self.sds)
        size = len(self.sds)
        correlation = np.broadcast_to(np.eye(size), (*sds.shape, size)).copy()
        if self.correlations:
            i, j = np.triu_indices(size, 1)
            correlation[..., i, j] = correlation[..., j, i] = get(self.correlations) * (1 - 1e-14)
        return sds[..., None] * np.linalg.cholesky(correlation)


class Declared(NamedTuple):
    """The names in each vector of parameters that a term's `contribution` takes, and any Gaussian priors on them.

    In the place of a vector, one name stands for the values of that predictor at the rows.
    """

    vectors: tuple[tuple[str, ...] | str, ...] = ()
    priors: tuple[GaussianPrior, ...] = ()


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """One summand of a predictor. A formula gives it as it is written, and `learn` gives a copy that can encode rows.

    The defaults suit a term that is written ``call(x)``, and has a few `parameters` of its own.
    """

    call: ClassVar[str] = ""
    inputs: ClassVar[tuple[str, ...]] = ("term columns",)  # the kinds of the arrays that `encode` gives
    rank: ClassVar[int] = 2  # its place in the sum, and that of its parameters in a result
    section: ClassVar[str] = "others"  # of a saved file
    is_single: ClassVar[bool] = False  # whether every predictor has just one

    terms: tuple[Interaction, ...]  # the columns that it computes with
    by: tuple[str, ...] = ()  # the columns that it reads as labels
    _: KW_ONLY
    parameter: str = ""  # the family's parameter that it predicts
    owner: Any = None  # of its arrays and its record: that parameter if it `is_single`, or its number in its section
    matrices: tuple[Matrix, ...] = ()

    @classmethod
    def read(cls, parser: Parser) -> Sequence["Term"]:
        """Read the terms that come next in a formula, if they are of this kind."""
        argument = parser.argument_of(cls.call) if cls.call else None
        return [cls(((argument,),))] if argument else []

    @property
    def text(self) -> str:
        """A call, as a formula writes it."""
        return self.call + self.terms[0][0].text.removeprefix("I")

    @property
    def is_latent(self) -> bool:
        """Whether it has effects with a Gaussian prior, which ML and MAP integrate out."""
        return False

    def implied(self, written: Sequence[Interaction]) -> tuple[Interaction, ...]:
        """Give the fixed effects that it needs besides the `written` ones."""
        return ()

    @property
    def parameters(self) -> Mapping[str, TermParameter]:
        """Its own parameters by name. Their names and supports must not depend on what it learns."""
        return {}

    def supports(self, prefix: str) -> dict[str, str]:
        """Give the names that priors may use before any data is seen, each with its support."""
        return {prefix + name: own.support for name, own in self.parameters.items()}

    @property
    def matrix(self) -> Matrix:
        """The design matrix of its `terms`."""
        return self.matrices[0]

    def learn(self, source: Source, record: Any) -> Self:
        """Learn from the training rows, or take what a saved `record` holds unless that is None."""
        return replace(self, matrices=(source.matrix(self.terms, record),))

    def record(self) -> Any:
        """Give all that it has learnt, as plain data."""
        return self.matrix.saved()

    def extended(self, source: Source) -> Self:
        """Keep its transforms, and take in any new groups or times of a longer table."""
        return self

    def encode(self, table: Table, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Give its `inputs`, each with one entry a row. `columns` are its `matrices` on these rows."""
        return columns

    def cautions(self, table: Table, arrays: Sequence[np.ndarray]) -> Diagnostics:
        """Say where new rows, with these encoded `arrays`, go beyond the training rows."""
        return ()

    def declare(self, layout: Layout) -> Declared:
        """Add its parameters to a model's layout."""
        predictor = layout.plan.predictors[self.parameter]
        vectors = []
        for stem, own in self.parameters.items():
            name = predictor.prefix + stem + predictor.suffix
            keys = [predictor.prefix + stem]
            layout.add_scalar(name, keys, own.support, parameter=self.parameter, kind="term", guess=own)
            vectors.append((name,))
        return Declared(tuple(vectors))

    @property
    @abstractmethod
    def contribution(self) -> Callable[[Sequence[Array], Sequence[Array], Ops], Array]:
        """The function that gives its part of the predictor in the PyMC graph, from its `inputs` and its vectors.

        Compiled graphs are cached under this function, which is mostly a static method. So all else that it needs
        must be among the arrays.
        """


def term_name(term: Interaction) -> str:
    """Name an interaction as formulaic does."""
    return ":".join(factor.text for factor in term) or "Intercept"
