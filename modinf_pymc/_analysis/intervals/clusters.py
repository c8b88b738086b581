"""The independent parts of data with group effects, which the sandwich and the bootstrap work on."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from modinf_pymc._backend.latent.sparse import Pattern
from modinf_pymc.errors import SpecError


def _linked_rows(pattern: Pattern) -> np.ndarray:
    """Number the sets of rows that shared groups tie together."""
    rows = np.broadcast_to(np.arange(pattern.index.shape[1]), pattern.index.shape)
    first, others = pattern.index[0, rows].ravel(), pattern.index.ravel()
    links = sparse.coo_array((np.ones(len(first)), (first, others)), shape=(pattern.size, pattern.size))
    return np.unique(connected_components(links, directed=False)[1][pattern.index[0]], return_inverse=True)[1]


def whole_groups(pattern: Pattern, clusters: np.ndarray | None) -> np.ndarray:
    """Check that clusters split no group. By default they are the outermost groups."""
    linked = _linked_rows(pattern)
    if not linked.any():
        raise SpecError(
            "The groups tie all rows together, as crossed factors do, so there are no independent clusters for the "
            "sandwich or the bootstrap. Use method='profile' or 'wald'."
        )
    if clusters is None:
        return linked
    if len(np.unique(np.column_stack([linked, clusters]), axis=0)) > linked.max() + 1:
        raise SpecError("The rows of a group are not independent, so each group must lie within one cluster.")
    return clusters
