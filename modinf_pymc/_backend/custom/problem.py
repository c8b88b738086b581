"""A `CustomModel`, made for a fit."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import as_tensor, with_stable_complements
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.graph import OBSERVED, WEIGHT, ModelGraph, call_penalty
from modinf_pymc._backend.problem import INTERVAL_REACH, LOG_REACH, Goal, Problem
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array

SCALE, PENALTY = Key("scale"), Key("penalty")
MAX_DENSE = 200  # coordinates of a posterior that are still worth a Hessian
FAR_OUT = 1e4  # a coordinate at which every transform has reached its bound
PROBE_DISTANCES = np.geomspace(1e-3, 1e3, 100)  # in the coordinates, at which a bound is put to the test
ROUNDING = 1e-12
_REACHES = {"log": LOG_REACH, "logodds": LOG_REACH, "interval": INTERVAL_REACH, "simplex": INTERVAL_REACH}


class CustomProblem(Problem):
    """The user's model on coordinates `scale` * z. Until its units are measured, the scale is 1."""

    def __init__(
        self, bound: BoundModel, graph: CustomGraph, goal: Goal, measured: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        self.bound, self.graph, self.goal, self.structure = bound, graph, goal, graph
        self.dim, self.unit, self.units_known = len(graph.start), np.ones(len(graph.start)), measured is not None
        self._start: np.ndarray = measured[0] if measured else graph.start
        self._scale: np.ndarray = measured[1] if measured else self.unit
        self.rows = {} if bound.weights is None else {WEIGHT: bound.weights}
        self.constants = {SCALE: self._scale}
        if isinstance(goal.penalty, float):
            self.constants = {SCALE: self._scale, PENALTY: np.array(goal.penalty)}
        self.n_dense = 0 if graph.hierarchical or (goal.kind == "posterior" and self.dim > MAX_DENSE) else self.dim
        self.kinked = graph.kinked or callable(goal.penalty)
        self.constant = float(np.log(self._scale).sum()) if goal.kind == "posterior" else 0.0
        transforms = [graph.model.rvs_to_transforms.get(variable) for variable in graph.free]
        sizes = [math.prod(shape) for shape in graph.coordinate_shapes]
        self._transformed = np.repeat([transform is not None for transform in transforms], sizes).astype(bool)
        self.reach = np.repeat([_REACHES.get(getattr(own, "name", ""), np.inf) for own in transforms], sizes)

    def in_units(self, start: np.ndarray, unit: np.ndarray) -> "CustomProblem":
        scale = self._scale * np.where(self._transformed, 1.0, unit)
        return CustomProblem(self.bound, self.graph, self.goal, (start * self._scale, scale))

    def _with_rows(self, rows: dict[Key, np.ndarray], purpose: str) -> "CustomProblem":
        self.graph.require_rows(purpose)
        problem = CustomProblem(self.bound, self.graph, self.goal, (self._start, self._scale))
        problem.rows = {WEIGHT: self.bound.counts, **rows}
        return problem

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "CustomProblem":
        return self._with_rows({OBSERVED: low.astype(float)}, "a parametric bootstrap")

    def on_every_row(self) -> "CustomProblem":
        return self._with_rows({}, "resampling rows")

    @property
    def starts(self) -> np.ndarray:
        return (self._start / self._scale)[None]

    def first_point(self, start: np.ndarray) -> np.ndarray:
        return self.graph.start / self._scale

    def build(self) -> ModelGraph:
        graph = self.graph
        with working_on_graphs(), pm.Model(model=None, check_bounds=graph.model.check_bounds) as model:
            data = {
                key: pm.Data(f"{key.owner or key.kind} (data)", value, shape=value.shape)
                for key, value in self.inputs.items()
            }
            z = pm.Flat("whitened coordinates", shape=self.dim)
            source = graph.at(data[SCALE] * z)
            reported = {
                variable.name: pm.Deterministic(variable.name, pt.specify_shape(as_tensor(value), shape))
                for (variable, shape), value in zip(
                    graph.shapes.items(), source.of_variables(list(graph.shapes)), strict=True
                )
            }
            if WEIGHT in data:
                self._add_weighted_rows(z, data[SCALE], data[WEIGHT], data.get(OBSERVED, graph.y.astype(float)))
            else:
                source.add_observed()
            if self.goal.kind != "ml":
                source.add_priors(jacobian=self.goal.kind == "posterior")
            if callable(self.goal.penalty):
                pm.Potential("log penalty", -call_penalty(self.goal.penalty, reported))
            elif PENALTY in data:
                squares = pt.add(*((reported[variable.name] ** 2).sum() for variable in graph.free), 0)
                pm.Potential("log penalty", -data[PENALTY] / 2 * squares)
            values = pt.concatenate([pt.zeros(0), *(value.ravel().astype("float64") for value in reported.values())])
        return ModelGraph(
            model, data, pt.specify_shape(values, len(self.bound.names)), lambda x: [self._inverse(x) / data[SCALE]]
        )

    def _add_weighted_rows(self, z: Array, scale: Array, weights: Array, observed: Array) -> None:
        """Count each row of the observed variable as often as its weight says, so that folds share one model."""
        graph = self.graph

        def logp(y: Array, z: Array, scale: Array, weights: Array) -> Array:
            terms = pm.logp(graph.at(scale * z).observed(), graph.as_observed(y), warn_rvs=False)
            return pt.where(weights > 0, weights * with_stable_complements(as_tensor(terms)), 0.0)

        signature = "(k),(k),(n)->(n)"
        pm.CustomDist(graph.observed.name, z, scale, weights, logp=logp, signature=signature, observed=observed)

    def _inverse(self, values: Array) -> Array:
        """Give the user's value variables side by side, from reported values."""
        graph, parts = self.graph, []
        for variable in graph.free:
            transform = graph.model.rvs_to_transforms.get(variable)
            parts.append(variable if transform is None else transform.forward(variable, *variable.owner.inputs))
        flat = pt.concatenate([pt.zeros(0), *(as_tensor(part).ravel() for part in parts)])
        return pt.specify_shape(graph.of_values([flat], values)[0], self.dim)

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the bounds by sending each transformed coordinate far out, either way.

        A bound is dropped if another point passes it, as for an angle, or for a function of several parameters.
        """
        steps = np.diag(np.where(self._transformed, FAR_OUT, 0.0))
        steps = np.vstack([steps, -steps])
        here, far = self.constrain(u), self.constrain(u + steps)
        moves = np.nanmax(np.abs(np.nan_to_num(far - here, nan=0.0)), axis=0) > 0
        low, high = np.fmin(np.nanmin(far, axis=0), here), np.fmax(np.nanmax(far, axis=0), here)
        around = np.random.default_rng(0).normal(size=(len(PROBE_DISTANCES), self.dim)) * PROBE_DISTANCES[:, None]
        others = self.constrain(u + np.vstack([2 * steps, around, -around]))
        holds_below = moves & ~(others < low - ROUNDING * np.abs(low)).any(axis=0)
        holds_above = moves & ~(others > high + ROUNDING * np.abs(high)).any(axis=0)
        return np.where(holds_below, low, -np.inf), np.where(holds_above, high, np.inf)

    def collapsed(self, values: np.ndarray) -> list[str]:
        graph = self.graph
        if graph.discrete or not self.dim:
            return []
        # No density can rightly be much taller than one over the spacing of the floats that it is a density of.
        spacing, terms = np.spacing(np.abs(graph.y).max()), graph.logp(values[None], graph.y)
        if not (terms / (len(graph.y) if graph.joint else 1) + np.log(spacing) > -3).any():
            return []
        small = (values >= 0) & (values <= 100 * spacing) & (self.supports(self.starts[0])[0] == 0)
        return [name for name, own in zip(self.bound.names, small, strict=True) if own]
