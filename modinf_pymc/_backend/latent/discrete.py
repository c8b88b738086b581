"""Sum discrete latent variables out of the terms of a joint log density.

The terms are computed at a few `states` of all the variables at once. A factor is a set of terms that read the same few
variables, and among those states it meets every combination of their values. Independent `Blocks` are summed one by
one, and a Markov `Chain` by the forward algorithm (Rabiner, 1989). Tables of factors are draws by states by factors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components, depth_first_order

from modinf_pymc._backend.latent.general.density import differ
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.sparsity import TooDenseError, find_reads, pattern_of, shared_outputs

MAX_STATES, MAX_CELLS = 50_000, 10_000_000  # of one factor; and states times terms
MAX_READ = 16  # variables in one term, which have too many combinations past that
MAX_CHAIN_STATES = 30
FEW = 2  # variables, which are summed together without a look at the terms
TRIALS = 32  # of random states in each test. A term can be the same at some, as under a symmetric transition matrix
CHECKS = 8  # random states at which the plan is put to the test
IMPOSSIBLE = -1e30  # stands for minus infinity where derivatives are taken

type Terms = Callable[[np.ndarray], np.ndarray]  # from the variables' codes, one state a row, to a row of terms each


def _log_sum(terms: Array, axis: int) -> Array:
    top = disconnected_grad(terms.max(axis=axis, keepdims=True))
    return (top + pt.log(pt.exp(terms - top).sum(axis=axis, keepdims=True))).squeeze(axis)


def _picked(shares: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Draw a position along the second axis, in proportion to `shares`."""
    reached = np.cumsum(shares, axis=1)
    return (reached < (uniforms * reached[:, -1])[:, None]).sum(axis=1)


class Summation(ABC):
    """`states` holds codes from 0, as states by variables. `allowed` marks, by factor, those that count."""

    states: np.ndarray
    allowed: np.ndarray
    variable_factor: np.ndarray  # one that holds each variable
    n_totals: int  # of separate sums
    term_factor: np.ndarray  # -1 for a term that reads no variable

    def _place_terms(self, reads: sparse.csr_array) -> None:
        terms, variables = reads.nonzero()
        self.term_factor = np.full(reads.shape[0], -1)
        np.maximum.at(self.term_factor, terms, self.variable_factor[variables])
        self._placed = np.flatnonzero(self.term_factor >= 0)
        shape = (reads.shape[0], self.allowed.shape[1])
        self._by_factor = pattern_of(self._placed, self.term_factor[self._placed], shape).astype(float)

    @abstractmethod
    def _totals(self, table: Array) -> Array:
        """Give the graph of the log sums, from one table."""

    @abstractmethod
    def _messages(self, table: np.ndarray) -> np.ndarray:
        """Give the log weight that all the other factors put on each state of a factor."""

    @abstractmethod
    def draw(self, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw all the variables' codes together, once for each table of `shares`."""

    def summed(self, terms: Array) -> Array:
        """Give the graph of the terms that are left, from that of the terms at each state."""
        placed = terms[:, self._placed]
        table = pt.as_tensor(np.where(self.allowed, 0.0, IMPOSSIBLE))
        table = table[:, self.term_factor[self._placed]].inc(pt.where(placed > IMPOSSIBLE, placed, IMPOSSIBLE))
        totals = self._totals(table)
        others = np.flatnonzero(self.term_factor < 0)
        found = pt.concatenate([pt.where(totals > IMPOSSIBLE / 2, totals, -np.inf), terms[0][others]])
        return pt.specify_shape(found, self.n_totals + len(others))

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        return (terms.reshape(-1, terms.shape[-1]) @ self._by_factor).reshape(*terms.shape[:2], -1)

    def _table(self, terms: np.ndarray) -> np.ndarray:
        return np.where(self.allowed, np.nan_to_num(self._sums(terms), nan=-np.inf, neginf=-np.inf), -np.inf)

    def shares(self, terms: np.ndarray) -> np.ndarray:
        """Give each state's posterior probability, by factor, from terms that are draws by states by terms."""
        table = self._table(terms)
        return special.softmax(table + self._messages(table), axis=1)

    def log_shares_without(self, terms: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Give for each of some terms the states' log probabilities, given all the other terms."""
        factors = np.maximum(self.term_factor[index], 0)
        zeros = ~np.isfinite(terms)  # they are counted apart, since minus infinity cannot be taken off again
        finite = np.where(zeros, 0.0, terms)
        rest = self._sums(finite)[..., factors] - finite[..., index]
        is_possible = self.allowed[:, factors] & (self._sums(zeros)[..., factors] <= zeros[..., index])
        rest = np.where(is_possible, rest + self._messages(self._table(terms))[..., factors], -np.inf)
        return special.log_softmax(rest, axis=1)

    def probabilities(self, shares: np.ndarray) -> np.ndarray:
        """Turn one table of shares into each variable's probabilities, as codes by variables."""
        found = np.zeros((self.states.max() + 1, self.states.shape[1]))
        np.add.at(found, (self.states, np.arange(found.shape[1])), shares[:, self.variable_factor])
        return found

    def holds(self, terms: Terms, codes: np.ndarray) -> bool:
        """Tell whether the terms, at an arbitrary state, are what their factors say."""
        places = self._state_of(codes)[np.maximum(self.term_factor, 0)]
        distinct, inverse = np.unique(places, return_inverse=True)
        expected = terms(self.states[distinct])[inverse, np.arange(len(places))]
        return np.allclose(terms(codes[None])[0], expected, rtol=1e-9, equal_nan=True)

    @abstractmethod
    def _state_of(self, codes: np.ndarray) -> np.ndarray:
        """Give for each factor the state at which its variables have these codes."""


class Blocks(Summation):
    """Each factor is a block of variables that shares no term with another."""

    def __init__(self, sizes: np.ndarray, reads: sparse.csr_array, block: np.ndarray) -> None:
        self.variable_factor = block
        combinations = np.ones(block.max() + 1, int)
        self._strides = np.empty(len(sizes), int)
        for i, own in enumerate(block):
            self._strides[i] = combinations[own]
            combinations[own] *= sizes[i]
        count = np.arange(combinations.max())[:, None]
        self.states = count // self._strides % sizes
        self.allowed = count < combinations
        self.n_totals = len(combinations)
        self._place_terms(reads)

    def _totals(self, table: Array) -> Array:
        return _log_sum(table, 0)

    def _messages(self, table: np.ndarray) -> np.ndarray:
        return np.zeros(table.shape)

    def _state_of(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(self.variable_factor, codes * self._strides).astype(int)

    def draw(self, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        picks = _picked(shares, rng.random((len(shares), shares.shape[2])))
        return self.states[picks[:, self.variable_factor], np.arange(self.states.shape[1])]


class Chain(Summation):
    """Factor t joins the variables at places t and t + 1 of the `order`. Separate chains are laid end to end.

    A state gives one code to all even places, and one to all odd ones.
    """

    def __init__(self, sizes: np.ndarray, reads: sparse.csr_array, order: np.ndarray) -> None:
        self._order = order
        self.n_totals = 1
        size, place = sizes.max(), np.argsort(order)
        codes = np.array(np.divmod(np.arange(size**2), size))[place % 2].T
        self.states = np.minimum(codes, sizes - 1)
        fits = (codes < sizes)[:, order]
        self.allowed = fits[:, :-1] & fits[:, 1:]
        self.variable_factor = np.maximum(place - 1, 0)
        links, square = np.arange(len(order) - 1)[:, None, None], np.arange(size**2).reshape(size, size)
        self._states = np.where(links % 2, square.T, square)  # by link, earlier code and later code
        self._cells = self._states * len(links) + links
        self._place_terms(reads)

    def _totals(self, table: Array) -> Array:
        """Multiply neighbouring matrices in pairs, so that the graph has no loop, and a depth of log T."""
        links, count = table.ravel()[self._cells], len(self._cells)
        while count > 1:
            paired = count - count % 2
            products = _log_sum(links[0:paired:2, :, :, None] + links[1:paired:2, None], 2)
            links = pt.concatenate([products, links[paired:]]) if count % 2 else products
            count -= paired // 2
        return _log_sum(_log_sum(links, 2), 1)

    def _links(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(len(table), -1)[:, self._cells].swapaxes(0, 1)

    def _messages(self, table: np.ndarray) -> np.ndarray:
        links = self._links(table)
        forward, backward = np.zeros((2, *links.shape[:3]))
        for t in range(1, len(links)):
            forward[t] = np.logaddexp.reduce(forward[t - 1, :, :, None] + links[t - 1], axis=1)
            backward[-1 - t] = np.logaddexp.reduce(links[-t] + backward[-t, :, None], axis=2)
        found = np.empty((len(table), table[0].size))
        found[:, self._cells] = (forward[..., None] + backward[:, :, None]).swapaxes(0, 1)
        return found.reshape(table.shape)

    def _state_of(self, codes: np.ndarray) -> np.ndarray:
        path = codes[self._order]
        return self._states[np.arange(len(path) - 1), path[:-1], path[1:]]

    def draw(self, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        links, draws = self._links(shares), np.arange(len(shares))
        path = [_picked(links[0].sum(axis=2), rng.random(len(draws)))]
        for link in links:
            path.append(_picked(link[draws, path[-1]], rng.random(len(draws))))
        return np.array(path).T[:, np.argsort(self._order)]


def _chain_order(neighbours: sparse.csr_array, block: np.ndarray) -> np.ndarray | None:
    """Give the variables along each chain in turn, or None unless every block is a chain."""
    degree = np.diff(neighbours.indptr) - 1
    ends = np.flatnonzero(degree < 2)
    starts = ends[np.unique(block[ends], return_index=True)[1]]
    if degree.max() > 2 or len(starts) <= block.max():
        return None
    size = len(block)  # the number of a further node, which leads to the start of each chain
    rows, columns = neighbours.nonzero()
    joined = pattern_of(np.r_[rows, np.full(len(starts), size)], np.r_[columns, starts], (size + 1, size + 1))
    return depth_first_order(joined, size, return_predecessors=False)[1:]


def _reads(terms: Terms, sizes: np.ndarray, n_terms: int, rng: np.random.Generator) -> sparse.csr_array:
    """Vary the variables at random, and also set them to each of their values in turn."""
    if len(sizes) <= FEW:
        return sparse.csr_array(np.ones((n_terms, len(sizes)), bool))
    others = np.vstack([rng.integers(sizes, size=(TRIALS, len(sizes))), np.arange(sizes.max())[:, None] % sizes])
    bases = rng.integers(sizes, size=others.shape)

    def changed(marks: np.ndarray) -> np.ndarray:
        return differ(terms(np.where(marks, others, bases)), here).any(axis=0)

    here = terms(bases)
    return find_reads(lambda marks: np.array([changed(own) for own in marks]), len(sizes), MAX_READ)


def plan_summation(terms: Terms, sizes: np.ndarray, n_terms: int) -> Summation:
    """Choose how to sum over variables with these numbers of values. Raise `TooDenseError` if no way is cheap."""
    rng = np.random.default_rng(0)
    most = min(MAX_STATES, MAX_CELLS / n_terms)
    if sizes.max() > most:
        raise TooDenseError
    reads = _reads(terms, sizes, n_terms, rng)
    neighbours = shared_outputs(reads)
    block = connected_components(neighbours, directed=False)[1]
    log_states = np.bincount(block, np.log(sizes)).max()
    is_chain_smaller = sizes.max() <= MAX_CHAIN_STATES and 2 * math.log(sizes.max()) + 0.01 < log_states
    summation: Summation
    if is_chain_smaller and (order := _chain_order(neighbours, block)) is not None:
        summation = Chain(sizes, reads, order)
    elif log_states <= math.log(most):
        summation = Blocks(sizes, reads, block)
    else:
        raise TooDenseError
    if not all(summation.holds(terms, rng.integers(sizes)) for _ in range(CHECKS)):
        raise TooDenseError
    return summation
