"""Recognise latent variables, whose spread is itself a parameter, in their centred and non-centred forms."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.graph import CustomGraph, named
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.differences import CentralDifference

_PRODUCTS = ("Mul", "TrueDiv", "Dot", "XDot", "Blockwise", "Scan")
FINE, COARSE = CentralDifference(1e-3), CentralDifference(2e-3)
MAX_AXES = 500
ABSORBED = 1e-4  # the relative residual that such differences leave


def _inputs(variables: Sequence[Array], graph: CustomGraph) -> list[Array]:
    """Give the arguments of distributions. A potential is its own."""
    return [own for x in variables for own in (x.owner.inputs if x in graph.model.basic_RVs else [x])]


def _centred(graph: CustomGraph) -> list[Array]:
    """Give the variables whose priors read a parameter that the likelihood does not."""
    direct = graph.reads(*_inputs([*graph.model.observed_RVs, *graph.summed, *graph.model.potentials], graph))
    return [x for x in graph.free if graph.reads(*x.owner.inputs) - direct]


def _is_standardised(graph: CustomGraph, variable: Array) -> bool:
    """Tell whether a variable is a vector of real numbers with a constant, proper prior."""
    transform = graph.model.rvs_to_transforms.get(variable)
    if np.prod(graph.shapes[variable]) < 2 or (transform is not None and transform.name != "zerosum"):
        return False
    return not has_op(variable, "FlatRV") and not graph.reads(*variable.owner.inputs)


def _products(graph: CustomGraph, z: Array, roots: Sequence[Array]) -> dict[Array, list[Array]]:
    """Give the products that depend on `z`, each with its factors that depend on other parameters alone."""
    found = {}
    for product in ancestors(roots, blockers=graph.model.free_RVs):
        if has_op(product, *_PRODUCTS) and z in graph.reads(product):
            found[product] = [
                x for x in product.owner.inputs if (read := graph.reads(x) - {*graph.summed}) and z not in read
            ]
    return {product: factors for product, factors in found.items() if factors}


def _arguments(graph: CustomGraph, inputs: Sequence[Array]) -> Iterator[Array]:
    """Yield the arguments of distributions that depend on parameters, and those of a mixture's components."""
    for x in inputs:
        if not graph.reads(x):
            continue
        if any(isinstance(item.type, RandomType) for item in ancestors([x], blockers=graph.model.free_RVs)):
            yield from _arguments(graph, x.owner.inputs)
        else:
            yield x


def _scale_is_absorbed(graph: CustomGraph, z: Array, others: set[Array], roots: Sequence[Array]) -> bool:
    """Tell whether other parameters can undo a rescaling of `z`, as q does in ``cumsum(z) * q``.

    They can if the derivative of the rows' distributions along z is a combination of the derivatives by them. That
    tells a spread from the rest of a curve, as k in ``A[group] * exp(-k * t)``.
    """
    arguments = graph.function_of_coordinates(list(_arguments(graph, roots)))
    axes = np.flatnonzero(graph.marks(others))[:MAX_AXES]

    def derivatives(rule: CentralDifference, u: np.ndarray, directions: np.ndarray) -> np.ndarray:
        found = [np.concatenate([np.ravel(x) for x in arguments(point)]) for point in rule.stencil(u, directions)]
        return rule.slopes(np.array(found))

    # Far in its tail a logistic curve is exponential, and its midpoint a scale, so opposite points must agree.
    for u in (graph.probes[0], 2 * graph.start - graph.probes[0]):
        rescaling = u * graph.marks([z])
        slopes = derivatives(FINE, u, np.vstack([rescaling, axes[:, None] == np.arange(len(u))])).T
        error = np.abs(derivatives(COARSE, u, rescaling[None])[0] - slopes[:, 0])
        sizes = np.linalg.norm(slopes, axis=1)
        # Every row counts alike, however small its slopes, unless they are only rounding errors.
        usable = np.isfinite(sizes) & (sizes > 0) & (2 * error <= ABSORBED * np.abs(slopes[:, 0]))
        slopes = slopes[usable] / sizes[usable, None]
        residual = slopes[:, 0] - slopes[:, 1:] @ np.linalg.lstsq(slopes[:, 1:], slopes[:, 0])[0]
        if not np.linalg.norm(residual) < ABSORBED * np.linalg.norm(slopes[:, 0]):
            return False
    return True


def _is_non_centred(graph: CustomGraph, z: Array, roots: Sequence[Array]) -> bool:
    if not _is_standardised(graph, z) or not (products := _products(graph, z, roots)):
        return False
    factors = [x for own in products.values() for x in own]
    # The Cholesky factor of a Gaussian process may have no free scale, or one that a jitter keeps from being exact.
    for x in ancestors(factors, blockers=graph.model.free_RVs):
        if x.owner and type(getattr(x.owner.op, "core_op", x.owner.op)).__name__ == "Cholesky" and graph.reads(x):
            return True
    # In a * (ability - b), the many abilities are latent, and the few a are not.
    others = {x for x in graph.reads(*products) if x is not z and graph.initial[x].size <= graph.initial[z].size}
    return bool(others & set(graph.free)) and _scale_is_absorbed(graph, z, others, roots)


def with_descendants(graph: CustomGraph, latent: Sequence[Array]) -> list[Array]:
    """Add the free variables whose priors read a latent one, or a discrete one."""
    found = {*latent, *graph.summed}
    for x in graph.free:
        if found & graph.reads(*x.owner.inputs):
            found.add(x)
    return [x for x in graph.free if x in found]


@lru_cache(maxsize=8)
def hierarchical(graph: CustomGraph) -> list[Array]:
    """Give the continuous variables that are latent by default."""
    centred = _centred(graph)
    roots = _inputs([*graph.data_terms, *graph.summed, *centred], graph)
    return with_descendants(graph, [*centred, *(z for z in graph.free if _is_non_centred(graph, z, roots))])


def latent_variables(graph: CustomGraph) -> list[Array]:
    """Give the continuous variables that the spec has integrated out."""
    if graph.spec.integrate is None:
        return hierarchical(graph)
    chosen = named(graph.spec, "integrate", graph.model.free_RVs, "free variable")
    return [x for x in graph.free if x in chosen]
