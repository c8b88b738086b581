"""A PyMC model made for one target, with all that an optimiser or a sampler needs to work on it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import MODELS, OBJECTIVES, working_on_graphs
from modinf_pymc._backend.graph import WEIGHT, Inputs, ModelGraph
from modinf_pymc._diagnostics import Diagnostics

# How far a transformed coordinate may go from its start before it is on the boundary. An interval transform
# rounds to its bound sooner than a log or log odds does.
LOG_REACH, INTERVAL_REACH = 60.0, 30.0
# The coordinates of a value that has rounded to its bound: the log of the smallest float, and the log odds of 1 - eps.
LOWEST_COORDINATE, HIGHEST_COORDINATE = -690.0, 36.7
INTEGRAL_SPEED = 25
KEPT_ROWS = 1000  # a model that waits in the cache lets go of any more


def off_infinity(u: np.ndarray) -> np.ndarray:
    """Give finite coordinates to the values that have rounded to their bounds."""
    return np.nan_to_num(u, nan=np.nan, neginf=LOWEST_COORDINATE, posinf=HIGHEST_COORDINATE)


@dataclass(frozen=True)
class Target:
    """Which density: ``ml`` (the likelihood, less any penalty), ``map``, or ``posterior`` (with the Jacobian)."""

    kind: str
    penalty: float | Callable[[dict[str, Any]], Any] | None = None
    l1_ratio: float = 0.0  # the share of a numeric penalty that is on the absolute values

    @property
    def key(self) -> Hashable:
        """What a graph depends on. A user's function may change between calls, so its graph is never reused."""
        return self.kind, object() if callable(self.penalty) else self.penalty is not None


ML, MAP, POSTERIOR = Target("ml"), Target("map"), Target("posterior")


class Problem(ABC):
    """Problems with equal `key` differ only in their `inputs`, the values of the model's `pm.Data`."""

    bound: BoundModel
    target: Target
    structure: Hashable
    rows: Inputs  # the inputs with one entry a row
    constants: Inputs  # the others
    dim: int
    n_dense: int  # the leading coordinates, whose mode and curvature mean something; latent variables follow
    unit: np.ndarray  # a large step in each coordinate
    reach: np.ndarray  # how many units each coordinate may go from its start
    units_known: bool = True  # if not, trial runs measure them
    constant: float = 0.0  # the log Jacobian of the whitening, which the model leaves out
    kinked: bool = False
    has_link_bounds: bool = False
    is_truncated: bool = False
    fits_exactly: bool = False  # whether the data lies on the fitted line, up to rounding
    collinear: tuple[str, ...] = ()  # the coefficients whose columns depend on each other
    unpinned: tuple[str, ...] = ()  # those of them that no prior or penalty tells apart
    aliased: int = 0  # directions of the design that change no row
    limits: Mapping[str, tuple[float, float]] = MappingProxyType({})  # bounds that the data puts on parameters
    integral: Any = None  # the likelihood, where latent variables are integrated out of it; the model has the rest

    @abstractmethod
    def build(self) -> ModelGraph:
        """Build the PyMC model, whitened, and with flat priors for maximum likelihood."""

    @property
    @abstractmethod
    def starts(self) -> np.ndarray:
        """Points to optimise from, one a row."""

    @property
    def start_values(self) -> np.ndarray | None:
        """The reported values of the starts, where those come first. Many problems then share their conversion."""
        return None

    @abstractmethod
    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the lower and upper bounds of the reported values, at one point."""

    @abstractmethod
    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "Problem":
        """Give the same problem on a simulated response. `high` holds the upper ends where that is censored."""

    @abstractmethod
    def on_every_row(self) -> "Problem":
        """Give the same problem in the same coordinates, with a weight among its inputs for each training row."""

    @property
    def regression(self) -> Any:
        """The problem itself, where it has design matrices to whiten afresh and to test for separation."""
        return None

    def with_far_boundaries(self) -> "Problem":
        """Give the same problem in coordinates in which every bound of the support lies at infinity."""
        return self

    def covariance_roots(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the coordinates that are entries in roots of the groups' covariances.

        With them come the square of each at which the groups differ by as much as their noise, and the sign of each
        at `u`, which is 0 off the diagonal.
        """
        return np.zeros(0, int), np.zeros(0), np.zeros(0)

    @property
    def work(self) -> float:
        """The cost of one evaluation, in rows of an ordinary model."""
        return self.n_rows if self.integral is None else self.integral.work

    @property
    def cost(self) -> float:
        """The same, measured on few rows. An integral works on whole arrays, where a model's graph takes many steps."""
        return self.work if self.integral is None else self.work / INTEGRAL_SPEED

    @contextmanager
    def model(self) -> Iterator[Any]:
        """Lend the structure's PyMC model, with this problem's data in it."""
        if self.integral:  # the model then holds this problem's own integral, so no other can use it
            from modinf_pymc._backend.latent.potential import add_likelihood

            model = self.build().model
            add_likelihood(model, self.integral.evaluate)
            yield model
            return
        with working_on_graphs():
            graph = MODELS.get((self.key, self.bound.names), self.build)
            for key, variable in graph.data.items():
                variable.set_value(self.inputs[key], borrow=True)
            try:
                yield graph.model
            finally:
                if self.n_rows > KEPT_ROWS:
                    for key in self.rows.keys() & graph.data.keys():
                        graph.data[key].set_value(self.rows[key][:1])

    def first_point(self, start: np.ndarray) -> np.ndarray:
        """Give the point that `pm.find_MAP` sets out from, for one of the `starts`."""
        return start

    def degenerate(self) -> np.ndarray | None:
        """Give the limiting values where the data shows, without a search, that the likelihood is unbounded."""
        return None

    def point_mass(self) -> dict[str, float]:
        """Give the limits that constant data calls for, where a search cannot tell them."""
        return {}

    def without_spread(self, values: np.ndarray) -> dict[str, float]:
        """Give the limits of the spreads, where the rows are all censored and `values` fits them with none."""
        return {}

    def has_spike(self, values: np.ndarray) -> bool:
        """Tell whether some row's density is as tall as it is where the likelihood is unbounded."""
        return True

    def cautions(self) -> Diagnostics:
        """Say what the search for its starts has found of other maxima."""
        return ()

    def check_at(self, values: np.ndarray) -> None:
        """Raise an error where the problem proves, at its estimate, not to be what it was taken for."""
        return

    def collapsed(self, values: np.ndarray) -> list[str]:
        """Name the spreads that have shrunk below what the data's digits can resolve."""
        return []

    @cached_property
    def inputs(self) -> Inputs:
        """The values of all the model's `pm.Data`."""
        return {**self.rows, **self.constants}

    @cached_property
    def key(self) -> Hashable:
        """The structure and the target, with the inputs' fixed shapes."""
        rows = tuple((key, value.shape[1:]) for key, value in self.rows.items())
        return self.structure, self.target.key, rows, tuple((key, value.shape) for key, value in self.constants.items())

    @property
    def n_rows(self) -> int:
        """The number of rows that the model sums over."""
        return len(self.rows.get(WEIGHT, self.bound.table))

    @cached_property
    def compiled(self) -> Any:
        """The model's functions, which all problems with the same key share."""
        return OBJECTIVES.get(self.key, self._compile)

    def _compile(self) -> Any:
        from modinf_pymc._backend.compiled.model import CompiledModel

        with working_on_graphs():
            return CompiledModel(self.build(), jacobian=self.target.kind == "posterior", kinked=self.kinked)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        """Give the reported values at coordinates, along the last axis."""
        lead = u.shape[:-1]
        values = self.compiled.constrain(u.reshape(math.prod(lead), self.dim), self.inputs)
        return values.reshape(*lead, len(self.bound.names))

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Give the coordinates of reported values, along the last axis."""
        lead = values.shape[:-1]
        u = self.compiled.unconstrain(values.reshape(math.prod(lead), values.shape[-1]), self.inputs)
        return off_infinity(u).reshape(*lead, self.dim)

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """Give the derivative of each reported value by each coordinate, at one point."""
        return self.compiled.jacobian(u, self.inputs)
