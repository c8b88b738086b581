"""The structure of a spec's PyMC model: all that its graph depends on, and so the key that it is cached under.

A structure holds no names and no data. A model's numbers are known by their positions in its layout, and the
numbers in its priors and bounds by their `Span` in one vector of constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from modinf_pymc._backend.graph import Inputs
from modinf_pymc._data.rows import Key
from modinf_pymc._families import Family
from modinf_pymc._families._ops import Array
from modinf_pymc._spec.expression import Expression
from modinf_pymc._terms._series import Windows

CONSTANTS, COLUMN_MEANS = Key("constants"), Key("column means")

WINDOWS = Windows(*(Key("window", name) for name in Windows._fields))

type Positions = tuple[int, ...]


class Span(NamedTuple):
    """Some neighbouring entries of the constants."""

    start: int
    stop: int


class PriorForm(NamedTuple):
    """A PyMC distribution. The names in its arguments are positions and spans."""

    distribution: str
    arguments: tuple[tuple[str, Expression], ...]


class Bound(NamedTuple):
    """One end of an interval: a constant, an argument of the prior that reads other parameters, or the tighter."""

    constant: Span | None
    argument: str | None


@dataclass(frozen=True)
class Fixed:
    """The numbers that a spec fixes."""

    positions: Positions
    values: Span


@dataclass(frozen=True)
class Whitened:
    """Unbounded numbers, as origin + basis @ z. Those two are inputs, owned by the first position."""

    positions: Positions


@dataclass(frozen=True)
class Number:
    """One free variable. `transform` is ``default``, ``log``, ``logodds``, or the two ends of an interval."""

    position: int
    prior: PriorForm | None  # None is flat
    transform: str | tuple[Bound, Bound]


@dataclass(frozen=True)
class Derived:
    """A power of another number."""

    position: int
    source: int
    power: float


@dataclass(frozen=True)
class Shares:
    """Numbers that add up to 1."""

    positions: Positions
    concentration: Span | None  # of a Dirichlet prior; None is flat


@dataclass(frozen=True)
class Cuts:
    """Increasing numbers with one prior. Their variable is measured from the mean of a predictor that is centred.

    `slopes` are the coefficients of its centred columns, whose means are an input. The variable's coordinates are
    the cut at `anchor`, and the logs of the gaps.
    """

    positions: Positions
    prior: PriorForm | None  # None is flat
    anchor: int
    slopes: Positions


@dataclass(frozen=True)
class Correlations:
    """Correlations, above the diagonal and row by row. The variable is their Cholesky factor."""

    positions: Positions
    group: int
    order: int
    eta: Span


@dataclass(frozen=True)
class ColumnCorrelations:
    """The correlations between a response's columns, as one variable."""

    positions: Positions
    eta: Span | None  # of an LKJ prior; None is flat


@dataclass(frozen=True)
class GroupEffects:
    """Effects under a Gaussian prior, non-centred: for each column, one a level."""

    columns: tuple[Positions, ...]
    group: int
    sds: Positions


@dataclass(frozen=True)
class Stationary:
    """The coefficients of an autoregression. The variable is its partial autocorrelations."""

    positions: Positions
    prior: PriorForm | None  # None is flat


@dataclass(frozen=True)
class Series:
    """The states of a latent autoregression: `sd` times a series of variance 1. Its windows are among the constants."""

    positions: Positions
    sd: int
    coefficients: Positions


@dataclass(frozen=True)
class WhitenedPrior:
    """One distribution over some whitened numbers."""

    positions: Positions
    prior: PriorForm


@dataclass(frozen=True)
class Kernel:
    """A prior that is given as its log density. The number at `position` is flat but for this."""

    position: int
    density: Expression  # its names are positions and spans


@dataclass(frozen=True)
class Wishart:
    """A prior for the precision matrix. The numbers are flat but for this."""

    spreads: Positions
    correlations: Positions
    nu: Span
    inverse_scale: Span


type Block = (
    Fixed
    | Whitened
    | Number
    | Derived
    | Shares
    | Correlations
    | GroupEffects
    | Stationary
    | Series
    | WhitenedPrior
    | Kernel
    | Wishart
    | Cuts
    | ColumnCorrelations
)


class Summand(NamedTuple):
    """A term's `contribution` to a predictor, with its inputs and its vectors of numbers or coordinates.

    An `Argument` among those is a curve's parameter that has a predictor of its own.
    """

    contribution: Callable[..., Array]
    inputs: tuple[Key, ...]
    vectors: tuple["Positions | Whitened | Argument", ...]


class Argument(NamedTuple):
    """Where one of a family's parameters comes from: a column, some numbers, or the `summands` of a predictor."""

    name: str
    positions: Positions = ()
    whitened: Whitened | Cuts | None = None
    link: str | None = None
    summands: tuple[Summand, ...] = ()
    link_bounds: str | None = None  # the parameter's support, where the link can leave it
    is_vector: bool = False


class Structure(NamedTuple):
    """A model without its numbers."""

    family: Family
    size: int  # of the vector of reported values
    blocks: tuple[Block, ...]  # each after those that it reads
    components: tuple[tuple[Argument, ...], ...]
    shares: Positions
    ordered: bool  # whether components out of order have no density, because they cannot be relabelled
    serial: Positions = ()  # the coefficients of the residuals' autoregression, whose windows are among the inputs


class Formulation(NamedTuple):
    """A structure with its inputs."""

    structure: Structure
    rows: Inputs
    constants: Inputs
