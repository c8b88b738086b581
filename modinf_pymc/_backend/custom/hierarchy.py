"""Recognise latent variables, whose spread is itself a parameter, in their centred and non-centred forms."""

from collections.abc import Iterator

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.graph import split
from modinf_pymc._families._ops import Array
from modinf_pymc._numerics.differences import CentralDifference

_PRODUCTS = ("Mul", "TrueDiv", "Dot", "XDot", "Blockwise", "Scan")
FINE, COARSE = CentralDifference(1e-3), CentralDifference(2e-3)
ABSORBED = 1e-4  # the relative residual that such differences leave


def _centred(graph: CustomGraph) -> list[Array]:
    """Give the variables whose priors read a parameter that the likelihood does not."""
    direct = graph.reads(*graph.observed.owner.inputs, *graph.model.potentials)
    return [x for x in graph.free if graph.reads(*x.owner.inputs) - direct]


def _is_standardised(graph: CustomGraph, variable: Array) -> bool:
    """Tell whether a variable is a vector of real numbers with a constant, proper prior."""
    transform = graph.model.rvs_to_transforms.get(variable)
    if np.prod(graph.shapes[variable]) < 2 or (transform is not None and transform.name != "zerosum"):
        return False
    return not has_op(variable, "FlatRV") and not graph.reads(*variable.owner.inputs)


def _factors(graph: CustomGraph, z: Array) -> list[Array]:
    """Give the factors that depend on other parameters, and that multiply something which depends on `z`."""
    found = []
    for product in ancestors([graph.observed], blockers=graph.free):
        if has_op(product, *_PRODUCTS) and z in graph.reads(product):
            found += [x for x in product.owner.inputs if (read := graph.reads(x)) and z not in read]
    return found


def _arguments(graph: CustomGraph, variable: Array) -> Iterator[Array]:
    """Yield the arguments of a distribution that depend on parameters, and those of a mixture's components."""
    for x in variable.owner.inputs:
        if not graph.reads(x):
            continue
        if any(isinstance(item.type, RandomType) for item in ancestors([x], blockers=graph.free)):
            yield from _arguments(graph, x)
        else:
            yield x


def _scale_is_absorbed(graph: CustomGraph, z: Array, others: set[Array]) -> bool:
    """Tell whether other parameters can undo a rescaling of `z`, as q does in ``cumsum(z) * q``.

    They can if the derivative of the rows' distributions along z is a combination of the derivatives by them. That
    tells a spread from the rest of a curve, as k in ``A[group] * exp(-k * t)``.
    """
    arguments = graph.function_of_coordinates(list(_arguments(graph, graph.observed)))
    places = dict(zip(graph.free, split(np.arange(len(graph.start)), graph.coordinate_shapes), strict=True))
    axes = np.concatenate([np.ravel(places[x]) for x in graph.free if x in others])

    def derivatives(rule: CentralDifference, u: np.ndarray, directions: np.ndarray) -> np.ndarray:
        found = [np.concatenate([np.ravel(x) for x in arguments(point)]) for point in rule.stencil(u, directions)]
        return rule.slopes(np.array(found))

    # Far in its tail a logistic curve is exponential, and its midpoint a scale, so opposite points must agree.
    for u in (graph.probes[0], 2 * graph.start - graph.probes[0]):
        rescaling = u * np.isin(np.arange(len(u)), places[z])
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


def _is_non_centred(graph: CustomGraph, z: Array) -> bool:
    if not _is_standardised(graph, z) or not (factors := _factors(graph, z)):
        return False
    # The Cholesky factor of a Gaussian process may have no free scale, or one that a jitter keeps from being exact.
    for x in ancestors(factors, blockers=graph.free):
        if x.owner and type(getattr(x.owner.op, "core_op", x.owner.op)).__name__ == "Cholesky" and graph.reads(x):
            return True
    return _scale_is_absorbed(graph, z, graph.reads(*factors))


def hierarchical(graph: CustomGraph) -> list[str]:
    """Name the latent variables."""
    found = [*_centred(graph), *(z for z in graph.free if _is_non_centred(graph, z))]
    return list(dict.fromkeys(variable.name for variable in found))
