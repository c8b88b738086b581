"""Link functions between a parameter and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._families._special import hazard_tails, normal_tails


@dataclass(frozen=True)
class Link:
    """A link. Those onto (0, 1) pass through the log odds, which keeps 1 - p exact."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array, Ops], Array]
    onto: str  # the support that every value of the predictor lands in
    has_units: bool = False  # whether the predictor's scale depends on the data's

    def apply(self, name: str, eta: Array, xp: Ops) -> dict[str, Array]:
        """Give the parameter, and for a probability its log odds too."""
        value = self.inverse(eta, xp)
        return {name: xp.sigmoid(value), f"logit_{name}": value} if self.onto == "unit" else {name: value}


def _log_odds(tails: tuple[Array, Array]) -> Array:
    return tails[0] - tails[1]


def _cloglog_odds(eta: Array, xp: Ops) -> Array:
    # From 300 on, 1 - p is 0 in any precision, and the second derivative would overflow.
    return _log_odds(hazard_tails(xp.minimum(eta, 300.0), xp))


LINKS = {
    "identity": Link(lambda x: x, lambda eta, xp: eta, "real", has_units=True),
    "latent": Link(lambda x: x, lambda eta, xp: eta, "real"),  # the family itself turns it into probabilities
    "log": Link(np.log, lambda eta, xp: xp.exp(eta), "positive"),
    "inverse": Link(lambda x: 1 / x, lambda eta, xp: 1 / eta, "real", has_units=True),
    "sqrt": Link(np.sqrt, lambda eta, xp: xp.sign(eta) * eta**2, "real", has_units=True),
    "logit": Link(special.logit, lambda eta, xp: eta, "unit"),
    "probit": Link(special.ndtri, lambda eta, xp: _log_odds(normal_tails(eta, xp)), "unit"),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), _cloglog_odds, "unit"),
}

# The links that suit a parameter of each support. The first is the default.
SUITABLE = {
    "real": ("identity", "log", "inverse"),
    "positive": ("log", "identity", "inverse", "sqrt"),
    "unit": ("logit", "probit", "cloglog", "log", "identity"),
}
