"""One set of array functions, backed by NumPy or by PyTensor, so that a formula is written once."""

import math
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

type Ops = SimpleNamespace
type Array = Any  # a NumPy array, a float, or a PyTensor variable

_SHARED = (
    "abs exp expm1 log log1p log2 log10 sqrt sin cos tan arctan sinh arcsinh tanh sign maximum minimum clip where "
    "concatenate"
)


NUMPY: Ops = SimpleNamespace(
    **{name: getattr(np, name) for name in _SHARED.split()},
    sigmoid=special.expit,
    softplus=lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    gammaln=special.gammaln,
    gamma=special.gamma,
    erfcx=special.erfcx,
    log_ndtr=special.log_ndtr,
    log1mexp=lambda x: np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    constant=lambda x: x,
    array=np.asarray,
)


@cache
def tensor_ops() -> Ops:
    """Give the PyTensor versions. Each branch of a switch gets safe arguments, so derivatives stay finite."""
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad

    def log_ndtr(z: Array) -> Array:
        low = z < -1
        far, near = pt.where(low, z, -1.0) / math.sqrt(2), pt.where(low, 0.0, z) / math.sqrt(2)
        return pt.where(low, pt.log(pt.erfcx(-far) / 2) - far**2, pt.log1p(-pt.erfc(near) / 2))

    return SimpleNamespace(
        **{name: getattr(pt, name) for name in [*_SHARED.split(), "sigmoid", "softplus", "gammaln", "gamma"]},
        erfcx=pt.erfcx,
        log_ndtr=log_ndtr,
        log1mexp=lambda x: pt.log1mexp(pt.maximum(x, -300.0)),
        constant=disconnected_grad,
        array=lambda x: pt.as_tensor_variable(np.float64(x) if isinstance(x, int | float) else x),
    )
