"""The log density of each of a PyMC model's priors, at given draws."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.compiled.batched import BatchedFunction
from modinf_pymc._backend.compiled.rewrites import as_tensor, stabilised
from modinf_pymc._families._ops import Array


def log_priors(
    free: dict[Array, Array], wanted: Sequence[Array], reported: Array, draws: np.ndarray
) -> dict[str, np.ndarray]:
    """`free` gives each free variable's value as a function of `reported`, a vector like each row of `draws`."""
    if not wanted:
        return {}
    values = {x: x.type.filter_variable(value.astype(x.dtype)) for x, value in free.items()}
    terms = [as_tensor(pm.logp(x, values[x], warn_rvs=False)).sum() for x in wanted]
    terms = stabilised(graph_replace(terms, values, strict=False), check_bounds=True)
    found = BatchedFunction(terms, [reported], {}).at([draws], {}, len(draws))
    return {x.name: density for x, density in zip(wanted, found, strict=True)}
