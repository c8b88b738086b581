"""What a family provides: a PyMC distribution, its SciPy equivalent, its response's encoding, and starting values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from modinf_pymc._diagnostics import Diagnostic
from modinf_pymc._families._ops import NUMPY, Array, Ops
from modinf_pymc._families._pymc import custom_distribution, logp_of, stock_distribution
from modinf_pymc._families._special import Tails
from modinf_pymc._families._summaries import Weights

type Params = Mapping[Any, Array]  # by name: a family's parameters, and any arrays that encode a row beside `y`
type Encoded = dict[str, np.ndarray]  # `y`, the observed variable, and any further arrays with one entry a row

LARGEST_COUNT = 2**53  # from here on, floats skip whole numbers
LARGEST_VALUE = 1e150  # its square is still a float
SMALLEST_VALUE = 1e-150  # and its square is still not 0
HUGE_COUNT = 1e7  # its log factorial has a rounding error of about 1e-7
LOG_UNDERFLOW = -600  # below this, SciPy's tail probabilities run out of digits
VECTORS = ("simplex", "ordered", "correlation")
BOUNDS = {
    "real": (-math.inf, math.inf),
    "positive": (0.0, math.inf),
    "unit": (0.0, 1.0),
    "autocorrelation": (-1.0, 1.0),
}


@dataclass(frozen=True)
class Parameter:
    """A parameter of a family.

    `support` is ``real``, ``positive``, ``unit``, ``count`` (a whole number that must be fixed), or that of a vector:
    ``simplex``, ``ordered`` or ``correlation``.
    `role` picks the default prior: ``location``, ``scale`` (no spread at 0), ``shape`` (no spread at infinity),
    ``tail`` (another family at infinity), or none.
    """

    name: str
    support: str
    role: str = ""
    link: str | None = None  # the one link that its formula has, where there is no choice
    entry: int | None = None  # for one of several such as ``mu[a]``, the place of its label or column

    @property
    def stem(self) -> str:
        """Its name without any label or column. A formula or a prior for this covers every entry."""
        return self.name if self.entry is None else self.name.partition("[")[0]

    @property
    def is_vector(self) -> bool:
        """Whether its value at a row is a vector, along the last axis."""
        return self.support in VECTORS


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


@dataclass(frozen=True)
class Recorded:
    """A response as it was written down. A row lies in (low, high], or was seen where there is no other `high`.

    `refuse(rows, problem)` raises an error that names the first of the marked rows. `bounds` is what the
    family's own `bounds` gave for these rows.
    """

    low: np.ndarray
    high: np.ndarray | None
    is_integer: bool
    refuse: Callable[[np.ndarray, str], NoReturn]
    bounds: Encoded = field(default_factory=dict)

    @property
    def seen(self) -> np.ndarray | np.bool_:
        """Mark the rows whose value is known exactly."""
        return np.True_ if self.high is None else self.low == self.high

    def forbid(self, rows: np.ndarray, problem: str) -> None:
        """Raise if any row is marked."""
        if np.any(rows):
            self.refuse(rows, problem)


class Distribution:
    """A distribution evaluated with SciPy, broadcast over its parameters."""

    discrete: bool = False
    least_tail: float = 1e-150  # the smallest tail probability that `ppf` and `isf` can be trusted with
    columns: tuple[str, ...] = ()  # where a value is a vector, along the last axis, the names of its entries
    has_atom: bool = False  # whether it has a mass at 0, and a density elsewhere
    kinked: bool = False  # whether the density has a corner at its median, written as abs((y - location) / scale)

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

    def isf(self, q: Array, p: Params) -> Array:
        """Give the value that is exceeded with probability `q`."""
        return self._call("isf", p, q)

    def recursion(self, p: Params) -> tuple[Array, Array, Array] | None:
        """Give P(0), a and b, for a count with P(k) = (a + b / k) P(k − 1): the class of Panjer (1981)."""
        return None

    def parts(self, p: Params) -> list[tuple[Array, "Distribution", Params]]:
        """Give the distributions that it is a mixture of, each with its share and parameters."""
        return [(1.0, self, p)]

    def margin(self, column: int) -> "Distribution":
        """Give the distribution of one entry of a vector. It takes the same parameters."""
        raise NotImplementedError

    def joint_terms(self, y: Array, p: Params) -> list[Array]:
        """Give for each component of a mixture the log of its share times the likelihood of encoded rows."""
        return [self.log_likelihood(y, p)]

    def bracket(self, q: float, p: Params) -> list[Array]:
        """Give values whose range holds the `q` quantile."""
        return [self.ppf(q, p)]

    def mean(self, p: Params, xp: Ops = NUMPY) -> Array:
        """Give the mean."""
        return self._call("mean", p)

    def variance(self, p: Params) -> Array:
        """Give the variance."""
        return self._call("var", p)

    def support(self, p: Params) -> tuple[Array, Array]:
        """Give the ends of the response's range that no free parameter can move."""
        return -math.inf, math.inf

    def exists(self, p: Params) -> Array:
        """Mark where there is such a distribution. There is none if truncation leaves no mass."""
        return np.True_

    def cautions(self, p: Params) -> list[Diagnostic]:
        """Say where the usual theory fails at an estimate `p`."""
        return []

    def mgf(self, t: float, p: Params) -> Array:
        """Give E exp(tY), the mean behind a response such as ``log(y)``. NaN is finite, but has no closed form."""
        return np.nan

    def rvs(self, p: Params, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw encoded values."""
        dist, keywords = self.scipy(p)
        return dist.rvs(**keywords, size=size, random_state=rng)

    def decode(self, y: np.ndarray) -> np.ndarray:
        """Put encoded values on the response's own scale."""
        return y

    def on_model_scale(self, y: np.ndarray) -> np.ndarray:
        """Undo `decode`."""
        return y

    def log_likelihood(self, y: Array, p: Params) -> Array:
        """Give the log-likelihood of encoded rows."""
        return self.logpdf(y, p)


class FromLogTails(Distribution):
    """A distribution that defines `log_tails`, from which its tail probabilities follow."""

    def cdf(self, y: Array, p: Params) -> Array:
        return np.exp(self.log_tails(y, p)[0])

    def sf(self, y: Array, p: Params) -> Array:
        return np.exp(self.log_tails(y, p)[1])


class Family(Distribution):
    """An observation family. Methods take parameters as `native` returns them.

    Its PyMC distribution is the one named `pymc_name`. Where PyMC's density loses digits or derivatives, a family
    defines ``logp(y, ...)`` with its parameters as named arguments, and that goes into the model in its place.
    """

    parameters: tuple[Parameter, ...]
    response: Support = REALS
    pymc_name: str
    # In a regression: the parameter that the main formula predicts, and the parameters where they differ.
    predicted: str | None = None
    regression_parameters: tuple[Parameter, ...] | None = None
    shifts: bool = False  # whether adding c to the data adds c to `mu` and changes nothing else
    gaussian: bool = False  # whether `working(y)` is normal with parameters `mu` and `sigma`
    mixes: bool = True
    censors: bool = True
    labelled: bool = False  # whether the response is a label and not a number
    ordered: bool = False  # whether its labels have an order, with cuts between them in the place of an intercept
    label_limits: tuple[int, int] = (1, 2000)  # the fewest and the most labels
    links: tuple[str, ...] = ()  # those that it applies itself, in the place of the main formula's
    has_moving_end: bool = False  # whether the support ends where the parameters say, with no bound on any one
    reshaped: bool = False  # whether a wrapper has changed the distribution, so that no closed form holds
    bound_columns: tuple[str, ...] = ()  # the columns that bound each row's value; an empty cell is an open end

    @property
    def name(self) -> str:
        """The name that a spec uses."""
        return type(self).__module__.rpartition(".")[2]

    @property
    def has_spreads(self) -> bool:
        """Whether `sigma` is that of a normal, which may be given as a variance or a precision, under any wrapper."""
        return self.gaussian

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one row's encoded response."""
        return (len(self.columns),) if self.columns else ()

    def support(self, p: Params) -> tuple[Array, Array]:
        return self.response.low, self.response.high

    def configured(self, options: Mapping[str, Any]) -> "Family":
        """Give the form that a spec asks for, by its ``link``, its ``columns`` and whether it has a ``regression``."""
        return self

    def with_labels(self, labels: tuple[str, ...]) -> "Family":
        """Give the form for a response with these labels."""
        return self

    def native(self, p: Params) -> Params:
        """Turn a regression's parameters into the family's own."""
        return p

    def joined(self, components: list[Params], shares: list[Array]) -> Params:
        """Put the parameters of all components together. Only a mixture has more than one, and `shares`."""
        return components[0]

    def bounds(self, columns: Mapping[str, np.ndarray], refuse: Callable[[str, np.ndarray, str], NoReturn]) -> Encoded:
        """Check the `bound_columns`, and give the arrays that go among the parameters."""
        return {}

    def truncation(self, p: Params) -> tuple[Array, Array]:
        """Give the lowest and the highest value that could be seen, given the arrays of `bounds`."""
        return -math.inf, math.inf

    def encode(self, response: Recorded) -> Encoded:
        """Check the values that were seen against the support, and give the arrays that the density reads."""
        y, seen = response.low, response.seen
        need = f"the {self.name} family needs {self.response.text}"
        ends = np.array([y.min(), y.max()])  # looking at these first spares long data most of the passes
        if self.response.excludes(ends).any():
            response.forbid(self.response.excludes(y) & seen, need)
        if self.discrete and not response.is_integer:
            response.forbid((y != np.floor(y)) & seen, need)
        if self.discrete and ends[1] >= LARGEST_COUNT:
            response.forbid((y >= LARGEST_COUNT) & seen, "counts from 2**53 up cannot be held exactly")
        if np.abs(ends).max() > LARGEST_VALUE:
            response.forbid((np.abs(y) > LARGEST_VALUE) & seen, "its square would overflow. Change the unit")
        if 0 < np.abs(ends).max() < SMALLEST_VALUE and (self.shifts or not self.gaussian):
            response.forbid((y != 0) & seen, "the values are so small that their squares would be 0. Change the unit")
        return {"y": y}

    def shifted(self, rows: Encoded, shift: float) -> Encoded:
        """Take `shift` off an encoded response."""
        return rows | {"y": rows["y"] - shift}

    def typical(self, rows: Encoded) -> np.ndarray:
        """Give a plausible value for each encoded row."""
        return rows["y"]

    def least(self, rows: Encoded) -> np.ndarray:
        """Give the lowest value that each encoded row can have had."""
        return rows["y"]

    def start(self, y: np.ndarray, w: Weights, known: Params) -> dict[str, Array]:
        """Give rough estimates, inside the support, given the `known` parameters (numbers or one value a row)."""
        raise NotImplementedError

    def working(self, y: np.ndarray, known: Params) -> np.ndarray:
        """Guess the predicted parameter from each row alone. Its entries, if it has any, run along the last axis."""
        return y

    def limits(self, y: np.ndarray) -> dict[str, tuple[float, float]]:
        """Give the bounds that the data put on parameters."""
        return {}

    def point_mass(self, y: float, known: Params) -> dict[str, float]:
        """Give the limits of parameters as the distribution closes in on `y`, where a search cannot tell them."""
        return {}

    def default_priors(self, y: np.ndarray) -> dict[str, str]:
        """Give the default priors that do not follow from a parameter's role."""
        return {}

    def largest_factorial(self, y: np.ndarray, known: Params) -> float:
        """Give the largest count whose log factorial must cancel against other terms of the log-likelihood."""
        return 0.0

    @property
    def has_cautions(self) -> bool:
        """Whether `cautions` can have anything to say, so that other fits are spared the parameters of every row."""
        return type(self).cautions is not Family.cautions

    def conflict(self, y: Array, known: Params) -> tuple[Array, str] | None:
        """Mark the rows that fixed parameters rule out, and say what a value must be."""
        return None

    def location(self, p: Params, xp: Ops) -> Array:
        """Give the number that a mixture's components are ordered by."""
        return p["mu"] if "mu" in p else self.mean(p, xp)

    def distribution(self, p: Params, size: Any = None) -> Array:
        """Make the unnamed PyMC variable. Every parameter has a first axis of rows, or of length 1."""
        own = {item.name: p[item.name] for item in self.parameters}
        return custom_distribution(self, own, size) if hasattr(self, "logp") else stock_distribution(self, own, size)

    def log_density(self, y: Array, p: Params) -> Array:
        """Build the log-likelihood of encoded rows, in PyTensor."""
        if hasattr(self, "logp"):
            return self.logp(y, **{item.name: p[item.name] for item in self.parameters})
        return logp_of(self.distribution(p), y)

    def tails(self, y: Array, p: Params, xp: Ops) -> Tails:
        """Give log P(Y <= y) and log P(Y > y), for `y` inside the support, without underflow."""
        raise NotImplementedError

    def log_tails(self, y: Array, p: Params) -> Tails:
        """Give SciPy's tails, continued by `tails` where they underflow."""
        lower, upper = super().log_tails(y, p)
        if min(np.min(lower, initial=0), np.min(upper, initial=0)) > LOG_UNDERFLOW:
            return lower, upper
        far_lower, far_upper = self.tails(y, p, NUMPY)
        return (
            np.where(~(lower >= LOG_UNDERFLOW) & np.isfinite(far_lower) & (y >= self.response.low), far_lower, lower),
            np.where(~(upper >= LOG_UNDERFLOW) & np.isfinite(far_upper), far_upper, upper),
        )
