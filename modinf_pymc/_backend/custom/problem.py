"""A `CustomModel`, made for a fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import as_tensor
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.joint import JointTerms, weighted
from modinf_pymc._backend.custom.starts import guesses
from modinf_pymc._backend.custom.variables import flattened, on_circle
from modinf_pymc._backend.graph import OBSERVED, WEIGHT, Inputs, ModelGraph, call_penalty, split
from modinf_pymc._backend.problem import INTERVAL_REACH, LOG_REACH, Problem, Target
from modinf_pymc._backend.reparameterise import Reparameterisation, total_of
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array
from modinf_pymc.errors import FitError

SCALE, PENALTY, MODE = Key("scale"), Key("penalty"), Key("mode")
FEW_ROWS = 5  # in a component of a mixture
MAX_DENSE = 200  # coordinates of a posterior that are still worth a Hessian
FAR_OUT = 1e4  # a coordinate at which every transform has reached its bound
PROBE_DISTANCES = np.geomspace(1e-3, 1e3, 100)  # in the coordinates, at which a bound is put to the test
ROUNDING = 1e-12
BY_HAND = CustomDistRV | CustomSymbolicDistRV
_REACHES = {"log": LOG_REACH, "logodds": LOG_REACH, "interval": INTERVAL_REACH, "simplex": INTERVAL_REACH}


class _Placed(NamedTuple):
    """In the user's coordinates: the best `starts` known, their `scale`, and where `pm.find_MAP` sets out from."""

    starts: np.ndarray
    scale: np.ndarray
    first: np.ndarray


class Rows(NamedTuple):
    """The model that a problem is of. `graph` has its parameters, and `joint` has any variables that are hidden."""

    bound: BoundModel
    graph: CustomGraph
    joint: JointTerms | None
    y: np.ndarray | None  # in the place of the model's own
    has_latent: bool  # among its coordinates
    with_response: Callable[[np.ndarray], "Rows"]
    measured: dict[Target, _Placed]  # what trial runs have found, which holds for as long as the rows do


class CustomProblem(Problem):
    """The user's model on coordinates `scale` * z. Until its units are measured, the scale is 1."""

    def __init__(self, own: Rows, target: Target, placed: _Placed | None = None) -> None:
        self._own = own
        self.bound = own.bound
        self.graph = self.structure = graph = own.graph
        self.target = target
        self.dim = len(graph.start)
        self.unit = np.ones(self.dim)
        self.units_known = placed is not None
        self._placed = placed or _Placed(graph.start[None], self.unit, graph.start)
        self.rows = {} if own.bound.weights is None and own.y is None else {WEIGHT: own.bound.counts}
        self.rows |= {} if own.y is None else {OBSERVED: own.y}
        constants = {SCALE: self._placed.scale}
        if isinstance(target.penalty, float):
            constants[PENALTY] = np.array(target.penalty)
        if graph.angles:
            constants[MODE] = self._placed.starts[0]
        self.constants = constants
        self.n_dense = 0 if own.has_latent or (target.kind == "posterior" and self.dim > MAX_DENSE) else self.dim
        self.kinked = graph.kinked or callable(target.penalty)
        self.constant = float(np.log(self._placed.scale).sum()) if target.kind == "posterior" else 0.0
        transforms = [graph.model.rvs_to_transforms.get(variable) for variable in graph.free]
        sizes = [math.prod(shape) for shape in graph.coordinate_shapes]
        self.transformed = np.repeat([transform is not None for transform in transforms], sizes).astype(bool)
        self.reach = np.repeat([_REACHES.get(getattr(own, "name", ""), np.inf) for own in transforms], sizes)
        if own.joint and graph.integrated:
            # Trial runs need only find the way, so they take the cheapest integral.
            method = own.bound.builder.integration if self.units_known else "laplace"
            data = own.joint.data(own.bound.weights, own.y)
            self.integral = own.joint.integral(
                own.joint.graph.marks(graph.integrated), data, method, self._placed.scale
            )

    @property
    def n_rows(self) -> int:
        return super().n_rows if self._own.joint is None else self._own.joint.cells

    @property
    def latent_shapes(self) -> list[tuple[int, ...]]:
        """Those of the variables that are integrated out."""
        return [self.graph.all_shapes[x] for x in self.graph.integrated]

    def _at(self, placed: _Placed) -> "CustomProblem":
        return CustomProblem(self._own, self.target, placed)

    def in_own_units(self) -> "CustomProblem":
        """Give the same problem with no trial runs to come."""
        return self._at(self._placed)

    def in_units(self, starts: np.ndarray, unit: np.ndarray, first: np.ndarray) -> "CustomProblem":
        """Give the same problem with the starts and the units that trial runs have found. See `_Placed`."""
        scale = self._placed.scale
        self._own.measured[self.target] = _Placed(starts * scale, unit * scale, first * scale)
        return self._at(self._own.measured[self.target])

    def guesses(self, size: int) -> np.ndarray:
        """Give points on the scale of the data, one a row."""
        rng = np.random.default_rng(0)
        values = guesses(self.graph, self.constrain(self.starts[0]), size, rng)
        # A value outside its support has no coordinate. Its size may have one, and otherwise the support is covered.
        points = self.starts[0] + rng.logistic(size=(size, self.dim))
        for own in (np.abs(values), values):
            u = self.compiled.unconstrain(own, self.inputs)
            points = np.where(np.isfinite(u), u, points)
        return points

    def has_small_component(self, u: np.ndarray) -> bool:
        """Tell whether the response is a mixture with a component on very few rows, which may be spurious."""
        joint, n = self._own.joint, len(self.graph.y)
        if self.graph.discrete or self.graph.integrated:
            return False
        if joint and len(joint.sizes) == n and np.ptp(joint.sizes) == 0:  # each row has its label
            terms = joint.at_codes(joint.data(self.bound.weights), u[None] * self._placed.scale, joint.summation.states)
            return bool(joint.summation.probabilities(joint.summation.shares(terms)[0]).sum(axis=1).min() < FEW_ROWS)
        if self.graph.mixture_weights is None:
            return False
        (weights,) = self.graph.mixture_weights(u * self._placed.scale)
        return bool(weights.reshape(-1, weights.shape[-1]).mean(axis=0).min() * self.bound.n_obs < FEW_ROWS)

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "CustomProblem":
        self.graph.require_rows("a parametric bootstrap")
        return CustomProblem(self._own.with_response(low.astype(float)), self.target, self._placed)

    def on_every_row(self) -> "CustomProblem":
        self.graph.require_rows("resampling rows")
        problem = self._at(self._placed)
        problem.rows = {WEIGHT: self.bound.counts}
        return problem

    def with_rows_counted(self, weight: float) -> "CustomProblem":
        """Give the same problem with each row counted that often, by the cheapest integral."""
        builder: Any = self.bound.builder
        bound = replace(self.bound, weights=weight * self.bound.counts, builder=replace(builder, method="laplace"))
        return CustomProblem(self._own._replace(bound=bound), self.target, self._placed)

    @property
    def starts(self) -> np.ndarray:
        return self._placed.starts / self._placed.scale

    def first_point(self, start: np.ndarray) -> np.ndarray:
        return self._placed.first / self._placed.scale

    def _log_likelihood(self, u: Array, data: Inputs) -> Array:
        """Give the terms of the data. Where an integral gives those, there are none."""
        graph, joint = self.graph, self._own.joint
        if self.integral:
            return 0 * u
        if joint is None:
            rows, others = graph.log_likelihood(graph.at(u), data.get(OBSERVED, pt.constant(graph.y)))
            return flattened([*([weighted(flattened(rows), data[WEIGHT])] if WEIGHT in data else rows), *others])
        terms = joint.terms(graph.split(u), {**joint.data(), **data})
        if self.target.kind == "ml" and joint.potentials:  # these leave the discrete variables' prior unnormalised
            return flattened([terms, -joint.terms(graph.split(u), joint.data(np.zeros(len(graph.y))))])
        return terms

    def _add_priors(self, source: Reparameterisation) -> None:
        graph, joint = self.graph, self._own.joint
        inside = [*joint.latent, *joint.potentials] if joint else []
        variables = [x for x in graph.free if x not in inside]
        potentials = [x for x in graph.prior_potentials if x not in inside]
        if self.target.kind != "ml":
            source.add_priors([*variables, *potentials], jacobian=self.target.kind == "posterior")
            return
        # Flat priors must keep to the supports that no transform of PyMC's own enforces.
        bounded = [x for x in variables if x in graph.own_transforms or isinstance(x.owner.op, BY_HAND)]
        if terms := source.log_density([*bounded, *potentials], jacobian=False):
            pm.Potential("within the supports", pt.where(total_of(terms) > -np.inf, 0.0, -np.inf))

    def build(self) -> ModelGraph:
        graph = self.graph
        with working_on_graphs(), pm.Model(model=None, check_bounds=graph.model.check_bounds) as model:
            data = {
                key: pm.Data(f"{key.owner or key.kind} (data)", value, shape=value.shape)
                for key, value in self.inputs.items()
            }
            u = data[SCALE] * pm.Flat("whitened coordinates", shape=self.dim)
            stand_in = u.type()  # `pm.logp` copies the random variables in a graph that it has to derive a density for
            pm.Potential(
                "log-likelihood", graph_replace(self._log_likelihood(stand_in, data), {stand_in: u}, strict=False)
            )
            reported = self._add_reported(graph.at(u), data.get(MODE))
            self._add_priors(graph.at(u))
            if callable(self.target.penalty):
                pm.Potential("log penalty", -call_penalty(self.target.penalty, reported))
            elif PENALTY in data:
                squares = pt.add(*((reported[variable.name] ** 2).sum() for variable in graph.free), 0)
                pm.Potential("log penalty", -data[PENALTY] / 2 * squares)
            values = pt.specify_shape(flattened(list(reported.values())), len(self.bound.names))
        return ModelGraph(model, data, values, lambda x: [graph.coordinates_graph(x) / data[SCALE]])

    def _add_reported(self, source: Reparameterisation, mode: Array | None) -> dict[str, Array]:
        """Add the reported variables. An angle is cut opposite its mode, and not at ±π, where its draws may lie."""
        graph = self.graph
        values = dict(zip(graph.shapes, map(as_tensor, source.of_variables(list(graph.shapes))), strict=True))
        for angle in graph.angles:
            centre = split(mode, graph.coordinate_shapes)[graph.free.index(angle)]
            values[angle] = on_circle(values[angle], on_circle(centre))
        return {x.name: pm.Deterministic(x.name, pt.specify_shape(values[x], graph.shapes[x])) for x in values}

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the bounds by sending each transformed coordinate far out, either way.

        A bound is dropped if another point passes it, as for an angle, or for a function of several parameters.
        """
        steps = np.diag(np.where(self.transformed, FAR_OUT, 0.0))
        steps = np.vstack([steps, -steps])
        here, far = self.constrain(u), self.constrain(u + steps)
        moves = np.nanmax(np.abs(np.nan_to_num(far - here, nan=0.0)), axis=0) > 0
        low, high = np.fmin(np.nanmin(far, axis=0), here), np.fmax(np.nanmax(far, axis=0), here)
        around = np.random.default_rng(0).normal(size=(len(PROBE_DISTANCES), self.dim)) * PROBE_DISTANCES[:, None]
        others = self.constrain(u + np.vstack([2 * steps, around, -around]))
        holds_below = moves & ~(others < low - ROUNDING * np.abs(low)).any(axis=0)
        holds_above = moves & ~(others > high + ROUNDING * np.abs(high)).any(axis=0)
        return np.where(holds_below, low, -np.inf), np.where(holds_above, high, np.inf)

    def check_at(self, values: np.ndarray) -> None:
        if not self.integral or not np.isfinite(values).all():
            return
        (modes,) = self.integral.modes(self.unconstrain(values[None]))
        if modes.found.all() and not modes.is_pattern_whole():
            raise FitError(
                f"The latent variables {list(self.bound.hidden)} act on each other at the estimate in ways that they "
                "do not at the model's initial point. Give the parameters an initval near their scale, or use sample."
            )

    def collapsed(self, values: np.ndarray) -> list[str]:
        graph = self.graph
        if graph.discrete or graph.integrated or not self.dim or not graph.y.any():
            return []
        # No density can rightly be much taller than one over the spacing of the floats that it is a density of.
        spacing = np.spacing(np.abs(graph.y).max())
        if graph.summed and not graph.joint:
            terms = self.bound.distribution(values[None]).observed(np.arange(len(graph.y)))
        else:
            terms = graph.logp(values[None, : graph.n_values], graph.y)
        if not (terms / (len(graph.y) if graph.joint else 1) + np.log(spacing) > -3).any():
            return []
        small = (values >= 0) & (values <= 100 * spacing) & (self.supports(self.starts[0])[0] == 0)
        return [name for name, own in zip(self.bound.names, small, strict=True) if own]
