"""Turn a bound `Model` into a structure and its inputs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from modinf_pymc._backend import blocks
from modinf_pymc._backend.blocks import Affine, Block, Bounded, Correlation, Derived, GroupEffects, Inputs, Ref, Simplex
from modinf_pymc._backend.predictor import Whitened
from modinf_pymc._backend.problem import Goal, Problem
from modinf_pymc._backend.row_inputs import PARTS, row_inputs
from modinf_pymc._backend.starts import start_values
from modinf_pymc._backend.structure import Penalty, PriorTerm, Slot, Structure
from modinf_pymc._backend.whiten import EPS
from modinf_pymc._data.design import Design
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY, Array
from modinf_pymc._spec.expression import Expression, number
from modinf_pymc._spec.prior import Prior
from modinf_pymc.errors import DataError

MAX_SHAPE = 1e10  # past this, gamma functions have no digits left for the data
_REACH, _INTERVAL_REACH = 60.0, 30.0


class SpecProblem(Problem):
    """The log density of a `Model` on its training rows."""

    bound: Design
    structure: Structure

    def __init__(self, design: Design, goal: Goal) -> None:
        self.bound, self.goal, self.inputs = design, goal, {}
        self._priors = {} if goal.kind == "ml" else design.priors
        self._blocks: list[Block] = []
        self._refs: dict[str, Ref] = {}
        self._units: list[float] = []
        self._reaches: list[float] = []
        self.limits = design.plan.family.limits(design.rows.typical)
        self._beliefs = {name: belief for name in design.layout.free if (belief := self._belief(name))}
        self._shift = self._choose_shift()
        self.predictors = {
            (name, j): Whitened(design, name, slot[name], self._beliefs, self._shift * (name == "mu"))
            for name in design.plan.predictors
            for j, slot in enumerate(design.layout.slots)
        }
        self.aliased = sum(item.lost for item in self.predictors.values())
        self.collinear = tuple(name for item in self.predictors.values() for name in item.collinear)
        self._add_blocks()
        self.structure = self._structure()
        self.dim, self.unit, self.reach = len(self._units), np.array(self._units), np.array(self._reaches)
        self.n_dense = sum(block.dim for block in self._blocks if not isinstance(block, GroupEffects))
        order = {name: i for i, name in enumerate(self._refs)}
        self._reported = [order[name] for name in design.names]
        if design.rows.log_jacobian is not None:
            self.constant += float(design.counts @ design.rows.log_jacobian)

    def _ends(self, name: str) -> tuple[float, float, list[list[Expression]]]:
        """Give a number's constant bounds, and for each side any bound that depends on other parameters."""
        item, prior = self.bound.layout.free[name], self._priors.get(name)
        low, high = self.limits.get(item.parameter, BOUNDS[item.support])
        moving: list[list[Expression]] = [[], []]
        if prior is not None:
            ends = prior.bounds()
            moving = [[end] if end.names else [] for end in ends]
            low = low if moving[0] else max(low, float(ends[0].evaluate({})))
            high = high if moving[1] else min(high, float(ends[1].evaluate({})))
            if low >= high:
                raise DataError(f"The prior {prior.text!r} rules out every value of {name!r} that the data allows.")
        return low, high, moving

    def _belief(self, name: str) -> tuple[float, float] | None:
        """Give an unbounded number's rough prior centre and inverse spread, or None if it is bounded."""
        item, prior = self.bound.layout.free[name], self._priors.get(name)
        if item.support != "real" or self._ends(name) != (-math.inf, math.inf, [[], []]):
            return None
        if isinstance(self.goal.penalty, float) and item.kind == "coefficient":
            return 0.0, math.sqrt(self.goal.penalty)
        if prior is None or prior.kind.spread is None:
            return 0.0, 0.0
        guess = self.bound.guess if prior.names else {}
        sigma = guess.get("sigma", 1.0)
        rough = {"variance": sigma**2, "tau": sigma**-2} | guess
        values = prior.values({other: np.float64(rough.get(other.partition("[")[0], 1.0)) for other in prior.names})
        centre, precision = float(values[prior.kind.signed[0]]), 1 / abs(float(values[prior.kind.spread]))
        return (centre, precision) if math.isfinite(centre * precision) else (0.0, 0.0)

    def _choose_shift(self) -> float:
        """Choose a value to take off a response that is far from 0 for its spread, so that no digits are lost."""
        design, predictor = self.bound, self.bound.plan.predictors.get("mu")
        if not design.plan.family.shifts or (predictor and predictor.link != "identity"):
            return 0.0
        free = design.layout.free
        levels = [
            next((self._beliefs[n] for n in slot["mu"] if n in self._beliefs and free[n].kind != "coefficient"), None)
            for slot in design.layout.slots
        ]
        low, high = design.rows.extent
        # A prior that is far from the data may hold the estimate near itself instead.
        allowed = all(level is not None and abs(low - level[0]) * level[1] < 1e6 for level in levels)
        return float(low) if allowed and abs(low) > 30 * (high - low) else 0.0

    def _add(self, block: Block, names: Sequence[str], unit: Sequence[float] = (), reach: float = _REACH) -> int:
        self._refs |= {name: (len(self._blocks), i) for i, name in enumerate(names)}
        self._blocks.append(block)
        self._units.extend(unit if len(unit) else [1.0] * block.dim)
        self._reaches.extend([reach] * block.dim)
        return len(self._blocks) - 1

    def _key(self) -> str:
        return f"block{len(self._blocks)}"

    def _add_affine(
        self, names: Sequence[str], origin: Array, basis: Array, inverse: Array, unit: Sequence[float]
    ) -> None:
        key = self._key()
        self.inputs |= {f"{key}.origin": origin, f"{key}.basis": basis, f"{key}.inverse": inverse}
        self._add(Affine(key, len(names), len(names)), names, unit, math.inf)
        if self.goal.kind == "posterior":
            self.constant += float(np.linalg.slogdet(basis)[1])

    def _lift(self, expression: Expression, holes: list[np.ndarray]) -> Expression:
        """Replace each constant part of an expression by a numbered hole, and each name by its place."""
        if not expression.names:
            holes.append(np.atleast_1d(expression.evaluate({})))
            return Expression("name", len(holes) - 1)
        if expression.kind == "name":
            return Expression("name", self._refs[expression.value])
        return replace(expression, args=tuple(self._lift(arg, holes) for arg in expression.args))

    def _as_inputs(self, key: str, expression: Expression) -> Expression:
        holes: list[np.ndarray] = []
        lifted = self._lift(expression, holes)
        self.inputs |= {f"{key}.{i}": value for i, value in enumerate(holes)}
        return _named_holes(lifted, key)

    def _add_number(self, name: str) -> None:
        design, key = self.bound, self._key()
        if name in self._beliefs:
            scale = next(design.guess[p.name] for p in design.plan.parameters if p.role == "scale")
            self._add_affine([name], np.array([self._shift]), np.array([[scale]]), np.array([[1 / scale]]), [1.0])
            return
        low, high, moving = self._ends(name)
        natural = not any(moving) and low == 0 and high in (1, math.inf)
        sides = [
            tuple(
                end if natural else self._as_inputs(f"{key}.{side}{i}", end)
                for i, end in enumerate([number(constant)] * math.isfinite(constant) + moving[side])
            )
            for side, constant in enumerate((low, high))
        ]
        reach = _INTERVAL_REACH if all(sides) and not natural else _REACH
        self._add(Bounded(key, 1, 1, sides[0], sides[1], natural), [name], reach=reach)
        for derived, (source, power) in design.layout.derived.items():
            if source == name:
                expression = Expression("operator", "Pow", (Expression("name", self._refs[name]), number(power)))
                self._add(Derived(self._key(), 1, 0, expression), [derived])

    def _add_blocks(self) -> None:
        layout = self.bound.layout
        if layout.fixed:
            self.inputs["fixed"] = np.array(list(layout.fixed.values()))
            self._add(Block("fixed", len(layout.fixed), 0), list(layout.fixed))
        for item in self.predictors.values():
            if item.names:
                self._add_affine(item.names, item.origin, item.basis, item.inverse, list(item.unit))
        for name in self._priors or layout.free:
            free, size = layout.free[name], len(layout.free[name].entries)
            if free.support == "simplex":
                self._add(Simplex(self._key(), size, size - 1), free.entries)
            elif free.support == "correlation":
                self._add(Correlation(self._key(), size, size, len(layout.effects[free.group].sds)), free.entries)
            elif name not in self._refs:
                self._add_number(name)
        for group in layout.effects:
            names, mixing = [name for row in group.names for name in row], None
            if group.correlations:
                place = self._refs[group.correlations[0]][0]
                block = self._blocks[place]
                assert isinstance(block, Correlation)
                mixing = (place, block)
            self._add(GroupEffects(self._key(), len(names), len(names), self._places(group.sds), mixing), names)

    def _places(self, names: Sequence[str]) -> tuple[Ref, ...]:
        return tuple(self._refs[name] for name in names)

    def _slot(self, name: str, support: str, j: int, arrays: dict[str, np.ndarray]) -> Slot:
        design, names = self.bound, self.bound.layout.slots[j][name]
        if name not in design.plan.predictors:
            centred = bool(names) and names[0] in self._beliefs
            return Slot(name, whitened=self._refs[names[0]][0]) if centred else Slot(name, self._places(names))
        item, link = self.predictors[name, j], design.plan.predictors[name].link
        arrays |= {f"{kind}:{name}:{j}": x for kind, x in (("design", item.design), ("raw", item.raw)) if x.shape[1]}
        groups = tuple(
            (i, self._refs[group.names[0][0]][0])
            for i, group in enumerate(design.layout.effects)
            if group.parameter == name
        )
        guard = None if support in ("real", LINKS[link].onto) else support
        return Slot(
            name,
            self._places(item.raw_names),
            link,
            self._refs[item.names[0]][0] if item.names else None,
            groups,
            guard,
        )

    def _prior_terms(self) -> tuple[PriorTerm, ...]:
        """Give one term for each run of neighbouring values whose priors differ only in their numbers."""
        lifted = []
        for name, prior in self._priors.items():
            if prior.proper:
                holes: list[np.ndarray] = []
                arguments = tuple((k, self._lift(v, holes)) for k, v in prior.arguments if not _is_open(v))
                block, position = self._refs[(self.bound.layout.free[name].entries or [name])[0]]
                lifted.append((block, position, prior.distribution, arguments, holes))
        lifted.sort(key=lambda entry: entry[:2])
        terms: list[PriorTerm] = []
        for _, group in itertools.groupby(enumerate(lifted), lambda e: (e[1][0], e[1][1] - e[0], *e[1][2:4])):
            run, key = [entry for _, entry in group], f"prior{len(terms)}"
            block, start, distribution, arguments, _ = run[0]
            self.inputs |= {
                f"{key}.{i}": np.concatenate(v) for i, v in enumerate(zip(*(e[4] for e in run), strict=True))
            }
            named = tuple((name, _named_holes(value, key)) for name, value in arguments)
            terms.append(PriorTerm(block, start, start + len(run), distribution, named))
        return tuple(terms)

    def _penalty(self) -> tuple[Ref, ...] | Penalty:
        layout, penalty = self.bound.layout, self.goal.penalty
        if callable(penalty):
            vectors = {name: self._places(item.names) for name, item in layout.variables.items() if item.coords}
            return Penalty(penalty, {**self._refs, **vectors})
        if penalty is None:
            return ()
        self.inputs["gamma"] = np.array([penalty])
        kind = "coefficient" if self.bound.plan.predictors else "parameter"
        names = [n for name, item in layout.free.items() if item.kind == kind for n in item.entries or [name]]
        return self._places([self._own_name(name) for name in names])

    def _own_name(self, name: str) -> str:
        """Give the family's name for a number, which differs where the prior is on ``variance`` or ``tau``."""
        return next((own for own, (source, _) in self.bound.layout.derived.items() if source == name), name)

    def _structure(self) -> Structure:
        design, plan, layout = self.bound, self.bound.plan, self.bound.layout
        arrays = {k: v for k, v in design.rows.arrays.items() if k.removeprefix("matrix:") not in plan.predictors}
        components = tuple(
            tuple(self._slot(item.name, item.support, j, arrays) for item in plan.parameters)
            for j in range(plan.components)
        )
        self.inputs |= row_inputs(design, arrays, self._shift)
        structure = Structure(
            plan.family.name,
            tuple(self._blocks),
            components,
            PARTS[design.encoder.response.kind],
            self._places(layout.shares),
            None if self.goal.kind == "ml" else self._prior_terms(),
            self._penalty(),
        )
        if self.goal.kind != "ml":
            self.inputs["jacobian"] = np.array([float(self.goal.kind == "posterior")])
        self.kinked = plan.family.kinked or callable(self.goal.penalty) or _has_laplace(list(self._priors.values()))
        if self.kinked:
            self.inputs |= {"smooth": np.zeros(1), "expected": np.zeros(1)}
        if plan.components == 1 or design.exchangeable(priors=self.goal.kind != "ml"):
            return structure
        self.inputs["average_row"] = design.average_row
        ordering = tuple(tuple((name, self._places(names)) for name, names in slot.items()) for slot in layout.slots)
        return replace(structure, ordering=ordering, ordered_by=layout.ordered_by)

    @cached_property
    def starts(self) -> np.ndarray:  # type: ignore[override]
        return self._backward(start_values(self.bound, self.predictors, self._beliefs), repair=True)

    def log_density(self, u: Array, inputs: Inputs) -> Array:
        from modinf_pymc._backend.graph import log_density

        return log_density(self.structure, u, inputs)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        out, start = np.empty((*u.shape[:-1], len(self._refs)), u.dtype), 0
        for block, values in zip(self._blocks, blocks.forward(self._blocks, u, self.inputs, NUMPY).blocks, strict=True):
            out[..., start : (start := start + block.size)] = values
        return out[..., self._reported]

    def _backward(self, values: np.ndarray, *, repair: bool) -> np.ndarray:
        laid_out = np.zeros((*values.shape[:-1], len(self._refs)))
        laid_out[..., self._reported] = values
        return blocks.backward(self._blocks, laid_out, self.inputs, repair=repair)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        return self._backward(values, repair=False)

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        return self.constrain(u + 1e-100j * np.eye(self.dim)).imag.T * 1e100  # a complex step is exact to rounding

    def supports(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at, ends = blocks.forward(self._blocks, u, self.inputs, NUMPY), []
        for block in self._blocks:
            own = BOUNDS["unit" if isinstance(block, Simplex) else "positive" if isinstance(block, Derived) else "real"]
            ends += [np.hstack(block.bounds(at)) if isinstance(block, Bounded) else own] * block.size
        low, high = np.array(ends)[self._reported].T
        return low, high

    @cached_property
    def _spreads(self) -> dict[str, str]:
        """The free numbers that set a continuous response's spread, each with its role."""
        layout = self.bound.layout
        return {
            self._own_name(name): item.role for name, item in layout.free.items() if item.role in ("scale", "shape")
        }

    @property
    def fits_exactly(self) -> bool:  # type: ignore[override]
        main = self.predictors.get((str(self.bound.plan.family.predicted), 0))
        return bool(main.exact if main else np.ptp(self.bound.rows.extent) == 0)

    def degenerate(self) -> np.ndarray | None:
        design, plan = self.bound, self.bound.plan
        if self.goal.kind != "ml" or plan.family.discrete or plan.components > 1 or callable(self.goal.penalty):
            return None
        if design.rows.upper is not None and (design.rows.upper != design.rows.y).any():
            return None
        needed = [item.name for item in plan.parameters if item.role != "tail"]
        if len(needed) < 2 or any(name in design.known for name in needed):
            return None
        if not self.fits_exactly:
            return None
        if self.goal.penalty and not plan.predictors and "shape" in self._spreads.values():
            return None
        values = dict(zip(design.names, self.constrain(self.starts[0]), strict=True))
        values |= {name: 0.0 if role == "scale" else math.inf for name, role in self._spreads.items()}
        values |= {source: np.float64(0) ** (1 / power) for source, power in design.layout.derived.values()}
        return np.array(list((values | self.point_mass()).values()))

    def point_mass(self) -> dict[str, float]:
        plan, rows = self.bound.plan, self.bound.rows
        plain = self.goal.kind == "ml" and not (plan.predictors or plan.fixed or plan.components > 1)
        seen = rows.upper is None or (rows.upper == rows.y).all()
        return plan.family.point_mass(float(rows.typical[0])) if plain and seen and self.fits_exactly else {}

    def collapsed(self, values: np.ndarray) -> list[str]:
        if not self._spreads:
            return []
        index = self.bound.layout.index
        return [
            name
            for name, role in self._spreads.items()
            if (values[index[name]] <= self._resolution if role == "scale" else values[index[name]] > MAX_SHAPE)
        ]

    @cached_property
    def _resolution(self) -> float:
        """The smallest spread that the digits of the response can show."""
        design = self.bound
        if main := self.predictors.get(("mu", 0)):
            return main.resolution
        return 4 * EPS * float(np.abs(design.plan.family.working(np.array(design.rows.extent), {}) - self._shift).max())


def _named_holes(expression: Expression, key: str) -> Expression:
    if expression.kind == "name":
        return Expression("name", f"{key}.{expression.value}") if isinstance(expression.value, int) else expression
    return replace(expression, args=tuple(_named_holes(arg, key) for arg in expression.args))


def _is_open(argument: Expression) -> bool:
    """Tell whether an argument is an infinite bound, which PyMC wants left out."""
    return not argument.names and bool(np.isinf(argument.evaluate({})).any())


def _has_laplace(priors: list[Prior]) -> bool:
    return any(prior.distribution == "Laplace" for prior in priors)
