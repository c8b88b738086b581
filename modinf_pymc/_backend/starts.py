"""Points to start an optimiser from, estimated from the data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from modinf_pymc._backend.predictor import Whitened
from modinf_pymc._data.design import Design
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY

type Predictors = Mapping[tuple[str, int], Whitened]  # by parameter and component
type Beliefs = Mapping[str, tuple[float, float]]


def _component(
    design: Design,
    predictors: Predictors,
    j: int,
    weights: np.ndarray | None,
    centres: Mapping[str, float],
    **options: Any,
) -> tuple[dict[str, Any], Any]:
    """Estimate one component's numbers from the rows under `weights`. Give them, and the fitted main parameter."""
    plan, layout, rows = design.plan, design.layout, design.rows
    values: dict[str, Any] = {}
    known = design.known | {
        key: centres[names[0]]
        for key, names in layout.slots[j].items()
        if key not in plan.predictors and names and names[0] in centres
    }
    for name, predictor in plan.predictors.items():
        coefficients, eta = predictors[name, j].start(weights, **options)
        values |= coefficients
        if name == plan.family.predicted:
            known[name] = LINKS[predictor.link].apply(name, eta + rows.arrays.get(f"offset:{name}", 0.0), NUMPY)[name]
    plain = weights is None and not plan.predictors and not centres
    guess = (
        design.guess if plain else plan.family.start(rows.typical, rows.weights if weights is None else weights, known)
    )
    for name, names in layout.slots[j].items():
        if name in plan.predictors or not names:
            continue
        if plan.family.labelled:
            values |= zip(names, guess[name] / np.sum(guess[name]), strict=True) if name in layout.free else ()
        elif names[0] not in layout.fixed:
            value = centres.get(names[0], guess[name] if np.isfinite(guess[name]) else design.guess[name])
            source, power = layout.derived.get(names[0], (names[0], 1.0))
            values[source] = value ** (1 / power)
    return values, known.get(str(plan.family.predicted), 0.0)


def _partitions(design: Design, predictors: Predictors) -> Iterator[np.ndarray]:
    """Yield ways to share the rows among components. They depend on the rows' values, and not on their order."""
    k, rows, rng = design.plan.components, design.rows, np.random.default_rng(0)
    y = design.plan.family.working(rows.typical, design.known)
    residual = y - (
        _component(design, predictors, 0, None, {})[1]
        if design.plan.family.predicted in design.plan.predictors
        else np.average(y, weights=rows.weights)
    )
    whitened = next(iter(predictors.values())).design if predictors else np.empty((rows.n, 0))

    def cut(score: np.ndarray, shares: np.ndarray) -> np.ndarray:
        _, inverse = np.unique(score, return_inverse=True)
        mass = np.bincount(inverse, design.counts)
        return np.searchsorted(np.cumsum(shares)[:-1], (np.cumsum(mass) - mass / 2) / mass.sum())[inverse]

    even = np.full(k, 1 / k)
    yield cut(residual, even)
    yield cut(np.abs(residual), even)
    distinct = np.unique(residual)
    for ends in (np.linspace(distinct[0], distinct[-1], k + 1)[1:-1], distinct[np.argsort(np.diff(distinct))[1 - k :]]):
        yield np.searchsorted(np.sort(ends), residual)
    for _ in range(4 * k):
        yield cut(residual, rng.dirichlet(np.full(k, 1.5)))
    for column in whitened.T[1:5]:  # lines that cross
        yield cut(residual * np.sign(column), even)


def _mixture(design: Design, predictors: Predictors) -> Iterator[dict[str, Any]]:
    k = design.plan.components
    for labels in _partitions(design, predictors):
        values: dict[str, Any] = {}
        for j, share in enumerate(design.layout.shares):
            # Every row keeps a little weight, so that no component starts empty or without spread.
            weights = design.counts * ((labels == j) + 1e-4 / k)
            values |= _component(design, predictors, j, weights, {})[0] | {share: weights.sum() + 0.5}
        total = sum(values[share] for share in design.layout.shares)
        yield values | {share: values[share] / total for share in design.layout.shares}


def start_values(design: Design, predictors: Predictors, beliefs: Beliefs) -> np.ndarray:
    """Give reported values to start from, one start a row."""
    plan, layout = design.plan, design.layout
    if plan.components > 1:
        starts = list(_mixture(design, predictors))
    else:
        starts = [_component(design, predictors, 0, None, {})[0]]
        if (
            plan.predictors
            and any(LINKS[item.link].has_units for item in plan.predictors.values())
            and not (plan.family.shifts or plan.family.gaussian)
        ):
            starts.append(_component(design, predictors, 0, None, {}, flat=True)[0])
        # Where a prior and the data disagree, there may be a mode near each.
        if any(abs(starts[0][name] - centre) * precision > 3 for name, (centre, precision) in beliefs.items()):
            centres = {name: centre for name, (centre, precision) in beliefs.items() if precision}
            starts.append(_component(design, predictors, 0, None, centres, trust=1e4)[0])
    sds = {name: design.priors[name] for name, item in layout.free.items() if item.kind == "sd"}
    spreads = {
        name: prior.frozen().median() if prior.proper and not prior.names else 1.0 for name, prior in sds.items()
    }
    values = np.array([[start.get(name, spreads.get(name, 0.0)) for name in layout.names] for start in starts])
    for name, (source, power) in layout.derived.items():
        values[:, layout.index[name]] = values[:, layout.index[source]] ** power
    if plan.components > 1:
        values = np.unique(design.relabelled(values), axis=0)
    return values
