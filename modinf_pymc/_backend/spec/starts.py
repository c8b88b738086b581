"""Points to start an optimiser from, estimated from the data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from modinf_pymc._backend.spec.clusters import cluster_starts
from modinf_pymc._backend.spec.predictor import LinearPredictor, NormalPriors
from modinf_pymc._data.components import relabelled
from modinf_pymc._data.design import Design
from modinf_pymc._data.priors import typical_gap
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import NUMPY
from modinf_pymc._terms._series import coefficients_of

type Predictors = Mapping[tuple[str, int], LinearPredictor]  # by parameter and component


def _component(
    design: Design,
    predictors: Predictors,
    j: int,
    weights: np.ndarray | None,
    centres: Mapping[str, float],
    **options: Any,
) -> tuple[dict[str, Any], Any]:
    """Estimate one component's numbers from the rows under `weights`. Give them, and the fitted main parameter.

    The numbers in `centres` are held at those values.
    """
    plan, guesses = design.plan, design.guesses
    plain = {key: names for key, names in design.layout.slots[j].items() if names and key not in plan.predictors}
    known = guesses.known | {key: centres[names[0]] for key, names in plain.items() if names[0] in centres}
    values: dict[str, Any] = {}
    for name, predictor in plan.predictors.items():
        coefficients, eta = predictors[name, j].start(weights, **options)
        values |= coefficients | {own: centres[own] for own in coefficients if own in centres and plan.curve}
        if plan.parameter(name).stem == plan.family.predicted:
            known[name] = LINKS[predictor.link].apply(name, eta + design.rows.get("offset", name, 0.0), NUMPY)[name]
    if weights is None and not plan.predictors and not centres:
        guess = guesses.values
    else:
        guess = plan.family.start(guesses.typical, design.weights if weights is None else weights, known)
    for name, names in plain.items():
        if names[0] not in design.layout.fixed:
            values |= _as_numbers(design, name, names, centres.get(names[0], guess[name]))
    return values, known.get(str(plan.family.predicted), 0.0)


def _as_numbers(design: Design, parameter: str, names: tuple[str, ...], guess: Any) -> dict[str, Any]:
    """Turn a guess of a parameter into values of the free numbers behind it."""
    if (item := design.plan.parameter(parameter)).is_vector:
        return dict(zip(names, guess / np.sum(guess) if item.support == "simplex" else guess, strict=True))
    source, power = design.layout.derived.get(names[0], (names[0], 1.0))
    return {source: (guess if np.isfinite(guess) else design.guesses.values[parameter]) ** (1 / power)}


def _partitions(design: Design, predictors: Predictors) -> Iterator[np.ndarray]:
    """Yield ways to share the rows among components. They depend on the rows' values, and not on their order."""
    k, rows, rng = design.plan.components, design.rows, np.random.default_rng(0)
    y = design.plan.family.working(design.guesses.typical, design.guesses.known)
    residual = y - (
        _component(design, predictors, 0, None, {})[1]
        if design.plan.family.predicted in design.plan.predictors
        else np.average(y, weights=rows.weights)
    )
    whitened = next(iter(predictors.values())).matrix if predictors else np.empty((rows.n, 0))

    def cut(score: np.ndarray, shares: np.ndarray) -> np.ndarray:
        _, inverse = np.unique(score, return_inverse=True)
        mass = np.bincount(inverse, design.rows.counts)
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


def _components(design: Design, predictors: Predictors, weights: np.ndarray, extra: float) -> dict[str, Any]:
    """Estimate each component under its own row of `weights`. Each share counts `extra` rows more."""
    sizes = weights.sum(axis=1) + extra
    values = dict(zip(design.layout.shares, sizes / sizes.sum(), strict=True))
    for j, own in enumerate(weights):
        values |= _component(design, predictors, j, own, {})[0]
    return values


def _mixture(design: Design, predictors: Predictors) -> Iterator[dict[str, Any]]:
    k = design.plan.components
    for labels in _partitions(design, predictors):
        # Every row keeps a little weight, so that no component starts empty or without spread.
        yield _components(design, predictors, design.rows.counts * ((labels == np.arange(k)[:, None]) + 1e-4 / k), 0.5)


def _clusters(design: Design, predictors: Predictors) -> Iterator[dict[str, Any]]:
    def estimate(weights: np.ndarray) -> np.ndarray:
        found = _components(design, predictors, weights, 0.0)
        return np.array([found[name] for name in design.names])

    guesses = design.guesses
    means = [item for item in design.plan.parameters if item.stem == design.plan.family.predicted]
    residuals = [
        guesses.working(item.name) - predictors[item.name, 0].start()[1]
        if item.name in design.plan.predictors
        else guesses.target(item) - guesses.moments(item)[0]
        for item in means
    ]
    for values in cluster_starts(design, np.column_stack(residuals), estimate):
        yield dict(zip(design.names, values, strict=True))


def _single(design: Design, predictors: Predictors, normal_priors: NormalPriors) -> Iterator[dict[str, Any]]:
    plan = design.plan
    first, _ = _component(design, predictors, 0, None, {})
    yield first
    # A curve may have other maxima, which least squares on the working response ranks only roughly.
    if plan.curve and not plan.curve.predicted:
        for rank in range(1, max(len(own.found.points) for own in design.guesses.curves.values())):
            yield _component(design, predictors, 0, None, {}, rank=rank)[0]
    # Under a link that can leave the support, least squares may start outside it, and a flat line cannot.
    if plan.link_bounds:
        yield _component(design, predictors, 0, None, {}, flat=True)[0]
    # Where a prior and the data disagree, there may be a mode near each.
    if any(abs(first[name] - centre) * precision > 3 for name, (centre, precision) in normal_priors.items()):
        centres = {name: centre for name, (centre, precision) in normal_priors.items() if precision}
        yield _component(design, predictors, 0, None, centres, trust=1e4)[0]


def _group_spreads(design: Design) -> dict[str, float]:
    sds = {name: design.priors[name] for name, item in design.layout.free.items() if item.kind == "sd"}
    return {name: prior.frozen().median() if prior.proper and not prior.names else 1.0 for name, prior in sds.items()}


def _autoregression(design: Design, predictors: Predictors) -> dict[str, float]:
    """Start from the correlation of successive working residuals."""
    term, rows = design.encoder.learnt.serial, design.rows
    if term is None:
        return {}
    order, gap = np.lexsort((rows.serial("time"), rows.serial("series"))), typical_gap(rows)
    residuals = (design.guesses.working(term.parameter) - predictors[term.parameter, 0].start()[1])[order]
    products = (residuals[1:] * residuals[:-1])[np.diff(rows.serial("series")[order]) == 0]
    r = float(np.nan_to_num(products.mean() / (residuals**2).mean()))
    r = min(abs(r) + 0.3 * term.is_latent, 0.9) * np.sign(r)  # noise hides a latent series
    first = r if term.on_grid and gap == 1 else max(r, 0.1) ** (1 / gap)
    partial = np.r_[first, np.zeros(term.order - 1)]
    if (item := design.layout.free.get("ar")) and item.entries and item.prior:
        partial = moved_inside(partial, *design.constant_bounds("ar", design.priors["ar"]))
    return dict(zip(term.coefficients, coefficients_of(partial, NUMPY), strict=True))


def start_values(design: Design, predictors: Predictors, normal_priors: NormalPriors) -> np.ndarray:
    """Give reported values to start from, one start a row."""
    layout, is_mixture = design.layout, design.plan.components > 1
    others = _group_spreads(design) | _autoregression(design, predictors)
    if not is_mixture:
        starts = _single(design, predictors, normal_priors)
    else:
        starts = _clusters(design, predictors) if design.plan.family.columns else _mixture(design, predictors)
    values = np.array([[start.get(name, others.get(name, 0.0)) for name in layout.names] for start in starts])
    for name, (source, power) in layout.derived.items():
        values[:, layout.index[name]] = values[:, layout.index[source]] ** power
    return np.unique(relabelled(design, values), axis=0) if is_mixture else values


def moved_inside(value: Any, low: Any, high: Any) -> np.ndarray:
    """Move a value that is not strictly inside its bounds to a little way inside."""
    bound = np.where(value <= low, low, high)
    distance = np.where(value == bound, np.abs(bound) + (bound == 0), np.abs(value - bound))
    margin = np.minimum(0.1 * distance, (high - low) / 4)
    return np.select([value <= low, value >= high], [low + margin, high - margin], value)
