"""A model with smooths or an autoregression, made for a fit. Its integral finds its pattern from the graph."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.cache import OBJECTIVES, working_on_graphs
from modinf_pymc._backend.graph import WEIGHT
from modinf_pymc._backend.latent.modes import NoModeError
from modinf_pymc._backend.mixed.problem import Latent, MarginalProblem
from modinf_pymc._backend.spec.formulate import state_windows
from modinf_pymc._backend.spec.structure import Formulation
from modinf_pymc._numerics.sparsity import TooDenseError
from modinf_pymc.errors import SpecError

FAINT = 0.2  # of its rough size: a spread that the noise would hide


class ProcessProblem(MarginalProblem):
    """The latent variables are the effects of each Gaussian prior in turn, level by level."""

    @cached_property
    def places(self) -> list[np.ndarray]:
        shapes = [(len(own.names[0]), len(own.names)) for own in self._marginal.joint.layout.latent]
        ends = np.cumsum([0, *(levels * columns for levels, columns in shapes)])
        return [start + np.arange(np.prod(shape)).reshape(shape) for start, shape in zip(ends, shapes, strict=False)]

    def _compile_joint(self, constants: Any) -> Any:
        from modinf_pymc._backend.mixed.process_graph import ProcessGraph

        formulation = Formulation(self.structure, self._joint_rows, constants)
        return ProcessGraph(self.design, self._marginal.joint.layout, formulation, self._terms, self.places)

    def _integral(self, restricted: np.ndarray | None) -> Any:
        from modinf_pymc._backend.latent.general.density import MAX_DENSE, Structure
        from modinf_pymc._backend.latent.general.integral import GraphIntegral
        from modinf_pymc._backend.latent.general.restricted import RestrictedIntegral

        serial = self.design.encoder.learnt.serial
        constants = {**self.constants, **(state_windows(serial) if serial and serial.is_latent else {})}
        self._data = {**self._joint_rows, **constants}
        terms = tuple((term.contribution, term.parameter, term.owner) for term in self._marginal.joint.layout.terms)
        key = (
            self.key,
            terms,
            tuple((key, own.shape) for key, own in self._data.items()),
            tuple(own.shape for own in self.places),
        )
        with working_on_graphs():
            self._graph = OBJECTIVES.get(key, lambda: self._compile_joint(constants))
        rng, functions = np.random.default_rng(0), self._graph.functions
        u = self.starts[0] + 0.1 * self.unit * rng.uniform(-1, 1, (2, self.dim))
        try:
            structure = self._marginal.sparsity or Structure(
                functions, self._data, u, np.outer([0, 0.1], rng.normal(size=functions.size))
            )
        except TooDenseError:
            raise SpecError(f"More than {MAX_DENSE:,} latent effects depend on each other. Use sample.") from None
        integral = GraphIntegral(structure, self._data, self._marginal.method)
        if restricted is None:
            return integral
        names = [name for own, _ in self.whitening.maps for name in own]
        first = names.index(self.whitening.predictors["mu", 0].names[0])
        return RestrictedIntegral(integral, first + np.arange(len(restricted)), self.unit)

    @property
    def n_rows(self) -> int:
        return len(self._joint_rows[WEIGHT])

    def latent_at(self, u: np.ndarray) -> Iterator[Latent]:
        for modes in self.integral.modes(u):
            if not modes.found.all():
                raise NoModeError
            yield Latent(modes.z, modes.precision, self._graph.roots(modes.u, self._data))

    def covariances(self, latent: Latent, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Give the covariances of pairs of latent variables that meet in some term, at one point."""
        first, second = np.broadcast_arrays(first, second)
        slots = self.integral.structure.elimination.slots(first.ravel(), second.ravel())
        return latent.precision.inverse(slots)[0].reshape(first.shape)

    def level_covariances(self, latent: Latent) -> Iterator[np.ndarray]:
        return (self.covariances(latent, own.T[:, None], own.T) for own in self.places)

    def covariance_roots(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not (self.has_free_roots and self._groups):
            return super(MarginalProblem, self).covariance_roots(u)
        places = np.array(self._root_coordinates)
        on_diagonal = [i < len(own.sds) for own in self._groups for i in range(len(own.sds) + len(own.correlations))]
        return places, (FAINT * self.unit[places]) ** 2, np.where(u[places] < 0, -1.0, 1.0) * on_diagonal

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> MarginalProblem:
        is_same = self.n_rows == self.design.rows.n  # sufficient statistics change with the response
        return self._of(self._marginal.joint.with_response(low, high), self.integral.structure if is_same else None)
