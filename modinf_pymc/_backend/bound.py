"""A model with its training rows. A `Model` and a `CustomModel` differ only in their `Builder`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._data.design import Design
from modinf_pymc._data.distinct import distinct_rows
from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._data.layout import Layout, Variable
from modinf_pymc._data.learnt import Learnt
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics
from modinf_pymc._families import Family
from modinf_pymc._reference.solution import Solution
from modinf_pymc._spec.formula import Response
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.plan import WITHOUT_FORMULAS, Plan
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import SpecError

NOTHING_LEARNT, PLAIN_RESPONSE = Learnt((), None), Response(())


class Builder(ABC):
    """Makes the PyMC model of some rows. The methods of `BoundModel` with the same names describe most of these."""

    integration: str | None = None  # how continuous latent variables are integrated out, where they are
    method: str | None = None  # the way that the user or a saved file asks for, in the place of the one that suits

    @abstractmethod
    def problem(self, bound: "BoundModel", target: Any) -> Any:
        """Give the `Problem` for a `Target`."""

    @abstractmethod
    def user_model(self, *, from_prior: bool = False) -> Any:
        """Give the PyMC model on the user's scale. `from_prior` asks for one that can start from any prior draw."""

    @abstractmethod
    def distribution(
        self, values: np.ndarray, table: Table | None, response: bool, seed: int
    ) -> ResponseDistribution: ...

    @abstractmethod
    def response(self) -> tuple[np.ndarray, np.ndarray | None]: ...

    @abstractmethod
    def priors(self) -> dict[str, tuple[str, bool]]:
        """Give each prior's text, and whether it is proper."""

    @abstractmethod
    def log_priors(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Give the log density of each prior at each draw, but for those of latent variables."""

    @abstractmethod
    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        """Give the log of the prior probability of the ordering that the model imposes, and its standard error."""

    @abstractmethod
    def no_point_estimate(self, method: str) -> str | None:
        """Say why ``ml`` or ``map`` does not suit this model, if it does not."""

    @abstractmethod
    def training(self, counts: np.ndarray) -> "BoundModel": ...

    @abstractmethod
    def reweighted(self, counts: np.ndarray, source: Table | None) -> "BoundModel": ...

    @abstractmethod
    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]: ...

    def rebound(self, table: Table, counts: np.ndarray) -> "BoundModel":
        """Bind the same model to other rows, with the priors and transforms that it has now, where it can."""
        return self.reweighted(counts, table)

    def extended(self, table: Table, *, priors: bool) -> "BoundModel":
        """Bind the model to its own rows and then further ones, with its transforms and any `priors` where it can."""
        return self.rebound(table, np.ones(len(table)))

    def heldout(self, values: np.ndarray, source: Table, index: np.ndarray, seed: int) -> ResponseDistribution:
        """Give the distribution of some rows of `source`, which the model was trained without."""
        return self.distribution(values, source.take(index), True, seed)

    def log_likelihood(self, bound: "BoundModel", values: np.ndarray) -> np.ndarray:
        """Add up the rows' log-likelihoods."""
        return np.sum([terms @ bound.counts[index] for index, terms in bound.pointwise(values)], axis=0)

    def scored_response(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the response as the likelihood takes it, with any censoring that the model's own code applies."""
        return self.response()

    def unscored_data(self) -> np.ndarray:
        """Give the observed values that are in the likelihood, and in no row."""
        return np.empty(0)

    def by_response(self, bound: "BoundModel", name: str | None = None) -> list["BoundModel"]:
        """Give the model once for each of its responses, or for the one that is named, with those rows alone."""
        if name not in (None, bound.response_name):
            raise SpecError(f"response cannot be {name!r}: the model's only one is {bound.response_name!r}.")
        return [bound]

    def require_values(self, purpose: str) -> None:
        """Refuse what needs one response with a value for each row, if there is no such."""
        return

    def marginalised(self, bound: "BoundModel", method: str | None) -> "BoundModel":
        """Give the model that ML and MAP fit, where its own code has latent variables."""
        return bound

    def treating_latent(self, bound: "BoundModel", how: str) -> "BoundModel":
        """Give a model whose predictions get such variables as `groups` in `predict` says, or from the ``prior``."""
        return bound

    @property
    def has_latent(self) -> bool:
        """Whether its own code has latent variables."""
        return False

    @property
    def n_smooth(self) -> int:
        """The number of the smooths' coefficients, where those are integrated out."""
        return 0

    def latent_table(self, values: np.ndarray) -> pd.DataFrame | None:
        """Give what some draws, or one estimate, say of the latent variables, or None if there are none."""
        return None

    def left_out(self, bound: "BoundModel", values: np.ndarray) -> ResponseDistribution:
        """Give the training rows as leave-one-out scores them: with any effect of a row's own integrated out."""
        return bound.distribution(values)

    @property
    def can_draw(self) -> bool:
        """Whether responses can be simulated."""
        return True

    def written_out(self, bound: "BoundModel") -> "BoundModel":
        """Repeat each row as often as its weight says."""
        return bound

    def with_latent(self, bound: "BoundModel", values: np.ndarray) -> tuple["BoundModel", np.ndarray]:
        """Give the model and its values with any variables that were integrated out put back, at their modes."""
        return bound, values

    def uncertain(
        self, values: np.ndarray, weights: np.ndarray, table: Table | None, seed: int
    ) -> ResponseDistribution:
        """Give the distribution of new rows under weighted values that show an estimate's uncertainty."""
        return replace(self.distribution(values, table, False, seed), weights=weights)

    def closed_form(self, *, prior: bool = False) -> Solution | None:
        """Give the conjugate posterior, or with `prior` that of no rows, if there is one."""
        return None

    def grid_marginals(self, draws: np.ndarray) -> Mapping[str, Any] | str:
        """Give each parameter's posterior by quadrature without PyMC, or the reason why there is none."""
        return "a CustomModel has no second route"

    @property
    def is_linear_model(self) -> bool:
        """Whether it is a normal linear model, perhaps of a transformed response."""
        return False

    def truncation(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the lowest and the highest value that could be seen, for each row or for all."""
        return np.array([-np.inf]), np.array([np.inf])

    @property
    def has_response(self) -> bool:
        """Whether the rows have responses. Those of a prior predictive need not."""
        return True

    @property
    def data_limits(self) -> Mapping[str, tuple[float, float]]:
        """The bounds that the data's extremes put on the family's parameters."""
        return {}

    @property
    def parsed_priors(self) -> Mapping[str, Prior]:
        """The priors that are written as text, defaults included."""
        return {}

    def check_rows(self, table: Table) -> None:
        """Refuse rows that the formulas cannot encode."""
        return

    def dispersion_variables(self) -> list[str]:
        """Name the variables that set only how much the response varies, where no family says which those are."""
        return []

    def for_storage(self, bound: "BoundModel") -> "BoundModel":
        """Give the model with only the columns that it reads, which is all that a pickle may hold."""
        return bound

    def stored_table(self, bound: "BoundModel") -> Table:
        """Give the data that a file holds, from which the model can be bound again."""
        return bound.table

    def reporting(self, bound: "BoundModel", names: Collection[str]) -> "BoundModel":
        """Leave out the deterministics that a saved fit lacks."""
        return bound

    def evidence_cautions(self) -> Diagnostics:
        """Say why the prior may not integrate to 1 although each variable's does."""
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundModel:
    """`values` always has a row for each draw and a column for each of `names`.

    Either kind of model answers the same questions. One that is written in PyMC has a `plan` without parameters or
    formulas, has `learnt` nothing, and reads its predictors `in_code`. Only the code that builds models reads `design`.
    """

    model: Model | CustomModel
    builder: Builder
    table: Table
    weights: np.ndarray | None  # how often each row counts, or None for once
    layout: Layout
    discrete: bool  # whether the likelihood is a mass, and not a density
    has_atom: bool  # whether it is a mass at 0, and a density elsewhere
    response_name: str
    response_column: str | None  # the column that holds the response as it is modelled, if one does
    predictor_columns: tuple[str, ...]  # those that the distribution of a row may depend on
    labels: pd.Index | None = None  # of a categorical response
    joint: bool = False  # whether all rows share one density
    plan: Plan = WITHOUT_FORMULAS
    learnt: Learnt = NOTHING_LEARNT
    response_form: Response = PLAIN_RESPONSE
    in_code: bool = False  # whether PyMC code reads the columns, so that how it uses them is unknown
    hidden: tuple[str, ...] = ()  # the variables of such code that are summed or integrated out
    has_row_values: bool = True  # whether there is one response, and not several, or a potential
    n_unscored: int = 0  # observations that are in no row
    design: Design | None = None
    notes: Diagnostics = ()
    source: Any = None  # the user's own table, for columns that the model does not read; it is never saved

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.builder.for_storage(self)) | {"source": None}

    @property
    def names(self) -> tuple[str, ...]:
        """The numbers that results report."""
        return self.layout.names

    @property
    def variables(self) -> Mapping[str, Variable]:
        """The same numbers, grouped for ArviZ."""
        return self.layout.variables

    @property
    def n_obs(self) -> int:
        """The number of observations."""
        return self.n_unscored + (len(self.table) if self.weights is None else round(self.weights.sum()))

    @property
    def counts(self) -> np.ndarray:
        """How often each row counts."""
        return np.ones(len(self.table)) if self.weights is None else self.weights

    @property
    def family(self) -> Family:
        """The family, with its wrappers."""
        return self.plan.family

    @property
    def formula_columns(self) -> tuple[str, ...]:
        """The predictors that a formula or a fixed value reads."""
        return self.plan.predictor_columns

    @property
    def code_columns(self) -> tuple[str, ...]:
        """The predictors that PyMC code may read, in any way."""
        return self.predictor_columns if self.in_code else ()

    @property
    def mixture(self) -> Design | None:
        """The design, where the model has components that are kept in order."""
        return self.design if self.layout.shares else None

    @property
    def prior_texts(self) -> dict[str, str]:
        """Every prior in force, by name."""
        return {name: text for name, (text, _) in self.builder.priors().items()}

    def improper(self) -> list[str]:
        """Name the parameters whose priors do not integrate to 1."""
        return [name for name, (_, proper) in self.builder.priors().items() if not proper]

    def defaulted(self) -> list[str]:
        """Name the parameters with default priors."""
        return [name for name, item in self.layout.free.items() if item.prior is None]

    def require_proper(self, purpose: str) -> None:
        """Refuse a model with an improper prior."""
        if improper := self.improper():
            listed = ", ".join(f"{name} ~ {self.prior_texts[name]}" for name in improper[:5])
            raise SpecError(f"{purpose} does not exist under an improper prior: {listed}. Give a proper prior.")

    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw values from the prior."""
        self.require_proper("The prior predictive distribution")
        return self.builder.prior_draws(size, rng)

    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the response on its own scale, and the upper ends where it is censored."""
        return self.builder.response()

    def training(self, counts: np.ndarray) -> "BoundModel":
        """Start afresh from the rows with these counts: transforms and default priors are learnt from them alone."""
        return self.builder.training(counts)

    def reweighted(self, counts: np.ndarray, source: Table | None = None) -> "BoundModel":
        """Keep the transforms and priors, and count the rows of `source`, or our own, this often."""
        return self.builder.reweighted(counts, source)

    def new_table(self, data: Any, missing: str) -> tuple[Table | None, Diagnostics]:
        """Check rows to predict, and give them with notes. Without `data`, give None if rows do not differ."""
        return self.builder.new_table(data, missing)

    def distribution(
        self, values: np.ndarray, table: Table | None = None, *, response: bool = True, seed: int = 0
    ) -> ResponseDistribution:
        """Give the distribution of the rows of `table`, or of the training rows."""
        return self.builder.distribution(values, table, response, seed)

    @property
    def spec_design(self) -> Design:
        """The design, for what only a `Model` can have come to, such as a closed form."""
        assert self.design is not None
        return self.design

    def pointwise(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield positions of training rows with their log-likelihoods, draws by rows, a chunk at a time."""
        distribution = self.distribution(values)
        return ((index, distribution.observed(index)) for index in chunks(distribution.n_rows, distribution.n_draws))

    def log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Give the log-likelihood of all training rows, for each draw."""
        return self.builder.log_likelihood(self, values)

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the position of the first of each set of rows that are alike, and every row's place among those."""
        if self.design is None:  # PyMC code may tell rows apart by their position, or by arrays of its own
            return np.arange(len(self.table)), np.arange(len(self.table))
        return distinct_rows(self.table.columns.values(), len(self.table))

    def provenance(self) -> dict[str, Any]:
        """Give the spec and the data's fingerprint as plain data, for a result that keeps neither."""
        spec = repr(self.model) if self.design is None else self.design.model.to_dict()
        return {"spec": spec, "fingerprint": self.table.fingerprint()}
