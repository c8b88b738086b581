"""An estimate on the user's scale, with the causes of its status."""

from dataclasses import dataclass, replace

import numpy as np

from modinf_pymc._diagnostics import Diagnostic, Diagnostics, gravest


@dataclass(frozen=True)
class PointEstimate:
    """An estimate without its trimmings. `usable` is finite where a coefficient in `values` is infinite."""

    values: np.ndarray
    usable: np.ndarray
    cov: np.ndarray
    objective: float
    causes: Diagnostics = ()
    n_confounded: int = 0  # directions among the groups' covariances that change no likelihood

    @classmethod
    def without_errors(cls, values: np.ndarray, objective: float, *causes: Diagnostic) -> "PointEstimate":
        """Make one whose standard errors are all NaN."""
        return cls(values, values, np.full((len(values),) * 2, np.nan), objective, causes)

    @property
    def status(self) -> str:
        """The gravest among the causes."""
        return gravest(cause.status for cause in self.causes)

    def with_cause(self, cause: Diagnostic, no_stderr: np.ndarray) -> "PointEstimate":
        """Add a cause that leaves the `no_stderr` numbers without standard errors."""
        return replace(
            self, cov=np.where(no_stderr | no_stderr[:, None], np.nan, self.cov), causes=(*self.causes, cause)
        )
