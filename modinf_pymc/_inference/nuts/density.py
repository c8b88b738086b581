"""Hand the density of a PyMC model to nutpie, by a Python callback or by its compiled wrapper.

nutpie takes seconds to compile its wrapper, in every process, and keeps none on disk. A callback needs only the
function in PyTensor's disk cache, but costs some microseconds a gradient and runs on one core. Both evaluate the same
graph from the same starts, so they give the same draws.
"""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import clone_replace, rewrite_graph

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.standardised import PACKED, Standardised


def _value_and_gradient(model: pm.Model, dim: int) -> Callable[..., Any]:
    """Compile a function of the coordinates and the packed inputs. The rewrites are nutpie's, to round as it does."""
    rewrites = ["canonicalize", "stabilize"]
    if not model.check_bounds:
        rewrites.append("local_remove_check_parameter")
    (value,) = model.value_vars
    logp = rewrite_graph(model.logp(), include=rewrites)
    gradient = pt.grad(logp, value)
    z = pt.tensor("z", shape=(dim,), dtype="float64")
    packed = model[PACKED].type("packed")
    outputs = clone_replace([logp, gradient], {value: z, model[PACKED]: packed})
    with model:
        return pm.compile([z, packed], outputs, mode="NUMBA", trust_input=True)


class Density:
    """nutpie's models of one structure. `callback_seconds` is how long its runs by callback have taken."""

    def __init__(self, standardised: Standardised, dim: int) -> None:
        self.standardised = standardised
        self.dim = dim
        self.callback_seconds = 0.0
        self.is_compiled = False
        self._lock = threading.Lock()  # a PyTensor function has one set of buffers

    def compiled(self, data: dict[str, np.ndarray]) -> Any:
        """Give the compiled model with this data."""
        self.is_compiled = True
        with working_on_graphs():
            return self._wrapper.with_data(**data)

    def by_callback(self, data: dict[str, np.ndarray]) -> Any:
        """Give the model with this data that calls back into Python."""
        name = self.standardised.name
        packed = np.array(data[PACKED], dtype=float)
        packed.flags.writeable = False  # as nutpie's is, since numba compiles again for another type of array
        with working_on_graphs():
            logp = partial(self._logp, self._function, packed)
            start = partial(self._start, self._initial_point)
            logp(np.zeros(self.dim))  # numba compiles on the first call, which must see our configuration
            start(0)
        return from_pyfunc(
            self.dim,
            make_logp_fn=lambda: logp,
            make_expand_fn=lambda *_: lambda z: {name: z},
            expanded_dtypes=[np.dtype(float)],
            expanded_shapes=[(self.dim,)],
            expanded_names=[name],
            make_initial_point_fn=start,
        )

    @cached_property
    def _wrapper(self) -> Any:
        return nutpie.compile_pymc_model(self.standardised.model, var_names=[])

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return _value_and_gradient(self.standardised.model, self.dim)

    @cached_property
    def _initial_point(self) -> Callable[..., Any]:
        model = self.standardised.model
        return make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))

    def _start(self, initial_point: Callable[..., Any], seed: int) -> np.ndarray:
        with self._lock:
            return np.array(initial_point(seed)[self.standardised.name], dtype=float)

    def _logp(self, function: Callable[..., Any], packed: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
        """As in nutpie's wrapper, an error or a gradient that is not finite makes the step a divergence."""
        try:
            with self._lock:
                value, gradient = function(z, packed)
        except Exception:
            return np.nan, z
        if not np.isfinite(gradient).all():
            return np.nan, z
        return float(value), gradient
