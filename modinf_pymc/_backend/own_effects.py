"""Score rows for leave-one-out with their own effects integrated out (Vehtari and others, 2016).

An effect that only one row informs is fitted to that row, so importance sampling cannot take the row out again.
"""

import numpy as np

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._spec.model import CustomModel


def _through_pymc_model(bound: BoundModel, values: np.ndarray, is_own: list[bool]) -> ResponseDistribution:
    """A spec's PyMC model is integrated as a user's is. Its last free variables are its groups' effects."""
    from modinf_pymc._backend.cache import working_on_graphs
    from modinf_pymc._backend.compiled.batched import BatchedFunction
    from modinf_pymc._backend.custom.builder import bind_custom
    from modinf_pymc._backend.custom.variables import flattened
    from modinf_pymc._backend.spec.build import build
    from modinf_pymc._backend.spec.formulate import on_user_scale

    design = bound.spec_design
    graph = build(design, on_user_scale(design, design.rows, priors=True, within_data=True), for_user=True)
    with working_on_graphs():
        reported = graph.values.type()
        (free,) = BatchedFunction([flattened(graph.free_values(reported))], [reported], {}).at(
            [values], {}, len(values)
        )
    effects = [x for x, own in zip(graph.model.free_RVs[-len(is_own) :], is_own, strict=True) if own]
    in_code = bind_custom(CustomModel(graph.model, integrate=effects), None, "error")
    return in_code.builder.left_out(in_code, free)


def left_out(bound: BoundModel, values: np.ndarray) -> ResponseDistribution:
    """Give the training rows, of which only the `observed` densities are needed."""
    is_own = [len(names) == bound.n_obs and own.kind == "groups" for own in bound.layout.latent for names in own.names]
    return _through_pymc_model(bound, values, is_own) if any(is_own) else bound.builder.left_out(bound, values)
