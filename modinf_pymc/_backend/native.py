"""Compile a log density to machine code for nutpie, once for each structure.

`nutpie.compile_pymc_model` spends seconds, in every process, on a wrapper that unpacks shared variables, and more
for each of them. Here the graph takes its data as arguments, and a short wrapper passes them on from a table of
addresses. The result is the same kind of object, so `nutpie.sample` runs it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from modinf_pymc._backend.blocks import Inputs
from modinf_pymc._backend.cache import SAMPLERS
from modinf_pymc._backend.problem import Problem, used_inputs
from modinf_pymc._backend.structure import ROWS
from modinf_pymc._families._ops import Array

# nutpie reads 0 as success, and a positive number as a point to treat as a divergence.
_WRAPPER = """
def logp(dim, point, gradient, value, table):
    t = carray(table, {size}, int64)
    failed, (v, g) = inner((carray(point, dim), {arguments}))
    if failed:
        return 1
    total = value[0] = v.item()
    for i in range(dim):
        gradient[i] = g[i]
        total += g[i]
    return 0 if isfinite(total) else 4
"""
_CONTROLS = ("smooth", "expected", "jacobian")


def sampling_graph(problem: Problem, z: Array, inputs: Inputs) -> Array:
    """Give the log posterior at centre + scale @ z. Latent coordinates are only shifted."""
    import pytensor.tensor as pt
    from pytensor.graph.replace import graph_replace

    m, u = problem.n_dense, pt.tensor("u", shape=(problem.dim,))
    density = problem.log_density(u, {key: value for key, value in inputs.items() if key not in _CONTROLS})
    step = z if m == 0 else (inputs["scale"] * z[:m]).sum(axis=1)
    step = pt.concatenate([step, z[m:]]) if 0 < m < problem.dim else step
    return graph_replace(density, {u: pt.specify_shape(inputs["centre"] + step, problem.dim)}, strict=False)


@cache
def _pointer() -> Any:
    from numba import types
    from numba.extending import intrinsic

    @intrinsic
    def pointer(context: Any, address: Any) -> Any:
        return types.voidptr(address), lambda _, builder, sig, args: builder.inttoptr(
            args[0], _.get_value_type(types.voidptr)
        )

    return pointer


def _by_address(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Give a way to call a jitted function that returns whether it raised, and its result.

    An ordinary call would link its code into the caller and optimise it all again, which takes longer than the rest.
    """
    from numba import types
    from numba.extending import intrinsic

    function.get_call_template(arguments, {})  # compiles it
    (compiled,) = function.overloads.values()
    packed = compiled.signature.args  # it takes *args, so this is one tuple
    result, address = (
        compiled.signature.return_type,
        compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name),
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(result, packed)
        target = builder.inttoptr(context.get_constant(types.uintp, address), kind.as_pointer())
        status, value = context.call_conv.call_function(builder, target, result, packed, values)
        value = builder.select(status.is_error, context.get_constant_null(result), value)
        return context.make_tuple(builder, signature.return_type, [status.is_error, value])

    @intrinsic
    def call(context: Any, given: Any) -> Any:
        return types.Tuple([types.boolean, result])(types.Tuple(arguments)), generate

    call.keeps = compiled  # its code must outlive the caller's
    return call


@cache
def _copy_draw() -> Any:
    """Compile what nutpie calls to turn a point into a stored draw: here, a copy."""
    import numba
    from numba import types

    doubles = types.CPointer(types.double)

    @numba.cfunc(types.int64(types.int64, types.int64, doubles, doubles, types.voidptr))
    def copy(dim: int, size: int, point: Any, out: Any, table: Any) -> int:
        for i in range(dim):
            out[i] = point[i]
        return 0

    return copy


def _compile(problem: Problem) -> tuple[Any, list[str]]:
    import math

    import numba
    import pytensor
    import pytensor.tensor as pt
    from numba import types

    z = pt.tensor("z", shape=(problem.dim,))
    tensors = problem.tensors(list(problem.inputs), stacked=False)
    tensors |= {"centre": z.type("centre"), "scale": pt.tensor("scale", shape=(problem.n_dense,) * 2)}
    density = sampling_graph(problem, z, tensors)
    outputs = [density, pt.grad(density, z, disconnected_inputs="ignore", return_disconnected="zero")]
    tensors = used_inputs(tensors, outputs)
    function = pytensor.function([z, *tensors.values()], outputs, mode="NUMBA", on_unused_input="ignore")
    views = []
    for i, tensor in enumerate(tensors.values()):
        shape = "".join(f"t[{2 * i + 1}], " if size is None else f"{size}, " for size in tensor.type.shape)
        views.append(f"carray(pointer(t[{2 * i}]), ({shape}), {tensor.dtype})")
    arguments = tuple(types.Array(numba.from_dtype(np.dtype(x.dtype)), x.ndim, "C") for x in [z, *tensors.values()])
    inner = _by_address(function.vm.jit_fn, arguments)
    scope = {"carray": numba.carray, "inner": inner, "pointer": _pointer(), "isfinite": math.isfinite}
    scope |= {"int64": np.int64, "float64": np.float64}
    exec(_WRAPPER.format(size=2 * len(views), arguments=", ".join(views)), scope)  # only positions and sizes go in
    doubles = types.CPointer(types.double)
    return numba.cfunc(types.int64(types.int64, doubles, doubles, doubles, types.voidptr))(scope["logp"]), list(tensors)


def nutpie_model(problem: Problem, centre: np.ndarray, scale: np.ndarray, start: Callable[[int], np.ndarray]) -> Any:
    """Give a model for `nutpie.sample`, with one variable ``z``. `start` turns a seed into a chain's first point."""
    from nutpie.compile_pymc import CompiledPyMCModel

    function, keys = SAMPLERS.get(problem.key, lambda: _compile(problem))
    inputs = problem.inputs | {"centre": centre, "scale": scale}
    arrays = {key: np.array(inputs[key], order="C") for key in keys}
    table = [(array.ctypes.data, len(array) if key.startswith(ROWS) else 0) for key, array in arrays.items()]
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=function,
        compiled_expand_func=_copy_draw(),
        initial_point_func=start,
        shared_data=arrays,  # keeps them alive while their addresses are in use
        shared_var_keys={},
        user_data=np.array(table, dtype=np.int64),
        n_expanded=problem.dim,
        shape_info=(["z"], [slice(0, problem.dim)], [(problem.dim,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=problem.dim,
        _shapes={"z": (problem.dim,)},
        _coords={},
    )
