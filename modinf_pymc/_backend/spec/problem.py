"""A spec's model, made for a fit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.graph import WEIGHT
from modinf_pymc._backend.problem import INTERVAL_REACH, LOG_REACH, Problem, Target
from modinf_pymc._backend.spec import structure as parts
from modinf_pymc._backend.spec.formulate import whitened
from modinf_pymc._backend.spec.qr import EPS
from modinf_pymc._backend.spec.starts import moved_inside, start_values
from modinf_pymc._backend.spec.sufficient import every_row
from modinf_pymc._backend.spec.whitening import Whitening
from modinf_pymc._data.design import Design
from modinf_pymc._data.layout import NO_GROUP
from modinf_pymc._data.rows import Key
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._families._base import BOUNDS, SMALLEST_VALUE
from modinf_pymc._families._correlations import SINGULAR, least_eigenvalue
from modinf_pymc.errors import SpecError

MAX_SHAPE = 1e10  # past this, gamma functions have no digits left for the data
CURVATURE_STEP = 0.5  # of a linear predictor's own scale
CORRELATION_REACH = 15.0  # 1 - r^2 is then about 1e-13
SPIKE = 10.0  # the log of a density, in units of the value that it is at
NO_SPREAD = 4  # the factor by which a spread must have shrunk from its start


def reaches(block: parts.Block) -> list[float]:
    """Give how far each of a block's coordinates may go."""
    match block:
        case parts.Whitened(positions):
            return [math.inf] * len(positions)
        case parts.Number(transform=(low, high)) if any(low) and any(high):
            return [INTERVAL_REACH]
        case parts.Number():
            return [LOG_REACH]
        case parts.Shares(positions):
            return [LOG_REACH] * (len(positions) - 1)
        case parts.Cuts(positions, anchor=anchor):
            return [math.inf if i == anchor else LOG_REACH for i in range(len(positions))]
        case parts.ColumnCorrelations(positions):
            return [CORRELATION_REACH] * len(positions)
        case parts.Correlations(positions):
            return [LOG_REACH] * len(positions)
        case parts.GroupEffects(columns):
            return [LOG_REACH] * sum(map(len, columns))
        case parts.Series(positions):
            return [LOG_REACH] * len(positions)
        case parts.Stationary(positions):
            return [INTERVAL_REACH] * len(positions)
    return []


class SpecProblem(Problem):
    """The whitened model of a design's training rows."""

    structure: parts.Structure

    def __init__(
        self, bound: BoundModel, design: Design, target: Target, curvatures: Mapping[str, np.ndarray] | None = None
    ) -> None:
        if target.l1_ratio:
            raise SpecError("This takes refits of a smooth objective, and the L1 penalty is none. Use l1_ratio=0.")
        self.bound, self.design, self.target, self._curvatures = bound, design, target, curvatures
        self._priors = {} if target.kind == "ml" else design.priors
        ridge = target.penalty if isinstance(target.penalty, float) else 0.0
        self.whitening = Whitening(design, self._priors, ridge, curvatures or {})
        self.structure, self.rows, self.constants = whitened(design, self._priors, self.whitening)
        if ridge:
            self.constants = {**self.constants, Key("penalty"): np.array(ridge)}
        self.reach = np.array([reach for block in self.structure.blocks for reach in reaches(block)])
        self.dim, self.unit = len(self.reach), np.ones(len(self.reach))
        self.unit[: len(self.whitening.unit)] = self.whitening.unit
        self.n_dense = self.dim - len(design.layout.latent_names)
        if target.kind == "posterior":
            self.constant = float(sum(np.linalg.slogdet(arrays["basis"])[1] for _, arrays in self.whitening.maps))
        self._describe()

    def _describe(self) -> None:
        design, predictors = self.design, self.whitening.predictors
        kinked_prior = any(prior.kinked for prior in self._priors.values())
        self.kinked = design.plan.family.kinked or kinked_prior or callable(self.target.penalty)
        self.has_link_bounds = bool(design.plan.link_bounds)
        self.is_truncated = bool(design.model.truncate)
        self.limits = design.guesses.limits
        self.aliased = sum(item.lost for item in predictors.values())
        self.collinear = tuple(name for item in predictors.values() for name in item.collinear)
        if all(self.is_unpenalised(name) or design.layout.free[name].kind == "intercept" for name in self.collinear):
            self.unpinned = self.collinear
        main = predictors.get((str(design.plan.family.predicted), 0))
        is_exact = main.exact if main else design.guesses.extent[0] == design.guesses.extent[1]
        self.fits_exactly = bool(is_exact) and not any(term.parameters for term in design.plan.terms)

    def build(self) -> Any:
        from modinf_pymc._backend.spec.build import build

        formulation = parts.Formulation(self.structure, self.rows, self.constants)
        return build(self.design, formulation, penalty=self.target.penalty)

    @property
    def regression(self) -> "SpecProblem | None":
        is_linear = not (self.design.plan.curve or self.structure.serial)
        return self if self.whitening.predictors and is_linear else None

    def cautions(self) -> Diagnostics:
        found = [curve.found for curve in self.design.guesses.curves.values()]
        if not all(own.settled for own in found):
            return (diagnostic("starts_disagree"),)
        return (diagnostic("better_than_start"),) if any(own.beats_start for own in found) else ()

    def is_unpenalised(self, name: str) -> bool:
        """Tell whether a number is free and unbounded, and no prior or penalty keeps it finite."""
        if name not in self.whitening.normal_priors or callable(self.target.penalty):
            return False
        penalised = self.target.penalty and self.design.layout.free[name].kind == "coefficient"
        in_kernel = any(prior.is_kernel and name in prior.names for prior in self._priors.values())
        return not (penalised or in_kernel or (name in self._priors and self._priors[name].proper))

    def row_log_likelihood(self, values: np.ndarray, parameter: str | None = None, change: float = 0.0) -> np.ndarray:
        """Give each row's log-likelihood, with `change` added to the linear predictor of `parameter`."""
        from modinf_pymc._backend.spec.row_model import row_distribution

        rows = self.design.rows
        if parameter is not None:
            offset = rows.get("offset", parameter, np.zeros(rows.n)) + change
            rows = replace(rows, arrays={**rows.arrays, Key("offset", parameter): offset})
        return row_distribution(self.design, values[None], rows).observed(np.arange(rows.n))[0]

    def curvatures_at(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Give the curvature of each row's log-likelihood in each linear predictor."""
        here, curvatures = self.row_log_likelihood(values), {}
        for name in self.design.plan.predictors:
            step = CURVATURE_STEP * self.whitening.predictors[name, 0].scale
            below, above = (self.row_log_likelihood(values, name, change) for change in (-step, step))
            curvatures[name] = np.nan_to_num(np.abs(below + above - 2 * here) / CURVATURE_STEP**2, nan=1.0, posinf=1.0)
        return curvatures

    def whitened_at(self, values: np.ndarray) -> "SpecProblem":
        """Give the same problem, whitened by the curvature that each row has at `values`."""
        return SpecProblem(self.bound, self.design, self.target, self.curvatures_at(values))

    def on_rows(self, index: np.ndarray) -> "SpecProblem":
        """Give the problem of some rows alone, with the same columns and priors."""
        table, rows = self.design.table.take(index), self.design.rows.take(index)
        design = replace(self.design, table=table, rows=rows, inherited=self._priors)
        return self._of(design)

    def with_response(self, low: np.ndarray, high: np.ndarray | None = None) -> "SpecProblem":
        return self._of(replace(self.design.with_response(low, high), inherited=self._priors))

    def _of(self, design: Design) -> "SpecProblem":
        builder = replace(self.bound.builder, design=design)  # type: ignore[type-var]
        bound = replace(self.bound, builder=builder, table=design.table, weights=design.weights, design=design)
        return SpecProblem(bound, design, self.target)

    def on_every_row(self) -> "SpecProblem":
        problem = SpecProblem(self.bound, self.design, self.target, self._curvatures)
        problem.rows = every_row(self.design, problem.whitening) | {WEIGHT: self.design.rows.counts}
        return problem

    def _bounds(self, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give a free number's bounds, where the others have these values, along the last axis."""
        prior, index = self._priors.get(name), self.design.layout.index
        low, high = map(np.asarray, self.design.constant_bounds(name, prior))
        if prior and prior.names:
            first, last = (end.evaluate({n: values[..., index[n]] for n in end.names}) for end in prior.bounds())
            low, high = np.maximum(low, first), np.minimum(high, last)
        return low, high

    @cached_property
    def start_values(self) -> np.ndarray:
        """The reported values of the starts."""
        layout = self.design.layout
        values = start_values(self.design, self.whitening.predictors, self.whitening.normal_priors)
        for name in self._priors or layout.free:
            if guess := layout.free[name].guess:
                values[:, layout.index[name]] = guess.start
            if name not in self.whitening.normal_priors and not layout.free[name].entries:
                own, (low, high) = values[:, layout.index[name]], self._bounds(name, values)
                if not ((own > low) & (own < high)).all():
                    own[:] = moved_inside(own, low, high)
                if name in self.limits and self.is_truncated:
                    own[:] = self._above_truncation(own, high)
        return values

    def _above_truncation(self, end: np.ndarray, highest: np.ndarray) -> np.ndarray:
        """Below every row's lower bound, the end of a support changes no likelihood, and a search would not move."""
        lowest = self.design.truncation()[0].min()
        return np.where((end <= lowest) & (lowest < highest), (lowest + highest) / 2, end)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.unconstrain(self.start_values)

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout, values = self.design.layout, self.constrain(u)
        ends = dict.fromkeys(layout.names, BOUNDS["real"]) | dict.fromkeys(layout.derived, BOUNDS["positive"])
        for name, item in layout.free.items():
            if item.support == "simplex":
                ends |= dict.fromkeys(item.entries, BOUNDS["unit"])
            elif item.support == "correlation":
                ends |= dict.fromkeys(item.entries, (-1.0, 1.0))
            elif not item.entries:
                low, high = self._bounds(name, values)
                ends[name] = float(low), float(high)
        low, high = np.reshape(list(ends.values()), (-1, 2)).T
        return low, high

    @cached_property
    def _spreads(self) -> dict[str, str]:
        """The numbers that set a continuous response's spread, under the family's own names, each with its role."""
        layout = self.design.layout
        own_names = {source: name for name, (source, _) in layout.derived.items()}
        return {own_names.get(n, n): item.role for n, item in layout.free.items() if item.role in ("scale", "shape")}

    @cached_property
    def _all_seen(self) -> bool:
        low, high = self.design.response()
        return high is None or bool((low == high).all())

    def degenerate(self) -> np.ndarray | None:
        design, plan = self.design, self.design.plan
        if not self.fits_exactly or self.target.kind != "ml" or callable(self.target.penalty):
            return None
        if plan.family.discrete or plan.family.has_atom or plan.components > 1 or not self._all_seen:
            return None
        needed = [item.name for item in plan.parameters if item.role != "tail"]
        if len(needed) < 2 or design.guesses.known.keys() & set(needed):
            return None
        if self.target.penalty and not plan.predictors and "shape" in self._spreads.values():
            return None
        values = dict(zip(design.names, self.start_values[0], strict=True))
        return np.array(list((values | self._no_spread() | self.point_mass()).values()))

    def _no_spread(self) -> dict[str, float]:
        limits = {name: 0.0 if role == "scale" else math.inf for name, role in self._spreads.items()}
        return limits | {source: np.float64(0) ** (1 / power) for source, power in self.design.layout.derived.values()}

    def point_mass(self) -> dict[str, float]:
        plan = self.design.plan
        plain = self.target.kind == "ml" and not (plan.predictors or plan.fixed.keys() - {"n"} or plan.components > 1)
        if plain and self.fits_exactly and self._all_seen:
            return plan.family.point_mass(float(self.design.guesses.typical[0]), self.design.guesses.known)
        return {}

    def without_spread(self, values: np.ndarray) -> dict[str, float]:
        design, (low, high) = self.design, self.design.response()
        if high is None or (low == high).any() or design.plan.components > 1 or not self._spreads:
            return {}
        # Rows that are open on the same side call for an infinite location instead.
        if np.isinf(design.rows.response["above"]).all() or np.isinf(design.rows.response["at_most"]).all():
            return {}
        growth = dict(zip(design.names, values / self.start_values[0], strict=True))
        if not all(growth[name] ** (-1 if role == "scale" else 1) > NO_SPREAD for name, role in self._spreads.items()):
            return {}
        limits = {} if design.plan.predictors else design.plan.family.point_mass(math.nan, design.guesses.known)
        return self._no_spread() | limits

    def has_spike(self, values: np.ndarray) -> bool:
        if self.design.plan.family.discrete:
            return False
        heights = self.row_log_likelihood(values) + np.log(np.abs(self.design.response()[0]).clip(SMALLEST_VALUE))
        return self.fits_exactly or not heights.max() < SPIKE

    def collapsed(self, values: np.ndarray) -> list[str]:
        found = self._collapsed(values)
        # A window far in the tail sees no spike, however narrow the family is.
        return [] if found and self.is_truncated and not self.integral and not self.has_spike(values) else found

    def _collapsed(self, values: np.ndarray) -> list[str]:
        layout, found = self.design.layout, []
        for name, role in self._spreads.items():
            value = values[layout.index[name]]
            if value <= self._resolution(name) if role == "scale" else value > MAX_SHAPE:
                found.append(name)
        for item in layout.free.values():
            if item.group == NO_GROUP and least_eigenvalue(values[list(layout.positions(item.entries))]) < SINGULAR:
                found += item.entries
        return found

    def _resolution(self, name: str) -> float:
        """Give the smallest value of a scale that the digits of the response can show."""
        design, free = self.design, self.design.layout.free.get(name)
        entry = design.plan.parameter(free.parameter).entry if free else None
        location = next((item.name for item in design.plan.parameters if (item.stem, item.entry) == ("mu", entry)), "")
        if main := self.whitening.predictors.get((location, 0)):
            return main.resolution
        if entry is not None:
            return 4 * EPS * float(np.abs(design.guesses.typical[:, entry]).max())
        ends = self.design.plan.family.working(np.array(self.design.guesses.extent), {})
        return 4 * EPS * float(np.abs(ends - self.whitening.shift).max())
