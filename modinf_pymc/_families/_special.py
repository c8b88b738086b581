"""Log tail probabilities and gamma ratios that keep their digits, and their derivatives, at extreme arguments.

Each ``*_tails`` function returns the pair (log P(X <= x), log P(X > x)).
"""

import math
from collections.abc import Callable

import numpy as np

from modinf_pymc._families._ops import Array, Ops
from modinf_pymc._numerics.quadrature import HALF_LINE_NODES, HALF_LINE_WEIGHTS

type Tails = tuple[Array, Array]

LARGE_SHAPE = 100.0  # from here on, three terms of Stirling's series are exact in double precision


def _stirling_correction(x: Array) -> Array:
    """Give 1 / (12 x) - 1 / (360 x^3), the terms of Stirling's series for log Gamma(x) that fall with x."""
    inverse = 1 / x
    return inverse * (1 / 12 - inverse**2 / 360)


def log_gamma_ratio(a: Array, y: Array, xp: Ops) -> Array:
    """Compute log(Gamma(a + y) / (Gamma(a) a^y)), which tends to 0 as `a` grows."""
    large = a > LARGE_SHAPE
    big, small = xp.where(large, a, LARGE_SHAPE), xp.where(large, 1.0, a)
    correction = _stirling_correction(big + y) - _stirling_correction(big)
    series = (big + y - 0.5) * xp.log1p(y / big) - y + correction
    return xp.where(large, series, xp.gammaln(small + y) - xp.gammaln(small) - y * xp.log(small))


def log_choose(n: Array, y: Array, xp: Ops) -> Array:
    """Compute the log of n choose y. It keeps its digits for any n, unless both y and n - y are huge."""
    fewer = xp.minimum(y, n - y)
    return log_gamma_ratio(n - fewer + 1, fewer, xp) + fewer * xp.log(n - fewer + 1) - xp.gammaln(fewer + 1)


def from_smaller(log_small: Array, upper: Array, xp: Ops) -> Tails:
    """Give both tails from the smaller, which is the upper one where `upper` says so."""
    log_large = xp.log1mexp(log_small)
    return xp.where(upper, log_large, log_small), xp.where(upper, log_small, log_large)


def _integrated_tails(log_density: Callable[[Array], Array], t: Array, slope: Array, bend: Array, xp: Ops) -> Tails:
    """Integrate a log-concave density from `t` away from its mode. All arguments have a last axis of length 1."""
    upper = slope < 0
    step = xp.constant(1 / (xp.maximum(slope, -slope) + xp.sqrt(bend)))
    peak = xp.constant(log_density(t))
    heights = xp.exp(log_density(t + xp.where(upper, step, -step) * HALF_LINE_NODES) - peak)
    integral = (heights * HALF_LINE_WEIGHTS).sum(axis=-1)
    return from_smaller((peak + xp.log(step))[..., 0] + xp.log(integral), upper[..., 0], xp)


def gamma_tails(log_x: Array, shape: Array, xp: Ops) -> Tails:
    """Give the tails of a gamma distribution with rate 1."""
    t, a = xp.array(log_x)[..., None], xp.array(shape)[..., None]
    scale = xp.gammaln(a)
    return _integrated_tails(lambda s: a * s - xp.exp(xp.minimum(s, 200.0)) - scale, t, a - xp.exp(t), xp.exp(t), xp)


def beta_tails(logit_x: Array, alpha: Array, beta: Array, xp: Ops) -> Tails:
    """Give the tails of a beta distribution. `alpha` may be huge."""
    t, a, b = (xp.array(item)[..., None] for item in (logit_x, alpha, beta))
    scale = xp.gammaln(b) - log_gamma_ratio(a, b, xp) - b * xp.log(a)
    x, rest = xp.sigmoid(t), xp.sigmoid(-t)
    return _integrated_tails(
        lambda s: -a * xp.softplus(-s) - b * xp.softplus(s) - scale, t, a * rest - b * x, (a + b) * x * rest, xp
    )


def student_tails(z: Array, dof: Array, xp: Ops) -> Tails:
    """Give the tails of Student's t, through t = asinh(z / sqrt(dof)), whose density is cosh(t)^-dof."""
    nu = xp.array(dof)[..., None]
    t = xp.arcsinh(xp.array(z)[..., None] / xp.sqrt(nu))
    scale = log_gamma_ratio(nu / 2, 0.5, xp) + 0.5 * xp.log(nu / (2 * math.pi))

    def log_density(s: Array) -> Array:
        inner = xp.clip(s, -30.0, 30.0)
        return scale - nu * (xp.log1p(2 * xp.sinh(inner / 2) ** 2) + xp.sign(s) * (s - inner))

    return _integrated_tails(log_density, t, -nu * xp.tanh(t), nu * (1 - xp.tanh(t) ** 2), xp)


def normal_tails(z: Array, xp: Ops) -> Tails:
    """Give the tails of the standard normal."""
    return xp.log_ndtr(z), xp.log_ndtr(-z)


def laplace_tails(z: Array, xp: Ops) -> Tails:
    """Give the tails of the standard Laplace distribution."""
    return from_smaller(xp.where(z > 0, -z, z) - math.log(2), z > 0, xp)


def logistic_tails(z: Array, xp: Ops) -> Tails:
    """Give the tails of the standard logistic distribution. Their sum is its log density."""
    return -xp.softplus(-z), -xp.softplus(z)


def hazard_tails(log_hazard: Array, xp: Ops) -> Tails:
    """Give the tails from the log of the cumulative hazard."""
    tiny = log_hazard < -35
    return xp.where(tiny, log_hazard, xp.log1mexp(-xp.exp(xp.clip(log_hazard, -35.0, 6.0)))), -xp.exp(log_hazard)


def gumbel_tails(z: Array, xp: Ops) -> Tails:
    """Give the tails of the standard Gumbel distribution of maxima."""
    upper, lower = hazard_tails(-z, xp)
    return lower, upper


def log_between(low: Tails, high: Tails, xp: Ops) -> Array:
    """Give log P(low < X <= high), as a difference of the two smaller tails."""
    left = high[0] < low[1]
    larger, smaller = xp.where(left, high[0], low[1]), xp.where(left, low[0], high[1])
    return larger + xp.log1mexp(smaller - larger)


def log_odds(p: Array, xp: Ops) -> Array:
    """Give log(p / (1 - p)). Spelt so, PyTensor undoes a logistic function in `p` exactly."""
    return xp.log(p) - xp.log(1 - p)


def log_trials(successes: Array, failures: Array, p: Array, xp: Ops) -> Array:
    """Give the log probability of one order of successes and failures. PyMC's log1p(-p) loses p near 1."""
    return xp.where(successes > 0, successes * xp.log(p), 0.0) + xp.where(failures > 0, failures * xp.log(1 - p), 0.0)


def log_trials_by_odds(successes: Array, failures: Array, logit_p: Array) -> Array:
    """Give the same in NumPy, from the log odds."""
    return -successes * np.logaddexp(0, -logit_p) - failures * np.logaddexp(0, logit_p)
