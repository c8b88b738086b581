"""Frequency weights. No spec asks for this wrapper: fits put it on last, to sum over fewer rows than were seen."""

from dataclasses import dataclass

from modinf_pymc._families._base import REALS, Params
from modinf_pymc._families._ops import Array
from modinf_pymc._families.wrappers._base import Wrapper


@dataclass(frozen=True)
class Weighted(Wrapper):
    """Each row's log-likelihood counts `weight` times."""

    # The rows were checked when they were encoded, and some only stand for others, as a mean does.
    response = REALS
    discrete = False

    def log_density(self, y: Array, p: Params) -> Array:
        own = {name: value for name, value in p.items() if name != "weight"}
        return p["weight"] * self.base.log_density(y, own)
