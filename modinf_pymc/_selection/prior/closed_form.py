"""Maximise an evidence that has a closed form, on scales where no number has a bound."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
from scipy import optimize, special

from modinf_pymc._diagnostics import Diagnostics, diagnostic

type LogEvidence = Callable[[Mapping[str, float]], float]

SCAN = np.arange(-27.0, 28.0, 3.0)  # on a log scale
REACH = 30.0  # from the scan's best point
STEP, PROBE = 0.05, 8.0
FLAT = 1e-4  # a loss in the log evidence, over the length of a probe, that leaves a direction undetermined
NO_LOSS = 1e-7
_TO_VALUE: dict[str, Callable[[float], float]] = {"real": float, "positive": np.exp, "unit": special.expit}
_TO_COORDINATE: dict[str, Callable[[float], float]] = {"real": float, "positive": np.log, "unit": special.logit}


def moved(value: float, support: str, distance: float) -> float:
    """Move a value by a distance on its unbounded scale."""
    return float(_TO_VALUE[support](_TO_COORDINATE[support](value) + distance))


class Search:
    """Coordinates are distances from `centre`, in `units`."""

    def __init__(self, evidence: LogEvidence, supports: Mapping[str, str], start: Mapping[str, float]) -> None:
        self.evidence, self.supports, self.centre = evidence, supports, dict(start)
        self.units = np.ones(len(supports))

    def values(self, u: np.ndarray) -> dict[str, float]:
        pairs = zip(self.supports.items(), u * self.units, strict=True)
        return {name: moved(self.centre[name], support, distance) for (name, support), distance in pairs}

    def loss(self, u: np.ndarray) -> float:
        return -self.evidence(self.values(u))

    def scan(self, guesses: list[float]) -> None:
        """Try each number across many powers of ten. A lower maximum at complete pooling is common."""
        for name, support in self.supports.items():
            trials = guesses if support == "real" else [float(_TO_VALUE[support](own)) for own in SCAN]
            options = [self.centre | {name: own} for own in [self.centre[name], *trials]]
            self.centre = max(options, key=self.evidence)

    def measure(self) -> None:
        """Give each real number the unit over which the log evidence moves by about 1."""
        here = self.evidence(self.centre)
        for i, (name, support) in enumerate(self.supports.items()):
            steps = 10.0 ** np.arange(-9, 13) if support == "real" else ()
            changes = (
                own for own in steps if abs(self.evidence(self.centre | {name: self.centre[name] + own}) - here) > 0.1
            )
            self.units[i] = next(changes, 1.0)

    def climb(self, first_step: float, tolerance: float) -> bool:
        """Run Nelder and Mead's method, which steps back from any prior that is not valid."""
        size, is_real = len(self.units), np.array([own == "real" for own in self.supports.values()])
        simplex = np.vstack([np.zeros(size), first_step * np.eye(size)])
        options = {
            "initial_simplex": simplex,
            "xatol": tolerance,
            "fatol": np.inf,
            "adaptive": size > 2,
            "maxfev": 1500 * size,
        }
        bounds = np.outer(np.where(is_real, np.inf, REACH), [-1, 1])
        found = optimize.minimize(self.loss, simplex[0], method="Nelder-Mead", bounds=bounds, options=options)
        self.centre = self.values(found.x)
        return bool(found.success)

    def flattest(self) -> np.ndarray:
        """Give the direction of the least curvature."""
        steps = STEP * np.eye(len(self.units))
        hessian = [
            [self.loss(a + b) - self.loss(a - b) - self.loss(b - a) + self.loss(-a - b) for a in steps] for b in steps
        ]
        return np.linalg.eigh(np.nan_to_num(hessian, nan=0, posinf=1e9, neginf=-1e9))[1][:, 0]


def _judged(search: Search) -> Diagnostics:
    """Where the top is a plateau, say so, and go back to its near edge, where the numbers still have their digits."""
    direction, top = search.flattest(), search.loss(np.zeros(len(search.units)))
    direction = np.where(np.abs(direction) > 0.05, np.sign(direction), 0)  # a limit keeps the ratios of its numbers
    noise = FLAT + 1e-9 * abs(top)
    if all(search.loss(way * PROBE * direction) - top > noise for way in (1, -1)):
        return ()
    names = [name for name, own in zip(search.supports, direction, strict=True) if own]
    back = max((1, -1), key=lambda way: np.nan_to_num(search.loss(way * 2 * REACH * direction), posinf=top))
    distances = np.arange(1, 3 * REACH)
    losses = np.array([search.loss(back * own * direction) - top for own in distances])
    if not (losses[np.isfinite(losses)] > 100 * noise).any():
        return (diagnostic("prior_undetermined", parameters=names),)
    level = distances[losses < NO_LOSS * max(1, abs(top) / 1000)]
    search.centre = search.values(back * level.max(initial=0) * direction)
    return (diagnostic("prior_at_boundary", parameters=names),)


def to_limits(evidence: LogEvidence, supports: Mapping[str, str], best: dict[str, float]) -> list[str]:
    """Move on, in `best`, the bounded numbers that lose nothing toward a limit, alone or all together. Name them."""
    bounded, least = [name for name, support in supports.items() if support != "real"], evidence(best) - FLAT
    for names, way in product([*([name] for name in bounded), bounded], (-PROBE / 2, PROBE / 2)):
        further = {name: moved(best[name], supports[name], way) for name in names}
        if names and evidence(best | further) > least:
            best |= further
            return names + to_limits(evidence, {name: supports[name] for name in bounded if name not in names}, best)
    return []


def maximise(
    evidence: LogEvidence, supports: Mapping[str, str], start: Mapping[str, float], guesses: list[float]
) -> tuple[dict[str, float], Diagnostics]:
    """Give the best numbers, with what is irregular about them. `guesses` are likely values of the real ones."""
    search = Search(evidence, supports, start)
    for first_step, tolerance in ((1.0, 1e-2), (0.1, 1e-7)):
        search.scan(guesses)
        search.measure()
        has_arrived = search.climb(first_step, tolerance)
    notes = _judged(search)
    return search.centre, notes or (() if has_arrived else (diagnostic("prior_not_converged"),))
