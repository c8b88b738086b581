"""One trial, which succeeds with probability p."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import log_trials
from modinf_pymc._families._summaries import Weights, average


class Bernoulli(Family):
    parameters = (Parameter("p", "unit"),)
    response = Support("0 or 1", 0.0, 1.0)
    pymc_name = "Bernoulli"
    predicted = "p"
    discrete = True
    mixes = False
    censors = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.bernoulli, {"p": p["p"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        if "logit_p" not in p:
            return super().logpdf(y, p)
        return np.where((y == 0) | (y == 1), -np.logaddexp(0, (1 - 2 * y) * p["logit_p"]), -np.inf)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["p"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        n = len(y) if w is None else w.sum()
        return {"p": (n * average(y, w) + 0.5) / (n + 1)}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return (y + 0.5) / 2

    def logp(self, y: Array, p: Array) -> Array:
        return log_trials(y, 1 - y, p, tensor_ops())

    def log_density(self, y: Array, p: Params) -> Array:
        if "logit_p" not in p:
            return super().log_density(y, p)
        return -tensor_ops().softplus((1 - 2 * y) * p["logit_p"])


FAMILY = Bernoulli()
