"""What every result of a method answers, so that predictions, intervals, checks, plots and files need not ask which.

A question that takes further fits, or drawing, is a generic function in the layer that does that work, as with R's S3
methods: `parameter_draws`, `uncertain_distribution`, `answers` and a few more. Each has a default for a fit that is
given by its draws, so a new kind of posterior needs none of its own.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import quiet, warn
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._diagnostics import Diagnostics, gravest, listed, plural
from modinf_pymc._reference.likelihood import component_probabilities
from modinf_pymc._results.base import NotAvailableError, Result, require
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.model_space import family_title
from modinf_pymc.errors import SpecError

CHECKED_ROWS = 50


class Limits(NamedTuple):
    """Each parameter's estimate or mean, its standard error or deviation, and the ends of its 95% interval."""

    centre: np.ndarray
    spread: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Result):
    """What `predict` takes: the fit of one model, or a weighted average of several."""

    _noun: ClassVar[str] = "a posterior"  # what messages call it
    _predictive_kind: ClassVar[str] = "posterior"

    @property
    @abstractmethod
    def _weighted_fits(self) -> list[tuple[float, "ModelFit"]]:
        """The fits with their weights, which add up to 1."""

    @property
    @abstractmethod
    def _model_name(self) -> str:
        """What a table of forecasts has in its column ``model``."""

    def _remarks(self) -> Diagnostics:
        """Give what must be said of every prediction from it, besides its fits' statuses."""
        return ()

    def _cautions(self) -> Diagnostics:
        """Give what must be said of every interval, test and check, besides those statuses."""
        return ()


def weighted_fits(result: Any, caller: str, response: str | None = None) -> list[tuple[float, "ModelFit"]]:
    """Check the argument of a public function, and give its fits, for one `response` if that is named."""
    require(result, Fit, f"{caller} takes the result of fit_ml, fit_map, sample, exact or average")
    if response is None:
        return result._weighted_fits
    return [(weight, fit._for_response(response)[0]) for weight, fit in result._weighted_fits]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(Fit):
    """The fit of one model to its training rows."""

    _bound: BoundModel
    _is_plug_in: ClassVar[bool] = False  # whether `_distribution` takes the parameters to be known

    @property
    def status(self) -> str:
        """The gravest that any of the diagnostics gives."""
        return gravest(own.status for own in self._diagnostics)

    @property
    def model(self) -> Model | CustomModel:
        """The spec."""
        return self._bound.model

    @property
    def n_obs(self) -> int:
        """The number of observations, counting frequency weights."""
        return self._bound.n_obs

    @property
    def priors(self) -> dict[str, str]:
        """The priors that were used, defaults included, as text by name."""
        return self._bound.prior_texts

    @property
    def _weighted_fits(self) -> list[tuple[float, "ModelFit"]]:
        return [(1.0, self)]

    @property
    def _model_name(self) -> str:
        return family_title(self.model)

    @property
    def _knows_its_uncertainty(self) -> bool:
        """False where there is nothing to measure the uncertainty at, as where a search found no maximum."""
        return True

    @abstractmethod
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the parameters' estimates and standard errors, or their means and standard deviations."""

    @abstractmethod
    def _limits(self) -> Limits:
        """Give those with 95% intervals."""

    @property
    def _limits_title(self) -> str:
        return "posterior mean and central 95% interval"

    def _marginal(self, name: str) -> Any:
        """Give a parameter's distribution from SciPy, or None where it has no closed form."""
        return None

    def _central_values(self) -> np.ndarray:
        """Give one row of typical values of the parameters."""
        return self._moments()[0][None]

    def _record(self) -> dict[str, Any]:
        """Give its own entries of a saved file."""
        raise SpecError(f"A {type(self).__name__} cannot be saved.")

    def _check_numbers(self) -> np.ndarray:
        """Give numbers that come out the same only if a saved model is rebuilt as it was."""
        return np.concatenate(self._moments())

    @abstractmethod
    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        """Give the predictive distribution of rows, as `BoundModel.distribution` does."""

    def _heldout(self, source: BoundModel, index: np.ndarray, seed: int) -> ResponseDistribution:
        """Give the predictive distribution of some rows of `source`, with their responses."""
        return self._distribution(source.table.take(index), seed=seed)

    def _series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self._index(), name=name, dtype=float, copy=True)

    def _index(self) -> pd.Index:
        return pd.Index(self._bound.names, dtype=str)

    def _subject(self) -> str:
        model = self.model
        if isinstance(model, CustomModel):
            return f"{model!r}, {plural(self.n_obs, 'observation')}"
        formula = "; ".join(model.formula) if isinstance(model.formula, tuple) else model.formula
        family = ("truncated " if model.truncate else "") + family_title(model)
        family += f" mixture of {model.components}" if model.components > 1 else ""
        return ", ".join(filter(None, [family, formula, plural(self.n_obs, "observation")]))

    def _default_priors_line(self) -> list[str]:
        names = self._bound.defaulted()
        return [f"Default priors on {listed(names)}: see .priors."] if names else []

    def _series_line(self) -> list[str]:
        term = self._bound.learnt.serial
        return [f"The autoregression's lag is {term.spacing} in {term.by[0]}."] if term else []

    def _for_response(self, name: str | None) -> list[Self]:
        """Give the same fit for each of its model's responses, or for the one that is named."""
        bounds = self._bound.builder.by_response(self._bound, name)
        return [self if own is self._bound else replace(self, _bound=own) for own in bounds]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DrawnFit(ModelFit):
    """A fit that predicts from values of the parameters: many draws, or one estimate."""

    @property
    @abstractmethod
    def _draws(self) -> np.ndarray:
        """The values, one draw a row."""

    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        return self._bound.distribution(self._draws, table, response=response, seed=seed)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        first, deviations = self._draws[0], self._draws - self._draws[0]  # a large mean would cost digits
        with quiet():
            return first + deviations.mean(axis=0), deviations.std(axis=0, ddof=1)

    def _limits(self) -> Limits:
        return Limits(*self._moments(), *np.quantile(self._draws, [0.025, 0.975], axis=0))

    def _central_values(self) -> np.ndarray:
        return self._draws[:1]

    def _check_numbers(self) -> np.ndarray:
        """Give the log density of some rows across the training data."""
        bound, size = self._bound, min(len(self._bound.table), CHECKED_ROWS)
        if bound.joint:
            return np.repeat(bound.log_likelihood(self._draws[:1]), size)
        return bound.distribution(self._draws[:1]).observed(np.linspace(0, len(bound.table) - 1, size).astype(int))[0]

    @property
    def latent(self) -> pd.DataFrame:
        """The latent variables given the data, by name.

        An estimate gives each continuous one's ``mode`` and ``sd``, which take the parameters to be known. A posterior
        gives its ``mean`` and ``sd``. A discrete one has a row for each ``value``, with its ``probability``.
        """
        with quiet():
            table = self._bound.builder.latent_table(self._draws)
        if table is None:
            raise NotAvailableError("This model has no latent variables. CustomModel(model, integrate=...) names some.")
        return table

    def component_probabilities(self, data: Any = None, *, missing: str = "error") -> pd.DataFrame:
        """Give the probability that each row came from each of a mixture's components, given its value.

        Parameters
        ----------
        data : sequence or table, optional
            Other rows, with their responses. By default, the training rows.
        missing : {"error", "drop"}
            What to do with rows that have missing values.

        Examples
        --------
        >>> fit = mi.fit_ml(mi.Model("poisson", components=2), [0, 1, 1, 2, 18, 20, 25])
        >>> fit.component_probabilities([1, 20]).idxmax(axis=1).tolist()
        [0, 1]
        """
        if (design := self._bound.mixture) is None:
            raise NotAvailableError("Only a mixture has components. Give the Model components=2 or more.")
        with quiet():
            table, notes = (design.table, ()) if data is None else design.observed_table(data, missing)
            found = component_probabilities(design, self._draws, design.encoded(table, response=True))
        warn(notes)
        return pd.DataFrame(found, index=table.labels).rename_axis(columns="component")

    def _heldout(self, source: BoundModel, index: np.ndarray, seed: int) -> ResponseDistribution:
        return self._bound.builder.heldout(self._draws, source.table, index, seed)
