"""The terms of the joint log density, and their derivatives, from a PyMC model's graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.rewrites import stabilised
from modinf_pymc._backend.graph import Inputs, joined, split
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array


class JointModel(NamedTuple):
    """A PyMC model with one observed variable, whose rows are independent given the `shifts`."""

    model: Any
    data: Mapping[Key, Array]  # its `pm.Data`
    latent: Array  # the free variable to integrate out: a vector of real numbers, independent and alike
    shifts: Sequence[Array]  # the nodes that hold Az, one for each predictor of the `Pattern`
    roots: Sequence[Array]  # the square matrix in the loadings of each of the pattern's sets
    valid: Array | None = None  # marks the rows that have a density, where some may not


def _gradient(terms: Sequence[Array], inputs: Sequence[Array], disconnected: str = "zero") -> list[Array]:
    total = pt.add(*(term.sum() for term in terms), np.float64(0))
    return pt.grad(total, list(inputs), disconnected_inputs="ignore", return_disconnected=disconnected)


def _vectors(count: int) -> list[Array]:
    return [pt.dvector() for _ in range(count)]


def _stable(graphs: Sequence[Array]) -> list[Array]:
    return stabilised(graphs, check_bounds=False)


class SeparableDensity:
    """A vector of `terms`, of which each reads the coordinates u, and its own entry of each of the `arguments` x.

    The derivative of their sum by an entry of x is therefore that of one term. Arrays for x are points by arguments
    by terms. Each function is compiled when it is first needed.
    """

    def __init__(
        self,
        terms: Array,
        arguments: list[Array],
        coordinates: list[Array],
        data: Mapping[Key, Array],
        rewrite: Callable[[list[Array]], list[Array]] = list,
    ) -> None:
        self._inputs = {"u": coordinates, "x": arguments}
        self._shapes = [variable.type.shape for variable in coordinates]
        self._data = data
        slopes = rewrite(_gradient([terms], arguments))
        weights = [-second for slope in slopes for second in _gradient([slope], arguments)]
        self._outputs = {"terms": [terms], "slopes": slopes, "weights": weights}
        self._function = functools.cache(self._compile)

    def _compile(self, names: tuple[str, ...], by: str = "") -> BatchedFunction | None:
        """Compile the named outputs, or their pullback `by` some inputs. Give None for one that is always 0."""
        outputs = [output for name in names for output in self._outputs[name]]
        inputs = [*self._inputs["u"], *self._inputs["x"]]
        with working_on_graphs():
            if not by:
                return BatchedFunction(outputs, inputs, self._data)
            cotangents = _vectors(len(outputs))
            targets = [variable for name in by for variable in self._inputs[name]]
            found = _gradient([a * b for a, b in zip(cotangents, outputs, strict=True)], targets, "none")
            if all(slope is None for slope in found):
                return None
            slopes = [pt.zeros_like(x) if slope is None else slope for x, slope in zip(targets, found, strict=True)]
            return BatchedFunction(slopes, [*inputs, *cotangents], self._data)

    def _call(self, function: Any, u: np.ndarray, data: Inputs, *arrays: np.ndarray) -> list[np.ndarray]:
        vectors = [part for array in arrays for part in array.reshape(len(u), -1, array.shape[-1]).swapaxes(0, 1)]
        return function.at([*split(u, self._shapes), *vectors], data, len(u))

    def value(self, u: np.ndarray, data: Inputs, x: np.ndarray) -> np.ndarray:
        """Give the terms."""
        return self._call(self._function(("terms",)), u, data, x)[0]

    def expansion(self, u: np.ndarray, data: Inputs, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the terms, their slopes in x, and their weights: minus the matrix of second derivatives in x."""
        count, order, size = x.shape
        terms, *rest = self._call(self._function(("terms", "slopes", "weights")), u, data, x)
        if order == 1:
            return terms, rest[0][:, None], rest[1][:, None, None]
        return terms, np.stack(rest[:order], axis=1), np.stack(rest[order:], axis=1).reshape(count, order, order, size)

    def pullback(
        self, by: str, u: np.ndarray, data: Inputs, x: np.ndarray, **cotangents: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate the sum of the ``terms``, ``slopes`` or ``weights``, each times its cotangent.

        `by` is ``u``, ``x`` or ``ux``. Give the derivatives by u and by x, with zeros for one that is not asked for.
        """
        function = self._function(tuple(cotangents), by)
        if function is None:
            return np.zeros(u.shape), np.zeros(x.shape)
        found = self._call(function, u, data, x, *cotangents.values())
        by_u = joined(found[: len(self._shapes)], (len(u),)) if "u" in by else np.zeros(u.shape)
        by_x = np.stack(found[-x.shape[1] :], axis=1) if "x" in by else np.zeros(x.shape)
        return by_u, by_x


class JointDensity:
    """The terms of the `rows` and of the `latent` variables. It holds no data, and serves every model of one structure.

    The coordinates are the value variables of all the other free variables, whose priors it leaves out.
    """

    def __init__(self, joint: JointModel) -> None:
        model = joint.model
        coordinates = [model.rvs_to_values[x] for x in model.free_RVs if x is not joint.latent]
        data = {key: variable.type() for key, variable in joint.data.items()}
        shifts = _vectors(len(joint.shifts))
        z = pt.dvector()
        of_latent = pm.logp(change_dist_size(joint.latent, z.shape), z, warn_rvs=False)  # of any number of them
        graphs = [_row_terms(joint, shifts), of_latent, *joint.roots]
        inputs = {old: data[key] for key, old in joint.data.items()}
        of_rows, of_latent, *roots = graph_replace(model.replace_rvs_by_values(graphs), inputs, strict=False)
        of_rows, of_latent = _stable([of_rows, of_latent])
        self.rows = SeparableDensity(of_rows, shifts, coordinates, data)
        # A mode is often exactly 0, where the third derivative of z ** 2, unsimplified, is 0 * z ** -1.
        self.latent = SeparableDensity(of_latent, [z], coordinates, data, _stable)
        self._shapes = [variable.type.shape for variable in coordinates]
        by_roots = [pt.dmatrix() for _ in roots]
        slopes = _gradient([a * b for a, b in zip(roots, by_roots, strict=True)], coordinates)
        self._roots = BatchedFunction(roots, coordinates, data)
        self._through_roots = BatchedFunction(slopes, [*coordinates, *by_roots], data)

    def roots(self, u: np.ndarray, data: Inputs) -> list[np.ndarray]:
        """Give the root of each set of latent variables."""
        return self._roots.at(split(u, self._shapes), data, len(u))

    def through_roots(self, u: np.ndarray, data: Inputs, by_roots: Sequence[np.ndarray]) -> np.ndarray:
        """Turn derivatives by the roots into those by the coordinates."""
        return joined(self._through_roots.at([*split(u, self._shapes), *by_roots], data, len(u)), (len(u),))


def _row_terms(joint: JointModel, shifts: Sequence[Array]) -> Array:
    """Give the rows' log densities, with the graph cut at the shifts."""
    (observed,) = joint.model.observed_RVs
    terms = pm.logp(observed, joint.model.rvs_to_values[observed], warn_rvs=False)
    if joint.valid is not None:
        terms = pt.where(joint.valid, terms, -np.inf)
    terms = graph_replace(terms, dict(zip(joint.shifts, shifts, strict=True)), strict=False)
    if joint.latent in ancestors([terms]):
        raise ValueError(f"The rows read {joint.latent.name!r} other than through the shifts.")
    return terms
