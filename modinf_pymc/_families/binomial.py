"""The number of successes in n trials."""

from typing import Any

import numpy as np
from scipy import special, stats

from modinf_pymc._families._base import COUNTS, HUGE_COUNT, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, beta_tails, log_choose, log_odds, log_trials, log_trials_by_odds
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
        n = np.asarray(p["n"], float)
        if "logit_p" in p:
            trials = log_trials_by_odds(y, n - y, p["logit_p"])
        elif n.max() > HUGE_COUNT / 100:  # SciPy subtracts log factorials
            trials = special.xlogy(y, p["p"]) + special.xlog1py(n - y, -p["p"])
        else:
            return super().logpdf(y, p)
        return np.where((y >= 0) & (y <= n) & (y == np.floor(y)), log_choose(n, y, NUMPY) + trials, -np.inf)

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        return float(np.minimum(y, known["n"] - y).max())

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["n"] * p["p"]

    def support(self, p: Params) -> tuple[Array, Array]:
        return 0.0, p["n"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        n = len(y) if w is None else w.sum()
        return {"p": (n * average(y, w) + 0.5) / (n * average(known["n"] + 0 * y, w) + 1)}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return (y + 0.5) / (known["n"] + 1)

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        return y > known["n"], "at most n"

    def logp(self, y: Array, n: Array, p: Array) -> Array:
        xp = tensor_ops()
        return xp.where(y <= n, log_choose(n, y, xp) + log_trials(y, n - y, p, xp), -np.inf)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        inside = y < p["n"]
        upper, lower = beta_tails(log_odds(p["p"], xp), y + 1, xp.maximum(p["n"] - y, 1.0), xp)
        return xp.where(inside, lower, 0.0), xp.where(inside, upper, -np.inf)


FAMILY = Binomial()
