"""The log density of a `CustomModel`."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.blocks import Inputs
from modinf_pymc._backend.built import each_row, split
from modinf_pymc._backend.cache import LOCK, OBJECTIVES
from modinf_pymc._backend.custom import CustomSetup
from modinf_pymc._backend.graph import penalty_graph
from modinf_pymc._backend.interpreter import interpret
from modinf_pymc._backend.newton import FLAT, maximise
from modinf_pymc._backend.problem import POSTERIOR, Goal, Problem
from modinf_pymc._backend.rewrites import KEEP_CHECKS, soften, stabilised
from modinf_pymc._backend.stack import Stack
from modinf_pymc._backend.structure import ROWS, Penalty
from modinf_pymc._families._ops import Array
from modinf_pymc.errors import SpecError

_WEIGHT = f"{ROWS}exact.weight"
_REACH = 30.0  # an interval transform rounds to its bound soon after this


class CustomProblem(Problem):
    """The user's own graph, as a function of one vector and of a weight for each row."""

    bound: CustomSetup
    stackable = False

    def __init__(self, bound: CustomSetup, goal: Goal) -> None:
        built = bound.built
        if built.model.discrete_value_vars:
            raise SpecError(str(bound.no_point_estimate("map")))
        self.bound, self.goal, self.dim = bound, goal, len(built.start)
        penalty = Penalty(goal.penalty) if callable(goal.penalty) else goal.penalty
        self.structure = (built, goal.kind, penalty)
        self.n_dense = 0 if built.hierarchical or (goal.kind == "posterior" and self.dim > 200) else self.dim
        self.kinked = built.has_variable("LaplaceRV") or callable(goal.penalty)
        self.inputs = {_WEIGHT: bound.counts} | (
            {"smooth": np.zeros(1), "expected": np.zeros(1)} if self.kinked else {}
        )
        transformed = [built.model.rvs_to_transforms.get(variable) is not None for variable in built.free]
        self._transformed = np.repeat(transformed, [int(np.prod(shape)) for shape in built.raw_shapes]).astype(bool)
        names = [getattr(built.model.rvs_to_transforms.get(variable), "name", "") for variable in built.free]
        reaches = [
            {"log": 60.0, "logodds": 60.0, "interval": _REACH, "simplex": _REACH}.get(name, np.inf) for name in names
        ]
        self.reach = np.repeat(reaches, [int(np.prod(shape)) for shape in built.raw_shapes])

    def log_density(self, u: Array, inputs: Inputs) -> Array:
        built, model, penalty = self.bound.built, self.bound.built.model, self.goal.penalty
        others = [] if self.goal.kind == "ml" else [*built.free, *model.potentials]
        rows, *rest = model.logp([built.observed, *others], jacobian=self.goal.kind == "posterior", sum=False)
        weights = inputs[_WEIGHT]
        (density,) = built.on_coordinates(
            [pt.add(pt.where(weights > 0, weights * rows, 0.0).sum(), *(term.sum() for term in rest), np.float64(0))], u
        )
        density = soften(density, inputs) if built.has_variable("LaplaceRV") else density
        if penalty is not None:
            values = dict(zip(built.variables, split(built.flat_values(u), built.shapes), strict=True))
            if callable(penalty):
                density -= soften(penalty_graph(penalty, values), inputs)
            else:
                density -= penalty / 2 * pt.add(*((values[variable.name] ** 2).sum() for variable in built.free), 0)
        return stabilised(density, KEEP_CHECKS)

    @cached_property
    def _placed(self) -> tuple[np.ndarray, np.ndarray]:
        """Nothing is known of the scale of a user's parameters, so a first climb measures it."""
        start, unit = self.bound.built.start[None], np.ones((1, self.dim))
        if self.n_dense < self.dim or not self.dim:
            return start, unit[0]
        stack, which = Stack([self]), np.zeros(1, int)
        stack.control(smooth=1.0)

        def units(information: np.ndarray) -> np.ndarray:
            spread = np.sqrt(self.bound.n_obs / np.abs(np.diagonal(information, axis1=1, axis2=2)))
            return np.where(self._transformed | ~np.isfinite(spread) | (spread == 0), 1.0, spread)

        unit, reach = units(stack.information(start)), np.minimum(self.reach, 1e30)
        state = maximise(stack, which, start, unit, np.array([start - reach * unit, start + reach * unit]))
        if not (state.decrement[0] < 1e-6 and state.curvature[0] > FLAT) or state.blocked.any():
            return start, unit[0]
        # The curvature is a fair measure only at a true peak. On the way to a boundary, each step changes it.
        size = np.sqrt(np.diag(state.information[0]))
        here = state.information[0] / size / size[:, None]
        ahead = (
            stack.information(state.u + np.linalg.solve(here, state.gradient[0] / size) / size)[0]
            / size
            / size[:, None]
        )
        peaked = np.isfinite(ahead).all() and (np.abs(np.linalg.eigvals(np.linalg.solve(here, ahead)) - 1) < 0.05).all()
        return (state.u, units(state.information)[0]) if peaked else (start, unit[0])

    @property
    def starts(self) -> np.ndarray:  # type: ignore[override]
        return self._placed[0]

    @property
    def unit(self) -> np.ndarray:  # type: ignore[override]
        return self._placed[1]

    def _function(self, name: str) -> Any:
        built = self.bound.built

        def build() -> Any:
            u = pt.tensor("u", shape=(self.dim,))
            if name == "forward":
                return interpret([u], [built.flat_values(u)])
            if name == "pullback":
                direction = pt.dvector("direction")
                return interpret([u, direction], [pt.grad((built.flat_values(u) * direction).sum(), u)])
            flat = pt.dvector("values")
            values = split(flat, built.shapes[: len(built.free)])
            transforms = [built.model.rvs_to_transforms.get(variable) for variable in built.free]
            raw = [
                x if t is None else t.forward(x, *v.owner.inputs)
                for t, x, v in zip(transforms, values, built.free, strict=True)
            ]
            joined = pt.concatenate([x.ravel() for x in raw])
            return interpret([flat], [graph_replace(joined, dict(zip(built.free, values, strict=True)), strict=False)])

        return OBJECTIVES.get((built, name), build)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        function = self._function("forward")
        return each_row(lambda point: function(point)[0], u)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        function = self._function("backward")
        return each_row(lambda point: function(point)[0], values)

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        function = self._function("pullback")
        return each_row(lambda direction: function(u, direction)[0], np.eye(len(self.bound.names)))

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the bounds by sending each transformed coordinate far out, either way."""
        steps = np.diag(np.where(self._transformed, 1e4, 0.0))
        here, far = self.constrain(u), self.constrain(u + np.vstack([steps, -steps]))
        bounded = np.nanmax(np.abs(np.nan_to_num(far - here, nan=0.0)), axis=0) > 0
        low, high = np.fmin(np.nanmin(far, axis=0), here), np.fmax(np.nanmax(far, axis=0), here)
        return np.where(bounded, low, -np.inf), np.where(bounded, high, np.inf)

    def collapsed(self, values: np.ndarray) -> list[str]:
        built = self.bound.built
        if built.discrete or not self.dim:
            return []
        # No density can rightly be much taller than one over the spacing of the floats that it is a density of.
        tallest = built.logp(values, built.y) + np.log(np.spacing(np.abs(built.y).max()))
        if not (tallest > -3).any():
            return []
        small = (
            (values >= 0) & (values <= 100 * np.spacing(np.abs(built.y).max())) & (self.supports(built.start)[0] == 0)
        )
        return [name for name, own in zip(self.bound.names, small, strict=True) if own]


def _probes(bound: CustomSetup) -> np.ndarray:
    return bound.built.start + np.random.default_rng(0).normal(0, 0.3, (3, len(bound.built.start)))


def probe_values(bound: CustomSetup) -> np.ndarray:
    """Give a few arbitrary values inside the support."""
    return CustomProblem(bound, POSTERIOR).constrain(_probes(bound))


def same_density(first: CustomSetup, second: CustomSetup) -> bool:
    """Tell whether two builds have the same log posterior, by trying both at a few points."""
    if first.names != second.names or first.built.raw_shapes != second.built.raw_shapes:
        return False
    with LOCK:
        a, b = (Stack([CustomProblem(bound, POSTERIOR)]).value(_probes(first)) for bound in (first, second))
    return bool(np.isfinite(a).all() and np.allclose(a, b, rtol=1e-12, atol=0))
