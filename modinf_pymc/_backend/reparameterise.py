"""Write a PyMC model in other coordinates. Its observed variables stay, and its priors become one potential."""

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

    def log_density(self, variables: Sequence[Array], *, jacobian: bool) -> list[Array]:
        """Give the terms of some of the source's variables and potentials."""
        terms = self._source.logp(list(variables), jacobian=jacobian, sum=False) if variables else []
        return [with_stable_complements(term) for term in self.of_coordinates(list(map(as_tensor, terms)))]

    def add_priors(self, variables: Sequence[Array], *, jacobian: bool) -> None:
        """Add those terms, as one potential."""
        if terms := self.log_density(variables, jacobian=jacobian):
            pm.Potential("log prior", total_of(terms))

    def add_observed(self) -> None:
        """Add the source's observed variables, as functions of the new coordinates."""
        source = self._source
        parameters = dict(zip(source.free_RVs, self.of_variables(source.free_RVs), strict=True))
        for old in source.observed_RVs:
            new = with_stable_complements(graph_replace(old, parameters | self._data, strict=False))
            (y,) = self.of_coordinates([source.rvs_to_values[old]])
            pm.modelcontext(None).register_rv(new, old.name, observed=y)


def total_of(terms: Sequence[Array]) -> Array:
    """Add up arrays of terms."""
    return pt.add(*(as_tensor(term).sum() for term in terms), np.float64(0))
