"""What a family provides: a SciPy side, a PyMC side, and estimates to start from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._special import Tails

type Params = Mapping[str, Array]
type Weights = np.ndarray | None  # None: each row counts once

PIECE = 65_536  # numbers that stay in the processor's cache
BOUNDS = {"real": (-math.inf, math.inf), "positive": (0.0, math.inf), "unit": (0.0, 1.0)}


@dataclass(frozen=True)
class Parameter:
    """A parameter of a family.

    `support` is ``real``, ``positive``, ``unit``, ``simplex`` or ``count`` (a whole number that must be fixed).
    `role` picks the default prior: ``location``, ``scale`` (no spread at 0), ``shape`` (no spread at infinity),
    ``tail`` (another family at infinity), or none.
    """

    name: str
    support: str
    role: str = ""


@dataclass(frozen=True)
class Support:
    """The values that a response may take."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    closed: bool = True

    def excludes(self, y: Array) -> Array:
        """Mark the values that lie outside the bounds."""
        return (y < self.low) | (y > self.high) if self.closed else (y <= self.low) | (y >= self.high)


REALS = Support("a finite number")
POSITIVES = Support("a number above 0", 0.0, closed=False)
COUNTS = Support("a whole number from 0 up", 0.0)


def average(x: Array, w: Weights) -> float:
    """Give a weighted mean."""
    return float(x.sum() / x.size if w is None else (x * w).sum() / w.sum())


def mean_square(x: np.ndarray, w: Weights, centre: Array) -> float:
    """Give the mean squared distance from `centre`. A long array is taken in pieces, so that it is never copied."""
    if w is not None or np.ndim(centre):
        return average((x - centre) ** 2, w)
    return sum(float((gap := x[i : i + PIECE] - centre) @ gap) for i in range(0, len(x), PIECE)) / len(x)


def deviation(x: np.ndarray, w: Weights, centre: Array) -> float:
    """Give the root mean square distance from `centre`, or a stand-in of the data's size where that is 0."""
    spread = math.sqrt(mean_square(x, w, centre))
    # The mean of equal values can be off by a rounding error.
    constant = spread <= 1e-14 * abs(x[0]) and not np.ptp(x - centre)
    return (abs(average(x, w)) or 1.0) if constant else spread


def median(x: np.ndarray, w: Weights) -> float:
    """Give the median of the rows as repeated by their weights."""
    if w is None:
        return float(np.median(x))
    order = np.argsort(x)
    total = np.cumsum(w[order])
    return float(x[order][[np.searchsorted(total, total[-1] / 2, side) for side in ("left", "right")]].mean())


def _whole(value: Array) -> Array:
    return np.int64(value) if isinstance(value, int | float) else value.astype("int64")


class Distribution:
    """A distribution evaluated with SciPy, broadcast over its parameters."""

    discrete: ClassVar[bool] = False

    def scipy(self, p: Params) -> tuple[Any, dict[str, Array]]:
        """Give the SciPy distribution and its keyword arguments."""
        raise NotImplementedError

    def _call(self, method: str, p: Params, *args: Array) -> Array:
        dist, keywords = self.scipy(p)
        return getattr(dist, method)(*args, **keywords)

    def logpdf(self, y: Array, p: Params) -> Array:
        """Give the log mass or density."""
        return self._call("logpmf" if self.discrete else "logpdf", p, y)

    def cdf(self, y: Array, p: Params) -> Array:
        """Give P(Y <= y)."""
        return self._call("cdf", p, y)

    def sf(self, y: Array, p: Params) -> Array:
        """Give P(Y > y)."""
        return self._call("sf", p, y)

    def log_tails(self, y: Array, p: Params) -> Tails:
        """Give log P(Y <= y) and log P(Y > y)."""
        return np.log(self.cdf(y, p)), np.log(self.sf(y, p))

    def ppf(self, q: Array, p: Params) -> Array:
        """Give the quantile function."""
        return self._call("ppf", p, q)

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        """Give the mean."""
        return self._call("mean", p)

    def mgf(self, t: float, p: Params) -> Array | None:
        """Give E exp(tY) where it has a closed form. It is the mean behind a response such as ``log(y)``."""
        return None

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw values."""
        dist, keywords = self.scipy(p)
        return dist.rvs(**keywords, size=size, random_state=rng)


class Family(Distribution):
    """An observation family. Methods take parameters as `native` returns them."""

    parameters: ClassVar[tuple[Parameter, ...]]
    response: ClassVar[Support] = REALS
    pymc_name: ClassVar[str]
    # In a regression: the parameter that the main formula predicts, and the parameters where they differ.
    predicted: ClassVar[str | None] = None
    regression_parameters: ClassVar[tuple[Parameter, ...] | None] = None
    shifts: ClassVar[bool] = False  # whether adding c to the data adds c to `mu` and changes nothing else
    gaussian: ClassVar[bool] = False  # whether `working(y)` is normal with parameters `mu` and `sigma`
    mixes: ClassVar[bool] = True
    censors: ClassVar[bool] = True
    labelled: ClassVar[bool] = False  # whether the response is a label and not a number
    kinked: ClassVar[bool] = False  # whether `logp` uses its `absolute` argument

    @property
    def name(self) -> str:
        """The name that a spec uses."""
        return type(self).__module__.rpartition(".")[2]

    def native(self, p: Params) -> Params:
        """Turn a regression's parameters into the family's own."""
        return p

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        """Give rough estimates, inside the support, given the `known` parameters (numbers or one value a row)."""
        raise NotImplementedError

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        """Guess the predicted parameter from each row alone."""
        return y

    def limits(self, y: np.ndarray) -> dict[str, tuple[float, float]]:
        """Give the bounds that the data put on parameters."""
        return {}

    def point_mass(self, y: float) -> dict[str, float]:
        """Give the limits of parameters as the distribution closes in on `y`, where a search cannot tell them."""
        return {}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        """Give the default priors that do not follow from a parameter's role."""
        return {}

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        """Mark the rows that fixed parameters rule out, and say what a value must be."""
        return None

    def location(self, p: Params, xp: Ops) -> Array:
        """Give the number that a mixture's components are ordered by."""
        return p["mu"] if "mu" in p else self.mean(p, xp)

    def pymc_variable(self, name: str | None, p: Params, **options: Any) -> Array:
        """Make the PyMC variable, or without a name the bare distribution."""
        import pymc as pm

        kind = getattr(pm, self.pymc_name)
        arguments = {i.name: _whole(p[i.name]) if i.support == "count" else p[i.name] for i in self.parameters}
        return kind.dist(**arguments, **options) if name is None else kind(name, **arguments, **options)

    def logp(self, y: Array, p: Params, absolute: Callable[[Array], Array]) -> Array:
        """Build the log density in PyTensor."""
        import pymc as pm

        return pm.logp(self.pymc_variable(None, p), y, warn_rvs=False)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        """Give log P(Y <= y) and log P(Y > y), for `y` inside the support, without underflow."""
        raise NotImplementedError

    def log_tails(self, y: Array, p: Params) -> Tails:
        """Give SciPy's tails, continued by `tails` where they underflow."""
        lower, upper = super().log_tails(y, p)
        if min(np.min(lower, initial=0), np.min(upper, initial=0)) > -600:
            return lower, upper
        far = self.tails(y, p, NUMPY)
        lower, upper = (np.where((a < -600) & np.isfinite(b), b, a) for a, b in zip((lower, upper), far, strict=True))
        return lower, upper


def log_odds(p: Params, xp: Ops) -> Array:
    """Give the log odds of `p`, from the link where there is one."""
    return p["logit_p"] if "logit_p" in p else xp.log(p["p"]) - xp.log1p(-p["p"])


def log_trials(successes: Array, failures: Array, p: Params) -> Array:
    """Give the log probability of one order of successes and failures, from the link's log odds."""
    return -successes * np.logaddexp(0, -p["logit_p"]) - failures * np.logaddexp(0, p["logit_p"])
