"""Recognise latent variables whose spread is itself a parameter, by their usual centred and non-centred forms."""

from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from modinf_pymc._backend.compiled.rewrites import has_op
from modinf_pymc._families._ops import Array

_REARRANGEMENTS = ("DimShuffle", "AdvancedSubtensor", "AdvancedSubtensor1", "Subtensor", "ViewOp")
_LABELLED = ("XTensorFromTensor", "TensorFromXTensor", "Index", "Transpose")


class _Graph:
    def __init__(self, model: Any, shapes: list[tuple[int, ...]]) -> None:
        self.model, self.free = model, set(model.free_RVs)
        self.vectors = [x for x, shape in zip(model.free_RVs, shapes, strict=True) if np.prod(shape) > 1]

    def reads(self, *variables: Array) -> set[Array]:
        """Give the free variables that these depend on directly."""
        return self.free & set(ancestors(variables, blockers=self.free))

    def source(self, variable: Array) -> Array:
        """Look through indexing and changes of shape."""
        while variable not in self.free and has_op(variable, *_REARRANGEMENTS, *_LABELLED):
            variable = variable.owner.inputs[0]
        return variable

    def is_spread(self, variable: Array) -> bool:
        """Tell whether a factor depends on a positive parameter, or is the exponential of one."""
        bounded = [x for x in self.reads(variable) if self.model.rvs_to_transforms.get(x) is not None]
        if any(not has_op(x, "DirichletRV", "BetaRV") for x in bounded):
            return True
        return has_op(self.source(variable), "Exp") and bool(self.reads(variable))

    def centred(self) -> list[Array]:
        """Give the variables whose priors read a parameter that the likelihood does not."""
        direct = self.reads(*self.model.observed_RVs[0].owner.inputs, *self.model.potentials)
        return [x for x in self.model.free_RVs if self.reads(*x.owner.inputs) - direct]

    def non_centred(self) -> list[Array]:
        """Give the normal vectors with constant priors that are multiplied by a spread."""
        normal = [x for x in self.vectors if has_op(x, "NormalRV", "ZeroSumNormalRV")]
        standard, found = {x for x in normal if not self.reads(*x.owner.inputs)}, []
        for product in ancestors(self.model.observed_RVs):
            if has_op(product, "Mul", "Dot", "Blockwise") and any(map(self.is_spread, product.owner.inputs)):
                found += [x for x in map(self.source, product.owner.inputs) if x in standard]
        return found


def hierarchical(model: Any, shapes: list[tuple[int, ...]]) -> list[str]:
    """Name the hierarchical latent variables of a model whose free variables have these shapes."""
    graph = _Graph(model, shapes)
    return list(dict.fromkeys(variable.name for variable in [*graph.centred(), *graph.non_centred()]))
