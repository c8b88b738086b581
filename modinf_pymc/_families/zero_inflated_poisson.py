"""A Poisson count with probability psi, and otherwise zero: `poisson` with ``zeros="inflated"``, by one name."""

import math

import numpy as np

from modinf_pymc._families import poisson
from modinf_pymc._families._base import Family, Params
from modinf_pymc._families._ops import Array
from modinf_pymc._families._summaries import Weights, average
from modinf_pymc._families.wrappers.zeros import Zeros


class ZeroInflatedPoisson(Zeros):
    """Its own rough estimates scale its default priors, so those differ slightly from the wrapper's."""

    name = "zero_inflated_poisson"
    mixes = False
    configured = Family.configured  # a wrapper would hand these two on to the Poisson
    encode = Family.encode

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        seen = average(y > 0, w)
        mu = average(y, w) / seen if seen else 0.1
        return {"psi": np.clip(seen / -math.expm1(-mu), 0.05, 0.9), "mu": mu}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        return np.where(y > 0, y, y.mean() + 0.5)


FAMILY = ZeroInflatedPoisson(poisson.FAMILY, "inflated")
