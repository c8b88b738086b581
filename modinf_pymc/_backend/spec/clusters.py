"""Starts for a mixture of vectors, whose rows have no order to cut: k-means++ seeds, improved by EM.

A step of EM costs a small part of one of Newton's method, so only the best few starts go on to that.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._families._correlations import least_eigenvalue
from modinf_pymc._numerics.mixtures import log_mean_exp
from modinf_pymc._reference.likelihood import scipy_distribution

SEEDS, KEPT = 10, 3
LLOYD_STEPS, FIRST_STEPS, MAX_STEPS = 3, 10, 200
ROUGH, ARRIVED = 1e-4, 1e-9  # gains in a row's mean log-likelihood, at which the first and the last steps end
SAME, FAR_BEHIND = 0.05, 10.0  # in the log-likelihood
FLOOR = 1e-11  # every row's weight in every component, so that none is ever empty
NARROW = 1e-7  # of the variance in some direction: a component has collapsed

type Estimator = Callable[[np.ndarray], np.ndarray]  # from weights, as components by rows, to reported values


@dataclass
class _Run:
    """EM from one partition of the rows."""

    design: Design
    estimate: Estimator
    memberships: np.ndarray
    loglik: float = -np.inf

    def improve(self, steps: int, least_gain: float) -> "_Run":
        rows = self.design.rows
        for _ in range(steps):
            self.values = self.estimate(rows.counts * (self.memberships + FLOOR))
            terms = scipy_distribution(self.design, self.values[None], rows).joint_terms()[:, 0]
            densities = log_mean_exp(terms) + np.log(len(terms))
            before, self.loglik = self.loglik, float(rows.counts @ densities)
            self.memberships = np.exp(terms - densities)
            if not self.loglik - before > least_gain * rows.counts.sum():
                break
        return self

    def is_sound(self) -> bool:
        """Tell whether every component rests on enough rows, and has some spread in every direction."""
        design, get = self.design, self.design.layout.getter(self.values)
        if not (self.memberships @ design.rows.counts > len(design.plan.family.columns) + 1).all():
            return False
        for item in design.layout.free.values():
            if item.support == "correlation" and not least_eigenvalue(get(item.entries)) > NARROW:
                return False
        scales = {name: item.parameter for name, item in design.layout.free.items() if item.role == "scale"}
        return all((get([name])[0] / design.guesses.values[own]) ** 2 > NARROW for name, own in scales.items())


def _seeded(points: np.ndarray, counts: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Partition points, as columns by rows, by k-means++ (Arthur and Vassilvitskii, 2007) and a few Lloyd steps."""

    def distances(centre: np.ndarray) -> np.ndarray:
        return ((points - centre[:, None]) ** 2).sum(axis=0)

    found: list[np.ndarray] = []
    for _ in range(k):
        chances = np.cumsum(counts * (np.min(found, axis=0) if found else 1.0))
        found.append(distances(points[:, np.searchsorted(chances, rng.random() * chances[-1])]))
    for _ in range(LLOYD_STEPS):
        weights = counts * ((np.argmin(found, axis=0) == np.arange(k)[:, None]) + FLOOR)
        found = [distances(points @ own / own.sum()) for own in weights]
    return np.argmin(found, axis=0)


def _best(runs: list[_Run]) -> list[_Run]:
    """Keep the best few that differ, and only sound ones if there are any."""
    usable = [run for run in runs if np.isfinite(run.loglik) and run.is_sound()] or runs
    kept: list[_Run] = []
    for run in sorted(usable, key=lambda run: -np.nan_to_num(run.loglik, nan=-np.inf)):
        if not kept or kept[-1].loglik - run.loglik > SAME:
            kept.append(run)
    return kept[:KEPT]


def cluster_starts(design: Design, residuals: np.ndarray, estimate: Estimator) -> np.ndarray:
    """Give reported values to start from, one start a row. They do not depend on the order of the rows."""
    k, counts, rng = design.plan.components, design.rows.counts, np.random.default_rng(0)
    order, spreads = np.lexsort(residuals.T), np.sqrt(counts @ residuals**2 / counts.sum())
    points, runs, seen = np.ascontiguousarray((residuals / np.where(spreads > 0, spreads, 1.0))[order].T), [], set()
    for _ in range(SEEDS):
        labels = np.empty(len(counts), int)
        labels[order] = _seeded(points, counts[order], k, rng)
        memberships = labels == np.arange(k)[:, None]
        if (partition := frozenset(own.tobytes() for own in memberships)) not in seen:
            seen.add(partition)
            runs.append(_Run(design, estimate, memberships).improve(FIRST_STEPS, ROUGH))
    finished = _best([run.improve(MAX_STEPS, ARRIVED) for run in _best(runs)])
    return np.array([run.values for run in finished if not run.loglik < finished[0].loglik - FAR_BEHIND])
