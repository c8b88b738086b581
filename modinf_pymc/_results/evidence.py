"""The evidence of one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from modinf_pymc._results.base import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evidence(Result):
    """A log marginal likelihood, as `evidence` returns it.

    Attributes
    ----------
    log_evidence, se : float
        The value and its Monte Carlo standard error: 0 for a closed form, and NaN for Laplace's approximation.
    method : str
        ``exact``, ``bridge``, ``smc`` or ``laplace``.

    Examples
    --------
    >>> mi.evidence(mi.exact(mi.Model("poisson", priors={"mu": "Gamma(1, 1)"}), [0, 2])).method
    'exact'
    """

    log_evidence: float
    se: float
    method: str
    _details: Mapping[str, Any] = field(default_factory=dict)  # the spec, and the data's fingerprint

    def summary(self) -> pd.DataFrame:
        """Give the value and its standard error."""
        return pd.DataFrame(
            {"log_evidence": self.log_evidence, "se": self.se}, index=pd.Index([self.method], name="method")
        )

    def _headline(self) -> list[str]:
        error = f" ± {self.se:.2g}" if self.se > 0 else ""
        return [f"Log evidence {self.log_evidence:.4f}{error} ({self.method})"]

    def _shown(self) -> pd.DataFrame:
        return pd.DataFrame()
