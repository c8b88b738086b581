"""The terms of a joint log density with their derivatives, and the sparse structure of those."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.model import gradient_of
from modinf_pymc._backend.graph import Inputs
from modinf_pymc._data.distribution import chunks
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.sparse_cholesky import Elimination
from modinf_pymc._numerics.sparsity import find_reads, hessian_colours, pattern_of, shared_outputs

MAX_DENSE = 1500  # latent variables that all depend on each other
ROUNDING = 1e-9  # relative


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Mark the terms that have changed by more than rounding error. One that is NaN both times has not."""
    return ~np.isclose(first, second, rtol=1e-12, atol=1e-12, equal_nan=True)


def reads_of(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], u: np.ndarray, z: np.ndarray
) -> sparse.csr_array:
    """Find the entries of z that each output of a function reads, at any of the points in the rows of `u` and `z`."""
    here = function(u, z[:, None])
    steps = np.random.default_rng(0).uniform(0.2, 0.7, z.shape)[:, None]

    def changes(marks: np.ndarray) -> np.ndarray:
        parts = chunks(len(marks), here.size)
        return np.vstack([differ(function(u, z[:, None] + marks[part] * steps), here).any(axis=0) for part in parts])

    return find_reads(changes, z.shape[1], MAX_DENSE)


class GraphFunctions:
    """The vector of `terms` as a function of the vectors `u` and `z`. Each derivative is compiled when it is needed.

    Methods take one point a row. Vectors that vary at one point, such as directions, run along a second axis.
    """

    def __init__(self, terms: Array, u: Array, z: Array, data: Mapping[Key, Array]) -> None:
        self._terms, self._u, self._z, self._data = terms, u, z, data
        self.n_terms = terms.type.shape[0]
        self.size = z.type.shape[0]

    def _compile(self, outputs: Sequence[Array], varying: Sequence[Array], fixed: Sequence[Array]) -> Callable:
        function = BatchedFunction(outputs, varying, self._data, fixed)

        def call(data: Inputs, vectors: Sequence[np.ndarray], points: Sequence[np.ndarray]) -> list[np.ndarray]:
            lead = (len(points[0]), vectors[0].shape[1])
            arguments = [np.broadcast_to(own, (*lead, own.shape[-1])) for own in vectors]
            rows = {key: np.broadcast_to(data[key], (lead[0], 1, *data[key].shape)) for key in function.keys}
            return function(lead, [*arguments, *(own[:, None] for own in points)], rows)

        return call

    def compile_derivatives(self, *, third: bool) -> None:
        """Compile the higher derivatives now, so that one which PyTensor lacks shows at once."""
        _ = self._of_products, self._of_cross_products, third and self._of_forms

    @cached_property
    def _slopes(self) -> Array:
        return gradient_of(self._terms.sum(), [self._z])[0]

    @cached_property
    def _of_terms(self) -> Callable:
        with working_on_graphs():
            return self._compile([self._terms], [self._z], [self._u])

    def terms(self, data: Inputs, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give the terms at several z for each point."""
        return self._of_terms(data, [z], [u])[0]

    @cached_property
    def _of_slopes(self) -> Callable:
        with working_on_graphs():
            return self._compile([self._terms.sum(), self._slopes], [self._z], [self._u])

    def slopes(self, data: Inputs, u: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give h and ∂h/∂z."""
        value, slopes = self._of_slopes(data, [z[:, None]], [u])
        return value[:, 0].copy(), slopes[:, 0].copy()

    def _second_derivative(self, by: Array) -> Callable:
        with working_on_graphs():
            direction = self._z.type()
            return self._compile(gradient_of((self._slopes * direction).sum(), [by]), [direction], [self._u, self._z])

    @cached_property
    def _of_products(self) -> Callable:
        return self._second_derivative(self._z)

    def products(self, data: Inputs, u: np.ndarray, z: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Give ∂²h/∂z∂z times several directions."""
        return self._of_products(data, [directions], [u, z])[0]

    @cached_property
    def _of_cross_products(self) -> Callable:
        return self._second_derivative(self._u)

    def cross_product(self, data: Inputs, u: np.ndarray, z: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Give ∂²h/∂u∂z times one direction a point."""
        return self._of_cross_products(data, [direction[:, None]], [u, z])[0][:, 0]

    @cached_property
    def _of_weighted_terms(self) -> Callable:
        with working_on_graphs():
            weights = self._terms.type()
            slopes = gradient_of((weights * self._terms).sum(), [self._u, self._z])
            return self._compile(slopes, [self._z, weights], [self._u])

    def weighted_slopes(self, data: Inputs, u: np.ndarray, z: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """Differentiate the weighted sum of the terms by u and by z, and add that up over several z."""
        return [own.sum(axis=1) for own in self._of_weighted_terms(data, [z, weights], [u])]

    @cached_property
    def _of_forms(self) -> Callable:
        with working_on_graphs():
            left, right = self._z.type(), self._z.type()
            (product,) = gradient_of((self._slopes * right).sum(), [self._z])
            slopes = gradient_of((left * product).sum(), [self._u, self._z])
            return self._compile(slopes, [left, right], [self._u, self._z])

    def form_slopes(
        self, data: Inputs, u: np.ndarray, z: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> list[np.ndarray]:
        """Differentiate left' (∂²h/∂z∂z) right by u and by z, and add that up over several pairs of vectors."""
        return [own.sum(axis=1) for own in self._of_forms(data, [left, right], [u, z])]


class Structure:
    """The sparsity of a density, as seen with some `data` at the points in the rows of `u` and `z`.

    `reads` is terms by variables. The Hessian's entries at `rows` and `columns` come from its products with the
    `directions`. Each variable is in one independent `block`, at a `position` within it.
    """

    def __init__(self, functions: GraphFunctions, data: Inputs, u: np.ndarray, z: np.ndarray) -> None:
        self.functions = functions
        self.start = z[0]
        self.reads = reads_of(lambda u, z: functions.terms(data, u, z), u, z)
        pattern = shared_outputs(self.reads)
        self.elimination = Elimination(pattern, MAX_DENSE)
        self.colour, self.rows, self.columns = hessian_colours(pattern)
        self.directions = (self.colour == np.arange(self.colour.max() + 1)[:, None]).astype(float)[None]
        self.slots = self.elimination.slots(self.rows, self.columns)
        self.block = connected_components(pattern, directed=False)[1]
        self.block_sizes = np.bincount(self.block)
        self._probes = u, z

    @cached_property
    def position(self) -> np.ndarray:
        """Each variable's place within its block."""
        order = np.argsort(self.block, kind="stable")
        return np.argsort(order) - (np.cumsum(self.block_sizes) - self.block_sizes)[self.block]

    @cached_property
    def block_variables(self) -> sparse.csr_array:
        """The pattern of variables by blocks."""
        return pattern_of(np.arange(len(self.block)), self.block, (len(self.block), len(self.block_sizes)))

    @cached_property
    def block_terms(self) -> sparse.csr_array:
        """The pattern of terms by blocks. A term that reads no latent variable is in none."""
        return (self.reads @ self.block_variables).astype(float)

    def is_quadratic(self, data: Inputs) -> bool:
        """Tell whether h is quadratic in z: its slopes are then straight along a long line through each point."""
        u, z = self._probes
        step = np.random.default_rng(0).normal(0, 2, z.shape)
        behind, here, ahead = (self.functions.slopes(data, u, z + way * step)[1] for way in (-1, 0, 1))
        size = np.abs(behind) + np.abs(here) + np.abs(ahead)
        return bool((np.abs(ahead - 2 * here + behind) <= ROUNDING * size).all() and np.isfinite(size).all())
