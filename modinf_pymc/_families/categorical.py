"""One of several labels. The response is held as its label's position, and p runs along the last axis.

With predictors it is the multinomial logit: each label but the first has its log odds against the first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import NUMPY, Array, Ops, tensor_ops
from modinf_pymc._families._summaries import Weights
from modinf_pymc._numerics.mixtures import log_sum


class Categorical(Family):
    parameters: tuple[Parameter, ...] = (Parameter("p", "simplex"),)
    response = Support("a label")
    pymc_name = "Categorical"
    discrete = True
    mixes = False
    censors = False
    labelled = True

    def configured(self, options: Mapping[str, Any]) -> Family:
        return Multinomial() if options["regression"] else self

    def logpdf(self, y: Array, p: Params) -> Array:
        return np.log((p["p"] * (np.asarray(y)[..., None] == np.arange(p["p"].shape[-1]))).sum(axis=-1))

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return (rng.random(size)[..., None] > np.cumsum(p["p"], axis=-1)[..., :-1]).sum(axis=-1)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        return {"p": np.bincount(y.astype(np.intp), w, known["n_labels"]) + 0.5}

    def logp(self, y: Array, p: Array) -> Array:
        # PyMC's form checks and gathers the whole of p again for each row.
        return tensor_ops().log(p[0])[y.astype("int64")]


@dataclass(frozen=True)
class Multinomial(Categorical):
    parameters: tuple[Parameter, ...] = (Parameter("eta", "real", link="latent"),)  # one a label, once those are known

    pymc_name = "Softmax"
    predicted = "eta"
    label_limits = (2, 50)

    def with_labels(self, labels: tuple[str, ...]) -> Family:
        others = enumerate(labels[1:])
        return Multinomial(tuple(Parameter(f"eta[{label}]", "real", link="latent", entry=i) for i, label in others))

    def _log_mass(self, y: Array, p: Params, xp: Ops) -> Array:
        odds = [xp.array(0.0), *(p[item.name] for item in self.parameters)]
        own = sum(xp.where(abs(y - code) < 0.5, eta, 0.0) for code, eta in enumerate(odds))
        return own - log_sum(odds, xp)

    def log_density(self, y: Array, p: Params) -> Array:
        return self._log_mass(y, p, tensor_ops())

    def logpdf(self, y: Array, p: Params) -> Array:
        return self._log_mass(y, p, NUMPY)

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        odds = [0.0, *(p[item.name] for item in self.parameters)]
        return np.argmax([eta + rng.gumbel(size=size) for eta in odds], axis=0)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        return {}

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        """Take a step of Newton's method from the model without predictors, and shorten it for rare labels."""
        shares = known["shares"]
        steps = ((y[:, None] == np.arange(len(shares))) - shares) / np.maximum(shares, 0.5 / len(shares))
        return np.log(shares[1:] / shares[0]) + steps[:, 1:] - steps[:, :1]


FAMILY = Categorical()
