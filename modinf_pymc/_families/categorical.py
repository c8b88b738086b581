"""One of several labels. The response is held as its label's position, and p runs along the last axis."""

import numpy as np

from modinf_pymc._families._base import Family, Parameter, Params, Support
from modinf_pymc._families._ops import Array, tensor_ops
from modinf_pymc._families._summaries import Weights


class Categorical(Family):
    parameters = (Parameter("p", "simplex"),)
    response = Support("a label")
    pymc_name = "Categorical"
    discrete = True
    mixes = False
    censors = False
    labelled = True

    def logpdf(self, y: Array, p: Params) -> Array:
        return np.log((p["p"] * (np.asarray(y)[..., None] == np.arange(p["p"].shape[-1]))).sum(axis=-1))

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return (rng.random(size)[..., None] > np.cumsum(p["p"], axis=-1)[..., :-1]).sum(axis=-1)

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        return {"p": np.bincount(y.astype(np.intp), w, known["n_labels"]) + 0.5}

    def logp(self, y: Array, p: Array) -> Array:
        # PyMC's form checks and gathers the whole of p again for each row.
        return tensor_ops().log(p[0])[y.astype("int64")]


FAMILY = Categorical()
