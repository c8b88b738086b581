"""What every closed form gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modinf_pymc._data.design import Design
from modinf_pymc._data.distribution import FamilyDistribution
from modinf_pymc._data.rows import Rows
from modinf_pymc._families import Params
from modinf_pymc._families.wrappers.transformed import Transformed
from modinf_pymc._reference.likelihood import scipy_distribution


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


@dataclass(frozen=True, eq=False, kw_only=True)
class _JointlyDrawn(FamilyDistribution):
    """A closed form gives each row's own distribution. But rows share the parameters, so a draw takes those first."""

    design: Design
    solution: Solution

    def draw(self, picks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.n_rows == 1:
            return super().draw(picks, rng)
        names = self.design.names
        values = self.solution.draws(names, rng.random((len(picks), len(names))))
        return scipy_distribution(self.design, values, self.rows).draw(np.arange(len(picks)), rng)


def with_joint_draws(solution: Solution, design: Design) -> Solution:
    """Make a solution's predictive draws depend on each other, as new rows do."""

    def distribution(rows: Rows) -> FamilyDistribution:
        return _JointlyDrawn(**vars(solution.distribution(rows)), design=design, solution=solution)

    return replace(solution, distribution=distribution)
