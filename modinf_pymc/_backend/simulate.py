"""Posterior predictive draws of a family, from `pm.sample_posterior_predictive`."""

from typing import Any

import numpy as np

from modinf_pymc._backend.cache import LOCK, without_compiler
from modinf_pymc._families import Params


def forward_draws(model: Any, values: dict[str, np.ndarray], name: str, rng: np.random.Generator) -> np.ndarray:
    """Draw the variable `name` once for each of the `values` of the free variables, along their first axis."""
    import pymc as pm
    import xarray as xr
    from pytensor.compile.mode import Mode

    # A variable that the draws lacked would be drawn from its prior, in silence.
    assert {variable.name for variable in model.free_RVs} <= values.keys()
    size = len(next(iter(values.values()), [0]))
    trace = xr.Dataset(
        {
            key: (("chain", "draw", *(f"{key}_dim_{i}" for i in range(value.ndim - 1))), value[None])
            for key, value in values.items()
        },
        coords={"chain": [0], "draw": np.arange(size)},
    )
    with without_compiler():
        drawn = pm.sample_posterior_predictive(
            trace,
            model=model,
            var_names=[name],
            random_seed=rng,
            progressbar=False,
            return_inferencedata=False,
            compile_kwargs={"mode": Mode("py", "fast_compile")},
        )
    return drawn[name][0]


def simulate(family: Any, params: Params, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw an array of draws by rows. The whole posterior goes in as one point, so PyMC does not loop over it."""
    import pymc as pm

    given = {item.name: np.asarray(params[item.name], dtype=float) for item in family.parameters}
    with LOCK, pm.Model(model=None) as model:
        arguments = {key: pm.Flat(key, shape=value.shape) for key, value in given.items()}
        family.pymc_variable(
            "y", arguments, shape=shape, observed=np.broadcast_to(np.int8(0) if family.discrete else 0.0, shape)
        )
    return forward_draws(model, {key: value[None] for key, value in given.items()}, "y", rng)[0]
