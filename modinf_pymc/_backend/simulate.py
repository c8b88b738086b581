"""Predictive draws, from `pm.sample_posterior_predictive`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.compiled.interpreter import interpreted_mode


def predictive_draws(
    model: Any, name: str, free: Sequence[np.ndarray], size: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw an observed variable `size` times. `free` holds as many values of each free variable."""
    # A variable that the trace lacked would be drawn from its prior, in silence, so the two lists must match.
    pairs = zip(model.free_RVs, free, strict=True)
    trace = xr.Dataset(
        {x.name: (("chain", "draw", *(f"{x.name}_dim_{i}" for i in range(x.ndim))), value[None]) for x, value in pairs},
        coords={"chain": [0], "draw": np.arange(size)},
    )
    with working_on_graphs():
        if not free:  # there is no trace to go through
            return np.reshape(pm.draw(model[name], size, rng, mode=interpreted_mode()), (size, -1))
        drawn = pm.sample_posterior_predictive(
            trace,
            model=model,
            var_names=[name],
            random_seed=rng,
            progressbar=False,
            return_inferencedata=False,
            compile_kwargs={"mode": interpreted_mode()},
        )
    return drawn[name][0]
