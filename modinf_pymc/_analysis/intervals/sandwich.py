"""Robust standard errors with the correction of Bell and McCaffrey (2002): CR2 for clusters, and HC2 for rows.

In coordinates in which the information is the identity, let cluster g have the score s and the share M of the
information. A fit shrinks that score toward 0, which (I - M)^(-1/2) s undoes. The covariance is the sum of the outer
products of those. The degrees of freedom are Satterthwaite's, for independent rows. Where an eigenvalue of M is 1, the
cluster alone determines a direction, and nothing measures the variance along it.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from modinf_pymc._analysis.quantities.quantity import FIVE_POINT, STEP, asked_about
from modinf_pymc._inference.uncertainty.approximation import Approximation
from modinf_pymc._inference.uncertainty.estimability import standardised_slopes
from modinf_pymc.errors import SpecError

ALONE = 1 - 1e-6  # a leverage that counts as 1
RESTS_ON_ONE = 0.01  # the share of a quantity's variance in such directions from which it has no standard error
DOMINANT = 0.8  # a leverage from which an effect of the cluster's own makes CR2's variance several times too small
SLIGHT = 1e-3  # a leverage below which the degrees of freedom are too many to be worth counting
RANK = 1e-6  # a singular value, against the largest


def _row_scores(near: Approximation) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of rows with their scores. Under group effects, only sums over whole groups have a meaning."""
    problem = near.problem
    points = FIVE_POINT.stencil(near.u, near.factor.T)
    if problem.integral is None:
        for index, terms in problem.bound.pointwise(problem.constrain(points)):
            yield index, FIVE_POINT.slopes(terms).T
        return
    shares = np.concatenate([problem.integral.shares(own) for own in problem.integral.passes(points)])
    yield np.arange(problem.n_rows), FIVE_POINT.slopes(shares / problem.bound.counts).T


def _scores(near: Approximation, clusters: np.ndarray | None) -> np.ndarray:
    """Give the score of each cluster, or of one copy of each row."""
    counts = near.problem.bound.counts
    scores = np.zeros((len(counts) if clusters is None else clusters.max() + 1, near.factor.shape[1]))
    for index, found in _row_scores(near):
        if clusters is None:
            scores[index] = found
        else:
            np.add.at(scores, clusters[index], counts[index, None] * found)
    return scores


def _information_roots(near: Approximation) -> np.ndarray:
    """Give for each row a matrix D, so that D'D is its share of the information, and the shares add up to I."""
    bound, steps = near.problem.bound, STEP * near.factor.T
    values = near.problem.constrain(near.u + np.vstack([steps, -steps]))
    distribution = asked_about(bound).distribution(values, bound.table, response=False)
    roots = np.zeros((len(bound.table), 0, len(steps)))
    if not distribution.is_simulated("mean"):
        roots = standardised_slopes(distribution, STEP)
    stacked = (roots * np.sqrt(bound.counts)[:, None, None]).reshape(-1, len(steps))
    strengths, directions = np.linalg.eigh(stacked.T @ stacked)
    seen = strengths > RANK**2 * max(strengths[-1], 1e-300)
    roots = roots @ (directions[:, seen] / np.sqrt(strengths[seen])) @ directions[:, seen].T
    # All rows say as much about whatever moves no mean and no spread.
    evenly = directions[:, ~seen].T / np.sqrt(bound.n_obs)
    return np.concatenate([roots, np.broadcast_to(evenly, (len(roots), *evenly.shape))], axis=1)


def _leverages(roots: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the eigenvalues of every cluster's M, their eigenvectors as rows, and the cluster of each."""
    sizes, order, found = np.bincount(clusters), np.argsort(clusters, kind="stable"), []
    for size in np.unique(sizes):
        own = np.flatnonzero(sizes == size)
        rows = order[(np.cumsum(sizes) - sizes)[own, None] + np.arange(size)]
        _, singular, vectors = np.linalg.svd(roots[rows].reshape(len(own), -1, roots.shape[2]), full_matrices=False)
        found.append((singular.ravel() ** 2, vectors.reshape(-1, roots.shape[2]), np.repeat(own, singular.shape[1])))
    values, vectors, owners = map(np.concatenate, zip(*found, strict=True))
    return values, vectors, owners


class Sandwich:
    """Methods take a quantity's slopes along the columns of the approximation's `factor`, as directions by entries."""

    def __init__(self, near: Approximation, clusters: np.ndarray | None) -> None:
        if near.problem.kinked or near.problem.limits:
            better = "profile" if near.problem.limits else "bootstrap"
            raise SpecError(f"The sandwich needs a smooth likelihood, and this family's is not. Use method={better!r}.")
        counts, roots = near.problem.bound.counts, _information_roots(near)
        if clusters is None:
            self._copies, units = counts, np.arange(len(counts))
        else:
            self._copies, units = np.ones(clusters.max() + 1), clusters
            roots = roots * np.sqrt(counts)[:, None, None]
        self._leverage, self._vectors, owners = _leverages(roots, units)
        self._by_cluster = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        self._stretch = np.where(self._leverage < ALONE, (1 - np.minimum(self._leverage, ALONE)) ** -0.5, 0.0)
        scores = _scores(near, clusters)
        along = (self._vectors * scores[owners]).sum(axis=1)
        scores = scores + self._by_cluster @ (self._vectors * (along * (self._stretch - 1))[:, None])
        self._covariance = scores.T * self._copies @ scores

    def rests_on_one(self, slopes: np.ndarray) -> np.ndarray:
        """Mark the entries that one cluster determines in some part, or dominates in a quarter of their variance."""
        alone, dominated = (
            ((self._vectors[self._leverage >= limit] @ slopes) ** 2).sum(axis=0) for limit in (ALONE, DOMINANT)
        )
        variance = (slopes**2).sum(axis=0)
        return (alone > RESTS_ON_ONE * variance) | (dominated > variance / 4)

    def stderr(self, slopes: np.ndarray) -> np.ndarray:
        """Give the standard errors."""
        return np.sqrt(np.maximum((slopes * (self._covariance @ slopes)).sum(axis=0), 0))

    def _df(self, slopes: np.ndarray) -> float:
        along = self._vectors @ slopes * self._stretch
        own = self._by_cluster @ (self._leverage * along**2)
        shared = self._by_cluster @ (self._vectors * (self._leverage * along)[:, None])
        lengths = (shared**2).sum(axis=1)
        squares = self._copies @ (own**2 - 2 * own * lengths) + ((shared.T * self._copies @ shared) ** 2).sum()
        return (self._copies @ (own - lengths)) ** 2 / squares

    def df(self, slopes: np.ndarray) -> np.ndarray:
        """Give the degrees of freedom, or where those are past a thousand for every quantity, a lower bound."""
        if (largest := self._leverage.max()) < SLIGHT and slopes.shape[1] > len(slopes):
            return np.full(slopes.shape[1], 1 / largest - 1)
        return np.array([self._df(column) for column in slopes.T])
