"""Build the PyTensor graph of a `Structure`, for one problem or for a stack of them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from modinf_pymc._backend.blocks import (
    Affine,
    Correlation,
    GroupEffects,
    Inputs,
    Simplex,
    Values,
    forward,
)
from modinf_pymc._backend.rewrites import soft_absolute, soften, stabilised
from modinf_pymc._backend.structure import ROWS, Penalty, PriorTerm, Slot, Structure
from modinf_pymc._data.prior_draws import lkj_shapes
from modinf_pymc._families import Family, Params, get_family
from modinf_pymc._families._base import BOUNDS
from modinf_pymc._families._links import LINKS
from modinf_pymc._families._ops import Array, tensor_ops
from modinf_pymc._families._special import log_between
from modinf_pymc.errors import SpecError


def penalty_graph(function: Callable[[dict[str, Any]], Any], parameters: dict[str, Array]) -> Array:
    """Call a user's penalty."""
    try:
        value = pt.as_tensor_variable(function(dict(parameters)))
    except Exception as error:
        raise SpecError(
            f"The penalty function failed with {type(error).__name__}: {error}. "
            f"It gets a dict of PyTensor variables with the keys {list(parameters)}."
        ) from error
    if value.ndim:
        raise SpecError("The penalty function must return one number. Sum its terms.")
    return value.astype("float64")


class _Graph:
    def __init__(self, structure: Structure, u: Array, inputs: Inputs) -> None:
        self.structure, self.inputs, self.xp = structure, inputs, tensor_ops()
        self.family: Family = get_family(structure.family)
        self.at: Values = forward(structure.blocks, u, inputs, self.xp)
        self.absolute: Callable[[Array], Array] = functools.partial(soft_absolute, inputs=inputs)

    def predictor(self, slot: Slot, j: int, rows: str) -> Array:
        at, terms = self.at, []
        if slot.whitened is not None:
            terms.append(self.xp.matvec(at[f"{rows}design:{slot.name}:{j}"], at.raw[slot.whitened]))
        if slot.refs:
            terms.append(self.xp.matvec(at[f"{rows}raw:{slot.name}:{j}"], at.gather(slot.refs)))
        if f"{rows}offset:{slot.name}" in self.inputs:
            terms.append(at[f"{rows}offset:{slot.name}"])
        for number, place in slot.groups:
            block, levels = self.structure.blocks[place], at[f"{rows}level:{number}"]
            assert isinstance(block, GroupEffects)
            # A stack of group models always shares its rows.
            levels = levels if levels.ndim == 1 else levels[0]
            for column, effects in enumerate(block.columns(at.raw[place], at)):
                terms.append(effects[..., levels] * at[f"{rows}matrix:{number}"][..., column])
        return pt.add(*terms) if terms else 0 * at[f"{rows}weight"]

    def parameters(self, j: int, rows: str) -> tuple[Params, list[Array]]:
        """Give one component's parameters, and the conditions under which they are valid."""
        p: dict[str, Array] = {}
        valid = []
        for slot in self.structure.components[j]:
            if slot.link is not None:
                p |= LINKS[slot.link].apply(slot.name, self.predictor(slot, j, rows), self.xp)
            elif slot.whitened is not None:
                block = self.structure.blocks[slot.whitened]
                assert isinstance(block, Affine)
                p[slot.name] = block.centred(self.at.raw[slot.whitened], self.at)
            else:
                p[slot.name] = self.at.gather(slot.refs) if slot.refs else self.at[f"{rows}column:{slot.name}"]
            if slot.guard:
                valid.append((p[slot.name] > BOUNDS[slot.guard][0]) & (p[slot.name] < BOUNDS[slot.guard][1]))
        return self.family.native(p), valid

    def component(self, j: int, part: str) -> Array:
        rows, family = f"{ROWS}{part}.", self.family
        (p, valid), y = self.parameters(j, rows), self.at[f"{rows}y"]
        if part == "exact":
            value = family.logp(y, p, self.absolute)
            if family.kinked and "expected" in self.inputs:
                # Zero in value and slope, with the expected information about the location as its curvature.
                location, scale = (p[item.name] for item in family.parameters)
                value -= self.at["expected"] * ((location - self.xp.constant(location)) / scale) ** 2 / 2
        elif part == "between":
            value = log_between(family.tails(y, p, self.xp), family.tails(self.at[f"{rows}upper"], p, self.xp), self.xp)
        else:
            value = family.tails(y, p, self.xp)[part == "right"]
        return pt.where(functools.reduce(pt.and_, valid), value, -np.inf) if valid else value

    def likelihood(self, part: str) -> Array:
        terms = [self.component(j, part) for j in range(len(self.structure.components))]
        if self.structure.shares:
            terms = [term + pt.log(self.at[ref]) for term, ref in zip(terms, self.structure.shares, strict=True)]
            top = self.xp.constant(functools.reduce(pt.maximum, terms))
            terms = [top + pt.log(pt.add(*(pt.exp(term - top) for term in terms)))]
        weights = self.at[f"{ROWS}{part}.weight"]
        # A label that was never seen may have probability 0.
        return pt.where(weights > 0, weights * terms[0], 0.0) if self.family.labelled else weights * terms[0]

    def prior(self, term: PriorTerm) -> Array:
        block, raw = self.structure.blocks[term.block], self.at.raw[term.block]
        arguments = {name: self.at.evaluate(expression) for name, expression in term.arguments}
        if isinstance(block, Simplex):
            a = arguments["a"]
            scale = pt.gammaln(a.sum(axis=-1, keepdims=True)) / block.size
            return (a - 1) * block.logs(raw, self.xp) - pt.gammaln(a) + scale
        if isinstance(block, Correlation):
            # Symmetric beta densities of (1 + tanh u) / 2, on the scale of u.
            a = lkj_shapes(block.order, arguments["eta"])
            return (
                math.log(2) + pt.gammaln(2 * a) - 2 * pt.gammaln(a) - a * (pt.softplus(2 * raw) + pt.softplus(-2 * raw))
            )
        x = self.at.span(term.block, term.start, term.stop)
        if term.distribution == "Laplace":
            return -self.absolute((x - arguments["mu"]) / arguments["b"]) - pt.log(2 * arguments["b"])
        if term.distribution == "Uniform":
            return 0 * x - pt.log(arguments["upper"] - arguments["lower"])
        return pm.logp(getattr(pm, term.distribution).dist(**arguments), x, warn_rvs=False)

    def penalty(self, penalty: Penalty) -> Array:
        """Call the user's function on plain scalars and vectors, then apply it along the stack."""
        stacked = {
            name: self.at.gather(refs) if isinstance(refs[0], tuple) else self.at[refs][..., 0]
            for name, refs in penalty.arguments.items()
        }
        single = {name: pt.tensor(name, shape=value.type.shape[1:]) for name, value in stacked.items()}
        controls: dict[str, Any] = {key: pt.dscalar(key) for key in ("smooth", "expected")}
        replacements = {single[name]: stacked[name] for name in single}
        replacements |= {variable: self.at[key][..., 0] for key, variable in controls.items()}
        return vectorize_graph(soften(penalty_graph(penalty.function, single), controls), replacements)[..., None]

    def order(self) -> Array:
        places = []
        for slots in self.structure.ordering:
            p = {name: self.at.gather(refs) if refs else 1.0 for name, refs in slots}
            by = self.structure.ordered_by
            places.append(
                (p[by] * self.at["average_row"]).sum(axis=-1, keepdims=True) if by else self.family.location(p, self.xp)
            )
        return pt.where(functools.reduce(pt.and_, [a <= b for a, b in itertools.pairwise(places)]), 0.0, -np.inf)


def log_density(structure: Structure, u: Array, inputs: Inputs) -> Array:
    """Give the objective: the log-likelihood, plus the log prior and Jacobian or less the penalty."""
    graph = _Graph(structure, u, inputs)
    terms = [graph.likelihood(part) for part in structure.parts]
    if structure.priors is not None:
        terms += [graph.prior(term) for term in structure.priors]
        for block, raw in zip(structure.blocks, graph.at.raw, strict=True):
            if isinstance(block, GroupEffects):
                terms.append(-(raw**2) / 2 - math.log(2 * math.pi) / 2)
            elif (jacobian := block.log_jacobian(raw, graph.at)) is not None:
                terms.append(inputs["jacobian"] * jacobian if "jacobian" in inputs else jacobian)
    if isinstance(structure.penalty, Penalty):
        terms.append(-graph.penalty(structure.penalty))
    elif structure.penalty:
        terms.append(-inputs["gamma"] / 2 * graph.at.gather(structure.penalty) ** 2)
    if structure.ordering:
        terms.append(graph.order())
    return stabilised(pt.add(*(term.sum(axis=-1) for term in terms), np.float64(0)))
