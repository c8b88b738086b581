"""One of several ordered labels, with P(Y <= j) = F(cut_j - eta). The cuts take the place of an intercept.

F is the logistic, normal or minimum-Gumbel distribution function, under the link logit, probit or cloglog.
The response is held as its label's position, and the cuts run along the last axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._base import Family, FromLogTails, Parameter, Params, Support
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._pymc import custom_distribution
from modinf_pymc._families._special import Tails, hazard_tails, log_between, logistic_tails, normal_tails
from modinf_pymc._families._summaries import Weights, average
from modinf_pymc._families._tails import OPEN_ABOVE, OPEN_BELOW

CUT = Parameter("cut", "ordered")
_TAILS = {
    "logit": logistic_tails,
    "probit": normal_tails,
    "cloglog": lambda z, xp: hazard_tails(xp.minimum(z, 300.0), xp),
}


@dataclass(frozen=True)
class Ordinal(FromLogTails, Family):
    link: str = "logit"
    n_cuts: int = 0  # known with the labels

    parameters = (CUT,)
    regression_parameters = (Parameter("eta", "real", link="latent"), CUT)
    response = Support("a label with an order")
    pymc_name = "Ordinal"
    predicted = "eta"
    links = tuple(_TAILS)
    discrete = True
    mixes = False
    censors = False
    labelled = True
    ordered = True
    label_limits = (2, 200)

    def configured(self, options: Mapping[str, Any]) -> Family:
        return Ordinal(options["link"] or self.links[0])

    def with_labels(self, labels: tuple[str, ...]) -> Family:
        return Ordinal(self.link, len(labels) - 1)

    def _cut_at(self, code: Array, p: Params, xp: Ops) -> Array:
        """Give the cut above a label's position, or 0 where there is none."""
        chosen = xp.where(abs(code[..., None] - np.arange(self.n_cuts)) < 0.5, 1.0, 0.0)
        # A product of matrices has far cheaper derivatives than an index has.
        return np.where(chosen, p["cut"], 0.0).sum(axis=-1) if xp is NUMPY else chosen @ p["cut"][0]

    def _tails_at(self, code: Array, p: Params, xp: Ops) -> Tails:
        inside = _TAILS[self.link](self._cut_at(code, p, xp) - p.get("eta", 0.0), xp)
        lower, upper = (
            xp.where(code < 0, below, xp.where(code >= self.n_cuts, above, own))
            for below, own, above in zip(OPEN_BELOW, inside, OPEN_ABOVE, strict=True)
        )
        return lower, upper

    def distribution(self, p: Params, size: Any = None) -> Array:
        return custom_distribution(self, p, size)

    def log_density(self, y: Array, p: Params) -> Array:
        xp = tensor_ops()
        if self.link != "logit":
            return log_between(self._tails_at(y - 1, p, xp), self._tails_at(y, p, xp), xp)
        # F(b) - F(a) = F(b) F(-a) (1 - exp(a - b)) for the logistic, which is half the work.
        low, high, eta = self._cut_at(y - 1, p, xp), self._cut_at(y, p, xp), p.get("eta", 0.0)
        has_low, has_high = y > 0, y < self.n_cuts
        ends = has_low * xp.softplus(low - eta) + has_high * xp.softplus(eta - high)
        return xp.log1mexp(xp.where(has_low & has_high, low - high, -np.inf)) - ends

    def log_tails(self, y: Array, p: Params) -> Tails:
        return self._tails_at(np.floor(np.asarray(y, float)), p, NUMPY)

    def logpdf(self, y: Array, p: Params) -> Array:
        mass = log_between(self.log_tails(np.asarray(y) - 1, p), self.log_tails(y, p), NUMPY)
        return np.where(np.isnan(mass), -np.inf, mass)

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        latent = p.get("eta", 0.0) + LINKS[self.link].forward(rng.random(size))
        return (latent[..., None] > p["cut"]).sum(axis=-1)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        cuts = LINKS[self.link].forward(np.cumsum(known["shares"])[:-1])
        return {"cut": cuts + average(known.get("eta", 0.0) + 0 * y, w)}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        shares = known["shares"]
        return LINKS[self.link].forward(np.cumsum(shares) - shares / 2)[y.astype(np.intp)]


FAMILY = Ordinal()
