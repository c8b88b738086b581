"""Guesses at a `CustomModel`'s parameters, on the scale of its data.

Nothing says what a parameter means. But most are on the scale of the response (an asymptote), of a predictor (a
midpoint), of its reciprocal (a rate), or of their ratio (a slope), so guesses are drawn from all of these.
"""

import numpy as np
from pytensor.graph.traversal import graph_inputs

from modinf_pymc._backend.custom.graph import CustomGraph

MAX_PREDICTORS = 10


def _predictors(graph: CustomGraph) -> list[np.ndarray]:
    """Give the arrays with a number for each row that the response's distribution reads, as the function made them."""
    n = len(graph.y)
    found: list[np.ndarray] = []
    for variable in graph_inputs(graph.data_terms, blockers=graph.model.free_RVs):
        value = variable.get_value() if hasattr(variable, "get_value") else getattr(variable, "data", None)
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and n in value.shape:
            found.extend(np.moveaxis(value, value.shape.index(n), -1).reshape(-1, n)[:MAX_PREDICTORS].astype(float))
    return [x for x in found if np.isfinite(x).all() and np.ptp(x) > 0][:MAX_PREDICTORS]


def guesses(graph: CustomGraph, initial: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Give `size` rows of values, on the user's scale. Some stay near the `initial` ones, which the priors suggest."""
    y = graph.y.astype(float)
    predictors = _predictors(graph)
    spread = y.std() or 1.0
    magnitudes = [spread, 1.0]
    for x in predictors:
        magnitudes += [x.std(), 1 / x.std(), spread / x.std()]
    shape = (size, len(initial))
    scaled = rng.choice(magnitudes, shape) * rng.lognormal(size=shape)
    kinds = [
        initial + rng.normal(size=shape) * np.where(initial == 0, 1.0, np.abs(initial)),
        rng.choice(y, shape) + spread * rng.normal(0, 0.01, shape),  # a value of the data itself may be a singularity
        rng.choice(np.concatenate(predictors or [y]), shape) * rng.lognormal(0, 1e-6, shape),
        scaled,
        scaled * rng.choice([-1, 1], shape),
    ]
    return np.choose(rng.integers(len(kinds), size=shape), kinds)
