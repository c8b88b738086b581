"""Data that a fit could have made, and fits of such data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy import optimize

from modinf_pymc._analysis.checks.normal_scores import coded_response
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.problem import MarginalProblem
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._inference.optimise.maximise import FAR, Optimum
from modinf_pymc._inference.optimise.refit import refit
from modinf_pymc.errors import DataError, SpecError

type Response = tuple[np.ndarray, np.ndarray | None]  # the values, and the upper ends where any is censored

CELLS = 500_000  # of data sets by rows, at a time
MOST_TOGETHER = 250
LEVEL = 1e-2  # a slope in whitened coordinates, which leaves about 1e-6 of the log-likelihood to gain


def in_parts(replicates: int, n_rows: int) -> Iterator[int]:
    """Yield how many data sets to make at a time."""
    size = int(np.clip(CELLS // n_rows, 1, MOST_TOGETHER))
    return (min(size, replicates - start) for start in range(0, replicates, size))


def simulate(distribution: ResponseDistribution, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw data sets by `pm.sample_posterior_predictive`: one for each draw of the parameters, or `size` from one."""
    return distribution.simulated().draw(np.arange(size) % distribution.n_draws, rng).astype(float)


def completed(bound: BoundModel, distribution: ResponseDistribution, rng: np.random.Generator) -> np.ndarray:
    """Give the response once for each draw, with each censored row drawn from within its interval."""
    low, high = coded_response(bound)
    y = np.tile(low, (distribution.n_draws, 1))
    if high is None:
        return y
    rows = np.flatnonzero(low < high)
    ends = low[rows], high[rows]
    below, above = (np.where(np.isinf(x), x > 0, distribution.cdf(np.where(np.isinf(x), 0, x), rows)) for x in ends)
    levels = np.clip(below + rng.random(below.shape) * (above - below), 1e-300, 1 - 1e-15)
    y[:, rows] = np.clip(distribution.quantile(levels, rows), ends[0] + bound.discrete, ends[1])
    return y


def _censoring_times(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep each censored row's time, and draw a later one for the others (Davison and Hinkley, 1997, section 3.5)."""
    censored, (times, place) = np.isinf(high), np.unique(low, return_inverse=True)
    # Kaplan and Meier's estimate, of the time to censoring. A row that is seen at a time leaves before it is censored.
    at_risk = np.bincount(place)[::-1].cumsum()[::-1] - np.bincount(place, ~censored)
    lasting = np.cumprod(1 - np.bincount(place, censored) / np.maximum(at_risk, 1))
    levels = np.r_[1.0, lasting][place] * rng.random(len(low))
    return np.where(censored, low, np.r_[times, np.inf][np.searchsorted(-lasting, -levels)])


def _classes(low: np.ndarray, high: np.ndarray) -> np.ndarray | None:
    """Give the intervals, if whether a value is censored depends on that value alone, as under a detection limit."""
    classes = np.unique(np.column_stack([low, high])[low < high], axis=0)
    seen = low[low == high]
    holder = np.searchsorted(classes[:, 0], seen) - 1
    overlap = (classes[1:, 0] < classes[:-1, 1]).any() or ((holder >= 0) & (seen <= classes[holder, 1])).any()
    return None if overlap else classes


def censored_like(bound: BoundModel, y: np.ndarray, rng: np.random.Generator) -> Response:
    """Censor simulated values as the data's were."""
    low, high = coded_response(bound)
    if high is None:
        return y, None
    if (classes := _classes(low, high)) is not None:
        holder = np.searchsorted(classes[:, 0], y) - 1
        inside = (holder >= 0) & (y <= classes[holder, 1])
        return np.where(inside, classes[holder, 0], y), np.where(inside, classes[holder, 1], y)
    if not np.isinf(high[low < high]).all():
        raise SpecError(
            "The rows' intervals overlap, so the data does not show how a new value would have been censored, and it "
            "cannot be simulated. Compare the models by AIC, or use method='chi2' and read its note."
        )
    times = _censoring_times(low, high, rng)
    return np.minimum(y, times), np.where(y <= times, y, np.inf)


def refitted(
    problem: Problem, responses: Sequence[Response], start: np.ndarray | None = None
) -> list[tuple[Problem, Optimum] | None]:
    """Fit the problem to each response. Give None where there is no maximum, or a value has rounded to a bound.

    `start` holds one row of values to start from, in place of each problem's own starts.
    """
    problems: list[Problem | None] = []
    for response in responses:
        try:
            problems.append(problem.with_response(*response))
        except DataError:
            problems.append(None)
    usable = [own for own in problems if own is not None and own.degenerate() is None]
    starts = None if start is None else [own.unconstrain(start) for own in usable]
    optima = dict(zip(usable, refit(usable, starts), strict=True))
    sound = {own: optimum for own, optimum in optima.items() if optimum.status not in ("unbounded", "not_converged")}
    return [(own, sound[own]) if own is not None and own in sound else None for own in problems]


def _by_bfgs(problem: Problem, inverse: np.ndarray) -> float:
    """Give the maximum, or NaN unless every start comes to rest inside the parameters' range."""
    objective, found = Objective([problem]), []

    def loss(u: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = objective.gradient(u[None])
        return -value, -gradient

    for start in problem.starts:
        end = optimize.minimize(loss, start, jac=True, method="BFGS", options={"hess_inv0": inverse, "gtol": LEVEL})
        found.append(-end.fun if end.success and np.abs(end.x - start).max() < FAR else np.nan)
    return float(np.max(found))


def maxima(problem: Problem, responses: Sequence[Response]) -> np.ndarray:
    """Give the maximum for each response, or NaN where there is none.

    The Hessian of an integral takes many gradients, and a value needs none. So BFGS goes first there.
    """
    found = np.full(len(responses), np.nan)
    if isinstance(problem, MarginalProblem):
        curvatures = np.abs(Objective([problem]).information(problem.starts[:1])[0].diagonal())
        inverse = np.diag(1 / np.maximum(np.nan_to_num(curvatures), 1.0))
        for i, response in enumerate(responses):
            with suppress(DataError):
                found[i] = _by_bfgs(problem.with_response(*response), inverse)
    left = np.flatnonzero(np.isnan(found)).tolist()
    found[left] = [np.nan if own is None else own[1].value for own in refitted(problem, [responses[i] for i in left])]
    return found
