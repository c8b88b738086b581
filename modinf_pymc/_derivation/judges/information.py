"""Judge the log-likelihood's second derivatives, and the Fisher information."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._backend.hessian import DIFFERENCE
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML, Target
from modinf_pymc._derivation.language.matrices import Entries, free_places, read_matrix
from modinf_pymc._derivation.language.names import shown_point, unclaimed
from modinf_pymc._derivation.outcome import ImpreciseError, Outcome, ShapeError, UndefinedError, compare, worst
from modinf_pymc._derivation.reference.expectation import Rule, log_densities, require_plain_rows, rules
from modinf_pymc._derivation.reference.quadrature import TARGET, Grid
from modinf_pymc._derivation.reference.truth import Truth
from modinf_pymc._numerics.differences import CentralDifference

SMOOTH_STEP, KINKED_STEP = 2e-5, 1e-7  # for a score by differences, in units of one row's standard error
CANDIDATES = 12  # values of the parameters, of which the first few that allow a precise answer are used
ROUNDING = 20 * np.finfo(float).eps  # relative, of a compiled derivative
NEGLIGIBLE_MASS = 1e-8  # of nodes so near an end of the support that they have no score
IRREGULAR = 1e-3  # a mean score of so many standard deviations is no error of quadrature
_MOVING_SUPPORT = "the support of the response moves with {}, so the score has no mean of 0 and no Fisher information"
# Other parameters that a derivation may have used, each with its derivative by ours.
_OTHER_SCALES: dict[str, Callable[[float], float]] = {
    "the variance, {0}^2": lambda value: 2 * value,
    "the precision, 1 / {0}^2": lambda value: -2 / value**3,
    "1 / {0}, as with a scale for a rate": lambda value: -1 / value**2,
    "log({0})": lambda value: 1 / value,
    "the log odds of {0}": lambda value: 1 / (value * (1 - value)),
    "sqrt({0}), as with a standard deviation for a variance": lambda value: 0.5 / np.sqrt(value),
}


@dataclass(frozen=True)
class _Compared:
    """A claim's entries at one point, with the true ones, what their errors are relative to, and their own error."""

    point: np.ndarray
    entries: Entries
    true: np.ndarray
    size: np.ndarray
    slack: np.ndarray


def _coordinates_by_parameters(matrix: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Invert `slopes`, the parameters' derivatives by the coordinates, to carry `matrix` over to the parameters."""
    lengths = np.linalg.norm(slopes, axis=1)
    if not np.isfinite(matrix).all() or not np.isfinite(slopes / lengths[:, None]).all():
        raise ImpreciseError("the log-likelihood has no finite derivatives at the values that were tried")
    return np.linalg.pinv(slopes / lengths[:, None], rcond=1e-14) / lengths


def hessian_at(
    truth: Truth, point: np.ndarray, places: list[int], target: Target = ML
) -> tuple[np.ndarray, np.ndarray]:
    """Give the graph's Hessian by the parameters at `places`, and a bound on each entry's error.

    It is the Hessian by the coordinates, less the score times the transforms' second derivatives, which are central
    differences. The two can cancel, as for a Poisson count of 0, and their errors are then all that is left.
    """
    problem = truth.problem(target)
    u, objective = problem.unconstrain(point), Objective([problem])
    slopes, gradient = problem.jacobian(u)[places], objective.gradient(u[None])[1][0]
    if not np.isfinite(gradient).all():
        raise ImpreciseError("the log-likelihood has no finite derivatives at the values that were tried")
    lengths = np.linalg.norm(slopes, axis=1)
    score = np.linalg.lstsq(slopes.T / lengths, gradient, rcond=1e-14)[0] / lengths

    def bend(rule: CentralDifference) -> np.ndarray:
        jacobians = np.array([problem.jacobian(x)[places] for x in rule.stencil(u, np.diag(problem.unit))])
        return score @ rule.slopes(jacobians) / problem.unit[:, None]

    steps = DIFFERENCE.step * problem.unit
    information = objective.information(u[None])[0]
    fine = bend(DIFFERENCE)
    truncation = np.abs(bend(CentralDifference(2 * DIFFERENCE.step)) - fine)
    rounding = ROUNDING * (np.abs(information) + (fine != 0) * (np.abs(score) @ np.abs(slopes)) / steps[:, None])
    matrix = -information - fine
    inverse = _coordinates_by_parameters(matrix, slopes)
    return inverse.T @ matrix @ inverse, np.abs(inverse.T) @ (truncation + rounding) @ np.abs(inverse)


def _score_moments(
    truth: Truth, u: np.ndarray, steps: np.ndarray, rows: np.ndarray, rule: Rule
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the mean and the mean square of the changes in log density over `steps`, and those in the parameters."""
    bound = truth.bound
    difference = CentralDifference(1.0)
    values = truth.problem(ML).constrain(difference.stencil(u, np.diag(steps)))
    logs = log_densities(bound.distribution(values, bound.table, response=False), rows, rule.nodes)
    counts = bound.counts if len(rows) == len(bound.table) else np.array([bound.n_obs])
    scores = difference.slopes(logs).reshape(len(u), -1)
    weights = (counts[:, None] * rule.weights).ravel()
    usable = np.isfinite(scores).all(axis=0)
    if not weights[~usable].sum() <= NEGLIGIBLE_MASS * bound.n_obs:
        raise ImpreciseError("too much of the response has no score, as where its support moves with a parameter")
    weighted = scores[:, usable] * weights[usable]
    return weighted.sum(axis=1), weighted @ scores[:, usable].T, difference.slopes(values).T


def _fisher(truth: Truth, point: np.ndarray, places: list[int]) -> tuple[np.ndarray, float]:
    """Give the variance of the score, summed over the rows, and its relative error."""
    bound, problem = truth.bound, truth.problem(ML)
    distribution, u = bound.distribution(point[None], bound.table, response=False), problem.unconstrain(point)
    rows = np.arange(1 if distribution.rows_are_alike else len(bound.table))
    step = KINKED_STEP if problem.kinked else SMOOTH_STEP
    steps, before = step * problem.unit, None
    for rule in rules(distribution, rows, mixture=bound.mixture is not None):
        if before is None:  # shorten any step that is long for the spread at this point
            spread = np.sqrt(np.diag(_score_moments(truth, u, steps, rows, rule)[1]) / bound.n_obs)
            steps = steps * np.minimum(1, step / spread)
        mean, square, slopes = _score_moments(truth, u, steps, rows, rule)
        sd = np.maximum(np.sqrt(np.diag(square)), 5e-4 * step)
        error = np.inf if before is None else float(np.max(np.abs(square - before) / np.outer(sd, sd)))
        if rule.exact or error < (Grid.enough / 10 if problem.kinked else TARGET):
            if (np.abs(mean) > IRREGULAR * sd * np.sqrt(bound.n_obs)).any():
                raise UndefinedError(_MOVING_SUPPORT.format("a parameter"))
            inverse = _coordinates_by_parameters(square, slopes[places])
            return inverse.T @ square @ inverse, 0.0 if rule.exact else error
        before = square
    raise ImpreciseError("the quadrature over the response did not converge, as when the information is infinite")


def _require_regular(truth: Truth) -> None:
    bound = truth.bound
    require_plain_rows(bound, "the Fisher information")
    if ends := [name for name, item in bound.layout.free.items() if item.parameter in truth.problem(ML).limits]:
        raise UndefinedError(_MOVING_SUPPORT.format(" and ".join(ends)))


def _compared_at(form: Any, truth: Truth, kind: str, point: np.ndarray) -> _Compared:
    bound, problem = truth.bound, truth.problem(ML)
    entries = read_matrix(truth.claim_at(form, point), bound, derivatives=True)
    places = free_places(bound, entries.places)
    if len(places) != problem.dim:
        raise ImpreciseError("the model's parameters constrain one another, so they have no derivatives of their own")
    if tied := [bound.names[i] for i in entries.places if i not in places]:
        raise ShapeError(f"{tied[0]} follows from the others; give entries for {[bound.names[i] for i in places]}")
    errors, relative_error = np.zeros((len(places), len(places))), 0.0
    if kind == "hessian":
        matrix, errors = hessian_at(truth, point, places)
    else:
        matrix, relative_error = _fisher(truth, point, places)
    i, j = ([places.index(place) for place in own] for own in (entries.rows, entries.columns))
    # An entry that is 0 is held to the size of the diagonal, or to that of a curvature which would matter.
    steps = np.linalg.norm(problem.jacobian(problem.unconstrain(point))[places] * problem.unit, axis=1)
    scale = np.sqrt(np.abs(np.diag(matrix)) + (1e-2 if kind == "hessian" else 1e-8) * bound.n_obs / steps**2)
    cross = scale[i] * scale[j]
    return _Compared(
        point, entries, matrix[i, j], np.abs(matrix[i, j]) + 0.1 * cross, errors[i, j] + relative_error * cross
    )


def _comparisons(form: Any, truth: Truth, kind: str) -> list[_Compared]:
    if kind == "fisher":
        _require_regular(truth)
    found, doubts = [], []
    for point in truth.points_for(ML, CANDIDATES):
        try:
            found.append(_compared_at(form, truth, kind, point))
        except ImpreciseError as error:
            doubts.append(error)
        if len(found) >= min(truth.effort.points, CANDIDATES // 2):
            break
    if not found and kind == "fisher":  # the response plays no part in it, so other trials stand for this one
        raise UndefinedError(str(doubts[0]))
    if not found:
        raise doubts[0]
    return found


def judge_information(form: Any, truth: Truth, kind: str) -> Outcome:
    """Compare the Hessian of the log-likelihood, or the expected information, at several parameter values."""
    bound, outcomes = truth.bound, []
    method = "compiled Hessian"
    if kind == "fisher":
        method = "exact sum" if bound.discrete else Grid.method
    for item in _comparisons(form, truth, kind):
        names = item.entries.names(bound)
        outcome, _ = compare(item.entries.values, item.true, item.size, item.slack, method=method, names=names)
        rest = tuple(
            name for name in unclaimed(bound, item.entries.places) if bound.names.index(name) in free_places(bound)
        )
        outcomes.append(replace(outcome, at=shown_point(bound, item.point, truth.scope), unchecked=rest))
    return worst(outcomes)


type _Trials = Sequence[tuple[Truth, _Compared]]


def _matches(trials: _Trials, expected: Callable[[Truth, _Compared], np.ndarray]) -> bool:
    """Tell whether the claim is the truth times some factors, in every trial."""
    for truth, item in trials:
        factors = expected(truth, item)
        if not (np.abs(item.entries.values / factors - item.true) <= Grid.enough * item.size + item.slack).all():
            return False
    return True


def _rescalings(trials: _Trials) -> Iterator[tuple[str, Callable[[_Compared], np.ndarray]]]:
    """Yield what the information is multiplied by when one parameter gives way to a function of it."""
    truth, first = trials[0]
    for place, (text, slope) in itertools.product(first.entries.places, _OTHER_SCALES.items()):
        name = truth.bound.names[place]
        if "sigma" not in name:
            text = text.removeprefix("the variance, ").removeprefix("the precision, ")

        def factors(item: _Compared, place: int = place, slope: Callable[[float], float] = slope) -> np.ndarray:
            powers = (item.entries.rows == place).astype(float) + (item.entries.columns == place)
            return slope(item.point[place]) ** -powers

        yield f"it is the information about {text.format(name)}, and not about {name}", factors


def information_slip(form: Any, truths: Sequence[Truth], kind: str) -> str:
    """Recognise the usual slips: the sign, one row for n, observed for expected, and another parameterisation."""
    trials = [(truth, item) for truth in truths for item in _comparisons(form, truth, kind)]
    one_row = "it is that of one row, and not of all n rows"
    if _matches(trials, lambda truth, item: np.array(-1.0)):
        return "the sign is wrong"
    if _matches(trials, lambda truth, item: np.array(1 / truth.bound.n_obs)):
        return one_row
    for text, factors in _rescalings(trials) if kind == "fisher" else ():
        if _matches(trials, lambda truth, item, factors=factors: factors(item)):  # type: ignore[misc]
            return text
        if _matches(trials, lambda truth, item, factors=factors: factors(item) / truth.bound.n_obs):  # type: ignore[misc]
            return f"{text}; and {one_row}"
    other, text = "fisher", "it is the expected value of the Hessian, and not the Hessian at this data"
    if kind == "fisher":
        other, text = "hessian", "it is the observed information, and not the expected"
    trials = [(truth, item) for truth in truths for item in _comparisons(form, truth, other)]
    if _matches(trials, lambda truth, item: np.array(-1.0)):
        return text
    return f"{text}; and the sign is wrong" if _matches(trials, lambda truth, item: np.array(1.0)) else ""
