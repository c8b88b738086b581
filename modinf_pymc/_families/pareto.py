"""A power law from m up: P(Y > y) = (m / y)^alpha. A regression predicts the tail index alpha."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import POSITIVES, Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._special import Tails, hazard_tails
from modinf_pymc._families._summaries import Weights, average


def _log_density(y: Array, alpha: Array, m: Array, xp: Ops) -> Array:
    return xp.where(y >= m, xp.log(alpha) - xp.log(y) - alpha * xp.log(y / m), -np.inf)


def _minimum(y: np.ndarray, known: Params) -> Array:
    """Give m, or a guess just below the lowest value that no weights sway."""
    return known["m"] if "m" in known else y.min() * (y.min() / y.max()) ** 0.01


class Pareto(Family):
    parameters = (Parameter("alpha", "positive"), Parameter("m", "positive"))
    response = POSITIVES
    pymc_name = "Pareto"
    predicted = "alpha"
    mixes = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.pareto, {"b": p["alpha"], "scale": p["m"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        return _log_density(y, p["alpha"], p["m"], NUMPY)

    def mgf(self, t: float, p: Params) -> Array:
        return np.inf + p["m"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        m = _minimum(y, known)
        return {"alpha": 1 / (average(np.log(np.maximum(y / m, 1)), w) or 1.0), "m": float(np.mean(m))}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        excess = np.log(np.maximum(y / _minimum(y, known), 1))
        return 1 / np.where(excess > 0, excess, 0.01 * excess.max() or 1.0)

    def limits(self, y: np.ndarray) -> dict[str, tuple[float, float]]:
        return {"m": (0.0, float(y.min()))}

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {"alpha": math.inf, "m": y}

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        # A row that is open below has no lowest value.
        return np.isfinite(y) & (y < known.get("m", 0.0)), "at least m"

    def logp(self, y: Array, alpha: Array, m: Array) -> Array:
        # PyMC's form takes powers behind switches, and differentiates them in both arguments.
        return _log_density(y, alpha, m, tensor_ops())

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        inside = y > p["m"]
        lower, upper = hazard_tails(xp.log(p["alpha"] * xp.log(xp.where(inside, y / p["m"], 2.0))), xp)
        return xp.where(inside, lower, -np.inf), xp.where(inside, upper, 0.0)


FAMILY = Pareto()
