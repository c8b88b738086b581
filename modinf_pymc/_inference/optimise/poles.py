"""Find where a `LogDensity` prior is infinite inside the support, as 1 / |mu| is at 0.

A search or a sampler that stays near the data never meets such a point, and would report nothing wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._spec.expression import Expression
from modinf_pymc._spec.prior import Prior

GAPS = np.array([1e-9, 1e-12])  # from a pole, between which the power of its growth is measured
INFINITE_MASS = 0.999  # the power, less rounding errors, from which the integral around a pole diverges


@dataclass(frozen=True)
class Pole:
    """Near `place`, the prior density grows as the distance of `name` from it to the power of minus `power`."""

    name: str
    place: float
    power: float

    @property
    def has_infinite_mass(self) -> bool:
        """Whether it makes the posterior improper."""
        return self.power > INFINITE_MASS

    def __str__(self) -> str:
        return f"{self.name} = {self.place:.6g}"


def _parts_without(expression: Expression, name: str) -> Iterator[Expression]:
    """Yield the largest parts of an expression that do not read `name`."""
    if name not in expression.names:
        yield expression
        return
    for argument in expression.args:
        yield from _parts_without(argument, name)


def _places(priors: Sequence[Prior], name: str, known: dict[str, float]) -> np.ndarray:
    """Give the values at which a term such as mu, log(mu), mu - 3 or 2 * mu + 1 would be 0."""
    parts = [part for prior in priors for part in _parts_without(prior.arguments[0][1], name)]
    numbers = np.unique(np.abs(np.hstack([0.0, 1.0, *(part.evaluate(known) for part in parts)])))
    ratios = np.unique(numbers[:, None] / numbers[numbers > 0])
    return np.unique(np.outer([-1, 1], ratios[np.isfinite(ratios)])) + 0.0


def _log_prior(priors: Sequence[Prior], name: str, known: dict[str, float], x: np.ndarray) -> np.ndarray:
    return sum((prior.log_density(known | {name: x}, name) for prior in priors), np.zeros(x.shape))


def _is_inside(bound: BoundModel, values: np.ndarray, name: str, sides: np.ndarray) -> bool:
    """Tell whether the data are possible on both sides of a place."""
    points = np.tile(values, (len(sides), 1))
    points[:, bound.layout.index[name]] = sides
    low, high = BOUNDS[bound.layout.free[name].support]
    return bool(((sides > low) & (sides < high)).all() and np.isfinite(bound.log_likelihood(points)).all())


def _poles_in(bound: BoundModel, values: np.ndarray, name: str, priors: Sequence[Prior]) -> Iterator[Pole]:
    layout = bound.layout
    known = dict(zip([*layout.names, *layout.fixed], layout.complete(values), strict=True))
    places = _places(priors, name, known)
    for place in places[_log_prior(priors, name, known, places) == np.inf]:
        gaps = GAPS * max(abs(place), 1.0)
        near, nearer = _log_prior(priors, name, known, place + gaps)
        if _is_inside(bound, values, name, place + np.array([-1, 1]) * gaps[0]):
            yield Pole(name, float(place), float((nearer - near) / np.log(GAPS[0] / GAPS[1])))


def poles(bound: BoundModel, values: np.ndarray) -> list[Pole]:
    """Find the poles in each parameter, with the others held at reported `values`."""
    free, found = bound.layout.free, list[Pole]()
    kernels = [item.prior for item in free.values() if item.prior and item.prior.is_kernel]
    for name, item in free.items():
        priors = [prior for prior in kernels if name in prior.names]
        if priors and not item.entries:
            with np.errstate(all="ignore"):
                found += _poles_in(bound, values, name, priors)
    return found
