"""A posterior in closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import quiet
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._data.table import Table
from modinf_pymc._reference.solution import Solution
from modinf_pymc._results.fit import Limits, ModelFit
from modinf_pymc.errors import SpecError, suggest


def marginal_mean(marginal: Any) -> float:
    """Give a distribution's mean. Where both its tails are too heavy for one, SciPy gives inf, and this NaN."""
    mean = float(marginal.mean())
    return math.nan if math.isinf(mean) and all(map(math.isinf, marginal.support())) else mean


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExactPosterior(ModelFit):
    """A posterior in closed form, as `exact` returns it.

    Attributes
    ----------
    mean, sd, mode : pandas.Series
        The mode is the joint one, in the parameters that the priors are written in, and so equals the MAP estimate.
    log_evidence : float
        The log marginal likelihood. Under an improper prior, reading it raises `SpecError`.
    status : str
        Always ``ok``: a closed form that does not exist raises an error instead.

    Examples
    --------
    >>> posterior = mi.exact(mi.Model("bernoulli", priors={"p": "Beta(2, 3)"}), [1, 1, 0, 1])
    >>> round(float(posterior.marginal("p").cdf(0.5)), 4)
    0.3633
    """

    _predictive_kind = "exact"
    _solution: Solution

    def marginal(self, name: str) -> Any:
        """Give one parameter's posterior as a frozen SciPy distribution."""
        if name not in self._bound.names:
            raise SpecError(f"There is no free parameter {name!r}. {suggest(name, self._bound.names)}")
        return self._solution.marginal(name)

    def _each(self, name: str, function: Callable[[Any], float]) -> pd.Series:
        with quiet():
            return self._series([function(self.marginal(item)) for item in self._bound.names], name)

    @property
    def mean(self) -> pd.Series:
        """The posterior means."""
        return self._each("mean", marginal_mean)

    @property
    def sd(self) -> pd.Series:
        """The posterior standard deviations."""
        return self._each("sd", lambda marginal: marginal.std())

    @property
    def mode(self) -> pd.Series:
        """The joint posterior mode."""
        return self._series([self._solution.mode[name] for name in self._bound.names], "mode")

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        self._bound.require_proper("The evidence")
        return self._solution.log_evidence

    def summary(self) -> pd.DataFrame:
        """Give each parameter's mean, sd, mode and central 95% interval."""
        mean, sd, low, high = self._limits()
        return pd.DataFrame({"mean": mean, "sd": sd, "mode": self.mode, "2.5%": low, "97.5%": high}, self._index())

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean.to_numpy(), self.sd.to_numpy()

    def _limits(self) -> Limits:
        low, high = self._each("", lambda own: own.ppf(0.025)), self._each("", lambda own: own.ppf(0.975))
        return Limits(*self._moments(), low.to_numpy(), high.to_numpy())

    def _marginal(self, name: str) -> Any:
        return self._solution.marginal(name) if name in self._bound.names else None

    def _record(self) -> dict[str, Any]:
        return {"method": "exact", "mean": self.mean.to_numpy(), "sd": self.sd.to_numpy()}

    def _distribution(self, table: Table | None, *, response: bool = True, seed: int = 0) -> ResponseDistribution:
        return self._solution.distribution(self._bound.spec_design.encoded(table, response=response))

    def _headline(self) -> list[str]:
        evidence = (
            "no evidence: a prior is improper" if self._bound.improper() else f"log evidence {self.log_evidence:.4f}"
        )
        return [
            f"Exact posterior ({self._subject()}): {self._solution.description}",
            evidence,
            *self._default_priors_line(),
        ]
