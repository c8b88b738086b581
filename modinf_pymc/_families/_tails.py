"""Tail probabilities at the ends of intervals, some of which are open."""

import numpy as np

from modinf_pymc._families._base import Family, Params
from modinf_pymc._families._ops import Array, tensor_ops
from modinf_pymc._families._special import Tails

OPEN_BELOW, OPEN_ABOVE = (-np.inf, 0.0), (0.0, -np.inf)


def acting_on(family: Family, rows: Array, p: Params) -> Params:
    """Stop derivatives at the other rows, where a term that is not used could overflow and give 0 * inf.

    A probability cannot overflow, and is left alone so that PyTensor still sees its logistic function.
    """
    xp = tensor_ops()
    names = [item.name for item in family.parameters if item.support in ("real", "positive")]
    keys = [key for key in p if (key[0] if isinstance(key, tuple) else key) in names]
    return {**p} | {key: xp.where(rows, p[key], xp.constant(p[key])) for key in keys}


def tails_at(family: Family, end: Array, closed: Array, y: Array, p: Params, open_end: Tails) -> Tails:
    """Build the tails at each row's `end` where it is `closed`. `y` is a value inside the support."""
    xp = tensor_ops()
    log_cdf, log_sf = family.tails(xp.where(abs(end) < np.inf, end, y), acting_on(family, closed, p), xp)
    return xp.where(closed, log_cdf, open_end[0]), xp.where(closed, log_sf, open_end[1])
