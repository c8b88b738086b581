"""The number of trials up to and including the first success."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, hazard_tails, log_odds, log_trials, log_trials_by_odds
from modinf_pymc._families._summaries import Weights, average


class Geometric(Family):
    parameters = (Parameter("p", "unit"),)
    response = Support("a whole number from 1 up", 1.0)
    pymc_name = "Geometric"
    predicted = "p"
    discrete = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.geom, {"p": p["p"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        if "logit_p" not in p:
            return super().logpdf(y, p)
        return np.where((y >= 1) & (y == np.floor(y)), log_trials_by_odds(1, y - 1, p["logit_p"]), -np.inf)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return 1 / p["p"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        return {"p": 1 / (average(y, w) + 0.01)}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return 1 / (y + 0.5)

    def logp(self, y: Array, p: Array) -> Array:
        return log_trials(np.float64(1), y - 1, p, tensor_ops())

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return hazard_tails(xp.log(y * xp.softplus(log_odds(p["p"], xp))), xp)


FAMILY = Geometric()
