"""Censoring: a row is seen exactly, or is known only to lie in (above, at_most]. An open end is infinite.

`pm.Censored` has no intervals, and underflows in the tails, so the family's own stable tails are used.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._base import Encoded, Family, Params, Recorded
from modinf_pymc._families._ops import NUMPY, Array, tensor_ops
from modinf_pymc._families._special import log_between
from modinf_pymc._families._tails import OPEN_ABOVE, OPEN_BELOW, acting_on, tails_at
from modinf_pymc._families.wrappers._base import Wrapper
from modinf_pymc.errors import DataError, SpecError


@dataclass(frozen=True)
class Censored(Wrapper):
    """The observed value of a censored row is a finite end of its interval. New rows are not censored."""

    right_only: bool
    layer = 10

    @classmethod
    def around(cls, base: Family, options: Mapping[str, Any]) -> Family:
        if options["censoring"] == "plain":
            return base
        if not base.censors:
            raise SpecError(f"The {base.name} family takes no censored response.")
        # An upper bound closes the interval of a right-censored row.
        return cls(base, right_only=options["censoring"] == "censored" and "upper" not in options["truncate"])

    def encode(self, response: Recorded) -> Encoded:
        assert response.high is not None
        self.base.encode(response)
        support, seen, low, high = self.response, response.seen, response.low, response.high
        if self.right_only:
            response.forbid(low < support.low, f"the {self.name} family needs {support.text}")
        if self.discrete:
            low, high = np.floor(low), np.floor(high)
        below_support = np.less if self.discrete or self.has_atom else np.less_equal
        empty = below_support(high, support.low) | (low >= support.high) | (low == high)
        response.forbid(
            empty & ~seen, f"the interval holds no value of the {self.name} family, which needs {support.text}"
        )
        # An end at or past the bound of the support says no more than an open end does.
        low = np.where(~seen & below_support(low, support.low), -np.inf, low)
        high = np.where(~seen & (high >= support.high), np.inf, high)
        y = np.select([np.isfinite(low), np.isfinite(high)], [low, high], 1.0 if self.discrete else 0.5)
        return {"y": y, "above": low, "at_most": high}

    def shifted(self, rows: Encoded, shift: float) -> Encoded:
        return rows | {name: rows[name] - shift for name in ("y", "above", "at_most")}

    def typical(self, rows: Encoded) -> np.ndarray:
        low, high = rows["above"], rows["at_most"]
        middle = (np.where(np.isinf(low), high, low) + np.where(np.isinf(high), low, high)) / 2
        informative = np.isfinite(middle)
        if not informative.any():
            raise DataError("Every row is censored over the whole support, so the data says nothing.")
        return np.where(informative, middle, np.median(middle[informative]))

    def least(self, rows: Encoded) -> np.ndarray:
        return rows["above"] + self.discrete * (rows["above"] < rows["at_most"])

    def distribution(self, p: Params, size: Any = None) -> Array:
        return super().distribution(p, size) if "above" in p else self.base.distribution(p, size)

    def log_density(self, y: Array, p: Params) -> Array:
        xp, low, high = tensor_ops(), p["above"], p["at_most"]
        censored = low < high
        density = self.base.log_density(y, acting_on(self.base, ~censored, p))
        lower = tails_at(self.base, low, censored & (low > -np.inf), y, p, OPEN_BELOW)
        if self.right_only:
            return xp.where(censored, lower[1], density)
        upper = tails_at(self.base, high, censored & (high < np.inf), y, p, OPEN_ABOVE)
        return xp.where(censored, log_between(lower, upper, xp), density)

    def log_likelihood(self, y: Array, p: Params) -> Array:
        low, high = p["above"], p["at_most"]
        between = log_between(self.base.log_tails(low, p), self.base.log_tails(high, p), NUMPY)
        return np.where(low == high, self.base.log_likelihood(y, p), np.where(np.isnan(between), -np.inf, between))


WRAPPER = Censored
