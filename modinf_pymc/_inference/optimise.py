"""Maximise problems, many at a time, and judge each result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modinf_pymc._backend.newton import FLAT, State, maximise
from modinf_pymc._backend.problem import Problem
from modinf_pymc._backend.stack import Stack
from modinf_pymc._data.design import Design, is_mixture
from modinf_pymc._inference import find_map

_STEEP = 1e-3  # a slope at a coordinate's limit that shows growth without end


@dataclass(frozen=True)
class Optimum:
    """The end of one climb, in the problem's leading coordinates."""

    u: np.ndarray
    value: float
    information: np.ndarray
    status: str
    start: np.ndarray
    decrement: float
    rivals: tuple["Optimum", ...] = ()  # the other regular optima that were found


def _statuses(state: State, start: np.ndarray, unit: np.ndarray) -> np.ndarray:
    settled = (state.decrement < 1e-8) | (state.step < 1e-13)
    pressing = state.blocked.any(axis=1)
    regular = settled & (state.step < 1e-6) & (state.curvature > FLAT) & ~pressing
    # A run to a boundary can also end where rounding happens to cancel the little slope that is left.
    regular &= ~(state.ran & (np.diagonal(state.information, axis1=1, axis2=2) * unit**2 < 1e-9).any(axis=1))
    resting = (state.decrement < 1e-6) & (state.curvature > -1e-6)
    far = state.ran | pressing | (np.abs((state.u - start) / unit).max(axis=1) > 15)
    steep = (state.blocked & (np.abs(state.gradient * unit) > _STEEP)).any(axis=1)
    tests = [steep, regular, resting & far, resting & (state.curvature <= 1e-7)]
    return np.select(tests, ["unbounded", "ok", "boundary", "unidentified"], "not_converged").astype(object)


def _sharpen(
    stack: Stack,
    which: np.ndarray,
    state: State,
    status: np.ndarray,
    start: np.ndarray,
    unit: np.ndarray,
    limits: np.ndarray,
    n_obs: np.ndarray,
) -> None:
    """Follow the optimum of a kinked objective as its rounding shrinks to nothing."""
    runs = np.flatnonzero((status != "not_converged") & (status != "unbounded"))
    for smooth in 10.0 ** -np.arange(1, 30):
        if not len(runs):
            break
        stack.control(smooth=smooth)
        finer = maximise(stack, which[runs], state.u[runs], unit[runs], limits[:, runs], close=smooth * 1e-3)
        stack.control(smooth=0.0)
        state.u[runs], state.value[runs], state.decrement[runs] = (
            finer.u,
            stack.value(finer.u, which[runs]),
            finer.decrement,
        )
        status[runs[_statuses(finer, start[runs], unit[runs]) == "unbounded"]] = "unbounded"
        runs = runs[(np.abs(state.value[runs] - finer.value) > 1e-10 * n_obs[runs]) & (status[runs] != "unbounded")]
    status[(status == "ok") & ~(state.decrement < 1e-8)] = "not_converged"
    # Where the top is flat, as between the two middle values of an even sample, the customary start is kept.
    stack.control(smooth=0.0)
    first = stack.value(start, which)
    kept = (status == "ok") & (first >= state.value - 1e-14 * np.abs(first))
    state.u[kept], state.value[kept] = start[kept], first[kept]
    stack.control(smooth=1.0, expected=1.0)
    state.information = stack.information(state.u, which)
    stack.control(expected=0.0)


def _probe_edges(
    stack: Stack, which: np.ndarray, state: State, status: np.ndarray, limits: np.ndarray, bounded: np.ndarray
) -> None:
    """Look for a density that rises without end at the edge of a support, beyond a mode inside it."""
    runs = np.flatnonzero((status == "ok") | (status == "boundary"))
    for j in np.flatnonzero(bounded) if len(runs) else ():
        for side, sign in enumerate((-1, 1)):
            point = state.u[runs]
            point[:, j] = limits[side, runs, j]
            value, gradient = stack.gradient(point, which[runs])
            # A density that merely peaks nearer the edge than the limit has a slope there that is no fair guide.
            rising = np.isfinite(value) & (sign * gradient[:, j] > _STEEP) & (sign * gradient[:, j] < 1e6)
            rising &= value > state.value[runs] - 1e6
            state.u[runs[rising]], status[runs[rising]] = point[rising], "unbounded"


def _climb(
    problems: Sequence[Problem], starts: Sequence[np.ndarray], *, search: bool, rough: bool
) -> list[list[Optimum]]:
    """Climb from every start of problems that share a structure."""
    first, stack, m = problems[0], Stack(problems), problems[0].n_dense
    which = np.repeat(np.arange(len(problems)), [len(own) for own in starts])
    start, unit = np.concatenate(starts)[:, :m], np.array([problem.unit[:m] for problem in problems])[which]
    reach = np.minimum(first.reach[:m], 1e30) * unit
    limits, n_obs = np.array([start - reach, start + reach]), np.array([item.bound.n_obs for item in problems])[which]
    stack.control(smooth=1.0)
    point = find_map.search(stack, which, start, unit, n_obs) if search else start
    state = maximise(stack, which, point, unit, limits)
    status = _statuses(state, start, unit)
    if first.kinked and not rough:
        _sharpen(stack, which, state, status, start, unit, limits, n_obs)
    if first.goal.kind != "ml" and m == first.dim:
        _probe_edges(stack, which, state, status, limits, np.isfinite(first.reach))
    found: list[list[Optimum]] = [[] for _ in problems]
    for i, owner in enumerate(which):
        found[owner].append(
            Optimum(state.u[i], state.value[i], state.information[i], status[i], start[i], state.decrement[i])
        )
    return found


def _highest(optima: Sequence[Optimum]) -> Optimum:
    """Pick the highest; among equals, a regular one, and then one that came to rest."""
    bonus = {"ok": 2e-7, "not_converged": 0.0}
    return max(optima, key=lambda item: np.nan_to_num(item.value, nan=-np.inf) + bonus.get(item.status, 1e-7))


def _choose_mixture(problem: Problem, optima: list[Optimum]) -> Optimum:
    """Pick the best optimum at which no component sits on single values, unless the data itself calls for that."""
    design = problem.bound
    assert isinstance(design, Design)
    collapsed: list[tuple[bool, Optimum]] = []
    sound: list[Optimum] = []
    thin: list[Optimum] = []
    for optimum in (item for item in optima if np.isfinite(item.value)):
        get = design.layout.getter(values := problem.constrain(optimum.u))
        rows = get(design.layout.shares) * design.n_obs
        if (names := problem.collapsed(values)) or optimum.status == "unbounded":
            heavy = any(rows[int(name.rpartition("[")[2][:-1])] >= max(2.5, 0.1 * design.n_obs) for name in names)
            collapsed.append((heavy, replace(optimum, status="unbounded")))
            continue
        spreads = [
            get([slot[item.name][0] for slot in design.layout.slots]) ** (1 if item.role == "scale" else -0.5)
            for item in design.plan.parameters
            if item.role in ("scale", "shape")
            and item.name not in design.plan.predictors
            and design.layout.slots[0][item.name]
        ]
        is_thin = any(((spread < 0.02 * spread.max()) & (rows < 5) & (rows > 0.5)).any() for spread in spreads)
        (thin if is_thin else sound).append(optimum)
    rested = [item for item in sound if item.status != "not_converged"]
    best = _highest(rested or sound or thin or optima)
    if collapsed and (best.status != "ok" or 2 * len(collapsed) > len(optima) or any(heavy for heavy, _ in collapsed)):
        return max(collapsed, key=lambda pair: (pair[0], pair[1].value))[1]
    return replace(best, status="unbounded" if best.status == "ok" and not sound else best.status)


def _relabelled(problem: Problem, optimum: Optimum) -> Optimum:
    design = problem.bound
    assert isinstance(design, Design)
    values = problem.constrain(np.array([optimum.u, optimum.start]))
    locations = design.locations(values[:1])
    if (np.diff(locations) >= 0).all() or not design.exchangeable(priors=problem.goal.kind != "ml"):
        return optimum
    u, start = problem.unconstrain(design.relabelled(values, np.repeat(locations, 2, axis=0)))
    stack = Stack([problem])
    stack.control(smooth=1.0, expected=float(problem.goal.kind != "posterior"))
    return replace(optimum, u=u, start=start, information=stack.information(u[None])[0])


def _choose(problem: Problem, optima: list[Optimum]) -> Optimum:
    if len(optima) == 1 and not is_mixture(problem.bound):
        return optima[0]
    best = _choose_mixture(problem, optima) if is_mixture(problem.bound) else _highest(optima)
    rivals = {
        round(item.value, 4): item for item in optima if item.status == "ok" and abs(item.value - best.value) > 1e-3
    }
    best = replace(best, rivals=tuple(rivals.values()))
    return _relabelled(problem, best) if is_mixture(problem.bound) else best


def optimise(problems: Sequence[Problem], *, search: bool = True, rough: bool = False) -> list[Optimum]:
    """Maximise each problem, which must have something free.

    Problems of one structure and a similar size are stacked. `search` runs `pm.find_MAP` ahead of Newton's method.
    `rough` leaves kinks rounded, which is enough to place a sampler.
    """
    stacks = defaultdict(list)
    for i, problem in enumerate(problems):
        # With several optima in reach, a joint search would let other problems sway which one is found.
        alone = len(problem.starts) > 1 or problem.n_dense < problem.dim or not problem.stackable
        stacks[problem.key, i if alone else None, problem.n_rows.bit_length()].append(i)
    best: dict[int, Optimum] = {}
    for members in stacks.values():
        own = [problems[i] for i in members]
        found = _climb(own, [problem.starts for problem in own], search=search, rough=rough)
        best |= {i: _choose(problems[i], optima) for i, optima in zip(members, found, strict=True)}
    return [best[i] for i in range(len(problems))]


def covariance(information: np.ndarray) -> np.ndarray:
    """Invert an information matrix whose entries may differ widely in size."""
    scale = np.sqrt(np.abs(np.diag(information)))
    return np.linalg.inv(information / scale / scale[:, None]) / scale / scale[:, None]
