"""The joint density of a user's data and latent variables, as a vector of terms with the discrete variables summed out.

The first terms are the rows'. The priors of the other variables, the parameters, are not among them.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.interpreter import interpret
from modinf_pymc._backend.compiled.model import NO_DERIVATIVE
from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.compiled.terms import prepared, summands, with_safe_logs
from modinf_pymc._backend.compiled.vectorise import vectorised
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.hierarchy import latent_variables, with_descendants
from modinf_pymc._backend.custom.supports import ranges
from modinf_pymc._backend.custom.variables import flattened
from modinf_pymc._backend.graph import OBSERVED, WEIGHT, Inputs, split
from modinf_pymc._backend.latent.discrete import MAX_CELLS, MAX_CHAIN_STATES, MAX_STATES, Summation, plan_summation
from modinf_pymc._backend.latent.general.density import MAX_DENSE, GraphFunctions, Structure
from modinf_pymc._backend.latent.general.integral import GraphIntegral, suitable_method
from modinf_pymc._data.distribution import chunks
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.sparsity import TooDenseError
from modinf_pymc.errors import SpecError

OTHER_WEIGHT = Key("other data")  # 1, or 0 to leave out the data that is not in the rows


def weighted(terms: Array, weights: Array) -> Array:
    """Count each term as often as its weight says. One without weight may be NaN."""
    return pt.where(weights > 0, weights * terms, 0.0)


class JointTerms:
    """`latent` are the continuous variables, and `potentials` those, whose terms are included. Methods take `data`."""

    def __init__(self, graph: CustomGraph) -> None:
        self.graph = graph
        self.latent = with_descendants(graph, latent_variables(graph))
        hidden = {*self.latent, *graph.summed}
        self.potentials = [x for x in graph.prior_potentials if hidden & graph.reads(x)]
        self._structures: dict[bytes, tuple[Structure, str]] = {}
        with working_on_graphs():
            self._coordinates = [pt.tensor(shape=shape) for shape in graph.coordinate_shapes]
            self._data = {key: pt.tensor(shape=value.shape) for key, value in self.data().items()}
            self._ranges = ranges(graph)
            self._codes = pt.tensor(dtype="int64", shape=self.lowest.shape)
            self._terms = self._all_terms()

    def data(self, weights: np.ndarray | None = None, y: np.ndarray | None = None) -> Inputs:
        """Give the inputs, by default the model's own. With no weight on any row, no other data counts either."""
        weights = np.ones(len(self.graph.y)) if weights is None else weights
        y = self.graph.y if y is None else y
        return {OBSERVED: y.astype(float), WEIGHT: weights, OTHER_WEIGHT: np.array(float(weights.any()))}

    def _by_entry(self, end: int) -> np.ndarray:
        sizes = [self.graph.initial[x].size for x in self._ranges]
        return np.repeat([own[end] for own in self._ranges.values()], sizes).astype(int)

    @cached_property
    def lowest(self) -> np.ndarray:
        """The value that each entry of the discrete variables has at the code 0."""
        return self._by_entry(0)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of values of each."""
        return self._by_entry(1) - self.lowest + 1

    def _all_terms(self) -> Array:
        graph, data = self.graph, self._data
        states = split(self._codes + self.lowest, [graph.initial[x].shape for x in graph.summed])
        source = graph.on(self._coordinates, states)
        rows, others = graph.log_likelihood(source, data[OBSERVED])
        priors = source.log_density([*self.latent, *graph.summed, *self.potentials], jacobian=True)
        every = prepared([*rows, *others, *priors])
        n_rows, n_data = 0 if graph.joint else len(rows), len(rows) + len(others)
        parts = [weighted(flattened(every[:n_rows]), data[WEIGHT])] if n_rows else []
        parts += [weighted(part, data[OTHER_WEIGHT]) for own in every[n_rows:n_data] for part in summands(own)]
        parts += [part for own in every[n_data:] for part in summands(own)]
        inputs = [*self._coordinates, self._codes, *data.values()]
        found = interpret(inputs, parts)(*graph.split(graph.start), 0 * self.lowest, *self.data().values())
        terms = pt.concatenate(
            [pt.specify_shape(part, own.shape).ravel() for part, own in zip(parts, found, strict=True)]
        )
        terms = pt.specify_shape(terms.astype("float64"), sum(own.size for own in found))
        return with_safe_logs(terms, self._codes) if graph.summed else terms

    @property
    def n_terms(self) -> int:
        """The number of terms before any are summed together."""
        return self._terms.type.shape[0]

    @cached_property
    def _at_codes(self) -> BatchedFunction:
        with working_on_graphs():
            return BatchedFunction([self._terms], [self._codes], self._data, fixed=self._coordinates)

    def at_codes(self, data: Inputs, u: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Give the terms at each row of `u` and each row of `codes`, as points by states by terms."""
        points = self.graph.split(u[:, None])
        rows = {key: np.broadcast_to(own, (len(u), 1, *own.shape)) for key, own in data.items()}
        parts = (codes[part] for part in chunks(len(codes), len(u) * self.n_terms))
        found = [self._at_codes((len(u), len(own)), [np.tile(own, (len(u), 1, 1)), *points], rows)[0] for own in parts]
        return np.concatenate(found, axis=1)

    @cached_property
    def summation(self) -> Summation:
        """The way to sum the discrete variables out."""
        data, u = self.data(), self.graph.probes[:1]
        try:
            return plan_summation(lambda codes: self.at_codes(data, u, codes)[0], self.sizes, self.n_terms)
        except TooDenseError:
            most = min(MAX_STATES, MAX_CELLS // self.n_terms)
            raise SpecError(
                f"The discrete variables {[x.name for x in self.graph.summed]} in {self.graph.spec!r} have too many "
                f"states to sum over. Those that act together may have {most:,} combinations here, or form a chain of "
                f"up to {MAX_CHAIN_STATES} states. Give them fewer values, let each row read fewer of them, or use a "
                "continuous variable, such as a shrinkage prior in the place of indicators."
            ) from None

    @property
    def cells(self) -> int:
        """The number of terms that one evaluation computes."""
        return self.n_terms * (len(self.summation.states) if self.graph.summed else 1)

    @cached_property
    def _summed(self) -> Array:
        if not self.graph.summed:
            return self._terms
        summation = self.summation
        with working_on_graphs():
            (terms,) = vectorised([self._terms], {self._codes: pt.constant(summation.states)})
            return summation.summed(pt.specify_shape(terms, (len(summation.states), self.n_terms)))

    def terms(self, coordinates: Sequence[Array], data: Inputs) -> Array:
        """Give the graph of the terms with the discrete variables summed out, on other coordinates and data."""
        pairs = [
            *zip(self._coordinates, coordinates, strict=True),
            *((own, data[key]) for key, own in self._data.items()),
        ]
        return graph_replace(self._summed, {old: old.type.filter_variable(new) for old, new in pairs}, strict=False)

    def _functions(self, unknown: np.ndarray) -> GraphFunctions:
        u, z = pt.tensor(shape=(int((~unknown).sum()),)), pt.tensor(shape=(int(unknown.sum()),))
        coordinates, taken = [], np.zeros(2, int)
        for marks in self.graph.split(unknown):
            ends = taken + np.bincount(np.ravel(marks), minlength=2)
            parts = [own[first:last] for own, first, last in zip((u, z), taken, ends, strict=True) if last > first]
            if len(parts) == 2:
                parts = [pt.concatenate(parts)[np.argsort(np.argsort(marks.ravel(), kind="stable"))]]
            coordinates += split(parts[0], [np.shape(marks)])
            taken = ends
        data = {key: own.type() for key, own in self._data.items()}
        terms = self.terms(coordinates, data)
        if any(has_op(x, "Scan") and z in ancestors([x]) for x in ancestors([terms])):
            names = [x.name for x in self.graph.free if unknown[self.graph.marks([x])].any()]
            raise SpecError(
                f"The latent variables {names} in {self.graph.spec!r} go through a scan, which is too slow to "
                "integrate over. Make the series itself the variable, as pm.AR does, or use sample."
            )
        return GraphFunctions(terms, u, z, data)

    def _analysed(self, unknown: np.ndarray) -> tuple[Structure, str]:
        graph, data = self.graph, self.data()
        points = np.vstack([graph.start, graph.probes[:2]])
        names = [x.name for x in graph.free if unknown[graph.marks([x])].any()]
        try:
            with working_on_graphs():
                structure = Structure(self._functions(unknown), data, points[:, ~unknown], points[:, unknown])
                method = suitable_method(structure, data)
                structure.functions.compile_derivatives(third=method != "quadrature")
        except TooDenseError:
            raise SpecError(
                f"More than {MAX_DENSE:,} of the latent variables {names} in {graph.spec!r} depend on each other, "
                "which is too many to integrate out. Write a cumulative sum as a pm.GaussianRandomWalk, and a "
                "Gaussian process as a pm.gp.HSGP or a pm.gp.Marginal, or use sample."
            ) from None
        except NO_DERIVATIVE as error:
            raise SpecError(
                f"Integrating {names} out of {graph.spec!r} needs higher derivatives of its density, which PyTensor "
                f"lacks ({error}). Let the latent variables act on a location or a scale alone, or use sample."
            ) from None
        return structure, method

    def integral(
        self, unknown: np.ndarray, data: Inputs, method: str | None = None, scale: np.ndarray | float = 1.0
    ) -> GraphIntegral:
        """Give the integral over the marked coordinates. `method` replaces one that would not be exact."""
        if (key := unknown.tobytes()) not in self._structures:
            self._structures[key] = self._analysed(unknown)
        structure, suitable = self._structures[key]
        return GraphIntegral(structure, data, suitable if suitable == "exact" else method or suitable, scale)

    def log_total(self, u: np.ndarray, unknown: np.ndarray, data: Inputs, method: str | None) -> np.ndarray:
        """Give the sum of the terms at each row of coordinates, with the marked ones integrated out."""
        if unknown.any():
            return self.integral(unknown, data, method).evaluate(u[:, ~unknown], gradient=False)[0]
        return self._total.at([u], data, len(u))[0]

    @cached_property
    def _total(self) -> BatchedFunction:
        with working_on_graphs():
            u = pt.tensor(shape=self.graph.start.shape)
            return BatchedFunction([self.terms(self.graph.split(u), self._data).sum()], [u], self._data)


@lru_cache(maxsize=8)
def joint_terms(graph: CustomGraph) -> JointTerms:
    """Give those of a model, none of whose variables is integrated out as yet."""
    return JointTerms(graph)
