"""An estimator's distribution over repeated samples: every sample where there are few, and otherwise simulated ones."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from modinf_pymc._backend.problem import ML, POSTERIOR, Problem
from modinf_pymc._derivation.language.names import repeated_rows
from modinf_pymc._derivation.outcome import ImpreciseError, UndefinedError
from modinf_pymc._derivation.reference.draws import DRAWS_PER_CONTROL, HEAVY, tail_shapes
from modinf_pymc._derivation.reference.expectation import LOST_MASS, log_densities, require_plain_rows, summed
from modinf_pymc._derivation.reference.truth import Truth, integrate
from modinf_pymc._inference.methods.estimate import fitted
from modinf_pymc._inference.optimise.scaling import make_problem
from modinf_pymc.errors import DataError, FitError

MAX_SAMPLES = 1100  # that are enumerated
MAX_CELLS = 5_000_000  # of samples by rows
REPLICATES = 2000
PILOT = 50  # samples that are fitted first, to see whether the estimate exists
RARE = 1e-13  # a value or a sample with less probability is left out of an enumeration
FEWEST_UNUSUAL = 100  # simulated estimates that differ from the commonest, for a standard error to mean anything
CONTROL_STEP = 0.01  # in standard errors
LEAST_ERROR = 0.02  # the share of the plain standard error that control variates are trusted to get down to
ENUMERATION, SIMULATION = "enumeration", "simulation"


def _posterior_mean(problem: Problem) -> np.ndarray:
    try:
        if solution := problem.bound.builder.closed_form():
            return np.array([solution.marginal(name).mean() for name in problem.bound.names])
    except FitError:
        return np.full(len(problem.bound.names), np.nan)
    if problem.dim > 2:
        raise ImpreciseError("the posterior mean of many samples needs a closed form, or at most two parameters")
    return integrate(problem).moments(1)[0]


def _estimates(problem: Problem, samples: np.ndarray) -> np.ndarray:
    """Estimate from each sample, all in one stack. Give NaN where there is no estimate."""
    try:
        problems = [problem.with_response(sample) for sample in samples]
    except DataError as error:
        raise UndefinedError("some simulated values round to an end of the support") from error
    if problem.target == POSTERIOR:
        return np.array([_posterior_mean(own) for own in problems])
    fits = fitted(problems)
    exists = np.array([fit.status in ("ok", "boundary") for fit in fits])
    return np.where(exists[:, None], [fit.params.to_numpy() for fit in fits], np.nan)


@dataclass(frozen=True)
class Estimates:
    """The estimates from samples at one `point`. Simulated ones have `controls`, terms whose expectation is 0."""

    point: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    controls: np.ndarray | None = None

    @property
    def method(self) -> str:
        """How the samples came about."""
        return ENUMERATION if self.controls is None else SIMULATION

    def expect(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the expectation of terms, one sample a row, and its standard error."""
        if not np.isfinite(terms).all():
            raise UndefinedError("some samples have no finite estimate, so the estimator has no moments")
        means = self.weights @ terms
        if self.controls is None:
            return means, np.zeros(len(means))
        shapes = tail_shapes(terms)
        commonest = max(np.unique(column, return_counts=True)[1].max() for column in terms.T)
        if (shapes > HEAVY).any() or len(terms) - commonest < FEWEST_UNUSUAL:
            raise UndefinedError("rare samples sway the estimator too much for a simulation to have a standard error")
        design = np.column_stack([np.ones(len(terms)), self.controls])
        slopes = np.linalg.lstsq(design, terms - means, rcond=1e-10)[0]
        plain = terms.std(axis=0)
        # What is left over lies mostly in the tails, where a sample understates it.
        reduced = np.maximum(2 * (terms - means - design @ slopes).std(axis=0), LEAST_ERROR * plain)
        errors = np.minimum(reduced, plain) / np.sqrt(len(terms)) * (1 + np.maximum(shapes, 0))
        return np.where(reduced < plain, means + slopes[0], means), errors


class Repeated:
    """Samples like one trial's: with its rows, its priors and its penalty."""

    def __init__(self, truth: Truth) -> None:
        require_plain_rows(truth.bound, "an estimator's distribution")
        if truth.bound.mixture:
            raise ImpreciseError("a mixture's components change places from sample to sample")
        if reason := truth.bound.builder.no_point_estimate("ml" if truth.effort.estimator == "ml" else "map"):
            raise ImpreciseError(reason.rstrip("."))
        self._truth, self._rows = truth, repeated_rows(truth.bound)
        self._known: dict[bytes, np.ndarray] = {}

    @cached_property
    def _problem(self) -> Problem:
        truth, estimator = self._truth, self._truth.effort.estimator
        bound = truth.bound.builder.written_out(truth.bound)
        return make_problem(bound, POSTERIOR if estimator == "mean" else truth.target(estimator))

    def _estimated(self, samples: np.ndarray) -> np.ndarray:
        """Fit each distinct sample once."""
        new = list({sample.tobytes(): sample for sample in samples if sample.tobytes() not in self._known}.items())
        for part in (new[:PILOT], new[PILOT:]):
            if part:
                found = _estimates(self._problem, np.array([sample for _, sample in part]))
                self._known |= zip((key for key, _ in part), found, strict=True)
                if np.isnan(found).all():
                    raise UndefinedError("some samples have no finite estimate, so the estimator has no moments")
        return np.array([self._known[sample.tobytes()] for sample in samples])

    def _enumerated(self, point: np.ndarray) -> Estimates | None:
        """Give every sample with its probability, if there are few. Where rows are alike, their order is left out."""
        bound, n = self._truth.bound, len(self._rows)
        distribution = bound.distribution(point[None], bound.table, response=False)
        alike = distribution.rows_are_alike
        if not bound.discrete or n > (MAX_SAMPLES if alike else math.log2(MAX_SAMPLES)):
            return None
        rule = summed(distribution, self._rows[:1] if alike else self._rows)
        used = np.flatnonzero((rule.weights > RARE).any(axis=0)).tolist()
        if (math.comb(n + len(used) - 1, n) if alike else len(used) ** n) > MAX_SAMPLES:
            return None
        if alike:
            picks = np.array(list(itertools.combinations_with_replacement(used, n)))
            counts = (picks[..., None] == used).sum(axis=1)
            orders = math.lgamma(n + 1) - special.gammaln(counts + 1).sum(axis=1)
        else:
            picks, orders = np.array(list(itertools.product(used, repeat=n))), 0.0
        rows = np.zeros(n, int) if alike else np.arange(n)
        weights = np.exp(orders + np.log(rule.weights[rows, picks]).sum(axis=1))
        if not abs(weights.sum() - 1) < n * LOST_MASS:
            return None
        kept = weights > RARE / MAX_SAMPLES
        return Estimates(point, self._estimated(rule.nodes[rows, picks][kept]), weights[kept] / weights[kept].sum())

    def _controls(self, point: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Give differences of likelihood ratios at nearby parameters. Each ratio has expectation 1."""
        bound, problem = self._truth.bound, self._truth.problem(ML)
        none = np.empty((len(samples), 0))
        if problem.limits or 2 * problem.dim * DRAWS_PER_CONTROL > len(samples):
            return none
        steps = np.diag(CONTROL_STEP * problem.unit / math.sqrt(bound.n_obs))
        values = np.vstack([point, problem.constrain(problem.unconstrain(point) + np.vstack([steps, -steps]))])
        distribution = bound.distribution(values, bound.table, response=False)
        logs = log_densities(distribution, self._rows, samples.swapaxes(0, 1)).sum(axis=1)
        ahead, behind = np.split(np.expm1(logs[1:] - logs[0]), 2)
        controls = np.vstack([ahead - behind, ahead + behind]).T
        controls = controls / controls.std(axis=0)
        # Their expectation is not 0 where the support moves with a parameter, and the samples then show it.
        sound = np.isfinite(logs).all() and (np.abs(controls.mean(axis=0)) < 6 / math.sqrt(len(samples))).all()
        return controls if sound else none

    def _simulated(self, point: np.ndarray, rng: np.random.Generator) -> Estimates:
        bound = self._problem.bound
        if REPLICATES * bound.n_obs > MAX_CELLS:
            raise UndefinedError(f"samples of more than {MAX_CELLS // REPLICATES:,} rows are not simulated")
        distribution = bound.distribution(point[None], bound.table, response=False)
        samples = np.asarray(distribution.draw(np.zeros(REPLICATES, int), rng), float)
        if distribution.rows_are_alike and bound.discrete:
            samples = np.sort(samples, axis=1)
        weights = np.full(REPLICATES, 1 / REPLICATES)
        return Estimates(point, self._estimated(samples), weights, self._controls(point, samples))

    @cached_property
    def estimates(self) -> list[Estimates]:
        """The estimator's distribution at a few values of the parameters, or at fewer where it is simulated."""
        truth, found = self._truth, []
        for point in truth.points_for(ML, 3):
            if exact := self._enumerated(point):
                found.append(exact)
            elif len(found) <= truth.effort.points // 12:
                found.append(self._simulated(point, truth.rng(f"samples {len(found)}")))
        return found
