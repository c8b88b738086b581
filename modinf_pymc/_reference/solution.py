"""What every closed form gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params
from modinf_pymc._families.wrappers.transformed import Transformed


@dataclass(frozen=True)
class Solution:
    """`marginal` makes a frozen SciPy distribution; `distribution` predicts encoded rows.

    Where there are several parameters, `joint` turns a column of uniform numbers for each into draws by name.
    """

    description: str
    marginal: Callable[[str], Any]
    mode: Mapping[str, float]
    log_evidence: float  # meaningless under an improper prior
    distribution: Callable[[Rows], FamilyDistribution]
    joint: Callable[[np.ndarray], Mapping[str, np.ndarray]] | None = None

    def draws(self, names: Sequence[str], uniforms: np.ndarray) -> np.ndarray:
        """Give a draw of all parameters for each row of `uniforms`."""
        if self.joint is not None:
            drawn = self.joint(uniforms)
            return np.column_stack([drawn[name] for name in names])
        return self.marginal(names[0]).ppf(uniforms) if names else uniforms


def predictive(
    design: Design, family: Any, parameters: Callable[[Rows], Params]
) -> Callable[[Rows], FamilyDistribution]:
    """Give what predicts encoded rows by a distribution with known parameters, on the response's own scale."""
    if function := design.encoder.response.transform:
        family = Transformed(family, function)
    return lambda rows: FamilyDistribution(
        values=np.empty((1, 0)),
        discrete=family.discrete,
        labels=design.encoder.labels,
        family=family,
        rows=rows,
        parameters=lambda _, own: parameters(own),
    )
