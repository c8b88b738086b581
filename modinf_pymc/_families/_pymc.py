"""A family as a PyMC distribution. PyMC is imported only when one is made."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from modinf_pymc._families._ops import Array, tensor_ops


def logp_of(variable: Array, y: Array) -> Array:
    """Build a PyMC variable's log density at `y`."""
    import pymc as pm

    return pm.logp(variable, y, warn_rvs=False)


def stock_distribution(family: Any, p: Mapping[str, Array], size: Any) -> Array:
    """Make PyMC's own distribution for a family."""
    import pymc as pm

    return getattr(pm, family.pymc_name).dist(**p, size=size)


def mixture_distribution(shares: list[Array], components: list[Array], size: Any) -> Array:
    """Make a `pm.Mixture`."""
    import pymc as pm

    return pm.Mixture.dist(pm.math.stack(shares, axis=-1), components, size=size)


def inverse_and_log_determinant(matrix: Array) -> tuple[Array, Array]:
    """Build both for a positive definite matrix. Their derivatives make far smaller graphs than a Cholesky factor's."""
    import pytensor.tensor as pt

    inverse = pt.specify_shape(pt.linalg.inv(matrix), matrix.type.shape)
    # Made symmetric, it stays an inverse. PyTensor would otherwise solve a system for every row, which is far slower.
    return (inverse + inverse.T) / 2, pt.log(pt.linalg.det(matrix))


def new_variable(operation: Any, *arguments: Array, size: Any = None) -> Array:
    """Make another unnamed variable of a `pm.CustomDist` that is already defined."""
    import pytensor.tensor as pt

    _, variable = operation(*arguments, size=size, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
    return variable


def custom_distribution(family: Any, p: Mapping[Any, Array], size: Any) -> Array:
    """Make a `pm.CustomDist` with the family's own density and tails."""
    if family.event_shape:  # PyTensor reads the shape of a value from that of a last argument
        p = {**p, "event": tensor_ops().array(np.zeros((1, *family.event_shape)))}
    operation = _custom_operation(family, tuple(p), tuple(value.ndim - 1 for value in p.values()))
    return new_variable(operation, *p.values(), size=size)


@cache
def _custom_operation(family: Any, names: tuple[Any, ...], core_ndims: tuple[int, ...]) -> Any:
    """Define the distribution once: PyMC keeps a new class for ever, for each `pm.CustomDist` that it makes."""
    import pymc as pm
    import pytensor.tensor as pt

    def logp(y: Array, *values: Array) -> Array:
        y = y.astype("float64")
        density = family.log_density(y, dict(zip(names, values, strict=True)))
        if np.isinf(family.response.low):
            return density
        return pt.where(family.response.excludes(y), -np.inf, density)

    def logcdf(y: Array, *values: Array) -> Array:
        support = family.response
        y = pt.floor(y.astype("float64")) if family.discrete else y
        below = y < support.low if family.discrete or family.has_atom else y <= support.low
        inside, _ = family.tails(y, dict(zip(names, values, strict=True)), tensor_ops())
        return pt.where(below, -np.inf, pt.where(y >= support.high, 0.0, inside))

    def random(*values: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None) -> np.ndarray:
        shapes = [value.shape[: value.ndim - ndim] for value, ndim in zip(values, core_ndims, strict=True)]
        shape = np.broadcast_shapes(*shapes) if size is None else size
        return family.rvs(dict(zip(names, values, strict=True)), shape, rng)

    def core(ndim: int, stem: str) -> str:
        return f"({','.join(f'{stem}_{axis}' for axis in range(ndim))})"

    arguments = ",".join(core(ndim, f"p{i}") for i, ndim in enumerate(core_ndims))
    example = pm.CustomDist.dist(
        *(pt.tensor(dtype="float64", shape=(None,) * (ndim + 1)) for ndim in core_ndims),
        logp=logp,
        logcdf=logcdf if family.censors else None,
        random=random,
        signature=f"{arguments}->{core(len(family.event_shape), f'p{len(names) - 1}')}",
        dtype="int64" if family.discrete else "float64",
        class_name=family.pymc_name,
    )
    return example.owner.op
