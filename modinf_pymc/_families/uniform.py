"""A value spread evenly from lower to upper."""

import math
from typing import Any

import numpy as np
from scipy import stats

from modinf_pymc._families._base import Family, Parameter, Params
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._summaries import Weights, average, deviation


class Uniform(Family):
    parameters = (Parameter("lower", "real"), Parameter("upper", "real"))
    pymc_name = "Uniform"
    mixes = False
    censors = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        return stats.uniform, {"loc": p["lower"], "scale": p["upper"] - p["lower"]}

    def logpdf(self, y: Array, p: Params) -> Array:
        # SciPy standardises first, and rounding can then put an end point outside.
        return np.where((y >= p["lower"]) & (y <= p["upper"]), -np.log(p["upper"] - p["lower"]), -np.inf)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        return (p["lower"] + p["upper"]) / 2

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        margin = deviation(y, w, average(y, w)) / len(y)
        return {"lower": y.min() - margin, "upper": y.max() + margin}

    def limits(self, y: np.ndarray) -> dict[str, tuple[float, float]]:
        return {"lower": (-math.inf, float(y.min())), "upper": (float(y.max()), math.inf)}

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        return {"lower": y, "upper": y}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        middle = float(y.min() + y.max()) / 2
        spread = 2.5 * (float(np.ptp(y)) or abs(middle) or 1.0)
        return {
            "lower": f"TruncatedNormal({middle!r}, {spread!r}, upper={middle!r})",
            "upper": f"TruncatedNormal({middle!r}, {spread!r}, lower={middle!r})",
        }

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        return (y < known.get("lower", -np.inf)) | (y > known.get("upper", np.inf)), "between lower and upper"


FAMILY = Uniform()
