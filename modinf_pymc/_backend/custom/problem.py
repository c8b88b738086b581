"""A `CustomModel`, made for a fit."""

import math
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.rewrites import as_tensor, with_stable_complements
from modinf_pymc._backend.custom.graph import CustomGraph, on_circle
from modinf_pymc._backend.custom.starts import guesses
from modinf_pymc._backend.graph import OBSERVED, WEIGHT, ModelGraph, call_penalty, split
from modinf_pymc._backend.problem import INTERVAL_REACH, LOG_REACH, Problem, Target
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array

SCALE, PENALTY, MODE = Key("scale"), Key("penalty"), Key("mode")
FEW_ROWS = 5  # in a component of a mixture
MAX_DENSE = 200  # coordinates of a posterior that are still worth a Hessian
FAR_OUT = 1e4  # a coordinate at which every transform has reached its bound
PROBE_DISTANCES = np.geomspace(1e-3, 1e3, 100)  # in the coordinates, at which a bound is put to the test
ROUNDING = 1e-12
_REACHES = {"log": LOG_REACH, "logodds": LOG_REACH, "interval": INTERVAL_REACH, "simplex": INTERVAL_REACH}


class _Placed(NamedTuple):
    """In the user's coordinates: the best `starts` known, their `scale`, and where `pm.find_MAP` sets out from."""

    starts: np.ndarray
    scale: np.ndarray
    first: np.ndarray


class CustomProblem(Problem):
    """The user's model on coordinates `scale` * z. Until its units are measured, the scale is 1."""

    def __init__(
        self, bound: BoundModel, graph: CustomGraph, target: Target, *, has_latent: bool, placed: _Placed | None = None
    ) -> None:
        self.bound, self.graph, self.target, self.structure = bound, graph, target, graph
        self.dim = len(graph.start)
        self.unit = np.ones(self.dim)
        self.units_known = placed is not None
        self._has_latent = has_latent
        self._placed = placed or _Placed(graph.start[None], self.unit, graph.start)
        self.rows = {} if bound.weights is None else {WEIGHT: bound.weights}
        constants = {SCALE: self._placed.scale}
        if isinstance(target.penalty, float):
            constants[PENALTY] = np.array(target.penalty)
        if graph.angles:
            constants[MODE] = self._placed.starts[0]
        self.constants = constants
        self.n_dense = 0 if has_latent or (target.kind == "posterior" and self.dim > MAX_DENSE) else self.dim
        self.kinked = graph.kinked or callable(target.penalty)
        self.constant = float(np.log(self._placed.scale).sum()) if target.kind == "posterior" else 0.0
        transforms = [graph.model.rvs_to_transforms.get(variable) for variable in graph.free]
        sizes = [math.prod(shape) for shape in graph.coordinate_shapes]
        self.transformed = np.repeat([transform is not None for transform in transforms], sizes).astype(bool)
        self.reach = np.repeat([_REACHES.get(getattr(own, "name", ""), np.inf) for own in transforms], sizes)

    def _at(self, placed: _Placed) -> "CustomProblem":
        return CustomProblem(self.bound, self.graph, self.target, has_latent=self._has_latent, placed=placed)

    def in_units(self, starts: np.ndarray, unit: np.ndarray, first: np.ndarray) -> "CustomProblem":
        """Give the same problem with the starts and the units that trial runs have found. See `_Placed`."""
        scale = self._placed.scale
        return self._at(_Placed(starts * scale, unit * scale, first * scale))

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
        if self.graph.discrete or self.graph.mixture_weights is None:
            return False
        (weights,) = self.graph.mixture_weights(u * self._placed.scale)
        return bool(weights.reshape(-1, weights.shape[-1]).mean(axis=0).min() * self.bound.n_obs < FEW_ROWS)

    def _with_rows(self, rows: dict[Key, np.ndarray], purpose: str) -> "CustomProblem":
        self.graph.require_rows(purpose)
        problem = self._at(self._placed)
        problem.rows = {WEIGHT: self.bound.counts, **rows}
        return problem

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "CustomProblem":
        return self._with_rows({OBSERVED: low.astype(float)}, "a parametric bootstrap")

    def on_every_row(self) -> "CustomProblem":
        return self._with_rows({}, "resampling rows")

    @property
    def starts(self) -> np.ndarray:
        return self._placed.starts / self._placed.scale

    def first_point(self, start: np.ndarray) -> np.ndarray:
        return self._placed.first / self._placed.scale

    def build(self) -> ModelGraph:
        graph = self.graph
        with working_on_graphs(), pm.Model(model=None, check_bounds=graph.model.check_bounds) as model:
            data = {
                key: pm.Data(f"{key.owner or key.kind} (data)", value, shape=value.shape)
                for key, value in self.inputs.items()
            }
            z = pm.Flat("whitened coordinates", shape=self.dim)
            source = graph.at(data[SCALE] * z)
            reported = self._add_reported(source, data.get(MODE))
            if WEIGHT in data:
                self._add_weighted_rows(z, data[SCALE], data[WEIGHT], data.get(OBSERVED, graph.y.astype(float)))
            else:
                source.add_observed()
            if self.target.kind != "ml":
                source.add_priors(jacobian=self.target.kind == "posterior")
            elif terms := self._priors_with_bounds():
                (total,) = source.of_coordinates([pt.add(*terms, np.float64(0))])
                pm.Potential("within the supports", pt.where(total > -np.inf, 0.0, -np.inf))
            if callable(self.target.penalty):
                pm.Potential("log penalty", -call_penalty(self.target.penalty, reported))
            elif PENALTY in data:
                squares = pt.add(*((reported[variable.name] ** 2).sum() for variable in graph.free), 0)
                pm.Potential("log penalty", -data[PENALTY] / 2 * squares)
            values = pt.concatenate([pt.zeros(0), *(value.ravel().astype("float64") for value in reported.values())])
        return ModelGraph(
            model, data, pt.specify_shape(values, len(self.bound.names)), lambda x: [self._inverse(x) / data[SCALE]]
        )

    def _add_reported(self, source: Reparameterisation, mode: Array | None) -> dict[str, Array]:
        """Add the reported variables. An angle is cut opposite its mode, and not at ±π, where its draws may lie."""
        graph = self.graph
        values = dict(zip(graph.shapes, map(as_tensor, source.of_variables(list(graph.shapes))), strict=True))
        for angle in graph.angles:
            centre = split(mode, graph.coordinate_shapes)[graph.free.index(angle)]
            values[angle] = on_circle(values[angle], on_circle(centre))
        return {x.name: pm.Deterministic(x.name, pt.specify_shape(values[x], graph.shapes[x])) for x in values}

    def _priors_with_bounds(self) -> list[Array]:
        """Give the log priors whose supports no transform of PyMC's own enforces. Flat priors must keep to them."""
        graph = self.graph
        by_hand = [x for x in graph.free if isinstance(x.owner.op, CustomDistRV | CustomSymbolicDistRV)]
        variables = list(dict.fromkeys([*graph.own_transforms, *by_hand]))
        terms = graph.model.logp(variables, jacobian=False, sum=False) if variables else []
        return [as_tensor(term).sum() for term in terms]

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
