"""What the families of extreme values share. The shape xi is above 0 for a heavy tail, and below for a bounded one."""

import math

import numpy as np

from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._families._base import Params
from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._families._special import Tails
from modinf_pymc._families._summaries import Weights, average, deviation

SHAPE_PRIOR = "Normal(0, 0.5)"
NEAR_ZERO, SERIES_TERMS = 0.01, 10  # the series and its first two derivatives are then exact in double precision
# Values of xi (Smith, 1985, Biometrika 72). A search can come to a halt just short of -1.
IRREGULAR, UNBOUNDED = -0.5, -0.999
GUMBEL_SD = math.pi / math.sqrt(6)
LOWEST_START = -5.0  # a standardised value whose Gumbel density is still far from underflow


def reduced(z: Array, xi: Array, xp: Ops) -> tuple[Array, Array]:
    """Give log(1 + xi z) / xi, which is z at xi = 0, and mark where it exists. Elsewhere the value is a stand-in."""
    u = xi * z
    inside, near = u > -1, (u > -NEAR_ZERO) & (u < NEAR_ZERO)
    small, large = xp.where(near, u, 0.0), xp.where(inside & ~near, u, 1.0)
    series = 0.0
    for k in range(SERIES_TERMS, 0, -1):
        series = np.float64(1 / k) - small * series
    return xp.where(inside, z, 1.0) * xp.where(near, series, xp.log1p(large) / large), inside


def with_ends(tails: Tails, inside: Array, xi: Array, xp: Ops) -> Tails:
    """Continue tails beyond the support, which has a lower end where xi > 0 and an upper one where xi < 0."""
    lower, upper = xp.where(xi > 0, -np.inf, 0.0), xp.where(xi > 0, 0.0, -np.inf)
    return xp.where(inside, tails[0], lower), xp.where(inside, tails[1], upper)


def gumbel_start(y: np.ndarray, w: Weights, mu: Array | None, scale: Array | None) -> tuple[float, float]:
    """Guess a Gumbel's location and scale, each given the other where that is known."""
    centre = average(y, w) if mu is None else mu
    guess = max(deviation(y, w, centre) / GUMBEL_SD, float((y - centre).min()) / LOWEST_START)
    used = guess if scale is None else float(np.mean(scale))
    return y.min() - used * math.log(average(np.exp((y.min() - y) / used), w)), guess


def covering_scale(distances: Array, xi: Array) -> float:
    """Give a scale at which values at these distances from the location are all well inside the support."""
    return 2 * float(np.max(-xi * distances))


def tail_mgf(t: float, p: Params) -> Array:
    """Give E exp(tY) as `mgf` does: infinite unless the tail is light enough, and then without a closed form."""
    return np.where((p["xi"] < 0) | ((p["xi"] == 0) & (t * p["sigma"] < 1)), np.nan, np.inf)


def shape_cautions(xi: Array) -> list[Diagnostic]:
    """Say where the shape makes the maximum, or its standard errors, invalid."""
    lowest = float(np.min(xi))
    if lowest < UNBOUNDED and lowest != -1:  # only a fixed xi is exactly -1, and the density is then finite
        return [diagnostic("unbounded_shape", xi=lowest)]
    if lowest <= IRREGULAR:
        return [diagnostic("irregular_shape", xi=lowest)]
    return []
