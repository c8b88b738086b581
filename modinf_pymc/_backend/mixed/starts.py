"""The rough size and shape of each group term's covariance, to start from and to measure steps by."""

import itertools

import numpy as np

from modinf_pymc._backend.latent.sparse import Pattern, Precision
from modinf_pymc._backend.spec.whitening import Whitening
from modinf_pymc._data.design import Design
from modinf_pymc._terms import GaussianPrior

DIFFUSE = 3.0  # the effects' spread against the noise, in a fit that barely shrinks them
USUAL = 0.3  # of a predictor's own scale, where the rows say nothing before they are fitted
COLLINEAR = 1e-10


def _standardising(matrix: np.ndarray, weights: np.ndarray, *, rotate: bool) -> np.ndarray:
    """Give a basis in which a term's columns have a mean square of 1, and with `rotate` are orthogonal too."""
    weighted = matrix.T * np.sqrt(weights / weights.sum())[:, None]
    sizes = np.linalg.norm(weighted, axis=0)
    sizes[sizes == 0] = 1
    triangle = np.linalg.qr(weighted / sizes, mode="r")
    if rotate and len(triangle) == len(sizes) and np.abs(np.diag(triangle)).min() > COLLINEAR:
        return np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None] * sizes)
    return np.diag(1 / sizes)


def rough_roots(design: Design, whitening: Whitening, pattern: Pattern) -> list[np.ndarray]:
    """Regress the working residuals on the group terms, and give the spread of the effects as roots of covariances."""
    weights, groupings, order = design.rows.counts, design.encoder.groupings, len(pattern.parameters)
    pairs = zip(pattern.matrices, groupings, strict=True)
    bases = [_standardising(matrix, weights, rotate=own.correlated) for matrix, own in pairs]
    predictors = [whitening.predictors[name, 0] for name in pattern.parameters]
    working = np.array([design.guesses.working(name) for name in pattern.parameters])
    residuals = (working - [predictor.start()[1] for predictor in predictors])[None]
    loadings = pattern.loadings([DIFFUSE * basis[None] for basis in bases])
    precision = Precision(pattern, loadings, np.eye(order)[None, :, :, None] * weights, np.ones(pattern.size))
    effects = precision.solve(pattern.by_latent(loadings, residuals * weights))
    noise = (residuals - pattern.shifts(loadings, effects))[0] ** 2 @ weights / weights.sum()
    roots = []
    for basis, places, columns in zip(bases, pattern.places, pattern.columns, strict=True):
        k = pattern.acts_on[columns.start]
        sizes = np.sqrt(((DIFFUSE * effects[0, places]) ** 2).mean(axis=0) + noise[k] * len(places) / weights.sum())
        scale = predictors[k].scale
        if design.plan.family.discrete:  # a working response hides the effects on a rare event
            sizes = np.maximum(sizes, USUAL * scale)
        roots.append(basis * np.where(sizes > COLLINEAR * scale, sizes, USUAL * scale))
    return roots


def _smooth_spread(columns: np.ndarray, residuals: np.ndarray, counts: np.ndarray) -> float:
    """Pick from a grid the sd under which the residuals' projections on a smooth's columns are likeliest."""
    strengths, directions = np.linalg.eigh((columns.T * counts) @ columns)
    kept = strengths > COLLINEAR * strengths[-1]
    squares = (directions[:, kept].T @ ((residuals * counts) @ columns)) ** 2 / strengths[kept]
    total = counts @ residuals**2
    noise = max(total - squares.sum(), 1e-6 * total) / counts.sum()
    sds = np.sqrt(total / counts.sum()) * np.geomspace(0.1, 1000, 41)
    variances = noise + np.outer(sds**2, strengths[kept])
    return float(sds[np.argmin((np.log(variances) + squares / variances).sum(axis=1))])


def process_roots(design: Design, whitening: Whitening, processes: list[GaussianPrior]) -> list[np.ndarray]:
    """Give the rough sd of each smooth and of any latent series, as a matrix of one entry."""
    counts, blocks, roots = design.rows.counts, [], []
    for term in design.encoder.learnt.smooths:
        matrix = design.rows.get("smooth", term.owner)
        blocks += np.split(matrix, matrix.shape[1] // term.values.shape[1], axis=1)
    for prior, columns in itertools.zip_longest(processes, blocks):
        predictor = whitening.predictors[prior.parameter, 0]
        residuals = design.guesses.working(prior.parameter) - predictor.start()[1]
        spread = np.sqrt(counts @ residuals**2 / counts.sum())
        if not spread > 1e-6 * predictor.scale:
            spread = USUAL * predictor.scale
        else:
            spread = 0.7 * spread if columns is None else _smooth_spread(columns, residuals, counts)
        roots.append(np.array([[max(spread, USUAL * predictor.scale * design.plan.family.discrete)]]))
    return roots
