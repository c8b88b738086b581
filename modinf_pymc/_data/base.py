"""What the layers above need from a model that is bound to data, whether it is a `Model` or a `CustomModel`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from modinf_pymc._data.distribution import ResponseDistribution, chunks
from modinf_pymc._data.layout import Variable
from modinf_pymc._data.table import Table
from modinf_pymc._spec.model import CustomModel, Model


class BoundModel(ABC):
    """A model with its training rows. `values` always has a row for each draw and a column for each of `names`."""

    model: Model | CustomModel
    table: Table
    notes: tuple[str, ...]

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The numbers that results report."""

    @property
    @abstractmethod
    def variables(self) -> Mapping[str, Variable]:
        """The same numbers, grouped for ArviZ."""

    @property
    @abstractmethod
    def weights(self) -> np.ndarray | None:
        """How often each row counts, or None for once."""

    @property
    @abstractmethod
    def discrete(self) -> bool:
        """Whether the likelihood is a mass, and not a density."""

    @property
    @abstractmethod
    def response_name(self) -> str:
        """The name of the observed variable."""

    @property
    @abstractmethod
    def prior_texts(self) -> dict[str, str]:
        """Every prior in force, by name."""

    @abstractmethod
    def response(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the response on its own scale, and the upper ends where it is censored."""

    @abstractmethod
    def improper(self) -> list[str]:
        """Name the parameters whose priors do not integrate to 1."""

    def defaulted(self) -> list[str]:
        """Name the parameters with default priors."""
        return []

    @abstractmethod
    def no_point_estimate(self, method: str) -> str | None:
        """Say why ``ml`` or ``map`` does not suit this model, if it does not."""

    @abstractmethod
    def training(self, counts: np.ndarray) -> Self:
        """Start afresh from the rows with these counts: transforms and default priors are learnt from them alone."""

    @abstractmethod
    def reweighted(self, counts: np.ndarray, source: Self | None = None) -> Self:
        """Keep the transforms and priors, and count the rows of `source`, or our own, this often."""

    @abstractmethod
    def distribution(
        self, values: np.ndarray, table: Table | None = None, *, response: bool = True, seed: int = 0
    ) -> ResponseDistribution:
        """Give the distribution of the rows of `table`, or of the training rows."""

    def heldout(self, values: np.ndarray, source: Self, index: np.ndarray, seed: int) -> ResponseDistribution:
        """Give the distribution of some rows of `source`, which this was trained without."""
        return self.distribution(values, source.table.take(index), seed=seed)

    @abstractmethod
    def new_table(self, data: Any, missing: str) -> tuple[Table | None, tuple[str, ...]]:
        """Check rows to predict, and give them with notes. Without `data`, give None if rows do not differ."""

    @abstractmethod
    def prior_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw values from the prior."""

    @property
    def n_obs(self) -> int:
        """The number of observations."""
        return len(self.table) if self.weights is None else int(self.weights.sum())

    @property
    def counts(self) -> np.ndarray:
        """How often each row counts."""
        return np.ones(len(self.table)) if self.weights is None else self.weights

    def distinct_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the position of the first of each set of equal rows, and for every row its place among those."""
        key = np.zeros(len(self.table), np.int64)
        for values in self.table.columns.values():
            codes = pd.factorize(values, use_na_sentinel=False)[0]
            key = pd.factorize(key * (codes.max() + 1) + codes)[0]
        return np.unique(key, return_index=True)[1], key

    def log_prior_mass(self, rng: np.random.Generator) -> tuple[float, float]:
        """Give the log of the prior probability of the ordering that the model imposes, and its standard error."""
        return 0.0, 0.0

    def evidence_cautions(self) -> tuple[str, ...]:
        """Say why the prior may not integrate to 1 although each variable's does."""
        return ()

    def provenance(self) -> dict[str, Any]:
        """Give the spec and the data's fingerprint as plain data, for a result that keeps neither."""
        spec = self.model.to_dict() if isinstance(self.model, Model) else repr(self.model)
        return {"spec": spec, "fingerprint": self.table.fingerprint()}

    def pointwise(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield positions of training rows with their log-likelihoods, draws by rows, a chunk at a time."""
        distribution = self.distribution(values)
        return ((index, distribution.observed(index)) for index in chunks(distribution.n_rows, distribution.n_draws))
