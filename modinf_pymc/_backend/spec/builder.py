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
from modinf_pymc._backend.spec.new_rows import distribution_of_rows
from modinf_pymc._backend.spec.problem import SpecProblem
from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.matrix import repeated
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._reference import quadrature
from modinf_pymc._reference.linear import is_linear_model
from modinf_pymc._reference.solution import Solution
from modinf_pymc._reference.solve import solve
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import DataError, SpecError


@dataclass(frozen=True, eq=False)
class SpecBuilder(Builder):
    """Builds the model of a `Model`."""

    design: Design

    def problem(self, bound: BoundModel, target: Target) -> SpecProblem:
        return SpecProblem(bound, self.design, target)

    def user_model(self, *, from_prior: bool = False) -> Any:
        from modinf_pymc._backend.spec.build import build

        design, rows = self.design, self.design.rows
        if from_prior and any(prior.joint for prior in design.priors.values()):
            raise SpecError("SMC starts from PyMC's prior draws, which a Wishart prior lacks. Use method='bridge'.")
        if rows.weights is not None:
            rows = rows.take(repeated(rows.weights, "a plain PyMC model"))
        return build(
            design, on_user_scale(design, rows, priors=True, within_data=not from_prior, serial=True), for_user=True
        ).model

    def distribution(self, values: np.ndarray, table: Table | None, response: bool, seed: int) -> FamilyDistribution:
        rows = self.design.encoded(table, response=response)
        if not response:
            rows = replace(rows, response={})
        return distribution_of_rows(self.design, values, rows, seed)

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.design.response()

    def latent_table(self, values: np.ndarray) -> pd.DataFrame | None:
        layout = self.design.layout
        names = layout.latent_names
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
        free, n_latent = graph.model.free_RVs, sum(len(group.names) for group in design.layout.latent)
        with working_on_graphs():
            reported = graph.values.type()
            pairs = dict(zip(free, graph.free_values(reported), strict=True))
            found = log_priors(pairs, free[: len(free) - n_latent], reported, values)
        named = {name.removesuffix("_cholesky"): density for name, density in found.items()}
        return {name: own for name, own in named.items() if not (name in design.priors and design.priors[name].joint)}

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
        return is_linear_model(self.design) and not self.design.plan.sampling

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

    def extended(self, table: Table, *, priors: bool) -> BoundModel:
        return bind_design(self.design.extended(table, priors=priors))

    def written_out(self, bound: BoundModel) -> BoundModel:
        return bound if bound.weights is None else self.rebind(self.design.written_out())

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        table, notes = self.design.new_table(data, missing)
        if between := [note for note in notes if note.code == "between_steps"]:
            raise DataError(str(between[0]))
        return table, notes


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
