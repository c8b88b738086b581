"""Rules that sum or integrate over the response: nodes and weights for each row, at one value of the parameters."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import FamilyDistribution, ResponseDistribution
from modinf_pymc._derivation.outcome import ImpreciseError, UndefinedError
from modinf_pymc._numerics.quadrature import tanh_sinh

MAX_NODES = 2_000_000  # over all rows
LOST_MASS = 1e-9  # that a sum may lack through rounding
TAIL_MASS = 1e-14  # of the last value that a sum includes
REACH = 3.0  # of the tanh-sinh rule, whose last nodes are then about 1e-14 from the ends
STEPS = (1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64)


@dataclass(frozen=True)
class Rule:
    """`nodes` and `weights` are rows by nodes. A vector's nodes have a further axis."""

    nodes: np.ndarray
    weights: np.ndarray
    exact: bool


def require_plain_rows(bound: BoundModel, subject: str) -> None:
    """Raise unless the model says how each row's response comes about, whatever the other rows are."""
    if bound.response_form.kind in ("censored", "interval"):
        raise UndefinedError(f"{subject} depends on how rows come to be censored, which the model does not say")
    if bound.joint or bound.layout.latent or bound.plan.serial:
        raise ImpreciseError(f"{subject} is computed only for independent rows, and these share effects or a density")


def _at_nodes(distribution: ResponseDistribution, method: str, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Call a method on each row at each of its nodes, and give draws by rows by nodes."""
    count = nodes.shape[1]
    if isinstance(distribution, FamilyDistribution):
        found = getattr(distribution, method)(nodes.reshape(-1, *nodes.shape[2:]), np.repeat(rows, count))
        return found.reshape(-1, len(rows), count)
    # A model written in PyMC takes one value a row, so each node goes with a copy of the parameters.
    copies = distribution.with_values(np.repeat(distribution.values, count, axis=0))
    found = getattr(copies, method)(np.tile(nodes.T, (distribution.n_draws, 1)), rows)
    return found.reshape(-1, count, len(rows)).swapaxes(1, 2)


def log_densities(distribution: ResponseDistribution, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Give the log density of each row at each of its nodes, as draws by rows by nodes."""
    return _at_nodes(distribution, "logpdf", rows, nodes)


def summed(distribution: ResponseDistribution, rows: np.ndarray) -> Rule:
    """List the values of a discrete response, until they hold all its probability."""
    labelled = distribution.labels is not None
    low = np.zeros(len(rows)) if labelled else np.ceil(np.maximum(distribution.support(rows)[0], -MAX_NODES))
    count = 32 if distribution.labels is None else len(distribution.labels)
    while count * len(rows) <= MAX_NODES:
        nodes = low[:, None] + np.arange(count)
        weights = np.exp(log_densities(distribution, rows, nodes)[0])
        if np.isnan(weights).any():
            break
        if labelled or ((weights.sum(axis=1) > 1 - LOST_MASS) & (weights[:, -1] < TAIL_MASS)).all():
            used = (weights > 0).any(axis=0)
            return Rule(nodes[:, used], weights[:, used], exact=True)
        count *= 4
    raise ImpreciseError("the response takes too many values to sum over")


def _by_quantiles(distribution: ResponseDistribution, rows: np.ndarray, step: float) -> Rule:
    """Integrate over the probability, by the tanh-sinh rule on either side of the median, where a kink would lie."""
    log_odds, slopes = tanh_sinh(np.arange(-REACH, REACH + step / 2, step))
    levels = np.r_[special.expit(log_odds), 1 + special.expit(log_odds)] / 2
    weights = np.tile(step * slopes / 2, 2)
    atom = distribution.cdf(np.zeros(len(rows)), rows).T if distribution.has_atom else np.zeros((len(rows), 1))
    nodes, weights = _at_nodes(distribution, "quantile", rows, atom + (1 - atom) * levels)[0], (1 - atom) * weights
    if distribution.has_atom:
        nodes, weights = np.hstack([0 * atom, nodes]), np.hstack([atom, weights])
    return Rule(nodes, weights, exact=False)


def _gauss_hermite(distribution: ResponseDistribution, rows: np.ndarray) -> Rule:
    """Three nodes along each axis of a multivariate normal, which is exact for the products of its scores."""
    size = len(distribution.columns)
    if 3**size * len(rows) > MAX_NODES:
        raise ImpreciseError("the response has too many columns to integrate over")
    margins = [distribution.margin(i) for i in range(size)]
    mean = np.column_stack([margin.mean(rows)[0] for margin in margins])[:, None]
    sd = np.sqrt(np.column_stack([margin.variance(rows)[0] for margin in margins]))[:, None]
    # The log density is quadratic, so its second differences give the inverse of the correlation matrix.
    axes = np.vstack([np.zeros(size), np.eye(size)])
    logs = log_densities(distribution, rows, mean + sd * (axes[:, None] + axes).reshape(-1, size))[0]
    precision = -np.diff(np.diff(logs.reshape(len(rows), size + 1, size + 1), axis=1).cumsum(1), axis=2).cumsum(2)
    picks = np.array(list(itertools.product(range(3), repeat=size)))
    z, weights = special.roots_hermitenorm(3)
    nodes = mean + sd * (z[picks] @ np.linalg.inv(np.linalg.cholesky(precision)))
    return Rule(nodes, np.tile((weights / weights.sum())[picks].prod(axis=1), (len(rows), 1)), exact=True)


def rules(distribution: ResponseDistribution, rows: np.ndarray, *, mixture: bool) -> Iterator[Rule]:
    """Yield one exact rule, or ever finer ones."""
    if distribution.discrete:
        yield summed(distribution, rows)
    elif distribution.columns and not mixture:
        yield _gauss_hermite(distribution, rows)
    elif distribution.columns or distribution.is_simulated("cdf"):
        raise ImpreciseError("the response has no quantile function to integrate over")
    else:
        yield from (
            _by_quantiles(distribution, rows, step) for step in STEPS if len(rows) * 4 * REACH < MAX_NODES * step
        )
