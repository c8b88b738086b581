"""Write a PyMC model in other coordinates. Its observed variable stays, and its priors become one potential."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from modinf_pymc._backend.compiled.rewrites import as_tensor, with_stable_complements
from modinf_pymc._families._ops import Array


class Reparameterisation:
    """Sets the value variables of `source` to `coordinates`, and any of its `pm.Data` to `data`.

    Its methods add to the model whose context is open.
    """

    def __init__(self, source: Any, coordinates: Sequence[Array], data: Mapping[Array, Array] | None = None) -> None:
        self._source, self._data = source, dict(data or {})
        pairs = zip(source.value_vars, coordinates, strict=True)
        self._coordinates = {old: old.type.filter_variable(new.astype(old.dtype)) for old, new in pairs}

    def of_coordinates(self, graphs: Sequence[Array]) -> list[Array]:
        """Rewrite graphs of the source's value variables."""
        return graph_replace(list(graphs), self._coordinates | self._data, strict=False) if graphs else []

    def of_variables(self, graphs: Sequence[Array]) -> list[Array]:
        """Rewrite graphs of the source's free variables."""
        return self.of_coordinates(self._source.replace_rvs_by_values(graphs))

    def add_priors(self, *, jacobian: bool) -> None:
        """Add the source's priors and potentials."""
        source = self._source
        if variables := [*source.free_RVs, *source.potentials]:
            terms = source.logp(variables, jacobian=jacobian, sum=False)
            (total,) = self.of_coordinates([pt.add(*(as_tensor(term).sum() for term in terms), np.float64(0))])
            pm.Potential("log prior", with_stable_complements(total))

    def observed(self) -> Array:
        """Give the source's observed variable, as a function of the new coordinates."""
        source = self._source
        parameters = dict(zip(source.free_RVs, self.of_variables(source.free_RVs), strict=True))
        return with_stable_complements(graph_replace(source.observed_RVs[0], parameters | self._data, strict=False))

    def add_observed(self) -> None:
        """Add that variable, with the source's values."""
        (old,) = self._source.observed_RVs
        (y,) = self.of_coordinates([self._source.rvs_to_values[old]])
        pm.modelcontext(None).register_rv(self.observed(), old.name, observed=y)
