"""Intervals from a posterior's draws, from its closed form, or from a weighted mixture of several models'."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import optimize

from modinf_pymc._analysis.quantities.delta_method import LocalQuantity
from modinf_pymc._analysis.quantities.quantity import Answer, Quantity
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import chunks
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.uncertainty.draws import parameter_draws
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.exact import marginal_mean
from modinf_pymc._results.fit import ModelFit

METHODS = ("central", "hdi")
# How many evenly spread draws stand for a closed form or an estimate, as powers of 2.
LOG_DRAWS, LOG_DRAWS_FOR_ROWS, LOG_DRAWS_FOR_INTEGRALS, LOG_FEWEST_DRAWS = 17, 13, 10, 7
LOG_MAX_CELLS = 23  # of draws by parameters
RULED_BY_ONE = 0.2  # the share of the sum of squares that one draw may hold
SLIGHT = 0.01  # a weight of models that barely moves an interval


def _log_draws_for_rows(bound: BoundModel) -> int:
    """Averaging over new groups, or within bounds, takes an integral for every draw and row."""
    return LOG_DRAWS_FOR_INTEGRALS if bound.plan.has_latent or bound.plan.options["truncate"] else LOG_DRAWS_FOR_ROWS


@singledispatch
def undetermined_entries(fit: ModelFit, quantity: Quantity) -> np.ndarray | bool:
    """Mark the entries of whose uncertainty a fit says nothing."""
    return False


@undetermined_entries.register
def _of_estimate(fit: Estimate, quantity: Quantity) -> np.ndarray | bool:
    if fit.status == "unidentified":
        return LocalQuantity(fit, quantity, far_boundaries=False).no_stderr
    return not fit._knows_its_uncertainty


def _ends(draws: np.ndarray, weights: np.ndarray, prob: float, method: str) -> tuple[float, float]:
    """Give the central or the narrowest interval of weighted draws."""
    order = np.argsort(draws)
    draws, weights = draws[order], weights[order]
    if method == "central" and weights.min() == weights.max():
        low, high = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2])
        return low, high
    reached = np.cumsum(weights)
    tails = np.array([(1 - prob) / 2]) if method == "central" else np.r_[0, reached[reached < 1 - prob]]
    lows, highs = (
        draws[np.searchsorted(reached, at, "right").clip(max=len(draws) - 1)] for at in (tails, tails + prob)
    )
    best = np.argmin(highs - lows)
    return lows[best], highs[best]


def _closed_ends(marginal: Any, prob: float, method: str) -> tuple[float, float]:
    def width(tail: float) -> float:
        return marginal.isf(max(1 - prob - tail, 0)) - marginal.ppf(tail)

    tail = (1 - prob) / 2
    if method == "hdi":
        inner = optimize.minimize_scalar(width, bounds=(0, 1 - prob), method="bounded", options={"xatol": 1e-12}).x
        tail = min((inner, 0.0, 1 - prob), key=width)
    return marginal.ppf(tail), marginal.isf(max(1 - prob - tail, 0))


def _from_closed_form(fit: ModelFit, quantity: Quantity, prob: float, method: str) -> Answer:
    marginals = [fit._marginal(name) for name in quantity.parameters]
    answer = Answer.empty(quantity.entries, method, np.array([marginal_mean(marginal) for marginal in marginals]))
    answer.stderr = np.array([marginal.std() for marginal in marginals])
    answer.lower, answer.upper = np.reshape([_closed_ends(own, prob, method) for own in marginals], (-1, 2)).T
    return answer


class DrawnAnswers:
    """Answers for fits with weights that add up to 1."""

    def __init__(self, members: Sequence[tuple[float, ModelFit]], prob: float, method: str, seed: int) -> None:
        self.members, self.prob, self.method, self.seed = members, prob, method, seed
        self._draws: dict[bool, list[np.ndarray]] = {}

    def _member_draws(self, *, for_rows: bool) -> list[np.ndarray]:
        if for_rows not in self._draws:
            self._draws[for_rows] = []
            for weight, fit in self.members:
                room = LOG_MAX_CELLS - len(fit._bound.names).bit_length()
                power = min(_log_draws_for_rows(fit._bound) if for_rows else LOG_DRAWS, room) + int(np.log2(weight))
                draws = parameter_draws(fit, 2 ** max(power, LOG_FEWEST_DRAWS), self.seed)
                if for_rows and (size := fit._bound.builder.n_smooth):  # these move the smooths from their modes
                    draws = np.hstack([draws, np.random.default_rng(self.seed).standard_normal((len(draws), size))])
                self._draws[for_rows].append(draws)
        return self._draws[for_rows]

    def _centre(self, quantities: Sequence[Quantity], found: Sequence[np.ndarray], entries: np.ndarray) -> np.ndarray:
        """Average each model's posterior mean, or its point estimate."""
        total = np.zeros(len(entries))
        for (weight, fit), quantity, own in zip(self.members, quantities, found, strict=True):
            if fit._is_plug_in and not quantity.is_event:
                own = quantity.finished(quantity.evaluate(fit._central_values(), entries))
            total += weight * np.where(np.isfinite(own[0]), own[0] + (own - own[0]).mean(axis=0), own.mean(axis=0))
        return total

    def answer(self, quantities: Sequence[Quantity]) -> Answer:
        """Give the intervals of one quantity, which is given once for each model."""
        first, (_, fit) = quantities[0], self.members[0]
        if len(self.members) == 1 and first.parameters and all(map(fit._marginal, first.parameters)):
            return _from_closed_form(fit, first, self.prob, self.method)
        values = self._member_draws(for_rows=first.reads_response)
        pairs = zip(self.members, values, strict=True)
        weights = np.concatenate([np.full(len(own), weight / len(own)) for (weight, _), own in pairs])
        weights /= weights.sum()
        answer = Answer.empty(first.entries, self.method, np.empty(len(first.labels)))
        unstable, yes_or_no = np.zeros((2, len(first.labels)), bool)
        for part in chunks(len(first.labels), len(weights)):
            found = [own.finished(own.evaluate(draws, part)) for own, draws in zip(quantities, values, strict=True)]
            answer.estimate[part], draws = self._centre(quantities, found, part), np.vstack(found)
            squares = weights[:, None] * (draws - answer.estimate[part]) ** 2
            answer.stderr[part] = np.sqrt(squares.sum(axis=0) * len(weights) / max(len(weights) - 1, 1))
            ends = np.array([_ends(column, weights, self.prob, self.method) for column in draws.T]).T
            answer.lower[part], answer.upper[part] = np.where(np.isnan(draws).any(axis=0), np.nan, ends)
            yes_or_no[part] = first.is_event & np.isin(draws, (0, 1)).all(axis=0)
            unstable[part] = (squares.max(axis=0) > RULED_BY_ONE * squares.sum(axis=0)) & (len(weights) >= 400)
        answer.remark(np.isnan(answer.lower), diagnostic("undefined_in_draws"))
        answer.lower[yes_or_no] = answer.upper[yes_or_no] = answer.stderr[yes_or_no] = np.nan
        tails = diagnostic("heavy_tails")
        answer.remark(unstable & ~yes_or_no & (answer.lower < answer.upper) & (not first.is_whole), tails)
        each = zip(self.members, quantities, strict=True)
        doubt = sum(weight * undetermined_entries(fit, own) for (weight, fit), own in each)
        unknown = np.broadcast_to(doubt >= SLIGHT, len(first.labels))
        answer.lower[unknown] = answer.upper[unknown] = answer.stderr[unknown] = np.nan
        answer.remark(unknown, diagnostic("undetermined_in_average"))
        return answer
