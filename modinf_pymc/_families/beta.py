"""A proportion with shapes alpha and beta. A regression predicts its mean, with precision nu = alpha + beta."""

from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, beta_tails
from modinf_pymc._families._summaries import Weights, average, deviation


class Beta(Family):
    parameters = (Parameter("alpha", "positive", "shape"), Parameter("beta", "positive", "shape"))
    response = Support("a number strictly between 0 and 1", 0.0, 1.0, closed=False)
    pymc_name = "Beta"
    predicted = "mean"
    regression_parameters = (Parameter("mean", "unit"), Parameter("nu", "positive", "shape"))

    def native(self, p: Params) -> Params:
        return {"alpha": p["mean"] * p["nu"], "beta": (1 - p["mean"]) * p["nu"]} if "mean" in p else p

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.beta, {"a": p["alpha"], "b": p["beta"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return p["alpha"] / (p["alpha"] + p["beta"])

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        mean = average(y, w)
        nu = max(mean * (1 - mean) / deviation(y, w, known.get("mean", mean)) ** 2 - 1, 0.1)
        return {"alpha": mean * nu, "beta": (1 - mean) * nu, "mean": mean, "nu": nu}

    def logp(self, y: Array, alpha: Array, beta: Array) -> Array:
        # PyMC's form switches at a shape of exactly 1, where its derivative is then wrong.
        xp = tensor_ops()
        log_beta_function = xp.gammaln(alpha) + xp.gammaln(beta) - xp.gammaln(alpha + beta)
        return (alpha - 1) * xp.log(y) + (beta - 1) * xp.log1p(-y) - log_beta_function

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return beta_tails(xp.log(y) - xp.log1p(-y), p["alpha"], p["beta"], xp)


FAMILY = Beta()
