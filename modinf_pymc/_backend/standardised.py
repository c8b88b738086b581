"""A problem's PyMC model in coordinates that are centred and scaled on its mode, for NUTS."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs

from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.graph import split
from modinf_pymc._backend.problem import Problem
from modinf_pymc._backend.reparameterise import Reparameterisation
from modinf_pymc._data.rows import Key
from modinf_pymc._families._ops import Array

PACKED = "packed inputs"
TILT = 1e-100  # nutpie aborts where a slope is exactly 0, as it can be in an improper posterior


class Standardised:
    """The leading coordinates are centre + scale @ z, and latent ones centre + z. `name` is that of z in `model`.

    nutpie takes about a second to compile each `pm.Data`, so all the inputs share one vector.
    """

    def __init__(self, problem: Problem, centre: np.ndarray, scale: np.ndarray) -> None:
        source = problem.build()
        used = set(graph_inputs([*source.model.basic_RVs, *source.model.potentials]))
        self._rows = [key for key in problem.rows if source.data.get(key) in used]
        self._constants = [key for key in problem.constants if key in source.data and key.kind != "inverse"]
        self.name = f"{problem.bound.response_name} coordinates".replace("/", " ")
        with working_on_graphs(), pm.Model(model=None, check_bounds=source.model.check_bounds) as self.model:
            packed = pm.Data(PACKED, self.data(problem, centre, scale)[PACKED])
            middle, spread, inputs = self._unpacked(packed, problem, len(scale))
            z, m = pm.Flat(self.name, shape=problem.dim), len(scale)
            u = middle + (pt.concatenate([spread @ z[:m], z[m:]]) if m < problem.dim else spread @ z)
            data = {
                source.data[key]: source.data[key].type.filter_variable(x.astype(source.data[key].dtype))
                for key, x in inputs.items()
            }
            shapes = [variable.type.shape for variable in source.model.value_vars]
            moved = Reparameterisation(source.model, split(u, shapes), data)
            moved.add_priors([*source.model.free_RVs, *source.model.potentials], jacobian=True)
            moved.add_observed()
            pm.Potential(f"{self.name} tilt", TILT * z.sum())

    def _unpacked(self, packed: Array, problem: Problem, m: int) -> tuple[Array, Array, dict[Key, Array]]:
        shapes = [(problem.dim,), (m, m), *(problem.constants[key].shape for key in self._constants)]
        centre, scale, *constants = split(packed, shapes)
        inputs = dict(zip(self._constants, constants, strict=True))
        start = sum(int(np.prod(shape)) for shape in shapes)
        widths = [problem.rows[key][0].size for key in self._rows]
        n = (packed.shape[0] - start) // max(sum(widths), 1)
        for key, width in zip(self._rows, widths, strict=True):
            flat = packed[start : (start := start + n * width)]
            inputs[key] = flat if problem.rows[key].ndim == 1 else flat.reshape((n, width))
        return centre, scale, inputs

    def data(self, problem: Problem, centre: np.ndarray, scale: np.ndarray) -> dict[str, np.ndarray]:
        """Give the values of the model's `pm.Data`, for any problem with the same key."""
        arrays = [centre, scale, *(problem.inputs[key] for key in [*self._constants, *self._rows])]
        return {PACKED: np.concatenate([array.ravel() for array in arrays])}
