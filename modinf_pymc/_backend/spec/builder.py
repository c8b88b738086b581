"""Bind a spec's design to its PyMC model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel, Builder
from modinf_pymc._backend.cache import working_on_graphs
from modinf_pymc._backend.problem import Target
from modinf_pymc._backend.spec.formulate import on_user_scale
from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.layout import SpecLayout
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.rows import Rows
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._numerics.quasi_random import even_normals
from modinf_pymc._reference import quadrature
from modinf_pymc._reference.linear import is_linear_model
from modinf_pymc._reference.solution import Solution
from modinf_pymc._reference.solve import solve
from modinf_pymc._spec.prior import Prior


def _with_new_groups(design: Design, values: np.ndarray, rows: Rows, seed: int) -> tuple[Design, np.ndarray]:
    """Give a design with the levels that only `rows` have, and values with their effects drawn from the groups'."""
    old, groupings = design.layout, design.encoder.groupings
    sizes = [max(len(own.levels), rows.get("level", i).max() + 1) for i, own in enumerate(groupings)]
    if sizes == [len(own.levels) for own in groupings]:
        return design, values
    encoder = design.encoder.with_group_counts(sizes)
    new, get, rng = SpecLayout(encoder), old.getter(values), np.random.default_rng(seed)
    wider = np.empty((len(values), len(new.names)))
    shared = [name for name in new.names if name in old.index]
    wider[:, list(new.positions(shared))] = get(shared)
    for before, after, size in zip(old.effects, new.effects, sizes, strict=True):
        known = np.stack([get(names) for names in before.names], axis=1)
        z = even_normals(len(values), known.shape[1] * (size - known.shape[2]), rng)
        fresh = before.covariance_factor(get) @ z.reshape(*known.shape[:2], -1)
        wider[:, np.array([new.positions(names) for names in after.names])] = np.concatenate([known, fresh], axis=2)
    return replace(design, encoder=encoder, layout=new), wider


@dataclass(frozen=True, eq=False)
class SpecBuilder(Builder):
    """Builds the model of a `Model`."""

    design: Design

    def problem(self, bound: BoundModel, target: Target) -> SpecProblem:
        return SpecProblem(bound, self.design, target)

    def user_model(self, *, from_prior: bool = False) -> Any:
        from modinf_pymc._backend.spec.build import build

        design, rows = self.design, self.design.rows
        if rows.weights is not None:
            rows = rows.take(repeated(rows.weights, "a plain PyMC model"))
        return build(design, on_user_scale(design, rows, priors=True, within_data=not from_prior), for_user=True).model

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> FamilyDistribution:
        from modinf_pymc._backend.spec.row_model import row_distribution

        rows = self.design.encoded(table, response=response)
        if not response:
            rows = replace(rows, response={})
        design, values = _with_new_groups(self.design, values, rows, seed)
        return row_distribution(design, values, rows)

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.design.response()

    def latent_table(self, values: np.ndarray) -> pd.DataFrame | None:
        layout = self.design.layout
        names = [name for group in layout.effects for own in group.names for name in own]
        effects = values[:, list(layout.positions(names))]
        return pd.DataFrame({"mean": effects.mean(axis=0), "sd": effects.std(axis=0, ddof=1)}, names) if names else None

    def priors(self) -> dict[str, tuple[str, bool]]:
        priors = self.design.priors
        return {name: (priors[name].text, priors[name].proper) for name in self.design.layout.free}

    def log_priors(self, values: np.ndarray) -> dict[str, np.ndarray]:
        from modinf_pymc._backend.log_priors import log_priors
        from modinf_pymc._backend.spec.build import build

        design = self.design
        graph = build(design, on_user_scale(design, design.rows.take(np.arange(1)), priors=True), for_user=True)
        free, n_latent = graph.model.free_RVs, sum(len(group.names) for group in design.layout.effects)
        with working_on_graphs():
            reported = graph.values.type()
            pairs = dict(zip(free, graph.free_values(reported), strict=True))
            found = log_priors(pairs, free[: len(free) - n_latent], reported, values)
        return {name.removesuffix("_cholesky"): density for name, density in found.items()}

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        from modinf_pymc._backend.spec.prior_draws import draw_from_prior

        return draw_from_prior(self.design, size, rng)

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        from modinf_pymc._backend.spec.prior_draws import log_ordered_mass

        return log_ordered_mass(self.design, rng)

    def closed_form(self, *, prior: bool = False) -> Solution | None:
        return solve(self.design, prior=prior)

    def grid_marginals(self, draws: np.ndarray) -> Mapping[str, Any] | str:
        return quadrature.marginals(self.design, draws)

    @property
    def is_linear_model(self) -> bool:
        return is_linear_model(self.design)

    def truncation(self) -> tuple[np.ndarray, np.ndarray]:
        return self.design.truncation()

    @property
    def has_response(self) -> bool:
        return self.design.rows.y is not None

    @property
    def data_limits(self) -> Mapping[str, tuple[float, float]]:
        return self.design.guesses.limits

    @property
    def parsed_priors(self) -> Mapping[str, Prior]:
        return self.design.priors

    def check_rows(self, table: Table) -> None:
        self.design.encoded(table, response=False)

    def no_point_estimate(self, method: str) -> str | None:
        return None

    def rebind(self, design: Design) -> BoundModel:
        """Give the same kind of bound model for another design."""
        return bind_design(design)

    def training(self, counts: np.ndarray) -> BoundModel:
        return self.rebind(self.design.training(counts))

    def reweighted(self, counts: np.ndarray, source: Table | None) -> BoundModel:
        return self.rebind(self.design.reweighted(counts, source))

    def written_out(self, bound: BoundModel) -> BoundModel:
        return bound if bound.weights is None else self.rebind(self.design.written_out())

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        return self.design.new_table(data, missing)


def bind_design(design: Design) -> BoundModel:
    """Give the bound model of a design."""
    response = design.encoder.response.columns[0]
    return BoundModel(
        model=design.model,
        builder=SpecBuilder(design),
        table=design.table,
        weights=design.weights,
        layout=design.layout,
        discrete=design.plan.family.discrete,
        has_atom=design.plan.family.has_atom,
        response_name=design.encoder.response.name,
        response_column=response,
        predictor_columns=design.plan.predictor_columns,
        labels=design.encoder.labels,
        plan=design.plan,
        learnt=design.encoder.learnt,
        response_form=design.encoder.response,
        design=design,
        notes=design.notes,
    )
