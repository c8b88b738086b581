"""Choose among the optima that several starts have led to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import Problem
from modinf_pymc._data.components import exchangeable, locations, relabelled
from modinf_pymc._data.design import Design
from modinf_pymc._inference.optimise.maximise import Optimum

TIE = 1e-7  # in the objective
DISTINCT = 1e-3  # in the objective, between two modes
HEAVY_SHARE, HEAVY_ROWS = 0.1, 2.5  # a component that collapses onto this much of the data is no accident of a start
THIN_SPREAD, THIN_ROWS = 0.02, 5  # one this narrow beside the widest, on fewer rows than this, is spurious


def _highest(optima: Sequence[Optimum]) -> Optimum:
    """Pick the highest; among equals, a regular one, and then one that came to rest."""
    bonus = {"ok": 2 * TIE, "not_converged": 0.0}
    return max(optima, key=lambda item: np.nan_to_num(item.value, nan=-np.inf) + bonus.get(item.status, TIE))


def _is_thin(design: Design, values: np.ndarray, rows: np.ndarray) -> bool:
    get, slots = design.layout.getter(values), design.layout.slots
    for item in design.plan.parameters:
        if item.role in ("scale", "shape") and item.name not in design.plan.predictors and slots[0][item.name]:
            spread = get([slot[item.name][0] for slot in slots]) ** (1 if item.role == "scale" else -0.5)
            if ((spread < THIN_SPREAD * spread.max()) & (rows < THIN_ROWS) & (rows > 0.5)).any():
                return True
    return False


def _sorted_by_kind(problem: Problem, design: Design, optima: list[Optimum]) -> dict[str, list[Optimum]]:
    """Tell sound optima from those with a ``thin`` component, or a ``light`` or ``heavy`` collapsed one."""
    layout, n_obs = design.layout, problem.bound.n_obs
    kinds: dict[str, list[Optimum]] = {"sound": [], "thin": [], "light": [], "heavy": []}
    for optimum in (item for item in optima if np.isfinite(item.value)):
        values = problem.constrain(optimum.u)
        rows, collapsed = layout.getter(values)(layout.shares) * n_obs, set(problem.collapsed(values))
        if collapsed or optimum.status == "unbounded":
            held = [size for j, size in enumerate(rows) if collapsed & set(layout.component_names(j))]
            heavy = max(held, default=0) >= max(HEAVY_ROWS, HEAVY_SHARE * n_obs)
            kinds["heavy" if heavy else "light"].append(replace(optimum, status="unbounded"))
        else:
            kinds["thin" if _is_thin(design, values, rows) else "sound"].append(optimum)
    return kinds


def _best_mixture(problem: Problem, design: Design, optima: list[Optimum]) -> Optimum:
    """Pick the best optimum at which no component sits on single values, unless the data itself calls for that."""
    kinds = _sorted_by_kind(problem, design, optima)
    rested = [item for item in kinds["sound"] if item.status != "not_converged"]
    best = _highest(rested or kinds["sound"] or kinds["thin"] or optima)
    if kinds["heavy"]:
        return _highest(kinds["heavy"])
    if kinds["light"] and (best.status != "ok" or 2 * len(kinds["light"]) > len(optima)):
        return _highest(kinds["light"])
    return replace(best, status="unbounded") if best.status == "ok" and not kinds["sound"] else best


def _in_order(problem: Problem, design: Design, optimum: Optimum) -> Optimum:
    values = problem.constrain(np.array([optimum.u, optimum.start]))
    places = locations(design, values[:1])
    if (np.diff(places) >= 0).all() or not exchangeable(design, priors=problem.target.kind != "ml"):
        return optimum
    u, start = problem.unconstrain(relabelled(design, values, np.repeat(places, 2, axis=0)))
    objective = Objective([problem])
    objective.control(smooth=1.0, expected=float(problem.target.kind != "posterior"))
    return replace(optimum, u=u, start=start, information=objective.information(u[None])[0])


def choose(problem: Problem, optima: list[Optimum]) -> Optimum:
    """Give the best optimum, with the other regular ones as its rivals."""
    mixture = problem.bound.mixture
    if len(optima) == 1 and mixture is None:
        return optima[0]
    best = _highest(optima) if mixture is None else _best_mixture(problem, mixture, optima)
    if problem.bound.plan.curve:  # of its mirror images, the first start has the one that is wanted
        best = next((own for own in optima if own.status == best.status and own.value > best.value - DISTINCT), best)
    others = [item for item in optima if item.status == "ok" and abs(item.value - best.value) > DISTINCT]
    best = replace(best, rivals=tuple({round(item.value, 4): item for item in others}.values()))
    return best if mixture is None else _in_order(problem, mixture, best)
