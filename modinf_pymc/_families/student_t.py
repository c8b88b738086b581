"""Student's t with nu degrees of freedom, location mu and scale sigma. It is normal where nu is infinite."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, log_gamma_ratio, student_tails
from modinf_pymc._families._summaries import Weights, deviation, median


class StudentT(Family):
    parameters = (
        Parameter("nu", "positive", "tail"),
        Parameter("mu", "real", "location"),
        Parameter("sigma", "positive", "scale"),
    )
    pymc_name = "StudentT"
    predicted = "mu"
    shifts = True

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.t, {"df": p["nu"], "loc": p["mu"], "scale": p["sigma"]}

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return xp.where(p["nu"] > 1, p["mu"], np.nan)

    def mgf(self, t: float, p: Params) -> Array:
        return np.where(np.isinf(p["nu"]), np.exp(t * p["mu"] + (t * p["sigma"]) ** 2 / 2), np.inf)

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return p["mu"] + p["sigma"] * rng.standard_t(np.minimum(p["nu"], 1e30), size)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        middle = median(y, w)
        centre = known.get("mu", middle)
        return {"nu": 5.0, "mu": middle, "sigma": 1.4 * median(np.abs(y - centre), w) or deviation(y, w, centre)}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        return {"nu": "Gamma(2, 0.1)"}

    def logp(self, y: Array, nu: Array, mu: Array, sigma: Array) -> Array:
        # The usual form loses its digits as nu grows, just where a fit must find the normal limit.
        xp = tensor_ops()
        kernel = (nu + 1) / 2 * xp.log1p(((y - mu) / sigma) ** 2 / nu)
        return log_gamma_ratio(nu / 2, 0.5, xp) - xp.log(sigma) - 0.5 * math.log(2 * math.pi) - kernel

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        return student_tails((y - p["mu"]) / p["sigma"], p["nu"], xp)


FAMILY = StudentT()
