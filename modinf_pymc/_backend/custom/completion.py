"""Give values to the variables that a fit does not report, so that its rows have a distribution.

A latent variable that counted rows read is put at its mode. One that only the rows in question read is drawn, with all
that depend on it, as the effect of a new group or the future of a random walk. Discrete variables are averaged over,
given all the other rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.joint import JointTerms, joint_terms
from modinf_pymc._backend.graph import WEIGHT, Inputs
from modinf_pymc._backend.latent.general.integral import GraphIntegral
from modinf_pymc._backend.latent.general.quadrature import MAX_BLOCK
from modinf_pymc._data.distribution import chunks
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc.errors import FitError, SpecError

ESTIMATE_DRAWS, UNCERTAIN_DRAWS = 1024, 4096  # of the latent variables: for each value, and for all values together
FEW_STATES = 16  # a posterior draws one state for each of its own draws, where there are more

# Positions of draws; the values of all free variables, as draws by components by values; and the components' log
# weights, by row if they differ.
type Components = tuple[np.ndarray, np.ndarray, np.ndarray]


def places_in(graph: CustomGraph, source: CustomGraph) -> np.ndarray:
    """Find the coordinates of `source` among those of a build with as many or more, each at the start of its axes."""
    own = dict(zip((x.name for x in graph.free), graph.split(np.arange(len(graph.start))), strict=True))
    pairs = zip(source.free, source.coordinate_shapes, strict=True)
    return np.hstack([np.empty(0, int), *(np.ravel(own[x.name][tuple(map(slice, shape))]) for x, shape in pairs)])


@dataclass(frozen=True, eq=False)
class Completion:
    """From values that `source` reports, to those of every free variable of `graph`, for the `rows` of that.

    `kind` is ``estimate``, ``posterior``, ``uncertain`` for values around an estimate, or ``given`` for values that end
    in all that are needed. With `afresh`, latent variables are drawn even if `source` has them.
    """

    source: CustomGraph
    graph: CustomGraph
    rows: np.ndarray
    kind: str
    weights: np.ndarray | None = None
    y: np.ndarray | None = None
    method: str | None = None
    afresh: bool = False

    @cached_property
    def joint(self) -> JointTerms:
        """The terms of `graph`."""
        return joint_terms(self.graph)

    @cached_property
    def data(self) -> Inputs:
        """The data that the latent variables are conditioned on."""
        return self.joint.data(self.weights, self.y)

    @cached_property
    def _places(self) -> np.ndarray:
        return places_in(self.graph, self.source)

    @cached_property
    def unknown(self) -> np.ndarray:
        """Mark the coordinates of `graph` that the values do not give."""
        marks = ~np.isin(np.arange(len(self.graph.start)), self._places)
        return marks | self.graph.marks(self.joint.latent) if self.afresh else marks

    @property
    def is_plain(self) -> bool:
        """Whether the values are all that is needed."""
        return self.kind == "given" or not (self.graph.summed or self.unknown.any())

    @cached_property
    def integral(self) -> GraphIntegral:
        """That over the unknown coordinates."""
        return self.joint.integral(self.unknown, self.data, self.method)

    @cached_property
    def _drawn(self) -> np.ndarray:
        """Mark those of them that are drawn."""
        structure, counted = self.integral.structure, self.data[WEIGHT] > 0
        if self.kind != "estimate" or self.graph.summed or self.graph.joint:
            drawn = np.full(len(structure.block), self.kind != "estimate" or not counted[self.rows].all())
        else:
            reads = structure.reads[: len(counted)]
            unseen = (reads[self.rows].sum(axis=0) > 0) & (reads[counted].sum(axis=0) == 0)
            drawn = np.isin(structure.block, structure.block[unseen])
        if drawn.any() and not counted[self.rows].all() and structure.block_sizes.max() > 1:
            self._require_normal()
        return drawn

    def _require_normal(self) -> None:
        if not self.integral.structure.is_quadratic(self.joint.data(np.zeros(len(self.graph.y)))):
            raise SpecError(
                f"These rows need new values of {[x.name for x in self.joint.latent]}, which are neither normal nor "
                f"independent in {self.graph.spec!r}. Put the rows' latent variables in the model, and use sample."
            )

    def known_coordinates(self, values: np.ndarray) -> np.ndarray:
        """Give coordinates of `graph`, in which the unknown ones mean nothing."""
        u = np.tile(self.graph.start, (len(values), 1))
        u[:, self._places] = self.source.coordinates(values)
        return u

    def coordinates(self, values: np.ndarray, normals: np.ndarray | None = None) -> np.ndarray:
        """Give them all, as values by repeats by coordinates. Without `normals`, none is drawn."""
        known = self.known_coordinates(values)
        u = np.repeat(known[:, None], 1 if normals is None else normals.shape[1], axis=1)
        done = 0
        for modes in self.integral.modes(known[:, ~self.unknown]) if self.unknown.any() else ():
            if not modes.found.any() and len(values) == 1:
                raise FitError(
                    f"The latent variables of {self.graph.spec!r} have no mode here. Where there is no data, they "
                    "need a proper prior."
                )
            part, z = slice(done, done := done + len(modes.u)), modes.z[:, None]
            if normals is not None:
                z = np.where(self._drawn, self.integral.draws(modes, normals[part]), z)
            u[part, :, self.unknown] = np.where(modes.found[:, None, None], z, np.nan)
        return u

    def _normals(self, count: int, seed: int) -> np.ndarray | None:
        """An estimate's are the same for all values, so that its rows' distribution is a smooth function of those."""
        if not self.unknown.any() or not self._drawn.any():
            return None
        size = len(self._drawn)
        if self.kind == "estimate":
            return np.broadcast_to(even_normals(ESTIMATE_DRAWS, size, 0), (count, ESTIMATE_DRAWS, size))
        repeats = max(1, UNCERTAIN_DRAWS // count)
        # The values may come from the same sequence, so they are paired with these at random.
        return np.random.default_rng(seed).permutation(
            even_normals(count * repeats, size, seed).reshape(count, repeats, size)
        )

    def state_terms(self, u: np.ndarray) -> np.ndarray:
        """Give the terms at each row of coordinates and each state of the discrete variables."""
        return self.joint.at_codes(self.data, u, self.joint.summation.states)

    def _with_drawn_states(self, u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.graph.summed:
            return self.graph.values(u)
        summation, parts = self.joint.summation, chunks(len(u), self.joint.cells)
        codes = np.vstack([summation.draw(summation.shares(self.state_terms(u[part])), rng) for part in parts])
        return np.hstack([self.graph.values(u), codes + self.joint.lowest])

    def _with_every_state(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        summation = self.joint.summation
        states, continuous = summation.states + self.joint.lowest, self.graph.values(u)
        values = np.hstack([np.repeat(continuous, len(states), axis=0), np.tile(states, (len(u), 1))])
        return values, summation.log_shares_without(self.state_terms(u), np.arange(len(self.graph.y)))

    def _given(self, values: np.ndarray) -> np.ndarray:
        return values[:, len(self.source.layout.names) :] if self.kind == "given" else values[:, : self.graph.n_values]

    def components(self, values: np.ndarray, seed: int, *, every_state: bool = False) -> Iterator[Components]:
        """Yield the mixture that each row of `values` stands for, a few at a time."""
        if self.is_plain:
            yield from (
                (part, self._given(values[part])[:, None], np.zeros(1))
                for part in chunks(len(values), len(self.graph.y))
            )
            return
        normals, rng = self._normals(len(values), seed), np.random.default_rng(seed)
        repeats = 1 if normals is None else normals.shape[1]
        every_state = bool(self.graph.summed) and (
            every_state or self.kind == "estimate" or len(self.joint.summation.states) <= FEW_STATES
        )
        for part in chunks(len(values), repeats * self.joint.cells):
            u = np.concatenate(self.coordinates(values[part], None if normals is None else normals[part]))
            if every_state:
                found, log_shares = self._with_every_state(u)
                log_shares = log_shares.reshape(len(part), -1, log_shares.shape[-1])
            else:
                found, log_shares = self._with_drawn_states(u, rng), np.zeros(1)
            yield part, found.reshape(len(part), -1, found.shape[-1]), log_shares - math.log(repeats)

    def drawn(self, values: np.ndarray, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give the values of all free variables, jointly, once for each of the `picks` among `values`."""
        if self.is_plain:
            return self._given(values[picks])
        distinct, inverse = np.unique(picks, return_inverse=True)
        turn, normals = 0 * inverse, None
        if self.unknown.any() and self._drawn.any():
            turn = pd.Series(inverse).groupby(inverse).cumcount().to_numpy()
            if len(distinct) * turn.max() > 4 * len(picks):  # a few values take most of the picks
                distinct, inverse, turn = picks, np.arange(len(picks)), 0 * turn
            normals = rng.standard_normal((len(distinct), turn.max() + 1, len(self._drawn)))
        return self._with_drawn_states(self.coordinates(values[distinct], normals)[inverse, turn], rng)

    @cached_property
    def own_effects(self) -> np.ndarray | None:
        """Mark the coordinates of the effects that each row has to itself, if there are such."""
        graph, n = self.graph, len(self.graph.y)
        if graph.summed or graph.joint or not any(graph.initial[x].size % n == 0 for x in graph.free):
            return None
        marks = graph.marks([x for x in self.joint.latent if graph.initial[x].size % n == 0])
        try:
            structure = self.joint.integral(marks, self.data).structure if marks.any() else None
        except SpecError:
            return None
        if structure is None or structure.block_sizes.max() > MAX_BLOCK:
            return None
        rows = structure.block_terms[:n]
        return marks if (rows.sum(axis=0) == 1).all() and (rows.sum(axis=1) == 1).all() else None

    def without_own_effects(self, values: np.ndarray) -> np.ndarray:
        """Give each row's log density with those integrated out, as draws by rows."""
        marks, n = self.own_effects, len(self.graph.y)
        assert marks is not None
        u = self.known_coordinates(values) if (marks >= self.unknown).all() else self.coordinates(values)[:, 0]

        def by_row(weight: float) -> np.ndarray:
            data = {**self.joint.data(None, self.y), WEIGHT: np.full(n, weight)}
            integral = self.joint.integral(marks, data)
            blocks = np.vstack([integral.by_block(modes) for modes in integral.modes(u[:, ~marks])])
            return blocks @ integral.structure.block_terms[:n].T

        # Other data on the same effect, or a potential, leaves a block with a mass that is not 1 without its row.
        return by_row(1.0) - (by_row(0.0) if self.graph.others or self.joint.potentials else 0)
