"""A model with its group effects integrated out, made for a fit."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.cache import OBJECTIVES, working_on_graphs
from modinf_pymc._backend.graph import WEIGHT, Inputs, ModelGraph
from modinf_pymc._backend.latent.integral import Integral
from modinf_pymc._backend.latent.modes import Joint
from modinf_pymc._backend.latent.sparse import Pattern
from modinf_pymc._backend.mixed.designs import conditional_design, is_linear_mixed, latent_sets, resampled
from modinf_pymc._backend.mixed.starts import process_roots, rough_roots
from modinf_pymc._backend.problem import Target
from modinf_pymc._backend.spec import structure as parts
from modinf_pymc._backend.spec.problem import SpecProblem, reaches
from modinf_pymc._backend.spec.starts import moved_inside
from modinf_pymc._backend.spec.sufficient import every_row
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Key
from modinf_pymc._terms.groups import GroupTerm
from modinf_pymc.errors import SpecError

TELLING = 3  # about how many of a smooth's coefficients tell of its sd
FARTHEST = 30.0  # rough spreads; a binary response is then all but decided by its group


@dataclass(frozen=True)
class Marginal:
    """A design with its effects, the `method` that integrates those out, and a way to `bind` another such design."""

    joint: Design
    method: str
    restricted: bool  # whether the coefficients are integrated out too, for REML
    bind: Callable[[Design], BoundModel]
    sparsity: Any = None  # that of the same rows, where it has been found from the graph already


class Latent(NamedTuple):
    """The standardised effects' `modes` and factored `precision` at some points, and each prior's root there."""

    modes: np.ndarray
    precision: Any
    roots: list[np.ndarray]


class MarginalProblem(SpecProblem):
    """The coordinates are the coefficients, the family's other parameters, and the group terms' covariances.

    Its own model has no rows and no effects, and gives the priors and any penalty. `integral` gives the likelihood,
    from the joint model, which has the same coordinates.
    """

    def __init__(
        self,
        bound: BoundModel,
        target: Target,
        marginal: Marginal,
        curvatures: Mapping[str, np.ndarray] | None = None,
        *,
        far_boundaries: bool = False,
    ) -> None:
        assert bound.design is not None
        if callable(target.penalty):
            raise SpecError("With latent effects, the penalty must be a number. For any other, give priors to fit_map.")
        super().__init__(bound, conditional_design(bound.design, priors=target.kind != "ml"), target, curvatures)
        self._marginal, self._groups = marginal, bound.layout.latent
        self.rough_roots = rough_roots(self.design, self.whitening, self.pattern) if bound.layout.effects else []
        self.rough_roots += process_roots(self.design, self.whitening, bound.layout.processes)

        self._joint_rows, self.has_link_bounds = self.rows, False
        self.rows = {key: array[:0] for key, array in self.rows.items() if key.kind not in GroupTerm.inputs}
        any_fixed = any(name in bound.layout.fixed for group in self._groups for name in group.sds)
        self.has_free_roots = target.kind == "ml" and not (any_fixed or far_boundaries)
        self._term_constants = self._free_the_roots() if self.has_free_roots else self._fixed_sds()
        self.constants = {**self.constants, **self._term_constants}
        self.integral = self._integral(self._restricted_columns() if marginal.restricted else None)

    @cached_property
    def pattern(self) -> Pattern:
        """Which group effects act on which rows."""
        return Pattern(latent_sets(self._marginal.joint))

    @property
    def places(self) -> list[np.ndarray]:
        """Those of each Gaussian prior's effects among the latent variables, as levels by columns."""
        return self.pattern.places

    def _integral(self, restricted: np.ndarray | None) -> Any:
        rows = every_row(self.design, self.whitening) | {WEIGHT: self.design.rows.counts}
        other_rows = {key: array for key, array in rows.items() if key.kind not in GroupTerm.inputs}
        joint = Joint(self._density(rows), other_rows, self.constants, self.pattern)
        return Integral(joint, self._marginal.method, restricted)

    def latent_at(self, u: np.ndarray) -> Iterator[Latent]:
        """Find the latent variables given the data, for a few points at a time, or raise `NoModeError`."""
        for modes in map(self.integral.modes, self.integral.passes(u)):
            yield Latent(modes.at.latent, modes.precision, modes.roots)

    def level_covariances(self, latent: Latent) -> Iterator[np.ndarray]:
        """Yield each prior's covariances of those variables at one point, as columns by columns by levels."""
        covariances = latent.precision.row_covariances()[0]
        for levels, columns in zip(self.pattern.levels, self.pattern.columns, strict=True):
            yield covariances[columns, columns][..., np.unique(levels, return_index=True)[1]]

    def _free_the_roots(self) -> dict[Key, np.ndarray]:
        """Let the covariances' coordinates be entries of whitened roots, with a curvature of about 1 a row."""
        constants: dict[Key, np.ndarray] = {}
        units: dict[int, float] = {}
        for i, (group, rough, places) in enumerate(zip(self._groups, self.rough_roots, self.places, strict=True)):
            unit = math.sqrt(2 * (TELLING if group.kind == "smooth" else len(places)) / self.bound.n_obs)
            constants |= {Key("effect basis", i): rough / unit, Key("effect inverse", i): np.linalg.inv(rough) * unit}
            units |= dict.fromkeys(self.design.layout.positions([*group.sds, *group.correlations]), unit)
        blocks, self._root_coordinates = list(self.structure.blocks), list[int]()
        for i, (block, end) in enumerate(zip(blocks, np.cumsum([len(reaches(own)) for own in blocks]), strict=True)):
            if isinstance(block, parts.Number) and block.position in units:
                blocks[i], self.unit[end - 1] = replace(block, transform="default"), units[block.position]
                self._root_coordinates.append(end - 1)
        self.reach[self._root_coordinates] = math.inf if is_linear_mixed(self.design.plan) else FARTHEST
        self.structure = self.structure._replace(blocks=tuple(blocks))
        return constants

    def _fixed_sds(self) -> dict[Key, np.ndarray]:
        fixed = self.design.layout.fixed
        sds = [[fixed.get(name, 0.0) for name in group.sds] for group in self._groups]
        return {Key("fixed sds", i): np.array(own) for i, own in enumerate(sds)}

    def _restricted_columns(self) -> np.ndarray | None:
        """Give the columns whose coefficients REML integrates out, and allow for their whitening."""
        predictor = self.whitening.predictors["mu", 0]
        if predictor.lost:
            raise SpecError(
                f"The columns of {', '.join(predictor.collinear)} are collinear, so the restricted likelihood does not "
                "exist. Drop a term."
            )
        if not predictor.names:
            return None
        self.constant += float(np.linalg.slogdet(predictor.basis)[1])
        return predictor.matrix.T

    @cached_property
    def _terms(self) -> tuple[Any, ...]:
        from modinf_pymc._backend.mixed.covariance import FreeRoot, PartialCorrelations

        layout, kind = self.design.layout, FreeRoot if self.has_free_roots else PartialCorrelations
        sds = [tuple(layout.index[name] if name in layout.free else None for name in own.sds) for own in self._groups]
        return tuple(kind(i, sds[i], layout.positions(own.correlations)) for i, own in enumerate(self._groups))

    @cached_property
    def key(self) -> Any:
        return super().key, self._terms, tuple(group.parameter for group in self._groups)

    @property
    def n_rows(self) -> int:
        return self.design.rows.n

    def build(self) -> ModelGraph:
        from modinf_pymc._backend.mixed.graph import with_covariances

        return with_covariances(super().build(), self._terms, self._term_constants)

    def _density(self, rows: Inputs) -> Any:
        from modinf_pymc._backend.latent.density import JointDensity
        from modinf_pymc._backend.mixed.graph import joint_model

        def compile_density() -> JointDensity:
            formulation = parts.Formulation(self.structure, rows, self.constants)
            return JointDensity(joint_model(self.design, formulation, self._terms, self.pattern))

        with working_on_graphs():
            return OBJECTIVES.get((self.key, "joint"), compile_density)

    @cached_property
    def start_values(self) -> np.ndarray:
        values, layout = super().start_values, self.design.layout
        for group, root in zip(self._groups, self.rough_roots, strict=True):
            sds = np.linalg.norm(root, axis=1)
            correlations = (root @ root.T / sds / sds[:, None])[np.triu_indices(len(sds), 1)]
            values[:, list(layout.positions(group.correlations))] = correlations[: len(group.correlations)]
            for name, sd in zip(group.sds, sds, strict=True):
                if name in layout.free:
                    values[:, layout.index[name]] = moved_inside(sd, *self._bounds(name, values))
        return values

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = super().supports(u)
        low[[self.design.layout.index[name] for group in self._groups for name in group.correlations]] = -1
        return low, high

    def with_far_boundaries(self) -> "MarginalProblem":
        return type(self)(self.bound, self.target, self._marginal, self._curvatures, far_boundaries=True)

    def covariance_roots(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not self.has_free_roots:
            return super().covariance_roots(u)
        pattern, weights = self.pattern, np.abs(self.integral.modes(u[None]).at.weights[0])
        baselines, on_diagonal = [], []
        for i, group in enumerate(self._groups):
            k, loadings = pattern.acts_on[pattern.columns[i].start], self.constants[Key("effect basis", i)].T
            noise = len(pattern.places[i]) / ((loadings @ pattern.matrices[i]) ** 2 @ weights[k, k])
            baselines += [*noise, *noise[np.triu_indices(len(noise), 1)[1]][: len(group.correlations)]]
            on_diagonal += [True] * len(group.sds) + [False] * len(group.correlations)
        places = np.array(self._root_coordinates)
        return places, np.array(baselines), np.where(u[places] < 0, -1.0, 1.0) * on_diagonal

    def by_laplace(self) -> "MarginalProblem":
        """Give the same problem in the same coordinates, with the cheapest integral."""
        if self.integral.method in ("exact", "laplace"):
            return self
        return self._in_same_roots(replace(self._marginal, method="laplace"), self._curvatures)

    def whitened_at(self, values: np.ndarray) -> "MarginalProblem":
        return self._in_same_roots(self._marginal, self.curvatures_at(values))

    def _in_same_roots(self, marginal: Marginal, curvatures: Mapping[str, np.ndarray] | None) -> "MarginalProblem":
        return type(self)(self.bound, self.target, marginal, curvatures, far_boundaries=not self.has_free_roots)

    def _of(self, joint: Design, sparsity: Any = None) -> "MarginalProblem":
        """Give the problem of other rows, under the same priors."""
        if self.target.kind != "ml":
            joint = replace(joint, inherited=self._marginal.joint.priors)
        return type(self)(
            self._marginal.bind(joint), self.target, replace(self._marginal, joint=joint, sparsity=sparsity)
        )

    def on_rows(self, index: np.ndarray) -> "MarginalProblem":
        joint = self._marginal.joint
        return self._of(replace(joint, table=joint.table.take(index), rows=joint.rows.take(index)))

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "MarginalProblem":
        return self._of(self._marginal.joint.with_response(low, high))

    def on_clusters(self, clusters: np.ndarray, picks: np.ndarray) -> "MarginalProblem":
        """Give the problem of the picked clusters of rows, each of which holds whole groups."""
        return self._of(resampled(self._marginal.joint, clusters, picks))

    def on_every_row(self) -> "MarginalProblem":
        raise SpecError("The rows of a group are not independent, so they cannot be resampled one by one.")
