"""A log density on unconstrained coordinates, with all that an optimiser or a sampler needs to work on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from modinf_pymc._backend.blocks import Inputs
from modinf_pymc._backend.structure import ROWS
from modinf_pymc._data.base import BoundModel
from modinf_pymc._families._ops import Array


@dataclass(frozen=True)
class Goal:
    """Which density: ``ml`` (the likelihood, less any penalty), ``map``, or ``posterior`` (with the Jacobian)."""

    kind: str
    penalty: float | Callable[[dict[str, Any]], Any] | None = None


ML, MAP, POSTERIOR = Goal("ml"), Goal("map"), Goal("posterior")


class Problem(ABC):
    """Problems with equal `key` differ only in their `inputs`, and share compiled code."""

    bound: BoundModel
    goal: Goal
    structure: Hashable
    inputs: dict[str, np.ndarray]
    dim: int
    n_dense: int  # the leading coordinates, whose mode and curvature mean something; latent variables follow
    starts: np.ndarray  # points to optimise from, one a row
    unit: np.ndarray  # a large step in each coordinate
    reach: np.ndarray  # how far each coordinate may go from its start before it counts as at infinity
    constant: float = 0.0  # the part of the log density that the graph leaves out
    stackable: bool = True  # whether the graph takes a leading axis of problems
    kinked: bool = False
    fits_exactly: bool = False  # whether the data lies on the fitted line, up to rounding
    collinear: tuple[str, ...] = ()  # the coefficients whose columns depend on each other
    aliased: int = 0  # directions of the design that change no row
    limits: Mapping[str, tuple[float, float]] = MappingProxyType({})  # bounds that the data puts on parameters

    @abstractmethod
    def log_density(self, u: Array, inputs: Inputs) -> Array:
        """Build the graph, stabilised and ready to differentiate."""

    @abstractmethod
    def constrain(self, u: np.ndarray) -> np.ndarray:
        """Give the reported values at coordinates, along the last axis."""

    @abstractmethod
    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Give the coordinates of reported values, along the last axis."""

    @abstractmethod
    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """Give the derivative of each reported value by each coordinate, at one point."""

    @abstractmethod
    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the lower and upper bounds of the reported values, at one point."""

    def degenerate(self) -> np.ndarray | None:
        """Give the limiting values where the data shows, without a search, that the likelihood is unbounded."""
        return None

    def point_mass(self) -> dict[str, float]:
        """Give the limits that constant data calls for, where a search cannot tell them."""
        return {}

    def collapsed(self, values: np.ndarray) -> list[str]:
        """Name the spreads that have shrunk below what the data's digits can resolve."""
        return []

    @cached_property
    def key(self) -> Hashable:
        """The structure, with the inputs' fixed shapes."""
        return self.structure, tuple((k, v.shape[k.startswith(ROWS) :]) for k, v in self.inputs.items())

    @cached_property
    def n_rows(self) -> int:
        """The number of rows that the graph sums over."""
        return sum(len(value) for key, value in self.inputs.items() if key.endswith(".weight"))

    def tensors(self, keys: Sequence[str], *, stacked: bool) -> dict[str, Array]:
        """Make a symbolic input for each of `keys`."""
        import pytensor.tensor as pt

        def shape(key: str) -> tuple[int | None, ...]:
            own = self.inputs[key].shape
            return (None,) * stacked + ((None, *own[1:]) if key.startswith(ROWS) else own)

        return {
            key: pt.tensor(f"input{i}", dtype=self.inputs[key].dtype.name, shape=shape(key))
            for i, key in enumerate(keys)
        }


def used_inputs(tensors: dict[str, Array], outputs: Sequence[Array]) -> dict[str, Array]:
    """Keep the inputs that the outputs depend on."""
    from pytensor.graph.traversal import graph_inputs

    used = set(graph_inputs(outputs))
    return {key: tensor for key, tensor in tensors.items() if tensor in used}


def make_problem(bound: BoundModel, goal: Goal) -> Problem:
    """Prepare a bound model for a goal."""
    from modinf_pymc._backend.spec_problem import SpecProblem
    from modinf_pymc._data.design import Design

    if isinstance(bound, Design):
        return SpecProblem(bound, goal)
    from modinf_pymc._backend.custom_problem import CustomProblem, CustomSetup

    assert isinstance(bound, CustomSetup)
    return CustomProblem(bound, goal)
