"""Censoring: a row is seen exactly, or is known only to lie in (above, at_most]. An open end is infinite.

`pm.Censored` has no intervals, and underflows in the tails, so the family's own stable tails are used.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from modinf_pymc._families._base import Encoded, Family, Params, Recorded
from modinf_pymc._families._ops import NUMPY, Array, tensor_ops
from modinf_pymc._families._special import Tails, log_between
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
        return cls(base, right_only=options["censoring"] == "censored")

    def encode(self, response: Recorded) -> Encoded:
        assert response.high is not None
        self.base.encode(response)
        support, seen, low, high = self.response, response.seen, response.low, response.high
        if self.right_only:
            response.forbid(low < support.low, f"the {self.name} family needs {support.text}")
        if self.discrete:
            low, high = np.floor(low), np.floor(high)
        below_support = np.less if self.discrete else np.less_equal
        empty = below_support(high, support.low) | (low >= support.high) | (low == high)
        response.forbid(
            empty & ~seen, f"the interval holds no value of the {self.name} family, which needs {support.text}"
        )
        # An end at or past the edge of the support says no more than an open end does.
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
        density = self.base.log_density(y, self._acting_on(~censored, p))
        lower = self._tails_at(low, censored & (low > -np.inf), y, p, open_end=(-np.inf, 0.0))
        if self.right_only:
            return xp.where(censored, lower[1], density)
        upper = self._tails_at(high, censored & (high < np.inf), y, p, open_end=(0.0, -np.inf))
        return xp.where(censored, log_between(lower, upper, xp), density)

    def _tails_at(self, end: Array, closed: Array, y: Array, p: Params, open_end: Tails) -> Tails:
        xp = tensor_ops()
        log_cdf, log_sf = self.base.tails(xp.where(abs(end) < np.inf, end, y), self._acting_on(closed, p), xp)
        return xp.where(closed, log_cdf, open_end[0]), xp.where(closed, log_sf, open_end[1])

    def _acting_on(self, rows: Array, p: Params) -> Params:
        """Stop derivatives at the other rows, where a term that is not used could overflow and give 0 * inf.

        A probability cannot overflow, and is left alone so that PyTensor still sees its logistic function.
        """
        xp = tensor_ops()
        names = [item.name for item in self.parameters if item.support in ("real", "positive")]
        return {**p} | {name: xp.where(rows, p[name], xp.constant(p[name])) for name in names}

    def log_likelihood(self, y: Array, p: Params) -> Array:
        low, high = p["above"], p["at_most"]
        between = log_between(self.base.log_tails(low, p), self.base.log_tails(high, p), NUMPY)
        return np.where(low == high, self.base.log_likelihood(y, p), np.where(np.isnan(between), -np.inf, between))


WRAPPER = Censored
