"""A posterior of three or more coordinates, as NUTS draws with their Monte Carlo errors."""

from functools import cached_property

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._calls import child_seed
from modinf_pymc._derivation.outcome import ImpreciseError, UndefinedError
from modinf_pymc._derivation.reference.quadrature import Integrand
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.sample import draw_posterior
from modinf_pymc._results.posterior import mcmc_statistic
from modinf_pymc._selection.evidence import bridge_evidence
from modinf_pymc.errors import FitError

HEAVY = 0.6  # the Pareto shape of a tail from which a standard error means nothing
DRAWS_PER_CONTROL = 25


def tail_shapes(terms: np.ndarray) -> np.ndarray:
    """Estimate each column's generalised Pareto shape, by probability-weighted moments."""
    size = int(4 * np.sqrt(len(terms)))
    top = np.sort(np.abs(terms - np.median(terms, axis=0)), axis=0)[-size - 1 :]
    excess = top[1:] - top[0]
    first, second = excess.mean(axis=0), (1 - (np.arange(size) + 0.65) / size) @ excess / size
    return np.nan_to_num(2 - first / (first - 2 * second))


class Draws:
    """Each result comes with `critical` standard errors as a bound on its error."""

    method = "NUTS"
    enough = 0.15  # the relative error that still lets a claim pass

    def __init__(self, problem: Problem, draws: int, critical: float, seed: int) -> None:
        self.problem, self._critical, self._seed = problem, critical, seed
        self._posterior = posterior = draw_posterior(problem.bound, Sampling(draws=draws, progress=False), seed)
        if posterior.status in ("unbounded", "unidentified"):
            raise UndefinedError("the posterior is improper")
        if posterior.status != "ok":
            raise ImpreciseError("the sampler did not converge")
        self._values = posterior._draws
        self.spread = self._values.std(axis=0)

    @cached_property
    def _controls(self) -> np.ndarray:
        """Give terms with expectation 0, made from the gradient (Mira, Solgi and Imparato 2013).

        Regressing on them removes all the error of a normal posterior's moments, and much of any other's.
        """
        problem, count = self.problem, len(self._values)
        if problem.bound.mixture or problem.dim * DRAWS_PER_CONTROL > count:
            return np.empty((count, 0))
        u = problem.unconstrain(self._values)
        spread = u.std(axis=0)
        z, slope = (u - u.mean(axis=0)) / spread, Objective([problem]).gradient(u)[1] * spread
        terms = [slope]
        if problem.dim * (problem.dim + 1) * DRAWS_PER_CONTROL <= count:
            terms.append((z[:, :, None] * slope[:, None] + np.eye(problem.dim)).reshape(count, -1))
        controls = np.hstack(terms)
        # Their expectation is not 0 where a user's density drops to 0 at a bound, and the draws then show it.
        sound = (np.abs(controls.mean(axis=0)) < 6 * self._mcse(controls)).all()
        return controls if sound else np.empty((count, 0))

    def _mcse(self, terms: np.ndarray) -> np.ndarray:
        n_chains, n_draws, _ = self._posterior._values.shape
        return mcmc_statistic("mcse", terms.reshape(n_chains, n_draws, -1), "mean")

    def _errors(self, terms: np.ndarray) -> np.ndarray:
        return np.fmax(self._mcse(terms), terms.std(axis=0) / np.sqrt(len(terms)))

    def expect(self, integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
        """Give the expectations of terms, and their errors."""
        terms = integrand(self._values)
        if not np.isfinite(terms).all():
            raise ImpreciseError("the model's density is not finite at some draws")
        means = terms.mean(axis=0)
        errors = self._errors(terms)
        if self._controls.size:
            design = np.hstack([np.ones((len(terms), 1)), self._controls])
            fitted = np.linalg.lstsq(design, terms - means, rcond=1e-10)[0]
            # What is left over lies mostly in the tails, where a sample understates it.
            reduced = 2 * self._errors(terms - means - design @ fitted)
            means, errors = np.where(reduced < errors, means + fitted[0], means), np.minimum(reduced, errors)
        return means, np.where(tail_shapes(terms) > HEAVY, np.inf, self._critical * errors)

    def moments(self, power: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each number's mean (1) or variance (2), and its error."""
        mean, off = self.expect(lambda values: values)
        if power == 1:
            return mean, off
        variance, error = self.expect(lambda values: (values - mean) ** 2)
        return variance, error + off**2

    @cached_property
    def evidence(self) -> tuple[float, float]:
        """The log of the integral, by bridge sampling, and its error."""
        try:
            value, stderr = bridge_evidence(self._posterior, child_seed(self._seed, "bridge"))
        except FitError as error:
            raise ImpreciseError(str(error).rstrip(".")) from error
        return value, self._critical * stderr

    def points(self, count: int) -> np.ndarray:
        """Give values from across the posterior."""
        return self._values[np.linspace(0, len(self._values) - 1, count).astype(int)]
