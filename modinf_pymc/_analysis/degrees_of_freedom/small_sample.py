"""Refer a statistic to the distribution that it has in a normal linear model with as many units and coefficients.

With n units and ν degrees of freedom, the likelihood ratio statistic of a coefficient is n log(1 + t² / ν), for
Student's t. That of the spread is X - n - n log(X / n), for X chi-squared on ν. So the cut-offs are exact in that
model, are those of R's `nls` for a non-linear one, and tend to the usual ones as ν grows.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy import special

from modinf_pymc._analysis.degrees_of_freedom.strata import Stratum, strata
from modinf_pymc._analysis.quantities.delta_method import LocalQuantity

IS_SPREAD = 0.999  # the correlation with a spread from which a quantity is a function of that alone


def _spread_cutoffs(units: np.ndarray, df: np.ndarray, prob: float) -> np.ndarray:
    """Give the roots of the statistic at the lower and the upper end of a spread's exact interval."""
    x = special.chdtri(df, np.array([[1 - prob], [1 + prob]]) / 2)
    roots = np.sqrt(x - units - units * np.log(x / units))
    return np.array([np.where(x[0] > units, np.maximum(roots[0], 0.1), 0.1), roots[1]])


@dataclass(frozen=True)
class Reference:
    """The distributions of some entries' statistics.

    `inflation` is n / ν, by which ML understates a variance. An entry has the correlation `lean` with the spread
    that it follows most closely, counted positive where it grows with the variation, and shares that spread's bias.
    """

    df: np.ndarray
    inflation: np.ndarray
    lean: np.ndarray
    spread_units: np.ndarray
    spread_df: np.ndarray

    @classmethod
    def asymptotic(cls, size: int) -> "Reference":
        """Give that of large samples: the normal distribution."""
        return cls(np.full(size, np.inf), np.ones(size), np.zeros(size), np.ones(size), np.ones(size))

    def take(self, index: np.ndarray) -> "Reference":
        """Keep some entries."""
        return Reference(*(getattr(self, item.name)[index] for item in fields(self)))

    @property
    def is_spread(self) -> np.ndarray:
        """Mark the entries that are functions of one spread."""
        return np.abs(self.lean) > IS_SPREAD

    @property
    def bias(self) -> np.ndarray:
        """The standard errors by which the estimate tends to fall short."""
        if not self.lean.any():
            return self.lean
        lower, upper = _spread_cutoffs(self.spread_units, self.spread_df, 0.95)
        return self.lean * (upper - lower) / 2

    def cutoffs(self, prob: float) -> np.ndarray:
        """Give the root of the likelihood ratio statistic at the lower ends, and at the upper ones."""
        t = special.stdtrit(self.df, (1 + prob) / 2)
        root = np.where(np.isinf(self.df), t, np.sqrt(self.inflation * self.df * np.log1p(t**2 / self.df)))
        if not self.lean.any():
            return np.array([root, root])
        exact = _spread_cutoffs(self.spread_units, self.spread_df, prob)
        shifted = np.maximum(root + np.array([[-1], [1]]) * self.bias, 0.1)
        return np.where(self.is_spread, np.where(self.lean > 0, exact, exact[::-1]), shifted)

    def p_values(self, roots: np.ndarray, sides: np.ndarray) -> np.ndarray:
        """Give the p-values of roots at values that lie above the estimates, where `sides` is 1, or below."""
        roots = np.maximum(roots - sides * self.bias, 0)
        t = np.where(np.isinf(self.df), roots, np.sqrt(self.df * np.expm1(roots**2 / (self.inflation * self.df))))
        return 2 * special.stdtr(self.df, -t)


def _shares(stratum: Stratum, steps: np.ndarray) -> np.ndarray:
    if stratum.between is None:
        return np.zeros(steps.shape[1])
    found = (steps * (stratum.between @ steps)).sum(axis=0) / (steps * (stratum.total @ steps)).sum(axis=0)
    return np.clip(np.nan_to_num(found, nan=1.0), 0, 1)


def _leans(local: LocalQuantity, slopes: np.ndarray, spreads: dict[str, float]) -> np.ndarray:
    """Give each entry's correlation with each spread, times that spread's direction."""
    near, index = local.near, local.fit._bound.layout.index
    places = [index[name] for name in spreads]
    of_spreads = near.problem.jacobian(near.u)[places] @ near.factor
    of_spreads[np.isnan(local.fit._moments()[1][places])] = 0  # at a boundary it moves with nothing
    found = of_spreads @ slopes / np.outer(np.linalg.norm(of_spreads, axis=1), np.linalg.norm(slopes, axis=0))
    if local.quantity.parameters:
        found[np.equal.outer(list(spreads), local.quantity.parameters)] = 1
    return np.nan_to_num(found, posinf=0.0, neginf=0.0) * np.array(list(spreads.values()))[:, None]


def reference_of(local: LocalQuantity) -> Reference:
    """Find every entry's reference. One that draws on two strata gets Satterthwaite's combination of their df."""
    found, size = strata(local.fit, local.near), len(local.quantity.labels)
    if all(np.isinf(stratum.df) for stratum in found):
        return Reference.asymptotic(size)
    df = np.array([stratum.df for stratum in found])
    units = df if local.fit.reml else np.array([stratum.units for stratum in found])
    slopes = np.nan_to_num(local.standard_slopes, posinf=0.0, neginf=0.0)
    shares = np.array([_shares(stratum, local.near.factor @ slopes) for stratum in found])
    shares[0] = 1 - shares.max(axis=0)
    variances, excess = shares**2 / df[:, None], shares * np.nan_to_num(units / df - 1)[:, None]
    own_df = 1 / (variances[0] + variances[1:].max(axis=0, initial=0))
    inflation = 1 + excess[0] + excess[1:].max(axis=0, initial=0)
    spreads = {name: direction for stratum in found for name, direction in stratum.spreads.items()}
    if not spreads:
        return Reference(own_df, inflation, np.zeros(size), np.ones(size), np.ones(size))
    leans = _leans(local, slopes, spreads)
    closest = np.abs(leans).argmax(axis=0)
    owners = np.array([i for i, stratum in enumerate(found) for _ in stratum.spreads])[closest]
    lean = leans[closest, np.arange(size)]
    is_spread = np.abs(lean) > IS_SPREAD
    return Reference(
        np.where(is_spread, df[owners], own_df), np.where(is_spread, 1.0, inflation), lean, units[owners], df[owners]
    )
