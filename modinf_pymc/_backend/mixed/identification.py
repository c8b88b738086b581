"""Find the variances and covariances of group effects that no data on these rows could tell apart.

The covariance of the linear predictors is linear in them: V = Σ θₖ Vₖ, where Vₖ = zᵢ zⱼᵀ + zⱼ zᵢᵀ within each group for
two columns zᵢ and zⱼ of a term, and is the identity for a normal response's own variance. They are identified just if
the Vₖ are linearly independent, that is, if the matrix of tr(Vₖ Vₗ) is regular.
"""

import itertools
from typing import NamedTuple

import numpy as np

from modinf_pymc._backend.mixed.designs import is_linear_mixed
from modinf_pymc._backend.mixed.problem import MarginalProblem

SINGULAR = 1e-10  # an eigenvalue of the traces, scaled to a unit diagonal
INVOLVED = 1e-6  # the relative change in a variance, along such a direction, that counts


class _Term(NamedTuple):
    """A group term on standardised columns. `entries` holds a symmetric matrix for each of its free numbers."""

    parameter: str
    levels: np.ndarray
    basis: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    sds: tuple[str, ...]
    correlations: tuple[str, ...]


def _group_terms(problem: MarginalProblem) -> list[_Term]:
    layout, pattern, terms = problem.bound.layout, problem.pattern, []
    for i, group in enumerate(layout.effects):
        eye, is_free = np.eye(len(group.sds)), [name in layout.free for name in group.sds]
        basis = problem.rough_roots[i] if all(is_free) else np.diag(np.linalg.norm(problem.rough_roots[i], axis=1))
        pairs = [(j, j) for j in np.flatnonzero(is_free).tolist()]
        pairs += list(itertools.combinations(range(len(eye)), 2))[: len(group.correlations)]
        entries = np.reshape([np.outer(eye[j], eye[k]) + np.outer(eye[k], eye[j]) for j, k in pairs], (-1, *eye.shape))
        columns = basis.T @ pattern.matrices[i]
        terms.append(_Term(group.parameter, pattern.levels[i], basis, columns, entries, group.sds, group.correlations))
    return terms


def _residual_terms(problem: MarginalProblem) -> list[_Term]:
    """A normal response's own variance is that of a group for each row, unless weights repeat the rows."""
    design, one = problem.design, np.ones((1, 1))
    names = tuple(name for name, item in design.layout.free.items() if item.parameter == "sigma")
    if not is_linear_mixed(design.plan) or len(names) != 1 or design.rows.counts.max() > 1:
        return []
    return [_Term("mu", np.arange(design.rows.n), one, np.ones((1, design.rows.n)), one[None], names, ())]


def _traces(left: _Term, right: _Term) -> np.ndarray:
    """Give tr(Vₖ Vₗ) for the numbers of two terms, from the cross products in each cell of their two factors."""
    if left.parameter != right.parameter:
        return np.zeros((len(left.entries), len(right.entries)))
    cells = np.unique(left.levels * (right.levels.max() + 1) + right.levels, return_inverse=True)[1]
    products = np.array([[np.bincount(cells, a * b) for b in right.columns] for a in left.columns])
    return np.einsum("kij,imjn,lmn->kl", left.entries, np.tensordot(products, products, (2, 2)), right.entries)


def _moved_names(term: _Term, directions: np.ndarray) -> list[str]:
    """Name the standard deviations and correlations that change along columns of `directions`."""
    changes = term.basis @ np.tensordot(directions.T, term.entries, 1) @ term.basis.T
    sizes = np.linalg.norm(term.basis, axis=1)
    moved = np.abs(changes / sizes / sizes[:, None]).max(axis=0) > INVOLVED
    first, second = (index[: len(term.correlations)] for index in np.triu_indices(len(sizes), 1))
    marks = np.r_[moved.diagonal(), moved[first, second] | moved[first, first] | moved[second, second]]
    return [name for name, mark in zip([*term.sds, *term.correlations], marks, strict=True) if mark]


def confounded_covariances(problem: MarginalProblem) -> tuple[list[str], int]:
    """Name the numbers that maximum likelihood leaves undetermined, and count the directions in which it does."""
    if not problem.bound.layout.effects:
        return [], 0
    terms = [*_group_terms(problem), *_residual_terms(problem)]
    traces = np.block([[_traces(left, right) for right in terms] for left in terms])
    if problem.target.kind != "ml" or not traces.size:
        return [], 0
    sizes = np.sqrt(np.where(traces.diagonal() > 0, traces.diagonal(), 1.0))
    strengths, directions = np.linalg.eigh(traces / sizes / sizes[:, None])
    lost = directions[:, strengths < SINGULAR]
    if not lost.size:
        return [], 0
    lost = np.where(np.abs(lost) > INVOLVED, lost, 0.0) / sizes[:, None]
    names, ends = [], np.cumsum([len(term.entries) for term in terms])
    for term, own in zip(terms, np.split(lost, ends[:-1]), strict=True):
        names += _moved_names(term, own / np.abs(own).max()) if own.any() else []
    return names, lost.shape[1]
