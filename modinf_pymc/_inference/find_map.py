"""The one call of `pm.find_MAP`: a search on all the problems of a stack at once."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from modinf_pymc._backend.cache import LOCK
from modinf_pymc._backend.stack import Stack

REACH = 4.0  # natural units; the rest of the way to any boundary is left to Newton's method, which can tell it


@cache
def _operation() -> Any:
    import pytensor.tensor as pt
    from pytensor.graph.op import Op

    class Compiled(Op):
        """A log density that is already compiled, with its gradient, so that `find_MAP` has nothing to compile."""

        def __init__(self, function: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> None:
            self.function = function
            self.itypes, self.otypes = [pt.dvector], [pt.dscalar, pt.dvector]

        def perform(self, node: Any, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
            outputs[0][0], outputs[1][0] = self.function(inputs[0])

        def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
            return [cotangents[0] * outputs[1]]

    return Compiled


def search(stack: Stack, which: np.ndarray, start: np.ndarray, unit: np.ndarray, n_obs: np.ndarray) -> np.ndarray:
    """Improve each row of `start`, on problem `which`. A row that the joint search did not help is left as it was."""
    import pymc as pm
    from pytensor.compile.mode import Mode

    first = stack.value(start, which)
    root = np.broadcast_to(np.sqrt(n_obs)[:, None], start.shape)
    scale = unit / root  # about one standard error

    def objective(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = stack.gradient(start + scale * x.reshape(start.shape), which)
        sound = np.isfinite(value - first) & np.isfinite(gradient).all(axis=1)
        gains = np.where(sound, value - first, np.where(np.isfinite(first), -1e6, 0.0))
        return np.asarray(gains.sum()), np.where(sound[:, None], gradient * scale, 0.0).ravel()

    with LOCK, pm.Model(model=None) as model:
        pm.Potential("objective", _operation()(objective)(pm.Flat("x", shape=start.size))[0])
        found = pm.find_MAP(
            "L-BFGS-B",
            model=model,
            jitter=False,
            random_seed=0,
            progressbar=False,
            return_inferencedata=True,
            compile_kwargs={"mode": Mode("py", "merge")},
            bounds=np.column_stack([-REACH * root.ravel(), REACH * root.ravel()]),
            maxiter=12,
            tol=1e-4,
        )
    point = start + scale * found["posterior"]["x"].values.reshape(start.shape)
    return np.where((stack.value(point, which) > first)[:, None], point, start)
