"""Choose coordinates for a model's unbounded numbers, so that optimisers and samplers never see the user's scale."""

import math
from collections.abc import Mapping

import numpy as np

from modinf_pymc._backend.spec.predictor import LinearPredictor, NormalPriors
from modinf_pymc._backend.spec.qr import factor, whiten
from modinf_pymc._data.curve_guess import CurveGuess
from modinf_pymc._data.design import Design
from modinf_pymc._data.rows import Key
from modinf_pymc._memory import require_memory
from modinf_pymc._spec.prior import Prior

WORKING_COPIES = 4  # of the design matrices, while they are factored
FAR_FROM_ZERO = 30  # ranges of the response; from here on, digits are saved by centring it
LONGEST_STEP = 1.0  # of a curve's parameter, against its size
PRIOR_REACH = 1e6  # prior standard deviations within which the data, and not the prior, surely holds the estimate


def _is_unbounded(design: Design, name: str, prior: Prior | None) -> bool:
    if design.layout.free[name].support != "real" or (prior and any(end.names for end in prior.bounds())):
        return False
    return design.constant_bounds(name, prior) == (-math.inf, math.inf)


def _normal_prior(design: Design, prior: Prior | None) -> tuple[float, float]:
    """Give a prior's rough centre and inverse spread, or zeros."""
    if prior is None or prior.kind.spread is None:
        return 0.0, 0.0
    guess = design.guesses.values if prior.names else {}
    sigma = guess.get("sigma", 1.0)
    rough = {"variance": sigma**2, "tau": sigma**-2} | guess
    values = prior.values({other: np.float64(rough.get(other.partition("[")[0], 1.0)) for other in prior.names})
    centre, precision = float(values[prior.kind.signed[0]]), 1 / abs(float(values[prior.kind.spread]))
    return (centre, precision) if math.isfinite(centre * precision) else (0.0, 0.0)


def _shift(design: Design, normal_priors: NormalPriors) -> float:
    """Choose a value to take off a response that is far from 0 for its spread, so that no digits are lost."""
    predictor, free = design.plan.predictors.get("mu"), design.layout.free
    if not design.plan.family.shifts or (predictor and predictor.link != "identity"):
        return 0.0
    low, high = design.guesses.extent
    for slot in design.layout.slots:
        levels = [
            normal_priors[name] for name in slot["mu"] if name in normal_priors and free[name].kind != "coefficient"
        ]
        if not levels or abs(low - levels[0][0]) * levels[0][1] >= PRIOR_REACH:
            return 0.0
    return low if abs(low) > FAR_FROM_ZERO * (high - low) else 0.0


class Whitening:
    """The whitened coordinates of one fit, under `priors` or an L2 `penalty`. `curvatures` weight the rows.

    Each of the `maps` gives some numbers as ``origin`` + ``basis`` @ z, with the basis' ``inverse``. `unit` is a
    large step in each of their coordinates. `arrays` are the rows' own, with each design matrix split by component
    into its ``whitened`` and ``raw`` columns. Where cuts take the place of an intercept, columns are centred:
    `centred` gives each one's mean by its coefficient, and `anchor` is the cut that the others are measured from.
    """

    def __init__(
        self, design: Design, priors: Mapping[str, Prior], penalty: float, curvatures: Mapping[str, np.ndarray]
    ) -> None:
        cells = sum(array.size for key, array in design.rows.arrays.items() if key.kind == "matrix")
        require_memory(8 * cells * (design.plan.components + WORKING_COPIES), "This fit", "Use fewer rows or columns.")
        self.normal_priors: NormalPriors = {}
        for name, item in design.layout.free.items():
            if not item.guess and _is_unbounded(design, name, priors.get(name)):
                penalised = penalty and item.kind == "coefficient"
                self.normal_priors[name] = (
                    (0.0, math.sqrt(penalty)) if penalised else _normal_prior(design, priors.get(name))
                )
        self.shift = _shift(design, self.normal_priors)
        self.maps: list[tuple[list[str], dict[str, np.ndarray]]] = []
        self.unit: list[float] = []
        self.arrays = {key: array for key, array in design.rows.arrays.items() if key.kind != "matrix"}
        self.predictors: dict[tuple[str, int], LinearPredictor] = {}
        for parameter in design.plan.predictors:
            for j in range(design.plan.components):
                self._add_predictor(design, parameter, j, curvatures.get(parameter))
        for name in self.normal_priors:
            if design.layout.free[name].kind == "parameter":
                self._add_location(design, name)
        for curve in design.guesses.curves.values():
            self._add_curve(design, curve)
        for name, item in design.layout.free.items():
            if item.guess and _is_unbounded(design, name, priors.get(name)):
                self._add_scalar(name, item.guess.start, item.guess.scale)
        self.centred = {name: mean for own in self.predictors.values() for name, mean in own.means.items()}
        self.anchor = 0
        for item in design.layout.free.values():
            if item.support == "ordered":
                self._add_cuts(design, len(item.entries))

    def _add_cuts(self, design: Design, size: int) -> None:
        """Anchor them at the middle one, or as near as lies between labels that were seen."""
        seen = np.flatnonzero(design.encoder.label_counts(design.rows))
        self.anchor = min(max(min(size // 2, int(seen[-1]) - 1), int(seen[0])), size - 1)
        self.unit.extend(np.ones(size))

    def _add_predictor(self, design: Design, parameter: str, j: int, curvature: np.ndarray | None) -> None:
        shift = self.shift if parameter == "mu" else 0.0
        own = LinearPredictor(
            design, parameter, design.layout.slots[j][parameter], self.normal_priors, shift, curvature
        )
        self.predictors[parameter, j] = own
        if own.raw_names:
            self.arrays[Key("raw", (parameter, j))] = own.raw
        if own.names:
            self.arrays[Key("whitened", (parameter, j))] = own.matrix
            self.maps.append((own.names, {"origin": own.origin, "basis": own.basis, "inverse": own.inverse}))
            self.unit.extend(own.unit)

    def _add_curve(self, design: Design, curve: CurveGuess) -> None:
        """Whiten by the curve's slopes. No step is longer than its parameter is large, so a ridge still looks flat."""
        if not (names := [name for name in curve.names if name in self.normal_priors]):
            return
        root, sizes = np.sqrt(design.rows.counts.sum()), np.array([curve.size(name) for name in names])
        precision = np.hypot([self.normal_priors[name][1] for name in names], root / sizes / LONGEST_STEP)
        slopes = np.column_stack([curve.slopes[name] for name in names])
        _, basis, inverse = whiten(factor(slopes, design.weights, None), curve.scale, precision)
        origin = np.array([curve.values()[name] for name in names])
        self.maps.append((names, {"origin": origin, "basis": basis * root, "inverse": inverse / root}))
        self.unit.extend(np.ones(len(names)))

    def _add_location(self, design: Design, name: str) -> None:
        origin, scale = 0.0, 1.0  # a real parameter that is no location has no units
        if design.layout.free[name].role == "location":
            origin = self.shift
            scale = design.guesses.scales(design.plan.parameter(design.layout.free[name].parameter))[0]
        self._add_scalar(name, origin, scale)

    def _add_scalar(self, name: str, origin: float, scale: float) -> None:
        basis = np.full((1, 1), float(scale))
        self.maps.append(([name], {"origin": np.array([origin], float), "basis": basis, "inverse": 1 / basis}))
        self.unit.append(1.0)
