"""The number of successes in n trials."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import COUNTS, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, beta_tails, log_odds, log_trials, log_trials_by_odds
from modinf_pymc._families._summaries import Weights, average


class Binomial(Family):
    parameters = (Parameter("n", "count"), Parameter("p", "unit"))
    response = COUNTS
    pymc_name = "Binomial"
    predicted = "p"
    discrete = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.binom, {"n": np.asarray(p["n"]).astype(np.int64), "p": p["p"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        if "logit_p" not in p:
            return super().logpdf(y, p)
        log_orders = stats.binom.logpmf(y, p["n"], 0.5) + p["n"] * math.log(2)
        return log_orders + log_trials_by_odds(y, p["n"] - y, p["logit_p"])

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["n"] * p["p"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        n = len(y) if w is None else w.sum()
        return {"p": (n * average(y, w) + 0.5) / (n * average(known["n"] + 0 * y, w) + 1)}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return (y + 0.5) / (known["n"] + 1)

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        return y > known["n"], "at most n"

    def logp(self, y: Array, n: Array, p: Array) -> Array:
        xp = tensor_ops()
        return xp.gammaln(n + 1) - xp.gammaln(y + 1) - xp.gammaln(n - y + 1) + log_trials(y, n - y, p, xp)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        inside = y < p["n"]
        upper, lower = beta_tails(log_odds(p["p"], xp), y + 1, xp.maximum(p["n"] - y, 1.0), xp)
        return xp.where(inside, lower, 0.0), xp.where(inside, upper, -np.inf)


FAMILY = Binomial()
