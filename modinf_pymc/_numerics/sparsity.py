"""Find which inputs each output of a function reads, and colour the inputs so that many can be varied at once."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

WIDE = 64  # blocks of inputs. An output that reads more is taken to read all of each, and is not tested further


class TooDenseError(ValueError):
    """An output reads more inputs than the caller can afford."""


def pattern_of(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Make a matrix that is True at these places."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def independent_set(edges: tuple[np.ndarray, np.ndarray], rank: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Mark a maximal set of `allowed` nodes of which no two are neighbours, with low ranks first (Luby, 1986).

    `edges` holds each edge in both directions. Ranks are distinct, and the rounds are few if they are partly random.
    """
    nodes, neighbours = edges
    chosen = np.zeros(len(rank), bool)
    undecided = allowed.copy()
    while undecided.any():
        live = undecided[nodes] & undecided[neighbours]
        nodes, neighbours = nodes[live], neighbours[live]
        lowest = undecided.copy()
        lowest[nodes[rank[neighbours] < rank[nodes]]] = False
        chosen |= lowest
        undecided &= ~lowest
        undecided[neighbours[lowest[nodes]]] = False
    return chosen


def colours(conflicts: sparse.csr_array) -> np.ndarray:
    """Number the nodes of a symmetric pattern from 0, so that neighbours differ."""
    size = conflicts.shape[0]
    if conflicts.nnz > size**2 / 2:
        return np.arange(size)
    edges = conflicts.nonzero()
    rank = np.random.default_rng(0).random(size) - np.diff(conflicts.indptr)
    found = np.full(size, -1)
    while (found < 0).any():
        found[independent_set(edges, rank, found < 0)] = found.max() + 1
    return found


def shared_outputs(reads: sparse.csr_array) -> sparse.csr_array:
    """Mark the pairs of inputs that some output reads together, or all pairs if one output reads most inputs."""
    size = reads.shape[1]
    if np.diff(reads.indptr).max(initial=0) > max(size / 2, WIDE):
        return sparse.csr_array(np.ones((size, size), bool))
    return (reads.T @ reads + sparse.eye_array(size, dtype=bool)).tocsr()


def find_reads(changes: Callable[[np.ndarray], np.ndarray], n_inputs: int, widest: int) -> sparse.csr_array:
    """Give the pattern of outputs by inputs, from O(log n) tests where each output reads only a few inputs.

    `changes` takes rows of marks on the inputs, and tells for each row which outputs change when those inputs do. The
    inputs start as one block, and blocks are halved in turn. Those that no output shares are tested together, as in
    Griewank and Mitev (2002). It raises `TooDenseError` if an output reads more than `widest` inputs.
    """
    (outputs,) = np.nonzero((first := changes(np.ones((1, n_inputs), bool)))[0])
    n_outputs = first.shape[1]
    blocks = np.zeros(len(outputs), int)
    size = 1 << (n_inputs - 1).bit_length()
    while size > 1:
        counts = np.bincount(outputs, minlength=n_outputs)
        is_wide = counts[outputs] > WIDE
        if counts.max() > WIDE and counts.max() * size > 4 * widest:
            raise TooDenseError
        tested = pattern_of(outputs[~is_wide], blocks[~is_wide], (n_outputs, -(-n_inputs // size)))
        colour = colours(shared_outputs(tested))
        size //= 2
        halves = np.arange(n_inputs) // size
        changed = changes(2 * colour[halves // 2] + halves % 2 == np.arange(2 * colour.max() + 2)[:, None])
        outputs, blocks = np.tile(outputs, 2), np.r_[2 * blocks, 2 * blocks + 1]
        kept = (changed[2 * colour[blocks // 2] + blocks % 2, outputs] | np.tile(is_wide, 2)) & (blocks <= halves[-1])
        outputs, blocks = outputs[kept], blocks[kept]
    if np.bincount(outputs).max(initial=0) > widest:
        raise TooDenseError
    return pattern_of(outputs, blocks, (n_outputs, n_inputs))


def hessian_colours(pattern: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Colour a symmetric pattern, and list one of each pair of mirrored entries, as rows i and columns j.

    With v the indicator of j's colour, H[i, j] is (Hv)[i]. An entry is read from the shorter of its two rows, so a few
    long rows cost a colour each, and no more (Coleman and Moré, 1984).
    """
    size = pattern.shape[0]
    rank = np.diff(pattern.indptr) * np.int64(size) + np.arange(size)
    rows, columns = pattern.nonzero()
    is_read = rank[rows] <= rank[columns]
    rows, columns = rows[is_read], columns[is_read]
    if pattern.nnz > size**2 / 2:
        return np.arange(size), rows, columns
    conflicts = pattern_of(rows, columns, pattern.shape).T @ pattern
    return colours((conflicts + conflicts.T).tocsr()), rows, columns
