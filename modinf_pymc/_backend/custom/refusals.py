"""Why ML or MAP does not suit a user's model."""

from collections.abc import Callable

import numpy as np
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._backend.custom.graph import CustomGraph
from modinf_pymc._backend.custom.hierarchy import latent_variables, with_descendants
from modinf_pymc._backend.custom.steps import jumping_parameters, step_functions
from modinf_pymc._families._ops import Array


def _with_corners(graph: CustomGraph, latent: list[Array]) -> list[str]:
    """Name the latent variables in which the density has a corner or a step."""
    roots = [*graph.model.observed_RVs, *graph.model.potentials, *(own for x in latent for own in x.owner.inputs)]
    corners = [x for x in ancestors(roots, blockers=graph.model.free_RVs) if has_op(x, "Abs", "LaplaceRV")]
    read = graph.reads(*corners, *step_functions(graph))
    return [x.name for x in latent if x in read or has_op(x, "LaplaceRV")]


def _of_latent(graph: CustomGraph, method: str) -> str | None:
    latent = latent_variables(graph)
    if children := [x.name for x in with_descendants(graph, latent) if x not in latent]:
        return (
            f"In {graph.spec!r}, the prior of {children[0]!r} reads a variable that is integrated or summed out, so "
            "it is latent too. Add it to integrate."
        )
    if corners := _with_corners(graph, latent):
        return (
            f"The density of {graph.spec!r} has a corner or a step in the latent variable {corners[0]!r}, and only a "
            "smooth one can be integrated out. Use pm.StudentT in the place of pm.Laplace, smooth the step, or use "
            "sample."
        )
    tied = [x.name for x in graph.prior_potentials if graph.reads(x) & {*latent}]
    if method == "ml" and tied:
        return (
            f"In {graph.spec!r}, the potential {tied[0]!r} is a prior on latent variables, with an unknown normalising "
            "constant, so there is no likelihood. Write it as a distribution, such as pm.ZeroSumNormal, or use fit_map."
        )
    return None


def no_point_estimate(graph: CustomGraph, method: str, guesses: Callable[[], np.ndarray]) -> str | None:
    """Give the reason, if there is one. `guesses` gives coordinates between which a jump in the density is sought."""
    if method == "ml" and graph.model.potentials and graph.spec.likelihood is None:
        return (
            f"{graph.spec!r} has potentials, which could be part of its prior or of its likelihood, so it has no "
            f"clear ML estimate. Name those of the likelihood, as in CustomModel(model, likelihood="
            f"{[x.name for x in graph.model.potentials]}), or give likelihood=[] if none is."
        )
    if reason := _of_latent(graph, method):
        return reason
    if (steps := step_functions(graph)) and (jumping := jumping_parameters(graph, steps, guesses())):
        return (
            f"The density of {graph.spec!r} jumps in {jumping}, through a step such as a comparison in a switch. No "
            "slope leads to the best change point, and it has no standard error. Make it a pm.DiscreteUniform, which "
            "is summed out, or smooth the step, as with pm.math.sigmoid((x - point) / width), or use sample."
        )
    return None
